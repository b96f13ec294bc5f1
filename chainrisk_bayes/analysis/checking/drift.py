"""Each top event and parameter by window or version, and the change points."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.checking.change_points import MOST_CHANGE_POINTS, ChangePoint, ChangePointSearch
from chainrisk_bayes.analysis.checking.panel import need_runs
from chainrisk_bayes.analysis.checking.windows import MOST_WINDOWS, Windows, cut_into_windows
from chainrisk_bayes.arguments import checked_draws, checked_seed, whole_number
from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import ChainRiskError, LedgerError, ModelError, listed
from chainrisk_bayes.exact.circuits import compiled, needed_for
from chainrisk_bayes.inference.fitting import fit_likelihood
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.moves import with_shown_rows
from chainrisk_bayes.inference.priors import typical_values
from chainrisk_bayes.inference.selected import run_ledgers
from chainrisk_bayes.inference.variation import Choice, choose_variation
from chainrisk_bayes.inference.workload import with_workload
from chainrisk_bayes.ledger.evidence import Runs
from chainrisk_bayes.ledger.reading import LedgerSource, read_ledger
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.edits import with_variation
from chainrisk_bayes.model.variation import KEY, SPREAD
from chainrisk_bayes.notices import Notice, gravest_first, labelled, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.estimates import HIGH, LOW, estimates
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import CONFIDENCE
from chainrisk_bayes.wording import belief, joined

type _Studies = Mapping[int, Study]  # By window, for those with enough runs.
type _Estimates = Mapping[str, Mapping[str, object]]  # A window's rows, by top event or parameter.

FEWEST_RUNS = 20
_LATEST_ALARMS = 3  # Of each code.
_OF_CHECKS = ("not_checked", "model_refuted", "top_event_contradicted")  # Told even where they are waived.
_UNLIKELY = 0.3
_ESTIMATE_COLUMNS = ["mean", "sd", "low", "high"]
_CHANGE_COLUMNS = ["parameter", "since", "earliest", "latest", "probability", "share", "verdict"]
_LEVEL_COLUMNS = ["before", "before_low", "before_high", "after", "after_low", "after_high"]
_METHOD = (
    "Each window is fitted on its own from the model's priors; informative ones damp its swings. At a change point, "
    "one chance or share, or a spread, changes, with the others held at their pooled means. "
    "The prior gives a change point a probability of 0.5. The change in log odds has median size ln 2. earliest and "
    "latest bound its place with 90% probability, and share is the probability that this parameter is behind it. A "
    "slow trend shows as one or more change points."
)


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
    strata = [by, "time"] if by != "time" and "time" in ledger.names else [by]
    runs = ledger.evidence(model, by=strata)
    assert isinstance(runs, Runs)
    return _drift(model, cut_into_windows(runs, by, windows), by, draws, seed)


def _drift(written: Model, windows: Windows, by: str, draws: int, seed: int) -> Answer:
    if not windows.runs.columns:
        raise LedgerError(f"{windows.runs.source} holds only durations, and drift looks at chances.")
    written = with_shown_rows(written, [windows.runs])
    with needed_for("Drift"):
        tops_shown = list(compiled(written).events)
    likelihoods = _Likelihoods(with_workload(written, [windows.runs]), windows.runs)
    likelihood = likelihoods.under(choose_variation(likelihoods.model, [windows.runs]))
    model = likelihood.model
    pooled = fit_likelihood(model, {}, likelihood, draws, seed, progress=False)
    with small_matrices():
        search = ChangePointSearch(likelihood, likelihood.unit_counts(windows.block), typical_values(pooled.table))
        change_points, probability = search.run()
    studies = _window_studies(written, likelihoods, windows, draws, seed)

    top_rows = {window: _top_estimates(study) for window, study in studies.items()}
    tops = _table_by_window(windows, "top_event", tops_shown, top_rows)
    informed = [name for name in model.parameters if name in pooled.informed]
    if SPREAD not in informed and any(SPREAD in study.posterior.informed for study in studies.values()):
        informed.append(SPREAD)
    parameter_rows = {window: _parameter_estimates(study) for window, study in studies.items()}
    parameters = _table_by_window(windows, "parameter", informed, parameter_rows)
    change_rows = [_change_row(change, windows) for change in change_points]
    changes = pd.DataFrame(change_rows, columns=[*_CHANGE_COLUMNS, *_LEVEL_COLUMNS])

    notices = [
        *likelihood.notices,
        *_window_notices(windows, studies, likelihood.notices),
        *windows.notices,
        *windows.runs.notices,
        *_omissions(model, change_points),
        notice("method", _METHOD),
    ]
    starts = windows.starts if windows.by_time else [f"{by} {start}" for start in windows.starts]
    return Answer(
        "drift",
        f"Top events by {by}, with their 90% credible intervals",
        tops,
        _conclusion(change_points, probability, starts, _missed_at_last(tops, windows)),
        figures={"probability": probability, "changes": len(change_points)},
        details={
            "Changes, the clearest first": changes[_CHANGE_COLUMNS],
            "Their parameters before and after": changes[["parameter", "since", *_LEVEL_COLUMNS]],
            f"Parameters by {by}": parameters,
        },
        notices=gravest_first(notices),
        data={
            "parameters": parameters,
            "changes": changes,
            "timed": windows.by_time,
            "places": [windows.position_of(change.block) for change in change_points],
            "targets": {name: top.target for name, top in model.top_events.items()},
        },
    )


class _Likelihoods:
    """The likelihood of all the runs, compiled once for each way in which `task_variation: auto` is settled."""

    def __init__(self, model: Model, runs: Runs) -> None:
        self.model = model
        self._ledgers = run_ledgers(model, [runs])
        self._compiled: dict[tuple[str, ...], Likelihood] = {}

    def under(self, choice: Choice) -> Likelihood:
        varied = (*choice.model.varied, *choice.model.varied_panels)
        if varied not in self._compiled:
            model = with_variation(self.model, choice.model.document.get(KEY, "auto"))
            self._compiled[varied] = Likelihood(model, self._ledgers)
        return self._compiled[varied]


def _window_studies(written: Model, likelihoods: _Likelihoods, windows: Windows, draws: int, seed: int) -> _Studies:
    """Each window's own runs say whether tasks differ, and check it. Pooled, runs that differ would seem dependent."""
    studies = {}
    for window in np.flatnonzero(windows.sizes >= FEWEST_RUNS).tolist():
        runs = windows.runs_of(window)
        try:
            own = with_workload(written, [runs])
        except ModelError:  # None of its rows has the covariates.
            own = likelihoods.model
        choice = choose_variation(own, [runs])
        likelihood = likelihoods.under(choice)
        unit_counts = likelihood.unit_counts(windows.window)[[window]].toarray()[0]
        part = likelihood.within(unit_counts, windows.window == window)
        posterior = fit_likelihood(likelihood.model, {}, part, draws, seed + window + 1, progress=False)
        posterior = replace(posterior, notices=[*posterior.notices, *choice.notices], paired=choice.paired)
        studies[window] = Study(choice.model, posterior, [runs])
    return studies


