"""What a span's attributes say of it, by the GenAI and OpenInference conventions and LangGraph's metadata."""

from collections.abc import Mapping

import polars as pl

RESPONSE = "gen_ai.response.id"
EVALUATION = "gen_ai.evaluation.result"

# The kinds that a span can have here. One of kind "plumbing" is never a step, nor is a "judge" or what it holds.
# One with no kind may be a step.
KINDS: dict[str, str | None] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "llm", "generation"), "llm"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
    **dict.fromkeys(("retrieval", "retriever", "reranker", "embeddings", "embedding", "guardrail", "plan"), "stage"),
    **dict.fromkeys(("chain", "invoke_workflow"), "stage"),
    **dict.fromkeys(("create_agent", "prompt", "parser", "event"), "plumbing"),
    **dict.fromkeys(("span", "unknown"), None),
    "evaluator": "judge",
}
PLUMBING_KEYS = frozenset({"http.method", "http.request.method", "db.system", "db.system.name", "rpc.system"})
# LangGraph pauses and hands over by raising. Tracers record the exception's class, its text or both.
PAUSE = r"^([\w.]+\.)?(Graph|Node)Interrupt\b|^[(\[]Interrupt\("
HANDOFF = r"^([\w.]+\.)?ParentCommand\b|^Command\((graph|goto|update|resume)="
MODEL_CALL = r"^(chat|text_completion|generate_content|embeddings) "
# Langfuse keeps this prefix for its own work, of which only an experiment runs the user's prompts.
JUDGES_ENVIRONMENT = "langfuse-"
EXPERIMENT_ENVIRONMENT = "langfuse-prompt-experiment"
EXPERIMENTS_JUDGES = "experiment-item-evaluation"  # The plain span that Langfuse's SDK puts around its evaluators.
# The keys of metadata that are read, by their fields. LangSmith's evaluators name the run that they have `judged`.
METADATA_KEYS = {
    "node": "langgraph_node",
    "step": "langgraph_step",
    "thread": "thread_id",
    "judged": "reference_run_id",
}
METADATA_PREFIXES = (
    "",
    "metadata.",
    "langsmith.metadata.",
    "langfuse.observation.metadata.",
    "traceloop.association.properties.",
)
# The attributes that may also stand on a span's resource or scope, with their fields. Of two, the later holds.
SHARED_FIELDS = {
    **dict.fromkeys(("service.version", "langfuse.release"), "release"),
    "langfuse.environment": "environment",
    **dict.fromkeys(("SampleRate", "sampleRate"), "sampling"),
    **dict.fromkeys(("tailsampling.policy", "tailsampling.composite_policy"), "policy"),
}
# Each attribute that is read, with the field that it fills.
FIELDS = {
    "gen_ai.operation.name": "operation",
    **dict.fromkeys(("openinference.span.kind", "langfuse.observation.type"), "kind"),
    **dict.fromkeys(("gen_ai.agent.name", "agent.name"), "agent"),
    **dict.fromkeys(("gen_ai.tool.name", "tool.name"), "tool"),
    **dict.fromkeys(
        ("gen_ai.request.model", "llm.model_name", "embedding.model_name", "langfuse.observation.model.name"), "model"
    ),
    "gen_ai.response.model": "served",
    **dict.fromkeys(("gen_ai.agent.version", "langfuse.version"), "version"),
    "graph.node.id": "node",
    **{f"{prefix}{key}": field for prefix in METADATA_PREFIXES for field, key in METADATA_KEYS.items()},
    "metadata": "metadata",
    "error.type": "error type",
    "langfuse.observation.level": "level",
    "langfuse.observation.status_message": "message",
    **SHARED_FIELDS,
    RESPONSE: "response",
    **dict.fromkeys(PLUMBING_KEYS, "plumbing"),
}
# Metadata comes as JSON, or as Python prints a mapping.
IN_METADATA = {field: rf"""["']{key}["']:\s*(?:UUID\()?(["'][^"']+["']|\d+)""" for field, key in METADATA_KEYS.items()}
QUOTES = "\"'"
# A span as it is read: its own fields, then a slot for each of the FIELDS. Rows are plain lists, for speed.
# Its `error` is null where the status is unset.
RAW = pl.Schema(
    {
        **dict.fromkeys(("trace", "span", "parent"), pl.String()),
        **dict.fromkeys(("start", "end"), pl.Int64()),
        "error": pl.Boolean(),
        **dict.fromkeys(("name", *FIELDS.values()), pl.String()),
    }
)
SLOTS = {attribute: RAW.names().index(field) for attribute, field in FIELDS.items()}
MESSAGE_SLOT = RAW.names().index("message")
SAMPLING_SLOT = RAW.names().index("sampling")
FIRST_SLOT = min(SLOTS.values())


