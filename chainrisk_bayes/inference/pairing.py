"""Finds the errors of which run ledgers show two draws on one task. Only those can say how much tasks differ.

Likewise, only several votes on one piece of work can say how much a panel's members err together.
"""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np

from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, ONLY_DELIVERED, Runs, joint_cases
from chainrisk_bayes.ledger.names import node_can_stop
from chainrisk_bayes.model.chances import contexts_of, parameters_of
from chainrisk_bayes.model.description import EFFECT_FACTS, OUTCOME_COLUMNS, Fact, Model
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.paths import PATH, parse_path
from chainrisk_bayes.model.redundancy import forward_graph, reached_only_by, redundant_nodes

_OF_OWN_DEFECT = ("defect", "defects", "detected", "recovered")
_OF_WORK = ("wrong", "flagged", "recovered", "wrong_effect")


class _Shown(NamedTuple):
    """The errors that a column's cells rest on. `execution` tells the attempts of a loop apart."""

    errors: frozenset[str]
    execution: tuple[int, ...] | str = ()
    twice: bool = False  # Whether one cell shows several draws of them.
    of_whole_run: bool = False


class _Part(NamedTuple):
    """The `rows` of a ledger that have one forced fault, or none. `filled` marks their cells that show an error."""

    rows: np.ndarray
    shown: list[_Shown]
    filled: np.ndarray


def open_errors(model: Model) -> set[str]:
    """Return the nodes to which it matters whether tasks differ."""
    return {name for name, node in model.nodes.items() if node.can_vary and node.may_or_may_not_err}


def paired_errors(model: Model, ledgers: Sequence[Runs], elsewhere: Sequence[Runs] = ()) -> list[str]:
    """Return the nodes that `task_variation: auto` affects, in running order.

    A task may have further trials `elsewhere`, in ledgers of other models.
    """
    # Under a hidden shock the model has its own cause of joint errors, which the ledgers could not tell from this one.
    hidden = {name for name in model.shocks if not any((runs.column(name) >= 0).any() for runs in ledgers)}
    candidates = {name for name in open_errors(model) if hidden.isdisjoint(uncertain_shocks_on(model, name))}
    if not (candidates and ledgers):
        return []
    reader = _Reader(model, candidates)
    parts = [list(reader.parts_of(runs)) for runs in ledgers]
    paired: set[str] = set()
    for of_ledger, is_repeated in zip(parts, _on_repeated_tasks(ledgers, parts, elsewhere), strict=True):
        for rows, shown, filled in of_ledger:
            for column in np.flatnonzero(filled[is_repeated[rows]].any(axis=0)):
                paired |= shown[column].errors
            first, _ = distinct_rows(filled.astype(np.int8))
            wanted = frozenset().union(*(each.errors for each in shown))
            for row in filled[first]:
                if paired >= wanted:
                    break
                paired |= reader.paired_in([shown[column] for column in np.flatnonzero(row)])
    return [name for name in model.nodes if name in paired]


def paired_panels(model: Model, ledgers: Sequence[Runs]) -> list[str]:
    """Return the panels of which some row shows several votes in one execution."""
    paired = set()
    for runs in ledgers:
        ballots: dict[tuple[str, tuple[int, ...]], list[int]] = {}
        for column, name in enumerate(runs.columns):
            node, _, fact = name.rpartition(".")
            member = model.nodes.get(node.partition("#")[0])
            if member and member.panel and fact == "flagged":
                ballots.setdefault((member.panel, parse_fact(model, name).attempts), []).append(column)
        for (panel, _), columns in ballots.items():
            if ((runs.cells[:, columns] >= 0).sum(axis=1) > 1).any():
                paired.add(panel)
    return [name for name in model.panels if name in paired]


