"""The chapter on what was analysed, and all else in which the reports of a pipeline and of a tree differ."""

import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import Dossier
from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.chances import TASK, latent_in_words
from chainrisk_bayes.model.copies import votes_in_words, width_in_words
from chainrisk_bayes.model.description import START, Model, Node, Workload
from chainrisk_bayes.model.kinds import ByKind
from chainrisk_bayes.report import layers, moves
from chainrisk_bayes.report.document import Block, Picture, Table, Text
from chainrisk_bayes.report.notation import number
from chainrisk_bayes.report.plots import topology
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.times import MISSION_TIME
from chainrisk_bayes.wording import counted, percent

TOPOLOGY_PAGES = 2
NOTE_ON_FIRST_PAGE = 300
_ROWS = 25
_MOVES_LISTED = 4


@dataclass(frozen=True)
class Subject:
    """A pipeline or a tree, in the report's words. `unit` is what a top event's figure is."""

    unit: str
    workload_facts: Sequence[tuple[str, str]]
    system: Sequence[Block]
    assumptions: Sequence[str]
    meanings: Mapping[str, str]
    top_notes: Mapping[str, str] = field(default_factory=dict)
    note: str = ""
    workload: Workload | None = None


_MOST_VALUES_LISTED = 8


def describe(dossier: Dossier) -> Subject:
    definitions = {name: top.definition for name, top in dossier.tops.items()}
    if isinstance(dossier.subject, Tree):
        return _of_tree(dossier.subject, definitions)
    return _of_pipeline(dossier.subject, definitions, dossier.parameter_means, dossier.causes.largest_first)


def _listing(title: str, header: list[str], rows: Sequence[tuple[object, ...]]) -> Table:
    return Table(title, pd.DataFrame(rows, columns=header), rows=_ROWS)


# A pipeline


def _of_pipeline(
    model: Model, definitions: Mapping[str, str], means: Mapping[str, float], causes: Sequence[str]
) -> Subject:
    top_notes = {name: top.note for name, top in model.top_events.items()}
    meanings = {
        name: f"{top_notes[name]} ({definition})" if top_notes[name] else f"when {definition}"
        for name, definition in definitions.items()
    }
    blamed = [node for cause in causes if (node := cause.rpartition(".")[0]) in model.nodes]
    is_cut = len(model.note) > NOTE_ON_FIRST_PAGE
    return Subject(
        unit="chance per run",
        workload_facts=_workload_facts(model),
        system=[
            Text(model.note if is_cut else ""),
            *_listings(model, blamed),
            *(_moves(agent, means) for agent in model.agents.values()),
            *_drawings(model, means, blamed),
        ],
        assumptions=_assumptions(model),
        meanings=meanings,
        top_notes=top_notes,
        note=textwrap.shorten(model.note, NOTE_ON_FIRST_PAGE, placeholder=" …"),
        workload=model.workload,
    )


def _workload_facts(model: Model) -> list[tuple[str, str]]:
    facts = {"Unit": "one run of the pipeline, retries included"}
    if workload := model.workload:
        facts["Workload"] = f"{number(workload.runs_per_day)} runs a day"
        if days := workload.horizon_days:
            facts["Horizon"] = f"{number(days)} days, or {number(days * workload.runs_per_day)} runs"
    if model.deadline is not None:
        facts["Deadline"] = f"{number(model.deadline)} seconds a run"
    if model.budgets:
        facts["Budgets"] = ", ".join(f"{most:,} {name}" for name, most in model.budgets.items()) + " a run"
    return list(facts.items())


def _drawings(model: Model, means: Mapping[str, float], blamed: Sequence[str]) -> list[Block]:
    """Of a long pipeline, draw the parts that hold the first of the `blamed` nodes."""
    pages = dict(enumerate(layers.pages(model), 1))
    part_of = {name: part for part, page in pages.items() for name in layers.nodes_on(page)}
    wanted = list(dict.fromkeys([*(part_of[model.nodes[name].agent or name] for name in blamed), *pages]))
    blocks: list[Block] = []
    for part in sorted(wanted[:TOPOLOGY_PAGES]):
        which = f", part {part} of {len(pages):,}" if len(pages) > 1 else ""
        caption = f"The pipeline{which}. Work flows from top to bottom."
        blocks.append(Picture(caption, partial(topology.draw, model, means, pages[part])))
    if len(pages) > TOPOLOGY_PAGES:
        remark = (
            f"Of the pipeline's {len(model.nodes):,} nodes, those behind the main causes are drawn and listed here. "
            f"`pipeline.plot(page=…)` draws any of its {len(pages):,} parts."
        )
        blocks.insert(0, Text(remark))
    return blocks


