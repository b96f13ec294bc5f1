"""A report at 300 nodes and `to_dict` at 300 and 3,000, beside release 0.1.0."""

import json
import sys
import tempfile
import time
from pathlib import Path

import chainrisk_bayes as cr
from benchmarks.measuring import figure, fresh, timed
from benchmarks.release import checked_out


def measure(job, model, folder):
    """Print the times of a job on a fresh result. A small one first loads the kernels and matplotlib."""
    work = (lambda result: result.to_dict()) if job == "to_dict" else lambda result: result.report(new_page(folder))
    work(cr.Pipeline(json.loads((folder / "20.json").read_text())).analyze(seed=1))
    document = json.loads(model.read_text())
    fit, result = timed(lambda: (result := cr.Pipeline(document).analyze(seed=1), result.summary())[0])
    start = time.process_time()
    seconds, _ = timed(lambda: work(result))
    print(json.dumps({"fit": fit, "seconds": seconds, "cpu": time.process_time() - start}))


def new_page(folder):
    return Path(tempfile.mkdtemp(dir=folder)) / "report.html"


def main():
    from tests.random_models import long_document  # The release's folder has no tests.

    with tempfile.TemporaryDirectory() as name, checked_out() as release:
        folder = Path(name)
        for nodes in (20, 300, 3000):
            (folder / f"{nodes}.json").write_text(json.dumps(long_document(nodes)))

        def run(job, nodes, **where):
            return fresh("-m", "benchmarks.large", job, str(folder / f"{nodes}.json"), **where)[1]

        run("report", 300, cwd=release), run("report", 300)  # Any kernel that is still missing is compiled here.
        old, new = run("report", 300, cwd=release), run("report", 300)
        ratio = old["seconds"] / new["seconds"]
        figure("a report at 300 nodes: release 0.1.0; today", f"{old['seconds']:.1f} s; {new['seconds']:.1f} s")
        figure("  ratio", f"{ratio:.1f} x", "at least 3", ratio >= 3)

        old, small, new = run("to_dict", 3000, cwd=release), run("to_dict", 300), run("to_dict", 3000)
        figure("to_dict at 3,000 nodes: release 0.1.0; today", f"{old['seconds']:.1f} s; {new['seconds']:.1f} s")
        share = new["seconds"] / new["fit"]
        figure(f"  over the fit's {new['fit']:.1f} s", f"{share:.1f} x", "under 1", share < 1)
        growth = new["seconds"] / small["seconds"]
        figure("  over that at 300 nodes", f"{growth:.1f} x", "at most 12", growth <= 12)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[2]).parent)
    else:
        main()
