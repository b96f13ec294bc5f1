"""A simulation's tally as an answer."""

import math
from collections.abc import Mapping

import pandas as pd

from chainrisk_bayes.model.description import OUTCOMES, Model
from chainrisk_bayes.notices import methods
from chainrisk_bayes.simulation.encoding import BY_DESIGN
from chainrisk_bayes.simulation.tally import Tally
from chainrisk_bayes.study.answer import Answer

METHOD = (
    "A run's first cause is the earliest defect, shock hit, false alarm or timeout behind its outcome: one that was "
    "recovered, mended or outvoted does not count. These are frequencies with their Monte Carlo standard errors; the "
    "analysis gives credible intervals, and its contributions share a run among all its causes."
)


def tallied(model: Model, found: Tally, notes: tuple[str, ...] = ()) -> Answer:
    """Return the runs by first cause, by outcome and by top event."""
    by_outcome = pd.DataFrame.from_dict(dict(found.causes), orient="index", columns=list(OUTCOMES), dtype=int)
    causes = _frequencies(by_outcome.sum(axis=1).to_dict(), found.runs, "first_cause")
    causes = causes.join(by_outcome.loc[:, by_outcome.any()]).sort_values("runs", ascending=False, kind="stable")
    tops = _frequencies(found.top_events, found.runs, "top event")
    tops["when"] = [str(top.when) for top in model.top_events.values()]
    advice = f"{found.outcomes['correct']:,} of {found.runs:,} runs ended correct."
    if wrong := found.outcomes["wrong"]:
        first = causes["wrong"].idxmax()
        advice += f" Of the {wrong:,} wrong ones, {causes['wrong'].max() / wrong:.0%} began with {first}."
    elif len(others := causes.drop(BY_DESIGN, errors="ignore")):
        advice += f" None was wrong; the commonest cause of a stop was {others.index[0]}."
    return Answer(
        "tally",
        "Simulated runs by first escaped cause",
        causes,
        advice,
        {"runs": found.runs},
        {"Outcomes": _frequencies(found.outcomes, found.runs, "outcome"), "Top events": tops},
        methods((METHOD, *notes)),
    )


def _frequencies(counts: Mapping, runs: int, index: str) -> pd.DataFrame:
    # Counting one event at least keeps a frequency of 0 or 1 from looking certain.
    rows = [(n, n / runs, math.sqrt(max(n * (runs - n) / runs, 1)) / runs) for n in counts.values()]
    return pd.DataFrame(rows, pd.Index(counts, name=index), ["runs", "share", "monte_carlo_error"])
