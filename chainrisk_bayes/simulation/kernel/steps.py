"""What each kind of step does with the work that reaches it."""

import numpy as np

from chainrisk_bayes.engine.jit import inlined
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.kernel.agents import choose_after_call, take_over_entry, take_turn
from chainrisk_bayes.simulation.kernel.checks import act_on_flags, raise_flags
from chainrisk_bayes.simulation.kernel.draws import Word, choose, draw
from chainrisk_bayes.simulation.kernel.effects import compensate, make_calls
from chainrisk_bayes.simulation.kernel.joins import join_inputs, merge_facts, stop_with
from chainrisk_bayes.simulation.layout import Lanes
from chainrisk_bayes.simulation.records import Step


@inlined
def _draw_defects(word: Word, step: Step, causes: np.ndarray, working: Lanes) -> tuple[Lanes, Lanes]:
    """Return the lanes that the step's own defects make wrong, and those that they stop."""
    masks = word.masks
    any_occurred = any_detected = any_unrecovered = spoilt = 0
    for index in range(step.causes, step.causes_end):
        cause = causes[index]
        forced = masks[cause.forced] & working
        occurred = draw(word, cause.chance, working & masks[cause.exposed]) | forced
        if occurred == 0:
            continue
        if not step.is_copy:
            masks[cause.forced] &= ~working
        detected = draw(word, cause.detect, occurred)
        recovered = draw(word, cause.recover, detected)
        masks[cause.origin] = occurred & ~recovered
        masks[cause.unrecovered] = detected & ~recovered
        any_occurred |= occurred
        any_detected |= detected
        any_unrecovered |= detected & ~recovered
        spoilt |= occurred & ~recovered
    masks[step.base + layout.DEFECT] = any_occurred
    masks[step.base + layout.DETECTED] = any_detected
    masks[step.base + layout.RECOVERED] = any_detected & ~any_unrecovered
    if step.on_unrecovered == 0:
        return spoilt, 0

    stop_with(masks, step, step.on_unrecovered, any_unrecovered)
    for index in range(step.causes, step.causes_end):  # A stop is not the doing of a cause that was missed.
        cause = causes[index]
        masks[cause.origin] &= ~any_unrecovered | masks[cause.unrecovered]
    return spoilt, any_unrecovered


@inlined
def _clear_causes(masks: np.ndarray, step: Step, causes: np.ndarray, lanes: Lanes) -> None:
    """Take the blame off the step's defects in these lanes."""
    for index in range(step.causes, step.causes_end):
        masks[causes[index].origin] &= ~lanes


@inlined
def run_step(
    word: Word, step: Step, inputs: np.ndarray, causes: np.ndarray, compensations: np.ndarray, at_least: np.ndarray
) -> None:
    """Fill a step's slots. `at_least` is room for a count of votes."""
    masks = word.masks
    kind = step.kind
    masks[step.base + layout.REACHED] = masks[step.gate]
    working, wrong = join_inputs(word, step, inputs, at_least)
    inherited = wrong | masks[step.base + layout.STOPPED]

    halted = 0  # Where the step stops the run of its own accord, whatever came in.
    if kind in (layout.STAGE, layout.ROUTER, layout.REDUNDANT, layout.VOTER, layout.AGENT):
        spoilt, halted = _draw_defects(word, step, causes, working)
        wrong |= spoilt
        if kind == layout.ROUTER:
            choose(word, step.routes, working & ~halted, step.route_slots, step.options)
        elif kind == layout.STAGE:
            exhausted = make_calls(word, step, working & ~halted, wrong)
            if exhausted != 0:
                _clear_causes(masks, step, causes, exhausted)
            halted |= exhausted
        elif kind == layout.AGENT:
            take_over_entry(masks, step)
    elif kind == layout.CHECK or kind == layout.MEMBER or kind == layout.PANEL:
        flagged = raise_flags(word, step, inputs, causes, at_least, working, wrong)
        if kind != layout.MEMBER:
            working &= ~act_on_flags(word, step, inputs, flagged, wrong)
            wrong &= ~masks[step.base + layout.RECOVERED]
            compensate(masks, step, compensations)
    elif kind == layout.TURN:
        halted = take_turn(word, step, working)
    elif kind == layout.STOP:
        stop_with(masks, step, step.stop, working)
        masks[step.origin] = halted = working
    elif kind == layout.FAN:
        merge_facts(masks, step, inputs)
    elif kind != layout.END and kind != layout.FORK:
        raise NotImplementedError("The simulator's kernel does not handle this kind of step.")

    passed_on = working & ~halted
    masks[step.base + layout.CORRECT] = passed_on & ~wrong
    masks[step.base + layout.WRONG] = passed_on & wrong
    masks[step.base + layout.INHERITED] = inherited & ~halted
    if step.is_tool:
        choose_after_call(word, step, passed_on)
