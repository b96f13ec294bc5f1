"""Any table of spans, such as a Phoenix or LangSmith data frame."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed, suggest, together
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.mapping import Column, Meaning, Meanings, bind
from chainrisk_bayes.ledger.measures import conversion_to_seconds
from chainrisk_bayes.ledger.normal import normal_table
from chainrisk_bayes.ledger.spelling import Unreadable, fold, is_empty, labels, truth
from chainrisk_bayes.ledger.tables import ROW, TOTAL, VOID, SourceTable, filled_rows, key, reading
from chainrisk_bayes.ledger.traces import langfuse
from chainrisk_bayes.ledger.traces.conventions import FIELDS, IN_METADATA, KINDS, METADATA_KEYS, SHARED_FIELDS
from chainrisk_bayes.ledger.traces.otlp import FAILED as STATUS_CODES
from chainrisk_bayes.ledger.traces.spans import FLAT, LONGEST_VALUE, OUTCOME, JsonObject, Spans

METADATA = ("metadata", "attributes.metadata", "extra.metadata")
OPENTELEMETRY_STATUS = ("status_code", "status.code", "statuscode", "status.status_code")
# Each field with the headers that it has in Phoenix, LangSmith, Langfuse and plain tables, the likeliest first.
HEADERS = {
    "trace": ("trace", "context.trace_id", "trace_id", "traceid", "run"),
    "span": ("span", "context.span_id", "span_id", "spanid", "id"),
    "parent": (
        "parent",
        "parent_id",
        "parent_span_id",
        "parentspanid",
        "parentid",
        "parent_run_id",
        "parentobservationid",
        "parent_observation_id",
    ),
    "name": ("name", "span_name", "spanname"),
    "kind": ("kind", "span_kind", "attributes.openinference.span.kind", "run_type", "type"),
    "start": ("start", "start_time", "starttime", "start_time_unix_nano", "starttimeunixnano", "time", "timestamp"),
    "end": ("end", "end_time", "endtime", "end_time_unix_nano", "endtimeunixnano"),
    "duration": ("duration",),
    "order": ("order",),
    "error": ("error",),
    "status": ("status", *OPENTELEMETRY_STATUS, "level"),
    "node": ("node", "attributes.graph.node.id", *(f"{metadata}.langgraph_node" for metadata in METADATA)),
    "step": tuple(f"{metadata}.langgraph_step" for metadata in METADATA),
    "metadata": ("metadata", "attributes.metadata", "extra"),
    "model": (
        "model",
        "extra.metadata.ls_model_name",
        "providedmodelname",
        "provided_model_name",
    ),
    "version": ("version",),
}
# The attributes that are read from a column of their own, each with the field whose empty cells it fills.
ATTRIBUTES = {
    attribute: field
    for attribute, field in FIELDS.items()
    if field in ("model", "served", "operation", "error type", "plumbing") or attribute in SHARED_FIELDS
}
# The headers of the fields that only tracers write.
TRACERS_HEADERS = {
    **{field: tuple(f"{metadata}.{METADATA_KEYS[field]}" for metadata in METADATA) for field in ("thread", "judged")},
    "release": ("release",),
    "environment": ("environment",),
    "message": ("status_message", "statusmessage", "status.message"),
    "trace state": ("trace_state", "tracestate", "context.trace_state"),
    **{attribute: (fold(f"attributes.{attribute}"), fold(attribute)) for attribute in ATTRIBUTES},
}
KNOWN_HEADERS = frozenset[str]().union(*HEADERS.values(), *TRACERS_HEADERS.values())
# Each field with one that stands in for it, in the order in which they are tried.
FALLBACKS = (
    ("message", "error type"),
    ("sampling", "trace state"),
    ("model", "served"),
    ("version", "served"),
    ("version", "model"),
)
NAMED_ELSEWHERE = {
    **dict.fromkeys(("case", "task"), "the option `case`"),
    **dict.fromkeys(("score", "label", "correct", OUTCOME), "the rule `correct`, as in 'HEADER >= 0.5'"),
}
NEEDED_FIELDS = ("trace", "name")
TEXT_FIELDS = ("trace", "span", "parent", "name", "node", "step", "model", "version", *TRACERS_HEADERS)
FAILED = frozenset({"error", "status_code_error", "failed", "failure", "fail"})
CLEAN = frozenset({"ok", "unset", "success", "default", "debug", "warning", "pending", "interrupted", "completed"})
CLICKHOUSE_HEADERS = {"TraceId", "SpanName", "Duration"}  # OpenTelemetry's table there has durations in nanoseconds.
DEEPEST_FIELD = 3  # The most dots in a name that is read.
LONGEST_FIELD = 10_000

type Fields = Mapping[str, Column]


def check_fields(meanings: Meanings) -> None:
    """Refuse a `columns` mapping to anything but the fields of a span."""
    fields = [*HEADERS, "run", "release"]
    problems = []
    for header, its_meanings in meanings.items():
        for name in (meaning.name for meaning in its_meanings):
            if name in NAMED_ELSEWHERE:
                problems.append(f"{header!r} needs no mapping. Name it in {NAMED_ELSEWHERE[name]}.")
            elif name not in fields:
                problems.append(f"{header!r} is mapped to {name!r}, which no span has. {suggest(name, fields)}")
    if problems:
        raise LedgerError(together(problems, "`columns`"))


def flat_fields(record: JsonObject, kept: Collection[str], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    """Yield those of a JSON record's fields whose dotted, folded names are in `kept`."""
    for name, value in record.items():
        header = f"{prefix}{name}"
        if isinstance(value, dict):
            if prefix.count(".") < DEEPEST_FIELD:
                yield from flat_fields(value, kept, f"{header}.")
        elif header.casefold() in kept:
            yield header, None if value is None else str(value)[:LONGEST_FIELD]


