"""From ledgers to a posterior: direct draws where they are exact, and NUTS for the rest."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import listed
from chainrisk_bayes.exact.circuits import exact_chances
from chainrisk_bayes.inference.conjugacy import plain_counts, still_plain
from chainrisk_bayes.inference.convergence import MOST_DIVERGING
from chainrisk_bayes.inference.counts import added
from chainrisk_bayes.inference.identification import unlearnt_notices, unmoved, worth_in_trials
from chainrisk_bayes.inference.joint import joint_evidence, without_old_values
from chainrisk_bayes.inference.likelihood import GRID_TOLERANCE, Likelihood
from chainrisk_bayes.inference.measured import unmeasured
from chainrisk_bayes.inference.moves import refuse_many_sampled, with_borrowed_weights, with_shown_rows
from chainrisk_bayes.inference.nuts import CHAINS
from chainrisk_bayes.inference.periods import NO_HISTORY, History
from chainrisk_bayes.inference.posterior import Posterior, chains_for
from chainrisk_bayes.inference.prior_conflict import contradicted
from chainrisk_bayes.inference.priors import (
    Totals,
    draw_parameters,
    needing_nuts,
    typical_values,
)
from chainrisk_bayes.inference.refutation import check_fixed_numbers
from chainrisk_bayes.inference.sampling import Derived, Sample, Sampler
from chainrisk_bayes.inference.variation import choose_variation
from chainrisk_bayes.inference.workload import covariate_ranges, with_workload
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.chances import Parameter, Pooled, latent_in_words
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

_PRIOR_DRAWS = 4000


def fit(
    model: Model,
    evidence: Sequence[Evidence],
    draws: int,
    seed: int,
    progress: bool | None = None,
    history: History = NO_HISTORY,
) -> tuple[Model, Posterior]:
    """Return the posterior, with all that a user has to know about the evidence.

    It is that of the model beside it, which states what was left to the ledgers: the workload, and how tasks differ.
    """
    earlier = (ledger for period in history.periods for ledger in period.ledgers)
    model = with_shown_rows(with_workload(model, evidence), [*evidence, *earlier])
    model, paired, of_choice, compiled_evidence = choose_variation(model, evidence, history)
    history = history.following(model)
    totals, likelihood = compiled_evidence or sorted_evidence(model, evidence, history)
    joint = history.joint(model)
    posterior = fit_likelihood(joint, totals, likelihood, draws, seed, progress)
    if not (evidence or history.periods):
        return model, posterior
    notices = [*posterior.notices, *of_choice]
    for ledger in evidence:
        notices += ledger.notices
    notices += unlearnt_notices(model, posterior, evidence)
    posterior = replace(posterior, notices=notices, ranges=covariate_ranges(model, evidence), paired=paired)
    return model, without_old_values(posterior, model, joint)


def sorted_evidence(
    model: Model, evidence: Sequence[Evidence], history: History = NO_HISTORY
) -> tuple[Totals, Likelihood | None]:
    """Return the plain counts on parameters, and the likelihood of all other evidence, after checking that."""
    joint = joint_evidence(model, evidence, history)
    return joint.totals, joint.likelihood()


def fit_likelihood(
    model: Model, totals: Totals, likelihood: Likelihood | None, draws: int, seed: int, progress: bool | None = None
) -> Posterior:
    """Return the posterior given counts and compiled run ledgers."""

    def top_events(table: np.ndarray) -> dict[str, np.ndarray]:
        return exact_chances(model, table).tops

    parameters = model.parameters
    if likelihood is None:
        return fit_counts(parameters, totals, draws, seed, top_events, progress)
    plain = plain_counts(likelihood)
    while True:
        entangled = [name for name, parameter in parameters.items() if parameter.uncertain and name not in plain]
        if entangled:  # NUTS then has the whole likelihood, which would count the plain part of its parameters twice.
            entangled = needing_nuts(parameters, added(totals, plain), entangled)
            plain = {name: counts for name, counts in plain.items() if name not in entangled}
        all_counts = added(totals, plain)
        refuse_many_sampled(model, entangled)
        borrowing, notices = with_borrowed_weights(parameters, likelihood.moves, entangled)
        posterior = fit_counts(borrowing, all_counts, draws, seed, top_events, progress, likelihood, entangled)
        posterior = replace(posterior, notices=[*posterior.notices, *notices])
        few_draws = posterior.table[:, :: max(1, draws // 4)]
        confirmed = still_plain(likelihood, plain, _off_the_ends(model, few_draws))
        if confirmed == plain:
            return _with_checks_of_runs(posterior, likelihood, totals)
        plain = confirmed


def fit_counts(
    parameters: Mapping[str, Parameter],
    totals: Totals,
    draws: int,
    seed: int,
    derived: Derived = lambda _: {},
    progress: bool | None = None,
    likelihood: Likelihood | None = None,
    entangled: Collection[str] = (),
) -> Posterior:
    """Return the posterior given counts, and given a `likelihood` that holds the `entangled` parameters.

    `derived` computes the top events from a table, so that their convergence is checked too.
    """
    counted = {name: float(trials) for name, (_, trials) in totals.items() if trials}
    sampled = needing_nuts(parameters, totals, entangled)
    if not sampled:
        table = draw_parameters(parameters, draws, seed, totals)
        notices = contradicted(parameters, table, counted, totals)
        informed = dict.fromkeys(counted, "measured")
        weak = unmeasured(parameters, table, counted, counted)
        return Posterior(table, chains_for(draws), seed, informed, counted, weak, notices=notices)

    sampler = Sampler(parameters, sampled, totals, likelihood if entangled else None)
    with small_matrices():
        sample = sampler.sample(draws, seed, derived, progress)
    prior_table = draw_parameters(parameters, _PRIOR_DRAWS, seed)
    moved, trials = _learnt(parameters, prior_table, sample.table, counted, sampled, entangled)
    # A pooled level that no ledger speaks of only follows its pool.
    spoken_of = {name for name in sampled if name in entangled or not isinstance(parameters[name].prior, Pooled)}
    told_apart = spoken_of.difference(*sample.confounded)
    priors = {name: row for name, row in zip(parameters, prior_table, strict=True) if name in told_apart}
    kept = evenly_spaced(sample.table.shape[1] // CHAINS, draws)
    return Posterior(
        np.ascontiguousarray(sample.table[:, kept]),
        chains_for(draws),
        seed,
        informed=dict.fromkeys(moved, "measured"),
        trials=trials,
        unmeasured=unmeasured(parameters, sample.table, moved, counted, priors),
        sampled=sampled,
        sampler={
            "chains": CHAINS,
            **sample.settings,
            "divergences": int(sample.diverged.sum()),
            "grid_error": sample.grid_error,
        },
        diverged=np.flatnonzero(sample.diverged[kept]).tolist(),
        energy=[] if sample.energy is None else sample.energy[kept].tolist(),
        r_hat=sample.mixing.r_hat,
        effective_draws=sample.mixing.effective,
        unsettled=sample.mixing.poor() if sample.in_proportion else sampled,
        confounded=sample.confounded,
        notices=_sampler_alarms(sample, sampled) + contradicted(parameters, sample.table, moved, totals),
    )


def _learnt(
    parameters: Mapping[str, Parameter],
    prior_table: np.ndarray,
    table: np.ndarray,
    counted: Mapping[str, float],
    sampled: Collection[str],
    entangled: Collection[str],
) -> tuple[list[str], dict[str, float]]:
    """Return the parameters that the evidence moved, and the trials that it is, or is worth, on each."""
    informed = set(counted)
    trials = dict(counted)
    for (name, parameter), prior, posterior in zip(parameters.items(), prior_table, table, strict=True):
        may_move = name in sampled or isinstance(parameter.prior, Pooled)
        if not may_move or unmoved(prior, posterior):
            continue
        if name in entangled and parameter.role in ("chance", "share"):
            trials[name] = float(round(worth_in_trials(prior, posterior)))
        # Reshaped is not moved: that takes a trial's worth of narrowing, or a real shift.
        only_reshaped = trials.get(name) == 0 and abs(posterior.mean() - prior.mean()) <= prior.std() / 2
        if not only_reshaped:
            informed.add(name)
    return [name for name in parameters if name in informed], trials


def evenly_spaced(chain_length: int, draws: int) -> np.ndarray:
    """Return the positions of so many draws, spread over all the chains."""
    within_chain = np.linspace(0, chain_length - 1, math.ceil(draws / CHAINS)).astype(int)
    chain_starts = np.arange(CHAINS) * chain_length
    return np.add.outer(chain_starts, within_chain).ravel()[:draws]


def _sampler_alarms(sample: Sample, sampled: Sequence[str]) -> list[Notice]:
    alarms = sample.mixing.notices()
    diverging = sample.diverged.mean()
    if diverging > MOST_DIVERGING:
        text = f"The sampler diverged before {diverging:.1%} of its draws, so intervals may be too narrow."
        alarms.append(notice("not_settled", text))
    if not sample.in_proportion:
        text = f"The posterior of {listed(sampled, 8)} has several peaks, which the sampler could not all weigh."
        alarms.append(notice("not_settled", text, sampled))
    if alarms:
        remedy = "Longer sampling is unlikely to help. Record more of each run, or give firmer priors."
        alarms[-1] = replace(alarms[-1], text=f"{alarms[-1].text} {remedy}")
    return alarms


def _with_checks_of_runs(posterior: Posterior, likelihood: Likelihood, totals: Totals) -> Posterior:
    """Add what only run ledgers raise: refuted numbers, the error of the latents' grid, and injected faults."""
    centre = _off_the_ends(likelihood.model, typical_values(posterior.table)[:, None])
    grid_error = posterior.sampler.get("grid_error") or likelihood.refine(centre)
    refutation = check_fixed_numbers(likelihood, totals, centre[:, 0])
    notices = [*posterior.notices, *refutation.notices, *likelihood.notices]
    if likelihood.gridded:
        text = (
            f"The likelihood integrates {listed(map(latent_in_words, likelihood.gridded))} on a grid of step "
            f"{likelihood.grid.step:.3g}; a finer or wider one changes its logarithm by at most {grid_error:.1g}."
        )
        code = "approximation_too_rough" if grid_error > 10 * GRID_TOLERANCE else "numerical_error"
        notices.append(notice(code, text))
    injected = dict.fromkeys(_known_by_injection(likelihood, posterior, totals), "injected")
    return replace(posterior, informed=posterior.informed | injected, refuted=list(refutation.refuted), notices=notices)


def _off_the_ends(model: Model, table: np.ndarray) -> np.ndarray:
    """Keep uncertain chances off 0 and 1, onto which a draw can round."""
    chances = np.array([p.uncertain and p.role == "chance" for p in model.parameters.values()], np.bool_)
    return np.where(chances[:, None], np.clip(table, 1e-100, 1 - 1e-9), table)


def _known_by_injection(likelihood: Likelihood, posterior: Posterior, totals: Totals) -> list[str]:
    """Return the chances of which only runs with an injected fault say anything."""
    if not likelihood.injected.any():
        return []
    model = likelihood.model
    natural_counts = likelihood.units.counts * ~likelihood.injected
    point = _off_the_ends(model, posterior.table[:, :1])[:, 0]
    slopes = likelihood.log_likelihood.recounted(natural_counts).at(point).gradient
    from_runs = [name for name in posterior.informed if name in likelihood.circuit.parameters and name not in totals]
    return [name for name in from_runs if abs(slopes[model.index[name]]) < 1e-9]
