"""Failures in an exposure time: the rate that a row of a counts ledger names, and the exposure in that rate's unit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from chainrisk_bayes.errors import LedgerError, listed, together
from chainrisk_bayes.ledger.evidence import Counts, ExposureRow, Labels
from chainrisk_bayes.ledger.exposures import HOURS_IN
from chainrisk_bayes.study.checks.count_sources import ledger_labels
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.expressions import Expression, Value, subexpressions
from chainrisk_bayes.trees.times import MISSION_TIME, POWERS, UNITS, Unit

_PER_HOUR = UNITS["hours-1"]


@dataclass(frozen=True)
class Exposed:
    """A row whose expected number of events is `rate` times `exposure`."""

    name: str
    rate: Value
    events: int
    exposure: float
    labels: Labels


class _NoRate(Exception):
    """Its text goes on from the row's name."""


def exposed_rows(tree: Tree, evidence: Sequence[Counts]) -> list[Exposed]:
    rates = _Rates(tree)
    rows = []
    problems = [*_trials_on_times(tree, evidence), *_open_units(tree, evidence)]
    for ledger, label in zip(evidence, ledger_labels(evidence), strict=True):
        for row in ledger.exposures:
            try:
                rate, unit = rates.of(row.name)
                rows.append(Exposed(row.name, rate, row.events, _in_unit(row, unit), row.labels + label))
            except _NoRate as reason:
                problems.append(f"{ledger.source}: {row.name} {reason}")
    if problems:
        raise LedgerError(together(list(dict.fromkeys(problems))))
    return rows


def _open_units(tree: Tree, evidence: Sequence[Counts]) -> Iterator[str]:
    in_years = [name for name, unit in tree.units.items() if unit in ("years", "years-1")]
    for ledger in evidence:
        names = dict.fromkeys(row.name for row in ledger.exposures if not row.unit)
        if in_years and names:
            yield (
                f"{ledger.source}: the exposure of {listed(names)} has no unit, and could be in hours or in years, "
                f"since the tree counts {listed(in_years)} in years. Head the column `exposure (years)` or "
                "`exposure (hours)`, or add a column `unit`."
            )


def _trials_on_times(tree: Tree, evidence: Sequence[Counts]) -> Iterator[str]:
    """Nothing says how long a trial lasted, so trials tell no rate."""
    for ledger in evidence:
        for name in ledger.totals:
            if name not in tree.events and name in tree.units:
                yield (
                    f"{ledger.source}: {name} has the unit {tree.units[name]}, so it is no chance and has no trials. "
                    "Give a rate an `exposure`."
                )


def _in_unit(row: ExposureRow, unit: Unit | None) -> float:
    """An exposure with no unit is in hours or, if its rate has none either, in the time that the rate is per."""
    if not row.unit:
        return row.exposure * (unit or _PER_HOUR).size
    if unit is None:
        raise _NoRate(
            f"has an exposure in {row.unit}, but the tree gives its rate no unit. Make the rate a parameter with one, "
            'such as unit="hours-1".'
        )
    return row.exposure * HOURS_IN[row.unit] * unit.size


class _Rates:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def of(self, name: str) -> tuple[Value, Unit | None]:
        """Return the rate that a parameter is or a basic event fails at, and its unit if that is known."""
        tree = self._tree
        if name in tree.events:
            rate, unit = self._of_event(name)
        elif name in tree.parameters:
            rate, unit = name, self._unit_of(name)
        else:
            raise _NoRate("is a gate, which has no rate. Give it `trials`, or name the rate of a basic event under it.")
        if not tree.rests_on(rate):
            raise _NoRate("has a fixed rate, so no ledger moves it. Give the rate a deviate, such as <gamma-deviate>.")
        return rate, unit

    def _of_event(self, name: str) -> tuple[Value, Unit | None]:
        law = self._resolved(self._tree.events[name].chance)
        powers = POWERS.get((law.operator, len(law.arguments)), ()) if isinstance(law, Expression) else ()
        if not isinstance(law, Expression) or -1 not in powers:
            raise _NoRate(
                "has no rate of its own, as an <exponential>, <GLM> or <periodic-test> has. Give it `trials`, or name "
                "the parameter that is its rate."
            )
        match law.arguments[powers.index(-1)]:
            case str(rate):
                return rate, self._unit_of(rate)
            case Expression("mul", (float(factor), str(rate))) if self._converts(factor, rate):
                return rate, self._unit_of(rate)
            case rate:
                is_converted = any(
                    not self._tree.units.keys().isdisjoint(part.arguments) for part in subexpressions(rate)
                )
                return rate, _PER_HOUR if is_converted or law.arguments[-1] == MISSION_TIME else None

    def _converts(self, factor: float, name: str) -> bool:
        return name in self._tree.units and UNITS[self._tree.units[name]].size == factor

    def _unit_of(self, name: str) -> Unit | None:
        """A rate with no stated unit is per hour if it runs over the mission time."""
        unit = UNITS.get(self._tree.units.get(name, ""))
        uses = self._uses.get(name, set())
        if (unit and unit.power != -1) or any(power != -1 for power, _ in uses):
            raise _NoRate("is a probability or a time in this tree, and no rate. Give a probability `trials`.")
        return unit or (_PER_HOUR if any(over_mission for _, over_mission in uses) else None)

    @cached_property
    def _uses(self) -> dict[Value, set[tuple[int, bool]]]:
        """For each parameter: its power of time wherever that shows, and whether that is beside the mission time."""
        uses: dict[Value, set[tuple[int, bool]]] = {}

        def add(value: Value, power: int, *, over_mission: bool) -> None:
            while isinstance(value, str):
                uses.setdefault(value, set()).add((power, over_mission))
                value = self._tree.parameters[value]

        chances = [event.chance for event in self._tree.events.values()]
        for chance in chances:
            add(chance, 0, over_mission=False)
        for value in (*chances, *self._tree.parameters.values()):
            for part in subexpressions(value):
                powers = POWERS.get((part.operator, len(part.arguments)), ())
                for argument, power in zip(part.arguments, powers, strict=False):
                    add(argument, power, over_mission=part.arguments[-1] == MISSION_TIME)
        return uses

    def _resolved(self, value: Value) -> Value:
        while isinstance(value, str):
            value = self._tree.parameters[value]
        return value
