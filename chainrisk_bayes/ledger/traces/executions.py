"""Choosing the spans that are a pipeline's steps, and folding all others into the step that holds them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError, LimitError, listed
from chainrisk_bayes.ledger.spelling import tidy
from chainrisk_bayes.ledger.traces.spans import FLAT

MOST_NODES, DEEPEST, WIDEST = 300, 1000, 64
LIBRARY_WRAPPERS = r"^(Runnable[A-Z]|ChannelWrite|Channel<|__start__$|__end__$|_write$)"


@dataclass(frozen=True, eq=False)
class Executions:
    """The runs and their steps.

    `runs` has `run` (a number), `trace`, `start`, `end`, `release`, `failed` and `finished`. `steps` is in running
    order, with `run`, `node`, `start`, `end`, `error` (anywhere in it), `raised` (on its own span), `version` and
    `tool`. `spans` has the `trace`, `span`, `end`, `is_root` and `node` of every span. `parallel` holds the pairs of
    nodes that ran at the same time, and `models` the nodes that used each model.
    """

    runs: pl.DataFrame
    steps: pl.DataFrame
    spans: pl.DataFrame
    parallel: frozenset[frozenset[str]]
    models: dict[str, list[str]]
    passed_over: dict[str, int]


class _Forest:
    """The spans' parent links, with the spans of each depth, so that a pass over them all takes a few array steps."""

    def __init__(self, parents: np.ndarray) -> None:
        depth, ancestor = (parents >= 0).astype(np.int64), parents.copy()
        while (open_ := np.flatnonzero(ancestor >= 0)).size:
            depth[open_] += depth[ancestor[open_]]
            ancestor[open_] = ancestor[ancestor[open_]]
            if depth.max() > DEEPEST:
                raise LimitError(f"Spans nest more than {DEEPEST:,} deep, or are their own ancestors.")
        order = np.argsort(depth.astype(np.int16), kind="stable")
        self.parents, self.levels = parents, np.split(order, np.cumsum(np.bincount(depth))[:-1])[1:]

    def owners(self, marked: np.ndarray) -> np.ndarray:
        """Return for each span the outermost marked one that holds it or is it, or else -1."""
        owner = np.where(marked, np.arange(len(marked)), -1)
        for level in self.levels:
            above = owner[self.parents[level]]
            owner[level] = np.where(above >= 0, above, owner[level])
        return owner

    def holds(self, marked: np.ndarray) -> np.ndarray:
        """Return whether each span has a marked one inside it."""
        found = np.zeros(len(marked), bool)
        for level in reversed(self.levels):
            found[self.parents[level[marked[level] | found[level]]]] = True
        return found


def node_name(name: str) -> str:
    """Return a span's name as one that a model may have."""
    name = tidy(re.sub(r"[#\[\]\x00-\x1f\x7f-\x9f]", " ", name))[:80].strip() or "unnamed"
    return "outcome step" if name == "outcome" else name


def find_executions(spans: pl.DataFrame, nodes: Sequence[str] | None, tally: Counter[str]) -> Executions:
    """Return the steps: the spans named in `nodes`, else an agent graph's nodes, else the outermost that differ."""
    spans, forest = _linked(spans, tally)
    title = pl.coalesce("node", "name")
    if nodes is not None:
        title = pl.when(pl.col("name").is_in(list(nodes))).then("name").otherwise(title)
    spans = spans.with_columns(title=title)
    marked = spans["title"].is_in(list(nodes)).to_numpy() if nodes is not None else _likely_steps(spans, forest)
    if not marked.any():
        called = listed(spans["name"].value_counts(sort=True)["name"].str.slice(0, 80), 20)
        raise LedgerError(f"No span is a step of a pipeline. Name the steps in `nodes`. The spans are called {called}.")
    owner = forest.owners(marked)
    is_step = owner == np.arange(len(owner))
    titles = spans["title"].filter(is_step).unique()
    if len(titles) > MOST_NODES:
        raise LimitError(
            f"The steps have {len(titles):,} different names, over the limit of {MOST_NODES}. Name those that matter "
            f"in `nodes`. Some are {listed(titles.sort().str.slice(0, 40), 5)}."
        )
    names = spans["title"].replace_strict(titles, [node_name(title) for title in titles], default=None)
    spans = spans.with_columns(owner=owner, is_step=is_step).with_columns(
        held_by=names.gather(pl.Series(owner).set(pl.Series(owner < 0), None))
    )
    runs = _runs(spans, tally)
    inside = spans.filter(pl.col("owner") >= 0)
    steps = _steps(inside)
    used = inside.select("model", "held_by").drop_nulls().unique().sort("model", "held_by")
    outside = spans.filter((pl.col("owner") < 0) & ~pl.col("is_root"))
    tally["spans inside a step, whose errors count as that step's"] += inside.height - int(is_step.sum())
    tally["errors outside any step, which are left out"] += int(outside["error"].sum())
    counted = outside["name"].str.slice(0, 80).value_counts().sort("count", "name", descending=[True, False])
    return Executions(
        runs,
        steps,
        spans.select("trace", "span", "end", "is_root", node="held_by"),
        _parallel(steps),
        dict(used.group_by("model", maintain_order=True).agg("held_by").iter_rows()),
        dict(counted.iter_rows()),
    )


