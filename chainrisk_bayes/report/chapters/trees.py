"""The chapters on fault trees: their drawings, cut sets and importance."""

import math
from collections.abc import Callable
from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import (
    CutSetTables,
    Dossier,
    ImportanceTable,
    ShadedTree,
)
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
from chainrisk_bayes.report.notation import plain, share
from chainrisk_bayes.report.plots import fault_tree
from chainrisk_bayes.report.tree_pages import TreePages

TREE_PAGES = 24  # Over all top events.
_ROWS = 6
_IMPORTANCE_ROWS = 8


def fault_trees(dossier: Dossier) -> list[Block]:
    trees = dossier.causes.trees
    most_pages = TREE_PAGES // max(len(trees), 1)
    introduction = (
        "Each gate is developed once, beside a triangle with a number if transfers lead to it. An event that "
        "stands in several places is one event, and the chances allow for that."
    )
    lay_out = partial(_tree, most_pages=most_pages, under_alarm=bool(dossier.notices.alarms))
    return by_top_event(dossier, introduction, trees, lay_out)


def _tree(top: str, part: ShadedTree, *, most_pages: int, under_alarm: bool) -> list[Block]:
    pages = TreePages(part.tree, top, part.chances)
    count = len(pages.pages)
    blocks = notes(part.notices)
    if count > most_pages:
        remark = f"Tree pages 1 to {most_pages} of {count:,} are drawn here. fault_tree(top).plot(page=…) draws any."
        blocks.append(Text(remark, "note"))
    if any(map(math.isnan, part.chances.values())):
        remark = "A gate with a dash was too large to quantify on its own. The top event's chance is exact."
        blocks.append(Text(remark, "note"))
    for page in range(1, min(count, most_pages) + 1):
        draw = partial(fault_tree.draw, pages, part.criticality, page, under_alarm=under_alarm)
        blocks.append(Picture(f"The fault tree of {top}, tree page {page}.", draw))
    return blocks


def cut_sets(dossier: Dossier) -> list[Block]:
    introduction = (
        "A minimal cut set is a smallest set of events that together cause the top event. Its order is the number "
        "of failures in it: routes, levels and flags are no failures."
    )
    return by_top_event(dossier, introduction, dossier.causes.cut_sets, _cut_sets)


def _cut_sets(top: str, part: CutSetTables) -> list[Block]:
    single_points = f"{part.single_points:,}" if part.single_points else "none"
    counts = f"Minimal cut sets: {_large_count(part.count)}. Single points of failure: {single_points}."
    blocks: list[Block] = [Text(counts, "advice")]
    if part.single_point_table is not None:
        blocks.append(Table(f"Single points of failure for {top}", part.single_point_table, _cut_set_columns, _ROWS))
    title = f"Cut sets of {top}"
    if len(part.likeliest) < part.count:
        title += f", the likeliest {len(part.likeliest)}"
    return [*blocks, Table(title, part.likeliest, _cut_set_columns, _ROWS), *notes(part.notices)]


def _large_count(count: int) -> str:
    if count < 10**12:
        return f"{count:,}"
    digits = str(count)  # It may be too large for a float.
    return f"about {digits[0]}.{digits[1:3]}e{len(digits) - 1}"


def _cut_set_columns(table: pd.DataFrame) -> list[Column]:
    return [
        words("Events", [" · ".join(events) or "(always)" for events in table["events"]]),
        numbers("Order", table["order"]),
        *estimate("Chance", table),
        shares("Share", table["share"]),
        Column("90% interval", spans(table["share_low"], table["share_high"], share), "number"),
    ]


def importance(dossier: Dossier) -> list[Block]:
    def lay_out(top: str, part: ImportanceTable) -> list[Block]:
        ranked = part.table.sort_values("criticality", key=abs, ascending=False, kind="stable")
        table = Table(f"Importance by event for {top}", ranked, _importance_columns, _IMPORTANCE_ROWS)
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

    return [
        words(str(table.index.name).capitalize(), table.index),
        measure("Criticality", "criticality", share),
        shares("Ranks first", table["criticality_first"]),
        measure("Fussell–Vesely", "fussell_vesely", share),
        measure("Birnbaum", "birnbaum", plain),
        measure("Diagnostic", "diagnostic", share),
        measure("RAW", "raw", plain),
        measure("RRW", "rrw", plain),
    ]
