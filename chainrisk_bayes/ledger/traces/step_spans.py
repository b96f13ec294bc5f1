"""Choosing the spans that are a pipeline's steps."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError, LimitError, listed
from chainrisk_bayes.ledger.traces.forest import NO_SPAN, Forest
from chainrisk_bayes.ledger.traces.naming import LONGEST_NAME, MOST_NODES, node_name

LIBRARY_WRAPPERS = r"^(Runnable[A-Z]|ChannelWrite|Channel<|__start__$|__end__$|_write$)"


def mark_steps(spans: pl.DataFrame, forest: Forest, nodes: Sequence[str] | None) -> pl.DataFrame:
    """Mark as steps the spans named in `nodes`, else an agent graph's nodes, else the outermost that differ.

    Each span gains `title` (what it would be called as a step) and `is_step`. Of the step that holds it or is it,
    it gains the row as `owner` and the name as `owner_node`, which are null outside any step. One that `is_around`
    holds steps, and one that `is_judges` is a judge or lies in one, outside any step.
    """
    spans, forest = _with_tools_beside_calls(spans, forest, nodes)
    title = pl.coalesce("node", "name")
    if nodes is None:
        spans = spans.with_columns(title=title)
        marked = _without_wrappers(spans, forest)
    else:
        spans = spans.with_columns(title=pl.when(pl.col("name").is_in(list(nodes))).then("name").otherwise(title))
        marked = spans["title"].is_in(list(nodes)).to_numpy()
    if not marked.any():
        commonest = spans["name"].value_counts(sort=True)["name"]
        called = listed(commonest.str.slice(0, LONGEST_NAME), 20)
        raise LedgerError(f"No span is a step of a pipeline. Name the steps in `nodes`. The spans are called {called}.")

    owners = forest.owners(marked)
    is_step = owners == np.arange(spans.height)
    titles = spans["title"].filter(is_step).unique()
    if len(titles) > MOST_NODES:
        raise LimitError(
            f"The steps have {len(titles):,} different names, over the limit of {MOST_NODES}. Name those that matter "
            f"in `nodes`. Some are {listed(titles.sort().str.slice(0, 40), 5)}."
        )
    names = spans["title"].replace_strict(titles, [node_name(title) for title in titles], default=None)
    is_judges = _is_judges(spans, forest)
    judges_a_step = is_judges & (owners != NO_SPAN) & ~is_judges[owners]
    spans = spans.with_columns(error=pl.col("error") & pl.Series(~judges_a_step))
    owner = pl.Series(owners).replace(NO_SPAN, None)
    return spans.with_columns(
        is_step=is_step,
        owner=owner,
        owner_node=names.gather(owner),
        is_around=forest.holds(is_step),
        is_judges=is_judges & (owners == NO_SPAN),
    )


def _is_judges(spans: pl.DataFrame, forest: Forest) -> np.ndarray:
    """Return whether each span is a judge or lies in one."""
    return forest.owners(spans["kind"].eq_missing("judge").to_numpy()) != NO_SPAN


def _with_tools_beside_calls(
    spans: pl.DataFrame, forest: Forest, nodes: Sequence[str] | None
) -> tuple[pl.DataFrame, Forest]:
    """Some tracers put a tool under the model's call that asked for it. It is a step after that call."""
    is_call = spans["kind"].eq_missing("llm").to_numpy()
    is_tool = spans["kind"].eq_missing("tool")
    if nodes is not None:
        is_tool &= spans["name"].is_in(list(nodes))
    tools = np.flatnonzero(is_tool.to_numpy() & forest.has_parent)
    if not is_call[forest.parents[tools]].any():
        return spans, forest
    # A call that holds several calls is an agent, whose tools are its own.
    inner_calls = np.bincount(forest.parents[is_call & forest.has_parent], minlength=spans.height)
    is_agent = spans["name"].is_in(spans["name"].filter(inner_calls > 1).implode()).to_numpy()
    is_plain_call = is_call & ~is_agent & forest.has_parent
    parents = forest.parents.copy()
    latest = np.iinfo(np.int64).max
    starts = spans["start"].fill_null(latest).to_numpy()
    first_tool = np.full(spans.height, latest)
    while (tools := tools[is_plain_call[parents[tools]]]).size:
        np.minimum.at(first_tool, parents[tools], starts[tools])
        parents[tools] = forest.parents[parents[tools]]
    return spans.with_columns(pl.col("end").clip(upper_bound=pl.Series(first_tool))), Forest(parents)


def _candidates(spans: pl.DataFrame, forest: Forest, titles: np.ndarray) -> np.ndarray:
    """Return whether each span could be a step. `titles` has a number for each span's title."""
    is_own = ~spans["title"].str.contains(LIBRARY_WRAPPERS) & pl.Series(~_is_judges(spans, forest))
    is_graph_node = is_own & spans["node"].is_not_null()
    # OpenInference calls every agent a node, also a lone one that holds the whole run.
    is_mere_agent = spans["kind"].eq_missing("agent") & spans["step"].is_null()
    if (is_graph_node & ~is_mere_agent).any():
        return is_graph_node.to_numpy()
    is_usable = is_own & spans["kind"].ne_missing("plumbing")
    is_typed = (is_usable & spans["kind"].is_not_null()).to_numpy()
    is_untyped = (is_usable & spans["kind"].is_null()).to_numpy()
    # Spans of no kind are steps too where the team wraps its model calls in them, or where they can fail.
    holds_typed = forest.holds(is_typed)
    team_wraps_calls = (is_untyped & holds_typed & forest.has_parent).any()
    if team_wraps_calls or not is_typed.any():
        return is_typed | is_untyped
    has_error = spans["error"].fill_null(False).to_numpy()
    can_fail = np.isin(titles, titles[is_untyped & has_error])
    return is_typed | (is_untyped & (can_fail | holds_typed))


def _without_wrappers(spans: pl.DataFrame, forest: Forest) -> np.ndarray:
    """Return the candidates that are steps. A wrapper holds candidates of other names, and is alone in every run."""
    titles = spans["title"].cast(pl.Enum(spans["title"].unique())).to_physical().to_numpy()
    runs = spans["run"].to_numpy()
    marked = _candidates(spans, forest, titles)
    # A span whose parent is lost says nothing of which level the steps are at.
    is_attached = forest.owners(spans["is_orphan"].to_numpy()) == NO_SPAN
    is_call = spans["kind"].is_in(["llm", "tool"]).fill_null(False).to_numpy()
    if is_call.any() and not is_call[is_attached].any():  # Unless all the work lies under such spans.
        runs = 2 * runs + is_attached
        is_attached = np.ones_like(is_attached)
    while True:
        owners = forest.owners(marked & is_attached)
        is_outermost = owners == np.arange(spans.height)
        outermost_in_run = np.bincount(runs[is_outermost], minlength=runs.max() + 1)
        is_beside_others = is_outermost & (outermost_in_run[runs] > 1)
        is_inside_another = marked & (owners != NO_SPAN) & (titles != titles[owners])
        wrappers = np.setdiff1d(titles[owners[is_inside_another]], titles[is_beside_others])
        if not wrappers.size:
            return marked & np.isin(titles, titles[is_outermost])
        marked = marked & ~(is_outermost & np.isin(titles, wrappers))
