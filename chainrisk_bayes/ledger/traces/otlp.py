"""OpenTelemetry's OTLP JSON, with its usual deviations: base64 ids, named enums, other keys and envelopes."""

import base64
import re
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.traces.conventions import (
    EVALUATION,
    MESSAGE_SLOT,
    RESPONSE,
    SAMPLING_SLOT,
    SHARED_FIELDS,
    SLOTS,
    slots_of,
)
from chainrisk_bayes.ledger.traces.documents import ENVELOPES
from chainrisk_bayes.ledger.traces.spans import NAMES_TO_SUGGEST, JsonObject, Spans, text

# Whether a span failed, for each status but the unset one.
FAILED: dict[object, bool] = {
    **dict.fromkeys((2, "2", "STATUS_CODE_ERROR", "ERROR", "Error", "error"), True),
    **dict.fromkeys((1, "1", "STATUS_CODE_OK", "OK", "Ok", "ok"), False),
}
REQUEST_KEYS = ("resourceSpans", "batches", "resourceLogs")
PROTOBUF_KEYS = ("resource_spans", "resource_logs")  # As the messages' own definitions spell them.
SPAN_KEYS = re.compile(
    r"(trace|span|parent_?span)_?id|trace_?state|(start|end)_?time_?unix_?nano|dropped\w+"
    r"|name|kind|flags|status|attributes|events|links",
    re.IGNORECASE,
)
LONGEST_MESSAGE = 80
TRACE_DIGITS = 32
SPAN_DIGITS = 16


class _Message(msgspec.Struct, rename="camel", gc=False):
    """Only the fields declared here are ever built, which makes a line decode faster than by `json.loads`."""


class _Value(_Message):
    string_value: object = None
    int_value: object = None
    double_value: object = None
    bool_value: object = None


class _Attribute(_Message):
    key: str
    value: _Value | None = None


class _Record(_Message):
    """A span's event, a log record, a scope or a resource."""

    name: str | None = None
    event_name: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    attributes: list[_Attribute] | None = None

    def values(self) -> dict[str, object]:
        return {attribute.key: _plain(attribute.value) for attribute in self.attributes or ()}


class _Status(_Message):
    code: int | str | None = None
    message: str | None = None


class _Span(_Message):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    trace_state: str | None = None
    name: str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    status: _Status | None = None
    attributes: list[_Attribute] | None = None
    events: list[_Record] | None = None


class _Scope(_Message):
    scope: _Record | None = None
    spans: list[_Span] | None = None
    log_records: list[_Record] | None = None


class _Resource(_Message):
    resource: _Record | None = None
    scope_spans: list[_Scope] | None = None
    instrumentation_library_spans: list[_Scope] | None = None
    scope_logs: list[_Scope] | None = None

    @property
    def scopes(self) -> list[_Scope]:
        return self.scope_spans or self.instrumentation_library_spans or self.scope_logs or []


class Request(_Message):
    resource_spans: list[_Resource] | None = None
    batches: list[_Resource] | None = None
    resource_logs: list[_Resource] | None = None

    @property
    def resources(self) -> list[_Resource]:
        return [*(self.resource_spans or ()), *(self.batches or ()), *(self.resource_logs or ())]


_UNSET = _Status()
_LINES = msgspec.json.Decoder(Request, strict=False)  # Not strict, so that 64-bit numbers may come as text.


def read_line(line: str) -> Request | None:
    """Return a line that is one whole request, or else None."""
    try:
        request = _LINES.decode(line)
    except msgspec.DecodeError:
        return None
    return request if request.resources else None


def is_otlp(document: JsonObject) -> bool:
    return not _unwrapped(document).keys().isdisjoint((*REQUEST_KEYS, *PROTOBUF_KEYS)) or _is_span(document)


def _is_span(document: JsonObject) -> bool:
    """Phoenix's API gives spans with no request around them. A table's row has other keys, or plainer values."""
    if "start_time_unix_nano" not in document and "startTimeUnixNano" not in document:
        return False
    is_plain = isinstance(document.get("attributes"), dict) or isinstance(document.get("status"), str)
    return not is_plain and all(map(SPAN_KEYS.fullmatch, document))


def read_otlp(document: JsonObject, spans: Spans) -> None:
    if document.get("status") == "PARTIAL":
        raise LedgerError(
            "Tempo gave only a part of a trace, whose other steps would pass for skipped. Raise its "
            "`max_bytes_per_trace`, and fetch the trace again."
        )
    request: object = _unwrapped(document)
    if _is_span(document):
        request = {"resourceSpans": [{"scopeSpans": [{"spans": [_in_camel_case(document)]}]}]}
    elif not _unwrapped(document).keys().isdisjoint(PROTOBUF_KEYS):
        request = _in_camel_case(request)
    read_request(msgspec.convert(request, Request, strict=False), spans)


def _in_camel_case(value: object) -> object:
    if isinstance(value, dict):
        return {_camel_case(key): _in_camel_case(inner) for key, inner in value.items()}
    return [_in_camel_case(inner) for inner in value] if isinstance(value, list) else value


@lru_cache(maxsize=256)
def _camel_case(key: str) -> str:
    first, *others = key.split("_")
    return first + "".join(map(str.capitalize, others))


