"""What an import has to tell beside its counts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.traces.outcomes import CRASHED_AND_SCORED
from chainrisk_bayes.ledger.traces.scores import PARTLY_SCORED
from chainrisk_bayes.ledger.traces.selection import RETRIED, THINNED
from chainrisk_bayes.ledger.traces.spans import OUTCOME
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import counted

# The counts that bear on a fit, each with its notice and what it counts.
OF_COUNTS = {
    THINNED: (
        "runs_thinned",
        "run",
        "The traces were sampled at unlike rates. The ledger leaves out {}, so that the rest are a fair sample.",
    ),
    PARTLY_SCORED: (
        "runs_thinned",
        "run",
        "Some runs lack a score of the rule. So that the scored ones are a fair sample, the ledger gives no outcome "
        "to {} that failed another score. Score every run to use them all.",
    ),
    RETRIED: (
        "errors_retried",
        "error",
        "The ledger leaves out {} of samples that were run again. If your pipeline does not retry in "
        "the same way, it is blocked more often than a fit will say.",
    ),
    CRASHED_AND_SCORED: (
        "scored_without_answer",
        "run",
        "The ledger counts as blocked {} that failed the rule and ended with an error in the last step. If such a run "
        "did give an answer, label its `outcome` as wrong.",
    ),
}


def on_runs(runs: pl.DataFrame, tally: Counter[str]) -> Iterator[Notice]:
    for what, (code, noun, text) in OF_COUNTS.items():
        if tally[what]:
            yield notice(code, text.format(counted(tally[what], noun)))
    has_ended = (runs["finished"] | runs["failed"]).fill_null(False)
    if not has_ended.all():
        text = "Some runs are seen only in part. Should a fit ask what their empty cells mean: blank='unobserved'."
        yield notice("runs_partial", text)
    if not runs[OUTCOME].is_in(["correct", "wrong"]).any():
        yield notice(
            "runs_unscored",
            "No run is known to be correct or wrong, so a fit can say nothing of wrong answers. Say which scores are "
            "correct with `correct`, or join a table of `labels`.",
        )


def on_unread_outcomes() -> Notice:
    text = (
        "The spans' column `outcome` was not read, since it may be a step's and not the run's. If it is the run's, "
        "give a table with each run's `outcome` as `labels`, or a rule such as correct='outcome = correct', which "
        "counts every other value as wrong."
    )
    return notice("scores_unused", text, [OUTCOME])


def on_names(passed_over: Mapping[str, int], absent_nodes: Sequence[str], unused: Sequence[str]) -> Iterator[Notice]:
    if passed_over:
        names = listed(f"{name} ({count:,})" for name, count in passed_over.items())
        yield notice("spans_unused", f"Spans in no step, which `nodes` can make steps: {names}.")
    if absent_nodes:
        text = f"No span is called {listed(absent_nodes)}: skipped in every run, and not in the draft."
        yield notice("node_untraced", text, absent_nodes)
    if unused:
        yield notice("scores_unused", f"Scores and labels that no rule uses: {listed(name[:60] for name in unused)}.")
