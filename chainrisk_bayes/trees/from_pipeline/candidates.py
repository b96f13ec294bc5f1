"""The candidates at a voter or a selector, with what their branches share set apart from what each adds."""

from collections.abc import Sequence

from chainrisk_bayes.model.description import Model
from chainrisk_bayes.trees.from_pipeline.sketch import NO, YES, Sketch
from chainrisk_bayes.trees.from_pipeline.work import STOPPED, Work, aligned
from chainrisk_bayes.wording import counted


def absent_together(model: Model) -> set[str]:
    """Return nodes whose inputs are all absent if one is: no route, fallback, shared loop or width parts them."""
    found = set()
    decided_by: dict[str, tuple[str, ...]] = {}  # What decides whether a node's output is absent.
    fallen_to = set(model.fallbacks.values())
    for name in model.nodes:
        deciders = {
            (source, name) if model.nodes[source].traits.routes else decided_by[source]
            for source in model.predecessors[name]
        }
        in_shared_loop = any(len(loop.checks) > 1 for loop in model.loops_around[name])
        width_varies = any(isinstance(model.nodes[source].copies, str) for source in model.predecessors[name])
        if len(deciders) <= 1 and not (in_shared_loop or width_varies or name in fallen_to):
            found.add(name)
        decided_by[name] = next(iter(deciders), ()) if name in found and name not in model.fallbacks else (name,)
    return found


class Candidates:
    """`ran` is where there is any. Given that, `not_correct` is where each is wrong or missing."""

    def __init__(self, sketch: Sketch, inputs: Sequence[Work], at: str, *, absent_together: bool) -> None:
        self.sketch = sketch
        self.at = at
        self.works = aligned(sketch, inputs)
        self.sources = [work.source for work in inputs]
        self.wrong = [work.wrong for work in self.works]
        self.arrive_together = len({work.live for work in self.works}) == 1
        self.absent_together = absent_together
        common, own = sketch.apart("and", [work.live for work in self.works])
        passes = [
            sketch.all(parts, f"work gets through the branch of {source}")
            for parts, source in zip(own, self.sources, strict=True)
        ]
        some_pass = sketch.any(passes, f"work gets through the branches to {at}")
        self.ran = sketch.all([*common, some_pass], f"work reaches {at}")
        self.not_correct = [
            sketch.any([wrong, sketch.no(passed)], f"the candidate of {source} is wrong or missing")
            for wrong, passed, source in zip(self.wrong, passes, self.sources, strict=True)
        ]

    def before_choice(self, plain: Work) -> Work:
        """Return the work that the node runs on. With no candidate, its stops are those of the `plain` merge."""
        sketch = self.sketch
        first = self.works[0]
        stops = dict(plain.stops)
        by_stop = {stop: [work.stops.get(stop, NO) for work in self.works] for stop in stops}
        # Any other stop comes from upstream, and stops them all.
        partial = [] if self.arrive_together else [stop for stop, parts in by_stop.items() if len(set(parts)) > 1]
        for stop in partial:
            name = f"{STOPPED[stop]}, as no candidate reaches {self.at}"
            if self.absent_together and len(partial) == 1:
                stops[stop] = self._enough(len(self.works), by_stop[stop], name, "the work is stopped")
            else:
                runs = sketch.all([*first.taken, self.ran], f"work reaches {self.at} by its route")
                stops[stop] = sketch.all([stops[stop], sketch.no(runs)], name)
        return Work(self.ran, NO, stops, first.routes)

    def enough_wrong(self, k: int, name: str) -> int:
        return self._enough(k, self.wrong, name, "a step fails")

    def enough_lost(self, k: int, name: str) -> int:
        """Return where k are wrong or missing, given that the node runs."""
        return self._enough(k, self.not_correct, name, "a step fails or stops")

    def _enough(self, k: int, parts: Sequence[int], name: str, failure: str) -> int:
        """A cause that all the branches share stands once, beside the gate that counts their own failures."""
        sketch = self.sketch
        joins = {"or": sketch.any, "and": sketch.all}
        layers = []
        while shared := self._shared(parts):
            operator, common, own = shared
            names = (f"{failure} in the branch of {source}" for source in self.sources)
            parts = list(map(joins[operator], own, names))
            layers.append((joins[operator], common))
        count = "all" if k == len(parts) else f"{k} or more"
        gate = sketch.at_least(k, parts, f"{failure} in {count} branches to {self.at}" if layers else name)
        while layers:
            join, common = layers.pop()
            gate = join([*common, gate], f"{name}, {counted(len(layers), 'shared part')} aside" if layers else name)
        return gate

    def _shared(self, parts: Sequence[int]) -> tuple[str, list[int], list[list[int]]] | None:
        for operator in ("or", "and"):
            common, own = self.sketch.apart(operator, parts)
            if set(common) - {NO, YES}:
                return operator, common, own
        return None
