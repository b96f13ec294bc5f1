"""Checks on how many fail together: nodes in one run, and trials of one task."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, evaluate
from chainrisk_bayes.exact.circuits import draws_in
from chainrisk_bayes.exact.diagram import StateDiagram, build_diagram
from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.layouts import Layout, laid_out
from chainrisk_bayes.exact.literals import Literals, with_their_parents
from chainrisk_bayes.exact.summation import choose_summation, pilot_draws
from chainrisk_bayes.ledger.evidence import EMPTY
from chainrisk_bayes.model.description import Fact, Model
from chainrisk_bayes.study.checks.covariates import like_trials_checks
from chainrisk_bayes.study.checks.observed import YES, Check, Observed
from chainrisk_bayes.study.checks.tails import deviance
from chainrisk_bayes.study.checks.task_mixes import TaskMix, has_plain_judge, task_mix
from chainrisk_bayes.study.checks.tasks import Tasks
from chainrisk_bayes.wording import counted, percent

MOST_COUNTED = 16  # Failures in one run that are told apart.
MOST_TRIALS = 200  # Of one task. Of a task with more, a random sample of so many is checked.
_MOST_SIZES = 12
_LONG = 20
_UNSURPRISING = 5.0  # A deviance.
_MOST_POPULATION = 10**8  # NumPy's hypergeometric draws take fewer than a thousand million.


def at_least(model: Model, facts: Sequence[Fact], table: np.ndarray, most: int) -> np.ndarray:
    """Return the chance that 1 or more of the facts are true, 2 or more, and so on up to `most`, for each draw."""

    def build(layout: Layout) -> StateDiagram:
        network = Facts(layout.model, layout.carried)
        count = network.folded("count", map(network.truth, facts), 0, lambda total, true: min(most, total + true))
        return build_diagram([count])

    diagram, builder = laid_out(model, build), CircuitBuilder()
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


def node_groups(observed: Observed) -> dict[tuple[str, ...], str]:
    """Return the columns of each panel's members, voter's candidates and component's nodes, and of all nodes."""
    model = observed.model
    members = {
        f"candidates of {name}": model.predecessors[name] for name, node in model.nodes.items() if node.traits.joins
    }
    for component in dict.fromkeys(node.component for node in model.nodes.values() if node.component):
        members[f"nodes of {component}"] = tuple(n for n, node in model.nodes.items() if node.component == component)
    groups = {ballot.columns: f"members of {ballot}" for ballot in observed.ballots if len(ballot.columns) > 2}
    for words, nodes in {**members, "observed nodes": tuple(model.nodes)}.items():
        columns = tuple(name for name in observed.failures if observed.facts[name].node in nodes)
        if len(columns) > 2:
            groups.setdefault(columns, words)
    return groups


def k_of_n_checks(observed: Observed, columns: Sequence[str], words: str, table: np.ndarray) -> Iterator[Check]:
    """Only runs with all these cells filled count, and only if nothing selects which runs those are."""
    positions = [observed.position[name] for name in columns]
    cells = observed.cells[:, positions]
    rows = np.flatnonzero(observed.natural & observed.unselected & (cells != EMPTY).all(axis=1) & (observed.counts > 0))
    if not len(rows) or not observed.is_fair(*columns):
        return
    failed, counts, size = (cells[rows] == YES).sum(axis=1), observed.counts[rows], len(columns)
    most = size if size <= MOST_COUNTED else min(MOST_COUNTED, int(failed.max()) + 1)
    facts = [observed.facts[name] for name in columns]
    verb = "flag" if all(fact.name == "flagged" for fact in facts) else "fail"
    for k, chances in enumerate(at_least(observed.model_of(rows, counts), facts, table, most), start=1):
        if chances.any():
            said = f"all {size} {words} {verb}" if k == size else f"{k} or more of the {size} {words} {verb}"
            effect = observed.effect(rows, failed >= k)
            yield Check(
                "k of n", said, observed.nodes_of(*columns), counts @ (failed >= k), counts.sum(), chances, effect
            )


def looks_independent(observed: Observed, columns: Sequence[str]) -> bool:
    """Return whether as many of these columns fail together in the ledger as their own rates there predict."""
    cells = observed.cells[:, [observed.position[name] for name in columns]]
    rows = observed.natural & observed.unselected & (cells != EMPTY).all(axis=1)
    counts = observed.counts[rows]
    runs = counts.sum()
    if not runs:
        return False
    failed = cells[rows] == YES
    exactly = np.ones(1)
    for rate in counts @ failed / runs:
        exactly = np.convolve(exactly, [1 - rate, rate])
    expected = exactly[::-1].cumsum()[::-1]
    events = np.bincount(failed.sum(axis=1), counts, len(expected))[::-1].cumsum()[::-1]
    return all(
        deviance(count, runs, chance) < _UNSURPRISING for count, chance in zip(events[1:], expected[1:], strict=True)
    )


