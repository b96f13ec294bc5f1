"""Finds the likelihoods in which each task holds one varied chance p, as p^events (1 - p)^others.

The mean of that over tasks is the beta-binomial's, which needs no grid however often a task is tried.
"""

import numpy as np

from chainrisk_bayes.engine.circuit import ZERO, Circuit
from chainrisk_bayes.engine.jit import inlined, kernel
from chainrisk_bayes.inference.log_likelihood import Units

_NONE = -1  # A value that holds no varied chance.
_MIXED = -2  # One that holds several, or a sum of different powers.

type _Powers = tuple[int, int, int]  # A position among the circuit's varied chances, then its events and others.


def lone_powers(circuit: Circuit, units: Units) -> np.ndarray | None:
    """Return each unit's varied chance and its two powers, or None unless all units are of that form."""
    of_rows = np.zeros((circuit.rows, 3), np.int64)
    of_rows[:, 0] = _NONE
    links = np.arange(len(circuit.varied))
    for side in (0, 1):
        rows = circuit.first_varied + 2 * links + side
        of_rows[rows, 0] = links
        of_rows[rows, 1 + side] = 1
    of_units = _of_units(of_rows, circuit.ops, circuit.outputs[units.outputs], units)
    return None if (of_units[:, 0] == _MIXED).any() else of_units


@inlined
def _at(powers: np.ndarray, row: int) -> _Powers:
    return powers[row, 0], powers[row, 1], powers[row, 2]


@inlined
def _product(first: _Powers, second: _Powers, times: int) -> _Powers:
    link = max(first[0], second[0])
    if min(first[0], second[0]) not in (_NONE, link):
        link = _MIXED
    return link, first[1] + times * second[1], first[2] + times * second[2]


@kernel
def _of_units(of_rows: np.ndarray, ops: np.ndarray, outputs: np.ndarray, units: Units) -> np.ndarray:
    first_op = len(of_rows) - len(ops)
    for i in range(len(ops)):
        a, b, c, d = ops[i]
        link, events, others = _product(_at(of_rows, a), _at(of_rows, b), 1)
        if c != ZERO and _product(_at(of_rows, c), _at(of_rows, d), 1) != (link, events, others):
            link = _MIXED
        of_rows[first_op + i, 0], of_rows[first_op + i, 1], of_rows[first_op + i, 2] = link, events, others

    of_units = np.empty((len(units.counts), 3), np.int64)
    for unit in range(len(of_units)):
        whole = _at(of_rows, ZERO)
        for member in range(units.starts[unit], units.starts[unit + 1]):
            whole = _product(whole, _at(of_rows, outputs[member]), int(units.powers[member]))
        of_units[unit, 0], of_units[unit, 1], of_units[unit, 2] = whole
    return of_units
