"""Puts a result's report together, with the further analyses that it holds."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import partial
from importlib.util import find_spec

import pandas as pd

from chainrisk_bayes.api import report_basis, report_causes, report_subject, report_verdict
from chainrisk_bayes.api.analysis import Analysis
from chainrisk_bayes.api.report_causes import Scope
from chainrisk_bayes.api.report_plots import AnyResult
from chainrisk_bayes.api.result import Result
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.ledger.evidence import Runs
from chainrisk_bayes.report.document import Block, Chapter, Document, Picture, Table, Text, notes
from chainrisk_bayes.version import __version__


def document_of(result: AnyResult, sections: Iterable[Analysis]) -> Document:
    given = (
        list(sections)
        if isinstance(sections, Iterable) and not isinstance(sections, str | pd.DataFrame)
        else [sections]
    )
    if wrong := [type(section).__name__ for section in given if not isinstance(section, Analysis)]:
        raise ChainRiskError(f"sections takes analyses, such as result.review(), not a {wrong[0]}.")
    scope = Scope.of(result)
    # These come first, since working out causes can raise alarms and warnings that the other chapters show.
    causes = report_causes.chapters(result, scope)
    usual, failures = _usual(result, scope)
    replaced = {(analysis.kind, analysis.title) for analysis in given}
    analyses = [*given, *(analysis for analysis in usual if (analysis.kind, analysis.title) not in replaced)]
    figures = {
        "Results": report_verdict.results(result),
        **causes,
        "Parameters and their provenance": report_basis.parameters(result),
    }
    chapters = [
        Chapter("Top events, workload and horizon", report_subject.top_events(result)),
        Chapter("The system", report_subject.system(result)),
        Chapter("Assumptions and limits", report_basis.assumptions(result, [*scope.left_out, *failures])),
        *(Chapter(title, blocks, result._alarms) for title, blocks in figures.items()),
        Chapter("Diagnostics", report_basis.diagnostics(result)),
        Chapter("Method and inputs", report_basis.method(result)),
    ]
    byline = f"{report_verdict.basis(result)} Written on {date.today()} by chainrisk-bayes {__version__}."
    verdict = Chapter("Verdict", report_verdict.verdict(result, scope, analyses, len(given), failures), result._alarms)
    note = result._model.note if isinstance(result, Result) else ""
    return Document(
        result.name, byline, note, *report_verdict.headline(result), verdict, chapters, list(map(_annex, analyses))
    )


def _usual(result: AnyResult, scope: Scope) -> tuple[list[Analysis], list[str]]:
    """Return the quick analyses that apply, and why any of them could not be made."""
    analyses, failures = [], []
    for name, make in _applicable(result, scope) if isinstance(result, Result) else ():
        try:
            analyses.append(make())
        except ChainRiskError as error:
            failures.append(f"The {name} could not be made: {error}")
    return analyses, failures


def _applicable(result: Result, scope: Scope) -> Iterator[tuple[str, Callable[[], Analysis]]]:
    model = result._model
    if any(isinstance(ledger, Runs) for ledger in result._evidence):
        yield "check of the model against its ledgers", result.check_fit
    yield "design review", result.review
    yield "table of tiers and workload", result.tiers
    if model.durations:
        yield "timing analysis", result.timing
    if model.conditions or any(node.kind == "router" for node in model.nodes.values()):
        yield from ((f"breakdown of {top}", partial(result.breakdown, top)) for top in scope.trees)
    for top in scope.trees:
        if result._tops[top].draws.min() < result._tops[top].draws.max():
            yield f"sensitivity analysis of {top}", partial(result.sensitivity, top)


def _annex(analysis: Analysis) -> Chapter:
    drawn = find_spec(f"chainrisk_bayes.report.plots.{analysis.kind}") is not None
    blocks: list[Block] = [
        Text(analysis.advice, "advice"),
        *[Picture(analysis.title, analysis.plot)] * drawn,
        Table(analysis.title, analysis.table),
        *(Table(title[:1].upper() + title[1:], table) for title, table in analysis.details.items()),
        *notes(analysis.notes),
    ]
    return Chapter(analysis.title, blocks, analysis.alarms)
