"""How a model spreads the chance of passing over tasks, and so what it predicts for many trials of one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from chainrisk_bayes.engine.beta import log_moment
from chainrisk_bayes.engine.circuit import FIRST_PARAMETER, ZERO
from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, evaluate
from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.exact.circuits import compiled, needed_for
from chainrisk_bayes.exact.scenarios import Grid, all_scenarios, count_levels
from chainrisk_bayes.inference.beta_binomial import lone_powers
from chainrisk_bayes.inference.log_likelihood import Units
from chainrisk_bayes.model.chances import TASK, Chance, Default, Parameter, latent_in_words
from chainrisk_bayes.model.description import OUTCOMES, Model
from chainrisk_bayes.simulation.options import trials_per_case

MOST_KINDS = 5000  # Of task: levels of conditions times points of the latents' grid.
_MOST_SCENARIOS = 200_000
_REACH = 6  # Standard deviations.
_FAR_REACH = 10  # For runs of very many passes or fails, which come from the rarest tasks.
_MOST_TRIALS_FOLLOWED = 200  # A grid that follows so many follows any longer run of passes or of fails too.
_NEGLIGIBLE = 1e-18  # A term's share of a sum.
_TINY = 1e-300


@dataclass(frozen=True)
class BetaMix:
    """Tasks whose chance of failing is one varied chance, with a `mean` and a `spread` for each draw."""

    mean: np.ndarray
    spread: np.ndarray

    def all_pass(self, tries: int) -> np.ndarray:
        """Return the chance that a task passes all of 1 to `tries` trials (rows), for each draw."""
        return self._moments(1 - self.mean, self.mean, tries)

    def none_pass(self, tries: int) -> np.ndarray:
        return self._moments(self.mean, 1 - self.mean, tries)

    def log_chances(self, passes: np.ndarray, fails: np.ndarray) -> np.ndarray:
        """Return the log-chance of so many passes and fails in one given order, for each draw (columns)."""
        return _beta_log_chances(self.mean, self.spread, passes, fails)

    def _moments(self, chance: np.ndarray, rest: np.ndarray, tries: int) -> np.ndarray:
        """Each event makes the next one likelier, as in Pólya's urn."""
        added = np.outer(np.arange(tries), chance * rest * self.spread**2)
        return np.cumprod((chance + added) / (1 + added), axis=0)


@dataclass(frozen=True)
class KindMix:
    """For each draw (rows), kinds of task: their shares, and their chances of passing and of failing.

    It `is_coarse` if the limit on kinds kept the latents' grid from following the trials.
    """

    shares: np.ndarray
    passing: np.ndarray
    failing: np.ndarray
    is_coarse: bool

    def all_pass(self, tries: int) -> np.ndarray:
        return self._moments(self.passing, tries)

    def none_pass(self, tries: int) -> np.ndarray:
        return self._moments(self.failing, tries)

    def log_chances(self, passes: np.ndarray, fails: np.ndarray) -> np.ndarray:
        logs = np.log(np.maximum([self.shares, self.passing, self.failing], _TINY))
        return _kinds_log_chances(logs, passes, fails)

    def _moments(self, chances: np.ndarray, tries: int) -> np.ndarray:
        order = np.argsort(-chances, axis=1)
        return _falling_moments(np.take_along_axis(self.shares, order, 1), np.take_along_axis(chances, order, 1), tries)


type TaskMix = BetaMix | KindMix


@kernel
def _beta_log_chances(mean: np.ndarray, spread: np.ndarray, passes: np.ndarray, fails: np.ndarray) -> np.ndarray:
    logs = np.empty((len(passes), len(mean)))
    for row in range(len(passes)):
        for draw in range(len(mean)):
            logs[row, draw], _, _ = log_moment(mean[draw], 1 - mean[draw], spread[draw], fails[row], passes[row])
    return logs


