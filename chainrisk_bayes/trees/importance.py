"""Importance measures of a top gate's events, or of groups of them, draw by draw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.engine.cutsets import unions
from chainrisk_bayes.engine.diagram import TooManyNodes
from chainrisk_bayes.engine.solving import circuit_of
from chainrisk_bayes.errors import ChainRiskError, listed, suggest
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.estimates import HIGH, LOW
from chainrisk_bayes.trees.cut_sets import CutSets
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.quantified import QuantifiedTree, Sample

MEASURES = ("birnbaum", "criticality", "fussell_vesely", "diagnostic", "raw", "rrw")
_GROUPINGS = {"event": "item", "node": "node", "layer": "layer"}
_CANCELLED = 1e-5  # A difference this small a part of its terms has lost digits, and is computed directly instead.
_WORK_OF_A_ROW = 1000  # Summing up its six measures, as operations a draw. This also bounds the memory.
_DUST = 1e-14


@dataclass
class _Row:
    """`events` are forced together. The row's event has occurred where any of `occurrences` is true."""

    events: list[int] = field(default_factory=list)
    occurrences: dict[str, None] = field(default_factory=dict)


def importance(quantified: QuantifiedTree, top: str, by: str, cut_sets: Callable[[], CutSets]) -> pd.DataFrame:
    """Return each measure's mean and interval, and the chance that the row ranks first by it."""
    if by not in _GROUPINGS:
        raise ChainRiskError(f"Importance is not given by {by!r}. {suggest(by, _GROUPINGS)}")
    rows, circuit = _rows(quantified.tree, top, by), quantified.solution(top).circuit
    if not rows and by != "event" and not any(event.layer for event in quantified.tree.events.values()):
        raise ChainRiskError(f"Importance by {by} needs the tree of a pipeline. This one has only basic events.")
    # The budget for Fussell–Vesely may not reach every row, so the most critical come first.
    names, critical = list(quantified.tree.events), quantified.criticality(top, draws=8)
    rows = dict(sorted(rows.items(), key=lambda entry: -sum(abs(critical[names[n]]) for n in entry[1].events)))
    levelled = [name for name, row in rows.items() if row.occurrences.keys() != {names[n] for n in row.events}]
    formula, literals = quantified.logic.formula, quantified.logic.literals
    joint = [formula.any_of(literals[part] for part in rows[name].occurrences) for name in levelled]
    together, built = quantified.circuit([formula.all_of([literals[top], part]) for part in joint], top)
    held = _Unions(list(rows), by, cut_sets)
    grouped = sum(len(row.events) > 1 for row in rows.values())
    work = len(circuit.ops) * (10 + 2 * grouped) + len(together.ops) + held.work + _WORK_OF_A_ROW * len(rows)
    sample = quantified.sample(2 * work, "The measures")

    total, happened, forced = _forced(sample, circuit, rows)
    where = {name: number for number, name in enumerate(rows)}
    happened[[where[name] for name in levelled]] = np.where(built[:, None], sample.chances(together), np.nan)
    birnbaum, gain, with_it, without_it = forced
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        diagnostic = np.minimum(happened / total, 1.0)
        fussell_vesely = np.minimum(held.chances(sample.positions) / total, 1.0)
        bounded = [where[name] for name in held.bounded]
        fussell_vesely[bounded] = np.fmin(fussell_vesely[bounded], diagnostic[bounded])
        draws = (birnbaum, gain / total, fussell_vesely, diagnostic, with_it / total, total / without_it)
    columns: dict[str, np.ndarray] = {}
    for measure, values in zip(MEASURES, draws, strict=True):
        columns |= _summed_up(measure, values if measure == "birnbaum" else values[:, total > 0])
    table = pd.DataFrame(columns, pd.Index(list(rows), name=by))
    table = table[[*MEASURES, *(column for column in columns if column not in MEASURES)]]
    notes = [*sample.notes, *held.notes]
    if held.bounded:
        table["fussell_vesely_is_bound"] = table.index.isin(held.bounded)
    if not (total > 0).all():
        notes.append(f"{top} has chance 0 in {(total == 0).mean():.0%} of the draws, which the ratios leave out.")
    table = table.sort_values(["criticality", "birnbaum"], ascending=False, kind="stable")
    table.attrs["notes"] = tuple(notes)
    return table


def importance_answer(table: pd.DataFrame, top: str, *, brief: bool) -> Answer:
    """Return an importance table with its advice. A `brief` one has intervals for criticality alone."""
    advice = f"Nothing that goes wrong makes {top} likelier."
    if len(table) and (first := table.iloc[0])["criticality"] > 0:
        advice = (
            f"Without {first.name}, {top} would be {first['criticality']:.0%} rarer ({first['criticality_low']:.0%} to "
            f"{first['criticality_high']:.0%}). It ranks first with chance {first['criticality_first']:.0%}."
        )
    shown = table.filter(regex=f"^(criticality.*|{'|'.join(MEASURES)})$") if brief else table
    shown = shown.rename(columns=lambda name: name.removeprefix("criticality_")) if brief else shown
    notes = ("`low`, `high` and `first`, the chance of ranking first, are of criticality.",) * brief
    return Answer("importance", f"Importance to {top}", shown, advice, notices=methods((*notes, *table.attrs["notes"])))


