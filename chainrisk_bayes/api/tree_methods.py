"""The methods of pipelines and results on fault trees."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING

import pandas as pd

from chainrisk_bayes.analysis.breakdown import breakdown
from chainrisk_bayes.api.analysis import Analysis
from chainrisk_bayes.api.base_result import BaseResult
from chainrisk_bayes.api.cores import PipelineCore, ResultCore
from chainrisk_bayes.trees.cut_sets import CutSets
from chainrisk_bayes.trees.from_pipeline.quantified import PipelineTreeSet
from chainrisk_bayes.trees.importance import importance
from chainrisk_bayes.trees.priors import pipeline_draws
from chainrisk_bayes.trees.quantified import QuantifiedTree

if TYPE_CHECKING:
    from chainrisk_bayes.api.tree import FaultTree


class TreeQuestions(BaseResult):
    """What the results of pipelines and of fault trees both answer from a tree."""

    @abstractmethod
    def _cut_sets(self, top: str) -> CutSets: ...

    @abstractmethod
    def _whole_study(self, top: str) -> QuantifiedTree:
        """Return the study that has every event of the importance table."""

    def cut_sets(
        self, top: str | None = None, limit: int | None = 100, *, order: int | None = None, cutoff: float | None = None
    ) -> pd.DataFrame:
        """Return the minimal cut sets, likeliest first, each with its chance, interval and share of the top event.

        `order` keeps those of at most so many failures, and `cutoff` those of at least that mean chance. A set with
        one failure is a `single_point` of failure.

        >>> import chainrisk_bayes as cr
        >>> steps = cr.serial(cr.stage("draft", 0.1), cr.check("review", 0.8))
        >>> result = cr.Pipeline(steps, top_events={"wrong_answer": {"when": "wrong"}}).analyze()
        >>> result.cut_sets()[["events", "order", "mean"]].round(3).to_dict("records")
        [{'events': ('draft.error', 'review.missed'), 'order': 2, 'mean': 0.02}]
        """
        sets = self._cut_sets(self._top(top))
        return self._noted(sets.table(limit, order, cutoff), sets.quantified)

    def count_cut_sets(self, top: str | None = None, *, order: int | None = None) -> int:
        """Return the number of minimal cut sets, or of those up to an `order`, without listing them.

        >>> import chainrisk_bayes as cr
        >>> cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze().count_cut_sets()
        2
        """
        return self._cut_sets(self._top(top)).count(order)

    def importance(self, top: str | None = None, *, by: str = "event") -> pd.DataFrame:
        """Return the importance of each event, or for a pipeline `by` "node" or "layer", most critical first.

        Each measure has its mean, and as `raw_low`, `raw_high` and `raw_first` do for `raw`, its interval and the
        chance that the row ranks first by it.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
        >>> result.importance()["birnbaum"].round(2).to_dict()
        {'answer.error': 0.9, 'retrieve.error': 0.8}
        """
        top = self._top(top)
        return self._noted(self._importance(top, str(by)).copy(), self._whole_study(top))

    @cached_property
    def _importance(self) -> Callable[[str, str], pd.DataFrame]:
        return cache(lambda top, by: importance(self._whole_study(top), top, by, lambda: self._cut_sets(top)))

    def _noted(self, table: pd.DataFrame, study: QuantifiedTree) -> pd.DataFrame:
        notes = (*table.attrs["notes"], *(study.tree.notes if study.tree.latents else ()))
        table = self._marked(table)
        table.attrs["notes"] = notes
        return table


class PipelineTrees(PipelineCore):
    def fault_tree(self, top: str | None = None) -> "FaultTree":
        """Return a top event's fault tree, with the priors on its basic events.

        >>> import chainrisk_bayes as cr
        >>> tree = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).fault_tree()
        >>> round(tree.probabilities()["failure"], 2)
        0.28
        """
        from chainrisk_bayes.api.tree import FaultTree

        studies = PipelineTreeSet(self._model, self._top(top), self._prior_table(0), fitted=False)
        return FaultTree(
            studies.shown,
            lambda draws, seed: pipeline_draws(self._model, self._prior_table(seed, draws)),
            for_file=studies.for_file,
        )


class ResultTrees(TreeQuestions, ResultCore):
    @cached_property
    def _studies(self) -> Callable[[str], PipelineTreeSet]:
        return cache(lambda top: PipelineTreeSet(self._model, top, self._posterior.table, fitted=bool(self._evidence)))

    def _cut_sets(self, top: str) -> CutSets:
        return self._studies(top).cut_sets

    def _whole_study(self, top: str) -> QuantifiedTree:
        return self._studies(top).whole

    def fault_tree(self, top: str | None = None) -> "FaultTree":
        """Return a top event's fault tree, with this result's draws on its basic events.

        >>> import chainrisk_bayes as cr
        >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
        >>> result.fault_tree().tree.gates["failure"].inputs
        ('retrieve.error', 'answer.error')
        """
        from chainrisk_bayes.api.tree import FaultTree

        studies = self._studies(self._top(top))
        return FaultTree(studies.shown, origin=self, for_file=studies.for_file)

    def breakdown(self, top: str | None = None) -> Analysis:
        """Return a top event's chance within each level of each condition, and on each route of each router.

        >>> import chainrisk_bayes as cr
        >>> error = {"by": "task", "values": {"routine": 0.01, "unusual": 0.2}}
        >>> pipeline = cr.Pipeline(cr.stage("draft", error), conditions={"task": {"routine": 0.95, "unusual": 0.05}})
        >>> pipeline.analyze().breakdown().table["mean"].round(2).to_dict()
        {('task', 'routine'): 0.01, ('task', 'unusual'): 0.2}
        """
        top = self._top(top)
        return self._analysis(breakdown(self._whole_study(top), top))
