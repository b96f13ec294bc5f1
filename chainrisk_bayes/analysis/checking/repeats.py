"""What repeating a task buys: pass^k, pass@k, and the gain from each further try."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.checking import rivals
from chainrisk_bayes.analysis.checking.fit_comparison import disagree
from chainrisk_bayes.analysis.checking.leave_one_out import is_clear, total
from chainrisk_bayes.notices import Notice, gravest_first, methods, notice
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.checks.tails import predicted_shares
from chainrisk_bayes.study.checks.tasks import TaskMix, Tasks
from chainrisk_bayes.study.estimates import estimates, interval

ALL = "pass^k"
ANY = "pass@k"
BY_DEGREES = "a latent difficulty"
BY_CLASS = "easy and hard tasks"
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

    `others` are rival curves that fit those tasks as well. `unsolved` is what the ledger shows after each try.
    """

    curves: Curves
    tasks: Tasks | None
    unsolved: np.ndarray
    others: Mapping[str, Curves] = field(default_factory=dict)
    notices: Sequence[Notice] = ()


def rival_curves(
    tasks: Tasks, tries: int, random: np.random.Generator, *, with_all: bool, own: TaskMix | None = None
) -> tuple[Curves, dict[str, Curves], str]:
    """Return the curves of the latent account unless the classes fit clearly better, those that tie, and its name.

    A model's `own` mix takes the place of the account that the others have to match.
    """
    mixes = {BY_DEGREES: rivals.by_difficulty(tasks, tries, random), BY_CLASS: rivals.by_class(tasks, random)}
    scores = {name: rivals.pointwise_loo(mix, tasks) for name, mix in mixes.items()}
    main = BY_CLASS if is_clear(total(scores[BY_CLASS] - scores[BY_DEGREES], tasks.counts)) else BY_DEGREES
    bar = scores[main] if own is None else rivals.pointwise_loo(own, tasks)
    curves = {name: Curves.of(mix, tries, with_all=with_all) for name, mix in mixes.items()}
    tied = {name: curves[name] for name in mixes if not is_clear(total(bar - scores[name], tasks.counts))}
    return curves[main], tied, main


def from_tasks(tasks: Tasks, tries: int, seed: int, notices: Sequence[Notice]) -> Repeats:
    curves, tied, main = rival_curves(tasks, tries, np.random.default_rng(seed), with_all=not tasks.stopped)
    method = (
        f"mean, low and high come from a fit of {main} to the tasks' passes and fails, with flat priors on its "
        "chances. It takes every try of a task to be like the first."
    )
    others = {name: rival for name, rival in tied.items() if name != main}
    return Repeats(curves, tasks, tasks.none_pass(tries), others, [*notices, notice("method", method)])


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
    if repeats.others and tries > tries_observed:
        disagreements = _disagreements(repeats)
        draws = {name: each.unsolved[-1] for name, each in {"this model": curves, **repeats.others}.items()}
        details[f"Unsolved after {tries} tries, by models that fit as well or better"] = estimates(draws, "model")
    unsolved = interval(curves.unsolved[-1], "unsolved")
    unsolved["unsolved_independent"] = curves.unsolved[0].mean() ** tries
    figures = {
        "tries": tries,
        "tries_observed": tries_observed,
        "tasks": tasks.total if tasks else 0,
        "disagreements": disagreements,
        **unsolved,
    }
    advice = [*_findings(table, gains, unsolved), *_limits(tries, tries_observed, disagreements)]
    notices = gravest_first([*repeats.notices, *methods(_method(repeats, new_tasks))])
    return Answer("repeats", title, table, " ".join(advice), figures, details, notices)


def _pass_rates(repeats: Repeats, new_tasks: int | None, random: np.random.Generator) -> pd.DataFrame:
    curves = repeats.curves
    tries = len(curves.unsolved)
    k = np.arange(1, tries + 1)
    first_passes = 1 - curves.unsolved[0].mean()

    def rates(draws: np.ndarray, observed: np.ndarray, independent: np.ndarray) -> pd.DataFrame:
        frame = _by_tries(draws, observed)
        if new_tasks:
            frame[["new_low", "new_high"]] = [predicted_shares(new_tasks, row, random) for row in draws]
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
    frame = pd.DataFrame(map(interval, draws), pd.RangeIndex(1, len(draws) + 1, name="k"))
    frame.insert(0, "observed", observed)
    return frame


def _disagreements(repeats: Repeats) -> list[str]:
    curves = repeats.curves
    tries = len(curves.unsolved)
    disagreements = []
    for name, other in repeats.others.items():
        sides = {"fail": (curves.unsolved, other.unsolved), "pass": (curves.all_pass, other.all_pass)}
        for words, (own, theirs) in sides.items():
            if own is not None and theirs is not None and disagree(own[-1], theirs[-1]):
                disagreements.append(
                    f"a model of {name} fits no worse, yet puts the chance that all {tries} tries {words} at "
                    f"{theirs[-1].mean():.3g}, not {own[-1].mean():.3g}"
                )
    return disagreements


def _method(repeats: Repeats, new_tasks: int | None) -> list[str]:
    and_all = ", and pass^k that it passes all k" if repeats.curves.all_pass is not None else ""
    and_new = f"; new_low and new_high bound the share among {new_tasks:,} new tasks" if new_tasks else ""
    notes = [
        f"pass@k is the chance that a task is solved within k tries{and_all}. low and high are its 90% credible "
        f"interval{and_new}. independent is what k tries would give if each had the first one's mean chance."
    ]
    if repeats.tasks and repeats.tasks.stopped:
        notes.append("A task's tries end at its first pass. One that never passed is censored at its last try.")
    elif repeats.tasks and repeats.tasks.uneven:
        notes.append("How often a task was tried goes with how it fared. That biases `observed`, but not the fit.")
    return notes


def _percent(chance: float) -> str:
    """Keep a small chance, or a small distance from certainty, from being rounded away."""
    return f"{100 * chance:.{9 if 0.999 < chance < 1 else 3}g}%"


def _findings(table: pd.DataFrame, gains: pd.DataFrame, unsolved: Mapping[str, float]) -> list[str]:
    tries = len(gains)
    mean, low, high, independent = (
        _percent(unsolved[f"unsolved{end}"]) for end in ("", "_low", "_high", "_independent")
    )
    sentences = [
        f"After {tries} {'try' if tries == 1 else 'tries'}, {mean} of tasks are still unsolved ({low} to {high}), "
        f"where independent tries would leave {independent}."
    ]
    if ALL in table.index:
        mean, low, high = map(_percent, table.loc[ALL].iloc[-1][["mean", "low", "high"]])
        sentences.append(f"{mean} pass every time ({low} to {high}).")
    last = int(np.flatnonzero(gains["mean"] >= _WORTHWHILE).max(initial=0)) + 1
    if last < tries:
        sentences.append(f"Each try after number {last} solves under {_WORTHWHILE:.0%} of all tasks.")
    elif tries > 1:
        sentences.append(f"Try number {tries} still solves {gains['mean'].iloc[-1]:.1%} of all tasks.")
    return sentences


def _limits(tries: int, tries_observed: int, disagreements: Sequence[str]) -> list[str]:
    if tries_observed < 2 <= tries:
        return ["No task was seen to be tried twice, so all this rests on the model's assumptions."]
    beyond = f"the {tries_observed} tries observed"
    if disagreements:
        return [f"Do not rely on figures beyond {beyond}: {disagreements[0]}. Run more tries."]
    if tries > tries_observed:
        return [f"Beyond {beyond}, these figures rest on the shape of the model."]
    return []
