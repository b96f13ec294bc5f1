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

# The counts that bear on a fit, each with its notice.
OF_COUNTS = {
    THINNED: (
        "runs_thinned",
        "The traces were sampled at unlike rates. {:,} run(s) are left out, so that the rest are a fair sample.",
    ),
    PARTLY_SCORED: (
        "runs_thinned",
        "Some runs lack a score of the rule. So that the scored ones are a fair sample, {:,} that fail another score "
        "have no outcome. Score every run to use them all.",
    ),
    RETRIED: (
        "errors_retried",
        "{:,} error(s) are not in the ledger, since their samples were run again. If your pipeline does not retry in "
        "the same way, it is blocked more often than a fit will say.",
    ),
    CRASHED_AND_SCORED: (
        "scored_without_answer",
        "{:,} run(s) fail the rule, but count as blocked, since they ended with an error in their last step. If they "
        "did give an answer, label their `outcome` as wrong.",
    ),
}


def on_runs(runs: pl.DataFrame, tally: Counter[str]) -> Iterator[Notice]:
    for what, (code, text) in OF_COUNTS.items():
        if tally[what]:
            yield notice(code, text.format(tally[what]))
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


def on_names(passed_over: Mapping[str, int], absent_nodes: Sequence[str], unused: Sequence[str]) -> Iterator[Notice]:
    if passed_over:
        names = listed(f"{name} ({count:,})" for name, count in passed_over.items())
        yield notice("spans_unused", f"Spans in no step, which `nodes` can make steps: {names}.")
    if absent_nodes:
        text = f"No span is called {listed(absent_nodes)}: skipped in every run, and not in the draft."
        yield notice("node_untraced", text, absent_nodes)
    if unused:
        yield notice("scores_unused", f"Scores and labels that no rule uses: {listed(name[:60] for name in unused)}.")