@kernel
def _kinds_log_chances(logs: np.ndarray, passes: np.ndarray, fails: np.ndarray) -> np.ndarray:
    _, draws, kinds = logs.shape
    totals = np.empty((len(passes), draws))
    terms = np.empty(kinds)
    for draw in range(draws):
        for row in range(len(passes)):
            largest = -math.inf
            for kind in range(kinds):
                terms[kind] = logs[0, draw, kind] + passes[row] * logs[1, draw, kind] + fails[row] * logs[2, draw, kind]
                largest = max(largest, terms[kind])
            least = largest + math.log(_NEGLIGIBLE)
            total = 0.0
            for term in terms:
                if term >= least:
                    total += math.exp(term - largest)
            totals[row, draw] = largest + math.log(total)
    return totals


@kernel
def _falling_moments(shares: np.ndarray, chances: np.ndarray, tries: int) -> np.ndarray:
    """Return the means of the chances' powers. Chances fall along a row, so a last term that is lost stays lost."""
    draws, kinds = shares.shape
    moments = np.zeros((tries, draws))
    for draw in range(draws):
        terms = shares[draw].copy()
        left = kinds
        for power in range(tries):
            total = 0.0
            for kind in range(left):
                terms[kind] *= chances[draw, kind]
                total += terms[kind]
            moments[power, draw] = min(total, 1.0)
            while left and terms[left - 1] <= max(_NEGLIGIBLE * total, _TINY):
                left -= 1
    return moments


def has_plain_judge(model: Model) -> bool:
    if model.judge is None:
        return True
    rates = (model.judge.false_positive, model.judge.false_negative)
    return all(isinstance(rate, Parameter | Default) for rate in rates)


def need_one_workload(model: Model, job: str) -> None:
    """Refuse to predict the trials of a task where that rests on whether they share their covariates."""
    if len(model.mix.shares) > 1:
        raise ChainRiskError(
            f"{job}: the model does not say whether the trials of one task share their {listed(model.mix.names)}. "
            "Ask at one value, stated as in `values: {8000: 1}`, or make it a condition, which trials share."
        )


def task_mix(model: Model, table: np.ndarray, trials: int, *, judged: bool = False, far: bool = True) -> TaskMix:
    """Return the mix for up to so many trials. They share conditions and latents, and draw shocks and covariates.

    With `judged`, a pass is what the model's judge calls one. That needs `has_plain_judge`. Without `far`, it is
    quicker, and small chances of long runs are rough.
    """
    trials_per_case(model, 2)  # Refuses a model whose trials cannot share a task.
    judge = model.judge if judged else None
    with needed_for("The chance of repeated trials"):
        exact = compiled(model)
    if not judge and (closed := _beta_mix(model, table)):
        return closed
    inputs = Inputs.of(exact.circuit, table, model.index)
    wanted = Grid(_step(model, table, trials), _FAR_REACH if far and len(exact.latents) == 1 else _REACH)
    grid = _affordable(model, wanted)
    kinds = []
    for scenarios in _scenarios_by_kind(model, grid):
        outputs = evaluate(exact.circuit, inputs, replace(scenarios, solved_from=0.0) if far else scenarios)
        share, correct, wrong, *stops = outputs[: 1 + len(OUTCOMES)]
        kinds.append((share, correct, wrong, sum(stops)))
    shares, correct, wrong, stopped = np.array(kinds).transpose(1, 0, 2)

    passed = correct
    failed = wrong
    if judge:
        false_positive = _plain_rate(model, table, judge.false_positive)
        false_negative = _plain_rate(model, table, judge.false_negative)
        passed = correct * (1 - false_positive) + wrong * false_negative
        failed = correct * false_positive + wrong * (1 - false_negative)
    divisor = np.maximum(shares, _TINY)
    shares, passing, failing = shares / shares.sum(axis=0), passed / divisor, (failed + stopped) / divisor
    return KindMix(shares.T.copy(), passing.T.copy(), failing.T.copy(), is_coarse=grid.step > 4 * wanted.step)


