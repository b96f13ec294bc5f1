"""Draws a pipeline, a tree, a study or an answer, by handing each plot what it shows."""

import importlib.util
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.arguments import DRAWS
from chainrisk_bayes.errors import ChainRiskError, suggest
from chainrisk_bayes.inference.priors import draw_parameters, prior_means
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import texts
from chainrisk_bayes.report import style
from chainrisk_bayes.report.plots import contributions, fault_tree, importance, parameters, posterior, topology
from chainrisk_bayes.study import tables
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.estimates import estimates
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees import questions
from chainrisk_bayes.trees.priors import draw_deviates
from chainrisk_bayes.trees.questions import AnyStudy
from chainrisk_bayes.trees.sources import SourcedTree
from chainrisk_bayes.trees.study import TreeStudy

KINDS = ("posterior", "contributions", "importance", "parameters")


def plot_model(model: Model, page: int, ax: Axes | None) -> Figure:
    means = dict(zip(model.parameters, prior_means(model.parameters), strict=True))
    return topology.plot(model, means, page=page, ax=ax)


def plot_tree(sourced: SourcedTree, top: str, page: int, ax: Axes | None) -> Figure:
    chances = sourced.quantified.probabilities()
    shading = sourced.quantified.criticality(top)
    return fault_tree.plot(sourced.tree, chances, shading, top=top, page=page, doubted=sourced.in_doubt, ax=ax)


def _plot_module(answer: Answer) -> str:
    return f"chainrisk_bayes.report.plots.{answer.kind}"


def has_plot(answer: Answer) -> bool:
    return importlib.util.find_spec(_plot_module(answer)) is not None


def plot_answer(answer: Answer, ax: Axes | None = None) -> Figure:
    if not has_plot(answer):
        raise ChainRiskError(f"{answer.title}: this analysis is a table, and has no plot.")
    figure = importlib.import_module(_plot_module(answer)).plot(answer, ax=ax)
    if answer.alarms:
        style.in_doubt(ax or figure.axes[0])
    return figure


def plot_study(study: AnyStudy, kind: str, top: str | None = None, by: str = "event", ax: Axes | None = None) -> Figure:
    if kind not in KINDS:
        hint = f"For that top event, write top={kind!r}." if str(kind) in study.tops else suggest(kind, KINDS)
        raise ChainRiskError(f"There is no plot {kind!r}. {hint}")
    if kind == "posterior":
        names = list(study.tops) if top is None and ax is None else [study.one_top(top)]
        draw = partial(posterior.plot, {name: study.tops[name] for name in names})
    elif kind == "contributions":
        draw = partial(contributions.plot, tables.contributions(study, study.one_top(top)), study.one_top(top))
    elif kind == "importance":
        draw = partial(
            importance.plot, questions.importance_table(study, study.one_top(top), str(by)), study.one_top(top)
        )
    else:
        draw = partial(parameters.plot, *_before_and_after(study), chances=_all_chances(study))
    figure = draw(ax=ax)
    if texts(study.alarms):
        style.in_doubt(ax or figure.axes[0])
    return figure


def _all_chances(study: AnyStudy) -> bool:
    """Whether every parameter is a chance, rather than a rate, a loading or the like."""
    if isinstance(study, TreeStudy):
        return all(name in study.tree.events for name in study.parameters)
    return all(parameter.role in ("chance", "share") for parameter in study.parameters.values())


def _before_and_after(study: AnyStudy) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    names = [name for name, parameter in study.parameters.items() if parameter.uncertain]
    after, seed = tables.parameters(study).loc[names], study.posterior.seed
    if not study.evidence or (isinstance(study, TreeStudy) and not study.tree.sources):
        return after, None
    if isinstance(study, Study):
        drawn = dict(zip(study.parameters, draw_parameters(study.parameters, DRAWS, seed), strict=True))
    else:
        deviates = draw_deviates(study.tree, DRAWS, seed).items()
        drawn = {name if name in study.parameters else f"{name} (parameter)": row for name, row in deviates}
    return estimates({name: drawn[name] for name in names}), after
