"""Analyses in a report: what each found stands in one section, and its tables in an appendix."""

from collections.abc import Sequence
from functools import partial

from chainrisk_bayes.analysis.dossier.contents import Dossier
from chainrisk_bayes.notices import Notice, gravest_first
from chainrisk_bayes.report.chapters.titles import Places
from chainrisk_bayes.report.document import Block, Chapter, Picture, Table, Text, notes
from chainrisk_bayes.report.plotting import has_plot, plot_answer
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.wording import joined

# Of an analysis that nobody asked for, the page has the first rows. These kinds say no more in a plot than in those.
_ROWS = {"fit_check": 5, "review": 8, "tiers": 6, "breakdown": 8, "sensitivity": 5, "timing": 8}
_ROWS_UNDER_A_PLOT = 8


def _unasked(dossier: Dossier) -> list[Answer]:
    """The fixes stand with the causes."""
    return [analysis for analysis in dossier.usual if analysis.kind != "improvements"]


def alarms(dossier: Dossier) -> Sequence[Notice]:
    return gravest_first(alarm for analysis in _unasked(dossier) for alarm in alarms_of(analysis))


def alarms_of(analysis: Answer) -> list[Notice]:
    return [notice for notice in analysis.notices if notice.severity == "alarm"]


def findings(dossier: Dossier, places: Places) -> list[Block]:
    blocks: list[Block] = []
    for analysis in _unasked(dossier):
        blocks.append(Text(analysis.title + places.see(analysis.title), "lead"))
        blocks.append(Text(_finding(analysis)))
        if not _has_appendix(analysis):
            blocks += notes(notice for notice in _untold(analysis) if notice.severity == "warning")
    return blocks


def _finding(analysis: Answer) -> str:
    """Return the advice without the alarm, which the chapter has at its head."""
    found = analysis.conclusion
    return joined(analysis.headline, found.figure, found.doubt, found.step)


def _untold(analysis: Answer) -> list[Notice]:
    return [notice for notice in analysis.notices if notice.text not in analysis.advice]


def _has_appendix(analysis: Answer) -> bool:
    return len(analysis.table) > 0


def appendices(dossier: Dossier) -> list[Chapter]:
    unasked = filter(_has_appendix, _unasked(dossier))
    return [*map(_in_full, dossier.asked), *map(_in_brief, unasked)]


def _in_full(analysis: Answer) -> Chapter:
    blocks: list[Block] = [Text(analysis.advice, "advice"), *_plot(analysis), Table(analysis.title, analysis.table)]
    blocks += [Table(_capitalised(title), table) for title, table in analysis.details.items()]
    return Chapter(analysis.title, [*blocks, *notes(_untold(analysis))], alarms_of(analysis))


def _in_brief(analysis: Answer) -> Chapter:
    blocks = [] if analysis.kind in _ROWS else _plot(analysis)
    table = analysis.table
    rows = _ROWS.get(analysis.kind, _ROWS_UNDER_A_PLOT)
    if analysis.kind == "breakdown" and len(table) > rows:
        table = table.sort_values("mean", ascending=False, kind="stable")
    blocks.append(Table(analysis.title, table, rows=rows))
    blocks += [Table(_capitalised(title), table, rows=0) for title, table in analysis.details.items()]
    return Chapter(analysis.title, [*blocks, *notes(_untold(analysis))], alarms_of(analysis))


def _plot(analysis: Answer) -> list[Block]:
    return [Picture(analysis.title, partial(plot_answer, analysis))] if has_plot(analysis) else []


def _capitalised(title: str) -> str:
    return title[:1].upper() + title[1:]
