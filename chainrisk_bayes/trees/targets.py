"""The targets that a user gives to the top gates of a tree from Open-PSA, which has no place for them."""

from collections.abc import Mapping
from dataclasses import replace

from chainrisk_bayes.errors import ChainRiskError, suggest
from chainrisk_bayes.model.options import chance_or_tier
from chainrisk_bayes.trees.description import Tree

type Targets = float | str | Mapping[str, float | str]


def with_targets(tree: Tree, target: Targets) -> Tree:
    if not isinstance(target, Mapping):
        return replace(tree, targets=dict.fromkeys(tree.tops, chance_or_tier(target)))
    for name in target:
        if name not in tree.tops:
            raise ChainRiskError(f"target names {name!r}, which is no top gate. {suggest(str(name), tree.tops)}")
    return replace(tree, targets={top: chance_or_tier(value, f"target of {top}") for top, value in target.items()})
