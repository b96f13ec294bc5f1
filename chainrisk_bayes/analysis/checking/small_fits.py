"""The small pipelines that stand for a ledger which comes with no model. They are fitted like any other."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, Runs
from chainrisk_bayes.model.description import OUTCOMES, Model
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.study.checks.tasks import Tasks
from chainrisk_bayes.study.fitting import fit_study
from chainrisk_bayes.study.study import Study

MOST_TASKS = 100_000
_DRAWS = 2000


def varied_stages(names: list[str], error: object = "unknown", **keys: Mapping[str, object]) -> Model:
    """Return stages with such errors. The variation is stated, since even a slight one tells over many tries."""
    nodes = {name: {"error": error} for name in names}
    edges = [list(pair) for pair in pairwise(names)]
    return read_model({"nodes": nodes, "edges": edges, "task_variation": {"affects": names}, **keys})


def fit_tasks(tasks: Tasks, source: str, seed: int) -> Study:
    """Fit one stage to the tasks. If they refute that, easy and hard tasks get an error each, should that mend it."""
    runs = _as_runs(tasks, source, seed)
    study = fit_study(varied_stages(["try"]), [runs], _DRAWS, seed, progress=False)
    if all(alarm.code != "model_refuted" for alarm in study.alarms):
        return study
    error = {"by": "kind", "values": {"easy": {"beta": [0.5, 2]}, "hard": {"beta": [2, 0.5]}}}
    model = varied_stages(["try"], error, conditions={"kind": {"dirichlet": {"easy": 1, "hard": 1}}})
    by_kind = fit_study(model, [runs], _DRAWS, seed, progress=False)
    return study if by_kind.alarms else by_kind


def _as_runs(tasks: Tasks, source: str, seed: int) -> Runs:
    """Return a ledger of the tasks' passes and fails, or of those of a random `MOST_TASKS` of them."""
    counts = tasks.counts.astype(np.int64)
    if tasks.total > MOST_TASKS:
        counts = np.random.default_rng(seed).multinomial(MOST_TASKS, counts / tasks.total)
    trials = np.repeat(np.column_stack([tasks.passes, tasks.fails]), counts, axis=0)
    cases, sides = np.nonzero(trials)
    cells = np.array([[OUTCOMES.index("correct")], [OUTCOMES.index("wrong")]], np.int8)[sides]
    return Runs(source, "", {"outcome": OUTCOMES}, cells, trials[cases, sides], np.zeros_like(cases), cases)


def fit_nodes(cells: np.ndarray, counts: np.ndarray, source: str, seed: int) -> Study:
    """Fit a stage to each column of failures, with each run as a task of its own."""
    names = [f"node {number}" for number in range(cells.shape[1])]
    cells = np.where(cells < 0, EMPTY, cells)
    first, which = distinct_rows(cells)
    counts = np.bincount(which, counts).astype(np.int64)
    columns = {f"{name}.defect": ("no", "yes") for name in names}
    runs = Runs(source, "", columns, cells[first], counts, np.zeros_like(counts), np.full(len(counts), NO_CASE))
    return fit_study(varied_stages(names), [runs], _DRAWS, seed, progress=False)
