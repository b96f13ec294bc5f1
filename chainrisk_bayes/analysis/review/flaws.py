"""The flaws that the review looks for, read off the description."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_

from chainrisk_bayes.analysis.review.flow import PERSON, Flow, possible
from chainrisk_bayes.analysis.review.reach import unwatched_actions
from chainrisk_bayes.model.description import Fact, Node, facts_of

SEVERITIES = ("high", "medium", "low")
KINDS = (
    *("unchecked_crossing", "same_route_check", "nominal_redundancy", "unsafe_retry", "no_readback"),
    *("no_compensation", "no_route_to_person", "missing_budget", "quiet_limit", "unwatched_irreversible"),
)
CROSSINGS = {
    "write": "from reading to writing",
    "external": "from internal to external",
    "irreversible": "from reversible to irreversible",
}


@dataclass(frozen=True)
class Finding:
    """A flaw at a node, or with no `at` in the whole model.

    Wrong work is there when one of `nodes`, by default `at`, shows `fact`. `harm` is a fact that the flaw lets happen.
    """

    kind: str
    at: str | None
    severity: str
    problem: str
    mend: str
    fact: str = "received_wrong"
    nodes: tuple[str, ...] = ()
    harm: str | None = None


def find_flaws(flow: Flow) -> list[Finding]:
    at_nodes: tuple[Callable[[Flow, Node], Iterator[Finding]], ...]
    at_nodes = (_crossing, _recheck, _redundancy, _retry, _readback, _compensation, _doubt, _loop_limit)
    found = [finding for node in flow.model.nodes.values() for look in at_nodes for finding in look(flow, node)]
    return [*found, *_budgets(flow), *_unwatched(flow)]


def _stakes(node: Node) -> str:
    return "high" if node.action != "write" or node.step_type == "money" else "medium"


def _crossing(flow: Flow, node: Node) -> Iterator[Finding]:
    earlier = flow.unchecked_from[node.name]
    if node.is_effect and ("read" in earlier if node.action == "write" else earlier - {node.action}):
        checked = flow.before[node.name] & flow.checks
        how = "on work that can go wrong after the last check, or bypass it" if checked else "with no check before it"
        problem = f"{node.name} crosses {CROSSINGS[node.action]} {how}."
        mend = f"Put a check right before {node.name}, one that looks at the request by a different route."
        yield Finding("unchecked_crossing", node.name, _stakes(node), problem, mend)


def _shared_with_earlier(flow: Flow, name: str, earlier: int) -> str:
    shared = ((cause, flow.exposed[cause] & earlier) for cause in flow.causes[name])
    return "; ".join(f"{cause} with {flow.listed(nodes)}" for cause, nodes in shared if nodes)


def _guards_harm(flow: Flow, name: str) -> str:
    effects = (flow.model.nodes[other] for other in flow.members(flow.after[name] & flow.effects))
    return "high" if any(_stakes(effect) == "high" for effect in effects) else "medium"


def _recheck(flow: Flow, node: Node) -> Iterator[Finding]:
    if node.traits.flags and (shared := _shared_with_earlier(flow, node.name, flow.feeding[node.name])):
        problem = f"{node.name} is no check by a different route: it shares {shared}."
        mend = "Check with another model, another source or a fixed rule, so that one cause cannot fool both."
        yield Finding("same_route_check", node.name, _guards_harm(flow, node.name), problem, mend)


def _redundancy(flow: Flow, node: Node) -> Iterator[Finding]:
    mend = "Build the alternatives on different models and sources, or count on less than independence would give."
    if node.traits.joins:
        branches = [flow.before[source] | flow.bit[source] for source in flow.previous[node.name]]
        # What comes before all the candidates is their common input, and was never redundant.
        apart = reduce(or_, branches, 0) & ~reduce(and_, branches, -1)
        shared = []
        for cause, exposed in flow.exposed.items():
            if (nodes := exposed & apart) and sum(bool(nodes & branch) for branch in branches) > 1:
                shared.append(f"{cause} ({flow.listed(nodes)})")
        if shared:
            problem = f"The candidates of {node.name} can fail together: they share {'; '.join(shared)}."
            yield Finding("nominal_redundancy", node.name, _guards_harm(flow, node.name), problem, mend)
    if (spare := flow.model.fallbacks.get(node.name)) and flow.model.nodes[spare].has_defects:
        context = reduce(or_, (flow.before[source] | flow.bit[source] for source in flow.model.predecessors[spare]), 0)
        if again := _shared_with_earlier(flow, spare, flow.feeding[node.name] & ~context):
            problem = f"The fallback {spare} can fail for the same reason as the work it replaces: it shares {again}."
            yield Finding("nominal_redundancy", spare, _guards_harm(flow, spare), problem, mend, fact="wrong")


def _retry(flow: Flow, node: Node) -> Iterator[Finding]:
    ways = [f"retried up to {node.retries} time(s)"] if node.retries else []
    ways += [f"run again when {loop.check} loops" for loop in flow.model.loops_around[node.name] if loop.attempts > 1]
    if node.is_effect and ways and not node.idempotent:
        problem = f"{node.name} is {' and '.join(ways)}, but is not idempotent."
        mend = "Give the call an idempotency key that stays the same in every attempt (`idempotent: true`)."
        mend += " Or move it after the loop." * (len(ways) > bool(node.retries))
        yield Finding("unsafe_retry", node.name, _stakes(node), problem, mend, harm="duplicate_effect")


def _readback(flow: Flow, node: Node) -> Iterator[Finding]:
    if node.is_effect and possible(node.timeout) and not possible(node.readback):
        problem = f"When {node.name} times out, nothing finds out whether the call was applied."
        mend = "Read the result back from the other system before retrying or giving up (`readback`)."
        severity = "medium" if node.idempotent else _stakes(node)
        yield Finding("no_readback", node.name, severity, problem, mend, harm="unknown_effect")


def _compensation(flow: Flow, node: Node) -> Iterator[Finding]:
    writes = node.action == "write" or (node.action == "external" and node.step_type == "external_write")
    if writes and not flow.can_be_undone(node):
        if possible(node.compensate):
            problem = f"{node.name} has a compensation, but no check comes after it to set that off."
            mend = f"Add a check after {node.name}, such as a reconciliation."
        else:
            problem = f"{node.name} writes, and nothing undoes a wrong write."
            mend = "Keep the old value and add an undo (`compensate`), with a later check to set it off."
        yield Finding("no_compensation", node.name, "medium", problem, mend, harm="wrong_effect")


def _reaches_person(flow: Flow, starts: list[str], *, by_gates: bool) -> bool:
    """Return whether work can get from these nodes to a person before it has any effect."""
    seen, todo = set(starts), list(starts)
    while todo:
        node = flow.model.nodes[todo.pop()]
        if node.traits.ends_work and node.outcome in PERSON:
            return True
        if by_gates and node.traits.flags and node.on_flag in PERSON and node.name not in flow.model.fallbacks:
            return True
        if by_gates and node.traits.votes and node.on_split in PERSON:
            return True
        if not node.is_effect:
            fresh = set(flow.routes(node) if node.traits.routes else flow.next[node.name]) - seen
            seen |= fresh
            todo += fresh
    return False


def _doubt(flow: Flow, node: Node) -> Iterator[Finding]:
    is_router = node.traits.routes
    if not (is_router or node.step_type == "classification") or not node.has_defects:
        return
    hands_over = node.on_unrecovered in PERSON and possible(node.detect)
    if not hands_over and not _reaches_person(flow, [node.name], by_gates=not is_router):
        problem = f"{node.name} must always pick an answer: its doubt has no route to a person."
        way = "a route to a `stop` with `outcome: escalated`" if is_router else "a check with `on_flag: escalated`"
        mend = f"Add {way} before any effect, or let it hand over itself (`detect` with `on_unrecovered: escalated`)."
        yield Finding("no_route_to_person", node.name, _guards_harm(flow, node.name), problem, mend, fact="wrong")


def _loop_limit(flow: Flow, node: Node) -> Iterator[Finding]:
    loop = flow.model.loops.get(node.name)
    if loop and node.name not in flow.model.fallbacks and node.on_flag not in PERSON:
        problem = f"After {loop.attempts} attempt(s), {node.name} ends the run as {node.on_flag}, and nobody is told."
        mend = "Hand the work to a person when the attempts are spent (`on_flag: escalated`, or a fallback)."
        yield Finding("quiet_limit", node.name, "low", problem, mend)


def _budgets(flow: Flow) -> Iterator[Finding]:
    model = flow.model
    repeated = (node.retries or model.loops_around[name] for name, node in model.nodes.items() if node.is_effect)
    wanted = {"steps": "how deep a run may go", "calls": "a run's calls and retries in all"}
    wanted |= {"effects": "how often retries and loops may apply an effect"} if any(repeated) else {}
    for budget, what in wanted.items():
        if budget not in model.budgets:
            mend = f"Enforce a limit that ends with a person, and state it as `budgets: {{{budget}: N}}`."
            yield Finding("missing_budget", None, "low", f"No budget limits {what}.", mend)
    watched = {fact for top in model.top_events.values() for fact in facts_of(top.when)}
    for fact, limit, is_set in (("late", "the deadline", model.deadline), ("over_budget", "a budget", model.budgets)):
        if is_set and Fact(fact) not in watched:
            problem = f"A run can pass {limit} and no top event counts it."
            yield Finding(
                "quiet_limit", None, "low", problem, f"Add a top event `when: {fact}` that somebody answers for."
            )


def _unwatched(flow: Flow) -> Iterator[Finding]:
    most, names = unwatched_actions(flow)
    if most > 1:
        problem = f"One run can complete up to {most} irreversible actions unwatched: {flow.listed(flow.mask(names))}."
        mend = "Put a check before each irreversible action, so that one mistake cannot set off several."
        yield Finding("unwatched_irreversible", names[0], "high", problem, mend, nodes=names)
