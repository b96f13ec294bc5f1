"""What repeating a task buys: pass^k, pass@k, and the gain from each further try."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.checking import rivals
from chainrisk_bayes.analysis.checking.leave_one_out import disagree, is_clear, total
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.checks.tails import predicted_shares
from chainrisk_bayes.study.checks.tasks import TaskMix, Tasks
from chainrisk_bayes.study.estimates import estimates

ALL, ANY = "pass^k", "pass@k"
BY_DEGREES, BY_CLASS = "a latent difficulty", "easy and hard tasks"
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
    notes: Sequence[str] = ()


def rival_curves(
    tasks: Tasks, tries: int, random: np.random.Generator, *, with_all: bool, own: TaskMix | None = None
) -> tuple[Curves, dict[str, Curves], str]:
    """Return the curves of the latent account unless the classes fit clearly better, those that tie, and its name.

    A model's `own` mix takes the place of the account that the others have to match.
    """
    mixes = {BY_DEGREES: rivals.by_difficulty(tasks, tries, random), BY_CLASS: rivals.by_class(tasks, random)}
    scores = {name: rivals.left_out(mix, tasks) for name, mix in mixes.items()}
    main = BY_CLASS if is_clear(*total(scores[BY_CLASS] - scores[BY_DEGREES], tasks.counts)) else BY_DEGREES
    bar = scores[main] if own is None else rivals.left_out(own, tasks)
    curves = {name: Curves.of(mix, tries, with_all=with_all) for name, mix in mixes.items()}
    tied = {name: curves[name] for name in mixes if not is_clear(*total(bar - scores[name], tasks.counts))}
    return curves[main], tied, main


def from_tasks(tasks: Tasks, tries: int, seed: int, notes: Sequence[str]) -> Repeats:
    curves, tied, main = rival_curves(tasks, tries, np.random.default_rng(seed), with_all=not tasks.stopped)
    method = (
        f"mean, low and high come from a fit of {main} to the tasks' passes and fails, with flat priors on its "
        "chances. It takes every try of a task to be like the first."
    )
    others = {name: found for name, found in tied.items() if name != main}
    return Repeats(curves, tasks, tasks.none_pass(tries), others, [*notes, method])


def repeats_answer(found: Repeats, title: str, new_tasks: int | None, seed: int) -> Answer:
    curves, tasks, random = found.curves, found.tasks, np.random.default_rng(seed)
    tries, seen = len(curves.unsolved), tasks.longest if tasks else 0
    counted, new_tasks = np.arange(1, tries + 1), new_tasks or (tasks.total if tasks else None)
    first = 1 - curves.unsolved[0].mean()
    parts = {ANY: (1 - curves.unsolved, 1 - found.unsolved, 1 - (1 - first) ** counted)}
    if curves.all_pass is not None:
        observed = tasks.all_pass(tries) if tasks else np.full(tries, np.nan)
        parts = {ALL: (curves.all_pass, observed, first**counted)} | parts
    frames = {}
    for measure, (draws, observed, independent) in parts.items():
        frame = _by_tries(draws).drop(columns="sd")
        frame.insert(0, "observed", observed)
        if new_tasks:
            frame[["new_low", "new_high"]] = [predicted_shares(new_tasks, row, random) for row in draws]
        frames[measure] = frame.assign(independent=independent)
    before = np.vstack([np.ones(curves.unsolved.shape[1]), curves.unsolved[:-1]])
    gains = _by_tries(before - curves.unsolved).drop(columns="sd")
    gains.insert(0, "observed", -np.diff(found.unsolved, prepend=1))
    gains["of_unsolved"] = gains["mean"] / np.maximum(before.mean(axis=1), 1e-300)
    details = {"The share of all tasks that each try solves": gains}
    splits = _splits(found) if tries > seen else []
    if found.others and tries > seen:
        draws = {name: each.unsolved[-1] for name, each in {"this model": curves, **found.others}.items()}
        details[f"Unsolved after {tries} tries, by models that fit as well or better"] = estimates(draws, "model")
    unsolved = estimates({"": curves.unsolved[-1]}).iloc[0]
    figures: dict[str, Any] = {
        "tries": tries,
        "tries_observed": seen,
        "tasks": tasks.total if tasks else 0,
        "disagreements": splits,
    }
    figures |= {"unsolved": unsolved["mean"], "unsolved_low": unsolved["low"], "unsolved_high": unsolved["high"]}
    figures["unsolved_independent"] = curves.unsolved[0].mean() ** tries
    table = pd.concat(frames, names=["measure"])
    notes = (*found.notes, *_notes(found, new_tasks))
    return Answer("repeats", title, table, _advice(table, gains, figures), figures, details, methods(notes))


def _by_tries(draws: np.ndarray) -> pd.DataFrame:
    return estimates({str(k): row for k, row in enumerate(draws)}).set_axis(pd.RangeIndex(1, len(draws) + 1, name="k"))


def _splits(found: Repeats) -> list[str]:
    tries, splits = len(found.curves.unsolved), []
    for name, other in found.others.items():
        for field_name, words in (("unsolved", "fail"), ("all_pass", "pass")):
            own, theirs = getattr(found.curves, field_name), getattr(other, field_name)
            if own is not None and theirs is not None and disagree(own[-1], theirs[-1]):
                splits.append(
                    f"a model of {name} fits no worse, yet puts the chance that all {tries} tries {words} at "
                    f"{theirs[-1].mean():.3g}, not {own[-1].mean():.3g}"
                )
    return splits


def _notes(found: Repeats, new_tasks: int | None) -> list[str]:
    notes = [
        "pass@k is the chance that a task is solved within k tries"
        + (", and pass^k that it passes all k" if found.curves.all_pass is not None else "")
        + ". low and high are its 90% credible interval"
        + (f"; new_low and new_high bound the share among {new_tasks:,} new tasks" if new_tasks else "")
        + ". independent is what k tries would give if each had the first one's mean chance."
    ]
    if found.tasks and found.tasks.stopped:
        notes.append("A task's tries end at its first pass. One that never passed is censored at its last try.")
    elif found.tasks and found.tasks.uneven:
        notes.append("How often a task was tried goes with how it fared. That biases `observed`, but not the fit.")
    return notes


def _percent(chance: float) -> str:
    """Keep a small chance, or a small distance from certainty, from being rounded away."""
    return f"{100 * chance:.{9 if 0.999 < chance < 1 else 3}g}%"


def _advice(table: pd.DataFrame, gains: pd.DataFrame, figures: Mapping[str, Any]) -> str:
    tries, seen, splits = len(gains), figures["tries_observed"], figures["disagreements"]
    mean, low, high, alike = (_percent(figures[f"unsolved{end}"]) for end in ("", "_low", "_high", "_independent"))
    said = [
        f"After {tries} {'try' if tries == 1 else 'tries'}, {mean} of tasks are still unsolved ({low} to {high}), "
        f"where independent tries would leave {alike}."
    ]
    if ALL in table.index:
        mean, low, high = map(_percent, table.loc[ALL].iloc[-1][["mean", "low", "high"]])
        said.append(f"{mean} pass every time ({low} to {high}).")
    last = int(np.flatnonzero(gains["mean"] >= _WORTHWHILE).max(initial=0)) + 1
    if last < tries:
        said.append(f"Each try after number {last} solves under {_WORTHWHILE:.0%} of all tasks.")
    elif tries > 1:
        said.append(f"Try number {tries} still solves {gains['mean'].iloc[-1]:.1%} of all tasks.")
    if seen < 2 <= tries:
        said.append("No task was seen to be tried twice, so all this rests on the model's assumptions.")
    elif splits:
        said.append(f"Do not rely on figures beyond the {seen} tries observed: {splits[0]}. Run more tries.")
    elif tries > seen:
        said.append(f"Beyond the {seen} tries observed, these figures rest on the shape of the model.")
    return " ".join(said)
