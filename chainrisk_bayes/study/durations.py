"""Latencies learnt from the durations in run ledgers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import assert_never

import numpy as np

from chainrisk_bayes.ledger.evidence import EMPTY, Evidence, Runs
from chainrisk_bayes.model.chances import NEVER, By, ByAttempt, Duration, Latency
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.simulation.encoding import attempts_of
from chainrisk_bayes.simulation.latencies import draw_latencies, log_deviation


@dataclass(frozen=True, eq=False)
class Latencies:
    """`draws` is [latency, (median, deviation of the logarithm), draw]; `observed` counts each one's durations."""

    draws: np.ndarray
    observed: dict[str, int]
    notices: tuple[Notice, ...]


def learn_latencies(model: Model, evidence: Iterable[Evidence], draws: int, seed: int | None) -> Latencies:
    """Return draws of every latency, given the durations that can be matched to it, and say which cannot."""
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    notices = []
    for runs in evidence:
        if isinstance(runs, Runs):
            for name, by_pattern in runs.durations.items():
                for which, rows in _sorted_out(model, model.nodes[name], runs):
                    if not (count := int(by_pattern[rows, 0].sum())):
                        continue
                    if isinstance(which, Duration):
                        sums[which.name] += by_pattern[rows].sum(axis=0)
                    else:
                        text = f"{runs.source}: {count:,} duration(s) of {name} {which}"
                        notices.append(notice("durations_unused", text, [name]))
    observed = {name: int(total[0]) for name, total in sums.items()}
    return Latencies(draw_latencies(model, draws, seed, sums), observed, tuple(dict.fromkeys(notices)))


def _sorted_out(model: Model, node: Node, runs: Runs) -> Iterator[tuple[Duration | str, np.ndarray]]:
    """Yield patterns with the latency that they inform, or with what users should know about them."""
    rows = np.ones(len(runs.counts), bool)
    if node.latency is None:
        yield "are not used, as it has no `latency`. Give it a rough one, such as {median: 1, p99: 10}.", rows
        return
    if node.retries:
        timed_out = f"{node.name}.timed_out"
        retried = _shows(runs, timed_out, "yes") | _shows(runs, "injected", f"{node.name}.timeout")
        yield "are left out: a call timed out there, so they span several calls.", retried
        rows &= ~retried
        if node.timeout != NEVER:
            doubt = f"are read as single calls, which overstates its latency if any was retried. Record {timed_out}."
            yield doubt, rows & ~_shows(runs, timed_out, "no")
    yield from _by_level(model, node, runs, node.latency, rows)


def _by_level(
    model: Model, node: Node, runs: Runs, latency: Latency, rows: np.ndarray
) -> Iterator[tuple[Duration | str, np.ndarray]]:
    match latency:
        case Duration() if log_deviation(latency) > 0:
            yield latency, rows
        case Duration():
            yield f"cannot move {latency.name}, which is fixed. Write it as {{median: ..., p99: ...}}.", rows
        case By(context, values):
            for level, value in values:
                there = _shows(runs, context, level)
                if context in model.shocks:
                    forced = _shows(runs, "injected", context)
                    there = _shows(runs, context, "yes") | forced if level == "active" else _shows(runs, context, "no")
                yield from _by_level(model, node, runs, value, rows & there)
                rows = rows & ~there
            yield f"are not used: its latency is by {context}, which their rows do not give.", rows
        case ByAttempt(values):
            attempt = np.minimum(_last_attempt(model, node, runs), len(values))
            for number, value in enumerate(values, 1):
                yield from _by_level(model, node, runs, value, rows & (attempt == number))
            yield "are not used: its latency is by attempt, which their rows do not give.", rows & (attempt < 1)
        case _:
            assert_never(latency)


def _shows(runs: Runs, column: str, value: str) -> np.ndarray:
    values = runs.columns.get(column, ())
    return runs.column(column) == values.index(value) if value in values else np.zeros(len(runs.counts), bool)


def _last_attempt(model: Model, node: Node, runs: Runs) -> np.ndarray:
    """Return the innermost attempt of the node's last execution in each pattern, or `EMPTY`."""
    loops = model.loops_around[node.name]
    if not loops:
        return np.ones(len(runs.counts), int)
    found = np.full(len(runs.counts), EMPTY)
    body = loops[0].body - {loops[0].check}
    branching = any(model.nodes[name].traits.routes or name in model.fallbacks for name in body)
    if len(loops) == 1 and (not branching or node.name in (loops[0].start, loops[0].check)):
        found = runs.column(f"{node.name}.attempts").astype(int)  # It ran at every attempt up to its last.
    # Numbered cells settle it where they show an execution, and that the node was skipped in all later ones.
    open_rows = found < 1
    for attempts in reversed(attempts_of(model, node.name)):
        label = node.name + "".join(f"#{number}" for number in attempts)
        found[open_rows & _shows(runs, f"{label}.ran", "yes")] = attempts[-1]
        open_rows &= _shows(runs, f"{label}.ran", "no")
    return found
