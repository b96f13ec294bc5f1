"""Fitting a fault tree to counts on its basic events: in closed form for a Beta, and else by sequential Monte Carlo."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import networkx as nx
import numpy as np

from chainrisk_bayes.errors import LedgerError, listed, together
from chainrisk_bayes.inference.posterior import Posterior, chains_for
from chainrisk_bayes.inference.priors import Totals, generator
from chainrisk_bayes.ledger.evidence import Counts
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.deviates import at_score, values_of
from chainrisk_bayes.trees.expressions import Expression, Value, compute
from chainrisk_bayes.trees.priors import Drawn, draw_deviates

_FEWEST_PARTICLES = 4000
_MOVES, _MOST_STAGES = 12, 300
_SURPRISING = 1e-4
_TAIL_WEIGHT = 5  # Degrees of freedom of the independent proposals.


@dataclass
class _Fit:
    """The draws of the deviates that the counts move. `sampled` are those not in closed form."""

    drawn: dict[str, np.ndarray] = field(default_factory=dict)
    trials: dict[str, float] = field(default_factory=dict)
    sampled: list[str] = field(default_factory=list)
    unsettled: list[str] = field(default_factory=list)


def fit_tree(tree: Tree, evidence: Sequence[Counts], draws: int, seed: int) -> tuple[Drawn, Posterior]:
    """Return draws of all the deviates, and the record of the fit, whose table has no rows yet."""
    totals: dict[str, tuple[int, int]] = {}
    for name, (events, trials) in (row for ledger in evidence for row in ledger.totals.items()):
        before = totals.get(name, (0, 0))
        totals[name] = (before[0] + events, before[1] + trials)
    fit = _fit_deviates(tree, totals, draws, seed)
    method = f"The posterior of {listed(fit.sampled)} comes from sequential Monte Carlo."
    alarm = f"Do not rely on the figures for {listed(fit.unsettled)}: the sampler did not settle on them."
    notices = [found for ledger in evidence for found in ledger.notices]
    notices += _misfits(tree, totals, fit.drawn)
    if fit.sampled:
        notices.append(notice("numerical_error", method, fit.sampled))
    if fit.unsettled:
        notices.append(notice("not_settled", alarm, fit.unsettled))
    return draw_deviates(tree, draws, seed, fit.drawn), Posterior(
        np.empty((0, draws)),
        chains_for(draws),
        seed,
        informed=dict.fromkeys(fit.drawn, "measured"),
        trials=fit.trials,
        unsettled=fit.unsettled,
        notices=notices,
    )


def _chances(tree: Tree) -> dict[str, Value]:
    """Return the chance that each name in a ledger stands for: a basic event's, or else a parameter."""
    return {name: name for name in tree.parameters} | {name: event.chance for name, event in tree.events.items()}


def _misfits(tree: Tree, totals: Totals, drawn: Drawn) -> Iterator[Notice]:
    """Say where even the posterior cannot reach the counts, as when a deviate's range leaves them out."""
    from scipy.special import betainc

    chances = _chances(tree)
    known = values_of(tree.parameters, lambda name, *_: drawn.get(name, np.nan))
    for name, (events, trials) in totals.items():
        chance = np.clip(compute(chances[name], known), 0, 1)
        at_least = betainc(events, trials - events + 1, chance).mean() if events else 1.0
        at_most = betainc(trials - events, events + 1, 1 - chance).mean() if events < trials else 1.0
        if min(at_least, at_most) < _SURPRISING:
            text = (
                f"{name} has {events:,} events in {trials:,} trials, which its fitted chance of {chance.mean():.3g} "
                "does not explain. Its deviate is too narrow, or the events that share it differ."
            )
            yield notice("prior_contradicted", text, [name])


def _fit_deviates(tree: Tree, totals: Totals, draws: int, seed: int) -> _Fit:
    chances, graph = _chances(tree), nx.Graph()
    if fixed := [name for name in totals if not tree.rests_on(chances[name])]:
        mend = "Give it a deviate, such as <beta-deviate>, or call `with_uncertainty(error_factor=3)` on the tree."
        raise LedgerError(
            together([f"{name} has a fixed probability, so no ledger moves it. {mend}" for name in fixed])
        )
    graph.add_edges_from(
        (("count", name), ("deviate", used)) for name in totals for used in tree.rests_on(chances[name])
    )

    fit = _Fit()
    for component in nx.connected_components(graph):
        counts, moved = (sorted(name for kind, name in component if kind == wanted) for wanted in ("count", "deviate"))
        parameters = {name: value for name, value in tree.parameters.items() if tree.rests_on(name) <= set(moved)}
        evidence, random = [(chances[name], *totals[name]) for name in counts], generator(seed, moved[0])
        direct = all(_resolved(tree, chances[name]) is tree.parameters[moved[0]] for name in counts)
        if direct and len(moved) == 1:
            fit.trials[moved[0]] = sum(trials for _, _, trials in evidence)
        prior = tree.parameters[moved[0]]
        if moved[0] in fit.trials and isinstance(prior, Expression) and prior.operator == "beta-deviate":
            known, events = values_of(parameters, lambda *_: np.nan), sum(events for _, events, _ in evidence)
            a, b = (compute(argument, known) for argument in prior.arguments)
            fit.drawn[moved[0]] = random.beta(a + events, b + (fit.trials[moved[0]] - events), draws)
            continue
        fit.sampled += moved
        found, settled = _sampled(parameters, moved, evidence, draws, random)
        if found is None:
            raise LedgerError(
                f"The counts on {listed(counts)} are impossible, or nearly so, under the tree's deviates."
            )
        fit.drawn |= found
        fit.unsettled += [] if settled else moved
    return fit


