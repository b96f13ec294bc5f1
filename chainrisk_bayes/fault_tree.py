"""A fault tree and its result, as users hold them. Each gives the other, so they share a file."""

import datetime
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn, Self

import pandas as pd

from chainrisk_bayes.analyses import Analysis, as_analysis
from chainrisk_bayes.analysis.decisions.improvements import HALF, improvements
from chainrisk_bayes.arguments import DRAWS, one_top
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.guard.outputs import Output
from chainrisk_bayes.ledger.reading import LedgerSource
from chainrisk_bayes.notices import Notice, texts
from chainrisk_bayes.plain_json import JsonObject
from chainrisk_bayes.report.display import as_html, as_text
from chainrisk_bayes.report.frames import ImportanceFrame
from chainrisk_bayes.report.title_block import title_block
from chainrisk_bayes.showing import (
    TREE_DRAWING,
    plot_study,
    plot_tree,
    study_sections,
    tree_as_html,
    write_report,
    write_tree_drawing,
)
from chainrisk_bayes.storage.results import save_study
from chainrisk_bayes.study import tables
from chainrisk_bayes.study.answer import of_study
from chainrisk_bayes.study.arrays import inference_data
from chainrisk_bayes.study.fitting import warn_of_alarms
from chainrisk_bayes.trees import questions, sources
from chainrisk_bayes.trees.bayes_net import tree_network
from chainrisk_bayes.trees.bounds import bounded
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.openpsa.writing import TREE_FILE, write_tree
from chainrisk_bayes.trees.over_time import over_time
from chainrisk_bayes.trees.sources import SourcedTree
from chainrisk_bayes.trees.study import TreeStudy

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pgmpy.models import DiscreteBayesianNetwork


