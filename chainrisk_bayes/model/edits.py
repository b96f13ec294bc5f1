"""Small changes to a design. Each returns the document of a new model, for `read_model` to validate."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from chainrisk_bayes.errors import ModelError, listed, suggest
from chainrisk_bayes.model.chances import Default, contexts_of
from chainrisk_bayes.model.checker import as_name, plain
from chainrisk_bayes.model.description import CHANCE_KEYS, Model, Node
from chainrisk_bayes.model.edges import edge_entries
from chainrisk_bayes.model.edit_parameters import shared_form

type Document = dict[str, Any]


def known(name: Any, names: Collection[str], what: str) -> str:
    if not isinstance(name, str) or name not in names:
        raise ModelError(f"There is no {what} {name!r}. {suggest(name, names)}")
    return name


def names_in(value: Any) -> list[Any]:
    """Return one name, or several, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def editable(model: Model) -> Document:
    """Return a copy of the model's document with a mapping for each edge, and a list for what each shock affects."""
    document = plain(model.document)
    document["edges"] = [{"from": a, "to": b, **keys} for a, b, keys in edge_entries(document.get("edges"))]
    for shock in (document.get("shocks") or {}).values():
        shock["affects"] = [as_name(name) for name in names_in(shock["affects"])]
    return document


def tidied(document: Document) -> Document:
    """Write plain edges as paths again."""
    entries: list[Any] = []
    for edge in document["edges"]:
        if len(edge) > 2:
            entries.append(edge)
        elif entries and isinstance(entries[-1], list) and entries[-1][-1] == edge["from"]:
            entries[-1].append(edge["to"])
        else:
            entries.append([edge["from"], edge["to"]])
    return document | {"edges": entries}


def _node(model: Model, name: str) -> Node:
    return model.nodes[known(name, model.nodes, "node")]


def _free(document: Document, name: Any, default: str) -> str:
    """Return the new node's name: the one given, or else the default, numbered if it is taken."""
    if name is not None and as_name(name) in document["nodes"]:
        raise ModelError(f"There is a node {name!r} already. Choose another name.")
    numbered = (f"{default} {number}" if number > 1 else default for number in range(1, len(document["nodes"]) + 2))
    return as_name(name) if name is not None else next(n for n in numbered if n not in document["nodes"])


def _expose(model: Model, document: Document, name: str, shocks: Iterable[str]) -> None:
    """Make exactly these shocks affect a node, spelling out any component through which another one would."""
    wanted = {known(shock, model.shocks, "shock") for shock in shocks}
    component = as_name(document["nodes"][name].get("component", ""))
    for shock, keys in (document.get("shocks") or {}).items():
        affects = [entry for entry in keys["affects"] if entry != name]
        if component in affects and shock not in wanted:
            peers = [n for n, node in document["nodes"].items() if as_name(node.get("component", "")) == component]
            affects = [entry for entry in affects if entry != component] + [n for n in peers if n != name]
        keys["affects"] = affects + [name] * (shock in wanted and component not in affects)


def splice(document: Document, after: str, name: str, keys: Mapping[str, Any]) -> None:
    """Put a new node on all the plain edges that leave another. Loops and fallbacks stay where they are."""
    moved = [i for i, edge in enumerate(document["edges"]) if edge["from"] == after and len(edge) == 2]
    for i in moved:
        document["edges"][i]["from"] = name
    document["edges"].insert(moved[0] if moved else len(document["edges"]), {"from": after, "to": name})
    _add_node(document, after, name, keys)


def _add_node(document: Document, after: str, name: str, keys: Mapping[str, Any]) -> None:
    entries = list(document["nodes"].items())
    entries.insert(list(document["nodes"]).index(after) + 1, (name, dict(keys)))
    document["nodes"] = dict(entries)


def check_place(model: Model, after: str) -> str:
    kind = _node(model, after).kind
    if kind == "router":
        raise ModelError(f"A check after the router {after!r} would join its routes. Put it after one of their steps.")
    if kind == "stop":
        raise ModelError(f"No work leaves the stop {after!r}, so a check after it would never run.")
    return after


def insert_check(
    model: Model, after: str, name: str | None, blinded_by: Any, attempts: int | None, keys: Mapping[str, Any]
) -> Document:
    document = editable(model)
    name = _free(document, name, f"check after {check_place(model, after)}")
    splice(document, after, name, {**plain(keys), "kind": "check"})
    component = keys.get("component")
    inherited = [shock for shock in model.shocks if component in document["shocks"][shock]["affects"]]
    _expose(model, document, name, [*inherited, *names_in(blinded_by)])
    if attempts is not None:
        document["edges"].append({"from": name, "to": after, "attempts": attempts})
    return tidied(document)


