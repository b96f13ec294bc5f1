"""Whole runs: their circumstances, their steps, and the judge's verdict."""

import numpy as np

from chainrisk_bayes.engine.jit import in_place, inlined, subroutine
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.kernel.draws import GOLDEN_GAMMA, Word, choose, draw, draw_latent, mix, pick
from chainrisk_bayes.simulation.kernel.effects import settle_effect
from chainrisk_bayes.simulation.kernel.steps import run_step
from chainrisk_bayes.simulation.records import Code


@inlined
def _draw_covariates(word: Word, code: Code) -> None:
    for lane in range(layout.LANES):
        point = pick(word.masks, code.workload)
        for covariate in range(code.xs.shape[1]):
            word.latents[code.latents + covariate, lane] = code.xs[point, covariate]
        for covariate in range(code.widths.shape[1]):
            for has_copy in range(code.widths[point, covariate, 0], code.widths[point, covariate, 1]):
                word.masks[has_copy] |= 1 << lane
        slot = code.point_bits
        while point:
            word.masks[slot] |= (point & 1) << lane
            point >>= 1
            slot += 1


@inlined
def _draw_contexts(word: Word, contexts: np.ndarray, latents: int, case_state: np.uint64, run_state: np.uint64) -> None:
    """Draw latents, conditions and shocks. What the trials of a task share comes from a stream of its own."""
    masks = word.masks
    masks[layout.RANDOM_STATE] = case_state
    for latent in range(latents):
        draw_latent(word, latent, layout.ALL_LANES)
    case_state = np.uint64(masks[layout.RANDOM_STATE])
    for context in contexts:
        masks[layout.RANDOM_STATE] = case_state if context.per_case else run_state
        if context.is_shock:
            active = draw(word, context.chance, layout.ALL_LANES) | masks[context.forced]
            masks[context.base] = ~active  # In the order of SHOCK_LEVELS.
            masks[context.base + 1] = active
        else:
            choose(word, context.chance, layout.ALL_LANES, context.base, context.options)
        if context.per_case:
            case_state = np.uint64(masks[layout.RANDOM_STATE])
        else:
            run_state = np.uint64(masks[layout.RANDOM_STATE])
    masks[layout.RANDOM_STATE] = run_state


@subroutine
def _run_steps(word: Word, code: Code, at_least: np.ndarray) -> None:
    for step in code.steps:
        if word.masks[step.gate] != 0:
            run_step(word, step, code.inputs, code.causes, code.compensations, at_least)


@in_place
def run_words(
    code: Code,
    values: np.ndarray,
    words: np.ndarray,
    key: np.uint64,
    trace: np.ndarray,
    latents: np.ndarray,
    at_least: np.ndarray,
) -> None:
    """Fill a row of `trace` for each word. Its random numbers depend on nothing but `key` and its place.

    `latents` and `at_least` are room to work in. `latents` comes with the xs that nodes fix.
    """
    outcome = code.steps[len(code.steps) - 1].base
    for row in range(len(words)):
        place = words[row]
        masks = trace[row]
        for slot in range(len(masks)):
            masks[slot] = 0
        masks[layout.EVERYBODY] = layout.ALL_LANES if place.lanes == layout.LANES else (1 << place.lanes) - 1
        word = Word(masks, values[place.draw], latents, code.leaves, code.loadings, code.links)

        case_state = mix(key + np.uint64(place.group) * GOLDEN_GAMMA)
        run_state = mix(case_state + np.uint64(place.trial))
        if code.xs.shape[1]:
            masks[layout.RANDOM_STATE] = run_state
            _draw_covariates(word, code)
            run_state = np.uint64(masks[layout.RANDOM_STATE])
        _draw_contexts(word, code.contexts, code.latents, case_state, run_state)
        for fault in range(code.faults):  # A forced draw is used up, but the ledger still names it.
            masks[code.pending + fault] = masks[code.injected + fault]
        _run_steps(word, code, at_least)

        # As wide as the fields of records, so that `draw` is compiled once.
        masks[code.judged_wrong] = draw(word, np.uint32(code.false_positive), masks[outcome + layout.CORRECT])
        masks[code.judged_correct] = draw(word, np.uint32(code.false_negative), masks[outcome + layout.WRONG])
        for effect in code.effects:
            settle_effect(masks, effect, code.effect_facts)
