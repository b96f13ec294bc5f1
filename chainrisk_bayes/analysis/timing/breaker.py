"""Sizing a circuit breaker: how often it trips for nothing, and what harm is done before it trips for cause."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.timing.trip_rule import Rule, Traffic, smallest_quiet_rule
from chainrisk_bayes.arguments import is_amount, whole_number
from chainrisk_bayes.errors import ChainRiskError, listed, suggest, together
from chainrisk_bayes.exact.circuits import Exact
from chainrisk_bayes.model.chances import ALWAYS, NEVER
from chainrisk_bayes.model.description import Combination, Fact, Model, TopEvent, When
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.notices import methods
from chainrisk_bayes.simulation.encoding import attempts_of
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.denoising import FEW_EVENTS
from chainrisk_bayes.study.durations import Latencies
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.timed import simulated_chances

MOST_RUNS_A_WINDOW = 10**9
FALSE_TRIPS, SECONDS, HARMED, IN_ONE_WINDOW = FIGURES = (
    "false trips a month",
    "seconds to trip",
    "harmful runs before it trips",
    "chance to trip in one window",
)


@dataclass(frozen=True)
class Question:
    """What users ask of `size_breaker`; `Result.breaker` explains each."""

    shock: str
    window: float
    top: str | None = None
    anomaly: str | list[str] | None = None
    normal: float | None = None
    peak: float | None = None
    count: int | None = None
    percent: float | None = None
    sliding: bool = False
    false_trips: float = 1.0


@dataclass(frozen=True, eq=False)
class _Rates:
    """Each draw's chance of an anomaly without the shock and with it, and of harm with it."""

    quiet: np.ndarray
    shocked: np.ndarray
    harm: np.ndarray


def size_breaker(study: Study, asked: Question) -> Answer:
    """Return the figures of the rule that was asked about, and of the recommended one."""
    model = study.model
    table = study.table
    latencies = study.latencies
    seed = study.seed
    traffics = _traffics(model, asked)
    anomaly, harm = _anomaly(model, asked.anomaly), _harm(model, asked.top)
    notes: list[str] = []
    quiet = _chances(model, table, latencies, asked.shock, False, {"anomaly": anomaly}, seed, notes)
    shocked = _chances(model, table, latencies, asked.shock, True, {"anomaly": anomaly, "harm": harm.when}, seed, notes)
    rates = _Rates(quiet["anomaly"], shocked["anomaly"], shocked["harm"])

    as_percent = asked.percent is not None
    given = Rule(asked.percent or asked.count or 1, as_percent, asked.sliding)
    best = smallest_quiet_rule(given, list(traffics.values()), rates.quiet, asked.false_trips)
    rules = {"asked": given} if asked.percent or asked.count else {}
    rules |= {"recommended": best} if best else {}
    rows = [
        {"rule": f"{role}: {rule}", "traffic": name, "figure": figure, **_spread(draws)}
        for role, rule in rules.items()
        for name, traffic in traffics.items()
        for figure, draws in _figures(rule, traffic, rates).items()
    ]
    columns = ["rule", "traffic", "figure", "mean", "median", "low", "high"]
    chances = {
        f"anomaly, without {asked.shock}": rates.quiet,
        f"anomaly, during {asked.shock}": rates.shocked,
        f"{harm.name}, during {asked.shock}": rates.harm,
    }
    figures: dict[str, Any] = {
        "recommended_percent" if as_percent else "recommended_count": best.size if best else None
    }
    figures |= {f"runs_a_window_{name}": traffic.runs for name, traffic in traffics.items()}
    described = "any flag, detected defect or timeout" if asked.anomaly is None else str(anomaly)
    return Answer(
        "breaker",
        f"A circuit breaker for {asked.shock}",
        pd.DataFrame(rows, columns=columns).set_index(columns[:3]),
        _advice(asked, best, traffics, rates),
        figures,
        {"Chances for one run": pd.DataFrame({k: _spread(v) for k, v in chances.items()}).T.rename_axis("event")},
        methods(
            (f"An anomaly is a run that shows: {described}. Harm is {harm.name}: {harm.when}.", _method(given), *notes)
        ),
        {"curves": _curves(given, rules, traffics, rates), "rules": rules, "allowed": asked.false_trips},
    )


