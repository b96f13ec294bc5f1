"""Whether the evidence on a parameter carries enough of its posterior to be called a measurement."""

from collections.abc import Collection, Mapping

import numpy as np

from chainrisk_bayes.inference.priors import group_weights
from chainrisk_bayes.model.chances import Beta, Dirichlet, Parameter

LEAST_SHARE = 0.25  # Of the posterior's precision.


def unmeasured(
    parameters: Mapping[str, Parameter],
    table: np.ndarray,
    moved: Collection[str],
    trials: Mapping[str, float],
    priors: Mapping[str, np.ndarray] | None = None,
) -> list[str]:
    """Return those of the `moved` parameters that neither their own `trials` nor any other evidence measures.

    `priors` has draws for the parameters that other evidence may measure.
    """
    weight_of = group_weights(parameters)
    names = []
    for (name, parameter), draws in zip(parameters.items(), table, strict=True):
        if name not in moved:
            continue
        counted = trials.get(name, 0.0)
        match parameter.prior:
            case Beta(a, b):
                share = counted / (counted + a + b)
            case Dirichlet(group):
                share = counted / (counted + weight_of[group])
            case _:
                share = counted * draws.var() / max(draws.mean() * (1 - draws.mean()), 1e-300)
        if share < LEAST_SHARE and not (priors and name in priors and is_narrowed(priors[name], draws)):
            names.append(name)
    return names


def is_narrowed(prior: np.ndarray, posterior: np.ndarray) -> bool:
    """Return whether evidence gives a real share of the precision, on the scale on which the prior is normal."""
    from scipy.special import ndtri

    ranks = (np.searchsorted(np.sort(prior), posterior) + 0.5) / (len(prior) + 1)
    return bool(ndtri(ranks).var() <= 1 - LEAST_SHARE)
