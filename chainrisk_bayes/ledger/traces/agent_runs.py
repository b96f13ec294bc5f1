"""Runs whose steps follow no fixed graph, as the calls of one agent: its tools, and a ledger in the long form."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import polars as pl

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.ledger.headers import COMPLETE
from chainrisk_bayes.ledger.traces.executions import SECONDS
from chainrisk_bayes.ledger.traces.run_ledger import check_distinct
from chainrisk_bayes.ledger.traces.spans import OUTCOME
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.agents import is_name_of_tool
from chainrisk_bayes.model.description import STOPS
from chainrisk_bayes.notices import Notice, notice

_RARE_TOOLS = "other tools"


@dataclass(frozen=True)
class Tool:
    """What the runs show of a tool. It `stops` as an outcome that every run had which called it, and called it last."""

    name: str
    has_errors: bool = False
    is_fatal: bool = False
    stops: str | None = None


def tool_names(steps: pl.DataFrame, untraced: Collection[str]) -> tuple[dict[str, str], list[Notice]]:
    """Return each step's name as a tool, the most called first."""
    by_calls = steps.group_by("node", maintain_order=True).len().sort("len", descending=True, maintain_order=True)
    names = list(dict.fromkeys([*by_calls["node"], *sorted(untraced)]))
    rare = names[limits.TOOLS - 1 :] if len(names) > limits.TOOLS else []
    tools = {name: name for name in names}
    renamed = [name for name in names if name not in rare and not is_name_of_tool(name, names)]
    for name in renamed:
        tools[name] = _unused(f"{name} tool", tools.values())
    tools |= dict.fromkeys(rare, _unused(_RARE_TOOLS, tools.values()))
    notices = []
    if renamed:
        changes = listed(f"{name} is called {tools[name]!r}" for name in renamed)
        text = f"Some tools' names mean something else in a model. In the ledger and the draft, {changes}."
        notices.append(notice("tools_renamed", text, renamed))
    if rare:
        text = f"An agent may have {limits.TOOLS} tools, so the rarest are one, {tools[rare[0]]!r}: {listed(rare)}."
        notices.append(notice("tools_renamed", text, rare))
    return tools, notices


def _unused(stem: str, taken: Collection[str]) -> str:
    names = (stem if number == 1 else f"{stem} {number}" for number in count(1))
    return next(name for name in names if name not in taken)


def calls_of(steps: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """Return the steps with their `order`, the run's `position` and `outcome`, and which are `last` and `fatal`."""
    of_run = runs.select("run", "trace", "failed", OUTCOME, position=pl.int_range(pl.len()))
    is_open = pl.col("end").is_null() & pl.col("start").is_not_null() & ~pl.col("error").fill_null(False)
    calls = steps.join(of_run, "run", maintain_order="left").with_columns(
        order=pl.int_range(1, pl.len() + 1).over("run"),
        last=pl.col("run").is_last_distinct(),
        error=pl.when(~is_open).then("error"),
    )
    too_late = calls.filter(pl.col("order") > limits.STEPS)
    if too_late.height:
        raise LimitError(
            f"The run {too_late['trace'][0]!r} has over {limits.STEPS:,} calls, which is an agent's limit. Name the "
            "tools that matter in `nodes`."
        )
    return calls.with_columns(fatal=(pl.col("failed") & pl.col("last") & pl.col("error")).fill_null(False))


def describe_tools(calls: pl.DataFrame, names: Sequence[str]) -> list[Tool]:
    has_errors = pl.col("error").any()
    outcome = pl.col(OUTCOME).drop_nulls()
    always_ends = pl.col("last").all() & ~has_errors & ~pl.col("failed").any() & (outcome.n_unique() == 1)
    stops = pl.when(always_ends & outcome.first().is_in(STOPS)).then(outcome.first())
    seen = calls.group_by("node").agg(has_errors, pl.col("fatal").any(), stops)
    tools = {row[0]: Tool(*row) for row in seen.iter_rows()}
    return [tools.get(name, Tool(name)) for name in names]


def with_endings(runs: pl.DataFrame, calls: pl.DataFrame, tools: Sequence[Tool]) -> pl.DataFrame:
    """Add whether all of a run's calls are `known`, whether one `ended` it, and whether it `crashed` after them."""
    stops = [tool.name for tool in tools if tool.stops]
    ended = calls.filter(pl.col("fatal") | pl.col("node").is_in(stops))["run"]
    runs = runs.with_columns(
        known=(pl.col("finished") | pl.col("failed")).fill_null(False),
        ended=pl.col("run").is_in(ended.implode()).fill_null(False),
    )
    return runs.with_columns(crashed=pl.when("known").then(pl.col("failed") & ~pl.col("ended")))


def long_ledger(
    of_runs: pl.DataFrame, runs: pl.DataFrame, calls: pl.DataFrame, agent: str, verdicts: Mapping[str, pl.DataFrame]
) -> pl.DataFrame:
    """Return a row for each call, beside the cells `of_runs`. The agent has a row where it has something to say.

    A call that shows no error may still be wrong, and one that shows an error may do no harm. So a row says only
    `detected`, unless the error could have ended the run, or the call has one of the `verdicts` of a score.
    """
    can_end_run = pl.col("fatal").any().over("node")
    rows = _with_scores(calls, verdicts).select(
        "position",
        "node",
        "order",
        detected="error",
        recovered=pl.when(can_end_run).then(pl.col("error") & ~pl.col("fatal")),
        defect="defect",
        latency=SECONDS,
    )
    own = runs.select(position=pl.int_range(pl.len()), node=pl.lit(agent), detected="crashed")
    if not runs["crashed"].any():
        own = own.drop("detected").join(rows, "position", "anti")
    rows = pl.concat([rows, own], how="diagonal").sort("position", maintain_order=True)
    rows = rows.with_columns(_in_words(pl.col(pl.Boolean)))
    if not runs["known"].all():
        of_runs = of_runs.hstack(runs.select(_in_words(pl.col("known")).alias(COMPLETE)))
    of_calls = [cells for cells in rows.drop("position") if cells.count()]
    columns = [*of_runs[rows["position"]]]
    check_distinct([*columns, *rows.drop("position")])
    return pl.DataFrame([columns[0], *of_calls, *columns[1:]])


def _in_words(facts: pl.Expr) -> pl.Expr:
    return facts.replace_strict({True: "yes", False: "no"}, return_dtype=pl.String)


def _with_scores(calls: pl.DataFrame, verdicts: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """A score is of a tool's last call. After an error it adds nothing, since that call had a defect."""
    if not verdicts:
        return calls.with_columns(defect=pl.lit(None, pl.Boolean))
    scores = pl.concat(table.with_columns(node=pl.lit(tool)) for tool, table in verdicts.items())
    calls = calls.join(scores.unique(["trace", "node"]), ["trace", "node"], "left", maintain_order="left")
    is_scored = pl.struct("run", "node").is_last_distinct() & pl.col("correct").is_not_null()
    return calls.with_columns(defect=pl.when(is_scored).then(~pl.col("correct") | pl.col("error")))
