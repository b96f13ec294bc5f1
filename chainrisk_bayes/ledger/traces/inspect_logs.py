"""Inspect AI's logs. Each epoch of a sample is a run, and the epochs of one sample are one case."""

import hashlib
import io
import json
import lzma
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.traces.documents import JsonFile
from chainrisk_bayes.ledger.traces.spans import CASE, JsonObject, Spans, Try, nanoseconds, text

ZSTANDARD = 93  # Its number among the compression methods of ZIP.
ENCRYPTED = 1  # A bit of a member's flags.
# A member's data follows this header, and the name and extra field whose lengths end it.
LOCAL_HEADER = struct.Struct("<26xHH")
HEADER_FILES = ("header.json", "_journal/start.json")
ROOT = "sample"  # The id of the span that stands for a whole sample.
SPAN_KINDS = {"solver": "stage", "agent": "agent", "handoff": "agent", "subtask": "stage"}
SCORING = ("scorers", "scorer")
GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}  # As Inspect's own metrics count them.


def is_inspect(document: JsonObject) -> bool:
    return isinstance(document.get("eval"), dict) and "task" in document["eval"]


def is_index(document: JsonObject) -> bool:
    """Whether it is one of the lists that an eval set keeps beside its logs."""
    if "eval_set_id" in document and "tasks" in document:
        return True
    return bool(document) and all(isinstance(log, dict) and is_inspect(log) for log in document.values())


def read_inspect(document: JsonObject, spans: Spans) -> None:
    if document.get("samples") is None and document.get("results"):
        raise LedgerError(
            f"An Inspect log of {str(document['eval']['task'])[:80]!r} has results but no samples. Give the whole log, "
            "of an evaluation that logs its samples."
        )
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
        error = self._sample.get("error")
        if isinstance(error, dict) and str(error.get("message")).startswith(("CancelledError", "Cancelled(")):
            self._spans.left_out[self._trace] = "samples that were cancelled"
            self._add_root(failed=False)
            return
        if self._sample.get("invalidation"):
            self._spans.left_out[self._trace] = "samples that were invalidated"
        failed = bool(error) and not self._has_failed_in_scoring()
        work = self._work()
        started = self._add_root(failed)
        self._add_events(work, failed)
        self._add_try(work, started, failed)
        self._add_scores()
        self._spans.add_value(self._trace, None, CASE, f"{self._task}/{self._sample['id']}")
        self._spans.add_wanted(self._trace, None, self._sample.get("metadata") or {})
        tally = self._spans.tally
        tally["samples that met a limit, and count as they were scored"] += bool(self._sample.get("limit"))
        tally["samples whose scorer failed, which is no error of the run"] += bool(error) and not failed

    def _has_failed_in_scoring(self) -> bool:
        """Whether a sample's error came once its scoring had begun. Inspect can also score after an error."""
        is_scoring = False
        for event in self._events:
            if event.get("event") == "error":
                return is_scoring
            is_scoring |= _starts_scoring(event)
        return is_scoring and not self._sample.get("scores")

    def _work(self) -> list[JsonObject]:
        """Return the events without the judge's, which are no part of the run."""
        work = []
        scoring = set()
        for event in self._events:
            if _starts_scoring(event):
                break
            opens_span = event.get("event") == "span_begin"
            holder = event.get("parent_id" if opens_span else "span_id")
            if holder in scoring or (opens_span and event.get("type") in SCORING):
                scoring.add(event.get("id") or holder)
            else:
                work.append(event)
        return work

    def _add_scores(self) -> None:
        changes = [event for event in self._events if event.get("event") in ("score", "score_edit")]
        updated = max((nanoseconds(event.get("timestamp")) or 0 for event in changes), default=0)
        for scorer, score in (self._sample.get("scores") or {}).items():
            value = score.get("value")
            parts = (
                {f"{scorer}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {scorer: value}
            )
            for name, part in parts.items():
                grade = part if isinstance(part, str) and part in GRADES else None
                number = GRADES[grade] if grade else part
                self._spans.add_value(self._trace, None, name, number, grade, identifier=name, updated=updated)

    def _add_try(self, work: list[JsonObject], started: int | None, failed: bool) -> None:
        """A log that retries another has its `task_id`, and a copy of each sample that had finished."""
        calls = [event for event in work if event.get("event") == "model"]
        choices = [(call.get("output") or {}).get("choices") for call in calls]
        replies = json.dumps([self._task, self._sample["id"], self._model, choices], default=str)
        task = self._header.get("task_id")
        record = Try(
            trace=self._trace,
            sample=f"{task}/{self._sample['id']}/{self._sample['epoch']}" if task else self._trace,
            rank=(started or 0, nanoseconds(self._header.get("created")) or 0),
            replies=hashlib.sha256(replies.encode()).hexdigest(),
            is_cached=bool(calls) and all(call.get("cache") == "read" for call in calls),
            retries=len(self._sample.get("error_retries") or ()),
            failed=failed,
        )
        self._spans.tries.append(record)

    def _add_root(self, failed: bool) -> int | None:
        """Also return when the sample started."""
        started = self._sample.get("started_at")
        if not started:
            started = self._events[0].get("timestamp") if self._events else self._header.get("created")
        start = end = nanoseconds(started)
        if start:
            end = start + round(1e9 * float(self._sample.get("total_time") or 0))
            scoring = next(filter(_starts_scoring, self._events), {})  # The judge's time is no part of the run.
            end = min(end, nanoseconds(scoring.get("timestamp")) or end)
        self._add(ROOT, None, start, end, self._task, "stage", error=failed, model=self._model)
        return start

    def _add_events(self, work: list[JsonObject], failed: bool) -> None:
        closings = [event for event in self._events if event.get("event") == "span_end"]
        ends = {event["id"]: nanoseconds(event["timestamp"]) for event in closings}
        # The log puts an error on the sample. It came from the last solver to start.
        solvers = [event for event in work if event.get("event") == "span_begin" and event.get("type") == "solver"]
        culprit = solvers[-1] if failed and solvers else None
        opened = set()
        for number, event in enumerate(work):
            opens_span = event.get("event") == "span_begin"
            holder = event.get("parent_id" if opens_span else "span_id")
            parent = holder if holder in opened else ROOT
            start = nanoseconds(event.get("timestamp"))
            if opens_span:
                opened.add(event["id"])
                kind = SPAN_KINDS.get(event.get("type", ""), "plumbing")
                end = ends.get(event["id"], start)
                self._add(event["id"], parent, start, end, event["name"], kind, error=event is culprit)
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


def _starts_scoring(event: JsonObject) -> bool:
    """Older logs have steps in place of spans. A lone span of a scorer may be a solver's look at its own score."""
    return (event.get("event"), event.get("type")) in (("span_begin", "scorers"), ("step", "scorer"))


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
            header = load(headers[0])
            samples = [name for name in members if name.startswith("samples/") and name.endswith(".json")]
            if not samples:
                yield header
            for name in samples:
                yield {"eval": header["eval"], "samples": [load(name)]}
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
