"""A long job says what it is doing, and stops when it is interrupted."""

import _thread
import gc
import io
import json
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numba
import pandas as pd
import pytest
from numba.core import event

import chainrisk_bayes as cr
from chainrisk_bayes import progress
from chainrisk_bayes.cli import main
from chainrisk_bayes.engine.formula import Formula, node_of
from chainrisk_bayes.engine.interrupts import in_threads, stop_flag, stop_if_interrupted
from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.errors import warn
from chainrisk_bayes.garbage import collector_paused
from chainrisk_bayes.inference import nuts, sampling

PATIENCE = 30


class Terminal(io.StringIO):
    def isatty(self):
        return True


def open_terminal(monkeypatch, delay=0):
    monkeypatch.setattr(progress, "_DELAY", delay)
    monkeypatch.setattr(progress, "_TICK", 0.001)
    monkeypatch.setattr(sys, "stderr", Terminal())
    return sys.stderr


def wait_for(is_true):
    deadline = time.monotonic() + PATIENCE
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def interrupt():
    time.sleep(0.1)  # So that the main thread has started this one, and waits.
    _thread.interrupt_main()


def hidden_fit(**options):
    pipeline = cr.Pipeline({"nodes": {name: {"error": {"mean": 0.1}} for name in "ab"}, "edges": [["a", "b"]]})
    return pipeline.fit(pd.DataFrame({"outcome": ["wrong"] * 8 + ["correct"] * 30}), seed=1, **options)


def test_the_line_names_the_job_and_its_part_in_any_thread_and_is_wiped(monkeypatch):
    def part(_):
        with progress.working("part", 4) as activity:
            activity.advance(1)
            wait_for(lambda: "job: part  25%" in terminal.getvalue())

    terminal = open_terminal(monkeypatch)
    with progress.working("job"):
        in_threads(part, [0], 1)
    *_, last, after = terminal.getvalue().split("\r")
    assert last.isspace()
    assert not after


def test_a_short_job_a_log_and_a_refusal_get_no_line(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY", 0)
    hidden_fit()
    assert "\r" not in capsys.readouterr().err
    terminal = open_terminal(monkeypatch)
    hidden_fit(progress=False)
    assert "\r" not in terminal.getvalue()
    hidden_fit()
    assert "fit: sampling" in terminal.getvalue()
    terminal = open_terminal(monkeypatch, delay=PATIENCE)
    hidden_fit()
    assert not terminal.getvalue()


@pytest.mark.parametrize("stream", [None, SimpleNamespace(write=len, flush=lambda: None)])
def test_standard_error_need_not_be_a_file(monkeypatch, stream):
    monkeypatch.setattr(sys, "stderr", stream)
    assert cr.Pipeline(cr.stage("a", 0.25)).analyze().summary()["mean"].item() == pytest.approx(0.25)


def test_a_command_shows_itself_beside_clean_json(monkeypatch, capsys):
    terminal = open_terminal(monkeypatch)
    with pytest.raises(SystemExit):
        main(["analyze", str(cr.example_path("refund-assistant.yaml")), "--seed", "1", "--json"])
    assert json.loads(capsys.readouterr().out)
    assert "analyze" in terminal.getvalue()


def test_a_warning_names_the_users_own_line():
    with pytest.warns(cr.ChainRiskWarning) as caught:
        cr.Pipeline(cr.stage("a", 0.001)).fit(pd.DataFrame({"outcome": ["wrong"] * 30}), draws=100, seed=1)
    assert {warning.filename for warning in caught} == {__file__}


def test_a_script_beside_the_package_is_no_part_of_it():
    script = f"{Path(cr.__file__).parent}_demo.py"
    with pytest.warns(cr.ChainRiskWarning) as caught:
        exec(compile("warn('')", script, "exec"), {"warn": warn})
    assert caught[0].filename == script


def test_the_collector_is_on_after_one_pause_ends_as_another_starts(monkeypatch):
    def overtaken():
        answer = is_enabled()
        other_thread.close()
        return answer

    is_enabled = gc.isenabled
    other_thread = ExitStack()
    other_thread.enter_context(collector_paused())
    monkeypatch.setattr(gc, "isenabled", overtaken)
    with collector_paused():
        pass
    assert is_enabled()


def test_an_interrupt_leaves_no_half_made_gate():
    class Interrupted(list):
        def append(self, _):
            raise KeyboardInterrupt

    formula = Formula(3)
    a, b, c = map(formula.variable, range(3))
    formula.arguments = Interrupted(formula.arguments)
    with pytest.raises(KeyboardInterrupt):
        formula.all_of([a, b])
    formula.arguments = list(formula.arguments)
    for pair in ((b, c), (a, b)):
        gate = node_of(formula.all_of(pair))
        assert (formula.arguments[gate], formula.children[gate]) == (pair, tuple(map(node_of, pair)))


def test_an_interrupt_stops_threads_within_threads_and_starts_no_more():
    def inner(_):
        interrupt()
        wait_for(lambda: stop_flag()[0])
        stopped.append(True)
        stop_if_interrupted()

    stopped = []
    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        in_threads(lambda _: in_threads(inner, [0], 1), range(5), 1)
    assert stopped == [True]
    assert threading.active_count() == threads


def test_an_interrupt_stops_the_sampler_within_its_batch(monkeypatch):
    def interrupted(current, states, *rest):
        states[:] = 0
        if first.acquire(blocking=False):
            interrupt()
        wait_for(lambda: stop_flag()[0])
        advance(current, states, *rest)
        drawn.append(states.any())

    advance = nuts.advance
    hidden_fit()  # So that it is compiled.
    first = threading.Lock()
    drawn = []
    monkeypatch.setattr(nuts, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        hidden_fit()
    assert set(drawn) == {False}


def test_an_interrupt_stops_the_compiler_and_leaves_nothing_broken(tmp_path, monkeypatch):
    class Interrupter(event.Listener):
        def on_start(self, started):
            interrupt()
            wait_for(lambda: stop_flag()[0])

        def on_end(self, ended):
            pass

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    doubled = kernel(lambda x: 2 * x)
    with event.install_listener("numba:compile", Interrupter()), pytest.raises(KeyboardInterrupt):
        doubled(1.5)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert doubled(1.5) == 3


def test_a_fit_that_hidden_shocks_make_long_names_them_first(monkeypatch, capsys):
    shocks = {"outage": {"probability": {"mean": 0.1}, "affects": ["a", "b"]}}
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", 0.1), cr.stage("b", 0.1)), shocks=shocks)
    runs = pd.DataFrame({"outcome": ["correct", "wrong"], "count": [70, 30]})

    def is_named(**options):
        pipeline.fit(runs, draws=40, seed=1, **options)
        return "outage" in capsys.readouterr().err

    assert not is_named()
    monkeypatch.setattr(sampling, "LONG_MINUTES", 0)
    assert is_named()
    assert not is_named(progress=False)
