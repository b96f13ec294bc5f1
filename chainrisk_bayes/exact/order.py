"""The order in which the exact engine takes the branches of a join, where they share sources or shocks.

Each of those is in flight from the first branch that needs it to the last, and doubles the states there. The model's
own schedule stays as it is, since the simulator's streams and the rows of a result follow that.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from chainrisk_bayes.model.description import Loop, Model, Node, Schedule

_FEWEST_SHARED = 4  # With fewer sources and shocks, or fewer branches, any order is cheap.
_MOST_CELLS = 5e8  # That a part of the search reads: about a second.
_STARTS = 8
_MOVES = 150  # For each branch.
_MOST_MOVES = 8000
_STATES_OF_A_MOVE = 4  # Trying a move takes as long as building so many states.
_MOST_DOUBLINGS = 500  # More would overflow.


def tally_widths(join: Node, inputs: int) -> np.ndarray:
    """Return about how many tallies a join has to tell apart after each of its inputs."""
    taken = np.arange(1, inputs + 1)
    undecided = max(0, min(join.k, inputs - join.k + 1))
    return np.minimum(np.minimum(taken, inputs - taken), undecided) + 1


def elimination_order(model: Model, schedule: Schedule, shocks: Collection[str]) -> Schedule:
    """Return the same steps in a running order that keeps few sources, and few of these shocks, in flight."""
    steps = {
        step.check if isinstance(step, Loop) else step: (
            replace(step, schedule=elimination_order(model, step.schedule, shocks)) if isinstance(step, Loop) else step
        )
        for step in schedule
    }
    graph = _Steps(model, steps, shocks)
    order = list(steps)
    for join in steps:
        if len(graph.before[join]) >= _FEWEST_SHARED:
            order = graph.reordered(order, model.nodes[join])
    return tuple(steps[name] for name in order)


class _Steps:
    """The edges between the steps of one schedule, in which a loop goes by its check's name."""

    def __init__(self, model: Model, steps: Mapping[str, str | Loop], shocks: Collection[str]) -> None:
        step_of = {
            node: name for name, step in steps.items() for node in (step.body if isinstance(step, Loop) else [step])
        }
        self._position = {name: position for position, name in enumerate(steps)}
        self.before: dict[str, set[str]] = {name: set() for name in steps}
        self._after: dict[str, set[str]] = {name: set() for name in steps}
        self._hit_by: dict[str, set[str]] = {}
        for node, name in step_of.items():
            for shock in model.shocks_on[node]:
                if shock.name in shocks:
                    self._hit_by.setdefault(shock.name, set()).add(name)
            for target in (*model.successors[node], model.fallbacks.get(node)):
                if target in step_of and step_of[target] != name:
                    self.before[step_of[target]].add(name)
                    self._after[name].add(step_of[target])

    def _branch(self, last: str, join: str) -> list[str]:
        """Return a step and all those whose work goes nowhere but to it, or straight to the join."""
        branch = [last]
        readers: Counter[str] = Counter()
        for step in branch:
            for source in self.before[step]:
                readers[source] += 1
                if readers[source] == len(self._after[source]) - (join in self._after[source]):
                    branch.append(source)
        return branch

    def reordered(self, order: list[str], join: Node) -> list[str]:
        """Return the order with a join's branches just before it, and each source just before its first reader."""
        position = self._position.__getitem__
        lasts = sorted((step for step in self.before[join.name] if len(self._after[step]) == 1), key=position)
        if len(lasts) < _FEWEST_SHARED:
            return order
        branches = [self._branch(last, join.name) for last in lasts]
        row_of = {step: row for row, branch in enumerate(branches, 1) for step in branch}
        reads = [{source for step in branch for source in self.before[step]} - row_of.keys() for branch in branches]
        sources = set[str]().union(*reads)
        fixed = {source for source in sources if not self._after[source] - {join.name} <= row_of.keys()}
        # Those among the branches would all come to be in flight at once, which the costs below do not show.
        start = min(map(position, row_of))
        if sum(position(source) > start for source in fixed) >= _FEWEST_SHARED:
            return order

        users = [self._after[source] - {join.name} | ({source} & fixed) for source in sorted(sources)]
        needs = self._needs([*users, *self._hit_by.values()], row_of, join.name)
        rows = _best_order(needs, tally_widths(join, len(lasts)))[1:-1]
        if rows == sorted(rows):
            return order

        place = {step: place for place, step in enumerate(order)}.__getitem__
        moved: dict[str, None] = {}
        for row in rows:
            for source in sorted(reads[row - 1] - fixed - moved.keys()):
                moved |= dict.fromkeys(sorted(self._branch(source, join.name), key=place))
            moved |= dict.fromkeys(sorted(branches[row - 1], key=place))
        others = [step for step in order if step not in moved]
        at = others.index(join.name)
        return [*others[:at], *moved, *others[at:]]

    def _needs(self, users: list[set[str]], row_of: Mapping[str, int], join: str) -> np.ndarray:
        """Return needs[part, source or shock], where the order matters to it.

        The parts are the branches, between all that runs earlier and all that runs later.
        """
        shared = [steps for steps in users if not row_of.keys().isdisjoint(steps)]
        needs = np.zeros((max(row_of.values()) + 2, len(shared)), bool)
        for column, steps in enumerate(shared):
            for step in steps:
                outside = 0 if self._position[step] < self._position[join] else -1
                needs[row_of.get(step, outside), column] = True
        is_always_in_flight = (needs[0] | needs[1:-1].all(axis=0)) & (needs[-1] | needs[1:-1].all(axis=0))
        return needs[:, (needs.sum(axis=0) > 1) & ~is_always_in_flight]


def _best_order(needs: np.ndarray, widths: np.ndarray) -> list[int]:
    """Order the rows of `needs`, of which the first and last stay put: greedily, then by single moves."""

    def cost(order: list[int]) -> float:
        ordered = needs[order]
        in_flight = np.logical_or.accumulate(ordered) & np.logical_or.accumulate(ordered[::-1])[::-1]
        return float(widths @ np.exp2(np.minimum(in_flight[1:-1].sum(axis=1), _MOST_DOUBLINGS)))

    given = list(range(len(needs)))
    if needs.shape[1] < _FEWEST_SHARED:
        return given
    affordable = int(_MOST_CELLS / needs.size)
    starts = 1 + np.argsort(needs[1:-1].sum(axis=1), kind="stable")[: min(_STARTS, affordable // len(needs))]
    order = min([given, *(_greedy_order(needs, int(start)) for start in starts)], key=cost)
    least = cost(order)
    moves = int(min(_MOVES * len(widths), _MOST_MOVES, affordable / _STARTS, least / _STATES_OF_A_MOVE))
    for source, target in np.random.default_rng(0).integers(1, len(needs) - 1, (moves, 2)).tolist():
        moved = order.copy()
        moved.insert(target, moved.pop(source))
        if (found := cost(moved)) <= least:
            order, least = moved, found
    return order if least < cost(given) else given


def _greedy_order(needs: np.ndarray, start: int) -> list[int]:
    """Go on from one branch, always to that which brings the fewest into flight, and ends the most."""
    order = [0, start]
    remaining = [part for part in range(1, len(needs) - 1) if part != start]
    while remaining:
        candidates = needs[remaining]
        is_new = ~needs[order].any(axis=0)
        is_last = candidates.sum(axis=0) + needs[-1] == 1
        growth = (candidates & is_new).sum(axis=1) - (candidates & is_last).sum(axis=1)
        order.append(remaining.pop(int(growth.argmin())))
    return [*order, len(needs) - 1]
