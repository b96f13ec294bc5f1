"""The error for rows that a model cannot produce: the rows, their cells in conflict, and the keys that allow them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from chainrisk_bayes.errors import ChainRiskError, ImpossibleRows, listed, together
from chainrisk_bayes.exact.scenarios import count_levels
from chainrisk_bayes.exact.summation import MOST_ENUMERATED
from chainrisk_bayes.inference.possibility import possible
from chainrisk_bayes.inference.rows import RowLogic
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED
from chainrisk_bayes.model.chances import Default, Fixed, Parameter
from chainrisk_bayes.model.checker import Document, plain
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.edits import insert_check
from chainrisk_bayes.model.kinds import EFFECT_KEYS
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.wording import counted

_CONFLICTS_EXPLAINED = 5
_ROWS_NAMED = 20
_MOST_NODES = 200  # Each edit that is tried compiles the model anew.
_MOST_EDITS = 40
_MOST_REMEDIES = 3

type _Cells = Mapping[str, int]  # Codes by column.


def refuse_impossible(
    logic: RowLogic, cells: np.ndarray, counts: np.ndarray, where: Callable[[int], str], advice: str = ""
) -> None:
    """Raise an error for the rows that the model cannot produce, grouped by the fewest cells that conflict in them."""
    left = np.flatnonzero(~possible(logic, cells))
    if not len(left):
        return
    problems: list[str] = []
    while len(left) and len(problems) < _CONFLICTS_EXPLAINED:
        row = _conflict(logic, cells[left[0]])
        is_alike = ((cells[left] == row) | (row == EMPTY)).all(axis=1)
        alike, left = left[is_alike], left[~is_alike]
        conflict = {name: code for name, code in zip(logic.columns, row.tolist(), strict=True) if code != EMPTY}
        problems.append(
            f"{_places(alike, int(counts[alike].sum()), where)}: no run of this model has "
            f"{_in_words(logic, conflict)}.{_remedy(logic, conflict)}"
        )
    if len(left):
        problems.append(
            f"{counted(int(counts[left].sum()), 'further run')}, such as {where(left[0])}, cannot be either."
        )
    heading = "The ledger" if len(problems) > 1 else ""
    raise ImpossibleRows(
        f"{together(problems, heading)}\n{advice}Correct the cells, or let the model "
        "produce them: a chance that is left out, or fixed at 0 or 1, may need a prior such as `unknown`."
    )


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


def _remedy(logic: RowLogic, cells: _Cells) -> str:
    """Try small edits of the model, and name those after which the cells are possible."""
    model = logic.model
    if len(model.nodes) > _MOST_NODES:
        return ""
    edits = islice(_edits(model, cells), _MOST_EDITS)
    found = list(islice((words for words, document in edits if _allows(logic, document, cells)), _MOST_REMEDIES))
    remedy = f" Such rows are allowed by {', or by '.join(found)}." if found else ""
    of_wrong = [name for name in cells if name.endswith(".wrong") and _node_of(name) in model.nodes]
    if len(of_wrong) > 1 and all(model.nodes[_node_of(name)].has_defects for name in of_wrong):
        own = {name.removesuffix("wrong") + "defect" if name in of_wrong else name: name for name in cells}
        renamed = RowLogic(model, {new: logic.columns[old] for new, old in own.items()})
        if possible(renamed, np.array([[cells[old] for old in own.values()]]))[0]:
            remedy += (
                " `wrong` is of the work so far. If a label speaks of that step alone, its column is "
                f"{listed(name for name in own if name not in cells)}."
            )
    return remedy


def _allows(logic: RowLogic, document: Document, cells: _Cells) -> bool:
    try:
        edited = RowLogic(read_model(document), {name: logic.columns[name] for name in cells})
        return bool(possible(edited, np.array([list(cells.values())]))[0])
    except ChainRiskError:
        return False


def _node_of(column: str) -> str:
    return column.rpartition(".")[0].partition("#")[0]


def _edits(model: Model, cells: _Cells) -> Iterator[tuple[str, Document]]:
    """Yield edits in words and as documents, those at the nodes that the cells name first."""
    named = [node for name, node in model.nodes.items() if name in map(_node_of, cells)]
    for node in named:
        yield from _freed_chances(model, node, cells)
    for node in named:
        if not (node.traits.routes or node.traits.ends_work):
            words = (
                f"a node with `kind: check`, `detect: unknown` and `recover: unknown` after {node.name!r}, since "
                "only a check mends work that came in wrong"
            )
            yield words, insert_check(model, node.name, None, (), None, {"detect": "unknown", "recover": "unknown"})
    if "outcome" in cells and not model.judge:
        judge = {"false_positive": "unknown", "false_negative": "unknown"}
        yield "the model's key `judge`, if the outcomes' labels can err", plain(model.document) | {"judge": judge}
    for node in model.nodes.values():
        if node not in named:
            yield from _freed_chances(model, node, cells)


def _freed_chances(model: Model, node: Node, cells: _Cells) -> Iterator[tuple[str, Document]]:
    certain = [key for key in node.traits.chance_keys if _is_certain(getattr(node, key))]
    if all(name.endswith((".wrong", ".defect")) for name in cells):
        # Work that timed out is not wrong either, but that is not what such labels mean.
        certain = [key for key in certain if key != "timeout"]
    groups: list[Sequence[str]] = [[key] for key in certain if node.is_effect or key not in EFFECT_KEYS]
    if "detect" in certain and "recover" in certain:  # Nothing is recovered unless it is detected.
        groups.append(["detect", "recover"])
    for keys in groups:
        document = plain(model.document)
        document["nodes"][node.name] = (document["nodes"][node.name] or {}) | dict.fromkeys(keys, "unknown")
        yield f"{' and '.join(f'`{key}: unknown`' for key in keys)} on {node.name!r}", document


def _is_certain(chance: object) -> bool:
    return isinstance(chance, Default) or (isinstance(chance, Parameter) and chance.prior in (Fixed(0), Fixed(1)))
