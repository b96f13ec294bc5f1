"""The time, cost and counts of runs whose course is already drawn."""

import math
from typing import Any, NamedTuple

import numpy as np

from chainrisk_bayes.simulation import layout as at
from chainrisk_bayes.simulation.compiling import inner, lowest_lane, outer

MEASURES = ("duration", "cost", "steps", "calls", "effects")
DURATION, COST, STEPS, CALLS, EFFECTS, SLOWEST, NODE_SECONDS = range(7)


class Paths(NamedTuple):
    """For each step and lane: when its output is ready, and the node that overran most on the way, with by how much."""

    finish: np.ndarray
    slowest: np.ndarray
    overrun: np.ndarray


@inner
def _wait_for(paths: Paths, step: int, source: int, lanes: int) -> None:
    while lanes != 0:
        lane = lowest_lane(lanes)
        if paths.finish[source, lane] > paths.finish[step, lane]:
            paths.finish[step, lane] = paths.finish[source, lane]
            paths.slowest[step, lane] = paths.slowest[source, lane]
            paths.overrun[step, lane] = paths.overrun[source, lane]
        lanes &= lanes - 1


@inner
def _add(totals: np.ndarray, measure: int, lanes: int, amount: float) -> None:
    for lane in range(at.LANES):
        totals[measure, lane] += amount * ((lanes >> lane) & 1)


@outer
def time_words(
    code: Any,
    values: np.ndarray,
    words: np.ndarray,
    trace: np.ndarray,
    costs: np.ndarray,
    usual: np.ndarray,
    kept: np.ndarray,
    random: Any,
    measured: np.ndarray,
) -> None:
    """Fill measured[word, measure, lane], which comes in as zeros.

    A node overruns by what it takes beyond its `usual` seconds, and by all that it takes on a repeated attempt. Where
    kept[node] is not 0, that measure gets the seconds of the node's last execution.
    """
    steps, leaves, links = code.steps, code.leaves, code.links
    shape = (len(steps), at.LANES)
    paths = Paths(np.zeros(shape), np.zeros(shape, np.int32), np.zeros(shape))
    seconds, ever_applied = np.zeros(at.LANES), np.zeros(len(costs), np.int64)
    for row in range(len(words)):
        masks, drawn, totals = trace[row], values[words[row].draw], measured[row]
        ever_applied[:] = 0
        for index in range(len(steps)):
            step = steps[index]
            if masks[step.gate] == 0:
                continue
            for lane in range(at.LANES):
                paths.finish[index, lane] = seconds[lane] = 0.0
                paths.slowest[index, lane], paths.overrun[index, lane] = -1, -np.inf
            if step.after:
                _wait_for(paths, index, step.after - 1, masks[step.gate])
            for edge in range(step.inputs, step.inputs_end):
                _wait_for(paths, index, code.inputs[edge].source, masks[code.inputs[edge].carried])
            ran = masks[step.at + at.RAN]
            if step.kind == at.END or ran == 0:
                continue
            _add(totals, STEPS, ran, 1.0)
            for call in range(step.retries + 1):
                working = masks[step.calls + 2 * call] if call else ran
                if working == 0:
                    break
                _add(totals, COST, working, costs[step.node])
                if step.kind == at.STAGE:
                    _add(totals, CALLS, masks[step.calls + 2 * call], 1.0)
                if step.effect:
                    applied = masks[step.calls + 2 * call + 1]
                    _add(totals, EFFECTS, applied & ~ever_applied[step.node] if step.idempotent else applied, 1.0)
                    ever_applied[step.node] |= applied
                for place in range(step.latency, len(leaves) if step.latency else 0):
                    leaf, lanes = leaves[place], working
                    for link in range(leaf.levels, leaf.levels_end):
                        lanes &= masks[links[link]]
                    median, sigma = drawn[leaf.value], drawn[leaf.value + 1]
                    while lanes != 0:
                        factor = math.exp(sigma * random.standard_normal()) if sigma > 0 else 1.0
                        seconds[lowest_lane(lanes)] += median * factor
                        lanes &= lanes - 1
                    if leaf.last:
                        break
            allowed = 0.0 if step.after else usual[step.node]
            while step.latency and ran != 0:
                lane = lowest_lane(ran)
                paths.finish[index, lane] += seconds[lane]
                if seconds[lane] - allowed > paths.overrun[index, lane]:
                    paths.slowest[index, lane], paths.overrun[index, lane] = step.node, seconds[lane] - allowed
                if kept[step.node]:
                    totals[kept[step.node], lane] = seconds[lane]
                ran &= ran - 1
        for lane in range(at.LANES):
            totals[DURATION, lane], totals[SLOWEST, lane] = paths.finish[-1, lane], paths.slowest[-1, lane]
