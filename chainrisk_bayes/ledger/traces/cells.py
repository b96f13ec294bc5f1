"""The ledger's cells for each distinct course of a run."""

from collections.abc import Iterator, Sequence

import polars as pl

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.ledger.tables import MOST_COLUMNS
from chainrisk_bayes.ledger.traces.draft import Draft
from chainrisk_bayes.ledger.traces.findings import Findings
from chainrisk_bayes.ledger.traces.replay import Attempts, Replay

WORDS = {True: "yes", False: "no", None: None}


def _header(node: str, attempts: Attempts, word: str) -> str:
    return f"{node}{''.join(f'#{attempt}' for attempt in attempts)}.{word}"


def course_cells(findings: Findings, draft: Draft, never_seen: Sequence[str]) -> pl.DataFrame:
    """Return a row for each course. What a finished run did not do is `skipped`; an unfinished one leaves it empty."""
    rows = [
        dict(_cells(findings, draft, found, number)) if found else {} for number, found in enumerate(findings.replays)
    ]
    nodes = [shape.node for shape, _ in findings.shape.walk() if shape.kind == "step"]
    places = {
        node: number for number, node in enumerate([*nodes, *never_seen, *draft.checks.values(), draft.finish][::-1])
    }
    keys = {key for row in rows for key in row} | {(node, (), "attempts") for node in (*nodes, *never_seen)}
    if len(keys) > MOST_COLUMNS:
        raise LimitError(f"The ledger would have {len(keys):,} columns, over {MOST_COLUMNS:,}. Name fewer `nodes`.")
    is_whole = pl.Series([found is not None and not found.unfinished for found in findings.replays], dtype=pl.Boolean)
    columns = {}
    for key in sorted(keys, key=lambda key: (-places[key[0]], key[1:])):
        cells = pl.Series([row.get(key) for row in rows], dtype=pl.String)
        cells = cells.set(is_whole & cells.is_null(), "0" if key[2] == "attempts" else "skipped").replace("", None)
        columns[_header(*key)] = cells.cast(
            pl.Int32 if key[2] == "attempts" else pl.Enum(cells.drop_nulls().unique().sort())
        )
    return pl.DataFrame(columns)


def _cells(
    findings: Findings, draft: Draft, found: Replay, number: int
) -> Iterator[tuple[tuple[str, Attempts, str], str]]:
    """Yield the cells of the nodes that ran. Empty text is a cell that was not observed."""
    checks, executions = set(draft.checks.values()), found.executions
    if not found.unfinished:
        yield from (((node, (), "attempts"), str(times)) for node, times in executions.items())
    for (node, attempts), step in found.steps.items():
        if node not in checks:
            yield (node, attempts, "detected"), WORDS[step.error] or ""
        if node in findings.fatal:
            yield (node, attempts, "recovered"), WORDS[step.error and not step.fatal] or ""
    for shape, router in draft.routers.items():
        for node, attempts in found.steps:
            if node == router.name:
                option = found.routes.get((shape, attempts))
                yield (node, attempts, "route"), "" if option is None else router.successors[option]
    if found.unfinished:
        return
    # Outcomes are filled for all runs that failed and for few others, so a cell that is always filled must tell them.
    for loop in findings.exhausted:
        node = loop.parts[0].node
        if executions[node]:
            last = next(step for (name, _), step in reversed(found.steps.items()) if name == node)
            yield (draft.checks[loop], (), "flagged"), "" if last.fatal else WORDS[loop in found.exhausted] or ""
    if draft.finish and not found.exhausted and not any(step.fatal for step in found.steps.values()):
        yield (draft.finish, (), "detected"), WORDS[number in findings.failed_late] or ""
