"""Importance measures of a top gate's events, or of groups of them, draw by draw."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.engine.cutsets import unions
from chainrisk_bayes.engine.diagram import TooManyNodes
from chainrisk_bayes.engine.solving import Solution, circuit_of
from chainrisk_bayes.errors import ChainRiskError, listed, suggest
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import WHICH_FIX, Answer, Conclusion
from chainrisk_bayes.study.estimates import HIGH, LOW
from chainrisk_bayes.trees.agents.passages import PROBES
from chainrisk_bayes.trees.cut_sets import CutSets
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.quantified import QuantifiedTree, Sample
from chainrisk_bayes.trees.variants import with_other_chances
from chainrisk_bayes.wording import belief, with_interval

MEASURES = ("birnbaum", "criticality", "fussell_vesely", "diagnostic", "raw", "rrw")
_GROUPINGS = {"event": "item", "node": "node", "layer": "layer"}
QUESTION = f"Importance ranks what would remove most if it were made perfect. {WHICH_FIX}"
_CLEARLY = 0.95
CANCELLED = 1e-5  # A difference this small a part of its terms has lost digits, and is computed directly instead.
_WORK_OF_A_ROW = 1000  # Summing up its six measures, as operations a draw. This also bounds the memory.
_STATES = (0, 1)  # Of a forced event.
_ROUNDING = 1e-14
_LOST = 1e-10  # A chance this small a part of the terms that make it has too few digits for a ratio.


@dataclass
class Row:
    """`events` are forced together. The row's event has occurred where any of `occurrences` is true.

    If it `votes`, one of them is in a ballot, so that it is not independent of the rest even at one point.
    """

    events: list[int] = field(default_factory=list)
    occurrences: dict[str, None] = field(default_factory=dict)
    votes: bool = False
    in_calls: set[str] = field(default_factory=set)  # Its items that happen in the calls of an agent's tools.

    @property
    def is_linear(self) -> bool:
        """Whether the top gate's chance is linear in the row's, so that its slope says all."""
        return len(self.events) == 1 and not self.votes and not self.in_calls


class _Forced(NamedTuple):
    """For each row (first axis) and draw: the top gate's chance P with the row's events forced to 1 and to 0."""

    birnbaum: np.ndarray  # P1 - P0
    reduction: np.ndarray  # P - P0
    always: np.ndarray  # P1
    never: np.ndarray  # P0
    joint: np.ndarray  # The chance of the top gate together with one of the row's events.


def importance(quantified: QuantifiedTree, top: str, by: str, cut_sets: Callable[[], CutSets]) -> pd.DataFrame:
    """Return each measure's mean and interval, and the chance that the row ranks first by it."""
    rows = _most_critical_first(quantified, top, by)
    circuit = quantified.solution(top).circuit
    names = list(quantified.tree.events)
    levelled = [
        name
        for name, row in rows.items()
        if row.votes or row.in_calls or row.occurrences.keys() != {names[n] for n in row.events}
    ]
    joint_circuit, fits_budget = _joint_circuit(quantified, top, [rows[name] for name in levelled])
    unions = _Unions(list(rows), by, cut_sets)
    grouped = sum(not row.is_linear for row in rows.values())
    work = len(circuit.ops) * (10 + 2 * grouped) + len(joint_circuit.ops) + unions.work + _WORK_OF_A_ROW * len(rows)
    sample = quantified.sample(2 * work + 3 * work_of_calls(quantified.tree, rows), "The measures")

    total, resolved, forced = _forced(quantified.tree, sample, quantified.solution(top), rows)
    position = {name: number for number, name in enumerate(rows)}
    levelled_joint = np.where(fits_budget[:, None], sample.chances(joint_circuit), np.nan)
    forced.joint[[position[name] for name in levelled]] = levelled_joint
    for name in (name for name in levelled if rows[name].in_calls):
        forced.joint[position[name]] = _joint_with_calls(quantified, top, sample, rows[name], total)
    bounded = [position[name] for name in unions.bounded]
    # A tool's events overlap more than its calls do, which can take its cut sets past the diagnostic measure.
    bounded += [position[name] for name, row in rows.items() if row.in_calls]
    measures = _measures(total, forced, unions.chances(sample.positions), bounded)

    table = _table(measures, resolved, pd.Index(list(rows), name=by))
    if by == "event":
        table["id"] = [quantified.tree.ids[name] for name in table.index]
    if unions.bounded:
        table["fussell_vesely_is_bound"] = table.index.isin(unions.bounded)
    notes = [*sample.notes, *unions.notes]
    if not resolved.all():
        draws = f"{np.count_nonzero(~resolved):,} of {len(resolved):,} draws"
        notes.append(f"{top} has a chance of 0, or within rounding of it, in {draws}, which the ratios leave out.")
    table.attrs["notes"] = tuple(notes)
    return table


