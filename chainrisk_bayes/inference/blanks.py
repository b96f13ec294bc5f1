"""Empty cells that may hide a skipped node."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.errors import LedgerError, listed, together
from chainrisk_bayes.inference.possibility import possible
from chainrisk_bayes.inference.rows import RowLogic, distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED, Runs
from chainrisk_bayes.model.description import OUTCOME_COLUMNS, Fact, Model
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.notices import Notice, notice

NO, YES = range(2)  # The codes in a column `NODE.ran`.


class Blanks(NamedTuple):
    """The rows in which a node has no filled cell, and whether its ledger ever says that the node was skipped."""

    rows: np.ndarray
    marks_skips: bool


def node_columns(model: Model, runs: Runs) -> dict[Fact, list[str]]:
    """Group a ledger's columns by node, each numbered attempt apart, under the fact that the node ran."""
    groups: dict[Fact, list[str]] = {}
    for name in runs.columns:
        if name in (*OUTCOME_COLUMNS, "injected") or name in model.circumstances:
            continue
        fact = parse_fact(model, name, columns=True)
        if fact.node is not None:
            groups.setdefault(Fact("ran", fact.node, fact.attempts), []).append(name)
    return groups


def empty_rows(model: Model, runs: Runs) -> dict[str, Blanks]:
    """Return the blanks of each node that has any filled cell, under the name of its column `ran`."""
    blanks = {}
    for ran, names in node_columns(model, runs).items():
        codes = np.column_stack([runs.column(name) for name in names])
        empty = (codes == EMPTY).all(axis=1)
        if empty.all():
            continue
        marks_skips = (codes == SKIPPED).any()
        if runs.blank != "skipped":
            # In `ran` and `attempts`, the first code is how a ledger writes that the node was skipped.
            of_running = [name.endswith((".ran", ".attempts")) for name in names]
            marks_skips |= (codes[:, of_running] == NO).any()
        blanks[str(ran)] = Blanks(np.flatnonzero(empty), bool(marks_skips))
    return blanks


def _node_of(ran: str) -> str:
    return ran.removesuffix(".ran")


def _left_open(logic: RowLogic, cells: np.ndarray, ran: str, rows: np.ndarray) -> np.ndarray:
    """Return those of the rows that the model can produce both with and without the node running."""
    only_contexts = np.array([name == "injected" or name in logic.model.contexts for name in logic.columns])
    all_columns = np.ones_like(only_contexts)
    # Most nodes run whatever happens, which the contexts alone show, and far more cheaply than whole rows.
    for kept, answer in ((only_contexts, NO), (all_columns, NO), (all_columns, YES)):
        asked = np.where(kept, cells[rows], EMPTY)
        asked[:, logic.position[ran]] = answer
        first, which = distinct_rows(asked)
        rows = rows[possible(logic, asked[first])[which]]
    return rows


def settle_blanks(logic: RowLogic, runs: Runs, cells: np.ndarray, only: int | None = None) -> list[Notice]:
    """Apply the ledger's `blank` to its `cells` where they leave open whether a node ran. Return the notices.

    With `only`, all other patterns are left alone.
    """
    open_rows: dict[str, np.ndarray] = {}
    unobserved = []
    for ran, (all_empty, marks_skips) in empty_rows(logic.model, runs).items():
        empty = all_empty if only is None else all_empty[all_empty == only]
        if not len(empty) or (marks_skips and runs.blank != "skipped"):
            continue
        rows = _left_open(logic, cells, ran, empty)
        if not len(rows):
            continue
        if marks_skips:
            unobserved.append(_node_of(ran))
        else:
            open_rows[ran] = rows

    if runs.blank == "skipped":
        for ran, rows in open_rows.items():
            cells[rows, logic.position[ran]] = NO
        if not unobserved:
            return []
        text = (
            f"{runs.source} writes `skipped` for {listed(unobserved)}, so empty cells there were read as not observed."
        )
        return [notice("blank_unobserved", text, unobserved)]
    if not open_rows:
        return []
    if runs.blank != "unobserved":
        raise _ambiguous(runs, open_rows)
    nodes = [_node_of(ran) for ran in open_rows]
    text = (
        f"{runs.source}: empty cells of {listed(nodes)} were read as not observed. If they are empty because the "
        "node did not run, how often it runs is overstated, perhaps by far."
    )
    return [notice("blank_unobserved", text, nodes)]


def _ambiguous(runs: Runs, open_rows: Mapping[str, np.ndarray]) -> LedgerError:
    problems = [
        f"{runs.where(int(rows[0]))}: {_node_of(ran)!r} has no filled cell here and in "
        f"{int(runs.counts[rows].sum()) - 1:,} more runs, and nothing else says whether it ran."
        for ran, rows in open_rows.items()
    ]
    heading = runs.source if len(problems) > 1 else ""
    return LedgerError(
        f"{together(problems, heading)}\nWrite `skipped` where the node did not run, "
        "add the column that settles it (such as the router's route), or say what empty means: blank='skipped' or "
        "blank='unobserved' (on the command line, --blank)."
    )
