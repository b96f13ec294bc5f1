"""Compiled kernels on disk, with private parts of numba. An entry holds only for the code that it was made from."""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, ModuleType
from typing import NamedTuple

import numpy as np
from numba.core import base, caching, compiler
from numba.core.types.abstract import Type
from numba.core.types.containers import BaseNamedTuple

from chainrisk_bayes.engine.linking import Callee, Kernel
from chainrisk_bayes.version import __version__


class _Entry(NamedTuple):
    made_from: object
    callees: set[Callee]
    code: object


class KernelCache(caching.FunctionCache):
    """Numba watches only a kernel's own file. This also watches those of its callees, and its constants."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, self._stamp)

    def has_entries(self) -> bool:
        return bool(self._cache_file._load_index())  # noqa: SLF001

    def save_overload(self, signature: tuple[Type, ...], compiled: compiler.CompileResult) -> None:
        if not self._impl.check_cachable(compiled):
            return
        entry = _Entry(self._made_from(signature), compiled.library.callees, self._impl.reduce(compiled))
        with suppress(OSError):  # A full or read-only folder costs only the next run's time.
            self._impl.locator.ensure_cache_path()
            self._cache_file.save(self._index_key(signature, compiled.codegen), entry)

    def _load_overload(self, signature: tuple[Type, ...], context: base.BaseContext) -> compiler.CompileResult | None:
        entry = self._cache_file.load(self._index_key(signature, context.codegen()))
        if entry and entry.made_from == self._made_from(signature) and all(map(_load, entry.callees)):
            return self._impl.rebuild(context, entry.code)
        return None

    def _made_from(self, signature: tuple[Type, ...]) -> object:
        ingredients = list(_ingredients(self._py_func, set()))
        return __version__, self._impl.filename_base, self._stamp, _fields(signature), ingredients


class _CheckedFiles(caching.IndexDataCacheFile):
    """One kernel's files. An entry that is damaged, or was made under another key, counts as absent and is replaced."""

    def save(self, key: object, data: _Entry) -> None:
        content = self._dump((self._version, key, data))
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: object) -> _Entry | None:
        with suppress(Exception):  # A damaged pickle can raise anything.
            digest, content = super().load(key) or (None, b"")
            if digest == hashlib.sha256(content).digest():
                version, saved_key, data = pickle.loads(content)
                return data if (version, saved_key) == (self._version, key) else None
        return None

    def _load_index(self) -> dict[object, str]:
        with suppress(Exception):
            return super()._load_index()
        return {}


def _load(callee: Callee) -> bool:
    """Load or compile a kernel, and return whether it has the symbol by which it is called."""
    kernel = getattr(sys.modules[callee.module], callee.name)
    kernel.compile(callee.arguments)
    return bool(kernel.overloads[callee.arguments].fndesc.llvm_func_name == callee.symbol)


def _fields(kinds: Iterable[Type]) -> list[object]:
    """Return the names within named tuples, whose order numba takes for granted."""
    return [(kind.fields, _fields(kind)) for kind in kinds if isinstance(kind, BaseNamedTuple)]


def _ingredients(function: Callable[..., object], seen: set[Kernel]) -> Iterator[object]:
    """Yield the stamp of each kernel that a function reaches, and each constant that is compiled into any of them."""
    for value in _globals_read(function.__code__, function.__globals__):
        if isinstance(value, Kernel) and value not in seen:
            seen.add(value)
            yield value.source_stamp
            yield from _ingredients(value.py_func, seen)
        elif isinstance(value, int | float | tuple | np.generic | np.ndarray):
            yield repr(np.asarray(value).tolist())


def _globals_read(code: CodeType, namespace: dict[str, object]) -> Iterator[object]:
    for name in code.co_names:
        value = namespace.get(name)
        yield value
        if isinstance(value, ModuleType):
            yield from (vars(value).get(attribute) for attribute in code.co_names)
