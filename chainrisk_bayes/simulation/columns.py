"""The columns of a complete run ledger, and how each is read off a word's slots."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from chainrisk_bayes.errors import ChainRiskError, suggest
from chainrisk_bayes.model.description import DELIVERED, EFFECT_FACTS, OUTCOME_CELLS, OUTCOMES, Fact, Model, Node
from chainrisk_bayes.model.paths import PATH
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.clock import MEASURES
from chainrisk_bayes.simulation.encoding import BY_DESIGN
from chainrisk_bayes.simulation.records import Code
from chainrisk_bayes.simulation.slots import SlotMap
from chainrisk_bayes.simulation.updates import Update

EMPTY = -1
NO, YES, SKIPPED = range(3)


class Column(NamedTuple):
    """A cell starts as the code `start`, and then takes each of the `updates` in turn.

    Codes number the `labels`, or a covariate's `values`, or else are whole numbers. A column without updates is the
    clock's, unless it is the path of an agent at the attempts `path_at`.
    """

    name: str
    node: str | None = None
    labels: tuple[str, ...] = ()
    start: int = 0
    updates: Sequence[Update] = ()
    values: tuple[float, ...] = ()
    path_at: tuple[int, ...] | None = None
    yields_to_path: bool = False  # A tool's that a fit cannot read beside its agent's path, which says as much.


def ledger_columns(code: Code, slots: SlotMap, *, is_audited: bool) -> Iterator[Column]:
    model = slots.model
    if slots.faults:
        yield _one_of("injected", slots.faults, slots.injected)
    yield _delivery(slots) if is_audited and not model.judge else _judged_outcome(slots)
    if is_audited:
        yield _one_of("true_outcome", OUTCOMES, slots.outcome)
    for name, condition in model.conditions.items():
        yield _one_of(name, condition.levels, slots.levels[name][condition.levels[0]])
    digits = [Update(slot, 2**digit, adds=True) for digit, slot in enumerate(slots.point_bits)]
    for name in model.free_covariates:
        yield Column(name, updates=digits, values=tuple(model.mix.column(name).tolist()))
    for name in _run_facts(slots):
        yield _yes_or_no(slots, Fact(name))
    for node in model.nodes.values():
        columns = _node_columns(slots, node)
        yield from (_of_tool(model, column) for column in columns) if node.agent else columns

    # A condition, shock or covariate may have the name of one of the columns that follow, and keeps it.
    has_limits = model.deadline is not None or model.budgets
    if has_limits or any(node.latency or node.cost for node in model.nodes.values()):
        yield from (Column(name) for name in MEASURES if name not in model.circumstances)
    if "first_cause" not in model.circumstances:
        yield _first_cause(code, slots)


def _of_tool(model: Model, column: Column) -> Column:
    place, _, name = column.name.rpartition(".")
    is_of_one_path = place.count("#") == len(model.loops_around[column.node or ""])
    is_of_a_call = name == "latency" or (is_of_one_path and name not in (*EFFECT_FACTS, "applied"))
    return column._replace(yields_to_path=not is_of_a_call)


def _run_facts(slots: SlotMap) -> list[str]:
    model = slots.model
    names = list(model.shocks)
    if model.has_effects:
        names += EFFECT_FACTS
    if model.deadline is not None:
        names.append("late")
    if model.budgets:
        names.append("over_budget")
    return names


def _one_of(name: str, labels: tuple[str, ...], first_slot: int) -> Column:
    updates = [Update(first_slot + code, code) for code in range(len(labels))]
    return Column(name, None, labels, EMPTY, updates)


def _judged_outcome(slots: SlotMap) -> Column:
    """A model's judge writes the outcomes of its ledgers."""
    column = _one_of("outcome", OUTCOMES, slots.outcome)
    misjudged = [Update(slots.judged_wrong, layout.WRONG), Update(slots.judged_correct, layout.CORRECT)]
    return column._replace(updates=[*column.updates, *misjudged])


def _delivery(slots: SlotMap) -> Column:
    """Beside an audit, a log with no judge knows only whether the work went out."""
    updates = [Update(slots.outcome + code, OUTCOME_CELLS.index(DELIVERED)) for code in (layout.CORRECT, layout.WRONG)]
    column = _one_of("outcome", OUTCOMES, slots.outcome)
    return column._replace(labels=OUTCOME_CELLS, updates=[*column.updates, *updates])


