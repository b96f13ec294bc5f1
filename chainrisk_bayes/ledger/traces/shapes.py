"""A pipeline's shape: what process mining calls a process tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal

# The nodes of one run, in the order in which they ran.
type Order = tuple[str, ...]


@dataclass(eq=False)
class Shape:
    """One step, or a way in which `parts` are put together.

    A series with no parts is nothing at all, and a choice that may be skipped has that as its last part.
    A loop has its body as its one part, and starts again where one of `ends` is followed by one of `starts`.
    """

    kind: Literal["step", "series", "choice", "parallel", "loop"]
    parts: list["Shape"] = field(default_factory=list)
    node: str = ""
    attempts: int = 1
    starts: frozenset[str] = frozenset()
    ends: frozenset[str] = frozenset()

    @cached_property
    def nodes(self) -> frozenset[str]:
        if self.kind == "step":
            return frozenset([self.node])
        return frozenset().union(*(part.nodes for part in self.parts))

    @property
    def body(self) -> "Shape":
        """What a loop repeats."""
        return self.parts[0]

    @property
    def may_be_empty(self) -> bool:
        if self.kind in ("step", "loop"):
            return False
        if self.kind == "choice":
            return not self.parts[-1].nodes
        return all(part.may_be_empty for part in self.parts)

    def walk(self) -> Iterator["Shape"]:
        """Yield this shape and all inside it."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def nodes_in_order(self) -> list[str]:
        return [shape.node for shape in self.walk() if shape.kind == "step"]

    def turns(self, order: Sequence[str]) -> list[slice]:
        """Return the stretch of `order` that each turn of a loop takes."""
        cuts = [0]
        for position, (previous, node) in enumerate(pairwise(order), 1):
            if previous in self.ends and node in self.starts:
                cuts.append(position)
        cuts.append(len(order))
        return [slice(start, stop) for start, stop in pairwise(cuts)]
