"""What one execution of each kind of node does, as gates.

The name given to a gate is what its box says in a drawing: a short sentence on what happens, such as "draft#2 goes
wrong". One on the flow of work starts with "work" or "wrong work", so that "no" can stand before it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from chainrisk_bayes.model.chances import Chance
from chainrisk_bayes.model.circumstances import Shock
from chainrisk_bayes.model.description import Node
from chainrisk_bayes.model.kinds import UnhandledKind
from chainrisk_bayes.trees.description import BasicEvent, state
from chainrisk_bayes.trees.from_pipeline.candidates import Candidates
from chainrisk_bayes.trees.from_pipeline.draws import Draws
from chainrisk_bayes.trees.from_pipeline.sketch import NO, YES
from chainrisk_bayes.trees.from_pipeline.work import Route, Work, merged, spoilt, stopped, with_stop

_LAYERS = {
    "error": "defect",
    "timeout": "timeout",
    "false_alarm": "false alarm",
    "missed": "detection",
    "unconfirmed": "detection",
    "unrecovered": "recovery",
    "uncompensated": "recovery",
    "misselected": "selection",
}
_INITIATORS = ("error", "timeout", "false_alarm")


class _Cause(NamedTuple):
    """A node's own defect, or a shock's hit on it."""

    occurs: int
    words: str
    detect: Chance
    recover: Chance
    shock: Shock | None = None


class _Vote(NamedTuple):
    """Where a member would let wrong work pass, and where it would flag correct work."""

    passes_wrong: int = YES
    flags_correct: int = NO


class Electorate(NamedTuple):
    """A voter's candidates and its `k`, in the runs in which `holds`."""

    holds: int
    candidates: Candidates
    k: int


