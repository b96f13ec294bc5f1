"""What simulated runs are made under: a study's draws, or a model's priors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.tallied import main_first_causes, tallied
from chainrisk_bayes.arguments import checked_seed
from chainrisk_bayes.inference.priors import prior_means
from chainrisk_bayes.ledger.counted import Ending, of_runs
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.simulation.latencies import draw_latencies, written_latencies
from chainrisk_bayes.simulation.options import At, NamedShares, checked_at, fault_shares
from chainrisk_bayes.simulation.runs import simulate
from chainrisk_bayes.simulation.tally import Tally, tally
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.base import kept_with_study
from chainrisk_bayes.study.fitting import prior_table
from chainrisk_bayes.study.simulated import FIRST_RUNS
from chainrisk_bayes.study.study import Study


@dataclass(frozen=True, eq=False)
class _Draws:
    model: Model
    table: np.ndarray
    latencies: np.ndarray


def _draws(subject: Study | Model, at: At, seed: int) -> _Draws:
    if isinstance(subject, Study):
        return _Draws(subject.model, subject.table, subject.latencies.draws)
    if isinstance(at, Mapping) or at == "means":
        return _Draws(subject, prior_means(subject.parameters)[:, None], written_latencies(subject))
    table = prior_table(subject, seed)
    return _Draws(subject, table, draw_latencies(subject, table.shape[1], seed))


def simulated_ledger(
    subject: Study | Model,
    runs: int,
    seed: int | None,
    at: At,
    inject: NamedShares,
    repeats: int,
    columns: str | Iterable[str] | None,
    hide: NamedShares,
) -> pd.DataFrame:
    seed = checked_seed(seed)
    at = checked_at(at)
    draws = _draws(subject, at, seed)
    return simulate(
        draws.model,
        draws.table,
        runs,
        seed,
        at=at,
        inject=inject,
        repeats=repeats,
        columns=columns,
        hide=hide,
        latencies=draws.latencies,
    )


def simulated_tally(subject: Study | Model, runs: int, seed: int | None, at: At, inject: NamedShares) -> Answer:
    seed = checked_seed(seed)
    at = checked_at(at)
    draws = _draws(subject, at, seed)
    faults = fault_shares(draws.model, inject)
    counted = tally(draws.model, draws.table, runs, seed, at=at, inject=faults, latencies=draws.latencies)
    return tallied(draws.model, counted, has_injections=bool(faults))


@kept_with_study
def own_tally(study: Study) -> Tally:
    """Return the runs whose first causes stand in for the contributions of a model past the exact engine's limit."""
    return tally(study.model, study.table, FIRST_RUNS, study.seed, latencies=study.latencies.draws)


def first_causes(study: Study) -> dict[str, pd.DataFrame]:
    """Return the main ones of each top event past the limit that is a way to fail. Other events have none."""
    events = {top: of_runs(study.model, study.model.top_events[top].when) for top in study.past_limit_tops}
    return {
        top: main_first_causes(own_tally(study), event.outcomes)
        for top, event in events.items()
        if isinstance(event, Ending) and "correct" not in event.outcomes
    }
