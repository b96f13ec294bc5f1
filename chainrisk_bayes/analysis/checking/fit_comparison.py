"""Which of several fits predicts the same runs best, and whether those that tie agree on the answer."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.checking.leave_one_out import (
    CLEAR_ERRORS,
    CLEAR_GAIN,
    gain_over,
    is_clear,
    pointwise_loo,
    total,
)
from chainrisk_bayes.analysis.checking.options import optional_tries
from chainrisk_bayes.analysis.checking.same_runs import on_same_rows
from chainrisk_bayes.errors import listed
from chainrisk_bayes.notices import Notice, labelled, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.checks.observed import thinned
from chainrisk_bayes.study.checks.task_mixes import need_one_workload, task_mix
from chainrisk_bayes.study.earlier import refuse_earlier
from chainrisk_bayes.study.estimates import HIGH, LOW, estimates
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import counted

type _Predictions = Mapping[str, Mapping[str, np.ndarray]]  # Draws by question, and then by model.

_MATERIAL_FACTOR = 1.5
_HIGHEST_PARETO_K = 0.7
_DRAWS_FOR_TRIES = 1000


def compare_fits(fits: Mapping[str, Study], tries: int | None) -> Answer:
    for study in fits.values():
        refuse_earlier(study.history, "compare_fits")
    return compare_on_rows(fits, on_same_rows(fits), tries)


def compare_on_rows(fits: Mapping[str, Study], aligned: Mapping[str, Study], tries: int | None) -> Answer:
    """`aligned` has the same fits, as `on_same_rows` gives them."""
    tries = optional_tries(tries)
    table = _ranking(aligned)
    best = table.index[0]
    tied = list(table.index[table["verdict"] != "worse"])
    predictions = _predictions({name: fits[name] for name in table.index}, tries)
    disagreements = _disagreements(predictions, tied)
    estimated = {question: estimates(by_model, "model") for question, by_model in predictions.items()}

    notices = []
    for name, study in fits.items():
        notices += [labelled(name, alarm) for alarm in study.alarms]
    for name, unreliable in table["unreliable"].items():
        if unreliable:
            text = f"{name}: figures are unreliable for {counted(unreliable, 'unit')} with too much sway on the fit."
            notices.append(notice("approximation", text))
    notices.append(_method_note(fits[best]))
    return Answer(
        "fit_comparison",
        "How well each model predicts runs that were left out",
        table,
        _conclusion(table, tied, disagreements, is_best_sound=not fits[best].alarms),
        figures={"best": best, "as_good": tied[1:], "disagreements": disagreements},
        details={"What each model answers": pd.concat(estimated, names=["question"])},
        notices=tuple(notices),
    )


def disagree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two fits' draws of a chance differ by a factor that matters, and by more than one of them allows."""
    if _in_interval(first.mean(), second) and _in_interval(second.mean(), first):
        return False
    smaller, larger = sorted([first.mean(), second.mean()])
    return bool(larger > _MATERIAL_FACTOR * smaller or 1 - smaller > _MATERIAL_FACTOR * (1 - larger))


def _in_interval(value: float, draws: np.ndarray) -> bool:
    low, high = np.quantile(draws, (LOW, HIGH))
    return bool(low <= value <= high)


def disagreements_in_words(disagreements: Sequence[str]) -> str:
    return (
        f"Yet they disagree: {'; '.join(disagreements[:3])}. That figure rests on the choice of model and not "
        "on the data, so plan for the worse one, or measure it directly."
    )


def _ranking(fits: Mapping[str, Study]) -> pd.DataFrame:
    """Return a row for each model, the best first."""
    pointwise = {name: pointwise_loo(study) for name, study in fits.items()}
    elpd = {name: total(units["elpd"], units["count"]) for name, units in pointwise.items()}
    order = sorted(fits, key=lambda name: -elpd[name].value)
    rows = []
    for name in order:
        units = pointwise[name]
        behind = gain_over(fits[order[0]], fits[name])
        rows.append(
            {
                "elpd": elpd[name].value,
                "se": elpd[name].error,
                "parameters": units["count"] @ units["p"],
                "behind": behind.value,
                "behind_se": behind.error,
                "unreliable": int(units["count"][units["pareto_k"] > _HIGHEST_PARETO_K].sum()),
                "verdict": "worse" if is_clear(behind) else "as good",
            }
        )
    rows[0]["verdict"] = "best"
    return pd.DataFrame(rows, pd.Index(order, name="model"))


def _predictions(fits: Mapping[str, Study], tries: int | None) -> _Predictions:
    predictions: dict[str, dict[str, np.ndarray]] = {}
    for name, study in fits.items():
        for question, draws in _predicted_by(study, tries).items():
            predictions.setdefault(question, {})[name] = draws
    return predictions


def _predicted_by(study: Study, tries: int | None) -> dict[str, np.ndarray]:
    predicted = {name: top.draws for name, top in study.tops.items()}
    if tries:
        need_one_workload(study.model, "tries")
        table = thinned(study.table, _DRAWS_FOR_TRIES)
        mix = task_mix(study.model, table, tries)
        predicted[f"all of {tries} tries fail"] = mix.none_pass(tries)[-1]
        predicted[f"all of {tries} tries pass"] = mix.all_pass(tries)[-1]
    return predicted


def _disagreements(predictions: _Predictions, tied: Sequence[str]) -> list[str]:
    """Return each question on which tied models disagree, in the figures of the best pair that does."""
    words = {}
    for first, second in reversed(list(combinations(tied, 2))):  # A better pair overwrites a worse.
        for question, draws in predictions.items():
            if first in draws and second in draws and disagree(draws[first], draws[second]):
                words[question] = (
                    f"{question} is {draws[first].mean():.3g} by {first}, but {draws[second].mean():.3g} by {second}"
                )
    return list(words.values())


def _conclusion(
    table: pd.DataFrame, tied: Sequence[str], disagreements: Sequence[str], *, is_best_sound: bool
) -> Conclusion:
    if len(table) == 1:
        return Conclusion(f"There is no other model to set against {tied[0]}.")
    second = table.iloc[1]
    lead = (
        f"On runs that were left out, {tied[0]} is ahead of {second.name} by {second['behind']:.1f} in log score, with "
        f"a standard error of {second['behind_se']:.1f}."
    )
    if len(tied) == 1:
        doubt = "The best of these may still be wrong, which check_fit() tests."
        return Conclusion(f"Use {tied[0]}: it predicts the runs best.", lead, doubt, heeds_alarms=is_best_sound)
    answer = f"The ledger cannot choose between {listed(map(repr, tied))}."
    if disagreements:
        return Conclusion(answer, lead, disagreements_in_words(disagreements))
    return Conclusion(answer, lead, step="Use the simplest, since their intervals overlap on what was asked.")


def _method_note(study: Study) -> Notice:
    has_cases = any((runs.cases >= 0).any() for runs in study.run_ledgers)
    unit = "task, with all its trials," if has_cases else "run"
    return notice(
        "method",
        f"elpd is the log-chance of each {unit} under a fit to all the others, summed, by ArviZ's Pareto-smoothed "
        f"importance sampling. A model is worse if it is behind the best by over {CLEAR_ERRORS:g} standard errors and "
        f"over {CLEAR_GAIN:g}.",
    )
