"""The time, cost and counts of runs whose course is already drawn."""

import math
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.jit import inlined, kernel
from chainrisk_bayes.engine.jit import trailing_zeros as lowest_lane
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.kernel.draws import at_levels
from chainrisk_bayes.simulation.layout import Lanes
from chainrisk_bayes.simulation.records import Code, Step

MEASURES = ("duration", "cost", "steps", "calls", "effects")
# The rows of a word's measures. SLOWEST is a node's number, and the seconds of single nodes start at NODE_SECONDS.
DURATION, COST, STEPS, CALLS, EFFECTS, SLOWEST, NODE_SECONDS = range(7)

# What the clock is told of each node. A node overruns by what it takes beyond its `usual_seconds`, and by all that it
# takes when it runs again. If `row` is not 0, that row of the measures gets the seconds of its last execution.
NODE = np.dtype([("cost", np.float64), ("usual_seconds", np.float64), ("row", np.int64)])


class CriticalPaths(NamedTuple):
    """For each step and lane: when its output is ready, and the node that overran most on the way, with by how much."""

    finish: np.ndarray
    slowest: np.ndarray
    overrun: np.ndarray


@inlined
def _wait_for(paths: CriticalPaths, index: int, source: int, lanes: Lanes) -> None:
    while lanes != 0:
        lane = lowest_lane(lanes)
        if paths.finish[source, lane] > paths.finish[index, lane]:
            paths.finish[index, lane] = paths.finish[source, lane]
            paths.slowest[index, lane] = paths.slowest[source, lane]
            paths.overrun[index, lane] = paths.overrun[source, lane]
        lanes &= lanes - 1


@inlined
def _start_step(paths: CriticalPaths, index: int, step: Step, masks: np.ndarray, inputs: np.ndarray) -> None:
    """Set a step's time to when its last input arrives, or the check that sent the work round ends."""
    for lane in range(layout.LANES):
        paths.finish[index, lane] = 0.0
        paths.slowest[index, lane] = -1
        paths.overrun[index, lane] = -np.inf
    for edge in range(step.senders, step.senders_end):
        _wait_for(paths, index, inputs[edge].source, masks[inputs[edge].carried] & masks[step.gate])
    for edge in range(step.inputs, step.inputs_end):
        _wait_for(paths, index, inputs[edge].source, masks[inputs[edge].carried])


@inlined
def _finish_step(
    paths: CriticalPaths,
    index: int,
    step: Step,
    ran: Lanes,
    ran_before: Lanes,
    seconds: np.ndarray,
    nodes: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add the seconds that a step took to its time."""
    node = nodes[step.node]
    while ran != 0:
        lane = lowest_lane(ran)
        paths.finish[index, lane] += seconds[lane]
        allowed = 0.0 if (ran_before >> lane) & 1 else node.usual_seconds
        overrun = seconds[lane] - allowed
        if overrun > paths.overrun[index, lane]:
            paths.slowest[index, lane] = step.node
            paths.overrun[index, lane] = overrun
        if node.row:
            totals[node.row, lane] = seconds[lane]
        ran &= ran - 1


@inlined
def _working(masks: np.ndarray, step: Step, call: int) -> Lanes:
    """Return the lanes in which a step takes time and pays its cost: once if it runs, and again for each retry."""
    return masks[step.calls_made + call] if call else masks[step.base + layout.RAN]


@inlined
def _add(totals: np.ndarray, measure: int, lanes: Lanes, amount: float) -> None:
    if amount == 0:
        return
    for lane in range(layout.LANES):
        totals[measure, lane] += amount * ((lanes >> lane) & 1)


@inlined
def _count_work(totals: np.ndarray, step: Step, masks: np.ndarray, cost: float, ever_applied: np.ndarray) -> None:
    """Add a step's cost and counts. An idempotent effect counts once in a run."""
    _add(totals, STEPS, masks[step.base + layout.RAN], 1.0)
    for call in range(step.retries + 1):
        working = _working(masks, step, call)
        if working == 0:
            break
        _add(totals, COST, working, cost)
        if step.is_tool:
            _add(totals, CALLS, working, 1.0)
        elif step.calls_made:
            _add(totals, CALLS, masks[step.calls_made + call], 1.0)
        if step.effect:
            applied = masks[step.calls_applied + call]
            counted = applied & ~ever_applied[step.unit] if step.idempotent else applied
            _add(totals, EFFECTS, counted, 1.0)
            ever_applied[step.unit] |= applied


@inlined
def _draw_seconds(
    seconds: np.ndarray,
    step: Step,
    masks: np.ndarray,
    values: np.ndarray,
    leaves: np.ndarray,
    links: np.ndarray,
    random: np.random.Generator,
) -> None:
    """Fill seconds[lane] with a step's lognormal latency, drawn afresh for each call."""
    for lane in range(layout.LANES):
        seconds[lane] = 0.0
    for call in range(step.retries + 1):
        working = _working(masks, step, call)
        if working == 0:
            break
        for index in range(step.latency, len(leaves)):
            leaf = leaves[index]
            median = values[leaf.value]
            sigma = values[leaf.value + 1]
            lanes = at_levels(masks, links, leaf, working)
            while lanes != 0:
                factor = math.exp(sigma * random.standard_normal()) if sigma > 0 else 1.0
                seconds[lowest_lane(lanes)] += median * factor
                lanes &= lanes - 1
            if leaf.last:
                break


@kernel
def time_words(
    code: Code,
    values: np.ndarray,
    words: np.ndarray,
    trace: np.ndarray,
    nodes: np.ndarray,
    random: np.random.Generator,
    measured: np.ndarray,
) -> None:
    """Fill measured[word, measure, lane], which comes in as zeros. `nodes` has a `NODE` for each."""
    shape = (len(code.steps), layout.LANES)
    paths = CriticalPaths(np.zeros(shape), np.zeros(shape, np.int32), np.zeros(shape))
    seconds = np.zeros(layout.LANES)
    ever_applied = np.zeros(len(nodes) + len(code.steps), np.int64)
    ever_ran = np.zeros(len(nodes) + len(code.steps), np.int64)
    for row in range(len(words)):
        masks = trace[row]
        drawn = values[words[row].draw]
        totals = measured[row]
        ever_applied[:] = 0
        ever_ran[:] = 0
        for index in range(len(code.steps)):
            step = code.steps[index]
            if masks[step.gate] == 0:
                continue
            _start_step(paths, index, step, masks, code.inputs)
            ran = masks[step.base + layout.RAN]
            if step.kind in (layout.END, layout.FORK, layout.FAN, layout.TURN) or ran == 0:
                continue
            _count_work(totals, step, masks, nodes[step.node].cost, ever_applied)
            if step.latency:
                _draw_seconds(seconds, step, masks, drawn, code.leaves, code.links, random)
                _finish_step(paths, index, step, ran, ever_ran[step.unit], seconds, nodes, totals)
            ever_ran[step.unit] |= ran
        for lane in range(layout.LANES):
            totals[DURATION, lane] = paths.finish[-1, lane]
            totals[SLOWEST, lane] = paths.slowest[-1, lane]