def find_fields(table: SourceTable, meanings: Meanings, known: Mapping[str, tuple[str, ...]]) -> dict[str, Column]:
    """Return each field's column: the one that is mapped to it, or else the likeliest of its `known` headers."""
    [columns] = bind([table], meanings)
    unmapped = {fold(column.header).replace(" ", "_"): column for column in columns if not column.mapped}
    fields = {}
    for field, headers in known.items():
        present = [header for header in headers if header in unmapped]
        if present:
            fields[field] = unmapped[present[0]]
    for column in columns:
        if column.mapped:
            field = "trace" if column.name == "run" else column.name
            fields[field] = column
    return fields


def decoder_of(table: SourceTable, keys: Collection[str]) -> Decoder:
    """Collect the columns `keys` of a table, for their cells to be read."""
    if not isinstance(table.frame, pl.LazyFrame):
        raise LedgerError(f"{table.name} must be collected, as a pandas or polars frame, to be imported.")
    with reading(table.name, table.advice):
        schema = table.frame.collect_schema()
        for name in keys:
            if schema[name].is_nested():
                raise LedgerError(f"{table.name}: column {table.header_of(name)!r} holds lists, not single values.")
        marks = [name for name in (ROW, VOID, TOTAL) if name in schema]
        rows = table.frame.select(*marks, *dict.fromkeys(keys)).collect(engine="streaming")
        return Decoder(table, filled_rows(table, rows))


def short_text(cells: pl.Series) -> pl.Series:
    """Return cells as text, cut just past the longest that a ledger takes."""
    return labels(cells).str.slice(0, LONGEST_VALUE + 1)


def whole_ids(ids: pl.Series) -> pl.Series:
    """pandas writes a column of numbers as 7.0 once one is missing, as a root's parent is."""
    return ids.str.strip_suffix(".0") if ids.str.contains(r"^\d+\.0$").all() else ids


def is_langfuse_table(table: SourceTable, meanings: Meanings) -> bool:
    """Whether it holds Langfuse's traces or scores. Its observations are spans like any others."""
    is_mapped = any(header in meanings and fold(header) not in HEADERS["trace"] for header in table.headers)
    return not is_mapped and langfuse.is_trace_or_score([langfuse.key_of(header) for header in table.headers])


