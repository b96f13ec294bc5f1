"""Laying one run's steps over the pipeline's shape, which says what each was an attempt of and what was skipped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from chainrisk_bayes.ledger.traces.shapes import Shape

type Attempts = tuple[int, ...]


class Step(NamedTuple):
    """One execution. `error` is None if the trace does not say; `fatal` marks an error that ended the run."""

    node: str
    error: bool | None = False
    fatal: bool = False


class Misfit(Exception):
    """The shape cannot have produced these steps."""


@dataclass
class Replay:
    """What one run did. An `unfinished` run may end anywhere; any other ends at the shape's end or a fatal step.

    `exhausted` holds the loops of one step whose last attempt failed, and so ended the run.
    """

    unfinished: bool = False
    steps: dict[tuple[str, Attempts], Step] = field(default_factory=dict)
    routes: dict[tuple[Shape, Attempts], int] = field(default_factory=dict)
    exhausted: set[Shape] = field(default_factory=set)
    dropped: int = 0

    @property
    def executions(self) -> Counter[str]:
        return Counter(node for node, _ in self.steps)

    def run(self, shape: Shape, steps: Sequence[Step], attempts: Attempts = ()) -> bool:
        """Follow `steps` through `shape`, and return whether the run went on after it."""
        if not steps and self.unfinished:
            return False
        if any(step.node not in shape.nodes for step in steps):
            raise Misfit
        return getattr(self, f"_{shape.kind}")(shape, steps, attempts)

    def _step(self, shape: Shape, steps: Sequence[Step], attempts: Attempts) -> bool:
        if len(steps) != 1:
            raise Misfit
        self.steps[shape.node, attempts] = steps[0]
        return not steps[0].fatal

    def _series(self, shape: Shape, steps: Sequence[Step], attempts: Attempts) -> bool:
        at, unfinished = 0, self.unfinished
        for part in shape.parts:
            first = at
            while at < len(steps) and steps[at].node in part.nodes:
                at += 1
            self.unfinished = unfinished and at == len(steps)  # What came before a later step is whole.
            went_on = self.run(part, steps[first:at], attempts)
            self.unfinished = unfinished
            if not went_on:
                if at < len(steps):
                    raise Misfit
                return False
        if at < len(steps):
            raise Misfit
        return True

    def _choice(self, shape: Shape, steps: Sequence[Step], attempts: Attempts) -> bool:
        for option, part in enumerate(shape.parts):
            if steps[0].node in part.nodes if steps else not part.nodes:
                self.routes[shape, attempts] = option
                return self.run(part, steps, attempts)
        raise Misfit

    def _parallel(self, shape: Shape, steps: Sequence[Step], attempts: Attempts) -> bool:
        went_on = [
            self.run(part, [step for step in steps if step.node in part.nodes], attempts) for part in shape.parts
        ]
        return all(went_on)

    def _free(self, shape: Shape, steps: Sequence[Step], attempts: Attempts) -> bool:
        # Its parts stand in no true order, so it has no place at which a run could stop.
        if any(step.fatal for step in steps):
            raise Misfit
        return self._parallel(shape, steps, attempts)

    def _loop(self, shape: Shape, steps: Sequence[Step], attempts: Attempts) -> bool:
        turns, unfinished = shape.turns([step.node for step in steps]), self.unfinished
        if len(turns) > shape.attempts:
            if not shape.repeat:
                raise Misfit
            self.dropped += len(turns) - shape.attempts
            turns = turns[-shape.attempts :]
        for number, turn in enumerate(turns, 1):
            is_last = number == len(turns)
            if is_last and number == shape.attempts and shape.parts[0].kind == "step" and steps[-1].fatal:
                self.run(shape.parts[0], [steps[-1]._replace(fatal=False)], (*attempts, number))
                self.exhausted.add(shape)
                return False
            self.unfinished = unfinished and is_last
            went_on = self.run(shape.parts[0], steps[turn], (*attempts, number))
            self.unfinished = unfinished
            if not went_on:
                if not is_last:
                    raise Misfit
                return False
        return True


def replay(shape: Shape, steps: Sequence[Step], *, unfinished: bool = False) -> Replay | None:
    """Return what a run did, or None if it does not fit the shape."""
    found = Replay(unfinished)
    try:
        found.run(shape, steps)
    except Misfit:
        return None
    return found
