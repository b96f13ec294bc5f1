"""A gate's summary in Markdown, for a pull request.

Users' text, and any sentence that may hold some, stands in a code span: a forge makes links, mentions and emoji of
escaped text too. Lists take the place of tables, whose cells a code span does not protect.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from chainrisk_bayes.guard.outputs import Content
from chainrisk_bayes.notices import ALARMS
from chainrisk_bayes.plain_json import JsonObject
from chainrisk_bayes.report.commands import as_commands
from chainrisk_bayes.report.notation import in_words
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.wording import belief, counted, percent, points

SUMMARY_FILE = Content("summary", (".md",))

_MOST_LINES = 10  # Of each list.
_MOST_LETTERS = 400
_HEADINGS = {"passed": "passed", "worse": "worse, and so not passed", "undecided": "undecided, and so not passed"}
_BASES = {"runs": "Unpaired, by each one's own runs.", "model": "Unpaired, model against model."}
_ON_DIGESTS = " (a result keeps only the start of each id's SHA-256; for the ids, give their ledger as `--cases`)"
_GRAVEST_FIRST = ["worse", "undecided", "passed"]


def code(text: object) -> str:
    """Return text as a code span on one line.

    >>> code("a `b`\\n@c")
    '`` a `b` @c ``'
    """
    words = " ".join(in_words(str(text)).split()) or "…"
    if len(words) > _MOST_LETTERS:
        words = f"{words[:_MOST_LETTERS]}…"
    fence = "`" * (1 + max(map(len, re.findall("`+", words)), default=0))
    gap = " " if "`" in words else ""
    return f"{fence}{gap}{words}{gap}{fence}"


def gate_summary(answer: Answer) -> str:
    gated = [change for change in answer.figures["changes"] if change["gate"]]
    gated.sort(key=lambda change: _GRAVEST_FIRST.index(change["gate"]))
    conclusion = answer.conclusion
    to_check = [found for found in answer.notices if found.severity == "warning" or found.code == "unpaired"]
    waived = [found.text for found in to_check if found.code in ALARMS]
    warnings = [found.text for found in to_check if found.code not in ALARMS]
    tops = answer.table.index.unique("top_event")
    on_digests = _ON_DIGESTS if answer.data["shows_digests"] else ""
    lists: Mapping[str, Sequence[str]] = {
        f"Against {code(answer.figures['baseline'])}:": list(map(_change, gated)),
        "**In doubt**": [code(as_commands(text)) for text in answer.alarms],
        "**Waived**": [code(as_commands(text)) for text in waived],
        "**Not gated**": [code(top) for top in tops if all(change["top_event"] != top for change in gated)],
        f"**Tasks that changed**{on_digests}": list(_changed_tasks(answer.data["tasks"])),
        "**To check**": [code(as_commands(text)) for text in warnings],
    }
    blocks = [f"### Regression gate: {_HEADINGS[answer.figures['gate']]}"]
    blocks += [f"{title}\n\n{_bullets(lines)}" for title, lines in lists.items() if lines]
    blocks += filter(None, (conclusion.doubt, conclusion.step))  # A gate's hold no names.
    return "\n\n".join(blocks) + "\n\n"


def _bullets(lines: Sequence[str]) -> str:
    shown = list(lines[:_MOST_LINES])
    if len(lines) > _MOST_LINES:
        shown.append(f"and {len(lines) - _MOST_LINES:,} more")
    return "\n".join(f"- {line}" for line in shown)


def _change(change: JsonObject) -> str:
    basis = _BASES.get(change["change_by"]) or _shared_tasks(change)
    return (
        f"**{change['gate']}**: {code(change['top_event'])} in {code(change['design'])} goes from "
        f"{percent(change['before'])} to {percent(change['after'])}, or {points(change['change'])} (90% interval "
        f"{100 * change['change_low']:+.3g} to {100 * change['change_high']:+.3g}). It is worse by more than "
        f"{points(change['margin'], signed=False)} with probability {belief(change['probability_worse'])}. {basis}"
    )


def _shared_tasks(change: JsonObject) -> str:
    tally = f"{change['tasks_worse']:,} fared worse and {change['tasks_better']:,} better; "
    changed = f"{change['tasks_changed'] or 'no single one'} changed beyond chance"
    return f"Of {counted(change['tasks'], 'shared task')}, {tally if change['tried_alike'] else ''}{changed}."


def _changed_tasks(tasks: pd.DataFrame) -> Iterator[str]:
    for row in tasks.reset_index().to_dict("records"):
        if row["changed"]:
            yield (
                f"{code(row['task'])}: {code(row['top_event'])} in {row['events_before']:,} of "
                f"{counted(row['trials_before'], 'trial')} before, and {row['events_after']:,} of "
                f"{row['trials_after']:,} in {code(row['design'])}"
            )
