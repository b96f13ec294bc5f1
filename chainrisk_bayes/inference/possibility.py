"""Which rows a model can produce at all: impossible rows, and empty cells that hide skipped nodes."""

from collections.abc import Callable, Sequence

import numpy as np

from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.errors import LedgerError, LimitError, listed, together
from chainrisk_bayes.exact.scenarios import Grid, all_scenarios, count_levels
from chainrisk_bayes.exact.summation import MOST_ENUMERATED
from chainrisk_bayes.inference.rows import RowLogic, distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED, Runs
from chainrisk_bayes.model.chances import Fixed
from chainrisk_bayes.model.description import Fact, Model
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.notices import Notice, notice

_ROWS_EXPLAINED = 5
NO, YES = 0, 1


def hidden_contexts(logic: RowLogic, cells: np.ndarray) -> list[str]:
    hidden = logic.hidden(cells)
    if (levels := count_levels(logic.model, hidden)) > MOST_ENUMERATED:
        raise LimitError(
            f"The ledger leaves {levels:,} combinations of {listed(hidden)} open; a fit sums over {MOST_ENUMERATED:,} "
            "at most, which is twelve coupled shocks. Record some of them in every row, or merge shocks."
        )
    return hidden


def possible(logic: RowLogic, cells: np.ndarray) -> np.ndarray:
    """Return whether each row has a chance above 0, in logic and not in floats, which could underflow."""
    if not len(cells):
        return np.zeros(0, bool)
    hidden = hidden_contexts(logic, cells)
    rows = logic.multiplied(logic.of_runs(cells), logic.of_contexts(cells, logic.contexts, hidden))
    circuit = logic.builder.build(rows)
    scenarios = all_scenarios(logic.model, hidden, logic.latents, Grid(1, 0))
    priors = [logic.model.parameters[str(key)].prior for key in circuit.parameters]
    sides = [True, *(prior != Fixed(end) for prior in priors for end in (0, 1))]
    can = np.zeros(circuit.first_op + len(circuit.ops), np.bool_)
    can[1 : len(sides) + 1] = sides
    first_link = circuit.first_op - 2 * len(circuit.links)
    can[first_link : circuit.first_op] = can[(circuit.links[:, :1] + np.arange(2)).ravel()]
    return _in_any_scenario(can, len(sides) + 1, scenarios.table(circuit), circuit.ops, circuit.outputs)


