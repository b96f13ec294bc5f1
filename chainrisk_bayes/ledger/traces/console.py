"""What the OpenTelemetry Python SDK's console exporter prints, and any-agent's variant of it."""

from chainrisk_bayes.ledger.traces.conventions import EVALUATION, MESSAGE_SLOT, SAMPLING_SLOT, SLOTS, slots_of
from chainrisk_bayes.ledger.traces.otlp import (
    FAILED,
    SPAN_DIGITS,
    TRACE_DIGITS,
    add_evaluation,
    exception_text,
    field_text,
    hexadecimal,
)
from chainrisk_bayes.ledger.traces.spans import JsonObject, Spans, nanoseconds, text


def is_console(document: JsonObject) -> bool:
    context = document.get("context")
    if isinstance(context, dict) and "trace_id" in context and isinstance(document.get("status"), dict):
        return True
    records = document.get("spans")
    return isinstance(records, list) and all("context" in record for record in records)


def read_console(document: JsonObject, spans: Spans) -> None:
    for record in document.get("spans", [document]):
        _read_span(record, spans)


def _read_span(record: JsonObject, spans: Spans) -> None:
    trace = hexadecimal(record["context"]["trace_id"], TRACE_DIGITS)
    span = hexadecimal(record["context"]["span_id"], SPAN_DIGITS)
    parent = hexadecimal(record.get("parent_id") or _part(record, "parent").get("span_id"), SPAN_DIGITS)
    shared = _part(_part(record, "resource"), "attributes")
    attributes = {**shared, **_part(record, "attributes")}
    status = _part(record, "status")
    failed = FAILED.get(status.get("status_code", status.get("code")))
    start = nanoseconds(record.get("start_time"))
    end = nanoseconds(record.get("end_time"))
    slots = slots_of({key: field_text(value) for key, value in attributes.items() if key in SLOTS})

    row = [trace, span, parent, start, end, failed, record.get("name"), *slots]
    row[MESSAGE_SLOT] = row[MESSAGE_SLOT] or text(status.get("description"))
    row[SAMPLING_SLOT] = row[SAMPLING_SLOT] or text(record["context"].get("trace_state"))
    spans.raw_rows.append(row)
    spans.add_wanted(trace, span, attributes)
    for event in record.get("events") or ():
        if event.get("name") == EVALUATION:
            add_evaluation(trace, span, _part(event, "attributes"), spans)
        elif event.get("name") == "exception":
            row[MESSAGE_SLOT] = exception_text(_part(event, "attributes"))


def _part(record: JsonObject, key: str) -> JsonObject:
    """Return an object inside a record, which may be absent or null."""
    return record.get(key) or {}
