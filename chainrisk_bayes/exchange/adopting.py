"""Makes a study of draws that another sampler made.

The ledgers are also fitted alone. That fit says what the ledgers measure and refute, and the draws are held to it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from chainrisk_bayes.arguments import DRAWS, checked_draws
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.exact.circuits import compiled, needed_for
from chainrisk_bayes.exchange.dimensions import free_name
from chainrisk_bayes.exchange.draws import Draws, group_of, posterior_of, read_draws
from chainrisk_bayes.exchange.patterns import patterns_of
from chainrisk_bayes.exchange.tallies import tallies_of
from chainrisk_bayes.inference.convergence import MOST_DIVERGING, Mixing
from chainrisk_bayes.inference.fitting import sorted_evidence
from chainrisk_bayes.inference.identification import unlearnt_notices
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.materiality import differ_materially
from chainrisk_bayes.inference.measured import is_narrowed
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.inference.prior_conflict import contradicted
from chainrisk_bayes.inference.priors import Totals, draw_parameters
from chainrisk_bayes.inference.sampling import modes_of
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.names import array_name
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.fitting import fit_study
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import verdict

if TYPE_CHECKING:
    import xarray as xr

_MOST_OTHER_R_HAT = 1.05  # The user's own variables may be many, and no figure here is theirs.
_MOST_RANK_SHIFT = 0.1  # Four standard errors of a median's rank, at the fewest effective draws that settle.
_LEAST_TAIL = 0.001
_TOP_TOLERANCE = 0.02  # Grids and samples of scenarios differ between the PyMC model and a study.


def from_draws(model: Model, idata: "xr.DataTree", evidence: Sequence[Evidence], seed: int) -> Study:
    """Return the study of draws from a model that the user may have changed, or given more evidence."""
    posterior_of(idata)  # Refuses at once what a fit would not mend.
    alone = fit_study(model, evidence, DRAWS, seed, progress=False)
    model = alone.model
    totals, likelihood = sorted_evidence(model, evidence)
    _check_observed(model, evidence, totals, likelihood, group_of(idata, "observed_data"))
    draws = read_draws(model, idata)
    checked_draws(draws.table.shape[1], len(model.parameters))
    with needed_for("Checking draws made elsewhere"):
        chances = compiled(model).evaluate(draws.table)
    _check_top_events(draws, chances.tops, chances.errors)
    posterior = with_draws(alone, draws, chances.tops, modes_of(model.parameters, totals, likelihood).rivals)

    ours = figures_of(model, alone.table, alone.chances.tops)
    theirs = figures_of(model, draws.table, chances.tops)
    moved = [name for name in shifted(ours, theirs) if name in model.parameters]
    priors = figures_of(model, draw_parameters(model.parameters, DRAWS, seed), {})
    widened = [name for name in moved if name in posterior.informed and not is_narrowed(priors[name], theirs[name])]
    posterior = replace(
        posterior,
        informed={name: model.parameters[name].source for name in moved} | posterior.informed,
        unmeasured=list(dict.fromkeys([*posterior.unmeasured, *widened])),
        drawn_elsewhere=True,
    )
    notices = [found for found in posterior.notices if found.code not in ("not_informed", "not_identified")]
    notices.append(_provenance(moved, bool(evidence)))
    if evidence:
        notices += unlearnt_notices(model, posterior, evidence)
    if moved and _is_ours(group_of(idata, "posterior")):
        notices.append(_of_another_fit(moved))
    else:
        notices += _conflicts(alone, ours, theirs, moved, draws.table)
    return Study(model, replace(posterior, notices=notices), evidence)


def with_draws(alone: Study, draws: Draws, tops: Mapping[str, np.ndarray], peaks: int) -> Posterior:
    """Return the record of a fit with other draws in place of its own, and with how well those settled."""
    figures = figures_of(alone.model, draws.table, tops)
    sampled = [name for name in figures if name in alone.parameters]
    mixing = Mixing.of(figures, draws.chains)
    alarms = mixing.notices("Sample more draws, and tune for longer if R-hat stays high.")
    unsettled = mixing.poor()
    stuck = [name for name in sampled if name not in mixing.r_hat]
    if sampled and (doubts := list(_doubts_on_all(draws, stuck, peaks))):
        alarms += [notice("not_settled", text) for text in doubts]
        unsettled = list(figures)
    return replace(
        alone.posterior,
        table=draws.table,
        chains=draws.chains,
        sampled=sampled,
        sampler={"chains": draws.chains, "divergences": int(draws.diverged.sum())},
        diverged=np.flatnonzero(draws.diverged).tolist(),
        energy=draws.energy.tolist(),
        r_hat=mixing.r_hat,
        effective_draws=mixing.effective,
        unsettled=unsettled,
        notices=[*alarms, *(found for found in alone.posterior.notices if found.code != "not_settled")],
    )


def figures_of(model: Model, table: np.ndarray, tops: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the draws of the uncertain parameters and of the top events."""
    rows = zip(model.parameters.items(), table, strict=True)
    return {name: row for (name, parameter), row in rows if parameter.uncertain} | dict(tops)


