"""Reading files and frames of any known format into one table of spans."""

import gzip
import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger import sources
from chainrisk_bayes.ledger.delimited import checked_encoding
from chainrisk_bayes.ledger.mapping import Meanings
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.ledger.tables import SourceTable, local_table, reading
from chainrisk_bayes.ledger.traces import console, inspect_logs, langfuse, otlp, tables
from chainrisk_bayes.ledger.traces.documents import CutShort, Documents
from chainrisk_bayes.ledger.traces.spans import BATCH, Spans

type Progress = Callable[[int, int], None]

# A further JSON format is a module with these two functions: one knows a document, the other adds its spans.
FORMATS: dict[str, tuple[Callable[[Any], bool], Callable[[Any, Spans], None]]] = {
    "OTLP JSON": (otlp.is_otlp, otlp.read_otlp),
    "Inspect log": (inspect_logs.is_inspect, inspect_logs.read_inspect),
    "Langfuse export": (langfuse.is_langfuse, langfuse.read_langfuse),
    "OpenTelemetry console output": (console.is_console, console.read_console),
}
TABLE = "table of spans"
KNOWN = (
    "Known: OTLP JSON and JSON Lines, OpenTelemetry console output, Langfuse exports, Inspect logs (.json and .eval), "
    "Phoenix and LangSmith tables, and any other table of spans whose headers are mapped in `columns`."
)
SUFFIXES = (*sources.SUFFIXES, ".eval", ".log")


def read_sources(
    found: Sequence[Any], meanings: Meanings, spans: Spans, progress: Progress | None, encoding: str
) -> Counter[str]:
    """Add every source's spans, and return how many sources were in each format. `progress` is told of bytes read."""
    checked_encoding(encoding)
    items: list[Any] = []
    for source in found:
        is_path = isinstance(source, str | os.PathLike)
        items += [path for path, _ in sources.find_files(source, SUFFIXES)] if is_path else [source]
    sizes = [item.stat().st_size if isinstance(item, Path) else 0 for item in items]
    formats: Counter[str] = Counter()
    done, total = 0, sum(sizes)
    kept = tables.KNOWN_HEADERS | {
        fold(f"{p}{name}") for name in (*meanings, *spans.wanted) for p in ("", "attributes.")
    }

    def tell(read: int) -> None:
        if progress:
            progress(done + read, total)

    for spans.file, (item, size) in enumerate(zip(items, sizes, strict=True)):
        if isinstance(item, Path) and not size:
            spans.tally["empty files"] += 1
        elif isinstance(item, Path) and (item.suffix == ".eval" or _is_json(item)):
            with reading(str(item)):
                documents = (
                    inspect_logs.eval_documents(item) if item.suffix == ".eval" else _documents(item, tell, encoding)
                )
                formats[_read_documents(str(item), documents, meanings, kept, spans)] += 1
        elif isinstance(item, Path) and sources.suffix(item) not in sources.SUFFIXES:
            raise LedgerError(f"{item} is in no known format. {KNOWN}")
        elif isinstance(item, list) or (isinstance(item, dict) and any(knows(item) for knows, _ in FORMATS.values())):
            documents = iter([item] if isinstance(item, dict) else item)
            with reading("The traces"):
                formats[_read_documents("The traces", documents, meanings, kept, spans)] += 1
        else:
            if isinstance(item, pd.DataFrame) and (names := [name for name in item.columns if fold(name) in kept]):
                item = item[names]  # So that its prompts are never copied.
            _read_table(sources.open_tables(item, expected=kept, encoding=encoding)[0], meanings, spans)
            formats[TABLE] += 1
        spans.flush()
        done += size
        tell(0)
    return formats


def _opened(path: Path, file: Any) -> Any:
    return gzip.open(file) if path.suffix.lower() == ".gz" else file


def _is_json(path: Path) -> bool:
    if sources.suffix(path) in sources.JSON:
        return True
    with reading(str(path)), path.open("rb") as file:
        return _opened(path, file).read(200).lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"[")


def _documents(path: Path, tell: Callable[[int], None], encoding: str) -> Iterator[Any]:
    with path.open("rb") as file, io.TextIOWrapper(_opened(path, file), encoding, newline="") as content:
        for number, document in enumerate(Documents(content, str(path), otlp.read_line)):
            yield document
            if not number % 20:
                tell(file.tell())


def _read_table(table: SourceTable, meanings: Meanings, spans: Spans) -> None:
    if not tables.is_span_table(table, meanings):
        raise LedgerError(f"{table.name} is in no known format. {KNOWN}")
    with reading(table.name):
        tables.read_table(table, meanings, spans)


def _read_documents(name: str, documents: Iterable[Any], meanings: Meanings, kept: frozenset[str], spans: Spans) -> str:
    form, number = "", 0
    records: list[dict[str, str | None]] = []
    batches: list[pl.DataFrame] = []
    try:
        for number, document in enumerate(documents, 1):  # noqa: B007
            if not isinstance(document, dict | otlp.Request):
                raise LedgerError(f"{name} is in no known format. {KNOWN}")
            if known := next((title for title, (knows, _) in FORMATS.items() if knows(document)), None):
                form = known
                FORMATS[form][1](document, spans)
                spans.flush(only_if_full=True)
            elif form:
                spans.tally["records that are neither spans nor scores"] += 1
            elif isinstance(document, dict):
                records.append(dict(tables.flat(document, kept)))
                if len(records) == BATCH:
                    batches.append(pl.DataFrame(records, infer_schema_length=None))
                    records.clear()
        spans.flush()
    except CutShort:
        if not number:
            raise LedgerError(f"{name} ends before its first record does. Export it again.") from None
        spans.tally["files whose last record was cut short, and is left out"] += 1
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, msgspec.ValidationError) as error:
        if isinstance(error, UnicodeError):
            raise
        what = f"lacks the field {error}" if isinstance(error, KeyError) else f"has a field of the wrong form ({error})"
        raise LedgerError(f"{name}: record {number} of this {form or 'file'} {what[:200]}.") from error
    if form:
        return form
    frame = pl.concat([*batches, pl.DataFrame(records, infer_schema_length=None)], how="diagonal_relaxed")
    if not frame.width:
        raise LedgerError(f"{name} is in no known format. {KNOWN}")
    _read_table(local_table(name, frame.lazy()), meanings, spans)
    return TABLE
