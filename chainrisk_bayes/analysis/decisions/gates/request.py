"""Reads what the user asked of a placement: the candidate checks, the limits, and how to search."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from chainrisk_bayes.analysis.decisions.gates.goal import Goal
from chainrisk_bayes.analysis.decisions.gates.search import MOST_EXHAUSTED
from chainrisk_bayes.analysis.decisions.judging import target_of
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.exact.circuits import compiled, needed_for
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.model import options
from chainrisk_bayes.model.edit_gates import Gate, read_gates
from chainrisk_bayes.model.files import read_document
from chainrisk_bayes.model.names import known, names_in
from chainrisk_bayes.study.study import Study

METHODS = ("auto", "exhaustive", "beam")
_ROUNDING = 1e-9  # Relative. Two circuits for one chance differ by so much.


@dataclass(frozen=True)
class Wanted:
    """What the user asked of a placement, as it was given."""

    top: str
    target: float | str | None
    probability: float | str
    budget: float | None
    hold: str | Iterable[str] | Mapping[str, float | str | None]
    method: str


@dataclass(frozen=True)
class Request:
    """What was wanted, checked.

    `held` has the limits that were asked for on other top events. `kept` has the targets of all the rest: one that is
    met stays so, and one that is not gets no worse. `searched` names the goal's top events, which are not timed.
    The search goes by the figures `at_usual_spread` of the errors whose independence is untested, if that is set.
    """

    top: str
    target: float | None
    held: Mapping[str, float]
    kept: Mapping[str, float]
    searched: Sequence[str]
    gates: Sequence[Gate]
    goal: Goal
    method: str
    at_usual_spread: bool = False

    @property
    def limits(self) -> dict[str, float | None]:
        """The limit of the top event, and then of each that is held or kept."""
        return {self.top: self.target, **self.held, **self.kept}

    def among(self, gates: Sequence[Gate]) -> Self:
        """Return the request with only these candidates."""
        return replace(self, gates=gates, goal=replace(self.goal, costs=np.array([gate.cost for gate in gates])))

    def gates_in(self, placement: np.ndarray) -> list[Gate]:
        return [gate for gate, is_placed in zip(self.gates, placement, strict=True) if is_placed]


def read_request(study: Study, checks: Mapping[str, object] | PathLike, wanted: Wanted) -> Request:
    study.require_exact(wanted.top, "gate placement")
    with needed_for("Gate placement"):  # It holds every target, and weighs the outcomes.
        compiled(study.model)
    if isinstance(checks, str | os.PathLike):
        gates = read_gates(study.model, read_document(checks), str(checks))
    else:
        gates = read_gates(study.model, checks)
    target = target_of(study, wanted.top, wanted.target)
    if target is None and wanted.budget is None:
        raise ChainRiskError(f"{wanted.top} has no target. Give `target`, or a `budget` to do the best within.")
    held = _read_held(study, wanted)
    _check_method(wanted.method, len(gates))
    probability = options.chance(wanted.probability, "probability")
    if probability == 0:
        raise ChainRiskError("probability has to be above 0.")
    tops = study.model.top_events
    kept = {
        name: top.target for name, top in tops.items() if top.target is not None and name not in (wanted.top, *held)
    }
    limits = {wanted.top: 1.0 if target is None else target}
    limits |= {name: limit for name, limit in held.items() if not tops[name].timed}
    limits |= {name: max(aim, _present(study, name, probability)) for name, aim in kept.items() if not tops[name].timed}
    goal = Goal(
        costs=np.array([gate.cost for gate in gates]),
        limits=np.array(list(limits.values())),
        probability=probability,
        budget=None if wanted.budget is None else options.number(wanted.budget, "budget", least=0),
    )
    return Request(wanted.top, target, held, kept, list(limits), gates, goal, wanted.method)


def _present(study: Study, top: str, probability: float) -> float:
    """Return the limit that a top event keeps without any gate, with room for the error of computation."""
    quantile = np.quantile(study.chance(top).draws, probability, method="inverted_cdf")
    return min(float(quantile) * (1 + _ROUNDING + 2 * min(study.accuracy(top).relative, 1)), 1.0)


def _read_held(study: Study, wanted: Wanted) -> dict[str, float]:
    tops = study.model.top_events
    written = wanted.hold if isinstance(wanted.hold, Mapping) else dict.fromkeys(map(str, names_in(wanted.hold)))
    held = {}
    for name, given in written.items():
        if known(name, tops, "top event") == wanted.top:
            raise ChainRiskError(f"{name} is the top event that the gates are for. `hold` takes another one.")
        limit = tops[name].target if given is None else options.chance_or_tier(given, name)
        if limit is None:
            raise ChainRiskError(f"{name} has no target to hold it under. Give its limit, as in {{{name!r}: 0.1}}.")
        held[name] = limit
    return held


def _check_method(method: str, gates: int) -> None:
    if method not in METHODS:
        raise ChainRiskError(f"method is one of {listed(METHODS)}, not {method!r}.")
    if method == "exhaustive" and gates > MOST_EXHAUSTED:
        raise LimitError(f"An exhaustive search takes {MOST_EXHAUSTED} checks times places at most, not {gates}.")
