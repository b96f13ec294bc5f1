"""Orders the branches of a join so that each shock is done with soon after it is first needed."""

import itertools
from dataclasses import replace

import numpy as np

from chainrisk_bayes.model.agents import in_running_order
from chainrisk_bayes.model.description import Loop, Model, Node, Schedule, enclosing_loops

_FEWEST_BRANCHES = 8
_MOST_CELLS = 40_000  # Branches times shocks. Past it the search would take seconds.
_USUALLY_CARRIED = 6
_USUALLY_OUTSIDE = 8
_STARTS = 8
_MOVES = 150  # For each branch.
_MOST_MOVES = 8000
_MOST_DOUBLINGS = 500  # More would overflow.


def tally_widths(join: Node, inputs: int) -> np.ndarray:
    """Return about how many tallies a join has to tell apart after each of its inputs."""
    taken = np.arange(1, inputs + 1)
    undecided = max(0, min(join.k, inputs - join.k + 1))
    return np.minimum(np.minimum(taken, inputs - taken), undecided) + 1


def with_branches_ordered(model: Model) -> Model:
    """Return the same pipeline in a running order that has fewer shocks in flight at once."""
    schedule = list(model.schedule)
    for position, step in enumerate(model.schedule):
        if isinstance(step, Loop) or len(model.predecessors[step]) < _FEWEST_BRANCHES:
            continue
        branches = _branches(model, tuple(schedule[:position]), step)
        if len(branches) < _FEWEST_BRANCHES or len(branches) * len(model.shocks) > _MOST_CELLS:
            continue
        start = position - sum(map(len, branches))
        parts = [tuple(schedule[:start]), *branches, tuple(schedule[position:])]
        hits = np.array([_hits(model, part) for part in parts])
        order = _best_order(hits, tally_widths(model.nodes[step], len(branches)))
        schedule[start:position] = itertools.chain.from_iterable(parts[number] for number in order[1:-1])
    return replace(model, schedule=tuple(schedule), nodes=in_running_order(model.nodes, _names(tuple(schedule))))


def _names(steps: Schedule) -> list[str]:
    return [name for name, _ in enclosing_loops(steps)]


def _hits(model: Model, steps: Schedule) -> list[bool]:
    names = set(_names(steps))
    return [not names.isdisjoint(shock.affects) for shock in model.shocks.values()]


def _targets(model: Model, names: set[str]) -> set[str]:
    """Return the other nodes that these hand work or a vote to."""
    targets = {successor for name in names for successor in model.successors[name]}
    targets.update(model.fallbacks[name] for name in names if name in model.fallbacks)
    targets.update(panel for name in names if (panel := model.nodes[name].panel))
    return targets - names


def _branches(model: Model, before: Schedule, join: str) -> list[Schedule]:
    """Return the stretches just before a join that lead only to it and read the same nodes. Any order will do."""
    branches: list[Schedule] = []
    for step in reversed(before):
        targets = _targets(model, set(_names((step,))))
        if targets == {join}:
            branches.append((step,))
        elif branches and targets and targets <= {join, *_names(branches[-1])}:
            branches[-1] = (step, *branches[-1])
        else:
            break

    def sources(branch: Schedule) -> set[str]:
        names = set(_names(branch))
        return {source for name in names for source in model.predecessors[name]} - names

    return list(itertools.takewhile(lambda branch: sources(branch) == sources(branches[0]), branches))[::-1]


def _best_order(hits: np.ndarray, widths: np.ndarray) -> list[int]:
    """Order the rows of hits[part, shock], of which the first and last stay put: greedily, then by single moves."""
    carried = max(_USUALLY_CARRIED, hits.shape[1] - _USUALLY_OUTSIDE)  # Only their stretches count.

    def cost(order: list[int]) -> float:
        ordered = hits[order]
        in_flight = np.logical_or.accumulate(ordered) & np.logical_or.accumulate(ordered[::-1])[::-1]
        inside = in_flight[1:-1, np.argsort(in_flight.sum(axis=0), kind="stable")[:carried]]
        return float(widths @ np.exp2(np.minimum(inside.sum(axis=1), _MOST_DOUBLINGS)))

    starts = 1 + np.argsort(hits[1:-1].sum(axis=1), kind="stable")[:_STARTS]
    order = min([list(range(len(hits))), *(_greedy_order(hits, int(start)) for start in starts)], key=cost)
    least = cost(order)
    moves = np.random.default_rng(0).integers(1, len(hits) - 1, (min(_MOVES * len(widths), _MOST_MOVES), 2))
    for source, target in moves.tolist():
        moved = order.copy()
        moved.insert(target, moved.pop(source))
        if (found := cost(moved)) <= least:
            order, least = moved, found
    return order


def _greedy_order(hits: np.ndarray, start: int) -> list[int]:
    """Go on from one branch, always to that which brings in the fewest new shocks, and ends the most."""
    order = [0, start]
    remaining = [part for part in range(1, len(hits) - 1) if part != start]
    while remaining:
        candidates = hits[remaining]
        is_new = ~hits[order].any(axis=0)
        is_last = candidates.sum(axis=0) + hits[-1] == 1
        growth = (candidates & is_new).sum(axis=1) - (candidates & is_last).sum(axis=1)
        order.append(remaining.pop(int(growth.argmin())))
    return [*order, len(hits) - 1]
