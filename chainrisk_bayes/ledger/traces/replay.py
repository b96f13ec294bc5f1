"""Laying one run's steps over the pipeline's shape, which says what each was an attempt of and what was skipped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from chainrisk_bayes.ledger.traces.shapes import Shape

# The number of the attempt in each loop around a node, the outermost first.
type Attempts = tuple[int, ...]


class Step(NamedTuple):
    """One execution. `error` is None if the trace does not say; `fatal` marks an error that ended the run."""

    node: str
    error: bool | None = False
    fatal: bool = False


@dataclass
class Replay:
    """What one run did. An `unfinished` run may end anywhere; any other ends at the shape's end or a fatal step.

    `routes` has the option that each choice took. `exhausted` holds the loops of one step whose last attempt failed,
    and so ended the run.
    """

    unfinished: bool = False
    steps: dict[tuple[str, Attempts], Step] = field(default_factory=dict)
    routes: dict[tuple[Shape, Attempts], int] = field(default_factory=dict)
    exhausted: set[Shape] = field(default_factory=set)

    @property
    def executions(self) -> Counter[str]:
        return Counter(node for node, _ in self.steps)


def replay(shape: Shape, steps: Sequence[Step], *, unfinished: bool = False) -> Replay | None:
    """Return what a run did, or None if it does not fit the shape."""
    run = Replay(unfinished)
    try:
        _follow(run, shape, steps, (), may_stop=unfinished)
    except _Misfit:
        return None
    return run


class _Misfit(Exception):
    """The shape cannot have produced these steps."""


def _follow(run: Replay, shape: Shape, steps: Sequence[Step], attempts: Attempts, may_stop: bool) -> bool:
    """Record in `run` how `steps` go through `shape`, and return whether the run went on after it.

    With `may_stop`, the steps may end before the shape does.
    """
    if may_stop and not steps:
        return False
    if any(step.node not in shape.nodes for step in steps):
        raise _Misfit
    match shape.kind:
        case "step":
            if len(steps) != 1:
                raise _Misfit
            run.steps[shape.node, attempts] = steps[0]
            return not steps[0].fatal
        case "series":
            return _series(run, shape, steps, attempts, may_stop)
        case "choice":
            return _choice(run, shape, steps, attempts, may_stop)
        case "loop":
            return _loop(run, shape, steps, attempts, may_stop)
        case "parallel":
            return _parallel(run, shape, steps, attempts, may_stop)


def _series(run: Replay, shape: Shape, steps: Sequence[Step], attempts: Attempts, may_stop: bool) -> bool:
    position = 0
    went_on = True
    for part in shape.parts:
        first = position
        while position < len(steps) and steps[position].node in part.nodes:
            position += 1
        is_last = position == len(steps)  # What came before a later step is whole.
        went_on = _follow(run, part, steps[first:position], attempts, may_stop and is_last)
        if not went_on:
            break
    if position < len(steps):
        raise _Misfit
    return went_on


def _choice(run: Replay, shape: Shape, steps: Sequence[Step], attempts: Attempts, may_stop: bool) -> bool:
    for option, part in enumerate(shape.parts):
        is_taken = steps[0].node in part.nodes if steps else not part.nodes
        if is_taken:
            run.routes[shape, attempts] = option
            return _follow(run, part, steps, attempts, may_stop)
    raise _Misfit


def _parallel(run: Replay, shape: Shape, steps: Sequence[Step], attempts: Attempts, may_stop: bool) -> bool:
    went_on = True
    for part in shape.parts:
        own_steps = [step for step in steps if step.node in part.nodes]
        went_on &= _follow(run, part, own_steps, attempts, may_stop)
    return went_on


def _loop(run: Replay, shape: Shape, steps: Sequence[Step], attempts: Attempts, may_stop: bool) -> bool:
    turns = shape.turns([step.node for step in steps])
    if len(turns) > shape.attempts:
        raise _Misfit
    for number, turn in enumerate(turns[:-1], 1):
        if not _follow(run, shape.body, steps[turn], (*attempts, number), may_stop=False):
            raise _Misfit
    last_attempt = (*attempts, len(turns))
    if len(turns) == shape.attempts and shape.body.kind == "step" and steps[-1].fatal:
        # It is the loop that ends the run, by having no attempt left.
        _follow(run, shape.body, [steps[-1]._replace(fatal=False)], last_attempt, may_stop)
        run.exhausted.add(shape)
        return False
    return _follow(run, shape.body, steps[turns[-1]], last_attempt, may_stop)
