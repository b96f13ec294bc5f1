"""Chances, shares and latencies, flattened into the leaves that the kernels read."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from chainrisk_bayes.model.chances import NEVER, By, ByAttempt, Default, Duration, Logit, Split
from chainrisk_bayes.model.description import Model


class Forms:
    """Collects leaves and their links.

    A draw's values are the model's parameters, then 0 and 1, then each latency's median and log deviation,
    then the shares of the injected faults. `level_slots` has the slot of each level of each condition and shock.
    """

    def __init__(self, model: Model, level_slots: dict[str, dict[str, int]]) -> None:
        self.model, self.level_slots = model, level_slots
        self.zero = len(model.parameters)
        self.duration_places = {name: self.zero + 2 + 2 * number for number, name in enumerate(model.durations)}
        self.first_fault = self.zero + 2 + 2 * len(model.durations)
        self.leaves: list[dict[str, int]] = [{"value": self.zero, "last": 1}]
        self.links: list[int] = []
        self._known: dict[tuple[int, int, tuple[str, ...]], int] = {}

    def link(self, numbers: Iterable[int]) -> tuple[int, int]:
        start = len(self.links)
        self.links.extend(numbers)
        return start, len(self.links)

    def add(self, form: Any, attempt: int = 1, options: tuple[str, ...] = ()) -> int:
        """Return the first leaf of a form, as it stands at this attempt."""
        if form is None or form == NEVER:
            return 0
        key = (id(form), attempt, options)
        if key not in self._known:
            self._known[key] = len(self.leaves)
            for end, levels, loadings in self._flattened(form, attempt, (), ()):
                self._add_leaf(self._place(end, options), levels, loadings)
            self.leaves[-1]["last"] = 1
        return self._known[key]

    def add_faults(self, options: int) -> int:
        self._add_leaf(self.link(range(self.first_fault, self.first_fault + options))[0], (), ())
        self.leaves[-1]["last"] = 1
        return len(self.leaves) - 1

    def _add_leaf(self, value: int, levels: Sequence[int], loadings: Sequence[int]) -> None:
        spans = (*self.link(levels), *self.link(loadings))
        self.leaves.append(dict(zip(("levels", "levels_end", "loadings", "loadings_end"), spans, strict=True)))
        self.leaves[-1]["value"] = value

    def _place(self, end: Any, options: tuple[str, ...]) -> int:
        match end:
            case Default(value):
                return self.zero + int(value)
            case Duration():
                return self.duration_places[end.name]
            case Split(shares):
                places = {option: self.model.index[share.name] for option, share in shares}
                return self.link(places.get(option, self.zero) for option in options)[0]
        return self.model.index[end.name]

    def _flattened(
        self, form: Any, attempt: int, levels: tuple[int, ...], loadings: tuple[int, ...]
    ) -> Iterator[tuple[Any, tuple[int, ...], tuple[int, ...]]]:
        match form:
            case By(context, values):
                for level, value in values:
                    yield from self._flattened(value, attempt, (*levels, self.level_slots[context][level]), loadings)
            case ByAttempt(values):
                yield from self._flattened(values[min(attempt, len(values)) - 1], attempt, levels, loadings)
            case Logit(base, named):
                for latent, loading in named:
                    loadings = (*loadings, self.model.latents.index(latent), self.model.index[loading.name])
                yield from self._flattened(base, attempt, levels, loadings)
            case _:
                yield form, levels, loadings
