"""Writing a fault tree as Open-PSA, in the part of the format that SCRAM also reads."""

import itertools
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence

from lxml import etree

from chainrisk_bayes.files import PathLike, expanded, sha256_of
from chainrisk_bayes.guard.inputs import Input
from chainrisk_bayes.guard.outputs import Content, Output
from chainrisk_bayes.trees.description import Gate, Tree
from chainrisk_bayes.trees.expressions import Expression, Value, call, complement
from chainrisk_bayes.trees.ids import ID_ATTRIBUTE
from chainrisk_bayes.trees.openpsa.documents import Element
from chainrisk_bayes.trees.openpsa.domains import within_domains
from chainrisk_bayes.trees.openpsa.units import CONVERTED_UNIT
from chainrisk_bayes.trees.priors import conditional_name
from chainrisk_bayes.trees.times import HOURS_IN_A_YEAR, MISSION_TIME

_SAFE = re.compile(r"[A-Za-z_]\w*(-\w+)*", re.ASCII)
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
TREE_FILE = Content("fault tree", (".xml",))
_LONGEST_NAME = 60


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """Return names that the format allows, distinct in any letter case. One that is allowed stays as it is."""
    names = list(names)
    safe = {name: name for name in names if _SAFE.fullmatch(name)}
    uses = dict.fromkeys((name.lower() for name in safe), 1)
    for name in names:
        if name in safe:
            continue
        stem = _stem(name)
        candidate = stem
        while candidate.lower() in uses:
            uses[stem.lower()] += 1
            candidate = f"{stem}_{uses[stem.lower()]}"
        safe[name] = candidate
        uses[candidate.lower()] = 1
    return safe


