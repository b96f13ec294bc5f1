"""Langfuse: a trace's download, pages of its API, and exports with a trace, observation or score on each line."""

import json
import re
from collections.abc import Mapping
from typing import Any

from chainrisk_bayes.ledger.traces.conventions import KINDS, NODE_IN_METADATA, STEP_IN_METADATA
from chainrisk_bayes.ledger.traces.spans import Spans, nanoseconds, text


def is_langfuse(document: Mapping[str, Any]) -> bool:
    if isinstance(document.get("data"), list):
        return "meta" in document or any(isinstance(row, dict) and is_langfuse(row) for row in document["data"])
    is_record = "traceId" in document and ("startTime" in document or "dataType" in document)
    return is_record or "observations" in document or ("projectId" in document and "timestamp" in document)


def read_langfuse(document: Mapping[str, Any], spans: Spans) -> None:
    if "data" in document:
        for record in document["data"]:
            read_langfuse(record, spans)
    elif "startTime" in document:
        _observation(document, None, spans)
    elif "dataType" in document:
        _score(document, spans)
    else:
        trace = document.get("trace") or document
        if "id" in trace:
            _wanted(trace, str(trace["id"]), None, spans)
        for holder in (trace,) if trace is document else (trace, document):
            # A list of traces holds only the ids of their observations and scores.
            for record in holder.get("observations") or ():
                if isinstance(record, dict):
                    _observation(record, text(trace.get("release") or trace.get("version")), spans)
            for record in holder.get("scores") or ():
                if isinstance(record, dict):
                    _score(record, spans)


def _observation(record: Mapping[str, Any], release: str | None, spans: Spans) -> None:
    trace, span, kind = str(record["traceId"]), str(record["id"]), str(record.get("type")).lower()
    start = nanoseconds(record["startTime"])
    end = start if kind == "event" else nanoseconds(record.get("endTime"))
    model = text(record.get("model") or record.get("providedModelName"))
    name, version = str(record.get("name") or kind), text(record.get("version")) or model
    place = _graph_place(record.get("metadata") or {})
    parent, failed = text(record.get("parentObservationId")), record.get("level") == "ERROR"
    spans.rows.append((trace, span, parent, start, end, failed, release, name, KINDS.get(kind), *place, model, version))
    _wanted(record, trace, span, spans)


def _graph_place(metadata: Any) -> tuple[str | None, str | None]:
    """Return the LangGraph node and step that metadata names."""
    if isinstance(metadata, dict):
        return text(metadata.get("langgraph_node")), text(metadata.get("langgraph_step"))
    node, step = re.search(NODE_IN_METADATA, str(metadata)), re.search(STEP_IN_METADATA, str(metadata))
    return node[1] if node else None, step[1] if step else None


def _score(record: Mapping[str, Any], spans: Spans) -> None:
    trace, span = text(record.get("traceId")), text(record.get("observationId"))
    spans.add_value(trace, span, record["name"], record.get("value"), record.get("stringValue"))


def _wanted(record: Mapping[str, Any], trace: str, span: str | None, spans: Spans) -> None:
    if not spans.wanted:
        return
    metadata = record.get("metadata")
    if isinstance(metadata, str) and metadata.startswith("{"):
        metadata = json.loads(metadata)
    found = {**(metadata if isinstance(metadata, dict) else {}), **record}
    for name in spans.wanted & found.keys():
        spans.add_value(trace, span, name, found[name])
