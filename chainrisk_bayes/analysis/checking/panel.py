"""Which of several nodes failed in the same runs, read from a ledger with no model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from chainrisk_bayes.errors import ChainRiskError, LedgerError, LimitError, listed, suggest, together
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED
from chainrisk_bayes.ledger.headers import split
from chainrisk_bayes.ledger.reading import OpenedLedger
from chainrisk_bayes.ledger.spelling import Unreadable, Vocabulary, fact_word, is_empty, truth
from chainrisk_bayes.study.checks.observed import NO, YES
from chainrisk_bayes.study.checks.selection import Selection

MOST_NODES = 100
_FACTS = ("defect", "wrong")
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
    notes: tuple[str, ...]


def names_in(names: str | Sequence[str] | None, option: str) -> list[str]:
    found = [names] if isinstance(names, str) else [] if names is None else names
    if not hasattr(found, "__iter__") or not all(isinstance(name, str) for name in found):
        raise ChainRiskError(f"{option} has to be a name or a list of names, not {names!r}.")
    return list(dict.fromkeys(found))


def need_runs(ledger: OpenedLedger) -> None:
    if ledger.kind != "runs":
        raise LedgerError(f"{ledger.name} is a counts ledger. This needs a run ledger, with a row for each run.")


def natural_rows(ledger: OpenedLedger, names: Sequence[str]) -> tuple[pl.DataFrame, list[str]]:
    """Return these columns of the runs without an injected fault, and a note if there were others."""
    injected = ["injected"] if "injected" in ledger.names else []
    table, notes = ledger.table(list(dict.fromkeys([*names, *injected]))).filter(pl.col("count") > 0), []
    if injected:
        faults = [v for v in table["injected"].drop_nulls().unique() if not is_empty(v) and truth(v) is not False]
        forced = table["injected"].is_in(faults).fill_null(False)
        if forced.any():
            notes.append(f"{table.filter(forced)['count'].sum():,} runs with an injected fault are left out.")
        table = table.filter(~forced)
    if table.is_empty():
        raise LedgerError(f"{ledger.name} has no runs{' without an injected fault' if notes else ''}.")
    return table, notes


def numbered(labels: pl.Series) -> np.ndarray:
    """Return each label's place among them in sorted order, and -1 for an empty one."""
    return labels.rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1


def failure_columns(ledger: OpenedLedger, nodes: Sequence[str]) -> dict[str, str]:
    """Return the column that says whether each node failed: the one named, else its `defect`, else its `wrong`."""
    by_node = {split(name)[0]: name for word in reversed(_FACTS) for name in ledger.names if split(name)[1] == word}
    by_node = {node: by_node[node] for name in ledger.names if (node := split(name)[0]) in by_node and node}
    columns, known, problems = {}, Vocabulary(dict.fromkeys([*by_node, *ledger.names])), []
    for node in nodes:
        if (name := known.find(node)) is None:
            problems.append(
                f"{node!r} is no column, and no node with `defect` or `wrong`. {suggest(node, known.words)}"
            )
        else:
            columns[name] = by_node.get(name, name)
    if problems:
        raise LedgerError(together(problems, ledger.name))
    columns = columns if nodes else by_node
    if len(set(columns.values())) < max(2, len(columns)):
        raise LedgerError(
            f"{ledger.name}: dependence takes two or more different nodes, with columns such as a.wrong and b.wrong; "
            f"found {listed(columns.values()) or 'none'}. Or name as `nodes` columns in which yes or 1 is a failure."
        )
    if len(columns) > MOST_NODES:
        raise LimitError(f"{ledger.name} has {len(columns):,} nodes; the limit is {MOST_NODES}. Name some in `nodes`.")
    return columns


def read_panel(
    ledger: OpenedLedger, nodes: Sequence[str] = (), by: Sequence[str] = (), called: Sequence[str] = ()
) -> Panel:
    """`called` gives the nodes other names than those that they are found by."""
    need_runs(ledger)
    columns = failure_columns(ledger, nodes)
    extras = [name for name in ("case", "outcome") if name in ledger.names and name not in columns.values()]
    table, notes = natural_rows(ledger, [*columns.values(), *by, *extras])
    keys = {f"node {i}": _codes(ledger, table, name) for i, name in enumerate(columns.values())}
    keys |= {name: numbered(table[name]) if name in extras else np.full(len(table), -1) for name in ("case", "outcome")}
    labels = pl.repeat("", len(table), eager=True)
    if by:
        labels = table.select(pl.concat_str([table[name].cast(pl.String) for name in by], separator=", ")).to_series()
        if missing := table.filter(labels.is_null())["count"].sum():
            notes.append(f"{missing:,} runs have no {listed(by)}, and are in no stratum.")
    frame = pl.DataFrame({**keys, "stratum": numbered(labels), "count": table["count"]})
    frame = frame.group_by(*keys, "stratum").agg(pl.col("count").sum()).sort(*keys, "stratum")
    cells, counts = np.asfortranarray(frame[:, : len(columns)].to_numpy()), frame["count"].to_numpy().astype(float)
    cases = frame["case"].to_numpy()
    if (cases >= 0).any() and np.bincount(cases[cases >= 0], counts[cases >= 0]).max() > 1:
        notes.append("Trials of one `case` resemble one another, and the intervals and tests are widened to match.")
    notes += _caveats(columns, cells, frame["outcome"].to_numpy(), counts)
    names = tuple(labels.drop_nulls().unique().sort())
    return Panel(
        ledger.name, tuple(called or columns), cells, counts, cases, frame["stratum"].to_numpy(), names, tuple(notes)
    )


def _codes(ledger: OpenedLedger, table: pl.DataFrame, name: str) -> np.ndarray:
    cells, codes = table[name].cast(pl.String), {}
    for value in cells.drop_nulls().unique(maintain_order=True):
        try:
            codes[value] = _CODES[fact_word(value)]
        except Unreadable as reason:
            row = table.filter(cells == value)["row"][0]
            raise LedgerError(f"{ledger.name}: row {row}, column {name!r}: {value[:80]!r} {reason}") from None
    if not codes:
        return np.full(len(cells), EMPTY, np.int8)
    return cells.replace_strict(codes, default=EMPTY, return_dtype=pl.Int8).to_numpy()


def _caveats(columns: dict[str, str], cells: np.ndarray, outcomes: np.ndarray, counts: np.ndarray) -> list[str]:
    notes, names = [], [*columns.values(), "outcome"]
    if own := [name for name in columns.values() if split(name)[1] not in _FACTS or not split(name)[0]]:
        notes.append(f"Yes or 1 is read as a failure in {listed(own, 4)}.")
    if any(split(name)[1] == "wrong" for name in columns.values()):
        notes.append("A node is also `wrong` when it passes on wrong work. For nodes in series, record `defect`.")
    selectors = Selection(np.column_stack([cells, outcomes]), counts).behind(set(range(len(columns))))
    if selectors != set():
        which = listed(names[at] for at in sorted(selectors)) if selectors else "other cells"
        notes.insert(
            0,
            f"Which cells are filled depends on {which}, so these runs are no fair sample, and may show dependence "
            "that is not there. Fit a model and use check_fit(), which allows for that.",
        )
    return notes