# Tables


def _top_estimates(study: Study) -> _Estimates:
    """No timed top events: `study.tops` would simulate those in every window."""
    tops = {name: study.judged(name) for name, top in study.model.top_events.items() if not top.timed}
    return {name: {**top.figures, "verdict": top.verdict, "basis": top.basis} for name, top in tops.items()}


def _parameter_estimates(study: Study) -> _Estimates:
    draws = {name: study.table[study.model.index[name]] for name in study.posterior.informed}
    rows = {name: row | {"verdict": None} for name, row in estimates(draws).to_dict("index").items()}
    paired_errors = set(study.posterior.paired) - study.model.panels.keys()
    if paired_errors and not study.model.varied:
        rows[SPREAD] = {"verdict": "tasks alike"}
    return rows


def _table_by_window(
    windows: Windows, heading: str, names: Sequence[str], estimated: Mapping[int, _Estimates]
) -> pd.DataFrame:
    sizes = windows.sizes
    rows = []
    for name in names:
        for window, runs in enumerate(sizes):
            row = estimated.get(window, {}).get(name, {"verdict": "too few to judge"})
            rows.append({"runs": runs, **row})
    index = pd.MultiIndex.from_product([names, windows.labels], names=[heading, "window"])
    basis = ["basis"] if heading == "top_event" else []
    table = pd.DataFrame(rows, index, ["runs", *_ESTIMATE_COLUMNS, "verdict", *basis])
    return table.astype(dict.fromkeys(_ESTIMATE_COLUMNS, float))


