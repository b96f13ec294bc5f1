"""The error for rows that a model cannot produce: the rows, their cells in conflict, and the keys that allow them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from chainrisk_bayes.errors import ChainRiskError, ImpossibleRows, LedgerError, listed, together
from chainrisk_bayes.exact.scenarios import count_levels
from chainrisk_bayes.exact.summation import MOST_ENUMERATED
from chainrisk_bayes.inference.counts import Term
from chainrisk_bayes.inference.possibility import possible
from chainrisk_bayes.inference.remedies import STOP_KEYS, Conflict, Edit, other_edits, stop_edits
from chainrisk_bayes.inference.rows import RowLogic
from chainrisk_bayes.ledger.counted import Ending, Happening
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED
from chainrisk_bayes.model.checker import Document
from chainrisk_bayes.model.description import OUTCOME_COLUMNS, Fact, facts_of
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.kinds import STOPS
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.wording import counted

_CONFLICTS_EXPLAINED = 5
_ROWS_NAMED = 20
_MOST_NODES = 200  # Each edit that is tried compiles the model anew.
_MOST_EDITS = 40
_MOST_REMEDIES = 3
_MOST_SOUND_ROWS = 2000

type _Cells = Mapping[str, int]  # Codes by column.


def refuse_impossible(
    logic: RowLogic, cells: np.ndarray, counts: np.ndarray, where: Callable[[int], str], advice: str = ""
) -> None:
    """Raise an error for the rows that the model cannot produce, grouped by the fewest cells that conflict in them."""
    is_possible = possible(logic, cells)
    left = np.flatnonzero(~is_possible)
    if not len(left):
        return
    problems: list[str] = []
    remedies = []
    while len(left) and len(problems) < _CONFLICTS_EXPLAINED:
        row = _conflict(logic, cells[left[0]])
        is_alike = ((cells[left] == row) | (row == EMPTY)).all(axis=1)
        alike, left = left[is_alike], left[~is_alike]
        remedies.append(_remedy(logic, row, cells[is_possible]))
        problems.append(
            f"{_places(alike, int(counts[alike].sum()), where)}: no run of this model has "
            f"{_in_words(logic, _filled(logic, row))}.{remedies[-1]}"
        )
    if len(left):
        problems.append(
            f"{counted(int(counts[left].sum()), 'further run')}, such as {where(left[0])}, cannot be either."
        )
    heading = "The ledger" if len(problems) > 1 else ""
    raise ImpossibleRows(f"{together(problems, heading)}\n{advice}{_closing_advice('cells', remedies)}")


def refuse_impossible_counts(logic: RowLogic, cells: np.ndarray, terms: Sequence[Term]) -> None:
    """Raise an error for the terms of counts ledgers that cannot happen. `cells` has a row for each."""
    is_possible = possible(logic, cells)
    impossible = np.flatnonzero(~is_possible).tolist()
    if not impossible:
        return
    remedies = {term: _remedy(logic, cells[term], cells[is_possible]) for term in impossible[:_CONFLICTS_EXPLAINED]}
    problems = [
        f"{terms[term].impossible}, which no run of this model can.{remedies.get(term, '')}" for term in impossible
    ]
    raise LedgerError(f"{together(problems)}\n{_closing_advice('counts', remedies.values())}")


def _closing_advice(evidence: str, remedies: Iterable[str]) -> str:
    guess = (
        "" if all(remedies) else ": a chance that is left out, or fixed at 0 or 1, may need a prior such as `unknown`"
    )
    return f"Correct the {evidence}, or let the model produce them{guess}."


def _places(patterns: np.ndarray, runs: int, where: Callable[[int], str]) -> str:
    """Equal rows that have been added up are known by the first of them."""
    places = sorted(dict.fromkeys(map(where, patterns.tolist())), key=lambda place: (len(place), place))[:_ROWS_NAMED]
    source, _, _ = places[0].rpartition("row ")
    named = ", ".join([places[0], *(place.removeprefix(source) for place in places[1:])])
    return f"{named} ({runs:,} runs in all have these cells)" if runs > len(places) else named


def _conflict(logic: RowLogic, row: np.ndarray) -> np.ndarray:
    """Empty each cell without which the row is still impossible."""
    row = row.copy()
    for column in np.flatnonzero(row != EMPTY):
        code = row[column]
        row[column] = EMPTY
        too_open = count_levels(logic.model, logic.hidden(row[None])) > MOST_ENUMERATED
        if too_open or possible(logic, row[None])[0]:
            row[column] = code
    return row


def _in_words(logic: RowLogic, cells: _Cells) -> str:
    words = {name: "skipped" if code == SKIPPED else logic.columns[name][code] for name, code in cells.items()}
    return " with ".join(f"{name} = {word}" for name, word in words.items())


def _remedy(logic: RowLogic, row: np.ndarray, sound: np.ndarray) -> str:
    """Try small edits of the model, and name those after which a row is possible, and the `sound` ones stay so."""
    model = logic.model
    cells = _filled(logic, row)
    if cells.keys() == set(OUTCOME_COLUMNS) and any(logic.columns[name][code] in STOPS for name, code in cells.items()):
        return " A run ends in one way, and only delivered work is audited. Leave `true_outcome` empty at a stop."
    conflict = _spoken_of(logic, cells)
    found: list[tuple[Edit, bool]] = []
    if len(model.nodes) <= _MOST_NODES:
        # Where a stop only has another name, to free a chance would explain it by a cause that it does not have.
        for edits in (stop_edits(model, conflict), other_edits(model, conflict)):
            found += _allowing(logic, cells, edits, sound)
            if any(keeps for _, keeps in found):
                break
    if harmless := [edit.words for edit, keeps in found if keeps]:
        words = f" Such rows are allowed by {', or by '.join(harmless)}."
    elif found:
        allowing = ", or by ".join(edit.words for edit, _ in found[:_MOST_REMEDIES])
        words = f" Such rows are allowed by {allowing}, but others would then be impossible."
    elif conflict.stops:
        words = f" How a node stops a run is set by its key {' or '.join(f'`{key}`' for key in STOP_KEYS)}."
    else:
        words = ""
    return words + _advice_on_wrong(logic, cells)


def _filled(logic: RowLogic, row: np.ndarray) -> _Cells:
    return {name: code for name, code in zip(logic.columns, row.tolist(), strict=True) if code != EMPTY}


def _spoken_of(logic: RowLogic, cells: _Cells) -> Conflict:
    model = logic.model
    facts: list[Fact] = []
    outcomes: list[str] = []
    attempts = []
    for name, code in cells.items():
        question = logic.questions.get(name)
        if isinstance(question, Ending):
            outcomes += sorted(question.outcomes)
        elif isinstance(question, Happening):
            facts += facts_of(question.when)
        elif name in OUTCOME_COLUMNS:
            outcomes.append(logic.columns[name][code])
        elif not (question or name == "injected" or name in model.circumstances):
            facts.append(parse_fact(model, name, columns=True))
            if facts[-1].name == "attempts":
                attempts.append(int(logic.columns[name][code]))
    stops = [outcome for outcome in dict.fromkeys(outcomes) if outcome in STOPS]
    return Conflict(facts, stops, attempts, is_of_outcome=bool(outcomes))


def _allowing(logic: RowLogic, cells: _Cells, edits: Iterable[Edit], sound: np.ndarray) -> Iterator[tuple[Edit, bool]]:
    """Yield the first edits that allow the cells, each with whether it keeps the `sound` rows possible."""
    harmless = 0
    for edit in islice(edits, _MOST_EDITS):
        if _allows(logic, edit.document, list(cells), np.array([list(cells.values())])):
            keeps = edit.only_adds or _allows(logic, edit.document, list(logic.columns), sound[:_MOST_SOUND_ROWS])
            yield edit, keeps
            harmless += keeps
            if harmless == _MOST_REMEDIES:
                return


def _allows(logic: RowLogic, document: Document, columns: Sequence[str], rows: np.ndarray) -> bool:
    try:
        edited = RowLogic(read_model(document), {name: logic.columns[name] for name in columns}, logic.questions)
        return bool(possible(edited, rows).all())
    except ChainRiskError:
        return False


def _advice_on_wrong(logic: RowLogic, cells: _Cells) -> str:
    model = logic.model
    of_wrong = [name for name in cells if name.endswith(".wrong") and _node_of(name) in model.nodes]
    if len(of_wrong) < 2 or not all(model.nodes[_node_of(name)].has_defects for name in of_wrong):
        return ""
    own = {name.removesuffix("wrong") + "defect" if name in of_wrong else name: name for name in cells}
    renamed = RowLogic(model, {new: logic.columns[old] for new, old in own.items()})
    if not possible(renamed, np.array([[cells[old] for old in own.values()]]))[0]:
        return ""
    return (
        " `wrong` is of the work so far. If a label speaks of that step alone, its column is "
        f"{listed(name for name in own if name not in cells)}."
    )


def _node_of(column: str) -> str:
    return column.rpartition(".")[0].partition("#")[0]
