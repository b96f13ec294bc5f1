"""First runs, with no kernel cached, beside release 0.1.0; and how soon Ctrl-C ends a long job."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import ROOT, figure, timed
from benchmarks.release import checked_out

START = "import numpy as np, pandas as pd, chainrisk_bayes as cr\n"
REFUND = 'refund = cr.example("refund-assistant")\n'
FIT = 'refund.fit(cr.example_path("refund-assistant.counts.csv"), seed=1)'
CHAIN = """
def chain(size):
    nodes = {f"n{i}": {"error": {"mean": 0.2 / size}} for i in range(size)}
    return cr.Pipeline({"nodes": nodes, "edges": [list(nodes)]})
runs = pd.DataFrame({"outcome": ["wrong"] * 20 + ["correct"] * 80})
"""
REPLY = """
shocks:
  stale_policy: {probability: {mean: 0.01, weight: 200}, affects: [retrieve, verify], fail: 0.7}
nodes:
  retrieve: {error: {mean: 0.03, weight: 100}, detect: 0.6, recover: 0.9}
  draft: {error: unknown}
  verify: {kind: check, detect: unknown, false_alarm: 0.03, on_flag: escalated}
edges:
  - [retrieve, draft, verify]
  - {from: verify, to: draft, attempts: 3}
top_events:
  wrong_reply: {when: wrong, target: 0.04}
"""
COUNTS = "parameter,events,trials\ndraft.error,21,300\nverify.detect,88,100\n"
COMMAND = """
from chainrisk_bayes.cli import main
main(["analyze", "reply.yaml", "--ledger", "counts.csv", "--seed", "1", {}])
"""
OLD_DEMO = 'cr.load("models/refund-assistant.yaml").fit("models/refund-assistant.counts.csv", seed=1)'
FIRST_RUNS = {
    "the release's demo, and report": f'{OLD_DEMO}.report("report.html")',
    "runs with hidden nodes, and report": f'{CHAIN}chain(4).fit(runs, seed=1).report("report.html")',
    "the command on counts, and report": COMMAND.format('"--report", "report.html"'),
}
# These have no mark. The first has no report. In the second, today's counts need NUTS and the release's do not.
OTHER_FIRST_RUNS = {
    "the command on counts alone": COMMAND.format(""),
    "each one's own demo, and report": f'{REFUND}{FIT}.report("report.html")',
}

TANGLE = """
random = np.random.default_rng(1)
events = "".join(f'<define-basic-event name="e{i}"><float value="0.01"/></define-basic-event>' for i in range(200))
sets = [[f'<basic-event name="e{i}"/>' for i in random.choice(200, 3, replace=False)] for _ in range(300)]
top = "".join(f"<and>{''.join(three)}</and>" for three in sets)
tree = f'<define-fault-tree name="t"><define-gate name="top"><or>{top}</or></define-gate>{events}</define-fault-tree>'
print(f"<opsa-mef>{tree}</opsa-mef>", file=open("tangle.xml", "w"), flush=True)
"""
SHOCKED = """
nodes = {f"n{i}": {"error": {"mean": 0.001}} for i in range(300)}
shocks = {f"s{i}": {"probability": {"mean": 0.01}, "affects": list(nodes)[i::7], "fail": 0.5} for i in range(11)}
shocked = cr.Pipeline({"nodes": nodes, "edges": [list(nodes)], "shocks": shocks})
"""
# What prepares each job, and the job, which has to outlast the signal. All share one cache, at first empty.
LONG_JOBS = {
    "compiling the sampler": (REFUND, FIT),
    "compiling the simulator": (REFUND, "refund.simulate(100, seed=1)"),
    "sampling": (f"{CHAIN}chain(3).fit(runs, seed=1)", "chain(300).fit(runs, draws=400_000, seed=1)"),
    "evaluation": (f"{SHOCKED}shocked.analyze(draws=10).summary()", "shocked.analyze(draws=100_000).summary()"),
    "building a diagram": (TANGLE, 'cr.load("tangle.xml").analyze(draws=10).summary()'),
    "simulation": (f"{REFUND}refund.tally(100, seed=1)", "refund.tally(10**11, seed=1)"),
}
SIGNAL_AFTER = 4


def started(program, package, folder):
    """Start a program in a folder that has its own cache of kernels."""
    environment = os.environ | {"PYTHONPATH": str(package), "NUMBA_CACHE_DIR": str(Path(folder, "kernels"))}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", START + program], cwd=folder, env=environment, text=True, **pipes)


def first_run(program, package, release):
    subprocess.run([sys.executable, "-m", "compileall", "-q", package / "chainrisk_bayes"], check=True)  # As pip does.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "reply.yaml").write_text(REPLY, encoding="utf-8")
        Path(folder, "counts.csv").write_text(COUNTS, encoding="utf-8")
        shutil.copytree(release / "models", Path(folder, "models"))
        process = started(program, package, folder)
        seconds, (_, errors) = timed(process.communicate)
    assert not process.returncode, errors
    return seconds


def seconds_to_stop(preparation, job, folder):
    """Return the time from the signal to the end of the process, and so of all its threads."""
    process = started(f"{preparation}\nprint(flush=True)\n{job}", ROOT, folder)
    process.stdout.readline()
    time.sleep(SIGNAL_AFTER)
    process.send_signal(signal.SIGINT)
    seconds, (_, errors) = timed(process.communicate)
    assert process.returncode == -signal.SIGINT, errors or "The job ended before the signal."
    assert not list(Path(folder).rglob("*.tmp.*"))
    return seconds


def first_runs():
    with checked_out() as release:
        for name, program in (FIRST_RUNS | OTHER_FIRST_RUNS).items():
            before = first_run(program, release, release)
            now = first_run(program, ROOT, release)
            mark = ("1.5x", before >= 1.5 * now) if name in FIRST_RUNS else ()
            figure(f"{name}: {now:.1f} s, release {before:.1f} s", f"{before / now:.2f}x", *mark)


def interrupts():
    with tempfile.TemporaryDirectory() as folder:
        for name, (preparation, job) in LONG_JOBS.items():
            seconds = seconds_to_stop(preparation, job, folder)
            figure(f"Ctrl-C during {name}", f"{seconds:.2f} s", "2 s", seconds <= 2)


if __name__ == "__main__":
    first_runs()
    interrupts()
