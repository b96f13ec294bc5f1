"""What a run does, drawn straight from the description: the independent check of the exact logic.

Everything that `run_words` calls is in this file, because numba's cache notices changes to this file alone.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from chainrisk_bayes.simulation import layout as at
from chainrisk_bayes.simulation.compiling import inner, lowest_lane, outer

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Word(NamedTuple):
    """64 runs under one draw of the parameters."""

    masks: np.ndarray
    values: np.ndarray
    latents: np.ndarray
    leaves: np.ndarray
    links: np.ndarray


@inner
def _scrambled(state: Any) -> Any:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inner
def _uniform(masks: np.ndarray) -> float:
    state = np.uint64(masks[at.STREAM]) + GOLDEN
    masks[at.STREAM] = state
    return ((_scrambled(state) >> np.uint64(12)) + 0.5) * 2.0**-52


@inner
def _flip(masks: np.ndarray, chance: float, lanes: Any) -> int:
    """Return each of the lanes with this chance, comparing a uniform number a lane with it digit by binary digit."""
    if chance >= 1.0:
        return lanes
    digits = np.int64(chance * 2.0**63) << 1
    state = np.uint64(masks[at.STREAM])
    below: Any = 0
    while lanes != 0 and digits != 0:
        for _ in range(4):  # Spare digits cost less than a loop whose end the processor cannot foresee.
            state += GOLDEN
            differs = lanes & np.int64(_scrambled(state))
            below |= differs & (digits >> 63)
            lanes ^= differs
            digits <<= 1
    masks[at.STREAM] = state
    return below


@inner
def _within(word: Word, leaf: Any, lanes: int) -> int:
    for link in range(leaf.levels, leaf.levels_end):
        lanes &= word.masks[word.links[link]]
    return lanes


@inner
def _flip_by_latents(word: Word, leaf: Any, lanes: int) -> int:
    base, happened = word.values[leaf.value], 0
    while lanes != 0:
        lane, shift = lowest_lane(lanes), 0.0
        for link in range(leaf.loadings, leaf.loadings_end, 2):
            shift += word.latents[word.links[link], lane] * word.values[word.links[link + 1]]
        if base >= 1.0 or _uniform(word.masks) * (base + (1.0 - base) * math.exp(-shift)) < base:
            happened |= 1 << lane
        lanes &= lanes - 1
    return happened


@inner
def _draw(word: Word, chance: Any, lanes: int) -> int:
    """Return those of the lanes in which a fresh draw of this chance happens."""
    if chance == 0 or lanes == 0:
        return 0
    happened, index = 0, np.int64(chance)
    while True:
        leaf = word.leaves[index]
        if leaf.loadings == leaf.loadings_end:
            happened |= _flip(word.masks, word.values[leaf.value], _within(word, leaf, lanes))
        else:
            happened |= _flip_by_latents(word, leaf, _within(word, leaf, lanes))
        if leaf.last:
            return happened
        index += 1


@inner
def _choose(word: Word, shares: int, lanes: int, first: int, options: int) -> None:
    """Put each lane into one of the slots from `first`."""
    for index in range(shares, len(word.leaves)):
        leaf = word.leaves[index]
        total = 0.0
        for option in range(options):
            share = word.values[word.links[leaf.value + option]]
            total += share
            # Each option takes its part of the lanes from those before it; the first with a share takes them all.
            taken = _flip(word.masks, share / total, _within(word, leaf, lanes)) if share > 0 else 0
            for earlier in range(option):
                word.masks[first + earlier] &= ~taken
            word.masks[first + option] |= taken
        if leaf.last:
            return


@inner
def _draw_contexts(word: Word, contexts: np.ndarray, case_stream: Any, run_stream: Any) -> None:
    masks = word.masks
    masks[at.STREAM] = case_stream
    for latent in range(len(word.latents)):
        for lane in range(at.LANES):
            radius = math.sqrt(-2.0 * math.log(_uniform(masks)))
            word.latents[latent, lane] = radius * math.cos(2.0 * math.pi * _uniform(masks))
    case_stream = np.uint64(masks[at.STREAM])
    for context in contexts:
        masks[at.STREAM] = case_stream if context.per_case else run_stream
        if context.is_shock:
            active = _draw(word, context.chance, -1) | masks[context.forced]
            masks[context.at], masks[context.at + 1] = ~active, active
        else:
            _choose(word, context.chance, -1, context.at, context.options)
        if context.per_case:
            case_stream = np.uint64(masks[at.STREAM])
        else:
            run_stream = np.uint64(masks[at.STREAM])
    masks[at.STREAM] = run_stream


@inner
def _stop(masks: np.ndarray, step: Any, stop: int, lanes: int) -> None:
    masks[step.at + stop] |= lanes
    masks[step.at + at.STOPPED] |= lanes


@inner
def _gather(masks: np.ndarray, step: Any, inputs: np.ndarray, reached: int) -> tuple[int, int]:
    """Return the lanes with a correct input and with a wrong one, and note the stops that came in as the output."""
    if step.needs_fallback:
        offered = 0
        for index in range(step.inputs, step.inputs_end):
            edge = inputs[index]
            if edge.is_fallback:
                offered |= masks[edge.at + at.FELL_BACK] | masks[edge.at + at.STOPPED] & ~masks[edge.at + at.RAN]
        reached &= offered
    correct = reached if step.inputs == step.inputs_end else 0
    wrong = current = 0
    for index in range(step.inputs, step.inputs_end):
        edge = inputs[index]
        if edge.latest:
            current = reached
        stopped = masks[edge.at + at.STOPPED] & current
        if edge.is_fallback:
            stopped &= ~masks[edge.at + at.RAN]
            good, bad = masks[edge.at + at.FELL_BACK] & current, 0
        else:
            routed = masks[edge.route] & current
            good, bad = masks[edge.at + at.CORRECT] & routed, masks[edge.at + at.WRONG] & routed
        masks[edge.carried] = good | bad | stopped
        correct |= good
        wrong |= bad
        if stopped != 0:
            for stop in range(at.UNKNOWN_OUTCOME, at.STOPPED):
                _stop(masks, step, stop, masks[edge.at + stop] & stopped)
        current &= ~masks[edge.at + at.REACHED]
    return correct, wrong


@inner
def _keep_highest_stop(masks: np.ndarray, step: Any, lanes: int) -> None:
    masks[step.at + at.STOPPED] &= lanes
    for stop in range(at.UNKNOWN_OUTCOME, at.STOPPED):
        masks[step.at + stop] &= lanes
        lanes &= ~masks[step.at + stop]


@inner
def _quorum(masks: np.ndarray, step: Any, inputs: np.ndarray, state: int, counter: np.ndarray) -> int:
    """Return the lanes with k or more candidates in this state. counter[n] holds those with n or more so far."""
    for count in range(step.k + 1):
        counter[count] = 0 if count else -1
    for index in range(step.inputs, step.inputs_end):
        edge = inputs[index]
        fresh_start = edge.is_fallback and state == at.CORRECT
        vote = masks[edge.carried] & masks[edge.at + (at.FELL_BACK if fresh_start else state)]
        for count in range(step.k, 0, -1):
            counter[count] |= counter[count - 1] & vote
    return counter[step.k]


@inner
def _own_defects(word: Word, step: Any, causes: np.ndarray, lanes: int) -> tuple[int, int]:
    """Return the lanes that the step's own defects make wrong, and those that they stop."""
    masks = word.masks
    defect = detected = spoilt = given_up = 0
    for index in range(step.causes, step.causes_end):
        cause = causes[index]
        occurred = _draw(word, cause.chance, lanes & masks[cause.exposed]) | masks[cause.forced] & lanes
        if occurred == 0:
            continue
        masks[cause.forced] &= ~lanes
        seen = _draw(word, cause.detect, occurred)
        mended = _draw(word, cause.recover, seen)
        masks[cause.origin], masks[cause.origin + 1] = occurred & ~mended, seen & ~mended
        defect |= occurred
        detected |= seen
        spoilt |= occurred & ~mended
        given_up |= seen & ~mended
    masks[step.at + at.DEFECT], masks[step.at + at.DETECTED] = defect, detected
    masks[step.at + at.RECOVERED] = detected & ~given_up
    if step.on_unrecovered == 0:
        return spoilt, 0
    _stop(masks, step, step.on_unrecovered, given_up)
    for index in range(step.causes, step.causes_end):
        masks[causes[index].origin] &= ~given_up | masks[causes[index].origin + 1]
    return spoilt, given_up


