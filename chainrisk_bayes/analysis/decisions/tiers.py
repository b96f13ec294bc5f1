"""Trust tiers, what a chance per run means under a workload, and the expected loss."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions import options
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.model.description import TIERS, Model, Workload
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.losses import loss_per_run, loss_table
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import CONFIDENCE, chance_met, within
from chainrisk_bayes.wording import counted, percent

_FEWEST_EFFECTIVE_DRAWS = 50


def _workload(model: Model, runs_per_day: float | None, horizon_days: float | None) -> Workload | None:
    workload = model.workload
    if runs_per_day is not None:
        daily = options.number(runs_per_day, "runs_per_day", above=0)
        workload = Workload(daily, workload.horizon_days if workload else None)
    if horizon_days is not None:
        if workload is None:
            raise ChainRiskError("A horizon needs runs_per_day, here or under the model's `workload`.")
        workload = replace(workload, horizon_days=options.number(horizon_days, "horizon_days", above=0))
    return workload


def tier_met(study: Study, top: str) -> str | None:
    """Return the highest tier that is met with 95% probability, if any."""
    draws = study.tops[top].draws
    return next((tier for tier in reversed(TIERS) if study.verdict(top, draws, TIERS[tier]) == "met"), None)


def clean_runs_alone(target: float) -> float:
    """Return the length of the success run that shows a target met with 95% confidence, with no model."""
    if target in (0, 1):
        return math.inf if target == 0 else 0
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-target))


def clean_runs(draws: np.ndarray, target: float) -> float:
    """Return how many further runs without the event would make a target met, or NaN if too few draws can tell."""
    met = within(draws, target)
    if met.mean() >= CONFIDENCE:
        return 0
    if met.sum() < _FEWEST_EFFECTIVE_DRAWS:
        return math.nan
    logs = np.log1p(-np.minimum(draws, 1 - 1e-16))

    def weights(runs: int) -> np.ndarray:
        found = np.exp(runs * (logs - logs.max()))
        return found / found.sum()

    low, high = 0, 2**62
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if weights(middle)[met].sum() >= CONFIDENCE else (middle, high)
    return high if 1 / (weights(high) ** 2).sum() >= _FEWEST_EFFECTIVE_DRAWS else math.nan


def under_workload(draws: np.ndarray, workload: Workload) -> dict[str, float]:
    daily = interval(draws * workload.runs_per_day, "per_day")
    row = {**daily, "days_between": 1 / daily["per_day"] if daily["per_day"] else math.inf}
    if workload.horizon_days:
        with np.errstate(divide="ignore"):
            logs = np.log1p(-draws) * workload.runs_per_day * workload.horizon_days
        row["none_in_horizon"] = float(np.exp(logs).mean())
    return row


def tiers(study: Study, runs_per_day: float | None = None, horizon_days: float | None = None) -> Answer:
    workload = _workload(study.model, runs_per_day, horizon_days)
    tops = study.tops
    loss = loss_per_run(study)
    rows, levels, sentences = {}, {}, []
    for name, top in tops.items():
        doubt = bool(study.alarms_on(name))
        limits = {**TIERS, **({} if top.target is None else {"its target": top.target})}
        for label, limit in limits.items():
            levels[name, label] = {
                "target": limit,
                "probability_met": chance_met(top.draws, limit),
                "verdict": study.verdict(name, top.draws, limit),
                "clean_runs": math.nan if doubt else clean_runs(top.draws, limit),
                "clean_runs_alone": clean_runs_alone(limit),
            }
        tier = tier_met(study, name)
        rows[name] = {**interval(top.draws), "tier": tier, **(under_workload(top.draws, workload) if workload else {})}
        sentences.append(_in_words(name, rows[name], {label: levels[name, label] for label in limits}, doubt))

    table = pd.DataFrame.from_dict(rows, "index").rename_axis("top_event")
    by_level = pd.DataFrame.from_dict(levels, "index").rename_axis(["top_event", "level"])
    details = {"Each tier, and the clean runs that would show it met": by_level}
    figures: dict[str, object] = {"tier": {name: row["tier"] for name, row in rows.items()}}
    notes = [
        "Tiers 1 to 4 are a chance of at most 30%, 10%, 2% and 0.1% a run, met with 95% probability.",
        "clean_runs is how many further runs in a row without the event would make the verdict met, given all that is "
        "known; it is an estimate from the draws, and empty where too few of them can tell. clean_runs_alone ignores "
        "the model.",
    ]
    if workload:
        figures |= vars(workload)
        notes.append(
            f"At {workload.runs_per_day:,g} runs a day. days_between is 1 / per_day. Runs are taken as independent "
            "given the parameters; a shock that lasts for many runs bunches the failures."
        )
    else:
        notes.append("For failures a day, give runs_per_day here or under the model's `workload`.")
    if loss is not None:
        details["Expected loss"] = loss_table(loss, workload)
        figures["expected_loss"] = interval(loss)
        sentences.append(f"The expected loss is {loss.mean():.3g} a run.")
    data = {"draws": {name: top.draws for name, top in tops.items()}}
    return Answer(
        "tiers", "Trust tiers and workload", table, " ".join(sentences), figures, details, methods(notes), data
    )


def _in_words(name: str, row: Mapping, levels: Mapping[str, Mapping], doubted: bool) -> str:
    if doubted:
        return f"No tier can be claimed for {name} while the fit is in doubt."
    words = f"{name} meets {row['tier'] or 'no tier'}"
    if "per_day" in row:
        often = f"{row['per_day']:,.3g}" if row["per_day"] < 1000 else f"{row['per_day']:,.0f}"
        rare = 0 < row["per_day"] < 1
        words += f": expect one every {row['days_between']:.3g} days" if rare else f": expect {often} a day"
    label = "its target" if "its target" in levels else next((t for t in TIERS if levels[t]["verdict"] != "met"), None)
    if label is None or levels[label]["verdict"] == "met":
        return f"{words}."
    level = levels[label]
    goal = f"{label} ({percent(level['target'])})"
    if level["verdict"] == "missed":
        return f"{words}; it misses {goal}, which calls for another design rather than more runs."
    runs, alone = (
        (level["clean_runs"], "") if level["clean_runs"] > 0 else (level["clean_runs_alone"], ", on their own")
    )
    return (
        f"{words}; {counted(runs, 'clean run')} in a row would show {goal} met{alone}."
        if runs < math.inf
        else f"{words}."
    )
