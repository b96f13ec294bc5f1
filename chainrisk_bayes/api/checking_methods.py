"""The methods of pipelines and results on checking a model against its ledgers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chainrisk_bayes.analysis.checking import retries, suggestion
from chainrisk_bayes.analysis.checking.fit_check import check_fit, quick_alarms
from chainrisk_bayes.analysis.checking.leave_one_out import Fit
from chainrisk_bayes.analysis.checking.panel import names_in, need_runs
from chainrisk_bayes.analysis.checking.repeats import MOST_TRIES, repeats_answer
from chainrisk_bayes.analysis.checking.windows import MOST_WINDOWS, cut_up
from chainrisk_bayes.api.analysis import Analysis
from chainrisk_bayes.api.cores import PipelineCore, ResultCore, checked_draws, checked_seed
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.ledger.evidence import Counts, Evidence, Runs
from chainrisk_bayes.ledger.reading import read_ledger
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import notice
from chainrisk_bayes.simulation.options import whole_number
from chainrisk_bayes.study.checks.observed import Observed, run_ledgers
from chainrisk_bayes.study.checks.versions import version_columns

_UNSEEN_TRIES = 8
_FEWEST_DRAWS = 1000


def checked_tries(tries: int | None, default: int) -> int:
    return min(default, MOST_TRIES) if tries is None else whole_number("tries", tries, 1, MOST_TRIES)


def checked_tasks(tasks: int | None) -> int | None:
    return None if tasks is None else whole_number("tasks", tasks)


@dataclass(frozen=True, eq=False, repr=False)
class Suggestion(Analysis):
    """An analysis with the better `pipeline` and its `result`. They are those that were asked, if nothing is better."""

    pipeline: Any = None
    result: Any = None


class PipelineChecking(PipelineCore):
    def drift(
        self,
        ledger: Any,
        *,
        by: str = "time",
        windows: int | str | None = None,
        draws: int = 2000,
        seed: int | None = None,
    ) -> Analysis:
        """Fit a run ledger window by window, and flag each change with its probability and the parameter behind it.

        `by` is the column `time`, or any other, such as `version`. Time is cut into so many `windows` with equally
        many runs (8), or by ``"hour"``, ``"day"``, ``"week"``, ``"month"``, ``"quarter"`` or ``"year"``.

        >>> import chainrisk_bayes as cr, pandas as pd
        >>> runs = pd.DataFrame({"version": ["a", "a", "b", "b"], "outcome": ["correct", "wrong"] * 2})
        >>> runs["count"] = [1800, 200, 1700, 300]
        >>> found = cr.Pipeline(cr.stage("agent", "unknown")).drift(runs, by="version", seed=1)
        >>> found.advice[:38]
        'agent.error rose from 0.1 to 0.15 at b'
        """
        from chainrisk_bayes.analysis.checking.drift import drift

        if not isinstance(by, str):
            raise ChainRiskError(f"by has to be the name of one column, not {by!r}.")
        if windows is not None and not isinstance(windows, str):
            windows = whole_number("windows", windows, 2, MOST_WINDOWS)
        draws, seed = checked_draws(draws, len(self._model.parameters)), checked_seed(seed)
        need_runs(opened := read_ledger(ledger))
        runs = opened.evidence(self._model, by=list(dict.fromkeys([by, *{"time"}.intersection(opened.names)])))
        assert isinstance(runs, Runs)
        answer, alarms = drift(self._model, cut_up(runs, by, windows), by, draws, seed)
        return Analysis._of(answer, alarms=tuple(alarms))

    def _evidence_of(self, source: Any) -> Evidence:
        """Read a ledger for a fit, keeping its versions apart so that the fit can tell whether they differ."""
        ledger = read_ledger(source)
        first, *others = ([column.name for column in columns] for _, columns in ledger.parts)
        by = [name for name in version_columns(first) if all(name in names for names in others)]
        by = [name for name in by if name not in self._model.contexts and first.count(name) == 1]
        if by and ledger.kind == "runs" and set(by) <= set(ledger.names):
            return ledger.evidence(self._model, by=by)
        return ledger.evidence(self._model)


class ResultChecking(ResultCore):
    def check_fit(self, *ledgers: Any) -> Analysis:
        """Set the posterior's predictions against the run ledgers that were fitted, or against other `ledgers`.

        It counts outcomes, routes, attempts, pairs of nodes, k-of-n failures and repeats, and puts the worst first.

        >>> import chainrisk_bayes as cr, pandas as pd
        >>> result = cr.Pipeline(cr.stage("agent", {"mean": 0.1, "weight": 500})).analyze(seed=1)
        >>> runs = pd.DataFrame({"outcome": ["correct", "wrong"], "count": [700, 300]})
        >>> result.check_fit(runs).table.loc["outcome is wrong", "verdict"]
        'misfit'
        """
        if ledgers:
            self.pipeline.validate(*(evidence := self.pipeline._read(ledgers)))
        seen = self._observed("check_fit", evidence if ledgers else self._evidence)
        return self._analysis(check_fit(seen, self._posterior.table, self._posterior.seed, held_out=bool(ledgers)))

    def suggest(self, *, nodes: str | list[str] | None = None, tries: int | None = None) -> Suggestion:
        """Propose a latent and a shock from the misfit, or over these `nodes`, fit them, and say if either is better.

        The answer has the better `pipeline` and its `result`. With `tries`, models that tie are also asked for so many
        tries of one task. It takes about as long as two fits.

        >>> import chainrisk_bayes as cr, warnings
        >>> with warnings.catch_warnings(action="ignore"):
        ...     result = cr.Pipeline(cr.stage("agent", "unknown")).fit(cr.example_path("tau-repeats.runs.csv"), seed=1)
        >>> result.suggest().advice[:32]
        'Add a latent difficulty on agent'
        """
        seen, table = self._observed("suggest", self._evidence), self._posterior.table
        tries, results = None if tries is None else checked_tries(tries, 1), {}
        tried, notes = suggestion.proposals(seen, table, self._evidence, names_in(nodes, "nodes"))

        def fit(model: Model) -> Fit:
            evidence, draws = suggestion.usable(self._evidence, model), max(table.shape[1], _FEWEST_DRAWS)
            results[model] = self.pipeline._of(model)._fitted(evidence, draws, self._posterior.seed, False)
            return results[model]._as_fit

        answer, best = suggestion.weigh(self._as_fit, tried, fit, tries, notes)
        better: Any = results[best.model] if best else self
        counted = (name for ledger in self._evidence if isinstance(ledger, Counts) for name in ledger.totals)
        alarms = list(better._alarms)
        if lost := [name for name in dict.fromkeys(counted) if name not in better._model.parameters]:
            alarms.append(
                f"The new fit leaves out the counts on {listed(lost)}, since the latent replaces that chance."
            )
        if best:
            alarms = [f"The suggested model: {alarm}" for alarm in alarms]
        return Suggestion._of(answer, alarms=tuple(alarms), pipeline=better.pipeline, result=better)

    def repeats(self, *, tries: int | None = None, tasks: int | None = None) -> Analysis:
        """Return pass^k, pass@k and what each further try buys, for whole runs of one task, beside the `case` rows.

        k goes up to `tries`, by default as far as the ledger does. `tasks` is the number of new tasks that the
        predictive interval is for. Trials share a task's conditions and latents, and not its shocks.

        >>> import chainrisk_bayes as cr
        >>> found = cr.Pipeline(cr.stage("agent", 0.1)).analyze().repeats(tries=3)
        >>> found.table.loc["pass^k", "mean"].round(3).tolist()
        [0.9, 0.81, 0.729]
        """
        seen, seed, tasks = self._fitted_runs, self._posterior.seed, checked_tasks(tasks)
        tries = checked_tries(tries, seen.tasks.longest if seen and seen.tasks else _UNSEEN_TRIES)
        found = retries.of_trials(self._model, self._posterior.table, seen, tries, seed)
        return self._analysis(repeats_answer(found, f"Repeated tries of one task by {self.name}", tasks, seed))

    def retries(self, *, tries: int | None = None, tasks: int | None = None, check: str | None = None) -> Analysis:
        """Return the chance of a correct outcome if a loop is allowed 1, 2, ... `tries` attempts.

        `check` names the loop, if there are several. `tasks` is the number of new runs that the predictive interval is
        for. Attempts share a run's shocks as well as its conditions and latents.

        >>> import chainrisk_bayes as cr
        >>> steps = {"agent": {"error": 0.5}, "test": {"kind": "check", "detect": 1}}
        >>> edges = [["agent", "test"], {"from": "test", "to": "agent", "attempts": 2}]
        >>> found = cr.Pipeline({"nodes": steps, "edges": edges}).analyze().retries(tries=3)
        >>> found.table.loc["pass@k", "mean"].tolist()
        [0.5, 0.75, 0.875]
        """
        loop, seed, tasks = retries.one_loop(self._model, check), self._posterior.seed, checked_tasks(tasks)
        tries = checked_tries(tries, loop.attempts)
        found = retries.of_loop(self._model, self._posterior.table, self._fitted_runs, loop, tries, seed)
        return self._analysis(repeats_answer(found, f"What each attempt of {loop.start} buys", tasks, seed))

    @property
    def _fitted_runs(self) -> Observed | None:
        return Observed(self._model, ledgers) if (ledgers := run_ledgers(self._evidence)) else None

    def _observed(self, method: str, evidence: Any) -> Observed:
        if not (ledgers := run_ledgers(evidence)):
            raise ChainRiskError(f"{method} needs a run ledger, with a row for each run. Counts alone are not enough.")
        return Observed(self._model, ledgers)

    @cached_property
    def _as_fit(self) -> Fit:
        tops = {name: top.draws for name, top in self._tops.items()}
        return Fit(self._model, self._posterior, run_ledgers(self._evidence), tops)

    def _misfits(self) -> list[str]:
        """Return the alarms of the cheap check that every fit runs."""
        try:
            return quick_alarms(seen, self._posterior.table) if (seen := self._fitted_runs) else []
        except Exception as error:  # A finished fit is worth more than its check, as long as the gap is owned up to.
            reason = str(error) if isinstance(error, ChainRiskError) else repr(error)
            self._posterior.notices.append(
                notice("not_checked", f"The model could not be checked against the ledger. {reason}")
            )
            return []
