"""An empty ledger for a model, with each column explained."""

import io
from collections.abc import Iterator, Sequence

import polars as pl

from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.ledger.runs import forced_draws
from chainrisk_bayes.ledger.writing import table_format, write_table, write_text, write_titled_tables
from chainrisk_bayes.model.chances import NEVER
from chainrisk_bayes.model.description import EFFECT_FACTS, OUTCOMES, Model, Node

RUNS = (
    "One row for each run. Every column is optional: remove those that you do not record.",
    "An empty cell means not observed, which is never the same as no. Write skipped where a node did not run.",
)
COUNTS = ("One row for each parameter that you measured. Leave the others empty, or remove them.",)
MEANINGS = {
    "defect": "Did the node itself make a mistake, caught or not?",
    "detected": "Was a mistake of its own noticed, as by an error status?",
    "recovered": "Was what it noticed put right?",
    "wrong": "Was its output wrong, from any cause, also an earlier one?",
    "flagged": "Did the check flag the work?",
    "timed_out": "Did a call time out?",
    "applied": "Was a call applied, by its receipt?",
    "wrong_effect": "Was an effect applied with wrong work, and not undone?",
    "duplicate_effect": "Was an effect applied twice or more?",
    "unknown_effect": "Did an effect's calls end with its outcome unknown?",
    "compensated": "Was an effect undone?",
}
YES_NO, OF_NODE = "yes, no", "yes, no, skipped"

type Entry = tuple[str, str, str]


def run_columns(model: Model) -> Iterator[Entry]:
    """Yield each column of a run ledger, with what its cells hold and what they mean."""
    yield "run", "any text", "The run's own id. It is no evidence."
    yield "time", "2025-01-31 14:30", "When the run began. It is no evidence."
    yield "outcome", listed(OUTCOMES), "How the run ended."
    for name, condition in model.conditions.items():
        yield name, listed(condition.levels), "The run's level of this condition."
    for name in model.shocks:
        yield name, YES_NO, "Was this shock active? Leave it empty if nobody knows."
    if any(node.is_effect for node in model.nodes.values()):
        yield from ((fact, YES_NO, MEANINGS[fact]) for fact in EFFECT_FACTS)
    for node in model.nodes.values():
        yield from _node_columns(model, node)
    yield "injected", listed(forced_draws(model), 6), "The defect, timeout or shock that a test forced in this run."
    yield "case", "any text", "Rows with the same value are trials of one task."
    yield "count", "a whole number", "How many identical runs the row stands for. Empty means 1."


def _node_columns(model: Model, node: Node) -> Iterator[Entry]:
    shocks, loops = model.shocks_on[node.name], model.loops_around[node.name]
    can_detect = node.detect != NEVER or any(shock.detect != NEVER for shock in shocks)
    useful = {
        "ran": node.kind == "stop",
        "wrong": node.kind != "stop",
        "detected": can_detect,
        "recovered": node.recover != NEVER or any(shock.recover != NEVER for shock in shocks),
        "timed_out": node.timeout != NEVER,
        **dict.fromkeys(EFFECT_FACTS, False),
    }
    last = ""
    if loops:
        last = f" Of its last attempt; {node.name}{'#1' * len(loops)} in a header speaks of the first."
        yield f"{node.name}.attempts", "0 or more", "How many times the node ran in all."
    if node.kind == "router":
        yield f"{node.name}.route", listed((*model.successors[node.name], "skipped")), f"The successor taken.{last}"
    for fact in node.facts:
        if useful.get(fact, True):
            meaning = "Did the run reach it?" if fact == "ran" else MEANINGS[fact] + last
            yield f"{node.name}.{fact}", YES_NO if fact == "ran" else OF_NODE, meaning
    if node.latency is not None:
        yield f"{node.name}.latency", "seconds", "How long its last execution took."


def _template(model: Model, counts: bool) -> tuple[pl.DataFrame, Sequence[str], list[Entry]]:
    if not counts:
        entries = list(run_columns(model))
        return pl.DataFrame(schema={name: pl.String for name, _, _ in entries}), RUNS, entries
    names = [name for name, p in model.parameters.items() if p.uncertain and p.role in ("chance", "share")]
    entries = [
        ("parameter", "a parameter's name", "Shares need a row for each name, all with the same trials."),
        ("events", "a whole number", "How often it happened."),
        ("trials", "a whole number", "How often it could have happened."),
    ]
    table = pl.DataFrame({"parameter": pl.Series(names, dtype=pl.String)})
    return table.with_columns(events=pl.lit(None, pl.Int64), trials=pl.lit(None, pl.Int64)), COUNTS, entries


def _comments(advice: Sequence[str], entries: Sequence[Entry]) -> list[str]:
    return [*advice, *(f"{name}: {meaning} ({cells})" for name, cells, meaning in entries)]


def template_text(model: Model, *, counts: bool = False) -> str:
    table, advice, entries = _template(model, counts)
    write_text(table, text := io.BytesIO(), ",", _comments(advice, entries))
    return text.getvalue().decode()


def write_template(model: Model, path: PathLike, *, counts: bool = False) -> None:
    """Write an empty ledger: a workbook with a second sheet of explanations, or text with them above its header."""
    if (kind := table_format(path)) not in (".csv", ".tsv", ".xlsx"):
        raise ChainRiskError(f"{path}: a template is written as .csv, .tsv or .xlsx, which can hold its explanations.")
    table, advice, entries = _template(model, counts)
    if kind == ".xlsx":
        rows = [*((None, None, line) for line in advice), *entries]
        guide = pl.DataFrame(rows, dict.fromkeys(("column", "cells", "meaning"), pl.String), orient="row")
        write_titled_tables({"ledger": table, "columns": guide}, path)
    else:
        write_table(table, path, comments=_comments(advice, entries))
