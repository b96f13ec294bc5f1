"""The common-cause models of Open-PSA, which split a member's total chance among subsets of the members."""

from collections.abc import Sequence
from math import comb

from chainrisk_bayes.trees.expressions import Value, call, complement

MODELS = ("beta-factor", "MGL", "alpha-factor", "phi-factor")
MOST_SUBSETS_IN_ALL = 200_000
MOST_SUBSETS = 5_000


def factor_levels(model: str, members: int) -> range:
    """Return the levels that a model's factors may have, in order."""
    lowest = {"beta-factor": members, "MGL": 2, "alpha-factor": 1, "phi-factor": 1}[model]
    return range(lowest, members + 1)


def subset_sizes(model: str, members: int, factors: int) -> Sequence[int]:
    """Return the sizes of the subsets that fail together, given so many factors."""
    if model == "beta-factor":
        return (1, members)
    return range(1, factor_levels(model, members)[0] + factors)


def subset_chances(model: str, members: int, total: Value, factors: Sequence[Value]) -> dict[int, Value]:
    """Return, by size, the chance that exactly one given subset fails together.

    A phi factor is the share for each subset of its size, as SCRAM has it.
    """
    match model:
        case "beta-factor":
            return {1: call("mul", complement(factors[0]), total), members: call("mul", factors[0], total)}
        case "phi-factor":
            return {size: call("mul", factor, total) for size, factor in enumerate(factors, 1)}
        case "MGL":
            # A failure spreads past each smaller size, and no further.
            shares = [[*factors[:passed], complement(factor)] for passed, factor in enumerate(factors)]
            shares.append(list(factors))
        case "alpha-factor":
            weighted = [call("mul", float(size), factor) for size, factor in enumerate(factors, 1)]
            shares = [[call("div", part, call("add", *weighted))] for part in weighted]
        case _:
            raise NotImplementedError(f"The common-cause model {model!r} is not written.")
    return {size: call("mul", 1 / comb(members - 1, size - 1), *share, total) for size, share in enumerate(shares, 1)}
