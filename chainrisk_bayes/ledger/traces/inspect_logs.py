"""Inspect AI's logs. Each epoch of a sample is a run, and the epochs of one sample are one case."""

import io
import lzma
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.traces.documents import Documents
from chainrisk_bayes.ledger.traces.spans import CASE, Spans, nanoseconds, text

ZSTANDARD = 93  # Its number among the compression methods of ZIP.
ENCRYPTED = 1
SPAN_KINDS = {"solver": "stage", "agent": "agent", "handoff": "agent", "subtask": "stage"}
SCORING = ("scorers", "scorer")


def is_inspect(document: Mapping[str, Any]) -> bool:
    return isinstance(document.get("eval"), dict) and "task" in document["eval"]


def read_inspect(document: Mapping[str, Any], spans: Spans) -> None:
    for sample in document.get("samples") or ():
        _sample(document["eval"], sample, spans)


def _sample(about: Mapping[str, Any], sample: Mapping[str, Any], spans: Spans) -> None:
    task, model = str(about["task"]), text(about.get("model"))
    trace = f"{about.get('eval_id') or about.get('task_id') or about.get('run_id')}/{sample['id']}/{sample['epoch']}"
    events = sample.get("events") or []
    start = nanoseconds(sample.get("started_at") or (events[0].get("timestamp") if events else about.get("created")))
    end = start and start + round(1e9 * (sample.get("total_time") or 0))

    def add(span: str, parent: str | None, times: tuple[Any, Any], error: Any, name: Any, kind: str, used: Any) -> None:
        row = (trace, span, parent, *times, bool(error), model, str(name), kind, None, None, text(used), text(used))
        spans.rows.append(row)

    add("sample", None, (start, end), sample.get("error"), task, "stage", model)
    ends = {event["id"]: nanoseconds(event["timestamp"]) for event in events if event.get("event") == "span_end"}
    scoring, known = set(), set()
    for number, event in enumerate(events):
        form = event.get("event")
        holder = event.get("parent_id" if form == "span_begin" else "span_id")
        if holder in scoring or (form == "span_begin" and event.get("type") in SCORING):
            scoring.add(event.get("id") or holder)  # The judge's calls are no part of the run.
            continue
        parent, began = holder if holder in known else "sample", nanoseconds(event.get("timestamp"))
        if form == "span_begin":
            known.add(event["id"])
            kind = SPAN_KINDS.get(event.get("type"), "plumbing")
            add(event["id"], parent, (began, ends.get(event["id"], began)), None, event["name"], kind, None)
        elif form in ("model", "tool"):
            times = (began, nanoseconds(event.get("completed")) or began)
            name, kind = ("model", "llm") if form == "model" else (event["function"], "tool")
            add(f"event {number}", parent, times, event.get("error"), name, kind, event.get("model"))
    spans.add_value(trace, None, CASE, f"{task}/{sample['id']}")
    for name, score in (sample.get("scores") or {}).items():
        spans.add_value(trace, None, name, score.get("value"))
    for name in spans.wanted & (sample.get("metadata") or {}).keys():
        spans.add_value(trace, None, name, sample["metadata"][name])
    if sample.get("limit"):
        spans.tally["samples that met a limit, and count as they were scored"] += 1


def eval_documents(path: Path) -> Iterator[dict[str, Any]]:
    """Yield an ``.eval`` archive as JSON logs with one sample each."""
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            members = {member.filename: member for member in archive.infolist()}  # A later copy replaces an earlier.

            def load(name: str) -> Any:
                with _open(archive, file, members[name]) as data, io.TextIOWrapper(data, "utf-8") as content:
                    return Documents(content, f"{path}: {name}").whole()

            if not (header := next((n for n in ("header.json", "_journal/start.json") if n in members), None)):
                raise LedgerError(f"{path} is no Inspect log: it has no header.json.")
            about = load(header)["eval"]
            for name in members:
                if name.startswith("samples/") and name.endswith(".json"):
                    yield {"eval": about, "samples": [load(name)]}
    except (zipfile.BadZipFile, NotImplementedError, lzma.LZMAError, struct.error) as error:
        raise LedgerError(f"{path} cannot be read as an Inspect log: {error}.") from error


@contextmanager
def _open(archive: zipfile.ZipFile, file: IO[bytes], member: zipfile.ZipInfo) -> Iterator[Any]:
    if member.flag_bits & ENCRYPTED:
        raise zipfile.BadZipFile("it has a password")
    if member.compress_type != ZSTANDARD:
        yield archive.open(member)
        return
    try:
        import zstandard
    except ImportError:
        raise LedgerError(f"{archive.filename} needs Zstandard: pip install 'chainrisk-bayes[inspect]'.") from None
    # The member's data follows its local header: 30 bytes, which end in the lengths of its name and extra field.
    file.seek(member.header_offset + 26)
    file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)
    try:
        yield zstandard.ZstdDecompressor().stream_reader(file.read(member.compress_size), read_across_frames=True)
    except zstandard.ZstdError as error:
        raise zipfile.BadZipFile(error) from error