def _linked(spans: pl.DataFrame, tally: Counter[str]) -> tuple[pl.DataFrame, _Forest]:
    """Return the spans, each once, with `run`, `is_root` and `is_orphan`."""
    if spans["trace"].has_nulls() or spans["span"].has_nulls():
        raise LedgerError(
            f"{spans.filter(pl.col('trace').is_null() | pl.col('span').is_null()).height} span(s) have no id."
        )
    spans = spans.with_row_index("at").with_columns(run=pl.col("at").min().over("trace"))
    files = spans.group_by("run").agg(split=pl.col("file").min() != pl.col("file").max())
    tally["traces that were split over files, and are joined"] += int(files["split"].sum())
    if repeats := spans.height - spans.select("run", "span").n_unique():
        tally["spans that were delivered twice, and count once"] += repeats
        # A span sent when it starts and again when it ends is whole the second time.
        spans = spans.sort(pl.col("end").is_not_null(), "at").unique(["run", "span"], keep="last").sort("at")
        spans = spans.drop("at").with_row_index("at")
    above = spans.select("run", parent="span", above="at")
    parents = spans.select("run", "parent").join(above, ["run", "parent"], "left", maintain_order="left")["above"]
    is_flat, is_top = pl.col("parent").eq_missing(FLAT), pl.col("parent").is_null()
    spans = spans.with_columns(is_orphan=parents.is_null() & ~is_top & ~is_flat)
    spans = spans.with_columns(whole=(is_top | is_flat).any().over("run"))
    rooted = spans.group_by("run").agg(pl.col("whole").first())["whole"]
    tally["spans whose parent is missing"] += int(spans["is_orphan"].sum())
    if 2 * rooted.sum() < len(rooted):  # The roots are in another service, or were not exported.
        tally["traces with no root span, taken to be whole because most have none"] += len(rooted) - int(rooted.sum())
        is_top |= pl.col("is_orphan") & ~pl.col("whole")
    spans = spans.with_columns(is_top=is_top).with_columns(
        is_root=pl.col("is_top") & (pl.col("is_top").sum().over("run") == 1),
        is_orphan=pl.col("is_orphan") & ~pl.col("is_top"),
        whole=(pl.col("is_top") | is_flat).any().over("run"),
    )
    return spans, _Forest(parents.cast(pl.Int64).fill_null(-1).to_numpy())


