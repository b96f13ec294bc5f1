"""The common-cause models of Open-PSA, which split a member's total chance among subsets of the members."""

from collections.abc import Sequence
from math import comb

from chainrisk_bayes.trees.expressions import Value, call, complement

MODELS = ("beta-factor", "MGL", "alpha-factor", "phi-factor")
MOST_SUBSETS_IN_ALL = 200_000
MOST_SUBSETS = 5_000


def factor_levels(model: str, members: int) -> range:
    """Return the levels that a model's factors may have, in order."""
    return range({"beta-factor": members, "MGL": 2}.get(model, 1), members + 1)


def subset_chances(model: str, members: int, total: Value, factors: Sequence[Value]) -> dict[int, Value]:
    """Return, by size, the chance that exactly one given subset fails together.

    A phi factor is the share for each subset of its size, as SCRAM has it.
    """
    if model == "beta-factor":
        return {1: call("mul", complement(factors[0]), total), members: call("mul", factors[0], total)}
    if model == "phi-factor":
        return {size: call("mul", factor, total) for size, factor in enumerate(factors, 1)}
    if model == "MGL":
        shares = [[*factors[:k], *map(complement, factors[k : k + 1])] for k in range(len(factors) + 1)]
    else:
        weighted: list[Value] = [call("mul", float(size), factor) for size, factor in enumerate(factors, 1)]
        shares = [[call("div", part, call("add", *weighted))] for part in weighted]
    return {size: call("mul", 1 / comb(members - 1, size - 1), *share, total) for size, share in enumerate(shares, 1)}