def _beta_mix(model: Model, table: np.ndarray) -> BetaMix | None:
    """Return the closed form, if a trial fails just when one varied chance comes up."""
    exact = compiled(model)
    circuit = exact.circuit
    if exact.contexts or list(exact.latents) != [TASK] or len(circuit.varied) != 1 or len(circuit.links):
        return None
    # The outputs are the scenario, a correct outcome, and then the others.
    outcomes = [1, *(output for output in range(2, 1 + len(OUTCOMES)) if circuit.outputs[output] != ZERO)]
    powers = lone_powers(circuit, Units.single(np.array(outcomes), np.ones(len(outcomes))))
    if powers is None or (powers[0, 1:] != (0, 1)).any() or (powers[1:, 1:] != (1, 0)).any():
        return None
    mean, spread = (circuit.parameters[(row - FIRST_PARAMETER) // 2] for row in circuit.varied[0, :2])
    return BetaMix(table[model.index[str(mean)]], table[model.index[str(spread)]])


def _step(model: Model, table: np.ndarray, trials: int) -> float:
    """Return a step of the latents that follows nearly all draws through so many trials."""
    slopes = np.abs(table[[parameter.steepens for parameter in model.parameters.values()]])
    spreads = table[[parameter.role == "variation" for parameter in model.parameters.values()]]
    # The logit of a varied chance rises with the task's latent by its spread, or by 0.4 times the square of that.
    by_draw = np.vstack([slopes, 0.4 * spreads**2]).max(axis=0, initial=1)
    return min(0.25, 1.5 / float(np.quantile(by_draw, 0.95)) / math.sqrt(min(trials, _MOST_TRIALS_FOLLOWED)))


def _affordable(model: Model, grid: Grid) -> Grid:
    """Return the grid, or one with the narrower reach and longer step that the limits call for."""
    exact = compiled(model)
    levels = count_levels(model, [name for name in exact.contexts if name in model.conditions])
    most_points = min(MOST_KINDS / levels, _MOST_SCENARIOS / count_levels(model, exact.contexts))
    while exact.latents and grid.size(len(exact.latents)) > most_points and grid.step < 0.5:
        grid = Grid(grid.step * 1.2, _REACH)
    return grid


def _scenarios_by_kind(model: Model, grid: Grid) -> Iterator[Scenarios]:
    """Yield, for each kind of task, its scenarios: one for each state of the shocks."""
    exact = compiled(model)
    conditions = [name for name in exact.contexts if name in model.conditions]
    shocks = [name for name in exact.contexts if name not in model.conditions]
    contexts = [*conditions, *shocks]  # The last vary fastest, so the scenarios of a kind follow one another.
    shock_states = count_levels(model, shocks)
    points = grid.size(len(exact.latents)) if exact.latents else 1
    size = count_levels(model, contexts) * points
    if size > _MOST_SCENARIOS or size / shock_states > MOST_KINDS:
        raise LimitError(
            f"{listed(map(latent_in_words, [*exact.latents, *contexts]))} make over {MOST_KINDS:,} kinds of task or "
            f"{_MOST_SCENARIOS:,} scenarios, the limits for repeated trials."
        )
    scenarios = all_scenarios(model, contexts, exact.latents, grid)
    for start in range(0, len(scenarios), shock_states):
        kind = slice(start, start + shock_states)
        settings = {key: values[kind] for key, values in scenarios.settings.items()}
        yield Scenarios(scenarios.weights[kind], settings)


def _plain_rate(model: Model, table: np.ndarray, rate: Chance) -> np.ndarray | float:
    if isinstance(rate, Parameter):
        return table[model.index[rate.name]]
    if isinstance(rate, Default):
        return rate.value
    raise TypeError(f"A judge's rate has to be a plain chance here, not {rate!r}.")