@inner
def _book(masks: np.ndarray, book: int, once: int, twice: int, wrong: int) -> None:
    masks[book + at.TWICE] |= once & (twice | masks[book + at.ONCE])
    masks[book + at.ONCE] |= once
    masks[book + at.WRONGLY] |= once & wrong


@inner
def _call(word: Word, step: Any, calling: int, wrong: int) -> int:
    """Make a stage's calls, and return the lanes that they stop."""
    masks = word.masks
    once = twice = learnt = 0
    forced = masks[step.forced_timeout] & calling
    masks[step.forced_timeout] &= ~calling
    for call in range(step.retries + 1):
        timed_out = _draw(word, step.timeout, calling) | forced
        applied, learnt, forced = calling & ~timed_out, timed_out, 0
        if step.effect:
            applied |= _draw(word, step.applied, timed_out)
            learnt = _draw(word, step.readback, timed_out)
        masks[step.calls + 2 * call], masks[step.calls + 2 * call + 1] = calling, applied
        masks[step.at + at.TIMED_OUT] |= timed_out
        twice |= once & applied
        once |= applied
        calling = timed_out & ~(learnt & once)
        if calling == 0:
            break
    if calling != 0:
        _stop(masks, step, at.BLOCKED, calling & learnt)
        _stop(masks, step, at.UNKNOWN_OUTCOME, calling & ~learnt)
        masks[step.origin] = calling
    if step.effect:
        masks[step.at + at.APPLIED] = once
        masks[step.effect + at.UNKNOWN_EFFECT] |= calling & ~learnt
        undoable = _draw(word, step.compensate, once)
        _book(masks, step.effect + at.UNDOABLE, undoable, twice, wrong)
        _book(masks, step.effect + at.LASTING, once & ~undoable, twice, wrong)
    return calling