def shifted(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> list[str]:
    """Return the names whose two samples differ by more than the noise of settled chains."""
    levels = np.linspace(0.1, 0.9, 9)

    def is_shifted(name: str) -> bool:
        lowest, highest = np.quantile(ours[name], np.clip([levels - _MOST_RANK_SHIFT, levels + _MOST_RANK_SHIFT], 0, 1))
        deciles = np.quantile(theirs[name], levels)
        rounding = 1e-9 * np.abs(deciles)
        return bool(((deciles < lowest - rounding) | (deciles > highest + rounding)).any())

    return list(filter(is_shifted, ours))


def _doubts_on_all(draws: Draws, stuck: Sequence[str], peaks: int) -> Iterator[str]:
    if peaks > 1:
        yield (
            f"With the ledgers alone the posterior has {peaks} peaks that hold mass. Chains seldom pass between peaks, "
            "and only a default fit samples them in proportion. If added evidence leaves just one, waive this alarm."
        )
    if stuck:
        yield f"Every draw of {listed(stuck, 8)} is the same, although it is uncertain: the chains never moved."
    if draws.chains < 2:
        yield "One chain cannot show that the sampler converged. Sample two or more."
    if draws.diverged.mean() > MOST_DIVERGING:
        yield (
            f"The sampler diverged before {draws.diverged.mean():.1%} of its draws, so intervals may be too narrow. "
            "Raise its `target_accept`, or give firmer priors."
        )
    r_hat = Mixing.of(draws.others, draws.chains).r_hat
    apart = [name for name, value in r_hat.items() if not value <= _MOST_OTHER_R_HAT]
    if apart:
        yield f"The chains disagree on {listed(apart, 8)} (R-hat over {_MOST_OTHER_R_HAT}), so they have not converged."


def _check_observed(
    model: Model, evidence: Sequence[Evidence], totals: Totals, likelihood: Likelihood | None, observed: "xr.Dataset"
) -> None:
    """A ledger that was left out here would raise none of its alarms, and one left out there would pass for fitted."""
    tallies = tallies_of(model, evidence, totals)
    expected = {tally.name: dict(zip(tally.labels, tally.events, strict=True)) for tally in tallies}
    if likelihood and likelihood.ledgers:
        patterns = patterns_of(likelihood)
        expected[free_name(model, "runs")] = dict(zip(patterns.cell_labels, patterns.cell_counts, strict=True))
    dims = (free_name(model, "pattern"), free_name(model, "counted"))
    held = {
        str(name): values
        for name, values in observed.data_vars.items()
        if any(dim in dims or str(dim).startswith("counted in ") for dim in values.dims)
    }
    differing = [name for name, values in held.items() if not _has_counts(values, expected.get(name, {}))]
    if held and not _is_ours(observed):
        differing += [name for name in expected if name not in observed]
    if differing:
        raise ChainRiskError(
            f"from_draws: the draws were fitted to other {listed(differing)} than these ledgers hold. Give the ledgers "
            "that to_pymc had, so that the result can be checked against them."
        )


def _has_counts(observed: "xr.DataArray", expected: Mapping[str, int]) -> bool:
    labels = observed[observed.dims[0]].to_numpy().tolist()
    counts = observed.to_numpy().tolist()
    if sorted(labels) == sorted(expected):
        return counts == [expected[label] for label in labels]
    return sorted(counts) == sorted(expected.values())  # Labels go by the order of ledgers and columns.


def _is_ours(group: "xr.Dataset") -> bool:
    """Whether it is of a result's `idata` or `to_arviz`, and so of no model that the user extended."""
    return group.attrs.get("inference_library") == "chainrisk_bayes"


def _of_another_fit(moved: Sequence[str]) -> Notice:
    text = (
        f"These draws are a result's own, but a fit of this pipeline to the ledgers given here differs on "
        f"{listed(moved, 8)}. They are of other ledgers or priors: give that fit's ledgers, or fit again."
    )
    return notice("draws_contradicted", text)


def _check_top_events(draws: Draws, tops: Mapping[str, np.ndarray], errors: Mapping[str, float]) -> None:
    for name, ours in tops.items():
        theirs = draws.others.get(array_name(name), ours)
        if np.abs(theirs - ours).mean() > (_TOP_TOLERANCE + 3 * errors.get(name, 0)) * ours.mean() + 1e-300:
            raise ChainRiskError(
                f"from_draws: {name} is {theirs.mean():.3g} in the draws, but on their parameters this pipeline gives "
                f"{ours.mean():.3g}. They are of another pipeline or workload, or that variable means something else."
            )


def _provenance(moved: Sequence[str], has_ledgers: bool) -> Notice:
    text = "The draws were made elsewhere, by a model that this result does not hold."
    if moved:
        text += (
            f" It moved {listed(moved, 8)} away from {'a fit of the ledgers alone' if has_ledgers else 'the priors'}. "
            "Nothing here can check what was added, so `source` and `trials` count ledgers only."
        )
    return notice("drawn_elsewhere", text, moved)


def _conflicts(
    alone: Study,
    ours: Mapping[str, np.ndarray],
    theirs: Mapping[str, np.ndarray],
    moved: Sequence[str],
    table: np.ndarray,
) -> list[Notice]:
    """Return the alarms for draws that lie where the ledgers, or else the priors, leave almost no chance."""
    informed = alone.posterior.informed
    spoken_of = [name for name in ours if name in informed]
    spoken_of += [top for top in alone.chances.tops if not informed.keys().isdisjoint(alone.rests_on(top))]
    # No difference is too slight to matter if it wins a target.
    wins_a_target = any(
        verdict(theirs[name], top.target) == "met" != alone.verdict(name, top.target)
        for name, top in alone.model.top_events.items()
        if name in theirs and top.target is not None
    )
    claims = []
    for name in spoken_of:
        own, other = float(np.median(ours[name])), float(np.median(theirs[name]))
        tail = min((ours[name] <= other).mean(), (ours[name] >= other).mean())
        is_chance = name not in alone.parameters or alone.parameters[name].role in ("chance", "share")
        if tail < _LEAST_TAIL and (wins_a_target or not is_chance or differ_materially(own, other)):
            claims.append(f"{name} is near {other:.3g} in the draws, and {own:.3g} by the ledgers alone")
    if not claims:
        return contradicted(alone.parameters, table, [name for name in moved if name not in informed], {})
    text = (
        f"The draws and the ledgers disagree: {'; '.join(claims[:3])}. Either what was added to the model contradicts "
        "the ledgers, or the model lacked them, or its chains sat on a false peak."
    )
    return [notice("draws_contradicted", text)]
