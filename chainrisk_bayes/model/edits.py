"""Small changes to a design. Each returns the document of a new model, for `read_model` to validate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from chainrisk_bayes.errors import ModelError, listed
from chainrisk_bayes.model.agents import entry_of
from chainrisk_bayes.model.chances import Default, Prior, contexts_of
from chainrisk_bayes.model.checker import Document, plain
from chainrisk_bayes.model.copies import majority
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.drafts import Draft
from chainrisk_bayes.model.kinds import KINDS
from chainrisk_bayes.model.names import known, members_of, names_in
from chainrisk_bayes.model.priors import written_spread
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.model.variation import KEY
from chainrisk_bayes.wording import with_article

type Keys = Mapping[str, object]

# What an edit gives to the voter, selector or panel, and not to its new input.
_JOIN_KEYS = (*(kind.candidate_chance for kind in KINDS.values() if kind.candidate_chance), "k")


def check_place(model: Model, after: str) -> str:
    """Return the name of a node, if a check can be put after it."""
    node = _node(model, after)
    traits = node.traits
    if node.agent:
        raise ModelError(
            f"{after!r} is a tool of {node.agent!r}, and has no edges. Put the check after {node.agent!r}, or write it "
            "among that agent's `tools`, with its place in `next`."
        )
    if node.panel:
        raise ModelError(
            f"{after!r} only votes in the panel {node.panel!r}. Put the check after {node.panel!r}, or add a member "
            "with add_reviewer."
        )
    if traits.routes:
        raise ModelError(f"A check after the router {after!r} would join its routes. Put it after one of their steps.")
    if traits.ends_work:
        raise ModelError(f"No work leaves the stop {after!r}, so a check after it would never run.")
    if node.is_fan:
        _check_copies_merge(model, node)
    return after


def _check_copies_merge(model: Model, fan: Node) -> None:
    """One check merges the copies' outputs, which changes the design unless they are merged in that way already."""
    successors = model.successors[fan.name]
    if joins := [name for name in successors if model.nodes[name].traits.joins]:
        raise ModelError(
            f"A check after {fan.name!r} would merge its `copies` into one candidate. Put it after {joins[0]!r}, or "
            f"let each copy check itself, with `detect` and `recover` on {fan.name!r}."
        )
    if not successors and (fan.on_unrecovered or not isinstance(fan.timeout, Default)):
        raise ModelError(
            f"Each of the `copies` of {fan.name!r} delivers on its own, and a check after them would let one that "
            "stops hold back all. If that is meant, first put a stage after them."
        )


def insert_check(
    model: Model, after: str, name: str | None, blinded_by: object, attempts: int | None, keys: Keys
) -> Document:
    check_place(model, after)
    draft = Draft(model)
    name = draft.new_name(name, f"check after {after}")
    draft.splice(after, name, {**plain(keys), "kind": "check"})
    inherited = [shock for shock in model.shocks if keys.get("component") in draft.shocks[shock]["affects"]]
    draft.set_shocks(name, [*inherited, *names_in(blinded_by)])
    if attempts is not None:
        draft.add_edge(name, after, attempts=attempts)
    return draft.finished()


def add_reviewer(model: Model, check: str, name: str | None, blinded_by: object, keys: Keys) -> Document:
    node = _node(model, check)
    if node.agent:
        raise ModelError(
            f"{check!r} is a tool of {node.agent!r}, which calls it when it chooses. For a check on all its work, use "
            f"insert_check after {node.agent!r}."
        )
    if node.traits.polls:
        members = listed(model.panels[check], 6)
        raise ModelError(
            f"{check!r} is a panel. For one more member, name the one that it is like: {members}. "
            "For a check after the panel, use insert_check."
        )
    if node.kind != "check":
        raise ModelError(
            f"{check!r} is {with_article(node.kind)}, not a check. Use insert_check to give it a first reviewer."
        )
    draft = Draft(model)
    name = draft.new_name(name, f"second {check}")
    if node.panel:
        _add_beside(draft, check, name, model.nodes[node.panel], keys)
    else:
        draft.splice(check, name, draft.twin_keys(check, keys))
    draft.set_shocks(name, _shocks_on(model, check) if blinded_by is None else names_in(blinded_by))
    if check in model.fallbacks:
        draft.add_edge(name, model.fallbacks[check], when="flagged")
    return draft.finished()


