"""What each column of a run ledger may hold in a model, and the code that each cell gets."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import NamedTuple

from chainrisk_bayes.errors import suggest
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED
from chainrisk_bayes.ledger.names import node_word
from chainrisk_bayes.ledger.outcomes import outcome_word
from chainrisk_bayes.ledger.spelling import (
    Unreadable,
    Vocabulary,
    attempt_count,
    defect_count,
    fact_word,
    fold,
    is_empty,
    is_skipped,
    truth,
)
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import SHOCK_LEVELS
from chainrisk_bayes.model.description import OUTCOME_CELLS, OUTCOME_COLUMNS, Model
from chainrisk_bayes.wording import counted

YES_NO = ("no", "yes")
FACT_CODES = {None: EMPTY, "skipped": SKIPPED, "no": 0, "yes": 1}
RAN_CODES = FACT_CODES | {"skipped": FACT_CODES["no"]}


class Coding(NamedTuple):
    """The `values` that a column's codes stand for, or None if they are counts, and the way from a cell to its code."""

    values: tuple[str, ...] | None
    read: Callable[[str | None], int]


def forced_draws(model: Model) -> tuple[str, ...]:
    """Return what the column `injected` may hold."""
    defects = [node.name for node in model.nodes.values() if node.has_defects]
    timeouts = [f"{node.name}.timeout" for node in model.nodes.values() if node.traits.calls]
    return (*defects, *timeouts, *model.shocks)


def coding_of(model: Model, name: str) -> Coding:
    """Return the coding of the column that has this name in the model."""
    if name in model.conditions:
        return _choice(model.conditions[name].levels, f"level of {name}")
    if name in OUTCOME_COLUMNS:
        return Coding(OUTCOME_CELLS, _outcome)
    if name == "injected":
        return _injected(model)
    word = node_word(model, name)
    if word is None:
        levels = SHOCK_LEVELS if name in model.shocks else ()
        return Coding(YES_NO, partial(_run_fact, levels))
    execution, _, _ = name.rpartition(".")
    node, _, _ = execution.partition("#")
    if word == "route":
        return _choice(model.successors[node], f"successor of {node}", may_be_skipped=True)
    if word == "attempts":
        most = prod(loop.attempts for loop in model.loops_around[node])
        if agent := model.nodes[node].agent:
            steps = model.nodes[agent].steps
            return Coding(None, partial(_attempts, node, most * steps, f"the `steps` of {agent} set"))
        limit = "the `attempts` of a loop set. A call's retries do not count"
        return Coding(None, partial(_attempts, node, most, limit))
    if word == "defects":
        copies = model.nodes[node].copies
        return Coding(None, partial(_defects, node, copies if isinstance(copies, int) else limits.COPIES))
    codes = RAN_CODES if word == "ran" else FACT_CODES
    return Coding(YES_NO, lambda text: codes[fact_word(text)])


def _outcome(text: str | None) -> int:
    word = outcome_word(text)
    return EMPTY if word is None else OUTCOME_CELLS.index(word)


def _injected(model: Model) -> Coding:
    synonyms = {}
    for name, node in model.nodes.items():
        if node.has_defects:
            synonyms[f"{name}.error"] = name
            synonyms[f"{name}.defect"] = name
    what = "stage, NODE.timeout or shock that can be forced"
    return _choice(forced_draws(model), what, synonyms=synonyms, no_is_empty=True)


def _choice(
    values: tuple[str, ...],
    what: str,
    *,
    synonyms: Mapping[str, str] | None = None,
    may_be_skipped: bool = False,
    no_is_empty: bool = False,
) -> Coding:
    own_codes = {value: code for code, value in enumerate(values)}
    synonym_codes = {synonym: own_codes[value] for synonym, value in (synonyms or {}).items()}
    codes = synonym_codes | own_codes
    words = Vocabulary(codes)

    def read(text: str | None) -> int:
        # A level may well be called "none", so the model's words come first.
        word = None if text is None else words.find_value(text)
        if word is not None:
            return codes[word]
        if is_empty(text) or (no_is_empty and truth(text) is False):
            return EMPTY
        if may_be_skipped and is_skipped(text):
            return SKIPPED
        raise Unreadable(f"is no {what}. {suggest(text, values)}".strip())

    return Coding(values, read)


def _run_fact(levels: tuple[str, ...], text: str | None) -> int:
    """Return the code of a yes or no about the whole run, which may also be written as one of two `levels`."""
    if is_empty(text) or fold(text) == "unknown":
        return EMPTY
    if fold(text) in levels:
        return levels.index(fold(text))
    is_true = truth(text)
    if is_true is None:
        raise Unreadable("is not yes or no. Write yes, no, or nothing if it was not observed.")
    return int(is_true)


def _defects(node: str, most: int, text: str | None) -> int:
    word = defect_count(text)
    if word is None or word == "skipped":
        return FACT_CODES[word]
    if int(word) > most:
        raise Unreadable(f"is more than the {most:,} `copies` that {node} can have. Count copies, not their mistakes.")
    return int(word)


def _attempts(node: str, most: int, limit: str, text: str | None) -> int:
    number = attempt_count(text)
    if number is None:
        return EMPTY
    if number > most:
        raise Unreadable(f"is more than the {counted(most, 'time')} that {node} can run, which {limit}.")
    return number
