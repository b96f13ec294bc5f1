"""What the OpenTelemetry Python SDK's console exporter prints, and any-agent's variant of it."""

from collections.abc import Mapping
from typing import Any

from chainrisk_bayes.ledger.traces.conventions import EMPTY_SLOTS, EVALUATION, SLOTS
from chainrisk_bayes.ledger.traces.otlp import ERROR_CODES, add_evaluation, field_text, hexadecimal
from chainrisk_bayes.ledger.traces.spans import Spans, nanoseconds, text


def is_console(document: Mapping[str, Any]) -> bool:
    is_span = isinstance(document.get("context"), dict) and "trace_id" in document["context"] and "status" in document
    return is_span or (isinstance(found := document.get("spans"), list) and all("context" in span for span in found))


def read_console(document: Mapping[str, Any], spans: Spans) -> None:
    for record in document.get("spans", [document]):
        trace, span = hexadecimal(record["context"]["trace_id"], 32), hexadecimal(record["context"]["span_id"], 16)
        parent = hexadecimal(record.get("parent_id") or (record.get("parent") or {}).get("span_id"), 16)
        shared = (record.get("resource") or {}).get("attributes") or {}
        found = {**shared, **(record.get("attributes") or {})}
        failed = (record.get("status") or {}).get("status_code") in ERROR_CODES
        times = nanoseconds(record.get("start_time")), nanoseconds(record.get("end_time"))
        release = text(shared.get("service.version"))
        row = [trace, span, parent, *times, failed, release, record.get("name"), *EMPTY_SLOTS]
        for key in filter(SLOTS.__contains__, found):
            row[SLOTS[key]] = field_text(found[key])
        spans.raw_rows.append(row)
        for name in found.keys() & spans.wanted:
            spans.add_value(trace, span, name, found[name])
        for event in record.get("events") or ():
            if event.get("name") == EVALUATION:
                add_evaluation(trace, span, event.get("attributes") or {}, spans)
