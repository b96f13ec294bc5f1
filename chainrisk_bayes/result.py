"""The result of analysing or fitting a pipeline. Each member hands its study to the function that does the work."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, Self

import pandas as pd

from chainrisk_bayes.analyses import Analysis, Placement, Suggestion, as_analysis
from chainrisk_bayes.analysis.breakdown import breakdown
from chainrisk_bayes.analysis.call_curve import call_curve, is_of_calls
from chainrisk_bayes.analysis.checking import retries
from chainrisk_bayes.analysis.checking.fit_check import check_fit
from chainrisk_bayes.analysis.checking.suggestion import suggestion
from chainrisk_bayes.analysis.curve import curve
from chainrisk_bayes.analysis.decisions.designs import Designs, compare_designs
from chainrisk_bayes.analysis.decisions.gates.placing import place_gates
from chainrisk_bayes.analysis.decisions.gates.request import Wanted
from chainrisk_bayes.analysis.decisions.improvements import HALF, improvements
from chainrisk_bayes.analysis.decisions.measurement import plan_measurement
from chainrisk_bayes.analysis.decisions.regression.gating import Margin
from chainrisk_bayes.analysis.decisions.sensitivity import sensitivity
from chainrisk_bayes.analysis.decisions.steps import riskiest_steps
from chainrisk_bayes.analysis.decisions.stress import stress
from chainrisk_bayes.analysis.decisions.tiers import tiers
from chainrisk_bayes.analysis.diagnosis.answering import diagnose
from chainrisk_bayes.analysis.diagnosis.cells import Cells, given_run
from chainrisk_bayes.analysis.review.findings import review
from chainrisk_bayes.analysis.simulating import simulated_ledger, simulated_tally
from chainrisk_bayes.analysis.timing.breaker import size_breaker
from chainrisk_bayes.analysis.timing.percentiles import RUNS, timing
from chainrisk_bayes.analysis.timing.question import Question
from chainrisk_bayes.analysis.updating.update import Update, updated
from chainrisk_bayes.arguments import DRAWS
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.exact.bayes_net import gaps, to_pgmpy
from chainrisk_bayes.exchange.arviz_tree import to_arviz
from chainrisk_bayes.fault_tree import FaultTree
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.ledger.reading import LedgerSource
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, texts
from chainrisk_bayes.plain_json import JsonObject
from chainrisk_bayes.report.display import as_html, as_text
from chainrisk_bayes.report.frames import ImportanceFrame
from chainrisk_bayes.report.title_block import title_block
from chainrisk_bayes.showing import plot_study, study_sections, write_report
from chainrisk_bayes.simulation.options import At, NamedShares
from chainrisk_bayes.storage.results import save_study
from chainrisk_bayes.study import tables
from chainrisk_bayes.study.answer import Answer, of_study
from chainrisk_bayes.study.arrays import inference_data
from chainrisk_bayes.study.fitting import warn_of_alarms
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees import questions, sources

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pgmpy.models import DiscreteBayesianNetwork
    from pymc import Model as PyMCModel

type Names = str | Iterable[str]


class MadeFromModel(Protocol):
    """All that a result needs of `Pipeline`, which imports this module."""

    model: Model

    def __init__(self, steps: Model) -> None: ...


class Result[P: MadeFromModel]:
    """Draws of a pipeline's parameters, and all that follows from them. `analyze`, `fit` and `load` return one.

    A fault tree's result has the same figures, causes, improvements, plots, report and saving, and no other analysis.

    What is costly is computed when it is first asked for. `pipeline` is the pipeline that was analysed.

    >>> import chainrisk_bayes as cr
    >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
    >>> result.contributions()["mean"].round(2).to_dict()
    {'answer.error': 0.19, 'retrieve.error': 0.09, 'by_design': 0.0}
    """

    def __init__(self, pipeline: P, study: Study, ledgers: Sequence[LedgerSource] = ()) -> None:
        self.pipeline = pipeline
        self.study = study
        self._ledgers = ledgers  # As they were given to the fit, for `suggest` to read their other columns.

    def __getstate__(self) -> dict[str, object]:
        """A copy holds none of the user's rows, and a database's connection cannot be pickled."""
        return vars(self) | {"_ledgers": ()}

    def update(
        self,
        *ledgers: LedgerSource,
        changed: Names = (),
        keep: float = 1.0,
        pipeline: P | None = None,
        draws: int = DRAWS,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Return the fit of new ledgers together with the evidence that this result holds, weighted by `keep`.

        The parameters named in `changed`, or those of the nodes, components, shocks and conditions named there, start
        again from their priors. `pipeline` is the pipeline as it now is, if it has been edited.

        >>> import chainrisk_bayes as cr, pandas as pd
        >>> week = lambda *events: pd.DataFrame({"parameter": ["find", "draft"], "events": events, "trials": 1000})
        >>> last = cr.Pipeline(cr.serial(cr.stage("find", "unknown"), cr.stage("draft", "unknown"))).fit(week(50, 20))
        >>> last.update(week(54, 90), changed=["draft"], seed=1).parameters()["trials"].to_dict()
        {'find.error': 2000.0, 'draft.error': 1000.0}
        """
        if pipeline is not None and not isinstance(pipeline, type(self.pipeline)):
            raise ChainRiskError(f"pipeline has to be a Pipeline, as `load` gives, not a {type(pipeline).__name__}.")
        request = Update(ledgers, None if pipeline is None else pipeline.model, changed, keep, self._ledgers)
        study = updated(self.study, request, draws, seed, progress)
        warn_of_alarms(study)
        stated = replace(study.model, sources={}, edited_from=study.model.origin)
        return type(self)(type(self.pipeline)(stated), study, ledgers)

    # Figures

    @property
    def name(self) -> str:
        """The name of what was analysed."""
        return self.study.name

    @property
    def notices(self) -> list[Notice]:
        """All that there is to know beside the figures, the gravest first, each with its `code` and `severity`.

        >>> import chainrisk_bayes as cr
        >>> [notice.code for notice in cr.example("loop").analyze(draws=10).notices]
        ['too_few_draws']
        """
        return list(self.study.notices)

    @property
    def warnings(self) -> list[str]:
        """The texts of the alarms and warnings among the `notices`.

        >>> import chainrisk_bayes as cr
        >>> cr.Pipeline(cr.stage("draft", 0.1), parameters={"spare": 0.2}).analyze().warnings
        ['Nothing uses spare, so neither its value nor counts on it change a result.']
        """
        return texts(self.study.notices, "alarm", "warning")

    def summary(self) -> pd.DataFrame:
        """Return each top event's chance with its 90% credible interval, its verdict and its definition.

        >>> import chainrisk_bayes as cr
        >>> cr.example("loop").analyze().summary()["definition"].to_dict()
        {'wrong_answer': 'wrong', 'gave_up': 'escalated'}
        """
        return tables.summary(self.study)

    def outcomes(self) -> pd.DataFrame:
        """Return the chance of each way in which a run can end.

        >>> import chainrisk_bayes as cr
        >>> cr.example("loop").analyze().outcomes()["mean"].idxmax()
        'correct'
        """
        return tables.outcomes(self.study)

    def parameters(self) -> pd.DataFrame:
        """Return each parameter with its source, and the `trials` that the ledgers hold on it, or are worth.

        >>> import chainrisk_bayes as cr
        >>> result = cr.example("tau-airline").fit(cr.example_path("tau-airline.counts.csv"))
        >>> result.parameters().loc["tools.recover", ["source", "trials"]].to_dict()
        {'source': 'measured', 'trials': 36.0}
        """
        return tables.parameters(self.study)

    def diagnostics(self) -> pd.DataFrame:
        """Return R-hat and the effective draws of all that rests on NUTS. It is empty if every draw is exact.

        >>> import chainrisk_bayes as cr
        >>> result = cr.example("tau-repeats").fit(cr.example_path("tau-repeats.runs.csv"), seed=1)
        >>> result.diagnostics()["settled"].all().item()
        True
        """
        return tables.diagnostics(self.study)

    # Causes

    def contributions(self, top: str | None = None, *, by: str = "event") -> pd.DataFrame:
        """Return each initiator's part of a top event's chance, largest first. The parts add up to that chance.

        `by="component"` adds up the parts of all the nodes that take one component. Any other node has its own row.

        >>> import chainrisk_bayes as cr
        >>> cr.example("router").analyze(seed=1).contributions().index[0]
        'long.error'
        """
        return tables.contributions(self.study, self.study.one_top(top), str(by))

    def cut_sets(
        self, top: str | None = None, limit: int | None = 100, *, order: int | None = None, cutoff: float | None = None
    ) -> pd.DataFrame:
        """Return the minimal cut sets, likeliest first, each with its chance, interval and share of the top event.

        Parameters
        ----------
        top
            The top event, if there are several.
        limit
            The most sets to list, or None for all.
        order
            Keep only the sets of at most so many failures. A shock's hits follow from the shock, and do not count.
        cutoff
            Keep only the sets of at least this mean chance.

        Returns
        -------
        DataFrame
            A row for each set, with the names of its `events`, its `order`, and its chance as `mean`, `low` and
            `high`. A set with one failure is a `single_point` of failure.

        Raises
        ------
        ChainRiskError
            If `top` is unknown, or the tree is too large to solve.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> steps = cr.serial(cr.stage("draft", 0.1), cr.check("review", 0.8))
        >>> result = cr.Pipeline(steps, top_events={"wrong_answer": {"when": "wrong"}}).analyze()
        >>> result.cut_sets()[["events", "order", "mean"]].round(3).to_dict("records")
        [{'events': ('draft.error', 'review.missed'), 'order': 2, 'mean': 0.02}]
        """
        return questions.cut_set_table(self.study, self.study.one_top(top), limit, order, cutoff)

    def count_cut_sets(self, top: str | None = None, *, order: int | None = None) -> int:
        """Return the number of minimal cut sets, or of those up to an `order`, without listing them.

        >>> import chainrisk_bayes as cr
        >>> cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze().count_cut_sets()
        2
        """
        return questions.cut_sets(self.study, self.study.one_top(top)).count(order)

    def importance(self, top: str | None = None, *, by: str = "event") -> pd.DataFrame:
        """Return the importance of each event, or for a pipeline `by` "node" or "layer", most critical first.

        Each measure has its mean, and as `raw_low`, `raw_high` and `raw_first` do for `raw`, its interval and the
        chance that the row ranks first by it. The frame shows only the means, until you choose its columns.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
        >>> result.importance()["birnbaum"].round(2).to_dict()
        {'answer.error': 0.9, 'retrieve.error': 0.8}
        """
        return ImportanceFrame.of(questions.importance_table(self.study, self.study.one_top(top), str(by)))

    def fault_tree(self, top: str | None = None) -> FaultTree:
        """Return a top event's fault tree, with this result's draws on its basic events.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
        >>> result.fault_tree().tree.gates["failure"].inputs
        ('retrieve.error', 'answer.error')
        """
        return FaultTree(sources.of_study(self.study, top))

    def breakdown(self, top: str | None = None) -> Analysis:
        """Return a top event's chance within each level of each condition, and on each route of each router.

        >>> import chainrisk_bayes as cr
        >>> error = {"by": "task", "values": {"routine": 0.01, "unusual": 0.2}}
        >>> pipeline = cr.Pipeline(cr.stage("draft", error), conditions={"task": {"routine": 0.95, "unusual": 0.05}})
        >>> pipeline.analyze().breakdown().table["mean"].round(2).to_dict()
        {('task', 'routine'): 0.01, ('task', 'unusual'): 0.2}
        """
        return self._analysis(breakdown(self.study, self.study.one_top(top)))

    def curve(self, covariate: str, values: Iterable[float] | None = None, top: str | None = None) -> Analysis:
        """Return a top event's chance at each of a covariate's `values`, by default over the workload and the ledgers.

        Other covariates keep their workload. A value beyond those in the ledgers is marked `extrapolated`.
        ``AGENT.calls`` gives the chance among the runs in which an agent makes so many calls.

        >>> import chainrisk_bayes as cr
        >>> step = cr.stage("answer", {"base": 0.1, "slopes": {"tokens": 1}})
        >>> tokens = {"scale": "log", "reference": 1000, "values": {1000: 1}}
        >>> result = cr.Pipeline(step, covariates={"tokens": tokens}).analyze()
        >>> result.curve("tokens", values=[1000, 9000]).table["mean"].round(2).tolist()
        [0.1, 0.5]
        """
        along = call_curve if is_of_calls(self.study.model, covariate) else curve
        return self._analysis(along(self.study, covariate, values, self.study.one_top(top)))

    def diagnose(self, cells: Cells) -> Analysis:
        """Return the chance that each initiator happened in one run, given its cells as a ledger would hold them.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
        >>> result.diagnose({"outcome": "wrong"}).table["mean"].round(2).to_dict()
        {'answer.error': 0.71, 'retrieve.error': 0.36}
        """
        return self._analysis(diagnose(self.study, given_run(self.study.model, cells)))

    # Checking

    def check_fit(self, *ledgers: LedgerSource) -> Analysis:
        """Set the posterior's predictions against the run ledgers that were fitted, or against other `ledgers`.

        It counts outcomes, routes, attempts, pairs of nodes, k-of-n failures and repeats, and puts the worst first.

        >>> import chainrisk_bayes as cr, pandas as pd
        >>> result = cr.Pipeline(cr.stage("agent", {"mean": 0.1, "weight": 500})).analyze(seed=1)
        >>> runs = pd.DataFrame({"outcome": ["correct", "wrong"], "count": [700, 300]})
        >>> result.check_fit(runs).table.loc["outcome is wrong", "verdict"]
        'misfit'
        """
        return self._analysis(check_fit(self.study, ledgers))

    def suggest(self, *, nodes: Names | None = None, tries: int | None = None) -> Suggestion[P, Self]:
        """Propose `task_variation`, a shock and a slope, over these `nodes` if any, fit them, and say if one is better.

        The answer has the better `pipeline` and its `result`. With `tries`, models that tie are also asked for so many
        tries of one task. To try slopes on the columns that the fit did not use, it reads the ledgers again.

        >>> import chainrisk_bayes as cr, warnings
        >>> alike = cr.Pipeline(cr.stage("agent", "unknown"), task_variation="none")
        >>> with warnings.catch_warnings(action="ignore"):
        ...     result = alike.fit(cr.example_path("tau-repeats.runs.csv"), seed=1)
        >>> result.suggest().advice[:27]
        'Add task_variation on agent'
        """
        answer, better = suggestion(self.study, self._ledgers, nodes, tries)
        result = self if better is self.study else type(self)(self._pipeline_of(better.model), better, self._ledgers)
        return Suggestion(**vars(answer), pipeline=result.pipeline, result=result)

    def repeats(self, *, tries: int | None = None, tasks: int | None = None) -> Analysis:
        """Return pass^k, pass@k and what each further try buys, for whole runs of one task, beside the `case` rows.

        k goes up to `tries`, by default as far as the ledger does. `tasks` is the number of new tasks that the
        predictive interval is for. Trials share a task's difficulty, conditions and latents, and not its shocks.

        >>> import chainrisk_bayes as cr
        >>> found = cr.Pipeline(cr.stage("agent", 0.1)).analyze().repeats(tries=3)
        >>> found.table.loc["pass^k", "mean"].round(3).tolist()
        [0.9, 0.81, 0.729]
        """
        return self._analysis(retries.repeats_of_study(self.study, tries, tasks))

    def retries(self, *, tries: int | None = None, tasks: int | None = None, check: str | None = None) -> Analysis:
        """Return the chance of a correct outcome if a loop is allowed 1, 2, ... `tries` attempts.

        `check` names the loop by any of its checks, if there are several. `tasks` is the number of new runs that the
        predictive interval is for. Attempts share a run's shocks as well as its conditions and latents.

        >>> import chainrisk_bayes as cr
        >>> steps = {"agent": {"error": 0.5}, "test": {"kind": "check", "detect": 1}}
        >>> edges = [["agent", "test"], {"from": "test", "to": "agent", "attempts": 2}]
        >>> found = cr.Pipeline({"nodes": steps, "edges": edges}).analyze().retries(tries=3)
        >>> found.table.loc["pass@k", "mean"].tolist()
        [0.5, 0.75, 0.875]
        """
        return self._analysis(retries.retries_of_study(self.study, tries, tasks, check))

    # Decisions

    def tiers(self, *, runs_per_day: float | None = None, horizon_days: float | None = None) -> Analysis:
        """Return the trust tier that each top event meets, and the clean runs that would show the next one met.

        With a workload, from the model or given here, it adds failures a day, the days between them and the chance of
        none over the horizon; with losses in the model, the expected loss.

        >>> import chainrisk_bayes as cr
        >>> table = cr.Pipeline({"nodes": {"draft": {"error": 0.01}}}).analyze().tiers(runs_per_day=500).table
        >>> table[["tier", "per_day"]].to_dict("records")
        [{'tier': 'tier 3', 'per_day': 5.0}]
        """
        return self._analysis(tiers(self.study, runs_per_day, horizon_days))

    def improvements(self, top: str | None = None, factor: float = HALF, *, by: str = "event") -> Analysis:
        """Return a top event's new chance with each initiator or barrier failing `factor` times as often, best first.

        `by="component"` improves all the nodes that take one component at once. Any other node has its own row.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
        >>> result.improvements().table["mean"].round(2).to_dict()
        {'answer.error': 0.19, 'retrieve.error': 0.24}
        """
        return self._analysis(improvements(self.study, self.study.one_top(top), factor, str(by)))

    def riskiest_steps(self, top: str | None = None) -> Analysis:
        """Return the steps, ranked by their contribution to a top event and by how much lies downstream of them.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("plan", 0.02), cr.stage("act", 0.03))).analyze()
        >>> list(result.riskiest_steps().table.index)
        ['plan', 'act']
        """
        return self._analysis(riskiest_steps(self.study, self.study.one_top(top)))

    def place_gates(
        self,
        checks: Mapping[str, object] | PathLike,
        top: str | None = None,
        *,
        target: float | str | None = None,
        probability: float = 0.95,
        budget: float | None = None,
        hold: Names | Mapping[str, float | str | None] = (),
        method: str = "auto",
    ) -> Placement[P, Self]:
        """Return the cheapest placement of `checks` that meets the target with `probability`, with its `result`.

        `checks` is a file, or a mapping from names to a check's keys with its `cost` (1), the shocks that it is
        `blinded_by`, the nodes that it may come `after` (every step), and `attempts` if it sends work back. With a
        `budget`, it is the placement with the lowest mean within that. Every other target that is met stays so, and
        one that is not gets no worse. `hold` names top events that have to be within their targets, or maps them to
        limits instead. `method` may force ``"exhaustive"`` or ``"beam"``.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("plan", 0.1), cr.stage("act", 0.001))).analyze()
        >>> placed = result.place_gates({"test": {"detect": 0.9, "recover": 1}}, target=0.02)
        >>> placed.figures["gates"], placed.result.summary()["mean"].round(4).tolist()
        (['test after act'], [0.0101])
        """
        wanted = Wanted(self.study.one_top(top), target, probability, budget, hold, method)
        answer, placed = place_gates(self.study, checks, wanted)
        result = type(self)(self._pipeline_of(placed.model), placed) if placed else None
        pipeline = result.pipeline if result else None
        return Placement(**vars(of_study(answer, self.study)), pipeline=pipeline, result=result)

    def compare(
        self, *designs: Designs, top: str | None = None, margin: Margin | None = None, cases: LedgerSource | None = None
    ) -> Analysis:
        """Return what `chainrisk_bayes.compare` does, with this result as the first design. `top` may stand among them.

        >>> import chainrisk_bayes as cr
        >>> result = cr.example("second-reviewer").analyze(seed=1)
        >>> result.compare({"no blind spot": result.pipeline.cut_coupling("family blind spot")}).figures["best"]
        'no blind spot'
        """
        return as_analysis(compare_designs([self, *designs], top, self.study.draws, self.study.seed, margin, cases))

    def stress(
        self,
        vary: Names | Mapping[str, Sequence[float] | None],
        top: str | None = None,
        *,
        target: float | str | None = None,
    ) -> Analysis:
        """Return a top event as one or two parameters sweep over their values, and where its target is lost.

        `vary` holds names, or maps them to values: a route's share, a condition's level, a shock, or any other
        parameter. The other shares of a whole make room in proportion.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("plan", 0.1), cr.stage("act", 0.01))).analyze()
        >>> round(result.stress("act.error", target=0.19).figures["crossings"][0]["value"], 4)
        0.1
        """
        return self._analysis(stress(self.study, self.study.one_top(top), vary, target))

    def sensitivity(
        self,
        top: str | None = None,
        *,
        target: float | str | None = None,
        factor: float = 2,
        ranges: Mapping[str, Sequence[float]] | None = None,
    ) -> Analysis:
        """Return each parameter's swing and share of a top event's variance, and those on which the release turns.

        An assumed fixed number ranges over its odds divided and multiplied by `factor`, or over its entry in `ranges`.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("plan", 0.08), cr.stage("act", 0.001))).analyze()
        >>> result.sensitivity(target="tier 2").figures["critical"]
        ['plan.error']
        """
        return self._analysis(sensitivity(self.study, self.study.one_top(top), target, factor, ranges))

    def plan_measurement(
        self,
        top: str | None = None,
        *,
        target: float | str | None = None,
        trials: int | Iterable[int] = (),
        probability: float = 0.8,
        costs: Mapping[str, float] | None = None,
    ) -> Analysis:
        """Return what to label or inject next, how many times, and the chance that this settles the verdict.

        The plan is the cheapest that settles it with `probability`, or else the likeliest to. `trials` are the sizes
        to try (20 to 5,000, and more for a rare event). `costs` gives the cost of a trial by parameter, or under the
        top event's name of labelling a whole run (1).

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("plan", "unknown"), cr.stage("act", 0.001))).analyze(seed=1)
        >>> plan = result.plan_measurement(target=0.1, costs={"failure": 5}).figures["plan"]
        >>> plan["measure"], plan["probability_settled"] > 0.8
        ('plan.error', True)
        """
        top = self.study.one_top(top)
        return self._analysis(plan_measurement(self.study, top, target, trials, probability, costs))

    # Simulation, time and review

    def simulate(
        self,
        runs: int = 100_000,
        seed: int | None = None,
        *,
        at: At = None,
        inject: NamedShares = None,
        repeats: int = 1,
        columns: str | Iterable[str] | None = None,
        hide: NamedShares = None,
    ) -> pd.DataFrame:
        """Return `Pipeline.simulate`'s run ledger, with the runs made under the posterior.

        >>> import chainrisk_bayes as cr
        >>> len(cr.example("loop").analyze(seed=1).simulate(runs=50))
        50
        """
        return simulated_ledger(self.study, runs, seed, at, inject, repeats, columns, hide)

    def tally(
        self, runs: int = 1_000_000, seed: int | None = None, *, at: At = None, inject: NamedShares = None
    ) -> Analysis:
        """Return `Pipeline.tally`'s counts, with the runs made under the posterior.

        >>> import chainrisk_bayes as cr
        >>> cr.example("loop").analyze(seed=1).tally(runs=5000).figures
        {'runs': 5000}
        """
        return self._analysis(simulated_tally(self.study, runs, seed, at, inject))

    def review(self) -> Analysis:
        """Return `Pipeline.review`'s findings, with their chances under the posterior.

        >>> import chainrisk_bayes as cr
        >>> cr.example("account-closure").analyze(draws=100, seed=1).review().figures["unwatched_irreversible"]
        2
        """
        return self._analysis(review(self.study))

    def timing(self, *, runs: int = RUNS) -> Analysis:
        """Return percentiles of duration, cost and steps, the chance of passing each limit, and what makes runs late.

        `runs` is rounded up, so that every draw gets the same number.

        >>> import chainrisk_bayes as cr
        >>> nodes = {"search": {"error": 0, "latency": {"median": 1, "p99": 5}}}
        >>> round(cr.Pipeline({"nodes": nodes, "deadline": 5}).analyze(seed=1).timing().figures["late"], 2)
        0.01
        """
        return self._analysis(timing(self.study, runs))

    def breaker(
        self,
        shock: str,
        top: str | None = None,
        *,
        window: float,
        anomaly: str | list[str] | None = None,
        normal: float | None = None,
        peak: float | None = None,
        count: int | None = None,
        percent: float | None = None,
        sliding: bool = False,
        false_trips: float = 1.0,
    ) -> Analysis:
        """Size a circuit breaker that trips at `count` anomalies, or `percent` of the runs, in `window` seconds.

        It gives the false trips a month, and the time and the runs with the top event `top` before it trips while
        `shock` lasts. It recommends the lowest threshold that stays within `false_trips` a month, in per cent if
        `percent` is given. `normal` and `peak` are runs an hour; `normal` defaults to the model's `workload`. `anomaly`
        is a top event, a fact or a list of them, by default any flag, detected defect or timeout. Windows follow one
        another unless `sliding`.

        >>> import chainrisk_bayes as cr
        >>> shocks = {"outage": {"probability": 0.001, "affects": ["draft"]}}
        >>> result = cr.Pipeline({"nodes": {"draft": {"error": 0.01}}, "shocks": shocks}).analyze(draws=10)
        >>> result.breaker("outage", window=300, normal=1200, anomaly="wrong").figures["recommended_count"]
        7
        """
        asked = Question(shock, window, top, anomaly, normal, peak, count, percent, sliding, false_trips)
        return self._analysis(size_breaker(self.study, asked))

    # Showing, saving and exporting

    def plot(
        self,
        kind: str = "posterior",
        top: str | None = None,
        *,
        by: str = "event",
        page: int = 1,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw one `kind` of plot, and return the matplotlib figure.

        The kinds are "posterior" (against the target), "contributions" and "importance" (with their `by`),
        "parameters" (prior against posterior), and "pipeline" (a `page` of its drawing, with the fitted routes and
        moves). With no `top` or `ax`, the posterior has a panel for each top event.

        >>> import chainrisk_bayes as cr
        >>> result = cr.example("refund-assistant").analyze(seed=1)
        >>> result.plot("contributions", top="wrong_refund").axes[0].get_title("left")
        'Causes of wrong_refund'
        """
        return plot_study(self.study, kind, top, by, ax, page)

    def report(
        self,
        path: PathLike,
        *,
        sections: Iterable[Analysis] = (),
        tables: PathLike | None = None,
        system: str | None = None,
        author: str | None = None,
        revision: str | int | None = None,
        date: str | datetime.date | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the report: one HTML file that needs no network, and that a browser prints to PDF.

        Each analysis in `sections` gets an appendix of its own. `tables` names an .xlsx workbook, or a folder for CSV
        files, that gets every table in full. `system` (by default the model's name), `author`, `revision` and `date`
        (today) fill the title block. An earlier report is replaced, and other work only with `overwrite`.

        >>> import pathlib, tempfile
        >>> import chainrisk_bayes as cr
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cr.example("serial").analyze(draws=200, seed=1).report(path := pathlib.Path(folder, "report.html"))
        ...     "Minimal cut sets" in path.read_text(encoding="utf-8")
        True
        """
        write_report(self.study, path, sections, tables, overwrite, title_block(system, author, revision, date))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one netCDF file, from which `load` gives a result that answers all that this one does.

        The name ends in .nc. An earlier result is replaced, and any other file only with `overwrite`.

        >>> import chainrisk_bayes as cr
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cr.example("loop").analyze().save(f"{folder}/loop.nc")
        ...     cr.load(f"{folder}/loop.nc").name
        'loop'
        """
        save_study(self.study, path, overwrite)

    def to_dict(self) -> JsonObject:
        """Return the figures, the notices and the method as plain JSON.

        >>> import chainrisk_bayes as cr
        >>> cr.example("router").analyze(seed=1).to_dict()["top_events"]["wrong_answer"]["verdict"]
        'met'
        """
        return tables.to_dict(self.study)

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The draws as ArviZ takes them: uncertain parameters and top events, with fixed numbers as constant data.

        >>> import chainrisk_bayes as cr
        >>> cr.example("serial").analyze(draws=400).idata["posterior"]["answer.error"].shape
        (4, 100)
        """
        return inference_data(self.study)

    def to_arviz(self) -> "xr.DataTree":
        """Return the whole fit for ArviZ: with the prior, the ledgers, predictive draws and the log likelihood by task.

        Levels, routes and attempts are dimensions. Draws are thinned to keep draws times tasks within 40 million.

        >>> import chainrisk_bayes as cr
        >>> cr.example("refund-assistant").analyze(draws=400).to_arviz()["prior"]["triage.routes"].dims
        ('chain', 'draw', 'triage.route')
        """
        return to_arviz(self.study)

    def to_pymc(self) -> "PyMCModel":
        """Return the `pm.Model` of this fit, with its own ledgers as observed variables.

        >>> import chainrisk_bayes as cr
        >>> cr.example("tau-airline").fit(cr.example_path("tau-airline.counts.csv")).to_pymc().observed_RVs
        [counts, counts of task]
        """
        from chainrisk_bayes.exchange.pymc_model import of_fit

        return of_fit(self.study)

    def to_pgmpy(self, *, facts: Names = ()) -> "DiscreteBayesianNetwork":
        """Return a pgmpy network with the parameters at their posterior means, and a variable for each of `facts`.

        Its ``graph["notes"]`` hold the result's alarms, and name each top event whose mean the network does not give.

        >>> import chainrisk_bayes as cr
        >>> cr.example("loop").analyze().to_pgmpy().states["gave_up"]
        ['no', 'yes']
        """
        study = self.study
        means = study.table.mean(axis=1)
        remarks = [*texts(study.alarms), *gaps(study.model, means, study.table)]
        return to_pgmpy(study.model, means, remarks, facts)

    def __repr__(self) -> str:
        return as_text(study_sections(self.study))

    def _repr_html_(self) -> str:
        return as_html(study_sections(self.study))

    def _analysis(self, answer: Answer) -> Analysis:
        return as_analysis(of_study(answer, self.study))

    def _pipeline_of(self, model: Model) -> P:
        return type(self.pipeline)(replace(model, edited_from=self.study.model.origin))
