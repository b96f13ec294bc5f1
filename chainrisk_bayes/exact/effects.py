"""The facts about what a run did to the world: wrong, duplicate, unknown and compensated effects."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from chainrisk_bayes.exact.agents import Call
from chainrisk_bayes.exact.network import Draw, Event, Variable
from chainrisk_bayes.exact.rules import BACK, WRONG, Calls, Sent, Work
from chainrisk_bayes.exact.unrolling import Execution, Unrolled


class Receipt(NamedTuple):
    """One execution of an effect: its applied calls, whether its work was wrong, and whether a flag would undo it."""

    applied: int = 0
    wrong: bool = False
    undoable: bool = False


class AppliedCalls(NamedTuple):
    """A node's applied calls so far: those that stand, and those that a flag would undo. Each count stops at 2."""

    lasting: int = 0
    undoable: int = 0


_NO_CALLS = AppliedCalls()


class Undoers(NamedTuple):
    """The executions of checks whose flags undo an effect. Each field is a set, with a bit for each execution."""

    going_back: int  # Those whose flag does so if it sends the work back round a loop.
    otherwise: int  # Those whose flag does so if it does anything else.

    def includes(self, check: int) -> bool:
        return bool((self.going_back | self.otherwise) & check)

    def among(self, checks: int) -> "Undoers":
        return Undoers(self.going_back & checks, self.otherwise & checks)

    def undo(self, check: int, verdict: Sent) -> bool:
        """Return whether this verdict of a check undoes the effect."""
        if verdict.way is None:
            return False
        checks = self.going_back if verdict.way == BACK else self.otherwise
        return bool(checks & check)


class _Claims(NamedTuple):
    """Variables that each make a fact true: for good, or from an execution on until a flag undoes it."""

    lasting: list[Variable]
    undoable: dict[Execution, Variable]


