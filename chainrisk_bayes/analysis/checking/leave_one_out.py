"""Which of several fits predicts the same runs best, and whether those that tie agree on the answer."""

import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.checking.options import checked_tries
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.base import kept_with_study
from chainrisk_bayes.study.checks.observed import run_ledgers, thinned
from chainrisk_bayes.study.checks.tasks import task_grid, task_mix
from chainrisk_bayes.study.estimates import HIGH, LOW, estimates
from chainrisk_bayes.study.study import Study

MOST_UNITS = 100_000
_MOST_VALUES = 40_000_000
_CLEAR_ERRORS, _CLEAR_GAIN = 2.0, 4.0  # Under the second, a difference's standard error is not to be trusted.
_DISAGREEMENT = 1.5
_HEAVY_TAIL = 0.7


@kept_with_study
def left_out(study: Study) -> pd.DataFrame:
    """Return a row for each distinct run outside a case, with its `count`, and then one for each case."""
    likelihood = Likelihood(study.model, run_ledgers(study.evidence))
    if (units := len(likelihood.units.counts)) > MOST_UNITS:
        raise LimitError(f"Leave-one-out takes up to {MOST_UNITS:,} distinct runs or cases, not {units:,}.")
    table = thinned(study.posterior.table, _MOST_VALUES // units)
    likelihood.refine(thinned(table, 24))
    efficiency = min(study.posterior.effective_draws.values(), default=math.inf) / table.shape[1]
    found = psis_loo(likelihood.pointwise(table), min(1.0, efficiency))
    alone = likelihood.cases < 0
    firsts = np.unique(likelihood.cases[~alone], return_index=True)[1]
    of_cases = likelihood.unit_of[~alone][firsts]
    counts = np.concatenate([likelihood.counts[alone], np.ones(len(of_cases))])
    return found.iloc[np.concatenate([likelihood.unit_of[alone], of_cases])].assign(count=counts)


def psis_loo(logs: np.ndarray, efficiency: float) -> pd.DataFrame:
    """Return ArviZ's pointwise figures for each unit (rows) of log-chances. One of many equal runs is left out."""
    from arviz_stats.base import array_stats

    found = np.column_stack([logs[:, 0], np.zeros((len(logs), 2))])
    if (varies := np.ptp(logs, axis=1) > 1e-9).any():  # A unit that no uncertain parameter touches is predicted as is.
        if logs.shape[1] < 100:
            raise ChainRiskError(f"Leave-one-out needs a fit of 100 draws or more, not {logs.shape[1]}.")
        with warnings.catch_warnings(action="ignore"):
            found[varies] = np.column_stack(array_stats.loo(logs[varies][:, None], r_eff=efficiency))
    return pd.DataFrame(found, columns=["elpd", "pareto_k", "p"])


def total(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return the sum of values that each stand for `counts` units, and its standard error."""
    return float(counts @ values), math.sqrt(counts @ (values - np.average(values, weights=counts)) ** 2)


def is_clear(gain: float, error: float) -> bool:
    return gain > max(_CLEAR_ERRORS * error, _CLEAR_GAIN)


def gain_over(fit: Study, other: Study) -> tuple[float, float]:
    gaps = left_out(fit)["elpd"].to_numpy() - left_out(other)["elpd"].to_numpy()
    return total(gaps, left_out(fit)["count"].to_numpy())


def disagree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two fits' draws of a chance differ by a factor that matters, and by more than one of them allows."""
    means = first.mean(), second.mean()
    ends = np.quantile(second, (LOW, HIGH)), np.quantile(first, (LOW, HIGH))
    outside = any(not low <= mean <= high for mean, (low, high) in zip(means, ends, strict=True))
    return outside and any(max(side) > _DISAGREEMENT * min(side) for side in (means, (1 - means[0], 1 - means[1])))


def _same_runs(fits: Mapping[str, Study]) -> None:
    (first, reference), *others = fits.items()
    for name, fit in fits.items():
        if not run_ledgers(fit.evidence):
            raise ChainRiskError(f"{name} was fitted to no run ledger, so it has no runs to leave out.")
    for name, fit in others:
        read = [{column for runs in run_ledgers(each.evidence) for column in runs.columns} for each in (reference, fit)]
        if apart := sorted(read[0] ^ read[1]):
            raise ChainRiskError(
                f"{first} and {name} cannot be compared, since only one of them predicts {listed(apart)}. Give both "
                "models the same conditions, shocks and nodes to read: a condition that nothing is `by` will do."
            )
        marks = [[(runs.digest, runs.blank) for runs in run_ledgers(each.evidence)] for each in (reference, fit)]
        if marks[0] != marks[1]:
            raise ChainRiskError(
                f"{first} and {name} were not fitted to the same runs. Give both the same ledgers in the same order, "
                "read in the same way, and write their conditions' levels in the same order."
            )


def _questions(fit: Study, tries: int | None) -> dict[str, np.ndarray]:
    questions = {name: top.draws for name, top in fit.tops.items()}
    if tries:
        table = thinned(fit.posterior.table, 1000)
        mix = task_mix(fit.model, table, task_grid(fit.model, table, tries))
        questions[f"all of {tries} tries fail"] = mix.none_pass(tries)[-1]
        questions[f"all of {tries} tries pass"] = mix.all_pass(tries)[-1]
    return questions


def compare_fits(fits: Mapping[str, Study], tries: int | None) -> Answer:
    _same_runs(fits)
    tries = None if tries is None else checked_tries(tries, 1)
    alarms = [alarm.under(name) for name, fit in fits.items() for alarm in fit.alarms]
    scores = {name: total(*left_out(fit)[["elpd", "count"]].to_numpy().T) for name, fit in fits.items()}
    order = sorted(fits, key=lambda name: -scores[name][0])
    best, rows, notes = order[0], [], []
    for name in order:
        units, (behind, error) = left_out(fits[name]), gain_over(fits[best], fits[name])
        shaky = int(units["count"][units["pareto_k"] > _HEAVY_TAIL].sum())
        word = "best" if name == best else "worse" if is_clear(behind, error) else "as good"
        rows.append((*scores[name], units["count"] @ units["p"], behind, error, shaky, word))
        if shaky:
            notes.append(f"{name}: {shaky:,} unit(s) sway the fit so much that their figures are unreliable.")
    columns = ["elpd", "se", "parameters", "behind", "behind_se", "unreliable", "verdict"]
    table = pd.DataFrame(rows, pd.Index(order, name="model"), columns)
    tied = [name for name in order if table.loc[name, "verdict"] != "worse"]
    asked = {name: _questions(fits[name], tries) for name in order}
    questions = dict.fromkeys(question for found in asked.values() for question in found)
    answers = pd.concat(
        {q: estimates({name: asked[name][q] for name in order if q in asked[name]}, "model") for q in questions},
        names=["question"],
    )
    splits = {
        question: f"{question} is {asked[a][question].mean():.3g} by {a}, but {asked[b][question].mean():.3g} by {b}"
        for a, b in reversed(list(combinations(tied, 2)))
        for question in questions
        if question in asked[a] and question in asked[b] and disagree(asked[a][question], asked[b][question])
    }
    if len(tied) == 1:
        behind, error = table.iloc[1][["behind", "behind_se"]]
        advice = (
            f"Use {best}: it predicts runs that were left out better than {order[1]}, by {behind:.1f} with a standard "
            f"error of {error:.1f}. The best of these may still be wrong, so see its check_fit()."
        )
    elif splits:
        advice = f"The ledger cannot choose between {listed(map(repr, tied))}. {split_words(list(splits.values()))}"
    else:
        advice = f"The ledger cannot choose between {listed(map(repr, tied))}, and their intervals overlap on what was "
        advice += "asked. Use the simplest."
    has_cases = any((runs.cases >= 0).any() for runs in run_ledgers(fits[best].evidence))
    notes.append(
        f"elpd is the log-chance of each {'task, with all its trials,' if has_cases else 'run'} under a fit to all the "
        "others, summed, by ArviZ's Pareto-smoothed importance sampling. A model is worse if it is behind the best by "
        f"over {_CLEAR_ERRORS:g} standard errors and over {_CLEAR_GAIN:g}."
    )
    return Answer(
        "fit_comparison",
        "How well each model predicts runs that were left out",
        table,
        advice,
        {"best": best, "as_good": tied[1:], "disagreements": list(splits.values())},
        {"What each model answers": answers},
        (*alarms, *methods(notes)),
    )


def split_words(splits: Sequence[str]) -> str:
    return (
        f"Yet they disagree: {'; '.join(splits[:3])}. That figure rests on the choice of model and not "
        "on the data, so plan for the worse one, or measure it directly."
    )