def _likely_steps(spans: pl.DataFrame, forest: _Forest) -> np.ndarray:
    kinds, titles = spans["kind"], spans["title"].cast(pl.Enum(spans["title"].unique())).to_physical().to_numpy()
    is_own = ~spans["title"].str.contains(LIBRARY_WRAPPERS)
    usable = (~kinds.eq_missing("plumbing") & is_own).to_numpy()
    typed, plain = usable & kinds.is_not_null().to_numpy(), usable & kinds.is_null().to_numpy()
    in_graph = (spans["node"].is_not_null() & is_own).to_numpy()
    # Plain spans are steps too where the team wraps its model calls in them, or where they can fail.
    own_spans = not typed.any() or (plain & forest.holds(typed) & (forest.parents >= 0)).any()
    failing = np.isin(titles, titles[plain & spans["error"].fill_null(False).to_numpy()])
    marked = in_graph.copy() if in_graph.any() else typed | (plain & (own_spans | failing | forest.holds(typed)))
    # A span whose parent is lost says nothing of which level the steps are at.
    adrift = forest.owners(spans["is_orphan"].to_numpy()) >= 0
    runs = spans["run"].to_numpy()
    while True:
        owner = forest.owners(marked & ~adrift)
        is_step = owner == np.arange(len(owner))
        beside_others = is_step & (np.bincount(runs[is_step], minlength=runs.max() + 1)[runs] > 1)
        holding = owner[marked & (owner >= 0) & (titles != titles[owner])]
        wrappers = np.setdiff1d(titles[holding], titles[beside_others])
        if not wrappers.size:
            return marked & np.isin(titles, titles[is_step])
        marked &= ~(is_step & np.isin(titles, wrappers))


def _runs(spans: pl.DataFrame, tally: Counter[str]) -> pl.DataFrame:
    is_root = pl.col("is_root")
    runs = spans.group_by("run").agg(
        pl.col("trace").first(),
        pl.col("start").min(),
        pl.col("end").max(),
        pl.col("release").max(),
        failed=(is_root & pl.col("error")).any(),
        finished=pl.col("whole").first()
        & ~(pl.col("end").is_null() & pl.col("start").is_not_null() & (is_root | pl.col("is_step"))).any(),
        has_steps=pl.col("is_step").any(),
        root=pl.when(is_root).then("name").max(),
    )
    # A trace with no step is a run only if it starts as the runs do: others are health checks and the like.
    kept = runs.filter(
        pl.col("has_steps") | pl.col("root").is_in(runs.filter("has_steps")["root"].drop_nulls().unique().implode())
    )
    tally["traces with no step, which are left out"] += runs.height - kept.height
    return kept.drop("has_steps", "root").sort("start", "run", nulls_last=True)


def _steps(inside: pl.DataFrame) -> pl.DataFrame:
    held = inside.group_by("owner").agg(
        inner=pl.col("error").max(), used=pl.col("version").max(), tool=pl.col("kind").eq_missing("tool").any()
    )
    steps = inside.filter("is_step").join(held, "owner", "left", maintain_order="left")
    is_part = pl.col("step").is_not_null() & (pl.col("name") != pl.col("title"))
    steps = steps.select(
        *("run", "at", "start", "end", "step", "tool"),
        node="held_by",
        error="inner",
        raised="error",
        version=pl.coalesce("version", "used"),
        # Where a graph's node has no span of its own, its calls in one step of the graph are one execution.
        part=pl.when(is_part).then(-1).otherwise(pl.col("at").cast(pl.Int64)),
    )
    if (steps["part"] < 0).any():
        first, last = pl.col("at", "start").min(), pl.col("end", "error", "raised", "version", "tool").max()
        steps = steps.group_by("run", "node", "step", "part").agg(first, last)
    return steps.sort("run", "start", pl.col("step").cast(pl.Int64, strict=False), "at").drop("part", "at")


def _parallel(steps: pl.DataFrame) -> frozenset[frozenset[str]]:
    """Return the pairs of nodes that shared a step of the graph, or more than half of the shorter one's time."""
    pairs: set[frozenset[str]] = set()
    steps = steps.select("run", "node", "step", "start", "end")
    for gap in range(1, WIDEST):
        both = steps.with_columns(pl.all().shift(-gap).name.prefix("next ")).filter(pl.col("run") == pl.col("next run"))
        shared = pl.min_horizontal("end", "next end") - pl.col("next start")
        shorter = pl.min_horizontal(pl.col("end") - pl.col("start"), pl.col("next end") - pl.col("next start"))
        overlap = (pl.col("next start") < pl.col("end")) & (2 * shared > shorter) & (shorter > 0)
        same_step = pl.when(pl.col("node") != pl.col("next node")).then(pl.col("step") == pl.col("next step"))
        found = both.filter(pl.coalesce(same_step, overlap)).select("node", "next node").unique()
        if not found.height:
            break
        pairs |= set(map(frozenset, found.iter_rows()))
    return frozenset(pairs)
