"""The report's chapters on causes: contributions, the tree, cut sets and importance, for as much as it can afford."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pandas as pd

from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.notices import texts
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
from chainrisk_bayes.report.plots import fault_tree
from chainrisk_bayes.report.plotting import plot_study
from chainrisk_bayes.report.style import plain, share
from chainrisk_bayes.report.tree_pages import TreePages
from chainrisk_bayes.study import tables
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees import questions
from chainrisk_bayes.trees.questions import AnyStudy
from chainrisk_bayes.trees.sources import of_study

MOST_TOPS, MOST_TOPS_IF_LARGE = 6, 2
LARGE_NODES, LARGE_GATES = 100, 1000
MOST_NODES_FOR_A_TREE = 300
TREE_PAGES = 24  # Over all top events.
CUT_SETS = 100
_ROWS = 15
_GRAVITY = {"missed": 0, "undecided": 1, "met": 2, None: 3}
_MEASURES = {
    "criticality": "Criticality",
    "fussell_vesely": "Fussell–Vesely",
    "birnbaum": "Birnbaum",
    "diagnostic": "Diagnostic",
    "raw": "RAW",
    "rrw": "RRW",
}


def gravest_first(study: AnyStudy) -> list[str]:
    return sorted(study.tops, key=lambda top: _GRAVITY[study.tops[top].verdict])


@dataclass(frozen=True)
class Scope:
    """The top events whose causes are given, those that get a tree too, and sentences on what is left out."""

    tops: list[str]
    trees: list[str]
    groupings: tuple[str, ...]
    left_out: list[str]

    @classmethod
    def of(cls, study: AnyStudy) -> "Scope":
        nodes = len(study.model.nodes) if isinstance(study, Study) else 0
        large = nodes > LARGE_NODES if isinstance(study, Study) else len(study.tree.gates) > LARGE_GATES
        exact = [top for top in gravest_first(study) if study.has_causes(top)]
        tops, left_out = exact[: MOST_TOPS_IF_LARGE if large else MOST_TOPS], []
        if timed := [top for top in study.tops if not study.has_causes(top)]:
            left_out.append(f"Only simulation gives {listed(timed)}, so sections 5 to 8 have nothing on that.")
        if rest := exact[len(tops) :]:
            left_out.append(
                f"For length, sections 5 to 8 leave out {listed(rest)}. The result's own methods give them."
            )
        if nodes > MOST_NODES_FOR_A_TREE:
            left_out.append(
                f"With over {MOST_NODES_FOR_A_TREE} nodes, the fault tree, its cut sets, importance, the breakdown "
                "and sensitivity are left out, to save time. The result's own methods give them."
            )
        elif nodes > LARGE_NODES:
            left_out.append(
                f"With over {LARGE_NODES} nodes, importance by node and by layer is left out, to save time."
            )
        groupings = ("node", "layer") if 0 < nodes <= LARGE_NODES else ()
        return cls(tops, [] if nodes > MOST_NODES_FOR_A_TREE else tops, groupings, left_out)


def chapters(study: AnyStudy, scope: Scope) -> dict[str, list[Block]]:
    def chapter(tops: list[str], make: Callable[[str], list[Block]], introduction: str) -> list[Block]:
        blocks: list[Block] = [Text(introduction)] if tops else []
        for top in tops:
            blocks.append(Text(f"{top} ({study.tops[top].definition})", "heading"))
            try:
                blocks += make(top)
            except ChainRiskError as error:
                blocks.append(Text(f"This could not be worked out. {error}", "advice"))
        if missing := [top for top in study.tops if top not in tops]:
            blocks += notes([f"Left out here: {listed(missing)}. Section 3 says why."])
        return blocks

    return {
        "Contributions": chapter(
            scope.tops,
            partial(_contributions, study),
            "Each initiator's part of a top event's chance. The parts add up to that chance. A negative part prevents "
            "more than it causes, and by_design is what happens when nothing goes wrong.",
        ),
        "Fault tree": chapter(
            scope.trees,
            partial(_tree, study, TREE_PAGES // max(len(scope.trees), 1)),
            "Each gate is developed once, beside a triangle with a number if transfers lead to it. An event that "
            "stands in several places is one event, and the chances allow for that.",
        ),
        "Minimal cut sets": chapter(
            scope.trees,
            partial(_cut_sets, study),
            "A minimal cut set is a smallest set of events that together cause the top event. Its order is the number "
            "of failures in it: routes, levels and flags are no failures.",
        ),
        "Importance": chapter(
            scope.trees,
            partial(_importance, study, scope.groupings),
            "Criticality is the share by which the top event's chance would fall if the event never happened. "
            "Fussell–Vesely is the share in which a cut set with the event occurs, and diagnostic the share in which "
            "the event occurs at all. Birnbaum is the chance with the event less that without it. RAW and RRW are the "
            "factors by which the chance rises if the event is certain, and falls if it is impossible. Under "
            "each mean stands its 90% interval. The chance of ranking first is by criticality.",
        ),
    }


def _contributions(study: AnyStudy, top: str) -> list[Block]:
    def show(table: pd.DataFrame) -> list[Column]:
        return [words("Initiator", table.index), *estimate("Contribution", table), shares("Share", table["share"])]

    table = tables.contributions(study, top)
    return [
        Picture(f"The initiators of {top}.", partial(plot_study, study, "contributions", top)),
        Table(f"Contributions to {top}", table.query("mean != 0"), show, _ROWS),
        *notes(table.attrs["notes"]),
    ]


def _tree(study: AnyStudy, most: int, top: str) -> list[Block]:
    tree = of_study(study, top).quantified
    pages, shading = TreePages(tree.tree, top, tree.probabilities()), tree.criticality(top)
    count = len(pages.pages)
    remarks = list(tree.tree.notes)
    if count > most:
        remarks.append(f"Tree pages 1 to {most} of {count:,} are drawn here. fault_tree(top).plot(page=…) draws any.")
    if any(pd.isna(value) for value in pages.chances.values()):
        remarks.append("A gate with a dash was too large to quantify on its own. The top event's chance is exact.")
    draw = partial(fault_tree.draw, pages, shading, doubted=bool(texts(study.alarms)))
    return [
        *notes(remarks),
        *(
            Picture(f"The fault tree of {top}, tree page {page}.", partial(draw, page))
            for page in range(1, min(count, most) + 1)
        ),
    ]


def single_points(study: AnyStudy, top: str) -> int:
    return questions.cut_sets(study, top).count(1) - questions.cut_sets(study, top).count(0)


def _cut_sets(study: AnyStudy, top: str) -> list[Block]:
    def show(table: pd.DataFrame) -> list[Column]:
        within = spans(table["share_low"], table["share_high"], share)
        return [
            words("Events", (" · ".join(events) or "(always)" for events in table["events"])),
            numbers("Order", table["order"]),
            *estimate("Chance", table),
            shares("Share", table["share"]),
            Column("90% interval", within, "number"),
        ]

    table, count, singles = (
        questions.cut_set_table(study, top, CUT_SETS),
        questions.cut_sets(study, top).count(None),
        single_points(study, top),
    )
    total = f"{count:,}" if count < 10**12 else f"about {str(count)[0]}.{str(count)[1:3]}e{len(str(count)) - 1}"
    blocks: list[Block] = [
        Text(f"Minimal cut sets: {total}. Single points of failure: {f'{singles:,}' if singles else 'none'}.", "advice")
    ]
    if 0 < singles < count:
        alone = questions.cut_set_table(study, top, CUT_SETS, order=1).query("single_point")
        blocks.append(Table(f"Single points of failure for {top}", alone, show, _ROWS))
    title = f"Cut sets of {top}" + f", the likeliest {len(table)}" * (len(table) < count)
    return [*blocks, Table(title, table, show, _ROWS), *notes(table.attrs["notes"])]


def _importance(study: AnyStudy, groupings: tuple[str, ...], top: str) -> list[Block]:
    tables = {
        by: questions.importance_table(study, top, by).sort_values(
            "criticality", key=abs, ascending=False, kind="stable"
        )
        for by in ("event", *groupings)
    }
    return [
        Picture(f"The events that matter most to {top}.", partial(plot_study, study, "importance", top)),
        *(Table(f"Importance by {by} for {top}", table, _measures, 10) for by, table in tables.items()),
        *notes(dict.fromkeys(note for table in tables.values() for note in table.attrs["notes"])),
    ]


def _measures(table: pd.DataFrame) -> list[Column]:
    columns = [words(str(table.index.name).capitalize(), table.index)]
    for key, header in _MEASURES.items():
        write = plain if key in ("birnbaum", "raw", "rrw") else share
        under = spans(table[f"{key}_low"], table[f"{key}_high"], write)
        cells = [write(value) for value in table[key]]
        if key == "fussell_vesely" and "fussell_vesely_is_bound" in table:
            cells = ["≤ " * bound + cell for cell, bound in zip(cells, table["fussell_vesely_is_bound"], strict=True)]
        columns.append(Column(header, cells, "number", under))
    columns.insert(2, shares("Ranks first", table["criticality_first"]))
    return columns
