"""A top event among the runs in which an agent makes so many calls."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.curve import curve_conclusion, read_values
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.exact.call_counts import ByCalls, chances_by_calls
from chainrisk_bayes.ledger.evidence import Runs
from chainrisk_bayes.model.covariates import Covariate
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.paths import PATH, parse_path
from chainrisk_bayes.notices import Notice, gravest_first, notice, texts
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.approximations import approximation_code
from chainrisk_bayes.study.estimates import estimates
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import joined

_USUAL_VALUES = 30
_LEAST_SHARE = 1e-290  # Below it, a ratio of two chances has lost its digits.
_NO_EXPERIMENT = "That compares runs, and is no experiment: the calls need not be the cause."


def call_curve(study: Study, name: str, written: object, top: str) -> Answer:
    """Return the top event's chance among the runs with each number of calls, and those runs' share of all."""
    study.require_exact(top, "a curve by calls")
    model = study.model
    agent = name.rpartition(".")[0]
    most = model.nodes[agent].steps * math.prod(loop.attempts for loop in model.loops_around[agent])
    counts = _usual_counts(most) if written is None else _read_counts(name, written, most)
    chances = chances_by_calls(model, study.table, agent, counts, model.top_events[top].when)
    table = _table(name, counts, chances)
    if written is not None and len(table) < len(counts):
        missing = listed((str(count) for count in counts if count not in table.index), 6)
        raise ChainRiskError(f"values: in this model no run's number of calls of {agent} is {missing}. Leave that out.")
    if table.empty:
        raise ChainRiskError(f"curve: in this model no work reaches {agent}.")
    ends = _calls_seen(study, agent)
    if ends:
        table["extrapolated"] = (table.index < ends[0]) | (table.index > ends[1])
    target = model.top_events[top].target
    beyond = list(_extrapolation(study, agent, ends, table))
    # The limit may lie far beyond any run, and its chance would then be a poor headline.
    seen = table.index[~table["extrapolated"]].tolist() if ends and written is None else []
    conclusion = curve_conclusion(table, top, name, target, joined(_NO_EXPERIMENT, *texts(beyond)), seen)
    step = f'For another limit, compare this result with set_parameter("{agent}.steps", n).'
    return Answer(
        kind="curve",
        title=f"{top} by {name}",
        table=table,
        conclusion=replace(conclusion, step=step),
        figures={"top": top, "covariate": name, "target": target, "ledger_range": ends},
        notices=gravest_first([*beyond, *_method(model, agent, top, chances)]),
        data={"log": False},
    )


def is_of_calls(model: Model, name: object) -> bool:
    return isinstance(name, str) and name not in model.covariates and name in map("{}.calls".format, model.agents)


def _usual_counts(most: int) -> list[int]:
    """Return all counts, or else ever fewer as they grow."""
    if most <= _USUAL_VALUES:
        return list(range(most + 1))
    return sorted({0, *np.rint(np.geomspace(1, most, _USUAL_VALUES)).astype(int).tolist()})


def _read_counts(name: str, written: object, most: int) -> list[int]:
    values = read_values(Covariate(name), written)
    for value in values:
        if not (float(value).is_integer() and 0 <= value <= most):
            raise ChainRiskError(
                f"values: {name} is a whole number from 0 to {most:,}, not {value:g}. For more calls, raise `steps`."
            )
    return [int(value) for value in values]


def _table(name: str, counts: Sequence[int], chances: ByCalls) -> pd.DataFrame:
    occurs = chances.runs > _LEAST_SHARE
    rows = [row for row in range(len(counts)) if occurs[row].any()]
    among = {str(row): chances.with_event[row, occurs[row]] / chances.runs[row, occurs[row]] for row in rows}
    table = estimates(among).set_axis(pd.Index([counts[row] for row in rows], name=name))
    return table.assign(runs=chances.runs[rows].mean(axis=1))


def _calls_seen(study: Study, agent: str) -> list[int] | None:
    """Return the fewest and the most calls in a run of the ledgers."""
    totals = []
    for runs in study.pooled:
        if not isinstance(runs, Runs):
            continue
        by_attempt = []
        for column, paths in runs.columns.items():
            place, _, word = column.rpartition(".")
            if word == PATH and place.partition("#")[0] == agent:
                lengths = np.array([*(len(parse_path(path)) for path in paths), -1])
                codes = runs.column(column)
                by_attempt.append(lengths[np.where(codes < 0, -1, codes)])
        if by_attempt:
            calls = np.array(by_attempt)
            totals += calls.clip(min=0).sum(axis=0)[(calls >= 0).any(axis=0)].tolist()
    return [min(totals), max(totals)] if totals else None


def _extrapolation(study: Study, agent: str, ends: Sequence[int] | None, table: pd.DataFrame) -> Iterator[Notice]:
    if ends is None and study.evidence:
        text = f"No fitted run lists the calls of {agent}, so nothing has tested the curve's shape."
        yield notice("extrapolated", text, [agent])
    elif ends and table["extrapolated"].any():
        beyond = listed(map(str, table.index[table["extrapolated"]]), 6)
        text = (
            f"In the ledgers {agent} makes {ends[0]} to {ends[1]} calls. The figures at {beyond} rest on other runs "
            "going as those do."
        )
        yield notice("extrapolated", text, [agent])


def _method(model: Model, agent: str, top: str, chances: ByCalls) -> Iterator[Notice]:
    attempts = ", over all its attempts" if model.loops_around[agent] else ""
    text = (
        f"`mean` is the chance of {top} among the runs in which {agent} ran and made so many calls{attempts}, and "
        "`runs` is their share of all runs. Those at the limit include the runs that it stopped."
    )
    yield notice("method", text)
    if chances.summation.errors is not None:
        error = 2 * float(chances.summation.errors.max())  # Of a ratio.
        text = f"The curve's relative error is at most {error:.1g}."
        yield notice(approximation_code(chances.summation, error), text, [top])
