"""Latencies learnt from the durations in run ledgers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, assert_never

import numpy as np

from chainrisk_bayes.ledger.evidence import EMPTY, Evidence, Runs
from chainrisk_bayes.ledger.headers import DURATION_SUMS
from chainrisk_bayes.model.chances import NEVER, By, ByAttempt, Duration, Latency
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.simulation.encoding import attempts_of
from chainrisk_bayes.simulation.latencies import draw_latencies, log_deviation
from chainrisk_bayes.wording import counted


@dataclass(frozen=True, eq=False)
class Latencies:
    """`draws` is [latency, (median, deviation of the logarithm), draw]; `statistics` sum up each one's durations."""

    draws: np.ndarray
    statistics: Mapping[str, np.ndarray]
    notices: tuple[Notice, ...]

    @property
    def observed(self) -> dict[str, int]:
        """The number of durations behind each latency."""
        return {name: _count(sums) for name, sums in self.statistics.items()}


class _Matched(NamedTuple):
    """Patterns whose durations inform a latency."""

    latency: Duration
    rows: np.ndarray


class _Caveat(NamedTuple):
    """Patterns whose durations users should know something about. `text` goes on from "It has 5 durations"."""

    text: str
    rows: np.ndarray
    fixed: Duration | None = None  # The latency that they are of, if that is why they cannot move it.


def learn_latencies(
    model: Model, evidence: Iterable[Evidence], draws: int, seed: int | None, carried: Mapping[str, list[float]]
) -> Latencies:
    """Return draws of every latency, given the durations that can be matched to it, and say which cannot."""
    # The number, sum and sum of squares of log seconds, as a ledger has them for each pattern.
    statistics: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    statistics.update({name: np.array(sums) for name, sums in carried.items()})
    notices = []
    ledgers = [ledger for ledger in evidence if isinstance(ledger, Runs)]
    for runs in ledgers:
        for name, by_pattern in runs.durations.items():
            for group in _groups(model, model.nodes[name], runs):
                sums = by_pattern[group.rows, : len(DURATION_SUMS)].sum(axis=0)
                count = _count(sums)
                if not count:
                    continue
                if isinstance(group, _Matched):
                    statistics[group.latency.name] += sums
                else:
                    text = f"{runs.source}: {name} has {counted(count, 'duration')} {group.text}"
                    notices.append(notice("durations_unused", text, [name]))
    return Latencies(draw_latencies(model, draws, seed, statistics), dict(statistics), tuple(dict.fromkeys(notices)))


def latencies_shown(model: Model, node: Node, runs: Runs) -> Iterator[tuple[Duration, np.ndarray]]:
    """Yield each latency of a node, fixed ones too, with the patterns whose durations are known to be of it."""
    for group in _groups(model, node, runs):
        latency = group.latency if isinstance(group, _Matched) else group.fixed
        if latency:
            yield latency, group.rows


def _count(statistics: np.ndarray) -> int:
    count, _total, _squares = statistics
    return int(count)


def _groups(model: Model, node: Node, runs: Runs) -> Iterator[_Matched | _Caveat]:
    rows = np.ones(len(runs.counts), bool)
    if node.latency is None:
        yield _Caveat("not used, as it has no `latency`. Give it a rough one, such as {median: 1, p99: 10}.", rows)
        return
    if node.retries:
        timed_out = f"{node.name}.timed_out"
        retried = _shows(runs, timed_out, "yes") | _shows(runs, "injected", f"{node.name}.timeout")
        yield _Caveat("left out: where a call timed out, a duration spans several calls.", retried)
        rows = ~retried
        if node.timeout != NEVER:
            text = f"read as one call each, which overstates its latency if any was retried. Record {timed_out}."
            yield _Caveat(text, rows & ~_shows(runs, timed_out, "no"))
    yield from _groups_by_form(model, node, runs, node.latency, rows)


def _groups_by_form(
    model: Model, node: Node, runs: Runs, latency: Latency, rows: np.ndarray
) -> Iterator[_Matched | _Caveat]:
    match latency:
        case Duration() if log_deviation(latency) > 0:
            yield _Matched(latency, rows)
        case Duration():
            yield _Caveat(
                f"that cannot move {latency.name}, which is fixed. Write it as {{median: ..., p99: ...}}.",
                rows,
                latency,
            )
        case By(context, values):
            for level, value in values:
                at_level = _at_level(model, runs, context, level)
                yield from _groups_by_form(model, node, runs, value, rows & at_level)
                rows = rows & ~at_level
            yield _Caveat(f"not used: its latency is by {context}, which those rows do not give.", rows)
        case ByAttempt(values):
            attempt = np.minimum(_last_attempt(model, node, runs), len(values))
            for number, value in enumerate(values, 1):
                yield from _groups_by_form(model, node, runs, value, rows & (attempt == number))
            unknown = rows & (attempt < 1)
            yield _Caveat("not used: its latency is by attempt, which those rows do not give.", unknown)
        case _:
            assert_never(latency)


def _shows(runs: Runs, column: str, value: str) -> np.ndarray:
    values = runs.columns.get(column, ())
    if value not in values:
        return np.zeros(len(runs.counts), bool)
    return runs.column(column) == values.index(value)


def _at_level(model: Model, runs: Runs, context: str, level: str) -> np.ndarray:
    if context not in model.shocks:
        return _shows(runs, context, level)
    if level == "active":
        return _shows(runs, context, "yes") | _shows(runs, "injected", context)
    return _shows(runs, context, "no")


def _last_attempt(model: Model, node: Node, runs: Runs) -> np.ndarray:
    """Return the innermost attempt of the node's last execution in each pattern, or `EMPTY`."""
    if not model.loops_around[node.name]:
        return np.ones(len(runs.counts), int)
    if _runs_at_every_attempt(model, node):
        last = runs.column(f"{node.name}.attempts").astype(int)
    else:
        last = np.full(len(runs.counts), EMPTY)
    # Numbered cells settle it where they show an execution, and that the node was skipped in all later ones.
    unsettled = last < 1
    for attempts in reversed(attempts_of(model, node.name)):
        numbers = "".join(f"#{number}" for number in attempts)
        ran = f"{node.name}{numbers}.ran"
        last[unsettled & _shows(runs, ran, "yes")] = attempts[-1]
        unsettled &= _shows(runs, ran, "no")
    return last


def _runs_at_every_attempt(model: Model, node: Node) -> bool:
    """Return whether a node is in one loop that cannot bypass it, so that its executions count the attempts."""
    loop, *other_loops = model.loops_around[node.name]
    if other_loops or node.agent:
        return False
    if node.name == loop.start or loop.checks == (node.name,):
        return True
    order = [name for name in model.nodes if name in loop.body]
    if order.index(node.name) > order.index(loop.checks[0]):  # That check may end an attempt before it.
        return False
    body = loop.body.difference(loop.checks)
    return not any(model.nodes[name].traits.routes or name in model.fallbacks for name in body)
