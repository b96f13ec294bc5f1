"""Each run's first escaped cause, traced back from its outcome."""

import numpy as np

from chainrisk_bayes.engine.jit import in_place, inlined
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.layout import Lanes
from chainrisk_bayes.simulation.records import Code, Step


@inlined
def _blame_inputs(masks: np.ndarray, step: Step, inputs: np.ndarray, lanes: Lanes) -> None:
    """Pass the blame to the inputs that made the output what it is."""
    ran = masks[step.base + layout.RAN]
    stopped = masks[step.base + layout.STOPPED] & lanes
    for index in range(step.inputs, step.inputs_end):
        edge = inputs[index]
        blamed = ran & masks[edge.base + layout.WRONG]
        if stopped != 0:
            blamed |= ran & stopped & masks[edge.base + layout.STOPPED]  # A vote that split for want of candidates.
            for stop in range(layout.FIRST_STOP, layout.STOPS_END):
                blamed |= masks[edge.base + stop] & masks[step.base + stop]
        masks[edge.base + layout.BLAMED] |= blamed & lanes & masks[edge.carried]


@inlined
def _count(lanes: Lanes) -> int:
    count = 0
    while lanes != 0:
        lanes &= lanes - 1
        count += 1
    return count


@in_place
def blame_words(code: Code, trace: np.ndarray, counts: np.ndarray) -> None:
    """Leave in each origin's slot the runs whose first cause it is, and add them to counts[cause, outcome].

    Runs that went otherwise than correct with no cause behind it are left uncounted.
    """
    steps = code.steps
    end = steps[len(steps) - 1].base
    for row in range(len(trace)):
        masks = trace[row]
        unexplained = masks[end + layout.WRONG] | masks[end + layout.STOPPED]
        masks[end + layout.BLAMED] = unexplained
        for index in range(len(steps) - 1, -1, -1):
            step = steps[index]
            inherited = masks[step.base + layout.BLAMED] & masks[step.base + layout.INHERITED]
            if inherited != 0:
                _blame_inputs(masks, step, code.inputs, inherited)
        for index in range(len(code.origins)):
            origin = code.origins[index]
            explained = masks[origin.slot] & unexplained & masks[steps[origin.step].base + layout.BLAMED]
            masks[origin.slot] = explained
            unexplained &= ~explained
            if explained != 0:
                for outcome in range(layout.WRONG, layout.STOPS_END):
                    counts[origin.cause, outcome] += _count(explained & masks[end + outcome])
