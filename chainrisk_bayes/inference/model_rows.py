"""The rows of one model's ledgers under joint columns, checked and ready to be compiled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.circuit import CircuitBuilder
from chainrisk_bayes.errors import LedgerError, LimitError, listed
from chainrisk_bayes.exact.literals import context_event
from chainrisk_bayes.inference.blanks import empty_rows, settle_blanks
from chainrisk_bayes.inference.counts import Term
from chainrisk_bayes.inference.impossible_rows import refuse_impossible, refuse_impossible_counts
from chainrisk_bayes.inference.moves import finishing_chances, finishing_notices
from chainrisk_bayes.inference.rows import RowLogic
from chainrisk_bayes.inference.units import Block
from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, SKIPPED, Runs
from chainrisk_bayes.model.chances import contexts_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice


@dataclass(frozen=True, eq=False)
class Part:
    """The evidence that one model explains. `keys` names its parameters in a posterior that it shares with others."""

    model: Model
    ledgers: Sequence[Runs]
    terms: Sequence[Term] = ()
    keys: Mapping[str, str] = field(default_factory=dict)


class _Selecting(NamedTuple):
    """Rows that divide the chance of a selected ledger's `patterns` by that of their being selected."""

    cells: np.ndarray
    counts: np.ndarray
    patterns: np.ndarray


class ModelRows:
    """`cells`, `counts` and `cases` are the ledgers' patterns one after another, under the joint `columns`."""

    def __init__(self, part: Part, cases: np.ndarray, *, checked: bool) -> None:
        self.model = model = part.model
        self.ledgers = ledgers = part.ledgers
        self.terms = part.terms
        self.cases = cases
        self.notices: list[Notice] = []
        self._keys = part.keys
        asked = dict.fromkeys(question for term in self.terms for question in term.answers)
        self._column_of = {question: f"[{number}]" for number, question in enumerate(asked)}  # No name has brackets.
        self.columns = _joint_columns(model, ledgers, checked) | dict.fromkeys(self._column_of.values(), ("no", "yes"))
        questions = {name: question for question, name in self._column_of.items()}
        self._finishing = finishing_chances(model, ledgers) if checked else {}  # Questions get the model's own.
        self.notices += finishing_notices(self._finishing)
        try:
            self._logic = RowLogic(model, self.columns, questions, finishing=self._finishing)
        except LimitError as error:
            names = [name for term in self.terms for name in term.names]
            names += (name for runs in ledgers for name in runs.columns)
            raise LimitError(f"{error} This concerns {listed(dict.fromkeys(names), 40)}." if names else error) from None
        self._starts = np.cumsum([0, *(len(runs.counts) for runs in ledgers)])
        self._cells_of_terms = self._term_cells()
        self.cells = np.concatenate([self._cells_of_terms[:0], *(self._recoded(runs) for runs in ledgers)])
        self.counts = np.concatenate([np.zeros(0, np.int64), *(runs.counts for runs in ledgers)])
        if checked:
            self._check()
            self._check_terms(self._cells_of_terms)
        self._share_conditions()
        self.selecting = self._selections()

    def block(self, weights: np.ndarray, builder: CircuitBuilder | None = None) -> Block:
        """Return the patterns, then the `selecting` rows, then the terms. `weights` has one for each pattern."""
        logic = self._logic
        if builder:
            logic = RowLogic(self.model, self.columns, logic.questions, builder, self._keys, self._finishing)
        return Block(
            logic,
            np.concatenate([self.cells, self.selecting.cells, self._cells_of_terms]),
            np.concatenate([self.counts, self.selecting.counts, [term.power for term in self.terms]]),
            np.concatenate([self.cases, np.full(len(self.selecting.counts) + len(self.terms), NO_CASE)]),
            np.concatenate([weights, weights[self.selecting.patterns], np.ones(len(self.terms))]),
        )

    def where(self, pattern: int) -> str:
        ledger = int(np.searchsorted(self._starts, pattern, side="right")) - 1
        return self.ledgers[ledger].where(pattern - int(self._starts[ledger]))

    def _recoded(self, runs: Runs) -> np.ndarray:
        """Return a ledger's cells under the joint columns and their codes."""
        cells = np.full((len(runs.counts), len(self.columns)), EMPTY, np.int32)
        for (name, values), codes in zip(runs.columns.items(), runs.cells.T, strict=True):
            code_of = {value: code for code, value in enumerate(self.columns[name])}
            # The two marks are -2 and -1, so they index the last two entries.
            joint_codes = np.array([*(code_of[value] for value in values), SKIPPED, EMPTY])
            cells[:, self._logic.position[name]] = joint_codes[codes]
        return cells

    def _term_cells(self) -> np.ndarray:
        cells = np.full((len(self.terms), len(self.columns)), EMPTY, np.int32)
        for row, term in zip(cells, self.terms, strict=True):
            for question, answer in term.answers.items():
                row[self._logic.position[self._column_of[question]]] = answer
        return cells

    def _check_terms(self, cells: np.ndarray) -> None:
        has_happened = np.array([term.power > 0 for term in self.terms], bool)
        refuse_impossible_counts(self._logic, cells[has_happened], [term for term in self.terms if term.power > 0])

    def _selections(self) -> _Selecting:
        """Counts are negative. A task's trials share its conditions, so all but one get back the chance of those."""
        parts = [_Selecting(self.cells[:0], self.counts[:0], np.zeros(0, np.int64))]
        is_condition = np.isin(list(self.columns), list(self.model.conditions))
        for runs, start in zip(self.ledgers, self._starts, strict=False):
            if not runs.given:
                continue
            self.notices.append(_selection_notice(runs))
            patterns = start + np.arange(len(runs.counts))
            cells = np.where(
                np.isin(list(self.columns), [*runs.given, "injected", *self.model.free_covariates]),
                self.cells[patterns],
                EMPTY,
            )
            parts.append(_Selecting(cells, -runs.counts, patterns))
            further_trials = runs.counts - independent_units(runs.cases, runs.counts)
            further = further_trials > 0
            conditions = np.where(is_condition, cells[further], EMPTY)
            parts.append(_Selecting(conditions, further_trials[further], patterns[further]))
        return _Selecting(*map(np.concatenate, zip(*parts, strict=True)))

    def _check(self) -> None:
        refuse_impossible(self._logic, self.cells, self.counts, self.where, self._on_unused_columns())
        before = self.cells.copy()
        for runs, start in zip(self.ledgers, self._starts, strict=False):
            self.notices += settle_blanks(self._logic, runs, self.cells[start : start + len(runs.counts)])
        if (before != self.cells).any():
            refuse_impossible(self._logic, self.cells, self.counts, self.where, "Empty cells were read as `skipped`. ")

    def _on_unused_columns(self) -> str:
        """A step that the model lacks can be what makes the rows impossible, and a refusal shows no warnings."""
        notices = [found for runs in self.ledgers for found in runs.notices if found.code == "columns_unused"]
        facts = dict.fromkeys(name for found in notices for name in found.about if "." in name)
        if not facts:
            return ""
        return (
            f"The model knows nothing of {listed(facts, 6)}. If a step is new, add it; an update takes the new model "
            "as `pipeline`, or --pipeline. "
        )

    def _share_conditions(self) -> None:
        """Give every trial of a task the levels that any of them shows."""
        trials = np.flatnonzero(self.cases != NO_CASE)
        if not len(trials):
            return
        for name in self._logic.contexts:
            if name not in self.model.conditions:
                continue
            if shocks := self.model.shocks.keys() & contexts_of(context_event(self.model, name).form):
                raise LedgerError(
                    f"Rows of one `case` share the condition {name!r} but not the shock {min(shocks)!r}, which it is "
                    "`by`. Make that shock a condition, or leave out the column `case`."
                )
            if name in self.columns:
                self._share_level(name, trials)

    def _share_level(self, condition: str, trials: np.ndarray) -> None:
        column = self._logic.position[condition]
        own = self.cells[trials, column]
        level_of_case = np.full(self.cases.max() + 1, EMPTY)
        np.maximum.at(level_of_case, self.cases[trials], own)
        shared = level_of_case[self.cases[trials]]
        clashes = np.flatnonzero((own != EMPTY) & (own != shared))
        if len(clashes):
            first = clashes[0]
            levels = self.columns[condition]
            raise LedgerError(
                f"{self.where(int(trials[first]))}: {condition} is {levels[own[first]]!r} here, but "
                f"{levels[shared[first]]!r} in another row of the same `case`. Trials of one task share their "
                "conditions; what varies is a shock."
            )
        self.cells[trials, column] = shared