class FaultTree:
    """Gates over basic events, from Open-PSA files by `load`, or from `fault_tree` of a pipeline or a result.

    `tree` holds its `gates`, `events` and `tops` as plain data.

    >>> import chainrisk_bayes as cr
    >>> tree = cr.load(cr.example_path("cooling.xml"))
    >>> tree.analyze(seed=1).cut_sets(order=1)["events"].tolist()
    [('[pump-a pump-b]',), ('tank-leaks',)]
    """

    def __init__(self, sourced: SourcedTree) -> None:
        if not isinstance(sourced, SourcedTree):
            raise ChainRiskError("A FaultTree comes from load(path), or from fault_tree() of a pipeline or a result.")
        self._sourced = sourced

    @property
    def tree(self) -> Tree:
        """The gates and events as plain data."""
        return self._sourced.tree

    @property
    def name(self) -> str:
        """The tree's name."""
        return self.tree.name

    def analyze(self, *, draws: int | None = None, seed: int | None = None) -> "TreeResult":
        """Return each top gate's probability. A result's tree uses that result's draws, and any other 4,000.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> tree.analyze(seed=1).summary()["mean"].round(3).to_dict()
        {'no-cooling': 0.002}
        """
        return TreeResult(sources.analyze(self._sourced, draws, seed))

    def fit(
        self, *ledgers: LedgerSource, draws: int = DRAWS, seed: int | None = None, sampler: str = "auto"
    ) -> "TreeResult":
        """Return the posterior given counts ledgers, whose column `parameter` names events, gates or parameters.

        A row has `events` and `trials`, or for a rate `events` and an `exposure` time.

        `sampler` can only be ``"auto"``: a tree's draws are exact where they can be, and PyMC's elsewhere.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> import pandas as pd
        >>> counts = pd.DataFrame({"parameter": ["valve-a"], "events": [29], "trials": [800]})
        >>> print(tree.fit(counts, seed=1).parameters().loc["valve-a", "mean"].round(2))
        0.03
        """
        if sampler != "auto":
            raise ChainRiskError(
                f"A fault tree's sampler has to be 'auto', not {sampler!r}. It uses PyMC wherever it is not exact."
            )
        study = sources.fit(self._sourced, ledgers, draws, seed)
        warn_of_alarms(study)
        return TreeResult(study)

    def with_uncertainty(
        self, priors: Mapping[str, object] | None = None, *, error_factor: float | None = None
    ) -> Self:
        """Return a tree in which each point probability is the mean of a lognormal with this error factor.

        `priors` first gives basic events a prior of their own: as in a model file, or from SciPy or PyMC.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml")).with_uncertainty(error_factor=3)
        >>> tree.analyze(seed=1).parameters().loc["tank-leaks", "prior"]
        'lognormal-deviate(0.0001, 3, 0.95)'
        """
        return type(self)(sources.with_uncertainty(self._sourced, priors, error_factor))

    def probabilities(self) -> dict[str, float]:
        """Return the mean chance of every gate and event, by name.

        In a very large tree, all but the top events' come from fewer draws, and a gate too large to solve has NaN.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> round(tree.probabilities()["train-a"], 3)
        0.015
        """
        return dict(self._sourced.quantified.means.chances)

    def bounds(self, top: str | None = None, limit: int | None = 20) -> Analysis:
        """Return bounds on a top gate's probability and its cut sets of low order, for a tree too large to solve.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).fault_tree()
        >>> tree.bounds().table.round(2).to_dict("records")
        [{'lower_bound': 0.28, 'upper_bound': 0.28}]
        """
        return as_analysis(bounded(self._sourced.quantified, one_top(top, self.tree.tops), limit))

    def to_pymc(self, *ledgers: LedgerSource) -> NoReturn:
        """Refuse, since only a pipeline has a PyMC model for users to extend.

        >>> import chainrisk_bayes as cr
        >>> cr.load(cr.example_path("cooling.xml")).to_pymc()  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        chainrisk_bayes.errors.ChainRiskError: to_pymc is for pipelines.
        """
        raise ChainRiskError("to_pymc is for pipelines. A fault tree's `fit` goes to PyMC by itself where it has to.")

    def to_pgmpy(self) -> "DiscreteBayesianNetwork":
        """Return a `DiscreteBayesianNetwork` with a variable for each event and gate, whose states are no and yes.

        Each basic event has its mean chance. Its ``graph["notes"]`` name each top gate whose mean that does not give.

        >>> import chainrisk_bayes as cr
        >>> cr.load(cr.example_path("cooling.xml")).to_pgmpy().get_parents("both-trains")
        ['train-a', 'train-b']
        """
        alarms = [*texts(self._sourced.alarms), *self.tree.alarm_notes]
        return tree_network(self._sourced.quantified, list(dict.fromkeys(alarms)))

    def save(
        self,
        path: PathLike,
        *,
        top: str | None = None,
        depth: int | None = None,
        cutoff: float | None = None,
        page: int | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the exact tree as Open-PSA (.xml), or the drawing of `plot` with all its pages (.pdf, .svg, .png).

        In Open-PSA, a name that the format forbids becomes a safe one, labelled with the real one. Its top events have
        this tree's mean and interval, correlations included, or else it is refused.

        An earlier export is replaced. Other work, or the first file that this tree was read from, needs `overwrite`.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tree.save(f"{folder}/cooling.xml")
        ...     cr.load(f"{folder}/cooling.xml").tree.events["pump_a_pump_b"].label
        '[pump-a pump-b]: common cause of pump-a, pump-b'
        """
        output = Output(path, TREE_DRAWING, overwrite=overwrite)
        if output.ending not in TREE_FILE.endings:
            output.check()
            outline = self._sourced.outline(one_top(top, self.tree.tops), depth, cutoff)
            write_tree_drawing(self._sourced, outline, output, page)
        elif (top, depth, cutoff, page) == (None,) * 4:
            write_tree(self._sourced.exported(), path, overwrite)
        else:
            raise ChainRiskError(
                f"{path}: Open-PSA holds the whole, exact tree. top, depth, cutoff and page are for a drawing: "
                f"{listed(TREE_DRAWING.endings)}."
            )

    def plot(
        self,
        top: str | None = None,
        *,
        depth: int | None = None,
        cutoff: float | None = None,
        page: int = 1,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw a `page` of the tree in failure logic, and return the matplotlib figure. Page 1 is the summary.

        Gates are developed down to `depth`, and where at least the share `cutoff` of the top event comes through
        them. With neither, the cutoff is 0.01 and there are at most four pages. ``cutoff=0`` develops all.

        >>> import chainrisk_bayes as cr
        >>> figure = cr.load(cr.example_path("cooling.xml")).plot()
        """
        outline = self._sourced.outline(one_top(top, self.tree.tops), depth, cutoff)
        return plot_tree(self._sourced, outline, page, ax)

    def __repr__(self) -> str:
        tree = self.tree
        gates = sum(not gate.nested for gate in tree.gates.values())
        lines = [f"Fault tree {tree.name!r}: {gates:,} gates and {len(tree.events):,} basic events"]
        lines.append(f"  top events: {listed(tree.tops)}")
        lines += [f"  note: {note}" for note in tree.notes]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return tree_as_html(self._sourced, repr(self))


class TreeResult:
    """Draws of a fault tree's deviates, and all that follows from them. It has a top event for each top gate.

    >>> import chainrisk_bayes as cr
    >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
    >>> result.summary().index.tolist(), result.count_cut_sets()
    (['no-cooling'], 9)
    """

    def __init__(self, study: TreeStudy) -> None:
        self.study = study

    def update(self, *ledgers: LedgerSource, **options: object) -> NoReturn:
        """Refuse, since only a pipeline's result keeps the evidence of earlier periods apart."""
        raise ChainRiskError("update is for a pipeline's result. Fit the fault tree to all the counts that still hold.")

    @property
    def tree(self) -> Tree:
        """The gates and events as plain data."""
        return self.study.tree

    # Figures

    @property
    def name(self) -> str:
        """The name of what was analysed."""
        return self.study.name

    @property
    def notices(self) -> list[Notice]:
        """See `Result.notices`."""
        return list(self.study.notices)

    @property
    def warnings(self) -> list[str]:
        """See `Result.warnings`."""
        return texts(self.study.notices, "alarm", "warning")

    def summary(self) -> pd.DataFrame:
        """See `Result.summary`."""
        return tables.summary(self.study)

    def outcomes(self) -> pd.DataFrame:
        """See `Result.outcomes`."""
        return tables.outcomes(self.study)

    def parameters(self) -> pd.DataFrame:
        """Return each deviate and each fixed number, with its source and the ledgers' trials on it.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> tree.analyze(seed=1).parameters().loc["valve-a", "prior"]
        'beta-deviate(1, 199)'
        """
        return tables.parameters(self.study)

    def diagnostics(self) -> pd.DataFrame:
        """See `Result.diagnostics`."""
        return tables.diagnostics(self.study)

    # Causes

    def contributions(self, top: str | None = None, *, by: str = "event") -> pd.DataFrame:
        """See `Result.contributions`."""
        return tables.contributions(self.study, self.study.one_top(top), str(by))

    def cut_sets(
        self, top: str | None = None, limit: int | None = 100, *, order: int | None = None, cutoff: float | None = None
    ) -> pd.DataFrame:
        """See `Result.cut_sets`."""
        return questions.cut_set_table(self.study, self.study.one_top(top), limit, order, cutoff)

    def count_cut_sets(self, top: str | None = None, *, order: int | None = None) -> int:
        """See `Result.count_cut_sets`."""
        return questions.cut_sets(self.study, self.study.one_top(top)).count(order)

    def importance(self, top: str | None = None, *, by: str = "event") -> pd.DataFrame:
        """See `Result.importance`."""
        return ImportanceFrame.of(questions.importance_table(self.study, self.study.one_top(top), str(by)))

    def improvements(self, top: str | None = None, factor: float = HALF, *, by: str = "event") -> Analysis:
        """See `Result.improvements`."""
        return as_analysis(of_study(improvements(self.study, self.study.one_top(top), factor, str(by)), self.study))

    def over_time(self, top: str | None = None, *, times: float | Iterable[float] | None = None) -> Analysis:
        """Return a top gate's average and peak probability over the mission, and its curve at `times`, in hours.

        >>> import chainrisk_bayes as cr
        >>> figures = cr.load(cr.example_path("cooling.xml")).analyze(seed=1).over_time().figures
        >>> figures["average"] < figures["peak"]
        True
        """
        return as_analysis(of_study(over_time(self.study.quantified, self.study.one_top(top), times), self.study))

    def fault_tree(self, top: str | None = None) -> FaultTree:
        """Return the tree with this result's draws: all of it, or with `top` as its only top event.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> tree.analyze(seed=1).fault_tree().tree.tops
        ('no-cooling',)
        """
        return FaultTree(sources.of_study(self.study, top))

    # Showing, saving and exporting

    def plot(
        self, kind: str = "posterior", top: str | None = None, *, by: str = "event", ax: "Axes | None" = None
    ) -> "Figure":
        """See `Result.plot`."""
        return plot_study(self.study, kind, top, by, ax)

    def report(
        self,
        path: PathLike,
        *,
        sections: Iterable[Analysis] = (),
        tables: PathLike | None = None,
        system: str | None = None,
        author: str | None = None,
        revision: str | int | None = None,
        date: str | datetime.date | None = None,
        overwrite: bool = False,
    ) -> None:
        """See `Result.report`."""
        write_report(self.study, path, sections, tables, overwrite, title_block(system, author, revision, date))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """See `Result.save`."""
        save_study(self.study, path, overwrite)

    def to_dict(self) -> JsonObject:
        """See `Result.to_dict`."""
        return tables.to_dict(self.study)

    @cached_property
    def idata(self) -> "xr.DataTree":
        """See `Result.idata`."""
        return inference_data(self.study)

    def to_pgmpy(self) -> "DiscreteBayesianNetwork":
        """See `FaultTree.to_pgmpy`. The basic events have this result's mean chances."""
        return self.fault_tree().to_pgmpy()

    def to_arviz(self) -> NoReturn:
        """See `Result.to_arviz`. It is refused for a fault tree."""
        raise ChainRiskError("to_arviz is for the results of pipelines. Give ArviZ a fault tree's `idata`.")

    def to_pymc(self) -> NoReturn:
        """See `Result.to_pymc`. It is refused for a fault tree."""
        raise ChainRiskError("to_pymc is for the results of pipelines. A fault tree's draws are in `idata`.")

    def __repr__(self) -> str:
        return as_text(study_sections(self.study))

    def _repr_html_(self) -> str:
        return as_html(study_sections(self.study))