def _first_cause(code: Code, slots: SlotMap) -> Column:
    labels = tuple(dict.fromkeys([*slots.causes, "none"]))
    by_design = slots.causes[BY_DESIGN]  # Unless an origin explains the run.
    updates = [Update(slots.outcome + layout.WRONG, by_design), Update(slots.outcome + layout.STOPPED, by_design)]
    updates += [Update(slot, cause) for slot, cause in code.origins[["slot", "cause"]].tolist()]
    return Column("first_cause", None, labels, labels.index("none"), updates)


def _yes_or_no(slots: SlotMap, fact: Fact) -> Column:
    updates = []
    for settled, true in slots.of_fact(fact):
        updates += [Update(settled, NO), Update(true, YES)]
    if fact.node is None or fact.name == "ran":
        return Column(str(fact), fact.node, ("no", "yes"), NO, updates)
    return Column(str(fact), fact.node, ("no", "yes", "skipped"), SKIPPED, updates)


def _route(slots: SlotMap, router: str, attempts: tuple[int, ...]) -> Column:
    labels = tuple(dict.fromkeys([*slots.model.successors[router], "skipped"]))
    updates = []
    for execution in slots.executions(router, attempts):
        updates.append(Update(execution.base + layout.RAN, EMPTY))  # Stopped by its own defects, it takes no route.
        updates += [Update(slot, code) for code, slot in enumerate(slots.routes[execution.step].values())]
    return Column(str(Fact("route", router, attempts)), router, labels, labels.index("skipped"), updates)


def _defects(slots: SlotMap, fan: str, attempts: tuple[int, ...]) -> Column:
    updates = []
    executions = slots.executions(fan, attempts)
    for execution in executions:
        updates.append(Update(execution.base + layout.RAN, 0))
        updates += [Update(copy.base + layout.DEFECT, 1, adds=True) for copy in execution.copies]
    labels = (*map(str, range(len(executions[0].copies) + 1)), "skipped")
    return Column(str(Fact("defects", fan, attempts)), fan, labels, labels.index("skipped"), updates)


def _node_columns(slots: SlotMap, node: Node) -> Iterator[Column]:
    executions = slots.executions(node.name)
    numbered = list(dict.fromkeys(execution.attempts for execution in executions if execution.attempts))
    for attempts in [(), *numbered]:
        for name in node.facts:
            if not (attempts and name in EFFECT_FACTS):  # Those are over all of a node's executions.
                yield _yes_or_no(slots, Fact(name, node.name, attempts))
        if node.traits.routes:
            yield _route(slots, node.name, attempts)
        if node.is_fan:
            yield _defects(slots, node.name, attempts)
    if node.tools:
        for attempts in numbered or [()]:
            yield Column(str(Fact(PATH, node.name, attempts)), node.name, path_at=attempts)
    if numbered or node.agent:
        updates = [Update(execution.base + layout.RAN, 1, adds=True) for execution in executions]
        yield Column(f"{node.name}.attempts", node.name, updates=updates)
    if node.latency is not None:
        yield Column(f"{node.name}.latency", node.name)


def matching(columns: Sequence[Column], names: Iterable[str], option: str) -> set[str]:
    """Return the columns that are named, by their own name, their node's, or a pattern with ``*``."""
    matched = set()
    for name in names:
        matches = _matches(columns, name)
        if not matches:
            known = []
            for column in columns:
                known += [column.node, column.name] if column.node else [column.name]
            raise ChainRiskError(f"{option}: {name!r} is no column or node of the ledger. {suggest(name, known)}")
        matched |= matches
    return matched


def _matches(columns: Sequence[Column], name: str) -> set[str]:
    named = {column.name for column in columns if name in (column.name, column.node)}
    if named or "*" not in str(name):
        return named
    literals = re.split(r"\*+", name)  # Not fnmatch, since ? and [ may be part of a name.
    pattern = re.compile(".*".join(map(re.escape, literals)), re.DOTALL)
    return {column.name for column in columns if pattern.fullmatch(column.name)}
