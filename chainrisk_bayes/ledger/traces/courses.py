"""Reducing runs to their distinct courses, so that each is mined and replayed only once."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from chainrisk_bayes.ledger.traces.replay import Step
from chainrisk_bayes.ledger.traces.shapes import Order


class Course(NamedTuple):
    """One distinct way that runs went."""

    steps: tuple[Step, ...]
    failed: bool
    finished: bool

    @property
    def order(self) -> Order:
        return tuple(step.node for step in self.steps)

    @property
    def has_fatal_step(self) -> bool:
        return any(step.fatal for step in self.steps)


class _Execution(NamedTuple):
    """A step, and whether its own span `raised` an error, as against one inside it."""

    step: Step
    raised: bool


def distinct_courses(steps: pl.DataFrame, runs: pl.DataFrame) -> tuple[list[Course], pl.Series]:
    """Return the distinct courses, and each run's number among them; null for a run whose steps are not known."""
    # A step that has not ended may yet fail.
    is_open = pl.col("end").is_null() & pl.col("start").is_not_null() & ~pl.col("error").fill_null(False)
    steps = steps.select("run", "node", error=pl.when(~is_open).then("error"), raised=pl.col("raised").fill_null(False))
    kinds = steps.drop("run").unique()
    executions = [_Execution(Step(node, error), raised) for node, error, raised in kinds.iter_rows()]
    numbered = steps.join(kinds.with_row_index("kind"), kinds.columns, nulls_equal=True, maintain_order="left")
    sequences = numbered.group_by("run").agg(sequence="kind")

    keys = runs.join(sequences, "run", "left", maintain_order="left")
    keys = keys.select(pl.col("sequence").fill_null([]), "failed", "finished")
    distinct = keys.drop_nulls().unique(maintain_order=True)
    courses = []
    for sequence, failed, finished in distinct.iter_rows():
        courses.append(_course([executions[kind] for kind in sequence], failed, finished))
    numbers = keys.join(distinct.with_row_index("course"), keys.columns, "left", maintain_order="left")["course"]
    return courses, numbers


def _course(executions: Sequence[_Execution], failed: bool, finished: bool) -> Course:
    """A run's failure is put down to its last step if that had any error, or else to the last one that raised."""
    steps = [execution.step for execution in executions]
    suspects = [position for position, execution in enumerate(executions) if execution.raised]
    if steps and steps[-1].error:
        suspects.append(len(steps) - 1)
    if failed and suspects:
        blamed = suspects[-1]
        steps[blamed] = steps[blamed]._replace(fatal=True)
    return Course(tuple(steps), failed, finished or failed)
