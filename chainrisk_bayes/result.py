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
from chainrisk_bayes.errors import ChainRiskError, described
from chainrisk_bayes.exact.bayes_net import gaps, to_pgmpy
from chainrisk_bayes.exchange.arviz_tree import to_arviz
from chainrisk_bayes.fault_tree import FaultTree
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.ledger.reading import LedgerSource
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, texts
from chainrisk_bayes.plain_json import JsonObject
from chainrisk_bayes.progress import all_show_progress
from chainrisk_bayes.report.display import as_html, as_text
from chainrisk_bayes.report.frames import ImportanceFrame
from chainrisk_bayes.report.title_block import title_block
from chainrisk_bayes.showing import plot_study, study_sections, write_report
from chainrisk_bayes.signposts import Signposted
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


@all_show_progress
class Result[P: MadeFromModel](Signposted):
    """The draws of a pipeline's parameters, with all the figures and analyses that follow from them.

    `Pipeline.analyze`, `Pipeline.fit` and `load` return one. Costly figures are computed when you first ask for them.

    Attributes
    ----------
    pipeline : Pipeline
        The pipeline that was analysed. Edit it to make other designs for `compare`.

    Notes
    -----
    Under an alarm, `summary` reports the ledger's own count where there is one. Other tables keep the model's figures,
    and are marked with a warning. The verdict on any changed design or value is then undecided.

    A *timed* top event depends on a deadline or budget, and is simulated. `summary`, `tiers` and `compare` include it,
    and `place_gates` keeps its target. The analyses that need exact probabilities refuse it.

    Examples
    --------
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
        keep: float | str = 1.0,
        pipeline: P | None = None,
        draws: int = DRAWS,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Return the fit of new ledgers together with the evidence that this result holds.

        Parameters
        ----------
        *ledgers
            The new runs or counts only. The earlier files are not needed.
        changed
            The nodes, components, shocks, conditions, parameters or latencies that have changed. They start again from
            their priors. A panel includes its members, a share its whole group, and a node the parameters that it
            shares with other nodes.
        keep
            The weight of all earlier evidence, from 0 to 1. It compounds: at 0.9 a week, runs count half after seven
            weeks.
        pipeline
            The pipeline as it is now, if you have edited it. A parameter with a new prior or meaning starts again.
        draws
            The number of draws, over all chains.
        seed
            The random seed.
        progress
            Whether to show a progress bar. By default it shows in terminals and notebooks.

        Returns
        -------
        Result
            With nothing changed and ``keep=1``, it has the posterior of one fit of all the ledgers.

        Raises
        ------
        ChainRiskError
            If there is no ledger, a ledger cannot be read or overlaps an earlier one, or a name in `changed` is
            unknown. Also if this result comes from `from_draws` or `place_gates`.

        Warns
        -----
        ChainRiskWarning
            For each alarm, such as `sources_differ` when something has changed that you did not name.

        Notes
        -----
        A ledger that is given again counts once. A result keeps no rows, so it sees an overlap only in a file that it
        already holds, or in an export that starts with the same `run` values and cells.

        If only your prior has changed and not the system, `fit` all the ledgers again. `suggest`, `compare_fits`,
        `to_pymc` and `to_arviz` refuse a result that includes earlier evidence.

        Examples
        --------
        >>> import chainrisk_bayes as cr, pandas as pd
        >>> week = lambda *events: pd.DataFrame({"parameter": ["find", "draft"], "events": events, "trials": 1000})
        >>> last = cr.Pipeline(cr.serial(cr.stage("find", "unknown"), cr.stage("draft", "unknown"))).fit(week(50, 20))
        >>> last.update(week(54, 90), changed=["draft"], seed=1).parameters()["trials"].to_dict()
        {'find.error': 2000.0, 'draft.error': 1000.0}
        """
        if pipeline is not None and not isinstance(pipeline, type(self.pipeline)):
            raise ChainRiskError(f"pipeline has to be a Pipeline, as `load` gives, not {described(pipeline)}.")
        request = Update(ledgers, None if pipeline is None else pipeline.model, changed, keep, self._ledgers)
        study = updated(self.study, request, draws, seed, progress)
        warn_of_alarms(study)
        stated = replace(study.model, sources={}, edited_from=study.model.origin)
        return type(self)(type(self.pipeline)(stated), study, ledgers)

    # Figures

    @property
    def name(self) -> str:
        """The name of the pipeline."""
        return self.study.name

    @property
    def notices(self) -> list[Notice]:
        """The alarms, warnings and notes on this result, the most severe first. Each has a `code` and a `severity`.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> [notice.code for notice in cr.example("loop").analyze(draws=10).notices]
        ['too_few_draws']
        """
        return list(self.study.notices)

    @property
    def warnings(self) -> list[str]:
        """The texts of the alarms and warnings among the `notices`.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.Pipeline(cr.stage("draft", 0.1), parameters={"spare": 0.2}).analyze().warnings
        ['Nothing uses spare, so neither its value nor counts on it change a result.']
        """
        return texts(self.study.notices, "alarm", "warning")

    def summary(self) -> pd.DataFrame:
        """Return each top event's probability, with its 90% credible interval and its verdict.

        Returns
        -------
        DataFrame
            A row for each top event, with these columns:

            - `mean`, `sd`, `low`, `high`: the probability for one run.
            - `target`, `probability_met`, `verdict`: the verdict is "met" or "missed" with 95% probability, and
              otherwise "undecided". All three are empty if there is no target. If a figure is simulated or approximate,
              `probability_met` is the least that its error allows, or the most if the target is missed.
            - `definition`: when the event occurs.
            - `basis`, `reason`: whether the figures come from the "model" or, under an alarm, the "ledger", and why.
            - `observed`, `observed_low`, `observed_high`: the frequency in the run ledgers, with no model.
            - `monte_carlo_error` or `relative_error`, only if a figure is simulated or approximate.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("loop").analyze().summary()["definition"].to_dict()
        {'wrong_answer': 'wrong', 'gave_up': 'escalated'}
        """
        return tables.summary(self.study)

    def outcomes(self) -> pd.DataFrame:
        """Return the probability of each of the seven ways in which a run can end.

        Returns
        -------
        DataFrame
            `mean`, `sd`, `low` and `high` for the rows correct, wrong, unknown_outcome, escalated, blocked, clarified
            and abstained.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("loop").analyze().outcomes()["mean"].idxmax()
        'correct'
        """
        return tables.outcomes(self.study)

    def parameters(self) -> pd.DataFrame:
        """Return each parameter's estimate, and the evidence behind it.

        Returns
        -------
        DataFrame
            A row for each parameter, with `mean`, `sd`, `low` and `high`, its `source`, its `prior` and
            `prior_source`, and a `note`. `trials` is the number of trials that the ledgers hold on it, or are worth.

        Notes
        -----
        The `source` becomes "measured" or "injected" if the ledgers give at least a quarter of the posterior's
        precision, and tell the parameter apart from the others. Otherwise it is that of the prior.

        The warning `not_informed` names a parameter with no trials, or with no decile that moved by 6 points.
        `not_identified` names those whose variance would shrink tenfold if the others were known.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.example("tau-airline").fit(cr.example_path("tau-airline.counts.csv"))
        >>> result.parameters().loc["tools.recover", ["source", "trials"]].to_dict()
        {'source': 'measured', 'trials': 36.0}
        """
        return tables.parameters(self.study)

    def diagnostics(self) -> pd.DataFrame:
        """Return the convergence diagnostics of everything that was sampled by MCMC.

        Returns
        -------
        DataFrame
            `r_hat`, `effective_draws` and `settled` (whether it converged), by name. Exact draws have no rows.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.example("tau-repeats").fit(cr.example_path("tau-repeats.runs.csv"), seed=1)
        >>> result.diagnostics()["settled"].all().item()
        True
        """
        return tables.diagnostics(self.study)

    # Causes

    def contributions(self, top: str | None = None, *, by: str = "event") -> pd.DataFrame:
        """Return each initiator's part of a top event's probability, largest first. The parts add up to the whole.

        Parameters
        ----------
        top
            The top event, if there are several.
        by
            "event", or "component" to add up the nodes that use one component. Other nodes keep their own rows.

        Returns
        -------
        DataFrame
            `mean`, `sd`, `low`, `high` and the `share` of the top event. The row `by_design` is the part that occurs
            when nothing goes wrong. ``attrs["notes"]`` lists any approximations.

        Raises
        ------
        ChainRiskError
            If `top` or `by` is unknown, or the top event is simulated.

        Notes
        -----
        If all the draws would take over about half a minute, it uses fewer, at least 100, and says so in the notes.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("router").analyze(seed=1).contributions().index[0]
        'long.error'
        """
        return tables.contributions(self.study, self.study.one_top(top), str(by))

    def cut_sets(
        self,
        top: str | None = None,
        limit: int | None = 100,
        *,
        order: int | None = None,
        cutoff: float | str | None = None,
    ) -> pd.DataFrame:
        """Return the minimal cut sets, likeliest first, each with its probability and its share of the top event.

        Parameters
        ----------
        top
            The top event, if there are several.
        limit
            The most sets to list, or None for all.
        order
            Keep only the sets of at most so many failures. Routes, levels, flags and a shock's hits do not count.
        cutoff
            Keep only the sets of at least this mean probability.

        Returns
        -------
        DataFrame
            A row for each set, with the names of its `events`, their `ids` in the drawing, and its `order`. Its
            probability is in `mean`, `sd`, `low` and `high`, and its part of the top event in `share`, `share_low` and
            `share_high`. A set of order 1 is a `single_point` of failure.

        Raises
        ------
        ChainRiskError
            If `top` is unknown or timed, or the tree is too large to solve.

        Notes
        -----
        Sets overlap, so their shares can add up to more than 1. A set does not list what has to go right, so in a tree
        with negations its share is an upper bound. A set that holds on every route is listed once, with no route.
        ``attrs["notes"]`` says which of these apply.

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
        """Return the number of minimal cut sets, without listing them.

        Parameters
        ----------
        top
            The top event, if there are several.
        order
            Count only the sets of at most so many failures.

        Returns
        -------
        int
            The number of sets.

        Raises
        ------
        ChainRiskError
            If `top` is unknown or timed, or the tree is too large to solve.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze().count_cut_sets()
        2
        """
        return questions.cut_sets(self.study, self.study.one_top(top)).count(order)

    def importance(self, top: str | None = None, *, by: str = "event") -> pd.DataFrame:
        """Return the importance measures of each event, the most critical first.

        Parameters
        ----------
        top
            The top event, if there are several.
        by
            "event", "node" or "layer". The layers are defect, common cause, timeout, false alarm, detection, recovery
            and selection.

        Returns
        -------
        DataFrame
            The mean of each measure. P is the top event's probability. P1 and P0 are that probability with the row's
            events forced to occur, or not to occur, in all attempts and levels.

            - `birnbaum`: P1 − P0.
            - `criticality`: 1 − P0 / P, the share of the risk that goes if the event never occurs.
            - `fussell_vesely`: the share of the top event in which a minimal cut set with this event occurs.
            - `diagnostic`: the probability that the event occurred, given the top event.
            - `raw`: P1 / P, the risk achievement worth.
            - `rrw`: P / P0, the risk reduction worth. It is infinite for an event that is in every cut set.

            Each measure also has its interval and the probability that the row ranks first, as in `raw_low`, `raw_high`
            and `raw_first`. Rows that tie all rank first. These columns are displayed only when you select them. An
            event's `id` is its id in the drawing.

        Raises
        ------
        ChainRiskError
            If `top` or `by` is unknown, the top event is timed, or the tree is too large to solve.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
        >>> result.importance()["birnbaum"].round(2).to_dict()
        {'answer.error': 0.9, 'retrieve.error': 0.8}
        """
        return ImportanceFrame.of(questions.importance_table(self.study, self.study.one_top(top), str(by)))

    def fault_tree(self, top: str | None = None) -> FaultTree:
        """Return a top event's fault tree, with this result's draws on its basic events.

        Parameters
        ----------
        top
            The top event, if there are several.

        Returns
        -------
        FaultTree
            A tree with the same probability as the top event, to plot or to save as Open-PSA.

        Raises
        ------
        ChainRiskError
            If `top` is unknown or timed.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
        >>> result.fault_tree().tree.gates["failure"].inputs
        ('retrieve.error', 'answer.error')
        """
        return FaultTree(sources.of_study(self.study, top))

    def breakdown(self, top: str | None = None) -> Analysis:
        """Return a top event's probability within each level of each condition, and on each route of each router.

        Parameters
        ----------
        top
            The top event, if there are several.

        Returns
        -------
        Analysis
            The `table` is indexed by `by` and `level`. `mean`, `sd`, `low` and `high` are the probability among those
            runs. `runs` is their share of all runs, and `share` their part of the top event. `figures` has `top`, its
            overall `mean` and its `target`. A router inside a loop counts by its last route.

        Raises
        ------
        ChainRiskError
            If `top` is unknown or timed, or the tree is too large to solve.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> error = {"by": "task", "values": {"routine": 0.01, "unusual": 0.2}}
        >>> pipeline = cr.Pipeline(cr.stage("draft", error), conditions={"task": {"routine": 0.95, "unusual": 0.05}})
        >>> pipeline.analyze().breakdown().table["mean"].round(2).to_dict()
        {('task', 'routine'): 0.01, ('task', 'unusual'): 0.2}
        """
        return self._analysis(breakdown(self.study, self.study.one_top(top)))

    def curve(self, covariate: str, values: Iterable[float] | None = None, top: str | None = None) -> Analysis:
        """Return a top event's probability at each value of a covariate. Other covariates keep their workload.

        Parameters
        ----------
        covariate
            A covariate's name, or ``AGENT.calls`` for the probability among the runs with so many calls.
        values
            Up to 1,000 values, in the covariate's own unit. By default they span the workload and the ledgers.
        top
            The top event, if there are several.

        Returns
        -------
        Analysis
            The `table` has `mean`, `sd`, `low` and `high` for each value. After a fit to the covariate, `extrapolated`
            marks the values outside the ledgers' range. For an agent, `runs` is the share of runs with so many calls.
            `figures` has `top`, `covariate`, `target` and `ledger_range`.

        Raises
        ------
        ChainRiskError
            If `covariate` or `top` is unknown, no probability depends on the covariate, or a value is impossible.

        Notes
        -----
        An extrapolated interval assumes that the slope continues unchanged. The curve gives no verdict. For a verdict
        at one value, state that value as the covariate's workload, as in ``values: {8000: 1}``.

        Examples
        --------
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
        """Return the probability that each initiator occurred in one run, given what is known of that run.

        Parameters
        ----------
        cells
            The run as a ledger would hold it: a mapping from columns to cells, or one row of a data frame. It may give
            the outcome, nodes' facts, routes, attempts, conditions, shocks, covariates and `injected`.

        Returns
        -------
        Analysis
            The `table` has `mean`, `low` and `high` for each initiator. Several can occur in one run, so the rows need
            not add up to 1. `figures` has the `likeliest` one, and the `cells` as they were read.

        Raises
        ------
        ChainRiskError
            If a name in the mapping is unknown, or the model cannot produce such a run.

        Notes
        -----
        An initiator counts if it occurred in an execution that ran, whether or not it did harm. The run is taken as a
        new one, so other trials of its `case` play no part. Durations are ignored, with a warning. Draws are weighted
        by the likelihood of the cells, and `too_few_draws` says if that leaves under 40 effective draws.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
        >>> result.diagnose({"outcome": "wrong"}).table["mean"].round(2).to_dict()
        {'answer.error': 0.71, 'retrieve.error': 0.36}
        """
        return self._analysis(diagnose(self.study, given_run(self.study.model, cells)))

    # Checking

    def check_fit(self, *ledgers: LedgerSource) -> Analysis:
        """Compare the counts in run ledgers with what the posterior predicts, the worst misfit first.

        It counts outcomes, routes, attempts, levels, joint failures of pairs, k-of-n failures and repeated trials.

        Parameters
        ----------
        *ledgers
            Run ledgers that were not fitted, which is the harder test. By default, those that were fitted.

        Returns
        -------
        Analysis
            The `table` has a row for each check, with its `kind` and the count `observed` among `out_of`. `mean`, `low`
            and `high` are the prediction, and `tail` is the two-sided p-value. The `verdict` is "fits", "misfit" or
            "too few to judge". `figures` has the numbers of `checks` and `misfits`, and the `level` of each test.

        Raises
        ------
        ChainRiskError
            If there is no run ledger, or a ledger cannot be read or does not suit the model.

        Notes
        -----
        A misfit is significant at 1% over all checks together. Up to 1,000 pairs of nodes are checked, and up to 200
        trials of a task. If cells are filled selectively, as when only failed runs are audited, predictions are
        conditional on the cells that select. The advice says when the check is partial.

        The kinds are `outcome`, `condition` and `node` for a column's values; `route` and `attempts`; `level`, `shock`,
        `judge` and `injected` for failures under each of those; `audit` for true outcomes against a judge's; `panel`
        for votes; `pair` and `k of n` for joint failures; and `repeats` for the trials that a task passes.

        Examples
        --------
        >>> import chainrisk_bayes as cr, pandas as pd
        >>> result = cr.Pipeline(cr.stage("agent", {"mean": 0.1, "weight": 500})).analyze(seed=1)
        >>> runs = pd.DataFrame({"outcome": ["correct", "wrong"], "count": [700, 300]})
        >>> result.check_fit(runs).table.loc["outcome is wrong", "verdict"]
        'misfit'
        """
        return self._analysis(check_fit(self.study, ledgers))

    def suggest(self, *, nodes: Names | None = None, tries: int | None = None) -> Suggestion[P, Self]:
        """Try adding task variation, a shock or a slope to the model, and say whether one fits the ledgers better.

        Each candidate is fitted to the same evidence, and compared by leave-one-out cross-validation. It adds one
        thing at a time, so ask the new result again.

        Parameters
        ----------
        nodes
            The nodes to try the additions on. By default, those that the ledgers point to.
        tries
            Also check whether models that tie disagree about so many tries of one task.

        Returns
        -------
        Analysis
            It also has the better `pipeline` and its `result`, which are the present ones if nothing is better. The
            `table` is that of `compare_fits`, with what each model `adds`. ``figures["add"]`` is "task_variation",
            "shock", "slope" or None, with its `nodes`, its `gain` in elpd and `gain_se`.

        Raises
        ------
        ChainRiskError
            If no run ledger was fitted, a node is unknown, or the result comes from `update` or `from_draws`.

        Notes
        -----
        An addition is taken if it gains over 4 in elpd, and either gains over two standard errors or removes a misfit.

        Slopes are tried on the log and linear scales, for up to 20 numeric columns that the fit did not use. That
        reads the ledgers again, which a saved result cannot do. Ids, columns of 0 and 1, `duration` and `cost` are
        skipped. Accept a slope only on something that is known before the run.

        With a new shock, counts on ``NODE.error`` become counts on ``NODE.defect``, which includes the shock's hits.
        With a new slope, the prior becomes that of `base`.

        Task variation is tried if the model states "none", leaves nodes out, or fixes a spread. A shock is tried on
        nodes that still fail together, and the smallest group wins a tie. A slope is also tried along three or more
        steps in a chain that share one `error`.

        Examples
        --------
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
        """Return pass^k and pass@k: the probabilities that a task passes all of k runs, and at least one of them.

        A run passes if its outcome is correct. Runs of one task share its difficulty, conditions and latents, but not
        its shocks. For the attempts of a loop, use `retries`.

        Parameters
        ----------
        tries
            The largest k, up to 10,000. By default, the most trials of one `case` in the ledgers (at most 200), or 8.
        tasks
            The number of new tasks that the predictive interval is for. By default, as many as the ledgers have.

        Returns
        -------
        Analysis
            The `table` is indexed by `measure` and `k`. It has the `observed` share, the model's `mean`, `low` and
            `high`, and the figure for `independent` tries. `new_low` and `new_high` bound the share among new tasks.
            `figures` has the share still `unsolved` after all tries, with `unsolved_low` and `unsolved_high`.

        Raises
        ------
        ChainRiskError
            If `tries` or `tasks` is out of range, or the pipeline is too large for exact probabilities.

        Notes
        -----
        Figures past the tries in the ledgers get the warning `extrapolated`. If nothing measures or states how much
        tasks differ, the table is for independent tries. ``figures["unsolved_at_usual_spread"]`` then gives the share
        at a spread of 2.

        Past the ledger's tries, the small model of `chainrisk_bayes.repeats` is fitted too. If it fits as well and
        answers differently, the analysis warns against your model's figure.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> found = cr.Pipeline(cr.stage("agent", 0.1)).analyze().repeats(tries=3)
        >>> found.table.loc["pass^k", "mean"].round(3).tolist()
        [0.9, 0.81, 0.729]
        """
        return self._analysis(retries.repeats_of_study(self.study, tries, tasks))

    def retries(self, *, tries: int | None = None, tasks: int | None = None, check: str | None = None) -> Analysis:
        """Return the probability of a correct outcome if a loop is allowed 1, 2, 3, ... attempts.

        Attempts share the run's shocks, as well as its task's difficulty, conditions and latents.

        Parameters
        ----------
        tries
            The most attempts, up to 200. By default, the loop's own limit.
        tasks
            The number of new runs that the predictive interval is for.
        check
            Any check of the loop, if there are several loops.

        Returns
        -------
        Analysis
            The `table` and `figures` are those of `repeats`, for pass@k only.

        Raises
        ------
        ChainRiskError
            If the pipeline has no loop, `check` does not identify one, or `tries` or `tasks` is out of range.

        Examples
        --------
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
        """Return the trust tier that each top event meets, and how often it occurs under the workload.

        Tiers 1 to 4 are probabilities of at most 30%, 10%, 2% and 0.1% a run, each met with 95% probability.

        Parameters
        ----------
        runs_per_day
            The traffic. By default, that of the model's `workload`.
        horizon_days
            The period for `none_in_horizon`. By default, that of the model's `workload`.

        Returns
        -------
        Analysis
            The `table` has each top event's `mean`, `low`, `high`, `tier` and `basis`. With a workload it adds the
            events `per_day` (with `per_day_low` and `per_day_high`), the `days_between` them, and the probability of
            `none_in_horizon`. `figures` has each `tier`, and the `expected_loss` of a run if the model has losses.

            The first of the `details` has a row for each tier. `clean_runs` is the number of further runs in a row
            without the event that would show the tier met. `clean_runs_alone` is the same with no model: the
            classical success run at 95% confidence.

        Raises
        ------
        ChainRiskError
            If a number is not above 0, or there is a horizon but no traffic.

        Notes
        -----
        The expected loss adds up each loss times its probability, so a run that counts for two losses pays both.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> table = cr.Pipeline({"nodes": {"draft": {"error": 0.01}}}).analyze().tiers(runs_per_day=500).table
        >>> table[["tier", "per_day"]].to_dict("records")
        [{'tier': 'tier 3', 'per_day': 5.0}]
        """
        return self._analysis(tiers(self.study, runs_per_day, horizon_days))

    def improvements(self, top: str | None = None, factor: float | str = HALF, *, by: str = "event") -> Analysis:
        """Return a top event's new probability if each initiator or barrier in turn failed less often, best first.

        Unlike `contributions`, this also ranks the checks that let failures through.

        Parameters
        ----------
        top
            The top event, if there are several.
        factor
            What each probability of failing is multiplied by, from 0 to 1. The default halves it.
        by
            "event" changes one node in all its attempts and levels. "component" changes all the nodes that use one
            component, as a better shared model would.

        Returns
        -------
        Analysis
            The `table` has the new `mean`, `low` and `high`, the `reduction` as a share of the present probability, and
            `probability_best`. `figures` has the probability `now`, the `best` row, and whether it is `clearly_ahead`.

        Raises
        ------
        ChainRiskError
            If `top` or `by` is unknown, the top event is timed, or `factor` is out of range.

        Notes
        -----
        The warning `no_clear_leader` means that another row is best with over 5% probability, or that the second
        gains 90% of what the first does. Where tasks differ, the mean is scaled and the spread stays.

        No row gets a verdict, and a fix can make another top event likelier. To see both, `compare` the design.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
        >>> result.improvements().table["mean"].round(2).to_dict()
        {'answer.error': 0.19, 'retrieve.error': 0.24}
        """
        return self._analysis(improvements(self.study, self.study.one_top(top), factor, str(by)))

    def riskiest_steps(self, top: str | None = None) -> Analysis:
        """Return the steps that most need a gate: those that cause much of a top event and have much work downstream.

        Parameters
        ----------
        top
            The top event, if there are several.

        Returns
        -------
        Analysis
            In the `table`, `mean`, `low` and `high` are the step's own contribution, without that of its `shocks`.
            `downstream` and `effects_downstream` count the steps and effects after it. Rows are ranked by `score`,
            which is ``mean * (1 + downstream)``.

        Raises
        ------
        ChainRiskError
            If `top` is unknown, or the top event is simulated.

        Examples
        --------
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
        probability: float | str = 0.95,
        budget: float | None = None,
        hold: Names | Mapping[str, float | str | None] = (),
        method: str = "auto",
    ) -> Placement[P, Self]:
        """Return the cheapest placement of candidate checks that meets a target.

        Parameters
        ----------
        checks
            A mapping from each candidate's name to its keys, or a YAML or JSON file that holds one. The keys are:

            - `detect` (required), `false_alarm`, `recover`, `on_flag`, `latency`, `note`: as for any check.
            - `cost`: the cost of each copy that is placed, 1 by default.
            - `after`: the nodes that it may follow. By default, every stage, voter and redundant node.
            - `blinded_by`: the shocks that blind it.
            - `attempts`: flagged work goes back to the step before the gate, for so many attempts in all.
        top
            The top event, if there are several.
        target
            A probability or a tier. By default, the top event's own.
        probability
            How probable it has to be that the target holds.
        budget
            The most that the gates may cost. The answer is then the placement with the lowest mean within it.
        hold
            Other top events that have to be within their targets, or a mapping from them to other limits. A limit of 1
            frees one. By default every other target that is met stays met, and one that is not gets no worse.
        method
            "exhaustive" is optimal, for up to 16 checks times places. "beam" takes up to 600, and is not proven
            optimal. "auto" is exhaustive if that takes about ten seconds or less.

        Returns
        -------
        Analysis
            The `table` lists each `check`, the node that it comes `after`, and its `cost`. `figures` has `found`,
            `gates`, `cost`, `optimal`, `verdict`, the new `mean`, `low` and `high`, and the cost-risk `frontier`.

            Its `result` is the gated design on the same draws, and its `pipeline` is that design with only its priors.
            If `found` is false, the table shows the closest placement and ``figures["bound"]`` gives the reason.
            `result` and `pipeline` are then None, except for the last two reasons:

            - A shock's name: that shock gets past the gates.
            - ``NODE.error``: no gate that helps comes after that step.
            - "length": the chain is too long for these checks.
            - "checks": no candidate lowers the top event.
            - "held": another target, or a limit in `hold`, is in the way.
            - "uncertainty": the mean is low enough, but not with the `probability` asked for.
            - "by_design": the event occurs when nothing goes wrong.
            - "alarm": the model's figures would do, but an alarm applies to them.
            - "budget": the best placement within the budget does not meet the target.
            - "probability": the placement reaches `probability`, but not the 95% that "met" needs.

        Raises
        ------
        ChainRiskError
            If a check is invalid, there is neither a target nor a budget, the search is too large, or the top event is
            unknown or simulated.

        Notes
        -----
        Copies of a check share its uncertain rates, but miss independently. If a miss would repeat, model that as a
        shock in `blinded_by`, or stacked gates look better than they are. Gates at one place run cheapest first.
        A gate with `attempts` retries the same task, so it gains less where tasks differ.

        If the best placement works only through independence that nothing has tested, the search is repeated at a
        task spread of 2. It is also repeated, up to three times, if 24 placements in turn break a limit. Neither
        answer is proven optimal.

        Examples
        --------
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
        """Compare other designs with this result, on the same draws. See `chainrisk_bayes.compare` for the details.

        A parameter keeps its posterior in another pipeline if its name, prior and meaning are the same. The others are
        drawn from their priors, with a warning. A design that is itself a result keeps its own fit.

        Parameters
        ----------
        *designs
            Pipelines, results or their files: singly, in a list, or in a mapping from names to designs.
        top
            The top event to rank the designs by.
        margin
            The rise in probability that you can accept, or a mapping from top events to theirs. It makes the comparison
            a regression gate, with this result as the baseline. 0.01 is one percentage point.
        cases
            A ledger with the tasks' ids, so that the tasks that changed are shown by name.

        Returns
        -------
        Analysis
            The `table` is indexed by `top_event` and `design`. It has `mean`, `low` and `high`, and the `change` from
            this result with `change_low` and `change_high`. A target adds `verdict`. `figures` has the `best` design
            and `targets_not_met`. With a margin, ``figures["gate"]`` is "passed", "worse" or "undecided".

        Raises
        ------
        ChainRiskError
            If there is no other design, two designs have one name, or they have no top event in common.

        Examples
        --------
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
        """Return a top event's probability as one or two parameters vary, and the values at which its verdict changes.

        Parameters
        ----------
        vary
            One or two names, or a mapping from them to the values to try. A name is any parameter, a shock, a route's
            share or a condition's level, such as ``task[unusual]``. Without values, a probability runs from 0 to 1.
            The other shares of a group make room in proportion. ``task_variation.spread`` takes values from 0 to 20.
        top
            The top event, if there are several.
        target
            A probability or a tier. By default, the top event's own.

        Returns
        -------
        Analysis
            The `table` has `mean`, `low` and `high` at each point. A target adds `probability_met` and `verdict`.
            `figures` has the parameters' values `now`, and the `crossings` along the first parameter. Each crossing has
            a `value`, a `verdict`, and the `side` of that value on which the verdict holds.

        Raises
        ------
        ChainRiskError
            If a name is unknown, a value is out of range, there are over 10,000 points, or the top event is simulated.

        Notes
        -----
        A large model uses fewer draws, at least 200, with a warning. Where the calculation is approximate, the column
        `relative_error` gives each point's error.

        Examples
        --------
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
        """Return how far each parameter moves a top event, and which parameters the verdict depends on.

        Parameters
        ----------
        top
            The top event, if there are several.
        target
            A probability or a tier. By default, the top event's own.
        factor
            An assumed fixed number ranges over its odds divided and multiplied by this, which is above 1. A fixed 0 or
            1 may be off by 0.01. A fixed task spread is itself divided and multiplied, and one of 0 may be 0.25.
        ranges
            Your own ``[low, high]`` for any fixed numbers, by name.

        Returns
        -------
        Analysis
            The `table` has a row for each parameter, with its `source` and these columns:

            - `low`, `high`: its 5% and 95% points, or the range of a fixed number.
            - `top_at_low`, `top_at_high`: the top event's mean with the parameter held there.
            - `variance_share`, `total_share`: Sobol's first-order and total indices, good to a few percentage points.
            - `critical`: within its range the target is met at one point and not at another, or the mean crosses it.

            `figures` has the `verdict`, the `critical` parameters, and the `guesses`: assumed parameters that no ledger
            has moved. `optimistic_guesses_needed` is how many must be at their best for the target to be met.

        Raises
        ------
        ChainRiskError
            If a name is unknown, a range is invalid or is for a parameter with a prior, or the top event is simulated.

        Notes
        -----
        A probability that the model leaves at its default is not a parameter, and is not tested. Of an agent's `next`,
        only the 20 shares that matter most are varied. A large model uses fewer draws, at least 200, with a warning.

        Parameters that a run ledger or a pool ties together are never moved apart. Each is judged on the tenths of the
        draws in which it is lowest and highest, and has no total index.

        Examples
        --------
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
        probability: float | str = 0.8,
        costs: Mapping[str, float] | None = None,
    ) -> Analysis:
        """Return what to label or inject next, and how many times, to make an undecided verdict met or missed.

        It tries each of the eight most informative parameters, the best two and three together, and whole runs.

        Parameters
        ----------
        top
            The top event, if there are several.
        target
            A probability or a tier. By default, the top event's own.
        trials
            The sizes of campaign to try. By default 20 to 5,000, and for a target under 0.2% up to 100 / target.
        probability
            The plan is the cheapest that decides the verdict with this probability, or else the likeliest to decide it.
        costs
            The cost of one trial, by parameter. The top event's name stands for labelling a whole run. Each is 1 by
            default.

        Returns
        -------
        Analysis
            The `table` has the best campaign for each `measure`, with its `trials`, its `cost` and `how` to run it.
            `probability_settled` is the probability that it decides the verdict, the sum of `ends_met` and
            `ends_missed`. ``figures["plan"]`` is the first row as a dict, or None if there is nothing to measure.

        Raises
        ------
        ChainRiskError
            If there is no target, a name is unknown, or the top event is simulated. Also under an alarm, if the ledgers
            have no count of the top event.

        Notes
        -----
        The plan takes labels as true, and injected faults as no easier to catch than natural ones. A fixed number can
        be measured only once it has a prior, and a probability with `loadings` only through whole runs. Under an alarm
        the plan is for more whole runs. Trials do not reduce the error of an approximate calculation.

        No count on one step measures ``task_variation.spread`` or tests independence. Where the verdict depends on
        those, the advice asks for runs that show several tries of one task.

        Examples
        --------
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
        """Return a ledger of runs that are simulated under the posterior.

        Parameters
        ----------
        runs
            The number of runs.
        seed
            The random seed.
        at
            By default the runs cycle through the draws. "means", "draw", a draw's number or a mapping from parameters
            to values holds each parameter at one value.
        inject, repeats, columns, hide
            The faults to force, the trials of each task, and the columns to keep or hide, as in `Pipeline.simulate`.

        Returns
        -------
        DataFrame
            A run ledger that `fit` accepts, with the columns that `Pipeline.simulate` describes.

        Raises
        ------
        ChainRiskError
            If a name is unknown, a value is out of range, or the ledger would take over 4 GB.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> len(cr.example("loop").analyze(seed=1).simulate(runs=50))
        50
        """
        return simulated_ledger(self.study, runs, seed, at, inject, repeats, columns, hide)

    def tally(
        self, runs: int = 1_000_000, seed: int | None = None, *, at: At = None, inject: NamedShares = None
    ) -> Analysis:
        """Return counts of runs that are simulated under the posterior, by first cause, outcome and top event.

        Parameters
        ----------
        runs
            The number of runs, up to 10¹². Memory does not grow with it.
        seed
            The random seed. It gives the same runs as in `simulate`.
        at, inject
            The parameter values to hold and the faults to force, as in `Pipeline.simulate`.

        Returns
        -------
        Analysis
            The `table` has each first cause's `runs`, their `share` with its `monte_carlo_error`, and their outcomes.
            `details` has "Outcomes" and "Top events", and `figures` the number of `runs`.

        Raises
        ------
        ChainRiskError
            If a name is unknown, or a value is out of range.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("loop").analyze(seed=1).tally(runs=5000).figures
        {'runs': 5000}
        """
        return self._analysis(simulated_tally(self.study, runs, seed, at, inject))

    def review(self) -> Analysis:
        """Return the findings of `Pipeline.review`, with their probabilities under the posterior.

        Returns
        -------
        Analysis
            The `table` has each `finding`, the place that it is `at`, its `severity`, the `problem`, and the remedy in
            `mend`. `mean`, `low` and `high` are the probability that wrong work gets there. `figures` counts the open
            `findings`, the `waived` ones, and the `unwatched_irreversible` actions of one run.

        Raises
        ------
        ChainRiskError
            If one of the model's waivers is invalid.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("account-closure").analyze(draws=100, seed=1).review().figures["unwatched_irreversible"]
        2
        """
        return self._analysis(review(self.study))

    def timing(self, *, runs: int = RUNS) -> Analysis:
        """Return percentiles of a run's duration, cost and steps, and the probability of exceeding each limit.

        Parameters
        ----------
        runs
            The number of runs to simulate, from 1,000 to 20 million. It is rounded up to a multiple of the draws.

        Returns
        -------
        Analysis
            The `table` has a row for each measure, with its `mean`, `p50`, `p90`, `p95`, `p99` and `p99.9`. Durations
            are in seconds. A deadline or budget adds its `limit` and the probability `over_limit`, and adds `late` or
            `over_budget` to `figures`. ``details["What makes runs late"]`` ranks the nodes.

        Raises
        ------
        ChainRiskError
            If `runs` is out of range, or the model has a deadline but no latencies.

        Notes
        -----
        A late run is attributed to the node on its critical path that overran most. The overrun is the time beyond
        the node's median in punctual runs, or all its time if it runs again. So a node that is always slow is not
        blamed for another's long tail.

        The measures are:

        - `duration`: the seconds until the last end has its output. A node starts when its last input arrives, and does
          not wait for absent ones. Every call draws a latency, even one that times out. A panel waits for all its
          members, which run in parallel. An agent's calls follow one another, and its own latency is added once.
        - `cost`: each node's `cost`, for every execution and retry.
        - `steps`: executions of nodes of every kind. A panel and each member count, as do an agent and each call.
        - `calls`: the calls of stages and tools, with their retries.
        - `effects`: applied calls of effects, even if they were undone. An idempotent node counts once.

        A fit learns a latency from ``NODE.latency``, in the rows that also give what the latency is `by`. After the
        first check of a shared loop, only numbered columns such as ``build#2.ran`` give the attempt. A node with
        `retries` needs ``NODE.timed_out``, since durations with a timeout are left out. The columns `duration` and
        `late` change no latency, but give the ledger's own count of late runs.

        Under a deadline, a fit counts each step's durations over the deadline, and over a half, a quarter and an eighth
        of it. It raises `model_refuted` if the latency does not predict those counts. It raises `sources_differ` if a
        median differs by over a tenth between ledgers, files, versions, or earlier and later runs. Both alarms apply
        only to timed top events.

        Examples
        --------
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
        percent: float | str | None = None,
        sliding: bool = False,
        false_trips: float = 1.0,
    ) -> Analysis:
        """Size a circuit breaker, which stops the pipeline when a window of time holds too many anomalies.

        It recommends the lowest threshold that stays within `false_trips` with 95% probability, at each traffic.

        Parameters
        ----------
        shock
            The shock that the breaker should detect.
        top
            The top event that counts as harm, if there are several.
        window
            The length of the window, in seconds.
        anomaly
            What the breaker counts: a top event, a fact such as "late", or a list of them. By default, a run with any
            flag, detected defect or timeout. Count only what production can see.
        normal, peak
            The traffic, in runs an hour. `normal` defaults to the model's `workload`, and `peak` is optional.
        count, percent
            A threshold of your own to assess: a number of anomalies, or a percentage of the runs. Write 5 or "5%"
            for 5%, since 0.05 is 0.05%. With `percent`, the recommendation is a percentage too.
        sliding
            Whether the window slides. By default, windows follow one another.
        false_trips
            The false trips in 30 days that you accept.

        Returns
        -------
        Analysis
            The `table` is indexed by `rule`, `traffic` and `figure`, and has `mean`, `median`, `low` and `high`. It
            gives the false trips a month and, during the shock, the chance to trip in one window, the seconds to trip
            and the harmful runs until then. `figures` has `recommended_count` or `recommended_percent`.

        Raises
        ------
        ChainRiskError
            If a name is unknown, the traffic is not given, a window holds less than one run, or both `count` and
            `percent` are given.

        Notes
        -----
        Read the `median` of time and harm, since a few draws that hardly ever trip can make the mean enormous. A count
        trips as soon as it is reached, and a percentage at the window's end. For a sliding window, false trips, time
        and harm are upper bounds.

        Runs are taken to arrive evenly and independently, so the anomalies in a window are binomial. Bursts from other
        causes give more false trips.

        Examples
        --------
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
        """Draw one plot of the result.

        Parameters
        ----------
        kind
            One of:

            - "posterior": a top event against its target.
            - "contributions": the largest contributions, with intervals.
            - "importance": criticality with intervals, and the probability of ranking first.
            - "parameters": prior against posterior, for up to 24 parameters.
            - "pipeline": the drawing, with the fitted shares of routes and an agent's likeliest moves.
        top
            The top event, if there are several. With neither `top` nor `ax`, "posterior" shows the first six.
        by
            The grouping, for the kinds "contributions" and "importance" only.
        page
            The page of a long pipeline's drawing, from 1.
        ax
            The matplotlib axes to draw on. By default it makes a new figure.

        Returns
        -------
        Figure
            A matplotlib figure, which shows itself in a notebook.

        Raises
        ------
        ChainRiskError
            If `kind`, `top`, `by` or `page` is unknown.

        Notes
        -----
        Pyplot does not hold the figure, so it needs no screen and no closing. For a window, pass ``ax=plt.gca()`` and
        call ``plt.show()``. For names in a script such as Japanese, PNG and PDF need a suitable ``font.family``.

        Examples
        --------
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
        """Write the report as one HTML file, which needs no network. For a PDF, print it from a browser.

        Parameters
        ----------
        path
            The file to write, ending in .html.
        sections
            Further analyses. Each gets a whole appendix with its plot, and its advice on the first page. It replaces a
            standard analysis of the same title.
        tables
            An .xlsx workbook, or else a folder for CSV files, that gets every table with all its rows and digits.
        system, author, revision, date
            The title block, with up to 120 characters each. By default the system is the model's name, and the date is
            today.
        overwrite
            Replace a file that is not an earlier, unedited report.

        Raises
        ------
        ChainRiskError
            If a file has the wrong ending or may not be written, or a section is not an analysis.

        Notes
        -----
        The report always includes `review` and `tiers`. It adds `check_fit`, `timing`, `breakdown`, `curve` and
        `sensitivity` where they apply.

        It shows causes, fixes and trees for up to 6 top events, missed targets first, or for 2 with over 100 nodes or
        1,000 gates. Sensitivity is left out past 100 nodes. Fixes, trees, cut sets, importance and the breakdown are
        left out past 300. The exported tables have the likeliest 100 cut sets. The report says what it leaves out.

        An earlier report's CSV files are removed from the folder, unless you have edited or renamed them.

        The appendices' hashes are SHA-256. One marked "the file" is what ``sha256sum`` prints. One marked "as read" is
        of the content, and so is the same in any file format. The libraries' versions are those that wrote the report,
        which may be later than those that fitted a saved result.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> import chainrisk_bayes as cr
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cr.example("serial").analyze(draws=200, seed=1).report(path := pathlib.Path(folder, "report.html"))
        ...     "Minimal cut sets" in path.read_text(encoding="utf-8")
        True
        """
        write_report(self.study, path, sections, tables, overwrite, title_block(system, author, revision, date))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the result to one netCDF file, which `load` opens again.

        The file holds the model, the draws, the settings, and each ledger's counts and hash. ArviZ opens it too.

        Parameters
        ----------
        path
            The file to write, ending in .nc.
        overwrite
            Replace a file that is not an earlier result.

        Raises
        ------
        ChainRiskError
            If the file has the wrong ending or may not be written.

        Notes
        -----
        The file names each ledger without its full path, and holds only the columns that the fit and its checks use.
        Of a `case` it keeps 128 bits of the SHA-256, so whoever can guess the text can confirm it.

        Examples
        --------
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

        Returns
        -------
        dict
            It has `name`, `top_events`, `outcomes`, `parameters`, `task_variation`, `notices`, `warnings`,
            `approximations` and `method`. A top event has the columns of `summary`, its `contributions` with their
            `contribution_intervals` and `contribution_notices`, the `model`'s own figures, and `observed_by_source`.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("router").analyze(seed=1).to_dict()["top_events"]["wrong_answer"]["verdict"]
        'met'
        """
        return tables.to_dict(self.study)

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The draws for ArviZ, with a variable for each uncertain parameter and top event.

        Fixed numbers are in `constant_data`. A ``/`` in a name is written ``∕`` (U+2215). `to_arviz` gives more groups.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("serial").analyze(draws=400).idata["posterior"]["answer.error"].shape
        (4, 100)
        """
        return inference_data(self.study)

    def to_arviz(self) -> "xr.DataTree":
        """Return the whole fit for ArviZ, for predictive checks and leave-one-out cross-validation.

        Returns
        -------
        DataTree
            Levels, routes and attempts are dimensions. A task is a `case` with all its trials, or a run without one.
            The figures are always the model's, and any alarms are in ``attrs["alarms"]``. The groups are:

            - `posterior`, `prior`: uncertain parameters and top events. The prior has no timed top events.
            - `observed_data`, `prior_predictive`, `posterior_predictive`: `runs` by `task`, which numbers each task's
              pattern of cells, and `counts` by `counted`.
            - `log_likelihood`: `runs` by `task`, or `counts` if there is no run ledger.
            - `sample_stats`: `diverging` and `energy`.
            - `constant_data`: fixed numbers, the trials of the counts, and the `patterns` in words.

        Raises
        ------
        ChainRiskError
            If the result includes earlier evidence from `update`.

        Warns
        -----
        ChainRiskWarning
            If draws are thinned or a group is left out, or if tasks were tried until they passed. Use `check_fit` for
            such tasks.

        Notes
        -----
        Draws are thinned to keep draws times tasks within 40 million. Past 100,000 tasks the log likelihood is left
        out, and `runs by pattern` replaces `runs`. `compare_fits` can go further.

        Predictions take each task's number of trials, injected fault and covariates as given. Predictions and the log
        likelihood also take an agent's calls as given.

        A pattern that the model expects in three tasks or fewer counts as "any other". Draws that did not come from
        NUTS have an `energy` with a fresh momentum, and so a BFMI near 2. To show two fits in one ``az.plot_forest``,
        give them the same numbers of chains and draws.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("refund-assistant").analyze(draws=400).to_arviz()["prior"]["triage.routes"].dims
        ('chain', 'draw', 'triage.route')
        """
        return to_arviz(self.study)

    def to_pymc(self) -> "PyMCModel":
        """Return the PyMC model of this fit, with its ledgers as observed variables. A loaded result has it too.

        Returns
        -------
        pymc.Model
            A model with the variables that `Pipeline.to_pymc` describes.

        Raises
        ------
        ChainRiskError
            If the result includes earlier evidence from `update`, has the draws of another design's fit, or is too
            large for exact probabilities.

        Warns
        -----
        ChainRiskWarning
            If a timed top event is left out, or if tasks were tried until they passed.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("tau-airline").fit(cr.example_path("tau-airline.counts.csv")).to_pymc().observed_RVs
        [counts, counts of task]
        """
        from chainrisk_bayes.exchange.pymc_model import of_fit

        return of_fit(self.study)

    def to_pgmpy(self, *, facts: Names = ()) -> "DiscreteBayesianNetwork":
        """Return a pgmpy network with the parameters at their posterior means.

        Parameters
        ----------
        facts
            Facts to add as variables with the states "no" and "yes", such as "review.flagged". A node's name adds all
            its facts.

        Returns
        -------
        DiscreteBayesianNetwork
            A network with the variables that `Pipeline.to_pgmpy` describes. Means cannot carry uncertainty, so
            ``graph["notes"]`` names each top event that is over 1% from its posterior mean. It also has the alarms.

        Raises
        ------
        ChainRiskError
            If a fact is unknown or timed, or a table would have over 20 million cells.

        Examples
        --------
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
