"""Reads `task_variation`, and states it in a model."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import Fixed, HalfNormal, Parameter, SquaredNormal, latents_of
from chainrisk_bayes.model.checker import Checker, as_name, shown
from chainrisk_bayes.model.description import Node, members_of
from chainrisk_bayes.model.forms import FormReader, Site
from chainrisk_bayes.model.grammar import VARIATION, VARIATION_WORDS
from chainrisk_bayes.model.names import names_in

KEY = "task_variation"
SPREAD = f"{KEY}.spread"
DEFAULT_SPREAD = SquaredNormal(2.0)


def read_variation(
    forms: FormReader, written: object, nodes: Mapping[str, Node], components: Collection[str]
) -> dict[str, Node]:
    """Return the nodes, with the spread on those that it affects."""
    check = forms.check
    if not isinstance(written, dict):
        if word_of(written) not in VARIATION_WORDS:
            check.fail((KEY,), f"{shown(written)} is not known. Write auto, none, or a spread, as in {{spread: 2}}.")
        return dict(nodes)
    keys = VARIATION.read(check, written, (KEY,))
    spread = _read_spread(forms, keys)
    affected = _read_affected(check, keys["affects"], nodes, components) if "affects" in keys else nodes
    varied = {name: replace(nodes[name], spread=spread) for name in affected if nodes[name].can_vary}
    return {**nodes, **varied}


def word_of(written: object) -> str | None:
    return written.strip().casefold() if isinstance(written, str) else None


def _read_spread(forms: FormReader, keys: Mapping[str, object]) -> Parameter:
    site = Site((KEY, "spread"), SPREAD)
    if "spread" not in keys:
        return forms.define(site, DEFAULT_SPREAD, "variation")
    spread = forms.variation(keys["spread"], site)
    match spread.prior:
        case Fixed(size) if size < 0:
            forms.check.fail(site.place, f"{size:g} is negative. Write 0 for tasks that are alike; 1 to 4 is usual.")
        case Fixed(size) | HalfNormal(size) if size > limits.SPREAD:
            forms.check.fail(site.place, f"{size:g} is above the limit of {limits.SPREAD}; 1 to 4 is usual.")
    return spread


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
        affected += [node.name for node in members[entry]]
        if not any(node.can_vary for node in members[entry]):
            has_loadings = any(latents_of(node.error) for node in members[entry])
            cause = "its loadings say how tasks differ" if has_loadings else "it has no `error`"
            check.warn("key_unused", f"`{KEY}` does not affect {entry!r}: {cause}.", entry)
    return affected
