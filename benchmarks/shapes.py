"""Costly shapes: `analyze` with `contributions` beside release 0.1.0, and against the simulator."""

import json
import random
import sys

import chainrisk_bayes as cr
from benchmarks.measuring import figure, fresh, timed
from benchmarks.release import checked_out

RUNS = 20_000_000
ERROR = {"mean": 0.01, "weight": 200}
CHECK = {"kind": "check", "detect": {"mean": 0.8, "weight": 20}, "recover": 0.7}


def stages(count, prefix="step"):
    return {f"{prefix} {number}": {"error": ERROR} for number in range(count)}


def shock(affects, chance):
    return {"probability": {"mean": chance, "weight": 400}, "fail": 0.6, "affects": affects}


def sliding_shocks(size, window, chance):
    """A chain with a check at every fourth node, and a shock on each window of neighbours."""
    nodes = stages(size)
    names = list(nodes)
    nodes |= dict.fromkeys(names[3::4], CHECK)
    shocks = {f"shock {start}": shock(names[start : start + window], chance) for start in range(size - window)}
    return {"nodes": nodes, "edges": [names], "shocks": shocks}


def shocked_vote(size, count, chance, seed):
    """A vote in which each shock covers a third of the branches."""
    rng = random.Random(seed)
    nodes = stages(size)
    names = list(nodes)
    shocks = {f"shock {number}": shock(rng.sample(names, size // 3), chance) for number in range(count)}
    return {"nodes": nodes | {"vote": {"kind": "voter"}}, "edges": [[name, "vote"] for name in names], "shocks": shocks}


def shared_sources(size, seed):
    """A vote of checked branches, each of which reads two of some sources."""
    rng = random.Random(seed)
    branches = stages(size)
    sources = stages(size // 4, "source")
    checks = {f"check {name}": CHECK for name in branches}
    edges = [[source, name] for name in branches for source in rng.sample(list(sources), 2)]
    edges += [[name, f"check {name}", "vote"] for name in branches]
    return {"nodes": sources | branches | checks | {"vote": {"kind": "voter"}}, "edges": edges}


BESIDE_RELEASE = {
    "60 nodes, shocks on windows of 4": lambda: sliding_shocks(60, 4, 0.005),
    "90 nodes, shocks on windows of 6": lambda: sliding_shocks(90, 6, 0.02),
    "a vote of 45 under 14 shocks": lambda: shocked_vote(45, 14, 0.005, seed=1),
    "a vote of 51 under 13 shocks": lambda: shocked_vote(51, 13, 0.01, seed=2),
}
REFUSED_BY_RELEASE = {
    "a vote of 30 on 7 sources": lambda: shared_sources(30, seed=1),
    "a vote of 33 on 8 sources": lambda: shared_sources(33, seed=2),
}


def measure(name):
    """Time one shape in this process, whichever package it has imported."""
    cr.example("router").analyze(seed=1).contributions()  # Loads the kernels.
    document = (BESIDE_RELEASE | REFUSED_BY_RELEASE)[name]()

    def work():
        result = cr.Pipeline(document, top_events={"bad": {"when": "wrong"}}).analyze(seed=1)
        result.contributions()
        return result, result.summary().loc["bad", "mean"]

    return timed(work)


def against_simulator(result, mean):
    simulated = result.tally(RUNS, seed=1).details["Top events"].loc["bad", "share"]
    errors = abs(simulated - mean) / (mean * (1 - mean) / RUNS) ** 0.5
    figure(f"  exact {mean:.4g}; simulated {simulated:.4g}", f"{errors:.1f} standard errors", "at most 4", errors <= 4)


def main():
    with checked_out() as release:
        for name in BESIDE_RELEASE:
            before = fresh("-m", "benchmarks.shapes", name, cwd=release)[1]["seconds"]
            now, found = measure(name)
            words = f"{name}: {now:.1f} s; in 0.1.0, {before:.1f} s"
            figure(words, f"{before / now:.1f} x faster", "at least 5", before >= 5 * now)
            against_simulator(*found)
    for name in REFUSED_BY_RELEASE:
        now, found = measure(name)
        figure(name, f"{now:.1f} s", "under 60", now < 60)
        against_simulator(*found)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps({"seconds": measure(sys.argv[1])[0]}))
    else:
        main()
