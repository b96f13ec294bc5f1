"""Matching a run ledger's headers to a model, and telling a near miss from a column of the user's own."""

import functools
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

from chainrisk_bayes.errors import LedgerError, ModelError, listed, suggest, together
from chainrisk_bayes.ledger.headers import DESCRIPTIVE, DURATION_SUMS, NODE_COLUMNS, NODE_FACTS, RUN_COLUMNS, split
from chainrisk_bayes.ledger.mapping import Column, outcome_meaning
from chainrisk_bayes.ledger.spelling import Vocabulary, fold
from chainrisk_bayes.model.chances import NEVER
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.facts import parse_fact

# Words that people use for a column, which would change the result if they were passed over.
OTHER_WORDS = {
    **dict.fromkeys(("n", "runs", "nruns", "freq", "frequency"), "count"),
    **dict.fromkeys(("injection", "inject"), "injected"),
}
OTHER_FACTS = {
    **dict.fromkeys(("error", "errors", "fail", "failed", "fault"), "defect"),
    **{"detect": "detected", "recover": "recovered", "flag": "flagged", "timeout": "timed_out", "correct": "wrong"},
    **{"duration": "latency", "retries": "attempts"},
}


@dataclass
class Matched:
    """A table's columns by the model's names for them, and the headers that the model has no use for."""

    columns: dict[str, Column] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)


def can_stop(model: Model) -> bool:
    """Whether the model has any node that can end a run as neither correct nor wrong."""
    return any(
        node.kind in ("voter", "stop")
        or (node.kind == "check" and node.name not in model.fallbacks)
        or node.on_unrecovered
        or node.timeout != NEVER
        for node in model.nodes.values()
    )


def can_skip(model: Model) -> bool:
    return can_stop(model) or any(node.kind in ("router", "check") for node in model.nodes.values())


def match(model: Model, source: str, columns: Iterable[Column], by: Collection[str] = ()) -> Matched:
    """Return the columns that bear on the model. Those in `by` are wanted for something else, so are no mistake."""
    run_names = Vocabulary(dict.fromkeys((*model.contexts, *RUN_COLUMNS)))
    nodes = Vocabulary(model.nodes)
    matched, problems, others = Matched(), [], []
    for column in columns:
        try:
            name = run_names.find(column.header) if not column.mapped else None
            name = name or run_names.find(column.name) or _node_column(model, nodes, column.name)
        except ModelError as error:
            problems.append(f"column {error}")
            continue
        if name is None:
            others.append(column)
        elif name in matched.columns:
            problems.append(f"{matched.columns[name].label} and {column.label} both stand for {name}. Keep one.")
        else:
            matched.columns[name] = column
    for column in others:
        if column.name in (*DESCRIPTIVE, *by) or column.header in by or split(column.name)[1] == "version":
            continue
        if "outcome" not in matched.columns and (meaning := outcome_meaning(fold(column.name))):
            matched.columns["outcome"] = replace(column, meaning=meaning)
        elif near := _near_miss(model, column.name, matched.columns):
            problems.append(
                f"{column.label} is not known. Did you mean {near!r}? Rename it, or map it in `columns`: "
                "to that name, or to None to leave it out."
            )
        elif column.mapped and (split(column.name)[0] or column.meaning.values or column.meaning.negated):
            problems.append(f"{column.label} is nothing in this model. {suggest(column.name, known_columns(model))}")
        else:
            matched.unused.append(column.header)
    if (outcome := matched.columns.get("outcome")) and outcome.meaning.implied and can_stop(model):
        problems.append(
            f"{outcome.label} has two values, but a run of this model can also stop. Say what each means, as in "
            f"columns={{{outcome.header!r}: {{'outcome': {{1: 'correct', 0: 'wrong'}}}}}}."
        )
    if not problems and not matched.columns.keys() - {"count", "case", "injected"}:
        problems.append(
            f"none of its columns ({listed(matched.unused) or 'none that holds evidence'}) is known to this model. Map "
            f"them in `columns` to such names as {listed(known_columns(model), 6)}. A counts ledger has the columns "
            "parameter, events and trials."
        )
    if problems:
        raise LedgerError(together(problems, source))
    return matched


def known_columns(model: Model) -> list[str]:
    facts = [f"{name}.{fact}" for name, node in model.nodes.items() for fact in node.facts if fact != "ran"]
    return ["outcome", *model.contexts, *facts]


def unfilled_nodes(model: Model, columns: Iterable[Column], filled: Iterable[str]) -> list[str]:
    """Return the nodes that have columns of facts, none of which is among the `filled`."""
    nodes = Vocabulary(model.nodes)

    def nodes_of(headers: Iterable[str]) -> set[str]:
        places = (place for place, word in map(split, headers) if word in (*NODE_FACTS, "route", "attempts"))
        return {node for place in places if (node := nodes.find(place.split("#")[0].strip()))}

    return sorted(nodes_of(column.name for column in columns) - nodes_of(filled))


def _node_column(model: Model, nodes: Vocabulary, header: str) -> str | None:
    place, word = split(header)
    written, *attempts = (part.strip() for part in place.split("#"))
    if word not in NODE_COLUMNS or (node := nodes.find(written)) is None:
        return None
    if word not in ("latency", *DURATION_SUMS):
        return str(parse_fact(model, f"{'#'.join((node, *attempts))}.{word}", columns=True))
    if attempts:
        raise ModelError(f"{header!r}: a latency is that of the node's last execution. Write {node}.latency.")
    return f"{node}.{word}"


def _near_miss(model: Model, header: str, present: Collection[str]) -> str | None:
    """Return the known name, absent from the ledger, that a header was probably meant to be."""
    names = [name for name in (*RUN_COLUMNS, *model.contexts) if is_near(header, name)]
    if other := OTHER_WORDS.get(_letters(header)):
        names.append(other)
    for gap in list(re.finditer(r"[._ :/-]+", header))[-3:]:
        written, word = header[: gap.start()], fold(header[gap.end() :])
        facts = [fact for fact in NODE_COLUMNS if is_near(word, fact)]
        facts += [OTHER_FACTS[word]] if word in OTHER_FACTS else []
        written, mark, attempts = written.partition("#")
        for node in model.nodes if facts else ():
            if is_near(written, node):
                names += [f"{node}{mark}{attempts}.{fact}" for fact in facts]
    return next((name for name in names if name not in present), None)


def is_near(written: str, name: str) -> bool:
    """Whether two names differ only in punctuation, or by a slip of one letter (two in a long name)."""
    first, second = _letters(written), _letters(name)
    longest = max(len(first), len(second))
    slips = 0 if longest < 4 else 1 if longest < 9 else 2
    if first == second or abs(len(first) - len(second)) > slips:
        return bool(first) and first == second
    if len(set(first) - set(second)) > slips:  # Spares most pairs the slow comparison.
        return False
    return longest - sum(block.size for block in SequenceMatcher(None, first, second).get_matching_blocks()) <= slips


@functools.lru_cache(2**16)
def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())
