"""The figures of a comparison: how each design differs from the baseline, draw by draw."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from chainrisk_bayes.analysis.decisions.hard_tasks import taken_as_alike
from chainrisk_bayes.analysis.decisions.judging import Judgement, as_it_stands, independence_alarms
from chainrisk_bayes.model.description import OUTCOMES, Fact
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.study.contributions import BY_DESIGN
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.losses import Loss, expected_loss
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import Verdict

_ROUNDING = 1e-9  # Relative. Two circuits for one chance differ by so much.
_STANDARD_ERRORS = 3  # By which two simulations of one chance may differ.
_NEGLIGIBLE = 1e-3  # Relative. A change that is smaller hardly shows in three digits.
_LITTLE_GAIN = 0.5  # A design that leaves more of the risk than this is told what holds it back.


@dataclass(frozen=True, eq=False)
class Change:
    """Draws of a chance or loss in the baseline, and of another design's difference from them.

    Where a simulation saw too few events, the ends of its interval may lie up to `reach` beyond those of the draws.
    """

    before: np.ndarray
    difference: np.ndarray
    reach: float = field(default=0.0, kw_only=True)

    @classmethod
    def between(cls, before: np.ndarray, after: np.ndarray, relative_error: float = 0.0) -> Self:
        """A difference that rounding or the error of computation could explain counts as none."""
        difference = after - before
        tolerance = (_ROUNDING + relative_error) * np.maximum(np.abs(before), np.abs(after))
        return cls(before, np.where(np.abs(difference) <= tolerance, 0.0, difference))

    @classmethod
    def of_top(cls, baseline: Study, design: Study, top: str) -> Self:
        """Return the change in a top event. One that is within the noise of simulation counts as none."""
        before = baseline.chance(top)
        after = design.chance(top)
        noise = math.hypot(*(chance.errors.get("monte_carlo_error", 0.0) for chance in (before, after)))
        is_noise = abs(after.draws.mean() - before.draws.mean()) < _STANDARD_ERRORS * noise
        error = sum(chance.errors.get("relative_error", 0.0) for chance in (before, after))
        change = cls.between(before.draws, before.draws if is_noise else after.draws, error)
        return change if design is baseline else replace(change, reach=before.reach + after.reach)

    @classmethod
    def of_outcome(cls, baseline: Study, design: Study, outcome: str) -> Self:
        """Return the change in an outcome, likewise."""
        before = baseline.outcomes[outcome]
        after = design.outcomes[outcome]
        simulated = [each.simulated_outcomes[outcome] for each in (baseline, design) if each.simulated_outcomes]
        noise = math.hypot(*(found.monte_carlo_error for found in simulated))
        return cls.between(before, before if abs(after.mean() - before.mean()) < _STANDARD_ERRORS * noise else after)

    @property
    def after(self) -> np.ndarray:
        return self.before + self.difference

    @cached_property
    def estimate(self) -> dict[str, float]:
        mean, low, high = interval(self.difference).values()
        return {"change": mean, "change_low": low - self.reach, "change_high": high + self.reach}

    @property
    def mean(self) -> float:
        return self.estimate["change"]

    @property
    def mean_before(self) -> float:
        return float(self.before.mean())

    @property
    def mean_after(self) -> float:
        return float(self.after.mean())

    @property
    def is_negligible(self) -> bool:
        """Gains in some draws do not make up for losses in others here."""
        return bool(np.abs(self.difference).mean() <= _NEGLIGIBLE * self.mean_before)

    @property
    def probability_better(self) -> float:
        return float((self.difference < 0).mean())

    @property
    def probability_worse(self) -> float:
        return float((self.difference > 0).mean())


@dataclass(frozen=True, eq=False)
class MeasuredChange(Change):
    """A change between two results' own evidence. Its headline is the `observed` one, which the interval holds."""

    observed: float

    @cached_property
    def estimate(self) -> dict[str, float]:
        _, low, high = interval(self.difference).values()
        return {"change": self.observed, "change_low": min(low, self.observed), "change_high": max(high, self.observed)}

    @property
    def mean_after(self) -> float:
        return max(self.mean_before + self.observed, 0.0)


type Counted = Mapping[tuple[str, str], Change]  # By design and top event.


class Worsening(NamedTuple):
    """An outcome, or a top event beside the one compared on, that a design makes likelier."""

    design: str
    event: str
    change: Change
    is_top_event: bool = False
    loses_target: bool = False


