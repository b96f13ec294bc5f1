"""How the cells of a ledger's columns are read off the slots of words."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.engine.jit import trailing_zeros as lowest_lane


class Update(NamedTuple):
    """Sets a cell to `code` in the lanes of `slot`, or else `adds` that to it."""

    slot: int
    code: int
    adds: bool = False


_UPDATE = np.dtype([(name, np.int64) for name in ("column", *Update._fields)])


def update_array(updates: Iterable[tuple[int, Update]]) -> np.ndarray:
    """Return updates, each with the number of its column, as `apply_updates` takes them."""
    return np.array([(column, *update) for column, update in updates], _UPDATE)


@kernel
def apply_updates(
    updates: np.ndarray, trace: np.ndarray, used: np.ndarray, words: np.ndarray, stride: int, cells: np.ndarray
) -> None:
    for update in updates:
        # Read once, or else each write to a cell would have them read again.
        column = update.column
        code = update.code
        adds = update.adds
        for row in range(len(words)):
            lanes = trace[row, update.slot] & used[row]
            while lanes != 0:
                run = words[row].first_run + stride * lowest_lane(lanes)
                cells[column, run] = cells[column, run] + code if adds else code
                lanes &= lanes - 1
