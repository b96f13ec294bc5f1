"""What an agent does: it draws a tool, calls it, and draws again.

The chain's state is the work and the row of `next` that holds. Each step multiplies that state by the transition
matrix, so the cost is the steps times the moves, however many sequences of calls there are.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from chainrisk_bayes.exact import rules
from chainrisk_bayes.exact.network import Draw, Event, Network, Variable
from chainrisk_bayes.exact.rules import CORRECT, WORK, WRONG, Calls, Causes, Sent, Work
from chainrisk_bayes.model.chances import Chance, Split, held_at, is_sloped_on_step, narrowed, options_of
from chainrisk_bayes.model.covariates import STEP
from chainrisk_bayes.model.description import FINISH, START, Model, Node
from chainrisk_bayes.model.kinds import STOPS

OTHER_PATH = "other path"
_NO_CAUSES = Causes()


class Position(NamedTuple):
    """The work between two calls, and the row of `next` that holds. Once the agent has ended there is no row."""

    work: Work
    row: str | None = None


class Choice(NamedTuple):
    """The work, and the tool that it goes to, if any."""

    work: Work
    tool: str | None = None


class Call(NamedTuple):
    """One step. `own_cause` is the `causes` without any shock's, and `way` is what a check did about its flag."""

    work: Work
    tool: str | None = None
    arrived: Work = None
    own_cause: Causes = _NO_CAUSES
    causes: Causes = _NO_CAUSES
    way: str | None = None

    @property
    def is_detected(self) -> bool:
        return self.causes.detected or self.way is not None

    def facts(self, tool: Node) -> Mapping[str, bool]:
        """Return the facts of a call of this tool."""
        causes = self.causes
        return {
            "ran": True,
            "defect": causes.occurred(),
            "detected": causes.detected,
            "recovered": self.way == rules.MENDED or (causes.detected and not causes.unrecovered),
            "wrong": self.work == WRONG,
            "flagged": self.way is not None,
            "timed_out": False,
            "applied": tool.is_effect and self.work in WORK,
        }

    def part(self, tool: Node, name: str) -> Work | Sent | Causes | Calls:
        """Return a field of an `Execution` of this tool, which did not run here if the call is another's."""
        own = self if self.tool == tool.name else Call(None)
        match name:
            case "output" if tool.traits.flags:
                return Sent(own.work, own.way)
            case "output" | "work":
                return own.work
            case "calls":
                return Calls(calling=False, applied=int(tool.is_effect and own.work in WORK))
        found: Work | Causes = getattr(own, name)
        return found


class _Hit(NamedTuple):
    occurs: Event
    detect: Event
    recover: Event


class ToolRule:
    """What a call of one tool does, at one attempt and step."""

    def __init__(self, model: Model, tool: Node, attempt: int, step: int) -> None:
        self.tool = tool
        at_step = {STEP.name: model.step_scale.x([step]).item()}

        def event(owner: str, key: str, chance: Chance, given: str | None = None, fault: str | None = None) -> Event:
            form = narrowed(chance, {}, attempt)
            return Event(owner, key, held_at(form, at_step) if owner == tool.name else form, (), given, fault)

        self._error = event(tool.name, "error", tool.error_on_task)
        self._forced_error = event(tool.name, "error", tool.error_on_task, fault=tool.name)
        self._detect = event(tool.name, "detect", tool.detect)
        self._recover = event(tool.name, "recover", tool.recover)
        self._false_alarm = event(tool.name, "false_alarm", tool.false_alarm)
        self._hits = [
            _Hit(
                event(shock.name, "fail", shock.fail, given=shock.name),
                event(shock.name, "detect", shock.detect),
                event(shock.name, "recover", shock.recover),
            )
            for shock in model.shocks_on[tool.name]
        ]

    @property
    def events(self) -> list[Event]:
        own = [self._error, self._forced_error, self._detect, self._recover, self._false_alarm]
        return [*own, *(event for hit in self._hits for event in hit)]

    def __call__(self, draw: Draw, work: Work, may_be_forced: bool = False) -> Call:
        tool = self.tool
        if tool.traits.ends_work:
            return Call(tool.outcome, tool.name, work)
        if tool.traits.flags:
            verdict = self._verdict(draw, work)
            return Call(verdict.work, tool.name, work, way=verdict.way)
        error = self._forced_error if may_be_forced else self._error
        own_cause = causes = rules.add_cause(draw, _NO_CAUSES, error, self._detect, self._recover)
        for hit in self._hits:
            causes = rules.add_cause(draw, causes, *hit)
        return Call(rules.after_defects(tool, work, causes), tool.name, work, own_cause, causes)

    def _verdict(self, draw: Draw, work: Work) -> Sent:
        is_blind = any(draw(hit.occurs) for hit in self._hits)
        if is_blind or not draw(self._detect if work == WRONG else self._false_alarm):
            return Sent(work)
        if draw(self._recover):
            return Sent(CORRECT, rules.MENDED)
        return Sent(self.tool.on_flag, rules.STOPPED) if self.tool.stops_flagged else Sent(work, rules.HANDED_ON)


