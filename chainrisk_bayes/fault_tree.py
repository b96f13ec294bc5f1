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
from chainrisk_bayes.progress import all_show_progress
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
from chainrisk_bayes.signposts import Signposted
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


@all_show_progress
class FaultTree(Signposted):
    """A fault tree: gates over basic events, whose probabilities may be uncertain.

    Get one from Open-PSA files with `load`, or from `fault_tree` of a pipeline or a result. A pipeline's tree has the
    priors on its basic events, and a result's tree has that result's draws.

    Notes
    -----
    These sizes are refused:

    - A decision diagram of over 16,777,216 nodes, or 2,097,152 where a panel has a spread. `bounds` still works.
    - Over 5,000 events in one common-cause group, or 200,000 in all groups.
    - k-of-n gates whose k(n − k + 1) add up to over 500,000.
    - A list of over 100,000 cut sets, or of fewer with over 2,000 draws.
    - In a pipeline's tree, over 500,000 gates and events, over 6 latents (the task's difficulty is one), or over
      4,000,000 operations to sum out the panels' spreads.

    Fussell–Vesely may use a quarter of a diagram's nodes over all rows. The remaining rows get an upper bound, marked
    in `fussell_vesely_is_bound`. Importance and contributions that would take over about ten seconds use fewer draws,
    at least 32, and a note says how many.

    Examples
    --------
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
        """The tree as plain data.

        `tops` has the names of the top gates. `gates`, `events`, `houses` and `parameters` are mappings by name. `ids`
        maps names to the short ids of the drawing, and `notes` states assumptions and numerical errors.
        """
        return self._sourced.tree

    @property
    def name(self) -> str:
        """The tree's name."""
        return self.tree.name

    def analyze(self, *, draws: int | None = None, seed: int | None = None) -> "TreeResult":
        """Return the probability of each top gate, with its uncertainty.

        Parameters
        ----------
        draws
            The number of draws. By default, a result's tree uses that result's draws, and any other tree takes 4,000.
            Another number resamples a result's draws.
        seed
            The random seed.

        Returns
        -------
        TreeResult
            A result with a top event for each top gate. Its probabilities hold at the end of the mission.

        Raises
        ------
        ChainRiskError
            If `draws` or `seed` is not a whole number within its limits. A tree that is too large to solve raises an
            error with `bounds`, when its figures are first needed.

        Notes
        -----
        A parameter is drawn once for all the events that share it. A drawn probability outside 0 to 1 is clipped, with
        the warning `draws_clipped`.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> tree.analyze(seed=1).summary()["mean"].round(3).to_dict()
        {'no-cooling': 0.002}
        """
        return TreeResult(sources.analyze(self._sourced, draws, seed))

    def fit(
        self, *ledgers: LedgerSource, draws: int = DRAWS, seed: int | None = None, sampler: str = "auto"
    ) -> "TreeResult":
        """Return the posterior of the tree, given counts of failures.

        Parameters
        ----------
        *ledgers
            Counts ledgers, as paths or data frames. The column `parameter` names a basic event, a gate or a parameter.
            Each row has `events`, and either `trials` or, for a rate, an `exposure` time.
        draws
            The number of draws.
        seed
            The random seed.
        sampler
            Only ``"auto"``. The draws are exact where they can be, and come from PyMC elsewhere.

        Returns
        -------
        TreeResult
            The posterior. Counts on one event also inform all events that share its parameter.

        Raises
        ------
        ChainRiskError
            If there is no ledger, or one is not a counts ledger or has an unknown name. Also if the tree comes from a
            pipeline or a result: fit the pipeline instead.

        Warns
        -----
        ChainRiskWarning
            For each alarm, such as counts that contradict the tree or each other.

        Notes
        -----
        Counts do not change a point probability. Use `with_uncertainty` first.

        A row with `exposure` is Poisson evidence on a rate. It names the rate, or a basic event with an `exponential`,
        `GLM` or `periodic-test`. Give the unit in a column `unit`, or in the header, as in ``exposure (hours)``. Units
        go from seconds to years, and ``demands`` are trials. The default is hours or, for a rate with no unit, the time
        that the rate is per. A tree with any parameter in `years` or `years-1` needs the unit stated.

        A fit with PyMC takes some seconds, and a hard one a minute or more.

        For a population of similar parts, give each part's rate a deviate whose arguments are shared deviates, such as
        a `gamma-deviate` of ``alpha`` and ``1 / beta``. Each part then learns from the others, and one with no counts
        gets the rate of a new member.

        Deviates that share counts are fitted as a group, by the first method that applies:

        - One Beta deviate with trials directly on it, or one gamma with an exposure: exact draws.
        - Any other single deviate: a grid of 20,001 normal scores, if 2,000 of them hold its posterior.
        - A posterior with several peaks, far out in the priors: importance sampling around the peaks.
        - Probabilities that are continuous, and monotone in each deviate: PyMC's NUTS in 8 chains.
        - Any other, as with a histogram or a comparison: PyMC's sequential Monte Carlo in 8 runs.

        Sampling has converged if every R-hat is at most 1.01, every deviate has 400 effective draws, and at most 0.2%
        of the draws diverged. If NUTS fails, the fit tries sequential Monte Carlo, then smaller steps, and then more
        particles. If all fail, the result has the alarm `not_settled`. A note names the method.

        Examples
        --------
        >>> import pandas as pd
        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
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
        """Return a copy of the tree with priors on its basic events, so that it has intervals and can be fitted.

        Parameters
        ----------
        priors
            A mapping from basic events to priors, written as in a model file or given as SciPy or PyMC distributions.
            Each of these events gets a parameter of its own, even if it shared one before.
        error_factor
            A number over 1, such as 3: the 95% point over the median. Each remaining point probability, other than 0
            and 1, becomes the mean of a lognormal with this error factor. By default they stay fixed.

        Returns
        -------
        FaultTree
            The new tree.

        Raises
        ------
        ChainRiskError
            If neither argument is given, an event is unknown, or a prior or the error factor is invalid. Also if the
            tree comes from a pipeline or a result: put the priors in the pipeline instead.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> tree.with_uncertainty(error_factor=3).analyze(seed=1).parameters().loc["tank-leaks", "prior"]
        'lognormal-deviate(0.0001, 3, 0.95)'
        """
        return type(self)(sources.with_uncertainty(self._sourced, priors, error_factor))

    def probabilities(self) -> dict[str, float]:
        """Return the mean probability of every gate and basic event.

        Returns
        -------
        dict
            The probabilities by name. A gate that is too large to solve has NaN. In a very large tree, all but the top
            events come from fewer draws.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> round(tree.probabilities()["train-a"], 3)
        0.015
        """
        return dict(self._sourced.quantified.means.chances)

    def bounds(self, top: str | None = None, limit: int | None = 20) -> Analysis:
        """Return bounds on a top event's probability, for a tree that is too large to solve exactly.

        The bounds hold with every basic event at its mean probability. They are not a credible interval.

        Parameters
        ----------
        top
            The top event, if there are several.
        limit
            The most cut sets to list, or None for all.

        Returns
        -------
        Analysis
            The `table` and `figures` have `lower_bound` and `upper_bound`. ``figures["order"]`` is the highest order of
            minimal cut sets that could be found, at most 6. If it is over 0, ``figures["count"]`` is the number of sets
            up to that order, and the one table in `details` lists the likeliest.

        Raises
        ------
        ChainRiskError
            If `top` is unknown, or `limit` is not a whole number.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> tree = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).fault_tree()
        >>> tree.bounds().table.round(2).to_dict("records")
        [{'lower_bound': 0.28, 'upper_bound': 0.28}]
        """
        return as_analysis(bounded(self._sourced.quantified, one_top(top, self.tree.tops), limit))

    def to_pymc(self, *ledgers: LedgerSource) -> NoReturn:
        """Not available for a fault tree, whose `fit` calls PyMC by itself where it needs to.

        Parameters
        ----------
        *ledgers
            Not used.

        Raises
        ------
        ChainRiskError
            Always.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.load(cr.example_path("cooling.xml")).to_pymc()  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        chainrisk_bayes.errors.ChainRiskError: to_pymc is for pipelines.
        """
        raise ChainRiskError("to_pymc is for pipelines. A fault tree's `fit` goes to PyMC by itself where it has to.")

    def to_pgmpy(self) -> "DiscreteBayesianNetwork":
        """Return the tree as a pgmpy Bayesian network, with each basic event at its mean probability.

        Returns
        -------
        DiscreteBayesianNetwork
            A variable for each event and gate, with the states ``no`` and ``yes``. ``graph["notes"]`` names any top
            gate whose probability differs from the tree's mean, as it does where events share an uncertain parameter.

        Raises
        ------
        ChainRiskError
            If the tree is of a pipeline in which tasks differ: use the pipeline's `to_pgmpy` instead. Also if the
            tables of its k-of-n gates need over 20,000,000 cells.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> tree.to_pgmpy().get_parents("both-trains")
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
        cutoff: float | str | None = None,
        page: int | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the exact tree as Open-PSA, or its drawing as a picture.

        Parameters
        ----------
        path
            The file: ``.xml`` for Open-PSA, or ``.pdf``, ``.svg`` or ``.png`` for the drawing.
        top, depth, cutoff
            What to draw, as in `plot`. Open-PSA always holds the whole tree.
        page
            The one page to draw. By default all are drawn: as the pages of a PDF, or up to 30 of them one under another
            in an SVG or PNG file.
        overwrite
            Whether to replace a file that may hold your own work, or the first file that this tree was read from. An
            earlier export is replaced without it.

        Raises
        ------
        ChainRiskError
            If the file cannot be written or is protected, or an option for drawings is given with ``.xml``. Also if
            Open-PSA cannot hold the tree with the same mean and interval for each top event.

        Notes
        -----
        SCRAM 0.16 reads the export. A name that Open-PSA forbids becomes a safe one, with the real name as its label.
        The file's label states any approximation, and holds any alarms. Targets are not written, since Open-PSA has no
        place for them: give `load` the `target` again.

        A posterior, or a prior that the format lacks, is written as independent deviates with the same means and
        standard deviations. These must keep each top event's mean, median and 90% interval, within 2% and Monte Carlo
        error. Otherwise the parameters become a table of 250 or more joint draws, as a `switch` on the deviate
        ``joint-draw``, whose mean picks a typical draw. A table of over 150,000 values is refused.

        The difficulty of a task, or of the work before a panel, becomes a choice among levels. Uncertain probabilities
        that depend on it always need the table. There are enough levels for a relative error under 1e-6, or under 0.1%
        beside a table, but at most 461, or 600 divided by the number of those probabilities. An error over 0.5% is
        refused. A panel's levels make very many cut sets, so give SCRAM ``--limit-order 1`` if you want only the
        probability.

        Examples
        --------
        >>> import tempfile
        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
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
        cutoff: float | str | None = None,
        page: int = 1,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw one page of the tree, with each event's immediate causes under it.

        Parameters
        ----------
        top
            The top event, if there are several.
        depth
            The number of levels to develop under the top event.
        cutoff
            Leave a gate undeveloped if a smaller share of the top event comes through it: from 0, which develops every
            gate, to 1. With neither `depth` nor `cutoff`, it is 0.01, lesser gates fill any room that is left, and
            there are at most four pages.
        page
            The page, from 1. Page 1 is the summary.
        ax
            The matplotlib axes to draw on. By default, a new figure is made.

        Returns
        -------
        Figure
            The matplotlib figure.

        Raises
        ------
        ChainRiskError
            If `top` or `page` does not exist, or `depth` or `cutoff` is out of range.

        Notes
        -----
        An input of an OR gate has the gate's share times the ratio of their probabilities, and an input of an AND gate
        has all of it. The inputs of a k-of-n gate split k times its share by their probabilities. A gate's share is at
        least the criticality of its events, so a cause that several branches share is not cut off. Nor is a gate that
        one of the five likeliest cut sets needs.

        Each box has its mean probability in the exact tree, which need not be the sum or product of its inputs'. In a
        pipeline's tree, conditions that change a gate by under 1% are not drawn. An inverted triangle stands for a
        later attempt with the same probabilities, or for a branch of the same logic whose probabilities are within 20%.
        In a very large tree, the boxes under the top event use fewer draws, and the page says so.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> figure = tree.plot(depth=2)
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


