"""Costly shapes: `analyze` with `contributions` beside release 0.1.0, and against the simulator."""

import json
import random
import sys

import pandas as pd

import chainrisk_bayes as cr
from benchmarks.measuring import figure, fresh, timed
from benchmarks.release import checked_out
from chainrisk_bayes.errors import LimitError

RUNS = 10_000_000
FEWEST_EVENTS = 25  # Expected of an outcome, for its standard error to mean something.
ERROR = {"mean": 0.01, "weight": 200}
CHECK = {"kind": "check", "detect": {"mean": 0.8, "weight": 20}}


def stages(count, prefix="n", error=ERROR):
    return {f"{prefix}{number}": {"error": error} for number in range(count)}


def shock(affects, chance):
    return {"probability": {"mean": chance, "weight": 400}, "fail": 0.6, "affects": affects}


def sliding_shocks(size, window, chance):
    """A chain with a check at every fourth node, and a shock on each window of neighbours."""
    nodes = stages(size)
    names = list(nodes)
    nodes |= dict.fromkeys(names[3::4], CHECK | {"recover": 0.8})
    shocks = {f"s{start}": shock(names[start : start + window], chance) for start in range(size - window)}
    return {"nodes": nodes, "edges": [names], "shocks": shocks}


def shocked_vote(size, count, chance, seed):
    """A vote in which each shock covers a third of the branches."""
    rng = random.Random(seed)
    nodes = stages(size)
    names = list(nodes)
    shocks = {f"s{number}": shock(rng.sample(names, size // 3), chance) for number in range(count)}
    return {"nodes": nodes | {"vote": {"kind": "voter"}}, "edges": [[name, "vote"] for name in names], "shocks": shocks}


def shared_sources(size, source_error, seed):
    """A vote of checked branches, each of which reads two of some sources."""
    rng = random.Random(seed)
    branches = stages(size)
    sources = stages(size // 4, "source", ERROR | {"mean": source_error})
    checks = {f"check {name}": CHECK | {"recover": 0.5} for name in branches}
    edges = [[source, name, f"check {name}", "vote"] for name in branches for source in rng.sample(list(sources), 2)]
    return {"nodes": sources | branches | checks | {"vote": {"kind": "voter"}}, "edges": edges}


BESIDE_RELEASE = {
    "60 nodes, shocks on windows of 4": sliding_shocks(60, 4, 0.005),
    "a vote of 45 under 14 shocks": shocked_vote(45, 14, 0.005, seed=45),
    "a vote of 30 on 7 sources": shared_sources(30, 0.01, seed=30),
}
ALONE = {
    "90 nodes, shocks on windows of 6": sliding_shocks(90, 6, 0.02),
    "a vote of 33 under 12 shocks": shocked_vote(33, 12, 0.02, seed=2),
    "a vote of 33 on 8 sources": shared_sources(33, 0.2, seed=2),
}


def measure(document):
    """Time one shape in this process, whichever package it has imported. The result is None if it is refused."""
    cr.example("router").analyze(seed=1).contributions()  # Loads the kernels.

    def work():
        try:
            result = cr.Pipeline(document, top_events={"bad": {"when": "wrong"}}).analyze(seed=1)
            result.contributions()
        except LimitError:
            return None
        return result

    return timed(work)


def against_simulator(result):
    exact = result.outcomes()["mean"]
    simulated = result.tally(RUNS, seed=1).details["Outcomes"]["share"]
    both = pd.DataFrame({"exact": exact, "simulated": simulated})[exact * RUNS >= FEWEST_EVENTS]
    errors = (both.simulated - both.exact).abs() / (both.exact * (1 - both.exact) / RUNS) ** 0.5
    worst = errors.idxmax()
    words = f"  {worst}: exact {exact[worst]:.6g}, simulated {simulated[worst]:.6g}"
    figure(words, f"{errors[worst]:.1f} standard errors", "at most 4", errors[worst] <= 4)
    kept = len(result.study.contributions("bad").positions)
    method = "sampled" if result.study.chances.summation.sampled else "exact"
    figure(f"  sum over shocks; contributions from {kept:,} draws", method, "exact", method == "exact")


def show(name, document, before=None):
    """Print a shape's time, beside the release's if that has one."""
    now, result = measure(document)
    if result is None:
        figure(name, "refused", "an answer", holds=False)
        return
    if before and before["answered"]:
        ratio = before["seconds"] / now
        words = f"{name}: {now:.1f} s; in 0.1.0, {before['seconds']:.1f} s"
        figure(words, f"{ratio:.1f} x faster", "at least 5", ratio >= 5)
    else:
        words = f"{name}; 0.1.0 refuses it after {before['seconds']:.1f} s" if before else name
        figure(words, f"{now:.1f} s", "under 60", now < 60)
    against_simulator(result)


def main():
    with checked_out() as release:
        for name, document in BESIDE_RELEASE.items():
            _, before = fresh("-m", "benchmarks.shapes", name, cwd=release)
            show(name, document, before)
    for name, document in ALONE.items():
        show(name, document)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        seconds, found = measure(BESIDE_RELEASE[sys.argv[1]])
        print(json.dumps({"seconds": seconds, "answered": found is not None}))
    else:
        main()
