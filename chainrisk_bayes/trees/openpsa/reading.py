"""Reading fault trees from the Open-PSA Model Exchange Format."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from chainrisk_bayes.errors import LimitError, ModelError, listed, suggest
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.source_names import by_source_name
from chainrisk_bayes.trees.description import ALARM_NOTE, OPERATORS, BasicEvent, Gate, HouseEvent, Tree
from chainrisk_bayes.trees.expressions import Value, compute, operator_of, parameters_in
from chainrisk_bayes.trees.functions import Numbers
from chainrisk_bayes.trees.ids import ID_ATTRIBUTE
from chainrisk_bayes.trees.openpsa.common_cause import (
    MODELS,
    MOST_SUBSETS,
    MOST_SUBSETS_IN_ALL,
    factor_levels,
    subset_chances,
    subset_sizes,
)
from chainrisk_bayes.trees.openpsa.definitions import Definition, Definitions
from chainrisk_bayes.trees.openpsa.documents import MOST_DEPTH, Documents, Element, tag_of
from chainrisk_bayes.trees.openpsa.units import CONVERTED_UNIT, Converter, UnitProblem
from chainrisk_bayes.trees.openpsa.values import TRUTHS, Values
from chainrisk_bayes.trees.times import MISSION_TIME, UNITS, mission_in_words
from chainrisk_bayes.wording import counted

_REFERENCES = ("gate", "basic-event", "house-event", "event")
_INPUTS = {"not": 1, "imply": 2}


def read_tree(paths: Sequence[PathLike], mission_time: float | None = None) -> Tree:
    """Return the model in one or more files. Its top events are the gates that no other gate uses."""
    if not paths:
        raise ModelError("No Open-PSA file was named.")
    if mission_time is not None and not (isinstance(mission_time, int | float) and 0 <= mission_time < math.inf):
        raise ModelError(f"mission_time={mission_time!r} is no number of hours.")
    return _Reader(Definitions(Documents(paths)), mission_time).tree(Path(paths[0]))


class _CommonCause(NamedTuple):
    group: Definition
    model: str
    factors: list[Value]


class _Reader:
    def __init__(self, definitions: Definitions, mission_time: float | None) -> None:
        self.definitions = definitions
        self.complain = definitions.complain
        self.children = definitions.documents.children
        self.values = Values(definitions, mission_time)
        self.is_mission_given = mission_time is not None
        self.gates: dict[str, Gate] = {}
        self.events: dict[str, BasicEvent] = {}
        self.houses: dict[str, HouseEvent] = {}
        self.places: dict[str, Element] = {d.name: d.element for d in definitions.all if d.kind != "parameter"}
        self.common_causes: list[_CommonCause] = []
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
        units = self._convert(parameters) if self.values.has_units else {}
        definitions.finish()
        self._check_chances(self.values.checked(parameters))
        definitions.finish()
        used = {name for gate in self.gates.values() for name in gate.inputs}
        tops = tuple(d.name for d in definitions.all if d.kind == "gate" and d.name not in used)
        if not tops:
            raise ModelError(f"{path} defines no gate. If another file has the gates, load both.")
        return Tree(
            definitions.trees[0] if len(set(definitions.trees)) == 1 else path.stem,
            tops,
            {name: self.gates[name] for name in order},
            self.events,
            self.houses,
            parameters,
            sources=by_source_name(definitions.documents.digests),
            notes=tuple(self._notes(used, parameters)),
            units=self._converted_units() | units,
            stated_ids=self._stated_ids(),
        )

    def _convert(self, parameters: dict[str, Value]) -> dict[str, str]:
        """Write the conversions of units into all expressions, and return the parameters' units."""
        converter = Converter(self.values.units)

        def converted(convert: Callable[[Value], Value], value: Value, name: str, element: Element) -> Value:
            try:
                return convert(value)
            except UnitProblem as problem:
                self.complain(element, f"{name} {problem}")
                return 0.0

        for name, value in parameters.items():
            parameters[name] = converted(partial(converter.parameter, name), value, name, self.values.places[name])
        for name, event in self.events.items():
            self.events[name] = replace(
                event, chance=converted(converter.chance, event.chance, name, self.places[name])
            )
        for group, _, factors in self.common_causes:
            factors[:] = [converted(converter.chance, factor, group.name, group.element) for factor in factors]
        return converter.units()

    def _converted_units(self) -> dict[str, str]:
        """Return the units of an export's parameters, whose conversions are already in its expressions."""
        elements = {d.name: d.element for d in self.definitions.all if d.kind == "parameter"}
        stated = {name: self._remarks(element)[1].get(CONVERTED_UNIT, "") for name, element in elements.items()}
        return {name: unit for name, unit in stated.items() if unit in UNITS}

    def _stated_ids(self) -> dict[str, str]:
        elements = {d.name: d.element for d in self.definitions.all if d.kind in _REFERENCES and not d.in_group}
        stated = {name: self._remarks(element)[1].get(ID_ATTRIBUTE) for name, element in elements.items()}
        return {name: word for name, word in stated.items() if word}

    def _notes(self, used: set[str], parameters: Mapping[str, Value]) -> Iterator[str]:
        for root in self.definitions.documents.roots:
            _, attributes = self._remarks(root)
            yield from (text for text in attributes.values() if text.startswith(ALARM_NOTE))
        unused = [name for name in self.events if name not in used]
        if unused:
            yield f"These basic events are under no gate: {listed(unused)}."
        hours = parameters.get(MISSION_TIME)
        if isinstance(hours, float) and not self.is_mission_given:
            yield mission_in_words(hours)
        if any(operator_of(value) == "histogram" for value in parameters.values()):
            yield "The values of a histogram's bins are read as their weights, as SCRAM reads them."

    def _check_chances(self, known: Mapping[str, Numbers]) -> None:
        def is_chance(value: Value, element: Element, what: str) -> bool:
            chance = float(compute(value, known))
            if not 0 <= chance <= 1 and all(math.isfinite(known[name]) for name in parameters_in(value)):
                self.complain(element, f"{what} is {chance:g}, which is no chance between 0 and 1.")
            return 0 <= chance <= 1

        for group, model, factors in self.common_causes:
            valid = [is_chance(factor, group.element, f"a factor of {group.name}") for factor in factors]
            total = sum(float(compute(factor, known)) for factor in factors)
            if model == "phi-factor" and all(valid) and abs(total - 1) > 1e-4:
                self.complain(group.element, f"the phi factors of {group.name} add up to {total:g}, not to 1.")
        for name, event in self.events.items():
            is_chance(event.chance, self.places[name], f"the probability of {name}")

    def _remarks(self, element: Element) -> tuple[str, dict[str, str]]:
        """Return an element's label, with any description, and its attributes."""
        label = ""
        attributes: dict[str, str] = {}
        if len(element) < 2:
            return label, attributes
        for child in self.children(element, remarks=True):
            if tag_of(child) == "label":
                label = " ".join("".join(child.itertext()).split())
            elif tag_of(child) == "attributes":
                attributes = {entry.get("name"): entry.get("value", "") for entry in child}
        return ": ".join(filter(None, (label, attributes.get("description")))), attributes

    def _event(self, definition: Definition) -> None:
        name = definition.name
        label, attributes = self._remarks(definition.element)
        chance = self.values.only(definition.element, definition)
        undeveloped = attributes.get("flavor") == "undeveloped"
        role = "hit" if attributes.get("follows") == "common-cause" else "initiator"
        self.events[name] = BasicEvent(name, chance, label, role, item=name, undeveloped=undeveloped)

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
        label, _ = self._remarks(definition.element)
        self._formula(inside[0], definition, definition.name, label, itertools.count(1), 0)

    def _formula(
        self, element: Element, owner: Definition, name: str, label: str, numbers: Iterator[int], depth: int
    ) -> None:
        """Add the gate `name`. A lone reference makes a gate with one input. `numbers` name the nested formulas."""
        operator = tag_of(element)
        inside = list(self.children(element))
        if operator in (*_REFERENCES, "constant"):
            operator = "or"
            inside = [element]
        if operator not in OPERATORS:
            self.complain(
                element, f"<{operator}> is no supported formula. {suggest(operator, OPERATORS + _REFERENCES)}"
            )
            return
        if depth > MOST_DEPTH:
            self.complain(element, f"formulas may nest {MOST_DEPTH} deep. Give a part of it a gate's name.")
            return
        inputs = list(self._inputs(inside, owner, numbers, depth))
        if len(inside) != _INPUTS.get(operator, max(len(inside), 1)):
            wanted = counted(_INPUTS[operator], "input") if operator in _INPUTS else "1 or more inputs"
            self.complain(element, f"<{operator}> in {owner.name} takes {wanted}, and has {len(inside)}.")
        if operator in ("and", "or", "nand", "nor"):
            inputs = list(dict.fromkeys(inputs))
        elif len(set(inputs)) < len(inputs):
            self.complain(element, f"<{operator}> in {owner.name} has the same input twice.")
        k = self._bound(element, "min", 0, len(inside)) if operator in ("atleast", "cardinality") else 0
        most = self._bound(element, "max", k, len(inside)) if operator == "cardinality" else 0
        self.gates[name] = Gate(name, operator, tuple(inputs), k, most, label, nested=depth > 0)

    def _inputs(self, inside: list[Element], owner: Definition, numbers: Iterator[int], depth: int) -> Iterator[str]:
        """Yield the name of each input of a formula, adding those that are written in place."""
        for child in inside:
            if tag_of(child) in _REFERENCES:
                definition = self.definitions.find(child, owner.scope)
                if definition:
                    yield definition.name
                continue
            name = self._free(f"{owner.name}/{next(numbers)}", child)
            if tag_of(child) == "constant":
                self.houses[name] = HouseEvent(name, self._truth(child))
            else:
                self._formula(child, owner, name, "", numbers, depth + 1)
            yield name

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
        members = self.definitions.members[group.name]
        model = group.element.get("model", "")
        parts = self._group_parts(group)
        if model not in MODELS:
            self.complain(group.element, f"{model!r} is no common-cause model. {suggest(model, MODELS)}")
            return
        if len(members) < 2 or len(parts["distribution"]) != 1 or not parts["factor"]:
            self.complain(group.element, f"{group.name} needs two or more members, one distribution, and factors.")
            return
        factors = self._factors(group, model, len(members), parts["factor"])
        if factors is None:
            return
        total = self.values.only(parts["distribution"][0], group)
        self.common_causes.append(_CommonCause(group, model, factors))
        if self._admit_subsets(group, len(members), subset_sizes(model, len(members), len(factors))):
            self._add_subsets(group, subset_chances(model, len(members), total, factors))

    def _group_parts(self, group: Definition) -> dict[str, list[Element]]:
        parts: dict[str, list[Element]] = {"members": [], "distribution": [], "factor": []}
        for part in self.children(group.element, unwrap="factors"):
            tag = tag_of(part)
            if tag in parts:
                parts[tag].append(part)
            else:
                self.complain(part, f"<{tag}> is not supported here. {suggest(tag, parts)}")
        return parts

    def _admit_subsets(self, group: Definition, members: int, sizes: Sequence[int]) -> bool:
        """Count a group's subsets towards the limits, and return whether they may be added."""
        subsets = 0
        for size in sizes:
            subsets += math.comb(members, size)
            if subsets > MOST_SUBSETS:
                self.complain(group.element, f"{group.name} makes over {MOST_SUBSETS:,} events. Use fewer factors.")
                return False
        self.subsets += subsets
        if self.subsets > MOST_SUBSETS_IN_ALL:
            where = self.definitions.documents.where(group.element)
            raise LimitError(
                f"{where}: all common-cause groups may make {MOST_SUBSETS_IN_ALL:,} events. Use fewer factors."
            )
        return True

    def _add_subsets(self, group: Definition, chances: Mapping[int, Value]) -> None:
        holding: dict[str, list[str]] = {member.name: [] for member in self.definitions.members[group.name]}
        for size, chance in chances.items():
            for subset in itertools.combinations(holding, size):
                name = self._free(f"[{' '.join(subset)}]", group.element)
                label = f"common cause of {listed(subset)}" if size > 1 else f"{subset[0]} fails on its own"
                self.events[name] = BasicEvent(name, chance, label, item=name)
                for member in subset:
                    holding[member].append(name)
        self.gates |= {
            member: Gate(member, "or", tuple(events), label=f"{member} fails") for member, events in holding.items()
        }

    def _factors(self, group: Definition, model: str, members: int, written: list[Element]) -> list[Value] | None:
        """Return the factors by rising level. One that states no level follows the one before it."""
        levels = factor_levels(model, members)
        by_level = {}
        level = levels[0] - 1
        for element in written:
            if "level" in element.attrib and model != "beta-factor":
                level = self._bound(element, "level", levels[0], levels[-1])
            else:
                level += 1
            by_level[level] = self.values.only(element, group, name=f"{group.name}.factor[{level}]")
        if sorted(by_level) == list(levels[: len(written)]) and len(by_level) == len(written):
            return [by_level[level] for level in sorted(by_level)]
        wanted = f"one factor for each level from {levels[0]} on, up to {levels[-1]} at most"
        self.complain(group.element, f"the {model} group {group.name} needs {wanted}. It has {len(written)}.")
        return None