class Effects:
    """`compensate` is drawn when an effect is applied, since it is drawn only once whichever flag comes.

    Effects that the same future flags would undo are then carried as one variable, however many they are.
    """

    def __init__(self, network: Unrolled) -> None:
        self.network = network
        self.model = network.model
        self._receipts: dict[Execution, Variable] = {}
        checks = [run for run in network.executions if run.node.traits.flags and not run.node.panel]
        self._check_bits = {run: 1 << number for number, run in enumerate(checks)}

    def fact(self, name: str, nodes: Collection[str]) -> Variable:
        """Return one of the four facts, over the effects among `nodes`."""
        runs = [run for run in self.network.executions if run.node.is_effect and run.node.name in nodes]
        match name:
            case "unknown_effect":
                calls = [run.of_any_copy(run.calls, _is_unknown) for run in runs if run.calls]
                return self.network.folded(name, calls, False, lambda so_far, own: so_far or _is_unknown(own))
            case "wrong_effect":
                claims = self._receipt_claims(name, runs, lambda receipt: receipt.wrong)
                claims.lasting.extend(self._wrong_calls(name, nodes))
                return self._any_standing(name, claims)
            case "duplicate_effect":
                return self._any_standing(name, self._duplicate_claims(name, runs))
            case "compensated":
                claims = self._receipt_claims(name, runs, lambda receipt: receipt.applied > 0)
                _, undone = self._follow(name, claims.undoable)
                return self.network.any_of(name, undone)
        raise NotImplementedError(f"The fact {name!r} is not handled in the exact logic.")

    def _wrong_calls(self, name: str, nodes: Collection[str]) -> list[Variable]:
        """A tool's effect is never undone, repeated or unknown, so it can only be wrong."""
        tools = {tool for tool in nodes if self.model.nodes[tool].agent and self.model.nodes[tool].is_effect}

        def is_wrong(call: Call) -> bool:
            return call.tool in tools and call.work == WRONG

        runs = [run for run in self.network.executions if not tools.isdisjoint(run.node.tools)]
        assert all(run.steps for run in runs)
        return [self.network.derived(name, (call,), is_wrong) for run in runs for call in run.steps]

    def _any_standing(self, name: str, claims: _Claims) -> Variable:
        standing, _ = self._follow(name, claims.undoable)
        return self.network.any_of(name, [*claims.lasting, *standing])

    def _receipt_claims(self, name: str, runs: Sequence[Execution], counts: Callable[[Receipt], bool]) -> _Claims:
        def lasting(receipt: Receipt) -> bool:
            return counts(receipt) and not receipt.undoable

        def undoable(receipt: Receipt) -> bool:
            return counts(receipt) and receipt.undoable

        return self._claims(name, {run: self._receipt(run) for run in runs}, lasting, undoable)

    def _duplicate_claims(self, name: str, runs: Sequence[Execution]) -> _Claims:
        def lasting(calls: AppliedCalls) -> bool:
            return calls.lasting >= 2

        def undoable(calls: AppliedCalls) -> bool:
            return calls.lasting + calls.undoable >= 2

        repeatable = dict.fromkeys(run.node.name for run in runs if not run.node.idempotent)
        counts = {self.network.executions_of[node][-1]: self._applied_calls(node) for node in repeatable}
        return self._claims(name, counts, lasting, undoable)

    def _claims[T](
        self, name: str, sources: dict[Execution, Variable], lasting: Callable[[T], bool], undoable: Callable[[T], bool]
    ) -> _Claims:
        derived = self.network.derived
        return _Claims(
            [run.of_any_copy(derived(name, (source,), lasting)) for run, source in sources.items()],
            {run: run.of_any_copy(derived(name, (source,), undoable)) for run, source in sources.items()},
        )

    @cached_property
    def _undoers(self) -> dict[str, Undoers]:
        """For each node's effects: the checks of the loops around it, and all checks downstream."""
        model = self.model
        own_bits = dict.fromkeys(model.nodes, 0)
        for run, bit in self._check_bits.items():
            own_bits[run.node.name] |= bit
        undoers: dict[str, Undoers] = {}
        for name in reversed(list(model.nodes)):
            successors = list(model.successors[name])
            if name in model.fallbacks:
                successors.append(model.fallbacks[name])
            downstream = 0
            for successor in successors:
                downstream |= own_bits[successor] | undoers[successor].otherwise
            around = sum(own_bits[check] for loop in model.loops_around[name] for check in loop.checks)
            undoers[name] = Undoers(going_back=around, otherwise=downstream)
        return undoers

    def _receipt(self, run: Execution) -> Variable:
        def rule(compensate: Event, draw: Draw, work: Work, calls: Calls) -> Receipt:
            if not calls.applied:
                return Receipt()
            return Receipt(calls.applied, wrong=work == WRONG, undoable=bool(draw(compensate)))

        if run not in self._receipts:
            assert run.calls is not None
            parents = (run.work, run.calls)
            own_rule = partial(rule, run.event("compensate"))
            self._receipts[run] = self.network.drawn(f"{run.label} receipt", parents, own_rule, run.calls.layer)
        return self._receipts[run]

    def _applied_calls(self, node: str) -> Variable:
        """Return a node's `AppliedCalls` after its last execution."""
        undoers = self._undoers[node]

        def add(receipt: Receipt, calls: AppliedCalls = _NO_CALLS) -> AppliedCalls:
            if receipt.undoable:
                return calls._replace(undoable=min(calls.undoable + receipt.applied, 2))
            return calls._replace(lasting=min(calls.lasting + receipt.applied, 2))

        def undo(check: int, verdict: Sent, calls: AppliedCalls) -> AppliedCalls:
            return calls._replace(undoable=0) if undoers.undo(check, verdict) else calls

        network = self.network
        name = f"{node} applied calls"
        first = network.executions_of[node][0]
        last = network.executions_of[node][-1]
        so_far = network.derived(name, (first.of_any_copy(self._receipt(first), _most_lasting),), add)
        for run in network.executions[network.executions.index(first) + 1 : network.executions.index(last) + 1]:
            check = self._check_bits.get(run, 0)
            if run.node.name == node:
                so_far = network.derived(name, (run.of_any_copy(self._receipt(run), _most_lasting), so_far), add)
            elif undoers.includes(check):
                so_far = network.derived(name, (run.output, so_far), partial(undo, check))
        return so_far

    def _follow(self, name: str, claims: dict[Execution, Variable]) -> tuple[list[Variable], list[Variable]]:
        """Follow claims that a later flag cancels. Return those that stand at the end, and the cancelled ones."""
        network = self.network
        waiting: dict[Undoers, Variable] = {}
        undone: list[Variable] = []
        checks_to_come = sum(self._check_bits.values())

        def wait(undoers: Undoers, claim: Variable) -> None:
            undoers = undoers.among(checks_to_come)
            if undoers in waiting:
                claim = network.any_of(name, (waiting[undoers], claim))
            waiting[undoers] = claim

        for run in network.executions:
            if run in claims:
                wait(self._undoers[run.node.name], claims[run])
            if run not in self._check_bits:
                continue
            check = self._check_bits[run]
            checks_to_come &= ~check
            affected = [undoers for undoers in waiting if undoers.includes(check)]
            for undoers in affected:
                undoes = network.derived(f"{run.label} undoes", (run.output,), partial(undoers.undo, check))
                parents = (waiting.pop(undoers), undoes)
                undone.append(network.derived(name, parents, lambda claim, flagged: claim and flagged))
                standing = network.derived(name, parents, lambda claim, flagged: claim and not flagged)
                wait(undoers, standing)
        return list(waiting.values()), undone


def _is_unknown(calls: Calls) -> bool:
    return calls.stop == "unknown_outcome"


def _most_lasting(receipt: Receipt) -> int:
    """Ranks the copies of a fan by how near they are to a duplicate. Those in a loop all have the same calls."""
    return 2 * receipt.applied + (not receipt.undoable)
