"""How a step takes in its inputs, and in which lanes it runs."""

import numpy as np

from chainrisk_bayes.engine.jit import inlined
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.kernel.draws import Word, draw
from chainrisk_bayes.simulation.layout import Lanes
from chainrisk_bayes.simulation.records import Step


@inlined
def stop_with(masks: np.ndarray, step: Step, stop: int, lanes: Lanes) -> None:
    """Make a stop the step's output in these lanes."""
    masks[step.base + stop] |= lanes
    masks[step.base + layout.STOPPED] |= lanes


@inlined
def _offered_by_fallback(masks: np.ndarray, step: Step, inputs: np.ndarray) -> Lanes:
    """Return the lanes in which a fallback edge brings flagged work, or a stop that its check handed on."""
    offered = 0
    for index in range(step.inputs, step.inputs_end):
        edge = inputs[index]
        if edge.is_fallback:
            handed_on = masks[edge.base + layout.STOPPED] & ~masks[edge.base + layout.RAN]
            offered |= masks[edge.base + layout.FELL_BACK] | handed_on
    return offered


@inlined
def _gather(masks: np.ndarray, step: Step, inputs: np.ndarray) -> tuple[Lanes, Lanes]:
    """Return the lanes with a correct input and with a wrong one, and note the stops that came in as the output."""
    reached = masks[step.gate]
    if step.needs_fallback:
        reached &= _offered_by_fallback(masks, step, inputs)
    any_correct = reached if step.inputs == step.inputs_end else 0
    any_wrong = 0
    current = 0  # The lanes in which the source had no later attempt.
    for index in range(step.inputs, step.inputs_end):
        edge = inputs[index]
        if edge.latest:
            current = reached
        stopped = masks[edge.base + layout.STOPPED] & current
        if edge.is_fallback:
            stopped &= ~masks[edge.base + layout.RAN]
            correct = masks[edge.base + layout.FELL_BACK] & current
            wrong = 0
        else:
            routed = masks[edge.route] & current
            correct = masks[edge.base + layout.CORRECT] & routed
            wrong = masks[edge.base + layout.WRONG] & routed
        masks[edge.carried] = correct | wrong | stopped
        any_correct |= correct
        any_wrong |= wrong
        if stopped != 0:
            for stop in range(layout.FIRST_STOP, layout.STOPS_END):
                stop_with(masks, step, stop, masks[edge.base + stop] & stopped)
        current &= ~masks[edge.base + layout.REACHED]
    return any_correct, any_wrong


@inlined
def _start(masks: np.ndarray, step: Step, ran: Lanes) -> None:
    """Note where the step runs. Elsewhere it hands on the highest of the stops that came in."""
    masks[step.base + layout.RAN] = ran
    if masks[step.base + layout.STOPPED] == 0:
        return
    idle = ~ran
    masks[step.base + layout.STOPPED] &= idle
    for stop in range(layout.FIRST_STOP, layout.STOPS_END):
        masks[step.base + stop] &= idle
        idle &= ~masks[step.base + stop]


@inlined
def _count_up(counts: np.ndarray, digit: int, digits: int, lanes: Lanes) -> Lanes:
    """Add one at a binary digit of these lanes' counts, and return the lanes that overflow."""
    while lanes != 0 and digit < digits:
        counts[digit] ^= lanes
        lanes &= ~counts[digit]
        digit += 1
    return lanes


@inlined
def merge_facts(masks: np.ndarray, fan: Step, inputs: np.ndarray) -> None:
    """Note what holds of any copy, and use up the draws that were forced on them."""
    for index in range(fan.inputs, fan.inputs_end):
        copy = inputs[index].base
        masks[fan.any_copy + layout.WRONG] |= masks[copy + layout.WRONG]
        for fact in range(layout.RAN, layout.INHERITED):
            masks[fan.any_copy + fact] |= masks[copy + fact]
    masks[fan.forced_error] &= ~masks[fan.any_copy + layout.RAN]
    masks[fan.forced_timeout] &= ~masks[fan.any_copy + layout.TIMED_OUT]


@inlined
def quorum(masks: np.ndarray, step: Step, inputs: np.ndarray, state: int, at_least: np.ndarray) -> Lanes:
    """Return the lanes with enough inputs in this state.

    `at_least` holds the binary digits of each lane's count, which starts so that it overflows once it has enough.
    """
    digits = 0
    while step.halves >> digits:
        at_least[digits] = -((-np.int64(step.halves) >> digits) & 1)
        digits += 1
    enough = 0
    for index in range(step.inputs, step.inputs_end):
        edge = inputs[index]
        fresh_start = edge.is_fallback and state == layout.CORRECT
        slot = layout.FELL_BACK if fresh_start else state
        vote = masks[edge.carried] & masks[edge.base + slot]
        enough |= _count_up(at_least, 1, digits, vote)
        if edge.counted:
            enough |= _count_up(at_least, 0, digits, masks[layout.EVERYBODY] & ~masks[edge.counted])
    return enough


@inlined
def join_inputs(word: Word, step: Step, inputs: np.ndarray, at_least: np.ndarray) -> tuple[Lanes, Lanes]:
    """Return the lanes in which the step has work to do, and those in which that work is wrong."""
    masks = word.masks
    any_correct, any_wrong = _gather(masks, step, inputs)
    stopped = masks[step.base + layout.STOPPED]
    if step.join == layout.MERGE:
        ran = working = (any_correct | any_wrong) & ~stopped
        received_wrong = wrong = any_wrong & ran
    elif step.join == layout.MERGE_ENDS:  # Delivered wrong work outranks a stop at another end.
        ran = working = any_wrong | (any_correct & ~stopped)
        received_wrong = wrong = any_wrong
    elif step.join == layout.SELECT:
        ran = working = any_correct | any_wrong
        received_wrong = any_wrong & ~any_correct
        wrong = any_wrong & ~draw(word, step.select, any_correct & any_wrong)
    elif step.join == layout.VOTE:
        ran = any_correct | any_wrong
        received_wrong = quorum(masks, step, inputs, layout.WRONG, at_least)
        wrong = draw(word, step.agree, received_wrong)
        working = wrong | quorum(masks, step, inputs, layout.CORRECT, at_least)
    else:
        raise NotImplementedError("The simulator's kernel does not handle this way of joining inputs.")
    _start(masks, step, ran)
    masks[step.base + layout.RECEIVED_WRONG] = received_wrong
    if step.join == layout.VOTE:
        stop_with(masks, step, step.stop, ran & ~working)
    return working, wrong
