"""A top gate's probability through the mission, by adaptive Simpson's rule between the times at which it jumps."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.errors import ChainRiskError, LimitError, ModelError, listed
from chainrisk_bayes.inference.materiality import MATERIAL
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.deviates import at_score, score_of, values_given
from chainrisk_bayes.trees.expressions import Expression, Value, compute, is_deviate, parameters_in, subexpressions
from chainrisk_bayes.trees.functions import Numbers
from chainrisk_bayes.trees.quantified import QuantifiedTree, Sample
from chainrisk_bayes.trees.times import MISSION_TIME, changes_with, timed_parameters

MOST_PANELS = 50_000
POINTS = 5  # In each panel.
PILOT_DRAWS = 8
_EVEN_PANELS = 32
_ROUGH_TOLERANCE = 1e-2
_ROUGH_SHARE = 0.025  # Of the draws that a whole curve can afford.
_MOST_HALVINGS = 24
_INSIDE = 1e-11  # Of the mission: so far are a panel's ends moved in, to stay on their own side of a jump.
_MOST_WORK = 5e9  # Operations for one curve: some seconds.
_MOST_CELLS = 8_000_000
_EVENT_COST = 40  # In a circuit's operations.
_FINE = np.array([1, 4, 2, 4, 1]) / 12
_COARSE = np.array([1, 0, 4, 0, 1]) / 6
_COMPARISONS = ("eq", "df", "lt", "gt", "leq", "geq")


class Course(NamedTuple):
    """`chances` has a row for each of the `times`, and a column for each draw. The errors are relative."""

    times: np.ndarray
    chances: np.ndarray
    average: np.ndarray
    average_error: float
    peak_error: float


def changes_in_time(tree: Tree, top: str) -> bool:
    timed = timed_parameters(tree.parameters)
    return bool(timed) and any(changes_with(timed, chance) for chance in _chances_under(tree, top).values())


def tested_at_fixed_times(tree: Tree, top: str) -> list[str]:
    """Return the events under a top gate that have a proof test whose time does not follow the mission."""
    timed = timed_parameters(tree.parameters)
    stopped: set[str] = set()

    def is_stopped(value: Value) -> bool:
        tests = [part for part in subexpressions(value) if part.operator == "periodic-test"]
        return changes_with(stopped, value) or any(not changes_with(timed, test.arguments[-1]) for test in tests)

    for name, value in tree.parameters.items():
        if is_stopped(value):
            stopped.add(name)
    return [name for name, chance in _chances_under(tree, top).items() if is_stopped(chance)]


def _chances_under(tree: Tree, top: str) -> dict[str, Value]:
    below = tree.below([top])
    return {name: event.chance for name, event in tree.events.items() if name in below}


class Timeline:
    def __init__(self, quantified: QuantifiedTree, top: str) -> None:
        tree = quantified.tree
        mission = tree.parameters.get(MISSION_TIME)
        if not (changes_in_time(tree, top) and isinstance(mission, float)):
            raise ChainRiskError(
                f"{top} is the same at all times, since no event under it uses <system-mission-time/>. Write that as "
                "the time of each <exponential>, <GLM>, <Weibull> or <periodic-test>."
            )
        if not mission:
            raise ChainRiskError("The mission time is 0, so there is no span to average over. Load the tree with one.")
        self.mission = mission
        self._quantified = quantified
        self._circuit = quantified.solution(top).circuit
        self._chances = _chances_under(tree, top)
        self._timed = timed_parameters(tree.parameters)
        used = {name for chance in self._chances.values() for name in parameters_in(chance)}
        for name, value in reversed(list(tree.parameters.items())):
            if name in used:
                used.update(parameters_in(value))
        self._parameters = {name: value for name, value in tree.parameters.items() if name in used}
        self._cost = len(self._circuit.ops) + _EVENT_COST * (len(tree.events) + len(self._parameters))

    def affordable_draws(self, panels: int) -> int:
        return int(min(_MOST_WORK / self._cost, _MOST_CELLS) / (POINTS * panels))

    def at(self, times: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the top gate's probability at some times (rows), in some draws."""
        drawn = {name: values[positions] for name, values in self._quantified.drawn.items()}
        at_end = values_given(self._parameters, drawn)
        events = self._quantified.tree.events
        cells = len(times) * len(positions) * (len(events) + len(self._parameters))
        parts = []
        for some in np.array_split(times, min(math.ceil(cells / _MOST_CELLS), len(times))):
            known = self._values_at(some[:, None], at_end)
            table = np.zeros((len(events), len(some), len(positions)))
            for row, name in zip(table, events, strict=True):
                row[:] = compute(self._chances.get(name, 0.0), known)
            if broken := [name for name, row in zip(events, table, strict=True) if np.isnan(row).any()]:
                raise ModelError(f"The probability of {listed(broken)} has no value at some times of the mission.")
            sample = Sample(np.clip(table, 0, 1).reshape(len(events), -1), None, positions)
            parts.append(sample.chances(self._circuit).reshape(len(some), -1))
        return np.concatenate(parts)

    def _values_at(self, times: np.ndarray, at_end: Mapping[str, Numbers]) -> dict[str, Numbers]:
        """A deviate whose arguments change with time stays at the quantile that it was drawn at."""
        known = {**at_end, MISSION_TIME: times}
        for name, value in self._parameters.items():
            if name == MISSION_TIME or name not in self._timed:
                continue
            if isinstance(value, Expression) and is_deviate(value):
                then, now = ([compute(part, values) for part in value.arguments] for values in (at_end, known))
                with np.errstate(all="ignore"):
                    known[name] = at_score(value.operator, now, score_of(name, value.operator, then, at_end[name]))
            else:
                known[name] = compute(value, known)
        return known

    def edges(self, tolerance: float = 1e-5) -> np.ndarray:
        """Return the ends of panels that are short enough, by a few draws."""
        pilot = self._quantified.spread_positions(PILOT_DRAWS)
        most = min(MOST_PANELS, self.affordable_draws(len(pilot)))
        edges = np.unique(np.concatenate([np.linspace(0, self.mission, _EVEN_PANELS + 1), *self._jumps()]))
        edges = edges[(edges >= 0) & (edges <= self.mission)]
        edges = edges[np.diff(edges, append=np.inf) > 100 * _INSIDE * self.mission]
        if len(edges) > most:
            raise self._too_many(most)
        for _ in range(_MOST_HALVINGS):
            _, parts, errors = self._panels(edges, pilot)
            is_rough = errors.mean(axis=1) > tolerance * parts.sum(axis=0).mean() / len(parts)
            is_rough &= np.diff(edges) > 200 * _INSIDE * self.mission
            is_done = errors.sum() <= tolerance * parts.sum()
            # Halving further would cost more draws than the error that it saves is worth.
            if is_done or not is_rough.any() or len(edges) + is_rough.sum() > most / 8:
                break
            edges = np.union1d(edges, (edges[:-1] + edges[1:])[is_rough] / 2)
        return edges

    def _too_many(self, most: int) -> LimitError:
        return LimitError(
            f"The probability may jump at over {most:,} times in the mission, which is the limit for this tree. Load "
            "it with a shorter mission_time, such as the longest interval between tests."
        )

    def _jumps(self) -> Iterator[np.ndarray]:
        """Yield the times of tests, and others at which an expression may jump, with each deviate at its mean."""
        means = {name: values.mean(keepdims=True) for name, values in self._quantified.drawn.items()}
        known = self._values_at(np.array([0.0, self.mission]), values_given(self._parameters, means))
        values = (*self._parameters.values(), *self._chances.values())
        for part in {part for value in values for part in subexpressions(value) if changes_with(self._timed, part)}:
            ends = [np.broadcast_to(compute(argument, known), 2) for argument in part.arguments]
            if part.operator == "periodic-test":
                period, first, time = ends[-3:]
                yield self._when(time, self._steps(first[1], time.max(), period[1]))
            elif part.operator == "Weibull" or part.operator in _COMPARISONS:
                yield self._when(ends[-1] - ends[-2], np.zeros(1))
            elif part.operator in ("mod", "floor", "ceil"):
                yield self._when(ends[0], self._steps(np.floor(ends[0].min()), ends[0].max(), 1.0))

    def _steps(self, first: float, last: float, step: float) -> np.ndarray:
        if not (step > 0 and first <= last):
            return np.zeros(0)
        if (last - first) / step > MOST_PANELS:
            raise self._too_many(MOST_PANELS)
        return first + step * np.arange((last - first) // step + 1)

    def _when(self, ends: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return when a value reaches some levels, if it runs straight between its `ends`. Else halving finds them."""
        start, end = ends
        return (levels - start) / (end - start) * self.mission if start != end else np.zeros(0)

    def _times(self, edges: np.ndarray) -> np.ndarray:
        inside = _INSIDE * self.mission
        return np.linspace(edges[:-1] + inside, edges[1:] - inside, POINTS, axis=1).ravel()

    def _panels(self, edges: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the chances by panel, point and draw, and each panel's part of the average with its error."""
        chances = self.at(self._times(edges), positions).reshape(-1, POINTS, len(positions))
        shares = np.diff(edges)[:, None] / self.mission
        return chances, shares * (_FINE @ chances), shares * np.abs((_FINE - _COARSE) @ chances)

    def whole_course(self) -> tuple[Course, np.ndarray]:
        """Return the course in as many draws as can be afforded, and the positions of those."""
        edges = self.edges()
        positions = self._quantified.spread_positions(max(self.affordable_draws(len(edges)), PILOT_DRAWS))
        return self.course(edges, positions), positions

    def course(self, edges: np.ndarray, positions: np.ndarray) -> Course:
        """The errors are twice the differences to a rule with half the points. That covers a jump inside a panel."""
        chances, parts, errors = self._panels(edges, positions)
        peak = chances.max(axis=(0, 1)).sum()
        peak_error = 2 * (peak - chances[:, ::2].max(axis=(0, 1)).sum()) / max(peak, 1e-300)
        average_error = 2 * errors.sum() / max(parts.sum(), 1e-300)
        by_time = chances.reshape(-1, len(positions))
        return Course(self._times(edges), by_time, parts.sum(axis=0), float(average_error), float(peak_error))


def hidden_averages(quantified: QuantifiedTree) -> Iterator[Notice]:
    """Warn of each top gate whose probability at the mission's end is well below its average."""
    for top in quantified.tree.tops:
        if not changes_in_time(quantified.tree, top) or not quantified.tree.parameters[MISSION_TIME]:
            continue
        try:
            timeline = Timeline(quantified, top)
            edges = timeline.edges(_ROUGH_TOLERANCE)
            draws = int(_ROUGH_SHARE * timeline.affordable_draws(len(edges)))
            positions = quantified.spread_positions(max(draws, PILOT_DRAWS))
            average = timeline.course(edges, positions).average.mean()
        except ChainRiskError as error:
            text = f"{top} is given at one instant, and its average over time could not be checked. {error}"
            yield notice("average_higher", text, [top])
            continue
        at_end = quantified.chance(top)[positions].mean()
        if average > MATERIAL * at_end:
            higher = f"about {average / at_end:,.1f} times as high" if at_end else "above that"
            text = (
                f"{top} is given at one instant, after {timeline.mission:,g} hours, and its average over the mission "
                f"is {higher}. Do not quote it as the risk: over_time() gives the average and the peak."
            )
            yield notice("average_higher", text, [top])
