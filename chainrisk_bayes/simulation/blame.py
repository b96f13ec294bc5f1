"""Each run's first escaped cause, traced back from its outcome."""

from typing import Any

import numpy as np

from chainrisk_bayes.simulation import layout as at
from chainrisk_bayes.simulation.compiling import inner, outer


@inner
def _blame_inputs(masks: np.ndarray, step: Any, inputs: np.ndarray, lanes: int) -> None:
    """Pass the blame to the inputs that made the output what it is."""
    ran, stopped = masks[step.at + at.RAN], masks[step.at + at.STOPPED] & lanes
    for index in range(step.inputs, step.inputs_end):
        edge = inputs[index]
        guilty = ran & masks[edge.at + at.WRONG]
        if stopped != 0:
            guilty |= ran & stopped & masks[edge.at + at.STOPPED]  # A vote that split for want of candidates.
            for stop in range(at.UNKNOWN_OUTCOME, at.STOPPED):
                guilty |= masks[edge.at + stop] & masks[step.at + stop]
        masks[edge.at + at.BLAMED] |= guilty & lanes & masks[edge.carried]


@inner
def _count(lanes: int) -> int:
    count = 0
    while lanes != 0:
        lanes &= lanes - 1
        count += 1
    return count


@outer
def blame_words(code: Any, trace: np.ndarray, counts: np.ndarray) -> None:
    """Leave in each origin's slot the runs whose first cause it is, and add them to counts[cause, outcome].

    Runs that went otherwise than correct with no cause behind it are left uncounted.
    """
    steps, origins = code.steps, code.origins
    end = steps[len(steps) - 1].at
    for row in range(len(trace)):
        masks = trace[row]
        masks[end + at.BLAMED] = unexplained = masks[end + at.WRONG] | masks[end + at.STOPPED]
        for index in range(len(steps) - 1, -1, -1):
            step = steps[index]
            lanes = masks[step.at + at.BLAMED] & masks[step.at + at.INHERITED]
            if lanes != 0:
                _blame_inputs(masks, step, code.inputs, lanes)
        for index in range(len(origins)):
            slot = origins[index, 0]
            masks[slot] = lanes = masks[slot] & unexplained & masks[steps[origins[index, 1]].at + at.BLAMED]
            unexplained &= ~lanes
            if lanes != 0:
                for outcome in range(at.WRONG, at.STOPPED):
                    counts[origins[index, 2], outcome] += _count(lanes & masks[end + outcome])
