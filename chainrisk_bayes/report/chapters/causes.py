"""The chapter on what causes each top event, and on which fix buys most."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import ContributionTable, CutSetTables, Dossier, ImportanceTable, Part
from chainrisk_bayes.errors import listed
from chainrisk_bayes.notices import Notice, gravest_first
from chainrisk_bayes.report.chapters.analyses import alarms_of
from chainrisk_bayes.report.document import Block, Column, Table, Text, bars, estimate, notes, words
from chainrisk_bayes.report.notation import in_words
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.wording import belief

BY_DESIGN = "by_design"
THE_DESIGN = "the design itself"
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
        columns = partial(_cause_columns, dossier, top)
        blocks: list[Block] = [Table(f"Contributions to {top}", largest_first, columns, _CAUSE_ROWS)]
        if largest_first.empty:
            blocks.append(Text(f"Nothing contributes to {top}."))
        blocks += notes(part.notices)
        return [*blocks, *_fixes(dossier, top)] if top in dossier.fixes else blocks

    introduction = (
        "A cause's contribution is its part of the top event's chance, and the parts add up to that chance. A "
        "negative part prevents more than it causes. A fix makes one cause, or one barrier's failure, "
        "rarer. It may make another top event likelier, and is not judged against a target. A share here is a ratio "
        "of means, and one under cut sets or importance is a mean of each draw's ratio, so the two can differ."
    )
    return by_top_event(dossier, introduction, dossier.causes.contributions, lay_out)


def _cause_columns(dossier: Dossier, top: str, table: pd.DataFrame) -> list[Column]:
    return [*_named(dossier, top, "Cause", table), bars("Share", table["share"]), *estimate("Contribution", table)]


def _named(dossier: Dossier, top: str, header: str, table: pd.DataFrame) -> list[Column]:
    """Return each row's id in the tree, and its name over what that stands for."""
    importance = dossier.causes.importance.get(top)
    ids = importance.table.get("id", {}) if isinstance(importance, ImportanceTable) else {}
    meanings = {BY_DESIGN: _without_failure(dossier, top)}
    if isinstance(dossier.subject, Tree):
        meanings |= {name: event.label for name, event in dossier.subject.events.items() if event.label != name}
    names = [THE_DESIGN if name == BY_DESIGN else in_words(name) for name in table.index]
    return [
        words("Id", [ids.get(name) if ids.get(name) != name else "" for name in table.index]),
        Column(header, names, under=[meanings.get(name, "") for name in table.index]),
    ]


def _without_failure(dossier: Dossier, top: str) -> str:
    cut_sets = dossier.causes.cut_sets.get(top)
    sets = cut_sets.likeliest.query("order == 0")["events"] if isinstance(cut_sets, CutSetTables) else ()
    ways = [" · ".join(events) for events in sets if events]
    return f"nothing goes wrong: {listed(ways, 2)}" if ways else "nothing goes wrong"


def _fixes(dossier: Dossier, top: str) -> list[Block]:
    fixes = dossier.fixes[top]
    # The introduction has the method, and the appendix on trees their errors.
    remarks = notes(notice for notice in fixes.notices if notice.code not in ("method", "numerical_error"))
    if not fixes.figures["best"]:
        return [Text(fixes.headline), *remarks]
    title = f"{fixes.title}: one failure at {fixes.figures['factor']:g}x its chance"
    return [Text(fixes.headline), Table(title, fixes.table, partial(_fix_columns, dossier, top), _FIX_ROWS), *remarks]


def _fix_columns(dossier: Dossier, top: str, table: pd.DataFrame) -> list[Column]:
    is_uncertain = table["low"].lt(table["high"]).any()
    beliefs = [belief(probability) if is_uncertain else "" for probability in table["probability_best"]]
    return [
        *_named(dossier, top, "Fix", table),
        bars("Reduction", table["reduction"]),
        *estimate("New chance", table),
        Column("Probability best", beliefs, "number"),
    ]
