"""Time in a fault tree: the mission time, units, and which arguments of a built-in are rates or times."""

from collections.abc import Mapping
from typing import NamedTuple

from chainrisk_bayes.trees.expressions import Value, parameters_in

MISSION_TIME = "system-mission-time"  # The parameter that holds it, in hours.
HOURS_IN_A_YEAR = 8760.0


class Unit(NamedTuple):
    """One of it is `size` hours to the `power`."""

    power: int
    size: float


HOURS = Unit(1, 1.0)
UNITS = {
    "hours": HOURS,
    "years": Unit(1, HOURS_IN_A_YEAR),
    "hours-1": Unit(-1, 1.0),
    "years-1": Unit(-1, 1 / HOURS_IN_A_YEAR),
    "fit": Unit(-1, 1e-9),
}
# The power of time in each argument, by operator and number of arguments. The first rate is that of failure.
POWERS = {
    ("exponential", 2): (-1, 1),
    ("GLM", 4): (0, -1, -1, 1),
    ("Weibull", 4): (1, 0, 1, 1),
    ("periodic-test", 4): (-1, 1, 1, 1),
    ("periodic-test", 5): (-1, -1, 1, 1, 1),
}


def mission_in_words(hours: float) -> str:
    return f"The mission time is {hours:,g} hours."


def timed_parameters(parameters: Mapping[str, Value]) -> set[str]:
    """Return the mission time and all the parameters that change with it."""
    if MISSION_TIME not in parameters:
        return set()
    timed = {MISSION_TIME}
    for name, value in parameters.items():
        if changes_with(timed, value):
            timed.add(name)
    return timed


def changes_with(names: set[str], value: Value) -> bool:
    return not names.isdisjoint(parameters_in(value))