def _traffics(model: Model, asked: Question) -> dict[str, Traffic]:
    problems = []
    if asked.shock not in model.shocks:
        problems.append(f"shock: {asked.shock!r} is no shock of the model. {suggest(asked.shock, model.shocks)}")
    normal = model.workload.runs_per_day / 24 if asked.normal is None and model.workload else asked.normal
    if normal is None:
        problems.append("normal: give the runs an hour, or give the model a `workload`.")
    rates = {name: rate for name, rate in (("normal", normal), ("peak", asked.peak)) if rate is not None}
    amounts = {"window": asked.window, "false_trips": asked.false_trips, **rates}
    problems += [
        f"{name}: {value!r} is not a number above 0." for name, value in amounts.items() if not is_amount(value)
    ]
    if asked.count is not None and asked.percent is not None:
        problems.append("give `count` or `percent`, not both.")
    if asked.percent is not None and not (is_amount(asked.percent) and asked.percent <= 100):
        problems.append(f"percent: {asked.percent!r} is not above 0 and at most 100. Write 5 for 5%.")
    if problems:
        raise ChainRiskError(together(problems, "breaker"))
    if asked.count is not None:
        whole_number("count", asked.count, most=MOST_RUNS_A_WINDOW)
    sizes = {name: rate * asked.window / 3600 for name, rate in rates.items()}
    for name, size in sizes.items():
        if not 1 <= size <= MOST_RUNS_A_WINDOW:
            raise ChainRiskError(
                f"window: {asked.window:g} seconds hold {size:.3g} runs at {name} traffic of {rates[name]:g} runs an "
                f"hour. A window must hold from 1 to {MOST_RUNS_A_WINDOW:,}."
            )
    return {name: Traffic(round(size), asked.window) for name, size in sizes.items()}


def _harm(model: Model, top: str | None) -> TopEvent:
    if top is None and len(model.top_events) > 1:
        raise ChainRiskError(f"top: say which top event is the harm: {listed(model.top_events)}.")
    if top is not None and top not in model.top_events:
        raise ChainRiskError(f"top: {top!r} is no top event. {suggest(top, model.top_events)}")
    return model.top_events[top or next(iter(model.top_events))]


def _anomaly(model: Model, written: str | list[str] | None) -> When:
    if written:
        names = [written] if isinstance(written, str) else written
        terms = [model.top_events[name].when if name in model.top_events else parse_fact(model, name) for name in names]
        for fact, limit in (("late", model.deadline), ("over_budget", model.budgets)):
            if Fact(fact) in terms and not limit:
                raise ChainRiskError(f"anomaly: {fact!r} needs a `deadline` or `budgets` in the model.")
        return Combination("any", tuple(terms))
    alarms = []
    for name, node in model.nodes.items():
        detects = node.detect != NEVER or any(shock.detect != NEVER for shock in model.shocks_on[name])
        facts = ["flagged"] if node.traits.flags else ["detected"] * detects + ["timed_out"] * (node.timeout != NEVER)
        alarms += [Fact(fact, name, attempts) for attempts in attempts_of(model, name) for fact in facts]
    if not alarms:
        raise ChainRiskError(
            "anomaly: nothing in this model flags, detects or times out. Name the facts that the breaker counts."
        )
    return Combination("any", tuple(alarms))


def _chances(
    model: Model,
    table: np.ndarray,
    latencies: Latencies,
    shock: str,
    active: bool,
    events: Mapping[str, When],
    seed: int | None,
    notes: list[str],
) -> dict[str, np.ndarray]:
    """Return draws of the events' chances while a shock is held on or off in every run."""
    held = dataclasses.replace(model.shocks[shock], probability=ALWAYS if active else NEVER)
    model = dataclasses.replace(model, contexts={**model.contexts, shock: held})
    timed = [top for name, when in events.items() if (top := TopEvent(name, when)).timed]
    exact = Exact(model, {name: when for name, when in events.items() if not TopEvent(name, when).timed}).evaluate(
        table
    )
    found, state = dict(exact.tops), f"{'during' if active else 'without'} {shock}"
    for name, error in exact.errors.items():
        notes.append(f"The chance of {name} {state} is an approximate sum, with a relative error of {error:.1g}.")
    for name, estimate in (simulated_chances(model, timed, table, latencies.draws, seed) if timed else {}).items():
        # An event that was never simulated may still happen, and would trip a rule of 1.
        found[name] = estimate.draws if estimate.events else np.full(table.shape[1], 3 / estimate.runs)
        error = estimate.monte_carlo_error
        notes.append(f"The chance of {name} {state} is simulated, with a Monte Carlo error of {error:.1g}.")
        if estimate.events < FEW_EVENTS:
            notes.append(
                f"It happened in {estimate.events} of {estimate.runs:,} runs, too few to show its uncertainty."
            )
    return found


