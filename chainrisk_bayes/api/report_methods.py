"""The methods that draw a pipeline or a result, and write its report."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from chainrisk_bayes.api.analysis import Analysis
from chainrisk_bayes.api.base_result import BaseResult
from chainrisk_bayes.api.cores import PipelineCore
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.inference.priors import prior_means

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class PipelinePlots(PipelineCore):
    def plot(self, *, page: int = 1, ax: "Axes | None" = None) -> "Figure":
        """Draw the nodes with their loops, fallbacks and shocks, and return the matplotlib figure.

        A long pipeline has more than one `page`, and the drawing says how many.

        >>> import chainrisk_bayes as cr
        >>> figure = cr.example("refund-assistant").plot()
        """
        from chainrisk_bayes.report.plots import topology

        parameters = self._model.parameters
        return topology.plot(self._model, dict(zip(parameters, prior_means(parameters), strict=True)), page=page, ax=ax)


class Reported(BaseResult):
    """Plots and the report, for the results of pipelines and of fault trees alike."""

    def plot(
        self, kind: str = "posterior", *, top: str | None = None, by: str = "event", ax: "Axes | None" = None
    ) -> "Figure":
        """Draw one `kind` of plot, and return the matplotlib figure.

        The kinds are "posterior" (against the target), "contributions", "importance" (`by` as in `importance`) and
        "parameters" (prior against posterior). With no `top` or `ax`, the posterior has a panel for each top event.

        >>> import chainrisk_bayes as cr
        >>> result = cr.example("refund-assistant").analyze(seed=1)
        >>> result.plot("contributions", top="wrong_refund").axes[0].get_title("left")
        'Causes of wrong_refund'
        """
        from chainrisk_bayes.api.report_plots import plot

        return plot(cast(Any, self), kind, top, by, ax)

    def report(self, path: PathLike, *, sections: Iterable[Analysis] = (), tables: PathLike | None = None) -> None:
        """Write the report: one HTML file that needs no network, and that a browser prints to PDF.

        Each analysis in `sections` gets a section of its own. `tables` names an .xlsx workbook, or a folder for CSV
        files, that gets every table in full.

        >>> import pathlib, tempfile
        >>> import chainrisk_bayes as cr
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cr.example("serial").analyze(draws=200, seed=1).report(path := pathlib.Path(folder, "report.html"))
        ...     "Minimal cut sets" in path.read_text(encoding="utf-8")
        True
        """
        from chainrisk_bayes.api.report_content import document_of
        from chainrisk_bayes.report.writing import check_places, write_page, write_tables

        check_places(path, tables)
        document = document_of(cast(Any, self), sections)
        write_page(document, path)
        if tables is not None:
            write_tables(document, tables)