@inner
def _check(word: Word, step: Any, causes: np.ndarray, ran: int, wrong: int) -> tuple[int, int]:
    """Return the lanes whose work goes on, and those in which it is wrong."""
    masks = word.masks
    sighted = ran
    for index in range(step.causes, step.causes_end):
        sighted &= ~_draw(word, causes[index].chance, ran & masks[causes[index].exposed])
    flagged = _draw(word, step.detect, sighted & wrong) | _draw(word, step.choice, sighted & ~wrong)
    mended = _draw(word, step.recover, flagged)
    masks[step.at + at.FLAGGED], masks[step.at + at.RECOVERED] = flagged, mended
    held = flagged & ~mended
    if step.may_loop:
        masks[step.at + at.WENT_BACK] = held
    elif step.has_fallback:
        masks[step.at + at.FELL_BACK] = held
    else:
        _stop(masks, step, step.stop, held)
        masks[step.origin] = held & ~wrong
    for link in range(step.undoes, step.undoes_end, 2):
        effect, in_body = word.links[link], word.links[link + 1]
        undone = flagged if in_body else flagged & ~masks[step.at + at.WENT_BACK]
        masks[effect + at.COMPENSATED] |= masks[effect + at.UNDOABLE + at.ONCE] & undone
        for entry in range(at.UNDOABLE, at.EFFECT_SLOTS):
            masks[effect + entry] &= ~undone
    return ran & ~held, wrong & ~flagged


