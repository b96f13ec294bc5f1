"""How kernels are linked, cached and run as Python."""

import importlib
import pickle
import sys

import numba
import numpy as np
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.engine import interpreting

HEAD = "from chainrisk_bayes.engine.jit import *\n"
OUTER = (
    HEAD
    + """
import numbers_used
from inner import inner
from numbers_used import OFFSET

@kernel
def outer(x):
    return inner(x) + OFFSET + numbers_used.OTHER

@kernel
def apart(x):
    return -x
"""
)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Return a function that writes the files that differ, and imports them all anew as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def imported(kind="kernel", factor=2, offset=0, other=0):
        texts = {
            "numbers_used": f"OFFSET = {offset}\nOTHER = {other}\n",
            "inner": f"{HEAD}@{kind}\ndef inner(x):\n    return {factor} * x\n",
            "outer": OUTER,
        }
        for name, text in texts.items():
            file = tmp_path / f"{name}.py"
            if not file.exists() or file.read_text() != text:
                file.write_text(text)
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module("outer")

    yield imported
    for name in ("numbers_used", "inner", "outer", "sizes"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("kind", ["kernel", "subroutine", "inlined"])
def test_a_change_to_a_callee_reaches_its_callers_and_no_others(start, kind):
    first = start(kind)
    assert (first.outer(1.0), first.apart(1.0)) == (2, -1)
    again = start(kind)
    assert again.outer(1.0) == 2
    assert again.outer.stats.cache_hits
    edited = start(kind, factor=30)
    assert (edited.outer(1.0), edited.apart(1.0)) == (30, -1)
    assert edited.apart.stats.cache_hits


@pytest.mark.parametrize("kind", ["subroutine", "inlined"])
def test_python_is_refused_what_only_kernels_can_call(start, kind):
    module = start(kind)
    assert module.outer(1.0) == 2
    with pytest.raises(TypeError):
        module.inner(1.0)


def test_a_change_to_another_files_constant_reaches_a_kernel(start):
    assert start().outer(1.0) == 2
    assert start(offset=10).outer(1.0) == 12
    assert start(offset=10, other=100).outer(1.0) == 112


def test_a_caller_outlives_the_loss_of_its_callees_entry(start, tmp_path):
    assert start().outer(1.0) == 2
    (entry,) = tmp_path.rglob("inner.*.nbc")
    entry.unlink()
    assert start().outer(1.0) == 2
    last = start()
    assert last.outer(1.0) == 2
    assert last.outer.stats.cache_hits


def test_a_spawned_worker_finds_a_kernel_that_it_is_sent(start):
    sent = pickle.dumps(start().outer)
    in_worker = start().outer
    assert pickle.loads(sent) is in_worker


def test_kernels_that_run_as_python_give_the_very_same_figures(monkeypatch):
    def figures():
        result = cr.example("refund-assistant").analyze(draws=50, seed=1)
        return result.summary(), result.cut_sets("wrong_result", order=2), result.importance("wrong_result")

    def as_python(self, *arguments):
        interpreted.add(self)
        return interpreting._as_python(self._kernel)(*map(interpreting._viewed, arguments))  # noqa: SLF001

    interpreted = set()
    monkeypatch.setattr(interpreting, "_MOST_SECONDS", -1)
    compiled = figures()
    monkeypatch.setattr(interpreting.Interpreted, "__call__", as_python)
    assert [one.equals(other) for one, other in zip(figures(), compiled, strict=True)] == [True] * 3
    assert len(interpreted) >= 6


def test_only_a_large_job_is_compiled_and_later_processes_use_that(tmp_path, start):
    start()
    (tmp_path / "sizes.py").write_text(f"{HEAD}@kernel_if_large\ndef size(array):\n    return len(array)\n")
    size = importlib.import_module("sizes").size
    assert size(np.zeros(10)) == 10
    assert not list(tmp_path.rglob("sizes.*.nbc"))
    assert size(np.zeros(10**6)) == 10**6
    assert list(tmp_path.rglob("sizes.*.nbc"))
    size = importlib.reload(sys.modules["sizes"]).size
    assert size(np.zeros(10)) == 10
    assert size._kernel.stats.cache_hits  # noqa: SLF001
