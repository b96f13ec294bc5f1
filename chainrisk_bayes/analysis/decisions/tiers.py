"""Trust tiers, what a chance per run means under a workload, and the expected loss."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.judging import is_blurred
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.model import options
from chainrisk_bayes.model.description import TIERS, Model, Workload
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.checks.observed import thinned
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.independence import erring
from chainrisk_bayes.study.losses import loss_per_run, loss_table
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import CONFIDENCE, EXACT, Verdict, sides, within
from chainrisk_bayes.wording import counted, joined, percent, with_interval

_FEWEST_EFFECTIVE_DRAWS = 50
_MOST_CLEAN_RUNS = 2**62
_SHORTFALLS: Mapping[str | None, str] = {
    "missed": ", and misses its target",
    "undecided": ", with its target undecided",
}
_MOST_CLAIMS = 4  # In one sentence.
_OWN_TARGET = "its target"


@dataclass(frozen=True)
class _Level:
    """How a top event stands to one tier, or to its own target."""

    target: float
    probability_met: float | None
    verdict: Verdict | None
    clean_runs: float
    clean_runs_alone: float


def tiers(study: Study, runs_per_day: float | None = None, horizon_days: float | None = None) -> Answer:
    workload = _read_workload(study.model, runs_per_day, horizon_days)
    rows = {}
    level_rows: dict[tuple[str, str], dict[str, object]] = {}
    claims = []
    chances = []
    aims = []
    for name, top in study.tops.items():
        levels = _levels(study, name)
        headline = {figure: top.figures[figure] for figure in ("mean", "low", "high")}
        frequency = under_workload(top.headline, workload) if workload else {}
        if workload and top.reach:
            frequency |= {f"per_day_{end}": headline[end] * workload.runs_per_day for end in ("low", "high")}
        rows[name] = {**headline, "tier": _highest_tier(levels), **frequency, "basis": top.basis}
        level_rows |= {(name, label): asdict(level) for label, level in levels.items()}
        if top.alarms and not top.counted:
            claims.append(f"{name} can claim no tier while the fit is in doubt")
            continue
        basis = " by the ledger's own count" if top.counted else ""
        claims.append(f"{name} meets {_highest_tier(levels) or 'no tier'}{basis}{_SHORTFALLS.get(top.verdict, '')}")
        often = f", or {_frequency_in_words(frequency['per_day'])}" if frequency else ""
        chances.append(f"{name} is at {with_interval(**headline)} a run{often}.")
        aims.append(_next_aim_in_words(study, name, levels))

    by_level = pd.DataFrame.from_dict(level_rows, "index").rename_axis(["top_event", "level"])
    details = {"Each tier, and the clean runs that would show it met": by_level}
    figures: dict[str, object] = {"tier": {name: row["tier"] for name, row in rows.items()}}
    if workload:
        figures |= asdict(workload)
    loss = loss_per_run(study)
    if loss is not None:
        details["Expected loss"] = loss_table(loss, workload)
        figures["expected_loss"] = loss.figures()
        chances.append(f"The expected loss is {loss.draws.mean():.3g} a run{', by the model' if study.alarms else ''}.")
    answer = "; ".join(claims) if len(claims) <= _MOST_CLAIMS else _tiers_in_brief(rows)
    is_heeded = all(top.alarms or top.counted for top in study.tops.values())
    table = pd.DataFrame.from_dict(rows, "index").rename_axis("top_event")
    return Answer(
        kind="tiers",
        title="Trust tiers and workload",
        table=table,
        conclusion=Conclusion(f"{answer}.", joined(*chances), step=joined(*aims), heeds_alarms=is_heeded),
        figures=figures,
        details=details,
        notices=methods(_method(table, workload)),
        data={"draws": {name: top.headline for name, top in study.tops.items()}},
    )


def under_workload(draws: np.ndarray, workload: Workload) -> dict[str, float]:
    """Return a table's columns for the events a day, the days between them, and the chance of none in the horizon."""
    columns = interval(draws * workload.runs_per_day, "per_day")
    columns["days_between"] = 1 / columns["per_day"] if columns["per_day"] else math.inf
    if workload.horizon_days:
        with np.errstate(divide="ignore"):
            log_chance_of_none = np.log1p(-draws) * workload.runs_per_day * workload.horizon_days
        columns["none_in_horizon"] = float(np.exp(log_chance_of_none).mean())
    return columns


def _read_workload(model: Model, runs_per_day: float | None, horizon_days: float | None) -> Workload | None:
    workload = model.workload
    if runs_per_day is not None:
        daily = options.number(runs_per_day, "runs_per_day", above=0)
        workload = Workload(daily, workload.horizon_days if workload else None)
    if horizon_days is not None:
        if workload is None:
            raise ChainRiskError("A horizon needs runs_per_day, here or under the model's `workload`.")
        workload = replace(workload, horizon_days=options.number(horizon_days, "horizon_days", above=0))
    return workload


