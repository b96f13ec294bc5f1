"""Which one fix buys most: the top event after each initiator or barrier is made to fail less often."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from chainrisk_bayes.errors import ChainRiskError, listed, suggest
from chainrisk_bayes.model import options
from chainrisk_bayes.notices import Notice, gravest_first, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.attribution import doubts_on_blame
from chainrisk_bayes.study.estimates import estimates
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.improvements import Improved, improved
from chainrisk_bayes.trees.questions import AnyStudy, whole_tree
from chainrisk_bayes.wording import belief, joined, percent, with_interval

HALF = 0.5
_CLEARLY = 0.95  # The probability with which a clear leader is the best.
_AS_GOOD = 0.9  # A fix that buys this part of what the leader does is about as good.
_ROUNDING = 1e-12
_WHAT_A_ROW_CHANGES = {
    "event": "one chance of going wrong, at that node alone,",
    "component": "every chance of going wrong of one component's nodes, or of one other node or shock,",
}


def improvements(study: AnyStudy, top: str, factor: float | str = HALF, by: str = "event") -> Answer:
    """No row gets a verdict: that takes the tests of a design, which `compare` makes."""
    factor = _checked(factor)
    _check_grouping(study, by)
    components = _components(study)
    quantified = whole_tree(study, top)
    found = improved(quantified, top, factor, components if by == "component" else None)
    table = _table(found, by)
    now = float(found.now.mean())
    best = str(table.index[0]) if (table["reduction"] > 0).any() else None
    doubts = _close_race(table) if best else []
    change = f"the probability of one basic event by {factor:g}"
    if quantified.tree.is_of_pipeline:
        change = f"{_WHAT_A_ROW_CHANGES[by]} by {factor:g}, in all attempts and levels"
    method = (
        f"Each row multiplies {change}. "
        f"`reduction` is the part of {top} that this removes, and `probability_best` the probability that no "
        "other row removes more. A fix may make another top event likelier, and no row is judged against a target."
    )
    notices = [*doubts, notice("method", method), *(notice("fewer_draws", text, [top]) for text in found.notes)]
    if quantified.tree.has_latents:
        notices += [notice("numerical_error", text) for text in quantified.tree.notes]
    conclusion = Conclusion(f"No single fix makes {top} rarer.")
    if best:
        step = _on_shared(components, top) if by == "event" else ""
        conclusion = _conclusion(table, top, factor, now, doubts, step)
        conclusion = replace(conclusion, doubt=joined(conclusion.doubt, *map(str, doubts_on_blame(study.notices))))
    return Answer(
        kind="improvements",
        title=f"{top} after each fix",
        table=table,
        conclusion=conclusion,
        figures={
            "top": top,
            "factor": factor,
            "now": now,
            "target": study.chance(top).target,
            "best": best,
            "clearly_ahead": best is not None and not (doubts or study.alarms_on(top)),
        },
        notices=gravest_first(notices),
    )


def _checked(factor: object) -> float:
    number = options.number(factor, "factor", least=0)
    if number > 1:
        raise ChainRiskError(
            f"factor multiplies a chance of going wrong, so {number:g} would make it worse. For {number:g} times as "
            f"good, write {1 / number:.3g}."
        )
    return number


def _check_grouping(study: AnyStudy, by: str) -> None:
    if by not in _WHAT_A_ROW_CHANGES:
        raise ChainRiskError(f"Improvements are not given by {by!r}. {suggest(by, _WHAT_A_ROW_CHANGES)}")
    if by == "component" and not isinstance(study, Study):
        raise ChainRiskError("Improvements by component need a pipeline's result: a fault tree has only basic events.")


def _components(study: AnyStudy) -> dict[str, str]:
    """Return the component of each node that takes one."""
    if not isinstance(study, Study):
        return {}
    return {node.name: node.component for node in study.model.nodes.values() if node.component}


def _on_shared(components: Mapping[str, str], top: str) -> str:
    shared = [name for name, nodes in Counter(components.values()).items() if nodes > 1]
    if not shared:
        return ""
    return (
        f"Several nodes share {listed(shared, 6)}. For a fix to all of them at once, see "
        f"result.improvements(top={top!r}, by='component')."
    )


def _table(found: Improved, by: str) -> pd.DataFrame:
    table = estimates(found.after, by).drop(columns="sd")
    after = np.reshape(list(found.after.values()), (len(table), len(found.now)))
    gains = found.now - after
    gains[np.abs(gains) <= _ROUNDING * found.now] = 0.0
    table["reduction"] = gains.mean(axis=1) / (found.now.mean() or 1.0)
    # Rows that tie share the draw.
    is_best = (gains > 0) & np.isclose(gains, gains.max(axis=0, initial=0), rtol=1e-9, atol=0)
    table["probability_best"] = (is_best / np.maximum(is_best.sum(axis=0), 1)).mean(axis=1)
    return table.sort_values("reduction", ascending=False, kind="stable")


def _close_race(table: pd.DataFrame) -> list[Notice]:
    first = table.iloc[0]
    others = table.iloc[1:]
    if others.empty:
        return []
    rival = others["probability_best"].idxmax()
    if others["reduction"].iloc[0] >= _AS_GOOD * first["reduction"]:
        rival = others.index[0]
        reason = f"{rival} buys about as much ({percent(others['reduction'].iloc[0])}), so take the cheaper fix"
    elif others["probability_best"].sum() > 1 - _CLEARLY:
        reason = (
            f"it is the best with a probability of {belief(first['probability_best'])}, and {rival} with "
            f"{belief(others['probability_best'].max())}"
        )
    else:
        return []
    return [notice("no_clear_leader", f"{first.name} is not clearly ahead: {reason}.", [str(first.name), str(rival)])]


def _conclusion(
    table: pd.DataFrame, top: str, factor: float, now: float, doubts: list[Notice], step: str
) -> Conclusion:
    first = table.iloc[0]
    verb = "happened" if table.index.name == "event" else "went wrong"
    change = {0: f"If it never {verb}", HALF: f"If it {verb} half as often"}.get(factor, f"At {factor:g}x its chance")
    after = with_interval(*first[["mean", "low", "high"]])
    return Conclusion(
        f"Fixing {first.name} lowers {top} most{', but not clearly so' if doubts else ''}.",
        f"{change}, {top} would go from {percent(now)} to {after}, which is {percent(first['reduction'])} rarer.",
        joined(*map(str, doubts)),
        step,
    )
