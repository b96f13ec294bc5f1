"""Which of an agent's many shares are worth varying one at a time."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from chainrisk_bayes.analysis.decisions.what_if import WhatIf
from chainrisk_bayes.model.agents import shares_of_moves
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.estimates import HIGH, LOW

MOST_MOVES = 20


def minor_moves(what_if: WhatIf, names: Sequence[str], factor: float) -> set[str]:
    """Return the shares of moves among these parameters, but for the `MOST_MOVES` that swing the top event most.

    A swing is estimated as the slope times the range, and one pass gives all slopes.
    """
    moves = list(filter(shares_of_moves(what_if.study.model).__contains__, names))
    if len(moves) <= MOST_MOVES:
        return set()
    used = [name for name in moves if what_if.uses(name)]
    slopes = dict(zip(used, what_if.slopes(used).mean(axis=1), strict=True))
    means = {name: float(what_if.draws_of(name).mean()) for name in moves}

    def swing(name: str) -> float:
        others = [other for other in what_if.share_set(name) if other != name]
        given_up = sum(slopes.get(other, 0.0) * means[other] for other in others) / (1 - means[name] or 1.0)
        low, high = np.quantile(what_if.draws_of(name), (LOW, HIGH))
        width = high - low or means[name] * (1 - means[name]) * 2 * np.log(factor)
        return float(abs(slopes.get(name, 0.0) - given_up) * width)

    return set(sorted(moves, key=swing, reverse=True)[MOST_MOVES:])


def left_out(minor: Collection[str]) -> Iterator[Notice]:
    if minor:
        text = (
            f"Of the shares of `next`, only the {MOST_MOVES} with the largest slope times range are varied, and "
            f"{len(minor):,} are not. To try one of those, use stress."
        )
        yield notice("left_out", text)