def _levels(study: Study, name: str) -> dict[str, _Level]:
    top = study.tops[name]
    targets = dict(TIERS)
    if top.target is not None:
        targets[_OWN_TARGET] = top.target
    in_doubt = study.chance_of_meeting(name, 1) is None
    levels = {}
    for label, target in targets.items():
        word = study.verdict(name, target)
        spread_is_hidden = top.reach > 0 and top.basis == "model" and word != "met"
        levels[label] = _Level(
            target=target,
            probability_met=study.chance_of_meeting(name, target),
            verdict=word,
            clean_runs=math.nan if in_doubt or spread_is_hidden else _clean_runs_for(study, name, target),
            clean_runs_alone=_clean_runs_alone(target),
        )
    return levels


def _highest_tier(levels: Mapping[str, _Level]) -> str | None:
    return next((tier for tier in reversed(TIERS) if levels[tier].verdict == "met"), None)


def _clean_runs_alone(target: float) -> float:
    """Return the length of the success run that shows a target met with 95% confidence, with no model."""
    if target == 0:
        return math.inf
    if target == 1:
        return 0
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-target))


def _clean_runs_for(study: Study, name: str, target: float) -> float:
    """Return how many further runs without the event would make a target met, or NaN if too few draws can tell."""
    top = study.tops[name]
    is_within, _ = sides(top.headline, target, EXACT if top.counted else study.accuracy(name))
    runs = _clean_runs(top.headline, is_within)
    is_tested = top.counted or not study.untested or study.is_waived("independence_untested", name)
    if is_tested or study.verdict(name, target) == "met":
        return runs
    varied = study.at_usual_spread.chance(name).draws
    (same_draws,) = thinned(top.draws[None], len(varied))
    return float(np.maximum(runs, _clean_runs(same_draws, within(varied, target))))


def _clean_runs(draws: np.ndarray, is_within: np.ndarray) -> float:
    """The posterior after clean runs is the present draws, reweighted by their likelihood."""
    if is_within.mean() >= CONFIDENCE:
        return 0
    if is_within.sum() < _FEWEST_EFFECTIVE_DRAWS:
        return math.nan
    log_likelihood = np.log1p(-np.minimum(draws, 1 - 1e-16))  # Of one clean run.
    log_likelihood -= log_likelihood.max()

    def weights_after(runs: int) -> np.ndarray:
        weights = np.exp(runs * log_likelihood)
        return weights / weights.sum()

    too_few = 0
    enough = _MOST_CLEAN_RUNS
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        if weights_after(middle)[is_within].sum() >= CONFIDENCE:
            enough = middle
        else:
            too_few = middle
    effective_draws = 1 / (weights_after(enough) ** 2).sum()
    can_tell = effective_draws >= _FEWEST_EFFECTIVE_DRAWS and enough < _MOST_CLEAN_RUNS
    return enough if can_tell else math.nan


def _method(table: pd.DataFrame, workload: Workload | None) -> list[str]:
    statements = ["Tiers 1 to 4 are a chance of at most 30%, 10%, 2% and 0.1% a run, met with 95% probability."]
    if table.filter(like="clean_runs").notna().any(axis=None):
        statements.append(
            "clean_runs is how many further runs in a row without the event would make the verdict met, given all "
            "that is known; it is an estimate from the draws, and empty where too few of them can tell. "
            "clean_runs_alone ignores the model."
        )
    if workload:
        statements.append(
            f"At {workload.runs_per_day:,g} runs a day. days_between is 1 / per_day. Runs are taken as independent "
            "given the parameters; a shock that lasts for many runs bunches the failures."
        )
    else:
        statements.append("For failures a day, give runs_per_day here or under the model's `workload`.")
    return statements


def _tiers_in_brief(rows: Mapping[str, Mapping[str, object]]) -> str:
    counts = Counter(row["tier"] or "no tier" for row in rows.values())
    shares = (f"{counts[tier]:,} at {tier}" for tier in ("no tier", *TIERS) if counts[tier])
    return f"Of the {len(rows):,} top events, there are {listed(shares)}"


def _frequency_in_words(per_day: float) -> str:
    if 0 < per_day < 1:
        return f"one every {1 / per_day:.3g} days"
    if per_day < 1000:
        return f"{per_day:,.3g} a day"
    return f"{per_day:,.0f} a day"


def _next_aim_in_words(study: Study, name: str, levels: Mapping[str, _Level]) -> str:
    """Say what it would take to meet the top event's own target, or if it has none, the next tier."""
    aims = [_OWN_TARGET] if _OWN_TARGET in levels else list(TIERS)
    label = next((aim for aim in aims if levels[aim].verdict != "met"), None)
    if label is None:
        return ""
    level = levels[label]
    aim = f"{label} ({percent(level.target)})"
    if level.verdict == "missed":
        return f"{name} misses {aim}, which calls for another design rather than more runs."
    if is_blurred(study, name, level.target):
        return f"For {name}, {aim} is undecided through the error of computation, which no run removes."
    if not study.alarms_on(name) and study.rests_on_independence(name, level.target):
        untested = listed(erring(study.model, study.untested), 6)
        return f"For {name}, {aim} is met only if the errors of {untested} are independent, which is untested."
    if level.clean_runs > 0:
        return f"For {name}, {counted(level.clean_runs, 'clean run')} in a row would show {aim} met."
    if level.clean_runs_alone < math.inf:
        return (
            f"For {name}, {counted(level.clean_runs_alone, 'clean run')} in a row would show {aim} met, on their own."
        )
    return ""
