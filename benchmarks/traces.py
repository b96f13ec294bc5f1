"""Importing a million spans of OTLP JSON Lines, beside `json.loads` over the same lines, and memory against prompts.

Each figure comes from a fresh process, after its imports. The traces are the synthetic example's, with new ids.
"""

import json
import math
import re
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.ledgers import fresh, peak_gigabytes

EXAMPLE = Path(__file__).parent.parent / "models" / "support-traces.jsonl"
SPANS = 1_000_000


def write_traces(path, spans, prompt_characters):
    text = EXAMPLE.read_text(encoding="utf-8").replace(
        "SYNTHETIC PROMPT", "SYNTHETIC PROMPT".ljust(prompt_characters, ".")
    )
    each = text.count('"spanId"')
    pieces = re.split(r'(?<="traceId":")[0-9a-f]{8}', text)
    with path.open("w", encoding="utf-8") as file:
        for copy in range(math.ceil(spans / each)):
            file.write(f"{copy:08x}".join(pieces))


def measure(job, source):
    from chainrisk_bayes.ledgers import import_traces

    start, spans = time.perf_counter(), 0
    if job == "loads":
        with Path(source).open(encoding="utf-8") as file:
            for line in file:
                json.loads(line)
    else:
        traces = import_traces(source, correct="helpful >= 0.5", progress=False)
        traces.save(Path(source).with_name("ledger.csv"))
        spans = traces.to_dict()["read"]["spans"]
    print(json.dumps([time.perf_counter() - start, peak_gigabytes(), spans]))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "traces.jsonl"
        write_traces(path, SPANS, 0)
        peer, ours = fresh("benchmarks.traces", "loads", path), fresh("benchmarks.traces", "import", path)
        print(f"json.loads over {path.stat().st_size / 1e6:,.0f} MB        {peer[0]:6.2f} s")
        print(
            f"import of {ours[2]:,} spans     {ours[0]:6.2f} s  {ours[1]:.2f} GB  {ours[0] / peer[0]:.2f} x json.loads"
            "  (mark: 3 x, 2 GB)"
        )
        for characters in (0, 40_000):
            write_traces(path, 50_000, characters)
            _, memory, spans = fresh("benchmarks.traces", "import", path)
            size = path.stat().st_size / 1e6
            print(f"{spans:,} spans with prompts of {characters:6,} characters, {size:4.0f} MB: {memory:.2f} GB")


if __name__ == "__main__":
    main() if len(sys.argv) == 1 else measure(*sys.argv[1:])
