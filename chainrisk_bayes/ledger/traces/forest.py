"""Linking each span to its parent and its run."""

from collections import Counter

import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError, LimitError
from chainrisk_bayes.ledger.traces.spans import FLAT
from chainrisk_bayes.wording import counted

DEEPEST = 1000
NO_SPAN = -1


class Forest:
    """The spans' parent links, with the spans of each depth, so that a pass over them all takes a few array steps."""

    def __init__(self, parents: np.ndarray) -> None:
        self.has_parent = parents != NO_SPAN
        self.parents = parents
        depths = _depths(parents)
        by_depth = np.argsort(depths.astype(np.int16), kind="stable")
        level_ends = np.cumsum(np.bincount(depths))
        _roots, *self._levels = np.split(by_depth, level_ends[:-1])

    def owners(self, marked: np.ndarray) -> np.ndarray:
        """Return for each span the outermost marked one that holds it or is it, or else `NO_SPAN`."""
        owners = np.where(marked, np.arange(len(marked)), NO_SPAN)
        for level in self._levels:
            inherited = owners[self.parents[level]]
            owners[level] = np.where(inherited != NO_SPAN, inherited, owners[level])
        return owners

    def holds(self, marked: np.ndarray) -> np.ndarray:
        """Return whether each span has a marked one inside it."""
        holds = np.zeros(len(marked), bool)
        for level in reversed(self._levels):
            children = level[marked[level] | holds[level]]
            holds[self.parents[children]] = True
        return holds


def _depths(parents: np.ndarray) -> np.ndarray:
    """Return how many ancestors each span has, by pointer jumping."""
    depths = (parents != NO_SPAN).astype(np.int64)
    ancestors = parents.copy()
    while (ancestors != NO_SPAN).any():
        climbing = np.flatnonzero(ancestors != NO_SPAN)
        depths[climbing] += depths[ancestors[climbing]]
        ancestors[climbing] = ancestors[ancestors[climbing]]
        if depths.max() > DEEPEST:
            raise LimitError(f"Spans nest more than {DEEPEST:,} deep, or are their own ancestors.")
    return depths


def link_spans(spans: pl.DataFrame, tally: Counter[str]) -> tuple[pl.DataFrame, Forest]:
    """Return the spans, each once, and their links.

    They gain `row` and `run` (numbers), `is_root`, `is_orphan`, and `is_whole` if the top of their trace is there.
    """
    if spans["trace"].has_nulls() or spans["span"].has_nulls():
        nameless = spans.filter(pl.col("trace").is_null() | pl.col("span").is_null())
        raise LedgerError(f"An id is missing from {counted(nameless.height, 'span')}.")
    spans = spans.with_row_index("row").with_columns(run=pl.col("row").min().over("trace"))
    runs = spans.group_by("run").agg(is_split=pl.col("file").min() != pl.col("file").max())
    tally["traces that were split over files, and are joined"] += int(runs["is_split"].sum())
    spans = _without_repeats(spans, tally)
    candidates = spans.select("run", parent="span", parent_row="row")
    links = spans.select("run", "parent").join(candidates, ["run", "parent"], "left", maintain_order="left")
    parents = links["parent_row"].cast(pl.Int64).fill_null(NO_SPAN)
    return _with_roots(spans, parents == NO_SPAN, tally), Forest(parents.to_numpy())


def _without_repeats(spans: pl.DataFrame, tally: Counter[str]) -> pl.DataFrame:
    repeats = spans.height - spans.select("run", "span").n_unique()
    if not repeats:
        return spans
    tally["spans that were delivered twice, and count once"] += repeats
    # A span sent when it starts and again when it ends is whole the second time.
    latest = spans.sort(pl.col("end").is_not_null(), "row").unique(["run", "span"], keep="last")
    return latest.sort("row").drop("row").with_row_index("row")


def _with_roots(spans: pl.DataFrame, lacks_parent: pl.Series, tally: Counter[str]) -> pl.DataFrame:
    is_flat = pl.col("parent").eq_missing(FLAT)
    is_top = pl.col("parent").is_null()
    spans = spans.with_columns(
        is_orphan=lacks_parent & ~is_top & ~is_flat,
        is_whole=(is_top | is_flat).any().over("run"),
    )
    tally["spans whose parent is missing"] += int(spans["is_orphan"].sum())
    runs = spans.group_by("run").agg(pl.col("is_whole").first())
    rootless = runs.height - int(runs["is_whole"].sum())
    if rootless > runs.height / 2:  # The roots are in another service, or were not exported.
        tally["traces with no root span, taken to be whole because most have none"] += rootless
        is_top |= pl.col("is_orphan") & ~pl.col("is_whole")
    return spans.with_columns(is_top=is_top).with_columns(
        is_root=pl.col("is_top") & (pl.col("is_top").sum().over("run") == 1),
        is_orphan=pl.col("is_orphan") & ~pl.col("is_top"),
        is_whole=(pl.col("is_top") | is_flat).any().over("run"),
    )