def uncertain_shocks_on(model: Model, node: str) -> list[str]:
    """Return the shocks of uncertain probability that hit a node, or that its `error` is `by`."""
    names = [*(shock.name for shock in model.shocks_on[node]), *contexts_of(model.nodes[node].error)]
    shocks = [model.shocks[name] for name in dict.fromkeys(names) if name in model.shocks]
    return [shock.name for shock in shocks if any(each.uncertain for each in parameters_of(shock.probability))]


def _on_repeated_tasks(
    ledgers: Sequence[Runs], parts: Sequence[Sequence[_Part]], elsewhere: Sequence[Runs]
) -> list[np.ndarray]:
    """Return, for each ledger, which patterns are of a `case` with several trials that show an error, in any ledger."""
    counts = [np.zeros(len(runs.counts)) for runs in ledgers]
    for runs, of_ledger, own in zip(ledgers, parts, counts, strict=True):
        for part in of_ledger:
            own[part.rows] = runs.counts[part.rows] * part.filled.any(axis=1)
    cases = joint_cases([*ledgers, *elsewhere])
    trials = np.bincount(cases - NO_CASE, np.concatenate([*counts, *(runs.counts for runs in elsewhere)]))
    is_repeated = (trials[cases - NO_CASE] > 1) & (cases != NO_CASE)
    return np.split(is_repeated, np.cumsum([len(own) for own in counts]))[:-1]


