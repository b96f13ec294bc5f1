"""The one table of spans, and of the values attached to them, that every reader fills."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl

from chainrisk_bayes.ledger.traces.conventions import RAW, RESPONSE, describe

# A JSON object as a file has it. Readers take its fields on trust, and `formats` reports those that are amiss.
type JsonObject = Mapping[str, Any]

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
OUTCOME = "outcome"
FLAT = "(the run)"  # The parent of every span in a table that has no parents.
LONGEST_VALUE = 200
BATCH = 10_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Spans:
    """Gathers spans in batches. Of their attributes it keeps only those in `wanted`, so no prompt is ever held.

    `file` is the number of the source that is being read. `tally` counts all that was left out, mended or assumed.
    """

    def __init__(self, wanted: Collection[str] = ()) -> None:
        self.wanted = frozenset(wanted)
        self.file = 0
        self.tally: Counter[str] = Counter()
        self.raw_rows: list[Sequence[object]] = []  # In the order of RAW, for spans that follow the conventions.
        self._span_rows: list[Sequence[object]] = []
        self._value_rows: list[Sequence[object]] = []
        self._span_frames: list[pl.DataFrame] = []
        self._value_frames: list[pl.DataFrame] = []

    def add_span(
        self,
        *,
        trace: str,
        span: str,
        parent: str | None,
        start: int | None,
        end: int | None,
        error: bool,
        release: str | None,
        name: str,
        kind: str | None,
        node: str | None = None,
        step: str | None = None,
        model: str | None,
        version: str | None,
    ) -> None:
        row = (trace, span, parent, start, end, error, release, name, kind, node, step, model, version)
        self._span_rows.append(row)

    def add_value(
        self,
        trace: str | None,
        span: str | None,
        name: object,
        value: object,
        label: object = None,
        response: object = None,
    ) -> None:
        if isinstance(value, dict):  # A score with several parts.
            for part, inner in value.items():
                self.add_value(trace, span, f"{name}.{part}", inner)
        else:
            self._value_rows.append((trace, span, text(response), str(name), text(value), text(label)))

    def add_wanted(self, trace: str | None, span: str | None, attributes: JsonObject) -> None:
        for name in self.wanted & attributes.keys():
            self.add_value(trace, span, name, attributes[name])

    def add_span_frame(self, spans: pl.DataFrame) -> None:
        self._span_frames.append(_completed(spans, SPANS).with_columns(file=pl.lit(self.file, pl.Int32)))

    def add_value_frame(self, values: pl.DataFrame) -> None:
        self._value_frames.append(_completed(values, VALUES))

    @property
    def is_batch_full(self) -> bool:
        return len(self._span_rows) + len(self.raw_rows) + len(self._value_rows) >= BATCH

    def flush(self) -> None:
        """Turn the rows gathered so far into frames."""
        self.add_span_frame(_frame(self._span_rows, SPANS))
        self.add_value_frame(_frame(self._value_rows, VALUES))
        if self.raw_rows:
            spans = describe(_frame(self.raw_rows, RAW))
            self.add_span_frame(spans)
            if self.wanted:
                responses = spans.select("trace", "span", name=pl.lit(RESPONSE), value="response")
                self.add_value_frame(responses.drop_nulls("value"))
        self.raw_rows.clear()
        self._span_rows.clear()
        self._value_rows.clear()

    def take_spans(self) -> pl.DataFrame:
        """Return the spans gathered since the last call, each with its `file`."""
        return self._take(self._span_frames)

    def take_values(self) -> pl.DataFrame:
        """Return the values gathered since the last call."""
        return self._take(self._value_frames)

    def _take(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        self.flush()
        whole = pl.concat(frames, rechunk=True)
        frames.clear()
        return whole


def _frame(rows: Sequence[Sequence[object]], schema: pl.Schema) -> pl.DataFrame:
    if not rows:
        return pl.DataFrame(schema=schema)
    columns = zip(schema, zip(*rows, strict=True), strict=True)
    return pl.DataFrame([pl.Series(name, cells, schema[name]) for name, cells in columns])


def _completed(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    absent = {name: pl.lit(None, dtype) for name, dtype in schema.items() if name not in frame.columns}
    return frame.with_columns(**absent).select(schema.names()).cast(schema)


def text(value: object) -> str | None:
    """Return a plain value as text, cut just past the longest that a ledger takes."""
    is_nan = value != value
    if value is None or value == "" or is_nan or isinstance(value, dict | list):
        return None
    return str(value)[: LONGEST_VALUE + 1]


def nanoseconds(moment: str | float | None) -> int | None:
    """Return a time that is written in ISO form or in nanoseconds. One with no zone is in UTC."""
    if not moment:
        return None
    if not isinstance(moment, str) or moment.isdecimal():
        return int(moment) or None
    written = datetime.fromisoformat(moment)
    since_epoch = written.replace(tzinfo=written.tzinfo or UTC) - EPOCH
    return since_epoch // timedelta(microseconds=1) * 1000