def _figures(rule: Rule, traffic: Traffic, rates: _Rates) -> dict[str, np.ndarray]:
    runs = rule.runs_to_trip(traffic, rates.shocked)
    return {
        FALSE_TRIPS: rule.trips_a_month(traffic, rates.quiet),
        SECONDS: runs * (traffic.window / traffic.runs),
        HARMED: np.where(rates.harm > 0, runs, 0) * rates.harm,  # Wald's identity, so harm may go with the anomalies.
        IN_ONE_WINDOW: rule.trips_in_window(traffic, rates.shocked),
    }


def _spread(draws: np.ndarray) -> dict[str, float]:
    """Summarise draws that may be infinite, as the time is for a breaker that never trips."""
    points = np.quantile(draws, (0.5, 0.05, 0.95), method="inverted_cdf").tolist()
    return {"mean": float((draws / len(draws)).sum()), **dict(zip(("median", "low", "high"), points, strict=True))}


def _curves(
    like: Rule, rules: Mapping[str, Rule], traffics: Mapping[str, Traffic], rates: _Rates
) -> dict[str, pd.DataFrame]:
    most = max(traffic.runs for traffic in traffics.values())
    largest = max((rule.size for rule in rules.values()), default=100 if like.as_percent else most)
    sizes = np.linspace(0, 1.6 * largest + (0 if like.as_percent else 3), 41)[1:]
    sizes = sizes[sizes <= 100] if like.as_percent else np.unique(np.ceil(sizes))
    some = _Rates(*(draws[:: max(1, len(draws) // 500)] for draws in (rates.quiet, rates.shocked, rates.harm)))
    curves = {}
    for name, traffic in traffics.items():
        found = (_figures(dataclasses.replace(like, size=size), traffic, some) for size in sizes)
        rows = [{(f, k): v for f in (FALSE_TRIPS, HARMED) for k, v in _spread(each[f]).items()} for each in found]
        curves[name] = pd.DataFrame(rows, sizes, pd.MultiIndex.from_tuples(rows[0]))
    return curves


def _method(rule: Rule) -> str:
    if rule.sliding:
        windows = (
            "The window slides. False trips count every time that the anomalies in it rise to the threshold, and "
            "the time and harm are those of fixed windows: all are upper bounds."
        )
    else:
        trips = "at a window's end" if rule.as_percent else "as soon as the count is reached"
        windows = (
            f"Windows follow one another, and the breaker trips {trips}. The shock starts with a window; one that "
            "starts within a window can take up to a window longer."
        )
    return (
        f"{windows} Time and harm are means over incidents, and intervals are the parameters' uncertainty. Runs come "
        "evenly and independently, other shocks included; each traffic is taken to last a whole month of 30 days."
    )


def _advice(asked: Question, best: Rule | None, traffics: Mapping[str, Traffic], rates: _Rates) -> str:
    quiet, shocked = float(rates.quiet.mean()), float(rates.shocked.mean())
    if shocked <= quiet * (1 + 1e-9):
        return (
            f"No breaker on this anomaly can see {asked.shock}: {shocked:.2%} of runs show it during the shock, and "
            f"{quiet:.2%} without. Count something that the shock makes more common."
        )
    allowed = f"{asked.false_trips:g} false trip(s) a month"
    if best is None:
        return f"No rule on this window stays within {allowed}. Lengthen the window, or count a rarer anomaly."
    lines = [f"Trip at {best} in {asked.window:g} s: the lowest that stays within {allowed}, with 95% probability."]
    for name, traffic in traffics.items():
        found = {figure: _spread(draws)["median"] for figure, draws in _figures(best, traffic, rates).items()}
        if found[IN_ONE_WINDOW] >= 0.5:
            lines.append(
                f"At {name} traffic it trips about {math.ceil(found[SECONDS]):,} s into {asked.shock}, "
                f"after {found[HARMED]:,.1f} harmful runs."
            )
        else:
            often = "under 1%" if found[IN_ONE_WINDOW] < 0.01 else f"{found[IN_ONE_WINDOW]:.0%}"
            mend = "Lengthen the window" if best.as_percent or len(traffics) == 1 else "Try a rule in per cent"
            lines.append(
                f"At {name} traffic it is too slow: it trips in {often} of the windows during "
                f"{asked.shock}. {mend}, or count an anomaly that tells the shock apart better."
            )
    return " ".join(lines)
