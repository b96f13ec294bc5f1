"""What a span's attributes say of it, by the GenAI and OpenInference conventions and LangGraph's metadata."""

import polars as pl

RESPONSE = "gen_ai.response.id"
EVALUATION = "gen_ai.evaluation.result"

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
    "error.type": "error type",
    RESPONSE: "response",
    **dict.fromkeys(PLUMBING_KEYS, "plumbing"),
}
# Metadata comes as JSON, or as Python prints a mapping.
NODE_IN_METADATA = r"""["']langgraph_node["']:\s*["']([^"']+)["']"""
STEP_IN_METADATA = r"""["']langgraph_step["']:\s*["']?(\d+)"""
# A span as it is read: its own fields, then a slot for each of the FIELDS. Rows are plain lists, for speed.
RAW = pl.Schema(
    {
        **dict.fromkeys(("trace", "span", "parent"), pl.String()),
        **dict.fromkeys(("start", "end"), pl.Int64()),
        "error": pl.Boolean(),
        **dict.fromkeys(("release", "name", *FIELDS.values()), pl.String()),
    }
)
SLOTS = {attribute: RAW.names().index(field) for attribute, field in FIELDS.items()}
EMPTY_SLOTS = (None,) * len(set(SLOTS.values()))


def describe(raw: pl.DataFrame) -> pl.DataFrame:
    """Return `RAW` spans with the name, kind, node, step, model and version that their attributes give them."""
    ids = pl.col("trace", "span", "parent")
    times = pl.col("start", "end")
    spans = raw.with_columns(
        # OpenTelemetry writes zeros for an id or a time that is not there.
        pl.when(ids.str.strip_chars_start("0") != "").then(ids.str.to_lowercase()).name.keep(),
        pl.when(times != 0).then(times).name.keep(),
        kind=_kind(),
        model=pl.coalesce("model", "served"),
        version=pl.coalesce("version", "served", "model"),
        error=pl.col("error") | pl.col("error type").is_not_null(),
        node=pl.coalesce("node", pl.col("metadata").str.extract(NODE_IN_METADATA)),
        step=pl.coalesce("step", pl.col("metadata").str.extract(STEP_IN_METADATA)),
    )
    return spans.with_columns(name=_name())


def _kind() -> pl.Expr:
    stated = pl.coalesce("kind", "operation").str.to_lowercase()
    return (
        pl.when(stated.is_not_null())
        .then(stated.replace_strict(KINDS, default="stage", return_dtype=pl.String))
        .when(pl.col("plumbing").is_not_null())
        .then(pl.lit("plumbing"))
    )


def _name() -> pl.Expr:
    kind = pl.col("kind")
    # A call is named "chat MODEL", but the step outlives its model.
    is_named_for_model = pl.col("name") == pl.concat_str("operation", "model", separator=" ")
    by_kind = (
        pl.when(kind == "tool")
        .then("tool")
        .when(kind == "agent")
        .then("agent")
        .when((kind == "llm") & is_named_for_model)
        .then(pl.coalesce("agent", "operation"))
    )
    return pl.coalesce(by_kind, "name", pl.lit("unnamed"))
