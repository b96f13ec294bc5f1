"""What one execution of each kind of node does, as gates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from chainrisk_bayes.model.chances import Chance
from chainrisk_bayes.model.description import Node, Shock
from chainrisk_bayes.trees.description import BasicEvent
from chainrisk_bayes.trees.from_pipeline.draws import Draws, state
from chainrisk_bayes.trees.from_pipeline.sketch import NO, YES
from chainrisk_bayes.trees.from_pipeline.work import Route, Work, aligned, merged, spoilt, stopped, with_stop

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


@dataclass
class Execution:
    """`facts` and `calls` suppose all of `given`: that this attempt takes place, on the node's routes.

    `calls` has where each call of an effect is applied. `unmended` is a check's flagged work that it does not mend.
    """

    draws: Draws
    node: Node
    attempts: tuple[int, ...]
    given: list[int] = field(default_factory=list)
    facts: dict[str, int] = field(default_factory=dict)
    calls: list[int] = field(default_factory=list)
    unmended: int = NO
    goes_back: bool = False
    routes: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.sketch = self.draws.sketch
        self.at = self.node.name + "".join(f"#{attempt}" for attempt in self.attempts)
        self.attempt = self.attempts[-1] if self.attempts else 1

    def _event(self, key: str, label: str, call: str = "", shock: Shock | None = None) -> BasicEvent:
        owner = shock.name if shock else self.node.name
        name = f"{owner}.{key}[{self.at}]" if shock else f"{self.at}.{key}{call}"
        if key not in _LAYERS:
            return BasicEvent(name, 0.0, label, role="hit")
        role = "initiator" if key in _INITIATORS else "barrier"
        return BasicEvent(name, 0.0, label, role, item=f"{owner}.{key}", node=owner, layer=_LAYERS[key])

    def draw(self, chance: Chance, key: str, label: str, call: str = "", shock: Shock | None = None) -> int:
        """Add an initiator or hit with this chance, or the failure of a barrier with one minus it."""
        event = self._event(key, label, call, shock)
        return self.draws.happens(chance, self.attempt, event, inverted=event.role == "barrier")

    def _hit(self, shock: Shock) -> int:
        name = f"{shock.name} {'blinds' if self.node.kind == 'check' else 'hits'} {self.at}"
        hit = self.draw(shock.fail, "hit", f"{name}, if active", shock=shock)
        return self.sketch.all([self.draws.contexts[shock.name]["active"], hit], name)

    def run(self, inputs: Sequence[Work]) -> Work:
        """Return the node's output. A check's `unmended` work is absent from it."""
        work = merged(self.sketch, inputs, f"at {self.at}")
        if self.node.kind in ("redundant", "voter"):
            work = self._combine(aligned(self.sketch, inputs), work)
        self.given += work.taken
        self.facts.setdefault("ran", work.live)
        if self.node.kind == "check":
            work = self._check(work)
        elif self.node.kind == "stop":
            work = stopped(self.sketch, work, {self.node.outcome: YES}, self.at)
        else:
            work = self._defects(work)
        if self.node.kind == "stage":
            work = self._calls(work)
        self.facts["wrong"] = work.wrong
        return work

    def route(self, work: Work, targets: Sequence[str]) -> dict[str, Work]:
        """Return what a router hands to each of its successors."""
        assert self.node.routes is not None
        events = {target: state(f"{self.at}.route[{target}]", f"{self.at} routes to {target}") for target in targets}
        self.routes = self.draws.shares(self.node.routes, self.attempt, events)
        self.facts["routed"] = work.live
        routes = {target: Route(self.node.name, self.attempts, target, self.routes[target]) for target in targets}
        return {target: replace(work, routes=(*work.routes, route)) for target, route in routes.items()}

    def _defects(self, work: Work) -> Work:
        s, node, at = self.sketch, self.node, self.at
        causes = [(self.draw(node.error, "error", f"defect in {at}"), f"{at} defect", node.detect, node.recover, None)]
        shocks = self.draws.model.shocks_on[node.name]
        hits = [(self._hit(shock), f"{shock.name} at {at}", shock.detect, shock.recover, shock) for shock in shocks]
        occurs, escapes, detected, stuck = [], [], [], []
        for cause, what, detect, recover, shock in (*causes, *hits):
            missed = self.draw(detect, "missed", f"{what} is not detected", shock=shock)
            unrecovered = self.draw(recover, "unrecovered", f"{what} is not recovered", shock=shock)
            fails = missed if node.on_unrecovered else s.any([missed, unrecovered], f"{what} is not contained")
            occurs.append(cause)
            escapes.append(s.all([cause, fails], f"{what} escapes"))
            detected.append(s.all([cause, s.no(missed)], f"{what} is detected"))
            stuck.append(s.all([detected[-1], unrecovered], f"{what} is detected but not recovered"))
        any_stuck = s.any(stuck, f"a cause at {at} is detected but not recovered")
        self.facts["defect"] = s.all([work.live, s.any(occurs, f"a cause occurs at {at}")])
        self.facts["detected"] = s.all([work.live, s.any(detected, f"a cause at {at} is detected")])
        self.facts["recovered"] = s.all([self.facts["detected"], s.no(any_stuck)], f"{at} recovers")
        work = spoilt(s, work, s.any(escapes, f"a cause at {at} escapes", loose=True), at)
        return stopped(s, work, {node.on_unrecovered: any_stuck}, at) if node.on_unrecovered else work

    def _combine(self, candidates: Sequence[Work], plain: Work) -> Work:
        """Return what a redundant node or voter makes of its candidates, or with none, the `plain` merge."""
        s, node, at = self.sketch, self.node, self.at
        ran = self.facts["ran"] = s.any([c.live for c in candidates], f"{at} has a candidate")
        wrong = [c.wrong for c in candidates]
        not_correct = [s.any([c.wrong, s.no(c.live)]) for c in candidates]
        together = len({c.live for c in candidates}) == 1
        idle = s.no(s.all([*candidates[0].taken, ran]))
        stops = {stop: part if together else s.all([part, idle]) for stop, part in plain.stops.items()}
        work = Work(ran, NO, stops, candidates[0].routes)
        if node.kind == "redundant":
            some = s.any(wrong, f"some candidate for {at} is wrong")
            every = s.all(wrong if together else [some, *not_correct], f"all candidates for {at} are wrong")
            misselected = self.draw(node.select, "misselected", f"{at} picks a wrong candidate")
            picked = s.all([some, misselected], f"{at} passes over a correct candidate")
            return replace(work, wrong=s.any([every, picked], f"{at} hands on a wrong candidate"))
        agree = state(f"{at}.agree", f"the wrong votes at {at} coincide")
        differ = state(f"{at}.differ", f"the wrong votes at {at} differ")
        agrees, differs = self.draws.either(node.agree, self.attempt, agree, differ)
        enough = s.at_least(node.k, wrong, f"{node.k} or more votes at {at} are wrong")
        short = len(candidates) - node.k + 1
        no_majority = s.at_least(short, wrong if together else not_correct, f"too few votes at {at} are correct")
        undecided = s.any(
            [s.all([enough, differs]), s.all([ran, no_majority, s.no(enough)])], f"the vote at {at} splits"
        )
        live = s.all([ran, s.no(undecided)], f"{at} reaches a decision")
        work = replace(work, live=live, wrong=s.all([enough, agrees], f"wrong work wins the vote at {at}"))
        return with_stop(s, work, node.on_split, undecided, at)

    def _check(self, work: Work) -> Work:
        s, node, at = self.sketch, self.node, self.at
        blind = s.any([self._hit(shock) for shock in self.draws.model.shocks_on[node.name]], f"{at} is blinded")
        miss, flag = (
            self._event("missed", f"{at} misses wrong work"),
            state(f"{at}.flagged", f"{at} detects wrong work"),
        )
        missed, detects = self.draws.either(node.detect, self.attempt, miss, flag, inverted=True)
        alarm = self.draw(node.false_alarm, "false_alarm", f"false alarm at {at}")
        unrecovered = self.draw(node.recover, "unrecovered", f"{at} does not mend flagged work")
        rightly = s.all([work.wrong, detects], f"{at} flags wrong work")
        falsely = s.all([work.live, s.no(work.wrong), alarm], f"{at} flags correct work")
        flagged = s.all([s.any([rightly, falsely], f"{at} flags the work"), s.no(blind)], f"{at} flags, unblinded")
        self.unmended = s.all([flagged, unrecovered], f"flagged work at {at} stays unmended")
        self.facts |= {"flagged": flagged, "recovered": s.all([flagged, s.no(unrecovered)], f"{at} mends the work")}
        live = s.all([work.live, s.no(self.unmended)], f"work passes {at}", loose=True)
        fails = s.any([missed, blind], f"{at} fails to flag")
        return Work(live, s.all([work.wrong, fails], f"wrong work slips past {at}"), work.stops, work.routes)

    def _calls(self, work: Work) -> Work:
        s, node, at = self.sketch, self.node, self.at
        made, applied, unconfirmed = YES, NO, NO
        for number in range(1, node.retries + 2):
            call, what = (f"[call {number}]", f"call {number} of {at}") if node.retries else ("", f"the call of {at}")
            timeout = self.draw(node.timeout, "timeout", f"{what} times out", call)
            self.facts.setdefault("timed_out", s.all([work.live, timeout]))
            if node.is_effect:
                lands = state(f"{at}.applied{call}", f"{what} is applied though it times out")
                lost = state(f"{at}.not_applied{call}", f"{what} is lost when it times out")
                anyway, _ = self.draws.either(node.applied, self.attempt, lands, lost)
                unconfirmed = self.draw(node.readback, "unconfirmed", f"no readback after {what}", call)
                counts = s.all([made, s.any([s.no(timeout), anyway])], f"{what} is applied")
                self.calls.append(s.all([work.live, counts]))
                applied = s.any(
                    [applied, s.all([made, anyway])], f"a timed-out call of {at} was applied by call {number}"
                )
            unsure = s.any([unconfirmed, s.no(applied)], f"{at} sees no receipt after call {number}")
            made = s.all([made, timeout, unsure], f"{what} ends with no receipt")
        unknown = s.all([made, unconfirmed], f"{at} gives up, not knowing what was applied")
        if node.is_effect:
            self.facts["applied"] = s.any(self.calls, f"{at} is applied")
            self.facts["wrong_effect"] = s.all([self.facts["applied"], work.wrong], f"{at} is applied with wrong work")
            self.facts["unknown_effect"] = s.all([work.live, unknown])
            self.facts["uncompensated"] = self.draw(node.compensate, "uncompensated", f"compensation of {at} fails")
        return stopped(s, work, {"unknown_outcome": unknown, "blocked": s.all([made, s.no(unconfirmed)])}, at)
