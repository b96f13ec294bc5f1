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
from chainrisk_bayes.arguments import DRAWS, one_top, uses_pymc
from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.exact.bayes_net import gaps, to_pgmpy
from chainrisk_bayes.exact.circuits import check_some_end_delivers
from chainrisk_bayes.exchange.adopting import from_draws
from chainrisk_bayes.fault_tree import FaultTree
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.guard.outputs import Output
from chainrisk_bayes.inference.priors import prior_means
from chainrisk_bayes.ledger.reading import LedgerSource
from chainrisk_bayes.model import edits
from chainrisk_bayes.model.builders import Block
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.edit_parameters import set_parameter
from chainrisk_bayes.model.graphs import graph_of, need_directed, read_graph
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.model.saving import MODEL_FILE, save_model
from chainrisk_bayes.notices import texts
from chainrisk_bayes.report.frames import Warnings
from chainrisk_bayes.report.sections import model_in_words
from chainrisk_bayes.result import Names, Result
from chainrisk_bayes.showing import model_as_html, plot_model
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


class Pipeline:
    """A validated pipeline, which nothing changes.

    `steps` is a `networkx.DiGraph`, what a builder returns, or the content of a model file. `keys` are further keys
    of a model file, such as `shocks` and `top_events`, and take the place of any that `steps` has.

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
                f"A Pipeline is made from a graph, builders or a mapping, not from a {type(steps).__name__}. For a "
                "file use load(path)."
            )
        check_some_end_delivers(self.model)

    @classmethod
    def from_networkx(cls, graph: nx.DiGraph) -> Self:
        """Read a graph whose node, edge and graph attributes are the keys of a model file, as `Pipeline(graph)` does.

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
        """The model's name."""
        return self.model.name

    # Analysing and fitting

    def analyze(self, *, draws: int = DRAWS, seed: int | None = None) -> Result[Self]:
        """Return the top events' chances from the priors alone.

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
        """Return the posterior given ledgers of counts or of runs: paths, data frames, or what `read_ledger` returns.

        `draws` is the total over all chains. A progress bar shows in a terminal or notebook unless `progress` is set.
        The result's `pipeline` states what was left to the ledgers: the workload, and how tasks differ. With
        ``sampler="pymc"``, PyMC makes the draws, as an independent check that takes much longer.

        >>> import chainrisk_bayes as cr
        >>> result = cr.example("tau-airline").fit(cr.example_path("tau-airline.counts.csv"), seed=1)
        >>> result.summary()["mean"].round(2).item()
        0.58
        """
        need_ledgers(ledgers)
        with evidence_of(self.model, ledgers) as evidence:
            if uses_pymc(sampler):
                from chainrisk_bayes.exchange.pymc_fit import fit_with_pymc

                study = fit_with_pymc(self.model, evidence, draws, seed, progress)
            else:
                study = fit_study(self.model, evidence, draws, seed, progress)
        warn_of_alarms(study)
        return self._result(study, ledgers)

    def from_draws(self, idata: "xr.DataTree", *ledgers: LedgerSource, seed: int = 0) -> Result[Self]:
        """Return the result on draws made elsewhere, as by `pm.sample` on a model of `to_pymc` that you extended.

        Give the same ledgers as to `to_pymc`. Draws that are missing, out of range or of another model are refused, and
        those that did not settle or that contradict the ledgers get an alarm. `seed` is for the checks and simulations.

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
        """Find the mistakes in ledgers without fitting: raise the error that `fit` would, or return the warnings.

        The list is empty if all is well, and then shows as saying so.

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
        """Fit a run ledger window by window, and flag each change with its probability and the parameter behind it.

        `by` is the column `time`, or any other, such as `version`. Time is cut into so many `windows` with equally
        many runs (8), or by ``"hour"``, ``"day"``, ``"week"``, ``"month"``, ``"quarter"`` or ``"year"``.

        >>> import chainrisk_bayes as cr, pandas as pd
        >>> runs = pd.DataFrame({"version": ["a", "a", "b", "b"], "outcome": ["correct", "wrong"] * 2})
        >>> runs["count"] = [1800, 200, 1700, 300]
        >>> found = cr.Pipeline(cr.stage("agent", "unknown")).drift(runs, by="version", seed=1)
        >>> found.headline
        'The system changed at version b.'
        """
        return as_analysis(drift(self.model, ledger, by, windows, draws, seed))

    def review(self, *, seed: int = 0) -> Analysis:
        """Return the flaws of the design, worst first: the place, the chance that wrong work gets there, the mend.

        Chances come from the priors; `Result.review` takes the posterior. The model's `waivers` set findings aside.

        >>> import chainrisk_bayes as cr
        >>> nodes = {"classify": {"error": 0.03}, "delete": {"error": 0, "action": "irreversible"}}
        >>> found = cr.Pipeline({"nodes": nodes, "edges": [["classify", "delete"]]}).review()
        >>> found.table.loc[1, ["finding", "at"]].tolist()
        ['unchecked_crossing', 'delete']
        """
        return as_analysis(review(fit_study(self.model, seed=seed)))

    def fault_tree(self, top: str | None = None) -> FaultTree:
        """Return a top event's fault tree, with the priors on its basic events.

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
        """Return a complete run ledger, which `fit` takes as it is, with each run's `first_cause`.

        Runs cycle through the draws of the parameters, so that frequencies match the analysis' means. To rehearse a
        campaign in one possible world, hold them `at` ``"means"``, one random ``"draw"``, the draw with a number, or
        ``{parameter: value}`` with the rest at their means; the frame's ``attrs["parameters"]`` then has the truth.

        `inject` forces a node's defect, ``NODE.timeout`` or a shock, in every run or as ``{name: share of runs}``.
        `repeats` makes that many of the runs trials of one `case`. `columns` keeps only some columns, and `hide`
        drops some or, as ``{name: share of runs}``, empties them. Both take columns, nodes and patterns with ``*``.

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
        """Count the runs of `simulate` by first escaped cause, outcome and top event, without keeping any rows.

        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2)))
        >>> pipeline.tally(seed=1).table["share"].round(2).to_dict()
        {'answer.error': 0.18, 'retrieve.error': 0.1}
        """
        return as_analysis(simulated_tally(self.model, runs, seed, at, inject))

    # Edits, each of which returns a new pipeline

    def set_parameter(self, name: str, value: object) -> Self:
        """Return the pipeline with one chance, or any other key of a node, written anew as in a model file.

        A node's inherited chance changes for that node alone; name its component to change all. With one fixed share
        set, the others make room in proportion.

        A value such as ``"0.5x"`` is relative: half of what the chance is, draw by draw, so that `compare` keeps its
        posterior. That also takes a barrier's failure, such as ``review.missed``.

        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline({"nodes": {"draft": {"error": 0.2}}}).set_parameter("draft.error", 0.1)
        >>> pipeline.analyze().summary()["mean"].tolist()
        [0.1]
        """
        return self._edited(set_parameter(self.model, str(name), value))

    def make_deterministic(self, step: str, *, error: object = 0, shocks: Names | None = None) -> Self:
        """Return the pipeline with a step replaced by code, which has no defects of its own unless `error` is given.

        Code can read a stale policy too, so the step's shocks still hit it. `shocks` names those that remain instead.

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
        """Return the pipeline with a check on all the work that leaves a node.

        `keys` are a check's, such as `detect` and `false_alarm`, and `blinded_by` the shocks that affect it. With
        `attempts`, flagged work goes back to that node.

        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline({"nodes": {"draft": {"error": 0.2}}}).insert_check("draft", detect=0.5, recover=1)
        >>> pipeline.analyze().summary()["mean"].tolist()
        [0.1]
        """
        return self._edited(edits.insert_check(self.model, after, name, blinded_by, attempts, keys))

    def add_reviewer(
        self, check: str, *, name: str | None = None, blinded_by: Names | None = None, **keys: object
    ) -> Self:
        """Return the pipeline with a second check like this one, on the work that it passes.

        The two share their parameters, shocks and fallback, but not a loop. For a reviewer of another family, give
        its own `blinded_by` and `keys`. For a member of a panel, the new check is one more member, and `keys` has to
        give the panel's `k` unless that is a majority.

        >>> import chainrisk_bayes as cr
        >>> list(cr.example("second-reviewer").add_reviewer("review").to_networkx())
        ['draft', 'review', 'second review']
        """
        return self._edited(edits.add_reviewer(self.model, check, name, blinded_by, keys))

    def add_candidate(self, like: str, *, name: str | None = None, **keys: object) -> Self:
        """Return the pipeline with one more candidate before a voter or redundant node, sharing another's parameters.

        `select` and `agree` hold for one number of candidates only, so `keys` has to give the new one, and `k` unless
        that is a majority. Other keys are the candidate's own.

        >>> import chainrisk_bayes as cr
        >>> nodes = {"a": {"error": 0.1}, "b": {"error": 0.1}, "pick": {"kind": "redundant", "select": 0.9}}
        >>> pair = cr.Pipeline({"nodes": nodes, "edges": [["a", "pick"], ["b", "pick"]]})
        >>> sorted(pair.add_candidate("a", name="c", select=0.85).to_networkx().predecessors("pick"))
        ['a', 'b', 'c']
        """
        return self._edited(edits.add_candidate(self.model, like, name, keys))

    def cut_coupling(self, shock: str, nodes: Names = ()) -> Self:
        """Return the pipeline in which a shock no longer affects these nodes or components, or else any.

        >>> import chainrisk_bayes as cr
        >>> cut = cr.example("second-reviewer").cut_coupling("family blind spot", "review")
        >>> cut.to_networkx().graph["shocks"]["family blind spot"]["affects"]
        ['draft']
        """
        return self._edited(edits.cut_coupling(self.model, shock, names_in(nodes)))

    def set_attempts(self, check: str, attempts: int, *, back_to: str | None = None) -> Self:
        """Return the pipeline with this many attempts in a check's loop. `back_to` starts a new loop, or moves it.

        A loop that several checks share changes for them all.

        >>> import chainrisk_bayes as cr
        >>> cr.example("refund-assistant").set_attempts("authority", 4).to_networkx().edges["authority", "proposal"]
        {'attempts': 4}
        """
        return self._edited(edits.set_attempts(self.model, check, attempts, back_to))

    # Showing, saving and exporting

    def plot(self, *, page: int = 1, ax: "Axes | None" = None) -> "Figure":
        """Draw the nodes with their loops, fallbacks and shocks, and return the matplotlib figure.

        A long pipeline has more than one `page`, and the drawing says how many. Routes and an agent's moves are at
        their prior means: ``result.plot("pipeline")`` draws the fitted ones.

        >>> import chainrisk_bayes as cr
        >>> figure = cr.example("refund-assistant").plot()
        """
        return plot_model(self.model, page, ax)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a model file, as YAML or JSON by the name's ending.

        The file that it was read or edited from keeps its comments. Any other work there needs `overwrite`.

        >>> import chainrisk_bayes as cr
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cr.example("loop").save(f"{folder}/loop.json")
        ...     cr.load(f"{folder}/loop.json") == cr.example("loop")
        True
        """
        save_model(self.model, Output(path, MODEL_FILE, overwrite=overwrite))

    def to_networkx(self) -> nx.DiGraph:
        """Return a new graph, which can be changed and read again. It has your own attributes too.

        >>> import chainrisk_bayes as cr
        >>> list(cr.example("loop").to_networkx().edges(data=True))
        [('draft', 'review', {}), ('review', 'draft', {'attempts': 3})]
        """
        return graph_of(self.model)

    def to_pgmpy(self, *, facts: Names = ()) -> "DiscreteBayesianNetwork":
        """Return a `DiscreteBayesianNetwork` with the parameters at their prior means.

        It has a variable for the outcome and for each top event, condition, shock, covariate and node outside loops.
        Each of `facts`, such as ``review.flagged`` or ``draft#1.defect``, is one too, with the states no and yes; a
        node's name stands for all its facts. If tasks differ, it has ``_task_difficulty``, in standard deviations.
        Its ``graph["notes"]`` state the error of a latent's grid, and name each top event whose mean it does not give.

        >>> import chainrisk_bayes as cr
        >>> cr.example("serial").to_pgmpy().get_parents("answer")
        ['retrieve']
        """
        means = prior_means(self.model.parameters)
        return to_pgmpy(self.model, means, gaps(self.model, means, prior_table(self.model, seed=0)), facts)

    def to_pymc(self, *ledgers: LedgerSource) -> "PyMCModel":
        """Return a `pm.Model` with the priors, the ledgers as observed variables, and the shocks and top events.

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
