"""The states and transitions of an agent's chain in one case, with what is to blame for each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from chainrisk_bayes.exact.agents import AgentRules, Call
from chainrisk_bayes.exact.network import Event
from chainrisk_bayes.exact.rules import CORRECT, MENDED, WORK, WRONG
from chainrisk_bayes.model.description import FINISH, START, Fact, Node
from chainrisk_bayes.trees.agents.chain import Chain, Transition
from chainrisk_bayes.trees.agents.passages import Input, Passage
from chainrisk_bayes.trees.description import BasicEvent, state
from chainrisk_bayes.trees.from_pipeline.draws import Case
from chainrisk_bayes.trees.from_pipeline.executions import Execution

WRONG_EFFECT = "wrong_effect"
_FAILURES = {
    "error": ("error", "defect in a call of {tool}"),
    "fail": ("hit", "{shock} hits a call of {tool}"),
    "detect": ("missed", "{cause} is not detected"),
    "recover": ("unrecovered", "{cause} is not recovered"),
}
_FAILURES_OF_A_CHECK = {
    "fail": ("hit", "{shock} blinds a call of {tool}"),
    "detect": ("missed", "{tool} misses wrong work"),
    "recover": ("unrecovered", "{tool} does not fix flagged work"),
    "false_alarm": ("false_alarm", "false alarm in a call of {tool}"),
}


class Cause(NamedTuple):
    """What sets something off in a call, and the barrier that then fails, unless that is sure to."""

    initiator: BasicEvent
    barrier: BasicEvent | None = None
    tool: str = ""


class Fault(NamedTuple):
    """Wrong work is to blame. `check` is what the first check tool that it met did, if that matters."""

    check: BasicEvent | None = None


class State(NamedTuple):
    """The work, and `why` it is wrong or stopped.

    `facts` has for each watched fact of a tool its value in the last call, and for a wrong effect the first's fault.
    """

    work: str
    why: Cause | Fault | None
    facts: tuple[Fault | bool | None, ...]


class Mark(NamedTuple):
    """What happens in a transition from the state `source`."""

    source: State
    happened: frozenset[BasicEvent] = frozenset()
    spoils: Cause | None = None
    mends: bool = False


class _Failure(NamedTuple):
    """One draw of a call. It is the chain's input `number`, or else always falls as `is_sure` says."""

    event: BasicEvent
    number: int | None
    is_sure: bool = False


type _Path = Mapping[tuple[str, str], bool]  # Whether each draw goes wrong, by its owner and key.


class _Undecided(Exception):
    def __init__(self, key: tuple[str, str]) -> None:
        self.key = key


