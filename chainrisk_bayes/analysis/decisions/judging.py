"""What the decision analyses share in judging a design: its target, its row of figures, and its doubts."""

from collections.abc import Collection

import numpy as np

from chainrisk_bayes.analysis.decisions import options
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import chance_met


def exact_top(study: Study, top: str, job: str) -> str:
    if study.model.top_events[top].timed:
        raise ChainRiskError(
            f"{top} rests on a deadline or budget, so only simulation gives it, and {job} needs exact chances. "
            "Ask about another top event, or analyse each variant of the model in turn."
        )
    return top


def target_of(study: Study, top: str, given: float | str | None) -> float | None:
    return study.model.top_events[top].target if given is None else options.chance_or_tier(given)


def why_undecided(study: Study, top: str, replaced: Collection[str] = ()) -> str:
    """Say why no verdict on a top event can stand, if so. The `replaced` parameters no longer count."""
    alarms = study.alarms_on(top, replaced)
    return f"No verdict on {top} can stand. {alarms[0].text}" if alarms else ""


def judged(
    study: Study, top: str, draws: np.ndarray, target: float | None, replaced: Collection[str] = ()
) -> dict[str, object]:
    """Return a table's row for these draws of a top event."""
    row: dict[str, object] = dict(interval(draws))
    if target is not None:
        row["probability_met"] = chance_met(draws, target)
        row["verdict"] = study.verdict(top, draws, target, replaced)
    return row


def approximation_notes(study: Study, top: str) -> list[str]:
    error = study.chances.errors.get(top)
    if not error:
        return []
    return [f"{study.chances.summation.method}. Relative error at most {error:.1g} as the model stands."]
