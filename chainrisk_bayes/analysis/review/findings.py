"""The review as an answer: its findings with their chances, worst first, less those that are waived."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.review.flaws import KINDS, SEVERITIES, Finding, find_flaws
from chainrisk_bayes.analysis.review.flow import Flow
from chainrisk_bayes.analysis.review.reach import downstream_table, unwatched_actions
from chainrisk_bayes.analysis.review.step_types import step_type_notes, step_type_table
from chainrisk_bayes.errors import ModelError, suggest, together
from chainrisk_bayes.exact.circuits import Exact
from chainrisk_bayes.model.description import Combination, Fact, Model, Waiver, When, facts_of
from chainrisk_bayes.notices import methods
from chainrisk_bayes.simulation.encoding import attempts_of
from chainrisk_bayes.simulation.tally import count_any
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.denoising import denoised_roughly
from chainrisk_bayes.study.study import Study

COLUMNS = ["finding", "at", "severity", "mean", "low", "high", "problem", "mend"]
MOST_EXACT_WORK = 20_000  # Chances times executions of nodes: a few seconds.
SIMULATED_RUNS, SIMULATED_DRAWS = 1_000_000, 500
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


def review(study: Study) -> Answer:
    """Return the findings, with chances under the study's draws."""
    model = study.model
    _check_waivers(model)
    flow = Flow(model)
    findings = find_flaws(flow)
    chances, notes = _chances(model, study.table, findings)
    rows = [_row(model, finding, chances) for finding in findings]
    ranked = sorted(zip(findings, rows, strict=True), key=lambda f: (SEVERITIES.index(f[0].severity), -f[1]["mean"]))
    still_open, waived, used = [], [], set()
    for finding, row in ranked:
        waivers = [waiver for waiver in model.waivers if _covers(waiver, finding)]
        used.update(waivers)
        if waivers:
            waived.append(row | {"reason": " ".join(waiver.reason for waiver in waivers)})
        else:
            still_open.append(row)
    for waiver in model.waivers:
        if waiver not in used:
            place = f" at {waiver.at}" if waiver.at else ""
            notes.append(f"The waiver of {waiver.finding}{place} matches no finding. Remove it, or correct its `at`.")
    most, _ = unwatched_actions(flow)
    details = {
        "Waived": _numbered(waived, [*COLUMNS[:-1], "reason"]),
        "If a step was wrong": downstream_table(flow),
        "What stops and undoes each type of step": step_type_table(flow),
    }
    return Answer(
        "review",
        f"Review of {model.name}",
        _numbered(still_open, COLUMNS),
        _advice(still_open, len(waived), most),
        {"findings": len(still_open), "waived": len(waived), "unwatched_irreversible": most},
        {title: frame for title, frame in details.items() if len(frame)},
        methods((*([METHOD] if findings else []), *notes, *step_type_notes(flow))),
    )


def _check_waivers(model: Model) -> None:
    unknown = dict.fromkeys(waiver.finding for waiver in model.waivers if waiver.finding not in KINDS)
    if problems := [f"{name!r} is no finding of the review. {suggest(name, KINDS)}" for name in unknown]:
        raise ModelError(together(problems, "waivers"))


def _covers(waiver: Waiver, finding: Finding) -> bool:
    return waiver.finding == finding.kind and waiver.at in (None, finding.at)


def _wrong_there(model: Model, finding: Finding) -> When:
    if finding.at is None:
        return Fact("wrong")
    names = finding.nodes or (finding.at,)
    return Combination("any", tuple(Fact(finding.fact, name, at) for name in names for at in attempts_of(model, name)))


def _chances(model: Model, table: np.ndarray, findings: Sequence[Finding]) -> tuple[dict[When, np.ndarray], list[str]]:
    asked = [_wrong_there(model, finding) for finding in findings]
    asked += [Fact(finding.harm, finding.at) for finding in findings if finding.harm]
    events = {str(number): when for number, when in enumerate(dict.fromkeys(asked))}
    if not events:
        return {}, []
    if len(events) * sum(len(attempts_of(model, name)) for name in model.nodes) > MOST_EXACT_WORK:
        return _simulated_chances(model, table, list(events.values()))
    found = Exact(model, events).evaluate(table)
    error = max(found.errors.values(), default=0.0)
    notes = [f"The chances are approximate sums, with a relative error of up to {error:.1g}."] if error else []
    return {when: found.tops[name] for name, when in events.items()}, notes


def _simulated_chances(model: Model, table: np.ndarray, events: list[When]) -> tuple[dict[When, np.ndarray], list[str]]:
    """Each exact chance takes a pass over the model, while one simulation gives them all."""
    table = table[:, :: -(-table.shape[1] // SIMULATED_DRAWS)]
    each = SIMULATED_RUNS // table.shape[1]
    runs = each * table.shape[1]
    counts = count_any(model, table, runs, 0, [list(facts_of(when)) for when in events])
    note = (
        f"For a model this large, the chances come from {runs:,} simulated runs under {table.shape[1]} draws. "
        f"A mean p has a Monte Carlo error of √(p/{runs:,}), 0 means under {3 / runs:.1g}, and "
        "intervals are rough below 1%."
    )
    return {when: denoised_roughly(row, each) for when, row in zip(events, counts, strict=True)}, [note]


def _row(model: Model, finding: Finding, chances: dict[When, np.ndarray]) -> dict:
    draws, problem = chances[_wrong_there(model, finding)], finding.problem
    if finding.harm and (harm := chances[Fact(finding.harm, finding.at)]).any():
        mean, low, high = (f"{100 * value:.2g}%" for value in (harm.mean(), *np.quantile(harm, (0.05, 0.95))))
        problem += f" {HARMS[finding.harm]} in {mean} of runs{f' ({low} to {high})' * (low != high)}."
    figures = (float(draws.mean()), *np.quantile(draws, (0.05, 0.95)).tolist())
    cells = (finding.kind, finding.at or WHOLE_MODEL, finding.severity, *figures, problem, finding.mend)
    return dict(zip(COLUMNS, cells, strict=True))


def _numbered(rows: list[dict], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=columns, index=pd.RangeIndex(1, len(rows) + 1, name="rank"))


def _advice(rows: list[dict], waived: int, unwatched: int) -> str:
    also = f", and {waived} waived" if waived else ""
    reach = "No irreversible action is unwatched."
    if unwatched:
        reach = f"A run can complete up to {unwatched} irreversible action{'s' * (unwatched > 1)} unwatched."
    if not rows:
        return f"No open findings{also}. {reach}"
    grave, first = sum(row["severity"] == "high" for row in rows), rows[0]
    count = f"{len(rows)} open finding{'s' * (len(rows) > 1)}, {grave} of high severity{also}"
    return f"{count}. {reach} Start with this: {first['problem']} {first['mend']}"