def _rows(tree: Tree, top: str, by: str) -> dict[str, _Row]:
    rows: dict[str, _Row] = {}
    below = tree.events if tree.whole else tree.below([top])
    for number, (name, event) in enumerate(tree.events.items()):
        if (key := getattr(event, _GROUPINGS[by])) and name in below:
            row = rows.setdefault(key, _Row())
            row.events.append(number)
            row.occurrences |= dict.fromkeys(tree.occurrences.get(event.item, (name,)))
    return rows


def _forced(sample: Sample, circuit: Circuit, rows: Mapping[str, _Row]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return P; for each row the chance of the top gate and one of its events; and P1 - P0, P - P0, P1 and P0.

    One reverse pass gives them for all single events, since P is linear in each.
    """
    value, slopes = sample.slopes(circuit)
    total = sample.summed(value)
    happened, found = np.empty((len(rows), len(total))), np.empty((4, len(rows), len(total)))
    for number, row in enumerate(rows.values()):
        chance, slope = sample.table[row.events[0]], slopes[row.events[0]]
        gain, forced = chance * slope, [value - chance * slope, value + (1 - chance) * slope]
        for state in (0, 1):
            if row.events[1:] or (forced[state] < _CANCELLED * value).any():
                forced[state] = sample.at_points(circuit, row.events, state)[0]
        both = chance * forced[1]
        if row.events[1:]:
            slope, gain = (np.where(abs(a - forced[0]) > _DUST * a, a - forced[0], 0.0) for a in (forced[1], value))
            with np.errstate(divide="ignore"):
                both = gain - forced[0] * np.expm1(np.log1p(-sample.table[row.events]).sum(axis=0))
        happened[number] = sample.summed(np.maximum(both, 0.0))
        found[:, number] = sample.summed(np.array([slope, gain, forced[1], forced[0]]))
    return total, happened, found


class _Unions:
    """The chance that the top gate happens with a minimal cut set that holds a row's event: Fussell–Vesely's numerator.

    For the rows in `bounded`, whose diagrams are past the budget, it is the sum of those sets' chances.
    """

    def __init__(self, names: list[str], by: str, cut_sets: Callable[[], CutSets]) -> None:
        self.count, self.work, self.bounded, self.notes = len(names), 0, names, list[str]()
        try:
            found = cut_sets()
            given = None if found.monotone else found.top_diagram()
            self.sets: CutSets | None = found
        except TooManyNodes:
            self.sets = None
        if sets := self.sets:
            events = list(sets.quantified.tree.events.values())
            levels: dict[str, list[int]] = {name: [] for name in names}
            for level, number in enumerate(sets.order):
                levels.get(getattr(events[number], _GROUPINGS[by]), []).append(level)
            self.groups = list(levels.values())
            nodes, self.roots = unions(sets.family, self.groups, given, sets.quantified.budget // 4)
            self.circuit = circuit_of(nodes, np.maximum(self.roots, 0), sets.order)
            self.bounded = [name for name, root in zip(names, self.roots, strict=True) if root < 0]
            self.work = len(nodes) + 10 * len(sets.family.nodes) * bool(self.bounded)
            if not sets.monotone:
                self.notes.append(
                    "Cut sets leave out complemented events, so Fussell–Vesely counts a set only where the top event "
                    "happens too."
                )
        if self.bounded:
            self.notes.append(
                f"Fussell–Vesely is only an upper bound for {listed(self.bounded, 5)}, since the exact figure is past "
                "the node budget. Criticality is a lower bound on it."
            )

    def chances(self, positions: np.ndarray) -> np.ndarray:
        if not (sets := self.sets):
            return np.full((self.count, len(positions)), np.inf)
        quantified = sets.quantified
        sample = quantified.sample_at(positions if quantified.drawn else positions[:1], quantified.tree.levels)
        found = sample.chances(self.circuit)
        if self.bounded:
            own = Sample(quantified.happenings(sample), sample.weights, sample.positions)
            sums = circuit_of(sets.family.nodes, np.array([sets.family.root]), sets.order, products=True)
            holding = own.summed(own.slopes(sums)[1] * own.table)[sets.order]
            for row in np.flatnonzero(self.roots < 0):
                found[row] = holding[self.groups[row]].sum(axis=0)
        return found


def _summed_up(measure: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """Rows that tie, as infinite ones do, all rank first."""
    names = (measure, f"{measure}_low", f"{measure}_high", f"{measure}_first")
    if not values.size:
        return dict.fromkeys(names, np.full(len(values), np.nan))
    best = np.fmax.reduce(values, axis=0)
    first = (values >= best) | np.isclose(values, best, rtol=1e-12, atol=0)
    with np.errstate(invalid="ignore", over="ignore"):
        ends, nearest = (np.quantile(values, (LOW, HIGH), axis=1, method=method) for method in ("linear", "nearest"))
        low, high = np.where(np.isnan(ends), nearest, ends)
        return dict(zip(names, (values.mean(axis=1), low, high, first.mean(axis=1)), strict=True))
