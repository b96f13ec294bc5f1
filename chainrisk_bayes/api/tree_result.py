"""The result of analysing or fitting a fault tree."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from chainrisk_bayes.api.report_methods import Reported
from chainrisk_bayes.api.storage import Stored
from chainrisk_bayes.api.tree_methods import TreeQuestions
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.chances import Fixed, LogNormal, Parameter
from chainrisk_bayes.study.contributions import Contributions
from chainrisk_bayes.study.estimates import TopEstimate
from chainrisk_bayes.trees.contributions import tree_contributions
from chainrisk_bayes.trees.cut_sets import CutSets
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.expressions import in_words
from chainrisk_bayes.trees.priors import fixed_values, matched_to
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.trees.storage import tree_from_json, tree_to_json

if TYPE_CHECKING:
    from chainrisk_bayes.api.tree import FaultTree

_A_DEVIATE = LogNormal(math.nan, math.nan)  # It only marks a parameter as uncertain: its prior is in the tree.


class TreeResult(TreeQuestions, Reported):
    """Draws of a fault tree's deviates, and all that follows from them. It has a top event for each top gate.

    >>> import chainrisk_bayes as cr
    >>> result = cr.load(cr.example_path("cooling.xml")).analyze(seed=1)
    >>> result.summary().index.tolist(), result.count_cut_sets()
    (['no-cooling'], 9)
    """

    def __init__(self, study: QuantifiedTree, posterior: Posterior, evidence: Sequence[Evidence] = ()) -> None:
        """The table of `posterior` is filled here: a row for each deviate, and for each number that is fixed."""
        self._study, tree = study, study.tree
        values = {_row_name(tree, name): value for name, value in (fixed_values(tree) | study.drawn).items()}
        table = np.empty((len(values), posterior.table.shape[1]))
        for row, value in zip(table, values.values(), strict=True):
            row[:] = value
        priors = {name: Fixed(value) if isinstance(value, float) else _A_DEVIATE for name, value in values.items()}
        parameters = {name: Parameter(name, prior) for name, prior in priors.items()}
        super().__init__(tree.name, parameters, replace(posterior, table=table), evidence)
        for top in tree.tops:
            study.solution(top)  # A tree past the budget is refused now, not when it is first shown.

    @property
    def tree(self) -> Tree:
        """The gates and events as plain data."""
        return self._study.tree

    @cached_property
    def _tops(self) -> Mapping[str, TopEstimate]:
        tops, fit = {}, self._posterior
        for top in self.tree.tops:
            draws = np.broadcast_to(self._study.chance(top), fit.table.shape[1])
            definition, doubted = self.tree.gates[top].label or f"gate {top}", bool(fit.unsettled or fit.refuted)
            tops[top] = TopEstimate.judged(draws, definition, self.tree.targets.get(top), doubted=doubted)
        return tops

    @property
    def _notices(self) -> list[str]:
        notices = list(self.tree.notes)
        self._study.sample()
        if clipped := self._study.clipped:
            notices.append(
                f"Up to {max(clipped.values()):.2%} of the draws of {listed(clipped)} lay outside 0 to 1, and were "
                "clipped to that range."
            )
        if not self.tree.deviates:
            notices.append("Every probability is a point value, so no interval has any width.")
        return notices

    def _split(self, top: str) -> Contributions:
        return tree_contributions(self._study, top, self._posterior.table.shape[1])

    def _subject(self) -> dict[str, Any]:
        return {"kind": "fault tree", "tree": tree_to_json(self.tree)}

    @cached_property
    def _found_cut_sets(self) -> Callable[[str], CutSets]:
        return cache(lambda top: CutSets.of(self._study, top))

    def _cut_sets(self, top: str) -> CutSets:
        return self._found_cut_sets(top)

    def _whole_study(self, top: str) -> QuantifiedTree:
        return self._study

    def parameters(self) -> pd.DataFrame:
        """Return each deviate and each fixed number, with its source and the ledgers' trials on it.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> tree.analyze(seed=1).parameters().loc["valve-a", "prior"]
        'beta-deviate(1, 199)'
        """
        table, tree = super().parameters(), self.tree
        words = {_row_name(tree, name): in_words(tree.parameters[name]) for name in tree.deviates}
        return table.assign(prior=[words.get(name, prior) for name, prior in table["prior"].items()])

    def fault_tree(self, top: str | None = None) -> "FaultTree":
        """Return the tree with this result's draws: all of it, or with `top` as its only top event.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.load(cr.example_path("cooling.xml"))
        >>> tree.analyze(seed=1).fault_tree().tree.tops
        ('no-cooling',)
        """
        from chainrisk_bayes.api.tree import FaultTree

        study, tree = self._study, replace(self.tree, tops=self.tree.tops if top is None else (self._top(top),))
        fitted = {name: draws for name, draws in study.drawn.items() if name in self._posterior.informed}
        narrowed = QuantifiedTree(tree, study.drawn, study.budget, like=study)
        return FaultTree(narrowed, origin=self, for_file=lambda: matched_to(tree, fitted))


def _row_name(tree: Tree, name: str) -> str:
    """Open-PSA lets a parameter share its name with a top gate or an axis of `idata`, which does not."""
    return f"{name} (parameter)" if name in (*tree.tops, "chain", "draw") else name


def restore(stored: Stored, names: Sequence[str]) -> TreeResult:
    """Return a saved result. `names` has the parameter in each row of its table."""
    try:
        tree, rows = tree_from_json(stored.subject["tree"]), dict(zip(names, stored.posterior.table, strict=True))
        study = QuantifiedTree(tree, {name: rows[_row_name(tree, name)] for name in tree.deviates})
    except (KeyError, TypeError) as error:
        raise ChainRiskError(f"The saved result holds no whole fault tree ({error}).") from error
    return TreeResult(study, stored.posterior, stored.evidence)
