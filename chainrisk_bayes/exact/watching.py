"""The diagrams of many events along a pipeline, from a few passes over it instead of one for each."""

from collections.abc import Collection, Iterator, Mapping

from chainrisk_bayes.exact.diagram import Exit, Layer, StateDiagram, build_diagram
from chainrisk_bayes.exact.network import Variable, with_ancestors


def diagrams_together(truths: Mapping[str, Variable], outcome: Variable) -> dict[str, StateDiagram]:
    """Return each event's diagram. They share their layers, so one may branch on draws that its event does not need."""
    diagrams: dict[Variable, StateDiagram] = {}
    for group in _groups(dict.fromkeys(truths.values()), set(with_ancestors([outcome]))):
        diagrams |= dict(_ending_in_each(build_diagram([], group)))
    return {name: diagrams[truth] for name, truth in truths.items()}


def _groups(truths: Collection[Variable], of_pipeline: set[Variable]) -> list[list[Variable]]:
    """Those of a group follow one another. Each that is in flight beside another would double the states."""
    starts = {truth: with_ancestors([truth], of_pipeline)[0].layer for truth in truths}
    groups: list[list[Variable]] = []
    for truth in sorted(truths, key=starts.__getitem__):
        for group in groups:
            if group[-1].layer <= starts[truth]:
                group.append(truth)
                break
        else:
            groups.append([truth])
    return groups


def _ending_in_each(diagram: StateDiagram) -> Iterator[tuple[Variable, StateDiagram]]:
    """Yield each observed truth with the diagram that ends where it is settled."""
    for number, layer in enumerate(diagram.layers):
        for position, truth in enumerate(layer.observed):
            nodes = [
                Exit(1 if node.observations[position] else 0, ()) if isinstance(node, Exit) else node
                for node in layer.nodes
            ]
            yield truth, StateDiagram([*diagram.layers[:number], Layer(nodes, layer.roots, ())], [(False,), (True,)])
