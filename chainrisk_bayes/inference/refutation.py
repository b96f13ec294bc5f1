"""Tests the fixed numbers of a model against ledgers, which cannot move them, by likelihood ratios."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.density import Density
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.materiality import differ_materially
from chainrisk_bayes.inference.modes import maximise
from chainrisk_bayes.inference.priors import Totals, fixed_share_groups
from chainrisk_bayes.notices import Notice, notice

FALSE_ALARMS = 0.001  # Over all the fixed numbers of a model together.

type _Candidates = Mapping[str, list[str]]  # The names of a fixed number, or of a group of fixed shares, by its label.


@dataclass(frozen=True)
class Refutation:
    refuted: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()


class _Peak(NamedTuple):
    log_density: float
    values: np.ndarray


def check_fixed_numbers(likelihood: Likelihood, totals: Totals, centre: np.ndarray) -> Refutation:
    """Free each fixed number in turn, with all uncertain ones, and see how much likelier the ledgers become."""
    candidates = _candidates(likelihood, centre)
    if not candidates:
        return Refutation()
    index = likelihood.model.index
    as_written = _peak(likelihood, totals, (), centre)
    likelier = _likelier_values(likelihood, totals, candidates, as_written)

    refuted = []
    claims = []
    unused = []
    for label, names in candidates.items():
        rows = [index[name] for name in names]
        written = as_written.values[rows]
        if label in likelier and any(map(differ_materially, written, likelier[label][rows])):
            refuted += names
            claims.append(f"{label} = {_figures(written)} (the ledger points to {_figures(likelier[label][rows])})")
        elif written[0] not in (0, 1):
            unused.append(label)

    notices = []
    if refuted:
        which = "the fixed number" if len(claims) == 1 else "at least one of the fixed numbers"
        text = (
            f"The ledger refutes {which} {listed(claims, 6)}. No ledger moves a fixed number. "
            "Make it a prior, such as {mean: ...} or `unknown`."
        )
        notices.append(notice("fixed_number_refuted", text, refuted))
    if unused:
        text = (
            f"The ledger holds evidence on {listed(unused)}, which the model fixes, so that evidence goes unused. "
            "A prior such as {mean: ...} would learn from it."
        )
        notices.append(notice("evidence_unused", text, unused))
    return Refutation(tuple(refuted), tuple(notices))


def _figures(values: np.ndarray) -> str:
    return listed(f"{value:.3g}" for value in values)


def _candidates(likelihood: Likelihood, centre: np.ndarray) -> _Candidates:
    parameters = likelihood.model.parameters
    fixed = {name: [name] for name, p in parameters.items() if not p.uncertain and p.role != "share"}
    fixed |= {group: names for group, names in fixed_share_groups(parameters).items() if len(names) > 1}
    in_circuit = set(likelihood.circuit.parameters)
    return {
        label: names
        for label, names in fixed.items()
        if not in_circuit.isdisjoint(names) and _matters(likelihood, centre, names)
    }


def _matters(likelihood: Likelihood, centre: np.ndarray, names: list[str]) -> bool:
    """Whether any row's chance changes with these numbers: one can stand in the circuit and still cancel out."""
    rows = [likelihood.model.index[name] for name in names]
    elsewhere = np.random.default_rng(0).dirichlet(np.ones(len(rows))) if len(rows) > 1 else (centre[rows] + 0.382) % 1
    moved = centre.copy()
    moved[rows] = (centre[rows] + elsewhere) / 2
    before, after = likelihood.pointwise(np.column_stack([centre, moved])).T
    # Counts among the runs in which a node ran are a ratio of units, in which it can cancel out too.
    cancels = bool(likelihood.terms) and abs(likelihood.units.counts @ (after - before)) < 1e-12 * likelihood.size
    return not (cancels or np.allclose(before, after, rtol=0, atol=1e-11))


def _likelier_values(
    likelihood: Likelihood, totals: Totals, candidates: _Candidates, as_written: _Peak
) -> dict[str, np.ndarray]:
    """Return, for each candidate that the ledgers refute, the values of all parameters once it is freed."""
    from scipy.special import chdtri

    def significant(freed: _Peak, degrees_of_freedom: int) -> bool:
        critical = chdtri(degrees_of_freedom, FALSE_ALARMS / len(candidates))
        return bool(2 * (freed.log_density - as_written.log_density) > critical)

    if len(candidates) > 1:
        # If freeing all at once gains too little, so does freeing any one.
        everything = set().union(*candidates.values())
        if not significant(_peak(likelihood, totals, everything, as_written.values), 1):
            return {}
    likelier = {}
    for label, names in candidates.items():
        freed = _peak(likelihood, totals, names, as_written.values)
        if significant(freed, max(1, len(names) - 1)):
            likelier[label] = freed.values
    return likelier


def _peak(likelihood: Likelihood, totals: Totals, freed: Collection[str], held: np.ndarray) -> _Peak:
    """Maximise the posterior density over the uncertain parameters and the fixed numbers `freed`."""
    model = likelihood.model
    uncertain = [name for name in map(str, likelihood.circuit.parameters) if model.parameters[name].uncertain]
    density = Density(model.parameters, {*uncertain, *freed}, totals, held, likelihood.log_likelihood)
    start = held.copy()
    for name in freed:
        row = model.index[name]
        # On the logit scale there is no slope at 0 or 1.
        if model.parameters[name].role in ("chance", "share") and start[row] in (0, 1):
            start[row] = np.clip(start[row], 0.02, 0.98)
        elif model.parameters[name].role == "variation":  # Nor is there one at a spread of 0.
            start[row] = max(start[row], 0.5)
    with small_matrices():
        mode = maximise(density.function(), density.points(start[:, None])[0])
    return _Peak(mode.log_density, density.values(mode.point[None])[:, 0])