def importance_answer(table: pd.DataFrame, top: str, *, brief: bool) -> Answer:
    """Return an importance table with its advice. A `brief` one has intervals for criticality alone."""
    conclusion = Conclusion(f"Nothing that goes wrong makes {top} likelier.")
    if len(table) and table["criticality"].iloc[0] > 0:
        first = table.iloc[0]
        rarer = with_interval(*first[["criticality", "criticality_low", "criticality_high"]])
        sureness = first["criticality_first"]
        conclusion = Conclusion(
            f"{top} depends most on {first.name}.",
            f"If that never went wrong, {top} would be rarer by {rarer}.",
            f"It ranks first with a probability of only {belief(sureness)}." if sureness < _CLEARLY else "",
            QUESTION,
        )
    notes = tuple(table.attrs["notes"])
    if brief:
        short_names = {f"criticality_{part}": part for part in ("low", "high", "first")}
        table = table.filter(["id", *MEASURES, *short_names]).rename(columns=short_names)
        notes = ("`low`, `high` and `first`, the chance of ranking first, are of criticality.", *notes)
    return Answer("importance", f"Importance to {top}", table, conclusion, notices=methods(notes))


def _most_critical_first(quantified: QuantifiedTree, top: str, by: str) -> dict[str, Row]:
    """Return the rows in that order, since the budget for Fussell–Vesely may not reach them all."""
    if by not in _GROUPINGS:
        raise ChainRiskError(f"Importance is not given by {by!r}. {suggest(by, _GROUPINGS)}")
    tree = quantified.tree
    rows = rows_of(tree, top, by)
    if not rows and by != "event" and not tree.is_of_pipeline:
        raise ChainRiskError(f"Importance by {by} needs the tree of a pipeline. This one has only basic events.")
    names = list(tree.events)
    criticality = quantified.criticality(top, draws=8)

    def rank(name: str) -> float:
        return -sum(abs(criticality[names[number]]) for number in rows[name].events)

    return {name: rows[name] for name in sorted(rows, key=rank)}


def rows_of(tree: Tree, top: str, by: str) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    below = tree.events if tree.whole else tree.below([top])
    for number, (name, event) in enumerate(tree.events.items()):
        key = getattr(event, _GROUPINGS[by])
        if key and name in below and event.chance not in tree.of_agents:
            row = rows.setdefault(key, Row())
            row.events.append(number)
            row.votes |= bool(event.ballot)
            row.occurrences |= dict.fromkeys(tree.occurrences.get(event.item, (name,)))
    for each in (each for passage in tree.passages for each in passage.inputs if each.item):
        rows.setdefault(getattr(each, _GROUPINGS[by]), Row()).in_calls.add(each.item)
    return rows


def plain_groups(rows: Mapping[str, Row]) -> dict[str, list[int]]:
    """Return the events of each row that has several, and none in an agent's calls."""
    return {name: row.events for name, row in rows.items() if len(row.events) > 1 and not row.in_calls}


def work_of_calls(tree: Tree, rows: Mapping[str, Row]) -> int:
    """Return the operations that it takes to run the agents' chains anew for each row."""
    items = [({each.item for each in passage.inputs}, passage.chain.cost) for passage in tree.passages]
    return sum(cost for row in rows.values() for own, cost in items if own & row.in_calls)


def _joint_with_calls(quantified: QuantifiedTree, top: str, sample: Sample, row: Row, total: np.ndarray) -> np.ndarray:
    """Return the chance of the top gate with one of a row's events: its own, less that with none in any call."""
    tree = quantified.tree
    if PROBES not in tree.occurrences:
        return np.full_like(total, np.nan)
    logic = quantified.logic
    occurred = logic.formula.any_of(logic.literals[part] for part in (*row.occurrences, *tree.occurrences[PROBES]))
    circuit, fits_budget = quantified.circuit([logic.formula.all_of([logic.literals[top], occurred ^ 1])], top)
    without = sample.with_calls(tree, row.in_calls, lambda passage: passage.without(row.in_calls))
    return np.where(fits_budget, np.maximum(_difference(total, without.chances(circuit)[0]), 0.0), np.nan)


