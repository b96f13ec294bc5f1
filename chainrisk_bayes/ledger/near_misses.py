"""Telling a misspelt header from a column of the user's own."""

import functools
import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher

from chainrisk_bayes.ledger.headers import NODE_COLUMNS, RUN_COLUMNS
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.model.description import Model

# Words that people use for a column, which would change the result if they were passed over.
OTHER_WORDS = {
    **dict.fromkeys(("n", "runs", "nruns", "freq", "frequency"), "count"),
    **dict.fromkeys(("injection", "inject"), "injected"),
}
OTHER_FACTS = {
    **dict.fromkeys(("error", "errors", "fail", "failed", "fault"), "defect"),
    "detect": "detected",
    "recover": "recovered",
    "flag": "flagged",
    "timeout": "timed_out",
    "correct": "wrong",
    "duration": "latency",
    "retries": "attempts",
}


def near_miss(model: Model, header: str, present: Collection[str]) -> str | None:
    """Return the known name, absent from the ledger, that a header was probably meant to be."""
    names = [name for name in (*RUN_COLUMNS, *model.circumstances) if is_near(header, name)]
    if _letters(header) in OTHER_WORDS:
        names.append(OTHER_WORDS[_letters(header)])
    names += _near_node_columns(model, header)
    return next((name for name in names if name not in present), None)


def _near_node_columns(model: Model, header: str) -> Iterator[str]:
    """Yield the nodes' columns that a header is near, when it is split at one of its last gaps."""
    gaps = list(re.finditer(r"[._ :/-]+", header))
    for gap in gaps[-3:]:
        word = fold(header[gap.end() :])
        facts = [fact for fact in NODE_COLUMNS if is_near(word, fact)]
        if word in OTHER_FACTS:
            facts.append(OTHER_FACTS[word])
        if not facts:
            continue
        written, mark, attempts = header[: gap.start()].partition("#")
        for node in model.nodes:
            if is_near(written, node):
                lacking = {"path", "defects"}.difference(model.nodes[node].columns)
                yield from (f"{node}{mark}{attempts}.{fact}" for fact in facts if fact not in lacking)


def is_near(written: str, name: str) -> bool:
    """Whether two names differ only in punctuation, or by a slip of one letter (two in a long name)."""
    first = _letters(written)
    second = _letters(name)
    if first == second:
        return bool(first)
    longest = max(len(first), len(second))
    slips = _allowed_slips(longest)
    # These spare most pairs the slow comparison.
    if abs(len(first) - len(second)) > slips or len(set(first) - set(second)) > slips:
        return False
    shared = sum(block.size for block in SequenceMatcher(None, first, second).get_matching_blocks())
    return longest - shared <= slips


def _allowed_slips(length: int) -> int:
    if length < 4:
        return 0
    return 1 if length < 9 else 2


@functools.lru_cache(2**16)
def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())
