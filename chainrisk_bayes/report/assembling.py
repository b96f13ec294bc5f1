"""Puts the chapters of a report in their order. Their texts refer to one another by these numbers."""

from datetime import date
from functools import partial

from chainrisk_bayes.analysis.dossier.contents import Dossier
from chainrisk_bayes.errors import listed
from chainrisk_bayes.report.chapters import basis, causes, results, trees, verdict
from chainrisk_bayes.report.chapters.subject import describe, top_events
from chainrisk_bayes.report.document import Block, Chapter, Document, Picture, Table, Text, notes
from chainrisk_bayes.report.plotting import has_plot, plot_answer
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.version import __version__


def document_of(dossier: Dossier) -> Document:
    subject = describe(dossier)
    alarms = dossier.notices.alarms
    chapters = [
        Chapter("Top events, workload and horizon", top_events(dossier, subject)),
        Chapter("The system", subject.system),
        Chapter("Assumptions and limits", basis.assumptions(dossier, subject)),
        Chapter("Results", results.results(dossier), alarms),
        Chapter("Contributions", causes.contributions(dossier), dossier.all_alarms),
        Chapter("Fault tree", trees.fault_trees(dossier), alarms),
        Chapter("Minimal cut sets", trees.cut_sets(dossier), alarms),
        Chapter("Importance", trees.importance(dossier), alarms),
        Chapter("Parameters and their provenance", basis.parameters(dossier), alarms),
        Chapter("Diagnostics", basis.diagnostics(dossier)),
        Chapter("Method and inputs", basis.method(dossier)),
    ]
    return Document(
        name=dossier.subject.name,
        byline=_byline(dossier),
        note=subject.note,
        headline=verdict.headline(dossier),
        verdict=Chapter("Verdict", verdict.verdict(dossier, subject), dossier.all_alarms),
        chapters=chapters,
        annexes=[_annex(analysis) for analysis in dossier.analyses],
    )


def _byline(dossier: Dossier) -> str:
    ledgers = dossier.provenance.ledgers
    extent = f", with {dossier.extent}" if dossier.extent else ""
    evidence = (
        f"Evidence: {listed(ledgers, 3)}{extent}." if ledgers else "From the model's own figures, with no ledger."
    )
    return f"{evidence} Written on {date.today()} by chainrisk-bayes {__version__}."


def _annex(analysis: Answer) -> Chapter:
    advice = analysis.advice
    untold = [notice for notice in analysis.notices if notice.text not in advice]
    blocks: list[Block] = [Text(advice, "alarm" if analysis.alarms else "advice")]
    blocks += [Text(notice, "alarm") for notice in untold if notice.severity == "alarm"]
    if has_plot(analysis):
        blocks.append(Picture(analysis.title, partial(plot_answer, analysis)))
    blocks.append(Table(analysis.title, analysis.table))
    blocks += [Table(title[:1].upper() + title[1:], table) for title, table in analysis.details.items()]
    return Chapter(analysis.title, [*blocks, *notes(untold)])
