"""Langfuse: traces, observations and scores, from a download, the API, a table or the storage export."""

import json
import re
from collections.abc import Collection

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.traces.conventions import IN_METADATA, KINDS, METADATA_KEYS
from chainrisk_bayes.ledger.traces.spans import JsonObject, Spans, nanoseconds, text

# The storage export's names, with the API's.
API_NAMES = {
    "trace_id": "traceId",
    "project_id": "projectId",
    "observation_id": "observationId",
    "parent_observation_id": "parentObservationId",
    "start_time": "startTime",
    "end_time": "endTime",
    "updated_at": "updatedAt",
    "status_message": "statusMessage",
    "provided_model_name": "providedModelName",
    "data_type": "dataType",
    "string_value": "stringValue",
    "config_id": "configId",
}
# All that is read of a trace or a score.
KEYS = frozenset(
    {*API_NAMES, *API_NAMES.values(), "id", "timestamp", "name", "value", "release", "version", "metadata"}
)
# A record with one of these says its error in a way that Langfuse does not.
OTHERS_KEYS = ("spanId", "error", "status", "statusCode")
NOTICE_FILE = "DEPRECATION_NOTICE.txt"  # Lies in the folder of an older storage export.
_BY_LETTERS = {key.lower(): key for key in KEYS}


def key_of(header: str) -> str:
    """Return the key that a table's header stands for, in any letter case and with any spacing."""
    return _BY_LETTERS.get(re.sub(r"[ _]", "", header).lower(), header)


def is_langfuse(document: JsonObject) -> bool:
    return _is_observation(document) or "observations" in document or is_trace_or_score(document)


def _is_observation(record: JsonObject) -> bool:
    """A root may lack the key of its parent, since some writers leave out what is null."""
    if "traceId" in record and "startTime" in record:
        return ("id" in record and "level" in record) or record.keys().isdisjoint(OTHERS_KEYS)
    is_stored = "parent_observation_id" in record or record.keys() >= {"id", "project_id", "type", "level"}
    return "trace_id" in record and is_stored


def is_manifest(document: JsonObject) -> bool:
    return "exportSource" in document and "files" in document


def is_trace_or_score(keys: Collection[str]) -> bool:
    if "name" in keys and any(key in keys for key in ("dataType", "data_type", "stringValue", "string_value")):
        return "value" in keys or "stringValue" in keys
    is_in_a_trace = any(key in keys for key in ("traceId", "trace_id", "trace", "run"))
    is_of_a_project = any(key in keys for key in ("projectId", "project_id", "release"))
    return "id" in keys and "timestamp" in keys and is_of_a_project and not is_in_a_trace


def read_langfuse(document: JsonObject, spans: Spans) -> None:
    record = {**document, **{API_NAMES[key]: document[key] for key in API_NAMES.keys() & document.keys()}}
    if "startTime" in record or "parentObservationId" in record:
        _read_observation(record, spans)
    elif "dataType" in record or "stringValue" in record:
        _read_score(record, spans)
    else:
        _read_trace(record, spans)


def _read_trace(document: JsonObject, spans: Spans) -> None:
    """Read a trace, or a download that has one under ``trace`` and its observations inside it or beside it."""
    trace = document.get("trace") or document
    if "id" in trace:
        _read_wanted(trace, str(trace["id"]), None, spans)
        if release := text(trace.get("release") or trace.get("version")):
            spans.releases[str(trace["id"])] = release
    holders = [trace] if trace is document else [trace, document]
    for holder in holders:
        for record in _records(holder, "observations"):
            _read_observation({"environment": trace.get("environment"), **record}, spans)
        for record in _records(holder, "scores"):
            _read_score(record, spans)


def _records(holder: JsonObject, key: str) -> list[JsonObject]:
    """Return the records in a list. A list of traces holds only the ids of their observations and scores."""
    return [record for record in holder.get(key) or () if isinstance(record, dict)]


def _read_observation(record: JsonObject, spans: Spans) -> None:
    if not record.get("name") and not record.get("level"):
        raise LedgerError(
            "Langfuse's observations have neither `name` nor `level`, so no error could be seen. Export them with the "
            "field group `basic`."
        )
    trace = str(record["traceId"])
    span = str(record["id"])
    kind = str(record.get("type")).lower()
    start = nanoseconds(record["startTime"])
    model = text(record.get("model") or record.get("providedModelName"))
    metadata = record.get("metadata") or {}
    spans.add_span(
        trace=trace,
        span=span,
        parent=text(record.get("parentObservationId")),
        start=start,
        end=start if kind == "event" else nanoseconds(record.get("endTime")),
        error=record.get("level") == "ERROR",
        release=text(record.get("release")),
        name=str(record.get("name") or kind),
        kind=KINDS.get(kind),
        node=_in_metadata(metadata, "node"),
        step=_in_metadata(metadata, "step"),
        model=model,
        version=text(record.get("version")) or model,
        thread=_in_metadata(metadata, "thread"),
        environment=text(record.get("environment")),
        message=text(record.get("statusMessage")),
    )
    _read_wanted(record, trace, span, spans)


def _in_metadata(metadata: object, field: str) -> str | None:
    if isinstance(metadata, dict):
        return text(metadata.get(METADATA_KEYS[field]))
    match = re.search(IN_METADATA[field], str(metadata))
    return match[1] if match else None


def _read_score(record: JsonObject, spans: Spans) -> None:
    value = record.get("value")
    label = record.get("stringValue")
    # A category has a number only by a config. Without one, Langfuse writes 0 for every category.
    data_type = record.get("dataType") or ("BOOLEAN" if label == "False" else "CATEGORICAL")
    is_category = data_type not in ("NUMERIC", "BOOLEAN")
    if is_category and label and not record.get("configId") and text(value) in ("0", "0.0"):
        value = None
    trace, span = _subject(record)
    updated = nanoseconds(record.get("updatedAt") or record.get("timestamp"))
    spans.add_value(trace, span, record["name"], value, label, identifier=text(record.get("id")), updated=updated)


def _subject(score: JsonObject) -> tuple[str | None, str | None]:
    """Return the trace and the observation that a score is of. The third API has them under ``subject``."""
    subject = score.get("subject") or {}
    if subject.get("kind") == "trace":
        return text(subject["id"]), None
    if subject.get("kind") == "observation":
        return text(subject.get("traceId")), text(subject["id"])
    return text(score.get("traceId")), text(score.get("observationId"))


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
