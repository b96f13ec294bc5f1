"""A real LangGraph app with scripted nodes and known rates, traced by the real OpenTelemetry SDK.

`python -m tests.scripted_agent` writes the synthetic export models/support-traces.jsonl again.
"""

import base64
import json
import random
from pathlib import Path
from typing import TypedDict

from google.protobuf.json_format import MessageToDict
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.graph import END, START, StateGraph
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator

RATES = {"retrieve route": 0.7, "retrieve": 0.15, "draft": 0.1, "send": 0.05, "rejected": 0.25, "wrong": 0.12}
ATTEMPTS = 3
SECONDS = {"triage": 0.4, "retrieve": 0.8, "recall": 0.1, "draft": 2.0, "review": 1.0, "send": 0.2}
MODELS = {"triage": "small-model", "draft": "large-model", "review": "large-model"}
PROMPT = "SYNTHETIC PROMPT"


class State(TypedDict, total=False):
    attempts: int
    failed: bool


class SeededIds(IdGenerator):
    def __init__(self, draw):
        self.draw = draw

    def generate_span_id(self):
        return self.draw.getrandbits(64)

    def generate_trace_id(self):
        return self.draw.getrandbits(128)


class Agent(BaseCallbackHandler):
    """Spans come from LangGraph's own callbacks, with its metadata, as OpenInference's instrumentor makes them."""

    raise_error = True

    def __init__(self, seed):
        self.draw, self.open, self.now = random.Random(seed), {}, 1_760_000_000 * 10**9
        self.exporter = InMemorySpanExporter()
        resource = Resource({"service.name": "synthetic-support-agent", "service.version": "1.0"})
        provider = TracerProvider(resource=resource, id_generator=SeededIds(self.draw))
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = provider.get_tracer("synthetic")
        graph = StateGraph(State)
        for name in SECONDS:
            graph.add_node(name, self.node(name))
        graph.add_edge(START, "triage")
        graph.add_conditional_edges("triage", self.route, ["retrieve", "recall"])
        for source, target in [("retrieve", "draft"), ("recall", "draft"), ("draft", "review"), ("send", END)]:
            graph.add_edge(source, target)
        graph.add_conditional_edges("review", self.verdict, ["draft", "send"])
        self.app = graph.compile()

    def route(self, state):
        return "retrieve" if self.draw.random() < RATES["retrieve route"] else "recall"

    def verdict(self, state):
        is_rejected = state["failed"] or self.draw.random() < RATES["rejected"]
        return "draft" if is_rejected and state["attempts"] < ATTEMPTS else "send"

    def node(self, name):
        def run(state):
            failed = self.draw.random() < RATES.get(name, 0)
            attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": f"{name}_api"}
            if name in MODELS:
                attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": MODELS[name]}
            title = " ".join(attributes.values())
            span = self.start(title, next(reversed(self.open.values())), attributes | {"input.value": PROMPT})
            self.now += round(1e9 * SECONDS[name] * self.draw.lognormvariate(0, 0.4))
            self.end(span, failed)
            if failed and name == "send":
                raise ConnectionError("scripted")
            return {"attempts": state["attempts"] + 1, "failed": failed} if name == "draft" else {}

        return run

    def start(self, name, parent, attributes):
        self.now += 10**6
        context = trace.set_span_in_context(parent) if parent else None
        return self.tracer.start_span(name, context, attributes=attributes, start_time=self.now)

    def end(self, span, failed):
        if failed:
            span.set_status(trace.StatusCode.ERROR)
        span.end(self.now)

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id=None, metadata=None, name=None, **_):
        place = {key: metadata[key] for key in ("langgraph_node", "langgraph_step") if key in metadata}
        attributes = {"openinference.span.kind": "CHAIN", "metadata": json.dumps(place)}
        self.open[run_id] = self.start(name, self.open.get(parent_run_id), attributes)

    def on_chain_end(self, outputs, *, run_id, parent_run_id=None, **_):
        if parent_run_id is None and self.draw.random() < 0.8:  # One run in five is never scored.
            value = 0.1 if self.draw.random() < RATES["wrong"] else 0.9
            score = {"gen_ai.evaluation.name": "helpful", "gen_ai.evaluation.score.value": value}
            self.open[run_id].add_event("gen_ai.evaluation.result", score, self.now)
        self.end(self.open.pop(run_id), False)

    def on_chain_error(self, error, *, run_id, **_):
        self.end(self.open.pop(run_id), True)

    def spans(self, runs):
        for _ in range(runs):
            self.now += 600 * 10**9
            try:
                self.app.invoke({"attempts": 0}, {"callbacks": [self]})
            except ConnectionError:
                continue
        return self.exporter.get_finished_spans()


def otlp_lines(spans, batch=25):
    """Return the spans as a collector's file exporter writes them: a request on each line, with hexadecimal ids."""
    lines = []
    for first in range(0, len(spans), batch):
        request = MessageToDict(encode_spans(spans[first : first + batch]), use_integers_for_enums=True)
        for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
            span |= {key: base64.b64decode(span[key]).hex() for key in span if key.endswith("Id")}
        lines.append(json.dumps(request, separators=(",", ":")) + "\n")
    return lines


if __name__ == "__main__":
    path = Path(__file__).parent.parent / "models" / "support-traces.jsonl"
    path.write_text("".join(otlp_lines(Agent(seed=1).spans(80))), encoding="utf-8")
