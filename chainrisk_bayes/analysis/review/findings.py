"""The review as an answer: its findings with their chances, worst first, less those that are waived."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.review.chances import UNSEEN_HIGH, finding_chances, wrong_there
from chainrisk_bayes.analysis.review.flaws import KINDS, SEVERITIES, Finding, find_flaws
from chainrisk_bayes.analysis.review.flow import Flow
from chainrisk_bayes.analysis.review.reach import downstream_table
from chainrisk_bayes.analysis.review.step_types import step_type_notices, step_type_table
from chainrisk_bayes.analysis.review.unwatched import unwatched_actions
from chainrisk_bayes.errors import ModelError, listed, suggest, together
from chainrisk_bayes.model.description import Fact, Model, Waiver, When
from chainrisk_bayes.model.redundancy import redundant_nodes
from chainrisk_bayes.notices import ALARMS, Notice, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.estimates import HIGH, LOW
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import counted

WHOLE_MODEL = "(model)"
HARMS = {
    "duplicate_effect": "It is applied twice or more",
    "unknown_effect": "Its outcome stays unknown",
    "wrong_effect": "A wrong write stands",
}
METHOD = (
    "mean, low and high are the chance for one run that wrong work gets there, at any attempt: into the node (for a "
    "voter or selector, so that no correct answer can win), out of a classifier or fallback, and for the whole model "
    "into the outcome. Findings are ordered by severity, which is what is at stake, and then by that chance."
)


class _Row(NamedTuple):
    """A finding as the tables show it. Only a waived one has a `reason`."""

    finding: str
    at: str
    severity: str
    mean: float
    low: float
    high: float
    problem: str
    mend: str
    reason: str | None


def review(study: Study) -> Answer:
    """Return the findings, with chances under the study's draws."""
    model = study.model
    _check_waivers(model)
    flow = Flow(model)
    unwatched = unwatched_actions(flow)
    findings = find_flaws(flow, unwatched)
    chances, chance_notices = finding_chances(study, findings)

    rows = [_row(model, finding, chances) for finding in findings]
    rows.sort(key=lambda row: (SEVERITIES.index(row.severity), -np.nan_to_num(row.mean)))
    still_open = [row for row in rows if row.reason is None]
    waived = [row for row in rows if row.reason is not None]

    notices = [notice("method", METHOD)] if findings else []
    notices += [*chance_notices, *_stale_waivers(model, findings), *step_type_notices(flow), *_hard_tasks(model)]
    details = {
        "Waived": _ranked(waived).drop(columns="mend"),
        "If a step was wrong": downstream_table(flow),
        "What stops and undoes each type of step": step_type_table(flow),
    }
    return Answer(
        kind="review",
        title=f"Review of {model.name}",
        table=_ranked(still_open).drop(columns="reason"),
        conclusion=_conclusion(still_open, len(waived), unwatched.actions),
        figures={"findings": len(still_open), "waived": len(waived), "unwatched_irreversible": unwatched.actions},
        details={title: table for title, table in details.items() if len(table)},
        notices=tuple(notices),
    )


def _check_waivers(model: Model) -> None:
    known = [*KINDS, *ALARMS]
    unknown = dict.fromkeys(waiver.finding for waiver in model.waivers if waiver.finding not in known)
    if unknown:
        problems = [f"{name!r} is no finding of the review, and no alarm. {suggest(name, known)}" for name in unknown]
        raise ModelError(together(problems, "waivers"))


def _covers(waiver: Waiver, finding: Finding) -> bool:
    return waiver.finding == finding.kind and waiver.at in (None, finding.at)


def _stale_waivers(model: Model, findings: Sequence[Finding]) -> Iterator[Notice]:
    for waiver in model.waivers:
        if waiver.finding in ALARMS or any(_covers(waiver, finding) for finding in findings):
            continue
        place = f" at {waiver.at}" if waiver.at else ""
        text = f"The waiver of {waiver.finding}{place} matches no finding. Remove it, or correct its `at`."
        yield notice("key_unused", text, [waiver.at] if waiver.at else [])


def _hard_tasks(model: Model) -> Iterator[Notice]:
    redundant = redundant_nodes(model) if model.varied else frozenset()
    if names := [name for name in model.varied if name in redundant]:
        text = (
            f"Some tasks are hard for {listed(names, 6)}, so branches and attempts fail together more often than by "
            "chance. The chances here include that. It is no finding, since every design gets the same tasks."
        )
        yield notice("method", text, names)
    if panels := model.varied_panels:
        text = f"The members of {listed(panels, 6)} tend to err on the same work. The chances here include that."
        yield notice("method", text, panels)


def _row(model: Model, finding: Finding, chances: Mapping[When, np.ndarray]) -> _Row:
    problem = finding.problem
    if finding.harm:
        harm = chances.get(Fact(finding.harm, finding.at))
        if harm is not None and harm.any():
            problem += f" {HARMS[finding.harm]} in {_share_of_runs(harm)}."
    mean, low, high = _figures(chances.get(wrong_there(model, finding)))
    reasons = [waiver.reason for waiver in model.waivers if _covers(waiver, finding)]
    return _Row(
        finding=finding.kind,
        at=finding.at or WHOLE_MODEL,
        severity=finding.severity,
        mean=mean,
        low=low,
        high=high,
        problem=problem,
        mend=finding.mend,
        reason=" ".join(reasons) if reasons else None,
    )


def _figures(draws: np.ndarray | None) -> tuple[float, float, float]:
    if draws is None:
        return math.nan, 0.0, UNSEEN_HIGH
    low, high = np.quantile(draws, (LOW, HIGH)).tolist()
    return float(draws.mean()), low, high


def _share_of_runs(draws: np.ndarray) -> str:
    share = f"{100 * draws.mean():.2g}% of runs"
    low, high = (f"{100 * end:.2g}%" for end in np.quantile(draws, (LOW, HIGH)))
    return share if low == high else f"{share} ({low} to {high})"


def _ranked(rows: list[_Row]) -> pd.DataFrame:
    ranks = pd.RangeIndex(1, len(rows) + 1, name="rank")
    return pd.DataFrame(rows, index=ranks, columns=list(_Row._fields))


def _conclusion(still_open: Sequence[_Row], waived: int, unwatched: int) -> Conclusion:
    also = f", and {waived} waived" if waived else ""
    reach = "No irreversible action is unwatched."
    if unwatched:
        reach = f"A run can complete up to {counted(unwatched, 'irreversible action')} unwatched."
    if not still_open:
        return Conclusion(f"The design has no open findings{also}.", reach)
    severe = sum(row.severity == "high" for row in still_open)
    worst = still_open[0]
    answer = f"The design has {counted(len(still_open), 'open finding')}, {severe} of high severity{also}."
    return Conclusion(answer, reach, step=f"Start with this: {worst.problem} {worst.mend}")
