"""OpenTelemetry: OTLP JSON with its usual deviations, and what the Python SDK's console exporter prints."""

import base64
from collections.abc import Mapping
from typing import Any

from chainrisk_bayes.ledger.traces.conventions import EVALUATION, FIELDS, describe
from chainrisk_bayes.ledger.traces.spans import RESPONSE, Spans, nanoseconds, text

ERROR_CODES = (2, "2", "STATUS_CODE_ERROR", "ERROR", "Error", "error")


def is_otlp(document: Mapping[str, Any]) -> bool:
    return "resourceSpans" in document or "batches" in document or "resourceLogs" in document


def read_otlp(document: Mapping[str, Any], spans: Spans) -> None:
    for resource in document.get("resourceSpans") or document.get("batches") or ():
        shared = _attributes(resource.get("resource") or {})
        for scope in resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans") or ():
            _read_spans(scope.get("spans") or (), shared, spans)
    for resource in document.get("resourceLogs") or ():
        for scope in resource.get("scopeLogs") or ():
            for record in scope.get("logRecords") or ():
                found = _attributes(record)
                if EVALUATION in (record.get("eventName"), found.get("event.name")):
                    _evaluation(_hex(record.get("traceId"), 32), _hex(record.get("spanId"), 16), found, spans)


def _read_spans(records: Any, shared: Mapping[str, Any], spans: Spans) -> None:
    # This loop is most of a large import, so it decodes only the attributes that it uses.
    release, wanted, add = text(shared.get("service.version")), spans.wanted, spans.rows.append
    inherited = [(name, shared[name]) for name in wanted if name in shared]
    for record in records:
        trace, span = _hex(record["traceId"], 32), _hex(record["spanId"], 16)
        fields = {}
        for attribute in record.get("attributes") or ():
            key = attribute["key"]
            if key in FIELDS:
                value = attribute.get("value") or {}
                fields[FIELDS[key]] = value.get("stringValue") or _plain(value)
            if key in wanted:
                spans.add_value(trace, span, key, _plain(attribute.get("value")))
        status = record.get("status")
        failed = (bool(status) and status.get("code") in ERROR_CODES) or "error" in fields
        start, end = int(record.get("startTimeUnixNano") or 0) or None, int(record.get("endTimeUnixNano") or 0) or None
        parent = _hex(record.get("parentSpanId"), 16)
        add((trace, span, parent, start, end, failed, release, *describe(record.get("name", ""), fields)))
        if wanted and "response" in fields:
            spans.add_value(trace, span, RESPONSE, fields["response"])
        for name, value in inherited:
            spans.add_value(trace, span, name, value)
        for event in record.get("events") or ():
            if event.get("name") == EVALUATION:
                _evaluation(trace, span, _attributes(event), spans)


def _hex(identifier: Any, digits: int) -> str | None:
    if not identifier:
        return None
    if isinstance(identifier, int):
        return f"{identifier:0{digits}x}"
    if len(identifier) != digits:
        # Protobuf's own JSON writes bytes in base64, which for these lengths ends in padding.
        is_base64 = identifier.endswith("=")
        identifier = base64.b64decode(identifier, b"-_").hex() if is_base64 else identifier.removeprefix("0x")
    return identifier.lower() if identifier.strip("0") else None


def _plain(value: Mapping[str, Any] | None) -> Any:
    for form, inner in (value or {}).items():
        if form == "kvlistValue":
            return {entry["key"]: _plain(entry.get("value")) for entry in inner.get("values") or ()}
        return None if form in ("arrayValue", "bytesValue") else inner
    return None


def _attributes(holder: Mapping[str, Any]) -> dict[str, Any]:
    return {entry["key"]: _plain(entry.get("value")) for entry in holder.get("attributes") or ()}


def _evaluation(trace: str | None, span: str | None, found: Mapping[str, Any], spans: Spans) -> None:
    if "error.type" in found:
        spans.tally["evaluations that failed, so gave no score"] += 1
        return
    value, label = found.get("gen_ai.evaluation.score.value"), found.get("gen_ai.evaluation.score.label")
    spans.add_value(trace, span, found.get("gen_ai.evaluation.name", "evaluation"), value, label, found.get(RESPONSE))


def is_console(document: Mapping[str, Any]) -> bool:
    is_span = isinstance(document.get("context"), dict) and "trace_id" in document["context"] and "status" in document
    return is_span or (isinstance(found := document.get("spans"), list) and all("context" in span for span in found))


def read_console(document: Mapping[str, Any], spans: Spans) -> None:
    for record in document.get("spans", [document]):
        trace, span = _hex(record["context"]["trace_id"], 32), _hex(record["context"]["span_id"], 16)
        parent = _hex(record.get("parent_id") or (record.get("parent") or {}).get("span_id"), 16)
        shared = (record.get("resource") or {}).get("attributes") or {}
        found = {**shared, **(record.get("attributes") or {})}
        fields = {FIELDS[key]: value for key, value in found.items() if key in FIELDS}
        failed = (record.get("status") or {}).get("status_code") in ERROR_CODES or "error" in fields
        times = nanoseconds(record.get("start_time")), nanoseconds(record.get("end_time"))
        release = text(shared.get("service.version"))
        spans.rows.append((trace, span, parent, *times, failed, release, *describe(record.get("name", ""), fields)))
        for name in found.keys() & (spans.wanted | {RESPONSE}):
            spans.add_value(trace, span, name, found[name])
        for event in record.get("events") or ():
            if event.get("name") == EVALUATION:
                _evaluation(trace, span, event.get("attributes") or {}, spans)
