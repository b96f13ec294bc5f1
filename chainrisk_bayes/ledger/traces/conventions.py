"""What a span's attributes say of it, by the GenAI and OpenInference conventions and LangGraph's metadata."""

import re
from collections.abc import Mapping
from typing import Any

from chainrisk_bayes.ledger.traces.spans import RESPONSE, text

# The kinds that a span can have here. One of kind "plumbing" is never a step, and one with no kind may be.
KINDS = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "llm", "generation"), "llm"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
    **dict.fromkeys(("retrieval", "retriever", "reranker", "embeddings", "embedding", "guardrail", "plan"), "stage"),
    **dict.fromkeys(("chain", "invoke_workflow"), "stage"),
    **dict.fromkeys(("create_agent", "evaluator", "prompt", "parser", "event", "unknown"), "plumbing"),
}
PLUMBING_KEYS = frozenset({"http.method", "http.request.method", "db.system", "db.system.name", "rpc.system"})
METADATA_PREFIXES = (
    "",
    "metadata.",
    "langsmith.metadata.",
    "langfuse.observation.metadata.",
    "traceloop.association.properties.",
)
# Each attribute that is read, with the field that it fills.
FIELDS = {
    "gen_ai.operation.name": "operation",
    "openinference.span.kind": "kind",
    **dict.fromkeys(("gen_ai.agent.name", "agent.name"), "agent"),
    **dict.fromkeys(("gen_ai.tool.name", "tool.name"), "tool"),
    **dict.fromkeys(("gen_ai.request.model", "llm.model_name"), "model"),
    "gen_ai.response.model": "served",
    "gen_ai.agent.version": "version",
    "graph.node.id": "node",
    **{f"{prefix}langgraph_node": "node" for prefix in METADATA_PREFIXES},
    **{f"{prefix}langgraph_step": "step" for prefix in METADATA_PREFIXES},
    "metadata": "metadata",
    "error.type": "error",
    RESPONSE: "response",
    **dict.fromkeys(PLUMBING_KEYS, "plumbing"),
}
# Metadata comes as JSON, or as Python prints a mapping.
NODE_IN_METADATA = r"""["']langgraph_node["']:\s*["']([^"']+)["']"""
STEP_IN_METADATA = r"""["']langgraph_step["']:\s*["']?(\d+)"""
_NODE, _STEP = re.compile(NODE_IN_METADATA), re.compile(STEP_IN_METADATA)
EVALUATION = "gen_ai.evaluation.result"


def describe(name: Any, fields: Mapping[str, Any]) -> tuple[str | None, ...]:
    """Return a span's name, kind, node, step, model and version, from the `FIELDS` that it has."""
    if not fields:
        return str(name), None, None, None, None, None
    get = fields.get
    operation, kind = get("operation"), get("kind")
    if kind:
        kind = KINDS.get(str(kind).lower(), "stage")
    elif operation:
        kind = KINDS.get(operation, "stage")
    elif "plumbing" in fields:
        kind = "plumbing"
    model, node, step = get("model") or get("served"), get("node"), get("step")
    if kind in ("tool", "agent"):
        name = get(kind) or name
    elif kind == "llm" and operation and name == f"{operation} {model}":  # The step outlives its model.
        name = get("agent") or operation
    if node is None and "metadata" in fields:
        node, step = graph_place(fields["metadata"])
    version = get("version") or get("served") or model
    return str(name), kind, node and str(node), step and str(step), model and str(model), version and str(version)


def graph_place(metadata: Any) -> tuple[str | None, str | None]:
    """Return the LangGraph node and step that metadata names."""
    if isinstance(metadata, dict):
        return text(metadata.get("langgraph_node")), text(metadata.get("langgraph_step"))
    node, step = _NODE.search(str(metadata)), _STEP.search(str(metadata))
    return node[1] if node else None, step[1] if step else None
