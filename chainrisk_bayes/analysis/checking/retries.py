"""Where the curves of repeats come from: a ledger alone, a model's trials of one task, or one of its loops."""

from dataclasses import replace

import numpy as np
import polars as pl

from chainrisk_bayes.analysis.checking.leave_one_out import is_clear, total
from chainrisk_bayes.analysis.checking.options import checked_tries
from chainrisk_bayes.analysis.checking.panel import natural_rows, need_runs, numbered
from chainrisk_bayes.analysis.checking.repeats import Curves, Repeats, repeats_answer
from chainrisk_bayes.analysis.checking.small_fits import MOST_TASKS, fit_tasks
from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.errors import ChainRiskError, LedgerError, listed, suggest
from chainrisk_bayes.exact.circuits import Exact
from chainrisk_bayes.inference.pairing import open_errors
from chainrisk_bayes.ledger.evidence import EMPTY
from chainrisk_bayes.ledger.headers import split
from chainrisk_bayes.ledger.reading import OpenedLedger
from chainrisk_bayes.model.description import CORRECT_OR_WRONG, DELIVERED, OUTCOME_COLUMNS, Model
from chainrisk_bayes.model.edits import set_attempts
from chainrisk_bayes.model.loops import Loop
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.model.variation import SPREAD
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.checks.observed import Observed, thinned
from chainrisk_bayes.study.checks.task_mixes import KindMix, TaskMix, need_one_workload, task_mix
from chainrisk_bayes.study.checks.tasks import Tasks
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.independence import at_usual_spread, untested_errors
from chainrisk_bayes.study.study import Study

_DRAWS = 2000
_USUAL_DRAWS = 200
_MOST_VALUES = 10_000_000  # Draws times tries.
_MOST_ATTEMPTS = 200  # Each limit on a loop has a circuit of its own.
_TRIES_WITHOUT_LEDGER = 8
_ALIKE = "Tasks are alike in this model, so tries are independent. Real ones seldom are: see `task_variation`."
_MISFIT = (
    "The ledger refutes the one stage that was fitted to its tasks, so mean, low and high may be far off. Go by "
    "`observed`, or fit a pipeline with what sets the tasks apart as a condition, and ask its result for repeats."
)


def repeats_of_ledger(ledger: OpenedLedger, tries: int | None, new_tasks: int | None, seed: int) -> Answer:
    new_tasks = _checked_tasks(new_tasks)
    tasks, notices = ledger_tasks(ledger)
    tries = checked_tries(tries, tasks.longest)
    study = fit_tasks(tasks, ledger.name, seed)
    curves = Curves.of(task_mix(study.model, _draws_for(study, tries), tries), tries, with_all=not tasks.stopped)
    repeats = Repeats(curves, tasks, tasks.none_pass(tries), notices=[*notices, *_fit_notices(study, tasks)])
    return repeats_answer(repeats, f"Repeated tries of the tasks in {ledger.name}", new_tasks, seed)


def _fit_notices(study: Study, tasks: Tasks) -> list[Notice]:
    spread = interval(study.table[study.model.index[SPREAD]])
    fitted = f"a random {MOST_TASKS:,} of the tasks" if tasks.total > MOST_TASKS else "the tasks"
    kinds = ", with an error for easy ones and one for hard ones" if study.model.conditions else ""
    method = (
        f"mean, low and high come from a fit of one stage with `task_variation` to {fitted}{kinds}. The spread is "
        f"{spread['mean']:.2g} ({spread['low']:.2g} to {spread['high']:.2g}). Every try is taken to be like the first."
    )
    alarms = [replace(alarm, text=_MISFIT) if alarm in study.ledger_alarms else alarm for alarm in study.alarms]
    return [*dict.fromkeys(alarms), notice("method", method)]


def repeats_of_study(study: Study, tries: int | None, new_tasks: int | None) -> Answer:
    new_tasks = _checked_tasks(new_tasks)
    observed = study.observed
    tries = checked_tries(tries, observed.tasks.longest if observed and observed.tasks else _TRIES_WITHOUT_LEDGER)
    repeats = of_trials(study, tries)
    return repeats_answer(repeats, f"Repeated tries of one task by {study.name}", new_tasks, study.seed)


def retries_of_study(study: Study, tries: int | None, new_tasks: int | None, check: str | None) -> Answer:
    new_tasks = _checked_tasks(new_tasks)
    loop = one_loop(study.model, check)
    tries = checked_tries(tries, loop.attempts, _MOST_ATTEMPTS)
    repeats = of_loop(study, loop, tries)
    return repeats_answer(repeats, f"What each attempt of {loop.start} buys", new_tasks, study.seed)


def _checked_tasks(tasks: int | None) -> int | None:
    return None if tasks is None else whole_number("tasks", tasks)


