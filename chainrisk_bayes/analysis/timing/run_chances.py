"""The chances for one run that a circuit breaker is sized on, with the shock held off and on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from chainrisk_bayes.exact.circuits import Exact
from chainrisk_bayes.model.description import TopEvent, When
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.approximations import approximation_code
from chainrisk_bayes.study.denoising import Estimate, widest
from chainrisk_bayes.study.simulated import is_too_rare, simulated_chances, too_rare, with_shock_held
from chainrisk_bayes.study.study import Study


@dataclass(frozen=True, eq=False)
class RunChances:
    """Each draw's chance of an anomaly without the shock and with it, and of harm with it."""

    quiet: np.ndarray
    shocked: np.ndarray
    harm: np.ndarray
    notices: tuple[Notice, ...]

    def thinned(self, draws: int) -> Self:
        """Return evenly spaced draws: at least so many, if there are."""
        step = max(1, len(self.quiet) // draws)
        return replace(self, quiet=self.quiet[::step], shocked=self.shocked[::step], harm=self.harm[::step])


def run_chances(study: Study, shock: str, anomaly: When, harm: When) -> RunChances:
    anomaly_event = TopEvent("anomaly", anomaly)
    harm_event = TopEvent("harm", harm)
    without, notices_without = _with_shock_held(study, shock, [anomaly_event], active=False)
    during, notices_during = _with_shock_held(study, shock, [anomaly_event, harm_event], active=True)
    return RunChances(
        quiet=without["anomaly"],
        shocked=during["anomaly"],
        harm=during["harm"],
        notices=(*notices_without, *notices_during),
    )


def _with_shock_held(
    study: Study, shock: str, events: Sequence[TopEvent], *, active: bool
) -> tuple[dict[str, np.ndarray], list[Notice]]:
    """Return draws of the events' chances while a shock is held on or off in every run."""
    model = with_shock_held(study.model, shock, active=active)
    state = f"during {shock}" if active else f"without {shock}"

    chances: dict[str, np.ndarray] = {}
    notices = []
    if not study.is_past_limit:
        exact = Exact(model, {event.name: event.when for event in events if not event.timed}).evaluate(study.table)
        chances |= exact.tops
        for name, error in exact.errors.items():
            text = f"The chance of {name} {state} is an approximate sum, with a relative error of {error:.1g}."
            notices.append(notice(approximation_code(exact.summation, error), text, [shock]))

    if others := [event for event in events if event.name not in chances]:
        estimates = simulated_chances(model, others, study.table, study.latencies.draws, study.seed)
        for name, estimate in estimates.items():
            chances[name] = _with_doubt(estimate)
            notices += _simulation_notices(f"{name} {state}", estimate, shock)
    return chances, notices


def _with_doubt(estimate: Estimate) -> np.ndarray:
    """Return draws that leave room for what simulation could not see, since that alone may trip a rule of 1."""
    draws = estimate.draws
    if estimate.hidden and draws.mean() < 0.5:
        return np.minimum(draws + widest(estimate.hidden, len(draws)), 1)
    return draws if draws.any() else np.full(len(draws), 3 / estimate.runs)  # The rule of three.


def _simulation_notices(event: str, estimate: Estimate, shock: str) -> list[Notice]:
    text = f"The chance of {event} is simulated, with a Monte Carlo error of {estimate.monte_carlo_error:.1g}."
    notices = [notice("simulated", text, [shock])]
    if is_too_rare(estimate):
        notices.append(notice("simulation_too_short", too_rare(f"The {event}", estimate), [shock]))
    return notices
