"""A fault tree, as users hold it."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from chainrisk_bayes.api.analysis import Analysis
from chainrisk_bayes.api.base_result import BaseResult, one_top
from chainrisk_bayes.api.cores import DRAWS, checked_draws, checked_seed
from chainrisk_bayes.api.tree_result import TreeResult
from chainrisk_bayes.errors import ChainRiskError, ChainRiskWarning, listed
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.inference.posterior import Posterior, chains_for
from chainrisk_bayes.ledger.evidence import Counts
from chainrisk_bayes.ledger.reading import read_ledger
from chainrisk_bayes.model.chances import Beta, Parameter
from chainrisk_bayes.notices import texts
from chainrisk_bayes.trees.bounds import bounded
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.fitting import fit_tree
from chainrisk_bayes.trees.openpsa.reading import HOURS_IN_A_YEAR, read_tree
from chainrisk_bayes.trees.openpsa.writing import write_tree
from chainrisk_bayes.trees.priors import Drawn, draw_deviates, widened
from chainrisk_bayes.trees.quantified import QuantifiedTree

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class FaultTree:
    """Gates over basic events, from Open-PSA files by `load`, or from `fault_tree` of a pipeline or a result.

    `tree` holds its `gates`, `events` and `tops` as plain data.

    >>> import chainrisk_bayes as cr
    >>> tree = cr.load(cr.example_path("cooling.xml"))
    >>> tree.analyze(seed=1).cut_sets(order=1)["events"].tolist()
    [('[pump-a pump-b]',), ('tank-leaks',)]
    """

    def __init__(
        self,
        study: QuantifiedTree,
        priors: Callable[[int, int], Drawn] | None = None,
        *,
        origin: BaseResult | None = None,
        for_file: Callable[[], Tree] | None = None,
    ) -> None:
        """The draws come from `priors`, or are those of the result `origin`, or else come from the tree's deviates.

        `for_file` gives the tree with deviates that stand for those draws.
        """
        if not isinstance(study, QuantifiedTree):
            raise ChainRiskError("A FaultTree comes from load(path), or from fault_tree() of a pipeline or a result.")
        self._study, self._priors, self._origin, self._for_file = study, priors, origin, for_file

    @property
    def tree(self) -> Tree:
        return self._study.tree

    @property
    def name(self) -> str:
        return self.tree.name

    def _with(self, drawn: Drawn) -> QuantifiedTree:
        return QuantifiedTree(self.tree, drawn, self._study.budget, like=self._study)

    def _checked(self, draws: int) -> int:
        return checked_draws(draws, len(self.tree.events) + len(self.tree.parameters))

    def analyze(self, *, draws: int | None = None, seed: int | None = None) -> TreeResult:
        """Return each top gate's probability. A result's tree uses that result's draws, and any other 4,000.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> tree.analyze(seed=1).summary()["mean"].round(3).to_dict()
        {'no-cooling': 0.002}
        """
        seed, origin = checked_seed(seed), self._origin
        if origin is None:
            draws = self._checked(DRAWS if draws is None else draws)
            drawn = self._priors(draws, seed) if self._priors else draw_deviates(self.tree, draws, seed)
            return TreeResult(self._with(drawn), Posterior(np.empty((0, draws)), chains_for(draws), seed))
        fit, held = origin._posterior, origin._posterior.table.shape[1]
        if draws is None or draws == held:
            return TreeResult(self._study, fit, origin._evidence)
        chosen = np.random.default_rng(seed).choice(held, self._checked(draws), replace=draws > held)
        study = self._with({name: values[chosen] for name, values in self._study.drawn.items()})
        fewer = replace(fit, table=np.empty((0, draws)), chains=1, diverged=[])
        return TreeResult(study, fewer, origin._evidence)

    def fit(self, *ledgers: Any, draws: int = DRAWS, seed: int | None = None) -> TreeResult:
        """Return the posterior given counts ledgers, whose column `parameter` names basic events or parameters.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> import pandas as pd
        >>> counts = pd.DataFrame({"parameter": ["valve-a"], "events": [29], "trials": [800]})
        >>> print(tree.fit(counts, seed=1).parameters().loc["valve-a", "mean"].round(2))
        0.03
        """
        if self._priors or self._origin:
            raise ChainRiskError("This tree comes from a pipeline or a result. Fit that one, and ask for its tree.")
        if not ledgers:
            raise ChainRiskError("fit needs at least one ledger. For the priors alone, use analyze().")
        names = {name: Parameter(name, Beta(1, 1)) for name in (*self.tree.events, *self.tree.parameters)}
        evidence = [one if isinstance(one, Counts) else read_ledger(one).counts_on(names) for one in ledgers]
        drawn, posterior = fit_tree(self.tree, evidence, self._checked(draws), checked_seed(seed))
        for alarm in texts(posterior.notices, "alarm"):
            warnings.warn(alarm, ChainRiskWarning, stacklevel=2)
        return TreeResult(self._with(drawn), posterior, evidence)

    def with_uncertainty(self, *, error_factor: float) -> "FaultTree":
        """Return a tree in which each point probability is the mean of a lognormal with this error factor.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml")).with_uncertainty(error_factor=3)
        >>> tree.analyze(seed=1).parameters().loc["tank-leaks", "prior"]
        'lognormal-deviate(0.0001, 3, 0.95)'
        """
        if self._priors or self._origin:
            raise ChainRiskError("This tree comes from a pipeline or a result. Give the priors in that one's model.")
        return _of_file(widened(self.tree, error_factor))

    def probabilities(self) -> dict[str, float]:
        """Return the mean chance of every gate and event, by name.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> round(tree.probabilities()["train-a"], 3)
        0.015
        """
        return self._study.probabilities()

    def bounds(self, top: str | None = None, limit: int | None = 20) -> Analysis:
        """Return bounds on a top gate's probability and its cut sets of low order, for a tree too large to solve.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).fault_tree()
        >>> tree.bounds().table.round(2).to_dict("records")
        [{'lower_bound': 0.28, 'upper_bound': 0.28}]
        """
        return Analysis._of(bounded(self._study, one_top(top, self.tree.tops), limit))

    def save(self, path: PathLike) -> None:
        """Write an Open-PSA file. A name that the format forbids becomes a safe one, labelled with the real one.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tree.save(f"{folder}/cooling.xml")
        ...     cr.load(f"{folder}/cooling.xml").tree.events["pump_a_pump_b"].label
        '[pump-a pump-b]: common cause of pump-a, pump-b'
        """
        if not str(path).casefold().endswith(".xml"):
            raise ChainRiskError(f"{path}: a fault tree is saved as Open-PSA, in a file that ends in .xml.")
        write_tree(self._for_file() if self._for_file else self.tree, path)

    def plot(self, top: str | None = None, *, page: int = 1, ax: "Axes | None" = None) -> "Figure":
        """Draw the tree with its mean chances, shaded by criticality, and return the matplotlib figure.

        A large tree is split by transfer gates, each of which names the `page` where it goes on.

        >>> import chainrisk_bayes as cr
        >>> figure = cr.load(cr.example_path("cooling.xml")).plot()
        """
        from chainrisk_bayes.report.plots.fault_tree import plot

        top, doubted = one_top(top, self.tree.tops), bool(self._origin and self._origin._alarms)
        shading = self._study.criticality(top)
        return plot(self.tree, self.probabilities(), shading, top=top, page=page, doubted=doubted, ax=ax)

    def __repr__(self) -> str:
        tree = self.tree
        gates = sum(not gate.nested for gate in tree.gates.values())
        lines = [f"Fault tree {tree.name!r}: {gates:,} gates and {len(tree.events):,} basic events"]
        return "\n".join([*lines, f"  top events: {listed(tree.tops)}", *(f"  note: {note}" for note in tree.notes)])


def _of_file(tree: Tree) -> FaultTree:
    return FaultTree(QuantifiedTree(tree, draw_deviates(tree, DRAWS, seed=0)))


def load_tree(paths: Sequence[PathLike], *, mission_time: float = HOURS_IN_A_YEAR) -> FaultTree:
    """Return the fault tree in one or more Open-PSA files."""
    return _of_file(read_tree(paths, mission_time))