def ledger_tasks(ledger: OpenedLedger) -> tuple[Tasks, list[Notice]]:
    """Read the trials of each `case`, or else one row for each task with its attempts."""
    need_runs(ledger)
    counters = [name for name in ledger.names if split(name)[1] == "attempts"]
    passed = next((name for name in (*OUTCOME_COLUMNS, *CORRECT_OR_WRONG) if name in ledger.names), None)
    if passed is None or ("case" not in ledger.names and len(counters) != 1):
        raise LedgerError(
            f"{ledger.name}: repeats need the column `outcome`, and either `case` or one column such as "
            f"agent.attempts. It has {listed(ledger.names)}. Map your own in `columns`."
        )
    key = "case" if "case" in ledger.names else counters[0]
    table, notices = natural_rows(ledger, [passed, key])
    known = table.drop_nulls([passed, key])
    if key == "case" and len(counters) == 1 and known["case"].is_unique().all():
        key = counters[0]
        table, notices = natural_rows(ledger, [passed, key])
        known = table.drop_nulls([passed, key])
    if DELIVERED in known[passed]:
        known = _rated(ledger, known, passed, key)
    if missing := int(table["count"].sum()) - int(known["count"].sum()):
        notices.append(notice("left_out", f"{missing:,} runs with no outcome or no {key} are left out.", [passed, key]))
    solved = (known[passed] == "correct").to_numpy()
    counts = known["count"].to_numpy().astype(float)
    if key == "case":
        tasks = Tasks.of_trials(numbered(known[key]), solved, counts)
    else:
        attempts = _attempts(ledger, known, key)
        tasks = Tasks.of(solved.astype(int), attempts - solved, np.where(attempts > 0, counts, 0), stopped=True)
        notices += _censoring_notes(tasks)
    if tasks.longest < 2:
        raise LedgerError(f"{ledger.name}: no task was tried more than once, so it says nothing of repeats.")
    return tasks, notices


def _rated(ledger: OpenedLedger, table: pl.DataFrame, passed: str, key: str) -> pl.DataFrame:
    """Return the trials that are known to be correct or wrong, where those can stand for all."""
    if key != "case" or not table[passed].is_in((*CORRECT_OR_WRONG, DELIVERED)).all():
        raise LedgerError(
            f"{ledger.name} says of some runs only that they were `delivered`, so those with a full outcome are no "
            "fair sample of its tasks. Fit a model to it, and use result.repeats() or result.retries()."
        )
    return table.filter(pl.col(passed) != DELIVERED)


def _attempts(ledger: OpenedLedger, table: pl.DataFrame, column: str) -> np.ndarray:
    attempts = table[column].cast(pl.Int64, strict=False).fill_null(-1).to_numpy()
    if (attempts < 0).any():
        row, value = table.filter(attempts < 0).select("row", column).row(0)
        raise LedgerError(f"{ledger.name}: row {row}, column {column!r}: {value!r} is not a number of attempts.")
    return attempts


def _censoring_notes(tasks: Tasks) -> list[Notice]:
    ended_early = int(tasks.counts @ ((tasks.passes == 0) & (tasks.sizes < tasks.longest)))
    if not ended_early:
        return []
    text = (
        f"{ended_early:,} tasks end unsolved before attempt {tasks.longest}, and are taken as cut short. If they "
        "were wrong answers that a check let pass, more tries would not help them: use result.retries()."
    )
    return [notice("method", text)]


def _judge_notes(model: Model) -> list[Notice]:
    if not model.judge:
        return []
    return [notice("method", "`observed` is as the judge saw it; the model's figures have its errors taken out.")]


def of_trials(study: Study, tries: int) -> Repeats:
    """Whole runs of one task, which share its difficulty, conditions and latents."""
    model = study.model
    tasks = study.observed.tasks if study.observed else None
    need_one_workload(model, "repeats")
    mix = task_mix(model, _draws_for(study, tries), max(tries, tasks.longest if tasks else 1))
    notices = _judge_notes(model)
    if isinstance(mix, KindMix) and mix.is_coarse:
        text = "So many conditions and latents leave only a coarse grid of tasks, so figures for many tries are rough."
        notices.append(notice("approximation", text))
    usual = None
    if isinstance(mix, KindMix) and mix.shares.shape[1] == 1:
        if tries > 1 and (errors := _left_open(study)):
            varied = at_usual_spread(model, thinned(study.table, _USUAL_DRAWS), errors)
            usual = float(task_mix(*varied, tries).none_pass(tries)[-1].mean())
        else:
            notices.append(notice("method", _ALIKE))
    rival = _rival(tasks, tries, study.seed, mix) if tasks and tries > tasks.longest and not model.judge else None
    unsolved = tasks.none_pass(tries) if tasks else np.full(tries, np.nan)
    return Repeats(Curves.of(mix, tries), tasks, unsolved, rival, notices, usual)


def _left_open(study: Study) -> list[str]:
    """Return the errors that neither the model nor a ledger says to be alike on all tasks."""
    if not study.model.variation_is_auto or (study.observed and study.observed.tasks):
        return []
    return sorted(open_errors(study.model).difference(study.posterior.paired))


