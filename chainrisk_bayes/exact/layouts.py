"""Which shocks go inside the diagram, and in what running order, by what each choice would cost.

A shock inside doubles the diagram along its own stretch only. One outside doubles the scenarios, and so all the work.
So about eleven overlapping shocks stay exact in a chain of 60 nodes, and eight in one of 200.
"""

import contextlib
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.exact.order import elimination_order, tally_widths
from chainrisk_bayes.exact.scenarios import count_levels
from chainrisk_bayes.exact.summation import MOST_ENUMERATED, MOST_SAMPLED
from chainrisk_bayes.model.agents import in_running_order
from chainrisk_bayes.model.chances import contexts_of
from chainrisk_bayes.model.description import Model, enclosing_loops

_FEW_SHOCKS = 4
_FEW_SCENARIOS = 128  # No search pays for itself below so many.
_PLAIN_AT_ONCE = 2
_MOST_AT_ONCE = 12
_MOST_STATES = (900_000, 450_000)  # Tried in turn, since an estimate is at times half of what the diagram has.
_BUILDING = 40  # Building a diagram takes as long as running so many scenarios.
_SAMPLE = 16_384  # Likewise, choosing a sample and running it.
_PLAIN_WIDTH = 2
_VARIABLES_OF_A_NODE = 3
_OPS_OF_A_HIT = 3


class Layout(NamedTuple):
    """A model in some running order, and its shocks to carry. The plain layout costs about `saving` times as much."""

    model: Model
    carried: frozenset[str]
    saving: float = 1.0


def laid_out[T](model: Model, build: Callable[[Layout], T], recorded: Collection[str] | None = None) -> T:
    """Build diagrams in the cheapest layout, or in the plain one if they turn out too large.

    `recorded` is given for a ledger's rows. Those shocks stay outside, the order is kept, and no sample will do.
    """
    if len(model.shocks) <= _FEW_SHOCKS:
        return build(Layout(model, frozenset()))
    costs = _Costs(model, recorded)
    plain = costs.choice(_PLAIN_AT_ONCE)
    if recorded is None and plain.scenarios >= _FEW_SCENARIOS:
        costs = _Costs(_reordered(model), recorded)
    for best in costs.cheapest():
        if best.cost() < plain.cost():
            with contextlib.suppress(LimitError):
                return build(Layout(costs.model, best.carried, plain.running / best.running))
    return build(Layout(model, plain.carried))


def _reordered(model: Model) -> Model:
    """Return the same pipeline in a running order that has fewer shocks in flight at once."""
    schedule = elimination_order(model, model.schedule, model.shocks)
    nodes = in_running_order(model.nodes, [name for name, _ in enclosing_loops(schedule)])
    return replace(model, schedule=schedule, nodes=nodes)


class _Choice(NamedTuple):
    """Some shocks to carry, with estimates of the diagram's states, its operations, and the scenarios left."""

    carried: frozenset[str]
    states: float
    operations: float
    scenarios: float

    @property
    def running(self) -> float:
        return self.operations * self.scenarios

    def cost(self) -> float:
        return self.running + _BUILDING * self.operations


class _Costs:
    """Estimates for one running order. Each array has a value for each node."""

    def __init__(self, model: Model, recorded: Collection[str] | None) -> None:
        self.model = model
        self._can_sample = recorded is None
        self._hidden = [name for name in model.contexts if name not in (recorded or ())]
        self._widths = _widths(model)
        stretches = _stretches(model, recorded or ()).items()
        self._stretches = dict(sorted(stretches, key=lambda item: self._widths[item[1]].sum()))
        self._hits = np.array([len(model.shocks_on[name]) for name in model.nodes])
        attempts = [math.prod(loop.attempts for loop in model.loops_around[name]) for name in model.nodes]
        self._executions = np.array(attempts, np.float64)

    def cheapest(self) -> list[_Choice]:
        """Return the cheapest choice within each bound on the states."""
        choices = sorted(map(self.choice, range(_PLAIN_AT_ONCE, _MOST_AT_ONCE + 1)), key=_Choice.cost)
        within = ([choice for choice in choices if choice.states <= most] for most in _MOST_STATES)
        return list(dict.fromkeys(fitting[0] for fitting in within if fitting))

    def choice(self, at_once: int) -> _Choice:
        """Carry the shocks whose stretches have the fewest states, but no more than so many at any node."""
        carried = set()
        carried_at = np.zeros(len(self._widths), int)
        for name, stretch in self._stretches.items():
            along = carried_at[stretch]
            if along.max() < at_once:
                along += 1
                carried.add(name)
        states = self._widths * np.exp2(carried_at)
        return _Choice(
            carried=frozenset(carried),
            states=float(self._executions @ (states * (_VARIABLES_OF_A_NODE + self._hits))),
            operations=float(self._executions @ (states + _OPS_OF_A_HIT * self._hits)),
            scenarios=self._scenarios([name for name in self._hidden if name not in carried]),
        )

    def _scenarios(self, outside: list[str]) -> float:
        levels = count_levels(self.model, outside)
        if levels <= MOST_ENUMERATED:
            return levels
        return _SAMPLE if self._can_sample and len(outside) <= MOST_SAMPLED else math.inf


def _widths(model: Model) -> np.ndarray:
    """Return about how many states there are after each node, with no shock inside."""
    positions = {name: position for position, name in enumerate(model.nodes)}
    widths = np.full(len(positions), float(_PLAIN_WIDTH))
    for name, node in model.nodes.items():
        if node.traits.joins:
            inputs = sorted(positions[source] for source in model.predecessors[name])
            tallies = tally_widths(node, len(inputs))
            for start, stop, tally in zip(inputs, [*inputs[1:], positions[name]], tallies, strict=False):
                widths[start:stop] = np.maximum(widths[start:stop], tally)
    return widths


def _stretches(model: Model, recorded: Collection[str]) -> dict[str, slice]:
    """Return the positions that each shock spans, but for those that have to stay outside."""
    barred = set(recorded)
    for agent in model.agents.values():  # A tool's shocks are part of the transition matrix.
        barred.update(shock.name for tool in agent.tools for shock in model.shocks_on[tool])
    for form in model.forms():
        barred.update(contexts_of(form))
    spans = _spans(model)
    stretches = {}
    for name, shock in model.shocks.items():
        if shock.affects and name not in barred:
            start = min(spans[node].start for node in shock.affects)
            stop = max(spans[node].stop for node in shock.affects)
            stretches[name] = slice(start, stop)
    return stretches


def _spans(model: Model) -> dict[str, range]:
    """Return each node's positions in running order. A loop comes round again, so it counts as a whole."""
    positions = {name: position for position, name in enumerate(model.nodes)}
    spans = {}
    for name, position in positions.items():
        loops = model.loops_around[name]
        if loops:
            stop = positions[loops[0].check] + 1
            spans[name] = range(stop - len(loops[0].body), stop)
        else:
            spans[name] = range(position, position + 1)
    return spans
