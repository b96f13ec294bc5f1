"""Gathers what each plot of a result shows."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.api.cores import DRAWS
from chainrisk_bayes.api.result import Result
from chainrisk_bayes.api.tree_result import TreeResult
from chainrisk_bayes.errors import ChainRiskError, suggest
from chainrisk_bayes.inference.priors import draw_parameters
from chainrisk_bayes.report import style
from chainrisk_bayes.report.plots import contributions, importance, parameters, posterior
from chainrisk_bayes.study.estimates import estimates
from chainrisk_bayes.trees.priors import draw_deviates

type AnyResult = Result | TreeResult

KINDS = ("posterior", "contributions", "importance", "parameters")


def plot(result: AnyResult, kind: str, top: str | None = None, by: str = "event", ax: Axes | None = None) -> Figure:
    if kind not in KINDS:
        hint = f"For that top event, write top={kind!r}." if str(kind) in result._tops else suggest(kind, KINDS)
        raise ChainRiskError(f"There is no plot {kind!r}. {hint}")
    if kind == "posterior":
        names = list(result._tops) if top is None and ax is None else [result._top(top)]
        draw = partial(posterior.plot, {name: result._tops[name] for name in names})
    elif kind == "contributions":
        draw = partial(contributions.plot, result.contributions(top), result._top(top))
    elif kind == "importance":
        draw = partial(importance.plot, result.importance(top, by=by), result._top(top))
    else:
        draw = partial(parameters.plot, *_before_and_after(result), chances=_all_chances(result))
    figure = draw(ax=ax)
    if result._alarms:
        style.in_doubt(ax or figure.axes[0])
    return figure


def _all_chances(result: AnyResult) -> bool:
    """Whether every parameter is a chance, rather than a rate, a loading or the like."""
    if isinstance(result, TreeResult):
        return all(name in result.tree.events for name in result._parameters)
    return all(parameter.role in ("chance", "share") for parameter in result._parameters.values())


def _before_and_after(result: AnyResult) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    names = [name for name, parameter in result._parameters.items() if parameter.uncertain]
    after, seed = result.parameters().loc[names], result._posterior.seed
    if not result._evidence or (isinstance(result, TreeResult) and not result.tree.sources):
        return after, None
    if isinstance(result, Result):
        drawn = dict(zip(result._parameters, draw_parameters(result._parameters, DRAWS, seed), strict=True))
    else:
        deviates = draw_deviates(result.tree, DRAWS, seed).items()
        drawn = {name if name in result._parameters else f"{name} (parameter)": row for name, row in deviates}
    return estimates({name: drawn[name] for name in names}), after
