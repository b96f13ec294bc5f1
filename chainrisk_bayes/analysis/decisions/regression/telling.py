"""Adds to a comparison what the results' own evidence shows: the basis of each change, the tasks, and the gate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.regression.changed_tasks import FALSE_DISCOVERIES, tried_alike
from chainrisk_bayes.analysis.decisions.regression.differences import tasks_needed
from chainrisk_bayes.analysis.decisions.regression.gating import Finding, gravest
from chainrisk_bayes.notices import Notice, gravest_first, labelled, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.estimates import HIGH, LOW
from chainrisk_bayes.study.verdicts import CONFIDENCE
from chainrisk_bayes.wording import belief, counted, joined, percent, points

_MOST_CHANGED = 50
_MOST_TO_TRY = 10
_OF_ONE_RESULT = ["mean", "low", "high", "verdict", "basis"]


def with_findings(answer: Answer, findings: Sequence[Finding]) -> Answer:
    if not findings:
        return answer
    figures = {**answer.figures, "changes": [_figures(finding) for finding in findings]}
    if any(finding.word for finding in findings):
        deciding = gravest(findings)
        figures["gate"] = deciding.word
        conclusion = _conclusion_of_gate(deciding, figures["baseline"])
        if any(finding.measured.basis != "model" for finding in findings):
            answer = _with_own_figures_apart(answer)
    else:
        conclusion = _with_basis(answer.conclusion, [each for each in findings if each.top == figures["top"]])
    tasks = _all_tasks(findings)
    return replace(
        answer,
        table=_with_columns(answer.table, findings),
        conclusion=conclusion,
        figures=figures,
        details={**dict(_task_tables(tasks)), **answer.details},
        notices=gravest_first([*_notices(findings), *answer.notices]),
        data={**answer.data, "tasks": tasks, "shows_digests": any(map(_shows_digests, findings))},
    )


def _with_own_figures_apart(answer: Answer) -> Answer:
    """A change that is counted is not the difference of the results' own means, and may even have the other sign."""
    own = answer.table.filter(_OF_ONE_RESULT)
    changes = answer.table.drop(columns=own.columns).drop(index=answer.figures["baseline"], level="design")
    return replace(answer, table=changes, details={"Each result by itself": own, **answer.details})


def _figures(finding: Finding) -> dict[str, object]:
    measured = finding.measured
    figures: dict[str, object] = {
        "top_event": finding.top,
        "design": finding.design,
        "change_by": measured.basis,
        "before": measured.difference.before,
        "after": measured.difference.after,
        **finding.change.estimate,
        "least": float(np.quantile(measured.difference.least, LOW / finding.tests)),
        "most": float(np.quantile(measured.difference.most, HIGH)),
        "margin": finding.margin,
        "probability_worse": finding.probability_worse,
        "gate": finding.word,
    }
    if finding.tasks is None or measured.paired is None:
        return figures
    return figures | {
        "tasks": len(measured.paired.pairs),
        "tasks_worse": int((finding.tasks["change"] > 0).sum()),
        "tasks_better": int((finding.tasks["change"] < 0).sum()),
        "tasks_changed": int(finding.tasks["changed"].sum()),
        "tried_alike": tried_alike(measured.paired.pairs),
    }


def _with_columns(table: pd.DataFrame, findings: Sequence[Finding]) -> pd.DataFrame:
    own = pd.DataFrame(map(_figures, findings)).set_index(["top_event", "design"])
    return table.join(own[["change_by", "probability_worse", "gate"]].dropna(axis=1, how="all"))


def _shows_digests(finding: Finding) -> bool:
    """Whether a task that changed goes by its digest, for want of its id."""
    tasks = finding.tasks
    return tasks is not None and not set(tasks.index[tasks["changed"]]) <= set(finding.case_texts.values())


def _all_tasks(findings: Sequence[Finding]) -> pd.DataFrame:
    tables = {(finding.top, finding.design): finding.tasks for finding in findings if finding.tasks is not None}
    return pd.concat(tables, names=["top_event", "design"]) if tables else pd.DataFrame()


