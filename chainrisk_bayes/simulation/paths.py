"""The column ``AGENT.path`` of a simulated ledger: each run's calls, with those of their facts that are shown."""

import sys
from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from chainrisk_bayes.model.description import Fact, Node
from chainrisk_bayes.model.paths import ToolCall, path_text
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.batches import Batch
from chainrisk_bayes.simulation.columns import Column
from chainrisk_bayes.simulation.slots import SlotMap
from chainrisk_bayes.simulation.updates import Update, apply_updates, update_array

_FACTS = ("defect", "detected", "flagged", "recovered", "wrong")
_CODES_OF_A_TOOL = 2 ** len(_FACTS)  # A call's code is its tool's number from 1, and then a bit for each fact.
_RAN, _VIEW, _FIRST_CALL = range(3)  # What tells the cells of two runs apart.


class PathCells:
    """The cells of one execution's path.

    A call shows a fact where the ledger shows its tool's column of that name. `hidden` has each column that is written,
    with the share of runs in which it is empty: those whose number in `uniforms` is below it.
    """

    def __init__(self, column: Column, slots: SlotMap, hidden: Mapping[str, float], uniforms: np.ndarray) -> None:
        assert column.path_at is not None
        self.name = column.name
        self.cells = np.empty(len(uniforms), object)
        self._agent = slots.model.nodes[column.node or ""]
        self._tools = [slots.model.nodes[name] for name in self._agent.tools]
        self._attempts = column.path_at
        self._hidden = hidden
        self._shares = sorted({0.0, *hidden.values()})
        self._uniforms = uniforms
        self._updates = update_array(self._all_updates(slots))
        self._call = cache(self._decoded)

    def _all_updates(self, slots: SlotMap) -> Iterator[tuple[int, Update]]:
        (execution,) = slots.executions(self._agent.name, self._attempts)
        yield _RAN, Update(execution.base + layout.RAN, 1)
        for number, tool in enumerate(self._tools, 1):
            for place, call in enumerate(slots.executions(tool.name, self._attempts), _FIRST_CALL):
                yield place, Update(call.base + layout.RAN, number * _CODES_OF_A_TOOL)
            for bit, fact in self._facts_shown(tool, 1.0):
                for place, call_slots in enumerate(slots.of_fact(fact), _FIRST_CALL):
                    yield place, Update(call_slots.true, 2**bit, adds=True)

    def _facts_shown(self, tool: Node, most_hidden: float) -> Iterator[tuple[int, Fact]]:
        for bit, name in enumerate(_FACTS):
            fact = Fact(name, tool.name, self._attempts)
            if str(fact) in self._hidden and self._hidden[str(fact)] <= most_hidden:
                yield bit, fact

    def _decoded(self, code: int, view: int) -> ToolCall:
        number, bits = divmod(code, _CODES_OF_A_TOOL)
        tool = self._tools[number - 1]
        shown = self._facts_shown(tool, self._shares[view])
        return ToolCall(tool.name, tuple((fact.name, bool(bits >> bit & 1)) for bit, fact in shown))

    def read(self, batch: Batch) -> None:
        words = batch.words.copy()
        words["first_run"] = layout.LANES * np.arange(len(words))
        codes = np.zeros((_FIRST_CALL + self._agent.steps, layout.LANES * len(words)), np.int32)
        apply_updates(self._updates, batch.trace, batch.trace[:, layout.EVERYBODY].copy(), words, 1, codes)
        by_run = np.ascontiguousarray(codes[:, batch.used.ravel()].T)
        by_run[:, _VIEW] = np.searchsorted(self._shares, self._uniforms[batch.rows], side="right") - 1
        as_one_value = by_run.view((np.void, by_run.strides[0])).ravel()
        _, firsts, kinds = np.unique(as_one_value, return_index=True, return_inverse=True)
        self.cells[batch.rows] = np.array([self._text(by_run[first]) for first in firsts], object)[kinds]

    def _text(self, codes: np.ndarray) -> str:
        if not codes[_RAN]:
            return "skipped"
        calls = codes[_FIRST_CALL:]
        view = int(codes[_VIEW])
        return sys.intern(path_text(self._call(code, view) for code in calls[calls > 0].tolist()))
