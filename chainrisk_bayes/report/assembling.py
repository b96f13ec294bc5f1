"""Puts the chapters of a report in their order, and leaves out what is empty or has been said."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chainrisk_bayes.analysis.dossier.contents import Dossier
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.report.chapters import analyses, basis, causes, results, titles, trees, verdict
from chainrisk_bayes.report.chapters.subject import describe
from chainrisk_bayes.report.document import Block, Chapter, Document, Line, Points, Table, Text, appendix_numbers
from chainrisk_bayes.report.title_block import TitleBlock

_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")


def document_of(dossier: Dossier, title: TitleBlock) -> Document:
    subject = describe(dossier)
    alarms = dossier.notices.alarms
    appendices = _with_content(
        Chapter(titles.TREES, trees.fault_trees(dossier), alarms),
        Chapter(titles.CUT_SETS, trees.cut_sets(dossier), alarms),
        Chapter(titles.IMPORTANCE, trees.importance(dossier), alarms),
        Chapter(titles.PARAMETERS, basis.parameters(dossier), alarms),
        *analyses.appendices(dossier),
        Chapter(titles.METHOD, basis.method(dossier)),
    )
    places = titles.Places([], appendix_numbers(appendices))
    chapters = _with_content(
        Chapter(titles.RESULTS, results.results(dossier, subject), alarms),
        Chapter(titles.CAUSES, causes.causes(dossier), causes.alarms(dossier)),
        Chapter(titles.FINDINGS, analyses.findings(dossier, places), analyses.alarms(dossier)),
        Chapter(titles.LIMITS, basis.limits(dossier, subject)),
        Chapter(titles.SYSTEM, subject.system),
    )
    places = titles.Places(list(enumerate(chapters, 1)), places.appendices)
    first = Chapter("Verdict", verdict.verdict(dossier, subject, places), dossier.all_alarms)
    _, chapters, appendices = _said_once([first], chapters, appendices)
    return Document(
        title=replace(title, system=title.system or dossier.subject.name),
        origin=basis.origin(dossier),
        note=subject.note,
        headline=verdict.headline(dossier),
        verdict=first,
        chapters=chapters,
        appendices=appendices,
    )


def _with_content(*chapters: Chapter) -> list[Chapter]:
    filled = [replace(chapter, blocks=list(filter(_has_content, chapter.blocks))) for chapter in chapters]
    return [chapter for chapter in filled if chapter.blocks]


def _has_content(block: Block) -> bool:
    match block:
        case Table():
            return len(block.data) > 0
        case Text():
            return bool(str(block.words))
        case Points():
            return bool(block.lines)
    return True


def _said_once(*parts: Sequence[Chapter]) -> list[list[Chapter]]:
    """Drop small print that stands in a list of points, or under an earlier table."""
    points = [block for part in parts for chapter in part for block in chapter.blocks if isinstance(block, Points)]
    said = {piece for block in points for line in block.lines for piece in _pieces(line)}

    def new(blocks: Sequence[Block]) -> Iterator[Block]:
        for block in blocks:
            if not (isinstance(block, Text) and block.kind == "note") or _is_on_its_table(block.words):
                yield block
            elif unsaid := [piece for piece in _pieces(block.words) if piece not in said]:
                said.update(unsaid)
                yield Text(" ".join(unsaid), "note")

    return [[replace(chapter, blocks=list(new(chapter.blocks))) for chapter in part] for part in parts]


def _is_on_its_table(line: Line) -> bool:
    """That one table is rough says nothing of the next, so each says it."""
    return isinstance(line, Notice) and line.code in ("contributions_approximate", "fewer_draws")


def _pieces(line: Line) -> list[str]:
    """Remarks on two top events often differ in one sentence alone. A warning on a result is kept whole."""
    if isinstance(line, Notice) and line.severity != "note" and line.code != "tree_remark":
        return [line.text]
    return _SENTENCE_END.split(str(line))
