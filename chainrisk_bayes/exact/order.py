"""The order in which the exact engine takes the branches of a join, where they read shared sources.

A source is in flight from its first reader to its last, and each one in flight doubles the states. The model's own
schedule stays as it is, since the simulator's streams and the rows of a result follow that.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from chainrisk_bayes.model.description import Loop, Model, Schedule

_FEWEST_SOURCES = 4  # With fewer, any order is cheap.
_MOST_SOURCES = 500  # Choosing takes time with their square.

type _Reads = Mapping[str, frozenset[str]]  # The shared sources of each branch, which is named by its last step.


def elimination_order(model: Model, schedule: Schedule, carried: Collection[str]) -> Schedule:
    """Return the same steps in a running order that keeps few sources in flight. `carried` shocks count as sources."""
    steps = {
        step.check if isinstance(step, Loop) else step: (
            replace(step, schedule=elimination_order(model, step.schedule, carried)) if isinstance(step, Loop) else step
        )
        for step in schedule
    }
    graph = _Steps(model, steps, carried)
    order = list(steps)
    for join in steps:
        if len(graph.before[join]) >= _FEWEST_SOURCES:
            order = graph.reordered(order, join)
    return tuple(steps[name] for name in order)


class _Steps:
    """The edges between the steps of one schedule, in which a loop goes by its check's name."""

    def __init__(self, model: Model, steps: Mapping[str, str | Loop], carried: Collection[str]) -> None:
        step_of = {
            node: name for name, step in steps.items() for node in (step.body if isinstance(step, Loop) else [step])
        }
        self._position = {name: position for position, name in enumerate(steps)}
        self.before: dict[str, set[str]] = {name: set() for name in steps}
        self._after: dict[str, set[str]] = {name: set() for name in steps}
        self._shocks: dict[str, set[str]] = {name: set() for name in steps}
        for node, name in step_of.items():
            self._shocks[name].update(shock.name for shock in model.shocks_on[node] if shock.name in carried)
            for target in (*model.successors[node], model.fallbacks.get(node), model.nodes[node].panel):
                if target in step_of and step_of[target] != name:
                    self.before[step_of[target]].add(name)
                    self._after[name].add(step_of[target])

    def _branch(self, last: str) -> list[str]:
        """Return a step and all those whose work goes nowhere but to it."""
        branch = [last]
        for step in branch:
            branch += [source for source in self.before[step] if len(self._after[source]) == 1]
        return branch

    def reordered(self, order: list[str], join: str) -> list[str]:
        """Return the order with a join's branches just before it, and each source just before its first reader."""
        lasts = sorted(
            (step for step in self.before[join] if len(self._after[step]) == 1), key=self._position.__getitem__
        )
        branches = {last: self._branch(last) for last in lasts}
        reads = {
            last: frozenset().union(*(self.before[step] | self._shocks[step] for step in branch)).difference(branch)
            for last, branch in branches.items()
        }
        sources = frozenset().union(*reads.values())
        shared = sources.intersection(self.before)
        if len(shared) < _FEWEST_SOURCES or len(sources) > _MOST_SOURCES:
            return order
        chosen = _by_elimination(reads)
        if _cost(chosen, reads) >= _cost(lasts, reads):
            return order

        place = {step: position for position, step in enumerate(order)}.__getitem__
        in_branches = {step for branch in branches.values() for step in branch}
        movable = {source for source in shared if self._after[source] <= in_branches}
        moved: dict[str, None] = {}
        for last in chosen:
            for end in (*sorted(reads[last] & movable), last):
                moved |= dict.fromkeys(sorted(self._branch(end), key=place))
        others = [step for step in order if step not in moved]
        at = others.index(join)
        return [*others[:at], *moved, *others[at:]]


def _by_elimination(reads: _Reads) -> list[str]:
    """Finish with one source after another, always with that which leaves the fewest in flight."""
    readers: dict[str, list[str]] = {}
    for branch, sources in reads.items():
        for source in sorted(sources):
            readers.setdefault(source, []).append(branch)
    order = [branch for branch, sources in reads.items() if not sources]
    held: set[str] = set()

    def burden(source: str) -> tuple[int, int]:
        read = Counter(other for branch in readers[source] for other in reads[branch])
        finished = sum(count == len(readers[other]) for other, count in read.items())
        return len(read.keys() - held) - finished, len(readers[source])

    while readers:
        for branch in sorted(readers[min(readers, key=burden)], key=lambda branch: len(reads[branch] - held)):
            order.append(branch)
            held |= reads[branch]
            for source in reads[branch]:
                readers[source].remove(branch)
                if not readers[source]:
                    del readers[source]
    return order


def _cost(order: Sequence[str], reads: _Reads) -> int:
    """Return the combinations of the sources in flight, added up over the branches."""
    to_come = Counter(source for sources in reads.values() for source in sources)
    held: set[str] = set()
    cost = 0
    for branch in order:
        held |= reads[branch]
        cost += 1 << len(held)
        to_come.subtract(reads[branch])
        held.difference_update(source for source in reads[branch] if not to_come[source])
    return cost
