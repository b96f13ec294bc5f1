"""Random draws for the lanes of a word."""

import math
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.beta import is_below_quantile
from chainrisk_bayes.engine.jit import inlined, subroutine
from chainrisk_bayes.engine.jit import trailing_zeros as lowest_lane
from chainrisk_bayes.engine.passes import shifted
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.layout import Lanes
from chainrisk_bayes.simulation.records import Leaf

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's increment.


class Word(NamedTuple):
    """64 runs under one draw of the parameters, with what it takes to draw a chance for them."""

    masks: np.ndarray
    values: np.ndarray
    latents: np.ndarray  # [latent or covariate, lane]
    leaves: np.ndarray
    loadings: np.ndarray
    links: np.ndarray


@inlined
def mix(state: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inlined
def _uniform(masks: np.ndarray) -> float:
    state = np.uint64(masks[layout.RANDOM_STATE]) + GOLDEN_GAMMA
    masks[layout.RANDOM_STATE] = state
    return ((mix(state) >> np.uint64(12)) + 0.5) * 2.0**-52


@inlined
def _standard_normal(masks: np.ndarray) -> float:
    """Draw by the Box-Muller transform."""
    radius = math.sqrt(-2.0 * math.log(_uniform(masks)))
    return radius * math.cos(2.0 * math.pi * _uniform(masks))


@subroutine
def draw_latent(word: Word, row: int, lanes: Lanes) -> None:
    """Give a latent a new value in these lanes."""
    while lanes != 0:
        word.latents[row, lowest_lane(lanes)] = _standard_normal(word.masks)
        lanes &= lanes - 1


@inlined
def pick(masks: np.ndarray, cumulative: np.ndarray) -> int:
    """Draw a position by these cumulative shares."""
    uniform = _uniform(masks)
    low = 0
    high = len(cumulative) - 1
    while low < high:  # This compiles far sooner than `np.searchsorted`.
        middle = (low + high) // 2
        if cumulative[middle] < uniform:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _bernoulli(masks: np.ndarray, chance: float, lanes: Lanes) -> Lanes:
    """Return each of the lanes with this chance.

    Each lane has a uniform number, which is compared with the chance one binary digit at a time until they differ.
    """
    if chance >= 1.0:
        return lanes
    digits = int(chance * 2.0**63) << 1
    state = np.uint64(masks[layout.RANDOM_STATE])
    undecided = lanes
    below = 0
    while undecided != 0 and digits != 0:
        for _ in range(4):  # Spare digits cost less than a loop whose end the processor cannot foresee.
            state += GOLDEN_GAMMA
            differs = undecided & int(np.int64(mix(state)))
            digit_is_one = digits >> 63  # In all lanes or in none.
            below |= differs & digit_is_one
            undecided ^= differs
            digits <<= 1
    masks[layout.RANDOM_STATE] = state
    return below


@inlined
def _falls_below(word: Word, leaf: Leaf, lane: int, base: float, shift: float) -> bool:
    """Draw a uniform number, and return whether it is below a lane's chance."""
    uniform = _uniform(word.masks)
    if not leaf.varies:
        # That is, uniform < logistic(logit(base) + shift), without a division.
        return uniform * (base + (1.0 - base) * math.exp(-shift)) < base
    mean, rest = shifted(base, 1.0 - base, shift)
    beyond_mean = math.log(uniform * rest / ((1.0 - uniform) * mean))
    return is_below_quantile(beyond_mean, word.latents[leaf.latent, lane], mean, rest, word.values[leaf.spread])


@subroutine
def _bernoulli_by_latents(word: Word, leaf: Leaf, lanes: Lanes) -> Lanes:
    base = word.values[leaf.value]
    happened = 0
    while lanes != 0:
        lane = lowest_lane(lanes)
        shift = 0.0
        for index in range(leaf.loadings, leaf.loadings_end):
            loading = word.loadings[index]
            shift += word.latents[loading.latent, lane] * word.values[loading.value]
        if base >= 1.0 or (base > 0.0 and _falls_below(word, leaf, lane, base, shift)):
            happened |= 1 << lane
        lanes &= lanes - 1
    return happened


@inlined
def at_levels(masks: np.ndarray, links: np.ndarray, leaf: Leaf, lanes: Lanes) -> Lanes:
    """Return those of the lanes in which a leaf holds."""
    for link in range(leaf.levels, leaf.levels_end):
        lanes &= masks[links[link]]
    return lanes


@inlined
def draw(word: Word, chance: int | np.uint32, lanes: Lanes) -> Lanes:
    """Return those of the lanes in which a fresh draw of this chance happens."""
    if chance == 0 or lanes == 0:
        return 0
    happened = 0
    index = np.int64(chance)
    while True:
        leaf = word.leaves[index]
        eligible = at_levels(word.masks, word.links, leaf, lanes)
        if leaf.loadings == leaf.loadings_end and not leaf.varies:
            happened |= _bernoulli(word.masks, word.values[leaf.value], eligible)
        else:
            happened |= _bernoulli_by_latents(word, leaf, eligible)
        if leaf.last:
            return happened
        index += 1


@subroutine
def choose(word: Word, shares: int, lanes: Lanes, first_slot: int, options: int) -> None:
    """Put each of the lanes into the slot of one option."""
    masks = word.masks
    for index in range(shares, len(word.leaves)):
        leaf = word.leaves[index]
        eligible = at_levels(masks, word.links, leaf, lanes)
        total = 0.0
        for option in range(options):
            share = word.values[word.links[leaf.value + option]]
            total += share
            # Each option takes its part of the lanes from those before it; the first with a share takes them all.
            taken = _bernoulli(masks, share / total, eligible) if share > 0 else 0
            if taken == 0:
                continue
            for earlier in range(option):
                masks[first_slot + earlier] &= ~taken
            masks[first_slot + option] |= taken
        if leaf.last:
            return
