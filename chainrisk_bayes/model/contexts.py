"""Reads conditions and shocks, and orders them so that each comes after those that it is `by`."""

from collections.abc import Collection, Mapping

import networkx as nx

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import SHOCK_LEVELS, ByAttempt, Chance, contexts_of, parts
from chainrisk_bayes.model.checker import Checker, Place, as_name
from chainrisk_bayes.model.circumstances import Condition, Shock
from chainrisk_bayes.model.description import Node
from chainrisk_bayes.model.forms import FormReader, Site
from chainrisk_bayes.model.grammar import SHOCK, SHOCK_CHANCES
from chainrisk_bayes.model.names import members_of
from chainrisk_bayes.model.shares import levels_written

type Section = Mapping[str, object]
type Contexts = dict[str, Condition | Shock]


def context_levels(conditions: Section, shocks: Section) -> dict[str, tuple[str, ...]]:
    levels = {name: tuple(levels_written(shares)) for name, shares in conditions.items()}
    return levels | dict.fromkeys(shocks, SHOCK_LEVELS)


def read_contexts(
    forms: FormReader, conditions: Section, shocks: Section, nodes: Mapping[str, Node], components: Collection[str]
) -> Contexts:
    contexts: Contexts = {}
    for name, written in conditions.items():
        shares = forms.shares(written, Site(("conditions", name), name))
        contexts[name] = Condition(name, forms.levels[name], shares)

    members: dict[str, list[Node]] = {name: [] for name in components}
    members |= members_of(nodes)
    hits = 0
    for name, written in shocks.items():
        shock = _read_shock(forms, name, written, members)
        contexts[name] = shock
        hits += len(shock.affects)
        if hits > limits.HITS:
            raise LimitError(f"Shocks may affect {limits.HITS:,} nodes, added up over the shocks. Merge some shocks.")

    places: dict[str, Place] = {name: ("shocks", name) for name in shocks}
    places |= {name: ("conditions", name) for name in conditions}
    return _ordered(forms.check, contexts, places)


def _ordered(check: Checker, contexts: Contexts, places: Mapping[str, Place]) -> Contexts:
    graph: nx.DiGraph = nx.DiGraph()
    graph.add_nodes_from(contexts)
    for name, context in contexts.items():
        form = context.shares if isinstance(context, Condition) else context.probability
        graph.add_edges_from((parent, name) for parent in contexts_of(form) if parent in contexts)
        if any(isinstance(part, ByAttempt) for part in parts(form)):
            check.fail(places[name], f"{name!r} is drawn once a run, so it cannot be `by: attempt`.")
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [name for name, _ in nx.find_cycle(graph)]
        check.fail(places[cycle[0]], f"`by` goes round in a circle: {listed(cycle)}.")
        return contexts
    # Conditions before shocks, and each by name, so that the order of writing plays no part.
    order = nx.lexicographical_topological_sort(graph, key=places.__getitem__)
    return {name: contexts[name] for name in order}


def _read_shock(forms: FormReader, name: str, written: object, members: Mapping[str, list[Node]]) -> Shock:
    check = forms.check
    place = ("shocks", name)
    keys = check.mapping(written, place, SHOCK.keys, required=["probability"])
    chances: dict[str, Chance] = dict(SHOCK_CHANCES)
    for key in chances:
        if key in keys:
            chances[key] = forms.chance(keys[key], Site((*place, key), f"{name}.{key}"))
    if "affects" not in keys:
        check.fail(place, "the key 'affects' is required. Write `affects: []` for a shock that acts only through `by`.")
    affects = _read_affected(check, name, keys.get("affects") or [], members)
    coupling = check.text(keys.get("coupling"), (*place, "coupling"))
    return Shock(name, affects=affects, coupling=coupling, **chances)


def _read_affected(check: Checker, shock: str, written: object, members: Mapping[str, list[Node]]) -> tuple[str, ...]:
    entries = written if isinstance(written, list) else [written]
    affected: set[str] = set()
    for entry in dict.fromkeys(map(as_name, entries)):
        target = check.reference(entry, ("shocks", shock, "affects"), members, "node or component")
        if not target:
            continue
        hit = [node.name for node in members[target] if not node.traits.ends_work]
        if not hit:
            text = f"The shock {shock!r} affects {target!r}, which holds nothing that it could hit."
            check.warn("shock_hits_nothing", text, shock)
        affected.update(hit)
    return tuple(sorted(affected))
