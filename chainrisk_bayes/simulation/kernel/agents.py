"""How an agent chooses its calls."""

import numpy as np

from chainrisk_bayes.engine.jit import inlined
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.kernel.draws import Word, choose
from chainrisk_bayes.simulation.kernel.joins import stop_with
from chainrisk_bayes.simulation.layout import Lanes
from chainrisk_bayes.simulation.records import Step


@inlined
def take_turn(word: Word, step: Step, working: Lanes) -> Lanes:
    """Note where the agent calls a tool, and return the lanes in which its limit stops it instead."""
    masks = word.masks
    if step.routes:  # No call has drawn for the first turn.
        choose(word, step.routes, working, step.route_slots, step.options)
    finish = step.route_slots + step.options - 1
    calling = working & ~masks[np.int64(finish)]
    masks[step.calling] = calling
    if step.stop == 0:
        return 0
    stop_with(masks, step, step.stop, calling)
    return calling


@inlined
def choose_after_call(word: Word, step: Step, going_on: Lanes) -> None:
    """Draw what follows a call, into the slots of the next turn."""
    signal = layout.FLAGGED if step.kind == layout.CHECK else layout.DETECTED
    detected = going_on & word.masks[step.base + signal]
    if detected != 0:
        choose(word, step.routes_if_detected, detected, step.route_slots, step.options)
    if going_on != detected:
        choose(word, step.routes, going_on & ~detected, step.route_slots, step.options)


@inlined
def take_over_entry(masks: np.ndarray, step: Step) -> None:
    """An agent ran on the work that it was given, whatever its tools have made of that."""
    masks[step.base + layout.RAN] = masks[step.entry + layout.RAN]
    masks[step.base + layout.RECEIVED_WRONG] = masks[step.entry + layout.RECEIVED_WRONG]
