"""Sets the durations of steps against their fitted latencies, and those of one source against the others'."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from chainrisk_bayes.inference.materiality import MATERIAL, differ_materially
from chainrisk_bayes.ledger.evidence import FILE, TIME, Evidence, Runs, version_columns
from chainrisk_bayes.ledger.headers import DURATION_SUMS, OVERRUN_SUMS, OVERRUNS
from chainrisk_bayes.model.description import ROUNDING, Model
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.observed import Check
from chainrisk_bayes.study.checks.tails import design_effect
from chainrisk_bayes.study.durations import latencies_shown

FALSE_ALARMS = 0.001  # For each of the two checks.
_SHARE_OF_TARGET = 0.1  # A share of slow steps that is off by less than this much of every target cannot matter.
_FEWEST_DURATIONS = 10  # On each side of a comparison, for its mean to be about normal.
_COUNT, _TOTAL, _SQUARES = DURATION_SUMS
_COMPARED = OVERRUN_SUMS[0]
_LEDGER = "ledger"
_CASE = "[case]"  # No user's column has brackets.


def latency_findings(model: Model, evidence: Sequence[Evidence], draws: np.ndarray) -> list[Notice]:
    """Return at most one alarm, which concerns only the timed top events. `draws` are those of `Latencies`."""
    if model.deadline is None:
        return []
    ledgers = [runs for runs in evidence if isinstance(runs, Runs)]
    tables = _durations(model, ledgers)
    alarm = (
        _sources_alarm(model, model.deadline, tables)
        or _misfit_alarm(model, model.deadline, tables, draws)
        or _untimed_alarm(model, model.deadline, ledgers)
    )
    if alarm:
        return [alarm]
    unchecked = [name for name, table in tables.items() if table[_COMPARED].sum() < table[_COUNT].sum()]
    text = (
        "Some durations of {} were reduced or saved without a deadline, so slow ones would not show. Read them again."
    )
    return [notice("not_checked", text.format(name), [name]) for name in unchecked]


def _durations(model: Model, ledgers: Sequence[Runs]) -> dict[str, pd.DataFrame]:
    """Return for each latency the sums, strata and case of the patterns that have durations of it."""
    words = [*DURATION_SUMS, *OVERRUN_SUMS]
    pieces = defaultdict(list)
    for number, runs in enumerate(ledgers, 1):
        labels = {
            name: runs.strata[name] for name in (*version_columns(runs.strata), FILE, TIME) if name in runs.strata
        }
        for node, sums in runs.durations.items():
            table = pd.DataFrame(dict(zip(words, sums.T, strict=False)) | labels | {_CASE: runs.cases})
            table = table.assign(**dict.fromkeys(words[sums.shape[1] :], 0.0), **{_LEDGER: f"{runs.source} ({number})"})
            for latency, rows in latencies_shown(model, model.nodes[node], runs):
                pieces[latency.name].append(table[rows & (table[_COUNT] > 0)])
    tables = {name: pd.concat(of_latency, ignore_index=True) for name, of_latency in pieces.items()}
    return {name: table for name, table in tables.items() if len(table)}


def _misfit_alarm(
    model: Model, deadline: float, tables: Mapping[str, pd.DataFrame], draws: np.ndarray
) -> Notice | None:
    drawn = dict(zip(model.durations, draws, strict=True))
    checks = [check for name, table in tables.items() for check in _overruns(name, deadline, table, drawn[name])]
    least_gap = _least_gap(model)
    for check in checks:
        seen, expected = check.events / check.trials, check.expected / check.trials
        matters = differ_materially(seen, expected) and abs(seen - expected) > least_gap
        if matters and check.tail < FALSE_ALARMS / len(checks):
            text = (
                f"The ledger refutes a latency, so the model's chance of a late run may be far off: {check.words} in "
                f"{check.events:,.0f} of {check.trials:,.0f} executions, where the model expects {check.expected:.3g}. "
                "Record each run's `duration`, so that the ledger can decide, or make the latency `by` a shock or "
                "condition that explains the slow ones."
            )
            return notice("model_refuted", text, check.nodes)
    return None


def _least_gap(model: Model) -> float:
    targets = [top.target for top in model.top_events.values() if top.timed and top.target is not None]
    return _SHARE_OF_TARGET * min(targets, default=0.01)


def _untimed_alarm(model: Model, deadline: float, ledgers: Sequence[Runs]) -> Notice | None:
    """A node with no latency takes no time in the model, which any slow execution refutes."""
    untimed = [name for name, node in model.nodes.items() if node.latency is None]
    for runs in ledgers:
        for node in filter(runs.durations.__contains__, untimed):
            sums = dict(zip((*DURATION_SUMS, *OVERRUN_SUMS), runs.durations[node].sum(axis=0), strict=False))
            for word, share in OVERRUNS.items():
                if sums.get(word, 0) > _least_gap(model) * sums[_COUNT]:
                    text = (
                        f"{node} has no `latency`, so the model's chance of a late run leaves its time out, yet it is "
                        f"over {deadline * share:.3g} s in {sums[word]:,.0f} of {sums[_COUNT]:,.0f} executions. Give "
                        "it a rough one, such as {median: 1, p99: 10}, which the ledger then moves."
                    )
                    return notice("model_refuted", text, [node])
    return None


def _overruns(name: str, deadline: float, table: pd.DataFrame, drawn: np.ndarray) -> Iterator[Check]:
    from scipy.special import ndtr

    median, deviation = drawn
    compared = table[_COMPARED].to_numpy()
    if not compared.any():
        return
    for word, share in OVERRUNS.items():
        limit = deadline * share * (1 + ROUNDING)
        with np.errstate(divide="ignore"):  # A fixed latency has no deviation, and so a chance of 0 or 1.
            chances = ndtr(np.log(median / limit) / deviation)
        over = table[word].to_numpy()
        effect = design_effect(np.repeat([1.0, 0.0], len(over)), np.r_[over, compared - over], np.tile(table[_CASE], 2))
        yield Check("late", f"{name} is over {limit:.3g} s", (name,), over.sum(), compared.sum(), chances, effect)


def _sources_alarm(model: Model, deadline: float, tables: Mapping[str, pd.DataFrame]) -> Notice | None:
    contrasts = [
        (name, way, _contrasts(table, way))
        for name, table in tables.items()
        for way in (*version_columns(table.columns), FILE, _LEDGER, TIME)
        if way in table
    ]
    tests = sum(len(of_way) for *_, of_way in contrasts)
    # A step that is this quick even when slow cannot make a run late, with all the others as slow.
    harmless = deadline / max(8, len(model.nodes))
    for name, way, of_way in contrasts:
        is_material = (of_way["inside"] - of_way["outside"]).abs() > np.log(MATERIAL)
        is_slow = of_way[["inside", "outside"]].max(axis=1) + 3 * of_way["deviation"] > np.log(harmless)
        found = of_way[is_material & is_slow & (of_way["tail"] * tests < FALSE_ALARMS)]
        if len(found):
            label = found["score"].idxmax()
            inside, outside = np.exp(found.loc[label, ["inside", "outside"]])
            where = (
                f"from {label}, and {outside:.3g} s before"
                if way == TIME
                else f"in {label!r}, and {outside:.3g} s elsewhere"
            )
            text = (
                f"The fit pools durations that differ by {way}: {name} typically takes {inside:.3g} s {where}. The "
                "model's chance of a late run is a blend. Fit the current runs alone."
            )
            return notice("sources_differ", text, [way, name])
    return None


def _contrasts(table: pd.DataFrame, way: str) -> pd.DataFrame:
    """Return Student's test of each group's mean log duration against the rest, or of later against earlier."""
    from scipy.special import stdtr

    groups = table.groupby(way, dropna=way in (FILE, TIME))[list(DURATION_SUMS)].sum()
    count, total, squares = groups.sum()
    inside = groups[::-1].cumsum() if way == TIME else groups
    inside = inside[inside[_COUNT].between(_FEWEST_DURATIONS, count - _FEWEST_DURATIONS)]
    within = inside[_TOTAL] / inside[_COUNT]
    others = count - inside[_COUNT]
    without = (total - inside[_TOTAL]) / others
    variance = ((squares - inside[_COUNT] * within**2 - others * without**2) / (count - 2)).clip(lower=1e-12)
    score = (within - without).abs() / np.sqrt(_trials_per_task(table) * variance * (1 / inside[_COUNT] + 1 / others))
    tail = 2 * stdtr(count - 2, -score)
    return pd.DataFrame(
        {"inside": within, "outside": without, "deviation": variance**0.5, "score": score, "tail": tail}
    )


def _trials_per_task(table: pd.DataFrame) -> float:
    """Return the design effect if the trials of a task all take equally long, which is the most that it can be."""
    is_tied = table[_CASE] >= 0
    sizes = table[is_tied].groupby(_CASE)[_COUNT].sum()
    return float(((sizes**2).sum() + table[_COUNT][~is_tied].sum()) / table[_COUNT].sum())
