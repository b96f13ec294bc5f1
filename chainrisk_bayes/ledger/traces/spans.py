"""The one table of spans, and of the values attached to them, that every reader fills."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from chainrisk_bayes.ledger.traces.conventions import RAW, RESPONSE, describe

# `node` and `step` place a span in an agent graph. `start` and `end` are nanoseconds from 1970. Spans with no times
# ran in the order of their rows. `version` is the step's and `release` the whole pipeline's.
SPANS = pl.Schema(
    {
        **dict.fromkeys(("trace", "span", "parent"), pl.String()),
        **dict.fromkeys(("start", "end"), pl.Int64()),
        "error": pl.Boolean(),
        **dict.fromkeys(("release", "name", "kind", "node", "step", "model", "version"), pl.String()),
    }
)
# A score has a `value`, a `label` or both. It names its trace, its span, or the model's response that it judges.
VALUES = pl.Schema(dict.fromkeys(("trace", "span", "response", "name", "value", "label"), pl.String()))
CASE = "case"
FLAT = "(the run)"  # The parent of every span in a table that has no parents.
LONGEST_VALUE = 200
BATCH = 10_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Spans:
    """Gathers spans in batches. Of their attributes it keeps only those in `wanted`, so no prompt is ever held."""

    def __init__(self, wanted: Collection[str] = ()) -> None:
        self.wanted = frozenset(wanted)
        self.rows: list[tuple[Any, ...]] = []  # In the order of SPANS.
        self.raw_rows: list[Sequence[Any]] = []  # In the order of RAW, for spans that follow the conventions.
        self.value_rows: list[tuple[Any, ...]] = []
        self.tally: Counter[str] = Counter()
        self.file = 0
        self._spans: list[pl.DataFrame] = []
        self._values: list[pl.DataFrame] = []

    def add_value(
        self, trace: str | None, span: str | None, name: object, value: Any, label: Any = None, response: Any = None
    ) -> None:
        if isinstance(value, dict):  # A score with several parts.
            for part, inner in value.items():
                self.add_value(trace, span, f"{name}.{part}", inner)
        else:
            self.value_rows.append((trace, span, text(response), str(name), text(value), text(label)))

    def add_frames(self, spans: pl.DataFrame | None = None, values: pl.DataFrame | None = None) -> None:
        if spans is not None:
            self._spans.append(_completed(spans, SPANS).with_columns(file=pl.lit(self.file, pl.Int32)))
        if values is not None:
            self._values.append(_completed(values, VALUES))

    def flush(self, *, only_if_full: bool = False) -> None:
        if only_if_full and len(self.rows) + len(self.raw_rows) + len(self.value_rows) < BATCH:
            return
        self.add_frames(_frame(self.rows, SPANS), _frame(self.value_rows, VALUES))
        if self.raw_rows:
            raw = describe(_frame(self.raw_rows, RAW))
            responses = raw.select("trace", "span", name=pl.lit(RESPONSE), value="response").drop_nulls("value")
            self.add_frames(raw, responses if self.wanted else None)
        self.raw_rows.clear()
        self.rows.clear()
        self.value_rows.clear()

    def tables(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        self.flush()
        spans, values = pl.concat(self._spans, rechunk=True), pl.concat(self._values, rechunk=True)
        self._spans, self._values = [], []
        return spans, values


def _frame(rows: Sequence[Sequence[Any]], schema: pl.Schema) -> pl.DataFrame:
    columns = zip(*rows, strict=True) if rows else [()] * len(schema)
    return pl.DataFrame([pl.Series(n, cells, kind) for (n, kind), cells in zip(schema.items(), columns, strict=True)])


def _completed(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    absent = {name: pl.lit(None, kind) for name, kind in schema.items() if name not in frame.columns}
    return frame.with_columns(**absent).select(schema.names()).cast(schema)


def text(value: Any) -> str | None:
    """Return a plain value as text, cut just past the longest that a ledger takes."""
    if value is None or value == "" or value != value or isinstance(value, dict | list):
        return None
    return str(value)[: LONGEST_VALUE + 1]


def nanoseconds(moment: Any) -> int | None:
    """Return a time that is written in ISO form or in nanoseconds. One with no zone is in UTC."""
    if not moment:
        return None
    if not isinstance(moment, str) or moment.isdecimal():
        return int(moment) or None
    when = datetime.fromisoformat(moment)
    return (when.replace(tzinfo=when.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1) * 1000
