"""A fault tree with its draws and its evidence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.inference.periods import NO_HISTORY, History
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.chances import Fixed, LogNormal, Parameter
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.base import BaseStudy, TopChance, TopEstimate, kept_with_study
from chainrisk_bayes.study.checks.count_sources import CountSources, series_of
from chainrisk_bayes.study.checks.own_counts import OwnCount
from chainrisk_bayes.study.contributions import Contributions
from chainrisk_bayes.study.estimates import estimate
from chainrisk_bayes.study.verdicts import Accuracy, Verdict, over_mission, stated_chance_met, verdict
from chainrisk_bayes.trees.contributions import tree_contributions
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.expressions import in_words
from chainrisk_bayes.trees.mission_average import Average, mission_average
from chainrisk_bayes.trees.priors import fixed_values
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.trees.timeline import changes_in_time, hidden_averages, tested_at_fixed_times
from chainrisk_bayes.trees.times import MISSION_TIME, mission_in_words
from chainrisk_bayes.wording import joined

_A_DEVIATE = LogNormal(math.nan, math.nan)  # It only marks a parameter as uncertain: its prior is in the tree.


class TreeStudy(BaseStudy):
    """It has a top event for each top gate, and a parameter for each deviate and each fixed number."""

    def __init__(
        self,
        quantified: QuantifiedTree,
        record: Posterior,
        evidence: Sequence[Evidence] = (),
        history: History = NO_HISTORY,
    ) -> None:
        """`record` says how the tree's draws were made. Of its table, only the number of draws counts."""
        tree = quantified.tree
        self.quantified = quantified
        self.tree = tree
        self._deviates = {row_name(tree, name): tree.parameters[name] for name in tree.deviates}
        values = {row_name(tree, name): value for name, value in (fixed_values(tree) | quantified.drawn).items()}
        table = np.empty((len(values), record.table.shape[1]))
        parameters = {}
        for row, (name, value) in zip(table, values.items(), strict=True):
            row[:] = value
            parameters[name] = Parameter(name, Fixed(value) if isinstance(value, float) else _A_DEVIATE)
        super().__init__(tree.name, parameters, replace(record, table=table), evidence, history)
        for top in tree.tops:
            quantified.solution(top)  # A tree past the budget is refused now, not when it is first shown.

    @property
    def top_names(self) -> list[str]:
        return list(self.tree.tops)

    def chance(self, top: str) -> TopChance:
        draws = np.broadcast_to(self.quantified.chance(top), self.draws)
        return TopChance(draws, self.tree.gates[top].label or f"gate {top}", self.tree.targets.get(top))

    def accuracy(self, top: str) -> Accuracy:
        return Accuracy(relative=self.tree.error)

    def rests_on(self, top: str) -> list[str]:
        """A pipeline's tree has that pipeline's alarms, which name its parameters rather than the tree's."""
        return [*self.parameters, *self.posterior.refuted, *self.posterior.unsettled]

    def has_causes(self, top: str) -> bool:
        return True

    def own_count(self, top: str) -> OwnCount | None:
        """The ledgers of a pipeline's tree speak of the pipeline, whose study alone can read them."""
        if self.tree.is_of_pipeline or top in self.tree.parameters:
            return None
        series = series_of(self.evidence)
        return CountSources(series).own_count(series[top]) if top in series else None

    def verdict(self, top: str, target: float | None) -> Verdict | None:
        at_end = super().verdict(top, target)
        if target is None or at_end is None or (average := self._average(top)) is None:
            return at_end
        on_average, _ = self.on_average(top, average, target)
        return over_mission(at_end, on_average)

    def chance_of_meeting(self, top: str, target: float) -> float | None:
        """In time it is the lower of the two probabilities. If their verdicts differ, neither stands for both."""
        at_end = super().chance_of_meeting(top, target)
        average = self._average(top)
        if average is None:
            return at_end
        word, on_average = self.on_average(top, average, target)
        if at_end is None or on_average is None or word != super().verdict(top, target):
            return None
        return min(at_end, on_average)

    def on_average(self, top: str, average: Average | str, target: float) -> tuple[Verdict, float | None]:
        """Return the verdict on the average alone, and the probability behind it. No ledger counts an average."""
        if isinstance(average, str):
            return "undecided", None
        alarms = [*self.alarms_on(top), *average.alarms]
        probability = None if alarms else stated_chance_met(average.draws, target, average.accuracy)
        return verdict(average.draws, target, average.accuracy, alarms), probability

    def judged(self, top: str) -> TopEstimate:
        judged = super().judged(top)
        if judged.target is None or judged.verdict != "undecided" or (average := self._average(top)) is None:
            return judged
        at_end = f"At the end of the mission it is {_in_words(judged.figures, super().verdict(top, judged.target))}."
        if isinstance(average, str):
            in_time = f"{at_end} A verdict needs the average too, which cannot be computed. {average}"
            return replace(judged, in_time=in_time)
        word, _ = self.on_average(top, average, judged.target)
        both = f"{at_end} On average it is {_in_words(estimate(average.draws), word)}."
        rule = "A verdict has to hold for both, and over_time() judges the average alone."
        return replace(judged, in_time=joined(both, *map(str, average.alarms), rule))

    def lacks_average(self, top: str) -> bool:
        """Return whether a verdict needs an average over the mission, and that cannot be computed well enough."""
        average = self._average(top)
        return bool(average.alarms if isinstance(average, Average) else average)

    @kept_with_study
    def _average(self, top: str) -> Average | str | None:
        """Return the average over the mission, or why there is none. A top gate that is constant needs none."""
        if changes_in_time(self.tree, top) or tested_at_fixed_times(self.tree, top):
            return mission_average(self.quantified, top)
        return None

    def prior_in_words(self, name: str) -> str:
        return in_words(self._deviates[name]) if name in self._deviates else "fixed"

    def components(self) -> Mapping[str, str]:
        raise ChainRiskError("Contributions by component need a pipeline's result: a fault tree has only basic events.")

    def _split(self, top: str) -> Contributions:
        return tree_contributions(self.quantified, top, self.draws)

    def _findings(self) -> list[Notice]:
        exported = [notice("exported_in_doubt", text) for text in self.tree.alarm_notes]
        return list(dict.fromkeys([*self.posterior.notices, *exported]))

    def _remarks(self) -> list[Notice]:
        notices = [notice("tree_remark", text) for text in self.tree.notes if text not in self.tree.alarm_notes]
        hours = self.tree.parameters.get(MISSION_TIME)
        if isinstance(hours, float) and mission_in_words(hours) not in self.tree.notes:
            notices.append(notice("method", mission_in_words(hours)))
        notices += hidden_averages(self.quantified)
        self.quantified.sample()  # Clipping shows only once the events' chances are worked out.
        clipped = self.quantified.clipped
        if clipped:
            text = (
                f"Up to {max(clipped.values()):.2%} of the draws of {listed(clipped)} lay outside 0 to 1, and were "
                "clipped to that range."
            )
            notices.append(notice("draws_clipped", text, clipped))
        if not self.tree.deviates:
            notices.append(notice("point_values", "Every probability is a point value, so no interval has any width."))
        return notices


def _in_words(figures: Mapping[str, float], word: Verdict | None) -> str:
    mean, low, high = (f"{figures[key]:.3g}" for key in ("mean", "low", "high"))
    interval = "" if low == high else f" ({low} to {high})"
    return f"{mean}{interval}: {word}"


def row_name(tree: Tree, name: str) -> str:
    """Open-PSA lets a parameter share its name with a top gate or an axis of `idata`, which does not."""
    return f"{name} (parameter)" if name in (*tree.tops, "chain", "draw") else name
