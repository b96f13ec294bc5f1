"""The ledgers' own count of a top event: for all runs, for each source that differs, and the one that stands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.inference.materiality import differ_materially
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.frequencies import Frequency, frequency
from chainrisk_bayes.study.checks.observed import Observed
from chainrisk_bayes.study.checks.settling import Settling
from chainrisk_bayes.study.checks.sources import Difference, Sources
from chainrisk_bayes.study.checks.tails import deviance, predictive_tails
from chainrisk_bayes.study.verdicts import verdict
from chainrisk_bayes.wording import percent

_UNSURPRISING = 2.0  # A count with less deviance from the median draw has both tails far over these levels.
_LEVEL = 0.001  # Of each tail.
_LEVEL_AGAINST_MET = 0.015  # Of the upper tail, where the model says met: that is the worst word to get wrong.


@dataclass(frozen=True)
class OwnCount:
    """`standing` is the figure that a verdict can rest on. Where a source has none, it is not `complete`."""

    pooled: Frequency
    standing: Frequency
    by_source: tuple[Frequency, ...] = ()
    complete: bool = True


def own_count(observed: Observed, settling: Settling, differences: Sequence[Difference]) -> OwnCount | None:
    pooled = frequency(observed, settling, observed.natural, "")
    if pooled is None:
        return None
    by_source: list[Frequency] = []
    current: list[Frequency | None] = []
    for difference in differences:
        figures = _by_group(observed, settling, difference.sources)
        by_source += filter(None, figures)
        current += figures[-1:] if difference.sources.ordered else figures
    standing = max(filter(None, current), key=lambda figure: figure.rate, default=pooled)
    return OwnCount(pooled, standing, tuple(by_source), complete=None not in current)


def _by_group(observed: Observed, settling: Settling, sources: Sources) -> list[Frequency | None]:
    figures = []
    for group, label in enumerate(sources.labels):
        rows = (sources.groups == group) & observed.natural
        if rows.any():  # A campaign of injected faults is no source of real work.
            figures.append(frequency(observed, settling, rows, f"{sources.name} {label}"))
    return figures


def contradiction(
    top: str,
    counted: Frequency,
    draws: np.ndarray,
    target: float | None,
    levels: int,
    advice: str = "result.check_fit() may show why.",
) -> Notice | None:
    """Return an alarm if a count lies outside what the draws predict. The false alarms are shared by `levels` tests."""
    if deviance(counted.rate * counted.effective, counted.effective, float(np.median(draws))) < _UNSURPRISING:
        return None
    predicted = float(draws.mean())
    least = counted.rate * (1 - counted.unsettled)
    most = least + counted.unsettled
    _, above = predictive_tails(least * counted.effective, counted.effective, draws)
    below, _ = predictive_tails(most * counted.effective, counted.effective, draws)
    said = None if target is None else verdict(draws, target)
    if above >= (_LEVEL_AGAINST_MET if said == "met" else _LEVEL) / levels and below >= _LEVEL / levels:
        return None
    # However slight, a difference matters if it turns the verdict.
    turns = target is not None and said != "undecided" and verdict(counted.draws, target) != said
    if not (turns or differ_materially(counted.rate, predicted)):
        return None
    text = (
        f"The ledger contradicts the model on {top}: it happened in {percent(counted.rate)} of {counted.runs:,} runs, "
        f"where the model gives {percent(predicted)}. {advice}"
    )
    return notice("top_event_contradicted", text, [top])
