"""An empty ledger for a model, with each column explained."""

import io
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import polars as pl

from chainrisk_bayes.errors import listed
from chainrisk_bayes.guard.outputs import Content, Output
from chainrisk_bayes.ledger.codes import forced_draws
from chainrisk_bayes.ledger.counted import first_attempt, loaded_chances
from chainrisk_bayes.ledger.writing import write_table, write_text, write_workbook
from chainrisk_bayes.model.chances import NEVER, Parameter, base_of
from chainrisk_bayes.model.description import CORRECT_OR_WRONG, EFFECT_FACTS, OUTCOME_CELLS, Fact, Model, Node
from chainrisk_bayes.model.paths import PATH

RUNS_ADVICE = (
    "One row for each run. Every column is optional: remove those that you do not record.",
    "An empty cell means not observed, which is never the same as no. Write skipped where a node did not run.",
)
TEMPLATE = Content("template", (".csv", ".tsv", ".xlsx"), "Only those can hold its explanations.")
COUNTS_ADVICE = ("One row for each thing that you counted. Leave the others empty, or remove them.",)
COUNTED = (
    "NODE.defect counts a node's mistakes from any cause, in the runs in which it ran; NODE#1 is its first attempt. "
    "Shares need a row for each name, all with the same trials."
)
MEANINGS = {
    "defect": "Did the node itself make a mistake, caught or not?",
    "detected": "Was a mistake of its own noticed, as by an error status?",
    "recovered": "Was what it noticed put right?",
    "wrong": "Was its output wrong, from any cause, also an earlier one?",
    "flagged": "Did it flag the work?",
    "timed_out": "Did a call time out?",
    "applied": "Was a call applied, by its receipt?",
    "wrong_effect": "Was an effect applied with wrong work, and not undone?",
    "duplicate_effect": "Was an effect applied twice or more?",
    "unknown_effect": "Did an effect's calls end with its outcome unknown?",
    "compensated": "Was an effect undone?",
}
YES_NO = "yes, no"
YES_NO_SKIPPED = "yes, no, skipped"


class _Entry(NamedTuple):
    """A column, what its cells hold, and what they mean."""

    column: str
    cells: str
    meaning: str


class _Template(NamedTuple):
    table: pl.DataFrame
    advice: Sequence[str]
    entries: Sequence[_Entry]

    def comments(self) -> list[str]:
        explained = [f"{entry.column}: {entry.meaning} ({entry.cells})" for entry in self.entries]
        return [*self.advice, *explained]

    def guide(self) -> pl.DataFrame:
        advice_rows = [(None, None, line) for line in self.advice]
        schema = dict.fromkeys(_Entry._fields, pl.String)
        return pl.DataFrame([*advice_rows, *map(tuple, self.entries)], schema, orient="row")


def template_text(model: Model, *, counts: bool = False) -> str:
    """Return an empty ledger as CSV, with its explanations above the header."""
    template = _counts_template(model) if counts else _runs_template(model)
    text = io.BytesIO()
    write_text(template.table, text, ",", template.comments())
    return text.getvalue().decode()


def write_template(model: Model, output: Output, *, counts: bool = False) -> None:
    """Write an empty ledger: a workbook with a second sheet of explanations, or text with them above its header."""
    template = _counts_template(model) if counts else _runs_template(model)
    if output.ending == ".xlsx":
        write_workbook({"ledger": template.table, "columns": template.guide()}, output)
    else:
        write_table(template.table, output, comments=template.comments())


def _counts_template(model: Model) -> _Template:
    countable = _countable(model)
    table = pl.DataFrame({"parameter": pl.Series(countable, dtype=pl.String)})
    table = table.with_columns(events=pl.lit(None, pl.Int64), trials=pl.lit(None, pl.Int64))
    entries = [
        _Entry("parameter", "a node, fact, outcome, top event or parameter", COUNTED),
        _Entry("events", "a whole number", "How often it happened."),
        _Entry("trials", "a whole number", "How often it could have happened."),
    ]
    return _Template(table, COUNTS_ADVICE, entries)


def _countable(model: Model) -> list[str]:
    """Return a row for each uncertain chance. A node's defects, which people can count, stand for its `error`."""
    mean_of = {base_of(form): name for name, form in loaded_chances(model).items()}
    defects = []
    errors = set()
    for name, node in model.nodes.items():
        error = base_of(node.error)
        # A tool's defect is that of its last call and a fan's that of any copy, whereas `error` is counted over all.
        if isinstance(error, Parameter) and error.uncertain and not (node.agent or node.is_fan):
            defects.append(f"{first_attempt(model, name)}.defect")
            errors.add(error)
    others = [
        mean_of.get(parameter, name)
        for name, parameter in model.parameters.items()
        if parameter.uncertain and parameter.role in ("chance", "share") and parameter not in errors
    ]
    return [*defects, *others]


