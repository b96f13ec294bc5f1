"""A stage with `copies` in a fault tree: each copy has events of its own, and all of them are one row of importance."""

from collections.abc import Sequence
from dataclasses import replace

from chainrisk_bayes.model.copies import widths_of
from chainrisk_bayes.trees.from_pipeline.executions import Execution
from chainrisk_bayes.trees.from_pipeline.sketch import NO, YES
from chainrisk_bayes.trees.from_pipeline.work import Work, merged, only_if


class Fan:
    """Runs the copies of one execution, and gives that the facts which hold of any of them."""

    def __init__(self, execution: Execution, inputs: Sequence[Work]) -> None:
        self._sketch = sketch = execution.sketch
        node = execution.node
        self.widths = execution.draws.widths(node.copies)
        work = merged(sketch, inputs, f"at {execution.at}")
        self._outputs: list[tuple[Execution, Work]] = []  # As if the run had that copy.
        self._has: list[int] = []
        for number in range(1, widths_of(execution.draws.model, node)[-1] + 1):
            copy = Execution(execution.draws, node, execution.attempts, list(execution.given), copy=number)
            self._outputs.append((copy, copy.run([work])))
            self._has.append(self._at_least(number, node.name))
            copy.given.append(self._has[-1])
            execution.copies.append(copy)
        execution.given += work.taken
        for fact in execution.copies[0].facts:
            parts = [
                sketch.all([has, copy.facts.get(fact, NO)], f"{copy.at} is there, with the fact {fact}")
                for copy, has in zip(execution.copies, self._has, strict=True)
            ]
            execution.facts[fact] = sketch.any(parts, f"the fact {fact} holds of a copy of {execution.at}")
        execution.facts["ran"] = work.live

    def _at_least(self, number: int, name: str) -> int:
        wide = [holds for width, holds in self.widths.items() if width >= number]
        return YES if len(wide) == len(self.widths) else self._sketch.any(wide, f"{name} has {number} copies or more")

    def outputs(self, width: int | None = None) -> list[Work]:
        """Return each copy's output, which is absent in a run without it; or those of a run with a given `width`."""
        if width and len(self.widths) > 1:
            return [replace(work, source=copy.at) for copy, work in self._outputs[:width]]
        return [
            replace(only_if(self._sketch, work, has, f"from {copy.at}"), source=copy.at)
            for (copy, work), has in zip(self._outputs, self._has, strict=True)
        ]
