"""Reading files and frames of any known format into one table of spans."""

import gzip
import io
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
import pandas as pd
import polars as pl

from chainrisk_bayes.errors import LedgerError, LimitError
from chainrisk_bayes.guard.inputs import suffix
from chainrisk_bayes.ledger import sources
from chainrisk_bayes.ledger.delimited import checked_encoding, encoding_of
from chainrisk_bayes.ledger.mapping import Meanings
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.ledger.tables import SourceTable, local_table, reading
from chainrisk_bayes.ledger.traces import chats, console, foreign, inspect_logs, langfuse, otlp, tables
from chainrisk_bayes.ledger.traces.documents import DEEPEST, CutShort, JsonFile
from chainrisk_bayes.ledger.traces.spans import BATCH, OUTCOME, JsonObject, Spans
from chainrisk_bayes.progress import working


class Format(NamedTuple):
    title: str
    recognises: Callable[[JsonObject], bool]
    read: Callable[[JsonObject, Spans], None]


OTLP = "OTLP JSON"
LANGFUSE = "Langfuse export"
TABLE = "table of spans"
CHAT = "chat log"
INDEX = "index of an export"
# A further JSON format is a module with these two functions: one knows a document, the other adds its spans.
FORMATS = (
    Format(OTLP, otlp.is_otlp, otlp.read_otlp),
    Format("Inspect log", inspect_logs.is_inspect, inspect_logs.read_inspect),
    Format(LANGFUSE, langfuse.is_langfuse, langfuse.read_langfuse),
    Format("OpenTelemetry console output", console.is_console, console.read_console),
    Format(INDEX, inspect_logs.is_index, lambda *_: None),
    Format(INDEX, langfuse.is_manifest, lambda *_: None),
)
KNOWN = (
    "Known: OTLP JSON and JSON Lines, OpenTelemetry console output, Langfuse exports, Inspect logs (.json and .eval), "
    "chat logs as JSON in OpenAI's or Anthropic's form, Phoenix and LangSmith tables, "
    "and any other table of spans whose headers are mapped in `columns`."
)
SUFFIXES = (*sources.SUFFIXES, ".eval", ".log", *foreign.BINARY_SUFFIXES)
PAGES = ("data", "runs")  # The keys under which an API gives a page of records.
IN_MEMORY = "The traces"
DOCUMENTS_PER_REPORT = 20
END_OF_ARRAY = object()  # Where a file has a list of messages on each line, it ends a run.
# What a reader raises on a record that lacks a field, or has one of another type.
FIELD_ERRORS = (KeyError, TypeError, ValueError, AttributeError, OverflowError, msgspec.ValidationError)


def read_sources(
    given: Sequence[sources.TableSource],
    meanings: Meanings,
    spans: Spans,
    encoding: str,
    case: str | None,
) -> Counter[str]:
    """Add every source's spans, and return how many sources were in each format."""
    chat_reader = chats.ChatReader(spans, case)
    reader = _Reader(meanings, spans, checked_encoding(encoding), chat_reader)
    items = _files_and_objects(given)
    sizes = [item.stat().st_size if isinstance(item, Path) else 0 for item in items]
    done = 0

    def report(bytes_into_file: int) -> None:
        activity.done = done + bytes_into_file

    formats: Counter[str] = Counter()
    with working("reading", sum(sizes)) as activity:
        for number, (item, size) in enumerate(zip(items, sizes, strict=True)):
            spans.file = number
            spans.decimal_sign = ""
            title = reader.read_file(item, report) if isinstance(item, Path) else reader.read_object(item)
            if title is None:
                spans.tally["empty files"] += 1
            elif title == INDEX:
                spans.tally["files that only describe an export"] += 1
            else:
                formats[title] += 1
            spans.flush()
            done += size
            report(0)
    if set(formats) == {CHAT} and not chat_reader.calls:
        raise LedgerError(
            "The chat logs hold no tool call in OpenAI's or Anthropic's form. For runs without tools, a ledger with "
            "each run's outcome is enough."
        )
    return formats


def _files_and_objects(given: Sequence[sources.TableSource]) -> list[sources.TableSource]:
    items: list[sources.TableSource] = []
    for source in given:
        if isinstance(source, str | os.PathLike):
            items += [path for path, _ in sources.find_files(source, SUFFIXES)]
        else:
            items.append(source)
    return items


