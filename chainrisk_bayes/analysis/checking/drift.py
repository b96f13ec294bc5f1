"""Each top event and parameter by window or version, from one compiled likelihood, and the steps between them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.checking.panel import need_runs
from chainrisk_bayes.analysis.checking.steps import MOST_STEPS, Step, StepSearch
from chainrisk_bayes.analysis.checking.windows import MOST_WINDOWS, Windows, cut_up, some_of
from chainrisk_bayes.arguments import checked_draws, checked_seed, whole_number
from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import ChainRiskError, LedgerError, listed
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.inference.fitting import fit_likelihood
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.ledger.evidence import Runs
from chainrisk_bayes.ledger.reading import LedgerSource, read_ledger
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import methods, texts
from chainrisk_bayes.study.answer import Answer, under_alarms
from chainrisk_bayes.study.checks.misfits import quick_alarms
from chainrisk_bayes.study.checks.observed import Observed
from chainrisk_bayes.study.estimates import estimates
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import CONFIDENCE

FEWEST_RUNS = 20
_ALARMS, _UNLIKELY = 3, 0.3
TOO_FEW = "too few to judge"
_FIGURES = ["runs", "mean", "sd", "low", "high"]
_CHANGES = ["parameter", "since", "earliest", "latest", "probability", "share", "verdict"]
_SIDES = [f"{side}{end}" for side in ("before", "after") for end in ("", "_low", "_high")]


def _unit_counts(likelihood: Likelihood, groups: np.ndarray) -> Any:
    from scipy.sparse import csr_array

    weights = np.where(likelihood.cases < 0, likelihood.counts, 0).astype(float)
    tied = np.flatnonzero(likelihood.cases >= 0)
    weights[tied[np.unique(likelihood.cases[tied], return_index=True)[1]]] = 1
    return csr_array((weights, (groups, likelihood.unit_of)), (groups.max() + 1, len(likelihood.units.counts)))


def drift(
    model: Model, source: LedgerSource, by: str, windows: int | str | None, draws: int, seed: int | None
) -> Answer:
    if not isinstance(by, str):
        raise ChainRiskError(f"by has to be the name of one column, not {by!r}.")
    if windows is not None and not isinstance(windows, str):
        windows = whole_number("windows", windows, 2, MOST_WINDOWS)
    draws = checked_draws(draws, len(model.parameters))
    seed = checked_seed(seed)
    ledger = read_ledger(source)
    need_runs(ledger)
    kept = [by, "time"] if by != "time" and "time" in ledger.names else [by]
    runs = ledger.evidence(model, by=kept)
    assert isinstance(runs, Runs)
    return _drift(model, cut_up(runs, by, windows), by, draws, seed)


def _drift(model: Model, cut: Windows, by: str, draws: int, seed: int) -> Answer:
    if not cut.runs.columns:
        raise LedgerError(f"{cut.runs.source} holds only durations, and drift looks at chances.")
    likelihood = Likelihood(model, [cut.runs])
    pooled = fit_likelihood(model, {}, likelihood, draws, seed, False)
    centre = np.where(np.ptp(pooled.table, axis=1) > 0, pooled.table.mean(axis=1), pooled.table[:, 0])
    with small_matrices():
        found, probability = StepSearch(likelihood, _unit_counts(likelihood, cut.block), centre).steps()
    sizes, by_window = np.bincount(cut.window, cut.runs.counts).astype(int), _unit_counts(likelihood, cut.window)
    fits = {
        at: fit_likelihood(
            model, {}, likelihood.within(by_window[[at]].toarray()[0], cut.window == at), draws, seed + at + 1, False
        )
        for at in np.flatnonzero(sizes >= FEWEST_RUNS).tolist()
    }
    tops, parameters = _by_window(model, cut, sizes, fits, pooled)
    changes = pd.DataFrame([_change(step, cut) for step in found], columns=[*_CHANGES, *_SIDES])
    details = {
        "Changes, the clearest first": changes[_CHANGES],
        "Their parameters before and after": changes[["parameter", "since", *_SIDES]],
        f"Parameters by {by}": parameters,
    }
    notes, alarms = [*cut.notes, *texts(cut.runs.notices)], list(likelihood.notices)
    doubts = [
        (cut.labels[at], alarm)
        for at, fit in fits.items()
        for alarm in fit.notices
        if alarm.severity == "alarm" and alarm not in alarms
    ]
    alarms += [alarm.under(label) for label, alarm in doubts[-_ALARMS:]]
    if fits:  # Pooled windows would seem dependent merely because they differ, so the last one alone is checked.
        last = max(fits)
        seen = Observed(model, [replace(some_of(cut.runs, cut.window == last), strata={})])
        alarms += [alarm.under(cut.labels[last]) for alarm in quick_alarms(seen, fits[last].table)]
    if timed := [name for name, top in model.top_events.items() if top.timed]:
        notes.append(f"{listed(timed)} comes from simulation, and is left out.")
    if len(found) == MOST_STEPS:
        notes.append(f"The search stops at {MOST_STEPS} changes, and there may be more.")
    notes.append(
        "Each window is fitted on its own from the model's priors; firm ones damp its swings. A change is a step in "
        "one chance or share, with the others held at their pooled means. Beforehand it is as likely as none. "
        "earliest and latest bound its place with 90% probability, and share is the probability that this parameter "
        "is behind it. A slow trend shows as one or more steps."
    )
    figures = {"probability": probability, "changes": len(found)}
    positions = np.cumsum([0, *np.bincount(cut.block, cut.runs.counts)])
    answer = Answer(
        "drift",
        f"Top events by {by}, with their 90% credible intervals",
        tops,
        _advice(found, probability, cut, tops),
        figures,
        details,
        methods(notes),
        {
            "parameters": parameters,
            "changes": changes,
            "timed": cut.timed,
            "places": [float(np.interp(positions[s.at], np.cumsum([0, *sizes]), range(len(sizes) + 1))) for s in found],
            "targets": {name: top.target for name, top in model.top_events.items()},
        },
    )
    return under_alarms(answer, alarms)


def _by_window(
    model: Model, cut: Windows, sizes: np.ndarray, fits: Mapping[int, Posterior], pooled: Posterior
) -> tuple[pd.DataFrame, pd.DataFrame]:
    exact, tops, parameters = compiled(model), {}, {}
    names = [name for name in model.parameters if name in pooled.informed]
    for at, label in enumerate(cut.labels):
        fit, row = fits.get(at), {"runs": sizes[at], "verdict": TOO_FEW}
        study = Study(model, fit) if fit else None
        for name in exact.events:
            tops[name, label] = row
            if study:
                chances = study.chances.tops[name]
                verdict = study.verdict(name, chances, model.top_events[name].target)
                tops[name, label] = row | estimates({name: chances}).iloc[0].to_dict() | {"verdict": verdict}
        shown = estimates({n: fit.table[model.index[n]] for n in names if n in fit.informed} if fit else {})
        learnt = shown.to_dict("index")
        for name in names:
            parameters[name, label] = row | (learnt[name] | {"verdict": None} if name in learnt else {})

    def frame(rows: Mapping[tuple[str, str], dict], level: str, order: Sequence[str]) -> pd.DataFrame:
        index = pd.MultiIndex.from_product([order, cut.labels], names=[level, "window"])
        table = pd.DataFrame([rows[key] for key in index], index, [*_FIGURES, "verdict"])
        return table.astype(dict.fromkeys(_FIGURES[1:], float))

    return frame(tops, "top_event", list(exact.events)), frame(parameters, "parameter", names)


def _change(step: Step, cut: Windows) -> tuple:
    earliest, latest = np.searchsorted(step.places.cumsum(), (0.05, 0.95))
    places = (cut.starts[at] for at in (step.at, min(earliest, step.at), max(latest, step.at)))
    word = "changed" if step.probability >= CONFIDENCE else "undecided"
    return step.parameter, *places, step.probability, step.shares[step.parameter], word, *step.before, *step.after


def _advice(found: Sequence[Step], probability: float | None, cut: Windows, tops: pd.DataFrame) -> str:
    last = tops.index[tops["verdict"] == "missed"]
    missed = [name for name, label in last if label == cut.labels[-1]]
    warning = f" In the last window, the target of {listed(missed)} is missed." if missed else ""
    if probability is None:
        return "No chance of the model is observed on both sides of any point, so a change cannot be judged." + warning
    if not found:
        then = "These runs can be pooled." if probability < _UNLIKELY else "The runs cannot rule out a small one."
        return f"No change shows: the probability of one is {probability:.2f}. {then}{warning}"
    said = []
    for step in sorted(found[:3], key=lambda step: step.at):
        said.append(
            f"{step.parameter} {'rose' if step.after > step.before else 'fell'} from {step.before[0]:.3g} to "
            f"{step.after[0]:.3g} at {cut.starts[step.at]} (probability {min(step.probability, 0.99):.2f})."
        )
        if others := [name for name in step.shares if name != step.parameter]:
            said.append(f"That could also be, or be joined by, a change in {listed(others, 4)}.")
    if clear := [step.at for step in found if step.probability >= CONFIDENCE]:
        said.append(f"Decide on a fit to the runs from {cut.starts[max(clear)]} on, and find out what changed there.")
    else:
        said.append("That may still be chance. Collect more runs, and do not pool across that point meanwhile.")
    return " ".join(said) + warning
