"""Reads `task_variation`, and gives nodes and panels the spreads that it states."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from chainrisk_bayes.model.chances import Parameter, latents_of
from chainrisk_bayes.model.checker import Checker, as_name, shown
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.forms import FormReader, Site
from chainrisk_bayes.model.grammar import OTHERS, VARIATION, VARIATION_WORDS
from chainrisk_bayes.model.names import members_of, names_in

KEY = "task_variation"
SPREAD = f"{KEY}.spread"


def read_variation(
    forms: FormReader, written: object, nodes: Mapping[str, Node], components: Collection[str]
) -> dict[str, Node]:
    """Return the nodes, with the spread on those that it affects. Members get their panel's."""
    check = forms.check
    if not isinstance(written, dict):
        if _word_of(written) not in VARIATION_WORDS:
            check.fail((KEY,), f"expected 'auto', 'none' or a spread, as in {{spread: 2}}, found {shown(written)}.")
        return _with_members(nodes)
    keys = VARIATION.read(check, written, (KEY,))
    OTHERS.read(check, keys.get("others", "none"), (KEY, "others"))
    spread = forms.variation(keys.get("spread", "unknown"), Site((KEY, "spread"), SPREAD))
    affected = _read_affected(check, keys["affects"], nodes, components) if "affects" in keys else nodes
    varied = {name: replace(nodes[name], task_spread=spread) for name in affected if nodes[name].can_vary}
    panels = [nodes[name] for name in affected if nodes[name].traits.polls]
    if panels and not varied:
        forms.parameters.pop(SPREAD, None)  # One that is miswritten was never defined.
    for panel in panels:
        own = panel.spread or forms.define(Site((KEY,), f"{panel.name}.spread"), spread.prior, "variation")
        varied[panel.name] = replace(panel, spread=own)
    return _with_members({**nodes, **varied})


def _with_members(nodes: Mapping[str, Node]) -> dict[str, Node]:
    return {
        name: replace(node, spread=nodes[node.panel].spread) if node.panel else node for name, node in nodes.items()
    }


def is_auto(written: object) -> bool:
    """Return whether the errors that a `task_variation` does not name are left to a fit."""
    return _word_of(written.get("others") if isinstance(written, dict) else written) == "auto"


def _word_of(written: object) -> str | None:
    return written.strip().casefold() if isinstance(written, str) else None


def following_panels(model: Model) -> dict[str, Parameter]:
    """Return the spread of each panel that states none of its own, and has it from `task_variation`."""
    spreads = {name: model.nodes[name].spread for name in model.panels}
    return {
        name: spread
        for name, spread in spreads.items()
        if spread and spread.name == f"{name}.spread" and "spread" not in model.document["nodes"][name]
    }


def _read_affected(
    check: Checker, written: object, nodes: Mapping[str, Node], components: Collection[str]
) -> list[str]:
    place = (KEY, "affects")
    members: dict[str, list[Node]] = {name: [] for name in components}
    members |= members_of(nodes)
    if not names_in(written):
        check.fail(place, f"name at least one node or component, or write `{KEY}: none`.")
    affected = []
    for entry in dict.fromkeys(map(as_name, names_in(written))):
        if not check.reference(entry, place, members, "node or component"):
            continue
        affected += [node.panel or node.name for node in members[entry]]
        if not any(node.can_vary or node.panel or node.traits.polls for node in members[entry]):
            has_loadings = any(latents_of(node.error) for node in members[entry])
            cause = "its loadings say how tasks differ" if has_loadings else "it has no `error`"
            check.warn("key_unused", f"`{KEY}` does not affect {entry!r}: {cause}.", entry)
    return list(dict.fromkeys(affected))
