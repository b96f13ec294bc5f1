"""The transitions of the No-U-Turn sampler, as kernels.

The sampler and the dual averaging of its step size are those of Hoffman and Gelman (2014), "The No-U-Turn Sampler". A
draw is chosen from its trajectory in the multinomial way of Betancourt (2017), "A Conceptual Introduction to
Hamiltonian Monte Carlo".

Momenta and gradients live in coordinates that the matrix `scale` whitens: `scale @ scale.T` is the inverse mass
matrix. A `scale` with a single row stands for a diagonal one.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from chainrisk_bayes.engine.interrupts import stop_flag
from chainrisk_bayes.engine.jit import in_place, inlined, subroutine
from chainrisk_bayes.inference.density import Target, log_density

POSITION, MOMENTUM, GRADIENT = range(3)  # The rows of a *state*, which is one point of a trajectory.
_SUM, _FIRST, _LAST = range(3)  # The rows of a *subtree*: the sum of its momenta, its first and its last.

MOST_DEPTH = 10
_DIVERGENCE = 1000.0  # So large an error in the energy is one.
_MOST_LOG_WEIGHT = 600.0  # So that a sum of weights does not overflow.
_GAMMA = 0.1  # Hoffman and Gelman's names for the constants of dual averaging.
_T0 = 10
_KAPPA = 0.75


class StepSize(NamedTuple):
    """The state of dual averaging. The step size stays as it is unless it is `adapting`."""

    log_step: float
    mean_log_step: float  # The running average, on which a window of the warm-up settles.
    anchor: float  # What `log_step` is shrunk towards.
    target_accept: float
    adapting: bool
    shortfall: float = 0.0  # The running average of `target_accept` less the acceptance rate.
    draws: float = 0.0


class Memory(NamedTuple):
    """What one chain's transitions work in."""

    ends: np.ndarray  # The trajectory's earliest state and its latest.
    proposal: np.ndarray
    subtrees: np.ndarray  # The trajectory so far, then the subtrees of its extension that wait for their other half.
    gradient: np.ndarray  # Before it is whitened.
    stop: np.ndarray  # Once this is set, the draws are given up.

    @classmethod
    def of(cls, size: int) -> Self:
        subtrees = np.empty((MOST_DEPTH + 2, 3, size))
        return cls(np.empty((2, 3, size)), np.empty((3, size)), subtrees, np.empty(size), stop_flag())


@in_place
def advance(
    current: np.ndarray,
    states: np.ndarray,
    diverged: np.ndarray,
    step_size: StepSize,
    scale: np.ndarray,
    target: Target,
    memory: Memory,
    seed: int,
) -> StepSize:
    """Fill `states` and `diverged` with the draws that follow the state `current`, and return the adapted step size."""
    np.random.seed(seed)
    for draw in range(len(states)):
        if memory.stop[0]:
            break
        step = math.exp(step_size.log_step) * (0.9 + 0.2 * np.random.random())
        acceptance, diverged[draw] = _transition(current, step, scale, target, memory)
        _copy(states[draw], current)
        if step_size.adapting:
            step_size = _adapted(step_size, acceptance)
    return step_size


@inlined
def _adapted(old: StepSize, acceptance: float) -> StepSize:
    draws = old.draws + 1
    shortfall = old.shortfall + (old.target_accept - acceptance - old.shortfall) / (draws + _T0)
    log_step = old.anchor - math.sqrt(draws) / _GAMMA * shortfall
    mean_log_step = old.mean_log_step + (log_step - old.mean_log_step) * draws**-_KAPPA
    return StepSize(log_step, mean_log_step, old.anchor, old.target_accept, old.adapting, shortfall, draws)


