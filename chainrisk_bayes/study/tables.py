"""A study's figures as the tables that users get, and as plain JSON."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from chainrisk_bayes.errors import ChainRiskError, listed, suggest
from chainrisk_bayes.garbage import collector_paused
from chainrisk_bayes.notices import Notice, notice, texts
from chainrisk_bayes.plain_json import JsonObject, json_object
from chainrisk_bayes.study.attribution import doubts_on_blame
from chainrisk_bayes.study.base import BaseStudy, TopEstimate
from chainrisk_bayes.study.checks.frequencies import Frequency
from chainrisk_bayes.study.earlier import counting
from chainrisk_bayes.study.estimates import FIGURES, estimates
from chainrisk_bayes.study.losses import stated_losses
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.version import __version__

_OBSERVED = {"observed": "mean", "observed_low": "low", "observed_high": "high"}
_GROUPINGS = {"event": "initiator", "component": "component"}  # With the name of the index.
_APPROXIMATIONS = ("approximation_too_rough", "approximation", "numerical_error")


def approximations(notices: Iterable[Notice]) -> list[Notice]:
    return [found for found in notices if found.code in _APPROXIMATIONS]


def marked(table: pd.DataFrame, alarms: Sequence[Notice]) -> pd.DataFrame:
    """Return a table that shows, wherever it is pasted, that its figures are in doubt."""
    return table.assign(warning="in doubt: the model's figures; see the result's warnings") if alarms else table


def resting_on_model(study: BaseStudy, tops: Iterable[str]) -> list[Notice]:
    """Return a warning for an analysis of the model, if the headline of any of these top events is the ledger's."""
    counted = [top for top in tops if study.standing_count(top)]
    if not counted:
        return []
    text = f"These figures rest on the model. The result's headline for {listed(counted)} is the ledger's own count."
    return [notice("rests_on_model", text, counted)]


def waivers(study: BaseStudy) -> list[Notice]:
    """Return the waived alarms that would bear on any top event."""
    return [found for top in study.top_names for found in study.waived_on(top)]


def summary(study: BaseStudy) -> pd.DataFrame:
    tops = study.tops.values()
    table = pd.DataFrame([top.figures for top in tops], pd.Index(study.top_names, name="top_event"), list(FIGURES))
    table["target"] = np.array([top.target for top in tops], float)
    table["verdict"] = pd.Series([top.verdict for top in tops], table.index, object)
    table["probability_met"] = np.array([top.probability_met for top in tops], float)
    table["definition"] = [top.definition for top in tops]
    table["basis"] = [top.basis for top in tops]
    table["reason"] = [top.reason for top in tops]
    for column, figure in _OBSERVED.items():
        table[column] = [top.own_count.standing.figures[figure] if top.own_count else math.nan for top in tops]
    errors = pd.DataFrame([top.errors for top in tops], table.index)
    return marked(table.join(errors), study.alarms)


def _count_columns(count: Frequency) -> dict[str, float]:
    return {"runs": count.runs, **{column: count.figures[figure] for column, figure in _OBSERVED.items()}}


def observed(study: BaseStudy) -> pd.DataFrame:
    """Return the summary's count of each top event that has one, with the runs that it is of."""
    counts = {name: top.own_count.standing for name, top in study.tops.items() if top.own_count}
    rows = [{"source": count.source or "all", **_count_columns(count)} for count in counts.values()]
    return pd.DataFrame(rows, pd.Index(list(counts), name="top_event"))


def by_source(study: BaseStudy, top: str) -> pd.DataFrame:
    """Return the ledger's own count for each of the sources that differ. One `stands` if the headline rests on it."""
    judged = study.tops[top]
    counts = judged.own_count.by_source if judged.own_count else ()
    rows = [{**_count_columns(count), "stands": count == judged.counted} for count in counts]
    return pd.DataFrame(rows, pd.Index([count.source for count in counts], name="source"))


def sources(study: BaseStudy) -> pd.DataFrame:
    """Return the counts by source of all top events. It is empty unless sources differ."""
    parts = {top: _each_once(table) for top in study.top_names if len(table := by_source(study, top))}
    return pd.concat(parts, names=["top_event"]) if parts else pd.DataFrame()


def _each_once(table: pd.DataFrame) -> pd.DataFrame:
    """The same runs can be a version, a ledger and a span of time. They get one row, with all their names."""
    figures = ["runs", *_OBSERVED]
    alike = table.reset_index().groupby([table[column].round(12).to_numpy() for column in figures], sort=False)
    merged = alike.agg({"source": "; ".join, **dict.fromkeys(figures, "first"), "stands": "any"})
    return merged.set_index("source")


