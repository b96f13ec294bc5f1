"""Chances by simulation over the posterior: those that rest on a deadline or budget, or are past the exact engine."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.chances import ALWAYS, NEVER, Parameter
from chainrisk_bayes.model.copies import widths_of
from chainrisk_bayes.model.description import OUTCOMES, Fact, Model, TopEvent
from chainrisk_bayes.model.outcomes import possible_outcomes
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.simulation.layout import LANES
from chainrisk_bayes.simulation.tally import tally
from chainrisk_bayes.study.denoising import FEW_EVENTS, LOW_AND_HIGH, Estimate, denoised, mixed
from chainrisk_bayes.study.estimates import LOW
from chainrisk_bayes.study.verdicts import Accuracy, verdict

FIRST_RUNS = 500_000
MOST_WORK = 150_000_000  # Runs times nodes: a few seconds. Not a time, so that a seed gives the same result anywhere.
OVERHEAD = 4  # What a run costs apart from its nodes, in nodes.
MARGIN = 3
PRECISION = 0.025  # The error of the interval's ends that is good enough, relative to its width.
_RARE = 0.05  # The mean chance of a shock that is worth holding on.
_MOST_STRATA = 20


@dataclass(frozen=True, eq=False)
class SimulatedChance(Estimate):
    """A top event's chance in each draw, with notices on where the simulation falls short."""

    notices: tuple[Notice, ...] = ()

    @property
    def accuracy(self) -> Accuracy:
        """A verdict has to hold even if the interval is off by three standard errors, and by all that is hidden."""
        return Accuracy(absolute=_margin(self), hidden=self.hidden)


def _margin(estimate: Estimate) -> float:
    return MARGIN * estimate.interval_error + estimate.reach


def simulated_top_events(
    model: Model, tops: Sequence[TopEvent], table: np.ndarray, latencies: np.ndarray, seed: int
) -> dict[str, SimulatedChance]:
    estimates = simulated_chances(model, tops, table, latencies, seed)
    chances = {}
    for top in tops:
        estimate = estimates[top.name] if top.timed else _never_certain(estimates[top.name])
        chances[top.name] = SimulatedChance(**vars(estimate), notices=_shortfalls(top, estimate))
    return chances


def simulated_outcomes(
    model: Model, tops: Mapping[str, Estimate], table: np.ndarray, latencies: np.ndarray, seed: int
) -> dict[str, Estimate]:
    """Return each outcome's chance from one round of runs, or from those of a top event that is that outcome."""
    known = {model.top_events[name].when: estimate for name, estimate in tops.items()}
    impossible = set(OUTCOMES) - possible_outcomes(model)
    known |= {Fact(outcome): Estimate(np.zeros(table.shape[1]), 0, 0, 0.0, 0.0) for outcome in impossible}
    events = [TopEvent(outcome, Fact(outcome)) for outcome in OUTCOMES]
    found = _in_rounds(model, [event for event in events if event.when not in known], table, latencies, seed, None)
    return {event.name: known.get(event.when) or _never_certain(found[event.name]) for event in events}


def _never_certain(estimate: Estimate) -> Estimate:
    """What no run showed counts as half a run, as by Jeffreys. A rare event gets bounds, even at fixed numbers."""
    half_a_run = 0.5 / estimate.runs
    if not estimate.draws.any():
        estimate = dataclasses.replace(estimate, draws=estimate.draws + half_a_run)
    elif (estimate.draws == 1).all():
        estimate = dataclasses.replace(estimate, draws=estimate.draws - half_a_run)
    if estimate.hidden or min(estimate.events, estimate.runs - estimate.events) >= FEW_EVENTS:
        return estimate
    return dataclasses.replace(estimate, hidden=LOW * 2 * estimate.monte_carlo_error)  # A reach of two errors.


def simulated_chances(
    model: Model, tops: Sequence[TopEvent], table: np.ndarray, latencies: np.ndarray, seed: int | None
) -> dict[str, Estimate]:
    """Return the events' chances. One that is too rare to see is simulated again with each rare shock held on."""
    estimates = _in_rounds(model, tops, table, latencies, seed, lambda _, estimate: estimate)
    rare = [top for top in tops if estimates[top.name].events < FEW_EVENTS]
    shocks = _rare_shocks(model, table)
    if not (rare and shocks):
        return estimates

    # A shock's stratum holds the runs in which it is the first that is active. The last stratum has none active.
    strata: list[tuple[np.ndarray, dict[str, Estimate]]] = []
    calm = np.ones(table.shape[1])
    for name, chance in shocks.items():
        during = with_shock_held(model, name, active=True)
        strata.append((calm * chance, _in_rounds(during, rare, table, latencies, seed, None)))
        model = with_shock_held(model, name, active=False)
        calm = calm * (1 - chance)

    def over_strata(top: str, when_calm: Estimate) -> Estimate:
        return mixed([*((weights, found[top]) for weights, found in strata), (calm, when_calm)])

    return estimates | _in_rounds(model, rare, table, latencies, seed, over_strata)


def with_shock_held(model: Model, shock: str, *, active: bool) -> Model:
    """Return the model in which a shock is on, or off, in every run. It takes the same table of draws."""
    held = dataclasses.replace(model.shocks[shock], probability=ALWAYS if active else NEVER)
    return dataclasses.replace(model, contexts={**model.contexts, shock: held})


def _rare_shocks(model: Model, table: np.ndarray) -> dict[str, np.ndarray]:
    """Return draws of the chance of each rare shock that is independent of all else in a run, the likeliest first."""
    chances = {}
    for name, shock in model.shocks.items():
        if isinstance(shock.probability, Parameter):
            chances[name] = table[model.index[shock.probability.name]]
    rare = sorted((name for name in chances if 0 < chances[name].mean() < _RARE), key=lambda n: -chances[n].mean())
    return {name: chances[name] for name in rare[:_MOST_STRATA]}