@kernel
def _in_any_scenario(
    can: np.ndarray, first_setting: int, settings: np.ndarray, ops: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    found, first_op = np.zeros(len(outputs), np.bool_), len(can) - len(ops)
    for scenario in range(len(settings)):
        for i in range(settings.shape[1]):
            can[first_setting + i] = settings[scenario, i] != 0
        for i in range(len(ops)):
            can[first_op + i] = (can[ops[i, 0]] & can[ops[i, 1]]) | (can[ops[i, 2]] & can[ops[i, 3]])
        for i in range(len(outputs)):
            found[i] |= can[outputs[i]]
    return found


def refuse_impossible(logic: RowLogic, cells: np.ndarray, where: Callable[[int], str], advice: str = "") -> None:
    """Raise an error that names the rows that the model cannot produce, and the fewest cells that conflict in each."""
    bad = np.flatnonzero(~possible(logic, cells)).tolist()
    if not bad:
        return
    problems = [
        f"{where(row)}: no run of this model has {_conflict(logic, cells[row])}." for row in bad[:_ROWS_EXPLAINED]
    ]
    if rest := bad[_ROWS_EXPLAINED:]:
        problems.append(f"{len(rest):,} more kinds of row are impossible too, such as {where(rest[0])}.")
    raise LedgerError(
        f"{together(problems, 'The ledger' if len(problems) > 1 else '')}\n{advice}Correct the cells, or let the model "
        "produce them: a chance that is left out, or fixed at 0 or 1, may need a prior such as `unknown`."
    )


def _conflict(logic: RowLogic, row: np.ndarray) -> str:
    row = row.copy()
    for column in np.flatnonzero(row != EMPTY):
        code, row[column] = row[column], EMPTY
        if count_levels(logic.model, logic.hidden(row[None])) > MOST_ENUMERATED or possible(logic, row[None])[0]:
            row[column] = code
    cells = zip(logic.columns.items(), row.tolist(), strict=True)
    return " with ".join(
        f"{name} = {'skipped' if c == SKIPPED else values[c]}" for (name, values), c in cells if c != EMPTY
    )


def node_columns(model: Model, runs: Runs) -> dict[Fact, list[str]]:
    """Group a ledger's columns by node, each numbered attempt apart, under the fact that the node ran."""
    groups: dict[Fact, list[str]] = {}
    for name in runs.columns:
        if name not in ("outcome", "injected") and name not in model.contexts:
            fact = parse_fact(model, name, columns=True)
            if fact.node is not None:
                groups.setdefault(Fact("ran", fact.node, fact.attempts), []).append(name)
    return groups


def empty_rows(model: Model, runs: Runs) -> dict[str, tuple[np.ndarray, bool]]:
    """Return, for each node with cells, the rows that have none, and whether it is ever said to be skipped."""
    found = {}
    for ran, names in node_columns(model, runs).items():
        codes = np.column_stack([runs.column(name) for name in names])
        empty = (codes == EMPTY).all(axis=1)
        # In `ran` and `attempts`, the first code is how a ledger writes that the node was skipped.
        of_running = [name.endswith((".ran", ".attempts")) for name in names]
        said = (codes == SKIPPED).any() or (runs.blank != "skipped" and (codes[:, of_running] == NO).any())
        if not empty.all():
            found[str(ran)] = np.flatnonzero(empty), bool(said)
    return found


def _left_open(logic: RowLogic, cells: np.ndarray, ran: str, rows: np.ndarray) -> np.ndarray:
    """Return those of the rows that the model can produce both with and without the node running."""
    of_contexts = np.array([name == "injected" or name in logic.model.contexts for name in logic.columns])
    # Most nodes run whatever happens, which the contexts alone show, and far more cheaply than whole rows.
    for kept, answer in ((of_contexts, NO), (True, NO), (True, YES)):
        asked = np.where(kept, cells[rows], EMPTY)
        asked[:, logic.position[ran]] = answer
        first, which = distinct_rows(asked)
        rows = rows[possible(logic, asked[first])[which]]
    return rows


def selective_ledgers(logic: RowLogic, ledgers: Sequence[Runs]) -> list[Notice]:
    """Warn of a ledger, among several, in all of whose runs a node ran that need not: it may hold only those runs."""
    warnings = []
    for runs in ledgers if len(ledgers) > 1 else ():
        blank = np.full((1, len(logic.columns)), EMPTY)
        for name in logic.model.contexts.keys() & runs.columns.keys():  # A level that all its runs have may settle it.
            if len(codes := np.unique(runs.column(name))) == 1 and codes[0] >= 0:
                blank[0, logic.position[name]] = logic.columns[name].index(runs.columns[name][codes[0]])
        always = [ran for ran, (rows, said) in empty_rows(logic.model, runs).items() if not len(rows) and not said]
        elsewhere = [empty_rows(logic.model, other) for other in ledgers if other is not runs]
        lacking = [ran for ran in always if any(ran not in other for other in elsewhere)]
        if nodes := [ran.removesuffix(".ran") for ran in lacking if len(_left_open(logic, blank, ran, np.arange(1)))]:
            text = (
                f"In every run of {runs.source}, {listed(nodes)} ran, while another ledger does not say. If it holds "
                "only such runs, the fit overstates how often that is: give all runs as one ledger, with the route."
            )
            warnings.append(notice("ledger_selective", text, nodes))
    return warnings


def settle_blanks(logic: RowLogic, runs: Runs, cells: np.ndarray) -> list[Notice]:
    """Apply the ledger's `blank` to its `cells` where they leave open whether a node ran. Return the warnings."""
    open_rows: dict[str, np.ndarray] = {}
    unobserved = []
    for ran, (empty, said) in empty_rows(logic.model, runs).items():
        matters = len(empty) and (runs.blank == "skipped" or not said)
        if matters and len(rows := _left_open(logic, cells, ran, empty)):
            if said:
                unobserved.append(ran.removesuffix(".ran"))
            else:
                open_rows[ran] = rows
    if runs.blank == "skipped":
        for ran, rows in open_rows.items():
            cells[rows, logic.position[ran]] = NO
        words = (
            f"{runs.source} writes `skipped` for {listed(unobserved)}, so empty cells there were read as not observed."
        )
        return [notice("blank_unobserved", words, unobserved)] if unobserved else []
    if not open_rows:
        return []
    nodes = [ran.removesuffix(".ran") for ran in open_rows]
    if runs.blank == "unobserved":
        text = (
            f"{runs.source}: empty cells of {listed(nodes)} were read as not observed. If they are empty because the "
            "node did not run, how often it runs is overstated, perhaps by far."
        )
        return [notice("blank_unobserved", text, nodes)]
    problems = [
        f"{runs.where(int(rows[0]))}: {ran.removesuffix('.ran')!r} has no filled cell here and in "
        f"{int(runs.counts[rows].sum()) - 1:,} more runs, and nothing else says whether it ran."
        for ran, rows in open_rows.items()
    ]
    raise LedgerError(
        f"{together(problems, runs.source if len(problems) > 1 else '')}\nWrite `skipped` where the node did not run, "
        "add the column that settles it (such as the router's route), or say what empty means: blank='skipped' or "
        "blank='unobserved' (on the command line, --blank)."
    )
