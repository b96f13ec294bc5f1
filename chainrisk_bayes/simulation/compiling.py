"""How the parts of the simulator's kernels are compiled."""

from collections.abc import Callable

import numba
from numba.cpython.unsafe.numbers import trailing_zeros as lowest_lane

__all__ = ["inlined", "lowest_lane"]


def inlined[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a part of a kernel. It may not allocate, and so spends no time on counting references to its arrays."""
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", **options)(function)
