"""The calls of one execution of an agent as gates, by tool and not by step."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.exact.agents import AgentRules
from chainrisk_bayes.exact.rules import CORRECT, WRONG
from chainrisk_bayes.model.description import EFFECT_FACTS, Fact, Model, When, facts_of
from chainrisk_bayes.model.kinds import STOPS
from chainrisk_bayes.trees.agents.passages import Layer, Measure, Question
from chainrisk_bayes.trees.description import BasicEvent, state
from chainrisk_bayes.trees.from_pipeline.blame import Asked, Blame, Key, Share
from chainrisk_bayes.trees.from_pipeline.calls import WRONG_EFFECT, Calls, Cause, failure_of, limit_of
from chainrisk_bayes.trees.from_pipeline.draws import Case
from chainrisk_bayes.trees.from_pipeline.executions import Execution
from chainrisk_bayes.trees.from_pipeline.sketch import NO, YES
from chainrisk_bayes.trees.from_pipeline.work import Work, spoilt, stopped
from chainrisk_bayes.trees.ids import without_attempts

_MOST_WATCHED = 5  # Each doubles or trebles the states of the chain.
_STATES = ("ran", "applied", "flagged")


def watched_in(model: Model, when: When) -> tuple[Fact, ...]:
    """Return the facts about tools that a top event rests on, with wrong effects first."""
    watched = []
    for fact in facts_of(when):
        if fact.node is None:
            if fact.name == WRONG_EFFECT and model.agents:
                watched.append(Fact(WRONG_EFFECT))
        elif model.nodes[fact.node].agent and (fact.name == WRONG_EFFECT or fact.name not in EFFECT_FACTS):
            if model.loops_around[fact.node] and fact.name != WRONG_EFFECT:  # It tells which call is the last.
                watched.append(Fact("ran", fact.node))
            watched.append(Fact(fact.name, fact.node))
    return tuple(sorted(dict.fromkeys(watched), key=lambda fact: fact.name != WRONG_EFFECT))


class AgentCalls:
    """`executions` has the agent's own, and one for each tool that stands for all its calls."""

    def __init__(self, agent: Execution, watched: Iterable[Fact]) -> None:
        self._agent = agent
        self._draws = agent.draws
        self._sketch = agent.sketch
        node = agent.node
        self._rules = AgentRules(agent.draws.model, node, agent.attempt)
        self.tools = {
            name: Execution(agent.draws, agent.draws.model.nodes[name], agent.attempts) for name in node.tools
        }
        writes = any(tool.node.is_effect for tool in self.tools.values())
        self._watched = [fact for fact in watched if fact.node in self.tools or (fact.node is None and writes)]
        if len(self._watched) > _MOST_WATCHED:
            raise LimitError(
                f"A fault tree can follow {_MOST_WATCHED} facts about the tools of {node.name}, and this top event "
                f"needs {listed(map(str, self._watched))}. Split it into several top events."
            )
        self._number()

    def _number(self) -> None:
        """Whether or not this tree needs them, so that all trees agree."""
        for name, tool in self.tools.items():
            for draw in self._rules.tool(name, 1).events:
                if event := failure_of(tool, draw):
                    self._draws.number(event, draw.form)
        self._draws.ids.add(limit_of(self._agent).name, "", is_state=False)

    def __call__(self, work: Work) -> Work:
        """Return the work as the calls leave it, and record the watched facts."""
        sketch = self._sketch
        at = self._agent.at
        # Only checks and facts can tell whether the work came wrong.
        is_blind = not (self._watched or any(tool.node.traits.flags for tool in self.tools.values()))
        arrivals = {CORRECT: YES} if is_blind else {CORRECT: sketch.no(work.wrong), WRONG: work.wrong}
        gates = self._gates(work, {arrived: holds for arrived, holds in arrivals.items() if holds != NO})
        for tool in self.tools.values():
            tool.given = self._agent.given
            tool.facts["ran"] = NO
        for number, fact in enumerate(self._watched):
            execution = self.tools[fact.node] if fact.node else self._agent
            execution.facts[fact.name] = sketch.all([work.live, gates[number]], f"{at} runs, and {self._words(number)}")
        stops: dict[str, int] = {}
        for stop in STOPS:
            earlier = sketch.any(stops.values(), f"{at} stops otherwise")
            stops[stop] = sketch.all([gates[stop], sketch.no(earlier)], f"{at} stops as {stop}, and not otherwise")
        if not is_blind:
            work = Work(work.live, NO, work.stops, work.routes)
        return stopped(sketch, spoilt(sketch, work, gates[WRONG], f"the calls of {at}"), stops, f"the calls of {at}")

    def _gates(self, work: Work, arrivals: Mapping[str, int]) -> dict[Key, int]:
        """Return where each question is answered with yes, if no earlier stop is."""
        sketch = self._sketch
        rules = self._rules
        draws = [*rules.moves.values(), *(draw for name in self.tools for draw in rules.tool(name, 1).events)]
        facts = [self._fact_event(number) for number in range(len(self._watched))]
        parts: dict[Key, list[int]] = {key: [] for key in (*range(len(facts)), *STOPS, WRONG)}
        for case in self._draws.joint_cases(
            [draw.form for draw in draws], [draw.given for draw in draws if draw.given]
        ):
            for arrived, holds in arrivals.items():
                executions = {self._agent.node.name: self._agent, **self.tools}
                blame = Blame(Calls(rules, executions, case, arrived, self._watched), facts)
                words = (*case.words, f"{arrived} work arriving") if WRONG in arrivals else case.words
                answers, probe = self._in_case(blame, replace(case, words=words), arrived)
                for key, gate in answers.items():
                    name = f"{self._words(key)}, with {' and '.join(words)}"
                    parts[key].append(sketch.all([*case.given, holds, gate], name))
                self._draws.probes.append(sketch.all([*self._agent.given, work.live, *case.given, holds, probe]))
        return {key: sketch.any(gates, self._words(key)) for key, gates in parts.items()}

    def _in_case(self, blame: Blame, case: Case, arrived: str) -> tuple[dict[Key, int], int]:
        """Add a passage. Return the gate of each question, and the probe."""
        sketch = self._sketch
        events = _Events(self._agent, blame, case)
        parts: dict[Key, list[int]] = defaultdict(list)

        def answer(key: Key) -> int:
            return sketch.any(parts.get(key, ()), f"{self._words(key)}, whatever else holds")

        for asked in blame.asked:
            given = [answer(number) if yes else sketch.no(answer(number)) for number, yes in enumerate(asked.answers)]
            tags = ["wrong work"] if arrived == WRONG else []
            tags += [str(fact) for fact, yes in zip(self._watched, asked.answers, strict=False) if yes]
            if asked.key == WRONG and any(fact.name == WRONG_EFFECT for fact in self._watched):
                tags.append("output")
            gate = events.answer(asked, tags, self._words(asked.key))
            parts[asked.key].append(sketch.all([*given, gate], f"{self._words(asked.key)}, given its other facts"))
        probe = events.finish()
        return {key: answer(key) for key in parts}, probe

    def _words(self, key: Key) -> str:
        at = self._agent.at
        if isinstance(key, str):
            return f"the tools of {at} leave the work wrong" if key == WRONG else f"{at} ends its calls as {key}"
        fact = self._watched[key]
        tool = self.tools[fact.node].at if fact.node else f"a tool of {at}"
        if fact.name == WRONG_EFFECT:
            return f"{tool} is applied with wrong work"
        return f"{tool} is called" if fact.name == "ran" else f"the last call of {tool} has the fact {fact.name}"

    def _fact_event(self, number: int) -> BasicEvent:
        fact = self._watched[number]
        at = self.tools[fact.node].at if fact.node else self._agent.at
        role = "state" if fact.name in _STATES else "initiator"
        return BasicEvent(f"{at}.{fact.name}", 0.0, self._words(number), role)


