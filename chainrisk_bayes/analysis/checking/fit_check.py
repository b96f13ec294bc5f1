"""Posterior predictions set against a ledger: in full on request, and in a cheap form after every fit."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.exact.scenarios import count_levels
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.checks.observed import Check, Observed, thinned
from chainrisk_bayes.study.checks.questions import answers, pair_questions, questions_within, single_questions
from chainrisk_bayes.study.checks.tails import FALSE_ALARMS, predicted_shares
from chainrisk_bayes.study.checks.together import MOST_TRIALS, k_of_n_checks, node_groups, repeat_checks
from chainrisk_bayes.study.checks.versions import version_alarms

MOST_PAIRS, QUICK_PAIRS = 1000, 45
MOST_GROUPS, QUICK_GROUPS = 20, 2
MATERIAL = 1.1  # A huge ledger shows up any flaw. Only a count that is off by this factor raises a fit's alarm.
_DRAWS, _QUICK_DRAWS, _SCREEN_DRAWS = 400, 100, 6
_QUICK_LEVELS = 64
_SUSPECT = 6.6  # The deviance below which no count can be a misfit.
_FEW = 3.0  # Expected events, below which agreement shows next to nothing.
_REMEDIES = {
    "together": "They fail together more or less often than the model allows, so add their common cause, a latent "
    "difficulty or a shock: result.suggest() fits both.",
    "repeats": "Tasks differ otherwise than the model says, so give it a latent difficulty or a condition: "
    "result.suggest() fits the first.",
    "attempts": "Retries do not go as the model says, so make the error `by: attempt`, or add a latent difficulty: "
    "result.suggest() fits the second.",
    "level": "Make the chances behind it `by` that condition.",
    "injected": "Injected faults fare otherwise than natural ones, so fit them apart, or keep them out of this fit.",
}
_LOOSEN = "Loosen the fixed numbers and firm priors behind it, or see whether all the ledgers describe the same work."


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
    if _unasked_pairs(seen, MOST_PAIRS):
        notes.append(f"Of the pairs, only the {MOST_PAIRS:,} that are furthest from independence were checked.")
    if seen.tasks and seen.tasks.longest > MOST_TRIALS:
        notes.append(f"Repeats are not checked, since a task has over {MOST_TRIALS:,} trials.")
    if seen.tasks and seen.tasks.uneven:
        notes.append(
            "How often a task was tried depends on how it fared, so its rows are no fair sample of runs, and are "
            + ("checked only as tasks." if seen.tasks.stopped else "not checked.")
        )
    return checks, notes


def _unasked_pairs(seen: Observed, most: int) -> int:
    return max(0, math.comb(len(seen.failures), 2) - most)


def quick_alarms(seen: Observed, table: np.ndarray) -> list[str]:
    with small_matrices():
        return _quick_alarms(seen, table)


def _quick_alarms(seen: Observed, table: np.ndarray) -> list[str]:
    """Screen the counts on a few draws, and work out the tails only of those that look far out."""
    few, table = thinned(table, _SCREEN_DRAWS), thinned(table, _QUICK_DRAWS)
    questions = [*single_questions(seen), *questions_within(seen, of_nodes=False), *pair_questions(seen, QUICK_PAIRS)]
    screened = answers(seen, questions, few, refine=False)
    suspects = sorted(screened, key=lambda question: -screened[question].deviance)
    suspects = [question for question in suspects if _is_suspect(screened[question])][:8]
    others: list[Check] = []
    if count_levels(seen.model, list(seen.model.contexts)) * 30 ** len(seen.model.latents[1:]) <= _QUICK_LEVELS:
        for columns, words in list(node_groups(seen).items())[-QUICK_GROUPS:]:
            others += k_of_n_checks(seen, columns, words, table)
        others += repeat_checks(seen, table)
    level = FALSE_ALARMS / max(1, len(screened) + len(others) + _unasked_pairs(seen, QUICK_PAIRS))
    checks = [*answers(seen, suspects, table, refine=True).values(), *others]
    alarms = version_alarms(seen)
    if misfits := worst_first([check for check in checks if _is_suspect(check) and check.tail < level]):
        alarms.append(
            f"The ledger refutes this model, so its figures may be far off: {_said(misfits[0])}. "
            f"{_remedy(misfits[0])} result.check_fit() lists all misfits."
        )
    return alarms


def _is_suspect(check: Check) -> bool:
    sides = (check.events, check.expected), (check.trials - check.events, check.trials - check.expected)
    return check.deviance > _SUSPECT and any(max(side) > MATERIAL * min(side) for side in sides)


def worst_first(checks: Sequence[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: (max(check.tail, 1e-12), -check.deviance))


def _said(check: Check) -> str:
    unit = "tasks" if check.kind == "repeats" else "runs"
    expected = f"{check.expected:,.0f}" if check.expected >= 100 else f"{check.expected:.3g}"
    among = f"{check.events:,.0f}" + ("" if check.kind == "pair" else f" of {check.trials:,.0f}")
    return f"{check.words} in {among} {unit}, where the model expects {expected}"


def _remedy(check: Check) -> str:
    return _REMEDIES.get("together" if check.kind in ("pair", "k of n") else check.kind, _LOOSEN)


def check_fit(seen: Observed, table: np.ndarray, seed: int, *, held_out: bool = False) -> Answer:
    with small_matrices():
        checks, notes = all_checks(seen, table)
    checks, random = worst_first(checks), np.random.default_rng(seed)
    level = FALSE_ALARMS / max(1, len(checks) + _unasked_pairs(seen, MOST_PAIRS))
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
        remedies = dict.fromkeys(map(_remedy, misfits[:3]))
        advice = (
            f"Do not rely on this model: it misses {len(misfits):,} of {len(checks):,} counts. The worst is that "
            f"{_said(misfits[0])}. {' '.join(remedies)}"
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
        (*version_alarms(seen), method, *notes),
    )
