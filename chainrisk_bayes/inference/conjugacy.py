"""Finds the parameters on which run ledgers are plain counts, so that they need no sampler.

A likelihood that holds p only as p^a (1 - p)^b has the slope a - (a + b) p by logit p, wherever the other parameters
stand, with whole a and b unless some runs count in part. That is tried at scattered points, and again at draws of the
posterior that it leads to.
"""

from collections.abc import Mapping

import numpy as np

from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.priors import NO_COUNTS, Totals, draw_parameters, share_groups
from chainrisk_bayes.model.chances import Parameter

_PROBES_EACH = 3
_DIGITS = 8
_FAULTS = (".error", ".false_alarm", ".timeout", ".probability")  # Chances that are small in a good pipeline.


def probe_points(parameters: Mapping[str, Parameter]) -> np.ndarray:
    """Return points far apart: from the priors, from the middle, and with rare defects and good barriers."""
    random = np.random.default_rng(0)
    table = draw_parameters(parameters, 3 * _PROBES_EACH, seed=0)
    for row, (name, parameter) in zip(table, parameters.items(), strict=True):
        if parameter.uncertain and parameter.role == "chance":
            from_prior = np.clip(row[:_PROBES_EACH], 1e-6, 1 - 1e-6)
            rare = random.uniform(0.001, 0.05, _PROBES_EACH)
            middling = random.uniform(0.1, 0.9, _PROBES_EACH)
            is_fault = any(word in name for word in _FAULTS)
            good = rare if is_fault else 1 - rare
            row[:] = np.concatenate([from_prior, middling, good])
        elif parameter.uncertain and parameter.role == "slope":
            # On a covariate in its thousands, a prior's slopes make every row certain or impossible.
            row[_PROBES_EACH:] *= np.repeat([1e-3, 0], _PROBES_EACH)
    index = {name: i for i, name in enumerate(parameters)}
    for group in share_groups(parameters).values():
        rows = [index[name] for name in group]
        table[rows] = random.dirichlet(np.full(len(group), 3.0), table.shape[1]).T
    return table


def _slopes(likelihood: Likelihood, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points at which the likelihood does not underflow, and its slopes by logits there."""
    model = likelihood.model
    slopes = np.empty_like(points)
    usable = np.zeros(points.shape[1], np.bool_)
    for column, point in enumerate(points.T):
        total, gradient, _ = likelihood.log_likelihood.at(point)
        slopes[:, column] = gradient
        usable[column] = np.isfinite(total) and np.isfinite(gradient).all()
    points = points[:, usable]
    slopes = slopes[:, usable]

    chances = [parameter.role == "chance" for parameter in model.parameters.values()]
    slopes[chances] *= points[chances] * (1 - points[chances])
    for group in share_groups(model.parameters).values():
        rows = [model.index[name] for name in group]
        mean_slope = (points[rows] * slopes[rows]).sum(axis=0)
        slopes[rows] = points[rows] * (slopes[rows] - mean_slope)
    return points, slopes


def plain_counts(likelihood: Likelihood) -> Totals:
    """Return events and trials for each uncertain parameter that the rest of the likelihood is free of."""
    model = likelihood.model
    probes = probe_points(model.parameters)
    points, slopes = _slopes(likelihood, probes)
    if not points.shape[1]:
        raise likelihood.explain_zero(probes[:, -1])
    candidates: dict[str, tuple[float, float]] = {}
    for (name, parameter), values, slope in zip(model.parameters.items(), points, slopes, strict=True):
        if not parameter.uncertain:
            continue
        if name not in likelihood.circuit.parameters and parameter.role != "share":
            candidates[name] = NO_COUNTS
        elif parameter.role in ("chance", "share") and len(values) >= 3:
            events, trials = _counts_behind(values, slope, 0 if likelihood.is_whole else _DIGITS)
            if 0 <= events <= trials:
                candidates[name] = (events, trials)
    return still_plain(likelihood, candidates, probes)


def _counts_behind(values: np.ndarray, slopes: np.ndarray, digits: int) -> tuple[float, float]:
    """Return the events and trials that fit slope = events - trials * value best."""
    design = np.column_stack([np.ones_like(values), -values])
    (events, trials), *_ = np.linalg.lstsq(design, slopes)
    return round(float(events), digits), round(float(trials), digits)


def still_plain(likelihood: Likelihood, candidates: Totals, points: np.ndarray) -> Totals:
    """Return those of the counts that give the likelihood's slopes at these points too."""
    model = likelihood.model
    points, slopes = _slopes(likelihood, points)
    tolerance = 1e-7 + 1e-12 * likelihood.size
    plain = {}
    for name, (events, trials) in candidates.items():
        row = model.index[name]
        misfit = np.abs(events - trials * points[row] - slopes[row])
        if (misfit <= tolerance).all():
            plain[name] = (events, trials)
    # The shares of a group are drawn together.
    for group in share_groups(model.parameters).values():
        if not group.keys() <= plain.keys():
            plain = {name: counts for name, counts in plain.items() if name not in group}
    return plain
