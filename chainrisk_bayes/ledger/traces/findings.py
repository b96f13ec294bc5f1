"""What a set of runs shows of a pipeline: its shape, and how each distinct run went through it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from chainrisk_bayes.ledger.traces.courses import Course
from chainrisk_bayes.ledger.traces.graphs import Walks
from chainrisk_bayes.ledger.traces.mining import FreeForm, Miner
from chainrisk_bayes.ledger.traces.replay import Replay, Step, replay
from chainrisk_bayes.ledger.traces.shapes import Order, Shape

TOOL_NODES = ("tools", "tool", "action")  # What agent graphs usually call the node that runs their tools.


class Latency(NamedTuple):
    median: float
    p99: float


@dataclass
class OptionsTaken:
    """The options that a choice took on a first attempt, and on a later one."""

    first: set[int] = field(default_factory=set)
    later: set[int] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class Findings:
    """`replays` has one for each course, None if an unfinished run does not fit. `graph_replays` are a graph's walks.

    The courses numbered in `unexplained_failures` failed with no step to blame. `models` has the nodes that used each
    model, `scored` the nodes whose own work has scores, and `stops` the outcomes with which runs withheld an answer.
    """

    shape: Shape
    replays: Sequence[Replay | None]
    graph_replays: Sequence[Replay]
    unexplained_failures: Collection[int]
    models: Mapping[str, Sequence[str]] = field(default_factory=dict)
    latencies: Mapping[str, Latency] = field(default_factory=dict)
    scored: Collection[str] = ()
    stops: Sequence[str] = ()

    @cached_property
    def nodes_with_errors(self) -> set[str]:
        return {step.node for step in self._steps() if step.error}

    @cached_property
    def fatal_nodes(self) -> set[str]:
        return {step.node for step in self._steps() if step.fatal}

    @cached_property
    def exhausted_loops(self) -> set[Shape]:
        return set().union(*(run.exhausted for run in self._fitting()))

    @cached_property
    def options_taken(self) -> Mapping[Shape, OptionsTaken]:
        taken: defaultdict[Shape, OptionsTaken] = defaultdict(OptionsTaken)
        for run in (*self._fitting(), *self.graph_replays):
            for (choice, attempts), option in run.routes.items():
                if attempts and attempts[-1] > 1:
                    taken[choice].later.add(option)
                else:
                    taken[choice].first.add(option)
        return dict(taken)

    def _fitting(self) -> list[Replay]:
        return [run for run in self.replays if run is not None]

    def _steps(self) -> Iterator[Step]:
        for run in self._fitting():
            yield from run.steps.values()


def find_shape(
    courses: Sequence[Course], parallel: Collection[frozenset[str]], tools: Collection[str], walks: Walks | None
) -> Findings:
    """Return the shape that every finished run fits, with room for what only the graph shows. Raises `FreeForm`."""
    graph_orders: set[Order] = set()
    if walks is not None:
        graph_orders = _untraced_orders(walks, courses)
        parallel = {*parallel, *walks.parallel}
    shape = _mine(Miner(parallel, {*tools, *TOOL_NODES}), courses, graph_orders)

    replays = []
    unexplained_failures = set()
    for number, course in enumerate(courses):
        run = replay(shape, course.steps, unfinished=not course.finished)
        if course.failed and (run is None or not course.has_fatal_step):
            run = replay(shape, [step._replace(fatal=False) for step in course.steps])
            unexplained_failures.add(number)
        replays.append(run)

    graph_replays = []
    for order in graph_orders:
        if run := replay(shape, [Step(node) for node in order]):
            graph_replays.append(run)
    return Findings(shape, replays, graph_replays, unexplained_failures)


def _untraced_orders(walks: Walks, courses: Sequence[Course]) -> set[Order]:
    """Return the graph's orders that have a node which no run used; with no runs, all of them."""
    if not courses:
        return set(walks.orders)
    traced = set[str]().union(*(course.order for course in courses))
    return {order for order in walks.orders if not traced.issuperset(order)}


def _mine(miner: Miner, courses: Sequence[Course], graph_orders: set[Order]) -> Shape:
    """A run that an error cut short says nothing of the steps after it, so it is mined only if it does not fit."""
    cut_short = [course for course in courses if course.has_fatal_step]
    orders = graph_orders | {course.order for course in courses if course.finished and not course.has_fatal_step}
    if not orders:
        orders = {course.order for course in cut_short or courses}
    shape = miner.mine(orders)
    misfits = _misfits(shape, cut_short) - orders
    if misfits:
        # Mined as they are, they would make every later step optional.
        with suppress(FreeForm):
            completed_shape = miner.mine(orders | _completed(misfits, orders))
            if not _misfits(completed_shape, cut_short):
                return completed_shape
    while misfits:
        orders |= misfits
        shape = miner.mine(orders)
        misfits = _misfits(shape, cut_short) - orders
    return shape


def _misfits(shape: Shape, courses: Sequence[Course]) -> set[Order]:
    return {course.order for course in courses if replay(shape, course.steps) is None}


def _completed(partial_orders: set[Order], whole_orders: set[Order]) -> set[Order]:
    """Return the partial orders, each continued as a whole one goes on from its last node."""
    endings: dict[str, Order] = {}
    for order in sorted(whole_orders):
        for position, node in enumerate(order):
            endings[node] = order[position + 1 :]
    return {order + endings.get(order[-1], ()) for order in partial_orders}