def _draws_for(study: Study, tries: int) -> np.ndarray:
    return thinned(study.table, min(_DRAWS, _MOST_VALUES // tries))


def _rival(tasks: Tasks, tries: int, seed: int, own: TaskMix | None = None) -> Curves | None:
    """Return the curves of a fit to the tasks alone, unless a model's `own` mix predicts them clearly better."""
    study = fit_tasks(tasks, "the ledger", seed)
    mix = task_mix(study.model, _draws_for(study, tries), max(tries, tasks.longest))
    if own and is_clear(total(_left_out(own, tasks) - _left_out(mix, tasks), tasks.counts)):
        return None
    return Curves.of(mix, tries)


def _left_out(mix: TaskMix, tasks: Tasks) -> np.ndarray:
    """Return the log-chance of each kind of record under a fit to the other tasks, by importance sampling."""
    from scipy.special import logsumexp

    logs = mix.log_chances(tasks.passes, tasks.fails)
    return np.log(logs.shape[1]) - logsumexp(-logs, axis=1)


def one_loop(model: Model, check: str | None) -> Loop:
    if not model.loops:
        raise ChainRiskError("This pipeline has no retry loop. For whole runs of one task, use repeats().")
    if check is None and len(model.loops) > 1:
        raise ChainRiskError(f"Say which loop is meant, by its check: {listed(model.loops)}.")
    if check is not None and not (isinstance(check, str) and check in model.loop_of):
        raise ChainRiskError(f"No loop goes back from {check!r}. {suggest(check, model.loop_of)}")
    return model.loop_of[check or next(iter(model.loops))]


def of_loop(study: Study, loop: Loop, tries: int) -> Repeats:
    """One run whose loop is allowed 1, 2, ... attempts, which share its shocks too."""
    model = study.model
    tasks = _loop_tasks(study.observed, loop) if study.observed else None
    unsolved_in_ledger = np.full(tries, np.nan)
    rival = None
    if tasks:
        solved = np.bincount(tasks.sizes, tasks.counts * tasks.passes, loop.attempts + 1)[1:].cumsum()
        unsolved_in_ledger[: loop.attempts] = (1 - solved / tasks.total)[:tries]
        # The rival knows only tasks that go on until they pass or run out of attempts.
        if tries > tasks.longest > 1 and not model.judge and (tasks.sizes[tasks.passes == 0] == loop.attempts).all():
            rival = _rival(tasks, tries, study.seed)
    notices = _judge_notes(model)
    notices.append(notice("method", f"A try is an attempt of the loop from {listed(loop.checks)} to {loop.start}."))
    table = _draws_for(study, tries)
    unsolved = np.array([_unsolved(*_allowing(model, table, loop, attempts)) for attempts in range(1, tries + 1)])
    usual = None if tasks or tries == 1 else _unsolved_at_usual_spread(study, loop, tries)
    return Repeats(Curves(unsolved), tasks, unsolved_in_ledger, rival, notices, usual)


def _unsolved_at_usual_spread(study: Study, loop: Loop, tries: int) -> float | None:
    allowed, table = _allowing(study.model, thinned(study.table, _USUAL_DRAWS), loop, tries)
    errors = loop.body.intersection(_left_open(study), untested_errors(allowed, study.posterior))
    return float(_unsolved(*at_usual_spread(allowed, table, errors)).mean()) if errors else None


def _unsolved(model: Model, table: np.ndarray) -> np.ndarray:
    outcomes = Exact(model, {}).evaluate(table).outcomes
    return np.sum([draws for name, draws in outcomes.items() if name != "correct"], axis=0)


def _allowing(model: Model, table: np.ndarray, loop: Loop, attempts: int) -> tuple[Model, np.ndarray]:
    """Return the model with another limit on a loop, and the same draws for it."""
    document = set_attempts(model, loop.check, attempts, back_to=None)
    document.pop("top_events", None)  # They may name attempts that no longer exist.
    allowed = read_model(document)
    return allowed, np.ascontiguousarray(table[[model.index[name] for name in allowed.parameters]])


def _loop_tasks(observed: Observed, loop: Loop) -> Tasks | None:
    """Return the runs by their attempts, where those show what a lower limit would have given."""
    model = observed.model
    column = f"{loop.start}.attempts"
    if column not in observed.position:
        column = f"{loop.checks[0]}.attempts"  # Later checks miss the attempts that this one sends back.
    if not {column, "outcome"} <= observed.position.keys() or not model.fallbacks.keys().isdisjoint(loop.checks):
        return None
    attempts = observed.codes(column).astype(np.int64)
    outcomes = observed.codes("outcome")
    kept = observed.natural & (attempts != EMPTY) & (outcomes != EMPTY)
    fair = observed.is_fair(column, "outcome")
    if not fair or not kept.any() or len(model.loops_around[column.rpartition(".")[0]]) > 1:
        return None
    solved = outcomes[kept] == observed.runs.columns["outcome"].index("correct")
    # A run that never reached the loop ends alike under any limit, as one does that left it at once.
    fails = np.maximum(attempts[kept], 1) - solved
    return Tasks.of(solved.astype(int), fails, observed.runs.counts[kept], stopped=True)
