"""Counts on a fault tree's chances, in groups that share no deviate and so have independent posteriors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.engine.evaluation import Inputs, evaluate
from chainrisk_bayes.errors import LedgerError, listed, together
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.deviates import at_score, values_given, values_of
from chainrisk_bayes.trees.expressions import Expression, Value, compute, subexpressions
from chainrisk_bayes.trees.functions import FUNCTIONS
from chainrisk_bayes.trees.priors import Drawn
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.trees.rates import Exposed

_PRIOR_BATCH = 4000
_FEWEST_POSSIBLE = 10  # Of a batch of prior draws, for each deviate.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Count:
    """All the ledgers' events and trials on one basic event, parameter or gate.

    Its chance is its one input or, for a gate, that of its `circuit`, which has an input for each basic event.
    With an `exposure` in place of trials, its input is a rate, and its events are Poisson.
    """

    name: str
    inputs: tuple[Value, ...]
    events: int
    trials: int
    circuit: Circuit | None = None
    exposure: float = 0.0

    def rests_on(self, tree: Tree) -> frozenset[str]:
        return frozenset[str]().union(*map(tree.rests_on, self.inputs))

    def chance(self, known: Mapping[str, np.ndarray | np.float64]) -> np.ndarray:
        """Return its chance or rate, draw by draw, given the values of the parameters."""
        inputs = np.broadcast_arrays(*(np.atleast_1d(compute(value, known)) for value in self.inputs))
        values = np.clip(inputs, 0, np.inf if self.exposure else 1)
        if self.circuit is None:
            return values[0]
        return np.minimum(evaluate(self.circuit, Inputs(values, np.arange(len(values)), np.zeros(len(values))))[0], 1)

    @property
    def observed(self) -> float:
        return self.events / (self.exposure or self.trials)

    def log_likelihood(self, chances: np.ndarray) -> np.ndarray:
        from scipy.special import xlog1py, xlogy

        with np.errstate(invalid="ignore", over="ignore"):
            others = -chances * self.exposure if self.exposure else xlog1py(self.trials - self.events, -chances)
            return xlogy(self.events, chances) + others


@dataclass(frozen=True)
class PriorDraws:
    """Draws of deviates, with the standard normal scores of which they are the quantiles."""

    values: Drawn
    scores: Drawn
    log_likelihood: np.ndarray

    def at(self, positions: np.ndarray) -> "PriorDraws":
        return PriorDraws(
            {name: row[positions] for name, row in self.values.items()},
            {name: row[positions] for name, row in self.scores.items()},
            self.log_likelihood[positions],
        )


@dataclass(frozen=True, eq=False)
class Group:
    """Some counts and all the deviates that they rest on. `parameters` are those that rest on no other deviate."""

    tree: Tree
    counts: tuple[Count, ...]
    deviates: tuple[str, ...]
    parameters: Mapping[str, Value]

    def is_direct(self) -> bool:
        """Whether there is one deviate, and it is itself the chance or rate of every count."""
        if len(self.deviates) > 1:
            return False
        deviate = self.parameters[self.deviates[0]]
        return all(not count.circuit and self._resolved(count.inputs[0]) is deviate for count in self.counts)

    def direct_trials(self) -> dict[str, int]:
        """Return the trials of each deviate that is the chance of all the counts that rest on it."""
        trials = {}
        for name in self.deviates:
            counts = [count for count in self.counts if name in count.rests_on(self.tree)]
            if all(self._is_trial_of(count, self.parameters[name]) for count in counts):
                trials[name] = sum(count.trials for count in counts)
        return trials

    def _is_trial_of(self, count: Count, deviate: Value) -> bool:
        """A member of a common-cause group is a gate over shares of the group's chance, so it counts too."""
        if not count.circuit:
            return not count.exposure and self._resolved(count.inputs[0]) is deviate
        gate = self.tree.gates[count.name]
        if gate.operator != "or" or not all(name in self.tree.events for name in gate.inputs):
            return False
        chances = [self.tree.events[name].chance for name in gate.inputs]
        return all(
            isinstance(chance, Expression)
            and chance.operator == "mul"
            and self._resolved(chance.arguments[-1]) is deviate
            for chance in chances
        )

    def _resolved(self, value: Value) -> Value:
        while isinstance(value, str):
            value = self.parameters[value]
        return value

    def chances(self, drawn: Drawn) -> np.ndarray:
        """Return the chance of each count (rows), draw by draw."""
        known = values_given(self.parameters, drawn)
        return np.array([count.chance(known) for count in self.counts])

    def log_likelihood(self, drawn: Drawn) -> np.ndarray:
        by_count = zip(self.counts, self.chances(drawn), strict=True)
        total = np.sum([count.log_likelihood(chances) for count, chances in by_count], axis=0)
        return np.where(np.isnan(total), -np.inf, total)

    def possible_draws(self, draws: int, random: np.random.Generator) -> PriorDraws:
        """Return draws of the prior, leaving out those under which the counts cannot happen."""
        scores = np.empty((len(self.deviates), 0))
        while scores.shape[1] < draws:
            batch = random.standard_normal((len(self.deviates), _PRIOR_BATCH))
            possible = np.isfinite(self.at_scores(batch).log_likelihood)
            is_first = not scores.size
            if is_first and possible.sum() < min(_FEWEST_POSSIBLE * len(self.deviates), _PRIOR_BATCH / 4):
                names = listed(count.name for count in self.counts)
                raise LedgerError(f"The counts on {names} are impossible, or nearly so, under the tree's deviates.")
            scores = np.hstack([scores, batch[:, possible]])
        return self.at_scores(scores[:, :draws])

    def at_scores(self, table: np.ndarray) -> PriorDraws:
        scores = dict(zip(self.deviates, table, strict=True))
        known = values_of(self.parameters, lambda name, kind, arguments: at_score(kind, arguments, scores[name]))
        values = {name: np.asarray(known[name]) for name in self.deviates}
        return PriorDraws(values, scores, self.log_likelihood(values))

    def suits_gradients(self, prior: Drawn) -> bool:
        """Whether nothing suggests a jump in the posterior, or several modes."""
        return not self._jumps() and self._is_monotone(prior)

    def _jumps(self) -> bool:
        values = [*self.parameters.values(), *(value for count in self.counts for value in count.inputs)]
        for value in values:
            for part in subexpressions(value):
                if part.operator == "histogram":
                    return True
                if part.operator in FUNCTIONS and FUNCTIONS[part.operator].jumps and self.tree.rests_on(part):
                    return True
        return False

    def _is_monotone(self, prior: Drawn) -> bool:
        """Whether each chance moves only one way with each deviate, between these draws of the prior."""
        before = self.chances(prior)
        for name in self.deviates:
            moved = np.roll(prior[name], 1)
            change = (self.chances({**prior, name: moved}) - before) * np.sign(moved - prior[name])
            rises = (change > _ROUNDING * before).any(axis=1)
            falls = (change < -_ROUNDING * before).any(axis=1)
            if (rises & falls).any():
                return False
        return True


