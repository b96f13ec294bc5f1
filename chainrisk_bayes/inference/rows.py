"""The exact chance of each row of a run ledger, as values of one circuit.

The chance of a row is a product of one small matrix for each layer of the diagram, chosen by the row's cells there.
The product is taken in halves, and each distinct half is built once, so rows share nearly all of their work.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, ZERO, CircuitBuilder
from chainrisk_bayes.exact.circuits import draws_in
from chainrisk_bayes.exact.diagram import Exit, build_diagram
from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.literals import Literals, context_event, contexts_behind, with_their_parents
from chainrisk_bayes.exact.network import Branch, Event
from chainrisk_bayes.exact.scenarios import shocks_to_carry
from chainrisk_bayes.inference.observations import IGNORED, Watch, watches_of
from chainrisk_bayes.ledger.evidence import EMPTY
from chainrisk_bayes.model.description import Model

_FEW_ROWS = 8
_NARROW = 12  # States at a cut. A half costs this many times what it would as part of one sweep.

type _Open = tuple[tuple[int, int], ...]  # Executions seen so far, going backwards, by each watch that spans layers.
type _Matrix = dict[tuple[int, _Open, int], int]  # From a state, with open watches, to a state at the end of a stretch.


@dataclass(frozen=True)
class _Shared[T]:
    """One of a few values for each row."""

    which: np.ndarray
    values: list[T]

    def paired[U, V](self, other: "_Shared[U]", combine: Callable[[T, U], V]) -> "_Shared[V]":
        size = len(other.values)
        pairs, which = np.unique(self.which * size + other.which, return_inverse=True)
        return _Shared(
            which, [combine(self.values[pair // size], other.values[pair % size]) for pair in pairs.tolist()]
        )


def distinct_rows(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first position of each distinct row of codes, and which of them each row is."""
    key, span = np.zeros(len(cells), np.int64), 1
    for column in cells.T:
        size = int(column.max(initial=0)) + 3
        if span * size >= 2**62:
            key, span = np.unique(key, return_inverse=True)[1], len(cells)
        key, span = key * size + column + 2, span * size
    _, first, which = np.unique(key, return_index=True, return_inverse=True)
    return first, which