def add_candidate(model: Model, like: str, name: str | None, keys: Keys) -> Document:
    join = _join_after(model, like)
    draft = Draft(model)
    name = draft.new_name(name, like)
    _add_beside(draft, like, name, join, keys)
    draft.set_shocks(name, _shocks_on(model, like))
    draft.vary_like(name, like)
    return draft.finished()


def _add_beside(draft: Draft, like: str, name: str, join: Node, keys: Keys) -> None:
    """Give a voter, selector or panel one more input, which is a twin of another."""
    predecessors = draft.model.predecessors
    join_keys = _join_keys(join, len(predecessors[join.name]), keys)
    own_keys = {key: value for key, value in keys.items() if key not in _JOIN_KEYS}
    draft.add_node(like, name, draft.twin_keys(like, own_keys))
    draft.nodes[join.name] |= join_keys
    for source in predecessors[like]:
        draft.add_edge(source, name)
    draft.add_edge(name, join.name)


def _join_after(model: Model, candidate: str) -> Node:
    """Return the voter or selector of a candidate that can have a twin beside it."""
    node = _node(model, candidate)
    if node.panel:
        raise ModelError(f"{candidate!r} is a member of the panel {node.panel!r}. Add one like it with add_reviewer.")
    successors = [model.nodes[name] for name in model.successors[candidate]]
    if node.kind != "stage" or len(successors) != 1 or not successors[0].traits.joins:
        raise ModelError(f"{candidate!r} is no candidate: a stage whose only successor is a voter or a redundant node.")
    if fans := [name for name in model.predecessors[successors[0].name] if model.nodes[name].is_fan]:
        raise ModelError(
            f"{fans[0]!r} has `copies`. For more candidates, set '{fans[0]}.copies' with set_parameter, or write the "
            "new one into the model."
        )
    starts_loop = any(loop.start == candidate for loop in model.loops.values())
    is_route = any(model.nodes[source].traits.routes for source in model.predecessors[candidate])
    if starts_loop or is_route or candidate in model.fallbacks.values():
        raise ModelError(
            f"A route, loop or fallback leads to {candidate!r}, and cannot lead to two. Put a stage before it."
        )
    return successors[0]


def _join_keys(join: Node, candidates: int, keys: Keys) -> Document:
    """Return what changes at a voter, selector or panel with one more input."""
    chance = join.traits.candidate_chance
    if chance and chance not in keys and not isinstance(join.forms[chance], Default):
        raise ModelError(
            f"{join.name}.{chance} holds for {candidates} candidates only. Give `{chance}` for {candidates + 1}."
        )
    changes: Document = {}
    if join.traits.votes or join.traits.polls:
        if "k" not in keys and join.k != majority(candidates):
            raise ModelError(f"{join.name!r} needs {join.k} of its {candidates} votes. Give `k` for {candidates + 1}.")
        changes["k"] = majority(candidates + 1)
    return changes | plain({key: keys[key] for key in _JOIN_KEYS if key in keys})


def make_deterministic(model: Model, step: str, error: object, shocks: object) -> Document:
    node = _node(model, step)
    if not node.has_defects:
        raise ModelError(
            f"{step!r} is {with_article(node.kind)}, which has no error of its own. Use set_parameter on its chances."
        )
    if node.tools:
        raise ModelError(
            f"{step!r} is an agent, whose tools would still err. Name one of them ({listed(node.tools, 6)}), or set "
            f"'{step}.error' with set_parameter."
        )
    if f"{step}.error" in (model.document.get("parameters") or ()):
        raise ModelError(
            f"Other candidates share {step}.error. Make one of those deterministic, or add them afterwards."
        )
    draft = Draft(model)
    entry_of(draft.document, node)["error"] = plain(error)
    draft.set_shocks(step, _shocks_on(model, step) if shocks is None else names_in(shocks))
    return draft.finished()