def independent_units(cases: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the units of evidence in each pattern. A case counts once, at its first."""
    units = np.where(cases == NO_CASE, counts, 0)
    distinct, first = np.unique(cases, return_index=True)
    units[first[distinct != NO_CASE]] = 1
    return units


def _selection_notice(runs: Runs) -> Notice:
    values = (f"{name} is {runs.columns[name][runs.column(name).max()]}" for name in runs.given)
    text = (
        f"{runs.source} holds only runs in which {' and '.join(values)}. It was taken as selected by that, and says "
        "nothing of how common such runs are. If all real work is like that, state those shares or give counts on them."
    )
    return notice("ledger_selective", text, runs.given)


def _joint_columns(model: Model, ledgers: Sequence[Runs], checked: bool) -> dict[str, tuple[str, ...]]:
    """Return the ledgers' columns with their values, and a column `ran` wherever blanks may have to be settled."""
    columns: dict[str, tuple[str, ...]] = {}
    for runs in ledgers:
        for name, values in runs.columns.items():
            known = model.conditions[name].levels if name in model.conditions else columns.get(name, ())
            columns[name] = tuple(dict.fromkeys((*known, *values)))
        if not checked:
            continue
        for ran, (rows, marks_skips) in empty_rows(model, runs).items():
            may_be_blank = len(rows) > 0 or len(ledgers) > 1
            if may_be_blank and (runs.blank == "skipped" or not marks_skips):
                columns[ran] = ("no", "yes")
    return dict(sorted(columns.items()))
