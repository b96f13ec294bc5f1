"""Top events that rest on a deadline or budget: their chances, by simulation over the posterior."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.model.description import Model, TopEvent
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.simulation.layout import LANES
from chainrisk_bayes.simulation.tally import tally
from chainrisk_bayes.study.denoising import FEW_EVENTS, LOW_AND_HIGH, Estimate, denoised
from chainrisk_bayes.study.verdicts import Accuracy, verdict

FIRST_RUNS = 500_000
MOST_WORK = 150_000_000  # Runs times nodes: a few seconds. Not a time, so that a seed gives the same result anywhere.
OVERHEAD = 4  # What a run costs apart from its nodes, in nodes.
MARGIN = 3
PRECISION = 0.025  # The error of the interval's ends that is good enough, relative to its width.


@dataclass(frozen=True, eq=False)
class TimedChance(Estimate):
    """A top event's chance in each draw, with notices on where the simulation falls short."""

    notices: tuple[Notice, ...] = ()

    @property
    def accuracy(self) -> Accuracy:
        """A verdict has to hold even if the interval is off by three standard errors."""
        return Accuracy(absolute=MARGIN * self.interval_error)


def timed_top_events(model: Model, table: np.ndarray, latencies: np.ndarray, seed: int) -> dict[str, TimedChance]:
    """Return the chance of each timed top event."""
    tops = [top for top in model.top_events.values() if top.timed]
    estimates = simulated_chances(model, tops, table, latencies, seed)
    chances = {}
    for top in tops:
        estimate = estimates[top.name]
        chances[top.name] = TimedChance(**vars(estimate), notices=_shortfalls(top, estimate))
    return chances


def simulated_chances(
    model: Model, tops: Sequence[TopEvent], table: np.ndarray, latencies: np.ndarray, seed: int | None
) -> dict[str, Estimate]:
    """Simulate in growing rounds, until the chances are precise and the verdicts clear, or the work is spent."""
    model = dataclasses.replace(model, top_events={top.name: top for top in tops})
    draws = table.shape[1]
    inputs = np.vstack([table, latencies.reshape(-1, draws)])
    random = np.random.default_rng(seed)
    counts = {top.name: np.zeros(draws, np.int64) for top in tops}

    # These are runs for each draw, and a round takes whole words of them.
    affordable = MOST_WORK // ((len(model.nodes) + OVERHEAD) * draws)
    next_round = LANES * math.ceil(FIRST_RUNS / (LANES * draws))
    done = 0
    while True:
        round_seed = int(random.integers(2**63))
        tallied = tally(model, table, next_round * draws, round_seed, latencies=latencies)
        done += next_round
        for name in counts:
            counts[name] += tallied.by_draw[name]
        estimates = {name: denoised(total, done, inputs, seed) for name, total in counts.items()}

        next_round = min(3 * done, affordable - done) // LANES * LANES
        is_spent = next_round < done // 2
        if is_spent or all(_settled(top, estimates[top.name], affordable / done) for top in tops):
            return estimates


def _verdict_is_unclear(top: TopEvent, estimate: Estimate) -> bool:
    """Return whether the verdict might be another without the simulation's error."""
    if top.target is None:
        return False
    margin = MARGIN * estimate.interval_error
    strict = verdict(estimate.draws, top.target, Accuracy(absolute=margin))
    lenient = verdict(estimate.draws, top.target, Accuracy(absolute=-margin))
    return strict != lenient


def _settled(top: TopEvent, estimate: Estimate, growth: float) -> bool:
    """Return whether more runs, up to `growth` times as many, would add little."""
    if _verdict_is_unclear(top, estimate):
        return False
    low, high = np.quantile(estimate.draws, LOW_AND_HIGH).tolist()
    is_precise = estimate.interval_error <= PRECISION * max(high - low, high / 3)
    stays_too_rare = (estimate.events + 3) * growth < FEW_EVENTS
    return is_precise or stays_too_rare


def _shortfalls(top: TopEvent, estimate: Estimate) -> tuple[Notice, ...]:
    texts = []
    width = np.ptp(np.quantile(estimate.draws, LOW_AND_HIGH))
    if estimate.events < FEW_EVENTS:
        upper_bound = estimate.events / estimate.runs + 2 * estimate.monte_carlo_error
        texts.append(
            f"{top.name} happened in only {estimate.events} of {estimate.runs:,} simulated runs, too few to show a "
            f"credible interval. Its mean chance is below about {upper_bound:.2g}."
        )
    elif 0 < width < 8 * estimate.interval_error:
        texts.append(
            f"The interval of {top.name} is about as narrow as simulation can tell: its ends have a Monte Carlo "
            f"error of {estimate.interval_error:.1g}."
        )
    if _verdict_is_unclear(top, estimate):
        texts.append(
            f"{top.name} is undecided because its target lies within the Monte Carlo error "
            f"({estimate.interval_error:.2g}) of its interval's end, after {estimate.runs:,} simulated runs."
        )
    return tuple(notice("simulation_too_short", text, [top.name]) for text in texts)
