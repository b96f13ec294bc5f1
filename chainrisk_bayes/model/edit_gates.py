"""Candidate checks for gate placement, and the pipeline with some of them in place."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from chainrisk_bayes.errors import LimitError, ModelError
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.checker import Checker, plain
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.edits import Document, check_place, editable, names_in, splice, tidied
from chainrisk_bayes.model.forms import FormReader
from chainrisk_bayes.model.nodes import read_keys

MOST_GATES = 600
_NODE_KEYS = ("detect", "false_alarm", "recover", "on_flag", "cost", "latency", "note")
_KEYS = (*_NODE_KEYS, "after", "blinded_by", "attempts")


@dataclass(frozen=True, eq=False)
class Gate:
    """One candidate check at one place. All gates of a check share its parameters, as a component."""

    check: str
    after: str
    cost: float
    keys: Mapping[str, Any]
    blinded_by: tuple[str, ...]
    attempts: int | None

    @property
    def name(self) -> str:
        return f"{self.check} after {self.after}"


def read_gates(model: Model, written: Any, source: str = "") -> list[Gate]:
    """Return every way to place the candidate checks, in running order, or report all their mistakes together."""
    check, document = Checker(source), plain(written)
    if isinstance(document, dict) and list(document) == ["checks"]:
        document = document["checks"]
    candidates = check.mapping(document, ("checks",))
    if not candidates and not check.problems:
        check.fail(("checks",), "give at least one, such as `review: {detect: 0.8, cost: 2}`.")
    named = model.document.get("parameters") or {}
    forms = FormReader(check, {name: model.levels(name) for name in model.contexts}, model.latents, named)
    taken = {*model.nodes, *model.contexts, *model.latents, *model.top_events, *named}
    taken |= set(model.document.get("components") or ())
    steps = [name for name, node in model.nodes.items() if node.kind in ("stage", "redundant", "voter")]
    gates = []
    for name, entry in candidates.items():
        place = ("checks", check.name(name, ("checks", name)))
        keys = check.mapping(entry, place, _KEYS, ["detect"])
        own = {"cost": 1} | {key: keys[key] for key in _NODE_KEYS if key in keys}
        cost = read_keys(forms, own, place, name)["cost"]
        shocks = [
            check.reference(s, (*place, "blinded_by"), model.shocks, "shock") for s in names_in(keys.get("blinded_by"))
        ]
        attempts = (
            check.whole(keys["attempts"], (*place, "attempts"), 1, limits.ATTEMPTS) if "attempts" in keys else None
        )
        places = [
            check.reference(n, (*place, "after"), model.nodes, "node") for n in names_in(keys.get("after", steps))
        ]
        if not places:
            check.fail((*place, "after"), "there is no step to put it after. Name at least one.")
        for after in dict.fromkeys(filter(None, places)):
            try:
                gates.append(Gate(name, check_place(model, after), cost, own, tuple(filter(None, shocks)), attempts))
            except ModelError as error:
                check.fail((*place, "after"), str(error))
        for clash in taken.intersection([name, *(f"{name} after {after}" for after in places)]):
            check.fail(place, f"{clash!r} is a name in the model already. Give the candidate another.")
        if len(gates) > MOST_GATES:
            raise LimitError(f"Checks times places may come to {MOST_GATES}. Narrow them with `after`.")
    check.raise_problems()
    position = {name: i for i, name in enumerate(model.nodes)}
    return sorted(gates, key=lambda gate: (position[gate.after], gate.cost, gate.check))


def with_gates(model: Model, gates: Iterable[Gate]) -> Document:
    """Return the document with these gates. Those at one place follow one another, the cheapest first."""
    document = editable(model)
    last: dict[str, str] = {}
    for gate in gates:
        document["components"] = (document.get("components") or {}) | {gate.check: {"kind": "check", **gate.keys}}
        splice(document, last.get(gate.after, gate.after), gate.name, {"component": gate.check})
        last[gate.after] = gate.name
        if gate.attempts:
            document["edges"].append({"from": gate.name, "to": gate.after, "attempts": gate.attempts})
        for shock in gate.blinded_by:
            if gate.check not in (affects := document["shocks"][shock]["affects"]):
                affects.append(gate.check)
    return tidied(document)