class _Reader:
    """Each way of reading adds one source's spans, and returns the title of its format, or None if it is empty."""

    def __init__(self, meanings: Meanings, spans: Spans, encoding: str, chat_reader: chats.ChatReader) -> None:
        self._chat_reader = chat_reader
        self._chat_files: set[Path] = set()
        self._meanings = meanings
        self._spans = spans
        self._encoding = encoding
        self._useful_headers = {*tables.KNOWN_HEADERS, OUTCOME, *map(fold, langfuse.KEYS)}
        for name in (*meanings, *spans.wanted):
            self._useful_headers |= {fold(name), fold(f"attributes.{name}")}

    def read_file(self, path: Path, report: Callable[[int], None]) -> str | None:
        if path.resolve() in self._chat_files:  # Its runs may have no ids to know them by.
            self._spans.tally["files that were given twice, and count once"] += 1
            return CHAT
        head = _head(path)
        if not head:
            return None
        if path.name == langfuse.NOTICE_FILE:
            return INDEX
        if path.suffix == ".eval":
            return self._read_documents(str(path), inspect_logs.eval_documents(path))
        foreign.refuse_binary(str(path), head)
        encoding = encoding_of(path, self._encoding)
        start = head.decode(encoding, errors="ignore").lstrip("\ufeff \t\r\n")
        if suffix(path) in sources.JSON or start.startswith(("{", "[")):
            title = self._read_documents(str(path), _json_documents(path, encoding, report))
            if title == CHAT:
                self._chat_files.add(path.resolve())
            return title
        if suffix(path) not in sources.SUFFIXES:
            raise _unknown_format(str(path))
        return self._open_and_read_table(path)

    def read_object(self, source: sources.TableSource) -> str | None:
        if isinstance(source, list):
            return self._read_documents(IN_MEMORY, source)
        if isinstance(source, dict) and _is_document(source):
            return self._read_documents(IN_MEMORY, [source])
        if isinstance(source, pd.DataFrame):
            foreign.refuse_foreign(IN_MEMORY, source.columns)
            self._spans.attribute_names.update(map(str, source.columns))
            useful = [name for name in source.columns if self._is_useful(fold(name))]
            if useful:  # So that its prompts are never copied.
                source = source[useful]
        return self._open_and_read_table(source)

    def _is_useful(self, header: str) -> bool:
        """Whether a column is read, or may hold mappings with a field that is."""
        return any(f"{useful}.".startswith(f"{header}.") for useful in self._useful_headers)

    def _open_and_read_table(self, source: sources.TableSource) -> str:
        opened = sources.open_tables(source, expected=self._useful_headers, encoding=self._encoding)
        return self._read_table(opened[0])

    def _read_table(self, table: SourceTable) -> str:
        foreign.refuse_foreign(table.name, table.headers)
        self._spans.decimal_sign = table.decimal_sign
        if tables.is_langfuse_table(table, self._meanings):
            tables.read_langfuse_table(table, self._spans)
            return LANGFUSE
        with reading(table.name):
            tables.read_table(table, self._meanings, self._spans)
        return TABLE

    def _read_documents(self, name: str, documents: Iterable[object]) -> str | None:
        stream = _DocumentStream(name, self._spans, self._useful_headers, self._meanings.keys(), self._chat_reader)
        with reading(name):
            stream.read(documents)
            if stream.title:
                self._spans.tally["records that are neither spans nor scores"] += stream.others
                return stream.title
            return self._read_table(stream.as_table()) if stream.others else None


