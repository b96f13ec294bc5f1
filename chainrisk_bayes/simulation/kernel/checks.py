"""How checks and panels flag work, and what becomes of it then."""

import numpy as np

from chainrisk_bayes.engine.jit import inlined
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.kernel.draws import Word, draw, draw_latent
from chainrisk_bayes.simulation.kernel.joins import quorum, stop_with
from chainrisk_bayes.simulation.layout import Lanes
from chainrisk_bayes.simulation.records import Step


@inlined
def raise_flags(
    word: Word, step: Step, inputs: np.ndarray, causes: np.ndarray, at_least: np.ndarray, working: Lanes, wrong: Lanes
) -> Lanes:
    """Return the lanes in which the step flags its work. A shock that hits it blinds it."""
    masks = word.masks
    if step.draws_latent:
        draw_latent(word, step.latent, working)
    blind = 0
    for index in range(step.causes, step.causes_end):
        cause = causes[index]
        blind |= draw(word, cause.chance, working & masks[cause.exposed])
    checked = working & ~blind
    if step.kind == layout.PANEL:
        flagged = checked & quorum(masks, step, inputs, layout.FLAGGED, at_least)
    else:
        flagged = draw(word, step.detect, checked & wrong)
        flagged |= draw(word, step.false_alarm, checked & ~wrong)
    masks[step.base + layout.FLAGGED] = flagged
    return flagged


@inlined
def _note_false_alarms(masks: np.ndarray, step: Step, inputs: np.ndarray, lanes: Lanes) -> None:
    """Note who stopped correct work in these lanes: a check itself, or the members that voted for it."""
    if step.kind != layout.PANEL:
        masks[step.origin] = lanes
        return
    slot = np.int64(step.origin)
    for index in range(step.inputs, step.inputs_end):
        masks[slot] = lanes & masks[inputs[index].base + layout.FLAGGED]
        slot += 1


@inlined
def act_on_flags(word: Word, step: Step, inputs: np.ndarray, flagged: Lanes, wrong: Lanes) -> Lanes:
    """Mend flagged work, and return the lanes in which it goes back, falls back or stops instead."""
    masks = word.masks
    recovered = draw(word, step.recover, flagged)
    masks[step.base + layout.RECOVERED] = recovered
    held = flagged & ~recovered
    if step.next_attempt:
        masks[step.next_attempt] |= held
        masks[step.base + layout.WENT_BACK] = held
        masks[step.base + layout.WENT_ON] = masks[step.gate] & ~held
    elif step.has_fallback:
        masks[step.base + layout.FELL_BACK] = held
    elif step.stop == 0:  # A tool with no `on_flag` hands the work on as it is.
        return 0
    else:
        stop_with(masks, step, step.stop, held)
        _note_false_alarms(masks, step, inputs, held & ~wrong)
    return held
