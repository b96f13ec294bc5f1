"""Turns a model's document into a `Model`, or reports all of its mistakes together."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import networkx as nx

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.model import limits, topology
from chainrisk_bayes.model.chances import (
    ALWAYS,
    NEVER,
    SHOCK_LEVELS,
    ByAttempt,
    Parameter,
    Pooled,
    contexts_of,
    parameters_of,
    parts,
)
from chainrisk_bayes.model.checker import Checker, Place, as_name, plain, shown
from chainrisk_bayes.model.description import (
    BUDGETS,
    OUTCOMES,
    Condition,
    Judge,
    Model,
    Node,
    Shock,
    Waiver,
    Workload,
    enclosing_loops,
)
from chainrisk_bayes.model.edges import read_edges
from chainrisk_bayes.model.forms import FormReader, Site, levels_written
from chainrisk_bayes.model.names import check_derived_names, check_namespace
from chainrisk_bayes.model.nodes import read_keys, read_node
from chainrisk_bayes.model.top_events import default_top_event, read_top_event

FORMAT = 1
SECTIONS = ("parameters", "conditions", "shocks", "components", "nodes", "top_events")
TOP_LEVEL_KEYS = (
    *("format", "name", "note", "parameters", "conditions", "latents", "shocks", "components", "nodes", "edges"),
    *("top_events", "deadline", "budgets", "workload", "losses", "judge", "waivers"),
)
SHOCK_KEYS = ("probability", "affects", "fail", "detect", "recover", "coupling", "note")


def read_model(document: Mapping[str, Any], check: Checker | None = None) -> Model:
    """Validate a document. `check` knows the file and lines that it came from, if any."""
    check = check or Checker()
    written = check.mapping(plain(document), (), TOP_LEVEL_KEYS)
    if written.get("format", FORMAT) not in (FORMAT, str(FORMAT)):
        check.fail(("format",), f"this release reads format {FORMAT}, not {shown(written['format'])}. Upgrade it.")
        check.raise_problems()
    sections = {key: check.mapping(written.get(key), (key,)) for key in SECTIONS}
    if len(sections["nodes"]) > limits.NODES:
        raise LimitError(f"A model may have {limits.NODES:,} nodes; this one has {len(sections['nodes']):,}.")
    if not sections["nodes"]:
        check.fail((), "a model needs at least one entry under `nodes`, such as `draft: {error: 0.02}`.")
    latents = [check.name(name, ("latents",)) for name in check.sequence(written.get("latents"), ("latents",))]
    check_namespace(check, sections | {"latents": latents, "top_events": sections["top_events"] or ["failure"]})

    levels = {name: tuple(levels_written(shares)) for name, shares in sections["conditions"].items()}
    levels |= dict.fromkeys(sections["shocks"], SHOCK_LEVELS)
    forms = FormReader(check, levels, latents, sections["parameters"])
    components = {
        name: read_keys(forms, keys, ("components", name), name) for name, keys in sections["components"].items()
    }
    for name in (name for name, keys in components.items() if "component" in keys):
        check.fail(("components", name, "component"), "a component cannot take another. Share chances with `use`.")
    known = len(check.problems)
    edges = read_edges(check, written.get("edges"), sections["nodes"])
    edges_whole = len(check.problems) == known
    incoming = Counter(edge.target for edge in edges if not edge.attempts)
    nodes = {name: read_node(forms, name, keys, components, incoming[name]) for name, keys in sections["nodes"].items()}
    contexts = _read_contexts(forms, sections, nodes)
    judge = _read_judge(forms, written["judge"]) if "judge" in written else None
    forms.read_unused()

    # The shape has a checker of its own, since mistakes elsewhere do not keep its loops from being found.
    shape = Checker(lines=check.lines)
    graph = topology.forward_graph(shape, nodes, edges)
    schedule = topology.find_schedule(shape, graph, edges) if edges_whole and not shape.problems else ()
    check.problems += shape.problems
    if schedule:
        nodes = {name: nodes[name] for name, _ in enclosing_loops(schedule)}
    position = {name: i for i, name in enumerate(nodes)}
    fallbacks = {edge.source: edge.target for edge in edges if edge.flagged}
    model = Model(
        name=check.text(written.get("name"), ("name",)) or "pipeline",
        nodes=nodes,
        successors={n: tuple(sorted(set(graph[n]) - {fallbacks.get(n)}, key=position.__getitem__)) for n in nodes},
        fallbacks=fallbacks,
        schedule=schedule or tuple(nodes),
        contexts=contexts,
        latents=tuple(sorted(latents)),
        parameters=forms.parameters,
        aliases=forms.aliases,
        top_events={},
        document={"format": FORMAT} | written,
        judge=judge,
        **_read_operation(check, written, nodes),
    )
    _check_unrolled_size(model)
    # Without the loops, a fact that numbers an attempt would be called a mistake too.
    readable = {name: top for name, top in sections["top_events"].items() if schedule or "#" not in str(top)}
    tops = {name: read_top_event(check, model, name, top) for name, top in readable.items()}
    model = replace(model, top_events=tops or {"failure": default_top_event(model)})
    check_derived_names(check, model)
    check.raise_problems()

    used = _used_parameters(model)
    if idle := sorted(model.parameters.keys() - used.keys()):
        check.warn(
            "parameter_unused",
            f"Nothing uses {listed(idle)}, so neither its value nor counts on it change a result.",
            *idle,
        )
    parameters = used | {name: model.parameters[name] for name in idle}
    return replace(model, parameters=parameters, notices=(*check.notices, *topology.slips(graph, nodes)))


def _read_contexts(
    forms: FormReader, sections: Mapping[str, Mapping[str, Any]], nodes: Mapping[str, Node]
) -> dict[str, Condition | Shock]:
    members: dict[str, list[Node]] = {name: [] for name in sections["components"]} | {n: [nodes[n]] for n in nodes}
    for node in nodes.values():
        if node.component:
            members[node.component].append(node)
    contexts: dict[str, Condition | Shock] = {}
    for name, shares in sections["conditions"].items():
        contexts[name] = Condition(name, forms.levels[name], forms.shares(shares, Site(("conditions", name), name)))
    hits = 0
    for name, keys in sections["shocks"].items():
        contexts[name] = shock = _read_shock(forms, name, keys, members)
        if (hits := hits + len(shock.affects)) > limits.HITS:
            raise LimitError(f"Shocks may affect {limits.HITS:,} nodes, added up over the shocks. Merge some shocks.")

    def place(name: str) -> Place:
        return ("conditions" if name in sections["conditions"] else "shocks", name)

    order: nx.DiGraph = nx.DiGraph()
    order.add_nodes_from(contexts)
    for name, context in contexts.items():
        form = context.shares if isinstance(context, Condition) else context.probability
        order.add_edges_from((parent, name) for parent in contexts_of(form) if parent in contexts)
        if any(isinstance(part, ByAttempt) for part in parts(form)):
            forms.check.fail(place(name), f"{name!r} is drawn once a run, so it cannot be `by: attempt`.")
    if not nx.is_directed_acyclic_graph(order):
        circle = [name for name, _ in nx.find_cycle(order)]
        forms.check.fail(place(circle[0]), f"`by` goes round in a circle: {listed(circle)}.")
        return contexts
    ranked = nx.lexicographical_topological_sort(order, key=lambda name: ":".join(map(str, place(name))))
    return {name: contexts[name] for name in ranked}


def _read_shock(forms: FormReader, name: str, written: Any, members: Mapping[str, list[Node]]) -> Shock:
    check, place = forms.check, ("shocks", name)
    keys = check.mapping(written, place, SHOCK_KEYS, ("probability",))
    defaults = {"probability": NEVER, "fail": ALWAYS, "detect": NEVER, "recover": NEVER}
    chances = {
        key: forms.chance(keys[key], Site((*place, key), f"{name}.{key}")) if key in keys else default
        for key, default in defaults.items()
    }
    entries = keys.get("affects") or []
    if "affects" not in keys:
        check.fail(place, "the key 'affects' is required. Write `affects: []` for a shock that acts only through `by`.")
    affected: set[str] = set()
    for entry in dict.fromkeys(map(as_name, entries if isinstance(entries, list) else [entries])):
        if target := check.reference(entry, (*place, "affects"), members, "node or component"):
            hit = [node.name for node in members[target] if node.kind != "stop"]
            affected.update(hit)
            if not hit:
                check.warn(
                    "shock_hits_nothing",
                    f"The shock {name!r} affects {target!r}, which holds nothing that it could hit.",
                    name,
                )
    coupling = check.text(keys.get("coupling"), (*place, "coupling"))
    return Shock(name, affects=tuple(sorted(affected)), coupling=coupling, **chances)


def _read_judge(forms: FormReader, written: Any) -> Judge:
    rates = ("false_positive", "false_negative")
    keys = forms.check.mapping(written, ("judge",), rates, rates)
    return Judge(*(forms.chance(keys.get(rate, 0), Site(("judge", rate), f"judge.{rate}")) for rate in rates))


def _read_operation(check: Checker, written: Mapping[str, Any], nodes: Mapping[str, Node]) -> dict[str, Any]:
    """Read what a model says about running the pipeline: deadline, budgets, workload, losses and waivers."""
    budgets = check.mapping(written.get("budgets"), ("budgets",), BUDGETS)
    losses = check.mapping(written.get("losses"), ("losses",), OUTCOMES)
    found: dict[str, Any] = {
        "note": check.text(written.get("note"), ("note",)),
        "budgets": {key: check.whole(value, ("budgets", key), 0) for key, value in budgets.items()},
        "losses": {key: check.number(value, ("losses", key)) for key, value in losses.items()},
    }
    if "deadline" in written:
        found["deadline"] = check.number(written["deadline"], ("deadline",), above=0)
    if "workload" in written:
        keys = check.mapping(written["workload"], ("workload",), ("runs_per_day", "horizon_days"), ["runs_per_day"])
        amounts = {key: check.number(value, ("workload", key), above=0) for key, value in keys.items()}
        found["workload"] = Workload(amounts.get("runs_per_day", 1), amounts.get("horizon_days"))
    waivers = []
    for position, entry in enumerate(check.sequence(written.get("waivers"), ("waivers",))):
        place = ("waivers", position)
        keys = check.mapping(entry, place, ("finding", "at", "reason"), ("finding", "reason"))
        at = check.reference(keys["at"], (*place, "at"), nodes, "node") if "at" in keys else None
        finding, reason = (check.text(keys.get(key), (*place, key)) for key in ("finding", "reason"))
        if "reason" in keys and not reason.strip():
            check.fail((*place, "reason"), "a waiver needs a reason.")
        waivers.append(Waiver(finding, at, reason))
    return found | {"waivers": tuple(waivers)}


def _check_unrolled_size(model: Model) -> None:
    executions = sum(
        (1 + model.nodes[name].retries) * math.prod(loop.attempts for loop in around)
        for name, around in model.loops_around.items()
    )
    if executions > limits.EXECUTIONS:
        raise LimitError(
            f"With all attempts and retries spelt out, this model has {executions:,} executions of nodes; the limit "
            f"is {limits.EXECUTIONS:,}. Lower the `attempts` of its loops."
        )


def _used_parameters(model: Model) -> dict[str, Parameter]:
    """Return the parameters that something rests on, in running order, a pool's own before its levels."""
    used: dict[str, Parameter] = {}
    for form in model.forms():
        for parameter in parameters_of(form):
            if isinstance(prior := parameter.prior, Pooled):
                used |= {name: model.parameters[name] for name in (prior.centre, prior.spread)}
            used[parameter.name] = parameter
    return used
