"""How the time and memory of an import grow with its spans. The traces are synthetic.

Each figure comes from a fresh process. Memory is the peak above that of a first, tiny import.
"""

import json
import random
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from benchmarks.measuring import figure, fresh, peak_gigabytes, timed
from benchmarks.traces import EXAMPLE, write_traces

SIZES = (30_000, 300_000)
MARK = 12


def moment(seconds):
    return (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).isoformat()


def write_lines(path, records):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def resumed_runs(spans):
    """Yield Langfuse's stored observations, of runs that each pause once and are resumed."""
    for number in range(spans // 3):
        nodes = ("approve", "answer") if number % 2 else ("plan", "approve")
        shared = {"trace_id": f"t{number}", "type": "CHAIN"}
        times = {"start_time": moment(10 * number), "end_time": moment(10 * number + 9)}
        yield shared | times | {"id": "root", "parent_observation_id": None, "name": "graph"}
        for position, node in enumerate(nodes):
            metadata = {"thread_id": number // 2, "langgraph_node": node, "langgraph_step": 1 + number % 2 + position}
            times = {"start_time": moment(10 * number + position), "end_time": moment(10 * number + position + 1)}
            own = {"id": node, "parent_observation_id": "root", "name": node, "metadata": metadata}
            yield (
                shared | times | own | {"status_message": "GraphInterrupt()" if nodes[1] == node == "approve" else None}
            )


def write_inspect(path, spans):
    call = {"event": "model", "model": "m", "timestamp": moment(1), "completed": moment(2)}
    sample = {"epoch": 1, "started_at": moment(0), "total_time": 3, "events": [call]}
    samples = [sample | {"id": n, "scores": {"helpful": {"value": n % 2}}} for n in range(spans // 2)]
    write_lines(path, [{"eval": {"task": "quiz", "eval_id": "e", "task_id": "t"}, "samples": samples}])


def write_calls(path, spans, calls_in_a_run):
    """Write tools in any order, so that almost no two runs are alike."""
    draw = random.Random(0)
    calls = {"trace": [n // calls_in_a_run for n in range(spans)], "name": draw.choices("abcdefgh", k=spans)}
    pl.DataFrame(calls | {"error": [draw.random() < 0.1 for _ in range(spans)]}).write_csv(path)


# The file's name, how to write it, and the rule for its scores.
SHAPES = {
    "OTLP lines": ("traces.jsonl", lambda path, spans: write_traces(path, spans, 0), "helpful >= 0.5"),
    "Langfuse, resumed runs": ("traces.jsonl", lambda path, spans: write_lines(path, resumed_runs(spans)), None),
    "one Inspect log": ("log.json", write_inspect, "helpful >= 0.5"),
    "a table of free tool use": ("calls.csv", lambda path, spans: write_calls(path, spans, 10), None),
    "a table of very long runs": ("calls.csv", lambda path, spans: write_calls(path, spans, 2000), None),
}


def measure(shape, path):
    import chainrisk_bayes as cr

    cr.import_traces(EXAMPLE)
    before = peak_gigabytes()
    seconds, _ = timed(lambda: cr.import_traces(path, correct=SHAPES[shape][2], progress=False))
    print(json.dumps({"seconds": seconds, "memory": peak_gigabytes() - before}))


def measured(shape, spans):
    name, write, _ = SHAPES[shape]
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder) / name, spans)
        return fresh("-m", "benchmarks.trace_scaling", shape, Path(folder) / name)[1]


def main():
    for shape in SHAPES:
        small, large = (measured(shape, spans) for spans in SIZES)
        for cost, unit in (("seconds", "s"), ("memory", "GB")):
            ratio = large[cost] / small[cost]
            found = f"{large[cost]:.2f} {unit}, {ratio:.1f} x"
            figure(f"ten times the spans, {shape}: {cost}", found, f"{MARK} x", ratio <= MARK)


if __name__ == "__main__":
    main() if len(sys.argv) == 1 else measure(*sys.argv[1:])