class _Reader:
    def __init__(self, model: Model, candidates: Collection[str]) -> None:
        self._model = model
        self._candidates = frozenset(candidates)
        self._redundant = redundant_nodes(model) & self._candidates
        # How their defects grow with the width shows how often copies err together.
        self._of_any_width = {name for name, node in model.nodes.items() if isinstance(node.copies, str)}
        self._behind = _errors_behind(model, self._candidates)
        self._graph = forward_graph(model)
        self._checks_before = {
            name: check
            for check, first in model.fallbacks.items()
            for name in reached_only_by(self._graph, first, model)
        }

    def parts_of(self, runs: Runs) -> Iterator[_Part]:
        """A forced fault is no draw. Only in a loop does its node draw again."""
        unreached = set(self._on_routes_not_taken(runs))
        by_column = [*(self._shown_by(name, values) for name, values in runs.columns.items()), self._by_delivery()]
        is_vague = np.isin(list(runs.columns), OUTCOME_COLUMNS) & (runs.cells == ONLY_DELIVERED)
        filled = np.column_stack([(runs.cells >= 0) & ~is_vague, is_vague.any(axis=1)])
        injected = runs.column("injected")
        for code in np.unique(injected).tolist():
            name = runs.columns["injected"][code] if code >= 0 else ""
            forced = set() if self._model.loops_around.get(name) else {name}
            shown = [each._replace(errors=each.errors - forced - unreached) for each in by_column]
            rows = np.flatnonzero(injected == code)
            yield _Part(rows, shown, filled[rows] & np.array([bool(each.errors) for each in shown], bool))

    def _on_routes_not_taken(self, runs: Runs) -> Iterator[str]:
        """Yield the nodes that no run came to. In a loop, a route speaks only of the last attempt."""
        model = self._model
        for router, node in model.nodes.items():
            column = f"{router}.route"
            if not node.traits.routes or model.loops_around[router] or (runs.column(column) == EMPTY).any():
                continue
            for code, first in enumerate(runs.columns.get(column, ())):
                if self._graph.in_degree(first) == 1 and code not in runs.column(column):
                    yield from reached_only_by(self._graph, first, model)

    def _shown_by(self, column: str, values: Sequence[str]) -> _Shown:
        model = self._model
        if column in (*OUTCOME_COLUMNS, "wrong_effect"):
            return _Shown(self._candidates, "outcome", of_whole_run=True)
        if column == "injected" or column in (*model.circumstances, *EFFECT_FACTS):
            return _Shown(frozenset())
        fact = parse_fact(model, column, columns=True)
        if fact.node is None:
            return _Shown(frozenset())
        if fact.name == PATH:
            return self._by_path(fact, values)
        if fact.name == "attempts" and self._model.loops_around[fact.node]:
            return self._by_attempts(fact.node)
        if fact.name in ("ran", "attempts"):
            return self._by_running(fact.node, fact.attempts)
        twice = fact.name == "defects" or max(fact.attempts, default=1) > 1
        # What holds of any copy is another view of them than their vote is.
        execution = fact.attempts or ("any copy" if model.nodes[fact.node].is_fan else ())
        return _Shown(self._errors_of(fact.node, fact), execution, twice)

    def _by_path(self, path: Fact, values: Sequence[str]) -> _Shown:
        """Each call of which a fact is recorded shows a draw of its own."""
        shown_by = functools.cache(
            lambda call: frozenset().union(*(self._errors_of(call.tool, Fact(name)) for name, _ in call.facts))
        )
        by_path = [[errors for errors in map(shown_by, parse_path(text)) if errors] for text in values]
        errors = frozenset().union(*{errors for calls in by_path for errors in calls})
        return _Shown(errors, path.attempts, twice=any(len(calls) > 1 for calls in by_path))

    def _by_delivery(self) -> _Shown:
        """The cell `delivered` shows only the errors that could have stopped the run."""
        model = self._model
        stopping = [node for node in model.nodes.values() if node_can_stop(model, node)]
        judging = [node for node in stopping if node.traits.flags or node.traits.votes]
        own = self._candidates & {node.name for node in stopping if node.on_unrecovered}
        return _Shown(own.union(*(self._behind[node.name] for node in judging)), "outcome", of_whole_run=True)

    def _errors_of(self, node: str, fact: Fact) -> frozenset[str]:
        if fact.name in _OF_OWN_DEFECT and self._model.nodes[node].has_defects:
            return self._candidates & {node}
        return self._behind[node] if fact.name in _OF_WORK else frozenset()

    def _by_attempts(self, node: str) -> _Shown:
        """The number of attempts shows how all but the last one went."""
        loops = [loop for loop in self._model.loops_around[node] if loop.attempts > 1]
        errors = frozenset(
            name for loop in loops for name in self._behind[loop.check] if loop in self._model.loops_around[name]
        )
        return _Shown(errors, "earlier", twice=any(loop.attempts > 2 for loop in loops))

    def _by_running(self, node: str, attempts: tuple[int, ...]) -> _Shown:
        """A later attempt, or a fallback, runs only if the work before it was flagged."""
        if max(attempts, default=1) > 1:
            before = tuple(max(attempt - 1, 1) for attempt in attempts)
            return _Shown(self._by_attempts(node).errors, before, twice=max(before) > 1)
        check = self._checks_before.get(node)
        return _Shown(self._behind[check] if check else frozenset())

    def paired_in(self, cells: Sequence[_Shown]) -> frozenset[str]:
        """Return the errors behind one row's filled cells, if those tell two draws apart."""
        errors = frozenset().union(*(cell.errors for cell in cells))
        distinct = {(cell.errors, cell.execution) for cell in cells if not cell.of_whole_run}
        if len(distinct) > 1 or any(cell.twice for cell in cells) or errors & self._of_any_width:
            return errors
        # Beside one node's cell, an outcome tells a second draw apart only where that can make up for the first.
        for own, execution in distinct if any(cell.of_whole_run for cell in cells) else ():
            is_other_draw = execution != () or not self._redundant <= own
            if is_other_draw and not own.isdisjoint(self._redundant):
                return errors
        return frozenset()


def _errors_behind(model: Model, candidates: frozenset[str]) -> Mapping[str, frozenset[str]]:
    """Return the candidates that each node's work has passed through, itself included."""
    graph: nx.DiGraph = forward_graph(model)
    behind: dict[str, frozenset[str]] = {}
    for name in model.nodes:
        behind[name] = (candidates & {name}).union(*(behind[source] for source in graph.predecessors(name)))
        behind |= dict.fromkeys(model.nodes[name].tools, behind[name] - {name})  # Any tool may follow any other.
    return behind
