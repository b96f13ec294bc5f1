"""The plots of a study and of an answer. Each is marked if its figures are in doubt, as it may be passed on alone."""

import importlib.util
from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.analysis.dossier.contents import ContributionTable, PriorAndPosterior
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.report import style
from chainrisk_bayes.report.plots import contributions, importance, parameters, posterior
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.base import TopEstimate

_IN_DOUBT = "In doubt: the model's figures. See the result's warnings"


def plot_posterior(tops: Mapping[str, TopEstimate], alarms: Sequence[Notice], ax: Axes | None = None) -> Figure:
    figure = posterior.plot(tops, ax=ax)
    if all(top.counted for top in tops.values()):
        return _marked(figure, ax, alarms, "The ledger's own count, since the model is in doubt")
    return _marked(figure, ax, alarms)


def plot_contributions(causes: ContributionTable, alarms: Sequence[Notice], ax: Axes | None = None) -> Figure:
    """`alarms` are those of the study."""
    figure = contributions.plot(causes.table, causes.top, ax=ax)
    if alarms:
        return _marked(figure, ax, alarms)
    return _marked(figure, ax, causes.alarms, "In doubt: the sampler did not converge for these parts")


def plot_importance(table: pd.DataFrame, top: str, alarms: Sequence[Notice], ax: Axes | None = None) -> Figure:
    return _marked(importance.plot(table, top, ax=ax), ax, alarms)


def plot_parameters(uncertain: PriorAndPosterior, alarms: Sequence[Notice], ax: Axes | None = None) -> Figure:
    figure = parameters.plot(uncertain.prior, uncertain.posterior, chances=uncertain.all_chances, ax=ax)
    return _marked(figure, ax, alarms)


def has_plot(answer: Answer) -> bool:
    return importlib.util.find_spec(_plot_module(answer)) is not None


def plot_answer(answer: Answer, ax: Axes | None = None) -> Figure:
    if not has_plot(answer):
        raise ChainRiskError(f"{answer.title}: this analysis is a table, and has no plot.")
    figure = importlib.import_module(_plot_module(answer)).plot(answer, ax=ax)
    return _marked(figure, ax, answer.alarms)


def _plot_module(answer: Answer) -> str:
    return f"chainrisk_bayes.report.plots.{answer.kind}"


def _marked(figure: Figure, ax: Axes | None, alarms: Sequence[Notice | str], words: str = _IN_DOUBT) -> Figure:
    if alarms:
        style.flag(ax or figure.axes[0], words)
    return figure
