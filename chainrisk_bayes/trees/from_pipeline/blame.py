"""The questions that tell an agent's endings apart, and the causes that share the blame for each answer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from chainrisk_bayes.exact.rules import WRONG
from chainrisk_bayes.model.kinds import STOPS
from chainrisk_bayes.trees.agents.chain import Trace
from chainrisk_bayes.trees.agents.passages import Measure
from chainrisk_bayes.trees.description import BasicEvent
from chainrisk_bayes.trees.from_pipeline.calls import Calls, Cause, Fault, State

type Key = int | str  # The number of a watched fact, or else the work that the agent hands on.
type Answers = tuple[bool, ...]  # To the questions on watched facts.
type _Why = Cause | Fault | None


class Share(NamedTuple):
    """A figure of the chain that counts against a `cause`, or with none against the wrong work that arrived."""

    figure: int
    cause: Cause | None
    fault: Fault | None = None


class Asked(NamedTuple):
    """A question that is asked after these `answers`, with its endings."""

    key: Key
    answers: Answers
    yes: Measure
    no: Measure
    shares: Sequence[Share]


class Blame:
    """Asks for each watched fact, then for each stop, and last for wrong work. Only what can happen is kept.

    `facts` has the event that stands for each watched fact of a tool.
    """

    def __init__(self, calls: Calls, facts: Sequence[BasicEvent]) -> None:
        self._marks = calls.marks
        self._endings = calls.endings
        self._facts = facts
        self._first_free = len(calls.endings) + len(calls.marks)
        self._traces: list[Trace] = []
        asked = [each for key in (*range(len(facts)), *STOPS, WRONG) for each in self._ask(key)]
        self.passage = replace(calls.passage(), traces=self._traces)
        possible = self.passage.possible()
        self.asked = [
            each._replace(
                no=[ending for ending in each.no if possible[ending]],
                shares=[share for share in each.shares if possible[share.figure]],
            )
            for each in asked
            if possible[list(each.yes)].any()
        ]

    def uses(self, event: BasicEvent) -> Measure:
        """Return the mean number of calls in which an event happens."""
        return [len(self._endings) + number for number, mark in enumerate(self._marks) if event in mark.happened]

    def _why(self, key: Key, ending: State) -> _Why:
        if isinstance(key, str):
            return ending.why if ending.work == key else None
        value = ending.facts[key]
        if isinstance(value, bool):
            return Cause(self._facts[key]) if value else None
        return value

    def _ask(self, key: Key) -> Iterator[Asked]:
        settled = (*STOPS, WRONG)[: (*STOPS, WRONG).index(key)] if isinstance(key, str) else ()
        groups: dict[Answers, dict[int, _Why]] = defaultdict(dict)
        for number, ending in enumerate(self._endings):
            if ending.work not in settled:
                earlier = ending.facts if isinstance(key, str) else ending.facts[:key]
                groups[tuple(map(bool, earlier))][number] = self._why(key, ending)
        traced = self._trace(groups, lambda source: isinstance(key, str) or source.facts[key] is None)
        for answers, whys in groups.items():
            direct = [Share(number, why) for number, why in whys.items() if isinstance(why, Cause)]
            yes = [number for number, why in whys.items() if why]
            no = [number for number, why in whys.items() if not why]
            yield Asked(key, answers, yes, no, [*traced[answers], *direct])

    def _trace(
        self, groups: Mapping[Answers, Mapping[int, _Why]], is_open: Callable[[State], bool]
    ) -> Mapping[Answers, list[Share]]:
        """Blame a fault on the call that spoilt the work for good: none mended it while the question was open."""
        classes: dict[tuple[Answers, Fault], list[int]] = defaultdict(list)
        for answers, whys in groups.items():
            for number, why in whys.items():
                if isinstance(why, Fault):
                    classes[answers, why].append(number)
        shares: dict[Answers, list[Share]] = defaultdict(list)
        if not classes:
            return shares
        marks = self._marks
        self._traces.append(Trace([not (mark.mends and is_open(mark.source)) for mark in marks], [*classes.values()]))
        origins = {number: mark.spoils for number, mark in enumerate(marks) if mark.spoils and is_open(mark.source)}
        arrived = {len(marks): None} if marks[0].source.work == WRONG else {}
        for number, cause in {**arrived, **origins}.items():
            for figure, (answers, fault) in enumerate(classes, self._first_free + number * len(classes)):
                shares[answers].append(Share(figure, cause, fault))
        self._first_free += (len(marks) + 1) * len(classes)
        return shares
