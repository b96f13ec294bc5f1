"""Reading fault trees from the Open-PSA Model Exchange Format."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from chainrisk_bayes.errors import LimitError, ModelError, listed, suggest
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.trees.description import OPERATORS, BasicEvent, Gate, HouseEvent, Tree
from chainrisk_bayes.trees.expressions import Expression, Value, compute, names_in
from chainrisk_bayes.trees.openpsa.common_cause import (
    MODELS,
    MOST_SUBSETS,
    MOST_SUBSETS_IN_ALL,
    factor_levels,
    subset_chances,
)
from chainrisk_bayes.trees.openpsa.definitions import Definition, Definitions
from chainrisk_bayes.trees.openpsa.documents import MOST_DEPTH, Documents, Element, tag_of
from chainrisk_bayes.trees.openpsa.values import MISSION_TIME, TRUTHS, Values

HOURS_IN_A_YEAR = 8760.0
_REFERENCES = ("gate", "basic-event", "house-event", "event")
_INPUTS = {"not": 1, "iff": 2, "imply": 2}


def read_tree(paths: Sequence[PathLike], mission_time: float = HOURS_IN_A_YEAR) -> Tree:
    """Return the model in one or more files. Its top events are the gates that no other gate uses."""
    if not paths:
        raise ModelError("No Open-PSA file was named.")
    if not isinstance(mission_time, int | float) or not 0 <= mission_time < math.inf:
        raise ModelError(f"mission_time={mission_time!r} is no number of hours.")
    return _Reader(Definitions(Documents(paths)), mission_time).tree(Path(paths[0]))


class _Reader:
    def __init__(self, definitions: Definitions, mission_time: float) -> None:
        self.definitions, self.complain = definitions, definitions.complain
        self.children = definitions.documents.children
        self.values = Values(definitions, mission_time)
        self.gates: dict[str, Gate] = {}
        self.events: dict[str, BasicEvent] = {}
        self.houses: dict[str, HouseEvent] = {}
        self.places: dict[str, Element] = {d.name: d.element for d in definitions.all if d.kind != "parameter"}
        self.factors: list[tuple[Definition, str, list[Value]]] = []
        self.subsets = 0
        read = {"gate": self._gate, "basic-event": self._event, "house-event": self._house, "group": self._group}
        for definition in definitions.all:
            if definition.kind in read and not definition.in_group:
                read[definition.kind](definition)

    def tree(self, path: Path) -> Tree:
        definitions = self.definitions
        order = definitions.in_order({name: gate.inputs for name, gate in self.gates.items()}, self.places)
        parameters = self.values.ordered()
        definitions.finish()
        self._check_chances(self.values.checked(parameters))
        definitions.finish()
        used = {name for gate in self.gates.values() for name in gate.inputs}
        tops = tuple(d.name for d in definitions.all if d.kind == "gate" and d.name not in used)
        if not tops:
            raise ModelError(f"{path} defines no gate. If another file has the gates, load both.")
        notes = []
        if unused := [name for name in self.events if name not in used]:
            notes.append(f"These basic events are under no gate: {listed(unused)}.")
        if MISSION_TIME in parameters:
            notes.append(f"The mission time is {parameters[MISSION_TIME]:g} hours.")
        if any(isinstance(value, Expression) and value.operator == "histogram" for value in parameters.values()):
            notes.append("The values of a histogram's bins are read as their weights, as SCRAM reads them.")
        name = definitions.trees[0] if len(set(definitions.trees)) == 1 else path.stem
        gates, sources = {gate: self.gates[gate] for gate in order}, definitions.documents.digests
        return Tree(name, tops, gates, self.events, self.houses, parameters, sources=sources, notes=tuple(notes))

    def _check_chances(self, known: Mapping[str, Any]) -> None:
        def is_chance(value: Value, element: Element, what: str) -> bool:
            found = float(compute(value, known))
            if not 0 <= found <= 1 and all(math.isfinite(known[name]) for name in names_in(value)):
                self.complain(element, f"{what} is {found:g}, which is no chance between 0 and 1.")
            return 0 <= found <= 1

        for group, model, factors in self.factors:
            valid = [is_chance(factor, group.element, f"a factor of {group.name}") for factor in factors]
            total = sum(float(compute(factor, known)) for factor in factors)
            if model == "phi-factor" and all(valid) and abs(total - 1) > 1e-4:
                self.complain(group.element, f"the phi factors of {group.name} add up to {total:g}, not to 1.")
        for name, event in self.events.items():
            is_chance(event.chance, self.places[name], f"the probability of {name}")

    def _remarks(self, element: Element) -> tuple[str, dict[str, str]]:
        label, attributes = "", {}
        for child in self.children(element, remarks=True) if len(element) > 1 else ():
            if tag_of(child) == "label":
                label = " ".join("".join(child.itertext()).split())
            elif tag_of(child) == "attributes":
                attributes = {entry.get("name"): entry.get("value", "") for entry in child}
        return ": ".join(filter(None, (label, attributes.get("description")))), attributes

    def _event(self, definition: Definition) -> None:
        name, (label, attributes) = definition.name, self._remarks(definition.element)
        chance, undeveloped = (
            self.values.only(definition.element, definition),
            attributes.get("flavor") == "undeveloped",
        )
        self.events[name] = BasicEvent(name, chance, label, item=name, undeveloped=undeveloped)

    def _house(self, definition: Definition) -> None:
        inside = list(self.children(definition.element))
        if len(inside) > 1 or any(tag_of(element) != "constant" for element in inside):
            self.complain(definition.element, f'the house event {definition.name} holds one <constant value="true"/>.')
        label = " ".join(definition.element.findtext("{*}label", "").split())
        self.houses[definition.name] = HouseEvent(definition.name, bool(inside) and self._truth(inside[0]), label)

    def _truth(self, element: Element) -> bool:
        text = element.get("value", "").strip()
        if text.lower() not in TRUTHS:
            self.complain(element, f"a constant is true or false, not {text!r}.")
        return TRUTHS.get(text.lower(), False)

    def _gate(self, definition: Definition) -> None:
        inside = list(self.children(definition.element))
        if len(inside) != 1:
            self.complain(definition.element, f"the gate {definition.name} needs one formula, and has {len(inside)}.")
            return
        label, numbers = self._remarks(definition.element)[0], itertools.count(1)
        self._formula(inside[0], definition, definition.name, label, numbers, 0)

    def _formula(
        self, element: Element, owner: Definition, name: str, label: str, numbers: Iterator[int], depth: int
    ) -> None:
        """Add the gate `name`. A lone reference makes a gate with one input."""
        operator, inside, inputs = tag_of(element), list(self.children(element)), []
        if operator in (*_REFERENCES, "constant"):
            operator, inside = "or", [element]
        if operator not in OPERATORS:
            self.complain(
                element, f"<{operator}> is no supported formula. {suggest(operator, OPERATORS + _REFERENCES)}"
            )
            return
        if depth > MOST_DEPTH:
            self.complain(element, f"formulas may nest {MOST_DEPTH} deep. Give a part of it a gate's name.")
            return
        for child in inside:
            if tag_of(child) in _REFERENCES:
                inputs += [found.name] if (found := self.definitions.find(child, owner.scope)) else []
                continue
            inputs.append(self._free(f"{owner.name}/{next(numbers)}", child))
            if tag_of(child) == "constant":
                self.houses[inputs[-1]] = HouseEvent(inputs[-1], self._truth(child))
            else:
                self._formula(child, owner, inputs[-1], "", numbers, depth + 1)
        if len(inside) != _INPUTS.get(operator, max(len(inside), 1)):
            wanted = _INPUTS.get(operator, "1 or more")
            self.complain(element, f"<{operator}> in {owner.name} takes {wanted} input(s), and has {len(inside)}.")
        if operator in ("and", "or", "nand", "nor"):
            inputs = list(dict.fromkeys(inputs))
        elif len(set(inputs)) < len(inputs):
            self.complain(element, f"<{operator}> in {owner.name} has the same input twice.")
        k = self._bound(element, "min", 0, len(inside)) if operator in ("atleast", "cardinality") else 0
        most = self._bound(element, "max", k, len(inside)) if operator == "cardinality" else 0
        self.gates[name] = Gate(name, operator, tuple(inputs), k, most, label, nested=depth > 0)

    def _free(self, name: str, element: Element) -> str:
        while name in self.places:
            name += "'"
        self.places[name] = element
        return name

    def _bound(self, element: Element, key: str, least: int, most: int) -> int:
        text = element.get(key, "").strip()
        if text.isdecimal() and len(text) < 10 and least <= int(text) <= most:
            return int(text)
        self.complain(element, f"<{tag_of(element)}> needs a whole number {key} from {least} to {most}, not {text!r}.")
        return least

    def _group(self, group: Definition) -> None:
        """Make each member an OR of the subsets of the group that hold it."""
        members, model = self.definitions.members[group.name], group.element.get("model", "")
        parts: dict[str, list[Element]] = {"members": [], "distribution": [], "factor": []}
        for child in self.children(group.element):
            for part in self.children(child) if tag_of(child) == "factors" else [child]:
                if tag_of(part) not in parts:
                    self.complain(part, f"<{tag_of(part)}> is not supported here. {suggest(tag_of(part), parts)}")
                parts.get(tag_of(part), []).append(part)
        if model not in MODELS:
            self.complain(group.element, f"{model!r} is no common-cause model. {suggest(model, MODELS)}")
            return
        if len(members) < 2 or len(parts["distribution"]) != 1 or not parts["factor"]:
            self.complain(group.element, f"{group.name} needs two or more members, one distribution, and factors.")
            return
        if (factors := self._factors(group, model, len(members), parts["factor"])) is None:
            return
        total = self.values.only(parts["distribution"][0], group)
        self.factors.append((group, model, factors))
        sizes = {1, len(members)} if model == "beta-factor" else range(1, len(factors) + 1 + (model == "MGL"))
        if any(count > MOST_SUBSETS for count in itertools.accumulate(math.comb(len(members), k) for k in sizes)):
            self.complain(group.element, f"{group.name} makes over {MOST_SUBSETS:,} events. Use fewer factors.")
            return
        self.subsets += sum(math.comb(len(members), k) for k in sizes)
        if self.subsets > MOST_SUBSETS_IN_ALL:
            where = self.definitions.documents.where(group.element)
            raise LimitError(
                f"{where}: all common-cause groups may make {MOST_SUBSETS_IN_ALL:,} events. Use fewer factors."
            )
        holding: dict[str, list[str]] = {member.name: [] for member in members}
        for size, chance in subset_chances(model, len(members), total, factors).items():
            for subset in itertools.combinations(holding, size):
                name = self._free(f"[{' '.join(subset)}]", group.element)
                label = f"common cause of {listed(subset)}" if size > 1 else f"{subset[0]} fails on its own"
                self.events[name] = BasicEvent(name, chance, label, item=name)
                for member in subset:
                    holding[member].append(name)
        self.gates |= {member: Gate(member, "or", tuple(events)) for member, events in holding.items()}

    def _factors(self, group: Definition, model: str, members: int, written: list[Element]) -> list[Value] | None:
        levels, found, last = factor_levels(model, members), {}, None
        for element in written:
            default = levels[0] if last is None else last + 1
            given = "level" in element.attrib and model != "beta-factor"
            last = self._bound(element, "level", levels[0], levels[-1]) if given else default
            found[last] = self.values.only(element, group, name=f"{group.name}.factor[{last}]")
        if sorted(found) == list(levels[: len(written)]) and len(found) == len(written):
            return [found[level] for level in sorted(found)]
        wanted = f"one factor for each level from {levels[0]} on, up to {levels[-1]} at most"
        self.complain(group.element, f"the {model} group {group.name} needs {wanted}. It has {len(written)}.")
        return None
