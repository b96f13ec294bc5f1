"""The facts about what a run did to the world: wrong, duplicate, unknown and compensated effects."""

from collections.abc import Collection
from functools import cached_property, partial
from typing import NamedTuple

from chainrisk_bayes.exact.network import Draw, Event, Variable
from chainrisk_bayes.exact.rules import BACK, WRONG, Calls, Sent, Work
from chainrisk_bayes.exact.unrolling import Execution, Unrolled


class Receipt(NamedTuple):
    """One execution of an effect: its applied calls, whether its work was wrong, and whether a flag would undo it."""

    applied: int = 0
    wrong: bool = False
    undoable: bool = False


class Effects:
    """`compensate` is drawn when an effect is applied, since it is drawn only once whichever flag comes.

    Effects that the same future flags would undo are then carried as one bit, however many they are. Those flags are
    a mask, with two bits for each execution of a check: for a flag that goes back round a loop, and for any other.
    """

    def __init__(self, network: Unrolled) -> None:
        self.network, self.model = network, network.model
        self._receipts: dict[Execution, Variable] = {}
        self._bit = {run: 1 << 2 * i for i, run in enumerate(r for r in network.executions if r.node.kind == "check")}

    def fact(self, name: str, nodes: Collection[str]) -> Variable:
        """Return one of the four facts, over the effects among `nodes`."""
        net = self.network
        runs = [run for run in net.executions if run.node.is_effect and run.node.name in nodes]
        if name == "unknown_effect":
            calls = (run.calls for run in runs if run.calls)
            return net.folded(name, calls, False, lambda seen, made: seen or made.stop == "unknown_outcome")
        if name == "duplicate_effect":
            repeatable = dict.fromkeys(run.node.name for run in runs if not run.node.idempotent)
            tallies = {net.executions_of[node][-1]: self._applied_calls(node) for node in repeatable}
            lasting = [net.derived(name, (tally,), lambda n: n[0] >= 2) for tally in tallies.values()]
            open_ = {run: net.derived(name, (tally,), lambda n: sum(n) >= 2) for run, tally in tallies.items()}
        else:
            counts = (lambda r: r.wrong) if name == "wrong_effect" else (lambda r: r.applied > 0)
            receipts = {run: self._receipt(run) for run in runs}
            lasting = [net.derived(name, (v,), lambda r: counts(r) and not r.undoable) for v in receipts.values()]
            open_ = {run: net.derived(name, (v,), lambda r: counts(r) and r.undoable) for run, v in receipts.items()}
        standing, undone = self._follow(name, open_)
        return net.any_of(name, undone if name == "compensated" else [*lasting, *standing])

    @cached_property
    def _undoing(self) -> dict[str, int]:
        """The flags that count for each node's effects."""
        model = self.model
        executions = {
            name: sum(self._bit.get(run, 0) for run in runs) for name, runs in self.network.executions_of.items()
        }
        reached: dict[str, int] = {}
        for name in reversed(list(model.nodes)):
            reached[name] = 0
            for successor in (*model.successors[name], *filter(None, [model.fallbacks.get(name)])):
                reached[name] |= reached[successor] | executions[successor]
        return {
            name: reached[name] | sum(executions[loop.check] for loop in model.loops_around[name]) << 1
            for name in reached
        }

    def _receipt(self, run: Execution) -> Variable:
        def rule(compensate: Event, draw: Draw, work: Work, calls: Calls) -> Receipt:
            return Receipt(calls.applied, work == WRONG, bool(draw(compensate))) if calls.applied else Receipt()

        if run not in self._receipts:
            assert run.calls is not None
            parents, drawn = (run.work, run.calls), partial(rule, run.event("compensate"))
            self._receipts[run] = self.network.drawn(f"{run.label} receipt", parents, drawn, run.calls.layer)
        return self._receipts[run]

    def _flags(self, run: Execution, mask: int, sent: Sent) -> bool:
        return sent.way is not None and bool(mask & self._bit[run] << (sent.way == BACK))

    def _applied_calls(self, node: str) -> Variable:
        """Return a node's applied calls after its last execution: those that stand, and those a flag would undo."""

        def add(receipt: Receipt, tally: tuple[int, int] = (0, 0)) -> tuple[int, int]:
            kept, undoable = tally
            if receipt.undoable:
                return kept, min(undoable + receipt.applied, 2)
            return min(kept + receipt.applied, 2), undoable

        def undo(check: Execution, sent: Sent, tally: tuple[int, int]) -> tuple[int, int]:
            return (tally[0], 0) if self._flags(check, mask, sent) else tally

        net, mask, own = self.network, self._undoing[node], self.network.executions_of[node]
        so_far: list[Variable] = []
        for run in net.executions[own[0].arrived.layer : own[-1].arrived.layer + 1]:
            if run.node.name == node:
                so_far = [net.derived(f"{node} applied calls", (self._receipt(run), *so_far), add)]
            elif mask & 3 * self._bit.get(run, 0):
                so_far = [net.derived(f"{node} applied calls", (run.output, *so_far), partial(undo, run))]
        return so_far[0]

    def _follow(self, name: str, open_: dict[Execution, Variable]) -> tuple[list[Variable], list[Variable]]:
        """Follow claims that a later flag cancels. Return those that stand at the end, and the cancelled ones."""
        net = self.network
        waiting: dict[int, Variable] = {}
        undone: list[Variable] = []
        future = 3 * sum(self._bit.values())

        def wait(mask: int, claim: Variable) -> None:
            mask &= future
            waiting[mask] = net.any_of(name, (waiting[mask], claim)) if mask in waiting else claim

        for run in net.executions:
            if run in open_:
                wait(self._undoing[run.node.name], open_[run])
            bits = 3 * self._bit.get(run, 0)
            future &= ~bits
            for mask in [mask for mask in waiting if mask & bits]:
                flags = net.derived(f"{run.label} undoes", (run.output,), partial(self._flags, run, mask))
                both = (waiting.pop(mask), flags)
                undone.append(net.derived(name, both, lambda claim, flagged: claim and flagged))
                wait(mask, net.derived(name, both, lambda claim, flagged: claim and not flagged))
        return list(waiting.values()), undone