class Comparison:
    """Designs whose draws belong together, column by column. The first is the baseline, and its targets hold for all.

    The designs are compared on `top`, the first of `tops`. A change that is `counted` in ledgers replaces the models'.
    """

    def __init__(self, designs: Mapping[str, Study], tops: Sequence[str], counted: Counted) -> None:
        self.designs = designs
        self.counted = counted
        self.tops = tops
        self.top = tops[0]
        self.baseline_name, *self.alternatives = designs
        self.baseline = designs[self.baseline_name]
        self.draws = {name: self._chances(name, self.top) for name in designs}

    def _chances(self, name: str, top: str) -> np.ndarray:
        """Return the draws that a design is ranked on, so that the noise of simulation decides nothing."""
        if self.baseline.is_simulated(top) or self.designs[name].is_simulated(top):
            return Change.of_top(self.baseline, self.designs[name], top).after
        return self.designs[name].chance(top).draws

    def _target(self, name: str, top: str) -> float | None:
        own = self.designs[name].model.top_events[top].target
        first = self.baseline.model.top_events[top].target if top in self.tops else None
        return own if first is None else first

    def judgement(self, name: str, top: str) -> Judgement:
        return as_it_stands(self.designs[name], top, self._target(name, top))

    @cached_property
    def shows_counts(self) -> bool:
        """Whether any design's own figure is a ledger's count, which no change is taken from."""
        return any(design.standing_count(top) for design in self.designs.values() for top in self.tops)

    def unmet(self, name: str) -> dict[str, Verdict]:
        """Return the verdict on each target that a design does not meet, those that cannot be compared too."""
        design = self.designs[name]
        verdicts = {top: design.verdict(top, self._target(name, top)) for top in design.top_names}
        return {top: verdict for top, verdict in verdicts.items() if verdict and verdict != "met"}

    def independence_alarms(self, name: str) -> list[Notice]:
        """Return the alarms that the baseline's targets raise on a design, beyond those of its own targets."""
        design = self.designs[name]
        alarms = [alarm for top in self.tops for alarm in independence_alarms(design, top, self._target(name, top))]
        return [alarm for alarm in alarms if alarm not in design.alarms]

    def rests_on_independence(self, name: str) -> bool:
        return bool(independence_alarms(self.designs[name], self.top, self._target(name, self.top)))

    def taken_as_alike(self, name: str) -> list[str]:
        """Return a design's redundant errors that lack the variation between tasks which they have in another."""
        errors = (error for other in self.designs.values() for error in taken_as_alike(self.designs[name], other))
        return list(dict.fromkeys(errors))

    def change(self, name: str, top: str) -> Change:
        return self.counted.get((name, top)) or Change.of_top(self.baseline, self.designs[name], top)

    @cached_property
    def _ranked(self) -> dict[str, np.ndarray]:
        """Draws of each design's chance, which are the baseline's plus the change where that is counted."""
        changes = {name: change.difference for (name, top), change in self.counted.items() if top == self.top}
        size = max(map(len, (*self.draws.values(), *changes.values())))
        ranked = {name: np.resize(draws, size) for name, draws in self.draws.items()}
        return ranked | {name: ranked[self.baseline_name] + np.resize(change, size) for name, change in changes.items()}

    @cached_property
    def leader(self) -> str:
        """The design with the lowest mean. Of several that tie, it is the first."""
        before = self.draws[self.baseline_name]

        def change(name: str) -> float:
            return (self.counted.get((name, self.top)) or Change.between(before, self.draws[name])).mean

        return min(self.designs, key=change)

    @cached_property
    def front(self) -> list[str]:
        """The leader and the designs that differ from it by next to nothing."""
        best = self._ranked[self.leader]
        return [name for name, draws in self._ranked.items() if Change.between(best, draws).is_negligible]

    @cached_property
    def probability_best(self) -> dict[str, float]:
        """The chance that each design is the lowest. A tie is shared."""
        lowest = np.min(list(self._ranked.values()), axis=0)
        is_lowest = np.array([Change.between(lowest, draws).difference == 0 for draws in self._ranked.values()])
        shares = (is_lowest / is_lowest.sum(axis=0)).mean(axis=1)
        return dict(zip(self.designs, shares.tolist(), strict=True))

    @cached_property
    def worsenings(self) -> list[Worsening]:
        return [*self._worse_tops(), *self._worse_outcomes()]

    def _worse_tops(self) -> Iterator[Worsening]:
        for top, name in itertools.product(self.tops[1:], self.alternatives):
            change = self.change(name, top)
            if change.mean > 0:
                was_met = self.judgement(self.baseline_name, top).verdict == "met"
                is_met = self.judgement(name, top).verdict == "met"
                yield Worsening(name, top, change, is_top_event=True, loses_target=was_met and not is_met)

    def _worse_outcomes(self) -> Iterator[Worsening]:
        """An outcome that is itself a top event of the comparison is told of under that name."""
        told = [self.baseline.model.top_events[top].when for top in self.tops]
        unwanted = [outcome for outcome in OUTCOMES if outcome != "correct" and Fact(outcome) not in told]
        for name, outcome in itertools.product(self.alternatives, unwanted):
            change = Change.of_outcome(self.baseline, self.designs[name], outcome)
            if change.mean > 0:
                yield Worsening(name, f"outcome {outcome}", change)

    @cached_property
    def causes(self) -> dict[str, dict[str, float]]:
        """Each design's mean contributions to the top event, by initiator. A simulated one has none."""
        causes = {}
        for name, design in self.designs.items():
            parts = design.contributions(self.top).parts if design.has_causes(self.top) else {}
            causes[name] = {initiator: float(part.mean()) for initiator, part in parts.items()}
        return causes

    def held_back_by(self, name: str) -> str | None:
        """Return the largest cause that is left, where a design has gained little."""
        causes = self.causes[name]
        if not causes:
            return None
        largest = max(causes, key=lambda initiator: causes[initiator])
        gained_little = self.draws[name].mean() > _LITTLE_GAIN * self.draws[self.baseline_name].mean()
        if gained_little and causes[largest] > 0 and largest != BY_DESIGN:
            return largest
        return None

    @cached_property
    def losses(self) -> dict[str, Loss]:
        """Each design's loss a run. It is empty unless all the baseline's losses can be compared."""
        costly = [top.name for top in self.baseline.model.top_events.values() if top.loss is not None]
        if not set(costly) <= set(self.tops):
            return {}
        losses = {}
        for name, design in self.designs.items():
            tops = {top: self._chances(name, top) for top in costly}
            outcomes = {outcome: Change.of_outcome(self.baseline, design, outcome).after for outcome in OUTCOMES}
            loss = expected_loss(self.baseline.model, design, outcomes, tops)
            if loss is not None:
                losses[name] = loss
        return losses

    def change_of_loss(self, name: str) -> Change:
        before, after = self.losses[self.baseline_name], self.losses[name]
        return replace(Change.between(before.draws, after.draws), reach=before.reach + after.reach)
