"""An outline as plain data, ready to be laid out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from chainrisk_bayes.trees.description import Tree

type Symbol = Literal[
    "and", "or", "atleast", "inhibit", "xor", "iff", "cardinality", "line", "basic", "house", "undeveloped", "condition"
]


@dataclass(frozen=True, eq=False, repr=False)
class Box:
    """A gate or event. One that stands in several places is the same box in each.

    A gate has either `inputs`, or is `like` another gate, which has. `rule` says how many inputs it needs. `others`
    are the chances of further like inputs that the box stands for too. `listed` are the ids of events in it that have
    no box of their own, and `held` those of all the likeliest cut sets' events whose way to the top passes it.
    `share` is the part of the top event that comes through it, and `bound` is the most that its chance can be.
    """

    id: str
    name: str
    words: str
    symbol: Symbol
    chance: float = math.nan
    bound: float = math.nan
    share: float = 0.0
    criticality: float = 0.0
    rule: str = ""
    inputs: Sequence["Box"] = ()
    condition: "Box | None" = None
    like: "Box | None" = None
    others: Sequence[float] = ()
    listed: Sequence[str] = ()
    held: Sequence[str] = ()


class CutSet(NamedTuple):
    ids: tuple[str, ...]
    chance: float


@dataclass(frozen=True, eq=False)
class Outline:
    """`cut_sets` are the likeliest. With no `most_pages`, it takes as many as it needs.

    With them, it has gates under the `cutoff` too, for any room that is left on a page.
    """

    tree: Tree
    top: str
    root: Box
    cut_sets: Sequence[CutSet]
    depth: int | None
    cutoff: float
    most_pages: int | None
    has_success_terms: bool
    lacks_chances: bool = False  # Some gates are past the node budget.
    fewer_draws: int | None = None  # The chances under the top come from only so many.