def _joint_circuit(quantified: QuantifiedTree, top: str, rows: Sequence[Row]) -> tuple[Circuit, np.ndarray]:
    """Return the circuit of the top gate together with each row's occurrences, and which of those fit the budget."""
    formula = quantified.logic.formula
    literals = quantified.logic.literals
    occurred = [formula.any_of(literals[part] for part in row.occurrences) for row in rows]
    return quantified.joint_circuit(occurred, top)


def _forced(
    tree: Tree, sample: Sample, solution: Solution, rows: Mapping[str, Row]
) -> tuple[np.ndarray, np.ndarray, _Forced]:
    """Return P, the draws in which it can be told from 0, and what forcing each row makes of it.

    One reverse pass gives that for all single events, since P is linear in each.
    """
    circuit = solution.circuit
    value, slopes = sample.slopes(circuit)
    singles = {name: row.events[0] for name, row in rows.items() if row.is_linear}

    def by_slope(name: str, state: int) -> np.ndarray | None:
        if name not in singles:
            return None
        chance = value + (state - sample.table[singles[name]]) * slopes[singles[name]]
        return None if (chance < CANCELLED * value).any() else chance

    cancelled = [name for name in singles if any(by_slope(name, state) is None for state in _STATES)]
    groups = plain_groups(rows) | {name: rows[name].events for name in cancelled}
    known = with_other_chances(solution, sample, groups, _STATES)

    def forced_to(name: str, state: int) -> np.ndarray:
        if (chance := by_slope(name, state)) is not None:
            return chance
        return known[name][state] if name in known else _by_pass(state, tree, sample, circuit, rows[name])

    total = sample.summed(value)
    figures = np.empty((len(_Forced._fields), len(rows), len(total)))
    for number, (name, row) in enumerate(rows.items()):
        ends = [forced_to(name, state) for state in _STATES]
        if name in singles:
            at_points = _one_forced(sample.table[singles[name]], slopes[singles[name]], *ends)
        else:
            at_points = _several_forced(sample, value, row, *ends)
        figures[:, number] = sample.summed(np.array(at_points))
    # Where an agent all but surely reaches its limit, the rest is 1 minus that, and each pass rounds it anew.
    of_agents = list(tree.of_agents.values())
    terms = sample.summed(np.abs(slopes[of_agents] * sample.table[of_agents]).sum(axis=0))
    return total, total > _LOST * terms, _Forced(*figures)


def _one_forced(chance: np.ndarray, slope: np.ndarray, never: np.ndarray, always: np.ndarray) -> _Forced:
    return _Forced(slope, chance * slope, always, never, np.maximum(chance * always, 0.0))


def _by_pass(state: float, tree: Tree, sample: Sample, circuit: Circuit, row: Row) -> np.ndarray:
    forced = sample.with_calls(tree, row.in_calls, lambda passage: passage.forced(row.in_calls, state))
    return forced.at_points(circuit, row.events, state)[0]


def _several_forced(sample: Sample, value: np.ndarray, row: Row, never: np.ndarray, always: np.ndarray) -> _Forced:
    reduction = _difference(value, never)
    with np.errstate(divide="ignore"):
        some_happens = -np.expm1(np.log1p(-sample.table[row.events]).sum(axis=0))
        joint = reduction + never * some_happens
    return _Forced(_difference(always, never), reduction, always, never, np.maximum(joint, 0.0))