def _resolved(tree: Tree, value: Value) -> Value:
    while isinstance(value, str):
        value = tree.parameters[value]
    return value


def _sampled(
    parameters: Mapping[str, Value],
    moved: list[str],
    evidence: list[tuple[Value, int, int]],
    draws: int,
    random: np.random.Generator,
) -> tuple[dict[str, np.ndarray] | None, bool]:
    """Each deviate is the quantile of a standard normal score, so one sampler serves all their families."""
    from scipy.special import xlog1py, xlogy

    row = {name: number for number, name in enumerate(moved)}

    def values(scores: np.ndarray) -> dict[str, np.ndarray]:
        return values_of(parameters, lambda name, operator, arguments: at_score(operator, arguments, scores[row[name]]))

    def likelihood(scores: np.ndarray) -> np.ndarray:
        known, total = values(scores), np.zeros(scores.shape[1])
        for value, events, trials in evidence:
            chance = np.clip(compute(value, known), 0, 1)
            total += xlogy(events, chance) + xlog1py(trials - events, -chance)
        return np.where(np.isnan(total), -np.inf, total)

    scores = random.standard_normal((len(moved), max(draws, _FEWEST_PARTICLES)))
    logs, heat = likelihood(scores), 0.0
    if np.isfinite(logs).sum() < 10 * len(moved):
        return None, False
    for _ in range(_MOST_STAGES):
        step = _next_step(logs, 1 - heat)
        heat = 1.0 if step == 1 - heat else heat + step
        weights = np.exp(step * (logs - logs.max()))
        chosen = random.choice(len(logs), len(logs), p=weights / weights.sum())
        scores, logs = _moved(scores[:, chosen], logs[chosen], likelihood, heat, random)
        if heat == 1:
            break
    known = values(scores)
    settled = heat == 1 and len(np.unique(scores[0])) > 0.8 * len(logs)
    return {name: known[name][:draws] for name in moved}, settled


def _next_step(logs: np.ndarray, most: float) -> float:
    """Return the largest rise in the likelihood's power, by halving, that keeps half the particles effective."""
    shifted, step = logs[np.isfinite(logs)] - logs.max(), most
    while (weights := np.exp(step * shifted)).sum() ** 2 < 0.5 * len(shifted) * (weights**2).sum():
        step /= 2
    return step


def _moved(
    scores: np.ndarray,
    logs: np.ndarray,
    likelihood: Callable[[np.ndarray], np.ndarray],
    heat: float,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Take Metropolis–Hastings steps: by turns a fresh Student draw fitted to the particles, and a random walk."""
    size, count = scores.shape
    centre = scores.mean(axis=1, keepdims=True)
    shape = np.linalg.cholesky(np.atleast_2d(np.cov(scores)) + 1e-14 * np.eye(size))

    def student(points: np.ndarray) -> np.ndarray:
        distances = (np.linalg.solve(shape, points - centre) ** 2).sum(axis=0)
        return -(_TAIL_WEIGHT + size) / 2 * np.log1p(distances / _TAIL_WEIGHT)

    for move in range(_MOVES + 2 * size):
        noise = shape @ random.standard_normal((size, count))
        if move % 2:
            proposed, odds = scores + noise * 2.4 / size**0.5 * 0.3 ** random.integers(3, size=count), np.zeros(count)
        else:
            proposed = centre + noise * np.sqrt(_TAIL_WEIGHT / random.chisquare(_TAIL_WEIGHT, count))
            odds = student(scores) - student(proposed)
        found = likelihood(proposed)
        odds += heat * (found - logs) + (scores**2 - proposed**2).sum(axis=0) / 2
        taken = -random.exponential(size=count) < odds
        scores, logs = np.where(taken, proposed, scores), np.where(taken, found, logs)
    return scores, logs