class Calls:
    """Explores all that one execution of an agent can do with the work that `arrived`."""

    def __init__(
        self, rules: AgentRules, executions: Mapping[str, Execution], case: Case, arrived: str, watched: Sequence[Fact]
    ) -> None:
        self._rules = rules
        self._executions = executions
        self._agent = executions[rules.agent.name]
        self._case = case
        self._watched = watched
        self._inputs: list[Input] = []
        self._failures = {name: dict(self._failures_of(executions[name])) for name in rules.agent.tools}
        self._options = [*rules.agent.tools, FINISH]
        self._rows = list(dict.fromkeys([rules.agent.row_after(START), *rules.moves]))
        self._states = [State(arrived, Fault() if arrived == WRONG else None, (None,) * len(watched))]
        self._transitions: list[Transition] = []
        self.endings: list[State] = []
        self.marks: list[Mark] = []
        for source in self._states:  # It grows as they are found.
            self._leave(source)

    def passage(self) -> Passage:
        rules = self._rules
        sizes = (len(self._states), len(self._rows), len(self._options), len(self.endings), rules.agent.steps + 1)
        shares = (self._agent.draws.shares_in(self._case, rules.moves[row].form) for row in self._rows)
        moves = [[(self._options.index(option), share) for option, share in row.items()] for row in shares]
        return Passage(Chain(*sizes, self._transitions), self._inputs, moves)

    def _failures_of(self, tool: Execution) -> Iterator[tuple[tuple[str, str], _Failure]]:
        name = tool.node.name
        steps = range(1, self._rules.agent.steps + 1) if name in self._rules.sloped else [1]
        for by_step in zip(*(self._rules.tool(name, step).events for step in steps), strict=True):
            draw = by_step[0]
            event = None if draw.forced_by else failure_of(tool, draw)
            if event is None:
                continue
            chances = [tool.draws.chance_in(self._case, each.form, event) for each in by_step]
            if draw.owner != name and self._case.levels[draw.owner] != "active":
                failure = _Failure(event, None)
            elif isinstance(chances[0], bool):
                failure = _Failure(event, None, chances[0])
            else:
                self._inputs.append(Input(event.item, event.node, event.layer, tuple(chances)))
                failure = _Failure(event, len(self._inputs))
            yield (draw.owner, draw.key), failure

    def _paths(self, tool: str, work: str, path: _Path) -> Iterator[tuple[Call, _Path]]:
        """Yield each way in which a call can go on from the draws of `path`."""

        def draw(event: Event) -> int:
            key = (event.owner, event.key)
            if key not in path:
                raise _Undecided(key)
            return path[key] != (self._failures[tool][key].event.role == "barrier")

        try:
            call = self._rules.tool(tool, 1)(draw, work)
        except _Undecided as undecided:
            failure = self._failures[tool][undecided.key]
            for fails in (failure.is_sure,) if failure.number is None else (False, True):
                yield from self._paths(tool, work, {**path, undecided.key: fails})
        else:
            yield call, path

    def _leave(self, source: State) -> None:
        agent = self._rules.agent
        at_limit = State(agent.on_limit, Cause(limit_of(self._agent)), source.facts)
        self._add(Mark(source), FINISH, (), source, None)
        for tool in agent.tools:
            self._add(Mark(source), tool, ((0, False),), at_limit, None)
            for call, path in self._paths(tool, source.work, {}):
                failures = [(self._failures[tool][key], fails) for key, fails in path.items()]
                inputs = [(each.number, fails) for each, fails in failures if each.number is not None]
                happened = frozenset(each.event for each, fails in failures if fails)
                spoils = self._cause(tool, path) if (source.work, call.work) == (CORRECT, WRONG) else None
                mark = Mark(source, happened, spoils, mends=source.work == WRONG and call.way == MENDED)
                row = agent.row_after(tool, call.is_detected) if call.work in WORK else None
                self._add(mark, tool, ((0, True), *inputs), self._after(source, tool, call, path), row)

    def _add(
        self, mark: Mark, option: str, inputs: tuple[tuple[int, bool], ...], target: State, row: str | None
    ) -> None:
        targets = self.endings if row is None else self._states
        if target not in targets:
            targets.append(target)
        source = self._states.index(mark.source)
        row_number = None if row is None else self._rows.index(row)
        self._transitions.append(
            Transition(source, self._options.index(option), inputs, targets.index(target), row_number)
        )
        self.marks.append(mark)

    def _after(self, source: State, name: str, call: Call, path: _Path) -> State:
        assert call.work is not None
        tool = self._executions[name]
        why: Cause | Fault | None = None
        if call.work == WRONG:
            why = source.why or Fault()
            if tool.node.traits.flags and why == Fault():
                why = Fault(self._lets_pass(name, path))
        elif call.work != CORRECT:
            why = self._stopped_by(tool, source, path)
        facts = (_fact_after(*known, tool.node, call, why) for known in zip(self._watched, source.facts, strict=True))
        return State(call.work, why, tuple(facts))

    def _stopped_by(self, tool: Execution, source: State, path: _Path) -> Cause | Fault:
        name = tool.node.name
        if tool.node.traits.ends_work:
            return Cause(state(f"{tool.at}.ran", f"{self._agent.at} calls {name}"))
        if not tool.node.traits.flags:
            return self._cause(name, path, barriers=("recover",))
        if source.work == WRONG:
            return Fault(state(f"{tool.at}.flagged", f"{tool.at} flags wrong work, and stops it"))
        return Cause(self._failures[name][name, "false_alarm"].event, self._barrier(name, (name, "recover")), name)

    def _cause(self, tool: str, path: _Path, barriers: Sequence[str] = ("detect", "recover")) -> Cause:
        """Return the first cause in a call at which one of these barriers fails."""
        owner, key = next(key for key, fails in path.items() if fails and key[1] in barriers)
        failures = self._failures[tool]
        initiator = failures[owner, "error" if owner == tool else "fail"].event
        if any(failures[owner, barrier].is_sure for barrier in barriers):
            return Cause(initiator, None, tool)
        return Cause(initiator, failures[owner, key].event, tool)

    def _barrier(self, tool: str, key: tuple[str, str]) -> BasicEvent | None:
        failure = self._failures[tool][key]
        return None if failure.is_sure and failure.event.role == "barrier" else failure.event

    def _lets_pass(self, check: str, path: _Path) -> BasicEvent | None:
        return self._barrier(check, next(key for key, fails in path.items() if fails))


def limit_of(agent: Execution) -> BasicEvent:
    return BasicEvent(f"{agent.at}.limit", 0.0, f"{agent.at} reaches its limit on steps")


def failure_of(tool: Execution, draw: Event) -> BasicEvent | None:
    """Return what goes wrong in a draw, unless a tool of this kind never makes it."""
    node = tool.node
    failures = _FAILURES_OF_A_CHECK if node.traits.flags else _FAILURES
    shock = None if draw.owner == node.name else tool.draws.model.shocks[draw.owner]
    if draw.key not in failures or node.traits.ends_work or (node.traits.flags and shock and draw.key != "fail"):
        return None
    key, words = failures[draw.key]
    cause = f"the hit of {draw.owner} on {tool.at}" if shock else f"a defect in {tool.at}"
    return tool.event(key, words.format(tool=tool.at, shock=draw.owner, cause=cause), shock=shock)


def _fact_after(
    fact: Fact, so_far: Fault | bool | None, tool: Node, call: Call, why: Cause | Fault | None
) -> Fault | bool | None:
    if fact.node not in (None, tool.name):
        return so_far
    if fact.name == WRONG_EFFECT:
        return why if so_far is None and tool.is_effect and isinstance(why, Fault) else so_far
    return call.facts(tool)[fact.name]
