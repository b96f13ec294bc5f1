"""The chapter on what causes each top event, and on which fix buys most."""

from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import ContributionTable, Dossier, Part
from chainrisk_bayes.notices import Notice, gravest_first
from chainrisk_bayes.report.chapters.analyses import alarms_of
from chainrisk_bayes.report.document import Block, Column, Table, Text, bars, estimate, notes, words
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.wording import belief

BY_DESIGN = "by_design"
_CAUSE_ROWS = 7
_FIX_ROWS = 4


def by_top_event[T](
    dossier: Dossier, introduction: str, parts: Mapping[str, Part[T]], lay_out: Callable[[str, T], list[Block]]
) -> list[Block]:
    blocks: list[Block] = [Text(introduction)] if parts else []
    for top, part in parts.items():
        definition = dossier.tops[top].definition
        blocks.append(Text(top if definition in (top, f"gate {top}") else f"{top} ({definition})", "heading"))
        if isinstance(part, Notice):
            blocks.append(Text(part, "advice"))
        else:
            blocks += lay_out(top, part)
    return blocks


def alarms(dossier: Dossier) -> Sequence[Notice]:
    of_fixes = [alarm for fixes in dossier.fixes.values() for alarm in alarms_of(fixes)]
    return gravest_first([*dossier.all_alarms, *of_fixes])


def causes(dossier: Dossier) -> list[Block]:
    def lay_out(top: str, part: ContributionTable) -> list[Block]:
        largest_first = part.table.query("mean != 0").sort_values("mean", key=abs, ascending=False, kind="stable")
        blocks: list[Block] = [Table(f"Contributions to {top}", largest_first, _cause_columns, _CAUSE_ROWS)]
        if largest_first.empty:
            blocks.append(Text(f"Nothing contributes to {top}."))
        blocks += notes(part.notices)
        return [*blocks, *_fixes(dossier.fixes[top])] if top in dossier.fixes else blocks

    introduction = (
        "A cause's contribution is its part of the top event's chance, and the parts add up to that chance. A "
        "negative part prevents more than it causes. A fix makes one cause, or one barrier's failure, "
        "rarer. It may make another top event likelier, and is not judged against a target."
    )
    return by_top_event(dossier, introduction, dossier.causes.contributions, lay_out)


def _cause_columns(table: pd.DataFrame) -> list[Column]:
    names = [f"{name} (nothing goes wrong)" if name == BY_DESIGN else name for name in table.index]
    return [words("Cause", names), bars("Share", table["share"]), *estimate("Contribution", table)]


def _fixes(fixes: Answer) -> list[Block]:
    remarks = notes(notice for notice in fixes.notices if notice.code != "method")  # The introduction has that.
    if not fixes.figures["best"]:
        return [Text(fixes.headline), *remarks]
    title = f"{fixes.title}: one failure at {fixes.figures['factor']:g}x its chance"
    return [Text(fixes.headline), Table(title, fixes.table, _fix_columns, _FIX_ROWS), *remarks]


def _fix_columns(table: pd.DataFrame) -> list[Column]:
    is_uncertain = table["low"].lt(table["high"]).any()
    beliefs = [belief(probability) if is_uncertain else "" for probability in table["probability_best"]]
    return [
        words("Fix", table.index),
        bars("Reduction", table["reduction"]),
        *estimate("New chance", table),
        Column("Probability best", beliefs, "number"),
    ]