def _stem(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", plain))[:_LONGEST_NAME]
    return stem if stem[:1].isalpha() else f"e_{stem}"


def write_tree(tree: Tree, path: PathLike, overwrite: bool) -> None:
    document = etree.tostring(
        _Writer(within_domains(tree)).document(), pretty_print=True, xml_declaration=True, encoding="utf-8"
    )
    file = expanded(path)
    digest = sha256_of(file)
    digests = list(tree.sources.values())
    is_source = digest in digests
    # The whole tree may replace its first file. In place of an included one, it would break the model.
    inputs = [Input(file, revisable=digest == digests[0])] if is_source else []
    output = Output(path, TREE_FILE, inputs, overwrite)
    if not (is_source and output.ending in TREE_FILE.endings and output.holds(document)):
        output.write(document)


class _Writer:
    """The format has no exclusive events. A later level is a gate: no earlier level, and its own conditional event."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        # The basic event that is written for each of the tree's. The last level of a choice needs none.
        self.written = {name: name for name, event in tree.events.items() if not event.choice}
        for levels in tree.choices.values():
            for position, level in enumerate(levels[:-1]):
                self.written[level] = conditional_name(level) if position else level
        self.basic = set(self.written.values())
        every_name = [*tree.tops, *tree.events, *tree.houses, *tree.gates, *self.written.values()]
        self.names = safe_names(dict.fromkeys(every_name))
        self.parameters = safe_names(tree.parameters)
        self.ids = {**tree.ids, **{written: tree.ids[name] for name, written in self.written.items()}}

    def document(self) -> Element:
        tree = self.tree
        root = etree.Element("opsa-mef")
        alarms = {f"alarm-{number}": text for number, text in enumerate(tree.alarm_notes, 1)}
        self._remark(root, " ".join(tree.notes), alarms)
        logic = self._define(root, "fault-tree", tree.name, safe_names([tree.name])[tree.name])
        used = tree.below(tree.tops)
        for name, gate in reversed(list(tree.gates.items())):
            if name in used:
                self._formula(self._define(logic, "gate", name, self.names[name], gate.label), gate)
        earlier_levels = self._later_levels(logic, used)
        data = etree.SubElement(root, "model-data")
        self._events(data, used | earlier_levels)
        self._parameters(data)
        return root

    def _later_levels(self, logic: Element, used: set[str]) -> set[str]:
        """Write the gate of each later level that is used, and return the levels that those refer to."""
        referred: set[str] = set()
        for levels in self.tree.choices.values():
            for position, level in enumerate(levels):
                if position and level in used:
                    earlier = levels[:position]
                    definition = self._define(logic, "gate", level, self.names[level], self.tree.events[level].label)
                    self._level(definition, [self.written[name] for name in earlier], self.written.get(level))
                    referred.update(earlier)
        return referred

    def _events(self, data: Element, used: set[str]) -> None:
        for name, event in self.tree.events.items():
            if name in self.written and name in used:
                written = self.written[name]
                attributes = {"flavor": "undeveloped"} if event.undeveloped else {}
                if event.role == "hit":
                    attributes["follows"] = "common-cause"
                definition = self._define(data, "basic-event", written, self.names[written], event.label, attributes)
                self._value(definition, event.chance)
        for name, house in self.tree.houses.items():
            definition = self._define(data, "house-event", name, self.names[name], house.label)
            etree.SubElement(definition, "constant", value=str(house.state).lower())

    def _parameters(self, data: Element) -> None:
        for name, value in self.tree.parameters.items():
            if not self._is_usual_mission(name):
                attributes = {CONVERTED_UNIT: self.tree.units[name]} if name in self.tree.units else {}
                self._value(self._define(data, "parameter", name, self.parameters[name], attributes=attributes), value)

    def _is_usual_mission(self, name: str) -> bool:
        """A file cannot set a reader's mission time, so any other than the default is written as a parameter."""
        return name == MISSION_TIME and self.tree.parameters[name] == HOURS_IN_A_YEAR

    def _define(
        self,
        parent: Element,
        kind: str,
        name: str,
        safe: str,
        label: str = "",
        attributes: dict[str, str] | None = None,
    ) -> Element:
        element = etree.SubElement(parent, f"define-{kind}", name=safe)
        attributes = dict(attributes or {})
        if kind in ("gate", "basic-event", "house-event") and self.ids[name] != safe:
            attributes[ID_ATTRIBUTE] = self.ids[name]
        if safe != name and label:
            attributes["description"] = label
        self._remark(element, label if safe == name else name, attributes)
        return element

    @staticmethod
    def _remark(element: Element, label: str, attributes: dict[str, str]) -> None:
        if label.strip():
            etree.SubElement(element, "label").text = _NOT_XML.sub(" ", label)
        if attributes:
            holder = etree.SubElement(element, "attributes")
            for key, text in attributes.items():
                etree.SubElement(holder, "attribute", name=key, value=_NOT_XML.sub(" ", text))

    def _refer(self, parent: Element, names: Iterable[str]) -> None:
        for name in names:
            if name in self.basic:
                kind = "basic-event"
            elif name in self.tree.houses:
                kind = "house-event"
            else:
                kind = "gate"
            etree.SubElement(parent, kind, name=self.names[name])

    def _level(self, parent: Element, earlier: Sequence[str], own: str | None) -> None:
        holder = etree.SubElement(parent, "and") if own or len(earlier) > 1 else parent
        for name in earlier:
            self._connect(holder, "not", [name])
        if own:
            self._refer(holder, [own])

    def _connect(self, parent: Element, operator: str, inputs: Iterable[str], **attributes: str) -> None:
        self._refer(etree.SubElement(parent, operator, **attributes), inputs)

    def _at_least(self, parent: Element, k: int, inputs: Sequence[str]) -> None:
        if not 0 < k <= len(inputs):
            etree.SubElement(parent, "constant", value=str(k < 1).lower())
        elif len(inputs) == 1:
            self._refer(parent, inputs)
        elif k == 1:
            self._connect(parent, "or", inputs)
        elif k == len(inputs):
            self._connect(parent, "and", inputs)
        else:
            self._connect(parent, "atleast", inputs, min=str(k))

    def _formula(self, parent: Element, gate: Gate) -> None:
        inputs = gate.inputs
        match gate.operator:
            case "and":
                self._at_least(parent, len(inputs), inputs)
            case "or":
                self._at_least(parent, 1, inputs)
            case "cardinality" if gate.most < len(inputs):
                if gate.k:
                    parent = etree.SubElement(parent, "and")
                    self._at_least(parent, gate.k, inputs)
                self._at_least(etree.SubElement(parent, "not"), gate.most + 1, inputs)
            case "atleast" | "cardinality":
                self._at_least(parent, gate.k, inputs)
            case "nand" | "nor" if len(inputs) > 1:
                self._connect(parent, gate.operator, inputs)
            case "not" | "nand" | "nor":
                self._connect(parent, "not", inputs)
            case "xor" | "iff" if gate.operator == "xor" or len(inputs) % 2:
                self._parity(parent, inputs)
            case "iff":
                self._parity(etree.SubElement(parent, "not"), inputs)
            case "imply":
                premise, conclusion = inputs
                either = etree.SubElement(parent, "or")
                self._connect(either, "not", [premise])
                self._refer(either, [conclusion])
            case _:
                raise NotImplementedError(f"The gate {gate.operator!r} cannot be written.")

    def _parity(self, parent: Element, inputs: Sequence[str]) -> None:
        if len(inputs) == 1:
            self._refer(parent, inputs)
        else:
            pair = etree.SubElement(parent, "xor")
            half = len(inputs) // 2
            self._parity(pair, inputs[:half])
            self._parity(pair, inputs[half:])

    def _value(self, parent: Element, value: Value) -> None:
        if isinstance(value, float):
            etree.SubElement(parent, "float", value=repr(float(value) if abs(value) >= sys.float_info.min else 0.0))
        elif isinstance(value, str) and self._is_usual_mission(value):
            etree.SubElement(parent, MISSION_TIME)
        elif isinstance(value, str):
            etree.SubElement(parent, "parameter", name=self.parameters[value])
        elif value.operator == "logistic":
            self._value(parent, _logistic(*value.arguments))
        else:
            self._arguments(etree.SubElement(parent, value.operator), value)

    def _arguments(self, element: Element, expression: Expression) -> None:
        arguments = expression.arguments
        if expression.operator == "histogram":
            self._value(element, arguments[0])
            self._pairs(element, "bin", arguments[1:])
        elif expression.operator == "switch":
            self._pairs(element, "case", arguments[:-1])
            self._value(element, arguments[-1])
        else:
            for argument in arguments:
                self._value(element, argument)

    def _pairs(self, parent: Element, tag: str, values: Sequence[Value]) -> None:
        for pair in itertools.batched(values, 2):
            holder = etree.SubElement(parent, tag)
            for value in pair:
                self._value(holder, value)


def _logistic(base: Value, shift: Value) -> Value:
    """Spell it so that a reader which checks ranges by interval arithmetic finds it between 0 and 1."""
    against = call("mul", call("div", complement(base), call("max", base, 1e-300)), call("exp", call("neg", shift)))
    return call("div", 1.0, call("add", 1.0, against))
