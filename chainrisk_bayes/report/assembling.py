"""Puts a result's report together, with the further analyses that it holds."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.breakdown import breakdown
from chainrisk_bayes.analysis.checking.fit_check import check_fit
from chainrisk_bayes.analysis.decisions.sensitivity import sensitivity
from chainrisk_bayes.analysis.decisions.tiers import tiers
from chainrisk_bayes.analysis.review.findings import review
from chainrisk_bayes.analysis.timing.percentiles import RUNS, timing
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.ledger.evidence import Runs
from chainrisk_bayes.notices import texts
from chainrisk_bayes.report.chapters import basis as basis_chapters
from chainrisk_bayes.report.chapters import causes as causes_chapters
from chainrisk_bayes.report.chapters import subject as subject_chapters
from chainrisk_bayes.report.chapters import verdict as verdict_chapters
from chainrisk_bayes.report.chapters.causes import Scope
from chainrisk_bayes.report.document import Block, Chapter, Document, Picture, Table, Text, notes
from chainrisk_bayes.report.plotting import has_plot, plot_answer
from chainrisk_bayes.report.writing import check_places, write_page, write_tables
from chainrisk_bayes.study.answer import Answer, under_alarms
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.questions import AnyStudy
from chainrisk_bayes.version import __version__


def write_report(study: AnyStudy, path: PathLike, sections: Iterable[Answer], tables: PathLike | None) -> None:
    check_places(path, tables)
    document = document_of(study, sections)
    write_page(document, path)
    if tables is not None:
        write_tables(document, tables)


def document_of(study: AnyStudy, sections: Iterable[Answer]) -> Document:
    given = (
        list(sections)
        if isinstance(sections, Iterable) and not isinstance(sections, str | pd.DataFrame)
        else [sections]
    )
    if wrong := [type(section).__name__ for section in given if not isinstance(section, Answer)]:
        raise ChainRiskError(f"sections takes analyses, such as result.review(), not a {wrong[0]}.")
    scope = Scope.of(study)
    causes = causes_chapters.chapters(study, scope)
    usual, failures = _usual(study, scope)
    replaced = {(analysis.kind, analysis.title) for analysis in given}
    analyses = [*given, *(analysis for analysis in usual if (analysis.kind, analysis.title) not in replaced)]
    figures = {
        "Results": verdict_chapters.results(study),
        **causes,
        "Parameters and their provenance": basis_chapters.parameters(study),
    }
    chapters = [
        Chapter("Top events, workload and horizon", subject_chapters.top_events(study)),
        Chapter("The system", subject_chapters.system(study)),
        Chapter("Assumptions and limits", basis_chapters.assumptions(study, [*scope.left_out, *failures])),
        *(Chapter(title, blocks, texts(study.alarms)) for title, blocks in figures.items()),
        Chapter("Diagnostics", basis_chapters.diagnostics(study)),
        Chapter("Method and inputs", basis_chapters.method(study)),
    ]
    byline = f"{verdict_chapters.basis(study)} Written on {date.today()} by chainrisk-bayes {__version__}."
    verdict = Chapter(
        "Verdict", verdict_chapters.verdict(study, scope, analyses, len(given), failures), texts(study.alarms)
    )
    note = study.model.note if isinstance(study, Study) else ""
    return Document(
        study.name, byline, note, *verdict_chapters.headline(study), verdict, chapters, list(map(_annex, analyses))
    )


def _usual(study: AnyStudy, scope: Scope) -> tuple[list[Answer], list[str]]:
    """Return the quick analyses that apply, and why any of them could not be made."""
    analyses, failures = [], []
    for name, make in _applicable(study, scope) if isinstance(study, Study) else ():
        try:
            analyses.append(under_alarms(make(), study.alarms))
        except ChainRiskError as error:
            failures.append(f"The {name} could not be made: {error}")
    return analyses, failures


def _applicable(study: Study, scope: Scope) -> Iterator[tuple[str, Callable[[], Answer]]]:
    model = study.model
    if any(isinstance(ledger, Runs) for ledger in study.evidence):
        yield "check of the model against its ledgers", partial(check_fit, study)
    yield "design review", partial(review, study)
    yield "table of tiers and workload", partial(tiers, study)
    if model.durations:
        yield "timing analysis", partial(timing, study, RUNS)
    if model.conditions or any(node.kind == "router" for node in model.nodes.values()):
        yield from ((f"breakdown of {top}", partial(breakdown, study, top)) for top in scope.trees)
    for top in scope.trees:
        if study.tops[top].draws.min() < study.tops[top].draws.max():
            yield f"sensitivity analysis of {top}", partial(sensitivity, study, top, None, 2, None)


def _annex(analysis: Answer) -> Chapter:
    drawn = has_plot(analysis)
    blocks: list[Block] = [
        Text(analysis.advice, "advice"),
        *[Picture(analysis.title, partial(plot_answer, analysis))] * drawn,
        Table(analysis.title, analysis.table),
        *(Table(title[:1].upper() + title[1:], table) for title, table in analysis.details.items()),
        *notes(analysis.notes),
    ]
    return Chapter(analysis.title, blocks, analysis.alarms)
