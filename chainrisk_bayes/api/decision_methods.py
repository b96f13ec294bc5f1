"""The methods of pipelines and results on decisions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from chainrisk_bayes.analysis.decisions import options
from chainrisk_bayes.analysis.decisions.basis import Basis
from chainrisk_bayes.analysis.decisions.gates import Wanted, place_gates
from chainrisk_bayes.analysis.decisions.measurement import plan_measurement
from chainrisk_bayes.analysis.decisions.sensitivity import sensitivity
from chainrisk_bayes.analysis.decisions.steps import riskiest_steps
from chainrisk_bayes.analysis.decisions.stress import stress
from chainrisk_bayes.analysis.decisions.tiers import expected_loss, tiers
from chainrisk_bayes.api.analysis import Analysis
from chainrisk_bayes.api.cores import PipelineCore, ResultCore
from chainrisk_bayes.errors import ChainRiskError, ModelError
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.model import edits
from chainrisk_bayes.model.description import Workload
from chainrisk_bayes.model.edit_gates import read_gates
from chainrisk_bayes.model.edit_parameters import set_parameter
from chainrisk_bayes.model.files import read_document
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.study.contributions import Contributions

if TYPE_CHECKING:
    from chainrisk_bayes.api.pipeline import Pipeline

type Names = str | Iterable[str]


class PipelineDecisions(PipelineCore):
    def _edited(self, document: Mapping[str, Any]) -> Self:
        try:
            return self._of(read_model(document))
        except ModelError as error:
            raise ModelError(f"This edit does not give a valid pipeline. {error}") from None

    def set_parameter(self, name: str, value: Any) -> Self:
        """Return the pipeline with one chance, or any other key of a node, written anew as in a model file.

        A node's inherited chance changes for that node alone; name its component to change all. With one fixed share
        set, the others make room in proportion.

        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline({"nodes": {"draft": {"error": 0.2}}}).set_parameter("draft.error", 0.1)
        >>> pipeline.analyze().summary()["mean"].tolist()
        [0.1]
        """
        return self._edited(set_parameter(self._model, str(name), value))

    def make_deterministic(self, step: str, *, error: Any = 0, shocks: Names | None = None) -> Self:
        """Return the pipeline with a step replaced by code, which has no defects of its own unless `error` is given.

        Code can read a stale policy too, so the step's shocks still hit it. `shocks` names those that remain instead.

        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline(cr.serial(cr.stage("parse", 0.2), cr.stage("answer", 0.1)))
        >>> pipeline.make_deterministic("parse").analyze().summary()["mean"].tolist()
        [0.1]
        """
        return self._edited(edits.make_deterministic(self._model, step, error, shocks))

    def insert_check(
        self, after: str, *, name: str | None = None, blinded_by: Names = (), attempts: int | None = None, **keys: Any
    ) -> Self:
        """Return the pipeline with a check on all the work that leaves a node.

        `keys` are a check's, such as `detect` and `false_alarm`, and `blinded_by` the shocks that affect it. With
        `attempts`, flagged work goes back to that node.

        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline({"nodes": {"draft": {"error": 0.2}}}).insert_check("draft", detect=0.5, recover=1)
        >>> pipeline.analyze().summary()["mean"].tolist()
        [0.1]
        """
        return self._edited(edits.insert_check(self._model, after, name, blinded_by, attempts, keys))

    def add_reviewer(
        self, check: str, *, name: str | None = None, blinded_by: Names | None = None, **keys: Any
    ) -> Self:
        """Return the pipeline with a second check like this one, on the work that it passes.

        The two share their parameters, shocks and fallback, but not a loop. For a reviewer of another family, give
        its own `blinded_by` and `keys`.

        >>> import chainrisk_bayes as cr
        >>> list(cr.example("second-reviewer").add_reviewer("review").to_networkx())
        ['draft', 'review', 'second review']
        """
        return self._edited(edits.add_reviewer(self._model, check, name, blinded_by, keys))

    def add_candidate(self, like: str, *, name: str | None = None, **keys: Any) -> Self:
        """Return the pipeline with one more candidate before a voter or redundant node, sharing another's parameters.

        `select` and `agree` hold for one number of candidates only, so `keys` has to give the new one, and `k` unless
        that is a majority. Other keys are the candidate's own.

        >>> import chainrisk_bayes as cr
        >>> nodes = {"a": {"error": 0.1}, "b": {"error": 0.1}, "pick": {"kind": "redundant", "select": 0.9}}
        >>> pair = cr.Pipeline({"nodes": nodes, "edges": [["a", "pick"], ["b", "pick"]]})
        >>> sorted(pair.add_candidate("a", name="c", select=0.85).to_networkx().predecessors("pick"))
        ['a', 'b', 'c']
        """
        return self._edited(edits.add_candidate(self._model, like, name, keys))

    def cut_coupling(self, shock: str, nodes: Names = ()) -> Self:
        """Return the pipeline in which a shock no longer affects these nodes or components, or else any.

        >>> import chainrisk_bayes as cr
        >>> cut = cr.example("second-reviewer").cut_coupling("family blind spot", "review")
        >>> cut.to_networkx().graph["shocks"]["family blind spot"]["affects"]
        ['draft']
        """
        return self._edited(edits.cut_coupling(self._model, shock, edits.names_in(nodes)))

    def set_attempts(self, check: str, attempts: int, *, back_to: str | None = None) -> Self:
        """Return the pipeline with this many attempts in a check's loop. `back_to` starts a new loop, or moves it.

        >>> import chainrisk_bayes as cr
        >>> cr.example("refund-assistant").set_attempts("authority", 4).to_networkx().edges["authority", "proposal"]
        {'attempts': 4}
        """
        return self._edited(edits.set_attempts(self._model, check, attempts, back_to))


@dataclass(frozen=True, eq=False, repr=False)
class Placement(Analysis):
    """What `place_gates` returns. `pipeline` has the gates in place, and is None if no placement does what is asked."""

    pipeline: "Pipeline | None" = None


class ResultDecisions(ResultCore):
    @cached_property
    def _basis(self) -> Basis:
        basis = Basis(self._model, self._posterior, tuple(sorted(ledger.digest for ledger in self._evidence)))
        vars(basis)["chances"] = self._chances  # Worked out already.
        return basis

    def _causes_of(self, top: str) -> Contributions:
        self.contributions(top)
        return self._causes[top]

    def tiers(self, *, runs_per_day: float | None = None, horizon_days: float | None = None) -> Analysis:
        """Return the trust tier that each top event meets, and the clean runs that would show the next one met.

        With a workload, from the model or given here, it adds failures a day, the days between them and the chance of
        none over the horizon; with losses in the model, the expected loss.

        >>> import chainrisk_bayes as cr
        >>> table = cr.Pipeline({"nodes": {"draft": {"error": 0.01}}}).analyze().tiers(runs_per_day=500).table
        >>> table[["tier", "per_day"]].to_dict("records")
        [{'tier': 'tier 3', 'per_day': 5.0}]
        """
        workload = self._model.workload
        if runs_per_day is not None:
            daily = options.number(runs_per_day, "runs_per_day", above=0)
            workload = Workload(daily, workload.horizon_days if workload else None)
        if horizon_days is not None:
            if workload is None:
                raise ChainRiskError("A horizon needs runs_per_day, here or under the model's `workload`.")
            workload = replace(workload, horizon_days=options.number(horizon_days, "horizon_days", above=0))
        doubted = [
            name
            for name, top in self._model.top_events.items()
            if (self._posterior.refuted if top.timed else self._basis.doubt(name))
        ]
        loss = expected_loss(self._model, self._outcomes, {name: top.draws for name, top in self._tops.items()})
        return self._analysis(tiers(self._tops, doubted, workload, loss))

    def riskiest_steps(self, top: str | None = None) -> Analysis:
        """Return the steps, ranked by their contribution to a top event and by how much lies downstream of them.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("plan", 0.02), cr.stage("act", 0.03))).analyze()
        >>> list(result.riskiest_steps().table.index)
        ['plan', 'act']
        """
        top = self._top(top)
        return self._analysis(riskiest_steps(self._basis, top, self._causes_of(top)))

    def place_gates(
        self,
        checks: Mapping[str, Any] | PathLike,
        top: str | None = None,
        *,
        target: float | str | None = None,
        probability: float = 0.95,
        budget: float | None = None,
        hold: Names | Mapping[str, float | str | None] = (),
        method: str = "auto",
    ) -> Placement:
        """Return the cheapest placement of `checks` that meets the target with `probability`, as its `pipeline`.

        `checks` is a file, or a mapping from names to a check's keys with its `cost` (1), the shocks that it is
        `blinded_by`, the nodes that it may come `after` (every step), and `attempts` if it sends work back. With a
        `budget`, it is the placement with the lowest mean within that. `hold` names top events to keep within their
        targets, or maps them to limits. `method` may force ``"exhaustive"`` or ``"beam"``.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("plan", 0.1), cr.stage("act", 0.001))).analyze()
        >>> placed = result.place_gates({"test": {"detect": 0.9, "recover": 1}}, target=0.02)
        >>> placed.figures["gates"], placed.pipeline.analyze().summary()["mean"].round(4).tolist()
        (['test after act'], [0.0101])
        """
        top = self._basis.exact_top(self._top(top), "gate placement")
        if isinstance(checks, str | os.PathLike):
            gates = read_gates(self._model, read_document(checks), str(checks))
        else:
            gates = read_gates(self._model, checks)
        wanted = Wanted(top, target, probability, budget, hold, method)
        answer = place_gates(self._basis, gates, wanted, self._causes_of(top))
        model = answer.data["model"]
        return Placement._of(answer, alarms=tuple(self._alarms), pipeline=model and self.pipeline._of(model))

    def compare(self, *designs: Any, top: str | None = None) -> Analysis:
        """Return what `chainrisk_bayes.compare` does, with this result as the first design.

        >>> import chainrisk_bayes as cr
        >>> result = cr.example("second-reviewer").analyze(seed=1)
        >>> result.compare({"no blind spot": result.pipeline.cut_coupling("family blind spot")}).figures["best"]
        'no blind spot'
        """
        from chainrisk_bayes.api.decisions import compare

        return compare(self, *designs, top=top)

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
        return self._analysis(stress(self._basis, self._top(top), vary, target))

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
        return self._analysis(sensitivity(self._basis, self._top(top), target, factor, ranges))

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
        to try (20 to 5,000). `costs` gives the cost of a trial by parameter, or under the top event's name of
        labelling a whole run (1).

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("plan", "unknown"), cr.stage("act", 0.001))).analyze(seed=1)
        >>> plan = result.plan_measurement(target=0.1, costs={"failure": 5}).figures["plan"]
        >>> plan["measure"], plan["probability_settled"] > 0.8
        ('plan.error', True)
        """
        return self._analysis(plan_measurement(self._basis, self._top(top), target, trials, probability, costs))