def _twin(model: Model, document: Document, of: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of a node that shares another's parameters: one uncertain rate, and draws of its own."""
    written = document["nodes"][of]
    for key in (key for key in ("routes", *CHANCE_KEYS) if key in written and key not in overrides):
        written[key] = shared_form(document, f"{of}.{key}", written[key])
    return plain({**written, **overrides})


def add_reviewer(model: Model, check: str, name: str | None, blinded_by: Any, keys: Mapping[str, Any]) -> Document:
    node, document = _node(model, check), editable(model)
    if node.kind != "check":
        raise ModelError(f"{check!r} is a {node.kind}, not a check. Use insert_check to give it a first reviewer.")
    name = _free(document, name, f"second {check}")
    splice(document, check, name, _twin(model, document, check, keys))
    _expose(model, document, name, _same_shocks(model, check, blinded_by))
    if check in model.fallbacks:
        document["edges"].append({"from": name, "to": model.fallbacks[check], "when": "flagged"})
    return tidied(document)


def _same_shocks(model: Model, node: str, given: Any) -> list[str]:
    return [shock.name for shock in model.shocks_on[node]] if given is None else names_in(given)


def add_candidate(model: Model, like: str, name: str | None, keys: Mapping[str, Any]) -> Document:
    node, document = _node(model, like), editable(model)
    joins = [model.nodes[after] for after in model.successors[like]]
    if node.kind != "stage" or len(joins) != 1 or joins[0].kind not in ("voter", "redundant"):
        raise ModelError(f"{like!r} is no candidate: a stage whose only successor is a voter or a redundant node.")
    starts = {loop.start for loop in model.loops.values()} | set(model.fallbacks.values())
    if like in starts or any(model.nodes[source].kind == "router" for source in model.predecessors[like]):
        raise ModelError(f"A route, loop or fallback leads to {like!r}, and cannot lead to two. Put a stage before it.")
    join, count = joins[0], len(model.predecessors[joins[0].name])
    key = "select" if join.kind == "redundant" else "agree"
    if key not in keys and not isinstance(getattr(join, key), Default):
        raise ModelError(f"{join.name}.{key} holds for {count} candidates only. Give `{key}` for {count + 1}.")
    if "k" not in keys and join.kind == "voter" and join.k != count // 2 + 1:
        raise ModelError(f"{join.name!r} needs {join.k} of its {count} votes. Give `k` for {count + 1}.")
    of_join = {word: keys[word] for word in ("select", "agree", "k") if word in keys}
    name = _free(document, name, like)
    _add_node(document, like, name, _twin(model, document, like, {w: v for w, v in keys.items() if w not in of_join}))
    document["nodes"][join.name] |= ({"k": (count + 1) // 2 + 1} if join.kind == "voter" else {}) | plain(of_join)
    document["edges"] += [{"from": source, "to": name} for source in model.predecessors[like]]
    document["edges"].append({"from": name, "to": join.name})
    _expose(model, document, name, _same_shocks(model, like, None))
    return tidied(document)


def make_deterministic(model: Model, step: str, error: Any, shocks: Any) -> Document:
    node, document = _node(model, step), editable(model)
    if not node.has_defects:
        raise ModelError(f"{step!r} is a {node.kind}, which has no error of its own. Use set_parameter on its chances.")
    if f"{step}.error" in (document.get("parameters") or ()):
        raise ModelError(
            f"Other candidates share {step}.error. Make one of those deterministic, or add them afterwards."
        )
    document["nodes"][step]["error"] = plain(error)
    _expose(model, document, step, _same_shocks(model, step, shocks))
    return tidied(document)


def cut_coupling(model: Model, shock: str, nodes: Sequence[str]) -> Document:
    document, affected = editable(model), model.shocks[known(shock, model.shocks, "shock")].affects
    members = {name: [name] for name in model.nodes}
    for node in (node for node in model.nodes.values() if node.component):
        members.setdefault(str(node.component), []).append(node.name)
    cut = [member for name in nodes for member in members[known(name, members, "node or component")]]
    for node in (model.nodes[name] for name in cut or model.nodes):
        if by := [key for key in ("routes", *CHANCE_KEYS) if shock in contexts_of(getattr(node, key))]:
            raise ModelError(
                f"{node.name}.{by[0]} is written `by: {shock}`. Give it one value with set_parameter first."
            )
    if spared := [name for name in nodes if set(affected).isdisjoint(members[name])]:
        raise ModelError(f"{shock!r} does not affect {listed(spared)}. It affects {listed(affected) or 'nothing'}.")
    for name in cut or affected:
        _expose(model, document, name, [other.name for other in model.shocks_on[name] if other.name != shock])
    return tidied(document)


def set_attempts(model: Model, check: str, attempts: int, back_to: str | None) -> Document:
    node, document = _node(model, check), editable(model)
    if node.kind != "check":
        loops = f" Loops end at {listed(model.loops)}." if model.loops else ""
        raise ModelError(f"{check!r} is a {node.kind}, not a check; its calls are set by '{check}.retries'.{loops}")
    if back_to is None and check not in model.loops:
        raise ModelError(f"The check {check!r} has no loop yet. Say with back_to where flagged work starts again.")
    start = model.loops[check].start if back_to is None else known(back_to, model.nodes, "node")
    others = [edge for edge in document["edges"] if not (edge["from"] == check and "attempts" in edge)]
    return tidied(document | {"edges": [*others, {"from": check, "to": start, "attempts": attempts}]})
