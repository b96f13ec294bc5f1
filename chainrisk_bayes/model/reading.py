"""Turns a model's document into a `Model`, or reports all of its mistakes together."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import networkx as nx

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.garbage import collector_paused
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.agents import check_step_is_of_tools, in_running_order, read_tools, tool_names, with_moves
from chainrisk_bayes.model.attributes import check_attributes
from chainrisk_bayes.model.chances import TASK, Parameter, options_of, parameters_of
from chainrisk_bayes.model.checker import Checker, Place, plain, shown
from chainrisk_bayes.model.circumstances import Shock
from chainrisk_bayes.model.contexts import Section, context_levels, read_contexts
from chainrisk_bayes.model.copies import check_fans, widths_of, with_votes_needed
from chainrisk_bayes.model.description import Judge, Model, Node, TopEvent, Waiver, Workload
from chainrisk_bayes.model.edges import Edge, read_edges
from chainrisk_bayes.model.forms import FormReader, Site
from chainrisk_bayes.model.grammar import BUDGET_LIMITS, FORMAT, JUDGE, LOSSES, MODEL, WAIVER, WORKLOAD
from chainrisk_bayes.model.loops import Schedule, enclosing_loops
from chainrisk_bayes.model.names import check_derived_names, check_namespace
from chainrisk_bayes.model.nodes import read_components, read_node
from chainrisk_bayes.model.panels import Wiring, with_panels
from chainrisk_bayes.model.scaling import with_sources
from chainrisk_bayes.model.schedule import find_schedule
from chainrisk_bayes.model.top_events import default_top_event, read_top_event
from chainrisk_bayes.model.topology import forward_graph, nesting_warnings, shape_warnings
from chainrisk_bayes.model.values import COUNT, NUMBER, POSITIVE
from chainrisk_bayes.model.variation import is_auto, read_variation
from chainrisk_bayes.model.workloads import read_covariates, with_covariates

_NEW_IN_FORMAT_2 = ("attributes", "covariates", "joint_values", "task_variation")
_SECTIONS = ("parameters", "conditions", "covariates", "shocks", "components", "nodes", "top_events")


@collector_paused()
def read_model(document: Mapping[str, object], check: Checker | None = None) -> Model:
    """Validate a document. `check` knows the file and lines that it came from, if any."""
    check = check or Checker()
    written = check.mapping(plain(document), (), MODEL.keys)
    _check_format(check, written.get("format", FORMAT))
    sections = {key: check.mapping(written.get(key), (key,)) for key in _SECTIONS}
    _check_node_count(check, len(sections["nodes"]))
    latents = [check.name(name, ("latents",)) for name in check.sequence(written.get("latents"), ("latents",))]
    tools = tool_names(sections["nodes"])
    names = {"nodes": [*sections["nodes"], *tools], "top_events": sections["top_events"] or ["failure"]}
    check_namespace(check, sections | names | {"latents": latents})

    levels = context_levels(sections["conditions"], sections["shocks"])
    declared = read_covariates(check, sections["covariates"], written.get("joint_values"))
    forms = FormReader(check, levels, latents, declared.covariates, sections["parameters"], bool(tools))
    components = read_components(forms, sections["components"])
    problems_before = len(check.problems)
    edges = read_edges(check, written.get("edges"), sections["nodes"], tools)
    is_wired = len(check.problems) == problems_before
    incoming = Counter(edge.target for edge in edges if not edge.is_loop)
    nodes = {name: read_node(forms, name, keys, components, incoming[name]) for name, keys in sections["nodes"].items()}
    nodes = with_votes_needed(check, nodes, edges, declared.covariates)
    wiring = Wiring(nodes, edges)
    if is_wired:
        check_attributes(check, written.get("attributes"), nodes, {(edge.source, edge.target) for edge in edges})
        problems_before = len(check.problems)
        nodes = with_panels(check, wiring, partial(_written_keys, sections, nodes))
        is_wired = len(check.problems) == problems_before  # A member's stray edge would fail its loop as well.
    nodes = read_tools(forms, sections["nodes"], nodes, components)
    variation = written.get("task_variation", "auto")
    nodes = read_variation(forms, variation, nodes, components)
    of_tasks = [TASK] if any(node.task_spread for node in nodes.values()) else []
    contexts = read_contexts(forms, sections["conditions"], sections["shocks"], nodes, components)
    nodes = with_moves(forms, sections["nodes"], nodes, [each for each in contexts.values() if isinstance(each, Shock)])
    judge = _read_judge(forms, written["judge"]) if "judge" in written else None
    forms.read_unused()

    graph, schedule = _read_shape(check, wiring, edges, is_wired)
    nodes = in_running_order(nodes, dict(enclosing_loops(schedule)) or wiring.nodes)
    fallbacks = {edge.source: edge.target for edge in edges if edge.is_fallback}
    model = Model(
        name=check.text(written.get("name"), ("name",)) or "pipeline",
        nodes=nodes,
        successors=_successors(graph, nodes, fallbacks),
        fallbacks=fallbacks,
        schedule=schedule or tuple(wiring.nodes),
        contexts=contexts,
        latents=(*sorted(latents), *of_tasks),
        parameters=forms.parameters,
        aliases=forms.aliases,
        top_events={},
        document={"format": FORMAT} | written | {"format": _oldest_format(written, nodes, edges)},
        judge=judge,
        variation_is_auto=is_auto(variation),
    )
    model = _with_operation(check, model, written)
    model = with_covariates(check, model, declared)
    check_step_is_of_tools(check, model)
    check_fans(check, model)
    _check_unrolled_size(model)
    top_events = _read_top_events(check, model, sections["top_events"], loops_known=bool(schedule))
    model = replace(model, top_events=top_events)
    check_derived_names(check, model)
    check.raise_problems()

    parameters = _ordered_parameters(check, model)
    wired = {name: node for name, node in nodes.items() if not node.agent}
    notices = (*check.notices, *shape_warnings(graph, wired), *nesting_warnings(model.loops.values()))
    return replace(model, parameters=parameters, notices=notices)


def _check_format(check: Checker, written: object) -> None:
    if written not in (1, FORMAT, "1", str(FORMAT)):
        check.fail(("format",), f"this release reads formats 1 and {FORMAT}, not {shown(written)}. Upgrade it.")
        check.raise_problems()


def _oldest_format(written: Section, nodes: Mapping[str, Node], edges: Collection[Edge]) -> int:
    """Return the oldest format that holds a model, so that every release that can read its file does."""
    has_new_key = any(key in written for key in _NEW_IN_FORMAT_2)
    has_new_kind = any(node.traits.polls or node.tools or node.is_fan for node in nodes.values())
    has_shared_loop = any(edge.shared_by for edge in edges)
    return FORMAT if has_new_key or has_new_kind or has_shared_loop else 1


def _written_keys(sections: Mapping[str, Section], nodes: Mapping[str, Node], name: str) -> set[str]:
    """Return the keys of a node and of its component."""
    entries = sections["nodes"][name], sections["components"].get(nodes[name].component or "")
    return {key for entry in entries if isinstance(entry, dict) for key in entry}


def _check_node_count(check: Checker, count: int) -> None:
    if count > limits.NODES:
        raise LimitError(f"A model may have {limits.NODES:,} nodes; this one has {count:,}.")
    if not count:
        check.fail((), "a model needs at least one entry under `nodes`, such as `draft: {error: 0.02}`.")


def _read_shape(check: Checker, wiring: Wiring, edges: Collection[Edge], is_wired: bool) -> tuple[nx.DiGraph, Schedule]:
    """Return the forward graph, and the schedule, which is empty where the shape has a mistake."""
    # The shape has a checker of its own, since mistakes elsewhere do not keep its loops from being found.
    shape = Checker(lines=check.lines)
    shape.labels = check.labels
    graph = forward_graph(shape, wiring, edges)
    schedule = find_schedule(shape, graph, edges) if is_wired and not shape.problems else ()
    check.problems += shape.problems
    return graph, schedule


def _successors(graph: nx.DiGraph, order: Collection[str], fallbacks: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Return each node's targets by plain forward edges, in running order."""
    position = {name: i for i, name in enumerate(order)}
    successors = {}
    for name in order:
        targets = [target for target in graph.succ.get(name, ()) if target != fallbacks.get(name)]
        successors[name] = tuple(sorted(targets, key=position.__getitem__))
    return successors


