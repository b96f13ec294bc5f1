"""Checks on how many fail together: nodes in one run, and trials of one task."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, evaluate
from chainrisk_bayes.exact.circuits import draws_in
from chainrisk_bayes.exact.diagram import build_diagram
from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.literals import Literals, with_their_parents
from chainrisk_bayes.exact.scenarios import shocks_to_carry
from chainrisk_bayes.exact.summation import choose_summation, pilot_draws
from chainrisk_bayes.ledger.evidence import EMPTY
from chainrisk_bayes.model.description import Fact, Model
from chainrisk_bayes.study.checks.observed import YES, Check, Observed
from chainrisk_bayes.study.checks.tasks import has_plain_judge, task_grid, task_mix

MOST_COUNTED = 16  # Failures in one run that are told apart.
MOST_TRIALS = 1000  # Of one task. The spread of its passes has a row for each count.
_MOST_SIZES = 12
_SHARES = (0.0, 0.25, 0.75, 1.0)


def at_least(model: Model, facts: Sequence[Fact], table: np.ndarray, most: int) -> np.ndarray:
    """Return the chance that 1 or more of the facts are true, 2 or more, and so on up to `most`, for each draw."""
    network = Facts(model, shocks_to_carry(model, list(model.forms())))
    count = network.folded("count", map(network.truth, facts), 0, lambda total, true: min(most, total + true))
    diagram, builder = build_diagram([count]), CircuitBuilder()
    contexts, latents = with_their_parents(model, draws_in([diagram]))
    literals = Literals(builder)
    scenario = functools.reduce(builder.pair, (literals.scenario_chance(model, name) for name in contexts), ONE)
    exactly = diagram.chances(builder, literals)
    rows = [builder.total(exactly[(n,)] for n in range(k, most + 1) if (n,) in exactly) for k in range(1, most + 1)]
    circuit = builder.build([scenario, *(builder.pair(scenario, row) for row in rows)])

    def outputs(draws: np.ndarray, scenarios: Scenarios) -> np.ndarray:
        found = evaluate(circuit, Inputs.of(circuit, draws, model.index), scenarios)
        return np.minimum(found[1:] / found[0], 1.0)

    pilot = pilot_draws(model, table)[:, ::6]
    summation = choose_summation(model, contexts, latents, pilot, functools.partial(outputs, pilot), slice(1))
    return outputs(table, summation.scenarios)


def node_groups(seen: Observed) -> dict[tuple[str, ...], str]:
    """Return the columns of each voter's candidates, of each component's nodes, and of all nodes, with their names."""
    model = seen.model
    members = {
        f"candidates of {name}": model.predecessors[name] for name, node in model.nodes.items() if node.traits.joins
    }
    for component in dict.fromkeys(node.component for node in model.nodes.values() if node.component):
        members[f"nodes of {component}"] = tuple(n for n, node in model.nodes.items() if node.component == component)
    groups: dict[tuple[str, ...], str] = {}
    for words, nodes in {**members, "observed nodes": tuple(model.nodes)}.items():
        columns = tuple(name for name in seen.failures if seen.facts[name].node in nodes)
        if len(columns) > 2:
            groups.setdefault(columns, words)
    return groups


def k_of_n_checks(seen: Observed, columns: Sequence[str], words: str, table: np.ndarray) -> Iterator[Check]:
    """Only runs with all these cells filled count, and only if nothing selects which runs those are."""
    positions = [seen.position[name] for name in columns]
    cells = seen.cells[:, positions]
    rows = np.flatnonzero(seen.natural & (cells != EMPTY).all(axis=1) & (seen.counts > 0))
    if not len(rows) or seen.selection.behind(set(positions)) != set():
        return
    failed, counts, size = (cells[rows] == YES).sum(axis=1), seen.counts[rows], len(columns)
    most = size if size <= MOST_COUNTED else min(MOST_COUNTED, int(failed.max()) + 1)
    for k, chances in enumerate(at_least(seen.model, [seen.facts[name] for name in columns], table, most), start=1):
        if chances.any():
            said = f"all {size} {words} fail" if k == size else f"{k} or more of the {size} {words} fail"
            effect = seen.effect(rows, failed >= k)
            yield Check("k of n", said, seen.nodes_of(*columns), counts @ (failed >= k), counts.sum(), chances, effect)


def repeat_checks(seen: Observed, table: np.ndarray) -> Iterator[Check]:
    """Count the tasks that never, seldom, mostly and always pass; or those still unsolved, if trials stop at a pass."""
    tasks, model = seen.tasks, seen.model
    if (
        tasks is None
        or tasks.longest > MOST_TRIALS
        or not has_plain_judge(model)
        or (tasks.uneven and not tasks.stopped)
    ):
        return
    if seen.selection.behind({seen.position["outcome"]}) != set():
        return
    mix = task_mix(model, table, task_grid(model, table, tasks.longest), judged=True)
    if tasks.stopped:
        followed = int(tasks.sizes[tasks.passes == 0].min(initial=min(tasks.longest, _MOST_SIZES)))
        for k, chances in enumerate(mix.none_pass(followed), start=1):
            unsolved = tasks.counts @ (tasks.fails >= k)
            yield Check("repeats", f"a task is unsolved after {k} trial(s)", (), unsolved, tasks.total, chances)
        return
    with_size = np.bincount(tasks.sizes, tasks.counts)
    sizes = [int(n) for n in np.argsort(-with_size, kind="stable") if n > 1 and with_size[n]][:_MOST_SIZES]
    spreads = {}
    for size in sizes:
        ways = np.array([math.log(math.comb(size, k)) for k in range(size + 1)])
        passes = np.arange(size + 1)
        spreads[size] = with_size[size] * np.exp(ways[:, None] + mix.log_chances(passes, size - passes))
    counted, total = tasks.counts * np.isin(tasks.sizes, sizes), with_size[sizes].sum()
    wordings = ("none of its trials", "at most a quarter of its trials", "three quarters or more", "all its trials")
    for share, words in zip(_SHARES, wordings, strict=True):
        if share in (0, 1) or max(sizes) > 4:
            side = np.less_equal if share < 0.5 else np.greater_equal
            parts = [spreads[size][side(np.arange(size + 1), share * size)] for size in sizes]
            chances = np.concatenate(parts).sum(axis=0) / total
            events = counted @ side(tasks.passes, share * tasks.sizes)
            yield Check("repeats", f"a task passes {words}", (), events, total, chances)