class _DocumentStream:
    """One source's JSON documents. If none is in a known format, which gives the `title`, they are a table's rows.

    So are those with a key that the user has `mapped`. `others` counts the records in no known format.
    """

    def __init__(
        self, name: str, spans: Spans, useful_headers: set[str], mapped: Collection[str], chat_reader: chats.ChatReader
    ) -> None:
        self._chat_reader = chat_reader
        self._mapped = mapped
        self.title: str | None = None
        self.others = 0
        self._name = name
        self._spans = spans
        self._useful_headers = useful_headers
        self._count = 0
        self._rows: list[dict[str, str | None]] = []
        self._batches: list[pl.DataFrame] = []

    def read(self, documents: Iterable[object]) -> None:
        try:
            self._add_all(documents)
            self._chat_reader.close(self._name)
            self.others -= self._chat_reader.settle(self._name, is_chat_log=self.title == CHAT)
            self._spans.flush()
        except UnicodeError:  # A ValueError, but one of the file's encoding.
            raise
        except RecursionError:
            raise LimitError(f"{self._name}: values nest too deep, over the limit of {DEEPEST} levels.") from None
        except FIELD_ERRORS as error:
            record = f"record {self._count} of this {self.title or 'file'}"
            raise LedgerError(f"{self._name}: {record} {_fault(error)}.") from error

    def as_table(self) -> SourceTable:
        self._close_batch()
        frame = pl.concat(self._batches, how="diagonal_relaxed")
        if not frame.width:
            raise _unknown_format(self._name)
        return local_table(self._name, frame.lazy())

    def _add_all(self, documents: Iterable[object]) -> None:
        try:
            for document in documents:
                if document is END_OF_ARRAY:
                    self._chat_reader.close(self._name)
                    continue
                self._count += 1
                self._add(document)
                if self._spans.is_batch_full:
                    self._spans.flush()
        except CutShort:
            if not self._count:
                raise LedgerError(f"{self._name} ends before its first record does. Export it again.") from None
            self._spans.tally["files whose last record was cut short, and is left out"] += 1

    def _add(self, document: object) -> None:
        if isinstance(document, otlp.Request):
            self.title = OTLP
            otlp.read_request(document, self._spans)
            return
        if isinstance(document, list) and (chats.is_chat(document) or self.title == CHAT):
            self._add_chat(document)
            return
        if not isinstance(document, dict):
            raise _unknown_format(self._name)
        foreign.refuse_foreign(self._name, document)
        page = _page(document)
        if page is None:
            self._add_record(document)
            return
        for record in page:
            self._add(record)

    def _add_record(self, document: JsonObject) -> None:
        known = _format_of(document)
        is_mapped_row = known and langfuse.is_trace_or_score(document) and any(key in document for key in self._mapped)
        if known and not is_mapped_row:
            self.title = known.title
            known.read(document, self._spans)
            return
        if not any(key in document for key in self._mapped) and chats.is_chat(document):
            self._add_chat(document)
            return
        if "name" not in document and not any(key in document for key in self._mapped):  # Else it may be a span.
            self._chat_reader.set_aside(document)
        self.others += 1
        if not self.title:
            self._rows.append(dict(tables.flat_fields(document, self._useful_headers)))
            if len(self._rows) == BATCH:
                self._close_batch()

    def _add_chat(self, document: JsonObject | list[JsonObject]) -> None:
        self.title = CHAT
        self._chat_reader.read(document, self._name)

    def _close_batch(self) -> None:
        self._batches.append(pl.DataFrame(self._rows, infer_schema_length=None))
        self._rows.clear()


def _page(document: JsonObject) -> list[object] | None:
    """Return the records on a page of an API, or None if the document is a record itself."""
    for key in PAGES:
        records = document.get(key)
        if isinstance(records, list) and "name" not in document and all(isinstance(each, dict) for each in records):
            return records
    return None


def _is_document(source: JsonObject) -> bool:
    """Whether a mapping is a JSON document, as against a table's columns."""
    foreign.refuse_foreign(IN_MEMORY, source)
    are_columns = all(isinstance(cells, list) for cells in source.values()) and "name" in source
    return not are_columns and (_page(source) is not None or _format_of(source) is not None or chats.is_chat(source))


def _format_of(document: JsonObject) -> Format | None:
    for known in FORMATS:
        if known.recognises(document):
            return known
    return None


def _unknown_format(name: str) -> LedgerError:
    return LedgerError(f"{name} is in no known format. {KNOWN}")


def _fault(error: Exception) -> str:
    fault = f"lacks the field {error}" if isinstance(error, KeyError) else f"has a field of the wrong form ({error})"
    return fault[:200]


def _decompressed(path: Path, file: BinaryIO) -> BinaryIO | gzip.GzipFile:
    return gzip.open(file) if path.suffix.lower() == ".gz" else file


def _head(path: Path) -> bytes:
    with reading(str(path)), path.open("rb") as file:
        return _decompressed(path, file).read(200)


def _json_documents(path: Path, encoding: str, report: Callable[[int], None]) -> Iterator[object]:
    with path.open("rb") as file, io.TextIOWrapper(_decompressed(path, file), encoding, newline="") as content:
        for number, document in enumerate(JsonFile(content, str(path)).documents(otlp.read_line, END_OF_ARRAY)):
            yield document
            if number % DOCUMENTS_PER_REPORT == 0:
                report(file.tell())
