"""Runs a kernel as the Python that it is, for jobs too small to repay compiling."""

import functools
import time
from collections.abc import Callable, Iterable
from types import FunctionType

import numpy as np

from chainrisk_bayes.engine.linking import Kernel

_MOST_ELEMENTS = 100_000  # In the arrays of one call.
_MOST_SECONDS = 0.4  # For one kernel in one process. Once it is compiled, later processes use that from the start.


class Interpreted[**P, R]:
    """Stands in for a kernel until that is in the cache, or is given more than a little work."""

    def __init__(self, kernel: Kernel, is_cached: Callable[[], bool]) -> None:
        self._kernel = kernel
        self._is_cached = functools.cache(is_cached)
        self._seconds = 0.0

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        is_compiled = self._kernel.overloads or self._is_cached()
        if is_compiled or self._seconds > _MOST_SECONDS or _elements(arguments) > _MOST_ELEMENTS:
            return self._kernel(*arguments, **keywords)
        started = time.thread_time()
        result = _as_python(self._kernel)(*map(_viewed, arguments), **keywords)
        self._seconds += time.thread_time() - started
        return result


def _elements(arguments: Iterable[object]) -> int:
    nested = sum(_elements(argument) for argument in arguments if isinstance(argument, tuple))
    return nested + sum(argument.size for argument in arguments if isinstance(argument, np.ndarray))


def _viewed(argument: object) -> object:
    """A view's elements are Python's own numbers, which are quicker than NumPy's and do not overflow."""
    if isinstance(argument, np.ndarray):
        return argument.data
    if isinstance(argument, tuple):
        return tuple.__new__(type(argument), map(_viewed, argument))  # A named one stays that.
    return argument


@functools.cache
def _as_python(kernel: Kernel) -> FunctionType:
    """Return a kernel's function, made to call the functions of other kernels too."""
    function = kernel.py_func
    namespace = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(namespace.get(name), Kernel):
            namespace[name] = _as_python(namespace[name])
        elif namespace.get(name) is np.int64:
            namespace[name] = int
    return FunctionType(function.__code__, namespace)
