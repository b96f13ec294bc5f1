"""A run ledger's columns `AGENT.path`: their cells in one spelling, with what the tools' own columns add to them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np
import polars as pl

from chainrisk_bayes.errors import suggest
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED
from chainrisk_bayes.ledger.mapping import Column
from chainrisk_bayes.ledger.names import node_word, two_values_problem
from chainrisk_bayes.ledger.spelling import Unreadable, Vocabulary, fact_word, fold, is_empty, is_skipped, tidy
from chainrisk_bayes.model.description import EFFECT_FACTS, FINISH, Fact, Model, Node
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.paths import BETWEEN, PATH, Path, ToolCall, parse_path, path_text

CALL_FACTS = ("defect", "detected", "flagged", "recovered", "wrong")
NOT_RUN = "skipped"
_OF_EVERY_CALL = ("ran", "applied")
_CALL = re.compile(r"([^\[\]]*)(?:\[([^\[\]]*)\])?\s*")

type Coded = tuple[tuple[str, ...], np.ndarray]  # A column's values, and the code of each row.


class PathReader:
    """Reads the paths of one agent, and each distinct call in them only once."""

    def __init__(self, model: Model, agent: str) -> None:
        self._model = model
        self._agent = model.nodes[agent]
        self._tools = Vocabulary(self._agent.tools)
        self._stops = {name for name in self._agent.tools if model.nodes[name].traits.ends_work}
        self._call = cache(self._read_call)

    def __call__(self, text: str | None) -> str | None:
        """Return a cell as `path_text` writes it, as `skipped`, or as None if it is empty."""
        if text is None or text in (FINISH, NOT_RUN):  # A tool may be called Finish.
            return text
        if "#" not in text and self._tools.find(text) is None:
            if is_empty(text):
                return None
            if is_skipped(text) or fold(text) == FINISH:
                return fold(text)
        written = text.split("#")
        if written[-1].strip() == FINISH:
            written.pop()
        self._check_length(len(written))
        calls = list(map(self._call, written))
        self._check_stops(calls)
        return BETWEEN.join(calls)

    def _check_length(self, calls: int) -> None:
        agent = self._agent
        if calls > agent.steps:
            raise Unreadable(
                f"has {calls:,} calls, but {agent.name} may make only {agent.steps:,}. Raise its `steps` to the limit "
                "that these runs had, or give each run its own `run`."
            )

    def _check_stops(self, calls: Sequence[str]) -> None:
        if not self._stops:
            return
        for call in dict.fromkeys(calls[:-1]):
            tool = call.partition("[")[0]
            if tool in self._stops:
                raise Unreadable(
                    f"has a call after {tool}, which ends the run. Check the order of the calls, or make {tool} a "
                    "stage if the agent can go on from it."
                )

    def _read_call(self, text: str) -> str:
        found = _CALL.fullmatch(text)
        if found is None:
            raise Unreadable(f"has the call {tidy(text)!r}. Write calls as in 'search[detected=yes] # book'.")
        tool = self._tools.find(found[1])
        if tool is None:
            raise Unreadable(
                f"has {tidy(found[1])!r}, which is no tool of {self._agent.name}. Put # between calls, and add any new "
                f"tool to its `tools`. {suggest(tidy(found[1]), self._tools.words)}"
            )
        call = ToolCall(tool)
        for pair in filter(str.strip, re.split("[,;]", found[2] or "")):
            fact, sign, value = pair.partition("=")
            word = fact_word(value) if sign else "yes"
            if word == NOT_RUN:
                raise Unreadable(f"has a call of {tool} that says skipped. List only the calls that were made.")
            if word is not None:
                call = _with_fact(self._model.nodes[tool], call, fold(fact), word == "yes")
        return path_text([call])


def _with_fact(tool: Node, call: ToolCall, fact: str, value: bool) -> ToolCall:
    """Return the call with one more fact, unless every call of its tool has that."""
    possible = [name for name in CALL_FACTS if name in tool.facts]
    if tool.is_effect and tool.on_unrecovered:  # A call that stops the work is not applied.
        possible.append("applied")
    if fact in possible:
        facts = dict(call.facts)
        if facts.setdefault(fact, value) != value:
            raise Unreadable(f"says both yes and no to `{fact}` for one call of {tool.name}. Correct one of them.")
        return call._replace(facts=tuple(sorted(facts.items())))
    if fact not in (*CALL_FACTS, *_OF_EVERY_CALL, "timed_out"):
        raise Unreadable(f"has {fact!r}, which is no fact of a call. {suggest(fact, possible)}")
    if value != (fact in _OF_EVERY_CALL and fact in tool.facts):
        raise Unreadable(
            f"says {'yes' if value else 'no'} to `{fact}` for a call of {tool.name}, which the model rules out. "
            f"Correct the tool's `kind`, `action` or `on_unrecovered`, or record one of: {', '.join(possible)}."
        )
    return call


def read_paths(model: Model, decoder: Decoder, column: Column, name: str) -> Coded:
    """Return the paths of the column that has this name in the model."""
    return _coded(decoder.decode(column, PathReader(model, _node_of(model, name).name), pl.String))


def _coded(texts: pl.Series) -> Coded:
    paths = texts.filter(texts != NOT_RUN).unique().sort()
    codes = texts.replace_strict([NOT_RUN, *paths], [SKIPPED, *range(len(paths))], default=EMPTY, return_dtype=pl.Int32)
    return tuple(paths), codes.to_numpy()


def check_outcome_is_plain(
    model: Model, decoder: Decoder, columns: Mapping[str, Column], name: str, paths: Iterable[str]
) -> None:
    """Refuse a yes-or-no outcome if a run may have been stopped by its limit on steps."""
    outcome = columns.get("outcome")
    if outcome is None or not outcome.meaning.implied:
        return
    agent = _node_of(model, name)
    if any(path != FINISH and path.count(BETWEEN) + 1 == agent.steps for path in paths):
        decoder.problems.append(two_values_problem(outcome))


def agents_columns(model: Model, names: Iterable[str]) -> list[str]:
    """Return the names of the paths, and of the tools' own columns."""
    of_nodes = [name for name in names if node_word(model, name)]
    return [name for name in of_nodes if node_word(model, name) == PATH or _node_of(model, name).agent]


