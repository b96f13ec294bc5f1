"""The chapters on fault trees: their drawings, cut sets and importance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import (
    CutSetTables,
    Dossier,
    ImportanceTable,
    ShadedTree,
)
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.report.chapters.causes import by_top_event
from chainrisk_bayes.report.document import (
    Block,
    Column,
    Picture,
    Table,
    Text,
    estimate,
    notes,
    numbers,
    shares,
    spans,
    words,
)
from chainrisk_bayes.report.notation import in_words, plain, share
from chainrisk_bayes.report.plots import fault_tree
from chainrisk_bayes.report.tree_pages import TreePages
from chainrisk_bayes.trees.outline.boxes import Outline

TREE_PAGES = 7  # Over all top events, each of which has at least its summary.
_ROWS = 6
_IMPORTANCE_ROWS = 8
_ROWS_OF_A_TREE = 20  # In the report on a fault tree, these tables are the main results.


def fault_trees(dossier: Dossier) -> list[Block]:
    trees = dossier.causes.trees
    introduction = (
        "Each tree starts with a summary on one page. Transfers go by the tree's own page numbers, at the top right. "
        "An event has the same id in every tree and table."
    )
    if isinstance(dossier.subject, Model):
        introduction += " A number after # in a name, or after the dot of an id, is the attempt."
    pages = _paged({top: part.outline for top, part in trees.items() if isinstance(part, ShadedTree)})

    def lay_out(top: str, part: ShadedTree) -> list[Block]:
        draw = partial(fault_tree.draw, pages[top], under_alarm=bool(dossier.notices.alarms))
        numbers = range(1, len(pages[top].pages) + 1)
        pictures = [Picture(f"The fault tree of {top}, tree page {page}.", partial(draw, page)) for page in numbers]
        return [*pictures, *notes(part.notices)]

    return by_top_event(dossier, introduction, trees, lay_out)


def _paged(outlines: Mapping[str, Outline]) -> dict[str, TreePages]:
    """Share out the pages. What one tree does not need goes to those after it."""
    paged: dict[str, TreePages] = {}
    left = TREE_PAGES
    for top, outline in outlines.items():
        allowed = max(left // (len(outlines) - len(paged)), 1)
        paged[top] = TreePages(replace(outline, most_pages=min(allowed, outline.most_pages or allowed)))
        left -= len(paged[top].pages)
    return paged


def cut_sets(dossier: Dossier) -> list[Block]:
    introduction = (
        "A minimal cut set is a smallest set of events that together cause the top event. Its order is the number "
        "of failures in it."
    )
    if isinstance(dossier.subject, Model):
        introduction += " Routes, levels, flags and a shock's hits do not count."
    return by_top_event(dossier, introduction, dossier.causes.cut_sets, partial(_cut_sets, _rows(dossier, _ROWS)))


def _rows(dossier: Dossier, of_a_pipeline: int) -> int:
    return of_a_pipeline if isinstance(dossier.subject, Model) else _ROWS_OF_A_TREE


def _cut_sets(rows: int, top: str, part: CutSetTables) -> list[Block]:
    single_points = f"{part.single_points:,}" if part.single_points else "none"
    counts = f"Minimal cut sets: {_large_count(part.count)}. Single points of failure: {single_points}."
    blocks: list[Block] = [Text(counts, "advice")]
    if part.single_point_table is not None:
        is_shown_below = part.single_point_table["ids"].isin(part.likeliest["ids"].head(rows)).all()
        title = f"Single points of failure for {top}, each in its likeliest cut set"
        blocks.append(Table(title, part.single_point_table, _cut_set_columns, 0 if is_shown_below else rows))
    title = f"Cut sets of {top}"
    if len(part.likeliest) < part.count:
        title += f", the likeliest {len(part.likeliest)}"
    return [*blocks, Table(title, part.likeliest, _cut_set_columns, rows), *notes(part.notices)]


def _large_count(count: int) -> str:
    if count < 10**12:
        return f"{count:,}"
    digits = str(count)  # It may be too large for a float.
    return f"about {digits[0]}.{digits[1:3]}e{len(digits) - 1}"


def _cut_set_columns(table: pd.DataFrame) -> list[Column]:
    return [
        Column(
            "Events",
            [" · ".join(map(in_words, events)) or "(always)" for events in table["events"]],
            under=[_ids(events, ids) for events, ids in zip(table["events"], table["ids"], strict=True)],
        ),
        numbers("Order", table["order"]),
        *estimate("Chance", table),
        shares("Share", table["share"]),
        Column("90% interval", spans(table["share_low"], table["share_high"], share), "number"),
    ]


def _ids(names: Sequence[str], ids: Sequence[str]) -> str:
    """An imported event is mostly its own id."""
    return "" if ids == names else " · ".join(map(in_words, ids))


def importance(dossier: Dossier) -> list[Block]:
    def lay_out(top: str, part: ImportanceTable) -> list[Block]:
        ranked = part.table.sort_values("criticality", key=abs, ascending=False, kind="stable")
        table = Table(f"Importance by event for {top}", ranked, _importance_columns, _rows(dossier, _IMPORTANCE_ROWS))
        return [table, *notes(part.notices)]

    introduction = (
        "Criticality is the share by which the top event's chance would fall if the event never happened. "
        "Fussell–Vesely is the share in which a cut set with the event occurs, and diagnostic the share in which "
        "the event occurs at all. Birnbaum is the chance with the event less that without it. RAW and RRW are the "
        "factors by which the chance rises if the event is certain, and falls if it is impossible. Under "
        "each mean stands its 90% interval. The chance of ranking first is by criticality."
    )
    return by_top_event(dossier, introduction, dossier.causes.importance, lay_out)


def _importance_columns(table: pd.DataFrame) -> list[Column]:
    def measure(header: str, key: str, write: Callable[[float], str]) -> Column:
        cells = [write(value) for value in table[key]]
        if f"{key}_is_bound" in table:
            bounds = table[f"{key}_is_bound"]
            cells = [f"≤ {cell}" if is_bound else cell for cell, is_bound in zip(cells, bounds, strict=True)]
        return Column(header, cells, "number", under=spans(table[f"{key}_low"], table[f"{key}_high"], write))

    has_ids = "id" in table and list(table["id"]) != list(table.index)
    return [
        words("Id", table["id"] if has_ids else ()),
        words(str(table.index.name).capitalize(), table.index),
        measure("Criticality", "criticality", share),
        shares("Ranks first", table["criticality_first"]),
        measure("Fussell–Vesely", "fussell_vesely", share),
        measure("Birnbaum", "birnbaum", plain),
        measure("Diagnostic", "diagnostic", share),
        measure("RAW", "raw", plain),
        measure("RRW", "rrw", plain),
    ]
