"""A pipeline, as users hold it. Each member hands its model to the function that does the work."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import networkx as nx
import pandas as pd

from chainrisk_bayes.analyses import Analysis, as_analysis
from chainrisk_bayes.analysis.checking.drift import drift
from chainrisk_bayes.analysis.review.findings import review
from chainrisk_bayes.analysis.simulating import simulated_ledger, simulated_tally
from chainrisk_bayes.arguments import DRAWS, check_flag, one_top, uses_pymc
from chainrisk_bayes.errors import ModelError, described
from chainrisk_bayes.exact.bayes_net import gaps, to_pgmpy
from chainrisk_bayes.exact.circuits import check_some_end_delivers
from chainrisk_bayes.exchange.adopting import from_draws
from chainrisk_bayes.fault_tree import FaultTree
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.guard.outputs import Output
from chainrisk_bayes.inference.priors import prior_means
from chainrisk_bayes.ledger.reading import LedgerSource
from chainrisk_bayes.model import edits
from chainrisk_bayes.model.builders.steps import Block
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.edit_parameters import set_parameter
from chainrisk_bayes.model.graphs import graph_of, need_directed, read_graph
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.model.saving import MODEL_FILE, save_model
from chainrisk_bayes.notices import texts
from chainrisk_bayes.progress import all_show_progress
from chainrisk_bayes.report.frames import Warnings
from chainrisk_bayes.report.sections import model_in_words
from chainrisk_bayes.result import Names, Result
from chainrisk_bayes.showing import model_as_html, plot_model
from chainrisk_bayes.signposts import Signposted
from chainrisk_bayes.simulation.options import At, NamedShares
from chainrisk_bayes.study.fitting import (
    check_evidence,
    evidence_of,
    fit_study,
    need_ledgers,
    prior_table,
    read_evidence,
    warn_of_alarms,
)
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees import sources

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pgmpy.models import DiscreteBayesianNetwork
    from pymc import Model as PyMCModel


@all_show_progress
class Pipeline(Signposted):
    """A validated model of a pipeline: its steps, their failure probabilities, and its top events.

    A pipeline never changes: each edit returns a new one. Two pipelines are equal if they mean the same, however they
    were written. To read one from a file, use `load`.

    Parameters
    ----------
    steps
        A `networkx.DiGraph`, what a builder such as `serial` returns, or a mapping with a model file's content.
    **keys
        Top-level keys of [a model file](model-file.md), such as `shocks`, `conditions` and `top_events`. Each replaces
        the same key of `steps`. Beside a builder, `nodes` and `edges` are added to the builder's own.

    Attributes
    ----------
    model
        The internal description that the methods work on. To read or change the structure, use `to_networkx`.

    Raises
    ------
    ChainRiskError
        If the model is not valid or is past a [size limit](limits.md#sizes); one message lists all its mistakes. Also
        if a key would drop some of a graph's shocks, budgets, losses or defaults. To drop all, write ``shocks={}``.

    Notes
    -----
    Without `top_events` there is one, ``failure``: any outcome but ``correct``, or a wrong, duplicate or unknown
    effect.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> pipeline = cr.Pipeline(
    ...     cr.serial(cr.stage("retrieve", {"mean": 0.03}), cr.stage("answer", 0.02)),
    ...     top_events={"wrong_answer": {"when": "wrong", "target": 0.3}},
    ... )
    >>> pipeline.analyze(seed=1).summary().loc["wrong_answer", "verdict"]
    'met'
    """

    def __init__(self, steps: nx.DiGraph | Block | Mapping[str, object] | Model, **keys: object) -> None:
        if isinstance(steps, Block):
            self.model = read_model(steps.document(keys))
        elif isinstance(steps, nx.Graph):
            self.model = read_graph(need_directed(steps), keys)
        elif isinstance(steps, Mapping):
            self.model = read_model({**steps, **keys})
        elif isinstance(steps, Model) and not keys:
            self.model = steps
        else:
            raise ModelError(
                f"A Pipeline is made from a graph, builders or a mapping, not from {described(steps)}. For a file use "
                "load(path), for a list of steps serial(*steps), and for a result its `pipeline`."
            )
        check_some_end_delivers(self.model)

    @classmethod
    def from_networkx(cls, graph: nx.DiGraph) -> Self:
        """Return the pipeline that a networkx graph describes, as ``Pipeline(graph)`` does.

        Parameters
        ----------
        graph
            A `networkx.DiGraph` with the keys of [a model file](model-file.md) as attributes: a node's keys on the
            node, `attempts` and `when` on edges, and the rest on the graph. It is not changed.

        Returns
        -------
        Pipeline
            It keeps attributes of your own, such as ``owner``, and they change no figure.

        Raises
        ------
        ChainRiskError
            If the graph is undirected or is not a valid model. Also if an attribute looks like a misspelt or misplaced
            key, such as ``error_rate``. If that attribute is your own, start its name with ``_``.

        Notes
        -----
        A multigraph is accepted if it has each edge once. An attribute that is NaN, None or blank counts as not given.
        The graph's `node_default` and `edge_default` fill in keys that are not given, after a node's component.

        GraphML and GEXF cannot nest values, so write a prior as text there: ``"{mean: 0.05}"``. GEXF also drops the
        graph's own keys. Give them again, as in ``Pipeline(graph, shocks=...)``.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> import networkx as nx
        >>> graph = nx.DiGraph([("search", "answer")])
        >>> nx.set_node_attributes(graph, 0.1, "error")
        >>> cr.Pipeline.from_networkx(graph).analyze().summary()["mean"].round(2).item()
        0.19
        """
        return cls(need_directed(graph))

    @property
    def name(self) -> str:
        """The model's `name`. By default it is the file's name without its ending, or else "pipeline".

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.Pipeline(cr.stage("draft", 0.1), name="replies").name
        'replies'
        """
        return self.model.name

    # Analysing and fitting

    def analyze(self, *, draws: int = DRAWS, seed: int | None = None) -> Result[Self]:
        """Return the probabilities of the top events from the priors alone. To use data, call `fit`.

        Parameters
        ----------
        draws
            The number of draws from the priors.
        seed
            The random seed. By default a new one is drawn, and the result records it.

        Returns
        -------
        Result
            Start with its `summary`.

        Raises
        ------
        ChainRiskError
            If `draws` or `seed` is not a whole number within its limits.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("router").analyze(seed=1).summary()["verdict"].item()
        'met'
        """
        return Result(self, fit_study(self.model, (), draws, seed))

    def fit(
        self,
        *ledgers: LedgerSource,
        draws: int = DRAWS,
        seed: int | None = None,
        progress: bool | None = None,
        sampler: str = "auto",
    ) -> Result[Self]:
        """Return the posterior of the parameters and the top events, given ledgers of counts or of runs.

        Parameters
        ----------
        *ledgers
            One or more [ledgers](ledgers.md): paths, data frames, or what `read_ledger` returns.
        draws
            The number of posterior draws, over all chains.
        seed
            The random seed. By default a new one is drawn, and the result records it.
        progress
            Whether to show a progress bar. By default it shows in a terminal or a notebook.
        sampler
            "auto" for the package's own samplers, or "pymc" for PyMC's NUTS, as a much slower independent check.

        Returns
        -------
        Result
            Start with its `summary` and `notices`. Its `pipeline` also states what the fit took from the ledgers: the
            covariates' workload, and how tasks differ.

        Raises
        ------
        ChainRiskError
            If no ledger is given, or one cannot be read, has an unknown name, or has a row that the model cannot
            produce. Also if an uncertain parameter has a relative change such as "0.5x", or a size limit is passed.

        Warns
        -----
        ChainRiskWarning
            For each [alarm](notices.md), such as data that contradict the model or chains that did not converge.

        Notes
        -----
        A probability that is written as a plain number is fixed, and no ledger moves it. The same seed gives the same
        result on any number of cores. Before it reports that the chains did not converge, a fit tries twice more, with
        smaller steps and up to six times the draws.

        With "pymc" the default sampler runs too. If the two disagree, the result has the alarm `not_settled`.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.example("tau-airline").fit(cr.example_path("tau-airline.counts.csv"), seed=1)
        >>> result.summary()["mean"].round(2).item()
        0.58
        """
        need_ledgers(ledgers)
        check_flag("progress", progress)
        with evidence_of(self.model, ledgers) as evidence:
            if uses_pymc(sampler):
                from chainrisk_bayes.exchange.pymc_fit import fit_with_pymc

                study = fit_with_pymc(self.model, evidence, draws, seed)
            else:
                study = fit_study(self.model, evidence, draws, seed, progress)
        warn_of_alarms(study)
        return self._result(study, ledgers)

    def from_draws(self, idata: "xr.DataTree", *ledgers: LedgerSource, seed: int = 0) -> Result[Self]:
        """Return a result from posterior draws made elsewhere, such as on a `to_pymc` model that you extended.

        Parameters
        ----------
        idata
            What ``pm.sample`` returns: an `xarray.DataTree` with the group `posterior`. Any sampler will do. It may
            hold the parameters by their full names or as arrays.
        *ledgers
            The same ledgers that `to_pymc` was given. They are fitted alone too, to check the draws.
        seed
            The random seed for the checks and for any simulation.

        Returns
        -------
        Result
            Under any alarm its verdict is never "met". It can still be "missed".

        Raises
        ------
        ChainRiskError
            If a parameter is missing or out of range, or shares do not add up to 1. Also if the draws record other
            ledgers, fixed numbers or top events than the pipeline's, as they do after ``pm.do``.

        Warns
        -----
        ChainRiskWarning
            For each alarm: those of `fit`, and the two below.

        Notes
        -----
        The alarm `not_settled` means that R-hat, the effective draws or the divergences fail a fit's tests. It is also
        raised for a single chain, a parameter that never moves, a variable of yours with an R-hat over 1.05, and
        ledgers that leave several posterior modes.

        The alarm `draws_contradicted` means that the draws lie where the ledgers alone leave under 0.1% probability,
        and either differ by over a tenth or meet a target that the ledgers do not. A result's own draws also get it if
        they differ from a fit of these ledgers.

        Evidence that you added cannot be checked. So a parameter's `source` and `trials` count only the ledgers, the
        warning `drawn_elsewhere` names the parameters that you moved, and `Result.suggest` is refused.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.example("serial")
        >>> pipeline.from_draws(pipeline.analyze(seed=1).idata).diagnostics()["settled"].all().item()
        True
        """
        with evidence_of(self.model, ledgers) as evidence:
            study = from_draws(self.model, idata, evidence, seed)
        warn_of_alarms(study)
        return self._result(study, ledgers)

    def _result(self, study: Study, ledgers: Sequence[LedgerSource]) -> Result[Self]:
        if study.model is self.model:
            return Result(self, study, ledgers)
        return Result(type(self)(replace(study.model, sources={}, edited_from=self.model.origin)), study, ledgers)

    def validate(self, *ledgers: LedgerSource) -> list[str]:
        """Check ledgers against the pipeline, without fitting.

        Parameters
        ----------
        *ledgers
            The ledgers, as for `fit`. With none, only the model's own warnings are returned.

        Returns
        -------
        list of str
            The warnings that need no sampling. An empty list prints as a sentence that says all is well.

        Raises
        ------
        ChainRiskError
            If `fit` would refuse these ledgers, with the same message.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("tau-airline").validate(cr.example_path("tau-airline.counts.csv"))
        All is well: no mistakes and no warnings.
        """
        with evidence_of(self.model, ledgers) as evidence:
            return Warnings(texts(check_evidence(self.model, evidence)))

    def drift(
        self,
        ledger: LedgerSource,
        *,
        by: str = "time",
        windows: int | str | None = None,
        draws: int = 2000,
        seed: int | None = None,
    ) -> Analysis:
        """Find whether the system changed within a run ledger, when it did, and in which parameter.

        Parameters
        ----------
        ledger
            A run ledger that has the column `by`.
        by
            The column to split by: "time", or another such as "version", which gives one window for each value.
        windows
            For time only: a number of windows with equally many runs, from 2 to 100 (8 by default). Or a period in UTC:
            "hour", "day", "week", "month", "quarter" or "year".
        draws
            The number of posterior draws in each window.
        seed
            The random seed. By default a new one is drawn.

        Returns
        -------
        Analysis
            The `table` has a row for each top event and window, with `runs`, `mean`, `sd`, `low`, `high`, `verdict`
            and `basis`. The `figures` are the `probability` of any change and the number of `changes`. The `details`:

            - "Changes, the clearest first": the `parameter`, `since` when (from `earliest` to `latest` with 90%
              probability), the change's `probability` and `verdict`, and as `share` the probability that this
              parameter is the one that changed.
            - "Their parameters before and after": `before` and `after`, with intervals such as `after_low`.
            - "Parameters by time", or by the column `by`: each parameter's estimate in each window.

        Raises
        ------
        ChainRiskError
            If the ledger holds counts or only durations, lacks the column `by`, or would be refused by `fit`. Also if
            `windows` is not valid, or the pipeline is too large for exact analysis.

        Notes
        -----
        Each window is fitted on its own, and one with under 20 runs gets no estimate. Windows by value are ordered by
        their first times, or else by their numbers (v9, v10), or else by their first rows.

        Change points are sought at about 200 times, whatever the windows. One is listed if its probability is over
        50%, and its verdict is "changed" from 95% up. The search stops after six. It shows a slow trend as several
        changes, and does not look at loadings or durations. It does look at an agent's moves between tools.

        Each window's own runs decide whether tasks differ, and whether its `basis` is the model or the ledger. The last
        window with an estimate also gets `fit`'s check of the model.

        Examples
        --------
        >>> import chainrisk_bayes as cr, pandas as pd
        >>> runs = pd.DataFrame({"version": ["a", "a", "b", "b"], "outcome": ["correct", "wrong"] * 2})
        >>> runs["count"] = [1800, 200, 1700, 300]
        >>> found = cr.Pipeline(cr.stage("agent", "unknown")).drift(runs, by="version", seed=1)
        >>> found.headline
        'The system changed at version b.'
        """
        return as_analysis(drift(self.model, ledger, by, windows, draws, seed))

    def review(self, *, seed: int = 0) -> Analysis:
        """Return the flaws of the design, worst first, such as an irreversible action on unchecked work.

        Probabilities come from the priors. `Result.review` takes them from the posterior.

        Parameters
        ----------
        seed
            The random seed.

        Returns
        -------
        Analysis
            The `table` has a row for each open [finding](review.md), by severity and then by probability. It has the
            `finding`, the node that it is `at`, its `severity`, the `problem`, and the fix as `mend`. `mean`, `low` and
            `high` are the probability per run that wrong work gets there.

            The `figures` count the open `findings`, the `waived` ones and the `unwatched_irreversible` actions. The
            `details` are "Waived", "If a step was wrong" and "What stops and undoes each type of step", unless empty.

        Raises
        ------
        ChainRiskError
            If one of the model's `waivers` names an unknown finding, or `seed` is not a whole number.

        Notes
        -----
        Where the number of probabilities times the number of nodes passes 20,000, a million simulated runs give them,
        and a warning states their error. What none of those runs shows has no `mean`; its `low` and `high` are bounds.

        Work counts as checked after a check that can detect, a panel with `k` members that can, or a voter that needs
        two or more votes. A person who is modelled as a stage is no check. A member's findings are listed at its panel.
        Task variation is included in the probabilities, but is not a finding, since every design gets the same tasks.

        - `unchecked_crossing` is a write after a read, or an external or irreversible action after one of another kind,
          on work that no check has seen since it could last go wrong.
        - `same_route_check` and `nominal_redundancy` look for a shared component, shock or latent. A shock that blinds
          a whole panel counts too.
        - `no_route_to_person` needs a way to "escalated" or "clarified" before any effect. A router needs a route to
          such a stop, or its own `on_unrecovered`.
        - `missing_budget` asks for `effects` only where one can repeat. An agent's `steps` limits depth, and also the
          calls of an agent that is alone and never retries.
        - `unwatched_irreversible` is an upper bound, which counts the repeats of actions that are not idempotent.

        A finding is of high severity if its effect, or for a finding on a check, branch or route any later effect, is
        external, irreversible or has the `step_type` "money". Otherwise it is medium. `no_compensation` is always
        medium, as is `no_readback` on an idempotent effect. `unwatched_irreversible` is always high, and
        `missing_budget` and `quiet_limit` are low.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> nodes = {"classify": {"error": 0.03}, "delete": {"error": 0, "action": "irreversible"}}
        >>> found = cr.Pipeline({"nodes": nodes, "edges": [["classify", "delete"]]}).review()
        >>> found.table.loc[1, ["finding", "at"]].tolist()
        ['unchecked_crossing', 'delete']
        """
        return as_analysis(review(fit_study(self.model, seed=seed)))

    def fault_tree(self, top: str | None = None) -> FaultTree:
        """Return a top event's fault tree, with the priors on its basic events.

        Parameters
        ----------
        top
            The top event, if there are several.

        Returns
        -------
        FaultTree
            For a tree with the posterior, use `Result.fault_tree`.

        Raises
        ------
        ChainRiskError
            If `top` is unknown, or depends on a deadline or a budget.

        Notes
        -----
        [The events of a tree](open-psa.md) explains the names. A latent with `loadings` enters as evenly spaced levels,
        enough for a relative error under 1e-6 where that is affordable. ``tree.tree.notes`` states the error. A
        result's own cut sets and importance sum those levels out. Cut sets do not list which members of a panel flagged
        wrong work.

        For an agent, the probability W of each stop, and then of wrong work given no stop, is exact. A tool that causes
        the share s of those runs gets 1 − (1 − W)^s, so that the OR over the tools is W. That is divided between the
        tool's defect and its barriers, by how many of its defects get through. A result's `importance` and
        `improvements` change every call instead, so only Fussell–Vesely depends on this division, and it is capped at
        `diagnostic`. Importance in an export, and the contributions of ``tree.analyze()``, are those of the events by
        tool. Prefer the result's own.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> tree = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).fault_tree()
        >>> round(tree.probabilities()["failure"], 2)
        0.28
        """
        return FaultTree(sources.of_priors(self.model, one_top(top, list(self.model.top_events))))

    # Simulation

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
        """Return simulated runs as a run ledger, which `fit` takes as it is.

        Parameters
        ----------
        runs
            The number of runs. The ledger may take up to 4 GB.
        seed
            The random seed. It gives the same runs on any number of cores, and the same runs as in `tally`.
        at
            The parameter values to hold for all runs: "means", "draw" for one random draw, the number of a draw, or
            ``{parameter: value}`` (or a Series) with the rest at their means. By default the runs cycle through draws
            from the priors, so that their frequencies match the means of `analyze`.
        inject
            A fault to force in every run: a node's name for its defect, ``"NODE.timeout"``, or a shock. Several split
            the runs evenly, and ``{name: share}`` forces each in a share of the runs, from 0 to 1.
        repeats
            The number of runs in each `case`. They are trials of one task, and share its conditions and latents.
        columns
            The columns to keep (all by default): column names, nodes for all their columns, or patterns with ``*``.
        hide
            The columns to drop, named in the same way. ``{name: share}`` empties them in that share of the runs.

        Returns
        -------
        DataFrame
            A row for each run, with its `outcome`, its `first_cause`, and further columns such as
            ``NODE.defect``. With `at`, ``attrs["parameters"]`` has the values that the runs were made with.

        Raises
        ------
        ChainRiskError
            If a name is unknown, a value is out of range, or the shares of `inject` add up to more than 1. Also if the
            ledger would be too large, or `repeats` is used with a condition that is `by` a shock.

        Notes
        -----
        If `at` sets one share of a group, the others keep their proportions. A tool's injected defect is forced at
        its first call. The columns `injected` and `case` cannot be dropped.

        A run that is audited for one entry of `hide` is audited for all with the same or a smaller share.
        ``hide={"true_outcome": 0.9}`` adds an audit's column, filled in 10% of the runs. If the model has no `judge`,
        `outcome` then says only "delivered" or the stop.

        The ledger has the columns of [a run ledger](ledger-format.md), with text as pandas categoricals. A model's
        `judge` writes `outcome`, with its errors. Hiding a tool's fact also hides it in ``AGENT.path``. `first_cause`
        is defined under `tally`. A model with latencies, costs, a deadline or budgets adds ``NODE.latency``, `late`,
        `over_budget` and the measures of `Result.timing`. An agent may have up to 100,000 possible calls: its tools
        times its `steps` times its attempts.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline({"nodes": {"draft": {"error": "unknown"}}})
        >>> ledger = pipeline.simulate(runs=10_000, seed=1, at={"draft.error": 0.2})
        >>> print(ledger["outcome"].eq("wrong").mean().round(1))
        0.2
        """
        return simulated_ledger(self.model, runs, seed, at, inject, repeats, columns, hide)

    def tally(
        self, runs: int = 1_000_000, seed: int | None = None, *, at: At = None, inject: NamedShares = None
    ) -> Analysis:
        """Count simulated runs by first cause, outcome and top event, without keeping their rows.

        Parameters
        ----------
        runs
            The number of runs, up to 10¹². Memory does not grow with it.
        seed, at, inject
            As for `simulate`.

        Returns
        -------
        Analysis
            The `table` has a row for each first cause: its `runs`, their `share` of all runs, the share's
            `monte_carlo_error`, and a count for each outcome that they reached. The `details` "Outcomes" and
            "Top events" have the same first three columns. ``figures["runs"]`` is the total.

        Raises
        ------
        ChainRiskError
            If `runs` is out of range, or `simulate` would refuse `at` or `inject`.

        Notes
        -----
        A run's first cause is the earliest defect, shock hit, false alarm or timeout behind its outcome. A defect that
        was repaired, outvoted or replaced by a new attempt does not count. One that a check caught is the cause of the
        stop that follows. At one node, its own defect comes before a shock. A panel's false alarm is that of its first
        member, by name, that flagged. A stop with no failure behind it is ``by_design``.

        Early nodes get all the runs in which several things went wrong. `Result.contributions` shares those runs among
        their causes.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2)))
        >>> pipeline.tally(seed=1).table["share"].round(2).to_dict()
        {'answer.error': 0.18, 'retrieve.error': 0.1}
        """
        return as_analysis(simulated_tally(self.model, runs, seed, at, inject))

    # Edits, each of which returns a new pipeline

    def set_parameter(self, name: str, value: object) -> Self:
        """Return the pipeline with a new value for one parameter, or for any other key of a node.

        Parameters
        ----------
        name
            A parameter or key, such as "draft.error", "triage.routes[refund]" or "solver.copies". A shock's name
            stands for its probability.
        value
            The value as [a model file](model-file.md#chances) writes it: a number, "unknown" or a prior. Text such as
            "0.5x" multiplies the present probability draw by draw, so that `compare` keeps its posterior.

        Returns
        -------
        Pipeline
            The edited copy.

        Raises
        ------
        ChainRiskError
            If `name` is unknown, or `value` does not suit it. Also if it is one of several shares or pooled levels
            that are uncertain together: set those as a whole.

        Notes
        -----
        A value that a node inherits changes for that node alone. Name the component to change all its nodes. If you
        set one fixed share, the others are rescaled to add up to 1.

        A relative change applies to any probability, with all its levels or one. It also applies to a barrier's
        failure: ``NODE.missed``, ``unrecovered``, ``misselected``, ``unconfirmed`` or ``uncompensated``. A product over
        1 counts as 1. With loadings or slopes, name the `base`. The old parameter is renamed, as in
        "draft.error [before]"; if it is uncertain, `fit` and `to_pymc` refuse the new pipeline.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline({"nodes": {"draft": {"error": 0.2}}}).set_parameter("draft.error", 0.1)
        >>> pipeline.analyze().summary()["mean"].tolist()
        [0.1]
        """
        return self._edited(set_parameter(self.model, str(name), value))

    def make_deterministic(self, step: str, *, error: object = 0, shocks: Names | None = None) -> Self:
        """Return the pipeline with one step replaced by deterministic code.

        Parameters
        ----------
        step
            The name of the node.
        error
            The code's own probability of a defect: a number or a prior.
        shocks
            The shocks that affect the code, or ``[]`` for none. By default all the step's shocks remain, since code
            can read a stale source too.

        Returns
        -------
        Pipeline
            The edited copy.

        Raises
        ------
        ChainRiskError
            If a name is unknown, the node is a check, panel, stop or agent, or added candidates share its `error`.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline(cr.serial(cr.stage("parse", 0.2), cr.stage("answer", 0.1)))
        >>> pipeline.make_deterministic("parse").analyze().summary()["mean"].tolist()
        [0.1]
        """
        return self._edited(edits.make_deterministic(self.model, step, error, shocks))

    def insert_check(
        self,
        after: str,
        *,
        name: str | None = None,
        blinded_by: Names = (),
        attempts: int | None = None,
        **keys: object,
    ) -> Self:
        """Return the pipeline with a new check on all the work that leaves a node.

        Parameters
        ----------
        after
            The node that the check follows. It may be a panel or an agent.
        name
            The check's name. By default it is "check after NODE".
        blinded_by
            The shocks that make it miss wrong work.
        attempts
            Send flagged work back to `after`, for this many attempts in all. By default there is no loop.
        **keys
            The keys of a `check`. `detect` is required.

        Returns
        -------
        Pipeline
            The edited copy.

        Raises
        ------
        ChainRiskError
            If a name is unknown or taken, or a key is not valid. Also if `after` is a router, a stop, a tool, a
            member of a panel, or a stage whose `copies` the check would merge.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline({"nodes": {"draft": {"error": 0.2}}}).insert_check("draft", detect=0.5, recover=1)
        >>> pipeline.analyze().summary()["mean"].tolist()
        [0.1]
        """
        return self._edited(edits.insert_check(self.model, after, name, blinded_by, attempts, keys))

    def add_reviewer(
        self, check: str, *, name: str | None = None, blinded_by: Names | None = None, **keys: object
    ) -> Self:
        """Return the pipeline with a second check like an existing one, on the work that the first passes.

        The two share their parameters, shocks and fallback, but not a loop. If the first is a member of a panel, the
        second is one more member.

        Parameters
        ----------
        check
            The name of the existing check.
        name
            The new check's name. By default it is "second CHECK".
        blinded_by
            The shocks that make it miss wrong work, or ``[]`` for none. By default they are the first check's.
        **keys
            The keys in which it differs, such as `detect`. For a panel, give the new `k` unless it is a majority.

        Returns
        -------
        Pipeline
            The edited copy.

        Raises
        ------
        ChainRiskError
            If a name is unknown or taken, `check` is not a check or is an agent's tool, or a key is missing or wrong.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> list(cr.example("second-reviewer").add_reviewer("review").to_networkx())
        ['draft', 'review', 'second review']
        """
        return self._edited(edits.add_reviewer(self.model, check, name, blinded_by, keys))

    def add_candidate(self, like: str, *, name: str | None = None, **keys: object) -> Self:
        """Return the pipeline with one more candidate before a voter or a redundant node.

        Parameters
        ----------
        like
            The candidate whose parameters, shocks and inputs the new one shares.
        name
            The new candidate's name. By default it is `like` with a number.
        **keys
            The new `select` or `agree` if the model states one, since each holds for one number of candidates only.
            Also the new `k`, unless it is a majority. Any other key is the new candidate's own.

        Returns
        -------
        Pipeline
            The edited copy.

        Raises
        ------
        ChainRiskError
            If `like` is not a stage whose only successor is a voter or a redundant node, or a needed key is missing.
            Also if a route, loop or fallback leads to it, or a candidate has `copies`: set those with `set_parameter`.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> nodes = {"a": {"error": 0.1}, "b": {"error": 0.1}, "pick": {"kind": "redundant", "select": 0.9}}
        >>> pair = cr.Pipeline({"nodes": nodes, "edges": [["a", "pick"], ["b", "pick"]]})
        >>> sorted(pair.add_candidate("a", name="c", select=0.85).to_networkx().predecessors("pick"))
        ['a', 'b', 'c']
        """
        return self._edited(edits.add_candidate(self.model, like, name, keys))

    def cut_coupling(self, shock: str, nodes: Names = ()) -> Self:
        """Return the pipeline in which a shock no longer affects some nodes.

        Parameters
        ----------
        shock
            The name of the shock.
        nodes
            The nodes or components to protect from it. By default, all.

        Returns
        -------
        Pipeline
            The edited copy.

        Raises
        ------
        ChainRiskError
            If a name is unknown, the shock does not affect it, or one of the node's values is written `by` the shock.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cut = cr.example("second-reviewer").cut_coupling("family blind spot", "review")
        >>> cut.to_networkx().graph["shocks"]["family blind spot"]["affects"]
        ['draft']
        """
        return self._edited(edits.cut_coupling(self.model, shock, names_in(nodes)))

    def set_attempts(self, check: str, attempts: int, *, back_to: str | None = None) -> Self:
        """Return the pipeline with another number of attempts in a check's loop, or with a new loop.

        Parameters
        ----------
        check
            The check or panel that sends work back. A loop that several checks share changes for them all.
        attempts
            The number of attempts, including the first: from 1 to 1,000.
        back_to
            The node at which flagged work starts again. A new loop needs it, and an existing loop is moved to it.

        Returns
        -------
        Pipeline
            The edited copy.

        Raises
        ------
        ChainRiskError
            If `check` cannot send work back, it has no loop and `back_to` is missing, or the loop is not valid.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("refund-assistant").set_attempts("authority", 4).to_networkx().edges["authority", "proposal"]
        {'attempts': 4}
        """
        return self._edited(edits.set_attempts(self.model, check, attempts, back_to))

    # Showing, saving and exporting

    def plot(self, *, page: int = 1, ax: "Axes | None" = None) -> "Figure":
        """Draw the nodes and edges, with loops, fallbacks and shocks.

        Parameters
        ----------
        page
            The page to draw, from 1. A long pipeline has several, and the drawing says how many.
        ax
            The matplotlib axes to draw on. By default a new figure is made.

        Returns
        -------
        Figure
            It shows itself in a notebook, and its `savefig` writes a file. For a window, pass ``ax=plt.gca()``.

        Raises
        ------
        ChainRiskError
            If there is no such page, or `ax` is not matplotlib axes.

        Notes
        -----
        Routes and an agent's moves are at their prior means; ``result.plot("pipeline")`` draws the fitted ones. On a
        loop, "3 shared" means three attempts in all, whichever check flags. "3 inner" means three in each attempt of
        the outer loop.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> figure = cr.example("refund-assistant").plot()
        """
        return plot_model(self.model, page, ax)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the pipeline as a model file, which `load` reads.

        Parameters
        ----------
        path
            The file, ending in .yaml, .yml or .json.
        overwrite
            Whether to replace a file that [may hold your own work](files.md).

        Raises
        ------
        ChainRiskError
            If the ending is another, the file cannot be written, or replacing it needs `overwrite`.

        Warns
        -----
        ChainRiskWarning
            If an attribute of your own, such as a function, cannot be saved and is left out.

        Notes
        -----
        Saving over the file that the pipeline was read or edited from needs no `overwrite`, unless that file has
        changed since. Only the entries that differ are rewritten, and comments are kept. A comment whose line is gone
        moves to the end of the file. So do all comments if the edit changes a shared YAML anchor.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cr.example("loop").save(f"{folder}/loop.json")
        ...     cr.load(f"{folder}/loop.json") == cr.example("loop")
        True
        """
        save_model(self.model, Output(path, MODEL_FILE, overwrite=overwrite))

    def to_networkx(self) -> nx.DiGraph:
        """Return the pipeline as a new networkx graph, which you can change and pass to `Pipeline`.

        Returns
        -------
        DiGraph
            Its node, edge and graph attributes are the keys of a model file, and any attributes of your own. A loop is
            an edge with `attempts`, and a fallback an edge with `when`.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> list(cr.example("loop").to_networkx().edges(data=True))
        [('draft', 'review', {}), ('review', 'draft', {'attempts': 3})]
        """
        return graph_of(self.model)

    def to_pgmpy(self, *, facts: Names = ()) -> "DiscreteBayesianNetwork":
        """Return the pipeline as a pgmpy Bayesian network, with the parameters at their prior means.

        Parameters
        ----------
        facts
            Facts to add as variables, such as "review.flagged" or "draft#1.defect". A node's name adds all its facts.

        Returns
        -------
        DiscreteBayesianNetwork
            It has the variable `outcome`, and one for each top event, condition, shock, latent, covariate and node
            outside loops. Top events and facts have the states "no" and "yes", and shocks "inactive" and "active".
            A top event with a deadline or a budget is left out.

        Raises
        ------
        ChainRiskError
            If a fact is unknown, is a variable already, or depends on a deadline or a budget. Also if one table would
            have over 20 million cells.

        Notes
        -----
        The network leaves out the parameters' uncertainty. So its ``graph["notes"]`` name each top event whose
        probability in the network is over 1% from its mean. They also give the error of a latent's grid, and any name
        that the BIF format cannot hold.

        The names of helper variables start with ``_``. If tasks differ, ``_task_difficulty`` is in standard
        deviations. A shock or condition with a space in its name has the one-state parent ``_always``, for BIF's sake.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("serial").to_pgmpy().get_parents("answer")
        ['retrieve']
        """
        means = prior_means(self.model.parameters)
        return to_pgmpy(self.model, means, gaps(self.model, means, prior_table(self.model, seed=0)), facts)

    def to_pymc(self, *ledgers: LedgerSource) -> "PyMCModel":
        """Return the pipeline as a PyMC model, with the priors and the likelihood that `fit` uses.

        Extend or sample it as any other, then pass the draws to `from_draws`.

        Parameters
        ----------
        *ledgers
            The ledgers, as for `fit`. With none, the model has only the priors.

        Returns
        -------
        pymc.Model
            Parameters, shocks and top events are [variables](libraries.md) under their own names, with any ``/``
            written ``∕`` (U+2215). A fixed parameter is `pm.Data`. The ledgers are observed as `counts` and `runs`.

        Raises
        ------
        ChainRiskError
            If `fit` would refuse the ledgers, an uncertain parameter has a relative change such as "0.5x", or the
            pipeline is too large for exact analysis.

        Warns
        -----
        ChainRiskWarning
            If a top event with a deadline or a budget is left out, or the posterior has several modes. Also if
            predictive draws would not match how the ledger was collected, or an agent's table gets a simpler prior.

        Notes
        -----
        ``pm.do`` acts on a shock only if its `probability` is one parameter of its own, and on shares only as a whole.
        PyMC sees `runs` as one observation, so use `Result.to_arviz` for leave-one-out.

        Levels, routes and attempts are also arrays, such as `draft.error` by `task`, and ``pm.do`` acts through either
        form. A name of the package's own that your model uses gets brackets. If the posterior has a minor mode that
        could trap a chain, chains start at the main one.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.example("serial").to_pymc().deterministics
        [failure]
        """
        from chainrisk_bayes.exchange.pymc_model import of_pipeline

        return of_pipeline(self.model, read_evidence(self.model, ledgers))

    def __eq__(self, other: object) -> bool:
        """Pipelines are equal if they mean the same, however they were written."""
        if not isinstance(other, Pipeline):
            return NotImplemented
        history = ("document", "notices", "sources", "edited_from")
        meaning = [key for key in self.model.__dataclass_fields__ if key not in history]
        return all(getattr(self.model, key) == getattr(other.model, key) for key in meaning)

    def __hash__(self) -> int:
        return hash(tuple(self.model.nodes))

    def __repr__(self) -> str:
        return model_in_words(self.model)

    def _repr_html_(self) -> str:
        return model_as_html(self.model)

    def _edited(self, document: Mapping[str, object]) -> Self:
        try:
            return type(self)(replace(read_model(document), edited_from=self.model.origin))
        except ModelError as error:
            raise ModelError(f"This edit does not give a valid pipeline. {error}") from None
