"""Forked workers, a damaged kernel cache, and pickling."""

import copy
import errno
import importlib.util
import multiprocessing
import pickle
import subprocess
import sys

import numba
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.engine import kernel_cache

RUNS = {"outcome": ["wrong", "correct", "correct"]}
SPANS = {"trace": ["a", "a", "b", "b"], "name": ["plan", "act", "plan", "act"], "error": [0, 1, 0, 0]}
KERNEL = "from chainrisk_bayes.engine.jit import kernel\n\n@kernel\ndef scaled(x):\n    return {} * x\n"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only there is fork the usual way to start a worker.")


def agent():
    return cr.Pipeline(cr.stage("agent", "unknown"))


def in_fork(work):
    """Return what the work returns in a forked process, or the text of its refusal."""

    def answer():
        try:
            writer.send(work())
        except cr.ChainRiskError as error:
            writer.send(str(error))

    reader, writer = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.get_context("fork").Process(target=answer, daemon=True)
    worker.start()
    try:
        assert reader.poll(60), "The worker hangs."
        return reader.recv()
    finally:
        worker.kill()


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_after_polars_says_to_spawn_and_still_analyses(tmp_path):
    ledger, traces = cr.read_ledger(RUNS), cr.import_traces(SPANS)
    agent().fit(ledger, seed=1)
    pickled = pickle.dumps((ledger, traces))

    def refusals():
        found = []
        for work in (
            lambda: agent().fit(RUNS),
            lambda: agent().fit(ledger),
            lambda: agent().fit(pickle.loads(pickled)[0]),
            lambda: cr.repeats(cr.example_path("tau-repeats.runs.csv")),
            lambda: cr.import_traces(SPANS),
            lambda: traces.ledger,
            lambda: traces.save(tmp_path / "runs.csv"),
        ):
            with pytest.raises(cr.ChainRiskError) as refusal:
                work()
            found.append("spawn" in str(refusal.value))
        return found

    def mean():
        return agent().analyze(seed=1).summary()["mean"].item()

    assert in_fork(refusals) == [True] * 7
    assert mean() == in_fork(mean)


@on_linux
def test_a_fork_before_polars_has_run_reads_ledgers():
    program = f"""
import multiprocessing, chainrisk_bayes as cr
def runs(_):
    return cr.read_ledger({RUNS}).reduce(cr.Pipeline(cr.stage("agent", "unknown")))["count"].sum()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(runs, [0]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout == "3\n"


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Return a function that defines a small kernel anew, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def define(factor=2):
        (tmp_path / "small.py").write_text(KERNEL.format(factor))
        spec = importlib.util.spec_from_file_location("small", tmp_path / "small.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "small", module)
        spec.loader.exec_module(module)
        return module.scaled

    return define


def is_compiled(scaled, factor=2):
    assert scaled(1.5) == 1.5 * factor
    return not scaled.stats.cache_hits


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes(byte ^ 255 for byte in content[middle : middle + 40]) + content[middle + 40 :]


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-20], flipped])
def test_a_damaged_cache_is_built_again_and_then_used(tmp_path, new_kernel, ending, damage):
    assert is_compiled(new_kernel())
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(damage(file.read_bytes()))
    assert is_compiled(new_kernel())
    assert not is_compiled(new_kernel())


def test_code_of_an_earlier_source_or_release_is_not_run(tmp_path, new_kernel, monkeypatch):
    assert is_compiled(new_kernel())
    (file,) = tmp_path.rglob("*.nbc")
    earlier = file.read_bytes()
    assert is_compiled(new_kernel(30), 30)
    file.write_bytes(earlier)
    assert is_compiled(new_kernel(30), 30)
    monkeypatch.setattr(kernel_cache, "__version__", "99")
    assert is_compiled(new_kernel(30), 30)


def test_a_damaged_cache_that_cannot_be_written_is_passed_over(tmp_path, new_kernel, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    assert is_compiled(new_kernel())
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr("os.replace", refuse)  # Permissions would not stop root.
    assert is_compiled(new_kernel())


def copies(thing):
    return pickle.loads(pickle.dumps(thing)), copy.deepcopy(thing)


def test_results_and_trees_are_copied_whatever_was_asked_of_them():
    pipeline = cr.example("redundant")
    result = pipeline.fit(RUNS, draws=100, seed=1)
    imported = cr.load(cr.example_path("cooling.xml"))
    tree_result = imported.analyze(draws=100, seed=1)
    for each in (result, tree_result):
        each.to_dict(), each.importance(), each.idata
    trees = [imported, pipeline.fault_tree(), result.fault_tree(), tree_result.fault_tree()]
    for each in (result, tree_result):
        cut_sets = each.cut_sets()
        for copied in copies(each):
            pd.testing.assert_frame_equal(copied.cut_sets(), cut_sets)
    for tree in trees:
        bounds = tree.bounds().to_dict()
        assert [copied.bounds().to_dict() for copied in copies(tree)] == [bounds] * 2
    assert copies(pipeline) == (pipeline, pipeline)
    for analysis in (result.sensitivity(), result.check_fit(), imported.bounds()):
        assert [copied.to_dict() for copied in copies(analysis)] == [analysis.to_dict()] * 2


@pytest.mark.parametrize("name", ["runs.csv", "runs.parquet", "runs.jsonl", "runs.xlsx"])
def test_traces_and_ledgers_are_copied(tmp_path, name):
    traces = cr.import_traces(SPANS)
    traces.save(tmp_path / name)
    ledger = cr.read_ledger(tmp_path / name)
    reduced = ledger.reduce(traces.pipeline)
    assert all(copied.reduce(traces.pipeline).equals(reduced) for copied in copies(ledger))
    assert all(copied.ledger.equals(traces.ledger) for copied in copies(traces))
