"""Tests the fixed numbers of a model against run ledgers, which cannot move them."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.density import Density, fixed_share_groups
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.modes import climb
from chainrisk_bayes.inference.priors import Totals
from chainrisk_bayes.notices import Notice, notice

FALSE_ALARMS = 0.001  # Over all the fixed numbers of a model together.


@dataclass(frozen=True)
class Refutation:
    refuted: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()


def check_fixed_numbers(likelihood: Likelihood, totals: Totals, centre: np.ndarray) -> Refutation:
    """Free each fixed number in turn, with all uncertain ones, and see how much likelier the ledgers become."""
    model = likelihood.model
    present = {str(name) for name in likelihood.circuit.parameters}
    candidates = {name: [name] for name, p in model.parameters.items() if not p.uncertain and p.role != "share"}
    candidates |= {group: names for group, names in fixed_share_groups(model.parameters).items() if len(names) > 1}
    candidates = {label: names for label, names in candidates.items() if _matters(likelihood, centre, names, present)}
    if not candidates:
        return Refutation()
    from scipy.special import chdtri

    uncertain = [name for name, parameter in model.parameters.items() if parameter.uncertain and name in present]

    def peak(freed: Collection[str], start: np.ndarray) -> tuple[float, np.ndarray]:
        density = Density(model.parameters, {*uncertain, *freed}, totals, start, likelihood.log_likelihood)
        moved = start.copy()
        rows = [model.index[name] for name in freed if model.parameters[name].role in ("chance", "share")]
        moved[rows] = np.where(np.isin(start[rows], (0, 1)), np.clip(start[rows], 0.02, 0.98), start[rows])
        with small_matrices():
            mode = climb(density, density.points(moved[:, None])[0])
        return mode.height, density.values(mode.point[None])[:, 0]

    def bar(names: Collection[str]) -> float:
        return chdtri(max(1, len(names) - 1), FALSE_ALARMS / len(candidates)) / 2

    height, centre = peak((), centre)
    refuted: dict[str, str] = {}
    # If freeing all at once gains too little, so does freeing any one.
    everything = [name for names in candidates.values() for name in names]
    if len(candidates) == 1 or peak(everything, centre)[0] - height > bar(()):
        for label, names in candidates.items():
            freed_height, freed = peak(names, centre)
            if freed_height - height > bar(names):
                rows = [model.index[name] for name in names]
                written, likelier = (listed(f"{value:.3g}" for value in point[rows]) for point in (centre, freed))
                refuted[label] = f"{label} = {written} (the ledger points to {likelier})"

    notices = []
    refuted_names = tuple(name for label in refuted for name in candidates[label])
    if refuted:
        which = "the fixed number" if len(refuted) == 1 else "at least one of the fixed numbers"
        text = (
            f"The ledger refutes {which} {listed(refuted.values(), 6)}. No ledger moves a fixed number, so the "
            "verdicts that rest on it are undecided. Make it a prior, such as {mean: ...} or `unknown`."
        )
        notices.append(notice("fixed_number_refuted", text, refuted_names))
    spoken_of = [
        label
        for label, names in candidates.items()
        if label not in refuted and centre[model.index[names[0]]] not in (0, 1)
    ]
    if spoken_of:
        text = (
            f"The ledger holds evidence on {listed(spoken_of)}, which the model fixes, so that evidence goes unused. "
            "A prior such as {mean: ...} would learn from it."
        )
        notices.append(notice("evidence_unused", text, spoken_of))
    return Refutation(refuted_names, tuple(notices))


def _matters(likelihood: Likelihood, centre: np.ndarray, names: list[str], present: Collection[str]) -> bool:
    """Whether any row's chance changes with these numbers: one can stand in the circuit and still cancel out."""
    if not any(name in present for name in names):
        return False
    rows = [likelihood.model.index[name] for name in names]
    moved = centre.copy()
    if len(rows) > 1:
        moved[rows] = (centre[rows] + np.random.default_rng(0).dirichlet(np.ones(len(rows)))) / 2
    else:
        moved[rows] = (centre[rows] + 0.382) / 2
    before, after = likelihood.pointwise(np.column_stack([centre, moved])).T
    return not np.allclose(before, after, rtol=0, atol=1e-11)