def read_langfuse_table(table: SourceTable, spans: Spans) -> None:
    used = langfuse.KEYS | spans.wanted
    names = [header if header in used else langfuse.key_of(header) for header in table.headers]
    keys = {name: key(position) for position, name in enumerate(names) if name in used}
    decoder = decoder_of(_with_lists_as_text(table, keys.values()), keys.values())
    cells = {}
    for header, column_key in keys.items():
        if header in ("timestamp", "updatedAt", "updated_at"):
            cells[header] = decoder.times(Column(column_key, header, Meaning("time"))).dt.epoch("us") * 1000
        elif header != "metadata" or spans.wanted:
            cells[header] = labels(decoder.rows[column_key])
    decoder.finish()
    for record in pl.DataFrame(cells).iter_rows(named=True):
        try:
            langfuse.read_langfuse(record, spans)
        except (ValueError, RecursionError):
            raise LedgerError(f"{table.name}: the metadata of {record['id']!r} is not valid JSON.") from None


def _with_lists_as_text(table: SourceTable, keys: Collection[str]) -> SourceTable:
    """Langfuse's tables have a list of values for each score. Return these as a CSV file has them."""
    if not isinstance(table.frame, pl.LazyFrame):
        return table
    schema = table.frame.collect_schema()
    lists = [name for name in keys if isinstance(dtype := schema[name], pl.List) and not dtype.inner.is_nested()]
    joined = {name: pl.format("[{}]", pl.col(name).cast(pl.List(pl.String)).list.join(", ")) for name in lists}
    return replace(table, frame=table.frame.with_columns(**joined))


def read_table(table: SourceTable, meanings: Meanings, spans: Spans) -> None:
    fields = _span_fields(table, meanings)
    spans.has_outcome_column |= OUTCOME in find_fields(table, meanings, {OUTCOME: (OUTCOME,)})
    spans.attribute_names.update(table.headers)
    attribute_keys = _attribute_keys(table, spans.wanted)
    field_keys = [column.key for column in fields.values()]
    decoder = decoder_of(_with_lists_as_text(table, attribute_keys.values()), [*field_keys, *attribute_keys.values()])
    frame = _span_frame(decoder, fields, spans.file)
    for name, column_key in attribute_keys.items():
        values = frame.select("trace", "span", name=pl.lit(name), value=short_text(decoder.rows[column_key]))
        spans.add_value_frame(values.drop_nulls("value"))
    if "order" in fields:
        order = decoder.whole_numbers(fields["order"])
        decoder.finish()
        frame = frame.with_columns(order=order).sort("order", maintain_order=True)
    spans.add_span_frame(frame)


def _span_fields(table: SourceTable, meanings: Meanings) -> Fields:
    fields = find_fields(table, meanings, HEADERS | TRACERS_HEADERS)
    if "node" in fields:
        fields.setdefault("name", fields["node"])
    absent = [field for field in NEEDED_FIELDS if field not in fields]
    if absent:
        raise LedgerError(
            f"{table.name}: a table of spans needs a column for {' and one for '.join(absent)}. Map its headers "
            f"({listed(table.headers)}) in `columns` to {listed(HEADERS, 20)}."
        )
    return fields


def _attribute_keys(table: SourceTable, wanted: Collection[str]) -> dict[str, str]:
    """Return the key of each wanted attribute's column. Phoenix puts ``attributes.`` before its name."""
    keys = {}
    for position, header in enumerate(map(fold, table.headers)):
        for name in wanted:
            if fold(name) in (header, header.removeprefix("attributes.")):
                keys[name] = key(position)
    return keys


def _span_frame(decoder: Decoder, fields: Fields, file: int) -> pl.DataFrame:
    cells = {field: decoder.labels(fields[field]) for field in TEXT_FIELDS if field in fields}
    cells |= {field: whole_ids(cells[field]) for field in ("trace", "span", "parent") if field in cells}
    for attribute, field in reversed(ATTRIBUTES.items()):
        if attribute in cells:
            _fill(cells, field, cells.pop(attribute))
    if "kind" in fields and "parent" in fields and "observation" in fold(fields["parent"].header):
        _fill(cells, "name", decoder.labels(fields["kind"]).str.to_lowercase())  # Langfuse asks for no name.
    for field in NEEDED_FIELDS:
        if cells[field].has_nulls():
            decoder.complain(fields[field], cells[field].is_null(), "", f"is empty, but each span needs its {field}.")
    if "kind" in fields:
        cells["kind"] = decoder.decode(fields["kind"], lambda text: KINDS.get(fold(text)), pl.String)
    if "metadata" in fields and not ("node" in fields and fields["node"].mapped):
        metadata = decoder.rows[fields["metadata"].key].cast(pl.String)
        for field, pattern in IN_METADATA.items():
            _fill(cells, field, metadata.str.extract(pattern))
    cells["error"] = _errors(decoder, fields, cells.get("error type"))
    cells |= _times(decoder, fields)
    decoder.finish()

    _fill(cells, "span", f"{file}:" + decoder.rows[ROW].cast(pl.String))
    if "error" in fields:
        _fill(cells, "message", decoder.labels(fields["error"]))
    _fill_from_attributes(cells)
    frame = pl.DataFrame(cells)
    if "parent" not in cells:  # Every row is a step, of a run that has no span of its own.
        frame = frame.with_columns(parent=pl.lit(FLAT))
    return frame