def _listings(model: Model, blamed: Sequence[str]) -> list[Block]:
    names = dict.fromkeys([*blamed, *model.nodes]) if len(model.nodes) > _ROWS else model.nodes
    nodes = [
        (node.name, node.kind, model.successors[node.name], _behaviour(model, node), node.note)
        for node in (model.nodes[name] for name in names)
    ]
    shocks = [
        (f"S{position}", shock.name, shock.affects, shock.coupling)
        for position, shock in enumerate(model.shocks.values(), 1)
    ]
    conditions = [(name, "condition", condition.levels) for name, condition in model.conditions.items()]
    latents = [(latent_in_words(name), "latent", _latent_levels(model, name)) for name in model.latents]
    covariates = [(name, "covariate", _workload_in_words(model, name)) for name in model.free_covariates]
    return [
        _listing("Nodes", ["Node", "Kind", "Hands on to", "Behaviour", "Note"], nodes),
        _listing("Shocks: common causes", ["Mark", "Shock", "Affects", "Coupling"], shocks),
        _listing("What differs from run to run", ["Name", "Kind", "Levels"], conditions + latents + covariates),
    ]


def _moves(agent: Node, means: Mapping[str, float]) -> Table:
    """The rows after the tools that are called most come first."""
    order = [START, *moves.tools_in_order(agent, means, _ROWS - 1), *agent.tools]
    rows = dict(agent.next)
    listing = []
    for row in dict.fromkeys(agent.row_after(last, is_detected) for last in order for is_detected in (False, True)):
        if row in rows:
            likeliest = moves.likeliest(rows[row], means)[:_MOVES_LISTED]
            words = [f"{option} {moves.share_in_words(rows[row], share)}" for option, share in likeliest]
            listing.append((row or "any call", ", ".join(words) or moves.without_a_likeliest(rows[row])))
    return _listing(f"The likeliest moves of {agent.name}", ["After", "Next"], listing)


def _latent_levels(model: Model, name: str) -> tuple[str, ...]:
    if name == TASK:
        return (f"a Beta around the mean error of {listed(model.varied, 8)}",)
    return ("standard normal",)


def _workload_in_words(model: Model, name: str) -> tuple[str, ...]:
    mix = model.mix.marginal([name])
    values = mix.column(name)
    if len(values) > _MOST_VALUES_LISTED:
        return (f"{len(values)} values from {values[0]:,.6g} to {values[-1]:,.6g}", f"mean {values @ mix.shares:,.6g}")
    return tuple(f"{value:g} in {percent(share)} of runs" for value, share in zip(values, mix.shares, strict=True))


def _flagged_work(model: Model, node: Node) -> str:
    steps = []
    if loop := model.loop_of.get(node.name):
        others = [check for check in loop.checks if check != node.name]
        shared = f", shared with {listed(others)}" if others else ""
        steps.append(f"back to {loop.start} (attempts in all: {loop.attempts}{shared})")
    fallback = model.fallbacks.get(node.name)
    ending = node.on_flag if node.stops_flagged else "handed on unless fixed"
    steps.append(f"to {fallback}" if fallback else ending)
    return f"flagged work: {', then '.join(steps)}"


def _vote(model: Model, node: Node) -> str:
    return f"flags when {node.k} of {len(model.panels[node.name])} do; {_flagged_work(model, node)}"


_BEHAVIOURS = ByKind[Callable[[Model, Node], str] | None](
    "the report's table of nodes",
    stage=None,
    router=None,
    redundant=None,
    voter=lambda _, node: f"{votes_in_words(node)} must agree, else {node.on_split}",
    check=lambda model, node: f"votes in {node.panel}" if node.panel else _flagged_work(model, node),
    panel=_vote,
    agent=lambda _, node: f"calls {listed(node.tools, 6)}; after {node.steps} calls, {node.on_limit}",
    stop=lambda _, node: f"ends as {node.outcome}",
)


