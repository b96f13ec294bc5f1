"""Inspect AI's logs. Each epoch of a sample is a run, and the epochs of one sample are one case."""

import io
import lzma
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.traces.documents import JsonFile
from chainrisk_bayes.ledger.traces.spans import CASE, JsonObject, Spans, nanoseconds, text

ZSTANDARD = 93  # Its number among the compression methods of ZIP.
ENCRYPTED = 1  # A bit of a member's flags.
# A member's data follows this header, and the name and extra field whose lengths end it.
LOCAL_HEADER = struct.Struct("<26xHH")
HEADER_FILES = ("header.json", "_journal/start.json")
ROOT = "sample"  # The id of the span that stands for a whole sample.
SPAN_KINDS = {"solver": "stage", "agent": "agent", "handoff": "agent", "subtask": "stage"}
SCORING = ("scorers", "scorer")


def is_inspect(document: JsonObject) -> bool:
    return isinstance(document.get("eval"), dict) and "task" in document["eval"]


def read_inspect(document: JsonObject, spans: Spans) -> None:
    for sample in document.get("samples") or ():
        _Sample(document["eval"], sample, spans).read()


class _Sample:
    """One epoch of one sample. `header` is what the log says of the whole evaluation."""

    def __init__(self, header: JsonObject, sample: JsonObject, spans: Spans) -> None:
        self._header = header
        self._sample = sample
        self._spans = spans
        self._task = str(header["task"])
        self._model = text(header.get("model"))
        evaluation = header.get("eval_id") or header.get("task_id") or header.get("run_id")
        self._trace = f"{evaluation}/{sample['id']}/{sample['epoch']}"
        self._events: list[JsonObject] = sample.get("events") or []

    def read(self) -> None:
        self._add_root()
        self._add_events()
        self._spans.add_value(self._trace, None, CASE, f"{self._task}/{self._sample['id']}")
        for name, score in (self._sample.get("scores") or {}).items():
            self._spans.add_value(self._trace, None, name, score.get("value"))
        self._spans.add_wanted(self._trace, None, self._sample.get("metadata") or {})
        if self._sample.get("limit"):
            self._spans.tally["samples that met a limit, and count as they were scored"] += 1

    def _add_root(self) -> None:
        started = self._sample.get("started_at")
        if not started:
            started = self._events[0].get("timestamp") if self._events else self._header.get("created")
        start = end = nanoseconds(started)
        if start:
            end = start + round(1e9 * (self._sample.get("total_time") or 0))
        self._add(ROOT, None, start, end, self._task, "stage", error=self._sample.get("error"), model=self._model)

    def _add_events(self) -> None:
        closings = [event for event in self._events if event.get("event") == "span_end"]
        ends = {event["id"]: nanoseconds(event["timestamp"]) for event in closings}
        opened = set()
        scoring = set()
        for number, event in enumerate(self._events):
            opens_span = event.get("event") == "span_begin"
            holder = event.get("parent_id" if opens_span else "span_id")
            if holder in scoring or (opens_span and event.get("type") in SCORING):
                scoring.add(event.get("id") or holder)  # The judge's calls are no part of the run.
                continue
            parent = holder if holder in opened else ROOT
            start = nanoseconds(event.get("timestamp"))
            if opens_span:
                opened.add(event["id"])
                kind = SPAN_KINDS.get(event.get("type", ""), "plumbing")
                self._add(event["id"], parent, start, ends.get(event["id"], start), event["name"], kind)
            elif event.get("event") in ("model", "tool"):
                self._add_call(f"event {number}", parent, start, event)

    def _add_call(self, span: str, parent: str | None, start: int | None, event: JsonObject) -> None:
        end = nanoseconds(event.get("completed")) or start
        is_tool = event["event"] == "tool"
        name = event["function"] if is_tool else "model"
        kind = "tool" if is_tool else "llm"
        self._add(span, parent, start, end, name, kind, error=event.get("error"), model=text(event.get("model")))

    def _add(
        self,
        span: str,
        parent: str | None,
        start: int | None,
        end: int | None,
        name: object,
        kind: str,
        *,
        error: object = None,
        model: str | None = None,
    ) -> None:
        self._spans.add_span(
            trace=self._trace,
            span=span,
            parent=parent,
            start=start,
            end=end,
            error=bool(error),
            release=self._model,
            name=str(name),
            kind=kind,
            model=model,
            version=model,
        )


def eval_documents(path: Path) -> Iterator[JsonObject]:
    """Yield an ``.eval`` archive as JSON logs with one sample each."""
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            members = {member.filename: member for member in archive.infolist()}  # A later copy replaces an earlier.

            def load(name: str) -> JsonObject:
                with _open(archive, file, members[name]) as data, io.TextIOWrapper(data, "utf-8") as content:
                    return cast(JsonObject, JsonFile(content, f"{path}: {name}").value())

            headers = [name for name in HEADER_FILES if name in members]
            if not headers:
                raise LedgerError(f"{path} is no Inspect log: it has no header.json.")
            header = load(headers[0])["eval"]
            for name in members:
                if name.startswith("samples/") and name.endswith(".json"):
                    yield {"eval": header, "samples": [load(name)]}
    except (zipfile.BadZipFile, NotImplementedError, lzma.LZMAError, struct.error) as error:
        raise LedgerError(f"{path} cannot be read as an Inspect log: {error}.") from error


@contextmanager
def _open(archive: zipfile.ZipFile, file: IO[bytes], member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    if member.flag_bits & ENCRYPTED:
        raise zipfile.BadZipFile("it has a password")
    if member.compress_type != ZSTANDARD:  # Which `zipfile` reads only from Python 3.14.
        yield archive.open(member)
        return
    try:
        import zstandard
    except ImportError:
        raise LedgerError(f"{archive.filename} needs Zstandard: pip install 'chainrisk-bayes[inspect]'.") from None
    file.seek(member.header_offset)
    name_length, extra_length = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
    file.seek(name_length + extra_length, io.SEEK_CUR)
    try:
        yield zstandard.ZstdDecompressor().stream_reader(file.read(member.compress_size), read_across_frames=True)
    except zstandard.ZstdError as error:
        raise zipfile.BadZipFile(error) from error
