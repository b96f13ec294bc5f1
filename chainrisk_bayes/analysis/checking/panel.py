"""Which of several nodes failed in the same runs, read from a ledger with no model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError, LimitError, listed, suggest, together
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED
from chainrisk_bayes.ledger.headers import split
from chainrisk_bayes.ledger.reading import OpenedLedger
from chainrisk_bayes.ledger.spelling import Unreadable, Vocabulary, fact_word, is_empty, truth
from chainrisk_bayes.model.description import DELIVERED
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.observed import NO, YES
from chainrisk_bayes.study.checks.selection import Selection

MOST_NODES = 100
_FAILURE_FACTS = ("defect", "wrong")
_CODES = {"no": NO, "yes": YES, "skipped": SKIPPED, None: EMPTY}


@dataclass(frozen=True)
class Panel:
    """`cells` has a row for each pattern and a column for each node. `strata` numbers the `labels`, or is -1."""

    source: str
    nodes: tuple[str, ...]
    cells: np.ndarray
    counts: np.ndarray
    cases: np.ndarray
    strata: np.ndarray
    labels: tuple[str, ...]
    notices: tuple[Notice, ...]


def need_runs(ledger: OpenedLedger) -> None:
    if ledger.kind != "runs":
        raise LedgerError(f"{ledger.name} is a counts ledger. This needs a run ledger, with a row for each run.")


def natural_rows(ledger: OpenedLedger, names: Sequence[str]) -> tuple[pl.DataFrame, list[Notice]]:
    """Return these columns of the runs without an injected fault, and a notice if there were others."""
    has_injected = "injected" in ledger.names
    if has_injected:
        names = [*names, "injected"]
    once = ledger.once(names=names)
    table = once.table(list(dict.fromkeys(names))).filter(pl.col("count") > 0)
    notices = []
    if has_injected:
        values = table["injected"].drop_nulls().unique()
        faults = [value for value in values if not is_empty(value) and truth(value) is not False]
        injected = table["injected"].is_in(faults).fill_null(False)
        if injected.any():
            text = f"{table.filter(injected)['count'].sum():,} runs with an injected fault are left out."
            notices.append(notice("left_out", text, ["injected"]))
        table = table.filter(~injected)
    if table.is_empty():
        raise LedgerError(f"{ledger.name} has no runs{' without an injected fault' if notices else ''}.")
    return table, [*(once.notices or ()), *notices]


def numbered(labels: pl.Series) -> np.ndarray:
    """Return each label's place among them in sorted order, and -1 for an empty one."""
    return labels.rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1


def failure_columns(ledger: OpenedLedger, nodes: Sequence[str]) -> dict[str, str]:
    """Return the column that says whether each node failed: the one named, else its `defect`, else its `wrong`."""
    columns = _named_columns(ledger, nodes) if nodes else _default_columns(ledger.names)
    if len(set(columns.values())) < max(2, len(columns)):
        raise LedgerError(
            f"{ledger.name}: dependence takes two or more different nodes, with columns such as a.wrong and b.wrong; "
            f"found {listed(columns.values()) or 'none'}. Or name as `nodes` columns in which yes or 1 is a failure."
        )
    if len(columns) > MOST_NODES:
        raise LimitError(f"{ledger.name} has {len(columns):,} nodes; the limit is {MOST_NODES}. Name some in `nodes`.")
    return columns


def _default_columns(names: Sequence[str]) -> dict[str, str]:
    """Return each node's `defect`, or else its `wrong`, in the order of the nodes' first columns."""
    by_node: dict[str, dict[str, str]] = {}
    for name in names:
        node, fact = split(name)
        if node:
            by_node.setdefault(node, {})[fact] = name
    columns = {node: facts.get("defect") or facts.get("wrong") for node, facts in by_node.items()}
    return {node: column for node, column in columns.items() if column}


def _named_columns(ledger: OpenedLedger, nodes: Sequence[str]) -> dict[str, str]:
    defaults = _default_columns(ledger.names)
    known = Vocabulary(dict.fromkeys([*defaults, *ledger.names]))
    columns = {}
    problems = []
    for node in nodes:
        name = known.find(node)
        if name is None:
            problems.append(
                f"{node!r} is no column, and no node with `defect` or `wrong`. {suggest(node, known.words)}"
            )
        else:
            columns[name] = defaults.get(name, name)
    if problems:
        raise LedgerError(together(problems, ledger.name))
    return columns


