"""Timing and printing for the benchmarks."""

import json
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent


def timed(work, repeats=1):
    """Return the least time that some work takes, and what it returns."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        found = work()
        times.append(time.perf_counter() - start)
    return min(times), found


def fresh(*arguments, repeats=1, cwd=ROOT):
    """Return the time that a new Python process takes, and its last line of output as JSON if it is that.

    With `-m` or `-c`, it imports the package from `cwd`.
    """
    run = lambda: subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, check=True)  # noqa: E731
    seconds, done = timed(run, repeats)
    last = done.stdout.strip().rpartition("\n")[2]
    return seconds, json.loads(last) if last.startswith("{") else None


def peak_gigabytes():
    """Return this process's own peak of memory. `getrusage` would include that of the process that started it."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 2**20


def figure(what, found, mark="", holds=None):
    verdict = "" if holds is None else "holds" if holds else "MISSED"
    print(f"{what:<66}{found:>22}  {mark:<16}{verdict}", flush=True)