def _task_tables(tasks: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    if tasks.empty:
        return
    parts = {
        "Tasks that changed": (tasks["changed"], _MOST_CHANGED),
        "Tasks that fared worse, which may be chance": (~tasks["changed"] & (tasks["change"] > 0), _MOST_TO_TRY),
    }
    for title, (rows, most) in parts.items():
        if rows.any():
            shown = tasks[rows].drop(columns="changed").groupby(["top_event", "design"], sort=False).head(most)
            yield title, shown


def _notices(findings: Sequence[Finding]) -> Iterator[Notice]:
    for finding in findings:
        yield from (labelled(finding.design, found) for found in (*finding.objections, *finding.measured.notices()))
    if any(finding.tasks is not None and len(finding.tasks) for finding in findings):
        text = (
            f"A task has changed only if its own trials show that, with {FALSE_DISCOVERIES:.0%} of such claims false. "
            "One trial never does."
        )
        if not all(finding.case_texts for finding in findings) or any(map(_shows_digests, findings)):
            text += " A task goes by the start of its id's SHA-256, unless `cases` gives a ledger with it."
        yield notice("method", text)


def _with_basis(conclusion: Conclusion, findings: Sequence[Finding]) -> Conclusion:
    if any(finding.is_opposed for finding in findings):
        conclusion = Conclusion("Choose none on these figures.", conclusion.figure, heeds_alarms=True)
    if len(findings) != 1:
        return conclusion
    return replace(conclusion, figure=joined(conclusion.figure, _basis_in_words(findings[0])))


def _basis_in_words(finding: Finding) -> str:
    measured = finding.measured
    if finding.tasks is None or measured.paired is None:
        return f"The results are compared unpaired, since {measured.why_unpaired}."
    text = f"Of {counted(len(measured.paired.pairs), 'shared task')}, {_tally(finding.tasks, measured.paired.pairs)}"
    unmatched = len(measured.paired.dropped) + len(measured.paired.added)
    return f"{text}. That leaves out {counted(unmatched, 'task')} of only one result." if unmatched else f"{text}."


def _tally(tasks: pd.DataFrame, pairs: pd.DataFrame) -> str:
    changed = int(tasks["changed"].sum())
    if not tried_alike(pairs):
        return f"{changed:,} changed beyond chance" if changed else "no single one changed beyond chance"
    text = f"{(tasks['change'] > 0).sum():,} fared worse and {(tasks['change'] < 0).sum():,} better"
    if changed:
        return f"{text}, and {changed:,} changed beyond chance"
    return f"{text}, though no single one beyond chance" if len(tasks) else text


def _conclusion_of_gate(finding: Finding, baseline: str) -> Conclusion:
    assert finding.margin is not None
    assert finding.probability_worse is not None
    margin = points(finding.margin, signed=False)
    worse = f"worse than {baseline} on {finding.top} by more than {margin}"
    answers = {
        "passed": f"The gate is passed: {finding.design} is not {worse}.",
        "worse": f'The gate says "worse", and so is not passed: {finding.design} is {worse}.',
        "undecided": f"The gate is undecided, and so not passed: {finding.design} may be {worse}.",
    }
    difference, estimate = finding.measured.difference, finding.change.estimate
    figure = (
        f"It goes from {percent(difference.before)} to {percent(difference.after)}: {points(estimate['change'])} "
        f"({100 * estimate['change_low']:+.3g} to {100 * estimate['change_high']:+.3g}). It is over the "
        f"margin with probability {belief(finding.probability_worse)}."
    )
    doubt, step = _why_undecided(finding) if finding.word == "undecided" else ("", "")
    figure = joined(figure, _basis_in_words(finding))
    return Conclusion(answers[str(finding.word)], figure, doubt, step, heeds_alarms=finding.word == "undecided")


def _why_undecided(finding: Finding) -> tuple[str, str]:
    """Return the doubt and the next step. An alarm has its own remedy."""
    assert finding.margin is not None
    assert finding.probability_worse is not None
    if finding.alarms_of_results:
        return "No gate is passed while an alarm bears on either result.", ""
    if finding.is_opposed:
        return "", ""
    doubt = ""
    if max(finding.probability_worse, 1 - finding.probability_worse) >= CONFIDENCE:
        doubt = "The gate needs a little more, since it allows for what the runs can have missed."
    paired = finding.measured.paired
    if paired is None:
        return doubt, "Record more runs, best of the same tasks in both versions and with their `case`."
    needed = tasks_needed(paired.pairs, finding.margin)
    if not needed:
        return doubt, "Run more tasks, or more trials, in both versions."
    return doubt, f"Run about {needed:,} tasks in both versions: that would pass if they fare as these did."
