"""Posterior predictions set against a ledger, count by count."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.ledger.reading import LedgerSource
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.checks.misfits import in_words, remedy, unasked_pairs, worst_first
from chainrisk_bayes.study.checks.observed import Check, Observed, observed_in, thinned
from chainrisk_bayes.study.checks.questions import answers, pair_questions, questions_within, single_questions
from chainrisk_bayes.study.checks.tails import FALSE_ALARMS, predicted_shares
from chainrisk_bayes.study.checks.together import MOST_TRIALS, k_of_n_checks, node_groups, repeat_checks
from chainrisk_bayes.study.checks.versions import version_alarms
from chainrisk_bayes.study.fitting import check_evidence, read_evidence
from chainrisk_bayes.study.study import Study

MOST_PAIRS = 1000
MOST_GROUPS = 20
_DRAWS = 400
_FEW = 3.0  # Expected events, below which agreement shows next to nothing.


def all_checks(seen: Observed, table: np.ndarray) -> tuple[list[Check], list[str]]:
    """Return every check, and notes on what could not be checked."""
    table, notes = thinned(table, _DRAWS), []
    questions = [*single_questions(seen), *questions_within(seen, of_nodes=True), *pair_questions(seen, MOST_PAIRS)]
    checks = list(answers(seen, questions, table, refine=True).values())
    try:
        for columns, words in list(node_groups(seen).items())[-MOST_GROUPS:]:
            found = list(k_of_n_checks(seen, columns, words, table))
            checks += found
            if not found:
                notes.append(f"How many of the {words} fail together is not checked: no fair sample shows them all.")
        checks += repeat_checks(seen, table)
    except LimitError as error:
        notes.append(f"Some checks were left out. {error}")
    behind = {name: seen.selection.behind({at}) for name, at in seen.position.items()}
    if unfair := [name for name, found in behind.items() if found is None or seen.position[name] in found]:
        notes.append(f"Not checked, since too much decides which of their cells are filled: {listed(unfair)}.")
    if unasked_pairs(seen, MOST_PAIRS):
        notes.append(f"Of the pairs, only the {MOST_PAIRS:,} that are furthest from independence were checked.")
    if seen.tasks and seen.tasks.longest > MOST_TRIALS:
        notes.append(f"Repeats are not checked, since a task has over {MOST_TRIALS:,} trials.")
    if seen.tasks and seen.tasks.uneven:
        notes.append(
            "How often a task was tried depends on how it fared, so its rows are no fair sample of runs, and are "
            + ("checked only as tasks." if seen.tasks.stopped else "not checked.")
        )
    return checks, notes


def need_observed(observed: Observed | None, job: str) -> Observed:
    if observed is None:
        raise ChainRiskError(f"{job} needs a run ledger, with a row for each run. Counts alone are not enough.")
    return observed


def check_fit(study: Study, ledgers: Sequence[LedgerSource] = ()) -> Answer:
    """Check the posterior against the run ledgers that were fitted, or else against the `ledgers` given."""
    observed = study.observed
    if ledgers:
        evidence = read_evidence(study.model, ledgers)
        check_evidence(study.model, evidence)
        observed = observed_in(study.model, evidence)
    return _check_fit(need_observed(observed, "check_fit"), study.table, study.seed, held_out=bool(ledgers))


def _check_fit(seen: Observed, table: np.ndarray, seed: int, *, held_out: bool) -> Answer:
    with small_matrices():
        checks, notes = all_checks(seen, table)
    checks, random = worst_first(checks), np.random.default_rng(seed)
    level = FALSE_ALARMS / max(1, len(checks) + unasked_pairs(seen, MOST_PAIRS))
    rows = []
    for check in checks:
        low, high = predicted_shares(check.trials / check.effect, check.chances, random)
        rarer = min(check.expected, check.trials - check.expected) / check.effect
        verdict = "misfit" if check.tail < level else "too few to judge" if rarer < _FEW else "fits"
        counts = (round(check.trials), round(check.events), check.expected, low * check.trials, high * check.trials)
        rows.append((check.words, check.kind, *counts, check.tail, verdict))
    columns = ["check", "kind", "out_of", "observed", "mean", "low", "high", "tail", "verdict"]
    everything = pd.DataFrame(rows, columns=columns).set_index("check")
    misfits = [check for check in checks if check.tail < level]
    judged = int((everything["verdict"] != "too few to judge").sum())
    if misfits:
        remedies = dict.fromkeys(map(remedy, misfits[:3]))
        advice = (
            f"Do not rely on this model: it misses {len(misfits):,} of {len(checks):,} counts. The worst is that "
            f"{in_words(misfits[0])}. {' '.join(remedies)}"
        )
    elif judged:
        advice = (
            f"None of {len(checks):,} counts contradicts the model. That does not vouch for what the ledger does not "
            "record, or for failures too rare to be in it."
        )
        if not any(check.kind in ("pair", "repeats", "attempts") for check in checks):
            advice += " Independence is untested: record whether two or more nodes failed in the same runs."
    else:
        advice = "The ledger holds too little to test the model. Record more runs."
    method = (
        "mean, low and high are the count that the model predicts and its 90% interval, so about one count in ten may "
        "lie outside. tail is the two-sided chance of a count so far out. A misfit has a tail under "
        f"{level:.2g}, which is {FALSE_ALARMS:.0%} over all checks together. A pair is counted out of the runs in "
        "which one of the two failed and the other ran."
    )
    if not held_out:
        notes.append("These runs were also fitted, which flatters the model. check_fit(ledger) tries it on others.")
    if seen.tasks and any(check.effect > 1 for check in checks):
        notes.append("Trials of one task resemble one another, and the intervals are widened to match.")
    by_kind = everything.groupby("kind", sort=False)["verdict"]
    summary = pd.DataFrame(
        {"checks": by_kind.size()}
        | {word: by_kind.agg(lambda v, w=word: (v == w).sum()) for word in ("misfit", "fits", "too few to judge")}
    )
    return Answer(
        "fit_check",
        f"The model's predictions against {seen.runs.source}, worst first",
        everything,
        advice,
        {"checks": len(checks), "misfits": len(misfits), "level": level},
        {"Checks by kind": summary},
        (*version_alarms(seen), *methods([method, *notes])),
    )
