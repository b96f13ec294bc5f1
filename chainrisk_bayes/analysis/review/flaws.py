"""The flaws that the review looks for, read off the description."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_

from chainrisk_bayes.analysis.review.flow import PERSON, Flow, NodeSet, possible, union
from chainrisk_bayes.analysis.review.unwatched import Unwatched
from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.description import Fact, Model, Node, facts_of
from chainrisk_bayes.wording import counted

SEVERITIES = ("high", "medium", "low")
KINDS = (
    "unchecked_crossing",
    "same_route_check",
    "nominal_redundancy",
    "unsafe_retry",
    "no_readback",
    "no_compensation",
    "no_route_to_person",
    "missing_budget",
    "quiet_limit",
    "unwatched_irreversible",
)
CROSSINGS = {
    "write": "from reading to writing",
    "external": "from internal to external",
    "irreversible": "from reversible to irreversible",
}
_DIVERSIFY = "Build the alternatives on different models and sources, or count on less than independence would give."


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


def find_flaws(flow: Flow, unwatched: Unwatched) -> list[Finding]:
    findings: list[Finding] = []
    for node in flow.model.nodes.values():
        findings += _unchecked_crossing(flow, node)
        findings += _same_route_check(flow, node)
        findings += _dependent_candidates(flow, node)
        findings += _dependent_members(flow, node)
        findings += _dependent_fallback(flow, node)
        findings += _unsafe_retry(flow, node)
        findings += _no_readback(node)
        findings += _no_compensation(flow, node)
        findings += _no_route_to_person(flow, node)
        findings += _quiet_loop_limit(flow, node)
        findings += _quiet_step_limit(node)
    findings += _missing_budgets(flow.model)
    findings += _uncounted_limits(flow.model)
    findings += _unwatched_irreversible(flow, unwatched)
    return findings


def _severity_of_effect(node: Node) -> str:
    return "high" if node.action != "write" or node.step_type == "money" else "medium"


def _severity_downstream(flow: Flow, name: str) -> str:
    """A flaw in a safeguard is as severe as the worst effect behind it."""
    effects = (flow.model.nodes[other] for other in flow.members(flow.after[name] & flow.effects))
    return "high" if any(_severity_of_effect(effect) == "high" for effect in effects) else "medium"


def _unchecked_crossing(flow: Flow, node: Node) -> Iterator[Finding]:
    if not node.is_effect:
        return
    earlier_actions = flow.unchecked_from[node.name]
    crossed_from = earlier_actions & {"read"} if node.action == "write" else earlier_actions - {node.action}
    if crossed_from:
        checks = flow.before[node.name] & flow.checks
        how = "on work that can go wrong after the last check, or bypass it" if checks else "with no check before it"
        problem = f"{node.name} crosses {CROSSINGS[node.action]} {how}."
        mend = f"Put a check right before {node.name}, one that looks at the request by a different route."
        if node.agent:
            mend += f" Do not leave it to {node.agent} to call that check."
        yield Finding("unchecked_crossing", node.name, _severity_of_effect(node), problem, mend)


def _shared_causes(flow: Flow, name: str, others: NodeSet) -> str:
    """Say which common causes a node shares with which of the others, if any."""
    shared = []
    for cause in flow.causes[name]:
        if exposed := flow.exposed[cause] & others:
            shared.append(f"{cause} with {flow.listed(exposed)}")
    return "; ".join(shared)


def _same_route_check(flow: Flow, node: Node) -> Iterator[Finding]:
    if not node.traits.flags or node.panel:
        return
    members = flow.model.panels.get(node.name, ())
    checked = flow.feeding[node.name] & ~flow.mask(members)
    clauses = []
    for name in (node.name, *members):
        if shared := _shared_causes(flow, name, checked):
            clauses.append(f"{'it' if name == node.name else name} shares {shared}")
    if clauses:
        problem = f"{node.name} is no check by a different route: {listed(clauses, 3)}."
        mend = "Check with another model, another source or a fixed rule, so that one cause cannot fool both."
        yield Finding("same_route_check", node.name, _severity_downstream(flow, node.name), problem, mend)


def _dependent_candidates(flow: Flow, node: Node) -> Iterator[Finding]:
    if not node.traits.joins:
        return
    branches = [flow.up_to(source) for source in flow.previous[node.name]]
    upstream = union(branches)
    common_input = reduce(and_, branches, upstream)  # It was never redundant.
    fans = flow.mask(name for name in flow.previous[node.name] if flow.model.nodes[name].is_fan)
    shared = []
    for cause, exposed in flow.exposed.items():
        nodes = exposed & upstream & ~common_input
        if exposed & fans or sum(bool(nodes & branch) for branch in branches) > 1:
            shared.append(f"{cause} ({flow.listed(nodes | (exposed & fans))})")
    if shared:
        problem = f"The candidates of {node.name} can fail together: they share {'; '.join(shared)}."
        yield Finding("nominal_redundancy", node.name, _severity_downstream(flow, node.name), problem, _DIVERSIFY)


def _dependent_members(flow: Flow, node: Node) -> Iterator[Finding]:
    if not node.traits.polls:
        return
    members = flow.mask(flow.model.panels[node.name])
    shared = []
    for cause, exposed in flow.exposed.items():
        if (exposed & members).bit_count() > 1:
            shared.append(f"{cause} ({flow.listed(exposed & members)})")
    shared += [f"the shock {shock.name} (the whole panel)" for shock in flow.model.shocks_on[node.name]]
    if shared:
        problem = f"The members of {node.name} can miss together: they share {'; '.join(shared)}."
        yield Finding("nominal_redundancy", node.name, _severity_downstream(flow, node.name), problem, _DIVERSIFY)


def _dependent_fallback(flow: Flow, node: Node) -> Iterator[Finding]:
    fallback = flow.model.fallbacks.get(node.name)
    if fallback is None or not flow.model.nodes[fallback].has_defects:
        return
    its_input = union(flow.up_to(source) for source in flow.model.predecessors[fallback])
    replaced = flow.feeding[node.name] & ~its_input
    if shared := _shared_causes(flow, fallback, replaced):
        problem = f"The fallback {fallback} can fail for the same reason as the work it replaces: it shares {shared}."
        severity = _severity_downstream(flow, fallback)
        yield Finding("nominal_redundancy", fallback, severity, problem, _DIVERSIFY, fact="wrong")


def _unsafe_retry(flow: Flow, node: Node) -> Iterator[Finding]:
    loops = [loop for loop in flow.model.loops_around[node.name] if loop.attempts > 1]
    repeats = [f"retried up to {counted(node.retries, 'time')}"] if node.retries else []
    repeats += [f"run again when {' or '.join(loop.checks)} loops" for loop in loops]
    if node.is_effect and repeats and not node.idempotent:
        problem = f"{node.name} is {' and '.join(repeats)}, but is not idempotent."
        mend = "Give the call an idempotency key that stays the same in every attempt (`idempotent: true`)."
        if loops:
            mend += " Or move it after the loop."
        harm = None if node.agent else "duplicate_effect"  # The model takes each call of a tool as meant.
        yield Finding("unsafe_retry", node.name, _severity_of_effect(node), problem, mend, harm=harm)


def _no_readback(node: Node) -> Iterator[Finding]:
    if node.is_effect and possible(node.timeout) and not possible(node.readback):
        problem = f"When {node.name} times out, nothing finds out whether the call was applied."
        mend = "Read the result back from the other system before retrying or giving up (`readback`)."
        severity = "medium" if node.idempotent else _severity_of_effect(node)
        yield Finding("no_readback", node.name, severity, problem, mend, harm="unknown_effect")


def _no_compensation(flow: Flow, node: Node) -> Iterator[Finding]:
    writes = node.action == "write" or (node.action == "external" and node.step_type == "external_write")
    if writes and not flow.can_be_undone(node):
        if possible(node.compensate):
            problem = f"{node.name} has a compensation, but no check comes after it to set that off."
            mend = f"Add a check after {node.name}, such as a reconciliation."
        else:
            problem = f"{node.name} writes, and nothing undoes a wrong write."
            mend = "Keep the old value and add an undo (`compensate`), with a later check to set it off."
        if node.agent:
            mend = f"A tool has no undo. Let {node.agent} only propose the write, and make it in a stage after a check."
        yield Finding("no_compensation", node.name, "medium", problem, mend, harm="wrong_effect")


def _is_gate_to_person(model: Model, node: Node) -> bool:
    if node.traits.flags and node.on_flag in PERSON and node.name not in model.fallbacks:
        return True
    return node.traits.votes and node.on_split in PERSON


def _reaches_person(flow: Flow, start: str, *, by_gates: bool) -> bool:
    """Return whether work can get from a node to a person before it has any effect."""
    pending = flow.entered([start])
    visited = set(pending)
    while pending:
        node = flow.model.nodes[pending.pop()]
        if node.traits.ends_work and node.outcome in PERSON:
            return True
        if by_gates and _is_gate_to_person(flow.model, node):
            return True
        if not node.is_effect:
            onward = flow.routes(node) if node.traits.routes else flow.next[node.name]
            unvisited = set(flow.moves.get(node.name) or flow.entered(onward)) - visited
            visited |= unvisited
            pending += unvisited
    return False


def _no_route_to_person(flow: Flow, node: Node) -> Iterator[Finding]:
    is_router = node.traits.routes
    classifies = is_router or node.step_type == "classification"
    if not (classifies and node.has_defects):
        return
    hands_over = node.on_unrecovered in PERSON and possible(node.detect)
    if hands_over or _reaches_person(flow, node.name, by_gates=not is_router):
        return
    problem = f"{node.name} must always pick an answer: its doubt has no route to a person."
    way = "a route to a `stop` with `outcome: escalated`" if is_router else "a check with `on_flag: escalated`"
    mend = f"Add {way} before any effect, or let it hand over itself (`detect` with `on_unrecovered: escalated`)."
    yield Finding("no_route_to_person", node.name, _severity_downstream(flow, node.name), problem, mend, fact="wrong")


def _quiet_loop_limit(flow: Flow, node: Node) -> Iterator[Finding]:
    loop = flow.model.loop_of.get(node.name)
    if loop and node.name not in flow.model.fallbacks and node.on_flag not in PERSON:
        spent = counted(loop.attempts, "attempt")
        problem = f"After {spent}, {node.name} ends the run as {node.on_flag}, and nobody is told."
        mend = "Hand the work to a person when the attempts are spent (`on_flag: escalated`, or a fallback)."
        yield Finding("quiet_limit", node.name, "low", problem, mend)


def _quiet_step_limit(node: Node) -> Iterator[Finding]:
    if node.tools and node.on_limit not in PERSON:
        spent = counted(node.steps, "call")
        problem = f"After {spent}, {node.name} ends the run as {node.on_limit}, and nobody is told."
        mend = "Hand the work to a person when the steps are spent (`on_limit: escalated`)."
        yield Finding("quiet_limit", node.name, "low", problem, mend)


def _missing_budgets(model: Model) -> Iterator[Finding]:
    wanted = {"steps": "how deep a run may go", "calls": "a run's calls and retries in all"}
    if model.agents:  # An agent's own `steps` is such a limit.
        del wanted["steps"]
    if _is_one_agents_calls(model):
        del wanted["calls"]
    effects = [node for node in model.nodes.values() if node.is_effect]
    if any(effect.retries or model.loops_around[effect.name] for effect in effects):
        wanted["effects"] = "how often retries and loops may apply an effect"
    for budget, what in wanted.items():
        if budget not in model.budgets:
            mend = f"Enforce a limit that ends with a person, and state it as `budgets: {{{budget}: N}}`."
            yield Finding("missing_budget", None, "low", f"No budget limits {what}.", mend)


def _is_one_agents_calls(model: Model) -> bool:
    """Whether a run is one agent, once, with no retry beside the calls that its `steps` counts."""
    is_alone = len(model.agents) == 1 and all(node.agent or node.tools for node in model.nodes.values())
    return is_alone and not any(node.retries or model.loops_around[node.name] for node in model.nodes.values())


def _uncounted_limits(model: Model) -> Iterator[Finding]:
    limits = {}
    if model.deadline:
        limits["late"] = "the deadline"
    if model.budgets:
        limits["over_budget"] = "a budget"
    for fact, limit in limits.items():
        if not any(Fact(fact) in facts_of(top.when) for top in model.top_events.values()):
            problem = f"A run can pass {limit} and no top event counts it."
            mend = f"Add a top event `when: {fact}` that somebody answers for."
            yield Finding("quiet_limit", None, "low", problem, mend)


def _unwatched_irreversible(flow: Flow, unwatched: Unwatched) -> Iterator[Finding]:
    if unwatched.actions > 1:
        names = flow.listed(flow.mask(unwatched.nodes))
        problem = f"One run can complete up to {unwatched.actions} irreversible actions unwatched: {names}."
        mend = "Put a check before each irreversible action, so that one mistake cannot set off several."
        yield Finding("unwatched_irreversible", unwatched.nodes[0], "high", problem, mend, nodes=unwatched.nodes)
