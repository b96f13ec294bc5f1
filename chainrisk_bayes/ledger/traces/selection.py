"""Which traces count: each real run once, and all kinds of run at one rate."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.ledger.traces.spans import Spans, Try

RETRIED = "errors after which a sample was run again, and which are left out"
THINNED = "runs that the sampler kept at a higher rate than others, left out to even the rates"
# OpenTelemetry's entry in a trace's state, as OTLP has it or as the console prints it.
THRESHOLD = re.compile(r"\bot(?:=|, value=)(?:[^,]*;)?th:([0-9a-fA-F]{1,14})\b")
ONE_IN = re.compile(r"[1-9]\d{0,15}(\.\d+)?")


def real_runs(spans: pl.DataFrame, gathered: Spans) -> tuple[pl.DataFrame, set[str]]:
    """Return the spans without the traces that are no runs or no new ones, and those traces."""
    left_out = _repeats(gathered) | dict.fromkeys(_judges(spans), "traces of a judge") | gathered.left_out
    counts = Counter(f"{reason}, which are left out" for reason in left_out.values())
    gathered.tally.update(counts)
    if left_out:
        spans = spans.filter(~pl.col("trace").is_in(list(left_out)).fill_null(False))
    if spans.is_empty():
        raise LedgerError(f"The traces hold no runs, only {listed(sorted(set(left_out.values())))}.")
    return spans, set(left_out)


def _judges(spans: pl.DataFrame) -> list[str]:
    """Return the traces that have nothing but a judge at their top."""
    is_judge = pl.col("kind").eq_missing("judge")
    suspects = spans.filter(is_judge)["trace"].implode()
    traces = spans.filter(pl.col("trace").is_in(suspects)).group_by("trace")
    is_top = ~pl.col("parent").is_in(pl.col("span").implode()).fill_null(False)
    return traces.agg(is_judged=is_judge.filter(is_top).all()).filter("is_judged")["trace"].to_list()


def _repeats(gathered: Spans) -> dict[str, str]:
    """Return the samples that a later log replaces or that a cache replays, each with the reason."""
    tries = sorted(gathered.tries, key=lambda record: record.rank)
    latest = {record.sample: record for record in tries}
    replaced = [record for record in tries if record.trace != latest[record.sample].trace]
    reasons = {record.trace: "samples that a later log repeats or retries" for record in replaced}
    failures = Counter(record.sample for record in replaced if record.failed)
    # Newer logs carry an earlier log's error along as a retry.
    gathered.tally[RETRIED] += sum(max(record.retries, failures[sample]) for sample, record in latest.items())
    return reasons | dict.fromkeys(_replays(list(latest.values())), "samples whose replies all came from a cache")


def _replays(tries: list[Try]) -> list[str]:
    """Where the run that filled the cache is not among them, its first replay stands for it."""
    seen = {record.replies for record in tries if not record.is_cached}
    replays = []
    for record in tries:
        if record.is_cached and record.replies in seen:
            replays.append(record.trace)
        seen.add(record.replies)
    return replays


def oversampled(spans: pl.DataFrame, runs: pl.DataFrame) -> list[str]:
    """Return the runs to leave out, so that all are kept at the lowest rate that any declares.

    To count a run 16 times, where 1 in 16 was kept, would claim evidence that nobody has.
    """
    declared = spans.select("run", "sampling", "policy")
    declared = declared.filter(pl.any_horizontal(pl.col("sampling", "policy").is_not_null())).join(runs, "run", "semi")
    states = declared["sampling"].drop_nulls().unique()
    shares = {state: share for state in states if (share := _share_kept(state))}
    if len(set(shares.values())) < 2:  # One rate for all is that of a sampler before the tail sampler.
        _refuse_policies(declared["policy"].drop_nulls().unique().sort())
    if not shares:
        return []
    by_run = declared.group_by("run").agg(share=pl.col("sampling").replace_strict(shares, default=None).min())
    runs = runs.join(by_run, "run", "left")
    lowest = min(runs["share"].drop_nulls())
    if lowest < 1 and runs["share"].has_nulls():
        raise LedgerError(
            f"Some runs were sampled, down to 1 in {1 / lowest:.4g}, and {runs['share'].null_count():,} declare no "
            "rate, so they cannot be weighed against each other. Have every sampler declare its rate, or export "
            "the traces before they are sampled."
        )
    # A dynamic sampler has few runs at each of many rates, so the fractions of a run are carried from rate to rate.
    rates = runs.drop_nulls("share").group_by("share").agg("trace").sort("share", descending=True)
    due = (pl.col("trace").list.len() * lowest / pl.col("share")).cum_sum().round(mode="half_away_from_zero")
    due = due.clip(lower_bound=1).cast(pl.Int64)
    left_out = []
    for traces, kept in rates.select("trace", kept=due - due.shift(fill_value=0)).iter_rows():
        left_out += shuffled(traces)[kept:] if kept < len(traces) else []
    return left_out


def _share_kept(state: str) -> float | None:
    if threshold := THRESHOLD.search(state):
        return 1 - int(threshold[1], 16) / (1 << 4 * len(threshold[1])) or 2.0**-56
    return 1 / float(state) if ONE_IN.fullmatch(state) else None


def _refuse_policies(policies: pl.Series) -> None:
    if len(policies) > 1:
        names = listed(policies.str.slice(0, 40))
        raise LedgerError(
            f"A tail sampler kept these traces by several policies ({names}), and declares no rate for each, so "
            "they are no fair sample. Export the traces before they are sampled, or sample them all at one rate."
        )


def shuffled(traces: Iterable[str]) -> list[str]:
    """Return traces in an order that has nothing to do with how they went, and is the same in every import."""
    return sorted(traces, key=lambda trace: hashlib.sha256(trace.encode()).digest())
