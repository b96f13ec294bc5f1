"""Formats that are known and not read. Each is refused by name, with the way to OTLP JSON."""

import re
from collections.abc import Collection

from chainrisk_bayes.errors import LedgerError

BINARY_SUFFIXES = (".pb", ".binpb", ".protobuf")
COLLECTOR = "an OpenTelemetry Collector whose `file` exporter has `format: json`"
# Each format, with keys that together only its records have, and the way out.
FOREIGN = (
    (
        "MLflow's own format",
        ({"info.trace_id", "data"}, {"info.request_id", "data"}, {"spans", "request", "response"}),
        f"Set OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, so that MLflow sends its traces to {COLLECTOR}.",
    ),
    (
        "Jaeger's own format",
        ({"traceID", "spans"}, {"traceID", "operationName"}),
        "Fetch the traces from Jaeger's /api/v3/traces.",
    ),
    (
        "the OpenAI Agents SDK's own format",
        ({"object", "workflow_name"}, {"object", "span_data"}),
        f"Trace with openinference-instrumentation-openai-agents, and send the spans to {COLLECTOR}.",
    ),
    ("Zipkin's format", ({"traceId", "localEndpoint"},), f"Send the spans to {COLLECTOR}."),
)
# A request opens a resource's spans and then their first field, each by a tag and a length. The collector writes the
# request's length before it.
BINARY_OTLP = re.compile(
    rb"(\x00...)?\n[\x80-\xff]{0,4}[\x01-\x7f][\n\x12][\x80-\xff]{0,4}[\x00-\x7f][\n\x12]", re.DOTALL
)
COMPRESSED_OTLP = re.compile(rb"\x00...\x28\xb5\x2f\xfd", re.DOTALL)  # A length, and then a Zstandard frame.
NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def refuse_foreign(name: str, keys: Collection[str]) -> None:
    """Refuse a record with these keys, or a table with these headers, if it is in one of the formats."""
    if isinstance(keys, dict) and isinstance(keys.get("info"), dict):
        keys = {*keys, *(f"info.{key}" for key in keys["info"])}
    for title, signs, remedy in FOREIGN:
        if any(all(key in keys for key in sign) for sign in signs):
            raise _refusal(name, title, remedy)


def refuse_binary(name: str, head: bytes) -> None:
    if COMPRESSED_OTLP.match(head):
        raise _refusal(
            name, "the Collector's compressed format", f"Send the spans to {COLLECTOR} and no `compression`."
        )
    if BINARY_OTLP.match(head) and NOT_TEXT.search(head):
        raise _refusal(name, "binary OTLP (protobuf)", f"Send the spans to {COLLECTOR}.")


def _refusal(name: str, title: str, remedy: str) -> LedgerError:
    return LedgerError(f"{name} is in {title}, which is not read. Export OTLP JSON instead. {remedy}")
