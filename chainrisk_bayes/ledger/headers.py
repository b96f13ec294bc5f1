"""The names that a ledger's columns can have in any model, and finding the row that holds them."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from chainrisk_bayes.ledger.spelling import fold, truth
from chainrisk_bayes.model.description import EFFECT_FACTS, OUTCOME_CELLS, OUTCOME_COLUMNS, TIMED_FACTS

COUNTS_COLUMNS = ("parameter", "events", "trials")
STEP_FACTS = ("ran", "defect", "detected", "recovered", "wrong", "flagged", "timed_out", "applied")
NODE_FACTS = (*STEP_FACTS, *EFFECT_FACTS)
# Saved counts hold a node's durations as their number, and the sum and sum of squares of their logarithms.
DURATION_SUMS = ("latency_count", "latency_log_sum", "latency_log_squares")
# For a model with a deadline they also hold how many were set against it, and how many took over these shares of it.
OVERRUNS = {
    "latency_over_deadline": 1,
    "latency_over_half": 1 / 2,
    "latency_over_quarter": 1 / 4,
    "latency_over_eighth": 1 / 8,
}
OVERRUN_SUMS = ("latency_compared", *OVERRUNS)
DURATION_COLUMNS = ("latency", *DURATION_SUMS, *OVERRUN_SUMS)
NODE_COLUMNS = (*NODE_FACTS, "route", "attempts", "defects", "path", *DURATION_COLUMNS)
FILE_COLUMN = "ledger_file"  # Where a reduced ledger says which file its runs were in.
LIMIT_COLUMNS = {"late": "ledger_deadline", "over_budget": "ledger_budgets"}  # And which limits it was reduced under.
COMPLETE = "calls_complete"  # In the long form. Where it says no, a run's calls are not observed.
MEASURES = ("duration", "cost", "steps", "calls", "effects")
# These describe a run, and are no evidence on any chance.
DESCRIPTIVE = ("time", "run", "version", "first_cause", FILE_COLUMN, *LIMIT_COLUMNS.values(), *MEASURES, *TIMED_FACTS)
RUN_COLUMNS = (*OUTCOME_COLUMNS, "injected", "case", "count", *EFFECT_FACTS)
WORDS = frozenset({*COUNTS_COLUMNS, *DESCRIPTIVE, *RUN_COLUMNS, "node", "step", "attempt"})
SQL_COUNTS = ("count(*)", "count(1)", "count()", "count_star()")  # These can mean nothing else.
HEAD_ROWS = 60  # The header is looked for in so many rows.


def split(header: str) -> tuple[str, str]:
    """Return what stands before a header's last dot, and the folded word after it."""
    node, _, word = header.rpartition(".")
    return node.strip(), fold(word)


def is_known(header: str) -> bool:
    node, word = split(header)
    if node:
        return word in NODE_COLUMNS or word == "version"
    return word in WORDS


def standard(header: str) -> str:
    """Return a header with the part that is the same in every model in its usual spelling."""
    if fold(header).replace(" ", "") in SQL_COUNTS:
        return "count"
    if not is_known(header):
        return header
    node, word = split(header)
    return f"{node}.{word}" if node else word


class HeaderRow(NamedTuple):
    """Where a table's header stands, from 0, and how many known or expected names it has."""

    position: int
    known_names: int


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> HeaderRow:
    """Return the one of a table's first rows with the most known or `expected` names, or else the first wide one.

    The search ends at the first row that is plainly data, so a run is never taken for part of a title.
    """
    candidates = _filled_cells(rows)
    widest = max(map(len, candidates.values()), default=0)
    best = HeaderRow(position=0, known_names=0)
    best_rank = (False, 0)
    for position, cells in candidates.items():
        known_names = _known_names(cells, expected)
        rank = (not _may_be_title(cells, expected), known_names)
        if known_names and rank > best_rank:
            best, best_rank = HeaderRow(position, known_names), rank
        elif len(cells) == widest and _is_data(cells):
            break
    marked = _marked_header(rows, candidates, expected)
    if marked.known_names > best.known_names:
        return marked
    if best.known_names:
        return best
    wide_rows = (position for position, cells in candidates.items() if 2 * len(cells) > widest)
    return HeaderRow(next(wide_rows, 0), known_names=0)


def unmarked(headers: Sequence[str], expected: Collection[str]) -> list[str]:
    """Return headers without the # that NumPy and others put before the first."""
    first = _without_mark(headers[0])
    is_marked = fold(headers[0]) not in expected and (_known_names([first], expected) or " " not in first)
    return [first if is_marked and first else headers[0], *headers[1:]]


def _without_mark(cell: str) -> str:
    return cell.strip().removeprefix("#").strip()


def _known_names(cells: Sequence[str], expected: Collection[str]) -> int:
    return sum(is_known(cell) or fold(cell) in expected for cell in cells)


def _may_be_title(cells: Sequence[str], expected: Collection[str]) -> bool:
    """Whether a row may be such as "Run,42": each of its known names only describes runs, or has a number after it."""
    for cell, following in zip_longest(cells, cells[1:], fillvalue=""):
        if _known_names([cell], expected) and fold(cell) not in DESCRIPTIVE and not following.strip()[:1].isdigit():
            return False
    return True


def _marked_header(
    rows: Sequence[Sequence[str]], candidates: Mapping[int, Sequence[str]], expected: Collection[str]
) -> HeaderRow:
    """Return the comment right above the first other row, if it is as wide and so may be the header."""
    first = next((position for position, cells in candidates.items() if cells), 0)
    if not first or first - 1 in candidates or len(rows[first - 1]) != len(rows[first]):
        return HeaderRow(position=0, known_names=0)
    return HeaderRow(first - 1, _known_names(unmarked(rows[first - 1], expected), expected))


def _filled_cells(rows: Sequence[Sequence[str]]) -> dict[int, list[str]]:
    """Return the cells that hold something, by position, of each row that is no comment."""
    filled = {}
    for position, row in enumerate(rows):
        cells = [cell for cell in row if cell.strip()]
        if not _is_comment(cells):
            filled[position] = cells
    return filled


def _is_comment(cells: Sequence[str]) -> bool:
    return bool(cells) and bool(re.match(r"\s*#\s*\S", cells[0]))


def _is_data(cells: Sequence[str]) -> bool:
    return any(truth(cell) is not None or fold(cell) in (*OUTCOME_CELLS, "skipped") for cell in cells)
