"""One circuit for the chance of a top literal together with each of many others, from one sweep.

A BDD of each conjunction would copy the top's down to the level that settles the other literal. Here all share the
chance of coming to each state of the sweep, and that of going on from it to the top. Nothing is subtracted.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, ZERO, Circuit, CircuitBuilder
from chainrisk_bayes.engine.diagram import TooManyNodes
from chainrisk_bayes.engine.formula import FALSE, TRUE, Formula
from chainrisk_bayes.engine.sweeping import Level, levels_of

_NODES_OF_A_STATE = 4  # Of a budget.


def circuit_of_joints(
    formula: Formula, top: int, literals: Sequence[int], order: Sequence[int], budget: int, *, alone: bool
) -> Circuit:
    """The outputs are the top with each literal, and then, if asked, each literal `alone`. The top is no constant."""
    varying = [literal for literal in literals if literal not in (FALSE, TRUE)]
    levels = _merged(levels_of(formula, varying, top, order))
    if _NODES_OF_A_STATE * sum(level.following.shape[1] for level in levels) > budget:
        raise TooManyNodes(f"The sweep needs over {budget:,} diagram nodes.")

    builder = CircuitBuilder()
    chances = [builder.parameter(variable) for variable in order]
    onward, of_top = _onward(builder, levels, chances, top)
    joint = {FALSE: ZERO, TRUE: of_top}
    own = {FALSE: ZERO, TRUE: ONE}
    for level, chance, flows, ahead in zip(levels, chances, _flows(builder, levels, chances), onward, strict=True):
        for literal, truth in level.truths.items():
            joint[literal] = builder.dot(zip(flows, _mixed(builder, chance, np.where(truth, ahead, ZERO)), strict=True))
            own[literal] = builder.dot(zip(flows, _mixed(builder, chance, np.where(truth, ONE, ZERO)), strict=True))
    outputs = [joint[literal] for literal in literals]
    if alone:
        outputs += [own[literal] for literal in literals]
    return builder.build(outputs)


def _merged(levels: Sequence[Level]) -> list[Level]:
    """Return the levels with all states merged that no later truth can tell apart."""
    merged = []
    classes = np.zeros(levels[-1].following.max() + 1, np.int64)
    for level in reversed(levels):
        following = classes[level.following]
        key = following[0] * len(classes) + following[1]
        for truth in level.truths.values():
            key = 4 * np.unique(key, return_inverse=True)[1] + 2 * truth[0] + truth[1]
        _, kept, classes = np.unique(key, return_index=True, return_inverse=True)
        merged.append(Level(following[:, kept], {literal: truth[:, kept] for literal, truth in level.truths.items()}))
    return merged[::-1]


def _mixed(builder: CircuitBuilder, chance: tuple[int, int], values: np.ndarray) -> list[int]:
    """Return each state's value, from those where the level's variable is false (row 0), and true."""
    yes, no = chance
    return [low if low == high else builder.pair(yes, high, no, low) for low, high in values.T.tolist()]


def _onward(
    builder: CircuitBuilder, levels: Sequence[Level], chances: Sequence[tuple[int, int]], top: int
) -> tuple[list[np.ndarray], int]:
    """Return the top's chance after each way out of each level, and its chance from the start."""
    onward = [np.where(levels[-1].truths[top], ONE, ZERO)]
    for number in range(len(levels) - 1, 0, -1):
        entering = np.array(_mixed(builder, chances[number], onward[-1]))
        onward.append(entering[levels[number - 1].following])
    (of_top,) = _mixed(builder, chances[0], onward[-1])
    return onward[::-1], of_top


def _flows(builder: CircuitBuilder, levels: Sequence[Level], chances: Sequence[tuple[int, int]]) -> Iterator[list[int]]:
    """Yield the chance of each state that enters each level."""
    flows = [ONE]
    for level, (yes, no) in zip(levels, chances, strict=True):
        yield flows
        terms: list[list[tuple[int, int]]] = [[] for _ in range(level.following.max() + 1)]
        for flow, (low, high) in zip(flows, level.following.T.tolist(), strict=True):
            if low == high:
                terms[low].append((flow, ONE))
            else:
                terms[low].append((flow, no))
                terms[high].append((flow, yes))
        flows = list(map(builder.dot, terms))
