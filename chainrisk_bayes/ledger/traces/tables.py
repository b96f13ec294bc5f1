"""Any table of spans, such as a Phoenix or LangSmith data frame, and tables of labels."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed, suggest, together
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.mapping import Column, Meaning, Meanings, bind
from chainrisk_bayes.ledger.normal import normal_table
from chainrisk_bayes.ledger.spelling import Unreadable, fold, is_empty, labels, truth
from chainrisk_bayes.ledger.tables import ROW, TOTAL, VOID, SourceTable, filled_rows, key, reading
from chainrisk_bayes.ledger.traces.conventions import KINDS, NODE_IN_METADATA, STEP_IN_METADATA
from chainrisk_bayes.ledger.traces.spans import FLAT, LONGEST_VALUE, Spans

# Each field with the headers that it has in Phoenix, LangSmith, Langfuse and plain tables, the likeliest first.
HEADERS = {
    "trace": ("trace", "context.trace_id", "trace_id", "traceid", "run"),
    "span": ("span", "context.span_id", "span_id", "spanid", "id"),
    "parent": ("parent", "parent_id", "parent_span_id", "parentspanid", "parent_run_id", "parentobservationid"),
    "name": ("name", "span_name"),
    "kind": ("kind", "span_kind", "attributes.openinference.span.kind", "run_type", "type"),
    "start": ("start", "start_time", "starttime", "time", "timestamp"),
    "end": ("end", "end_time", "endtime"),
    "duration": ("duration",),
    "order": ("order",),
    "error": ("error",),
    "status": ("status", "status_code", "level"),
    "node": (
        "node",
        "attributes.graph.node.id",
        *(f"{p}metadata.langgraph_node" for p in ("", "attributes.", "extra.")),
    ),
    "step": tuple(f"{prefix}metadata.langgraph_step" for prefix in ("", "attributes.", "extra.")),
    "metadata": ("metadata", "attributes.metadata", "extra"),
    "model": ("model", "attributes.llm.model_name", "attributes.gen_ai.request.model", "extra.metadata.ls_model_name"),
    "version": ("version",),
}
KNOWN_HEADERS = frozenset(header for headers in HEADERS.values() for header in headers)
FAILED = frozenset({"error", "status_code_error", "failed", "failure", "fail"})
CLEAN = frozenset({"ok", "unset", "success", "default", "debug", "warning", "pending", "interrupted", "completed"})
LABEL_KEYS = {
    "trace": (*HEADERS["trace"],),
    "span": ("span", "context.span_id", "span_id", "observationid", "run_id"),
}
SCORE_NAMES, SCORE_VALUES = ("annotation_name", "key", "name"), ("result.score", "score", "value")
SCORE_LABELS = ("result.label", "label", "stringvalue", "value")


def check_fields(meanings: Meanings) -> None:
    fields = {**dict.fromkeys(HEADERS), "run": None}
    names = [(header, meaning.name) for header, found in meanings.items() for meaning in found]
    if problems := [
        f"{h!r} is mapped to {n!r}, which no span has. {suggest(n, fields)}" for h, n in names if n not in fields
    ]:
        raise LedgerError(together(problems, "`columns`"))


def flat(record: Mapping[str, Any], kept: Collection[str], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    """Yield those of a JSON record's fields whose dotted, folded names are in `kept`."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from flat(value, kept, f"{prefix}{name}.") if prefix.count(".") < 3 else ()
        elif f"{prefix}{name}".casefold() in kept:
            yield f"{prefix}{name}", None if value is None else str(value)[:10_000]


def _fields(table: SourceTable, meanings: Meanings, known: Mapping[str, tuple[str, ...]]) -> dict[str, Column]:
    columns = bind([table], meanings)[0]
    plain = {fold(column.header).replace(" ", "_"): column for column in columns if not column.mapped}
    found = {
        field: plain[header] for field, headers in known.items() for header in reversed(headers) if header in plain
    }
    return found | {"trace" if column.name == "run" else column.name: column for column in columns if column.mapped}


def is_span_table(table: SourceTable, meanings: Meanings) -> bool:
    return bool(meanings) or {"trace", "name"} <= _fields(table, {}, HEADERS).keys()


def _rows(table: SourceTable, keys: Collection[str]) -> Decoder:
    if not isinstance(table.frame, pl.LazyFrame):
        raise LedgerError(f"{table.name} must be collected, as a pandas or polars frame, to be imported.")
    with reading(table.name, table.advice):
        schema = table.frame.collect_schema()
        if nested := [table.headers[int(name[1:])] for name in keys if schema[name].is_nested()]:
            raise LedgerError(f"{table.name}: column {nested[0]!r} holds lists, not single values.")
        frame = table.frame.select(*({ROW, VOID, TOTAL} & set(schema)), *dict.fromkeys(keys))
        return Decoder(table, filled_rows(table, frame.collect(engine="streaming")))