def _fill(cells: dict[str, pl.Series], field: str, default: pl.Series) -> None:
    cells[field] = cells[field].fill_null(default) if field in cells else default


def _fill_from_attributes(cells: dict[str, pl.Series]) -> None:
    if "operation" in cells:
        _fill(cells, "kind", cells["operation"].replace_strict(KINDS, default=None, return_dtype=pl.String))
    if "plumbing" in cells:
        _fill(cells, "kind", cells["plumbing"].set(cells["plumbing"].is_not_null(), "plumbing"))
    for field, other in FALLBACKS:
        if other in cells:
            _fill(cells, field, cells[other])


def _errors(decoder: Decoder, fields: Fields, types: pl.Series | None) -> pl.Series:
    """Return whether each span failed, or null where the table does not say. `types` are those of the errors."""
    errors = decoder.empty(pl.Boolean)
    if types is not None and "status" not in fields:
        errors = types.is_not_null()
    if "error" in fields:
        errors = _error_flags(decoder.labels(fields["error"]).str.to_lowercase())
    if "status" in fields:
        # Under any other header, 1 may as well be an exit code or a yes.
        is_coded = fold(fields["status"].header).replace(" ", "_") in OPENTELEMETRY_STATUS
        failed = decoder.decode(fields["status"], _is_error_code if is_coded else _is_error_status, pl.Boolean)
        if types is not None:
            failed = failed.fill_null(types.is_not_null())
        errors = errors.fill_null(False) | failed.fill_null(False)
    return errors


def _error_flags(words: pl.Series) -> pl.Series:
    """Read a column that has either yes and no, or else the text of each error and nothing for a clean span."""
    flags = {word: truth(word) for word in words.drop_nulls().unique().head(100)}
    if flags and None not in flags.values():
        return words.replace_strict(flags, default=None, return_dtype=pl.Boolean)
    return words.is_not_null() & ~words.is_in(["0", "no", "false", *CLEAN]).fill_null(False)


def _is_error_code(text: str | None) -> bool | None:
    code = fold(text)
    return STATUS_CODES.get(code) if code in ("0", "1", "2") else _is_error_status(text)


def _is_error_status(text: str | None) -> bool | None:
    """Return None for a status that is not set."""
    word = fold(text).removeprefix("status_code_").removeprefix("statuscode.")
    if word == "unset" or is_empty(text):
        return None
    if word not in FAILED | CLEAN:
        raise Unreadable("is no known status. Say in `columns` what it means: {HEADER: {status: {CELL: ok or error}}}.")
    return word in FAILED


def _times(decoder: Decoder, fields: Fields) -> dict[str, pl.Series]:
    """Return `start` and `end` in nanoseconds, as far as the table has them."""
    times = {}
    for field in ("start", "end"):
        if field in fields:
            times[field] = decoder.times(fields[field]).dt.epoch("us") * 1000
    if "start" in times and "end" not in times:
        times["end"] = times["start"]
        if "duration" in fields:
            if advice := conversion_to_seconds(fields["duration"].header):
                raise LedgerError(
                    f"{decoder.table.name}: `duration` is in seconds, and {fields['duration'].header!r} is in {advice} "
                    "and rename it, or leave it out of `columns`."
                )
            column = Column(fields["duration"].key, fields["duration"].header, Meaning("duration"))
            durations = normal_table(decoder.table, [column], None)["duration"]
            unit = 1 if CLICKHOUSE_HEADERS.issubset(decoder.table.headers) else 1e9
            times["end"] = times["start"] + (durations.fill_null(0) * unit).round().cast(pl.Int64)
    return times