def cut_coupling(model: Model, shock: str, nodes: Sequence[str]) -> Document:
    """Free these nodes or components of a shock, or all nodes if none is given."""
    affected = model.shocks[known(shock, model.shocks, "shock")].affects
    members = members_of(model.nodes)
    cut = []
    for name in nodes:
        cut += [node.name for node in members[known(name, members, "node or component")]]
    for name in cut or model.nodes:
        _check_not_by(model.nodes[name], shock)
    unaffected = [name for name in nodes if not any(node.name in affected for node in members[name])]
    if unaffected:
        raise ModelError(f"{shock!r} does not affect {listed(unaffected)}. It affects {listed(affected) or 'nothing'}.")
    draft = Draft(model)
    for name in cut or affected:
        draft.set_shocks(name, [other for other in _shocks_on(model, name) if other != shock])
    return draft.finished()


def _check_not_by(node: Node, shock: str) -> None:
    for key, form in node.forms.items():
        if shock in contexts_of(form):
            raise ModelError(f"{node.name}.{key} is written `by: {shock}`. Give it one value with set_parameter first.")


def set_attempts(model: Model, check: str, attempts: int, back_to: str | None) -> Document:
    node = _node(model, check)
    if node.agent or node.tools:
        raise ModelError(
            f"{check!r} sends no work back. Set '{node.agent or check}.steps' with set_parameter for the agent's limit "
            "on calls, or name a check after it."
        )
    if not node.traits.flags:
        loops = f" Loops go back from {listed(model.loop_of)}." if model.loops else ""
        raise ModelError(
            f"{check!r} is {with_article(node.kind)}, not a check; its calls are set by '{check}.retries'.{loops}"
        )
    if node.panel:
        raise ModelError(f"{check!r} only votes, and sends no work back. Name its panel, {node.panel!r}.")
    loop = model.loop_of.get(check)
    if back_to is None and loop is None:
        raise ModelError(f"The check {check!r} has no loop yet. Say with back_to where flagged work starts again.")
    start = {} if back_to is None else {"to": known(back_to, model.nodes, "node")}
    changes = {**start, "attempts": attempts}
    draft = Draft(model)
    if loop is None:
        draft.edges.append({"from": check, **changes})
        return draft.finished()
    for edge in draft.edges:
        if edge["from"] in loop.checks and "attempts" in edge:
            edge |= changes
    return draft.finished()


def with_variation(model: Model, stated: object) -> Model:
    """Return the same model with another `task_variation`."""
    return _restated(model, {KEY: stated})


def with_spreads(model: Model, priors: Mapping[str, Prior]) -> Model:
    """Return the model in which these panels state their spreads."""
    nodes = plain(model.document["nodes"])
    for panel, prior in priors.items():
        nodes[panel]["spread"] = written_spread(prior)
    return _restated(model, {"nodes": nodes})


def with_detected_rows(model: Model, agent: str, tools: Sequence[str]) -> Model:
    """Return the model in which an agent's unknown `next` has a row `TOOL.detected` for these tools only."""
    nodes = plain(model.document["nodes"])
    nodes[agent]["next"] = {"by": "last", "values": "unknown", "detected": list(tools)}
    return _restated(model, {"nodes": nodes})


def _restated(model: Model, sections: Keys) -> Model:
    edited = read_model({**model.document, **sections})
    return replace(edited, notices=model.notices, sources=model.sources, edited_from=model.edited_from)


def with_more_varied(model: Model, names: Sequence[str]) -> Model:
    """Return the model in which tasks differ for these nodes too. All others are still left to a fit."""
    if not names:
        return model
    stated = model.document.get(KEY)
    keys = stated if isinstance(stated, dict) else {}
    return with_variation(model, {**keys, "affects": [*names_in(keys.get("affects", ())), *names], "others": "auto"})


def _node(model: Model, name: str) -> Node:
    return model.nodes[known(name, model.nodes, "node")]


def _shocks_on(model: Model, node: str) -> list[str]:
    return [shock.name for shock in model.shocks_on[node]]
