"""The lettering of a fault tree's pages: the lines in each box, and the notes at the foot."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.report.sheet import LEADING
from chainrisk_bayes.trees.outline.boxes import Box, Outline
from chainrisk_bayes.trees.outline.logic import NEGLIGIBLE

FONT = 7.2  # Points. It stays over 7 on paper that is a little narrower than the drawing.
LINE = FONT * LEADING
STRIP = 0.145  # Inches at the top of a box, for its id and chance.
_PADDING = 0.05
_LETTERS = 22
_BOLD_LETTERS = 19
_OVAL_LETTERS = 19
_PAGE_LETTERS = 122
_WIDE_SPACE = "\N{NO-BREAK SPACE}" * 8
_STRIP_LETTERS = 11


class Line(NamedTuple):
    words: str
    kind: Literal["name", "plain", "note"]


def in_strip(box: Box) -> str:
    """A long id has a line of its own."""
    label = style.label(box.id, _STRIP_LETTERS, 2)
    return "" if "\n" in label else label


def chance_of(box: Box) -> str:
    if math.isfinite(box.bound):
        return f"≤ {notation.plain(box.bound)}"
    return "" if math.isnan(box.chance) else notation.plain(box.chance)


def lines_of(box: Box, *, developed: bool = True, note: str = "") -> list[Line]:
    is_oval = box.symbol == "condition"
    letters = _OVAL_LETTERS if is_oval else _LETTERS
    lines = _wrapped(box.id if is_oval or not in_strip(box) else "", "name", _BOLD_LETTERS, 2)
    lines += _wrapped(box.name, "name", _BOLD_LETTERS, 4)
    lines += _wrapped(box.words, "plain", letters, 6 if is_oval else 5)
    if box.others:
        lines += _wrapped(f"and {len(box.others):,} more like it{_span(box.others)}", "note", letters, 3)
    if ids := ids_inside(box, developed=developed):
        lines += _wrapped(f"with {', '.join(ids)}", "note", letters, len(ids) + 1)
    return lines + _wrapped(note, "note", letters, 1)


def ids_inside(box: Box, *, developed: bool) -> list[str]:
    """A gate that is not `developed` in this place lists the events of the likeliest cut sets that are under it."""
    ids = dict.fromkeys([*box.listed, *(() if developed else box.held)])
    return [each for each in ids if each != box.id]


def _span(chances: Sequence[float]) -> str:
    if any(map(math.isnan, chances)):
        return ""
    least, most = notation.plain(min(chances)), notation.plain(max(chances))
    return f", each {least}" if least == most else f", {least} to {most}"


def height_of(lines: Sequence[Line]) -> float:
    return len(lines) * LINE + _PADDING


def _wrapped(words: str, kind: Literal["name", "plain", "note"], letters: int, most: int) -> list[Line]:
    return [Line(row, kind) for row in style.label(words, letters, most).splitlines()]


def foot_of(outline: Outline, *, first: bool, undeveloped: bool = True, out_of_pages: bool = True) -> list[Line]:
    """The `first` page has the likeliest cut sets and what holds for all pages. Each says where it falls short."""
    sentences = [_on_chances(outline), _on_success(outline)] if first else []
    if outline.fewer_draws:
        sentences.append(f"The chances under the top event come from only {outline.fewer_draws:,} draws.")
    if undeveloped:
        sentences.append(_on_cuts(outline, out_of_pages))
    notes = _wrapped(" ".join(sentences), "note", _PAGE_LETTERS, 8)
    if not (first and outline.cut_sets):
        return notes
    rows: list[str] = []
    for rank, (ids, chance) in enumerate(outline.cut_sets, 1):
        entry = f"({rank}) {' · '.join(ids) or 'no event at all'}{_branch_of(outline, ids)}: {notation.plain(chance)}"
        head, *tail = style.label(entry, _PAGE_LETTERS, 2).splitlines()
        if rows and len(rows[-1] + _WIDE_SPACE + entry) <= _PAGE_LETTERS:
            rows[-1] += _WIDE_SPACE + head
        else:
            rows.append(head)
        rows += tail
    heading = "The likeliest cut sets" + (", without their success terms" if outline.has_success_terms else "")
    return [Line(heading, "name"), *(Line(row, "plain") for row in rows), *notes]


def _branch_of(outline: Outline, ids: Sequence[str]) -> str:
    """Name the immediate cause of the top event under which a cut set is found, if there is just one."""
    branches = [box for box in outline.root.inputs if set(ids) <= set(box.held)]
    if outline.root.symbol != "or" or len(branches) != 1 or branches[0].id in ids:
        return ""
    return f", under {branches[0].id}"


def _on_chances(outline: Outline) -> str:
    tree = outline.tree
    if math.isnan(outline.root.chance):
        return "No chances are worked out."
    supposing = "" if tree.sources else ", as if all runs took any route or attempt not under it"
    reasons = ["events may be shared"]
    if outline.has_success_terms:
        reasons.append("success terms count")
    if tree.by_task:
        reasons.append("tasks differ")
    if tree.ballots:
        reasons.append("a panel's members err together")
    lacking = " A gate with no figure was too large to solve on its own." if outline.lacks_chances else ""
    return (
        f"Each box has the mean chance of its event in the exact tree{supposing}. That need not be the sum or product "
        f"of its inputs' chances: {'; '.join(reasons)}.{lacking}"
    )


def _on_success(outline: Outline) -> str:
    if not outline.has_success_terms:
        return ""
    left_out = "" if outline.tree.sources else f", and are left out if they change a gate by under {NEGLIGIBLE:.0%}"
    return f"Success terms (that something else goes right) are not developed{left_out}."


def _on_cuts(outline: Outline, out_of_pages: bool) -> str:
    cuts = []
    if outline.cutoff:
        cuts.append(f"estimated at under {notation.chance(outline.cutoff)} of the top event")
    if outline.depth:
        cuts.append(f"at depth {outline.depth}")
    if out_of_pages:
        cuts.append("past the last page")
    return f"Undeveloped gates are {' or '.join(cuts)}." if cuts else ""
