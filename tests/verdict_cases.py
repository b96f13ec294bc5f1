"""Small models and synthetic ledgers for the tests of verdicts."""

import numpy as np
import pandas as pd

import chainrisk_bayes as cr
from tests.checking_data import fitted


def wrong(target):
    return {"top": {"when": "wrong", "target": target}}


def agent(target, error="unknown", **keys):
    return cr.Pipeline(cr.stage("agent", error), top_events=wrong(target), **keys)


def voter(target, **keys):
    """It states that tasks are alike, so `failing_together` refutes it."""
    steps = cr.voter("vote", *(cr.stage(name, "unknown") for name in "abc"))
    return cr.Pipeline(steps, top_events=wrong(target), **{"task_variation": "none", **keys})


def outcomes(failures, runs, **columns):
    return pd.DataFrame({"outcome": ["wrong", "correct"], "count": [failures, runs - failures], **columns})


def failing_together(all_three=300, each_alone=30, runs=10_000):
    rows = [(1, 1, 1, "wrong", all_three), (0, 0, 0, "correct", runs - all_three - 3 * each_alone)]
    rows += [(*alone, "correct", each_alone) for alone in np.eye(3, dtype=int)]
    return pd.DataFrame(rows, columns=["a.wrong", "b.wrong", "c.wrong", "outcome", "count"])


def alarms(holder):
    return {notice.code for notice in holder.notices if notice.severity == "alarm"}


def judged(pipeline, *ledgers):
    """Return the summary's row for the event `top`, and the codes of the alarms."""
    result = fitted(pipeline, *ledgers)
    return result.summary().loc["top"], alarms(result)
