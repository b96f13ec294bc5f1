"""The chance of an agent's recorded path, as a product of a small matrix for each call.

Which tool followed which is mostly a plain count on `next`, and so is kept apart from the rows. Calls of stages
commute, so a row needs only how often it had each, and rows share the parts of their products.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from chainrisk_bayes.engine.circuit import ONE, ZERO, CircuitBuilder, Constant
from chainrisk_bayes.exact.agents import AgentRules, Call, Passage, chain
from chainrisk_bayes.exact.diagram import build_diagram, chances_of_leaves
from chainrisk_bayes.exact.literals import Literals
from chainrisk_bayes.exact.network import Network
from chainrisk_bayes.exact.rules import CORRECT, WORK, WRONG, Work
from chainrisk_bayes.inference.paths import agrees
from chainrisk_bayes.model.chances import Fixed, Split, narrowed
from chainrisk_bayes.model.description import FINISH, START
from chainrisk_bayes.model.paths import Path, ToolCall

_BLOCK_BITS = 2
_MOST_IN_A_CHAIN = 64  # Of factors, which bounds the depth of recursion.


class _Matrix(NamedTuple):
    """The chance that work which is correct, or wrong, leaves some calls as the one or the other."""

    stays_correct: int = ONE
    is_spoilt: int = ZERO
    is_mended: int = ZERO
    stays_wrong: int = ONE

    def row(self, work: Work) -> tuple[int, int]:
        return (self.stays_correct, self.is_spoilt) if work == CORRECT else (self.is_mended, self.stays_wrong)


class _Step(NamedTuple):
    """A call, and the option that was drawn after it. That is None at the limit, where no path shows it."""

    call: ToolCall
    number: int  # Or 1, if no chance of the tool rests on it.
    then: str | None
    is_forced: bool


type _Factors = tuple[tuple[int, int], ...]  # Matrices by their number, in order, each with its power.


class Replay:
    """Replays paths with one agent's rules, under what some rows have in common.

    At the limit, an agent may have finished or been stopped. With a `finishing` chance, that last draw is no evidence
    on `next`, which then needs no sampler.
    """

    def __init__(self, rules: AgentRules, literals: Literals, finishing: float | None = None) -> None:
        self._rules = rules
        self._literals = literals
        self._builder: CircuitBuilder = literals.builder
        self._finishing = finishing
        self._network = Network()
        self._matrices: list[_Matrix] = []
        self._numbers: dict[_Matrix, int] = {}
        self._calls = functools.cache(self._calls_like)
        self._move = functools.cache(self._plain_move)
        self._ends = functools.cache(self._ends_of_step)
        self._number = functools.cache(self._numbered_matrix)
        self._product = functools.cache(self._commuting_product)
        self._unrecorded = functools.cache(self._over_all_paths)

    def chances(self, passage: Passage, path: Path | None) -> list[int]:
        """Return the chance of each way of a passage together with a path, but for its `plain_moves`."""
        ends = self._unrecorded(passage.arrived) if path is None else self._along(passage.arrived, path)
        return [ends.get(option, ZERO) for option in passage.options]

    def plain_moves(self, path: Path) -> Iterator[str]:
        """Yield the key of the share of each move that a path has surely made."""
        moves = [self._first_move(path), *map(self._move, self._steps(path))]
        return filter(None, moves)

    def _steps(self, path: Path) -> list[_Step]:
        rules = self._rules
        last = FINISH if len(path) < rules.agent.steps else None
        following = [*(call.tool for call in path[1:]), last]
        forced = next((i for i, call in enumerate(path) if call.tool == self._literals.injected), None)
        return [
            _Step(call, i + 1 if call.tool in rules.sloped else 1, then, i == forced)
            for i, (call, then) in enumerate(zip(path, following, strict=False))
        ]

    def _over_all_paths(self, arrived: Work) -> Mapping[Work, int]:
        network = Network()
        injected = self._literals.injected
        spent = {tool: network.derived("not spent", (), bool) for tool in self._rules.agent.tools if tool == injected}
        steps = chain(network, self._rules, "", network.derived("arrived", (), lambda: arrived), spent)
        endings = build_diagram([steps.work]).chances(self._builder, self._literals)
        return {str(work): chance for (work,), chance in endings.items()}

    def _along(self, arrived: Work, path: Path) -> Mapping[Work, int]:
        agent = self._rules.agent
        if len(path) > agent.steps or not all(call.tool in self._rules.names for call in path):
            return {}
        first = path[0].tool if path else FINISH
        start = ONE if self._first_move(path) else self._share(agent.row_after(START), first)
        if not path:
            return {arrived: start}
        *steps, last = self._steps(path)
        # A last call that surely hands the work on is like any other.
        if last.then and all(set(self._ends(last, work)) <= set(WORK) for work in WORK):
            return dict(zip(WORK, self._through([*steps, last], arrived, start), strict=True))
        terms: dict[Work, list[tuple[int, int]]] = {}
        for work, before in zip(WORK, self._through(steps, arrived, start), strict=True):
            for end, chance in self._ends(last, work).items():
                terms.setdefault(end, []).append((before, chance))
        return {end: self._builder.dot(pairs) for end, pairs in terms.items()}

    def _through(self, steps: Sequence[_Step], arrived: Work, start: int) -> tuple[int, int]:
        """Return the chance that the work is correct after these steps, and that it is wrong."""
        work = (start, ZERO) if arrived == CORRECT else (ZERO, start)
        for commute, numbered in groupby(map(self._number, steps), key=lambda pair: pair[1]):
            numbers = [number for number, _ in numbered]
            if commute:
                work = self._times(work, self._product(tuple(sorted(Counter(numbers).items()))))
            else:
                work = functools.reduce(self._times, map(self._matrices.__getitem__, numbers), work)
        return work

    def _times(self, work: tuple[int, int], matrix: _Matrix) -> tuple[int, int]:
        correct, wrong = work
        return (
            self._builder.pair(correct, matrix.stays_correct, wrong, matrix.is_mended),
            self._builder.pair(correct, matrix.is_spoilt, wrong, matrix.stays_wrong),
        )

    def _commuting_product(self, factors: _Factors) -> _Matrix:
        """Cut all rows' products at the same places, so that equal parts are built once.

        Small blocks recur in many rows. Those are multiplied from the right, which takes one operation for each.
        """
        (first, power), (last, _) = factors[0], factors[-1]
        if len(factors) > _MOST_IN_A_CHAIN:
            halves = factors[: len(factors) // 2], factors[len(factors) // 2 :]
        elif first != last:
            bit = min((first ^ last).bit_length() - 1, _BLOCK_BITS)
            cut = next(i for i, (number, _) in enumerate(factors) if number >> bit != first >> bit)
            halves = factors[:cut], factors[cut:]
        elif power > 1:
            halves = ((first, power // 2),), ((first, power - power // 2),)
        else:
            return self._matrices[first]
        before, after = map(self._product, halves)
        return _Matrix(*self._times(before.row(CORRECT), after), *self._times(before.row(WRONG), after))

    def _numbered_matrix(self, step: _Step) -> tuple[int, bool]:
        """Return the number of a step's matrix, and whether it commutes with those of other such steps."""
        matrix = _Matrix(*(self._ends(step, work).get(end, ZERO) for work in WORK for end in WORK))
        if matrix not in self._numbers:
            self._numbers[matrix] = len(self._matrices)
            self._matrices.append(matrix)
        # All else that is recorded of a stage's call is as likely on wrong work as on correct work.
        commutes = self._rules.model.nodes[step.call.tool].has_defects and "wrong" not in dict(step.call.facts)
        return self._numbers[matrix], commutes

    def _calls_like(self, step: _Step, arrived: Work) -> Mapping[tuple[Work, str | None], int]:
        """Return the chance that a call is as recorded, by the work that it leaves and the row that then holds."""

        def position(call: Call) -> tuple[Work, str | None] | None:
            return self._rules.after(call) if agrees(self._rules.model, call, step.call) else None

        rule = self._rules.tool(step.call.tool, step.number)
        tree, _ = self._network.repeated("call", (), rule, 0).decide((arrived, step.is_forced))
        return chances_of_leaves(self._builder, self._literals, tree, position)

    def _ends_of_step(self, step: _Step, arrived: Work) -> Mapping[Work, int]:
        terms: dict[Work, list[tuple[int, int]]] = {}
        for (work, row), chance in self._calls(step._replace(then=None), arrived).items():
            if row is None:
                ways = {work: ONE} if step.then in (FINISH, None) else {}
            elif step.then is None:
                ways = dict(zip((work, self._rules.agent.on_limit), self._at_the_limit(row), strict=True))
            else:
                ways = {work: ONE if self._move(step) else self._share(row, step.then)}
            for end, way in ways.items():
                terms.setdefault(end, []).append((chance, way))
        return {end: self._builder.dot(pairs) for end, pairs in terms.items()}

    def _at_the_limit(self, row: str) -> tuple[int, int]:
        """Return the chance of finishing, and of drawing a tool."""
        if self._finishing is not None:
            return self._builder.setting(Constant(self._finishing)), self._builder.setting(
                Constant(1 - self._finishing)
            )
        others = (self._share(row, option) for option in self._rules.moves[row].options if option != FINISH)
        return self._share(row, FINISH), self._builder.total(others)

    def _share(self, row: str, option: str) -> int:
        move = self._rules.moves[row]
        return self._literals(move)[move.options.index(option)] if option in move.options else ZERO

    def _first_move(self, path: Path) -> str | None:
        return self._plain_share(self._rules.agent.row_after(START), path[0].tool if path else FINISH)

    def _plain_move(self, step: _Step) -> str | None:
        """Return the share of the move after a call, unless what the path leaves open decides which move that was."""
        if step.then is None or step.call.tool not in self._rules.names:
            return None
        rows = {row for work in WORK for _, row in self._calls(step._replace(then=None), work)}
        if step.then != FINISH:
            rows.discard(None)
        if len(rows) != 1 or (row := rows.pop()) is None:
            return None
        return self._plain_share(row, step.then)

    def _plain_share(self, row: str, option: str) -> str | None:
        shares = narrowed(self._rules.moves[row].form, self._literals.known)
        share = dict(shares.shares).get(option) if isinstance(shares, Split) else None
        # A move that cannot be stays in its row, so that the error names that.
        if share is None or share.prior == Fixed(0):
            return None
        return self._literals.key_of(share)
