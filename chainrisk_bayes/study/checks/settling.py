"""Whether a top event happened in each row of a ledger, as far as the row's own cells settle that."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.inference.observations import DELIVERY
from chainrisk_bayes.inference.possibility import possible
from chainrisk_bayes.inference.rows import RowLogic, distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY, ONLY_DELIVERED, SKIPPED
from chainrisk_bayes.model.description import (
    CORRECT_OR_WRONG,
    EFFECT_FACTS,
    OUTCOMES,
    TIMED_FACTS,
    Fact,
    When,
    facts_of,
)
from chainrisk_bayes.study.checks.observed import NO, YES, Observed


class Settling:
    """`cells` has a code for each pattern and each of the event's `variables`: the outcome, and its other facts.

    Where more runs say whether the work was delivered than whether it was right, the outcome is two variables.
    """

    def __init__(self, observed: Observed, when: When) -> None:
        self._observed = observed
        self._when = when
        self._outcomes = _outcomes(observed)
        codes: dict[Fact, np.ndarray] = {}
        for fact in dict.fromkeys(facts_of(when)):
            codes |= self._outcomes if fact.node is None and fact.name in OUTCOMES else {fact: _codes(observed, fact)}
        self.variables = list(codes)
        self.cells = np.column_stack(list(codes.values())).astype(int)

    @cached_property
    def truth(self) -> np.ndarray:
        """`YES`, `NO` or `EMPTY` for each pattern."""
        first, which = distinct_rows(self.cells)
        return self._truth_of(self.cells[first])[which]

    @cached_property
    def speaks(self) -> np.ndarray:
        """Which patterns are of a ledger that settles the event in any of its rows."""
        ledger = self._observed.ledger_of
        return np.isin(ledger, ledger[self.truth != EMPTY])

    def truth_given(self, known: Mapping[int, int]) -> int:
        """Return the truth that follows from the codes of some variables alone."""
        row = np.full((1, len(self.variables)), EMPTY)
        row[0, list(known)] = list(known.values())
        return int(self._truth_of(row)[0])

    def _truth_of(self, cells: np.ndarray) -> np.ndarray:
        """An event is settled where all the outcomes that a row allows agree on it."""
        column = dict(zip(self.variables, cells.T, strict=True))
        written = [column[variable] for variable in self._outcomes if variable in column]
        may_be_true = np.zeros(len(cells), bool)
        may_be_false = np.zeros(len(cells), bool)
        for code, outcome in enumerate(OUTCOMES):
            agreeing = (code, EMPTY, ONLY_DELIVERED) if outcome in CORRECT_OR_WRONG else (code, EMPTY)
            allowed = np.isin(written, agreeing).reshape(-1, len(cells)).all(axis=0)
            if not allowed.any():
                continue
            column |= {Fact(name): np.full(len(cells), YES if name == outcome else NO) for name in OUTCOMES}
            truth = _three_valued(self._when, column.__getitem__)
            may_be_true |= allowed & (truth != NO)
            may_be_false |= allowed & (truth != YES)
        return np.select([~may_be_false, ~may_be_true], [YES, NO], EMPTY)


def _three_valued(when: When, codes_of: Callable[[Fact], np.ndarray]) -> np.ndarray:
    """Kleene's logic, with `EMPTY` for unknown."""
    if isinstance(when, Fact):
        return codes_of(when)
    terms = np.array([_three_valued(term, codes_of) for term in when.terms])
    if when.operator == "not":
        return np.select([terms[0] == YES, terms[0] == NO], [NO, YES], EMPTY)
    decisive, otherwise = (YES, NO) if when.operator == "any" else (NO, YES)
    return np.select([(terms == decisive).any(axis=0), (terms == otherwise).all(axis=0)], [decisive, otherwise], EMPTY)