class AgentRules:
    """The rules of one agent, at one attempt of its innermost loop."""

    def __init__(self, model: Model, agent: Node, attempt: int) -> None:
        self.model = model
        self.agent = agent
        self.names = frozenset(agent.tools)
        self._attempt = attempt
        self.moves: Mapping[str, Event] = {
            row: Event(agent.name, "next", narrowed(shares, {}, attempt), tuple(options_of(shares)))
            for row, shares in agent.next
        }
        self.sloped = {name for name in agent.tools if is_sloped_on_step(model.nodes[name].forms.values())}
        self._tools: dict[tuple[str, int], ToolRule] = {}

    def tool(self, name: str, step: int) -> ToolRule:
        """Steps that a tool's chances do not tell apart share its rule."""
        key = (name, step if name in self.sloped else 1)
        if key not in self._tools:
            self._tools[key] = ToolRule(self.model, self.model.nodes[name], self._attempt, key[1])
        return self._tools[key]

    def start(self, work: Work) -> Position:
        return Position(work, self.agent.row_after(START) if work in WORK else None)

    def choose(self, draw: Draw, position: Position) -> Choice:
        if position.row is None:
            return Choice(position.work)
        move = self.moves[position.row]
        option = move.options[draw(move)]
        return Choice(position.work, None if option == FINISH else option)

    def call(self, step: int, forcible: Collection[str], draw: Draw, choice: Choice, *spent: bool) -> Call:
        """`spent` says of each of the `forcible` tools whether it has had its first call, which a ledger may force."""
        if choice.tool is None:
            return Call(choice.work)
        may_be_forced = (choice.tool, False) in zip(forcible, spent, strict=True)
        return self.tool(choice.tool, step)(draw, choice.work, may_be_forced)

    def after(self, call: Call) -> Position:
        if call.tool is None or call.work not in WORK:
            return Position(call.work)
        return Position(call.work, self.agent.row_after(call.tool, call.is_detected))

    def at_the_limit(self, draw: Draw, position: Position) -> Work:
        choice = self.choose(draw, position)
        return choice.work if choice.tool is None else self.agent.on_limit


@dataclass(frozen=True, eq=False, kw_only=True)
class Passage(Event):
    """All the calls of one execution as a single draw: how they leave the work that `arrived`.

    A ledger's row gives its chances, along the path that the row records. The way `OTHER_PATH` has the rest.
    """

    rules: AgentRules
    arrived: Work

    @property
    def parts(self) -> list[Event]:
        tools = (self.rules.tool(name, 1) for name in self.rules.agent.tools)
        return [*self.rules.moves.values(), *(event for tool in tools for event in tool.events)]


def passage(network: Network, agent: AgentRules, label: str, arrived: Variable) -> Variable:
    """Add an agent's calls to a network as one `Passage`, in a layer of its own."""
    tools = [agent.model.nodes[name] for name in agent.agent.tools]
    stops = {agent.agent.on_limit}.union(*((tool.outcome, tool.on_flag, tool.on_unrecovered) for tool in tools))
    ways = (*WORK, *(stop for stop in STOPS if stop in stops), OTHER_PATH)
    name = agent.agent.name
    events = {work: Passage(name, "path", Split(()), ways, rules=agent, arrived=work) for work in WORK}

    def rule(draw: Draw, work: Work) -> Work:
        return ways[draw(events[work])] if work in events else work

    passed = network.drawn(f"{label} calls", (arrived,), rule, network.new_layer())
    network.new_layer()
    return passed


class Chain(NamedTuple):
    """A `Call` for each step, the work as the last leaves it, and whether each forcible tool has been called."""

    calls: list[Variable]
    work: Variable
    spent: dict[str, Variable]


def chain(network: Network, agent: AgentRules, label: str, arrived: Variable, spent: Mapping[str, Variable]) -> Chain:
    """Add an agent's steps to a network. `spent` has the tools whose first call a ledger may force."""
    spent = dict(spent)
    call_rule = partial(agent.call, 1, tuple(spent))
    calls = []
    position = network.derived(f"{label} start", (arrived,), agent.start)
    for step in range(1, agent.agent.steps + 1):
        if agent.sloped:
            call_rule = partial(agent.call, step, tuple(spent))
        choice = network.repeated(f"{label} choice {step}", (position,), agent.choose, network.new_layer())
        call = network.repeated(f"{label} call {step}", (choice, *spent.values()), call_rule, network.new_layer())
        for tool, before in spent.items():
            spent[tool] = network.derived(f"{tool} spent", (call, before), partial(_is_spent, tool))
        position = network.derived(f"{label} after {step}", (call,), agent.after)
        calls.append(call)
    work = network.drawn(f"{label} finish", (position,), agent.at_the_limit, network.new_layer())
    return Chain(calls, work, spent)


def _is_spent(tool: str, call: Call, before: bool) -> bool:
    return before or call.tool == tool