def _read_judge(forms: FormReader, written: object) -> Judge:
    keys = JUDGE.read(forms.check, written, ("judge",))
    rates = {rate: forms.chance(keys.get(rate, 0), Site(("judge", rate), f"judge.{rate}")) for rate in JUDGE.keys}
    return Judge(**rates)


def _with_operation(check: Checker, model: Model, written: Section) -> Model:
    """Add what a model says about running the pipeline: deadline, budgets, workload, losses and waivers."""
    budgets = BUDGET_LIMITS.read(check, written.get("budgets"), ("budgets",))
    losses = LOSSES.read(check, written.get("losses"), ("losses",))
    return replace(
        model,
        note=check.text(written.get("note"), ("note",)),
        budgets={key: COUNT.read(check, value, ("budgets", key)) for key, value in budgets.items()},
        losses={key: NUMBER.read(check, value, ("losses", key)) for key, value in losses.items()},
        deadline=POSITIVE.read(check, written["deadline"], ("deadline",)) if "deadline" in written else None,
        workload=_read_workload(check, written["workload"]) if "workload" in written else None,
        waivers=_read_waivers(check, written.get("waivers"), model.nodes),
    )


def _read_workload(check: Checker, written: object) -> Workload:
    keys = WORKLOAD.read(check, written, ("workload",))
    amounts = {key: POSITIVE.read(check, value, ("workload", key)) for key, value in keys.items()}
    return Workload(amounts.get("runs_per_day", 1), amounts.get("horizon_days"))


