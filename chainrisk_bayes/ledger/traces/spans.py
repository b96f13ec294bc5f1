"""The one table of spans, and of the values attached to them, that every reader fills."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import polars as pl

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.ledger.times import EPOCH_UNITS
from chainrisk_bayes.ledger.traces.conventions import RAW, RESPONSE, describe, interpret

# A JSON object as a file has it. Readers take its fields on trust, and `formats` reports those that are amiss.
type JsonObject = Mapping[str, Any]

# `node` and `step` place a span in an agent graph. `start` and `end` are nanoseconds from 1970. Spans with no times
# ran in the order of their rows. `version` is the step's and `release` the whole pipeline's. `message` is the
# start of a status's text. `sampling` may declare the rate at which traces were kept, and `policy` is a tail sampler's.
SPANS = pl.Schema(
    {
        **dict.fromkeys(("trace", "span", "parent"), pl.String()),
        **dict.fromkeys(("start", "end"), pl.Int64()),
        "error": pl.Boolean(),
        **dict.fromkeys(("release", "name", "kind", "node", "step", "model", "version"), pl.String()),
        **dict.fromkeys(("thread", "judged", "environment", "message", "sampling", "policy"), pl.String()),
    }
)
# A score has a `value`, a `label` or both. It names its trace, its span, or the model's response that it judges.
# Of those with one `id`, the last to be `updated` has overwritten the others. `decimal_sign` is its source's usual one.
VALUES = pl.Schema(
    {
        **dict.fromkeys(("trace", "span", "response", "name", "value", "label", "decimal_sign", "id"), pl.String()),
        "updated": pl.Int64(),
    }
)
CASE = "case"
OUTCOME = "outcome"
NAMES_TO_SUGGEST = 1000
FLAT = "(the run)"  # The parent of every span in a table that has no parents.
LONGEST_VALUE = 200
MOST_PARTS = 5  # In the dotted name of a score within a score.
MOST_ROWS = 20_000_000
BATCH = 10_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Try(NamedTuple):
    """One record of a `sample`, which the one of highest `rank` replaces.

    Two with the same `replies` are one run, if one of them had all of these from a cache.
    """

    trace: str
    sample: str
    rank: tuple[int, int]
    replies: str
    is_cached: bool
    retries: int
    failed: bool


class Spans:
    """Gathers spans in batches. Of their attributes it keeps only those in `wanted`, so no prompt is ever held.

    `file` is the number of the source that is being read, and `decimal_sign` the one that is usual in it, if any.
    `tally` counts all that was left out, mended or assumed.
    `left_out` has the traces that are no runs, each with the reason, and `releases` what is said of a whole trace.
    """

    def __init__(self, wanted: Collection[str] = ()) -> None:
        self.wanted = frozenset(wanted)
        self.attribute_names: set[str] = set()  # Some of those seen, to suggest for a name that is not found.
        self.file = 0
        self.decimal_sign = ""
        self.tally: Counter[str] = Counter()
        self.left_out: dict[str, str] = {}
        self.releases: dict[str, str] = {}
        self.unseen: set[str] = set()  # Runs whose steps were not logged.
        self.has_outcome_column = False  # In a table of spans, where only a rule says what it means.
        self.tries: list[Try] = []
        self._height = 0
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
        error: bool | None,
        release: str | None,
        name: str,
        kind: str | None,
        node: str | None = None,
        step: str | None = None,
        model: str | None,
        version: str | None,
        thread: str | None = None,
        environment: str | None = None,
        message: str | None = None,
    ) -> None:
        row = (trace, span, parent, start, end, error, release, name, kind, node, step, model, version)
        self._span_rows.append((*row, thread, None, environment, message, None, None))

    def add_value(
        self,
        trace: str | None,
        span: str | None,
        name: object,
        value: object,
        label: object = None,
        response: object = None,
        *,
        identifier: str | None = None,
        updated: int | None = None,
    ) -> None:
        if isinstance(value, dict) and str(name).count(".") < MOST_PARTS:  # A score with several parts.
            for part, inner in value.items():
                self.add_value(trace, span, f"{name}.{part}", inner, identifier=identifier, updated=updated)
            return
        if isinstance(value, list) and value:
            value = json.dumps(value, default=str, ensure_ascii=False)
        sign = "." if isinstance(value, int | float) else self.decimal_sign
        row = (trace, span, text(response), str(name), text(value), text(label))
        self._value_rows.append((*row, sign, identifier, updated))

    def add_wanted(self, trace: str | None, span: str | None, attributes: JsonObject) -> None:
        if len(self.attribute_names) < NAMES_TO_SUGGEST:
            self.attribute_names.update(map(str, attributes))
        for name in self.wanted & attributes.keys():
            self.add_value(trace, span, name, attributes[name])

    def add_span_frame(self, spans: pl.DataFrame) -> None:
        self._count(spans)
        self._span_frames.append(interpret(_completed(spans, SPANS)).with_columns(file=pl.lit(self.file, pl.Int32)))

    def add_value_frame(self, values: pl.DataFrame) -> None:
        self._count(values)
        sign = pl.col("decimal_sign").fill_null(self.decimal_sign)
        self._value_frames.append(_completed(values, VALUES).with_columns(sign))

    def _count(self, frame: pl.DataFrame) -> None:
        self._height += frame.height
        if self._height > MOST_ROWS:
            raise LimitError(f"The traces are over the limit of {MOST_ROWS:,} spans and scores. Import them in parts.")

    @property
    def is_batch_full(self) -> bool:
        return len(self._span_rows) + len(self.raw_rows) + len(self._value_rows) >= BATCH

    def flush(self) -> None:
        """Turn the rows gathered so far into frames."""
        if self._span_rows or not self._span_frames:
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
        spans = self._take(self._span_frames)
        if not self.releases:
            return spans
        of_trace = pl.col("trace").replace_strict(self.releases, default=None)
        return spans.with_columns(release=pl.coalesce("release", of_trace))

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
    present = set(frame.columns)
    absent = {name: pl.lit(None, dtype) for name, dtype in schema.items() if name not in present}
    return frame.with_columns(**absent).select(schema.names()).cast(schema)


def text(value: object) -> str | None:
    """Return a plain value as text, cut just past the longest that a ledger takes."""
    is_nan = value != value
    if value is None or value == "" or is_nan or isinstance(value, dict | list):
        return None
    return str(value)[: LONGEST_VALUE + 1]


def nanoseconds(moment: datetime | str | float | None) -> int | None:
    """Return a time that may be in ISO form, or a count from 1970 whose size shows its unit. With no zone it is UTC."""
    if not moment or moment != moment:
        return None
    if isinstance(moment, str) and moment.isdecimal():
        moment = int(moment)
    if isinstance(moment, int | float):
        unit = next((int(1000 * microseconds) for size, microseconds in EPOCH_UNITS if moment < size), 1)
        return round(moment * unit) or None
    written = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    since_epoch = written.replace(tzinfo=written.tzinfo or UTC) - EPOCH
    return since_epoch // timedelta(microseconds=1) * 1000
