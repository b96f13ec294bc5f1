"""Reads an agent's tools, and the moves between them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.model import limits, priors
from chainrisk_bayes.model.chances import (
    Default,
    Dirichlet,
    Form,
    Shares,
    Split,
    is_sloped_on_step,
    options_of,
    parameters_of,
)
from chainrisk_bayes.model.checker import Checker, Document, Place, as_name, shown
from chainrisk_bayes.model.circumstances import Shock
from chainrisk_bayes.model.covariates import STEP
from chainrisk_bayes.model.description import ANY_CALL, DETECTED, FINISH, START, Model, Moves, Node
from chainrisk_bayes.model.forms import FormReader, Site
from chainrisk_bayes.model.grammar import MOVES_BY_LAST
from chainrisk_bayes.model.nodes import Values, read_node

_UNKNOWN_WEIGHT = 0.5
_RESERVED = {START: "the first row of `next`", FINISH: "the end of the calls", "skipped": "that a node did not run"}

type Section = Mapping[str, object]


def _written(nodes: Section, agent: str, key: str) -> object:
    keys = nodes[agent]
    return keys.get(key) if isinstance(keys, dict) else None


def tool_names(nodes: Section) -> list[str]:
    """Return the names of all tools without judging them: the namespace needs these before anything is read."""
    return [name for agent in nodes if isinstance(tools := _written(nodes, agent, "tools"), dict) for name in tools]


def entry_of(document: Mapping[str, Document], node: Node) -> Document:
    """Return what a valid document writes for a node or a tool, as a mapping that can be edited."""
    section = document["nodes"][node.agent]["tools"] if node.agent else document["nodes"]
    entry: Document = section[node.name] or {}
    section[node.name] = entry
    return entry


def shares_of_moves(model: Model) -> set[str]:
    """Return the names of the shares in all agents' `next`."""
    return {share.name for agent in model.agents.values() for _, form in agent.next for share in parameters_of(form)}


def read_tools(
    forms: FormReader, written: Section, nodes: Mapping[str, Node], components: Mapping[str, Values]
) -> dict[str, Node]:
    """Return the nodes and their tools. An agent's moves are still to be read."""
    found = dict(nodes)
    for agent in nodes.values():
        if not agent.traits.uses_tools:
            continue
        place = ("nodes", agent.name, "tools")
        section = forms.check.mapping(_written(written, agent.name, "tools"), place)
        _check_names(forms.check, section, place)
        found[agent.name] = replace(agent, tools=tuple(section))
        for name, keys in section.items():
            found[name] = read_node(forms, name, keys, components, agent=agent.name)
    return found


def _check_names(check: Checker, tools: Collection[str], place: Place) -> None:
    if len(tools) > limits.TOOLS:
        raise LimitError(f"{place[1]!r} has {len(tools):,} tools; the limit is {limits.TOOLS}. Merge rare ones.")
    if not tools:
        check.fail(place, "an agent needs at least one tool, as in `tools: {search: {error: 0.02}}`.")
    for name in tools:
        if name in _RESERVED:
            check.fail((*place, name), f"{name!r} already means {_RESERVED[name]}. Choose another name.")
        if _reads_as_row(name, tools):
            check.fail((*place, name), f"{name!r} reads as a row of `next`. Choose another name.")


def is_name_of_tool(name: str, tools: Collection[str]) -> bool:
    """Whether a tool may have this name beside these others."""
    return name not in _RESERVED and not _reads_as_row(name, tools)


def _reads_as_row(name: str, tools: Collection[str]) -> bool:
    return name.endswith(DETECTED) and name.removesuffix(DETECTED) in tools


