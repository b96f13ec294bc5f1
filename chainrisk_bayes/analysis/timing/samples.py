"""The time, cost and counts of simulated runs, as samples."""

from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.model.description import Model
from chainrisk_bayes.simulation.batches import ROUNDING, Batch, Simulation
from chainrisk_bayes.simulation.clock import DURATION, MEASURES, NODE_SECONDS, SLOWEST
from chainrisk_bayes.study.study import Study

PERCENTILES = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99, "p99.9": 0.999}
_PILOT_CELLS = 2_000_000  # Runs times nodes.
_FEWEST_PILOT_RUNS = 200
_MOST_PILOT_RUNS = 20_000


class Sample:
    """One measure's value in each run."""

    def __init__(self, values: np.ndarray) -> None:
        self._sorted = np.sort(values)
        self._size = len(values)

    def _quantiles(self, levels: np.ndarray) -> np.ndarray:
        ranks = np.ceil(levels * self._size).astype(int)
        return self._sorted[np.clip(ranks - 1, 0, self._size - 1)]

    def percentiles(self) -> dict[str, float]:
        """Return the mean and each of the `PERCENTILES`."""
        levels = np.array(list(PERCENTILES.values()))
        return _labelled(self._sorted.mean(), self._quantiles(levels))

    def standard_errors(self) -> dict[str, float]:
        """Return those of `percentiles`. A percentile's comes from that of its rank, which is binomial."""
        levels = np.array(list(PERCENTILES.values()))
        level_errors = np.sqrt(levels * (1 - levels) / self._size)
        errors = (self._quantiles(levels + level_errors) - self._quantiles(levels - level_errors)) / 2
        return _labelled(self._sorted.std() / np.sqrt(self._size), errors)

    def exceedance(self) -> tuple[np.ndarray, np.ndarray]:
        """Return values, and the share of runs above each."""
        body = np.linspace(0, 0.9, 200)
        tail = 1 - np.geomspace(0.1, 10 / self._size, 300)
        values = np.unique(self._quantiles(np.concatenate([body, tail])))
        return values, 1 - np.searchsorted(self._sorted, values, side="right") / self._size


def _labelled(mean: float, percentiles: np.ndarray) -> dict[str, float]:
    return {"mean": float(mean), **dict(zip(PERCENTILES, percentiles.tolist(), strict=True))}


@dataclass(frozen=True, eq=False)
class MeasuredRuns:
    """`over_limit` has the share of runs that pass each limit, and `blamed` a node's number for each late run."""

    samples: dict[str, Sample]
    limits: dict[str, float]
    over_limit: dict[str, float]
    blamed: np.ndarray


def measure_runs(study: Study, runs: int) -> MeasuredRuns:
    """Simulate runs, and return a sample of each measure that the model gives a meaning to."""
    measured = _simulate(study, runs, _usual_seconds(study, runs))
    by_measure = dict(zip(MEASURES, measured, strict=False))
    limits = _limits(study.model)
    is_over = {name: by_measure[name] > limit * (1 + ROUNDING) for name, limit in limits.items()}
    is_late = is_over.get("duration", np.zeros(runs, bool))
    return MeasuredRuns(
        samples={name: Sample(by_measure[name]) for name in _measures(study.model)},
        limits=limits,
        over_limit={name: float(over.mean()) for name, over in is_over.items()},
        blamed=measured[SLOWEST, is_late].astype(int),
    )


def _measures(model: Model) -> list[str]:
    nodes = model.nodes.values()
    applies = {
        "duration": bool(model.durations),
        "cost": any(node.cost for node in nodes),
        "effects": any(node.is_effect for node in nodes) or "effects" in model.budgets,
    }
    return [name for name in MEASURES if applies.get(name, True)]


def _limits(model: Model) -> dict[str, float]:
    if model.deadline is None:
        return dict(model.budgets)
    return {"duration": model.deadline, **model.budgets}


def _simulate(study: Study, runs: int, usual_seconds: dict[str, float], nodes: tuple[str, ...] = ()) -> np.ndarray:
    """Return [measure, run] in the order of `clock`, with the seconds of the `nodes` in the last rows."""
    simulation = Simulation(study.model, study.table, runs, study.seed, latencies=study.latencies.draws)
    measured = np.empty((NODE_SECONDS + len(nodes), runs))

    def read(batch: Batch) -> None:
        by_measure = batch.measure(usual_seconds, nodes).transpose(1, 0, 2)
        measured[:, batch.rows] = by_measure[:, batch.used]

    for _ in simulation.each(read):
        pass
    return measured


def _usual_seconds(study: Study, runs: int) -> dict[str, float]:
    """Return each node's median seconds in the punctual runs of a short pilot. One that runs in none has no entry."""
    model = study.model
    if model.deadline is None:
        return {}
    nodes = tuple(name for name, node in model.nodes.items() if node.latency is not None)
    affordable = max(_PILOT_CELLS // len(nodes), _FEWEST_PILOT_RUNS)
    pilot = _simulate(study, min(runs, affordable, _MOST_PILOT_RUNS), {}, nodes)
    is_punctual = pilot[DURATION] <= model.deadline * (1 + ROUNDING)
    medians = {}
    for name, seconds in zip(nodes, pilot[NODE_SECONDS:, is_punctual], strict=True):
        if np.isfinite(seconds).any():
            medians[name] = float(np.nanmedian(seconds))
    return medians
