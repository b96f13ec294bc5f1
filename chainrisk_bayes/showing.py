"""Shows a pipeline, a tree or a study: gathers its figures, and hands them to `report`.

matplotlib and Jinja are slow to import, so what needs them is imported only when it is asked for.
"""

import base64
import io
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from chainrisk_bayes.analysis.dossier import parts
from chainrisk_bayes.analysis.dossier.gathering import gather
from chainrisk_bayes.errors import ChainRiskError, LimitError, suggest
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.guard.outputs import Content, Output
from chainrisk_bayes.ledger.evidence import inputs_behind
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.report.commands import Reword
from chainrisk_bayes.report.display import Picture, Section, as_html
from chainrisk_bayes.report.places import ReportPlaces
from chainrisk_bayes.report.sections import model_in_words, overview_sections
from chainrisk_bayes.report.title_block import TitleBlock
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.base import BaseStudy
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.outline.boxes import Outline
from chainrisk_bayes.trees.outline.outlining import unsolved_outline
from chainrisk_bayes.trees.questions import AnyStudy, importance_table
from chainrisk_bayes.trees.sources import SourcedTree

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TREE_DRAWING = Content("drawing", (".png", ".svg", ".pdf"), "For Open-PSA, use .xml.")
_PLOTS = ("posterior", "contributions", "importance", "parameters", "pipeline")
_GROUPED_PLOTS = ("contributions", "importance")
# Merely showing something has to be quick.
_MOST_NODES_DRAWN = 2000
_MOST_EVENTS_SOLVED = 300
_DOTS_AN_INCH = 200


def study_sections(study: BaseStudy) -> list[Section]:
    return overview_sections(parts.overview(study))


def write_report(
    study: AnyStudy,
    path: PathLike,
    sections: Iterable[Answer],
    tables: PathLike | None,
    overwrite: bool,
    title: TitleBlock,
    reword: Reword = str,
) -> None:
    from chainrisk_bayes.report import writing
    from chainrisk_bayes.report.assembling import document_of

    places = ReportPlaces(path, tables, inputs_behind(study.evidence), overwrite)
    places.check()
    writing.write_document(document_of(gather(study, sections), title), places, reword)


def plot_model(model: Model, page: int, ax: "Axes | None") -> "Figure":
    from chainrisk_bayes.report.plots import topology

    return topology.plot(model, parts.means_of_priors(model), page=page, ax=ax)


def _plot_fitted_model(study: AnyStudy, page: int, ax: "Axes | None") -> "Figure":
    from chainrisk_bayes.report.plots import topology

    if not isinstance(study, Study):
        raise ChainRiskError("A fault tree has no pipeline to draw. The tree's own `plot` draws its gates.")
    return topology.plot(study.model, parts.parameter_means(study), page=page, ax=ax)


def plot_tree(sourced: SourcedTree, outline: Outline, page: int, ax: "Axes | None") -> "Figure":
    from chainrisk_bayes.report.plots import fault_tree
    from chainrisk_bayes.report.tree_pages import TreePages

    return fault_tree.draw(TreePages(outline), page, under_alarm=sourced.in_doubt, ax=ax)


def write_tree_drawing(sourced: SourcedTree, outline: Outline, output: Output, page: int | None) -> None:
    """Write one page, or all: as a PDF's own pages, or else in one picture with each under the last."""
    from matplotlib.backends.backend_pdf import PdfPages

    from chainrisk_bayes.report.plots import fault_tree
    from chainrisk_bayes.report.tree_pages import TreePages

    pages = TreePages(outline)
    draw = partial(fault_tree.draw, pages, under_alarm=sourced.in_doubt)
    file = io.BytesIO()
    if page is None and output.ending == ".pdf":
        with PdfPages(file) as document:
            for number in range(1, len(pages.pages) + 1):
                document.savefig(draw(number))
    else:
        figure = fault_tree.draw_all(pages, under_alarm=sourced.in_doubt) if page is None else draw(page)
        figure.savefig(file, format=output.ending.removeprefix("."), dpi=_DOTS_AN_INCH)
    output.write(file.getvalue())


def model_as_html(model: Model) -> str:
    """Return the first page of the drawing, over what that does not show."""
    if len(model.nodes) > _MOST_NODES_DRAWN:
        return as_html([Section("", model_in_words(model).splitlines())])
    lines = [line for line in model_in_words(model).splitlines() if not line.startswith(("  nodes:", "  shocks:"))]
    return _with_picture(plot_model(model, 1, None), lines)


def tree_as_html(sourced: SourcedTree, words: str) -> str:
    """Return the first page of the first top event. A large tree is drawn unsolved, so that showing it is quick."""
    tree = sourced.tree
    lines = words.splitlines()
    if len(tree.events) <= _MOST_EVENTS_SOLVED:
        with suppress(LimitError):
            return _with_picture(plot_tree(sourced, sourced.outline(tree.tops[0]), 1, None), lines)
    unsolved = plot_tree(sourced, unsolved_outline(tree, tree.tops[0]), 1, None)
    return _with_picture(unsolved, [*lines, "Its chances are not worked out here: plot() does that."])


def _with_picture(figure: "Figure", lines: list[str]) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=_DOTS_AN_INCH)
    title, *rest = lines
    picture = Picture(base64.b64encode(image.getvalue()).decode(), round(100 * figure.get_figwidth()))
    return as_html([Section(title, [line.strip() for line in rest], picture=picture)])


def plot_study(study: AnyStudy, kind: str, top: str | None, by: str, ax: "Axes | None", page: int = 1) -> "Figure":
    from chainrisk_bayes.report import plotting

    if kind not in _PLOTS:
        hint = f"For that top event, write top={kind!r}." if str(kind) in study.tops else suggest(kind, _PLOTS)
        raise ChainRiskError(f"There is no plot {kind!r}. {hint}")
    if top is not None:
        study.one_top(top)  # Some kinds do not use it, and would let a misspelt name pass.
    if kind not in _GROUPED_PLOTS and by != "event":
        raise ChainRiskError(f"The plot {kind!r} has no grouping. `by` is for {' and '.join(_GROUPED_PLOTS)}.")
    if kind == "pipeline":
        return _plot_fitted_model(study, page, ax)
    if page != 1:
        raise ChainRiskError(f"The plot {kind!r} has one page. Leave out `page`.")
    if kind == "parameters":
        return plotting.plot_parameters(parts.prior_and_posterior(study), study.alarms, ax)
    if kind == "posterior" and top is None and ax is None:
        return plotting.plot_posterior(study.tops, study.alarms)
    top = study.one_top(top)
    if kind == "posterior":
        return plotting.plot_posterior({top: study.tops[top]}, study.alarms, ax)
    if kind == "contributions":
        return plotting.plot_contributions(parts.contribution_table(study, top, str(by)), study.alarms, ax)
    return plotting.plot_importance(importance_table(study, top, str(by)), top, study.alarms, ax)
