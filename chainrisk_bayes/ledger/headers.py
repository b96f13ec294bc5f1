"""The names that a ledger's columns can have in any model, and finding the row that holds them."""

import re
from collections.abc import Collection, Sequence

from chainrisk_bayes.ledger.spelling import fold, truth
from chainrisk_bayes.model.description import EFFECT_FACTS, OUTCOMES, TIMED_FACTS

COUNTS_COLUMNS = ("parameter", "events", "trials")
STEP_FACTS = ("ran", "defect", "detected", "recovered", "wrong", "flagged", "timed_out", "applied")
NODE_FACTS = (*STEP_FACTS, *EFFECT_FACTS)
# Saved counts hold a node's durations as their number, and the sum and sum of squares of their logarithms.
DURATION_SUMS = ("latency_count", "latency_log_sum", "latency_log_squares")
NODE_COLUMNS = (*NODE_FACTS, "route", "attempts", "latency", *DURATION_SUMS)
# These describe a run, and are no evidence on any chance.
DESCRIPTIVE = ("time", "run", "version", "duration", "cost", "steps", "calls", "effects", "first_cause", *TIMED_FACTS)
RUN_COLUMNS = ("outcome", "injected", "case", "count", *EFFECT_FACTS)
WORDS = frozenset({*COUNTS_COLUMNS, *DESCRIPTIVE, *RUN_COLUMNS, "node", "step", "attempt"})


def split(header: str) -> tuple[str, str]:
    """Return what stands before a header's last dot, and the folded word after it."""
    node, _, word = header.rpartition(".")
    return node.strip(), fold(word)


def is_known(header: str) -> bool:
    node, word = split(header)
    return word in (*NODE_COLUMNS, "version") if node else word in WORDS


def standard(header: str) -> str:
    """Return a header with the part that is the same in every model in its usual spelling."""
    node, word = split(header)
    return header if not is_known(header) else f"{node}.{word}" if node else word


def header_row(rows: Sequence[Sequence[str]], expected: Collection[str]) -> tuple[int, int]:
    """Return which of a table's first rows is its header, and how many known or `expected` names it has.

    The search ends at the first row that is plainly data, so a run is never taken for part of a title.
    """
    best, most = 0, 0
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    widest = max((len(cells) for cells in filled if not _is_comment(cells)), default=0)
    for number, cells in enumerate(filled):
        if _is_comment(cells):
            continue
        known = sum(is_known(cell) or fold(cell) in expected for cell in cells)
        if known > most:
            best, most = number, known
        elif len(cells) == widest and _is_data(cells):
            break
    if most:
        return best, most
    return next((n for n, cells in enumerate(filled) if 2 * len(cells) > widest and not _is_comment(cells)), 0), 0


def _is_comment(cells: Sequence[str]) -> bool:
    return bool(cells) and bool(re.match(r"\s*#\s*\S", cells[0]))


def _is_data(cells: Sequence[str]) -> bool:
    return any(truth(cell) is not None or fold(cell) in (*OUTCOMES, "skipped") for cell in cells)
