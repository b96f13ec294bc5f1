"""Fitting a fault tree to counts on its events and gates: in closed form, on a grid, or else with PyMC."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.convergence import LEAST_EFFECTIVE, Mixing
from chainrisk_bayes.inference.counts import added
from chainrisk_bayes.inference.measured import LEAST_SHARE, is_narrowed
from chainrisk_bayes.inference.posterior import Posterior, chains_for
from chainrisk_bayes.inference.priors import generator
from chainrisk_bayes.ledger.evidence import Counts
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.trees.conflicts import Weighed, conflict_draws
from chainrisk_bayes.trees.count_checks import count_notices
from chainrisk_bayes.trees.deviates import values_given
from chainrisk_bayes.trees.expressions import Expression, compute
from chainrisk_bayes.trees.likelihood import Group, counts_of, groups_of
from chainrisk_bayes.trees.priors import Drawn, draw_deviates
from chainrisk_bayes.trees.quadrature import grid_draws
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.trees.rates import exposed_rows

if TYPE_CHECKING:
    from chainrisk_bayes.trees.sampling import Run

_PRIOR_DRAWS = 4000


def fit_tree(quantified: QuantifiedTree, evidence: Sequence[Counts], draws: int, seed: int) -> tuple[Drawn, Posterior]:
    """Return draws of all the deviates, and the record of the fit, whose table has no rows yet."""
    tree = quantified.tree
    exposed = exposed_rows(tree, evidence)
    counts = counts_of(quantified, added(*(ledger.totals for ledger in evidence)), exposed)
    groups = groups_of(tree, counts)
    posterior = Posterior(
        np.empty((0, draws)),
        chains_for(draws),
        seed,
        informed={name: "measured" for group in groups for name in group.deviates},
        trials={name: trials for group in groups for name, trials in group.direct_trials().items()},
    )
    drawn: dict[str, np.ndarray] = {}
    to_sample = []
    in_conflict = []
    for group in groups:
        exact = _conjugate_draws(group, draws, seed)
        if exact is None:
            exact = grid_draws(group, draws, generator(seed, group.deviates[0]))
        if exact is not None:
            drawn[group.deviates[0]] = exact
        elif weighed := conflict_draws(group, draws, generator(seed, group.deviates[0])):
            drawn |= weighed.drawn
            in_conflict.append(weighed)
        else:
            to_sample.append(group)
    if to_sample:
        from chainrisk_bayes.trees.sampling import CHAINS, sample_groups  # PyMC takes seconds to import.

        runs = sample_groups(to_sample, draws, seed)
        for run in runs:
            drawn |= {name: values[run.kept(draws)] for name, values in run.drawn.items()}
        posterior = _with_runs(posterior, runs, CHAINS)
    for weighed in in_conflict:
        posterior = _with_weighed(posterior, weighed)

    notices = [remark for ledger in evidence for remark in ledger.notices]
    drawn = draw_deviates(tree, draws, seed, drawn)
    priors = draw_deviates(tree, _PRIOR_DRAWS, seed)
    notices += count_notices(tree, evidence, exposed, counts, drawn, priors)
    notices += posterior.notices
    weak = [name for group in groups for name in group.deviates if not _is_measured(group, name, drawn, priors)]
    return drawn, replace(posterior, notices=notices, unmeasured=weak)


def _is_measured(group: Group, name: str, drawn: Drawn, priors: Drawn) -> bool:
    """Fewer counts than deviates fix only combinations of them, unless one rests on this deviate alone.

    The deviates of a population are learnt through those of its members, and so are not counted.
    """
    tree = group.tree
    population = {above for each in group.deviates for above in tree.rests_on(each) if above != each}
    has_own = any(count.rests_on(tree) - population == {name} for count in group.counts)
    if not has_own and len(group.counts) < len(group.deviates) - len(population):
        return False
    prior = priors[name]
    if group.is_direct() and not _exposure(group):
        weight = prior.mean() * (1 - prior.mean()) / max(prior.var(), 1e-300) - 1
        if _trials(group) >= LEAST_SHARE * (_trials(group) + weight):
            return True
    return is_narrowed(prior, drawn[name])


def _trials(group: Group) -> int:
    return sum(count.trials for count in group.counts)


def _exposure(group: Group) -> float:
    return sum(count.exposure for count in group.counts)


def _conjugate_draws(group: Group, draws: int, seed: int) -> np.ndarray | None:
    """Return exact draws for trials directly on one Beta deviate or exposures on one gamma, and else None."""
    name = group.deviates[0]
    prior = group.parameters[name]
    families = {"gamma-deviate" if count.exposure else "beta-deviate" for count in group.counts}
    if not (group.is_direct() and isinstance(prior, Expression) and families == {prior.operator}):
        return None
    known = values_given(group.parameters, {})
    a, b = (compute(argument, known) for argument in prior.arguments)
    events = sum(count.events for count in group.counts)
    if prior.operator == "gamma-deviate":
        return generator(seed, name).gamma(a + events, 1 / (1 / b + _exposure(group)), draws)
    return generator(seed, name).beta(a + events, b + (_trials(group) - events), draws)


def _with_runs(posterior: Posterior, runs: Sequence["Run"], chains: int) -> Posterior:
    """Add the record of what PyMC sampled, and of how well."""
    draws = posterior.table.shape[1]
    mixing = Mixing(
        {name: r_hat for run in runs for name, r_hat in run.mixing.r_hat.items()},
        {name: effective for run in runs for name, effective in run.mixing.effective.items()},
    )
    notices = list(_methods(runs))
    notices += mixing.notices()
    unsettled = mixing.poor()
    for run in runs:
        if run.diverges:
            text = (
                f"The sampler diverged before {run.diverged.mean():.1%} of its draws of {listed(run.drawn)}, so "
                "intervals may be too narrow."
            )
            notices.append(notice("not_settled", text, run.drawn))
            unsettled += [name for name in run.drawn if name not in unsettled]
    diverged = np.any([run.diverged[run.kept(draws)] for run in runs], axis=0)
    return replace(
        posterior,
        sampled=sorted(name for run in runs for name in run.drawn),
        sampler={"chains": chains, "divergences": sum(int(run.diverged.sum()) for run in runs)},
        diverged=np.flatnonzero(diverged).tolist(),
        r_hat=mixing.r_hat,
        effective_draws=mixing.effective,
        unsettled=unsettled,
        libraries=("pymc", "pytensor"),
        notices=notices,
    )


def _with_weighed(posterior: Posterior, weighed: Weighed) -> Posterior:
    """Add the record of deviates that were drawn around several peaks."""
    names = sorted(weighed.drawn)
    subject = f"The posterior of {listed(names)} has several peaks, far from the prior"
    unsettled = names if weighed.effective < LEAST_EFFECTIVE else []
    if unsettled:
        remedy = "Count the parts of the event apart, or loosen the deviate that is wrong."
        remark = notice("not_settled", f"{subject}, which the sampler could not all weigh. {remedy}", names)
    else:
        remark = notice("numerical_error", f"{subject}. It comes from importance sampling around them.", names)
    return replace(
        posterior,
        sampled=sorted([*posterior.sampled, *names]),
        r_hat=posterior.r_hat | dict.fromkeys(names, 1.0),  # The draws are independent.
        effective_draws=posterior.effective_draws | dict.fromkeys(names, weighed.effective),
        unsettled=[*posterior.unsettled, *unsettled],
        notices=[*posterior.notices, remark],
    )


def _methods(runs: Sequence["Run"]) -> Iterator[Notice]:
    for method in dict.fromkeys(run.method for run in runs):
        names = sorted(name for run in runs if run.method == method for name in run.drawn)
        yield notice("method", f"The posterior of {listed(names)} comes from PyMC's {method}.", names)
