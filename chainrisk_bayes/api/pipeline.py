"""A pipeline, as users hold it."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import networkx as nx

from chainrisk_bayes.api.checking_methods import PipelineChecking
from chainrisk_bayes.api.cores import DRAWS, checked_draws, checked_seed
from chainrisk_bayes.api.decision_methods import PipelineDecisions
from chainrisk_bayes.api.report_methods import PipelinePlots
from chainrisk_bayes.api.result import Result
from chainrisk_bayes.api.simulation_methods import PipelineSimulation
from chainrisk_bayes.api.tree_methods import PipelineTrees
from chainrisk_bayes.errors import ChainRiskError, ChainRiskWarning, LedgerError, ModelError, listed
from chainrisk_bayes.exact.bayes_net import to_pgmpy
from chainrisk_bayes.exact.circuits import check_some_end_delivers
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.inference.fitting import fit, sorted_evidence
from chainrisk_bayes.inference.priors import prior_means
from chainrisk_bayes.ledger.evidence import Counts, Evidence, Runs
from chainrisk_bayes.model.builders import Block
from chainrisk_bayes.model.files import save_model
from chainrisk_bayes.model.graphs import document_of, graph_of
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.notices import notice, texts


class Pipeline(PipelineTrees, PipelineSimulation, PipelineDecisions, PipelineChecking, PipelinePlots):
    """A validated pipeline, which nothing changes.

    `steps` is what a builder returns, or the content of a model file. `keys` are further keys of a model file, such
    as `shocks` and `top_events`.

    >>> import chainrisk_bayes as cr
    >>> pipeline = cr.Pipeline(
    ...     cr.serial(cr.stage("retrieve", {"mean": 0.03}), cr.stage("answer", 0.02)),
    ...     top_events={"wrong_answer": {"when": "wrong", "target": 0.3}},
    ... )
    >>> pipeline.analyze(seed=1).summary().loc["wrong_answer", "verdict"]
    'met'
    """

    def __init__(self, steps: Block | Mapping[str, Any], **keys: Any) -> None:
        if not isinstance(steps, Block | Mapping):
            raise ModelError(
                f"A Pipeline is made from builders or a mapping, not from a {type(steps).__name__}. For a file use "
                "load(path), and for a graph Pipeline.from_networkx(graph)."
            )
        self._model = read_model(steps.document(keys) if isinstance(steps, Block) else {**steps, **keys})
        check_some_end_delivers(self._model)

    @classmethod
    def from_networkx(cls, graph: nx.DiGraph) -> Self:
        """Read a graph whose node, edge and graph attributes are the keys of a model file.

        >>> import chainrisk_bayes as cr
        >>> import networkx as nx
        >>> graph = nx.DiGraph([("search", "answer")])
        >>> nx.set_node_attributes(graph, 0.1, "error")
        >>> cr.Pipeline.from_networkx(graph).analyze().summary()["mean"].round(2).item()
        0.19
        """
        return cls(document_of(graph))

    def to_networkx(self) -> nx.DiGraph:
        """Return a new graph, which can be changed and read again.

        >>> import chainrisk_bayes as cr
        >>> list(cr.example("loop").to_networkx().edges(data=True))
        [('draft', 'review', {}), ('review', 'draft', {'attempts': 3})]
        """
        return graph_of(self._model)

    def save(self, path: PathLike) -> None:
        """Write a model file, as YAML or JSON by the name's ending.

        >>> import chainrisk_bayes as cr
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cr.example("loop").save(f"{folder}/loop.json")
        ...     cr.load(f"{folder}/loop.json") == cr.example("loop")
        True
        """
        save_model(self._model, path)

    def analyze(self, *, draws: int = DRAWS, seed: int | None = None) -> Result:
        """Return the top events' chances from the priors alone.

        >>> import chainrisk_bayes as cr
        >>> cr.example("router").analyze(seed=1).summary()["verdict"].item()
        'met'
        """
        return self._fitted((), draws, seed, None)

    def fit(self, *ledgers: Any, draws: int = DRAWS, seed: int | None = None, progress: bool | None = None) -> Result:
        """Return the posterior given ledgers of counts or of runs: paths, data frames, or what `read_ledger` returns.

        `draws` is the total over all chains. A progress bar shows in a terminal or notebook unless `progress` is set.

        >>> import chainrisk_bayes as cr
        >>> result = cr.example("tau-airline").fit(cr.example_path("tau-airline.counts.csv"), seed=1)
        >>> result.summary()["mean"].round(2).item()
        0.58
        """
        if not ledgers:
            raise ChainRiskError("fit needs at least one ledger. For the priors alone, use analyze().")
        result = self._fitted(self._read(ledgers), draws, seed, progress)
        for alarm in result._alarms:
            warnings.warn(alarm, ChainRiskWarning, stacklevel=2)
        return result

    def validate(self, *ledgers: Any) -> list[str]:
        """Find the mistakes in ledgers without fitting: raise the error that `fit` would, or return the warnings.

        >>> import chainrisk_bayes as cr
        >>> cr.example("tau-airline").validate(cr.example_path("tau-airline.counts.csv"))
        []
        """
        evidence = self._read(ledgers)
        _, likelihood = sorted_evidence(self._model, evidence)
        notes = [note for ledger in evidence for note in ledger.notices]
        return texts([*self._model.notices, *notes, *(likelihood.notices if likelihood else ())])

    def to_pgmpy(self) -> Any:
        """Return a `DiscreteBayesianNetwork` with the parameters at their prior means.

        It has a variable for the outcome and for each top event, condition, shock and node outside loops. Its
        ``graph["notes"]`` state the error of a latent's grid.

        >>> import chainrisk_bayes as cr
        >>> cr.example("serial").to_pgmpy().get_parents("answer")
        ['retrieve']
        """
        return to_pgmpy(self._model, prior_means(self._model.parameters))

    def to_pymc(self, *ledgers: Any) -> Any:
        """Return a `pm.Model` with the priors, the ledgers' likelihood, and each top event as a deterministic.

        >>> import chainrisk_bayes as cr
        >>> cr.example("serial").to_pymc().deterministics
        [failure]
        """
        from chainrisk_bayes.inference.pymc_model import to_pymc

        if timed := [name for name, top in self._model.top_events.items() if top.timed]:
            warnings.warn(f"{listed(timed)} is left out: only simulation gives it.", ChainRiskWarning, stacklevel=2)
        return to_pymc(self._model, self._read(ledgers))

    def _read(self, ledgers: Sequence[Any]) -> list[Evidence]:
        evidence, problems = [], []
        for ledger in ledgers:
            try:
                evidence.append(ledger if isinstance(ledger, Counts | Runs) else self._evidence_of(ledger))
            except LedgerError as error:
                problems.append(str(error))
        if problems:
            raise LedgerError("\n".join(problems))
        return evidence

    def _fitted(self, evidence: Sequence[Evidence], draws: int, seed: int | None, progress: bool | None) -> Result:
        draws = checked_draws(draws, len(self._model.parameters))
        result = Result(self, fit(self._model, evidence, draws, checked_seed(seed), progress), evidence)
        if any(isinstance(ledger, Runs) for ledger in evidence):
            result._posterior.notices.extend([notice("model_refuted", text) for text in result._misfits()])
        return result

    def __eq__(self, other: object) -> bool:
        """Pipelines are equal if they mean the same, however they were written."""
        if not isinstance(other, Pipeline):
            return NotImplemented
        meaning = [key for key in self._model.__dataclass_fields__ if key not in ("document", "notices", "sources")]
        return all(getattr(self._model, key) == getattr(other._model, key) for key in meaning)

    def __hash__(self) -> int:
        return hash(tuple(self._model.nodes))

    def __repr__(self) -> str:
        model = self._model
        uncertain = sum(parameter.uncertain for parameter in model.parameters.values())
        lines = [
            f"Pipeline {model.name!r}: {uncertain} uncertain and {len(model.parameters) - uncertain} fixed parameters",
            f"  nodes: {listed(model.nodes)}",
            *([f"  shocks: {listed(model.shocks)}"] if model.shocks else []),
            *(
                f"  top event {name}: {top.when}" + ("" if top.target is None else f" (target {top.target:g})")
                for name, top in model.top_events.items()
            ),
            *(f"  warning: {warning}" for warning in model.notices),
        ]
        return "\n".join(lines)
