"""A simulation's tally as an answer."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

import pandas as pd

from chainrisk_bayes.model.description import OUTCOMES, Model
from chainrisk_bayes.notices import gravest_first, notice
from chainrisk_bayes.simulation.encoding import BY_DESIGN
from chainrisk_bayes.simulation.tally import Tally
from chainrisk_bayes.study.answer import Answer, Conclusion

_MAIN_CAUSES = 5
_METHOD = (
    "A run's first cause is the earliest defect, shock hit, false alarm or timeout behind its outcome: one that was "
    "recovered, fixed or outvoted does not count. These are frequencies with their Monte Carlo standard errors; the "
    "analysis gives credible intervals, and its contributions share a run among all its causes."
)


def tallied(model: Model, tally: Tally, *, has_injections: bool) -> Answer:
    """Return the runs by first cause, by outcome and by top event."""
    causes = _by_first_cause(tally)
    tops = _frequencies(tally.top_events, tally.runs, "top event")
    tops["when"] = [str(top.when) for top in model.top_events.values()]
    notices = [notice("method", _METHOD)]
    injected = ""
    if has_injections:
        injected = "Faults were injected, so these frequencies are not those of real work."
        notices.append(notice("faults_injected", injected))
    answer = f"{tally.outcomes['correct']:,} of {tally.runs:,} simulated runs ended correct."
    return Answer(
        kind="tally",
        title="Simulated runs by first escaped cause",
        table=causes,
        conclusion=Conclusion(answer, _causes_in_words(tally, causes), injected),
        figures={"runs": tally.runs},
        details={"Outcomes": _frequencies(tally.outcomes, tally.runs, "outcome"), "Top events": tops},
        notices=gravest_first(notices),
    )


def main_first_causes(tally: Tally, outcomes: Collection[str]) -> pd.DataFrame:
    """Return the commonest first causes of some outcomes. Their `share` is of the runs that ended so."""
    counts = +Counter({cause: sum(ends[outcome] for outcome in outcomes) for cause, ends in tally.causes.items()})
    return _frequencies(dict(counts.most_common(_MAIN_CAUSES)), counts.total(), "first_cause")


def _by_first_cause(tally: Tally) -> pd.DataFrame:
    by_outcome = pd.DataFrame.from_dict(dict(tally.causes), orient="index", columns=list(OUTCOMES), dtype=int)
    totals = _frequencies(by_outcome.sum(axis=1).to_dict(), tally.runs, "first_cause")
    outcomes_reached = by_outcome.loc[:, by_outcome.any()]
    return totals.join(outcomes_reached).sort_values("runs", ascending=False, kind="stable")


def _frequencies(counts: Mapping[str, int], runs: int, label: str) -> pd.DataFrame:
    rows = [(count, count / runs, _standard_error(count, runs)) for count in counts.values()]
    return pd.DataFrame(rows, pd.Index(counts, name=label), ["runs", "share", "monte_carlo_error"])


def _standard_error(count: int, runs: int) -> float:
    """A variance of one event at least keeps a frequency of 0 or 1 from looking certain."""
    variance_of_count = count * (runs - count) / runs
    return math.sqrt(max(variance_of_count, 1)) / runs


def _causes_in_words(tally: Tally, causes: pd.DataFrame) -> str:
    wrong = tally.outcomes["wrong"]
    if wrong:
        share = causes["wrong"].max() / wrong
        return f"Of the {wrong:,} wrong ones, {share:.0%} began with {causes['wrong'].idxmax()}."
    faults = causes.drop(BY_DESIGN, errors="ignore")
    if len(faults):
        return f"None was wrong; the commonest cause of a stop was {faults.index[0]}."
    return ""
