"""How kernels are compiled, cached and spread over the cores.

The cache's classes, the options of `inlined` and the function `trailing_zeros` are private to numba, so
`pyproject.toml` caps its version.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress

import numba
from numba.core import caching, event
from numba.cpython.unsafe.numbers import trailing_zeros

from chainrisk_bayes.version import __version__

__all__ = ["CORES", "inlined", "kernel", "on_all_cores", "small_matrices", "trailing_zeros"]

CORES: int = numba.config.NUMBA_NUM_THREADS


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function with numba: cached on disk, free of the GIL, dividing as NumPy does."""
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    try:
        compiled._cache = _KernelCache(function)  # noqa: SLF001 (as numba's `enable_caching` does)
    except RuntimeError:  # Neither the package's folder nor the user's cache folder can be written.
        _CompileMessage.outlook = "no folder can be written to keep them, so set NUMBA_CACHE_DIR"
    return compiled


def inlined[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a part of a kernel. It may not allocate, and so spends no time on counting references to its arrays.

    Only kernels can call it.
    """
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", **options)(function)


def on_all_cores[T, R](work: Callable[[T], R], jobs: Iterable[T]) -> list[R]:
    """Run jobs in threads, in which kernels work side by side, and return their results in order."""
    todo = list(jobs)
    if len(todo) < 2:
        return [work(job) for job in todo]
    pool = ThreadPoolExecutor(CORES)
    try:
        return list(pool.map(work, todo))
    finally:
        pool.shutdown(cancel_futures=True)  # So that Ctrl-C does not wait for the whole queue.


def small_matrices() -> AbstractContextManager[object]:
    """Keep BLAS to one thread meanwhile. On small matrices its threads only spin, and take the kernels' cores."""
    import scipy.linalg  # noqa: F401  (It has a BLAS of its own, which has to be loaded to be limited.)
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


class _CheckedFiles(caching.IndexDataCacheFile):
    """One kernel's files. An entry that is damaged, or was made for other code, counts as absent and is replaced."""

    def save(self, key: object, data: object) -> None:
        content = self._dump((self._made_for(key), data))
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: object) -> object:
        with suppress(Exception):  # A damaged pickle can raise anything.
            digest, content = super().load(key) or (None, b"")
            if digest == hashlib.sha256(content).digest():
                made_for, data = pickle.loads(content)
                return data if made_for == self._made_for(key) else None
        return None

    def _load_index(self) -> dict[object, str]:
        with suppress(Exception):
            return super()._load_index()
        return {}

    def _made_for(self, key: object) -> tuple[object, ...]:
        """Numba watches only a kernel's own file, and a new release may change another that it calls."""
        return __version__, self._version, self._index_name, self._source_stamp, key


class _KernelCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):  # A full or read-only folder costs only the next run's time.
            super().save_overload(signature, compiled)


class _CompileMessage(event.Listener):
    """Explains the pause of a first run. Numba sends this event only when its cache has no entry."""

    printed = False
    outlook = "later runs reuse them"

    def on_start(self, started: event.Event) -> None:
        function = started.data["dispatcher"].py_func
        is_ours = str(function.__module__).startswith("chainrisk_bayes.")
        is_kept = not function.__closure__  # A closure holds one model's arrays, and is compiled in every run.
        if is_ours and is_kept and not self.printed:
            self.printed = True
            print(f"chainrisk: compiling kernels for this machine; {self.outlook}.", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileMessage())
