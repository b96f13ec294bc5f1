"""Each change between a baseline and the other results, judged against its margin if it has one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.contrasts import MeasuredChange
from chainrisk_bayes.analysis.decisions.regression import objections
from chainrisk_bayes.analysis.decisions.regression.changed_tasks import differing_tasks
from chainrisk_bayes.analysis.decisions.regression.measuring import Measurement, Versions
from chainrisk_bayes.analysis.decisions.regression.sides import own_sides
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.inference.priors import generator
from chainrisk_bayes.model import options
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import Gate, chance_met, gate
from chainrisk_bayes.study.waivers import waived

type Margin = float | str | Mapping[str, float | str]


def margins_of(margin: Margin | None, baseline: Study, top: str | None) -> dict[str, float]:
    """Return the margin of each top event that is gated. One number is for `top`, or else for all the baseline's."""
    if margin is None:
        return {}
    if not isinstance(margin, Mapping):
        return dict.fromkeys([top] if top else baseline.top_names, _checked(margin))
    if not margin:
        raise ChainRiskError("margin names no top event. Give a number, or one for each top event.")
    margins = {baseline.one_top(name): _checked(value) for name, value in margin.items()}
    if top and top not in margins:
        raise ChainRiskError(f"top is {top}, but margin names only {listed(margins)}. Give {top} a margin too.")
    return margins


def _checked(value: object) -> float:
    margin = options.chance(value, "margin")
    if margin == 1:
        raise ChainRiskError("A margin of 1 lets any change pass. For one point, write 0.01 or 1%.")
    return margin


@dataclass(frozen=True, eq=False)
class Finding:
    """The change that one design makes to one top event. `tests` is the number of all that are gated."""

    design: str
    measured: Measurement
    margin: float | None
    tests: int
    case_texts: Mapping[str, str]

    @property
    def top(self) -> str:
        return self.measured.top

    @cached_property
    def change(self) -> MeasuredChange:
        difference = self.measured.difference
        return MeasuredChange(np.array([difference.before]), difference.draws, difference.change)

    @cached_property
    def unopposed(self) -> Gate:
        """The word if there were no alarm. Without a margin, it tells whether the design is clearly better or worse."""
        difference = self.measured.difference
        return gate(difference.least, difference.most, self.margin or 0.0, self.tests)

    @cached_property
    def objections(self) -> list[Notice]:
        """The alarms of the comparison itself, under the new model's waivers."""
        found = list(objections.to_any_comparison(self.measured))
        if self.margin is not None:
            found += objections.to_a_gate(self.measured)
        alarms = [each.alarm for each in found if each.holds(self.unopposed, self.margin or 0.0, self.tests)]
        return [waived(self.measured.versions.after.model, alarm) for alarm in alarms]

    @property
    def is_opposed(self) -> bool:
        return any(found.severity == "alarm" for found in self.objections)

    @cached_property
    def alarms_of_results(self) -> list[Notice]:
        before, after, _, _ = self.measured.versions
        return [*before.alarms_on(self.top), *after.alarms_on(self.top)]

    @cached_property
    def word(self) -> Gate | None:
        if self.margin is None:
            return None
        if self.is_opposed:
            return "undecided"
        difference = self.measured.difference
        is_counted = self.measured.basis != "model"
        return gate(difference.least, difference.most, self.margin, self.tests, self.alarms_of_results, is_counted)

    @property
    def probability_worse(self) -> float | None:
        """The probability that the top event has risen by more than the margin."""
        return None if self.margin is None else 1 - chance_met(self.measured.difference.draws, self.margin)

    @cached_property
    def tasks(self) -> pd.DataFrame | None:
        """The paired tasks that fared otherwise."""
        paired = self.measured.paired
        return differing_tasks(paired.pairs, self.case_texts) if paired else None


def findings_of(
    given: Mapping[str, Study],
    aligned: Mapping[str, Study],
    tops: Sequence[str],
    margins: Mapping[str, float],
    case_texts: Mapping[str, str],
) -> list[Finding]:
    """Return the changes that are gated, and those between results that both have ledgers."""
    if lost := [top for top in margins if top not in tops]:
        raise ChainRiskError(
            f"The gate cannot hold {listed(lost)}, which not every design has with the same definition. Fix that, or "
            f"give a margin only for {listed(tops)}."
        )
    (_, baseline), *others = given.items()
    tests = max(1, len(others) * len(margins))
    findings = []
    for position, (name, design) in enumerate(others):
        versions = Versions(baseline, design, aligned[name], own_sides(baseline, design))
        for top in tops:
            if top in margins or (baseline.evidence and design.evidence):
                measured = Measurement(versions, top, generator(0, f"change {position}"))
                findings.append(Finding(name, measured, margins.get(top), tests, case_texts))
    return findings


def gravest(findings: Iterable[Finding]) -> Finding:
    """Return the gated finding that decides for all."""
    order = ["passed", "undecided", "worse"]
    gated = (finding for finding in findings if finding.word)
    return max(gated, key=lambda finding: (order.index(str(finding.word)), finding.probability_worse or 0.0))
