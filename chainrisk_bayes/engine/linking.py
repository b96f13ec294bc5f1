"""Compiles each kernel's body once, in a thread, with private parts of numba.

Numba would copy a function into each of its callers, and optimise and translate it there again. Under a sampler that is
seven times. Here a kernel is called by its symbol instead, and an inlined part is translated only within its callers.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from llvmlite import binding
from numba.core import codegen, compiler, event, registry
from numba.core.types.abstract import Type
from numba.core.types.misc import unliteral

from chainrisk_bayes.engine.interrupts import in_threads, stop_if_interrupted
from chainrisk_bayes.garbage import collector_paused
from chainrisk_bayes.progress import working


class Callee(NamedTuple):
    """One compiled form of a kernel, which has to be loaded before any code that calls it."""

    module: str
    name: str
    arguments: tuple[object, ...]
    symbol: str


_LOADED: dict[codegen.CodeLibrary, Callee] = {}


class Kernel(registry.CPUDispatcher):
    """A function that is compiled, or loaded from the cache, when it is first called with some types."""

    def __init__(self, function: Callable[..., object], options: dict[str, object]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=_Pipeline)
        self.source_stamp = _stamp(function)  # Now, since the file may change while this code still runs.

    def __reduce__(self) -> str:
        """A spawned worker, such as PyMC's, imports the kernel by its name, and so finds it in the cache too."""
        return str(self.__name__)

    def add_overload(self, compiled: compiler.CompileResult) -> None:
        if self.targetoptions["no_cpython_wrapper"]:  # Numba would let Python call it, and crash.
            self.overloads[compiled.signature.args] = compiled
        else:
            super().add_overload(compiled)
        if not self.targetoptions["forceinline"]:
            symbol = compiled.fndesc.llvm_func_name
            _LOADED[compiled.library] = Callee(self.__module__, self.__name__, compiled.signature.args, symbol)

    def get_call_template(self, arguments: tuple[Type, ...], keywords: dict[str, Type]) -> object:
        """Numba would compile the function anew for each constant that it is called with."""
        return super().get_call_template(tuple(map(unliteral, arguments)), keywords)

    def _compile_for_args(self, *arguments: object) -> Callable[..., object]:
        """In the main thread, an interrupt could fall into a callback from LLVM, be lost, and leave broken code."""
        if self.targetoptions["no_cpython_wrapper"]:
            raise TypeError(f"Only kernels can call {self.__name__}.")
        compile_for = super()._compile_for_args
        with working("compiling kernels, for the first run only"), collector_paused():
            (entry_point,) = in_threads(lambda given: compile_for(*given), [arguments], 1)
        return entry_point


def _stamp(function: Callable[..., object]) -> tuple[int, int] | None:
    with suppress(OSError):  # A package in an archive changes only with its version.
        status = Path(function.__code__.co_filename).stat()
        return status.st_mtime_ns, status.st_size
    return None


class _Library(codegen.JITCodeLibrary):
    """A kernel's code, without that of its `callees`."""

    def __init__(self, generator: codegen.Codegen, name: str) -> None:
        super().__init__(generator, name)
        self.callees: set[Callee] = set()
        self.enable_object_caching()

    def add_linking_library(self, library: codegen.CodeLibrary) -> None:
        if library in _LOADED:
            self.callees.add(_LOADED[library])
            return
        if isinstance(library, _PartLibrary):
            self.callees |= library.callees
        super().add_linking_library(library)

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """The passes over the whole module do all that those over each function would."""
        module.data_layout = self._codegen._data_layout  # noqa: SLF001

    def _finalize_final_module(self) -> None:
        stop_if_interrupted()
        super()._finalize_final_module()


class _PartLibrary(_Library):
    def _optimize_final_module(self) -> None:
        """Keep the code for its callers, and translate none of it."""
        self._shared_module = self._final_module.clone()
        for module, linkage in ((self._shared_module, "linkonce_odr"), (self._final_module, "available_externally")):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class _Pipeline(compiler.Compiler):
    def compile_extra(self, function: Callable[..., object]) -> compiler.CompileResult:
        kind = _PartLibrary if self.state.flags.forceinline else _Library
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Stopper(event.Listener):
    """Gives up between two passes of the compiler, after an interrupt."""

    def on_start(self, started: event.Event) -> None:
        stop_if_interrupted()

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:run_pass", _Stopper())
