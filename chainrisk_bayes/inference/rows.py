"""The exact chance of each row of a run ledger, as values of one circuit.

The chance of a row is a product of one small matrix for each layer of the diagram, chosen by the row's cells there.
The product is taken in halves, and each distinct half is built once, so rows share nearly all of their work.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, ZERO, CircuitBuilder, Constant
from chainrisk_bayes.exact.agents import Passage
from chainrisk_bayes.exact.circuits import draws_in, needed_for
from chainrisk_bayes.exact.diagram import EventChances, Exit, StateDiagram, build_diagram
from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.layouts import Layout, laid_out
from chainrisk_bayes.exact.literals import Literals, context_event, contexts_behind, with_their_parents
from chainrisk_bayes.exact.network import Event
from chainrisk_bayes.inference.observations import IGNORED, Asked, Observation, observations_of, replayed_agents
from chainrisk_bayes.inference.paths import path_columns
from chainrisk_bayes.inference.replay import Replay
from chainrisk_bayes.ledger.covariates import numbers_of
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED
from chainrisk_bayes.model.covariates import MIX
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.paths import Path, parse_path
from chainrisk_bayes.progress import working

_FEW_ROWS = 8
_NARROW = 12  # States at a cut. A half costs this many times what it would as part of one sweep.

type _Pending = tuple[tuple[int, int], ...]  # Each observation that spans layers, and its executions in later ones.
type _Entry = tuple[int, _Pending, int]  # The state before a stretch, what is pending there, and the state after it.
type _Matrix = dict[_Entry, int]
type _Moves = dict[int, list[tuple[int, _Pending, int]]]  # By the state after a layer: source, pending, and chance.


class _Given(NamedTuple):
    """What a row says that bears on one layer."""

    codes: tuple[int, ...]  # One for each of the layer's observations.
    levels: tuple[tuple[str, str], ...]  # By context.
    injected: str | None
    xs: tuple[tuple[str, float], ...]  # By covariate.


class _Demand(NamedTuple):
    """The value that an observation wants at one of the variables that a layer shows."""

    observation: int
    wanted: Hashable
    place: int
    is_first: bool


@dataclass(frozen=True)
class _ByRow[T]:
    """One of a few values for each row."""

    which: np.ndarray
    values: list[T]

    def paired[U, V](self, other: "_ByRow[U]", combine: Callable[[T, U], V]) -> "_ByRow[V]":
        """Combine the two values of each row, once for each distinct pair."""
        size = len(other.values)
        pairs, which = np.unique(self.which * size + other.which, return_inverse=True)
        ours, theirs = np.divmod(pairs, size)
        values = [combine(self.values[i], other.values[j]) for i, j in zip(ours.tolist(), theirs.tolist(), strict=True)]
        return _ByRow(which, values)


def _together[T](parts: Sequence[_ByRow[T]]) -> _ByRow[tuple[T, ...]]:
    first, which = distinct_rows(np.column_stack([part.which for part in parts]))
    return _ByRow(which, [tuple(part.values[part.which[row]] for part in parts) for row in first])


def distinct_rows(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first position of each distinct row of codes, and which of them each row is."""
    # Each row becomes one number, with a digit for each column, as NumPy sorts those far sooner than rows.
    keys = np.zeros(len(cells), np.int64)
    span = 1
    for column in cells.T:
        radix = int(column.max(initial=0)) - SKIPPED + 1
        if span * radix >= 2**62:
            _, keys = np.unique(keys, return_inverse=True)
            span = len(cells)
        keys = keys * radix + column - SKIPPED
        span *= radix
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return first, which


