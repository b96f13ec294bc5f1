"""The order in which nodes run, with the retry loops nested in it."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Loop:
    """A retry loop. `schedule` holds its body in running order, with inner loops nested and `check` last.

    Its `checks` share its attempts. They are in running order, and all work passes each.
    """

    checks: tuple[str, ...]
    start: str
    attempts: int
    body: frozenset[str]
    schedule: "Schedule"

    @property
    def check(self) -> str:
        """The last of its checks, from which work leaves it."""
        return self.checks[-1]


type Schedule = tuple[str | Loop, ...]


def enclosing_loops(schedule: Schedule, around: tuple[Loop, ...] = ()) -> Iterator[tuple[str, tuple[Loop, ...]]]:
    """Yield each node in running order, with the loops that hold it."""
    for step in schedule:
        if isinstance(step, Loop):
            yield from enclosing_loops(step.schedule, (*around, step))
        else:
            yield step, around
