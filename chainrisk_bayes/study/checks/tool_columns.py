"""A ledger's paths as plain columns, by which the checks count top events and find how runs were selected."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from chainrisk_bayes.inference.paths import PathColumn, path_columns
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED, Runs
from chainrisk_bayes.model.description import Fact, Model, facts_of
from chainrisk_bayes.model.paths import Path, parse_path

_NO_YES = ("no", "yes")


def with_tool_columns(model: Model, runs: Runs) -> Runs:
    """Put in each path's place whether each tool ran, and those facts of tools that top events rest on."""
    of_paths = path_columns(model, runs.columns)
    if not of_paths:
        return runs
    codes = {name: runs.column(name) for name in runs.columns if name not in of_paths}
    for name, column in of_paths.items():
        paths = list(map(parse_path, runs.columns[name]))
        for fact, by_path, if_skipped in _by_path(model, column, paths):
            own = np.array([*by_path, if_skipped, EMPTY])[runs.column(name)]
            codes[str(fact)] = np.where(own == EMPTY, codes.get(str(fact), EMPTY), own)
    columns = {name: runs.columns.get(name, _NO_YES) for name in codes}
    return replace(runs, columns=columns, cells=np.column_stack(list(codes.values())).astype(runs.cells.dtype))


def calls_made(runs: Runs, column: str) -> np.ndarray:
    """Return the length of each pattern's path, or else its mark."""
    lengths = [len(parse_path(text)) for text in runs.columns[column]]
    return np.array([*lengths, SKIPPED, EMPTY])[runs.column(column)]


def _by_path(model: Model, column: PathColumn, paths: list[Path]) -> Iterator[tuple[Fact, list[int], int]]:
    """Yield facts with their code on each path, and where the agent was skipped."""
    agent, attempts = column
    yield Fact("ran", agent.name, attempts), [1] * len(paths), 0
    if len(attempts) < len(model.loops_around[agent.name]):
        return  # An earlier attempt may have called other tools.
    asked = {fact for top in model.top_events.values() for fact in facts_of(top.when)}
    last_calls = [{call.tool: call.facts for call in path} for path in paths]
    for tool in agent.tools:
        yield Fact("ran", tool, attempts), [int(tool in last) for last in last_calls], 0
        for fact in sorted(asked, key=str):
            if fact.node == tool and fact.attempts == attempts and fact.name in model.nodes[tool].traits.facts[1:]:
                codes = [dict(last[tool]).get(fact.name, EMPTY) if tool in last else SKIPPED for last in last_calls]
                yield fact, list(map(int, codes)), SKIPPED