def _outcome_estimates(study: BaseStudy) -> pd.DataFrame:
    """A simulated outcome has its error too, and bounds for its interval if it is too rare to show one."""
    if not (isinstance(study, Study) and study.simulated_outcomes):
        return estimates(study.outcomes, "outcome")
    rows = {
        name: {
            **TopEstimate(found.draws, name, reach=found.reach).figures,
            "monte_carlo_error": found.monte_carlo_error,
        }
        for name, found in study.simulated_outcomes.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("outcome")


def outcomes(study: BaseStudy) -> pd.DataFrame:
    table = marked(_outcome_estimates(study), study.alarms)
    table.attrs["notes"] = tuple(texts(resting_on_model(study, study.top_names)))
    return table


def parameters(study: BaseStudy) -> pd.DataFrame:
    """Return each parameter's estimate beside where it comes from, its evidence, and the work that it holds for."""
    names = list(study.parameters)
    posterior = study.posterior
    confounded = {name for group in posterior.confounded for name in group}

    def trials(name: str) -> float:
        return posterior.trials.get(name, math.nan if name in posterior.informed else 0.0)

    def remarks(name: str) -> str:
        words = [study.parameters[name].note, study.scopes.get(name)]
        if name in confounded:
            words.append("not told apart from others")
        if name in posterior.refuted:
            words.append("refuted by the ledger")
        if name in posterior.unsettled:
            words.append("the sampler did not converge")
        return "; ".join(filter(None, words))

    return estimates(dict(zip(names, study.table, strict=True)), "parameter").assign(
        source=[study.source(name) for name in names],
        trials=[trials(name) for name in names],
        prior=[study.prior_in_words(name) for name in names],
        prior_source=[study.parameters[name].source for name in names],
        note=[remarks(name) for name in names],
    )


def parts_by(study: BaseStudy, top: str, by: str) -> dict[str, np.ndarray]:
    """Return the draws of each row of contributions. A component's are added up, so that it has its own interval."""
    if by not in _GROUPINGS:
        raise ChainRiskError(f"Contributions are not given by {by!r}. {suggest(by, _GROUPINGS)}")
    groups = {} if by == "event" else study.components()
    return study.contributions(top).summed_by(groups)


def contributions(study: BaseStudy, top: str, by: str = "event") -> pd.DataFrame:
    table = estimates(parts_by(study, top, by), _GROUPINGS[by])
    causes = study.contributions(top)
    table["share"] = table["mean"] / (table["mean"].sum() or np.nan)
    table = marked(table.sort_values("mean", ascending=False, kind="stable"), study.alarms)
    if not study.alarms and texts(causes.notices, "alarm"):
        table["warning"] = "in doubt: the sampler did not converge for these parts"
    table.attrs["notes"] = tuple(
        texts([*resting_on_model(study, [top]), *causes.notices, *doubts_on_blame(study.notices)])
    )
    return table


def diagnostics(study: BaseStudy) -> pd.DataFrame:
    posterior = study.posterior
    table = pd.DataFrame({"r_hat": posterior.r_hat, "effective_draws": posterior.effective_draws}, dtype=float)
    table["settled"] = [name not in posterior.unsettled for name in table.index]
    return table.rename_axis("name")


@collector_paused()
def to_dict(study: BaseStudy) -> JsonObject:
    entries = {
        "name": study.name,
        "top_events": _top_events(study),
        "outcomes": _outcome_estimates(study).to_dict("index"),
        "parameters": parameters(study).to_dict("index"),
        "task_variation": vars(study.variation),
        "notices": [vars(found) for found in study.notices],
        "warnings": texts(study.notices, "alarm", "warning"),
        "approximations": texts(approximations(study.notices)),
        "method": _method(study),
    }
    losses = stated_losses(study)
    if losses is not None:
        entries["expected_loss"] = losses.to_dict("index")
    return json_object(entries)


def _top_events(study: BaseStudy) -> dict[str, dict[str, object]]:
    tops = summary(study).drop(columns="warning", errors="ignore").to_dict("index")
    for top, judged in study.tops.items():
        tops[top]["model"] = judged.model_figures
        tops[top]["observed_by_source"] = by_source(study, top).to_dict("index")
    for top in filter(study.has_causes, study.top_names):
        parts = contributions(study, top)
        tops[top]["contributions"] = parts["mean"].to_dict()
        tops[top]["contribution_intervals"] = parts[["low", "high"]].to_dict("index")
        tops[top]["contribution_notices"] = [vars(found) for found in study.contributions(top).notices]
    return tops


def _method(study: BaseStudy) -> dict[str, object]:
    history = study.history
    return {
        "version": __version__,
        "draws": study.draws,
        "seed": study.seed,
        "sampled": study.posterior.sampled,
        "sampler": study.posterior.sampler,
        "diagnostics": diagnostics(study).to_dict("index"),
        "ledgers": [{"source": ledger.source, "digest": ledger.digest} for ledger in study.evidence],
        "earlier_ledgers": [
            {"source": each.name, "digest": each.digest, "update": each.update, "weight": history.weights[each.update]}
            for each in counting(history)
        ],
        "changed": [{"update": update, "names": names} for update, names in history.changes.items()],
    }
