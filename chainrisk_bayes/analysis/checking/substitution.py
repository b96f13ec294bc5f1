"""Whether nodes are less coupled after a change than before it."""

from typing import Any

import numpy as np

from chainrisk_bayes.analysis.checking.dependence import pair_frame
from chainrisk_bayes.analysis.checking.pairs import Pair, measures, pairs_of, with_intervals
from chainrisk_bayes.analysis.checking.panel import Panel
from chainrisk_bayes.errors import listed
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.estimates import HIGH, LOW
from chainrisk_bayes.study.verdicts import CONFIDENCE

_COLUMNS = ["before", "after", "factor", "low", "high", "probability_fell", "verdict"]
_OTHERS = {"beta_factor": "Beta factor", "ratio": "Joint failures over those expected"}
_ENDS = [f"{side}{end}" for side in ("before", "after") for end in ("", "_low", "_high")]


def compare_dependence(before: Panel, after: Panel, substituted: str | None, seed: int) -> Answer:
    """The two panels have the same nodes in the same order."""
    random = np.random.default_rng(seed)
    old, new = list(pairs_of(before)), list(pairs_of(after))
    judged = sum(not (a.lack or b.lack) for a, b in zip(old, new, strict=True))
    sure = 1 - (1 - CONFIDENCE) / max(1, judged)
    rows = [_compared(a, b, sure, random) for a, b in zip(old, new, strict=True)]
    table = pair_frame(before, old, [row["main"] for row in rows], _COLUMNS)
    details = {
        title: pair_frame(before, old, [row.get(name, {}) for row in rows], _ENDS)
        for name, title in {"both": "Share of runs in which both fail", "odds_ratio": "Odds ratio", **_OTHERS}.items()
    }
    said = []
    for word in ("fell", "rose"):
        if len(found := table[table["verdict"] == word]):
            chances = found["probability_fell"] if word == "fell" else 1 - found["probability_fell"]
            pairs = (f"{a} with {b} (probability {min(p, 0.999):.3f})" for (a, b), p in chances.items())
            said.append(f"The coupling {word} for {listed(pairs, 3)}.")
    if said and substituted:
        said.append(
            f"If {substituted} was all that changed, on the same mix of tasks, then that caused it. See also that the "
            "share of runs in which both fail went the right way."
        )
    elif said:
        said.append("That names no cause, unless just one thing was changed: if so, give it as `substituted`.")
    elif judged:
        said.append(
            f"The runs do not show that the coupling changed{f' with {substituted}' if substituted else ''}: the "
            f"probability that it fell is at most {table['probability_fell'].max():.2f}. Take no credit for the change."
        )
    if judged < len(table):
        said.append(f"{len(table) - judged:,} pair(s) cannot be judged on one side or both. Record more runs.")
    method = (
        "Coupling is the odds ratio, which does not move merely because a node errs less. factor is after over before, "
        f"with its 90% interval. A verdict takes a probability of {sure:.4g}, which allows for the number of pairs."
    )
    return Answer(
        "dependence_change",
        f"Coupling before ({before.source}) and after ({after.source})",
        table,
        " ".join(said),
        {word: int((table["verdict"] == word).sum()) for word in ("fell", "rose")},
        details,
        methods((*dict.fromkeys([*before.notes, *after.notes]), method)),
    )


def _compared(old: Pair, new: Pair, sure: float, random: np.random.Generator) -> dict[str, dict[str, Any]]:
    if lack := old.lack or new.lack:
        return {"main": {"verdict": lack}}
    draws = old.draws(random), new.draws(random)
    factors = measures(draws[1])["odds_ratio"] / measures(draws[0])["odds_ratio"]
    fell, found = float((factors < 1).mean()), (with_intervals(old, random), with_intervals(new, random))
    for figures, pair, drawn in zip(found, (old, new), draws, strict=True):
        share, (low, high) = pair.table[3] / pair.table.sum(), np.quantile(drawn[:, 3], (LOW, HIGH))
        figures["both"] = share, min(low, share), high
    word = "fell" if fell >= sure else "rose" if 1 - fell >= sure else "undecided"
    main = (found[0]["odds_ratio"][0], found[1]["odds_ratio"][0], *np.quantile(factors, (0.5, LOW, HIGH)), fell, word)
    rows = {name: dict(zip(_ENDS, (*found[0][name], *found[1][name]), strict=True)) for name in found[0]}
    return {"main": dict(zip(_COLUMNS, main, strict=True)), **rows}
