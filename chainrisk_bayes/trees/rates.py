"""Failures in an exposure time: the rate that a row of a counts ledger names, and the exposure in that rate's unit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from chainrisk_bayes.errors import LedgerError, listed, together
from chainrisk_bayes.ledger.evidence import Counts, ExposureRow, Labels
from chainrisk_bayes.ledger.exposures import HOURS_IN
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.count_sources import ledger_labels
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.expressions import Expression, Value, subexpressions
from chainrisk_bayes.trees.times import HOURS_IN_A_YEAR, MISSION_TIME, POWERS, UNITS, Unit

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


def exposed_rows(tree: Tree, evidence: Sequence[Counts]) -> tuple[list[Exposed], list[Notice]]:
    """Return the rows with an exposure, and the warning that any is taken to be in years."""
    rates = _Rates(tree)
    rows = []
    problems = list(_trials_on_times(tree, evidence))
    implied: dict[str, bool] = {}  # Whether a row with no unit is in years.
    for ledger, label in zip(evidence, ledger_labels(evidence), strict=True):
        for row in ledger.exposures:
            try:
                rate, unit = rates.of(row.name)
                rows.append(Exposed(row.name, rate, row.events, _in_unit(row, unit), row.labels + label))
            except _NoRate as reason:
                problems.append(f"{ledger.source}: {row.name} {reason}")
                continue
            if unit and not row.unit:
                implied[row.name] = unit == UNITS["years-1"]
    yearly = [name for name, in_years in implied.items() if in_years]
    if 0 < len(yearly) < len(implied):
        problems.append(
            f"The rate of {listed(yearly)} is per year and others are per hour, so an exposure with no unit could be "
            "in either. Add a column `unit`, or head the column `exposure (hours)`."
        )
    if problems:
        raise LedgerError(together(list(dict.fromkeys(problems))))
    text = f"The rate of {listed(yearly)} is per year, so its exposure is read in years. A column `unit` can say so."
    return rows, [notice("exposure_in_years", text, yearly)] if yearly else []


def _trials_on_times(tree: Tree, evidence: Sequence[Counts]) -> Iterator[str]:
    """Trials of an hour each are as good as an exposure."""
    for ledger in evidence:
        for name in ledger.totals:
            if name not in tree.events and tree.units.get(name, "hours-1") != "hours-1":
                yield (
                    f"{ledger.source}: {name} has the unit {tree.units[name]}, so it is no chance and has no trials. "
                    "Give a rate an `exposure`."
                )


def _in_unit(row: ExposureRow, unit: Unit | None) -> float:
    """With no unit of its own, an exposure is in that of its rate. A FIT counts in hours."""
    if not row.unit:
        return row.exposure * (HOURS_IN_A_YEAR * unit.size if unit == UNITS["years-1"] else (unit or _PER_HOUR).size)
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
