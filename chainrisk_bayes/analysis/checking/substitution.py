"""Whether nodes are less coupled after a change than before it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.checking.pairs import BOTH, Interval, Pair, measures, pair_frame, pairs_of, with_intervals
from chainrisk_bayes.analysis.checking.panel import Panel
from chainrisk_bayes.errors import listed
from chainrisk_bayes.notices import gravest_first, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.estimates import HIGH, LOW
from chainrisk_bayes.study.verdicts import CONFIDENCE
from chainrisk_bayes.wording import belief, counted, joined

_COLUMNS = ["before", "after", "factor", "low", "high", "probability_fell", "verdict"]
_DETAIL_COLUMNS = ["before", "before_low", "before_high", "after", "after_low", "after_high"]
_DETAIL_TITLES = {
    "both": "Share of runs in which both fail",
    "odds_ratio": "Odds ratio",
    "beta_factor": "Beta factor",
    "ratio": "Joint failures over those expected",
}


@dataclass(frozen=True)
class _Change:
    """One pair's row of the table, and its measures on either side. A pair that cannot be judged has none."""

    row: Mapping[str, object]
    before: Mapping[str, Interval] = field(default_factory=dict)
    after: Mapping[str, Interval] = field(default_factory=dict)

    def detail_row(self, measure: str) -> dict[str, float]:
        if not self.before:
            return {}
        return dict(zip(_DETAIL_COLUMNS, (*self.before[measure], *self.after[measure]), strict=True))


def compare_dependence(before: Panel, after: Panel, substituted: str | None, seed: int) -> Answer:
    """The two panels have the same nodes in the same order."""
    random = np.random.default_rng(seed)
    pairs = list(pairs_of(before))
    matched = list(zip(pairs, pairs_of(after), strict=True))
    judged = sum(not (old.lack or new.lack) for old, new in matched)
    confidence = 1 - (1 - CONFIDENCE) / max(1, judged)
    changes = [_change(old, new, confidence, random) for old, new in matched]
    table = pair_frame(before, pairs, [change.row for change in changes], _COLUMNS)
    details = {}
    for measure, title in _DETAIL_TITLES.items():
        details[title] = pair_frame(before, pairs, [change.detail_row(measure) for change in changes], _DETAIL_COLUMNS)
    method = (
        "Coupling is the odds ratio, which does not move merely because a node errs less. factor is after over before, "
        f"with its 90% interval. A verdict takes a probability of {confidence:.4g}, which allows for the number of "
        "pairs."
    )
    return Answer(
        "dependence_change",
        f"Coupling before ({before.source}) and after ({after.source})",
        table,
        _conclusion(table, judged, substituted),
        figures={verdict: int((table["verdict"] == verdict).sum()) for verdict in ("fell", "rose")},
        details=details,
        notices=gravest_first([*before.notices, *after.notices, notice("method", method)]),
    )


def _change(old: Pair, new: Pair, confidence: float, random: np.random.Generator) -> _Change:
    if lack := old.lack or new.lack:
        return _Change({"verdict": lack})
    old_draws = old.draws(random)
    new_draws = new.draws(random)
    before = with_intervals(old, random) | {"both": _share_of_both(old, old_draws)}
    after = with_intervals(new, random) | {"both": _share_of_both(new, new_draws)}
    factors = measures(new_draws)["odds_ratio"] / measures(old_draws)["odds_ratio"]
    median, low, high = np.quantile(factors, (0.5, LOW, HIGH))
    probability_fell = float((factors < 1).mean())
    if probability_fell >= confidence:
        verdict = "fell"
    elif 1 - probability_fell >= confidence:
        verdict = "rose"
    else:
        verdict = "undecided"
    row = {
        "before": before["odds_ratio"].value,
        "after": after["odds_ratio"].value,
        "factor": median,
        "low": low,
        "high": high,
        "probability_fell": probability_fell,
        "verdict": verdict,
    }
    return _Change(row, before, after)


def _share_of_both(pair: Pair, draws: np.ndarray) -> Interval:
    share = pair.both / pair.runs
    low, high = np.quantile(draws[:, BOTH], (LOW, HIGH))
    return Interval(share, min(low, share), high)


def _conclusion(table: pd.DataFrame, judged: int, substituted: str | None) -> Conclusion:
    unjudged = ""
    if judged < len(table):
        unjudged = f"{counted(len(table) - judged, 'pair')} cannot be judged on one side or both. Record more runs."
    if not judged:
        return Conclusion("The runs cannot show whether the coupling changed.", doubt=unjudged)
    moves = set(table["verdict"]) & {"fell", "rose"}
    if not moves:
        return Conclusion(
            "The runs do not show that the coupling changed, so take no credit for the change.",
            f"The probability that it fell is {belief(table['probability_fell'].max())} at best.",
            unjudged,
        )
    answer = "The coupling fell for some pairs of nodes, and rose for others."
    if len(moves) == 1:
        (move,) = moves
        pairs = "" if len(table) == 1 else f" for {(table['verdict'] == move).sum():,} of the {len(table):,} pairs"
        answer = (
            f"The coupling {move}{pairs}: the nodes are {'less' if move == 'fell' else 'more'} prone to fail together."
        )
    cause = "That names no cause, unless just one thing was changed: if so, give it as `substituted`."
    if substituted:
        cause = f"If {substituted} was all that changed, on the same mix of tasks, then that caused it."
    step = "See also that the share of runs in which both fail went the right way."
    return Conclusion(answer, joined(*_changes_in_words(table)), joined(cause, unjudged), step)


def _changes_in_words(table: pd.DataFrame) -> list[str]:
    sentences = []
    for verdict, probabilities in (("fell", table["probability_fell"]), ("rose", 1 - table["probability_fell"])):
        pairs = [
            f"{first} with {second} (probability {belief(probability)})"
            for (first, second), probability in probabilities[table["verdict"] == verdict].items()
        ]
        if pairs:
            sentences.append(f"It {verdict} for {listed(pairs, 3)}.")
    return sentences
