"""What scores and labels add to the runs: those that have no spans, and each one's outcome."""

from collections import Counter

import polars as pl

from chainrisk_bayes.errors import LedgerError, suggest
from chainrisk_bayes.ledger.spelling import Vocabulary, fold
from chainrisk_bayes.ledger.traces.scores import Rule, Scores
from chainrisk_bayes.ledger.traces.spans import OUTCOME
from chainrisk_bayes.model.description import OUTCOMES, STOPS

CRASHED_AND_SCORED = "runs that fail the rule, but count as blocked since their last step failed"
_BY_CHANCE = 0.05


def with_spanless_runs(runs: pl.DataFrame, labelled: pl.Series, blank: str | None, tally: Counter[str]) -> pl.DataFrame:
    """Add the runs that have labels and no spans. To drop runs that made no step would bias the outcome."""
    spanless = labelled.to_frame("trace").join(runs, "trace", "anti", maintain_order="left")
    if blank == "skipped":
        tally["labelled runs with no spans, taken to have made no step"] += spanless.height
        spanless = spanless.with_columns(failed=False, finished=True)
    else:
        tally["labelled runs with no spans, whose steps are not observed (see `blank`)"] += spanless.height
    return pl.concat([runs, spanless], how="diagonal")


def with_outcomes(runs: pl.DataFrame, scores: Scores, rule: Rule | None, tally: Counter[str]) -> pl.DataFrame:
    """Add `outcome`: by the rule or else by a label of that name, or else blocked if the run ended in an error."""
    if rule:
        outcome = pl.when("correct").then(pl.lit("correct")).otherwise(pl.lit("wrong"))
        outcomes = _with_labelled_stops(scores.verdicts(rule).select("trace", outcome=outcome), scores, rule)
    elif OUTCOME in scores.names:
        outcomes = _labelled_outcomes(scores)
    else:
        outcomes = pl.DataFrame(schema={"trace": pl.String, "outcome": pl.String})
    runs = runs.join(outcomes, "trace", "left", maintain_order="left")
    # An error that a run outlived, to be judged, did not end it. But harnesses also score the lack of an answer.
    is_crash = pl.col("failed") & pl.col("last_step_failed") & (pl.col("outcome") == "wrong") & bool(rule)
    tally[CRASHED_AND_SCORED] += runs.filter(is_crash).height
    is_unjudged = pl.col("outcome").fill_null("blocked") == "blocked"
    runs = runs.with_columns(failed=pl.col("failed") & (is_unjudged | is_crash.fill_null(False)) | _is_cut_short())
    tally["runs that ended in an error, and count as blocked"] += int(runs["failed"].sum())
    return runs.with_columns(outcome=pl.when("failed").then(pl.lit("blocked")).otherwise("outcome"))


def _is_cut_short() -> pl.Expr:
    """A flat table has no root to say that an error ended a run, but such a run stops at the error and gets no score.

    The lack of a score shows that only if chance cannot explain it, given how often runs that end cleanly in the same
    step are scored. Where only a sample is scored, such a run may have given a wrong answer.
    """
    is_scored = pl.col("outcome").is_in(["correct", "wrong"]).fill_null(False)
    is_unjudged = pl.col("outcome").fill_null("blocked") == "blocked"
    ends_in_error = (pl.col("is_flat") & pl.col("last_step_failed")).fill_null(False)
    ends_cleanly = (pl.col("is_flat") & ~pl.col("last_step_failed")).fill_null(False)
    is_candidate = ends_in_error & is_unjudged

    def count(runs: pl.Expr) -> pl.Expr:
        return runs.sum().over("last_step")

    errors, candidates, clean = count(ends_in_error), count(is_candidate), count(ends_cleanly)
    unjudged_share = (count(ends_cleanly & is_unjudged) / clean).fill_nan(0)
    are_too_many = (clean > 0) & (unjudged_share * errors < _BY_CHANCE * candidates)
    is_none_scored = (count(ends_in_error & is_scored) == 0) & (unjudged_share.pow(candidates) < _BY_CHANCE)
    return is_candidate & is_scored.any() & (are_too_many | is_none_scored)


def _with_labelled_stops(outcomes: pl.DataFrame, scores: Scores, rule: Rule) -> pl.DataFrame:
    """A run that fails the rule gave no wrong answer if its label `outcome` says that it gave none."""
    if OUTCOME not in scores.names or any(fold(comparison.score) == OUTCOME for comparison in rule):
        return outcomes
    labels = scores.words(OUTCOME).select("trace", stop=pl.col("value").str.to_lowercase())
    stops = labels.filter((pl.col("stop").n_unique().over("trace") == 1) & pl.col("stop").is_in(STOPS)).unique()
    outcomes = outcomes.join(stops, "trace", "left", maintain_order="left")
    is_stopped = (pl.col(OUTCOME) == "wrong") & pl.col("stop").is_not_null()
    return outcomes.select("trace", outcome=pl.when(is_stopped).then("stop").otherwise(OUTCOME))


def _labelled_outcomes(scores: Scores) -> pl.DataFrame:
    labels = scores.column(OUTCOME)
    vocabulary = Vocabulary(OUTCOMES)
    outcomes = {word: vocabulary.find_value(word) for word in labels["value"].unique().sort()}
    for word, outcome in outcomes.items():
        if outcome is None:
            raise LedgerError(
                f"The label outcome holds {word!r}, which is no outcome. {suggest(word, OUTCOMES)} "
                "Or give a rule, as in correct='outcome = VALUE'."
            )
    return labels.select("trace", outcome=pl.col("value").replace_strict(outcomes, return_dtype=pl.String))


def stops_without_error(runs: pl.DataFrame) -> list[str]:
    """Return the outcomes with which runs withheld their answer, although no error ended them."""
    outcomes = runs.filter(~pl.col("failed").fill_null(False))["outcome"]
    return [stop for stop in STOPS if (outcomes == stop).any()]
