"""Draws of all parameters, with the record of how they were made and what the ledgers did and did not tell."""

from dataclasses import dataclass, field

import numpy as np

from chainrisk_bayes.notices import Notice


@dataclass(frozen=True, eq=False)
class Posterior:
    """`table` has a row for each parameter, and holds its `chains` one after another.

    `informed` maps the parameters that the ledgers moved to the kind of evidence, measured or injected, and `trials`
    to how many trials that is, or is worth. Those of them that are `unmeasured` still rest mostly on their priors
    or on other parameters. `sampled` names those that a sampler drew; all others are exact, independent
    draws. `notices` are those of the ledgers and of the fit. `refuted` names fixed numbers that the ledgers rule
    out, and `unsettled` the parameters and top events on which the sampler did not converge. `libraries` has the
    distribution names of the libraries that sampled.

    Draws that come from the fit of another design name its ledgers in `carried_from`, and keep in `durations` what
    those held on each latency: the number, sum and sum of squares of log seconds. `ranges` has the least and
    the greatest value of each covariate in the ledgers.

    `paired` names the errors of which the ledgers show two draws on one task, if `task_variation` was left to the fit.

    `energy` has the Hamiltonian at each draw, if trajectories made them. Draws that were `drawn_elsewhere` may rest on
    more than the ledgers, and what that moved is `informed` with its prior's source.

    A result from before ledgers had a count of their own `keeps_figures`: its headlines stay the model's, as saved.
    """

    table: np.ndarray
    chains: int
    seed: int
    informed: dict[str, str] = field(default_factory=dict)
    trials: dict[str, float] = field(default_factory=dict)
    unmeasured: list[str] = field(default_factory=list)
    sampled: list[str] = field(default_factory=list)
    sampler: dict[str, float] = field(default_factory=dict)
    diverged: list[int] = field(default_factory=list)
    r_hat: dict[str, float] = field(default_factory=dict)
    effective_draws: dict[str, float] = field(default_factory=dict)
    unsettled: list[str] = field(default_factory=list)
    refuted: list[str] = field(default_factory=list)
    confounded: list[list[str]] = field(default_factory=list)
    libraries: tuple[str, ...] = ()
    notices: list[Notice] = field(default_factory=list)
    carried_from: list[str] = field(default_factory=list)
    durations: dict[str, list[float]] = field(default_factory=dict)
    keeps_figures: bool = False
    ranges: dict[str, list[float]] = field(default_factory=dict)
    paired: list[str] = field(default_factory=list)
    energy: list[float] = field(default_factory=list)
    drawn_elsewhere: bool = False


def chains_for(draws: int) -> int:
    """Return the number of equal chains that the draws are shown in."""
    return next(chains for chains in (4, 2, 1) if draws % chains == 0)