def read_table(table: SourceTable, meanings: Meanings, spans: Spans) -> None:
    fields = _fields(table, meanings, HEADERS)
    if "name" not in fields and "node" in fields:
        fields["name"] = fields["node"]
    if absent := [field for field in ("trace", "name") if field not in fields]:
        raise LedgerError(
            f"{table.name}: a table of spans needs a column for {' and one for '.join(absent)}. Map its headers "
            f"({listed(table.headers)}) in `columns` to {listed(HEADERS, 20)}."
        )
    wanted = {
        name: key(position)
        for position, header in enumerate(table.headers)
        for name in spans.wanted
        if fold(name) in (fold(header), fold(header).removeprefix("attributes."))
    }
    decoder = _rows(table, [*(column.key for column in fields.values()), *wanted.values()])
    words = ("trace", "span", "parent", "name", "node", "step", "model", "version")
    cells = {field: decoder.labels(fields[field]) for field in words if field in fields}
    for field in ("trace", "name"):
        if cells[field].has_nulls():
            decoder.complain(fields[field], cells[field].is_null(), "", f"is empty, but each span needs its {field}.")
    if "kind" in fields:
        cells["kind"] = decoder.decode(fields["kind"], lambda text: KINDS.get(fold(text)), pl.String)
    if "metadata" in fields and "node" not in fields:
        metadata = decoder.rows[fields["metadata"].key].cast(pl.String)
        cells |= {"node": metadata.str.extract(NODE_IN_METADATA), "step": metadata.str.extract(STEP_IN_METADATA)}
    cells |= {"error": _errors(decoder, fields), **_times(decoder, fields)}
    decoder.finish()
    frame = pl.DataFrame(cells)
    own_ids = pl.format("{}:{}", pl.lit(spans.file), decoder.rows[ROW])
    frame = frame.with_columns(span=pl.coalesce("span", own_ids) if "span" in cells else own_ids)
    if "model" in cells:
        frame = frame.with_columns(version=pl.coalesce("version", "model") if "version" in cells else "model")
    for name, column in wanted.items():
        values = frame.select("trace", "span", name=pl.lit(name), value=_short(decoder.rows[column]))
        spans.add_frames(values=values.drop_nulls("value"))
    if "order" in fields:
        frame = frame[
            decoder.whole_numbers(fields["order"]).to_frame("order").with_row_index().sort("order", "index")["index"]
        ]
        decoder.finish()
    if "parent" not in cells:  # Every row is a step, of a run that has no span of its own.
        frame = frame.with_columns(parent=pl.lit(FLAT))
    spans.add_frames(frame)


def _short(cells: pl.Series) -> pl.Series:
    return labels(cells).str.slice(0, LONGEST_VALUE + 1)


def _status(text: str | None) -> bool:
    word = fold(text).removeprefix("status_code_").removeprefix("statuscode.")
    if word in FAILED:
        return True
    if word not in CLEAN and not is_empty(text):
        raise Unreadable("is no known status. Say in `columns` what it means: {HEADER: {status: {CELL: ok or error}}}.")
    return False


def _errors(decoder: Decoder, fields: Mapping[str, Column]) -> pl.Series:
    """Return whether each span failed, or null where the table does not say."""
    found = []
    if "error" in fields:
        words = decoder.labels(fields["error"]).str.to_lowercase()
        flags = {word: truth(word) for word in words.drop_nulls().unique().head(100)}
        if flags and None not in flags.values():
            found.append(words.replace_strict(flags, default=None, return_dtype=pl.Boolean))
        else:  # The text of each error, and nothing for a clean span.
            found.append(words.is_not_null() & ~words.is_in(["0", "no", "false", *CLEAN]).fill_null(False))
    if "status" in fields:
        found.append(decoder.decode(fields["status"], _status, pl.Boolean))
    if not found:
        return pl.repeat(None, decoder.rows.height, dtype=pl.Boolean, eager=True)
    return found[0] if len(found) == 1 else found[0].fill_null(False) | found[1]


def _times(decoder: Decoder, fields: Mapping[str, Column]) -> dict[str, pl.Series]:
    found = {n: decoder.times(fields[n]).dt.epoch("us") * 1000 for n in ("start", "end") if n in fields}
    if "start" in found and "end" not in found:
        found["end"] = found["start"]
        if "duration" in fields:
            column = Column(fields["duration"].key, fields["duration"].header, Meaning("duration"))
            seconds = normal_table(decoder.table, [column], None)["duration"]
            found["end"] = found["start"] + (seconds.fill_null(0) * 1e9).round().cast(pl.Int64)
    return found


def read_labels(table: SourceTable, meanings: Meanings, spans: Spans) -> None:
    """Take a table with a column for each score, or with a row for each, as Phoenix and LangSmith give them."""
    present = {fold(header) for header in table.headers}
    keys = {
        h: found
        for h, found in meanings.items()
        if fold(h) in present and found and found[0].name in (*LABEL_KEYS, "run")
    }
    plain = _fields(table, {}, {"name": SCORE_NAMES, "value": SCORE_VALUES, "label": SCORE_LABELS})
    fields = _fields(table, keys, LABEL_KEYS)
    if not fields:
        known = listed(header for headers in LABEL_KEYS.values() for header in headers)
        raise LedgerError(f"{table.name}: labels need a column that names their run or span. Call it one of {known}.")
    wanted = {fold(name): name for name in (*spans.wanted, "outcome", "case")}
    wide = {wanted[fold(header)]: key(n) for n, header in enumerate(table.headers) if fold(header) in wanted}
    long = plain if "name" in plain and len(plain) > 1 else {}
    decoder = _rows(table, [*(column.key for column in (*fields.values(), *long.values())), *wide.values()])
    owners = pl.DataFrame({field: decoder.labels(column) for field, column in fields.items()})
    if (lost := owners.select(pl.all_horizontal(pl.all().is_null())).to_series()).any():
        decoder.complain(next(iter(fields.values())), lost, "", "is empty, but each label needs its run.")
    decoder.finish()
    for name, column in wide.items():
        spans.add_frames(values=owners.with_columns(name=pl.lit(name), value=_short(decoder.rows[column])))
    if long:
        spans.add_frames(values=owners.with_columns(**{f: _short(decoder.rows[c.key]) for f, c in long.items()}))
    else:
        taken = {column.header for column in fields.values()}
        others = [header for header in table.headers if header and header not in taken and fold(header) not in wanted]
        for header in others:  # Their names alone, so that a misspelt rule can be told what there is.
            spans.add_value(None, None, header, None)
