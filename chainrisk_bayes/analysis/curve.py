"""A top event as one covariate changes, within the ledgers' range and beyond it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.judging import exceeds
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed, suggest
from chainrisk_bayes.model import options
from chainrisk_bayes.model.checker import plain
from chainrisk_bayes.model.copies import width_problem
from chainrisk_bayes.model.covariates import Covariate
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.model.workloads import not_on_log_scale
from chainrisk_bayes.notices import Notice, gravest_first, notice, texts
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.approximations import approximation_code
from chainrisk_bayes.study.estimates import estimates
from chainrisk_bayes.study.extrapolation import trend_in_words
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import joined, percent, with_interval

MOST_VALUES = 1000
_USUAL_VALUES = 15
_ERRORS = {"monte_carlo_error": "Monte Carlo error", "relative_error": "relative error"}


def curve(study: Study, name: str, written: object, top: str) -> Answer:
    """Return the top event's chance with the covariate at each value, and any others over their workload."""
    covariate = _free_covariate(study.model, name)
    ends = study.posterior.ranges.get(name)
    values = _usual_values(study.model, covariate, ends) if written is None else read_values(covariate, written)
    for value in values:
        if problem := width_problem(study.model, name, value):
            raise ChainRiskError(f"values: {value:g} {problem}")
    draws = {}
    errors: dict[str, tuple[float, str]] = {}  # The worst of each kind, with its code.
    for row, value in enumerate(values):
        held = _held(study, name, value)
        chance = held.chance(top)
        draws[str(row)] = chance.draws
        for kind, error in chance.errors.items():
            errors[kind] = max(errors.get(kind, (0.0, "")), (error, _code_of(held, kind, error)))
    table = estimates(draws).set_axis(pd.Index(values, name=name))
    if ends:
        table["extrapolated"] = (table.index < ends[0]) | (table.index > ends[1])
    target = study.model.top_events[top].target
    beyond = list(_extrapolation(study, name, table))
    notices = [*beyond, *_method(study.model, name)]
    for kind, (error, code) in errors.items():
        notices.append(notice(code, f"The curve's {_ERRORS[kind]} is at most {error:.1g}.", [top]))
    return Answer(
        kind="curve",
        title=f"{top} by {name}",
        table=table,
        conclusion=curve_conclusion(table, top, name, target, joined(*texts(beyond))),
        figures={"top": top, "covariate": name, "target": target, "ledger_range": ends},
        notices=gravest_first(notices),
        data={"log": covariate.is_log},
    )


def _free_covariate(model: Model, name: object) -> Covariate:
    if not isinstance(name, str) or name not in model.covariates:
        known = [*model.covariates, *(f"{agent}.calls" for agent in model.agents)]
        hint = suggest(name, known) if known else "Declare it under `covariates`, with a slope."
        if name in [f"{agent}.steps" for agent in model.agents]:
            hint = f'For another limit, compare this result with set_parameter("{name}", n).'
        raise ChainRiskError(f"curve: the model has no covariate {name!r}. {hint}")
    if name not in model.free_covariates:
        raise ChainRiskError(f"curve: no chance follows {name!r} from run to run. It needs a slope that no `at` fixes.")
    return model.covariates[name]


def read_values(covariate: Covariate, written: object) -> list[float]:
    values = list(dict.fromkeys(options.number(plain(value), "values") for value in names_in(written)))
    if not values:
        raise ChainRiskError("values: give at least one value, or leave it out.")
    if len(values) > MOST_VALUES:
        raise LimitError(f"A curve may have {MOST_VALUES:,} values; this one has {len(values):,}.")
    if covariate.is_log and min(values) <= 0:
        raise ChainRiskError(f"values: {min(values):g} {not_on_log_scale(covariate)}")
    return values


def _usual_values(model: Model, covariate: Covariate, ends: Sequence[float] | None) -> list[float]:
    """Return values over the workload and the ledgers, evenly spaced in x and rounded but for the two ends."""
    known = [*model.mix.column(covariate.name).tolist(), *(ends or ())]
    least = min(known)
    greatest = max(known)
    first, last = covariate.x([least, greatest]).tolist()
    between = covariate.values_at(np.linspace(first, last, _USUAL_VALUES))[1:-1]
    if covariate.name in model.width_covariates:
        between = np.rint(between)
    rounded = (float(f"{value:.3g}") for value in between)
    return sorted({least, greatest, *(value for value in rounded if least < value < greatest)})


def _held(study: Study, name: str, value: float) -> Study:
    held = Study(replace(study.model, stated_mix=study.model.mix.held(name, value)), study.posterior)
    held.latencies = study.latencies
    return held


def _code_of(study: Study, kind: str, error: float) -> str:
    return "simulated" if kind == "monte_carlo_error" else approximation_code(study.chances.summation, error)


def _extrapolation(study: Study, name: str, table: pd.DataFrame) -> Iterator[Notice]:
    if name not in study.posterior.ranges:
        if study.ledger_names:
            text = f"No fitted run has both its {name} and a result, so the curve's shape rests on the slopes' priors."
            yield notice("extrapolated", text, [name])
    elif table["extrapolated"].any():
        least, greatest = study.posterior.ranges[name]
        beyond = listed(map(_shown, table.index[table["extrapolated"]]), 6)
        text = (
            f"In the ledgers {name} runs from {_shown(least)} to {_shown(greatest)}. The figures at {beyond} rest on "
            f"{trend_in_words(study.model, name)}, and their intervals do not cover a change. Measure there."
        )
        yield notice("extrapolated", text, [name])


def _method(model: Model, name: str) -> Iterator[Notice]:
    if others := [other for other in model.free_covariates if other != name]:
        yield notice("method", f"Only {name} changes: each value has the whole workload of {listed(others)}.", others)


def _shown(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:,.4g}"


def curve_conclusion(
    table: pd.DataFrame, top: str, name: str, target: float | None, doubt: str, quoted: Sequence[float] = ()
) -> Conclusion:
    """The chance is quoted at the least and the greatest value, of those in `quoted` if there are any."""
    table = table.sort_index()
    means = table["mean"]
    values = quoted or table.index.tolist()
    ends = table[~table.index.duplicated()].loc[sorted({min(values), max(values)})]
    chances = [
        f"{with_interval(mean, low, high)} where {name} is {_shown(value)}"
        for value, mean, low, high in zip(ends.index, ends["mean"], ends["low"], ends["high"], strict=True)
    ]
    against = "" if target is None else _against_target(means, target)
    if len(chances) == 1:
        return Conclusion(f"{top} is {chances[0]}.", against, doubt)
    figure = joined(f"It is {', and '.join(chances)}.", against)
    return Conclusion(f"{top} {_trend(means)} as {name} grows.", figure, doubt)


def _trend(means: pd.Series) -> str:
    steps = list(itertools.pairwise(means))
    rises = any(exceeds(after, before) for before, after in steps)
    falls = any(exceeds(before, after) for before, after in steps)
    if rises and falls:
        return "both rises and falls"
    if rises or falls:
        return "rises" if rises else "falls"
    return "stays the same"


def _against_target(means: pd.Series, target: float) -> str:
    is_over = {value: exceeds(mean, target) for value, mean in zip(means.index, means, strict=True)}
    crossings = [(one, other) for one, other in itertools.pairwise(is_over) if is_over[one] != is_over[other]]
    if crossings:
        between = listed((f"between {_shown(one)} and {_shown(other)}" for one, other in crossings), 4)
        return f"Its mean crosses the target of {percent(target)} {between}."
    return f"Its mean is {'over' if any(is_over.values()) else 'within'} the target of {percent(target)} throughout."
