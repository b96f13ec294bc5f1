"""What a set of runs shows of a pipeline: its shape, and how each distinct run went through it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import polars as pl

from chainrisk_bayes.ledger.traces.executions import Executions
from chainrisk_bayes.ledger.traces.graphs import Walks
from chainrisk_bayes.ledger.traces.replay import Replay, Step, replay
from chainrisk_bayes.ledger.traces.shapes import Miner, Order, Shape

TOOL_NODES = ("tools", "tool", "action")  # What agent graphs usually call the node that runs their tools.
ERRORS = (False, True, None)


class Course(NamedTuple):
    """One distinct way that runs went."""

    steps: tuple[Step, ...]
    failed: bool = False
    finished: bool = True

    @property
    def order(self) -> Order:
        return tuple(step.node for step in self.steps)


@dataclass(frozen=True, eq=False)
class Findings:
    """`replays` has one for each course, None if an unfinished run does not fit. `imagined` are those of a graph.

    The runs in `failed_late` failed with no step to blame. `latencies` holds each node's median and 99% point.
    """

    shape: Shape
    replays: Sequence[Replay | None]
    imagined: Sequence[Replay]
    failed_late: Collection[int]
    models: Mapping[str, Sequence[str]] = field(default_factory=dict)
    latencies: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    scored: Collection[str] = ()
    stops: Sequence[str] = ()
    has_cases: bool = False

    @cached_property
    def seen(self) -> list[Replay]:
        return [found for found in self.replays if found]

    @cached_property
    def erring(self) -> set[str]:
        return {step.node for found in self.seen for step in found.steps.values() if step.error}

    @cached_property
    def fatal(self) -> set[str]:
        return {step.node for found in self.seen for step in found.steps.values() if step.fatal}

    @cached_property
    def exhausted(self) -> set[Shape]:
        return {loop for found in self.seen for loop in found.exhausted}

    @cached_property
    def routes(self) -> dict[Shape, tuple[set[int], set[int]]]:
        """The options that each choice took on a first attempt, and on a later one."""
        taken: dict[Shape, tuple[set[int], set[int]]] = {}
        for found in (*self.seen, *self.imagined):
            for (choice, attempts), option in found.routes.items():
                taken.setdefault(choice, (set(), set()))[attempts[-1:] > (1,)].add(option)
        return taken


def courses_of(executions: Executions, runs: pl.DataFrame) -> tuple[list[Course], pl.Series]:
    """Return the distinct courses, and each run's number among them; null for a run whose steps are not known."""
    nodes = executions.steps["node"].unique().sort().to_list()
    # A step that has not ended may yet fail.
    is_open = pl.col("end").is_null() & pl.col("start").is_not_null() & ~pl.col("error").fill_null(False)
    error = pl.when(~is_open).then(pl.col("error").cast(pl.Int64)).fill_null(2)
    node = pl.col("node").cast(pl.Enum(nodes)).to_physical().cast(pl.Int64)
    code = (6 * node + 2 * error + pl.col("raised").fill_null(False).cast(pl.Int64)).cast(pl.String)
    texts = executions.steps.select("run", text=code).group_by("run").agg(pl.col("text").str.join(" "))
    keys = runs.join(texts, "run", "left", maintain_order="left").select(
        pl.col("text").fill_null(""), "failed", "finished"
    )
    distinct = keys.drop_nulls().unique(maintain_order=True).with_row_index("course")
    courses = []
    for _, text, failed, finished in distinct.iter_rows():
        codes = [int(word) for word in text.split()]
        steps = [Step(nodes[code // 6], ERRORS[code % 6 // 2]) for code in codes]
        blamed = [n for n, code in enumerate(codes) if code % 2 or (n == len(codes) - 1 and steps[n].error)]
        if failed and blamed:
            steps[blamed[-1]] = steps[blamed[-1]]._replace(fatal=True)
        courses.append(Course(tuple(steps), failed, finished or failed))
    return courses, keys.join(distinct, keys.columns, "left", maintain_order="left")["course"]


def find_shape(
    courses: Sequence[Course], parallel: Collection[frozenset[str]], tools: Collection[str], walks: Walks | None
) -> Findings:
    """Return the shape that every finished run fits, with room for what only the graph shows."""
    seen = {step.node for course in courses for step in course.steps}
    imagined = {order for order in walks.orders if not courses or set(order) - seen} if walks else set()
    miner = Miner({*parallel, *(walks.parallel if walks else ())}, {*tools, *TOOL_NODES})
    # A run that an error cut short says nothing of the steps after it, so it is mined only if it does not fit.
    cut_short = [course for course in courses if any(step.fatal for step in course.steps)]
    orders = imagined | {c.order for c in courses if c.finished and not any(step.fatal for step in c.steps)}
    orders = orders or {course.order for course in cut_short or courses}
    shape = miner.mine(orders)

    def misfits(shape: Shape, orders: set[Order]) -> list[Course]:
        return [course for course in cut_short if course.order not in orders and not replay(shape, course.steps)]

    if left := misfits(shape, orders):
        endings = {node: order[n + 1 :] for order in sorted(orders) for n, node in enumerate(order)}
        longer = orders | {course.order + endings.get(course.order[-1], ()) for course in left}
        if not misfits(other := miner.mine(longer), set()):
            shape, orders = other, longer
    while left := misfits(shape, orders):
        orders |= {course.order for course in left}
        shape = miner.mine(orders)
    replays, failed_late = [], set()
    for number, course in enumerate(courses):
        found = replay(shape, course.steps, unfinished=not course.finished)
        if course.failed and not (found and any(step.fatal for step in course.steps)):
            found = replay(shape, [step._replace(fatal=False) for step in course.steps])
            failed_late.add(number)
        replays.append(found)
    walked = [replay(shape, [Step(node) for node in order]) for order in imagined]
    return Findings(shape, replays, [found for found in walked if found], failed_late)
