"""The expected loss of a run, and of a workload."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chainrisk_bayes.model.description import Model, Workload
from chainrisk_bayes.study.base import BaseStudy
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.study import Study


@dataclass(frozen=True, eq=False)
class Loss:
    """Draws of the loss per run. Its simulated parts give it an error, and a `reach` as in `TopChance`."""

    draws: np.ndarray
    monte_carlo_error: float = 0.0
    reach: float = 0.0

    def figures(self, runs: float = 1.0) -> dict[str, float]:
        """Return the mean and the interval of the loss of so many runs."""
        figures = interval(self.draws)
        if self.monte_carlo_error:
            figures["low"] = max(figures["low"] - self.reach, 0.0)
            figures["high"] += self.reach
            figures["monte_carlo_error"] = self.monte_carlo_error
        return {name: figure * runs for name, figure in figures.items()}


def expected_loss(
    model: Model, study: Study, outcomes: Mapping[str, np.ndarray], tops: Mapping[str, np.ndarray]
) -> Loss | None:
    """Return the loss that a model states, if any, on draws from a study. Losses of events that coincide add up."""
    terms = [(loss, outcomes[name], study.simulated_outcomes.get(name)) for name, loss in model.losses.items()]
    for name, top in model.top_events.items():
        if top.loss is not None:
            terms.append((top.loss, tops[name], study.simulated.get(name)))
    if not terms:
        return None
    return Loss(
        np.sum([loss * draws for loss, draws, _ in terms], axis=0),
        sum(loss * simulated.monte_carlo_error for loss, _, simulated in terms if simulated),
        sum(loss * simulated.reach for loss, _, simulated in terms if simulated),
    )


def loss_per_run(study: Study) -> Loss | None:
    return expected_loss(study.model, study, study.outcomes, {name: top.draws for name, top in study.tops.items()})


def loss_table(loss: Loss, workload: Workload | None) -> pd.DataFrame:
    runs_in = {"run": 1.0}
    if workload:
        runs_in["day"] = workload.runs_per_day
        if workload.horizon_days:
            runs_in[f"{workload.horizon_days:g}-day horizon"] = workload.runs_per_day * workload.horizon_days
    return pd.DataFrame(map(loss.figures, runs_in.values()), pd.Index(list(runs_in), name="per"))


def stated_losses(study: BaseStudy) -> pd.DataFrame | None:
    """Return the expected loss under the model's own workload, if it states any loss."""
    if not isinstance(study, Study):
        return None
    loss = loss_per_run(study)
    return None if loss is None else loss_table(loss, study.model.workload)