def repeat_checks(observed: Observed, table: np.ndarray) -> Iterator[Check]:
    """Count the tasks that never, seldom, mostly and always pass; or those still unsolved, if trials stop at a pass."""
    tasks = observed.tasks
    model = observed.model
    if tasks is None or not has_plain_judge(model) or (tasks.uneven and not tasks.stopped):
        return
    if not observed.is_fair("outcome"):
        return
    if observed.covariates:
        yield from like_trials_checks(observed, table)
        return
    if not tasks.stopped:
        tasks = _sampled(tasks)
    mix = task_mix(model, table, tasks.longest, judged=True, far=False)
    yield from _unsolved_checks(tasks, mix) if tasks.stopped else _spread_checks(tasks, mix)


def _sampled(tasks: Tasks) -> Tasks:
    """Return the tasks with so few sizes that all are checked, by leaving out trials at random."""
    sizes = np.minimum(tasks.sizes, MOST_TRIALS)
    if len(np.unique(sizes)) > _MOST_SIZES:
        sizes = 2 ** np.log2(sizes).astype(int)
    if (sizes == tasks.sizes).all():
        return tasks
    each = np.repeat(np.arange(len(sizes)), tasks.counts.astype(int))
    scale = np.maximum(tasks.sizes[each] / _MOST_POPULATION, 1)
    good = np.round(tasks.passes[each] / scale).astype(int)
    bad = np.round(tasks.fails[each] / scale).astype(int)
    passes = np.random.default_rng(0).hypergeometric(good, bad, sizes[each])
    return Tasks.of(passes, sizes[each] - passes, np.ones(len(each)), stopped=False)


def _unsolved_checks(tasks: Tasks, mix: TaskMix) -> Iterator[Check]:
    followed = int(tasks.sizes[tasks.passes == 0].min(initial=min(tasks.longest, _MOST_SIZES)))
    for trials, chances in enumerate(mix.none_pass(followed), start=1):
        unsolved = tasks.counts @ (tasks.fails >= trials)
        yield Check(
            "repeats", f"a task is unsolved after {counted(trials, 'trial')}", (), unsolved, tasks.total, chances
        )


def _spread_checks(tasks: Tasks, mix: TaskMix) -> Iterator[Check]:
    with_size = np.bincount(tasks.sizes, tasks.counts)
    sizes = [size for size in np.flatnonzero(with_size).tolist() if size > 1]
    repeated = tasks.counts * (tasks.sizes > 1)
    # For each number of trials: the expected tasks with each number of passes, by draw.
    expected = {}
    for size in sizes:
        passes = np.arange(size + 1)
        log_ways = np.array([math.log(math.comb(size, k)) for k in passes])
        expected[size] = with_size[size] * np.exp(log_ways[:, None] + mix.log_chances(passes, size - passes))
    for share, side, words in _bands(tasks, max(sizes)):
        within = [expected[size][side(np.arange(size + 1), share * size)] for size in sizes]
        chances = np.concatenate(within).sum(axis=0) / repeated.sum()
        events = repeated @ side(tasks.passes, share * tasks.sizes)
        yield Check("repeats", f"a task passes {words}", (), events, repeated.sum(), chances)


def _bands(tasks: Tasks, longest: int) -> Iterator[tuple[float, np.ufunc, str]]:
    """Yield the shares of passes to count the tasks at or beyond."""
    yield 0.0, np.less_equal, "none of its trials"
    if longest > 4:
        yield 0.25, np.less_equal, "at most a quarter of its trials"
        yield 0.75, np.greater_equal, "three quarters or more"
    yield 1.0, np.greater_equal, "all its trials"
    if longest >= _LONG:  # So many trials put every task near its own rate, which the bands above may all miss.
        mean = float(tasks.counts @ tasks.passes / (tasks.counts @ tasks.sizes))
        margin = 2 * math.sqrt(mean * (1 - mean) / longest)
        if mean - margin > 0:
            yield mean - margin, np.less_equal, f"at most {percent(mean - margin)} of its trials"
        if mean + margin < 1:
            yield mean + margin, np.greater_equal, f"{percent(mean + margin)} of its trials or more"