def _codes(observed: Observed, variable: Fact) -> np.ndarray:
    if variable.node is not None:
        return _of_node(observed, variable)
    if variable.name in TIMED_FACTS:
        return _two_sided(observed, timed_codes(observed, variable.name))
    if variable.name in EFFECT_FACTS:
        return _of_any_effect(observed, variable.name)
    return observed.runs.column(variable.name).astype(int)


def timed_codes(observed: Observed, name: str) -> np.ndarray:
    """Return whether each pattern's runs were late, or over budget."""
    if name not in observed.runs.strata:
        return observed.runs.column(name).astype(int)
    words = observed.runs.strata[name]
    return np.select([words == "yes", words == "no"], [YES, NO], EMPTY)


def _two_sided(observed: Observed, codes: np.ndarray) -> np.ndarray:
    """Where a ledger can only say yes or nothing, as with one measure of two budgets, its filled rows are no sample."""
    ledger = observed.ledger_of
    one_sided = np.isin(ledger, ledger[codes == EMPTY]) & ~np.isin(ledger, ledger[codes == NO])
    return np.where(one_sided, EMPTY, codes)


def _outcomes(observed: Observed) -> dict[Fact, np.ndarray]:
    """Return the variables of the outcome, by their columns. A judge's word says only that the work was delivered."""
    truth = {Fact(observed.truth_column): observed.runs.column(observed.truth_column)}
    if DELIVERY in observed.position:
        return {Fact(DELIVERY): observed.deliveries} | truth
    if not observed.model.judge:
        return truth
    judged = {Fact("outcome"): observed.deliveries}
    return judged | truth if observed.truth_column in observed.position else judged


def _of_any_effect(observed: Observed, name: str) -> np.ndarray:
    """The run's own column, or else the columns of its effects. With no effect, no such fact can be true."""
    model = observed.model
    effects = [node.name for node in model.nodes.values() if node.is_effect]
    by_node = np.array([_of_node(observed, Fact(name, node)) for node in effects], int).reshape(-1, len(observed.cells))
    of_nodes = np.select([(by_node == YES).any(axis=0), (by_node == NO).all(axis=0)], [YES, NO], EMPTY)
    own = observed.runs.column(name)
    return np.where(own >= 0, own, of_nodes)


def _of_node(observed: Observed, fact: Fact) -> np.ndarray:
    """A fact of a node that did not run is false."""
    ran = _ran(observed, fact)
    if fact.name == "ran":
        return ran
    codes = observed.runs.column(str(fact)).astype(int)
    codes[(codes == SKIPPED) | (ran == NO)] = NO
    return codes


def _ran(observed: Observed, fact: Fact) -> np.ndarray:
    ran = np.full(len(observed.cells), EMPTY)
    for name, other in observed.facts.items():
        if other.node == fact.node and other.attempts == fact.attempts:
            codes = observed.codes(name)
            skipped = (codes == SKIPPED) | ((codes == NO) & (other.name in ("ran", "attempts")))
            ran[codes != EMPTY] = np.where(skipped, NO, YES)[codes != EMPTY]
    if (ran == EMPTY).any():
        _settle_by_paths(observed, Fact("ran", fact.node, fact.attempts), ran)
    return ran


def _settle_by_paths(observed: Observed, fact: Fact, ran: np.ndarray) -> None:
    """Fill in whether a node ran where the routes, flags and attempts of a row leave no doubt."""
    paths = [name for name, other in observed.facts.items() if other.name in ("route", "flagged", "attempts")]
    if not paths:
        return
    columns = {name: observed.runs.columns[name] for name in paths} | {str(fact): ("no", "yes")}
    try:
        logic = RowLogic(observed.model, columns)
    except LimitError:  # Past the exact engine, the doubt stays.
        return
    rows = np.flatnonzero(ran == EMPTY)
    cells = np.column_stack([observed.codes(name)[rows] for name in paths])
    first, which = distinct_rows(cells)
    for answer, other in ((YES, NO), (NO, YES)):
        asked = np.column_stack([cells[first], np.full(len(first), other)])
        ran[rows[~possible(logic, asked)[which]]] = answer