class _Events:
    """Writes the events of one passage, and gathers the questions that give their chances."""

    def __init__(self, agent: Execution, blame: Blame, case: Case) -> None:
        self._draws = agent.draws
        self._sketch = agent.sketch
        self._at = agent.at
        self._name = agent.node.name
        self._blame = blame
        self._case = case
        self._questions: list[Question] = []
        self._prefix = f"[passage {len(agent.draws.passages)}]"
        self._count = 0

    def finish(self) -> int:
        """Keep the passage, and return its probe."""
        self._draws.passages.append(replace(self._blame.passage, questions=self._questions, probe=self._prefix))
        return self._sketch.event(replace(state(f"{self._at} probe", ""), chance=self._prefix))

    def answer(self, asked: Asked, tags: Sequence[str], words: str) -> int:
        if not asked.no:
            return YES
        by_initiator: dict[BasicEvent | None, list[Share]] = defaultdict(list)
        for share in asked.shares:
            by_initiator[share.cause.initiator if share.cause else None].append(share)
        causes = [self._cause(shares, tags, asked.key) for shares in by_initiator.values()]
        self._questions.append(Question(asked.yes, asked.no, [layers for _, layers in causes]))
        return self._sketch.any([gate for gate, _ in causes], self._in_case(words))

    def _cause(self, shares: Sequence[Share], tags: Sequence[str], key: Key) -> tuple[int, list[Layer]]:
        """Return the AND of an initiator, the barriers of its own call, and what lets its wrong work go on."""
        sketch = self._sketch
        cause = shares[0].cause
        if cause and cause.tool and key in STOPS:
            tags = [*tags, str(key)]
        unchecked = state(f"{self._at}.unchecked", f"no check tool of {self._at} stands in the way")
        parts = []
        if cause:
            parts.append(self._layer({cause.initiator: [share.figure for share in shares]}, tags, ""))
            barriers = _figures_by((share.cause.barrier, share) for share in shares if share.cause)
            if barriers:
                parts.append(self._layer(barriers, tags, f"{cause.tool} does not contain its fault"))
        if not cause or any(share.fault and share.fault.check for share in shares):
            checks = _figures_by(((share.fault and share.fault.check) or unchecked, share) for share in shares)
            own_tags = [*tags, _origin(cause)] if cause else tags
            whose = f"the fault of {_origin(cause)}" if cause else "the fault that arrived"
            parts.append(self._layer(checks, own_tags, f"no check tool of {self._at} fixes {whose}"))
        gate = sketch.all([gate for gate, _ in parts], self._in_case(self._cause_words(cause, key)))
        return gate, [layer for _, layer in parts]

    def _in_case(self, words: str) -> str:
        return f"{words} ({', '.join(self._case.words)})" if self._case.words else words

    def _cause_words(self, cause: Cause | None, key: Key) -> str:
        if cause is None:
            return f"wrong work gets through {self._at}"
        numbers = self._at.removeprefix(self._name)
        hit = ", once hit," if cause.initiator.role == "hit" else ""
        return f"a call of {cause.tool}{numbers}{hit} {'stops' if key in STOPS else 'spoils'} the work"

    def _layer(self, blame: Mapping[BasicEvent, Measure], tags: Sequence[str], words: str) -> tuple[int, Layer]:
        named = {}
        numbers = []
        for event, measure in blame.items():
            self._count += 1
            chance = f"{self._prefix} {self._count}"
            named[chance] = measure
            numbers.append(self._sketch.event(self._named(event, tags, chance)))
        met = [figure for event in blame for figure in self._blame.uses(event)]
        return self._sketch.any(numbers, self._in_case(words)), Layer(named, met)

    def _named(self, event: BasicEvent, tags: Sequence[str], chance: str) -> BasicEvent:
        case = self._case
        shocks = [name for name in self._draws.model.shocks if case.levels.get(name) == "active"]
        if event.role == "hit" or event.node in shocks:  # Its name has its own shock already.
            shocks = [name for name in shocks if not event.name.startswith(f"{name}.")]
        short = event.name + "".join(f"[{tag}]" for tag in (*tags, *shocks))
        # The tools' facts, which only some trees have, share the number of the limit.
        family = event.item or (f"{self._name}.limit" if event.role == "initiator" else without_attempts(event.name))
        self._draws.ids.add(short, family, is_state=event.role == "state")
        return replace(event, name=short + case.suffix, short=short, label=self._in_case(event.label), chance=chance)


def _figures_by(shares: Iterable[tuple[BasicEvent | None, Share]]) -> dict[BasicEvent, list[int]]:
    figures = defaultdict(list)
    for event, share in shares:
        if event:
            figures[event].append(share.figure)
    return figures


def _origin(cause: Cause) -> str:
    return f"hit on {cause.tool}" if cause.initiator.role == "hit" else cause.tool