def read_panel(
    ledger: OpenedLedger, nodes: Sequence[str] = (), by: Sequence[str] = (), called: Sequence[str] = ()
) -> Panel:
    """`called` gives the nodes other names than those that they are found by."""
    need_runs(ledger)
    by_node = failure_columns(ledger, nodes)
    columns = list(by_node.values())
    extras = [name for name in ("case", "outcome") if name in ledger.names and name not in columns]
    table, notices = natural_rows(ledger, [*columns, *by, *extras])

    if "outcome" in extras:  # To be audited is no value that an audit can have been chosen by.
        table = table.with_columns(pl.col("outcome").replace(DELIVERED, None))

    keys = {f"node {number}": _codes(ledger, table, name) for number, name in enumerate(columns)}
    for name in ("case", "outcome"):
        keys[name] = numbered(table[name]) if name in extras else np.full(len(table), -1)
    labels = _stratum_labels(table, by)
    keys["stratum"] = numbered(labels)
    if unlabelled := table.filter(labels.is_null())["count"].sum():
        notices.append(notice("left_out", f"{unlabelled:,} runs have no {listed(by)}, and are in no stratum.", by))

    patterns = pl.DataFrame({**keys, "count": table["count"]}).group_by(*keys).agg(pl.col("count").sum()).sort(*keys)
    cells = np.asfortranarray(patterns[:, : len(columns)].to_numpy())
    counts = patterns["count"].to_numpy().astype(float)
    cases = patterns["case"].to_numpy()
    selection = Selection(np.column_stack([cells, patterns["outcome"].to_numpy()]), counts)
    return Panel(
        source=ledger.name,
        nodes=tuple(called or by_node),
        cells=cells,
        counts=counts,
        cases=cases,
        strata=patterns["stratum"].to_numpy(),
        labels=tuple(labels.drop_nulls().unique().sort()),
        notices=(*_selection_notices(columns, selection), *notices, *_method_notes(columns, cases, counts)),
    )


def _stratum_labels(table: pl.DataFrame, by: Sequence[str]) -> pl.Series:
    if not by:
        return pl.repeat("", len(table), eager=True)
    parts = [table[name].cast(pl.String) for name in by]
    return table.select(pl.concat_str(parts, separator=", ")).to_series()


def _codes(ledger: OpenedLedger, table: pl.DataFrame, name: str) -> np.ndarray:
    cells = table[name].cast(pl.String)
    codes = {}
    for value in cells.drop_nulls().unique(maintain_order=True):
        try:
            codes[value] = _CODES[fact_word(value)]
        except Unreadable as reason:
            row = table.filter(cells == value)["row"][0]
            raise LedgerError(f"{ledger.name}: row {row}, column {name!r}: {value[:80]!r} {reason}") from None
    if not codes:
        return np.full(len(cells), EMPTY, np.int8)
    return cells.replace_strict(codes, default=EMPTY, return_dtype=pl.Int8).to_numpy()


def _selection_notices(columns: Sequence[str], selection: Selection) -> list[Notice]:
    """`selection` is of the nodes' columns, followed by the outcome."""
    selectors = selection.behind(set(range(len(columns))))
    if selectors == set():
        return []
    names = [*columns, "outcome"]
    deciding = [names[column] for column in sorted(selectors or ())]
    text = (
        f"Which cells are filled depends on {listed(deciding) or 'other cells'}, so these runs are no fair sample, and "
        "may show dependence that is not there. Fit a model and use check_fit(), which allows for that."
    )
    return [notice("selected_work", text, deciding)]


def _method_notes(columns: Sequence[str], cases: np.ndarray, counts: np.ndarray) -> list[Notice]:
    notes = []
    in_case = cases >= 0
    if in_case.any() and np.bincount(cases[in_case], counts[in_case]).max() > 1:
        text = "Trials of one `case` resemble one another, and the intervals and tests are widened to match."
        notes.append(notice("method", text, ["case"]))
    parts = {name: split(name) for name in columns}
    if nonstandard := [name for name, (node, fact) in parts.items() if not node or fact not in _FAILURE_FACTS]:
        notes.append(notice("method", f"Yes or 1 is read as a failure in {listed(nonstandard, 4)}.", nonstandard))
    if wrong := [name for name, (_, fact) in parts.items() if fact == "wrong"]:
        text = "A node is also `wrong` when it passes on wrong work. For nodes in series, record `defect`."
        notes.append(notice("method", text, wrong))
    return notes
