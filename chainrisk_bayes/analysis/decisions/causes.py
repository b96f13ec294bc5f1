"""Where a top event's failures start: its contributions, as an answer."""

from chainrisk_bayes.study import tables
from chainrisk_bayes.study.answer import WHICH_FIX, Answer, Conclusion
from chainrisk_bayes.study.attribution import doubts_on_blame
from chainrisk_bayes.study.base import BaseStudy
from chainrisk_bayes.wording import joined, percent, with_interval

QUESTION = f"Contributions say where failures start, and not what lets them through. {WHICH_FIX}"


def causes(study: BaseStudy, top: str, by: str) -> Answer:
    table = tables.contributions(study, top, by).drop(columns="warning", errors="ignore")
    conclusion = Conclusion(f"Nothing contributes to {top}.")
    if len(table) and table["mean"].iloc[0] > 0:
        first = table.iloc[0]
        part = with_interval(*first[["mean", "low", "high"]])
        conclusion = Conclusion(
            f"The largest part of {top} comes from {first.name}.",
            f"It adds {part} a run, or {percent(first['share'])} of the whole.",
            joined(*map(str, doubts_on_blame(study.notices))),
            step=QUESTION,
        )
    return Answer(
        kind="contributions",
        title=f"Contributions to {top}",
        table=table,
        conclusion=conclusion,
        figures={"top": top, "by": by},
        notices=tuple(study.contributions(top).notices),
    )
