"""The columns of a complete run ledger, and how each is read off a word's slots."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from chainrisk_bayes.errors import ChainRiskError, suggest
from chainrisk_bayes.model.description import EFFECT_FACTS, OUTCOMES, Fact, Node
from chainrisk_bayes.simulation import layout as at
from chainrisk_bayes.simulation.batches import fact_slots
from chainrisk_bayes.simulation.clock import MEASURES
from chainrisk_bayes.simulation.encoding import EncodedModel

EMPTY, ONE_MORE = -1, -2
NO, YES, SKIPPED = range(3)


class Column(NamedTuple):
    """A cell starts as the code `start`; then each stroke, a slot and a code, overwrites it in that slot's lanes.

    Codes number the `labels`, or are whole numbers where there are none. A column without strokes is not painted.
    """

    name: str
    node: str | None = None
    labels: tuple[str, ...] = ()
    start: int = 0
    strokes: Sequence[tuple[int, int]] = ()


def ledger_columns(encoded: EncodedModel) -> Iterator[Column]:
    model, nodes = encoded.model, encoded.model.nodes.values()
    if encoded.faults:
        yield _one_of("injected", encoded.faults, encoded.injected)
    outcome = _one_of("outcome", OUTCOMES, encoded.outcome)
    misjudged = (encoded.misjudged, at.WRONG), (encoded.misjudged + 1, at.CORRECT)
    yield outcome._replace(strokes=[*outcome.strokes, *misjudged])  # A model's judge writes its ledgers' outcomes.
    for name, condition in model.conditions.items():
        yield _one_of(name, condition.levels, encoded.level_slots[name][condition.levels[0]])
    facts = [*model.shocks, *(EFFECT_FACTS if encoded.effect_slots else ())]
    facts += ["late"] * (model.deadline is not None) + ["over_budget"] * bool(model.budgets)
    for name in facts:
        yield _yes_or_no(encoded, Fact(name))
    for node in nodes:
        yield from _node_columns(encoded, node)
    # A condition or shock may have the name of one of the columns that follow, and keeps it.
    if model.deadline is not None or model.budgets or any(node.latency or node.cost for node in nodes):
        yield from (Column(name) for name in MEASURES if name not in model.contexts)
    if "first_cause" not in model.contexts:
        labels = tuple(dict.fromkeys([*encoded.cause_names, "none"]))
        failed = [(encoded.outcome + at.WRONG, 0), (encoded.outcome + at.STOPPED, 0)]
        origins = [(slot, cause) for slot, _, cause in encoded.code.origins.tolist()]
        yield Column("first_cause", None, labels, labels.index("none"), failed + origins)


def _one_of(name: str, labels: tuple[str, ...], first: int) -> Column:
    return Column(name, None, labels, EMPTY, [(first + code, code) for code in range(len(labels))])


def _yes_or_no(encoded: EncodedModel, fact: Fact) -> Column:
    pairs = fact_slots(encoded, fact)
    strokes = [stroke for settled, true in pairs for stroke in ((settled, NO), (true, YES))]
    if fact.node is None or fact.name == "ran":
        return Column(str(fact), fact.node, ("no", "yes"), NO, strokes)
    return Column(str(fact), fact.node, ("no", "yes", "skipped"), SKIPPED, strokes)


def _node_columns(encoded: EncodedModel, node: Node) -> Iterator[Column]:
    executions = encoded.executions[node.name]
    for attempts in dict.fromkeys([(), *(execution.attempts for execution in executions)]):
        for name in node.facts:
            if not (attempts and name in EFFECT_FACTS):
                yield _yes_or_no(encoded, Fact(name, node.name, attempts))
        if node.kind == "router":
            labels = tuple(dict.fromkeys([*encoded.model.successors[node.name], "skipped"]))
            strokes = []
            for execution in encoded.within(node.name, attempts):
                strokes.append((execution.at + at.RAN, EMPTY))  # Stopped by its own defects, it takes no route.
                strokes += [(slot, code) for code, slot in enumerate(encoded.route_slots[execution.step].values())]
            yield Column(str(Fact("route", node.name, attempts)), node.name, labels, labels.index("skipped"), strokes)
    if executions[0].attempts:
        yield Column(f"{node.name}.attempts", node.name, (), 0, [(each.at + at.RAN, ONE_MORE) for each in executions])
    if node.latency is not None:
        yield Column(f"{node.name}.latency", node.name)


def matching(columns: Sequence[Column], names: Iterable[str], option: str) -> set[str]:
    """Return the columns that are named, by their own name, their node's, or a pattern with ``*``."""
    found = set()
    for name in names:
        matches = {column.name for column in columns if name in (column.name, column.node)}
        if not matches and "*" in str(name):
            pattern = re.compile(".*".join(map(re.escape, re.split(r"\*+", name))), re.DOTALL)
            matches = {column.name for column in columns if pattern.fullmatch(column.name)}
        if not matches:
            known = [word for column in columns for word in (column.node, column.name) if word]
            raise ChainRiskError(f"{option}: {name!r} is no column or node of the ledger. {suggest(name, known)}")
        found |= matches
    return found
