"""Writing a fault tree as Open-PSA, in the part of the format that SCRAM also reads."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from lxml import etree

from chainrisk_bayes.files import PathLike, replacing
from chainrisk_bayes.trees.description import Gate, Tree
from chainrisk_bayes.trees.expressions import Expression, Value, call, complement
from chainrisk_bayes.trees.openpsa.documents import Element

_SAFE = re.compile(r"[A-Za-z_]\w*(-\w+)*", re.ASCII)
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_LONGEST_NAME = 60


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """Return names that the format allows, distinct in any letter case. One that is allowed stays as it is."""
    names = list(names)
    found = {name: name for name in names if _SAFE.fullmatch(name)}
    taken = dict.fromkeys((name.lower() for name in found), 1)
    for name in (name for name in names if name not in found):
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", plain))[:_LONGEST_NAME]
        safe = stem = stem if stem[:1].isalpha() else f"e_{stem}"
        while safe.lower() in taken:
            taken[stem.lower()] += 1
            safe = f"{stem}_{taken[stem.lower()]}"
        found[name], taken[safe.lower()] = safe, 1
    return found


def write_tree(tree: Tree, path: PathLike) -> None:
    document = etree.tostring(_Writer(tree).root, pretty_print=True, xml_declaration=True, encoding="utf-8")
    with replacing(path) as scratch:
        scratch.write_bytes(document)


class _Writer:
    """The format has no exclusive events. A later level is a gate: no earlier level, and its own conditional event."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.root = tree, etree.Element("opsa-mef")
        draws = {
            level: level if level == levels[0] else f"{level} given no earlier level"
            for levels in tree.choices.values()
            for level in levels[:-1]
        }
        self.names = safe_names(dict.fromkeys([*tree.tops, *tree.events, *tree.houses, *tree.gates, *draws.values()]))
        self.parameters = safe_names(tree.parameters)
        if tree.notes:
            self._remark(self.root, " ".join(tree.notes), {})
        logic = self._define(self.root, "fault-tree", tree.name, safe_names([tree.name])[tree.name])
        data = etree.SubElement(self.root, "model-data")
        used = tree.below(tree.tops)
        drawn = set(used)
        self.basic = {draws.get(name, name) for name, event in tree.events.items() if name in draws or not event.choice}
        for name, gate in reversed(list(tree.gates.items())):
            if name in used:
                self._formula(self._define(logic, "gate", name, self.names[name], gate.label), gate)
        for levels in tree.choices.values():
            for position, level in enumerate(levels):
                if position and level in used:
                    definition = self._define(logic, "gate", level, self.names[level], tree.events[level].label)
                    self._level(definition, [draws[earlier] for earlier in levels[:position]], draws.get(level))
                    drawn.update(levels[:position])
        for name, event in tree.events.items():
            if (name in draws or not event.choice) and name in drawn:
                own, flavor = draws.get(name, name), {"flavor": "undeveloped"} if event.undeveloped else {}
                self._value(self._define(data, "basic-event", own, self.names[own], event.label, flavor), event.chance)
        for name, house in tree.houses.items():
            definition = self._define(data, "house-event", name, self.names[name], house.label)
            etree.SubElement(definition, "constant", value=str(house.state).lower())
        for name, value in tree.parameters.items():
            # SCRAM 0.16 takes a Beta with any mass over 0.99 to reach past 1, and refuses it without this cap.
            capped = (
                call("min", 1.0, value) if isinstance(value, Expression) and value.operator == "beta-deviate" else value
            )
            self._value(self._define(data, "parameter", name, self.parameters[name]), capped)

    def _define(
        self,
        parent: Element,
        kind: str,
        name: str,
        safe: str,
        label: str = "",
        attributes: dict[str, str] | None = None,
    ) -> Element:
        element, attributes = etree.SubElement(parent, f"define-{kind}", name=safe), dict(attributes or {})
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
            kind = "basic-event" if name in self.basic else "house-event" if name in self.tree.houses else "gate"
            etree.SubElement(parent, kind, name=self.names[name])

    def _level(self, parent: Element, earlier: Sequence[str], own: str | None) -> None:
        holder = etree.SubElement(parent, "and") if own or earlier[1:] else parent
        for name in earlier:
            self._refer(etree.SubElement(holder, "not"), [name])
        self._refer(holder, [own] if own else [])

    def _at_least(self, parent: Element, k: int, inputs: Sequence[str]) -> None:
        if not 0 < k <= len(inputs):
            etree.SubElement(parent, "constant", value=str(k < 1).lower())
        elif 1 < k < len(inputs):
            self._refer(etree.SubElement(parent, "atleast", min=str(k)), inputs)
        else:
            self._refer(etree.SubElement(parent, "or" if k == 1 else "and") if inputs[1:] else parent, inputs)

    def _formula(self, parent: Element, gate: Gate) -> None:
        add, operator, inputs = etree.SubElement, gate.operator, gate.inputs
        if operator in ("nand", "nor") and inputs[1:]:
            self._refer(add(parent, operator), inputs)
        elif operator in ("not", "nand", "nor"):
            self._refer(add(parent, "not"), inputs)
        elif operator in ("xor", "iff"):
            self._parity(add(parent, "not") if operator == "iff" else parent, inputs)
        elif operator == "imply":
            either = add(parent, "or")
            self._refer(add(either, "not"), inputs[:1])
            self._refer(either, inputs[1:])
        elif operator == "cardinality" and gate.most < len(inputs):
            if gate.k:
                self._at_least(parent := add(parent, "and"), gate.k, inputs)
            self._at_least(add(parent, "not"), gate.most + 1, inputs)
        else:
            self._at_least(parent, {"and": len(inputs), "or": 1}.get(operator, gate.k), inputs)

    def _parity(self, parent: Element, inputs: Sequence[str]) -> None:
        if len(inputs) == 1:
            self._refer(parent, inputs)
        else:
            pair, half = etree.SubElement(parent, "xor"), len(inputs) // 2
            self._parity(pair, inputs[:half])
            self._parity(pair, inputs[half:])

    def _value(self, parent: Element, value: Value) -> None:
        if isinstance(value, float):
            etree.SubElement(parent, "float", value=repr(float(value)))
        elif isinstance(value, str):
            etree.SubElement(parent, "parameter", name=self.parameters[value])
        elif value.operator == "logistic":
            self._value(parent, _logistic(*value.arguments))
        elif value.operator in ("add", "mul", "min", "max", "mean") and len(value.arguments) == 1:
            self._value(parent, value.arguments[0])
        else:
            element = holder = etree.SubElement(parent, value.operator)
            for position, argument in enumerate(value.arguments):
                if value.operator == "histogram" and position % 2:
                    holder = etree.SubElement(element, "bin")
                elif value.operator == "switch" and not position % 2:
                    holder = etree.SubElement(element, "case") if position + 1 < len(value.arguments) else element
                self._value(holder, argument)


def _logistic(base: Value, shift: Value) -> Value:
    """Spell it so that a reader which checks ranges by interval arithmetic finds it between 0 and 1."""
    against = call("mul", call("div", complement(base), call("max", base, 1e-300)), call("exp", call("neg", shift)))
    return call("div", 1.0, call("add", 1.0, against))
