"""The candidates at a voter or a selector, with what their branches share set apart from what each adds."""

from collections.abc import Sequence

from chainrisk_bayes.trees.from_pipeline.sketch import NO, YES, Sketch
from chainrisk_bayes.trees.from_pipeline.work import Work, aligned


class Candidates:
    """`ran` is where there is any. Given that, `not_correct` is where each is wrong or missing."""

    def __init__(self, sketch: Sketch, inputs: Sequence[Work], at: str) -> None:
        self.sketch = sketch
        self.at = at
        self.works = aligned(sketch, inputs)
        self.sources = [work.source for work in inputs]
        self.wrong = [work.wrong for work in self.works]
        self.arrive_together = len({work.live for work in self.works}) == 1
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
        if not self.arrive_together:
            idle = sketch.no(sketch.all([*first.taken, self.ran], f"work reaches {self.at} on its route"))
            for stop, happens in plain.stops.items():
                if len({work.stops.get(stop, NO) for work in self.works}) > 1:  # Else it stops them all.
                    stops[stop] = sketch.all([happens, idle], f"{self.at} has no candidate, and hands on {stop}")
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
            names = (f"in the branch of {source}, {failure}" for source in self.sources)
            parts = list(map(joins[operator], own, names))
            layers.append((joins[operator], common))
        count = "all" if k == len(parts) else f"{k} or more"
        gate = sketch.at_least(k, parts, f"in {count} branches to {self.at}, {failure}" if layers else name)
        while layers:
            join, common = layers.pop()
            gate = join([*common, gate], "" if layers else name)
        return gate

    def _shared(self, parts: Sequence[int]) -> tuple[str, list[int], list[list[int]]] | None:
        for operator in ("or", "and"):
            common, own = self.sketch.apart(operator, parts)
            if set(common) - {NO, YES}:
                return operator, common, own
        return None