def _behaviour(model: Model, node: Node) -> str:
    phrases = [width_in_words(node)] if node.is_fan else []
    if node.agent:
        phrases.append(f"tool of {node.agent}")
    if node.component:
        phrases.append(f"component {node.component}")
    if of_kind := _BEHAVIOURS[node.kind]:
        phrases.append(of_kind(model, node))
    if node.on_unrecovered:
        phrases.append(f"unrecovered defects: {node.on_unrecovered}")
    if node.is_effect:
        phrases.append(f"{node.action} effect, idempotent" if node.idempotent else f"{node.action} effect")
    if node.retries:
        phrases.append(f"up to {node.retries + 1} calls")
    return "; ".join(phrases)


_PRESENT_CANDIDATES = "The chances select and agree hold only for the present number of candidates."
_ASSUMPTIONS = ByKind(
    "the report's assumptions",
    stage="",
    router="",
    redundant=_PRESENT_CANDIDATES,
    voter=_PRESENT_CANDIDATES,
    check="A check draws afresh each time, even on a defect that it has missed before. A miss that repeats counts "
    "only where a shock, condition or latent stands for it.",
    panel="",
    agent="An agent's next tool rests only on its last call, and not on whether its work is wrong.",
    stop="",
)


def _assumptions(model: Model) -> list[str]:
    shared = [*model.circumstances, *map(latent_in_words, model.latents)]
    shared += [f"the spread of {panel}" for panel in model.varied_panels]
    if shared:
        independence = f"Nodes fail independently of one another, apart from what they share through {listed(shared)}."
    else:
        independence = (
            "Nodes fail independently of one another: tasks are alike, and there is no shock or condition. Real "
            "agents tend to fail together, and then redundancy and retries buy less than is shown here."
        )
    of_kinds = {_ASSUMPTIONS[node.kind] for node in model.nodes.values()}
    lines = [independence, *sorted(filter(None, of_kinds))]
    lines += _assumptions_on_votes(model)
    for waiver in model.waivers:
        where = f"at {waiver.at}" if waiver.at else "everywhere"
        lines.append(f"The finding {waiver.finding} is waived {where}: {waiver.reason}")
    return lines


def _assumptions_on_votes(model: Model) -> list[str]:
    lines = []
    if varied := [panel for panel in model.panels if model.nodes[panel].spread]:
        lines.append(
            f"The members of {listed(varied)} err on the same work, as far as their panel's spread says. How hard a "
            "piece of work is to judge is drawn anew at each attempt."
        )
    if others := [panel for panel in model.panels if panel not in varied]:
        lines.append(
            f"With no spread, the members of {listed(others)} vote independently, apart from shocks, conditions and "
            "latents. Real judges tend to miss the same work, and then a vote buys less than is shown here."
        )
    return lines


# A fault tree


def _of_tree(tree: Tree, definitions: Mapping[str, str]) -> Subject:
    if hours := tree.parameters.get(MISSION_TIME):
        horizon = f"the end of a mission of {number(hours)} hours"
    else:
        horizon = "the demand or mission that the basic events hold for"
    return Subject(
        unit="probability",
        workload_facts=[("Horizon", horizon)],
        system=_gates_and_events(tree),
        assumptions=["Basic events are independent of one another, apart from the common causes that the tree holds."],
        meanings=definitions,
    )


def _gates_and_events(tree: Tree) -> list[Block]:
    named = [gate for gate in tree.gates.values() if not gate.nested]
    operators = Counter("k-of-n" if gate.operator == "atleast" else gate.operator.upper() for gate in named)
    by_operator = ", ".join(f"{count:,} {operator}" for operator, count in operators.most_common())
    labelled = [(name, event.label) for name, event in tree.events.items() if event.label not in ("", name)]
    houses = [(name, house.state, house.label) for name, house in tree.houses.items()]
    size = f"{counted(len(tree.events), 'basic event')} and {counted(len(named), 'gate')}"
    return [
        Text(f"A fault tree of {size} ({by_operator})."),
        _listing("Basic events with a description", ["Event", "Description"], labelled),
        _listing("House events", ["Event", "True", "Description"], houses),
    ]