@inner
def _run_step(word: Word, step: Any, inputs: np.ndarray, causes: np.ndarray, counter: np.ndarray) -> None:
    masks = word.masks
    masks[step.at + at.REACHED] = masks[step.gate]
    correct, wrong = _gather(masks, step, inputs, masks[step.gate])
    stopped = masks[step.at + at.STOPPED]
    if step.kind == at.END:
        ran = wrong | correct & ~stopped
    elif step.kind == at.REDUNDANT or step.kind == at.VOTER:
        ran = correct | wrong
    else:
        ran = (correct | wrong) & ~stopped
    if stopped != 0:
        _keep_highest_stop(masks, step, ~ran)
    masks[step.at + at.RAN] = going = ran
    wrong = _quorum(masks, step, inputs, at.WRONG, counter) if step.kind == at.VOTER else wrong & ran
    masks[step.at + at.RECEIVED_WRONG] = wrong & ~correct if step.kind == at.REDUNDANT else wrong
    if step.kind == at.REDUNDANT:
        wrong &= ~_draw(word, step.choice, correct & wrong)
    elif step.kind == at.VOTER:
        wrong = _draw(word, step.choice, wrong)
        going = wrong | _quorum(masks, step, inputs, at.CORRECT, counter)
        _stop(masks, step, step.stop, ran & ~going)
    inherited = wrong | masks[step.at + at.STOPPED]
    if step.kind == at.CHECK:
        going, wrong = _check(word, step, causes, ran, wrong)
    elif step.kind == at.STOP:
        _stop(masks, step, step.stop, ran)
        masks[step.origin], going = ran, 0
        inherited &= ~ran
    elif step.kind != at.END:
        spoilt, halted = _own_defects(word, step, causes, going)
        wrong |= spoilt
        if step.kind == at.ROUTER:
            _choose(word, step.choice, going & ~halted, step.routes, step.options)
        elif step.kind == at.STAGE:
            halted |= _call(word, step, going & ~halted, wrong)
            if masks[step.origin] != 0:
                for index in range(step.causes, step.causes_end):
                    masks[causes[index].origin] &= ~masks[step.origin]
        going &= ~halted
        inherited &= ~halted
    masks[step.at + at.CORRECT], masks[step.at + at.WRONG] = going & ~wrong, going & wrong
    masks[step.at + at.INHERITED] = inherited


@inner
def _close_books(masks: np.ndarray, effect: int, idempotent: int, whole_run: int) -> None:
    undoable, lasting = effect + at.UNDOABLE, effect + at.LASTING
    _book(masks, lasting, masks[undoable + at.ONCE], masks[undoable + at.TWICE], masks[undoable + at.WRONGLY])
    masks[effect + at.WRONG_EFFECT] = masks[lasting + at.WRONGLY]
    masks[effect + at.DUPLICATE_EFFECT] = 0 if idempotent else masks[lasting + at.TWICE]
    for fact in range(at.LASTING):
        masks[whole_run + fact] |= masks[effect + fact]


@outer
def run_words(
    code: Any,
    values: np.ndarray,
    words: np.ndarray,
    key: Any,
    trace: np.ndarray,
    latents: np.ndarray,
    counter: np.ndarray,
) -> None:
    """Fill a row of `trace` for each word. Its random numbers depend on nothing but `key` and its place."""
    for row in range(len(words)):
        place, masks = words[row], trace[row]
        for slot in range(len(masks)):
            masks[slot] = 0
        masks[at.EVERYBODY] = -1 if place.lanes == at.LANES else (1 << place.lanes) - 1
        word = Word(masks, values[place.draw], latents, code.leaves, code.links)
        case_stream = _scrambled(key + np.uint64(place.group) * GOLDEN)
        _draw_contexts(word, code.contexts, case_stream, _scrambled(case_stream + np.uint64(place.trial)))
        for fault in range(code.faults):  # A forced draw is used up, but the ledger still names it.
            masks[code.injected + code.faults + 1 + fault] = masks[code.injected + fault]
        for step in code.steps:
            if masks[step.gate] != 0:
                _run_step(word, step, code.inputs, code.causes, counter)
        outcome = code.steps[len(code.steps) - 1].at
        masks[code.misjudged] = _draw(word, np.uint32(code.false_positive), masks[outcome + at.CORRECT])
        masks[code.misjudged + 1] = _draw(word, np.uint32(code.false_negative), masks[outcome + at.WRONG])
        for effect in range(len(code.effects)):
            _close_books(masks, code.effects[effect, 0], code.effects[effect, 1], code.effect_facts)