class RowLogic:
    """Builds the chances of rows with the given columns. Each column maps to the values that its codes stand for."""

    def __init__(self, model: Model, columns: Mapping[str, Sequence[str]]) -> None:
        self.model, self.columns, self.builder = model, columns, CircuitBuilder()
        self.position = {name: i for i, name in enumerate(columns)}
        injected = tuple(columns.get("injected", ()))
        network = Facts(model, shocks_to_carry(model, list(model.forms()), [*columns, *injected]), injected)
        self._watches = watches_of(network, columns)
        diagram = build_diagram((), [site for watch in self._watches for site in watch.sites])
        self._layers = diagram.layers
        observed = [context_event(model, name) for name in model.contexts if name in columns]
        behind, self.latents = with_their_parents(model, [*draws_in([diagram]), *observed])
        self.contexts = [name for name in model.contexts if name in behind or name in columns]

        layer_of = {site: i for i, layer in enumerate(self._layers) for site in layer.watched}
        self._watched: list[list[int]] = [[] for _ in self._layers]
        self._spanned = np.zeros(len(self._layers) + 1, bool)
        for number, watch in enumerate(self._watches):
            for site in watch.sites:
                self._watched[layer_of[site]].append(number)
            self._spanned[layer_of[watch.sites[0]] + 1 : layer_of[watch.sites[-1]] + 1] = True
        self._events = [{node.event for node in layer.nodes if isinstance(node, Branch)} for layer in self._layers]
        self._literals = functools.cache(lambda known, forced: Literals(self.builder, dict(known), forced))
        self._moves = functools.cache(self._layer_moves)

    def hidden(self, cells: np.ndarray) -> list[str]:
        """Return the contexts that some row leaves open, and scenarios have to cover: conditions, then shocks."""
        names = [c for c in self.contexts if c not in self.position or (cells[:, self.position[c]] == EMPTY).any()]
        return sorted(names, key=self.model.shocks.__contains__)

    def of_runs(self, cells: np.ndarray) -> np.ndarray:
        """Return the chance of each row's cells, given the scenario and the contexts that the row names."""
        keys = [
            self._keys(cells, [self._watches[number].column for number in numbers], events)
            for numbers, events in zip(self._watched, self._events, strict=True)
        ]
        found = self._stretch(keys, 0, len(keys), len(cells))
        return np.array([matrix.get((0, (), 0), ZERO) for matrix in found.values], np.int64)[found.which]

    def of_contexts(self, cells: np.ndarray, names: Iterable[str], hidden: Sequence[str]) -> np.ndarray:
        """Return the chance that these contexts are as the scenario has them, and as each row says."""

        def factor(name: str, product: int, key: tuple) -> int:
            literals = self._literals(*key[1:])
            chance = literals.scenario_chance(self.model, name)
            if name in hidden and name in literals.known:
                chance = self.builder.pair(chance, self.builder.setting((name, literals.known[name])))
            return self.builder.pair(product, chance)

        found = _Shared(np.zeros(len(cells), np.int64), [ONE])
        for name in names:
            keys = self._keys(cells, [], [context_event(self.model, name)], [name])
            found = found.paired(keys, functools.partial(factor, name))
        return np.array(found.values, np.int64)[found.which]

    def multiplied(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.array(
            [self.builder.pair(a, b) for a, b in zip(first.tolist(), second.tolist(), strict=True)], np.int64
        )

    def _keys(
        self, cells: np.ndarray, columns: list[int], events: Iterable[Event], contexts: Sequence[str] = ()
    ) -> _Shared[tuple]:
        """Return what each row says in some columns, and of the contexts and the injection that some events rest on."""
        behind = {*contexts, *(name for event in events for name in contexts_behind(event))}
        known = sorted(behind & self.position.keys())
        part = cells[:, [*columns, *(self.position[name] for name in known)]]
        forced = np.full(len(cells), EMPTY)
        if names := self.columns.get("injected"):
            codes = cells[:, self.position["injected"]]
            forced = np.where(
                np.isin(codes, [names.index(e.forced_by) for e in events if e.forced_by in names]), codes, EMPTY
            )
        part = np.column_stack([part, forced])
        first, which = distinct_rows(part)
        keys = []
        for *codes, injection in part[first].tolist():
            levels = zip(known, codes[len(columns) :], strict=True)
            said = tuple((name, self.model.levels(name)[code]) for name, code in levels if code >= 0)
            keys.append((tuple(codes[: len(columns)]), said, names[injection] if names and injection >= 0 else None))
        return _Shared(which, keys)

    def _states(self, boundary: int) -> int:
        return len(self._layers[boundary].roots) if boundary < len(self._layers) else 1

    def _stretch(self, keys: list[_Shared[tuple]], start: int, stop: int, rows: int) -> _Shared[_Matrix]:
        variety = np.cumsum([np.log(len(key.values)) for key in keys[start:stop]])
        if stop - start > 1 and min(np.log(rows), variety[-1]) > np.log(_FEW_ROWS):
            cuts = [
                (abs(before - variety[-1] / 2), self._states(cut), cut)
                for cut, before in enumerate(variety[:-1].tolist(), start=start + 1)
                if not self._spanned[cut] and self._states(cut) <= _NARROW and 0 < before < variety[-1]
            ]
            if cuts:
                cut = min(cuts)[2]
                return self._stretch(keys, start, cut, rows).paired(self._stretch(keys, cut, stop, rows), self._product)
        identity: _Matrix = {(state, (), state): ONE for state in range(self._states(stop))}
        found = _Shared(np.zeros(rows, np.int64), [identity])
        for layer in reversed(range(start, stop)):
            found = found.paired(keys[layer], functools.partial(self._step_back, layer))
        return found

    def _product(self, first: _Matrix, second: _Matrix) -> _Matrix:
        terms: dict[tuple[int, _Open, int], list[tuple[int, int]]] = {}
        for (source, _, middle), a in first.items():
            for (state, _, end), b in second.items():
                if state == middle:
                    terms.setdefault((source, (), end), []).append((a, b))
        return {key: self.builder.dot(pairs) for key, pairs in terms.items()}

    def _step_back(self, layer: int, after: _Matrix, key: tuple) -> _Matrix:
        terms: dict[tuple[int, _Open, int], list[tuple[int, int]]] = {}
        for (state, open_, end), row in after.items():
            for source, still_open, weight in self._moves(layer, key, open_).get(state, ()):
                terms.setdefault((source, still_open, end), []).append((weight, row))
        return {entry: self.builder.dot(pairs) for entry, pairs in terms.items()}

    def _layer_moves(self, number: int, key: tuple, open_: _Open) -> dict[int, list[tuple[int, _Open, int]]]:
        """Return the ways into each state after a layer that agree with a row's cells, with their chances."""
        layer = self._layers[number]
        asked: list[tuple[int, Watch, Hashable, int, bool]] = []
        for at, code in zip(self._watched[number], key[0], strict=True):
            watch = self._watches[at]
            if (wanted := watch.wanted(code)) is not IGNORED:
                place = next(i for i, site in enumerate(layer.watched) if site in watch.site_set)
                asked.append((at, watch, wanted, place, layer.watched[place] is watch.sites[0]))

        def reached(exit_: Exit) -> tuple[int, _Open] | None:
            seen = dict(open_)
            for at, watch, wanted, place, is_first in asked:
                count = watch.seen_after(seen.pop(at, 0), exit_.shown[place], wanted, is_first)
                if count is None:
                    return None
                if count:
                    seen[at] = count
            return exit_.state, tuple(sorted(seen.items()))

        moves: dict[int, list[tuple[int, _Open, int]]] = {}
        for source, weights in enumerate(layer.weights(self.builder, self._literals(*key[1:]), reached)):
            for (state, still_open), weight in weights.items():
                moves.setdefault(state, []).append((source, still_open, weight))
        return moves