@dataclass
class Execution:
    """`facts` and `calls` suppose all of `given`: that this attempt takes place, on the node's routes.

    `calls` has where each call of an effect is applied. `unmended` is a check's flagged work that it does not mend.
    A panel has the executions of its `members`, each of which has a `vote`. A fan has those of its `copies`, and a
    voter after one whose width varies has `electorates`.
    """

    draws: Draws
    node: Node
    attempts: tuple[int, ...]
    given: list[int] = field(default_factory=list)
    facts: dict[str, int] = field(default_factory=dict)
    calls: list[int] = field(default_factory=list)
    unmended: int = NO
    goes_back: bool = False
    absent_together: bool = False
    routes: dict[str, int] = field(default_factory=dict)
    members: Sequence["Execution"] = ()
    vote: _Vote = field(default_factory=_Vote)
    copy: int = 0
    copies: list["Execution"] = field(default_factory=list)
    electorates: Sequence[Electorate] = ()
    call_tools: Callable[[Work], Work] | None = None  # An agent's.

    def __post_init__(self) -> None:
        self.sketch = self.draws.sketch
        numbers = "".join(f"#{attempt}" for attempt in self.attempts)
        self.at = self.node.name + (f"[{self.copy}]" if self.copy else "") + numbers
        self.ballot = self.node.panel + numbers if self.node.panel else ""
        self.attempt = self.attempts[-1] if self.attempts else 1

    def event(self, key: str, label: str, call: str = "", shock: Shock | None = None) -> BasicEvent:
        owner = shock.name if shock else self.node.name
        name = f"{owner}.{key}[{self.at}]" if shock else f"{self.at}.{key}{call}"
        if key not in _LAYERS:
            return BasicEvent(name, 0.0, label, role="hit", ballot=self.ballot)
        role = "initiator" if key in _INITIATORS else "barrier"
        item = f"{owner}.{key}"
        return BasicEvent(name, 0.0, label, role, item, node=owner, layer=_LAYERS[key], ballot=self.ballot)

    def draw(self, chance: Chance, key: str, label: str, call: str = "", shock: Shock | None = None) -> int:
        """Add an initiator or hit with this chance, or the failure of a barrier with one minus it."""
        event = self.event(key, label, call, shock)
        return self.draws.happens(chance, self.attempt, event, inverted=event.role == "barrier")

    def _hit(self, shock: Shock) -> int:
        name = f"{shock.name} {'blinds' if self.node.traits.flags else 'hits'} {self.at}"
        hit = self.draw(shock.fail, "hit", f"{name}, if active", shock=shock)
        return self.sketch.all([self.draws.contexts[shock.name]["active"], hit], name)

    def run(self, inputs: Sequence[Work]) -> Work:
        """Return the node's output. A check's `unmended` work is absent from it."""
        work = merged(self.sketch, inputs, f"at {self.at}")
        match self.node.kind:
            case "stage":
                work = self._calls(self._defects(self._begun(work)))
            case "router":
                work = self._defects(self._begun(work))
            case "redundant":
                work = self._defects(self._begun(self._select(self._candidates(inputs), work)))
            case "voter":
                work = self._defects(self._begun(self._vote(self._candidates(inputs), work)))
            case "check" if self.node.panel:
                self._cast_vote(self._begun(work))
            case "check":
                work = self._check(self._begun(work))
            case "panel":
                work = self._poll(self._begun(work))
            case "agent":
                assert self.call_tools is not None
                work = self._begun(work)
                work = self._defects(self.call_tools(work))
            case "stop":
                work = stopped(self.sketch, self._begun(work), {self.node.outcome: YES}, self.at)
            case kind:
                raise UnhandledKind("a pipeline's fault tree", kind)
        self.facts["wrong"] = work.wrong
        return work

    def _begun(self, work: Work) -> Work:
        """Record that the node runs on this work."""
        self.given += work.taken
        self.facts.setdefault("ran", work.live)
        return work

    def route(self, work: Work, targets: Sequence[str]) -> dict[str, Work]:
        """Return what a router hands to each of its successors."""
        assert self.node.routes is not None
        events = {target: state(f"{self.at}.route[{target}]", f"{self.at} routes to {target}") for target in targets}
        self.routes = self.draws.shares(self.node.routes, self.attempt, events)
        self.facts["routed"] = work.live
        routes = {target: Route(self.node.name, self.attempts, target, self.routes[target]) for target in targets}
        return {target: replace(work, routes=(*work.routes, route)) for target, route in routes.items()}

    def _causes(self) -> list[_Cause]:
        node = self.node
        defect = self.draw(node.error_on_task, "error", f"defect in {self.at}")
        causes = [_Cause(defect, f"a defect in {self.at}", node.detect, node.recover)]
        for shock in self.draws.model.shocks_on[node.name]:
            causes.append(
                _Cause(self._hit(shock), f"the hit of {shock.name} on {self.at}", shock.detect, shock.recover, shock)
            )
        return causes

    def _defects(self, work: Work) -> Work:
        sketch = self.sketch
        at = self.at
        stop = self.node.on_unrecovered
        causes = self._causes()
        escapes = []
        detected = []
        stuck = []
        for cause in causes:
            missed = self.draw(cause.detect, "missed", f"{cause.words} is not detected", shock=cause.shock)
            unrecovered = self.draw(cause.recover, "unrecovered", f"{cause.words} is not recovered", shock=cause.shock)
            uncontained = missed if stop else sketch.any([missed, unrecovered], f"{cause.words} is not contained")
            escapes.append(sketch.all([cause.occurs, uncontained], f"{cause.words} escapes"))
            detected.append(sketch.all([cause.occurs, sketch.no(missed)], f"{cause.words} is detected"))
            stuck.append(sketch.all([detected[-1], unrecovered], f"{cause.words} is detected but not recovered"))
        any_stuck = sketch.any(stuck, f"{at} detects a fault and cannot recover")
        any_occurs = sketch.any([cause.occurs for cause in causes], f"{at} goes wrong")
        self.facts["defect"] = sketch.all([work.live, any_occurs], f"{at} runs and goes wrong")
        any_detected = sketch.any(detected, f"{at} detects a fault")
        self.facts["detected"] = sketch.all([work.live, any_detected], f"{at} runs and detects a fault")
        self.facts["recovered"] = sketch.all([self.facts["detected"], sketch.no(any_stuck)], f"{at} recovers")
        work = spoilt(sketch, work, sketch.any(escapes, f"a fault of {at} escapes", loose=True), at)
        return stopped(sketch, work, {stop: any_stuck}, at) if stop else work

    def _candidates(self, inputs: Sequence[Work]) -> Candidates:
        return Candidates(self.sketch, inputs, self.at, absent_together=self.absent_together)

    def _select(self, candidates: Candidates, plain: Work) -> Work:
        sketch = self.sketch
        at = self.at
        work = candidates.before_choice(plain)
        count = len(candidates.works)
        some_wrong = candidates.enough_wrong(1, f"some candidate for {at} is wrong")
        words = f"all candidates for {at} are wrong"
        if candidates.arrive_together:
            all_wrong = candidates.enough_wrong(count, words)
        else:
            all_wrong = sketch.all([some_wrong, candidates.enough_lost(count, f"{words} or missing")], words)
        misselected = self.draw(self.node.select, "misselected", f"{at} picks a wrong candidate")
        passed_over = sketch.all([some_wrong, misselected], f"{at} passes over a correct candidate")
        return replace(work, wrong=sketch.any([all_wrong, passed_over], f"{at} hands on a wrong candidate"))

    def _vote(self, candidates: Candidates, plain: Work) -> Work:
        sketch = self.sketch
        node = self.node
        at = self.at
        work = candidates.before_choice(plain)
        self.facts["ran"] = work.live
        agree = state(f"{at}.agree", f"the wrong votes at {at} coincide")
        differ = state(f"{at}.differ", f"the wrong votes at {at} differ")
        agrees, differs = self.draws.either(node.agree, self.attempt, agree, differ)
        wrong, lost = zip(*map(self._count, self.electorates or [Electorate(YES, candidates, node.k)]), strict=True)
        enough_wrong = sketch.any(wrong, f"enough votes at {at} are wrong")
        too_few = sketch.any(lost, f"too few votes at {at} are correct")
        scattered = sketch.all([enough_wrong, differs], f"wrong votes at {at} are many, and differ")
        no_majority = sketch.all([work.live, too_few, sketch.no(enough_wrong)], f"{at} finds no majority")
        splits = sketch.any([scattered, no_majority], f"the vote at {at} splits")
        decides = sketch.all([work.live, sketch.no(splits)], f"{at} reaches a decision")
        wrong_wins = sketch.all([enough_wrong, agrees], f"wrong work wins the vote at {at}")
        return with_stop(sketch, replace(work, live=decides, wrong=wrong_wins), node.on_split, splits, at)

    def _count(self, electorate: Electorate) -> tuple[int, int]:
        """Return where enough of the votes are wrong, and where too few are correct."""
        holds, candidates, k = electorate
        at = self.at
        count = len(candidates.works)
        wrong = candidates.enough_wrong(k, f"{k} or more votes at {at} are wrong")
        enough_lost = candidates.enough_wrong if candidates.arrive_together else candidates.enough_lost
        lost = enough_lost(count - k + 1, f"too few votes at {at} are correct")
        return (
            self.sketch.all([holds, wrong], f"{at} has {count} candidates, and enough are wrong"),
            self.sketch.all([holds, lost], f"{at} has {count} candidates, and too few are correct"),
        )

    def _blindness(self) -> int:
        hits = [self._hit(shock) for shock in self.draws.model.shocks_on[self.node.name]]
        return self.sketch.any(hits, f"{self.at} is blinded")

    def _cast_vote(self, work: Work) -> None:
        """A member's flag is no state of its own, or cut sets would list every majority that could send work back."""
        sketch = self.sketch
        at = self.at
        blind = self._blindness()
        missed = self.draw(self.node.drawn_vote("detect"), "missed", f"{at} misses wrong work")
        false_alarm = self.draw(self.node.drawn_vote("false_alarm"), "false_alarm", f"false alarm at {at}")
        self.vote = _Vote(
            passes_wrong=sketch.any([missed, blind], f"{at} fails to flag"),
            flags_correct=sketch.all([false_alarm, sketch.no(blind)], f"{at} is not blinded, and raises a false alarm"),
        )
        self.facts["flagged"] = self._flag(work, sketch.no(self.vote.passes_wrong), self.vote.flags_correct)
        self.facts["recovered"] = NO

    def _poll(self, work: Work) -> Work:
        sketch = self.sketch
        k = self.node.k
        passes, alarms = zip(*(member.vote for member in self.members), strict=True)
        enough = len(passes) - k + 1
        missed = sketch.at_least(enough, passes, f"{enough} or more members of {self.at} miss wrong work")
        false_alarm = sketch.at_least(k, alarms, f"{k} or more members of {self.at} raise a false alarm")
        return self._verdict(work, self._blindness(), missed, sketch.no(missed), false_alarm)

    def _check(self, work: Work) -> Work:
        node = self.node
        at = self.at
        blind = self._blindness()
        miss = self.event("missed", f"{at} misses wrong work")
        flag = state(f"{at}.flagged", f"{at} detects wrong work")
        missed, detects = self.draws.either(node.detect, self.attempt, miss, flag, inverted=True)
        false_alarm = self.draw(node.false_alarm, "false_alarm", f"false alarm at {at}")
        return self._verdict(work, blind, missed, detects, false_alarm)

    def _flag(self, work: Work, detects: int, false_alarm: int, *, can_be_blind: bool = False) -> int:
        sketch = self.sketch
        at = self.at
        rightly = sketch.all([work.wrong, detects], f"{at} flags wrong work")
        # Checks of one piece of work share this gate, so it is named after their source.
        arrives = f"comes from {work.source}" if work.source else f"reaches {at}"
        correct = sketch.all([work.live, sketch.no(work.wrong)], f"correct work {arrives}")
        falsely = sketch.all([correct, false_alarm], f"{at} flags correct work")
        return sketch.any([rightly, falsely], f"{at} would flag the work" if can_be_blind else f"{at} flags the work")

    def _verdict(self, work: Work, blind: int, missed: int, detects: int, false_alarm: int) -> Work:
        sketch = self.sketch
        at = self.at
        unrecovered = self.draw(self.node.recover, "unrecovered", f"{at} does not fix flagged work")
        would_flag = self._flag(work, detects, false_alarm, can_be_blind=blind != NO)
        flagged = sketch.all([would_flag, sketch.no(blind)], f"{at} flags the work")
        self.unmended = sketch.all([flagged, unrecovered], f"{at} flags the work and does not fix it")
        self.facts["flagged"] = flagged
        self.facts["recovered"] = sketch.all([flagged, sketch.no(unrecovered)], f"{at} fixes the work")

        live = sketch.all([work.live, sketch.no(self.unmended)], f"work passes {at}", loose=True)
        fails_to_flag = sketch.any([missed, blind], f"{at} fails to flag")
        wrong = sketch.all([work.wrong, fails_to_flag], f"wrong work slips past {at}")
        return Work(live, wrong, work.stops, work.routes)

    def _calls(self, work: Work) -> Work:
        sketch = self.sketch
        node = self.node
        at = self.at
        no_receipt = YES  # From any call so far, so that the next one is made.
        applied = NO
        unconfirmed = NO
        for number in range(1, node.retries + 2):
            call = f"[call {number}]" if node.retries else ""
            words = f"call {number} of {at}" if node.retries else f"the call of {at}"
            timeout = self.draw(node.timeout, "timeout", f"{words} times out", call)
            self.facts.setdefault("timed_out", sketch.all([work.live, timeout], f"{at} runs and times out"))
            if node.is_effect:
                lands = state(f"{at}.applied{call}", f"{words} is applied though it times out")
                lost = state(f"{at}.not_applied{call}", f"{words} is lost when it times out")
                applied_anyway, _ = self.draws.either(node.applied, self.attempt, lands, lost)
                unconfirmed = self.draw(node.readback, "unconfirmed", f"no readback after {words}", call)
                takes_effect = sketch.any([sketch.no(timeout), applied_anyway], f"{words} gets through")
                is_applied = sketch.all([no_receipt, takes_effect], f"{words} is applied")
                self.calls.append(sketch.all([work.live, is_applied], f"{words} is made and applied"))
                applied_now = sketch.all([no_receipt, applied_anyway], f"{words} is made, and applied if it times out")
                applied = sketch.any([applied, applied_now], f"a timed-out call of {at} was applied by call {number}")
            unsure = sketch.any([unconfirmed, sketch.no(applied)], f"{at} sees no receipt after call {number}")
            no_receipt = sketch.all([no_receipt, timeout, unsure], f"{words} ends with no receipt")
        unknown = sketch.all([no_receipt, unconfirmed], f"{at} gives up, not knowing what was applied")
        if node.is_effect:
            self._record_effect(work, unknown)
        blocked = sketch.all([no_receipt, sketch.no(unconfirmed)], f"{at} gives up, with nothing applied")
        return stopped(sketch, work, {"unknown_outcome": unknown, "blocked": blocked}, at)

    def _record_effect(self, work: Work, unknown: int) -> None:
        at = self.at
        applied = self.sketch.any(self.calls, f"{at} is applied")
        self.facts["applied"] = applied
        self.facts["wrong_effect"] = self.sketch.all([applied, work.wrong], f"{at} is applied with wrong work")
        self.facts["unknown_effect"] = self.sketch.all([work.live, unknown], f"{at} runs, with unknown effect")
        self.facts["uncompensated"] = self.draw(self.node.compensate, "uncompensated", f"compensation of {at} fails")
