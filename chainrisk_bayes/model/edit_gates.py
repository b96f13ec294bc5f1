"""Candidate checks for gate placement, and the pipeline with some of them in place."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from chainrisk_bayes.errors import LimitError, ModelError
from chainrisk_bayes.model.checker import Checker, Document, Place, plain, shown
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.drafts import Draft
from chainrisk_bayes.model.edits import check_place
from chainrisk_bayes.model.forms import FormReader
from chainrisk_bayes.model.grammar import ATTEMPTS
from chainrisk_bayes.model.names import names_in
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
    keys: Mapping[str, object]
    blinded_by: tuple[str, ...]
    attempts: int | None

    @property
    def name(self) -> str:
        return _gate_name(self.check, self.after)


def _gate_name(check: str, after: str) -> str:
    return f"{check} after {after}"


def read_gates(model: Model, written: object, source: str = "") -> list[Gate]:
    """Return every way to place the candidate checks, in running order, or report all their mistakes together."""
    check = Checker(source)
    document = plain(written)
    if isinstance(document, dict) and list(document) == ["checks"]:
        document = document["checks"]
    if not (document and isinstance(document, dict)):
        wanted = "a mapping of at least one name to a check's keys, such as {'review': {'detect': 0.8, 'cost': 2}}"
        check.fail(("checks",), f"expected {wanted}, found {shown(document)}.")
        check.raise_problems()
    candidates = check.mapping(document, ("checks",))
    named = model.document.get("parameters") or {}
    components = model.document.get("components") or {}
    levels = {name: model.levels(name) for name in model.contexts}
    forms = FormReader(check, levels, model.latents, model.covariates, named)
    taken = {*model.nodes, *model.contexts, *model.latents, *model.covariates, *model.top_events, *named, *components}
    gates = []
    for name, entry in candidates.items():
        gates += _read_candidate(forms, model, name, entry, taken)
        if len(gates) > MOST_GATES:
            raise LimitError(f"Checks times places may come to {MOST_GATES}. Narrow them with `after`.")
    check.raise_problems()
    position = {name: i for i, name in enumerate(model.nodes)}
    return sorted(gates, key=lambda gate: (position[gate.after], gate.cost, gate.check))


def _read_candidate(forms: FormReader, model: Model, name: str, written: object, taken: Collection[str]) -> list[Gate]:
    """Return one candidate check at each of its places."""
    check = forms.check
    place = ("checks", name)
    check.name(name, place)
    keys = check.mapping(written, place, _KEYS, ["detect"])
    node_keys = {"cost": 1} | {key: keys[key] for key in _NODE_KEYS if key in keys}
    cost = read_keys(forms, node_keys, place, name)["cost"]
    shocks = _known_names(check, names_in(keys.get("blinded_by")), (*place, "blinded_by"), model.shocks, "shock")
    attempts = ATTEMPTS.read(check, keys["attempts"], (*place, "attempts")) if "attempts" in keys else None

    asked = names_in(keys["after"]) if "after" in keys else _usual_places(model)
    steps = _known_names(check, asked, (*place, "after"), model.nodes, "node")
    if not asked:
        check.fail((*place, "after"), "there is no step to put it after. Name at least one.")
    gates = []
    for step in dict.fromkeys(steps):
        try:
            gates.append(Gate(name, check_place(model, step), cost, node_keys, shocks, attempts))
        except ModelError as error:
            check.fail((*place, "after"), str(error))
    for new_name in [name, *(_gate_name(name, step) for step in steps)]:
        if new_name in taken:
            check.fail(place, f"{new_name!r} is a name in the model already. Give the candidate another.")
    return gates


def _usual_places(model: Model) -> list[str]:
    return [name for name, node in model.nodes.items() if node.has_defects and not (node.traits.routes or node.agent)]


def _known_names(
    check: Checker, written: Iterable[object], place: Place, known: Collection[str], what: str
) -> tuple[str, ...]:
    names = [check.reference(name, place, known, what) for name in written]
    return tuple(name for name in names if name)


def with_gates(model: Model, gates: Iterable[Gate]) -> Document:
    """Return the document with these gates. Those at one place follow one another, the cheapest first."""
    draft = Draft(model)
    last_at: dict[str, str] = {}
    for gate in gates:
        draft.add_entry("components", gate.check, {"kind": "check", **gate.keys})
        draft.splice(last_at.get(gate.after, gate.after), gate.name, {"component": gate.check})
        last_at[gate.after] = gate.name
        if gate.attempts:
            draft.add_edge(gate.name, gate.after, attempts=gate.attempts)
        for shock in gate.blinded_by:
            affects = draft.shocks[shock]["affects"]
            if gate.check not in affects:
                affects.append(gate.check)
    return draft.finished()
