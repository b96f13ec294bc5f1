"""OpenTelemetry's OTLP JSON, with its usual deviations: base64 ids, named enums and Tempo's older keys."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from chainrisk_bayes.ledger.traces.conventions import EMPTY_SLOTS, EVALUATION, RESPONSE, SLOTS
from chainrisk_bayes.ledger.traces.spans import Spans, text

ERROR_CODES = frozenset({2, "2", "STATUS_CODE_ERROR", "ERROR", "Error", "error"})


class _Message(msgspec.Struct, rename="camel", gc=False):
    """Only the fields declared here are ever built, which makes a line decode faster than by `json.loads`."""


class _Value(_Message):
    string_value: Any = None
    int_value: Any = None
    double_value: Any = None
    bool_value: Any = None


class _Attribute(_Message):
    key: str
    value: _Value | None = None


class _Record(_Message):
    """A span's event, a log record or a resource."""

    name: str | None = None
    event_name: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    attributes: list[_Attribute] | None = None

    def values(self) -> dict[str, Any]:
        return {attribute.key: _plain(attribute.value) for attribute in self.attributes or ()}


class _Status(_Message):
    code: int | str | None = None


class _Span(_Message):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    status: _Status | None = None
    attributes: list[_Attribute] | None = None
    events: list[_Record] | None = None


class _Scope(_Message):
    spans: list[_Span] | None = None
    log_records: list[_Record] | None = None


class _Resource(_Message):
    resource: _Record | None = None
    scope_spans: list[_Scope] | None = None
    instrumentation_library_spans: list[_Scope] | None = None
    scope_logs: list[_Scope] | None = None


class Request(_Message):
    resource_spans: list[_Resource] | None = None
    batches: list[_Resource] | None = None
    resource_logs: list[_Resource] | None = None

    @property
    def resources(self) -> list[_Resource]:
        return [*(self.resource_spans or ()), *(self.batches or ()), *(self.resource_logs or ())]


_LINES = msgspec.json.Decoder(Request, strict=False)  # Not strict, so that 64-bit numbers may come as text.


def read_line(line: str) -> Request | None:
    """Return a line that is one whole request, or else None."""
    try:
        request = _LINES.decode(line)
    except msgspec.DecodeError:
        return None
    return request if request.resources else None


def is_otlp(document: Mapping[str, Any] | Request) -> bool:
    return isinstance(document, Request) or not document.keys().isdisjoint(("resourceSpans", "batches", "resourceLogs"))


def read_otlp(document: Mapping[str, Any] | Request, spans: Spans) -> None:
    request = document if isinstance(document, Request) else msgspec.convert(document, Request, strict=False)
    for resource in request.resources:
        shared = resource.resource.values() if resource.resource else {}
        for scope in resource.scope_spans or resource.instrumentation_library_spans or resource.scope_logs or ():
            _read_spans(scope.spans or (), shared, spans)
            for record in scope.log_records or ():
                found = record.values()
                if EVALUATION in (record.event_name, found.get("event.name")):
                    add_evaluation(hexadecimal(record.trace_id, 32), hexadecimal(record.span_id, 16), found, spans)


def _read_spans(records: Sequence[_Span], shared: Mapping[str, Any], spans: Spans) -> None:
    # This loop is most of a large import, so its usual path makes no calls of its own.
    release, wanted, add = text(shared.get("service.version")), spans.wanted, spans.raw_rows.append
    inherited = [(name, shared[name]) for name in wanted if name in shared]
    for record in records:
        trace, span, parent = record.trace_id, record.span_id, record.parent_span_id
        if len(trace) != 32 or len(span) != 16 or (parent and len(parent) != 16):
            trace, span, parent = hexadecimal(trace, 32) or "", hexadecimal(span, 16) or "", hexadecimal(parent, 16)
        failed = record.status is not None and record.status.code in ERROR_CODES
        start, end = record.start_time_unix_nano, record.end_time_unix_nano
        row = [trace, span, parent, start, end, failed, release, record.name, *EMPTY_SLOTS]
        for attribute in record.attributes or ():
            key, value = attribute.key, attribute.value
            if key in SLOTS and value is not None:
                row[SLOTS[key]] = value.string_value or field_text(_plain(value))
            if key in wanted:
                spans.add_value(trace.lower(), span.lower(), key, _plain(value))
        add(tuple(row))  # The garbage collector stops following a tuple of plain values.
        if inherited or record.events:
            for name, found in inherited:
                spans.add_value(trace.lower(), span.lower(), name, found)
            for event in record.events or ():
                if event.name == EVALUATION:
                    add_evaluation(trace.lower(), span.lower(), event.values(), spans)


def field_text(value: Any) -> str | None:
    return None if value is None or value == "" else str(value)


def hexadecimal(identifier: Any, digits: int) -> str | None:
    if not identifier:
        return None
    if isinstance(identifier, int):
        return f"{identifier:0{digits}x}"
    if len(identifier) != digits:
        # Protobuf's own JSON writes bytes in base64, which for these lengths ends in padding.
        is_base64 = identifier.endswith("=")
        identifier = base64.b64decode(identifier, b"-_").hex() if is_base64 else identifier.removeprefix("0x")
    return identifier.lower() if identifier.strip("0") else None


def _plain(value: _Value | None) -> Any:
    forms = (value.string_value, value.double_value, value.int_value, value.bool_value) if value else ()
    return next((form for form in forms if form is not None), None)


def add_evaluation(trace: str | None, span: str | None, found: Mapping[str, Any], spans: Spans) -> None:
    if "error.type" in found:
        spans.tally["evaluations that failed, so gave no score"] += 1
        return
    value, label = found.get("gen_ai.evaluation.score.value"), found.get("gen_ai.evaluation.score.label")
    spans.add_value(trace, span, found.get("gen_ai.evaluation.name", "evaluation"), value, label, found.get(RESPONSE))
