"""The expected loss of a run, and of a workload."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from chainrisk_bayes.model.description import Model, Workload
from chainrisk_bayes.study.base import BaseStudy
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.study import Study


def expected_loss(
    model: Model, outcomes: Mapping[str, np.ndarray], tops: Mapping[str, np.ndarray]
) -> np.ndarray | None:
    """Return draws of the loss per run, or None if the model states none. Losses of events that coincide add up."""
    terms = [loss * outcomes[name] for name, loss in model.losses.items()]
    terms += [top.loss * tops[name] for name, top in model.top_events.items() if top.loss is not None and name in tops]
    return np.sum(terms, axis=0) if terms else None


def loss_per_run(study: Study) -> np.ndarray | None:
    return expected_loss(study.model, study.outcomes, {name: top.draws for name, top in study.tops.items()})


def loss_table(loss: np.ndarray, workload: Workload | None) -> pd.DataFrame:
    runs_in = {"run": 1.0}
    if workload:
        runs_in["day"] = workload.runs_per_day
        if workload.horizon_days:
            runs_in[f"{workload.horizon_days:g}-day horizon"] = workload.runs_per_day * workload.horizon_days
    return pd.DataFrame([interval(loss * runs) for runs in runs_in.values()], pd.Index(list(runs_in), name="per"))


def stated_losses(study: BaseStudy) -> pd.DataFrame | None:
    """Return the expected loss under the model's own workload, if it states any loss."""
    if not isinstance(study, Study):
        return None
    loss = loss_per_run(study)
    return None if loss is None else loss_table(loss, study.model.workload)
