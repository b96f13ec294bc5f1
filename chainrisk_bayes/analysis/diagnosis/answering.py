"""Given what is known of one run, the chance that each initiator happened in it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.diagnosis.cells import KnownRun
from chainrisk_bayes.analysis.diagnosis.joint import Joint, joint_chances
from chainrisk_bayes.errors import listed
from chainrisk_bayes.notices import Notice, gravest_first, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.approximations import approximation_code
from chainrisk_bayes.study.estimates import HIGH, LOW
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import joined, percent, with_interval

_FEWEST_DRAWS = 40
_LIKELY = 0.5
_SURE = 0.95
_CLOSE = 0.8  # Of the leader's chance.
_DIGITS = 12  # Further ones are rounding, which must not make a certain event read as 99.9999999999999%.
_BY_DESIGN = "No initiator happened in this run: its course is by design."
_METHOD = (
    "`mean` is the chance that the initiator happened at least once in this run, in an execution that ran, whether or "
    "not it did harm. Several can happen in one run, so the chances need not add up to 1. The run counts as a new one."
)


def diagnose(study: Study, run: KnownRun) -> Answer:
    """Weigh each draw by its chance of giving the cells, which makes the mean E[P(it and cells)] / E[P(cells)]."""
    study.require_columns(run.columns, "A diagnosis")
    joint = joint_chances(study.model, study.table, run)
    possible = joint.cells > 0
    weights = joint.cells[possible] / joint.cells.sum()
    chances = np.minimum(joint.together[:, possible] / joint.cells[possible], 1.0)
    table = _table(joint.names, chances, weights)
    notices = [
        *run.notices,
        *_on_draws(study, joint, chances, weights),
        *_on_summation(joint, chances @ weights),
        *_beyond_ledgers(study, run),
        notice("method", _METHOD),
    ]
    has_cause = bool((table["mean"] > 0).any())
    cells = listed((f"{name} = {word}" for name, word in run.words.items()), 4)
    return Answer(
        kind="diagnosis",
        title=f"What went wrong, given {cells}",
        table=table,
        conclusion=_conclusion(table) if has_cause else Conclusion(_BY_DESIGN),
        figures={"likeliest": table.index[0] if has_cause else None, "cells": run.words},
        notices=gravest_first(notices),
    )


def _table(names: list[str], chances: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    ends = [np.quantile(row, (LOW, HIGH), weights=weights, method="inverted_cdf") for row in chances]
    figures = np.column_stack([chances @ weights, np.reshape(ends, (-1, 2))])
    figures[figures.round(_DIGITS) == 1] = 1.0
    table = pd.DataFrame(figures, pd.Index(names, name="initiator"), ["mean", "low", "high"])
    return table.sort_values("mean", ascending=False, kind="stable")


def _on_draws(study: Study, joint: Joint, chances: np.ndarray, weights: np.ndarray) -> Iterator[Notice]:
    if joint.is_thinned:
        yield notice("fewer_draws", f"To bound the cost, this uses {len(joint.cells):,} of the {study.draws:,} draws.")
    effective = 1 / np.sum(weights**2)
    depends_on_draws = len(weights) == 1 or not np.allclose(chances, chances[:, :1])
    if effective < _FEWEST_DRAWS <= len(joint.cells) and depends_on_draws:
        text = (
            f"Few draws make such a run likely, so the diagnosis rests on about {effective:.0f} of them. Use more "
            "draws, or fit a ledger that has runs like this one."
        )
        yield notice("too_few_draws", text)


def _on_summation(joint: Joint, means: np.ndarray) -> Iterator[Notice]:
    summation = joint.summation
    if summation.errors is None:
        return
    # Each figure is a ratio, whose relative error is at most that of its two parts together.
    seen = means > 0
    error = summation.errors[0] + (means[seen] * summation.errors[1:][seen]).max(initial=0)
    yield notice(approximation_code(summation, error), f"{summation.method}. No chance is off by over {error:.1g}.")


def _beyond_ledgers(study: Study, run: KnownRun) -> Iterator[Notice]:
    words = run.words
    for name, (least, greatest) in study.posterior.ranges.items():
        if name in words and not least <= float(words[name]) <= greatest:
            text = (
                f"In the ledgers {name} runs from {least:,.8g} to {greatest:,.8g}. At {words[name]}, the figures rest "
                "on the slopes going on as they do."
            )
            yield notice("extrapolated", text, [name])


def _conclusion(table: pd.DataFrame) -> Conclusion:
    first = table.iloc[0]
    if table["mean"].sum() < _LIKELY:  # The sum bounds the chance that any happened.
        chance = with_interval(*first[["mean", "low", "high"]])
        return Conclusion("Probably no initiator happened in this run.", f"The likeliest is {first.name}, at {chance}.")
    sure = table.index[table["mean"] == 1]
    others = table["mean"].iloc[max(1, len(sure)) :]
    if len(sure):
        answer = f"{listed(sure, 6)} happened in this run."
        figures = ["The model allows these cells in no other way."]
    else:
        answer = f"The likeliest thing to have gone wrong in this run is {first.name}."
        figures = [f"Its chance is {with_interval(*first[['mean', 'low', 'high']])}."]
    doubts = ["That is under an even chance, so the cells point to no one cause."] if first["mean"] < _LIKELY else []
    if len(others) and others.iloc[0] > 0:
        figures.append(f"Next comes {others.index[0]}, at {percent(others.iloc[0])}.")
        if first["mean"] < _SURE and others.iloc[0] >= _CLOSE * first["mean"]:
            doubts.append("The cells do not tell these two apart.")
    return Conclusion(answer, joined(*figures), joined(*doubts))
