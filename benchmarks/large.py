"""A report at 300 nodes and `to_dict` at 300 and 3,000, beside release 0.1.0. Times are of the CPU."""

import json
import sys
import tempfile
import time
from pathlib import Path

import chainrisk_bayes as cr
from benchmarks.measuring import figure, fresh
from benchmarks.release import checked_out

SMALL = "small.json"


def measure(job, model):
    """Print the times of a job on a fresh result. A small one first loads the kernels and matplotlib."""

    def times(path):
        document = json.loads(path.read_text())
        start = time.process_time()
        result = cr.Pipeline(document).analyze(seed=1)
        result.summary()
        fitted = time.process_time()
        if job == "to_dict":
            result.to_dict()
        else:
            result.report(Path(tempfile.mkdtemp(dir=path.parent)) / "report.html")
        return {"fit": fitted - start, "seconds": time.process_time() - fitted}

    times(model.with_name(SMALL))
    print(json.dumps(times(model)))


def main():
    from tests.random_models import long_document  # The release's folder has no tests.

    with tempfile.TemporaryDirectory() as name, checked_out() as release:
        (Path(name) / SMALL).write_text(json.dumps(long_document(20)))

        def run(job, nodes, shocks, **where):
            model = Path(name) / "model.json"
            model.write_text(json.dumps(long_document(nodes, shocks=shocks)))
            return fresh("-m", "benchmarks.large", job, str(model), **where)[1]

        def beside_release(what, old, new):
            figure(f"{what}: release 0.1.0; today", f"{old['seconds']:.1f} s; {new['seconds']:.1f} s")
            ratio = old["seconds"] / new["seconds"]
            figure("  ratio", f"{ratio:.1f} x", "at least 3", ratio >= 3)

        beside_release("a report at 300 nodes", run("report", 300, 4, cwd=release), run("report", 300, 4))
        for shocks in (0, 4):
            small, large = run("to_dict", 300, shocks), run("to_dict", 3000, shocks)
            what = f"to_dict at 3,000 nodes, {shocks} shocks"
            if shocks:  # The release takes minutes.
                figure(what, f"{large['seconds']:.1f} s")
            else:
                beside_release(what, run("to_dict", 3000, shocks, cwd=release), large)
            share = large["seconds"] / large["fit"]
            figure(f"  over the fit's {large['fit']:.1f} s", f"{share:.1f} x", "under 1", share < 1)
            growth = large["seconds"] / small["seconds"]
            figure("  over that at 300 nodes", f"{growth:.1f} x", "at most 12", growth <= 12)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], Path(sys.argv[2]))
    else:
        main()
