"""What repeating a task buys: pass^k, pass@k, and the gain from each further try."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.checking.fit_comparison import disagree
from chainrisk_bayes.notices import Notice, gravest_first, methods, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.checks.tails import predicted_shares
from chainrisk_bayes.study.checks.task_mixes import TaskMix
from chainrisk_bayes.study.checks.tasks import Tasks
from chainrisk_bayes.study.estimates import HIGH, LOW, estimates, interval
from chainrisk_bayes.study.independence import USUAL_SPREAD
from chainrisk_bayes.wording import joined

ALL = "pass^k"
ANY = "pass@k"
_RIVAL = "one stage with `task_variation`"
_MOST_PREDICTED = 500  # Numbers of tries, on a logarithmic scale.
_ALL_SHOWN = 20
_HOW_TO_MEASURE = (
    "To measure it, fit runs with several tries of each task under `case`, or with a loop's attempts. If you know that "
    "tasks are alike, state `task_variation: none`."
)
_WORTHWHILE = 0.01


@dataclass(frozen=True)
class Curves:
    """Chances by tries (rows) and draws: that a task is still `unsolved`, and that it has passed every time."""

    unsolved: np.ndarray
    all_pass: np.ndarray | None = None

    @classmethod
    def of(cls, mix: TaskMix, tries: int, *, with_all: bool = True) -> "Curves":
        return cls(mix.none_pass(tries), mix.all_pass(tries) if with_all else None)


@dataclass(frozen=True)
class Repeats:
    """A model's curves, with the record of `tasks` that they are set against, if there is one.

    `unsolved` is what the ledger shows after each try. `rival` is a fit to those tasks alone, if it is as good.
    Where nothing has measured how tasks differ, `usual` is the mean share left after the last try at the usual spread.
    """

    curves: Curves
    tasks: Tasks | None
    unsolved: np.ndarray
    rival: Curves | None = None
    notices: Sequence[Notice] = ()
    usual: float | None = None


def repeats_answer(repeats: Repeats, title: str, new_tasks: int | None, seed: int) -> Answer:
    curves = repeats.curves
    tasks = repeats.tasks
    tries = len(curves.unsolved)
    tries_observed = tasks.longest if tasks else 0
    if tasks and not new_tasks:
        new_tasks = tasks.total
    table = _pass_rates(repeats, new_tasks, np.random.default_rng(seed))
    gains = _gains(repeats)
    details = {"The share of all tasks that each try solves": gains}
    disagreements = []
    if repeats.rival:
        disagreements = _disagreements(curves, repeats.rival)
        draws = {"this model": curves.unsolved[-1], _RIVAL: repeats.rival.unsolved[-1]}
        details[f"Unsolved after {tries} tries, by models that fit as well or better"] = estimates(draws, "model")
    unsolved = interval(curves.unsolved[-1], "unsolved")
    unsolved["unsolved_independent"] = curves.unsolved[0].mean() ** tries
    figures = {
        "tries": tries,
        "tries_observed": tries_observed,
        "tasks": tasks.total if tasks else 0,
        "disagreements": disagreements,
        **unsolved,
        "unsolved_at_usual_spread": repeats.usual,
    }
    if repeats.usual is None:
        limits = _limits(tries, tries_observed, disagreements)
        conclusion = _conclusion(table, gains, unsolved, limits)
    else:
        limits = [_unmeasured(tries, repeats.usual)]
        conclusion = Conclusion(
            "What further tries buy is unknown, since nothing has measured how much tasks differ.",
            doubt=limits[0],
            step=_HOW_TO_MEASURE,
        )
    beyond = [notice("extrapolated", text) for text in limits]
    notices = gravest_first([*beyond, *repeats.notices, *methods(_method(repeats, new_tasks))])
    return Answer(
        "repeats",
        title,
        table,
        conclusion,
        figures,
        details,
        notices,
        {"shown": {"k": _shown(tries)}},
    )


def _shown(tries: int) -> list[int]:
    """Return the tries that a display lists: the first ones, round numbers, and the last."""
    rounded = (digit * 10**power for power in range(len(str(tries))) for digit in (1, 2, 5))
    return [*range(1, _ALL_SHOWN + 1), *rounded, tries]


def _pass_rates(repeats: Repeats, new_tasks: int | None, random: np.random.Generator) -> pd.DataFrame:
    curves = repeats.curves
    tries = len(curves.unsolved)
    k = np.arange(1, tries + 1)
    first_passes = 1 - curves.unsolved[0].mean()

    def rates(draws: np.ndarray, observed: np.ndarray, independent: np.ndarray) -> pd.DataFrame:
        frame = _by_tries(draws, observed)
        if new_tasks:
            frame[["new_low", "new_high"]] = _new_shares(draws, new_tasks, random)
        return frame.assign(independent=independent)

    frames = {}
    if curves.all_pass is not None:
        observed = repeats.tasks.all_pass(tries) if repeats.tasks else np.full(tries, np.nan)
        frames[ALL] = rates(curves.all_pass, observed, first_passes**k)
    frames[ANY] = rates(1 - curves.unsolved, 1 - repeats.unsolved, 1 - (1 - first_passes) ** k)
    return pd.concat(frames, names=["measure"])


def _gains(repeats: Repeats) -> pd.DataFrame:
    after = repeats.curves.unsolved
    before = np.vstack([np.ones(after.shape[1]), after[:-1]])
    observed = -np.diff(repeats.unsolved, prepend=1)
    if repeats.tasks and not repeats.tasks.stopped:
        # Each try has its own set of tasks, so the shares that are left after two tries cannot be subtracted.
        observed = repeats.tasks.first_pass(len(after))
    gains = _by_tries(np.maximum(before - after, 0), observed)
    gains["of_unsolved"] = gains["mean"] / np.maximum(before.mean(axis=1), 1e-300)
    return gains


def _by_tries(draws: np.ndarray, observed: np.ndarray) -> pd.DataFrame:
    low, high = np.quantile(draws, (LOW, HIGH), axis=1)
    mean = np.clip(draws.mean(axis=1), draws.min(axis=1), draws.max(axis=1))  # Equal draws keep their very value.
    columns = {"observed": observed, "mean": mean, "low": low, "high": high}
    return pd.DataFrame(columns, pd.RangeIndex(1, len(draws) + 1, name="k"))


def _new_shares(draws: np.ndarray, new_tasks: int, random: np.random.Generator) -> np.ndarray:
    """Return the bounds on the share among new tasks. Far out they change slowly, and are drawn for some tries only."""
    tries = np.arange(1, len(draws) + 1)
    drawn = np.unique(np.geomspace(1, len(draws), _MOST_PREDICTED).round().astype(int))
    bounds = np.array([predicted_shares(new_tasks, draws[k - 1], random) for k in drawn])
    return np.column_stack([np.interp(tries, drawn, bound) for bound in bounds.T])


def _disagreements(curves: Curves, rival: Curves) -> list[str]:
    sides = {"fail": (curves.unsolved, rival.unsolved), "pass": (curves.all_pass, rival.all_pass)}
    return [
        f"{_RIVAL} fits no worse, yet puts the chance that all {len(own):,} tries {words} at "
        f"{theirs[-1].mean():.3g}, not {own[-1].mean():.3g}"
        for words, (own, theirs) in sides.items()
        if own is not None and theirs is not None and disagree(own[-1], theirs[-1])
    ]


def _method(repeats: Repeats, new_tasks: int | None) -> list[str]:
    and_all = ", and pass^k that it passes all k" if repeats.curves.all_pass is not None else ""
    and_new = f"; new_low and new_high bound the share among {new_tasks:,} new tasks" if new_tasks else ""
    notes = [
        f"pass@k is the chance that a task is solved within k tries{and_all}. low and high are its 90% credible "
        f"interval{and_new}. independent is what k tries would give if each had the first one's mean chance."
    ]
    if len(repeats.curves.unsolved) > _ALL_SHOWN + 1:
        notes.append(f"Past {_ALL_SHOWN} tries a display lists only round numbers. `table` and JSON have every k.")
    if repeats.tasks and repeats.tasks.stopped:
        notes.append("A task's tries end at its first pass. One that never passed is censored at its last try.")
    elif repeats.tasks and repeats.tasks.uneven:
        notes.append("How often a task was tried goes with how it fared. That biases `observed`, but not the fit.")
    return notes


def _percent(chance: float) -> str:
    """Keep a small chance, or a small distance from certainty, from being rounded away."""
    return f"{100 * chance:.{9 if 0.999 < chance < 1 else 3}g}%"


def _conclusion(
    table: pd.DataFrame, gains: pd.DataFrame, unsolved: Mapping[str, float], limits: Sequence[str]
) -> Conclusion:
    tries = len(gains)
    mean, low, high, independent = (
        _percent(unsolved[f"unsolved{end}"]) for end in ("", "_low", "_high", "_independent")
    )
    answer = f"After {tries:,} {'try' if tries == 1 else 'tries'}, {mean} of tasks are still unsolved."
    sentences = [f"The 90% interval is {low} to {high}, and independent tries would leave {independent}."]
    if ALL in table.index:
        mean, low, high = map(_percent, table.loc[ALL].iloc[-1][["mean", "low", "high"]])
        sentences.append(f"{mean} of tasks pass every time ({low} to {high}).")
    last = int(np.flatnonzero(gains["mean"] >= _WORTHWHILE).max(initial=0)) + 1
    if last < tries:
        sentences.append(f"Each try after number {last} solves under {_WORTHWHILE:.0%} of all tasks.")
    elif tries > 1:
        sentences.append(f"Try number {tries:,} still solves {gains['mean'].iloc[-1]:.1%} of all tasks.")
    return Conclusion(answer, joined(*sentences), joined(*limits))


def _unmeasured(tries: int, usual: float) -> str:
    return (
        "The table takes tries as independent, which nothing has tested, and real ones seldom are. If tasks differ as "
        f"in most real systems (a spread of {USUAL_SPREAD:g}), {_percent(usual)} are still unsolved after "
        f"{tries:,} tries."
    )


def _limits(tries: int, tries_observed: int, disagreements: Sequence[str]) -> list[str]:
    if tries_observed < 2 <= tries:
        return ["No ledger shows these tries with their outcomes, so the figures are the model's alone."]
    beyond = f"the {tries_observed:,} tries observed"
    if disagreements:
        return [f"Do not rely on figures beyond {beyond}: {disagreements[0]}. Run more tries."]
    if tries > tries_observed:
        return [f"Figures beyond {beyond} in the ledger rest on the model's account of how tasks differ."]
    return []
