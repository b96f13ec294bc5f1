"""What `task_variation: auto` comes to for some ledgers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.exact.scenarios import Grid
from chainrisk_bayes.inference.density import Density
from chainrisk_bayes.inference.joint import joint_evidence, split_by_model
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.modes import maximise
from chainrisk_bayes.inference.pairing import open_errors, paired_errors, paired_panels
from chainrisk_bayes.inference.periods import NO_HISTORY, History
from chainrisk_bayes.inference.priors import Totals, draw_parameters, needing_nuts, typical_values
from chainrisk_bayes.inference.selected import run_ledgers
from chainrisk_bayes.inference.unfitted import fitted_ledgers, unfitted_notices
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.chances import parameters_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.edits import with_more_varied, with_variation
from chainrisk_bayes.model.priors import DEFAULT_SPREAD
from chainrisk_bayes.model.variation import SPREAD
from chainrisk_bayes.notices import Notice, notice

SLIGHT_SPREAD = 0.25
_CONFIDENCE = 0.95
_SMALLER = (0.18, 0.01)  # The spreads at which the likelihood is maximised, beside the slight one.
_LARGER = (0.35, 0.5, 0.7, 1, 1.5, 2.2, 3.3, 5, 8)
_NEGLIGIBLE = 12.0  # A fall in log-likelihood.
_COARSE_GRID = Grid(0.9, 5)  # It is enough for a slight spread, unless tasks are tried very often.
_GRID_TOLERANCE = 0.05


class Choice(NamedTuple):
    """The model that states what was chosen, and the errors and panels that the ledgers show in pairs.

    `evidence` has that model's counts and likelihood, if they were compiled on the way.
    """

    model: Model
    paired: list[str]
    notices: list[Notice]
    evidence: tuple[Totals, Likelihood] | None = None


class _Shown(NamedTuple):
    """The errors and panels that the ledgers show in pairs. The errors in `since_changed` were shown only before."""

    errors: list[str]
    panels: list[str]
    since_changed: set[str]


def _shown_in_pairs(model: Model, evidence: Sequence[Evidence], history: History) -> _Shown:
    own, periods = split_by_model(model, evidence, history)
    present = fitted_ledgers(model, run_ledgers(model, own))
    earlier = {period: fitted_ledgers(period.fitted, run_ledgers(period.fitted, period.ledgers)) for period in periods}
    all_earlier = [runs for ledgers in earlier.values() for runs in ledgers]
    errors = set(paired_errors(model, present, all_earlier))
    panels = set(paired_panels(model, present))
    before: set[str] = set()
    for period, ledgers in earlier.items():
        others = [runs for runs in (*present, *all_earlier) if runs not in ledgers]
        for name in filter(period.follows, paired_errors(period.model, ledgers, others)):
            is_same = all(each.name not in period.keys for each in parameters_of(period.model.nodes[name].error))
            (errors if is_same else before).add(name)
        panels.update(filter(period.follows, paired_panels(period.model, ledgers)))
    shown = open_errors(model) & (errors | before)
    return _Shown(
        [name for name in model.nodes if name in shown],
        [name for name in model.panels if name in panels],
        before - errors,
    )


def choose_variation(model: Model, evidence: Sequence[Evidence], history: History = NO_HISTORY) -> Choice:
    """Let tasks differ wherever the ledgers could show that, unless they show that tasks are alike."""
    if not model.variation_is_auto or not (evidence or history.periods):
        return Choice(model, [], [])
    shown, panels, since_changed = _shown_in_pairs(model, evidence, history)
    panels = [name for name in panels if name not in model.varied_panels]
    paired = [name for name in shown if name not in model.varied]
    varied = with_more_varied(model, [*paired, *panels])
    if model.varied or not paired:
        return Choice(varied, [*shown, *panels], [])
    joint = joint_evidence(varied, evidence, history.following(varied))
    totals = joint.totals
    try:
        if list(unfitted_notices(varied, evidence)) != list(unfitted_notices(model, evidence)):
            raise LimitError("With tasks that differ, the ledgers would be past the exact engine's limit.")
        likelihood = joint.likelihood(_COARSE_GRID)
        assert likelihood
        with small_matrices():
            chance_slight = _Profile(likelihood, totals).chance_slight()
        if chance_slight < _CONFIDENCE:
            likelihood.start_on(None)
            return Choice(varied, [*paired, *panels], [], (totals, likelihood))
    except LimitError as error:
        text = f"Whether tasks differ for {listed(paired, 8)} was not fitted, so they are taken as alike. {error}"
        return Choice(with_more_varied(model, panels), panels, [notice("not_checked", text, paired)])
    paired = [name for name in paired if name not in since_changed]
    text = (
        f"Tasks are taken as alike for {listed(paired, 8)}: the ledgers put their spread under {SLIGHT_SPREAD} with "
        f"probability {min(chance_slight, 0.999):.3g}."
    )
    notices = [notice("tasks_alike", text, paired)] if paired else []
    return Choice(_taken_as_alike(model, paired, panels), [*paired, *panels], notices)


def _taken_as_alike(model: Model, paired: Sequence[str], panels: Sequence[str]) -> Model:
    """`none` speaks of every error and panel, so it is stated only where the ledgers have shown them all."""
    if not model.panels and set(paired) >= open_errors(model):
        return with_variation(model, "none")
    return with_more_varied(model, panels)


class _Point(NamedTuple):
    """The highest log density at one spread, without the spread's prior, and its slope by the spread's square."""

    spread: float
    height: float
    slope: float


class _Profile:
    """The posterior of the spread, with all other parameters at their best for each value of it."""

    def __init__(self, likelihood: Likelihood, totals: Totals) -> None:
        self._likelihood = likelihood
        self._totals = totals
        parameters = likelihood.model.parameters
        present = [name for name in map(str, likelihood.circuit.parameters) if name != SPREAD]
        self._others = needing_nuts(parameters, totals, present)
        self._row = likelihood.model.index[SPREAD]
        self._values = typical_values(draw_parameters(parameters, 64, 0, totals))
        # On a covariate in its thousands, a prior's slope makes every row certain or impossible.
        self._values[[parameter.role == "slope" and parameter.uncertain for parameter in parameters.values()]] = 0

    def chance_slight(self) -> float:
        """Return the probability that the spread is under `SLIGHT_SPREAD`, or 0 if the likelihood still rises there."""
        from scipy.interpolate import CubicHermiteSpline

        points = [self._at(SLIGHT_SPREAD)]
        grid = self._likelihood.grid
        self._likelihood.refine(self._values[:, None], _GRID_TOLERANCE)
        if self._likelihood.grid != grid:
            points = [self._at(SLIGHT_SPREAD)]
        if not points[0].slope < 0:
            return 0.0
        at_slight = self._values
        points += [self._at(spread) for spread in _SMALLER]
        self._values = at_slight
        last = points[0]
        for spread in _LARGER:
            if last.slope < 0 and last.height < max(point.height for point in points) - _NEGLIGIBLE:
                break
            last = self._at(spread)
            points.append(last)
        spreads, heights, slopes = np.array(sorted(points)).T
        if not np.isfinite([heights, slopes]).all():
            return 0.0
        roots = np.linspace(0, np.sqrt(spreads[-1]), 2000)  # Of the spread, and so half-normal by the prior.
        logs = CubicHermiteSpline(spreads**2, heights, slopes)(roots**4) - roots**2 / (2 * DEFAULT_SPREAD.mean)
        masses = np.exp(logs - logs.max())
        return float(masses[roots**2 < SLIGHT_SPREAD].sum() / masses.sum())

    def _at(self, spread: float) -> _Point:
        """Climb from the values of the last spread."""
        held = self._values.copy()
        held[self._row] = spread
        function = self._likelihood.log_likelihood
        density = Density(self._likelihood.model.parameters, self._others, self._totals, held, function)
        mode = maximise(density.function(), density.points(held[:, None])[0])
        self._values = density.values(mode.point[None])[:, 0]
        by_spread = function.at(self._values).gradient[self._row]
        return _Point(spread, mode.log_density, by_spread / (2 * spread))
