"""A stage's calls, and what they do to the world."""

import numpy as np

from chainrisk_bayes.engine.jit import inlined
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.kernel.draws import Word, draw
from chainrisk_bayes.simulation.kernel.joins import stop_with
from chainrisk_bayes.simulation.layout import Lanes
from chainrisk_bayes.simulation.records import Effect, Step


@inlined
def _add_calls(masks: np.ndarray, count: int, once: Lanes, twice: Lanes, wrong: Lanes) -> None:
    """Add applied calls to the count whose slots start at `count`. Only the lanes in `once` have any."""
    masks[count + layout.TWICE] |= once & (twice | masks[count + layout.ONCE])
    masks[count + layout.ONCE] |= once
    masks[count + layout.WRONGLY] |= once & wrong


@inlined
def make_calls(word: Word, step: Step, calling: Lanes, wrong: Lanes) -> Lanes:
    """Make a stage's calls, and return the lanes that they stop."""
    masks = word.masks
    if not (step.timeout or step.forced_timeout or step.effect):  # One plain call, as most stages make.
        masks[step.calls_made] = calling
        return 0
    applied_once = applied_twice = 0
    known = 0  # Where the last call timed out, and the stage knows whether it was applied.
    forced = masks[step.forced_timeout] & calling
    if not step.is_copy:
        masks[step.forced_timeout] &= ~calling
    for call in range(step.retries + 1):
        timed_out = draw(word, step.timeout, calling) | forced
        forced = 0
        applied = calling & ~timed_out
        known = timed_out
        if step.effect:
            applied |= draw(word, step.applied, timed_out)
            known = draw(word, step.readback, timed_out)
        masks[step.calls_made + call] = calling
        masks[step.calls_applied + call] = applied
        masks[step.base + layout.TIMED_OUT] |= timed_out
        applied_twice |= applied_once & applied
        applied_once |= applied
        calling = timed_out & ~(known & applied_once)
        if calling == 0:
            break

    exhausted = calling
    if exhausted != 0:
        stop_with(masks, step, layout.BLOCKED, exhausted & known)
        stop_with(masks, step, layout.UNKNOWN_OUTCOME, exhausted & ~known)
        masks[step.origin] = exhausted
    if step.effect:
        masks[step.base + layout.APPLIED] = applied_once
        masks[step.effect + layout.UNKNOWN_EFFECT] |= exhausted & ~known
        undoable = draw(word, step.compensate, applied_once)
        _add_calls(masks, step.effect + layout.UNDOABLE, undoable, applied_twice, wrong)
        _add_calls(masks, step.effect + layout.LASTING, applied_once & ~undoable, applied_twice, wrong)
    return exhausted


@inlined
def compensate(masks: np.ndarray, check: Step, compensations: np.ndarray) -> None:
    """Undo the effects before a check where it flagged. Work that goes back undoes only those in the loop."""
    flagged = masks[check.base + layout.FLAGGED]
    went_back = masks[check.base + layout.WENT_BACK]
    for index in range(check.compensations, check.compensations_end):
        effect = compensations[index].effect
        undone = flagged if compensations[index].in_loop else flagged & ~went_back
        masks[effect + layout.COMPENSATED] |= masks[effect + layout.UNDOABLE + layout.ONCE] & undone
        for slot in range(layout.UNDOABLE, layout.EFFECT_SLOTS):
            masks[effect + slot] &= ~undone


@inlined
def settle_effect(masks: np.ndarray, effect: Effect, run_facts: int) -> None:
    """Work out an effect's facts at the end of a run, when every call that stands will last."""
    undoable = effect.base + layout.UNDOABLE
    lasting = effect.base + layout.LASTING
    once = masks[undoable + layout.ONCE]
    _add_calls(masks, lasting, once, masks[undoable + layout.TWICE], masks[undoable + layout.WRONGLY])
    masks[effect.base + layout.WRONG_EFFECT] = masks[lasting + layout.WRONGLY]
    masks[effect.base + layout.DUPLICATE_EFFECT] = 0 if effect.idempotent else masks[lasting + layout.TWICE]
    for fact in range(layout.EFFECT_FACT_SLOTS):
        masks[effect.of_node + fact] |= masks[effect.base + fact]
        masks[run_facts + fact] |= masks[effect.base + fact]
