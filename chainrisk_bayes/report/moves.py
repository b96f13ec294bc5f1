"""An agent's likeliest moves, for the drawing and the report."""

from collections.abc import Mapping

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.chances import Shares, Split, contexts_of
from chainrisk_bayes.model.description import START, Node
from chainrisk_bayes.report import notation


def likeliest(shares: Shares, means: Mapping[str, float]) -> list[tuple[str, float]]:
    """Return the options with their mean shares, largest first, unless they are `by` something or not yet known."""
    if not isinstance(shares, Split):
        return []
    options = [(option, means[share.name]) for option, share in shares.shares if means[share.name] > 0]
    is_unknown = all(share.uncertain for _, share in shares.shares) and np.ptp([mean for _, mean in options]) < 1e-12
    if is_unknown and len(options) > 2:
        return []
    return sorted(options, key=lambda option: -option[1])


def share_in_words(shares: Shares, mean: float) -> str:
    is_mean = isinstance(shares, Split) and any(share.uncertain for _, share in shares.shares)
    return ("≈" if is_mean else "") + notation.chance(mean, 2)


def without_a_likeliest(shares: Shares) -> str:
    if isinstance(shares, Split):
        return "not known yet"
    return f"by {listed(contexts_of(shares)) or 'attempt'}"


def tools_in_order(agent: Node, means: Mapping[str, float], most: int) -> list[str]:
    """Return the tools that are called most, roughly in the order of their calls."""
    rows = dict(agent.next)
    place = {name: number for number, name in enumerate((START, *agent.tools))}
    matrix = np.zeros((len(place), len(place)))
    for last, number in place.items():
        shares = rows.get(agent.row_after(last))
        for option, share in likeliest(shares, means) if shares else ():
            if option in place:
                matrix[number, place[option]] = share
    calls = [matrix[0]]
    for _ in range(agent.steps - 1):
        calls.append(calls[-1] @ matrix)
    totals = np.sum(calls, axis=0)
    mean_steps = np.arange(agent.steps) @ np.array(calls) / np.where(totals > 0, totals, 1)
    kept = sorted(agent.tools, key=lambda tool: -totals[place[tool]])[:most]
    return sorted(kept, key=lambda tool: (totals[place[tool]] == 0, mean_steps[place[tool]]))