def _unwrapped(document: JsonObject) -> JsonObject:
    for key in ENVELOPES:
        if isinstance(inner := document.get(key), dict):
            return inner
    return document


def read_request(request: Request, spans: Spans) -> None:
    for resource in request.resources:
        shared = resource.resource.values() if resource.resource else {}
        for scope in resource.scopes:
            of_scope = scope.scope.values() if scope.scope else {}
            _read_spans(scope.spans or (), shared | of_scope, spans)
            for record in scope.log_records or ():
                _read_log_record(record, spans)


def _read_log_record(record: _Record, spans: Spans) -> None:
    attributes = record.values()
    if EVALUATION in (record.event_name, attributes.get("event.name")):
        trace = hexadecimal(record.trace_id, TRACE_DIGITS)
        span = hexadecimal(record.span_id, SPAN_DIGITS)
        add_evaluation(trace, span, attributes, spans)


def _read_spans(records: Sequence[_Span], shared: JsonObject, spans: Spans) -> None:
    """This loop is most of a large import, so its usual path makes no calls of its own."""
    slots = slots_of({key: text(shared[key]) for key in SHARED_FIELDS if key in shared})
    wanted = spans.wanted
    inherited = {name: shared[name] for name in wanted if name in shared}
    if len(spans.raw_rows) < NAMES_TO_SUGGEST:
        keys = (attribute.key for record in records[:NAMES_TO_SUGGEST] for attribute in record.attributes or ())
        spans.attribute_names.update(shared, keys)
    add_row = spans.raw_rows.append
    for record in records:
        trace = record.trace_id
        span = record.span_id
        parent = record.parent_span_id
        if len(trace) != TRACE_DIGITS or len(span) != SPAN_DIGITS or (parent and len(parent) != SPAN_DIGITS):
            trace, span, parent = _hexadecimal_ids(record)
        status = record.status or _UNSET
        failed = FAILED.get(status.code)
        start = record.start_time_unix_nano
        end = record.end_time_unix_nano
        row: list[object] = [trace, span, parent, start, end, failed, record.name, *slots]
        row[SAMPLING_SLOT] = row[SAMPLING_SLOT] or record.trace_state
        row[MESSAGE_SLOT] = status.message and status.message[:LONGEST_MESSAGE]
        for attribute in record.attributes or ():
            key = attribute.key
            if key in SLOTS and attribute.value is not None:
                row[SLOTS[key]] = attribute.value.string_value or field_text(_plain(attribute.value))
            if key in wanted:
                spans.add_value(trace.lower(), span.lower(), key, _plain(attribute.value))
        if inherited:
            spans.add_wanted(trace.lower(), span.lower(), inherited)
        if record.events:
            exception = _read_events(trace.lower(), span.lower(), record.events, spans)
            row[MESSAGE_SLOT] = exception or row[MESSAGE_SLOT]
        add_row(tuple(row))  # The garbage collector stops following a tuple of plain values.


def _read_events(trace: str, span: str, events: Sequence[_Record], spans: Spans) -> str | None:
    """Add the evaluations, and return the last exception."""
    exception = None
    for event in events:
        if event.name == EVALUATION:
            add_evaluation(trace, span, event.values(), spans)
        elif event.name == "exception":
            exception = exception_text(event.values())
    return exception


def exception_text(attributes: JsonObject) -> str | None:
    """Return an exception's class or, where a tracer has wrapped it in a plain one, the start of its text."""
    named = text(attributes.get("exception.type"))
    return text(attributes.get("exception.message")) if named in (None, "Exception") else named


def _hexadecimal_ids(record: _Span) -> tuple[str, str, str | None]:
    trace = hexadecimal(record.trace_id, TRACE_DIGITS) or ""
    span = hexadecimal(record.span_id, SPAN_DIGITS) or ""
    return trace, span, hexadecimal(record.parent_span_id, SPAN_DIGITS)


def hexadecimal(identifier: str | int | None, digits: int) -> str | None:
    """Return an id in lower-case hexadecimal, or None if it is absent or all zeros."""
    if not identifier:
        return None
    if isinstance(identifier, int):
        return f"{identifier:0{digits}x}"
    if len(identifier) != digits:
        # Protobuf's own JSON writes bytes in base64, which for these lengths ends in padding.
        is_base64 = identifier.endswith("=")
        identifier = base64.b64decode(identifier, b"-_").hex() if is_base64 else identifier.removeprefix("0x")
    return identifier.lower() if identifier.strip("0") else None


def field_text(value: object) -> str | None:
    return None if value is None or value == "" else str(value)


def _plain(value: _Value | None) -> object:
    if value is not None:
        for form in (value.string_value, value.double_value, value.int_value, value.bool_value):
            if form is not None:
                return form
    return None


def add_evaluation(trace: str | None, span: str | None, attributes: JsonObject, spans: Spans) -> None:
    if "error.type" in attributes:
        spans.tally["evaluations that failed, so gave no score"] += 1
        return
    spans.add_value(
        trace,
        span,
        name=attributes.get("gen_ai.evaluation.name", "evaluation"),
        value=attributes.get("gen_ai.evaluation.score.value"),
        label=attributes.get("gen_ai.evaluation.score.label"),
        response=attributes.get(RESPONSE),
    )
