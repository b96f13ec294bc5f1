"""The simulator's tally beside a plain Python loop, on a synthetic chain of 50 stages with 4 overlapping shocks."""

import math
import random
import subprocess
import sys
import time
from collections import Counter

from chainrisk_bayes.engine.jit import CORES
from chainrisk_bayes.inference.priors import prior_means
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.simulation.tally import tally

STAGES = {f"stage {i}": {"error": 0.002 + 0.0004 * i, "detect": 0.7, "recover": 0.9} for i in range(50)}
SHOCKS = {
    f"shock {i}": {"probability": 0.01 * (i + 1), "fail": 0.3, "affects": list(STAGES)[10 * i : 10 * i + 20]}
    for i in range(4)
}
LOOP_RUNS, TALLY_RUNS, ROUNDS = 300_000, 40_000_000, 5


def plain_loop(runs):
    """Count first escaped causes as one would by hand, for this one shape, with nothing looked up twice."""
    draw = random.Random(1).random
    shocks = [(name, shock["probability"]) for name, shock in SHOCKS.items()]
    stages = [
        (
            f"{name}.error",
            *keys.values(),
            [(s, shock["fail"]) for s, shock in SHOCKS.items() if name in shock["affects"]],
        )
        for name, keys in STAGES.items()
    ]
    counts = Counter()
    for _ in range(runs):
        active = {name for name, probability in shocks if draw() < probability}
        first = None
        for name, error, detect, recover, hits in stages:
            if draw() < error and not (draw() < detect and draw() < recover):
                first = first or name
            for shock, fail in hits:
                if shock in active and draw() < fail:
                    first = first or shock
        counts[first] += 1
    return counts


def tallied(runs):
    model = read_model({"nodes": STAGES, "edges": [list(STAGES)], "shocks": SHOCKS})
    return tally(model, prior_means(model.parameters)[:, None], runs, seed=1)


def best_seconds(work, runs):
    """Return the least time for one run, on the clock and in CPU time, and the answer."""
    clocks = []
    for _ in range(ROUNDS):
        start = time.perf_counter(), time.process_time()
        answer = work(runs)
        clocks.append(((time.perf_counter() - start[0]) / runs, (time.process_time() - start[1]) / runs))
    return *map(min, zip(*clocks, strict=True)), answer


def peak_megabytes(runs):
    code = (
        f"import resource; from benchmarks.simulator import tallied; tallied({runs}); "
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    peak = int(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    tallied(1000)
    few, many = peak_megabytes(5_000_000), peak_megabytes(500_000_000)
    loop_clock, loop_cpu, by_loop = best_seconds(plain_loop, LOOP_RUNS)
    tally_clock, tally_cpu, by_tally = best_seconds(tallied, TALLY_RUNS)
    wrong, wrong_by_loop = by_tally.outcomes["wrong"] / TALLY_RUNS, 1 - by_loop[None] / LOOP_RUNS
    apart = abs(wrong - wrong_by_loop) / math.sqrt(wrong * (1 - wrong) / LOOP_RUNS)
    print(f"wrong runs: {wrong:.4f} by the tally, {wrong_by_loop:.4f} by the loop, {apart:.1f} standard errors apart")
    print(f"a run: {tally_clock * 1e9:.1f} ns on {CORES} cores, {loop_clock * 1e9:,.0f} ns in the plain loop")
    print(f"speed: {loop_clock / tally_clock:.0f} times the loop's (mark: 100); {loop_cpu / tally_cpu:.0f} in CPU time")
    print(f"peak memory: {few:.0f} MB for 5 million runs, {many:.0f} MB for 500 million (mark: no growth)")


if __name__ == "__main__":
    main()
