"""Finds the ledgers that hold only one route, level, shock or flag, and so say nothing of how common that is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.inference.blanks import NO, YES
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.priors import draw_parameters
from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, SKIPPED, Evidence, Runs
from chainrisk_bayes.model.description import Model

# A ledger is a fair sample if it was at least so likely to show only this value: by the others, or else by the priors.
_LIKELY_BY_LEDGERS = 0.01
_LIKELY_BY_PRIORS = 0.2
_PRIOR_DRAWS = 400
_NO_YES = ("no", "yes")


class _Constant(NamedTuple):
    """A column that has one value in all the `runs` where it is filled."""

    column: str
    values: tuple[str, ...]
    code: int
    runs: int


def run_ledgers(model: Model, evidence: Sequence[Evidence]) -> list[Runs]:
    """Return the ledgers with rows to fit, each with the columns that it was selected by as its `given`."""
    ledgers = [ledger for ledger in evidence if isinstance(ledger, Runs) and ledger.columns and len(ledger.counts)]
    return [_marked(model, runs, ledgers) for runs in ledgers]


def _marked(model: Model, runs: Runs, ledgers: Sequence[Runs]) -> Runs:
    constants = [*_constants(model, runs), *_all_flagged(model, runs, ledgers)]
    selected = [constant for constant in constants if not _is_fair(model, constant, ledgers)]
    for constant in selected:
        if constant.column not in runs.columns:
            codes = np.full((len(runs.counts), 1), constant.code, runs.cells.dtype)
            columns = {**runs.columns, constant.column: constant.values}
            runs = replace(runs, columns=columns, cells=np.hstack([runs.cells, codes]))
    return replace(runs, given=tuple(constant.column for constant in selected)) if selected else runs


def _constants(model: Model, runs: Runs) -> Iterator[_Constant]:
    routers = [name for name, node in model.nodes.items() if node.traits.routes and len(model.successors[name]) > 1]
    for column in (*model.contexts, *(f"{router}.route" for router in routers)):
        codes = runs.column(column)
        filled = codes >= 0
        if column in model.shocks:  # A shock that never showed is no sign of selection, and a forced one is no draw.
            filled &= runs.column("injected") == EMPTY
        distinct = np.unique(codes[filled])
        if len(distinct) != 1 or len(runs.columns[column]) == 1 or (column in model.shocks and distinct[0] == NO):
            continue
        # A column that is filled only where it applies picks no runs.
        if runs.counts[codes != EMPTY].sum() >= runs.counts.sum() / 2:
            yield _Constant(column, runs.columns[column], int(distinct[0]), _draws_of(model, runs, column, filled))
    unrecorded = [router for router in routers if f"{router}.route" not in runs.columns]
    branches = [node for router in unrecorded for node in model.successors[router]]
    for node in _beyond(model, [*branches, *model.fallbacks.values()]):
        if (_ran(model, runs, node) == YES).all():
            yield _Constant(f"{node}.ran", _NO_YES, YES, int(runs.counts.sum()))


def _all_flagged(model: Model, runs: Runs, ledgers: Sequence[Runs]) -> Iterator[_Constant]:
    """Only beside a ledger of all flags can an audit of flagged runs be told from a check that flags everything."""
    natural = int(runs.counts[runs.column("injected") == EMPTY].sum())
    if not natural:  # A good check does flag every forced fault.
        return
    for column in (f"{name}.flagged" for name, node in model.nodes.items() if node.traits.flags):
        constant = _Constant(column, _NO_YES, YES, natural)
        if (runs.column(column) == YES).all() and any(_in_mixed_ledgers(model, constant, ledgers)):
            yield constant


def _beyond(model: Model, entries: Sequence[str]) -> list[str]:
    """Return the nodes that only work from one of these entries reaches, the entries among them."""
    entry_of = {node: node for node in entries}
    for node in model.nodes:
        sources = {entry_of.get(source) for source in model.predecessors[node]}
        if node not in entry_of and len(sources) == 1 and (entry := sources.pop()):
            entry_of[node] = entry
    return list(entry_of)


def _draws_of(model: Model, runs: Runs, column: str, filled: np.ndarray) -> int:
    """Return how often a column's value was drawn: a condition's once for each task."""
    if column not in model.conditions:
        return int(runs.counts[filled].sum())
    alone = runs.cases == NO_CASE
    return int(runs.counts[filled & alone].sum()) + len(np.unique(runs.cases[filled & ~alone]))


def _ran(model: Model, runs: Runs, node: str) -> np.ndarray:
    """Return `YES`, `NO` or `EMPTY` for each pattern, by the node's own cells."""
    ran = np.full(len(runs.counts), EMPTY)
    for word in model.nodes[node].columns:
        codes = runs.column(f"{node}.{word}")
        skipped = (codes == SKIPPED) | ((codes == NO) & (word in ("ran", "attempts")))
        ran[codes != EMPTY] = np.where(skipped, NO, YES)[codes != EMPTY]
    return ran


def _is_fair(model: Model, constant: _Constant, ledgers: Sequence[Runs]) -> bool:
    from scipy.special import betaln

    same, other = _in_mixed_ledgers(model, constant, ledgers)
    if other:
        log_chance = betaln(same + 0.5 + constant.runs, other + 0.5) - betaln(same + 0.5, other + 0.5)
        return bool(log_chance >= np.log(_LIKELY_BY_LEDGERS))
    one = np.ones(1, np.int64)
    row = Runs("", "", {constant.column: constant.values}, np.array([[constant.code]]), one, 0 * one, NO_CASE * one)
    priors = draw_parameters(model.parameters, _PRIOR_DRAWS, seed=0)
    (log_chances,) = Likelihood(model, [row], checked=False).pointwise(priors)
    return bool(np.exp(constant.runs * log_chances).mean() >= _LIKELY_BY_PRIORS)


def _in_mixed_ledgers(model: Model, constant: _Constant, ledgers: Sequence[Runs]) -> tuple[int, int]:
    """Return the runs with the value and with another, over the ledgers that show more than one."""
    same = 0
    other = 0
    node, _, word = constant.column.rpartition(".")
    for runs in ledgers:
        is_of_running = word == "ran" and constant.column not in model.contexts
        codes = _ran(model, runs, node) if is_of_running else runs.column(constant.column)
        if len(np.unique(codes[codes >= 0])) > 1:
            same += int(runs.counts[codes == constant.code].sum())
            other += int(runs.counts[(codes != EMPTY) & (codes != constant.code)].sum())
    return same, other
