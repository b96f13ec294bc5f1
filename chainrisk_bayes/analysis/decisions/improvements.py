"""Which one fix buys most: the top event after each initiator or barrier is made to fail less often."""

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions import options
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.notices import Notice, gravest_first, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.estimates import estimates
from chainrisk_bayes.trees.improvements import Improved, improved
from chainrisk_bayes.trees.questions import AnyStudy, whole_tree
from chainrisk_bayes.wording import belief, joined, percent, with_interval

HALF = 0.5
_CLEARLY = 0.95  # The probability with which a clear leader is the best.
_AS_GOOD = 0.9  # A fix that buys this part of what the leader does is about as good.
_ROUNDING = 1e-12


def improvements(study: AnyStudy, top: str, factor: float = HALF) -> Answer:
    """No row gets a verdict: that takes the tests of a design, which `compare` makes."""
    factor = _checked(factor)
    quantified = whole_tree(study, top)
    found = improved(quantified, top, factor)
    table = _table(found)
    now = float(found.now.mean())
    best = str(table.index[0]) if (table["reduction"] > 0).any() else None
    doubts = _close_race(table) if best else []
    method = (
        f"Each row multiplies one chance of going wrong by {factor:g}, in all attempts and levels and at that node "
        f"alone. `reduction` is the part of {top} that this removes, and `probability_best` the probability that no "
        "other row removes more. A fix may make another top event likelier, and no row is judged against a target."
    )
    notices = [*doubts, notice("method", method), *(notice("fewer_draws", text, [top]) for text in found.notes)]
    if quantified.tree.has_latents:
        notices += [notice("numerical_error", text) for text in quantified.tree.notes]
    return Answer(
        kind="improvements",
        title=f"{top} after each fix",
        table=table,
        conclusion=_conclusion(table, top, factor, now, doubts)
        if best
        else Conclusion(f"No single fix makes {top} rarer."),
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


def _table(found: Improved) -> pd.DataFrame:
    table = estimates(found.after, "event").drop(columns="sd")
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


def _conclusion(table: pd.DataFrame, top: str, factor: float, now: float, doubts: list[Notice]) -> Conclusion:
    first = table.iloc[0]
    change = {0: "If it never happened", HALF: "If it happened half as often"}.get(factor, f"At {factor:g}x its chance")
    after = with_interval(*first[["mean", "low", "high"]])
    return Conclusion(
        f"Fixing {first.name} lowers {top} most{', but not clearly so' if doubts else ''}.",
        f"{change}, {top} would go from {percent(now)} to {after}, which is {percent(first['reduction'])} rarer.",
        joined(*map(str, doubts)),
    )
