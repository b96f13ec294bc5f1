"""Finds the parameters on which run ledgers are plain counts, so that they need no sampler.

A likelihood that holds p only as p^a (1 - p)^b has the slope a - (a + b) p by logit p, wherever the other parameters
stand, with whole a and b. That is tried at scattered points, and again at draws of the posterior that it leads to.
"""

from collections.abc import Mapping

import numpy as np

from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.priors import draw_parameters, share_groups
from chainrisk_bayes.model.chances import Parameter

type Found = dict[str, tuple[int, int]]


def probe_points(parameters: Mapping[str, Parameter]) -> np.ndarray:
    """Return points far apart: from the priors, from the middle, and with rare defects and good barriers."""
    random = np.random.default_rng(0)
    table = draw_parameters(parameters, 9, seed=0)
    for row, (name, parameter) in zip(table, parameters.items(), strict=True):
        if parameter.uncertain and parameter.role == "chance":
            rare = random.uniform(0.001, 0.05, 3)
            fault = any(word in name for word in (".error", ".false_alarm", ".timeout", ".probability"))
            row[:] = [*np.clip(row[:3], 1e-6, 1 - 1e-6), *random.uniform(0.1, 0.9, 3), *(rare if fault else 1 - rare)]
    index = {name: i for i, name in enumerate(parameters)}
    for group in share_groups(parameters).values():
        table[[index[name] for name in group]] = random.dirichlet(np.full(len(group), 3.0), table.shape[1]).T
    return table


def _slopes(likelihood: Likelihood, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points at which the likelihood does not underflow, and its slopes by logits there."""
    model = likelihood.model
    found = [likelihood.log_likelihood.at(point) for point in table.T]
    usable = [i for i, (total, gradient, _) in enumerate(found) if np.isfinite(total) and np.isfinite(gradient).all()]
    table = table[:, usable]
    slopes = np.array([found[i][1] for i in usable]).reshape(len(usable), len(table)).T
    chances = [parameter.role == "chance" for parameter in model.parameters.values()]
    slopes[chances] *= table[chances] * (1 - table[chances])
    for group in share_groups(model.parameters).values():
        rows = [model.index[name] for name in group]
        slopes[rows] = table[rows] * (slopes[rows] - (table[rows] * slopes[rows]).sum(axis=0))
    return table, slopes


def _tolerance(likelihood: Likelihood) -> float:
    return 1e-7 + 1e-12 * float(likelihood.counts.sum())


def plain_counts(likelihood: Likelihood) -> Found:
    """Return events and trials for each uncertain parameter that the rest of the likelihood is free of."""
    model = likelihood.model
    probes = probe_points(model.parameters)
    table, slopes = _slopes(likelihood, probes)
    if not table.shape[1]:
        raise likelihood.explain_zero(probes[:, -1])
    found: Found = {}
    for (name, parameter), values, slope in zip(model.parameters.items(), table, slopes, strict=True):
        if not parameter.uncertain:
            continue
        if name not in likelihood.circuit.parameters and parameter.role != "share":
            found[name] = 0, 0
        elif parameter.role in ("chance", "share") and table.shape[1] >= 3:
            (events, trials), *_ = np.linalg.lstsq(np.column_stack([np.ones_like(values), -values]), slope)
            if 0 <= round(events) <= round(trials):
                found[name] = round(events), round(trials)
    return still_plain(likelihood, found, probes)


def still_plain(likelihood: Likelihood, found: Found, points: np.ndarray) -> Found:
    """Return those of the counts that give the likelihood's slopes at these points too."""
    model = likelihood.model
    table, slopes = _slopes(likelihood, points)
    kept = {
        name: (events, trials)
        for name, (events, trials) in found.items()
        if (
            np.abs(events - trials * table[model.index[name]] - slopes[model.index[name]]) <= _tolerance(likelihood)
        ).all()
    }
    for group in share_groups(model.parameters).values():
        if not group.keys() <= kept.keys():
            kept = {name: counts for name, counts in kept.items() if name not in group}
    return kept
