"""The report's chapters on what was analysed: the top events, the workload and the system."""

from collections import Counter
from functools import partial

import pandas as pd

from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.report import layers
from chainrisk_bayes.report.document import Block, Column, Facts, Picture, Table, Text, notes, number, numbers, words
from chainrisk_bayes.report.plots import topology
from chainrisk_bayes.study import tables
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.openpsa.values import MISSION_TIME
from chainrisk_bayes.trees.questions import AnyStudy

TOPOLOGY_PAGES = 16
_ROWS = 80


def top_events(study: AnyStudy) -> list[Block]:
    def show(table: pd.DataFrame) -> list[Column]:
        return [
            words("Top event", table.index),
            words("Happens when", table["definition"]),
            words("Meaning", table["note"]),
            numbers("Target, at most", table["target"]),
        ]

    table = tables.summary(study)[["definition", "target"]].assign(note="")
    if not isinstance(study, Study):
        hours = study.tree.parameters.get(MISSION_TIME)
        horizon = (
            f"a mission of {number(hours)} hours" if hours else "the demand or mission that the basic events hold for"
        )
        return [Table("Top events", table, show, _ROWS), Facts([("Workload", "not stated"), ("Horizon", horizon)])]
    table["note"] = [top.note for top in study.model.top_events.values()]
    return [Table("Top events", table, show, _ROWS), Facts(_workload(study.model))]


def _workload(model: Model) -> list[tuple[str, str]]:
    facts = {"Unit": "one run of the pipeline, retries included", "Workload": "not stated", "Horizon": "not stated"}
    if workload := model.workload:
        facts["Workload"] = f"{number(workload.runs_per_day)} runs a day"
        if days := workload.horizon_days:
            facts["Horizon"] = f"{number(days)} days, or {number(days * workload.runs_per_day)} runs"
    if model.deadline is not None:
        facts["Deadline"] = f"{number(model.deadline)} seconds a run"
    if model.budgets:
        facts["Budgets"] = ", ".join(f"{most:,} {name}" for name, most in model.budgets.items()) + " a run"
    return list(facts.items())


def system(study: AnyStudy) -> list[Block]:
    if not isinstance(study, Study):
        return _tree(study.tree)
    model = study.model
    means = dict(zip(model.parameters, study.posterior.table.mean(axis=1), strict=True))
    pages = layers.pages(model)
    blocks: list[Block] = [Text(model.note)]
    for position, page in enumerate(pages[:TOPOLOGY_PAGES], 1):
        part = f", part {position} of {len(pages):,}" * (len(pages) > 1)
        caption = f"The pipeline{part}. Work flows from top to bottom."
        blocks.append(Picture(caption, partial(topology.draw, model, means, page)))
    if len(pages) > TOPOLOGY_PAGES:
        blocks += notes([f"The first {TOPOLOGY_PAGES} parts are drawn here. pipeline.plot(page=…) draws any."])
    nodes = [
        (name, node.kind, model.successors[name], _behaviour(model, node), node.note)
        for name, node in model.nodes.items()
    ]
    shocks = [
        (f"S{position}", name, shock.affects, shock.coupling)
        for position, (name, shock) in enumerate(model.shocks.items(), 1)
    ]
    conditions = [(name, "condition", condition.levels) for name, condition in model.conditions.items()]
    conditions += [(name, "latent", ("standard normal",)) for name in model.latents]
    return [
        *blocks,
        Table("Nodes", pd.DataFrame(nodes, columns=["Node", "Kind", "Hands on to", "Behaviour", "Note"]), rows=_ROWS),
        Table(
            "Shocks: common causes", pd.DataFrame(shocks, columns=["Mark", "Shock", "Affects", "Coupling"]), rows=_ROWS
        ),
        Table("What differs from run to run", pd.DataFrame(conditions, columns=["Name", "Kind", "Levels"]), rows=_ROWS),
    ]


def _behaviour(model: Model, node: Node) -> str:
    loop, fallback = model.loops.get(node.name), model.fallbacks.get(node.name)
    flagged = [f"back to {loop.start} (attempts in all: {loop.attempts})"] if loop else []
    flagged.append(f"to {fallback}" if fallback else node.on_flag)
    phrases = (
        (node.component, f"component {node.component}"),
        (node.kind == "check", f"flagged work: {', then '.join(flagged)}"),
        (node.kind == "voter", f"{node.k} must agree, else {node.on_split}"),
        (node.kind == "stop", f"ends as {node.outcome}"),
        (node.on_unrecovered, f"unrecovered defects: {node.on_unrecovered}"),
        (node.is_effect, f"{node.action} effect" + ", idempotent" * node.idempotent),
        (node.retries, f"up to {node.retries + 1} calls"),
    )
    return "; ".join(phrase for applies, phrase in phrases if applies)


def _tree(tree: Tree) -> list[Block]:
    kinds = Counter(gate.operator for gate in tree.gates.values() if not gate.nested)
    by_kind = ", ".join(
        f"{count:,} {'k-of-n' if kind == 'atleast' else kind.upper()}" for kind, count in kinds.most_common()
    )
    facts = [("Gates", f"{kinds.total():,} ({by_kind})"), ("Basic events", f"{len(tree.events):,}")]
    labelled = [(name, event.label) for name, event in tree.events.items() if event.label not in ("", name)]
    houses = [(name, house.state, house.label) for name, house in tree.houses.items()]
    return [
        Text("The system is given as a fault tree, which section 6 draws."),
        Facts(facts),
        Table("Basic events with a description", pd.DataFrame(labelled, columns=["Event", "Description"]), rows=_ROWS),
        Table("House events", pd.DataFrame(houses, columns=["Event", "True", "Description"]), rows=_ROWS),
    ]
