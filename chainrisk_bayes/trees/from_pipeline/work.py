"""The work on an edge as gates of a fault tree, and how the work of several edges is merged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from chainrisk_bayes.model.kinds import STOPS
from chainrisk_bayes.trees.from_pipeline.sketch import NO, YES, Sketch

STOP_WORDS = {
    "unknown_outcome": "an unknown outcome",
    "escalated": "an escalation",
    "blocked": "a block",
    "clarified": "a request to clarify",
    "abstained": "an abstention",
}
STOPPED = {
    "unknown_outcome": "the outcome becomes unknown",
    "escalated": "the run is escalated",
    "blocked": "the run is blocked",
    "clarified": "the run asks to clarify",
    "abstained": "the run abstains",
}


@dataclass(frozen=True)
class Route:
    """One execution of a router hands the work to `target`, which is so where `taken` is."""

    router: str
    attempts: tuple[int, ...]
    target: str
    taken: int


@dataclass(frozen=True)
class Work:
    """`live` is correct or wrong work. It and `wrong` suppose that all the `routes` are taken; `stops` do not.

    Keeping the routes apart lets one gate say "wrong work on the refund route". With `fresh`, the work is wrong where
    it was `earlier`, or is live and one of the fresh defects escaped, so that a row of stages makes one OR gate.
    `source` is the node that an input comes from.
    """

    live: int = YES
    wrong: int = NO
    stops: Mapping[str, int] = field(default_factory=dict)
    routes: tuple[Route, ...] = ()
    earlier: int = NO
    fresh: int = NO
    source: str = ""

    @property
    def taken(self) -> list[int]:
        return [route.taken for route in self.routes]


def lifted(sketch: Sketch, work: Work, depth: int) -> Work:
    """Return the same work, supposing only its first `depth` routes."""
    if len(work.routes) <= depth:
        return work
    live = work.live
    wrong = work.wrong
    for route in reversed(work.routes[depth:]):
        where = f"by the {route.target} route{attempt_words(route.attempts)}"
        live = sketch.all([route.taken, live], f"work comes {where}")
        wrong = sketch.all([route.taken, wrong], f"wrong work comes {where}")
    return Work(live, wrong, work.stops, work.routes[:depth])


def aligned(sketch: Sketch, works: Sequence[Work]) -> list[Work]:
    """Return the works, supposing only the routes that all of them share."""
    depth = _shared_depth(works)
    return [lifted(sketch, work, depth) for work in works]


def _shared_depth(works: Sequence[Work]) -> int:
    for depth, routes in enumerate(zip(*(work.routes for work in works), strict=False)):
        if len(set(routes)) > 1:
            return depth
    return min(len(work.routes) for work in works)


def one_of(sketch: Sketch, works: Sequence[Work], where: str) -> Work:
    """Join works that never disagree: where one is there, the others are absent or the same stop."""
    works = aligned(sketch, works)
    live = sketch.any([work.live for work in works], f"work arrives {where}")
    wrong = sketch.any([work.wrong for work in works], f"wrong work arrives {where}", loose=True)
    stops = {}
    for stop in STOPS:
        parts = [work.stops.get(stop, NO) for work in works]
        stops[stop] = sketch.any(parts, f"{STOP_WORDS[stop]} arrives {where}", loose=True)
    return Work(live, wrong, stops, works[0].routes)


def merged(sketch: Sketch, works: Sequence[Work], where: str, *, ends: bool = False) -> Work:
    """Merge as a node does, where a stop beats wrong work, or as the `ends` do, where wrong work beats a stop."""
    if len(works) == 1:
        return works[0]
    branches = _exclusive_branches(works)
    if branches:
        return one_of(sketch, [merged(sketch, branch, where, ends=ends) for branch in branches], where)

    joined = one_of(sketch, works, where)
    stops = {}
    higher = NO  # A stop of higher rank happens.
    beaten = sketch.all([*joined.taken, joined.wrong], "wrong work is delivered") if ends else NO
    for stop in STOPS:
        stops[stop] = joined.stops[stop]
        if len({work.stops.get(stop, NO) for work in works}) > 1:  # Else it came from upstream of them all.
            words = f"{STOP_WORDS[stop]} prevails {where}"
            stops[stop] = sketch.all([stops[stop], sketch.no(higher), sketch.no(beaten)], words)
            higher = sketch.any([higher, joined.stops[stop]], f"a branch stops {where}", loose=True)
    through = YES if ends else sketch.no(higher)
    live = sketch.all([joined.live, through], f"work passes the join {where}")
    wrong = sketch.all([joined.wrong, through], f"wrong work passes the join {where}")
    return Work(live, wrong, stops, joined.routes)


def _exclusive_branches(works: Sequence[Work]) -> list[list[Work]]:
    """Return the works by route if they all part at one execution of a router, and else nothing."""
    depth = _shared_depth(works)
    if any(len(work.routes) <= depth for work in works):
        return []
    branches: dict[Route, list[Work]] = {}
    for work in works:
        branches.setdefault(work.routes[depth], []).append(work)
    routers = {(route.router, route.attempts) for route in branches}
    return list(branches.values()) if len(routers) == 1 else []


def only_if(sketch: Sketch, work: Work, given: int, words: str) -> Work:
    """Return work that is absent unless `given`."""
    if given == YES:
        return work
    return Work(
        sketch.all([given, work.live], f"work comes {words}"),
        sketch.all([given, work.wrong], f"wrong work comes {words}"),
        {stop: sketch.all([given, part], f"{STOP_WORDS[stop]} comes {words}") for stop, part in work.stops.items()},
        work.routes,
    )


def with_stop(sketch: Sketch, work: Work, stop: str, happens: int, at: str) -> Work:
    """Add a stop, which `happens` on the work's routes. What that takes from the live work is the caller's to say."""
    own = sketch.all([*work.taken, happens], f"{STOPPED[stop]} at {at}")
    total = sketch.any([work.stops.get(stop, NO), own], f"{STOPPED[stop]} at or before {at}", loose=True)
    return replace(work, stops={**work.stops, stop: total})


def stopped(sketch: Sketch, work: Work, stops: Mapping[str, int], at: str) -> Work:
    """Return the work after a node that stops it, where it is live, in these ways."""
    through = sketch.no(sketch.any(stops.values(), f"{at} stops the work"))
    if through == YES:
        return work
    for stop, happens in stops.items():
        stops_here = sketch.all([work.live, happens], f"{at} ends the work with {STOP_WORDS[stop]}")
        work = with_stop(sketch, work, stop, stops_here, at)
    live = sketch.all([work.live, through], f"work passes {at}", loose=True)
    return Work(live, sketch.all([work.wrong, through], f"wrong work passes {at}", loose=True), work.stops, work.routes)


def spoilt(sketch: Sketch, work: Work, escapes: int, at: str) -> Work:
    """Return the work after a node whose defect `escapes` where the work is live."""
    if escapes == NO:
        return work
    earlier = work.earlier if work.fresh != NO else work.wrong
    hands_on = f"wrong work leaves {at}"
    is_all = earlier == NO and work.live == YES
    fresh = sketch.any([work.fresh, escapes], hands_on if is_all else f"a new fault escapes up to {at}", loose=True)
    new = sketch.all([work.live, fresh], hands_on if earlier == NO else f"work that gets to {at} is newly spoilt")
    wrong = sketch.any([earlier, new], hands_on, loose=True)
    return replace(work, wrong=wrong, earlier=earlier, fresh=fresh)


def attempt_words(attempts: tuple[int, ...]) -> str:
    return f" in attempt {'.'.join(map(str, attempts))}" if attempts else ""