def _node_of(model: Model, name: str) -> Node:
    return model.nodes[name.rpartition(".")[0].partition("#")[0]]


def with_tools_merged(
    model: Model, decoder: Decoder, columns: Mapping[str, Column], coded: Mapping[str, Coded]
) -> dict[str, Coded]:
    """Return the columns with the tools' own cells moved into the path, in the rows that have one."""
    merged = dict(coded)
    facts = {name: parse_fact(model, name, columns=True) for name in coded}
    for path_name, path in facts.items():
        if path.name != PATH:
            continue
        for name, fact in facts.items():
            if fact.node is None or model.nodes[fact.node].agent != path.node:
                continue
            if path.attempts[: len(fact.attempts)] != fact.attempts:
                continue
            values, codes = merged[name]
            has_both = (codes != EMPTY) & (merged[path_name][1] != EMPTY)
            if not has_both.any():
                continue
            if fact.attempts != path.attempts or fact.name in EFFECT_FACTS:
                decoder.problems.append(
                    f"{columns[name].label} cannot be read beside {path_name}, since it speaks of no one call there. "
                    "Write each call's facts in the path, and map this column to None in `columns`."
                )
            else:
                merging = _Merging(model.nodes[fact.node], fact, decoder, columns[name])
                merged[path_name] = merging.paths(merged[path_name], codes, has_both)
            merged[name] = (values, np.where(has_both, EMPTY, codes))
    return merged


class _Merging:
    """Adds one column of a tool to its agent's paths."""

    def __init__(self, tool: Node, fact: Fact, decoder: Decoder, column: Column) -> None:
        self._tool = tool
        self._fact = fact.name
        self._decoder = decoder
        self._column = column

    def paths(self, coded: Coded, cells: np.ndarray, has_both: np.ndarray) -> Coded:
        values, codes = coded
        texts = np.array([*values, NOT_RUN, None], object)[codes]  # The two marks index the last two entries.
        pairs, which = np.unique(np.c_[codes, cells][has_both], axis=0, return_inverse=True)
        merged = []
        for code, cell in pairs.tolist():
            try:
                path = self._with_cell(() if code == SKIPPED else parse_path(values[code]), cell)
            except Unreadable as reason:
                where = pl.Series((codes == code) & (cells == cell))
                text = NOT_RUN if code == SKIPPED else values[code]
                self._decoder.complain(self._column, where, text, f"is its row's path, and with this cell {reason}")
                return coded
            merged.append(NOT_RUN if code == SKIPPED else path_text(path))
        texts[has_both] = np.array(merged, object)[which]
        return _coded(pl.Series(texts.tolist(), dtype=pl.String))

    def _with_cell(self, path: Path, cell: int) -> Path:
        places = [place for place, call in enumerate(path) if call.tool == self._tool.name]
        if self._fact == "attempts":
            agrees = cell == len(places)
        elif self._fact == "ran":
            agrees = bool(cell) == bool(places)
        else:
            agrees = (cell != SKIPPED) == bool(places)
        if not agrees:
            raise Unreadable(f"disagrees on whether, or how often, {self._tool.name} ran. Correct one of them.")
        if not places or self._fact in ("attempts", "ran"):
            return path
        last = places[-1]
        return (*path[:last], _with_fact(self._tool, path[last], self._fact, bool(cell)), *path[last + 1 :])