@inlined
def _transition(
    current: np.ndarray, step: float, scale: np.ndarray, target: Target, memory: Memory
) -> tuple[float, bool]:
    """Move `current` to the next draw. Return the mean chance of acceptance, and whether the trajectory diverged."""
    size = current.shape[1]
    ends, proposal, subtrees, gradient, stop = memory
    trajectory = subtrees[0]

    start_energy = -log_density(current[POSITION], target, gradient)
    _whiten(current[GRADIENT], gradient, scale)
    for i in range(size):
        current[MOMENTUM, i] = trajectory[_SUM, i] = np.random.standard_normal()
        start_energy += current[MOMENTUM, i] ** 2 / 2
    _copy(ends[0], current)
    _copy(ends[1], current)

    trajectory_weight = 1.0
    acceptance = 0.0
    steps = 0
    for depth in range(MOST_DEPTH):
        forwards = 1 if np.random.random() < 0.5 else 0
        signed_step = step if forwards else -step
        end = ends[forwards]
        for i in range(size):
            trajectory[_FIRST, i] = ends[1 - forwards, MOMENTUM, i]
            trajectory[_LAST, i] = end[MOMENTUM, i]
        extension_weight = 0.0
        newest = 0
        for leaf in range(1, (1 << depth) + 1):
            _leapfrog_out(end, signed_step, scale)
            potential = -log_density(end[POSITION], target, gradient)
            _whiten(end[GRADIENT], gradient, scale)
            energy_error = _leapfrog_in(end, signed_step, potential) - start_energy
            steps += 1
            if stop[0] or not energy_error < _DIVERGENCE:
                return acceptance / steps, True
            weight = math.exp(min(-energy_error, _MOST_LOG_WEIGHT))
            acceptance += min(weight, 1.0)
            extension_weight += weight
            if np.random.random() * extension_weight <= weight:
                _copy(proposal, end)
            newest += 1
            for row in (_SUM, _FIRST, _LAST):
                for i in range(size):
                    subtrees[newest, row, i] = end[MOMENTUM, i]
            # As in counting in binary, each trailing zero of the leaf's number completes a subtree.
            leaves = 2
            while leaf % leaves == 0:
                newest -= 1
                leaves *= 2
                if _merge(subtrees[newest], subtrees[newest + 1]):
                    return acceptance / steps, False
        if np.random.random() * trajectory_weight < extension_weight:
            _copy(current, proposal)
        trajectory_weight += extension_weight
        if _merge(trajectory, subtrees[1]):
            break
    return acceptance / steps, False


@inlined
def _merge(earlier: np.ndarray, later: np.ndarray) -> bool:
    """Extend a subtree by the next one, and return whether that makes a U-turn.

    Three stretches are checked, each at both its ends: the whole, the head (the earlier subtree with the later one's
    first state), and the tail (the later subtree with the earlier one's last state).
    """
    whole_first = whole_last = head_first = head_last = tail_first = tail_last = 0.0
    for i in range(earlier.shape[1]):
        whole = earlier[_SUM, i] + later[_SUM, i]
        whole_first += whole * earlier[_FIRST, i]
        whole_last += whole * later[_LAST, i]
        head = earlier[_SUM, i] + later[_FIRST, i]
        head_first += head * earlier[_FIRST, i]
        head_last += head * later[_FIRST, i]
        tail = later[_SUM, i] + earlier[_LAST, i]
        tail_first += tail * earlier[_LAST, i]
        tail_last += tail * later[_LAST, i]
        earlier[_SUM, i] = whole
        earlier[_LAST, i] = later[_LAST, i]
    return min(whole_first, whole_last, head_first, head_last, tail_first, tail_last) <= 0


@inlined
def _leapfrog_out(state: np.ndarray, step: float, scale: np.ndarray) -> None:
    """Move the momentum half a step, and the position a whole one."""
    position, momentum, gradient = state[POSITION], state[MOMENTUM], state[GRADIENT]
    for i in range(len(position)):
        momentum[i] += step / 2 * gradient[i]
    for i in range(len(position)):
        if len(scale) == 1:
            position[i] += step * scale[0, i] * momentum[i]
        else:
            velocity = 0.0
            for j in range(len(position)):
                velocity += scale[i, j] * momentum[j]
            position[i] += step * velocity


@inlined
def _leapfrog_in(state: np.ndarray, step: float, potential: float) -> float:
    """Move the momentum its second half step, by the new gradient, and return the energy."""
    momentum, gradient = state[MOMENTUM], state[GRADIENT]
    energy = potential
    for i in range(len(momentum)):
        momentum[i] += step / 2 * gradient[i]
        energy += momentum[i] ** 2 / 2
    return energy


@subroutine
def _whiten(whitened: np.ndarray, gradient: np.ndarray, scale: np.ndarray) -> None:
    if len(scale) == 1:
        for i in range(len(gradient)):
            whitened[i] = scale[0, i] * gradient[i]
        return
    for i in range(len(gradient)):
        whitened[i] = 0.0
    for row in range(len(scale)):
        for i in range(len(gradient)):
            whitened[i] += scale[row, i] * gradient[row]


@subroutine
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    """A loop compiles far sooner than numba's assignment to a slice."""
    for row in range(len(source)):
        for i in range(source.shape[1]):
            target[row, i] = source[row, i]