def with_moves(
    forms: FormReader, written: Section, nodes: Mapping[str, Node], shocks: Collection[Shock]
) -> dict[str, Node]:
    """Return the nodes, each agent with its `next`."""
    noticed = {name for shock in shocks if not isinstance(shock.detect, Default) for name in shock.affects}
    found = dict(nodes)
    for agent in nodes.values():
        value = _written(written, agent.name, "next") if agent.tools else None
        if value is None:
            continue
        tools = [nodes[name] for name in agent.tools]
        site = Site(("nodes", agent.name, "next"), f"{agent.name}.next")
        detecting = [tool.name for tool in tools if tool.name in noticed or not isinstance(tool.detect, Default)]
        is_table = isinstance(value, dict) and as_name(value.get("by")) == "last"
        keys = MOVES_BY_LAST.read(forms.check, value, site.place) if is_table else {"values": value}
        site = forms.annotated(keys, site)
        if priors.is_unknown(keys.get("values")):
            place = (*site.place, "detected")
            listed_tools = forms.check.sequence(keys.get("detected", detecting), place)
            with_row = [forms.check.reference(name, place, agent.tools, "tool") for name in listed_tools]
            moves = _unknown_moves(forms, tools, with_row, site)
        elif is_table:
            moves = _stated_table(forms, tools, keys, site)
        else:
            moves = ((ANY_CALL, _stated_shares(forms, tools, value, site)),)
        found[agent.name] = replace(agent, next=moves)
    return found


def _unknown_moves(forms: FormReader, tools: Collection[Node], with_row: Collection[str | None], site: Site) -> Moves:
    rows = [START]
    for tool in tools:
        if tool.traits.ends_work:
            continue
        rows.append(tool.name)
        if tool.name in with_row:
            rows.append(tool.name + DETECTED)
    options = [*(tool.name for tool in tools), FINISH]

    def shares_after(row: str) -> Split:
        own = site.inner((), f"[{row}]")
        prior = Dirichlet(own.name, _UNKNOWN_WEIGHT, table=site.name)
        return Split(tuple((option, forms.define(own.inner((), f"[{option}]"), prior, "share")) for option in options))

    return tuple((row, shares_after(row)) for row in rows)


def _stated_shares(forms: FormReader, tools: Collection[Node], written: object, site: Site) -> Shares:
    check = forms.check
    if not isinstance(written, dict):
        check.fail(site.place, f"expected shares such as {{search: 0.7, finish: 0.3}}, found {shown(written)}.")
        return Split(())
    options = dict.fromkeys([*(tool.name for tool in tools), FINISH])
    shares = forms.shares(written, site)
    for option in options_of(shares):
        if option not in options:
            check.fail(site.place, f"{option!r} is none of its tools, nor `finish`. {check.hint(option, options)}")
    return shares


def _stated_table(forms: FormReader, tools: Collection[Node], keys: Section, site: Site) -> Moves:
    check = forms.check
    if "detected" in keys:
        check.fail((*site.place, "detected"), "that is for `values: unknown`. Here, write a row `TOOL.detected`.")
    needed = [START, *(tool.name for tool in tools if not tool.traits.ends_work)]
    rows = dict.fromkeys([*needed, *(name + DETECTED for name in needed[1:])])
    table = check.mapping(keys.get("values"), (*site.place, "values"), rows)
    if missing := [row for row in needed if row not in table]:
        rule = "give shares for `start` and for each tool that does not stop"
        check.fail((*site.place, "values"), f"{rule}; none are given for {listed(missing)}.")
    sites = {row: site.inner(("values", row), f"[{row}]") for row in rows if row in table}
    return tuple((row, _stated_shares(forms, tools, table[row], own)) for row, own in sites.items())


def in_running_order(nodes: Mapping[str, Node], order: Collection[str]) -> dict[str, Node]:
    """Return the nodes in this order, each agent just after its tools."""
    return {name: nodes[name] for step in order for name in (*nodes[step].tools, step)}


def check_step_is_of_tools(check: Checker, model: Model) -> None:
    """Only a call has a number, so elsewhere `step` is a covariate like any other."""
    if STEP.name in model.covariates:
        return
    for place in dict.fromkeys(_sloped_on_step(model)):
        check.fail(place, "only a tool's own chances can have a slope on `step`, the number of its call.")


def _sloped_on_step(model: Model) -> Iterator[Place]:
    forms: list[tuple[Place, Collection[Form]]] = [
        (("nodes", node.name), node.forms.values()) for node in model.nodes.values() if not node.agent
    ]
    for name, shock in model.shocks.items():
        forms.append((("shocks", name), (shock.probability, shock.fail, shock.detect, shock.recover)))
    if model.judge:
        forms.append((("judge",), (model.judge.false_positive, model.judge.false_negative)))
    for place, own in forms:
        if is_sloped_on_step(own):
            yield place
