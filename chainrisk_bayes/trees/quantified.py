"""A fault tree with draws of its deviates, and the diagrams that the questions about it share."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.engine.diagram import MOST_NODES, TooManyNodes
from chainrisk_bayes.engine.evaluation import Inputs, differentiate, evaluate
from chainrisk_bayes.engine.formula import FALSE, TRUE, Formula
from chainrisk_bayes.engine.joints import circuit_of_joints
from chainrisk_bayes.engine.modules import simplified
from chainrisk_bayes.engine.solving import (
    Solution,
    circuit_of,
    diagrams_of,
    likely_order,
    solve,
    solve_narrow,
    solve_whole,
)
from chainrisk_bayes.engine.sweeping import swept
from chainrisk_bayes.engine.truncation import bounding_circuits
from chainrisk_bayes.errors import LimitError, ModelError, listed
from chainrisk_bayes.model.chances import WORK
from chainrisk_bayes.progress import working
from chainrisk_bayes.trees.agents.passages import Evaluated
from chainrisk_bayes.trees.ballots import MOST_BALLOT_NODES, Ballots
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.deviates import values_given
from chainrisk_bayes.trees.expressions import Expression, Value, compute
from chainrisk_bayes.trees.formulas import TreeFormula
from chainrisk_bayes.trees.grids import Points, ballot_points, ballot_sizes, grid_points, task_splits
from chainrisk_bayes.trees.priors import Drawn

_MOST_WORK = 1.5e10  # Operations times draws for one question: about ten seconds.
_MOST_CELLS = 3e7  # Chances held at once for the points of the latents' grid.
_FEWEST_DRAWS = 32
LONG_PIPELINE = 250  # Basic events, from which a sweep is quicker than applying the gates.


@dataclass(frozen=True, eq=False)
class Sample:
    """The chance of each event's variable (rows), for the draws at `positions`, at the `points` of any latents.

    An event of a ballot has its mean there, and `ballots` has its chance at each point of the panel's latent.
    """

    table: np.ndarray
    points: Points | None
    positions: np.ndarray
    notes: tuple[str, ...] = ()
    ballots: Ballots | None = None
    passages: Sequence[Evaluated] = ()

    def with_calls(self, tree: Tree, items: Collection[str], change: Callable[[Evaluated], Evaluated]) -> "Sample":
        """Return the sample with the passages that have these items changed. Their blame is then of no use."""
        changed = [change(passage) for passage in self.passages if passage.numbers_of(items)]
        if not changed:
            return self
        table = self.table.copy()
        for passage in changed:
            for name, chances in passage.chances(blamed=False).items():
                if name in tree.of_agents:
                    table[tree.of_agents[name]] = chances
        return replace(self, table=table)

    def summed(self, values: np.ndarray) -> np.ndarray:
        """Sum the latents out of an array whose last axis is the table's."""
        return self.points.summed(values) if self.points else values

    def scaled(self, events: Sequence[int], factor: float) -> "Sample":
        """Return the sample with these events' chances multiplied, at every point."""
        table = self.table.copy()
        table[list(events)] *= factor
        return replace(self, table=table, ballots=self.ballots and self.ballots.scaled(events, factor))

    def together(self, events: Sequence[int]) -> np.ndarray:
        """Return for each draw the mean of the product of these events' chances."""
        voting = [event for event in events if self.ballots and self.ballots.names[event]]
        others = self.summed(self.table[[event for event in events if event not in voting]].prod(axis=0))
        return others * self.ballots.together(voting) if self.ballots else others

    def _inputs(self, circuit: Circuit, forced: Sequence[int] = (), state: float = 0.0) -> Inputs:
        rows = np.array(circuit.parameters, np.int64)
        rows[np.isin(rows, forced)] = -1
        return Inputs(self.table, rows, np.full(len(rows), state))

    def at_points(self, circuit: Circuit, forced: Sequence[int] = (), state: float = 0.0) -> np.ndarray:
        if self.ballots:
            return self.ballots.evaluate(circuit, self.table, self.points, dict.fromkeys(forced, state))
        return evaluate(circuit, self._inputs(circuit, forced, state))

    def chances(self, circuit: Circuit) -> np.ndarray:
        return np.minimum(self.summed(self.at_points(circuit)), 1.0)

    def slopes(self, circuit: Circuit) -> tuple[np.ndarray, np.ndarray]:
        """Return a circuit's value at each point, and its derivative by each variable's chance.

        That of a ballot's event is by its mean, as `scaled` would move it, and is already summed over the points.
        """
        if self.ballots:
            return self.ballots.slopes(circuit, self.table, self.points)
        return differentiate(circuit, self._inputs(circuit), np.arange(len(self.table)))


class Means(NamedTuple):
    """Mean chances by name, and the fewest draws that any of them comes from."""

    chances: Mapping[str, float]
    draws: int


