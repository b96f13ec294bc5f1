"""A LangGraph run that stops and is resumed leaves a trace for each part. They are one run."""

from collections import Counter

import numpy as np
import polars as pl

from chainrisk_bayes.ledger.traces.forest import Forest

FIRST_STEP = 1
# A thread numbers its steps across runs, and a new input takes two of the numbers before its first node.
STEPS_TO_NEXT_RUN = 3
# `trace` is a later `part` of the run that the trace `first` began.
PARTS = pl.Schema({"trace": pl.String(), "first": pl.String(), "part": pl.UInt32()})


def join_resumed(spans: pl.DataFrame, forest: Forest, tally: Counter[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the spans with one `run` for all its parts, and the `PARTS`.

    Spans gain their run's `first` trace, and the time that it `waited` between its parts.
    A pause that was never resumed leaves its run open.
    """
    later = _later_parts(spans, forest)
    tally["traces that resume a run, and are joined to it"] += later.height
    spans = spans.with_columns(first="trace", waited=pl.lit(0, pl.Int64))
    if later.height:
        spans = _joined(spans, later)
    if spans["paused"].any():
        has_rerun = pl.col("start") <= pl.col("start").filter(~pl.col("paused")).max().over("run", "name")
        spans = spans.with_columns(waits=pl.col("paused") & ~has_rerun.fill_null(False))
        tally["runs that still wait for a person"] += spans.filter("waits")["run"].n_unique()
        spans = spans.with_columns(
            is_whole=pl.col("is_whole") & ~pl.col("waits").any().over("run"),
            paused=pl.col("paused") & ~pl.col("waits"),
            end=pl.when(~pl.col("waits")).then("end"),
        ).drop("waits")
    return spans, later.select(PARTS.names()).cast(PARTS)


def _later_parts(spans: pl.DataFrame, forest: Forest) -> pl.DataFrame:
    """Return the traces that take up a thread where the one before them left off."""
    is_node = (spans["node"].is_not_null() & spans["node"].ne_missing("__start__")).to_numpy()
    is_outermost = forest.owners(is_node) == np.arange(spans.height)  # A subgraph has numbers of its own.
    step = pl.col("step")
    nodes = spans.select("run", "trace", "thread", "node", "start", "end", "paused", "error", "step").filter(
        is_outermost
    )
    nodes = nodes.with_columns(step.cast(pl.Int64, strict=False)).drop_nulls(["thread", "step", "start"])
    entries = nodes.filter(step <= FIRST_STEP)["node"].unique().implode()
    nodes = nodes.with_columns(is_entry=pl.col("node").is_in(entries), is_last=step == step.max().over("run"))
    traces = (
        nodes.sort("start")
        .group_by("run", maintain_order=True)
        .agg(
            pl.col("trace", "thread", "start", "step", "node", "is_entry").first(),
            pl.col("end").max(),
            last_step=step.max(),
            paused=(pl.col("paused") & pl.col("is_last")).any(),
            failed=pl.col("error").last().fill_null(False),
        )
    )
    before = {name: pl.col(name).shift().over("thread") for name in ("run", "end", "last_step", "paused", "failed")}
    ahead = step - before["last_step"]
    last_was_done = ~(before["paused"] | before["failed"])
    is_near = ahead.is_between(0, STEPS_TO_NEXT_RUN - 2 + last_was_done.cast(pl.Int64))
    # A loop may go on at the node where runs begin. A thread with no checkpoints begins each run at the first step.
    goes_on = (step > FIRST_STEP) & (ahead == last_was_done.cast(pl.Int64))
    resumes = (is_near & ~pl.col("is_entry")) | goes_on | (before["paused"] & (ahead == 0))
    traces = traces.with_columns(
        resumes=resumes.fill_null(False), previous=before["run"], waited=pl.col("start") - before["end"]
    )
    starts = pl.when(~pl.col("resumes"))
    traces = traces.with_columns(
        first=starts.then("trace").forward_fill().over("thread"),
        first_run=starts.then("run").forward_fill().over("thread"),
    )
    return traces.with_columns(part=pl.int_range(pl.len()).over("first_run")).filter("resumes")


def _joined(spans: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    def of_next_part(name: str) -> pl.Expr:
        return pl.col("run").replace_strict(later["previous"], later[name], default=None)

    is_resumed = pl.col("run").is_in(later["previous"].implode())
    # Some exports lose the sign of a pause, but only a node that paused or failed is run again in the same step.
    is_run_again = (pl.col("node") == of_next_part("node")) & (pl.col("step") == of_next_part("step").cast(pl.String))
    is_clean = ~pl.col("error").any().over("run", "node", "step")
    waits = later.group_by("first_run").agg(pl.col("waited").sum().clip(lower_bound=0))
    spans = spans.with_columns(
        paused=pl.col("paused") | (is_run_again & is_clean).fill_null(False),
        error=pl.when(is_resumed & pl.col("is_root")).then(False).otherwise("error"),
        run=pl.col("run").replace(later["run"], later["first_run"]),
        first=pl.col("trace").replace(later["trace"], later["first"]),
    )
    return spans.with_columns(waited=pl.col("run").replace_strict(waits["first_run"], waits["waited"], default=0))
