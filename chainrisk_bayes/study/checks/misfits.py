"""The cheap check of a model against its run ledgers, which every study makes, and the words for a misfit."""

import math
from collections.abc import Sequence

import numpy as np

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.exact.scenarios import count_levels
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.observed import Check, Observed, thinned
from chainrisk_bayes.study.checks.questions import answers, pair_questions, questions_within, single_questions
from chainrisk_bayes.study.checks.tails import FALSE_ALARMS
from chainrisk_bayes.study.checks.together import k_of_n_checks, node_groups, repeat_checks
from chainrisk_bayes.study.checks.versions import version_alarms

MATERIAL = 1.1  # A huge ledger shows up any flaw. Only a count that is off by this factor raises a fit's alarm.
QUICK_PAIRS = 45
QUICK_GROUPS = 2
_QUICK_DRAWS = 100
_SCREEN_DRAWS = 6
_QUICK_LEVELS = 64
_SUSPECT = 6.6  # The deviance below which no count can be a misfit.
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


def unasked_pairs(seen: Observed, most: int) -> int:
    return max(0, math.comb(len(seen.failures), 2) - most)


def quick_alarms(seen: Observed, table: np.ndarray) -> list[Notice]:
    with small_matrices():
        return _quick_alarms(seen, table)


def _quick_alarms(seen: Observed, table: np.ndarray) -> list[Notice]:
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
    level = FALSE_ALARMS / max(1, len(screened) + len(others) + unasked_pairs(seen, QUICK_PAIRS))
    checks = [*answers(seen, suspects, table, refine=True).values(), *others]
    alarms = version_alarms(seen)
    if misfits := worst_first([check for check in checks if _is_suspect(check) and check.tail < level]):
        text = (
            f"The ledger refutes this model, so its figures may be far off: {in_words(misfits[0])}. "
            f"{remedy(misfits[0])} result.check_fit() lists all misfits."
        )
        alarms.append(notice("model_refuted", text, misfits[0].nodes))
    return alarms


def _is_suspect(check: Check) -> bool:
    sides = (check.events, check.expected), (check.trials - check.events, check.trials - check.expected)
    return check.deviance > _SUSPECT and any(max(side) > MATERIAL * min(side) for side in sides)


def worst_first(checks: Sequence[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: (max(check.tail, 1e-12), -check.deviance))


def in_words(check: Check) -> str:
    unit = "tasks" if check.kind == "repeats" else "runs"
    expected = f"{check.expected:,.0f}" if check.expected >= 100 else f"{check.expected:.3g}"
    among = f"{check.events:,.0f}" + ("" if check.kind == "pair" else f" of {check.trials:,.0f}")
    return f"{check.words} in {among} {unit}, where the model expects {expected}"


def remedy(check: Check) -> str:
    return _REMEDIES.get("together" if check.kind in ("pair", "k of n") else check.kind, _LOOSEN)
