"""How much of a verdict rests on assumed numbers: the top event with all of them at their best, and at their worst."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from chainrisk_bayes.analysis.decisions.judging import Judgement, judged
from chainrisk_bayes.analysis.decisions.what_if import WhatIf
from chainrisk_bayes.errors import listed


class Guess(NamedTuple):
    """An assumed parameter, with the ends of its range."""

    name: str
    optimistic: float
    pessimistic: float


class Guesswork:
    """`guesses` come weightiest first. `needed` is how many have to be optimistic for a pass, if any number will do."""

    def __init__(self, what_if: WhatIf, guesses: Sequence[Guess], goal: float | None) -> None:
        self._what_if = what_if
        self._guesses = guesses
        self._goal = goal
        self.names = [guess.name for guess in guesses]
        self._optimistic = self._with_optimistic(len(guesses))
        self._as_given = self._with_optimistic(0)
        self._pessimistic = self._judged({guess.name: guess.pessimistic for guess in guesses})
        self.needed = self._fewest_optimistic()

    def _judged(self, held: dict[str, float]) -> Judgement:
        return judged(self._what_if, self._what_if.at(held), self._goal)

    def _with_optimistic(self, count: int) -> Judgement:
        return self._judged({guess.name: guess.optimistic for guess in self._guesses[:count]})

    def _fewest_optimistic(self) -> int | None:
        if self._as_given.verdict == "met":
            return 0
        if self._optimistic.verdict != "met":
            return None
        counts = range(1, len(self._guesses) + 1)
        return next(count for count in counts if self._with_optimistic(count).verdict == "met")

    def table(self) -> pd.DataFrame:
        rows = {
            "optimistic": self._optimistic.row(),
            "as given": self._as_given.row(),
            "pessimistic": self._pessimistic.row(),
        }
        return pd.DataFrame.from_dict(rows, "index").rename_axis("guesses")

    def in_words(self) -> str:
        """Say how the verdict depends on the guesses. It takes a target, and at least one guess."""
        if self.needed is None:
            return "The target is not met even if every guess is optimistic."
        if self.needed == len(self.names):
            return f"The design passes only if every guess is optimistic ({listed(self.names, 4)})."
        if self.needed > 0:
            return (
                f"The design passes only on optimistic guesses: it takes {self.needed} of the {len(self.names)} at "
                f"their best ({listed(self.names[: self.needed], 4)})."
            )
        if self._pessimistic.verdict == "met":
            return "The target is met, even if every guess is pessimistic."
        return "The target is met, but not if every guess is pessimistic."
