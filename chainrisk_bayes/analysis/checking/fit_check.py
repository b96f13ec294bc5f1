"""Posterior predictions set against a ledger, count by count."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.ledger.evidence import Runs
from chainrisk_bayes.ledger.reading import LedgerSource
from chainrisk_bayes.model.description import OUTCOME_COLUMNS
from chainrisk_bayes.notices import Notice, gravest_first, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.checks.calls import call_checks
from chainrisk_bayes.study.checks.evidence import RunEvidence
from chainrisk_bayes.study.checks.misfits import all_questions, in_words, remedy, unasked_pairs, worst_first
from chainrisk_bayes.study.checks.moves import length_checks
from chainrisk_bayes.study.checks.observed import Check, Observed, observed_in, thinned
from chainrisk_bayes.study.checks.questions import answers
from chainrisk_bayes.study.checks.tails import FALSE_ALARMS, predicted_shares
from chainrisk_bayes.study.checks.together import MOST_TRIALS, k_of_n_checks, node_groups, repeat_checks
from chainrisk_bayes.study.checks.unchecked import unfair_columns, unrecorded
from chainrisk_bayes.study.checks.votes import NEIGHBOURS
from chainrisk_bayes.study.fitting import check_evidence, read_evidence
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.waivers import waived
from chainrisk_bayes.wording import counted, joined

MOST_PAIRS = 1000
MOST_GROUPS = 20
_DRAWS = 400
_FEWEST_EXPECTED = 3.0  # With fewer expected events, agreement shows next to nothing.
_MISFIT = "misfit"
_FITS = "fits"
_TOO_FEW = "too few to judge"
_COLUMNS = ["check", "kind", "out_of", "observed", "mean", "low", "high", "tail", "verdict"]


def check_fit(study: Study, ledgers: Sequence[LedgerSource] = ()) -> Answer:
    """Check the posterior against the run ledgers that were fitted, or else against the `ledgers` given."""
    observed = need_observed(_held_out(study, ledgers) if ledgers else study.observed, "check_fit")
    if observed.fitted is not observed:
        study.require_columns(OUTCOME_COLUMNS, "check_fit")
    with small_matrices():
        checks, notices = _all_checks(observed, thinned(study.table, _DRAWS))
    checks = worst_first(checks)
    level = FALSE_ALARMS / max(1, len(checks) + unasked_pairs(observed, MOST_PAIRS))
    random = np.random.default_rng(study.seed)
    table = pd.DataFrame([_row(check, level, random) for check in checks], columns=_COLUMNS).set_index("check")
    misfits = [check for check in checks if check.tail < level]

    notices = [*unfair_columns(observed), *unrecorded(observed), *notices, *_unchecked(observed)]
    left_out = [found.text for found in notices if found.code == "not_checked"]
    if ledgers:
        notices += [waived(study.model, alarm) for alarm in RunEvidence(observed).sources_alarms()]
    else:
        text = "These runs were also fitted, which flatters the model. check_fit(ledger) tries it on others."
        notices.append(notice("in_sample", text))
    notices += _method_notes(observed, checks, level)
    return Answer(
        "fit_check",
        f"The model's predictions against {observed.runs.source}, worst first",
        table,
        _conclusion(checks, misfits, left_out, any_judged=bool((table["verdict"] != _TOO_FEW).any())),
        figures={"checks": len(checks), "misfits": len(misfits), "level": level},
        details={"Checks by kind": _verdicts_by_kind(table)},
        notices=gravest_first(notices),
    )


def need_observed(observed: Observed | None, job: str) -> Observed:
    if observed is None:
        raise ChainRiskError(
            f"{job} needs a run ledger, with a row for each run. Priors or counts are not enough. Fit one first."
        )
    return observed


def _held_out(study: Study, ledgers: Sequence[LedgerSource]) -> Observed | None:
    evidence = read_evidence(study.model, ledgers)
    for ledger in evidence:
        if isinstance(ledger, Runs):
            study.require_columns(ledger.columns, "check_fit")
    check_evidence(study.model, evidence)
    return observed_in(study.model, evidence)


def _all_checks(observed: Observed, table: np.ndarray) -> tuple[list[Check], list[Notice]]:
    """Return every check, and notices of those that were tried and could not be made."""
    checks = list(answers(observed, all_questions(observed, MOST_PAIRS), table, refine=True).values())
    checks += [*call_checks(observed, table), *length_checks(observed, table)]
    notices = []
    unseen = {}
    # Of so few members, each one's vote is counted under those of all the others.
    voted = {ballot.columns for ballot in observed.ballots if len(ballot.columns) <= NEIGHBOURS + 1}
    try:
        for columns, words in list(node_groups(observed).items())[-MOST_GROUPS:]:
            of_group = list(k_of_n_checks(observed, columns, words, table))
            checks += of_group
            if not of_group and columns not in voted:
                unseen[words] = columns
        checks += repeat_checks(observed, table)
    except LimitError as error:
        notices.append(notice("not_checked", f"Some checks were left out. {error}"))
    if unseen:
        text = f"Not checked: how many of the {listed(unseen, 3)} fail together, since no fair sample shows them all."
        notices.append(notice("not_checked", text, dict.fromkeys(chain(*unseen.values()))))
    return checks, notices


def _unchecked(observed: Observed) -> list[Notice]:
    """Return notices of the checks that this ledger rules out."""
    notices = []
    if unasked_pairs(observed, MOST_PAIRS):
        text = f"Of the pairs, only the {MOST_PAIRS:,} that are furthest from independence were checked."
        notices.append(notice("not_checked", text))
    tasks = observed.tasks
    if tasks and tasks.longest > MOST_TRIALS:
        text = f"Of a task with over {MOST_TRIALS:,} trials, repeats are checked on a sample of so many."
        notices.append(notice("method", text, ["case"]))
    if observed.tries and not (tasks and observed.is_fair("outcome")):
        text = "Not checked: how the trials of a task fare together, since those with an outcome are no fair sample."
        notices.append(notice("not_checked", text, ["case"]))
    if observed.tries and observed.tries.uneven:
        how = "checked only as tasks" if tasks and tasks.stopped else "not checked"
        text = (
            "How often a task was tried depends on how it fared, so its rows are no fair sample of runs, "
            f"and are {how}."
        )
        notices.append(notice("not_checked", text, ["case"]))
    return notices


def _row(check: Check, level: float, random: np.random.Generator) -> dict[str, object]:
    low, high = predicted_shares(check.trials / check.effect, check.chances, random)
    return {
        "check": check.words,
        "kind": check.kind,
        "out_of": round(check.trials),
        "observed": round(check.events),
        "mean": check.expected,
        "low": low * check.trials,
        "high": high * check.trials,
        "tail": check.tail,
        "verdict": _verdict(check, level),
    }


def _verdict(check: Check, level: float) -> str:
    if check.tail < level:
        return _MISFIT
    expected_of_rarer = min(check.expected, check.trials - check.expected) / check.effect
    return _TOO_FEW if expected_of_rarer < _FEWEST_EXPECTED else _FITS


def _verdicts_by_kind(table: pd.DataFrame) -> pd.DataFrame:
    counts = {"checks": table.groupby("kind", sort=False).size()}
    for verdict in (_MISFIT, _FITS, _TOO_FEW):
        counts[verdict] = (table["verdict"] == verdict).groupby(table["kind"], sort=False).sum()
    return pd.DataFrame(counts)


def _conclusion(
    checks: Sequence[Check], misfits: Sequence[Check], left_out: Sequence[str], *, any_judged: bool
) -> Conclusion:
    """The answer says if something was `left_out`, since agreement on the rest could be taken to vouch for it."""
    if misfits:
        return Conclusion(
            "Do not rely on this model: the ledger contradicts it.",
            f"It misses {len(misfits):,} of {len(checks):,} counts. The worst misfit: {in_words(misfits[0])}.",
            joined(*left_out),
            joined(*dict.fromkeys(map(remedy, misfits[:3]))),
            heeds_alarms=True,
        )
    if not any_judged:
        answer = "The ledger holds too little to test the model."
        return Conclusion(answer, doubt=joined(*left_out), step="Record more runs.", heeds_alarms=True)
    answer = "The ledger does not contradict the model."
    if left_out:
        answer = "Only a part of the model could be checked, and the ledger does not contradict that part."
    step = ""
    if not any(check.kind in ("pair", "k of n", "repeats", "attempts") for check in checks):
        step = "Independence is untested: record whether two or more nodes failed in the same runs."
    unseen = "This does not vouch for what the ledger does not record, or for failures too rare to be in it."
    return Conclusion(answer, f"It has no misfit in {counted(len(checks), 'count')}.", joined(*left_out, unseen), step)


def _method_notes(observed: Observed, checks: Sequence[Check], level: float) -> list[Notice]:
    method = (
        "mean, low and high are the count that the model predicts and its 90% interval, so about one count in ten may "
        "lie outside. tail is the two-sided chance of a count so far out. A misfit has a tail under "
        f"{level:.2g}, which is {FALSE_ALARMS:.0%} over all checks together. A pair is counted out of the runs in "
        "which one of the two failed and the other ran."
    )
    notes = [notice("method", method)]
    if observed.tries and any(check.effect > 1 for check in checks):
        notes.append(
            notice("method", "Trials of one task resemble one another, and the intervals are widened to match.")
        )
    return notes
