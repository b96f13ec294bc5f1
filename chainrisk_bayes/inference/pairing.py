"""Finds the errors of which run ledgers show two draws on one task. Only those can say how much tasks differ.

Likewise, only several votes on one piece of work can say how much a panel's members err together.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np

from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.evidence import NO_CASE, Runs
from chainrisk_bayes.model.chances import contexts_of, parameters_of
from chainrisk_bayes.model.description import EFFECT_FACTS, Fact, Model
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.redundancy import forward_graph, redundant_nodes

_OF_OWN_DEFECT = ("defect", "detected")
_OF_WORK = ("wrong", "flagged", "wrong_effect")


class _Shown(NamedTuple):
    """The errors that a column's cells rest on. `execution` tells the attempts of a loop apart."""

    errors: frozenset[str]
    execution: tuple[int, ...] | str = ()
    twice: bool = False  # Whether one cell shows several draws of them.
    of_whole_run: bool = False


def paired_errors(model: Model, ledgers: Sequence[Runs]) -> list[str]:
    """Return the nodes that `task_variation: auto` affects, in running order."""
    candidates = {name for name, node in model.nodes.items() if node.can_vary and node.may_or_may_not_err}
    candidates -= _under_hidden_shocks(model, ledgers)
    if not candidates:
        return []
    reader = _Reader(model, candidates)
    paired: set[str] = set()
    for runs, is_repeated in zip(ledgers, _on_repeated_tasks(ledgers), strict=True):
        shown = [reader.shown_by(name) for name in runs.columns]
        filled = runs.cells >= 0
        for column in np.flatnonzero(filled[is_repeated].any(axis=0)):
            paired |= shown[column].errors
        first, _ = distinct_rows(filled.astype(np.int8))
        wanted = frozenset().union(*(each.errors for each in shown))
        for row in filled[first]:
            if paired >= wanted:
                break
            paired |= reader.paired_in([shown[column] for column in np.flatnonzero(row)])
    return [name for name in model.nodes if name in paired]


def paired_panels(model: Model, ledgers: Sequence[Runs]) -> list[str]:
    """Return the panels with no stated spread of which some row shows several votes in one execution."""
    paired = set()
    for runs in ledgers:
        ballots: dict[tuple[str, tuple[int, ...]], list[int]] = {}
        for column, name in enumerate(runs.columns):
            node, _, fact = name.rpartition(".")
            member = model.nodes.get(node.partition("#")[0])
            if member and member.panel and fact == "flagged" and not member.spread:
                ballots.setdefault((member.panel, parse_fact(model, name).attempts), []).append(column)
        for (panel, _), columns in ballots.items():
            if ((runs.cells[:, columns] >= 0).sum(axis=1) > 1).any():
                paired.add(panel)
    return [name for name in model.panels if name in paired]


def _under_hidden_shocks(model: Model, ledgers: Sequence[Runs]) -> set[str]:
    """There the model has its own cause of joint errors, which the ledgers could not tell from this one."""
    hidden = set()
    for name, shock in model.shocks.items():
        is_recorded = any((runs.column(name) >= 0).any() for runs in ledgers)
        if not is_recorded and any(parameter.uncertain for parameter in parameters_of(shock.probability)):
            hidden.add(name)
    hit = {node for name in hidden for node in model.shocks[name].affects}
    return hit | {name for name, node in model.nodes.items() if not hidden.isdisjoint(contexts_of(node.error))}


def _on_repeated_tasks(ledgers: Sequence[Runs]) -> list[np.ndarray]:
    """Return, for each ledger, which patterns are of a `case` with several trials, in whichever ledgers."""
    trials: dict[str, float] = {}
    names = [runs.case_names or [str(code) for code in range(runs.cases.max(initial=NO_CASE) + 1)] for runs in ledgers]
    for runs, own in zip(ledgers, names, strict=True):
        has_case = runs.cases != NO_CASE
        for name, count in zip(own, np.bincount(runs.cases[has_case], runs.counts[has_case], len(own)), strict=True):
            trials[name] = trials.get(name, 0) + count
    repeated = [np.array([*(trials[name] > 1 for name in own), False]) for own in names]
    return [of_case[runs.cases] for runs, of_case in zip(ledgers, repeated, strict=True)]


class _Reader:
    def __init__(self, model: Model, candidates: Collection[str]) -> None:
        self._model = model
        self._candidates = frozenset(candidates)
        self._redundant = redundant_nodes(model) & self._candidates
        self._behind = _errors_behind(model, self._candidates)

    def shown_by(self, column: str) -> _Shown:
        model = self._model
        if column in ("outcome", "wrong_effect"):
            return _Shown(self._candidates, "outcome", of_whole_run=True)
        if column == "injected" or column in (*model.circumstances, *EFFECT_FACTS):
            return _Shown(frozenset())
        fact = parse_fact(model, column, columns=True)
        if fact.node is None:
            return _Shown(frozenset())
        if fact.name == "attempts":
            return self._by_attempts(fact.node)
        return _Shown(self._errors_of(fact.node, fact), fact.attempts, twice=max(fact.attempts, default=1) > 1)

    def _errors_of(self, node: str, fact: Fact) -> frozenset[str]:
        if fact.name in _OF_OWN_DEFECT:
            return self._candidates & {node}
        return self._behind[node] if fact.name in _OF_WORK else frozenset()

    def _by_attempts(self, node: str) -> _Shown:
        """The number of attempts shows how all but the last one went."""
        loops = [loop for loop in self._model.loops_around[node] if loop.attempts > 1]
        errors = frozenset(name for loop in loops for name in self._behind[loop.check] & loop.body)
        return _Shown(errors, "earlier", twice=any(loop.attempts > 2 for loop in loops))

    def paired_in(self, cells: Sequence[_Shown]) -> frozenset[str]:
        """Return the errors behind one row's filled cells, if those tell two draws apart."""
        cells = [cell for cell in cells if cell.errors]
        errors = frozenset().union(*(cell.errors for cell in cells))
        distinct = {(cell.errors, cell.execution) for cell in cells if not cell.of_whole_run}
        if len(distinct) > 1 or any(cell.twice for cell in cells):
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
    return behind
