"""How the simulator's kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
from numba.cpython.unsafe.numbers import trailing_zeros as lowest_lane

from chainrisk_bayes.engine.jit import kernel as outer

__all__ = ["inner", "lowest_lane", "outer"]


def inner[F: Callable[..., Any]](function: F) -> F:
    """Compile a part of a kernel. It may not allocate, and so spends no time on counting references to its arrays."""
    return numba.njit(error_model="numpy", _nrt=False, forceinline=True, no_cpython_wrapper=True)(function)
