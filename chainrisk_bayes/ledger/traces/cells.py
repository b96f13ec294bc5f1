"""The ledger's cells for each distinct course of a run."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import polars as pl

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.ledger.tables import MOST_COLUMNS
from chainrisk_bayes.ledger.traces.draft import Draft
from chainrisk_bayes.ledger.traces.findings import Findings
from chainrisk_bayes.ledger.traces.replay import Attempts, Replay

UNOBSERVED = ""  # As against no cell at all, which in a finished run says that the node was skipped.
WORDS = {True: "yes", False: "no", None: UNOBSERVED}


class Header(NamedTuple):
    """A column such as ``draft#2.detected``."""

    node: str
    attempts: Attempts
    fact: Literal["attempts", "detected", "recovered", "route", "flagged"]

    def __str__(self) -> str:
        numbers = "".join(f"#{attempt}" for attempt in self.attempts)
        return f"{self.node}{numbers}.{self.fact}"


type Cells = dict[Header, str]


def course_cells(findings: Findings, draft: Draft, absent_nodes: Sequence[str]) -> dict[Header, pl.Series]:
    """Return columns with a row for each course. `absent_nodes` were asked for, but no span has their name.

    What a finished run did not do is `skipped`; an unfinished one leaves it empty.
    """
    rows = [_row(findings, draft, number) for number in range(len(findings.replays))]
    steps = [*findings.shape.nodes_in_order(), *absent_nodes]
    headers = {Header(node, (), "attempts") for node in steps}.union(*rows)
    if len(headers) > MOST_COLUMNS:
        raise LimitError(f"The ledger would have {len(headers):,} columns, over {MOST_COLUMNS:,}. Name fewer `nodes`.")
    nodes = dict.fromkeys([*steps, *draft.checks.values(), draft.error_stage])
    position = {node: number for number, node in enumerate(nodes)}
    is_finished = pl.Series([run is not None and not run.unfinished for run in findings.replays], dtype=pl.Boolean)
    ordered = sorted(headers, key=lambda header: (position[header.node], header.attempts, header.fact))
    return {header: _column(header, rows, is_finished) for header in ordered}


def _column(header: Header, rows: Sequence[Cells], is_finished: pl.Series) -> pl.Series:
    cells = pl.Series(str(header), [row.get(header) for row in rows], dtype=pl.String)
    is_skipped = is_finished & cells.is_null()
    if header.fact == "attempts":
        return cells.set(is_skipped, "0").cast(pl.Int32)
    cells = cells.set(is_skipped, "skipped").replace(UNOBSERVED, None)
    return cells.cast(pl.Enum(cells.drop_nulls().unique().sort()))


def _row(findings: Findings, draft: Draft, course: int) -> Cells:
    """Return the cells of the nodes that ran."""
    run = findings.replays[course]
    if run is None:
        return {}
    cells = _step_cells(findings, draft, run) | _route_cells(draft, run)
    if run.unfinished:
        return cells
    for node, times in run.executions.items():
        cells[Header(node, (), "attempts")] = str(times)
    # Outcomes are filled for all runs that failed and for few others, so a cell that is always filled must tell them.
    cells |= _exhaustion_cells(findings, draft, run)
    ended_early = run.exhausted or any(step.fatal for step in run.steps.values())
    if draft.error_stage and not ended_early:
        cells[Header(draft.error_stage, (), "detected")] = WORDS[course in findings.unexplained_failures]
    return cells


def _step_cells(findings: Findings, draft: Draft, run: Replay) -> Cells:
    checks = set(draft.checks.values())
    cells = {}
    for (node, attempts), step in run.steps.items():
        if node not in checks:
            cells[Header(node, attempts, "detected")] = WORDS[step.error]
        if node in findings.fatal_nodes:
            cells[Header(node, attempts, "recovered")] = WORDS[step.error and not step.fatal]
    return cells


def _route_cells(draft: Draft, run: Replay) -> Cells:
    cells = {}
    for choice, router in draft.routers.items():
        for node, attempts in run.steps:
            if node == router.name:
                option = run.routes.get((choice, attempts))
                cells[Header(node, attempts, "route")] = UNOBSERVED if option is None else router.successors[option]
    return cells


def _exhaustion_cells(findings: Findings, draft: Draft, run: Replay) -> Cells:
    """Return whether the run used up its attempts, for each loop in which some run did."""
    cells = {}
    for loop in findings.exhausted_loops:
        steps = [step for step in run.steps.values() if step.node == loop.body.node]
        if steps:
            flagged = UNOBSERVED if steps[-1].fatal else WORDS[loop in run.exhausted]
            cells[Header(draft.checks[loop], (), "flagged")] = flagged
    return cells
