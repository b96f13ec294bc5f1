"""The cheap check of a model against its run ledgers, which every study makes, and the words for a misfit."""

import math
from collections.abc import Sequence

import numpy as np

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.exact.scenarios import count_levels
from chainrisk_bayes.inference.materiality import differ_materially
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.calls import call_checks
from chainrisk_bayes.study.checks.moves import limit_checks
from chainrisk_bayes.study.checks.observed import Check, Observed, thinned
from chainrisk_bayes.study.checks.questions import (
    Question,
    answers,
    pair_questions,
    questions_within,
    single_questions,
    with_verb,
)
from chainrisk_bayes.study.checks.tails import FALSE_ALARMS
from chainrisk_bayes.study.checks.together import k_of_n_checks, looks_independent, node_groups, repeat_checks
from chainrisk_bayes.study.checks.votes import vote_questions
from chainrisk_bayes.wording import counted

QUICK_PAIRS = 45
QUICK_GROUPS = 2
_QUICK_DRAWS = 100
_SCREEN_DRAWS = 6
_QUICK_LEVELS = 64  # With more scenarios than this, counts of several failures are checked on fewer draws.
_MOST_SUSPECTS = 8
_SUSPECT = 6.6  # The deviance below which no count can be a misfit.
_REMEDIES = {
    "together": "They fail together more or less often than the model allows, so add their common cause: "
    "`task_variation`, if the model leaves them out of it, or else a shock. result.suggest() tries both.",
    "repeats": "Tasks differ otherwise than the model says. Let `task_variation` affect its errors, with the spread "
    "left to the fit, as result.suggest() does. If that is so already, record what sets tasks apart, as a condition or "
    "a covariate.",
    "attempts": "Retries do not go as the model says, so make the error `by: attempt`, or add a common cause of the "
    "attempts: `task_variation`, if the model leaves them out of it, or else a shock. result.suggest() tries both "
    "causes.",
    "node": "If steps share one `error`, give each its own, or a slope on its place in the chain, which "
    "result.suggest() tries. Else loosen the fixed numbers and firm priors behind it, or see whether all the ledgers "
    "describe the same work.",
    "tool": "Runs that use this tool fail more or less often than its calls explain. Give it an `error` of its own, or "
    "record the kind of task that needs it, as a condition.",
    "calls": "Long and short runs do not fail as their calls explain. Give the tools' errors a slope on `step`, or the "
    "agent an `error` of its own.",
    "length": "Runs are not as long as a chain of moves makes them, so the chance of reaching a limit on steps is off. "
    "Record the kind of task as a condition, and make `next` `by` that.",
    "level": "Make the chances behind it `by` that condition.",
    "covariate": "Its chance does not follow that covariate as the model says: give a slope to each chance behind it, "
    "try the other `scale`, or make its stretches the levels of a condition.",
    "shock": "See whether that shock's `affects` names all the nodes that it hits.",
    "judge": "The judge errs on some kinds of defect more than on others, so its words do not measure them alike.",
    "audit": "The audit does not bear out the judge's error rates. Loosen them, or leave them `unknown`.",
    "panel": "The panel's members err together more or less often than the model allows. Give the panel "
    "`spread: unknown`, loosen their `detect` and `false_alarm`, or add a shock that blinds them.",
    "injected": "Injected faults fare otherwise than natural ones, so fit them apart, or keep them out of this fit.",
}
_LOOSEN = "Loosen the fixed numbers and firm priors behind it, or see whether all the ledgers describe the same work."


def unasked_pairs(observed: Observed, most: int) -> int:
    return max(0, math.comb(len(observed.failures), 2) - most)


def all_questions(observed: Observed, most_pairs: int) -> list[Question]:
    return [
        *single_questions(observed),
        *questions_within(observed),
        *pair_questions(observed, most_pairs),
        *vote_questions(observed),
    ]


def quick_misfits(observed: Observed, table: np.ndarray) -> tuple[list[Check], list[Notice]]:
    """Return the misfits, worst first, and a warning of any check that is past a limit.

    The counts are screened on a few draws, and tails are worked out only for those that look far out.
    """
    questions = all_questions(observed, QUICK_PAIRS)
    notices = []
    with small_matrices():
        screened = answers(observed, questions, thinned(table, _SCREEN_DRAWS), refine=False)
        suspects = [question for question, check in screened.items() if _is_suspect(check)]
        suspects.sort(key=lambda question: -screened[question].deviance)
        table = thinned(table, _QUICK_DRAWS)
        checks = list(answers(observed, suspects[:_MOST_SUSPECTS], table, refine=True).values())
        try:
            together = _of_several_failures(observed, table)
        except ChainRiskError as error:
            together = []
            notices.append(notice("not_checked", f"How many nodes or trials fail together is not checked. {error}"))
        together += [*call_checks(observed, table), *limit_checks(observed, table)]
    level = FALSE_ALARMS / max(1, len(screened) + len(together) + unasked_pairs(observed, QUICK_PAIRS))
    return worst_first([check for check in (*checks, *together) if _is_suspect(check) and check.tail < level]), notices


def _of_several_failures(observed: Observed, table: np.ndarray) -> list[Check]:
    """With many scenarios, all the draws are used only if a few of them make a count look far out."""
    model = observed.model
    scenarios = count_levels(model, list(model.contexts)) * 30 ** len(model.latents[1:])
    if scenarios > _QUICK_LEVELS:
        screened = _together(observed, thinned(table, _SCREEN_DRAWS))
        if not any(map(_is_suspect, screened)):
            return screened
    return _together(observed, table)


def _together(observed: Observed, table: np.ndarray) -> list[Check]:
    checks: list[Check] = []
    for columns, words in list(node_groups(observed).items())[-QUICK_GROUPS:]:
        # The count is costly. If the ledger shows no dependence, a model can only err on it by being too gloomy.
        if not looks_independent(observed, columns):
            checks += k_of_n_checks(observed, columns, words, table)
    return [*checks, *repeat_checks(observed, table)]


def _is_suspect(check: Check) -> bool:
    return check.deviance > _SUSPECT and differ_materially(check.events / check.trials, check.expected / check.trials)


def is_lone_misfit(check: Check) -> bool:
    """Return whether a count that is checked by itself refutes the model."""
    return _is_suspect(check) and check.tail < FALSE_ALARMS


def misfit_alarm(check: Check) -> Notice:
    text = (
        f"The ledger refutes this model, so its figures may be far off: {in_words(check)}. {remedy(check)} "
        "result.check_fit() lists all misfits."
    )
    return notice("model_refuted", text, check.nodes)


def worst_first(checks: Sequence[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: (max(check.tail, 1e-12), -check.deviance))


def in_words(check: Check) -> str:
    unit = "tasks" if check.kind == "repeats" else "runs"
    expected = f"{check.expected:,.0f}" if check.expected >= 100 else f"{check.expected:.3g}"
    if check.kind == "pair":
        found = f"{check.words} are both yes in {counted(round(check.events), 'run')}"
    else:
        words = with_verb(check.words, check.columns[-1]) if check.columns else check.words
        found = f"{words} in {check.events:,.0f} of {check.trials:,.0f} {unit}"
    return f"{found}, where the model expects {expected}"


def remedy(check: Check) -> str:
    return _REMEDIES.get("together" if check.kind in ("pair", "k of n") else check.kind, _LOOSEN)
