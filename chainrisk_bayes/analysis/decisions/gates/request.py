"""Reads what the user asked of a placement: the candidate checks, the limits, and how to search."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.analysis.decisions import options
from chainrisk_bayes.analysis.decisions.gates.goal import Goal
from chainrisk_bayes.analysis.decisions.gates.search import MOST_EXHAUSTED
from chainrisk_bayes.analysis.decisions.judging import require_exact, target_of
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.model.edit_gates import Gate, read_gates
from chainrisk_bayes.model.files import read_document
from chainrisk_bayes.model.names import known, names_in
from chainrisk_bayes.study.study import Study

METHODS = ("auto", "exhaustive", "beam")
_JOB = "gate placement"


@dataclass(frozen=True)
class Wanted:
    """What the user asked of a placement, as it was given."""

    top: str
    target: float | str | None
    probability: float
    budget: float | None
    hold: str | Iterable[str] | Mapping[str, float | str | None]
    method: str


@dataclass(frozen=True)
class Request:
    """What was wanted, checked. `held` has the limit of each other top event that is to stay within one."""

    top: str
    target: float | None
    held: Mapping[str, float]
    gates: Sequence[Gate]
    goal: Goal
    method: str

    @property
    def limits(self) -> dict[str, float | None]:
        """The limit of the top event, and then of each that is held."""
        return {self.top: self.target, **self.held}

    def gates_in(self, placement: np.ndarray) -> list[Gate]:
        return [gate for gate, is_placed in zip(self.gates, placement, strict=True) if is_placed]


def read_request(study: Study, checks: Mapping[str, object] | PathLike, wanted: Wanted) -> Request:
    require_exact(study, wanted.top, _JOB)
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
    goal = Goal(
        costs=np.array([gate.cost for gate in gates]),
        limits=np.array([1.0 if target is None else target, *held.values()]),
        probability=probability,
        budget=None if wanted.budget is None else options.number(wanted.budget, "budget", least=0),
    )
    return Request(wanted.top, target, held, gates, goal, wanted.method)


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
        require_exact(study, name, _JOB)
        held[name] = limit
    return held


def _check_method(method: str, gates: int) -> None:
    if method not in METHODS:
        raise ChainRiskError(f"method is one of {listed(METHODS)}, not {method!r}.")
    if method == "exhaustive" and gates > MOST_EXHAUSTED:
        raise LimitError(f"An exhaustive search takes {MOST_EXHAUSTED} checks times places at most, not {gates}.")
