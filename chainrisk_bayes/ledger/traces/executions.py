"""The runs and their steps, with every other span folded into the step that holds it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from chainrisk_bayes.ledger.traces.forest import link_spans
from chainrisk_bayes.ledger.traces.naming import LONGEST_NAME
from chainrisk_bayes.ledger.traces.redaction import redacted
from chainrisk_bayes.ledger.traces.resumption import join_resumed
from chainrisk_bayes.ledger.traces.selection import THINNED, oversampled
from chainrisk_bayes.ledger.traces.spans import FLAT
from chainrisk_bayes.ledger.traces.step_spans import mark_steps
from chainrisk_bayes.source_names import source_names

MOST_AT_ONCE = 64
TASK_AFFIX = r"^execute_task |\.task$"  # What OpenLLMetry adds to the name of a node.
ABSOLUTE_PATH = r"^(/|~/|[A-Za-z]:\\)"
# How long a run or a step took, if it is known to have taken any time.
SECONDS = pl.when(pl.col("end") > pl.col("start")).then(((pl.col("end") - pl.col("start")) / 1e9).round(9))


@dataclass(frozen=True, eq=False)
class Executions:
    """The runs and their steps.

    `runs` has `run` (a number), `trace`, `start`, `end`, `release`, `failed`, `finished`, `last_step`,
    `last_step_failed`, and `is_flat` if it is from a table without parents.
    `steps` is in running order. It has `run`, `node`, `step` (of an agent graph), `start`, `end`, `error` (anywhere
    in it), `raised` (on its own span), `version` and `calls_tool`.
    `spans` has the `trace`, `span`, `end`, `is_root` and `node` of every span.
    `parallel` holds the pairs of nodes that ran at the same time, and `models` the nodes that used each model.
    `passed_over` counts the spans in no step, by name. `parts` are the traces that resume a run, and `thinned` those
    that are left out to even the rates of sampling.
    """

    runs: pl.DataFrame
    steps: pl.DataFrame
    spans: pl.DataFrame
    parallel: frozenset[frozenset[str]]
    models: dict[str, list[str]]
    passed_over: dict[str, int]
    parts: pl.DataFrame
    thinned: list[str]


def find_executions(spans: pl.DataFrame, nodes: Sequence[str] | None, tally: Counter[str]) -> Executions:
    spans, forest = link_spans(spans, tally)
    spans, parts = join_resumed(spans, forest, tally)
    step_names = None if nodes is None else [redacted(node) for node in nodes]
    spans = _with_fatal_errors(mark_steps(_without_data(spans), forest, step_names))
    runs = _runs(spans, tally)
    all_spans = spans.select("trace", "span", "end", "is_root", node="owner_node")
    thinned = oversampled(spans, runs)
    tally[THINNED] += len(thinned)
    if thinned:
        runs = runs.filter(~pl.col("trace").is_in(thinned))
        spans = spans.join(runs, "run", "semi", maintain_order="left")
    inside = spans.filter(pl.col("owner").is_not_null())
    outside = spans.filter(pl.col("owner").is_null() & ~pl.col("is_root"))
    tally["spans inside a step, whose errors count as that step's"] += int((~inside["is_step"]).sum())
    tally["errors outside any step, which are left out"] += int((outside["error"] & ~outside["is_fatal"]).sum())
    steps = _steps(inside)
    last_steps = steps.group_by("run").agg(last_step=pl.col("node").last(), last_step_failed=pl.col("error").last())
    return Executions(
        runs=runs.join(last_steps, "run", "left", maintain_order="left"),
        steps=steps,
        spans=all_spans,
        parallel=_parallel(steps),
        models=_nodes_by_model(inside),
        passed_over=_count_by_name(outside),
        parts=parts,
        thinned=thinned,
    )


def _with_fatal_errors(spans: pl.DataFrame) -> pl.DataFrame:
    """Add `is_fatal`: an error on the root, or on an agent or a span around steps that no step outlasts.

    Some tracers never mark the root, and others put a server's clean span above the run.
    """
    is_step = pl.col("is_step")
    is_agent = is_step & pl.col("kind").eq_missing("agent") & pl.col("parent").ne_missing(FLAT)
    is_last = pl.col("end") >= pl.when(is_step).then("end").max().over("run")
    ends_run = pl.col("is_root") | ((pl.col("is_around") | is_agent) & is_last)
    return spans.with_columns(is_fatal=(pl.col("error") & ends_run).fill_null(False))


def _without_data(spans: pl.DataFrame) -> pl.DataFrame:
    """Return the spans with their names redacted, and with no folders before a model that is known by its path."""
    for column in ("name", "node"):
        names = spans[column].drop_nulls().unique()
        spans = spans.with_columns(pl.col(column).replace({name: redacted(name) for name in names}))
    for column in ("model", "version"):
        paths = spans[column].filter(spans[column].str.contains(ABSOLUTE_PATH)).unique()
        spans = spans.with_columns(pl.col(column).replace(source_names(paths)))
    return spans


def _runs(spans: pl.DataFrame, tally: Counter[str]) -> pl.DataFrame:
    is_root = pl.col("is_root")
    is_open = pl.col("end").is_null() & pl.col("start").is_not_null()
    has_open_part = (is_open & (is_root | pl.col("is_step"))).any()
    traces = spans.group_by("run").agg(
        pl.col("first").first().alias("trace"),
        pl.col("start").min(),
        pl.when(~pl.col("is_judges")).then("end").max() - pl.col("waited").first(),  # A judge may come hours later.
        pl.col("release").max(),
        failed=pl.col("is_fatal").any(),
        finished=pl.col("is_whole").first() & ~has_open_part,
        is_flat=pl.col("parent").eq_missing(FLAT).all(),
        has_steps=pl.col("is_step").any(),
        root=pl.when(is_root).then("name").max(),
    )
    # A trace with no step is a run only if it starts as the runs do: others are health checks and the like.
    roots_of_runs = traces.filter("has_steps")["root"].drop_nulls().unique()
    runs = traces.filter(pl.col("has_steps") | pl.col("root").is_in(roots_of_runs.implode()))
    tally["traces with no step, which are left out"] += traces.height - runs.height
    return runs.drop("has_steps", "root").sort("start", "run", nulls_last=True)


def _steps(inside: pl.DataFrame) -> pl.DataFrame:
    contents = inside.group_by("owner").agg(
        inner_error=pl.col("error").max(),
        inner_version=pl.col("version").max(),
        calls_tool=pl.col("kind").eq_missing("tool").any(),
    )
    is_own_span = pl.col("name").str.replace(TASK_AFFIX, "") == pl.col("title")
    is_part_of_node = pl.col("step").is_not_null() & (pl.col("name") != pl.col("title")) & ~is_own_span
    steps = inside.filter("is_step").join(contents, "owner", "left", maintain_order="left")
    steps = steps.select(
        pl.col("run", "row", "start", "end", "step", "calls_tool", "paused"),
        node="owner_node",
        error="inner_error",
        raised="error",
        version=pl.coalesce("version", "inner_version"),
        own_row=pl.when(is_part_of_node).then(None).otherwise("row"),
    )
    has_pauses = steps["paused"].any()
    if has_pauses:
        steps = _with_pauses_in_reruns(steps)
    # Where a graph's node has no span of its own, its calls in one step of the graph are one execution.
    if has_pauses or steps["own_row"].has_nulls():
        steps = steps.group_by("run", "node", "step", "own_row").agg(
            pl.col("row", "start").min(),
            pl.col("end", "error", "raised", "version", "calls_tool").max(),
        )
    step_number = pl.col("step").cast(pl.Int64, strict=False)
    return steps.sort("run", "start", step_number, "row").drop("own_row", "row", "paused", strict=False)


def _with_pauses_in_reruns(steps: pl.DataFrame) -> pl.DataFrame:
    """Give a step that paused the place of its rerun, and no times: the two are one execution."""
    unless_paused = pl.when(~pl.col("paused"))

    def of_rerun(name: str) -> pl.Expr:
        return unless_paused.then(name).backward_fill().over("run", "node")

    return steps.sort("start").with_columns(
        **{name: pl.when("paused").then(of_rerun(name)).otherwise(name) for name in ("step", "own_row")},
        **{name: unless_paused.then(name) for name in ("start", "end")},
    )


def _parallel(steps: pl.DataFrame) -> frozenset[frozenset[str]]:
    """Return the pairs of nodes that shared a step of the graph, or more than half of the shorter one's time."""
    shared_time = pl.min_horizontal("end", "next end") - pl.col("next start")
    shorter_time = pl.min_horizontal(pl.col("end") - pl.col("start"), pl.col("next end") - pl.col("next start"))
    overlap = (pl.col("next start") < pl.col("end")) & (2 * shared_time > shorter_time) & (shorter_time > 0)
    same_step = pl.when(pl.col("node") != pl.col("next node")).then(pl.col("step") == pl.col("next step"))

    pairs: set[frozenset[str]] = set()
    steps = steps.select("run", "node", "step", "start", "end")
    for distance in range(1, MOST_AT_ONCE):
        neighbours = steps.with_columns(pl.all().shift(-distance).name.prefix("next "))
        concurrent = neighbours.filter(pl.col("run") == pl.col("next run"), pl.coalesce(same_step, overlap))
        if concurrent.is_empty():
            break
        pairs.update(map(frozenset, concurrent.select("node", "next node").unique().iter_rows()))
    return frozenset(pairs)


def _nodes_by_model(inside: pl.DataFrame) -> dict[str, list[str]]:
    uses = inside.select("model", "owner_node").drop_nulls().unique().sort("model", "owner_node")
    return dict(uses.group_by("model", maintain_order=True).agg("owner_node").iter_rows())


def _count_by_name(spans: pl.DataFrame) -> dict[str, int]:
    counts = spans["name"].str.slice(0, LONGEST_NAME).value_counts()
    return dict(counts.sort("count", "name", descending=[True, False]).iter_rows())