def _in_rounds(
    model: Model,
    tops: Sequence[TopEvent],
    table: np.ndarray,
    latencies: np.ndarray,
    seed: int | None,
    whole: Callable[[str, Estimate], Estimate] | None,
) -> dict[str, Estimate]:
    """Simulate in growing rounds, until the chances are precise and the verdicts clear, or the work is spent.

    `whole` makes a top event's estimate from that of these runs. Without it, there is one round.
    """
    model = dataclasses.replace(model, top_events={top.name: top for top in tops})
    draws = table.shape[1]
    inputs = np.vstack([table, latencies.reshape(-1, draws)])
    random = np.random.default_rng(seed)
    counts = {top.name: np.zeros(draws, np.int64) for top in tops}

    # These are runs for each draw, and a round takes whole words of them.
    affordable = MOST_WORK // (_work_of_a_run(model) * draws)
    next_round = LANES * math.ceil(FIRST_RUNS / (LANES * draws))
    done = 0
    while True:
        round_seed = int(random.integers(2**63))
        tallied = tally(model, table, next_round * draws, round_seed, latencies=latencies)
        done += next_round
        for name in counts:
            counts[name] += tallied.by_draw[name]
        estimates = {name: denoised(total, done, inputs, seed) for name, total in counts.items()}
        if whole is None:
            return estimates
        estimates = {name: whole(name, estimate) for name, estimate in estimates.items()}

        next_round = min(3 * done, affordable - done) // LANES * LANES
        is_spent = next_round < done // 2
        if is_spent or all(_settled(top, estimates[top.name], affordable / done) for top in tops):
            return estimates


def _work_of_a_run(model: Model) -> int:
    """Return it in nodes. Each call of an agent counts as one, and so does each further copy in each attempt."""
    work = OVERHEAD
    for name, node in model.nodes.items():
        attempts = math.prod(loop.attempts for loop in model.loops_around[name])
        work += 1 + node.steps + (widths_of(model, node)[-1] - 1) * attempts
    return work


def _verdict_is_unclear(top: TopEvent, estimate: Estimate) -> bool:
    """Return whether the verdict might be another without the simulation's error."""
    if top.target is None:
        return False
    margin = _margin(estimate)
    strict = verdict(estimate.draws, top.target, Accuracy(absolute=margin))
    lenient = verdict(estimate.draws, top.target, Accuracy(absolute=-margin))
    return strict != lenient


def _settled(top: TopEvent, estimate: Estimate, growth: float) -> bool:
    """Return whether more runs, up to `growth` times as many, would add little."""
    if _verdict_is_unclear(top, estimate):
        return False
    low, high = np.quantile(estimate.draws, LOW_AND_HIGH).tolist()
    is_precise = estimate.interval_error + estimate.reach <= PRECISION * max(high - low, high / 3)
    stays_too_rare = (estimate.events + 3) * growth < FEW_EVENTS
    return is_precise or stays_too_rare


def is_too_rare(estimate: Estimate) -> bool:
    """Whether there are only bounds on the interval, or the mean itself is rough."""
    is_rough = estimate.monte_carlo_error * math.sqrt(FEW_EVENTS) > estimate.draws.mean()
    return estimate.is_bound or bool(is_rough)


def too_rare(event: str, estimate: Estimate) -> str:
    upper_bound = estimate.draws.mean() + 2 * estimate.monte_carlo_error
    text = f"{event} is too rare for {estimate.runs:,} simulated runs to resolve."
    text += f" Its mean chance is below about {upper_bound:.2g}."
    if estimate.is_bound:
        text += " Its low and high are bounds: the credible interval lies between them."
    return text


def _shortfalls(top: TopEvent, estimate: Estimate) -> tuple[Notice, ...]:
    texts = []
    width = np.ptp(np.quantile(estimate.draws, LOW_AND_HIGH))
    if is_too_rare(estimate):
        texts.append(too_rare(top.name, estimate))
    elif 0 < width < 8 * estimate.interval_error:
        texts.append(
            f"Simulation gives the interval of {top.name} only roughly: its ends have a Monte Carlo error of "
            f"{estimate.interval_error:.1g}."
        )
    if _verdict_is_unclear(top, estimate):
        texts.append(
            f"{top.name} is undecided because its target lies within the simulation's margin "
            f"({_margin(estimate):.2g}) of its interval's end, after {estimate.runs:,} simulated runs."
        )
    return tuple(notice("simulation_too_short", text, [top.name]) for text in texts)


def simulation_remarks(model: Model, tops: Mapping[str, SimulatedChance]) -> list[Notice]:
    notices: list[Notice] = []
    for name, found in tops.items():
        notices += found.notices
        if model.top_events[name].timed:
            text = f"{name} comes from simulation, so contributions, trees and exports leave it out."
            notices.append(notice("simulated", text, [name]))
    return notices


def past_limit(limit: str, tops: Mapping[str, Estimate], outcomes: Mapping[str, Estimate]) -> Notice:
    estimates = [*tops.values(), *outcomes.values()]
    subjects = ["the outcomes"] if outcomes else []
    if tops:
        subjects.append(listed(tops))
    text = (
        f"The model is past the exact engine's limit, so only simulation gives {' and '.join(subjects)}, with no "
        f"contributions. The Monte Carlo error is up to {max(found.monte_carlo_error for found in estimates):.1g} in "
        f"a mean and {max(found.interval_error for found in estimates):.1g} in the ends of an interval. What could "
        f"happen but showed in no run counts as half a run. {limit}"
    )
    return notice("past_exact_limit", text, list(tops))
