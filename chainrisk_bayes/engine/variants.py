"""One circuit for many variants of a BDD's probability, each with other chances for a few of its variables.

Only the nodes between a variant's first and last level are computed anew. The chance of coming down to them, and that
of going on from them to true, are shared by all variants. As in any circuit, nothing is subtracted.
"""

from collections.abc import Mapping, Sequence

from chainrisk_bayes.engine.circuit import ONE, ZERO, Circuit, CircuitBuilder
from chainrisk_bayes.engine.nodes import TERMINALS, Rooted


def circuit_of_variants(bdd: Rooted, order: Sequence[int], variants: Sequence[Mapping[int, int]]) -> Circuit:
    """Each variant maps some variables to the parameters that stand in for them. A parameter's key is its number."""
    level_of = {variable: level for level, variable in enumerate(order)}
    by_level = [{level_of[variable]: other for variable, other in variant.items()} for variant in variants]
    passes = _Passes(bdd, order)
    arrivals = passes.arrivals({min(changed) for changed in by_level})
    return passes.builder.build([passes.variant(changed, arrivals[min(changed)]) for changed in by_level])


class _Passes:
    def __init__(self, bdd: Rooted, order: Sequence[int]) -> None:
        self.builder = CircuitBuilder()
        self._root = bdd.root
        self._nodes = bdd.nodes.tolist()
        self._chances = [self.builder.parameter(variable) for variable in order]
        self._at_level: list[list[int]] = [[] for _ in order]
        self._onward = [ZERO, ONE]  # Each node's own probability.
        for node, (level, low, high) in enumerate(self._nodes[TERMINALS:], TERMINALS):
            yes, no = self._chances[level]
            self._at_level[level].append(node)
            self._onward.append(self.builder.pair(yes, self._onward[high], no, self._onward[low]))

    def arrivals(self, levels: set[int]) -> dict[int, dict[int, int]]:
        """Return, for each of some levels, the chance that each node is a path's first at that level or below."""
        arrivals = {}
        flows = {self._root: ONE}
        for level, nodes in enumerate(self._at_level):
            if level in levels:
                arrivals[level] = dict(flows)
            yes, no = self._chances[level]
            for node in nodes:
                flow = flows.pop(node)
                _, low, high = self._nodes[node]
                flows[high] = self.builder.pair(flow, yes, flows.get(high, ZERO), ONE)
                flows[low] = self.builder.pair(flow, no, flows.get(low, ZERO), ONE)
        return arrivals

    def variant(self, changed: Mapping[int, int], arrivals: Mapping[int, int]) -> int:
        anew: dict[int, int] = {}

        def onward(node: int) -> int:
            return anew.get(node, self._onward[node])

        for level in range(max(changed), min(changed) - 1, -1):
            yes, no = self.builder.parameter(changed[level]) if level in changed else self._chances[level]
            for node in self._at_level[level]:
                _, low, high = self._nodes[node]
                anew[node] = self.builder.pair(yes, onward(high), no, onward(low))
        return self.builder.dot((flow, onward(node)) for node, flow in arrivals.items())
