"""Langfuse: a trace's download, pages of its API, and exports with a trace, observation or score on each line."""

import json
import re

from chainrisk_bayes.ledger.traces.conventions import KINDS, NODE_IN_METADATA, STEP_IN_METADATA
from chainrisk_bayes.ledger.traces.spans import JsonObject, Spans, nanoseconds, text


def is_langfuse(document: JsonObject) -> bool:
    if isinstance(document.get("data"), list):
        return "meta" in document or any(map(is_langfuse, _records(document, "data")))
    is_observation_or_score = "traceId" in document and ("startTime" in document or "dataType" in document)
    is_trace = "observations" in document or ("projectId" in document and "timestamp" in document)
    return is_observation_or_score or is_trace


def read_langfuse(document: JsonObject, spans: Spans) -> None:
    if "data" in document:
        for record in document["data"]:
            read_langfuse(record, spans)
    elif "startTime" in document:
        _read_observation(document, None, spans)
    elif "dataType" in document:
        _read_score(document, spans)
    else:
        _read_trace(document, spans)


def _read_trace(document: JsonObject, spans: Spans) -> None:
    """Read a trace, or a download that has one under ``trace`` and its observations inside it or beside it."""
    trace = document.get("trace") or document
    if "id" in trace:
        _read_wanted(trace, str(trace["id"]), None, spans)
    release = text(trace.get("release") or trace.get("version"))
    holders = [trace] if trace is document else [trace, document]
    for holder in holders:
        for record in _records(holder, "observations"):
            _read_observation(record, release, spans)
        for record in _records(holder, "scores"):
            _read_score(record, spans)


def _records(holder: JsonObject, key: str) -> list[JsonObject]:
    """Return the records in a list. A list of traces holds only the ids of their observations and scores."""
    return [record for record in holder.get(key) or () if isinstance(record, dict)]


def _read_observation(record: JsonObject, release: str | None, spans: Spans) -> None:
    trace = str(record["traceId"])
    span = str(record["id"])
    kind = str(record.get("type")).lower()
    start = nanoseconds(record["startTime"])
    model = text(record.get("model") or record.get("providedModelName"))
    node, step = _graph_place(record.get("metadata") or {})
    spans.add_span(
        trace=trace,
        span=span,
        parent=text(record.get("parentObservationId")),
        start=start,
        end=start if kind == "event" else nanoseconds(record.get("endTime")),
        error=record.get("level") == "ERROR",
        release=release,
        name=str(record.get("name") or kind),
        kind=KINDS.get(kind),
        node=node,
        step=step,
        model=model,
        version=text(record.get("version")) or model,
    )
    _read_wanted(record, trace, span, spans)


def _graph_place(metadata: object) -> tuple[str | None, str | None]:
    """Return the LangGraph node and step that metadata names."""
    if isinstance(metadata, dict):
        return text(metadata.get("langgraph_node")), text(metadata.get("langgraph_step"))
    return _extract(NODE_IN_METADATA, metadata), _extract(STEP_IN_METADATA, metadata)


def _extract(pattern: str, metadata: object) -> str | None:
    match = re.search(pattern, str(metadata))
    return match[1] if match else None


def _read_score(record: JsonObject, spans: Spans) -> None:
    trace = text(record.get("traceId"))
    span = text(record.get("observationId"))
    spans.add_value(trace, span, record["name"], record.get("value"), label=record.get("stringValue"))


def _read_wanted(record: JsonObject, trace: str, span: str | None, spans: Spans) -> None:
    """Take the wanted attributes from a record's own fields, or else from its metadata."""
    if not spans.wanted:
        return
    metadata = record.get("metadata")
    if isinstance(metadata, str) and metadata.startswith("{"):
        metadata = json.loads(metadata)
    if isinstance(metadata, dict):
        record = {**metadata, **record}
    spans.add_wanted(trace, span, record)