def _difference(chance: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return `chance - other`, or 0 where that is only rounding."""
    return np.where(abs(chance - other) > _ROUNDING * chance, chance - other, 0.0)


def _measures(total: np.ndarray, forced: _Forced, in_cut_set: np.ndarray, bounded: list[int]) -> dict[str, np.ndarray]:
    """Return each measure by row and draw. For the rows in `bounded`, `in_cut_set` is only an upper bound."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        diagnostic = np.minimum(forced.joint / total, 1.0)
        fussell_vesely = np.minimum(in_cut_set / total, 1.0)
        fussell_vesely[bounded] = np.fmin(fussell_vesely[bounded], diagnostic[bounded])
        return {
            "birnbaum": forced.birnbaum,
            "criticality": forced.reduction / total,
            "fussell_vesely": fussell_vesely,
            "diagnostic": diagnostic,
            "raw": forced.always / total,
            "rrw": total / forced.never,
        }


class _Unions:
    """The chance that the top gate happens with a minimal cut set that holds a row's event: Fussell–Vesely's numerator.

    For the rows in `bounded`, whose diagrams are past the budget, it is the sum of those sets' chances.
    """

    def __init__(self, names: list[str], by: str, cut_sets: Callable[[], CutSets]) -> None:
        self.names = names
        self.bounded = names
        self.work = 0
        self.sets: CutSets | None = None
        try:
            sets = cut_sets()
            top_diagram = None if sets.monotone else sets.top_diagram()
        except TooManyNodes:
            return
        self.sets = sets
        events = list(sets.quantified.tree.events.values())
        levels: dict[str, list[int]] = {name: [] for name in names}
        for level, number in enumerate(sets.order):
            row = getattr(events[number], _GROUPINGS[by])
            if row in levels:
                levels[row].append(level)
        self.groups = list(levels.values())
        nodes, self.roots = unions(sets.family, self.groups, top_diagram, sets.quantified.budget // 4)
        self.circuit = circuit_of(nodes, np.maximum(self.roots, 0), sets.order)
        self.bounded = [name for name, root in zip(names, self.roots, strict=True) if root < 0]
        self.work = len(nodes)
        if self.bounded:
            self.work += 10 * len(sets.family.nodes)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.sets and not self.sets.monotone:
            notes.append(
                "Cut sets leave out complemented events, so Fussell–Vesely counts a set only where the top event "
                "happens too."
            )
        if self.bounded:
            notes.append(
                f"Fussell–Vesely is only an upper bound for {listed(self.bounded, 5)}, since the exact figure is past "
                "the node budget. Criticality is a lower bound on it."
            )
        return notes

    def chances(self, positions: np.ndarray) -> np.ndarray:
        sets = self.sets
        if not sets:
            return np.full((len(self.names), len(positions)), np.inf)
        quantified = sets.quantified
        sample = quantified.sample_at(positions if quantified.drawn else positions[:1], quantified.tree.levels)
        chances = sample.chances(self.circuit)
        if self.bounded:
            own = replace(sample, table=quantified.happenings(sample))
            sum_of_sets = circuit_of(sets.family.nodes, np.array([sets.family.root]), sets.order, products=True)
            _, slopes = own.slopes(sum_of_sets)
            sum_by_level = own.summed(slopes * own.table)[sets.order]
            for row in np.flatnonzero(self.roots < 0):
                chances[row] = sum_by_level[self.groups[row]].sum(axis=0)
        return chances


def _table(measures: Mapping[str, np.ndarray], possible: np.ndarray, index: pd.Index) -> pd.DataFrame:
    """Return the means and then their details, most critical first. Ratios use only the `possible` draws."""
    columns: dict[str, np.ndarray] = {}
    for measure, values in measures.items():
        columns |= _summed_up(measure, values if measure == "birnbaum" else values[:, possible])
    details = [column for column in columns if column not in MEASURES]
    table = pd.DataFrame(columns, index)[[*MEASURES, *details]]
    return table.sort_values(["criticality", "birnbaum"], ascending=False, kind="stable")


def _summed_up(measure: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """Rows that tie, as infinite ones do, all rank first."""
    names = (measure, f"{measure}_low", f"{measure}_high", f"{measure}_first")
    if not values.size:
        return dict.fromkeys(names, np.full(len(values), np.nan))
    best = np.fmax.reduce(values, axis=0)
    first = (values >= best) | np.isclose(values, best, rtol=1e-12, atol=0)
    with np.errstate(invalid="ignore", over="ignore"):
        interpolated = np.quantile(values, (LOW, HIGH), axis=1)
        nearest = np.quantile(values, (LOW, HIGH), axis=1, method="nearest")  # Infinities do not interpolate.
        low, high = np.where(np.isnan(interpolated), nearest, interpolated)
        return dict(zip(names, (values.mean(axis=1), low, high, first.mean(axis=1)), strict=True))
