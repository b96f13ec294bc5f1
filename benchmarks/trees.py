"""The Aralia fault trees beside SCRAM: their probabilities, and the cost of one uncertainty draw."""

import csv
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from lxml import etree

import chainrisk_bayes as cr

ARALIA = Path(__file__).parents[2] / "shared" / "data" / "aralia"
BEYOND_SCRAM = ("das9701", "nus9601")
LARGE = 5_000  # Diagram nodes.
DRAWS = 4_000


def timed[T](work: Callable[[], T]) -> tuple[T, float, float]:
    """Return the work's result, its seconds on the clock, and its CPU seconds with those of child processes."""

    def cpu() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    clock, used = time.perf_counter(), cpu()
    return work(), time.perf_counter() - clock, cpu() - used


def scram(path: Path, *options: str) -> bytes:
    command = ["scram", "--bdd", "--probability", "1", "-l", "1", *options, str(path)]
    return subprocess.run(command, capture_output=True, check=True).stdout


def probability(name: str) -> tuple[float, int]:
    """Read and solve a tree. Return its probability and the size of its diagrams."""
    result = cr.load(ARALIA / f"{name}.xml").analyze(draws=1)
    return result.summary()["mean"].item(), len(result.study.quantified.solution(result.tree.tops[0]).circuit.ops)


def solve_all(expected: dict[str, float]) -> dict[str, int]:
    sizes, worst, ours, theirs = {}, 0.0, [], []
    for name in (name for name in expected if name not in BEYOND_SCRAM):
        (found, sizes[name]), *seconds = timed(lambda name=name: probability(name))
        ours.append(seconds)
        theirs.append(timed(lambda name=name: scram(ARALIA / f"{name}.xml"))[1:])
        worst = max(worst, abs(found / expected[name] - 1))
    print(f"{len(sizes)} trees, read and solved: worst relative error {worst:.1g} (mark 1e-9)")
    for label, own, peer in zip(("clock", "CPU"), zip(*ours, strict=True), zip(*theirs, strict=True), strict=True):
        print(
            f"  {label}: {sum(own):.2f} s, SCRAM {sum(peer):.2f} s, ratio {sum(own) / sum(peer):.2f} (mark 1, aim 0.5)"
        )
    return sizes


def with_deviates(name: str, kind: str, folder: Path) -> Path:
    """Write a tree with a deviate around each of its probabilities."""
    document = etree.parse(ARALIA / f"{name}.xml")
    for event in document.iter("define-basic-event"):
        mean, deviate = float(event[0].get("value")), etree.Element(f"{kind}-deviate")
        for value in (mean, 3, 0.95) if kind == "lognormal" else (2, 2 / mean - 2):
            etree.SubElement(deviate, "float", value=repr(float(value)))
        event[:] = [deviate]
    document.write(folder / f"{name}.xml")
    return folder / f"{name}.xml"


def per_draw(sizes: dict[str, int], kind: str) -> None:
    """Both sides have their diagram built already. SCRAM's time is the one that it reports for its trials."""
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name, size in sizes.items() if size > LARGE):
            path, trials = with_deviates(name, kind, Path(folder)), max(20, 2_000_000 // sizes[name])
            report = etree.fromstring(scram(path, "--uncertainty", "1", "--num-trials", str(trials)))
            peer = float(report.findtext(".//calculation-time/uncertainty")) / trials
            tree = cr.load(path)
            tree.analyze(draws=8).summary()
            _, seconds, _ = timed(lambda tree=tree: tree.analyze(draws=DRAWS, seed=1).summary())
            ratios.append(peer * DRAWS / seconds)
    print(
        f"Per draw with {kind} deviates, sampling included, at the median of {len(ratios)} trees over {LARGE:,} nodes: "
        f"{statistics.median(ratios):.0f} times SCRAM's speed (mark 20, aim 50)"
    )


def hard_trees(expected: dict[str, float]) -> None:
    (found, _), seconds, _ = timed(lambda: probability("das9701"))
    print(f"das9701, beyond SCRAM: {seconds:.1f} s, relative error {abs(found / expected['das9701'] - 1):.1g}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"Peak memory over all the solved trees: {peak:.2f} GB (mark 4)")
    bounds, seconds, _ = timed(lambda: cr.load(ARALIA / "nus9601.xml").bounds().figures)
    print(f"nus9601: between {bounds['lower_bound']:.4g} and {bounds['upper_bound']:.4g}, in {seconds:.1f} s")


def main() -> None:
    if not ARALIA.is_dir() or not shutil.which("scram"):
        print("Skipped: this needs SCRAM, and the Aralia trees in ../shared/data/aralia.")
        return
    with (ARALIA / "expected.csv").open() as table:
        expected = {row["tree"]: float(row["probability"]) for row in csv.DictReader(table) if row["probability"]}
    cr.load(cr.example_path("cooling.xml")).analyze().summary()  # Loads the kernels.
    probability("baobab1")
    sizes = solve_all(expected)
    for kind in ("lognormal", "beta"):
        per_draw(sizes, kind)
    hard_trees(expected)


if __name__ == "__main__":
    main()
