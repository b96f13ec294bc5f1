"""From ledgers to a posterior: direct draws where they are exact, and NUTS for the rest."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import listed
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.inference import identification
from chainrisk_bayes.inference.conjugacy import plain_counts, still_plain
from chainrisk_bayes.inference.convergence import MOST_DIVERGING
from chainrisk_bayes.inference.likelihood import GRID_TOLERANCE, Likelihood
from chainrisk_bayes.inference.nuts import CHAINS
from chainrisk_bayes.inference.posterior import Posterior, chains_for
from chainrisk_bayes.inference.priors import Totals, draw_parameters, share_groups
from chainrisk_bayes.inference.refutation import check_fixed_numbers
from chainrisk_bayes.inference.sampling import Derived, Sample, Sampler
from chainrisk_bayes.ledger.evidence import EMPTY, Counts, Evidence, Runs
from chainrisk_bayes.model.chances import LogNormal, Parameter, Pooled
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import notice


def added(*totals: Totals) -> dict[str, tuple[int, int]]:
    found: dict[str, tuple[int, int]] = {}
    for name, (events, trials) in (entry for part in totals for entry in part.items()):
        before = found.get(name, (0, 0))
        found[name] = before[0] + events, before[1] + trials
    return found


def sorted_evidence(model: Model, evidence: Sequence[Evidence]) -> tuple[Totals, Likelihood | None]:
    """Return the counts ledgers added up, and the likelihood of the run ledgers, after checking those."""
    runs = [ledger for ledger in evidence if isinstance(ledger, Runs) and ledger.columns and len(ledger.counts)]
    totals = added(*(ledger.totals for ledger in evidence if isinstance(ledger, Counts)))
    return totals, Likelihood(model, runs) if runs else None


def needing_nuts(parameters: Mapping[str, Parameter], totals: Totals, entangled: Collection[str] = ()) -> list[str]:
    counted = {name for name, (_, trials) in totals.items() if trials}
    names = {*entangled, *(name for name in counted if isinstance(parameters[name].prior, LogNormal | Pooled))}
    for name in list(names):
        if isinstance(prior := parameters[name].prior, Pooled):
            names |= {prior.centre, prior.spread}
    for group in share_groups(parameters).values():
        if not names.isdisjoint(group):
            names |= group.keys()
    return [name for name, parameter in parameters.items() if name in names and parameter.uncertain]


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
    trials = {name: float(count) for name, (_, count) in totals.items() if count}
    sampled = needing_nuts(parameters, totals, entangled)
    if not sampled:
        table = draw_parameters(parameters, draws, seed, totals)
        notices = identification.contradicted(parameters, table, trials, totals)
        return Posterior(table, chains_for(draws), seed, dict.fromkeys(trials, "measured"), trials, notices=notices)

    sampler = Sampler(parameters, sampled, totals, likelihood if entangled else None)
    with small_matrices():
        found = sampler.sample(draws, seed, derived, progress)
    prior = dict(zip(parameters, draw_parameters(parameters, 4000, seed), strict=True))
    informed = set(trials)
    for name, row in zip(parameters, found.table, strict=True):
        moved = name in sampled or isinstance(parameters[name].prior, Pooled)
        if moved and not identification.unmoved(prior[name], row):
            if name in entangled and parameters[name].role in ("chance", "share"):
                trials[name] = float(round(identification.worth_in_trials(prior[name], row)))
            # Reshaped is not measured: that takes a trial's worth of narrowing, or a real shift.
            if trials.get(name, 1) or abs(row.mean() - prior[name].mean()) > prior[name].std() / 2:
                informed.add(name)
    posterior = _from_sample(found, draws, seed)
    sources = {name: "measured" for name in parameters if name in informed}
    notices = identification.contradicted(parameters, found.table, informed, totals)
    return replace(posterior, sampled=sampled, informed=sources, trials=trials, notices=[*posterior.notices, *notices])


def _from_sample(sample: Sample, draws: int, seed: int) -> Posterior:
    chain_length = sample.table.shape[1] // CHAINS
    within = np.linspace(0, chain_length - 1, -(-draws // CHAINS)).astype(int)
    kept = (np.arange(CHAINS)[:, None] * chain_length + within).ravel()[:draws]
    alarms = sample.mixing.notices()
    if sample.diverged.mean() > MOST_DIVERGING:
        text = f"The sampler diverged before {sample.diverged.mean():.1%} of its draws, so intervals may be too narrow."
        alarms.append(notice("not_settled", text))
    if alarms:
        remedy = "Trying harder did not help. Record more of each run, or give firmer priors."
        alarms[-1] = replace(alarms[-1], text=f"{alarms[-1].text} {remedy}")
    effort = sample.effort
    return Posterior(
        np.ascontiguousarray(sample.table[:, kept]),
        chains_for(draws),
        seed,
        sampler={
            "chains": CHAINS,
            **vars(effort),
            "divergences": int(sample.diverged.sum()),
            "grid_error": sample.grid_error,
        },
        diverged=np.flatnonzero(sample.diverged[kept]).tolist(),
        r_hat=sample.mixing.r_hat,
        effective_draws=sample.mixing.effective,
        unsettled=sample.mixing.poor(),
        confounded=sample.confounded,
        notices=alarms,
    )


def fit(model: Model, evidence: Sequence[Evidence], draws: int, seed: int, progress: bool | None = None) -> Posterior:
    return _explained(model, fit_likelihood(model, *sorted_evidence(model, evidence), draws, seed, progress), evidence)


def fit_likelihood(
    model: Model, totals: Totals, likelihood: Likelihood | None, draws: int, seed: int, progress: bool | None = None
) -> Posterior:
    def top_events(table: np.ndarray) -> dict[str, np.ndarray]:
        return compiled(model).evaluate(table).tops

    if likelihood is None:
        return fit_counts(model.parameters, totals, draws, seed, top_events, progress)
    plain = plain_counts(likelihood)
    while True:
        entangled = [name for name, parameter in model.parameters.items() if parameter.uncertain and name not in plain]
        if entangled:  # NUTS then has the whole likelihood, which would count the plain part of its parameters twice.
            entangled = needing_nuts(model.parameters, added(totals, plain), entangled)
            plain = {name: counts for name, counts in plain.items() if name not in entangled}
        posterior = fit_counts(
            model.parameters, added(totals, plain), draws, seed, top_events, progress, likelihood, entangled
        )
        confirmed = still_plain(likelihood, plain, _inside(model, posterior.table[:, :: max(1, draws // 4)]))
        if confirmed == plain:
            break
        plain = confirmed

    table = posterior.table
    centre = _inside(model, np.where(np.ptp(table, axis=1) > 0, table.mean(axis=1), table[:, 0])[:, None])[:, 0]
    grid_error = posterior.sampler.get("grid_error") or likelihood.refine(centre[:, None])
    refutation = check_fixed_numbers(likelihood, totals, centre)
    notices = [*posterior.notices, *refutation.notices, *likelihood.notices]
    if likelihood.latents:
        text = (
            f"The likelihood integrates {listed(likelihood.latents)} on a grid of step {likelihood.grid.step:.3g}; "
            f"a finer or wider one changes its logarithm by at most {grid_error:.1g}."
        )
        code = "approximation_too_rough" if grid_error > 10 * GRID_TOLERANCE else "numerical_error"
        notices.append(notice(code, text))
    return replace(
        posterior,
        informed=posterior.informed | dict.fromkeys(_known_by_injection(likelihood, posterior, totals), "injected"),
        refuted=list(refutation.refuted),
        notices=notices,
    )


def _inside(model: Model, table: np.ndarray) -> np.ndarray:
    """Keep uncertain chances off 0 and 1, onto which a draw can round."""
    bounded = [[p.uncertain and p.role == "chance"] for p in model.parameters.values()]
    return np.where(np.reshape(bounded, (-1, 1)), np.clip(table, 1e-100, 1 - 1e-9), table)


def _known_by_injection(likelihood: Likelihood, posterior: Posterior, totals: Totals) -> Iterable[str]:
    """Yield the chances of which only runs with an injected fault say anything."""
    if "injected" not in likelihood.columns:
        return
    counts = likelihood.units.counts.copy()
    counts[likelihood.unit_of[likelihood.cells[:, list(likelihood.columns).index("injected")] != EMPTY]] = 0
    _, slopes, _ = likelihood.log_likelihood.recounted(counts).at(
        _inside(likelihood.model, posterior.table[:, :1])[:, 0]
    )
    for name in posterior.informed:
        if (
            name in likelihood.circuit.parameters
            and name not in totals
            and abs(slopes[likelihood.model.index[name]]) < 1e-9
        ):
            yield name


def _explained(model: Model, posterior: Posterior, evidence: Sequence[Evidence]) -> Posterior:
    """Add what a user has to know about the evidence, in words that need no Bayesian training."""
    if not evidence:
        return posterior
    warnings = [found for ledger in evidence for found in ledger.notices]
    for group in posterior.confounded:
        text = (
            f"The ledger cannot tell {listed(group, 20)} apart: it fixes only a combination of them, so each one's "
            "figure and its contribution rest on the priors. To separate them: "
            f"{identification.remedies(model, group)}."
        )
        warnings.append(notice("not_identified", text, group))
    confounded = {name for group in posterior.confounded for name in group}
    idle = [
        n for n, p in model.parameters.items() if p.uncertain and n not in posterior.informed and n not in confounded
    ]
    if idle:
        guesses = [name for name in idle if model.parameters[name].source != "measured"] or idle
        text = (
            f"The ledger left {listed(idle, 20)} at {'their priors' if len(idle) > 1 else 'its prior'}. To learn "
            f"more: {identification.remedies(model, guesses)}."
        )
        warnings.append(notice("not_informed", text, idle))
    return replace(posterior, notices=[*posterior.notices, *warnings])