def _runs_template(model: Model) -> _Template:
    entries = list(_run_entries(model))
    table = pl.DataFrame(schema={entry.column: pl.String for entry in entries})
    return _Template(table, RUNS_ADVICE, entries)


def _run_entries(model: Model) -> Iterator[_Entry]:
    yield _Entry("run", "any text", "The run's own id. Rows with one id count once.")
    yield _Entry("time", "2025-01-31 14:30", "When the run began. Earlier and later runs are compared.")
    by_judge = ", in the judge's word" if model.judge else ""
    in_part = "Write delivered for work that went out, if nobody knows whether it was correct or wrong."
    yield _Entry("outcome", listed(OUTCOME_CELLS), f"How the run ended{by_judge}. {in_part}")
    if model.judge:
        yield _Entry("true_outcome", listed(CORRECT_OR_WRONG), "What an audit found. Leave it empty in other runs.")
    for name, condition in model.conditions.items():
        yield _Entry(name, listed(condition.levels), "The run's level of this condition.")
    for name in model.free_covariates:
        cells = "a number above 0" if model.covariates[name].is_log else "a number"
        if name in model.width_covariates:
            cells = "a whole number from 1"
        yield _Entry(name, cells, "The run's value of this covariate, with no unit.")
    for name in model.shocks:
        yield _Entry(name, YES_NO, "Was this shock active? Leave it empty if nobody knows.")
    if any(node.is_effect for node in model.nodes.values()):
        yield from (_Entry(fact, YES_NO, MEANINGS[fact]) for fact in EFFECT_FACTS)
    for node in model.nodes.values():
        if not node.agent:
            yield from _node_entries(model, node)
    forced = listed(forced_draws(model), 6)
    yield _Entry("injected", forced, "The defect, timeout or shock that a test forced in this run.")
    yield _Entry("case", "any text", "Rows with the same value are trials of one task.")
    yield _Entry("count", "a whole number", "How many identical runs the row stands for. Empty means 1.")


def _node_entries(model: Model, node: Node) -> Iterator[_Entry]:
    loops = model.loops_around[node.name]
    which_attempt = ""
    if loops:
        first_attempt = node.name + "#1" * len(loops)
        which_attempt = f" Of its last attempt; {first_attempt} in a header speaks of the first."
    if loops and not node.panel:
        yield _Entry(f"{node.name}.attempts", "0 or more", "How many times the node ran in all.")
    if node.traits.routes:
        routes = listed((*model.successors[node.name], "skipped"))
        yield _Entry(f"{node.name}.route", routes, f"The successor taken.{which_attempt}")
    if node.tools:
        yield from _path_entries(model, node)
    if node.is_fan:
        meaning = f"How many of its copies made a mistake. Its other columns speak of any copy.{which_attempt}"
        yield _Entry(f"{node.name}.defects", "0 or more, skipped", meaning)
    for fact in _useful_facts(model, node):
        if fact == "ran":
            yield _Entry(f"{node.name}.ran", YES_NO, "Did the run reach it?")
        else:
            yield _Entry(f"{node.name}.{fact}", YES_NO_SKIPPED, MEANINGS[fact] + which_attempt)
    if node.latency is not None:
        timed = "one copy" if node.is_fan else "its last execution"
        yield _Entry(f"{node.name}.latency", "seconds", f"How long {timed} took.")


def _path_entries(model: Model, agent: Node) -> Iterator[_Entry]:
    cells = f"{listed(agent.tools)}, with # between calls; finish for no calls; skipped"
    meaning = (
        "All of its calls, in order. What was seen of a call follows in brackets, as in TOOL[detected=yes]. "
        "The ledger may instead have a row for each call, with the columns run, node and order."
    )
    for attempts in product(*(range(1, loop.attempts + 1) for loop in model.loops_around[agent.name])):
        yield _Entry(str(Fact(PATH, agent.name, attempts)), cells, meaning)


def _useful_facts(model: Model, node: Node) -> list[str]:
    """Return the node's facts without those that are never true, or that another column says."""
    shocks = model.shocks_on[node.name] if node.has_defects else ()
    is_useful = {
        "ran": node.traits.ends_work,
        "wrong": not (node.traits.ends_work or node.panel),
        "detected": node.detect != NEVER or any(shock.detect != NEVER for shock in shocks),
        "recovered": node.recover != NEVER or any(shock.recover != NEVER for shock in shocks),
        "timed_out": node.timeout != NEVER,
        **dict.fromkeys(EFFECT_FACTS, False),
    }
    return [fact for fact in node.facts if is_useful.get(fact, True)]