def slots_of(attributes: Mapping[str, str | None]) -> list[str | None]:
    """Return the slots of a `RAW` span with these attributes."""
    row: list[str | None] = [None] * len(RAW)
    for key, value in attributes.items():
        row[SLOTS[key]] = value
    return row[FIRST_SLOT:]


def describe(raw: pl.DataFrame) -> pl.DataFrame:
    """Return `RAW` spans with the name, kind, node, step, model and version that their attributes give them."""
    ids = pl.col("trace", "span", "parent")
    times = pl.col("start", "end")
    has_sign_of_error = pl.col("error type").is_not_null() | pl.col("level").eq_missing("ERROR")
    spans = raw.with_columns(
        # OpenTelemetry writes zeros for an id or a time that is not there.
        pl.when(ids.str.strip_chars_start("0") != "").then(ids.str.to_lowercase()).name.keep(),
        pl.when(times != 0).then(times).name.keep(),
        kind=_kind(),
        model=pl.coalesce("model", "served"),
        version=pl.coalesce("version", "served", "model"),
        error=pl.coalesce("error", has_sign_of_error),  # A status of Ok is the last word.
        message=pl.when(pl.col("error type").str.contains(f"{PAUSE}|{HANDOFF}"))
        .then("error type")
        .otherwise("message"),
        **{
            field: pl.coalesce(field, pl.col("metadata").str.extract(pattern)) for field, pattern in IN_METADATA.items()
        },
    )
    return spans.with_columns(name=_name())


def interpret(spans: pl.DataFrame) -> pl.DataFrame:
    """Return spans of any format with `paused` in place of their `message`, and with judges known by their kind."""
    message = pl.col("message")
    environment = pl.col("environment")
    is_langfuses_own = environment.str.starts_with(JUDGES_ENVIRONMENT) & (environment != EXPERIMENT_ENVIRONMENT)
    is_judge = is_langfuses_own | pl.col("judged").is_not_null() | (pl.col("name") == EXPERIMENTS_JUDGES)
    # A call is named "chat MODEL", but the step outlives its model. The model that answered may have a date added.
    operation = pl.col("name").str.extract(MODEL_CALL)
    is_named_for_model = pl.concat_str(operation, "model", separator=" ").str.starts_with(pl.col("name"))
    return spans.with_columns(
        pl.col("step").str.strip_chars(QUOTES).str.strip_suffix(".0"),
        pl.col("node", "thread").str.strip_chars(QUOTES),  # Langfuse's SDK writes each value as JSON.
        error=pl.when(message.str.contains(f"{PAUSE}|{HANDOFF}")).then(False).otherwise("error"),
        paused=message.str.contains(PAUSE).fill_null(False),
        kind=pl.when(is_judge).then(pl.lit("judge")).otherwise("kind"),
        name=pl.when(is_named_for_model).then(operation).otherwise("name"),
    ).drop("message", "environment", "judged")


def _kind() -> pl.Expr:
    stated = pl.coalesce("kind", "operation").str.to_lowercase()
    kind = stated.replace_strict(KINDS, default="stage", return_dtype=pl.String)
    plumbing = pl.when(pl.col("plumbing").is_not_null()).then(pl.lit("plumbing"))
    return pl.coalesce(pl.when(stated.is_not_null()).then(kind), plumbing)


def _name() -> pl.Expr:
    kind = pl.col("kind")
    is_named_for_model = pl.concat_str("operation", "model", separator=" ").str.starts_with(pl.col("name"))
    is_named_for_model &= pl.col("name").str.contains(" ", literal=True)
    by_kind = (
        pl.when(kind == "tool")
        .then("tool")
        .when(kind == "agent")
        .then("agent")
        .when((kind == "llm") & is_named_for_model)
        .then(pl.coalesce("agent", "operation"))
    )
    return pl.coalesce(by_kind, "name", pl.lit("unnamed"))