@functools.lru_cache(maxsize=2)
def _observed_diagram(
    model: Model, columns: tuple[tuple[str, tuple[str, ...]], ...], questions: tuple[tuple[str, Asked], ...]
) -> tuple[Sequence[Observation], StateDiagram]:
    """A fit's checks ask about the columns that it has just been fitted to, and so share its diagram."""
    values = dict(columns)
    faults = values.get("injected", ())
    widths = {name: [int(float(word)) for word in values.get(name, ())] for name in model.width_covariates}

    def build(layout: Layout) -> tuple[Sequence[Observation], StateDiagram]:
        network = Facts(model, layout.carried, faults, widths, replayed_agents(model, values, dict(questions)))
        observations = observations_of(network, values, dict(questions))
        return observations, build_diagram((), [site for observation in observations for site in observation.sites])

    remedy = "Counts on parameters can still be fitted, and so can facts about early nodes."
    with needed_for("The likelihood of these columns or counts", remedy), working("preparing the likelihood"):
        return laid_out(model, build, recorded=[*values, *faults])


class RowLogic:
    """Builds the chances of rows with the given columns. Each column maps to the values that its codes stand for.

    Several models can share one `builder`, in which `keys` tell apart the parameters that they do not share.
    The chance of a row with a replayed path lacks its `plain_moves`. `finishing` is by agent, as in `Replay`.
    """

    def __init__(
        self,
        model: Model,
        columns: Mapping[str, Sequence[str]],
        questions: Mapping[str, Asked] | None = None,
        builder: CircuitBuilder | None = None,
        keys: Mapping[str, str] | None = None,
        finishing: Mapping[str, float] | None = None,
    ) -> None:
        self.model = model
        self.columns = columns
        self.questions = questions or {}
        self.position = {name: i for i, name in enumerate(columns)}
        self.builder = builder or CircuitBuilder()
        self._faults = tuple(columns.get("injected", ()))
        self._observations, diagram = _observed_diagram(
            model, tuple((name, tuple(values)) for name, values in columns.items()), tuple(self.questions.items())
        )
        self._layers = diagram.layers
        self._ballots = {stretch.layers[-1]: stretch for stretch in diagram.stretches if stretch.degree}
        self._events = [layer.events for layer in self._layers]
        self._observed_in, self._spanned = self._place_observations()

        observed = [context_event(model, name) for name in model.contexts if name in columns]
        behind, self.latents = with_their_parents(model, [*draws_in([diagram]), *observed])
        self.contexts = [name for name in model.contexts if name in behind or name in columns]

        self._literals = functools.cache(
            lambda levels, injected, xs: Literals(self.builder, dict(levels), injected, xs=dict(xs), keys=keys)
        )
        self._path_columns = path_columns(model, columns)
        self._passages = {
            layer: event for layer, events in enumerate(self._events) for event in events if isinstance(event, Passage)
        }
        self._replay = functools.cache(
            lambda rules, literals: Replay(rules, literals, (finishing or {}).get(rules.agent.name))
        )
        self._x_codes = {0.0: 0}  # A code for each x that a row has had.
        self._moves = functools.cache(self._layer_moves)
        self._within_ballot = functools.cache(self._rest_of_ballot)
        self._ballot_moves = functools.cache(self._averaged_moves)

    def _place_observations(self) -> tuple[list[list[int]], np.ndarray]:
        """Return the observations of each layer, and whether one, or a ballot, spans the boundary before each."""
        layer_of = {site: i for i, layer in enumerate(self._layers) for site in layer.observed}
        observed_in: list[list[int]] = [[] for _ in self._layers]
        spanned = np.zeros(len(self._layers) + 1, bool)
        for number, observation in enumerate(self._observations):
            layers = [layer_of[site] for site in observation.sites]
            for layer in layers:
                observed_in[layer].append(number)
            spanned[layers[0] + 1 : layers[-1] + 1] = True
        for ballot in self._ballots.values():
            spanned[ballot.layers[1:]] = True
        return observed_in, spanned

    def hidden(self, cells: np.ndarray) -> list[str]:
        """Return the contexts that some row leaves open, and scenarios have to cover: conditions, then shocks."""

        def is_hidden(name: str) -> bool:
            return name not in self.position or bool((cells[:, self.position[name]] == EMPTY).any())

        return sorted(filter(is_hidden, self.contexts), key=lambda name: name in self.model.shocks)

    def of_trials(self, cells: np.ndarray, contexts: Iterable[str], hidden: Sequence[str]) -> np.ndarray:
        """Return the chance of each row's cells and these contexts, given its covariates.

        An empty covariate is averaged over the workload here, and not by scenarios, which all rows would pay for.
        """
        names = self.model.free_covariates
        if not names:
            return self.multiplied(self.of_runs(cells), self.of_contexts(cells, contexts, hidden))
        values = np.full((len(cells), len(names)), np.nan)
        for column, name in enumerate(names):
            if name in self.columns:
                values[:, column] = numbers_of(self.columns[name])[cells[:, self.position[name]]]
        sources, values, shares = self.model.mix.completed(values)
        xs = self.model.xs(values)
        codes = [self._x_codes.setdefault(x, len(self._x_codes)) for x in xs.ravel().tolist()]
        rows = np.column_stack([cells[sources], np.array(codes, np.int64).reshape(xs.shape)])
        chances = self.multiplied(self.of_runs(rows), self.of_contexts(rows, contexts, hidden))
        parts: list[dict[int, float]] = [{} for _ in cells]
        for source, chance, share in zip(sources.tolist(), chances.tolist(), shares.tolist(), strict=True):
            parts[source][chance] = parts[source].get(chance, 0.0) + share
        return np.array([self._average(part) for part in parts], np.int64)

    def _average(self, shares: Mapping[int, float]) -> int:
        if len(shares) == 1:
            return next(iter(shares))
        return self.builder.dot((value, self.builder.setting(Constant(share))) for value, share in shares.items())

    def of_runs(self, cells: np.ndarray) -> np.ndarray:
        """Return the chance of each row's cells, given the scenario and the contexts that the row names.

        After its cells, a row may have the code of each free covariate's x. Without those, each x is 0.
        """
        by_layer = [self._given_at(layer, cells) for layer in range(len(self._layers))]
        matrices = self._stretch(by_layer, 0, len(by_layer), len(cells))
        whole_run: _Entry = (0, (), 0)
        chances = np.array([matrix.get(whole_run, ZERO) for matrix in matrices.values], np.int64)
        return chances[matrices.which]

    def plain_moves(self, cells: np.ndarray) -> Iterator[tuple[int, Mapping[str, int]]]:
        """Yield each row with a replayed path, and how often that has surely made each move, by the move's share."""
        for layer, passage in self._passages.items():
            givens = self._given_at(layer, cells)
            made: list[Counter[str]] = [Counter() for _ in givens.values]
            for given, moves in zip(givens.values, made, strict=True):
                if (path := self._path_at(layer, given)) is not None:
                    replay = self._replay(passage.rules, self._literals(given.levels, given.injected, given.xs))
                    moves.update(replay.plain_moves(path))
            yield from ((row, made[which]) for row, which in enumerate(givens.which.tolist()) if made[which])

    def of_contexts(self, cells: np.ndarray, names: Iterable[str], hidden: Sequence[str]) -> np.ndarray:
        """Return the chance that these contexts are as the scenario has them, and as each row says."""

        def times_chance(name: str, product: int, given: _Given) -> int:
            literals = self._literals(given.levels, given.injected, given.xs)
            chance = literals.scenario_chance(self.model, name)
            if name in hidden and name in literals.known:
                chance = self.builder.pair(chance, self.builder.setting((name, literals.known[name])))
            return self.builder.pair(product, chance)

        products = _ByRow(np.zeros(len(cells), np.int64), [ONE])
        for name in names:
            given = self._given(cells, (), [context_event(self.model, name)], [name])
            products = products.paired(given, functools.partial(times_chance, name))
        return np.array(products.values, np.int64)[products.which]

    def multiplied(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        products = [self.builder.pair(a, b) for a, b in zip(first.tolist(), second.tolist(), strict=True)]
        return np.array(products, np.int64)

    def _given_at(self, layer: int, cells: np.ndarray) -> _ByRow[_Given]:
        columns = [self._observations[number].codes_in(cells) for number in self._observed_in[layer]]
        return self._given(cells, columns, self._events[layer])

    def _given(
        self, cells: np.ndarray, columns: Sequence[np.ndarray], events: Collection[Event], contexts: Sequence[str] = ()
    ) -> _ByRow[_Given]:
        """Return what each row says in some columns, and of the contexts and the injection that some events rest on."""
        behind = set(contexts).union(*map(contexts_behind, events))
        recorded = sorted(behind & self.position.keys())
        context_columns = [self.position[name] for name in recorded]
        part = np.column_stack([*columns, cells[:, context_columns], self._injections(cells, events)])
        covariates = sorted({name for event in events for name in event.covariates}) if MIX in behind else []
        x_codes = self._x_columns(cells, covariates)
        first, which = distinct_rows(np.column_stack([part, x_codes]) if covariates else part)
        x_of_code = list(self._x_codes)
        distinct = []
        for (*codes, injection), of_xs in zip(part[first].tolist(), x_codes[first].tolist(), strict=True):
            xs = tuple((name, x_of_code[code]) for name, code in zip(covariates, of_xs, strict=True))
            context_codes = zip(recorded, codes[len(columns) :], strict=True)
            levels = tuple((name, self.model.levels(name)[code]) for name, code in context_codes if code >= 0)
            injected = None if injection == EMPTY else self._faults[injection]
            distinct.append(_Given(tuple(codes[: len(columns)]), levels, injected, xs))
        return _ByRow(which, distinct)

    def _x_columns(self, cells: np.ndarray, covariates: Sequence[str]) -> np.ndarray:
        if cells.shape[1] == len(self.columns):
            return np.zeros((len(cells), len(covariates)), np.int64)
        return cells[:, [len(self.columns) + self.model.free_covariates.index(name) for name in covariates]]

    def _injections(self, cells: np.ndarray, events: Collection[Event]) -> np.ndarray:
        """Return each row's injected fault, or `EMPTY` unless it forces one of these events."""
        if not self._faults:
            return np.full(len(cells), EMPTY)
        codes = cells[:, self.position["injected"]]
        forcing = [self._faults.index(event.forced_by) for event in events if event.forced_by in self._faults]
        return np.where(np.isin(codes, forcing), codes, EMPTY)

    def _states(self, boundary: int) -> int:
        return len(self._layers[boundary].roots) if boundary < len(self._layers) else 1

    def _stretch(self, by_layer: list[_ByRow[_Given]], start: int, stop: int, rows: int) -> _ByRow[_Matrix]:
        """Return each row's product of the matrices of some layers."""
        cut = self._best_cut(by_layer, start, stop) if rows > _FEW_ROWS else None
        if cut is not None:
            before = self._stretch(by_layer, start, cut, rows)
            after = self._stretch(by_layer, cut, stop, rows)
            return before.paired(after, self._product)
        identity: _Matrix = {(state, (), state): ONE for state in range(self._states(stop))}
        matrices = _ByRow(np.zeros(rows, np.int64), [identity])
        while stop > start:
            if ballot := self._ballots.get(stop - 1):
                votes = _together([by_layer[layer] for layer in ballot.layers])
                matrices = matrices.paired(votes, functools.partial(self._step_back, self._ballot_moves, stop - 1))
                stop = ballot.layers.start
            else:
                stop -= 1
                matrices = matrices.paired(by_layer[stop], functools.partial(self._step_back, self._moves, stop))
        return matrices

    def _best_cut(self, by_layer: list[_ByRow[_Given]], start: int, stop: int) -> int | None:
        """Return the narrow boundary that best halves the logarithm of the rows' variety, if it pays to cut."""
        if stop - start < 2:
            return None
        *variety_before, variety = np.cumsum([np.log(len(given.values)) for given in by_layer[start:stop]]).tolist()
        if variety <= np.log(_FEW_ROWS):
            return None
        costs = {}
        for cut, before in enumerate(variety_before, start=start + 1):
            if not self._spanned[cut] and self._states(cut) <= _NARROW and 0 < before < variety:
                costs[cut] = (abs(before - variety / 2), self._states(cut))
        return min(costs, key=costs.__getitem__, default=None)

    def _product(self, first: _Matrix, second: _Matrix) -> _Matrix:
        terms: dict[_Entry, list[tuple[int, int]]] = {}
        for (source, _, middle), a in first.items():
            for (state, _, end), b in second.items():
                if state == middle:
                    terms.setdefault((source, (), end), []).append((a, b))
        return {entry: self.builder.dot(pairs) for entry, pairs in terms.items()}

    def _step_back[G](
        self, moves: Callable[[int, G, _Pending], _Moves], layer: int, after: _Matrix, given: G
    ) -> _Matrix:
        terms: dict[_Entry, list[tuple[int, int]]] = {}
        for (state, pending, end), onward in after.items():
            for source, still_pending, chance in moves(layer, given, pending).get(state, ()):
                terms.setdefault((source, still_pending, end), []).append((chance, onward))
        return {entry: self.builder.dot(pairs) for entry, pairs in terms.items()}

    def _averaged_moves(self, last: int, givens: tuple[_Given, ...], pending: _Pending) -> _Moves:
        """Return the ways through all the layers of the ballot that ends at one."""
        ballot = self._ballots[last]
        moves: _Moves = {}
        for (source, still_pending, state), chance in self._within_ballot(last, givens, pending).items():
            moves.setdefault(state, []).append((source, still_pending, ballot.averaged(self.builder, chance)))
        return moves

    def _rest_of_ballot(self, last: int, givens: tuple[_Given, ...], pending: _Pending) -> _Matrix:
        """Return the product of a ballot's last layers, one for each of the `givens`."""
        if not givens:
            return {(state, pending, state): ONE for state in range(self._states(last + 1))}
        after = self._within_ballot(last, givens[1:], pending)
        return self._step_back(self._moves, last + 1 - len(givens), after, givens[0])

    def _layer_moves(self, layer: int, given: _Given, pending: _Pending) -> _Moves:
        """Return the ways into each state after a layer that agree with a row's cells, with their chances."""
        demands = self._demands(layer, given)

        def reached(exit_: Exit) -> tuple[int, _Pending] | None:
            executions = dict(pending)
            for number, wanted, place, is_first in demands:
                later = executions.pop(number, 0)
                count = self._observations[number].step_back(later, exit_.observations[place], wanted, is_first)
                if count is None:
                    return None
                if count:
                    executions[number] = count
            return exit_.state, tuple(sorted(executions.items()))

        weights = self._layers[layer].weights(self.builder, self._chances_at(layer, given), reached)
        moves: _Moves = {}
        for source, chances in enumerate(weights):
            for (state, still_pending), chance in chances.items():
                moves.setdefault(state, []).append((source, still_pending, chance))
        return moves

    def _chances_at(self, layer: int, given: _Given) -> EventChances:
        literals = self._literals(given.levels, given.injected, given.xs)
        if layer not in self._passages:
            return literals
        path = self._path_at(layer, given)

        def chances(event: Event) -> Sequence[int]:
            assert isinstance(event, Passage)
            return self._replay(event.rules, literals).chances(event, path)

        return functools.cache(chances)

    def _path_at(self, layer: int, given: _Given) -> Path | None:
        for number, code in zip(self._observed_in[layer], given.codes, strict=True):
            name = list(self.columns)[self._observations[number].column]
            if code >= 0 and name in self._path_columns:
                return parse_path(self.columns[name][code])
        return None

    def _demands(self, layer: int, given: _Given) -> list[_Demand]:
        shown = self._layers[layer].observed
        demands = []
        for number, code in zip(self._observed_in[layer], given.codes, strict=True):
            observation = self._observations[number]
            wanted = observation.wanted(code)
            if wanted is not IGNORED:
                place = next(i for i, site in enumerate(shown) if site in observation.site_set)
                demands.append(_Demand(number, wanted, place, is_first=shown[place] is observation.sites[0]))
        return demands