def _read_waivers(check: Checker, written: object, nodes: Collection[str]) -> tuple[Waiver, ...]:
    waivers = []
    for position, entry in enumerate(check.sequence(written, ("waivers",))):
        place: Place = ("waivers", position)
        keys = WAIVER.read(check, entry, place)
        at = check.reference(keys["at"], (*place, "at"), nodes, "node") if "at" in keys else None
        finding = check.text(keys.get("finding"), (*place, "finding"))
        reason = check.text(keys.get("reason"), (*place, "reason"))
        if "reason" in keys and not reason.strip():
            check.fail((*place, "reason"), "a waiver needs a reason.")
        waivers.append(Waiver(finding, at, reason))
    return tuple(waivers)


def _check_unrolled_size(model: Model) -> None:
    executions = moves = 0
    for name, loops in model.loops_around.items():
        node = model.nodes[name]
        attempts = math.prod(loop.attempts for loop in loops)
        executions += (1 + node.retries + node.steps) * attempts * widths_of(model, node)[-1]
        moves += node.steps * attempts * sum(len(options_of(shares)) for _, shares in node.next)
    if moves > limits.MOVES:
        raise LimitError(
            f"Over all steps and attempts, this model's agents have {moves:,} moves between tools; the limit is "
            f"{limits.MOVES:,}. Lower `steps`, or merge rare tools."
        )
    if executions > limits.EXECUTIONS:
        raise LimitError(
            f"With all attempts and retries spelt out, this model has {executions:,} executions of nodes; the limit "
            f"is {limits.EXECUTIONS:,}. Lower its `copies`, or the `attempts` of its loops."
        )


def _read_top_events(check: Checker, model: Model, section: Section, loops_known: bool) -> dict[str, TopEvent]:
    top_events = {}
    for name, written in section.items():
        # Without the loops, a fact that numbers an attempt would be called a mistake too.
        if loops_known or "#" not in str(written):
            top_events[name] = read_top_event(check, model, name, written)
    return top_events or {"failure": default_top_event(model)}


def _ordered_parameters(check: Checker, model: Model) -> dict[str, Parameter]:
    """Return the parameters in running order, a pool's own before its levels. Unused ones come last, with a warning."""
    used = with_sources(model.parameters, (each.name for form in model.forms() for each in parameters_of(form)))
    unused = sorted(model.parameters.keys() - used.keys())
    if unused:
        text = f"Nothing uses {listed(unused)}, so neither its value nor counts on it change a result."
        check.warn("parameter_unused", text, *unused)
    return used | with_sources(model.parameters, unused)