def counts_of(
    quantified: QuantifiedTree, totals: Mapping[str, tuple[int, int]], exposed: Sequence[Exposed] = ()
) -> list[Count]:
    """A name in `totals` is a basic event's, or else a parameter's, or else a gate's."""
    tree = quantified.tree
    counts = []
    for name, (events, trials) in totals.items():
        if name in tree.events or name in tree.parameters:
            counts.append(Count(name, (tree.events[name].chance if name in tree.events else name,), events, trials))
            continue
        below = tree.below([name])
        inputs = tuple(event.chance if event.name in below else 0.0 for event in tree.events.values())
        counts.append(Count(name, inputs, events, trials, quantified.solution(name).circuit))
    by_name: dict[str, list[Exposed]] = {}
    for row in exposed:
        by_name.setdefault(row.name, []).append(row)
    for name, rows in by_name.items():
        if exposure := sum(row.exposure for row in rows):
            counts.append(Count(name, (rows[0].rate,), sum(row.events for row in rows), 0, exposure=exposure))
    return counts


def groups_of(tree: Tree, all_counts: Sequence[Count]) -> list[Group]:
    """Return the counts in independent groups. Those on a gate that rests on no deviate are in none."""
    counts = sorted(all_counts, key=lambda count: count.name)
    fixed = [count.name for count in counts if not (count.circuit or count.rests_on(tree))]
    if fixed:
        remedy = "Give it a deviate, such as <beta-deviate>, or call `with_uncertainty(error_factor=3)` on the tree."
        problems = [f"{name} has a fixed probability, so no ledger moves it. {remedy}" for name in fixed]
        raise LedgerError(together(problems))

    graph = nx.Graph()
    for number, count in enumerate(counts):
        graph.add_edges_from((("count", number), ("deviate", used)) for used in count.rests_on(tree))
    groups = []
    for component in nx.connected_components(graph):
        counted = sorted(number for kind, number in component if kind == "count")
        deviates = {name for kind, name in component if kind == "deviate"}
        parameters = {name: value for name, value in tree.parameters.items() if tree.rests_on(name) <= deviates}
        groups.append(Group(tree, tuple(counts[number] for number in counted), tuple(sorted(deviates)), parameters))
    return groups