@all_show_progress
class TreeResult(Signposted):
    """The probabilities of a fault tree's top events, with their uncertainty and their causes.

    Get one from `FaultTree.analyze` or `FaultTree.fit`, or from a saved result with `load`. It has a top event for each
    top gate. Its probabilities hold at the end of the mission, and `over_time` gives their average.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
    >>> result.summary().index.tolist(), result.count_cut_sets()
    (['no-cooling'], 9)
    """

    def __init__(self, study: TreeStudy) -> None:
        self.study = study

    def update(self, *ledgers: LedgerSource, **options: object) -> NoReturn:
        """Not available for a fault tree. Fit the tree again, to all the counts that still hold.

        Parameters
        ----------
        *ledgers, **options
            Not used.

        Raises
        ------
        ChainRiskError
            Always.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.update("counts.csv")  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        chainrisk_bayes.errors.ChainRiskError: update is for a pipeline's result.
        """
        raise ChainRiskError("update is for a pipeline's result. Fit the fault tree to all the counts that still hold.")

    @property
    def tree(self) -> Tree:
        """The tree as plain data, as in `FaultTree.tree`."""
        return self.study.tree

    # Figures

    @property
    def name(self) -> str:
        """The tree's name."""
        return self.study.name

    @property
    def notices(self) -> list[Notice]:
        """The alarms, warnings and notes on this result, the most severe first."""
        return list(self.study.notices)

    @property
    def warnings(self) -> list[str]:
        """The texts of the alarms and warnings."""
        return texts(self.study.notices, "alarm", "warning")

    def summary(self) -> pd.DataFrame:
        """Return the probability of each top event, with its 90% credible interval.

        Returns
        -------
        DataFrame
            A row for each top event, with `mean`, `sd`, `low`, `high` and the other columns of `Result.summary`. A tree
            from Open-PSA has a `verdict` if `load` was given a `target`.

        Notes
        -----
        The figures hold at the end of the mission. If a top event changes with time, its target is met only if it is
        met both then and on average, and missed only if it is missed on both. Otherwise it is undecided, and `reason`
        gives both figures, or says why the average cannot be computed. `probability_met` is the lower of the two
        probabilities, and is NaN if their verdicts differ. `over_time` judges the average alone.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.summary()["mean"].round(3).to_dict()
        {'no-cooling': 0.002}
        """
        return tables.summary(self.study)

    def outcomes(self) -> pd.DataFrame:
        """Return an empty table, since only a pipeline has outcomes.

        Returns
        -------
        DataFrame
            The columns `mean`, `sd`, `low` and `high`, and no rows.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.outcomes().empty
        True
        """
        return tables.outcomes(self.study)

    def parameters(self) -> pd.DataFrame:
        """Return the estimate of each uncertain parameter, and each fixed number.

        Returns
        -------
        DataFrame
            A row for each, with `mean`, `sd`, `low`, `high`, its `source`, the ledgers' `trials` on it, its `prior`,
            `prior_source` and `note`. Rates are in their own units. Trials on the members of a common-cause group count
            for the group's probability. `trials` is NaN where the evidence is an exposure, or is on another gate.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.parameters().loc["valve-a", "prior"]
        'beta-deviate(1, 199)'
        """
        return tables.parameters(self.study)

    def diagnostics(self) -> pd.DataFrame:
        """Return the sampler's convergence diagnostics.

        Returns
        -------
        DataFrame
            A row for each quantity that was sampled, with `r_hat`, `effective_draws`, and `settled`, which says whether
            it converged. The table is empty if no sampler was needed.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.diagnostics().columns.tolist()
        ['r_hat', 'effective_draws', 'settled']
        """
        return tables.diagnostics(self.study)

    # Causes

    def contributions(self, top: str | None = None, *, by: str = "event") -> pd.DataFrame:
        """Split a top event's probability among the basic events that cause it.

        Parameters
        ----------
        top
            The top event, if there are several.
        by
            Only ``"event"``. Components need a pipeline's result.

        Returns
        -------
        DataFrame
            A row for each initiating event, the largest first. It has the event's part of the probability as `mean`,
            `sd`, `low` and `high`, and its `share` of the whole. The means add up to the top event's.

        Raises
        ------
        ChainRiskError
            If `top` is unknown, or `by` is not ``"event"``.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.contributions().index[0]
        '[pump-a pump-b]'
        """
        return tables.contributions(self.study, self.study.one_top(top), str(by))

    def cut_sets(
        self,
        top: str | None = None,
        limit: int | None = 100,
        *,
        order: int | None = None,
        cutoff: float | str | None = None,
    ) -> pd.DataFrame:
        """Return the minimal cut sets, the likeliest first.

        Parameters
        ----------
        top
            The top event, if there are several.
        limit
            The most sets to list, or None for all.
        order
            Keep only the sets of at most so many failures.
        cutoff
            Keep only the sets of at least this mean probability.

        Returns
        -------
        DataFrame
            A row for each set, with its `events`, its `order`, its probability as `mean`, `low` and `high`, its `share`
            of the top event, and the other columns of `Result.cut_sets`.

        Raises
        ------
        ChainRiskError
            If `top` is unknown, an option is out of range, or there are too many sets to list at once.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.cut_sets(order=1)["events"].tolist()
        [('[pump-a pump-b]',), ('tank-leaks',)]
        """
        return questions.cut_set_table(self.study, self.study.one_top(top), limit, order, cutoff)

    def count_cut_sets(self, top: str | None = None, *, order: int | None = None) -> int:
        """Return the number of minimal cut sets, without listing them.

        Parameters
        ----------
        top
            The top event, if there are several.
        order
            Count only the sets of at most so many failures.

        Returns
        -------
        int
            The exact number.

        Raises
        ------
        ChainRiskError
            If `top` is unknown, or `order` is not a whole number.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.count_cut_sets(), result.count_cut_sets(order=1)
        (9, 2)
        """
        return questions.cut_sets(self.study, self.study.one_top(top)).count(order)

    def importance(self, top: str | None = None, *, by: str = "event") -> pd.DataFrame:
        """Return the importance measures of each basic event, the most critical first.

        Parameters
        ----------
        top
            The top event, if there are several.
        by
            ``"event"`` or, for the tree of a pipeline, ``"node"`` or ``"layer"``.

        Returns
        -------
        DataFrame
            A row for each event, with `birnbaum`, `criticality`, `fussell_vesely`, `diagnostic`, `raw` and `rrw`.
            `Result.importance` describes them, and the further columns with their intervals.

        Raises
        ------
        ChainRiskError
            If `top` is unknown, or `by` does not apply to this tree.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.importance()["criticality"].idxmax()
        '[pump-a pump-b]'
        """
        return ImportanceFrame.of(questions.importance_table(self.study, self.study.one_top(top), str(by)))

    def improvements(self, top: str | None = None, factor: float | str = HALF, *, by: str = "event") -> Analysis:
        """Rank the basic events by how much a fix to each would lower a top event's probability.

        Parameters
        ----------
        top
            The top event, if there are several.
        factor
            What a fix multiplies an event's probability by, from 0 to 1. The default halves it.
        by
            Only ``"event"``. Components need a pipeline's result.

        Returns
        -------
        Analysis
            The `table` has a row for each event, the best first, with the top event's new `mean`, `low` and `high`, the
            `reduction` as a share, and `probability_best`. The `figures` are those of `Result.improvements`.

        Raises
        ------
        ChainRiskError
            If `top` is unknown, `factor` is out of range, or `by` is not ``"event"``.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.improvements().figures["best"]
        '[pump-a pump-b]'
        """
        return as_analysis(of_study(improvements(self.study, self.study.one_top(top), factor, str(by)), self.study))

    def over_time(self, top: str | None = None, *, times: float | Iterable[float] | None = None) -> Analysis:
        """Return a top event's average and peak probability over the mission.

        The average is the PFDavg of IEC 61508. Quote it for a system that is proof-tested: the result's other figures
        hold at the end of the mission, which may be just after a test.

        Parameters
        ----------
        top
            The top event, if there are several.
        times
            The hours at which to list the curve: up to 1,000 of them, each over 0 and within the mission. The default
            is 12 evenly spaced times. They do not affect the average or the peak.

        Returns
        -------
        Analysis
            The `table` has the rows ``average``, ``peak`` and ``at the end``, with `mean`, `sd`, `low` and `high`. The
            `figures` are `average`, `peak` and `at_end`, each also with `_low` and `_high`; `peak_time` and
            `mission_time` in hours; `relative_error`; and `top`. `target`, `verdict` and `probability_met` are for the
            average alone, and are None without a target. ``details["The curve"]`` has `mean`, `low` and `high` at
            `times`, and ``data["curve"]`` has the whole curve.

        Raises
        ------
        ChainRiskError
            If `top` is unknown, or no event under it uses `system-mission-time`. Also if a time is outside the mission,
            or the mission has over 50,000 tests and other jumps.

        Notes
        -----
        The mission is cut at each jump, and integrated by adaptive Simpson's rule. `relative_error` is twice the
        difference from a rule with half as many points. Over 1%, it raises the alarm `approximation_too_rough`.

        The verdict allows for the error of the integration, and for that of fewer draws if only some can be afforded.
        Under an alarm on the top event it is undecided, since no ledger counts an average.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> figures = result.over_time().figures
        >>> figures["average"] < figures["peak"], figures["peak_time"]
        (True, 8760.0)
        """
        return as_analysis(of_study(over_time(self.study, self.study.one_top(top), times), self.study))

    def fault_tree(self, top: str | None = None) -> FaultTree:
        """Return the tree with this result's draws, to draw or export.

        Parameters
        ----------
        top
            The one top event to keep. By default, all are kept.

        Returns
        -------
        FaultTree
            The tree. After a fit, it holds the posterior.

        Raises
        ------
        ChainRiskError
            If `top` is unknown.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.fault_tree().tree.tops
        ('no-cooling',)
        """
        return FaultTree(sources.of_study(self.study, top))

    # Showing, saving and exporting

    def plot(
        self, kind: str = "posterior", top: str | None = None, *, by: str = "event", ax: "Axes | None" = None
    ) -> "Figure":
        """Plot the result. To draw the tree itself, use ``fault_tree().plot()``.

        Parameters
        ----------
        kind
            ``"posterior"`` for the top events' distributions, ``"contributions"``, ``"importance"``, or
            ``"parameters"`` for each prior beside its posterior.
        top
            The top event, if there are several. Without it and `ax`, ``"posterior"`` shows them all.
        by
            The grouping, for the kinds "contributions" and "importance" only.
        ax
            The matplotlib axes to draw on. By default, a new figure is made.

        Returns
        -------
        Figure
            The matplotlib figure.

        Raises
        ------
        ChainRiskError
            If `kind` or `top` is unknown, or `by` does not apply.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> figure = result.plot("importance")
        """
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
        """Write a report on the tree as one HTML file.

        If the tree uses the mission time, the report includes `over_time`.

        Parameters
        ----------
        path
            The ``.html`` file.
        sections
            Further analyses to include.
        tables
            Where to write the report's tables too: an ``.xlsx`` file, or a folder for CSV files.
        system, author, revision, date
            The title block. By default, `system` is the tree's name, `date` is today, and the others are blank.
        overwrite
            Whether to replace a file that may hold your own work.

        Raises
        ------
        ChainRiskError
            If a file cannot be written or is protected, or a section is not an `Analysis`.

        Examples
        --------
        >>> import tempfile
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(draws=200, seed=1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.report(f"{folder}/cooling.html", author="Reliability team", revision="B")
        """
        write_report(self.study, path, sections, tables, overwrite, title_block(system, author, revision, date))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Save the result with its tree and draws, so that `load` can open it.

        Parameters
        ----------
        path
            The ``.nc`` file.
        overwrite
            Whether to replace a file that may hold your own work.

        Raises
        ------
        ChainRiskError
            If the file cannot be written or is protected. Also if the tree is of a pipeline with an agent: save the
            pipeline's result instead.

        Examples
        --------
        >>> import tempfile
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.save(f"{folder}/cooling.nc")
        ...     cr.load(f"{folder}/cooling.nc").name
        'cooling'
        """
        save_study(self.study, path, overwrite)

    def to_dict(self) -> JsonObject:
        """Return the result as plain data for JSON.

        Returns
        -------
        dict
            The keys `name`, `top_events`, `parameters`, `notices`, `warnings` and the others of `Result.to_dict`.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> round(result.to_dict()["top_events"]["no-cooling"]["mean"], 3)
        0.002
        """
        return tables.to_dict(self.study)

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The draws for ArviZ. The group `posterior` has each uncertain parameter and each top event, by name."""
        return inference_data(self.study)

    def to_arviz(self) -> NoReturn:
        """Not available for a fault tree. Give `idata` to ArviZ instead.

        Raises
        ------
        ChainRiskError
            Always.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.to_arviz()  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        chainrisk_bayes.errors.ChainRiskError: to_arviz is for the results of pipelines.
        """
        raise ChainRiskError("to_arviz is for the results of pipelines. Give ArviZ a fault tree's `idata`.")

    def to_pymc(self) -> NoReturn:
        """Not available for a fault tree. Its draws are in `idata`.

        Raises
        ------
        ChainRiskError
            Always.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
        >>> result.to_pymc()  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        chainrisk_bayes.errors.ChainRiskError: to_pymc is for the results of pipelines.
        """
        raise ChainRiskError("to_pymc is for the results of pipelines. A fault tree's draws are in `idata`.")

    def __repr__(self) -> str:
        return as_text(study_sections(self.study))

    def _repr_html_(self) -> str:
        return as_html(study_sections(self.study))