def _change_row(change: ChangePoint, windows: Windows) -> dict[str, object]:
    earliest, latest = np.searchsorted(change.locations.cumsum(), (LOW, HIGH))
    return {
        "parameter": change.parameter,
        "since": windows.starts[change.block],
        "earliest": windows.starts[min(earliest, change.block)],
        "latest": windows.starts[max(latest, change.block)],
        "probability": change.probability,
        "share": change.shares[change.parameter],
        "verdict": "changed" if change.probability >= CONFIDENCE else "undecided",
        **dict(zip(_LEVEL_COLUMNS, (*change.before, *change.after), strict=True)),
    }


# Notices and advice


def _window_notices(windows: Windows, studies: _Studies, of_ledger: Sequence[Notice]) -> list[Notice]:
    """Return the latest windows' own alarms of each code, and any word that a check could not be made."""
    by_code: dict[str, list[Notice]] = {}
    for window, study in studies.items():
        for own in dict.fromkeys([*study.alarms, *(own for own in study.notices_of_fit if own.code in _OF_CHECKS)]):
            if own not in of_ledger:
                by_code.setdefault(own.code, []).append(labelled(windows.labels[window], own))
    return [own for of_code in by_code.values() for own in of_code[-_LATEST_ALARMS:]]


def _omissions(model: Model, change_points: Sequence[ChangePoint]) -> list[Notice]:
    notices = []
    if timed := [name for name, top in model.top_events.items() if top.timed]:
        notices.append(notice("left_out", f"{listed(timed)} comes from simulation, and is left out.", timed))
    if len(change_points) == MOST_CHANGE_POINTS:
        notices.append(notice("left_out", f"The search stops at {MOST_CHANGE_POINTS} changes, and there may be more."))
    return notices


def _conclusion(
    change_points: Sequence[ChangePoint], probability: float | None, starts: Sequence[str], missed: str
) -> Conclusion:
    if probability is None:
        doubt = "No chance of the model is observed on both sides of any point."
        return Conclusion("These runs cannot show whether anything changed.", missed, doubt)
    if not change_points:
        figure = joined(f"The probability of one is {belief(probability)}.", missed)
        if probability < _UNLIKELY:
            return Conclusion("No change shows, so these runs can be pooled.", figure)
        return Conclusion("No change shows.", figure, "The runs cannot rule out a small one.")
    clearest = sorted(change_points[:3], key=lambda change: change.block)
    figure = joined(*(_change_in_words(change, starts) for change in clearest), missed)
    rivals = joined(*map(_rivals_in_words, clearest))
    clear = [change for change in change_points if change.probability >= CONFIDENCE]
    if not clear:
        first = change_points[0]
        return Conclusion(
            f"{first.parameter} may have changed at {starts[first.block]}.",
            figure,
            joined("That may still be chance.", rivals),
            "Collect more runs, and do not pool across that point meanwhile.",
        )
    since = starts[max(change.block for change in clear)]
    when = "at" if len({change.block for change in clear}) == 1 else "more than once, last at"
    return Conclusion(
        f"The system changed {when} {since}.",
        figure,
        rivals,
        f"Decide on a fit to the runs from {since} on, and find out what changed there.",
    )


def _change_in_words(change: ChangePoint, starts: Sequence[str]) -> str:
    direction = "rose" if change.after.mean > change.before.mean else "fell"
    return (
        f"{change.parameter} {direction} from {change.before.mean:.3g} to {change.after.mean:.3g} at "
        f"{starts[change.block]} (probability {belief(change.probability)})."
    )


def _rivals_in_words(change: ChangePoint) -> str:
    others = [name for name in change.shares if name != change.parameter]
    if not others:
        return ""
    return f"The change in {change.parameter} could also be, or be joined by, one in {listed(others, 4)}."


def _missed_at_last(tops: pd.DataFrame, windows: Windows) -> str:
    missed = [top for top, label in tops.index[tops["verdict"] == "missed"] if label == windows.labels[-1]]
    return f"In the last window, the target of {listed(missed)} is missed." if missed else ""