class QuantifiedTree:
    """`drawn` has the draws of the deviates. With none, one draw says all."""

    def __init__(
        self,
        tree: Tree,
        drawn: Drawn,
        budget: int = MOST_NODES,
        like: "QuantifiedTree | None" = None,
        refusals: dict[str, str] | None = None,
    ) -> None:
        """A tree with the same gates, `like`, shares its diagrams with this one.

        `refusals` says by top gate why it has no solution. Trees with the same gates under their tops may share it.
        """
        self.tree = tree
        self.budget = min(budget, MOST_BALLOT_NODES) if tree.ballots else budget
        self.drawn = {name: drawn[name] for name in tree.deviates}
        self.draws = max(map(len, self.drawn.values()), default=1)
        self.logic: TreeFormula = like.logic if like else TreeFormula(tree)
        self.solutions: dict[str, Solution] = like.solutions if like else {}
        if refusals is None:
            refusals = like.refusals if like else {}
        self.refusals: dict[str, str] = refusals
        self._bounds: dict[str, tuple[float, float]] = {}
        self._chances: dict[str, np.ndarray] = {}
        self.clipped: dict[str, float] = {}  # The share of each event's draws that lay outside [0, 1].

    def solution(self, top: str) -> Solution:
        """Return a top gate's circuit, or raise a `LimitError` that holds its bounds."""
        if top not in self.solutions and top not in self.refusals:
            try:
                with working("solving the fault tree"):
                    self.solutions[top] = self._solved(top)
            except TooManyNodes as error:
                self.refusals[top] = str(error)
        if top in self.solutions:
            return self.solutions[top]
        reason = self.refusals[top]
        lower, upper = self.bounds(top)
        raise LimitError(
            f"The fault tree of {top} is too large to solve exactly. {reason} Truncated cut sets and path sets give "
            f"only bounds: at the events' mean chances, its probability lies between {lower:.3g} and {upper:.3g}, "
            "to three digits. `FaultTree.bounds()` gives them with the cut sets of low order."
        )

    def _solved(self, top: str) -> Solution:
        logic = self.logic
        if self.tree.is_of_pipeline and len(self.tree.events) >= LONG_PIPELINE:
            running_order = logic.gathered(range(len(self.tree.events)))
            with suppress(TooManyNodes):
                return solve_narrow(logic.formula, logic.literals[top], running_order, self.budget)
        if not self.tree.ballots:
            return solve(logic.formula, logic.literals[top], self.budget, logic.hints())
        # A module would be taken as independent of the other events of its ballots.
        formula, root = simplified(logic.formula, logic.literals[top])
        orders = [logic.gathered(order) for order in (*logic.hints(), likely_order(formula, root))]
        return solve_whole(formula, root, orders, self.budget)

    def bounds(self, top: str) -> tuple[float, float]:
        """Return bounds on a top gate's probability with each event at its mean chance, given any latents."""
        if top not in self._bounds:
            formula, root = simplified(self.logic.formula, self.logic.literals[top])
            order = likely_order(formula, root)
            if self.tree.ballots:
                order = self.logic.gathered(order)
            sample = self._at_means()
            lower, upper = bounding_circuits(formula, root, order, sample.summed(sample.table)[:, 0])
            self._bounds[top] = (
                max(sample.chances(circuit).item() for circuit in lower),
                min(sample.chances(circuit).item() for circuit in upper),
            )
        return self._bounds[top]

    def _at_means(self) -> Sample:
        if not self.tree.has_latents:
            return Sample(self.sample().table.mean(axis=1, keepdims=True), None, np.zeros(1, int))
        means = {name: values.mean(keepdims=True) for name, values in self.drawn.items()}
        return QuantifiedTree(self.tree, means, like=self).sample()

    def order(self, top: str) -> list[int]:
        return self.logic.gathered(self.solution(top).order)

    def sample(self, work: float = 0.0, what: str = "The figures") -> Sample:
        """Return all the draws, or as many as can be afforded where each costs so many operations."""
        points = self._points_a_draw
        most = _MOST_WORK / max(work * points, 1.0)
        if self.tree.has_latents or self.tree.passages:
            most = min(most, _MOST_CELLS / (points * self._cells))
        count = max(int(most), _FEWEST_DRAWS)
        if count >= self.draws:
            return self._all_draws
        note = f"{what} come from {count:,} of the {self.draws:,} draws, to bound their cost."
        return self.sample_at(self.spread_positions(count), self.tree.levels, (note,))

    @property
    def _cells(self) -> int:
        return len(self.tree.events) + 1 + sum(passage.cells for passage in self.tree.passages)

    @cached_property
    def spreads(self) -> np.ndarray:
        """How much tasks differ in each draw."""
        return self._largest_spreads([*self.tree.varied.values(), *(chance for _, chance in self.tree.varied_in_calls)])

    @cached_property
    def _ballot_sizes(self) -> np.ndarray:
        return ballot_sizes(self._largest_spreads(self.tree.votes.values()), self.tree.most_members)

    def _largest_spreads(self, chances: Iterable[Expression]) -> np.ndarray:
        known = values_given(self.tree.parameters, self.drawn)
        spreads = np.zeros(self.draws)
        for spread in {chance.arguments[1] for chance in chances}:
            spreads = np.maximum(spreads, compute(spread, known))
        return spreads

    @cached_property
    def _points_a_draw(self) -> float:
        points = self.tree.levels ** len(self.tree.latents)
        of_runs = points * float(task_splits(self.spreads, points).mean()) if self.tree.latents else 1.0
        return of_runs + float(self._ballot_sizes.mean()) if self.tree.ballots else of_runs

    def spread_positions(self, count: int) -> np.ndarray:
        """Return the positions of at most so many draws, evenly spread."""
        return np.unique(np.linspace(0, self.draws - 1, count).astype(int))

    @cached_property
    def _all_draws(self) -> Sample:
        return self.sample_at(np.arange(self.draws), self.tree.levels)

    def sample_at(
        self,
        positions: np.ndarray,
        levels: int,
        notes: tuple[str, ...] = (),
        *,
        refined: bool = True,
        blamed: bool = True,
    ) -> Sample:
        """Return the draws at `positions`, with each latent on a grid of so many `levels`.

        A `refined` grid is finer in the draws in which tasks differ much, and that of panels has no need of `levels`.
        A sample that is not `blamed` is quicker for an agent, and gives only the top gate's chance.
        """
        tree = self.tree
        points = None
        columns = positions
        if tree.latents:
            points = grid_points(tree.latents, levels, self.spreads[positions] if refined else np.zeros(len(positions)))
            columns = positions[points.draws]
        drawn = self.drawn
        if points or len(positions) != self.draws:
            drawn = {name: values[columns] for name, values in drawn.items()}
        known = values_given(tree.parameters, drawn)
        if points:
            known |= points.values
        passages = [passage.at(known, len(columns)) for passage in tree.passages]
        for passage in passages:
            known |= passage.chances(blamed=blamed)
        table = np.empty((len(tree.events), len(columns)))
        computed: dict[Value, np.ndarray] = {}  # The attempts of a loop share a chance, and a varied one is costly.
        for row, (name, event) in zip(table, tree.events.items(), strict=True):
            if name in tree.votes:
                row[:] = compute(tree.votes[name].arguments[0], known)
            elif name not in tree.varied:
                row[:] = compute(event.chance, known)
            elif event.chance in computed:
                row[:] = computed[event.chance]
            else:
                row[:] = compute(event.chance, known)
                computed[event.chance] = row
        if not 0 <= table.min(initial=0) <= table.max(initial=0) <= 1:
            self._clip(table)
        ballots = self._ballots_at(positions, None if refined else levels) if tree.ballots else None
        return Sample(table, points, positions, notes, ballots, passages)

    def _ballots_at(self, positions: np.ndarray, levels: int | None) -> Ballots:
        tree = self.tree
        if levels:
            points = grid_points([WORK], levels, np.zeros(len(positions)))
        else:
            points = ballot_points(self._ballot_sizes[positions], tree.most_members)
        drawn = {name: values[positions][points.draws] for name, values in self.drawn.items()}
        known = values_given(tree.parameters, drawn) | points.values
        chances = {number: event.chance for number, event in enumerate(tree.events.values()) if event.ballot}
        row_of = {chance: row for row, chance in enumerate(dict.fromkeys(chances.values()))}
        table = np.empty((len(row_of), len(points.draws)))
        for chance, row in row_of.items():
            table[row] = compute(chance, known)
        rows = {number: row_of[chance] for number, chance in chances.items()}
        return Ballots(tuple(event.ballot for event in tree.events.values()), rows, table, points)

    def _clip(self, table: np.ndarray) -> None:
        broken = [name for name, row in zip(self.tree.events, table, strict=True) if np.isnan(row).any()]
        if broken:
            raise ModelError(
                f"The probability of {listed(broken)} has no value in some draws, as where a normal deviate makes a "
                "rate negative. Use a deviate that keeps to the range, such as a lognormal one."
            )
        shares = ((table < 0) | (table > 1)).mean(axis=1)
        self.clipped |= {name: float(share) for name, share in zip(self.tree.events, shares, strict=True) if share}
        np.clip(table, 0, 1, out=table)

    def chance(self, top: str) -> np.ndarray:
        """Return a top gate's probability, draw by draw."""
        if top not in self._chances:
            circuit = self.solution(top).circuit
            self._chances[top] = np.concatenate([sample.chances(circuit)[0] for sample in self._in_parts()])
        return self._chances[top]

    def _in_parts(self) -> Iterator[Sample]:
        """Yield all the draws, as many at a time as memory allows."""
        parts = math.ceil(self.draws * self._points_a_draw * self._cells / _MOST_CELLS)
        if parts == 1 or not (self.tree.has_latents or self.tree.passages):
            yield self._all_draws
            return
        for positions in np.array_split(np.arange(self.draws), min(parts, self.draws)):
            yield self.sample_at(positions, self.tree.levels, blamed=False)

    def criticality(self, top: str, draws: int = 1000) -> dict[str, float]:
        """Return the mean criticality of each basic event that is something going wrong, from a few draws."""
        circuit = self.solution(top).circuit
        affordable = self.sample(20 * len(circuit.ops)).positions
        stride = math.ceil(len(affordable) / draws)
        sample = self.sample_at(affordable[::stride], self.tree.levels)
        total, slopes = sample.slopes(circuit)
        means = (sample.summed(slopes * sample.table) / np.maximum(sample.summed(total), 1e-300)).mean(axis=1)
        by_event = zip(self.tree.events.values(), means.tolist(), strict=True)
        return {event.name: mean for event, mean in by_event if event.role != "state"}

    def happenings(self, sample: Sample) -> np.ndarray:
        """Return the table with each level's own chance, in place of its chance given that no earlier one holds."""
        table = sample.table.copy() if self.tree.choices else sample.table
        for levels in self.tree.choices.values():
            rows = [self.logic.number[level] for level in levels]
            table[rows[1:]] *= np.cumprod(1 - sample.table[rows[:-1]], axis=0)
        return table

    def circuit(self, literals: Sequence[int], top: str) -> tuple[Circuit, np.ndarray]:
        """Return the circuit of any literals, in the order that suits `top`, and which of them fit the budget."""
        nodes, roots = self.diagrams(self.logic.formula, literals, top)
        return circuit_of(nodes, np.maximum(roots, 0), self.order(top)), roots >= 0

    def joint_circuit(self, literals: Sequence[int], top: str, *, alone: bool = False) -> tuple[Circuit, np.ndarray]:
        """As `circuit`, for the top gate together with each literal, and then, if asked, for each literal `alone`."""
        formula = self.logic.formula
        root = self.logic.literals[top]
        if literals and root not in (FALSE, TRUE) and self.solution(top).bdd and not self.tree.ballots:
            with suppress(TooManyNodes):
                circuit = circuit_of_joints(formula, root, literals, self.order(top), self.budget, alone=alone)
                return circuit, np.ones(len(circuit.outputs), np.bool_)
        with_top = [formula.all_of([root, literal]) for literal in literals]
        return self.circuit([*with_top, *literals] if alone else with_top, top)

    def diagrams(self, formula: Formula, literals: Sequence[int], top: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes and roots of some literals in the order that suits `top`. A root past the budget is -1."""
        order = self.order(top)
        if self.solution(top).bdd:
            with suppress(TooManyNodes):
                return swept(formula, literals, order, self.budget)
        return diagrams_of(formula, literals, order, self.budget)

    @cached_property
    def means(self) -> Means:
        """Those of every event and of every gate under a top. A gate past the budget has NaN."""
        tree = self.tree
        sample = self.sample()
        draws = len(sample.positions)
        event_means = sample.summed(self.happenings(sample)).mean(axis=1)
        means = dict(zip(tree.events, event_means.tolist(), strict=True))
        means |= {name: float(house.state) for name, house in tree.houses.items()}
        for top in tree.tops:
            below = tree.below([top])
            gates = [name for name in tree.gates if name in below and name not in means and name != top]
            if gates:
                of_gates = self._gate_means(gates, top)
                means |= of_gates.chances
                draws = min(draws, of_gates.draws)
            means[top] = float(self.chance(top).mean())
        return Means(means, draws)

    def _gate_means(self, gates: Sequence[str], top: str) -> Means:
        """A pipeline's gates share most nodes with its latest events first. Any past the budget get a second try."""
        means = dict.fromkeys(gates, math.nan)
        draws = self.draws
        own_order = self.order(top)
        for order in (next(iter(self.logic.hints()), own_order), own_order):
            left = [name for name in gates if math.isnan(means[name])]
            if not left:
                break
            literals = [self.logic.literals[name] for name in left]
            nodes, roots = diagrams_of(self.logic.formula, literals, order, self.budget // 4)
            circuit = circuit_of(nodes, np.maximum(roots, 0), order)
            sample = self.sample(len(circuit.ops) + 500 * len(left))
            draws = min(draws, len(sample.positions))
            found = sample.chances(circuit).mean(axis=1)
            means |= zip(left, np.where(roots >= 0, found, np.nan).tolist(), strict=True)
        return Means(means, draws)
