"""Splits a top event's chance among its initiators: their Aumann–Shapley values."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, Circuit, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, differentiate, evaluate
from chainrisk_bayes.exact.circuits import Chances, compiled, distinct_draws
from chainrisk_bayes.exact.network import Event
from chainrisk_bayes.exact.summation import Summation, pilot_draws
from chainrisk_bayes.model.chances import Default
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

BY_DESIGN = "by_design"
_INITIATING_KEYS = ("error", "false_alarm", "timeout")
_ORDERS = (0, 1, 2, 3, 4, 6, 8, 11, 15, 20, 28, 40, 56, 80, 112, 160, 224)
_NEXT_ORDER = dict(itertools.pairwise(_ORDERS))
_FEWEST_POINTS = 3  # Unless a factor is known.
_WORTH_TIERS = 32  # The cost of all scenarios, over what each tier repeats.
_TOLERANCE = 1e-10
_SAMPLED_TOLERANCE = 1e-6
_NOTEWORTHY_RESIDUAL = 1e-6
_ROUNDING = 1e-15
_MOST_STEPS = 4e10  # Operations times scenarios, points and draws: about half a minute.
_MOST_SHORTENING = 5  # What a layout saves cuts that time up to so much, and only then buys more draws.
_SURE_SAVING = 0.9  # Of the estimated one.
_FEWEST_DRAWS = 100


@dataclass(frozen=True)
class Contributions:
    """Draws of each initiator's part, for the draws at `positions`. `notices` say where they fall short."""

    parts: dict[str, np.ndarray]
    positions: np.ndarray
    notices: tuple[Notice, ...] = ()

    def summed_by(self, groups: Mapping[str, str]) -> dict[str, np.ndarray]:
        """Return the parts, with those that have a group added up under its name."""
        sums: dict[str, np.ndarray] = {}
        for name, part in self.parts.items():
            group = groups.get(name, name)
            sums[group] = sums.get(group, 0.0) + part
        return sums


def approximate(top: str, reasons: Iterable[str]) -> tuple[Notice, ...]:
    return tuple(notice("contributions_approximate", text, [top]) for text in reasons)


def initiators(model: Model) -> list[str]:
    names = []
    for node in model.nodes.values():
        names += [f"{node.name}.{key}" for key in _INITIATING_KEYS if not isinstance(getattr(node, key), Default)]
    return [*names, *model.shocks]


def components_of(model: Model) -> dict[str, str]:
    """Return the component behind each initiator of a node, or the node itself if it takes none."""
    nodes = model.nodes.values()
    return {f"{node.name}.{key}": node.component or node.name for node in nodes for key in _INITIATING_KEYS}


def contributions(model: Model, top: str, table: np.ndarray, chances: Chances) -> Contributions:
    """Integrate each initiator's part of dP/dt by Gaussian quadrature, with as many points as the draws need."""
    summation = chances.summation
    path = _Path(model, top, summation)
    draws = table.shape[1]
    distinct = distinct_draws(table)
    orders = _sufficient_orders(path, distinct)

    reasons = []
    positions = np.arange(draws)
    most_steps = _MOST_STEPS / min(max(1, _SURE_SAVING * compiled(model).saving), _MOST_SHORTENING)
    affordable = max(_FEWEST_DRAWS, int(most_steps / (max(_FEWEST_POINTS, *orders) * path.steps_a_point)))
    if affordable < distinct.shape[1]:
        positions = np.linspace(0, draws - 1, affordable).astype(int)
        distinct = table[:, positions]
        reasons.append(
            f"The contributions to {top} come from {affordable:,} of the {draws:,} draws, to bound their "
            "cost, so they add up to its chance in those draws."
        )

    if model.varied_panels:  # Another circuit may average them on another grid.
        total = path.chance(distinct, 1, _Tier(summation.scenarios))
    else:
        total = chances.tops[top][positions[: distinct.shape[1]]]
    parts = _refined_parts(path, distinct, total, orders)
    residual = _residuals(parts, total).max()
    if residual > _NOTEWORTHY_RESIDUAL:
        reasons.append(f"The contributions to {top} add up to its chance only to a relative error of {residual:.1g}.")
    if summation.sampled:
        reasons.append(
            f"The contributions to {top} rest on sampled scenarios; a small one is less precise than the total."
        )
    # What cancels exactly in arithmetic leaves a rounding error, which would read as a tiny cause.
    parts[np.abs(parts) < _ROUNDING * np.abs(total)] = 0.0
    parts = np.repeat(parts, len(positions) // parts.shape[1], axis=1)  # Equal draws were integrated only once.
    return Contributions(dict(zip(path.names, parts, strict=True)), positions, approximate(top, reasons))


@dataclass(frozen=True)
class _Scale:
    """The factor t on one initiator's chances, as a parameter of the circuit."""

    initiator: str


def _scale_initiators(builder: CircuitBuilder, event: Event, no: int, yes: int) -> tuple[int, int]:
    if event.initiator is None:
        return no, yes
    scale, rest = builder.parameter(_Scale(event.initiator))
    return builder.pair(rest, yes, no, ONE), builder.pair(scale, yes)


class _Tier(NamedTuple):
    """Some scenarios, each with so many `active` shocks or more. Their chance has the factor t to that power."""

    scenarios: Scenarios
    active: int = 0

    def rule(self, order: int) -> Iterable[tuple[float, float]]:
        """Return Gauss–Jacobi points and weights on [0, 1], which take that factor's derivative exactly."""
        if order == 0:
            return ()
        power = max(0, self.active - 1)
        roots, weights = _gauss_jacobi(order, power)
        return zip((roots + 1) / 2, weights / 2 / (roots + 1) ** power, strict=True)


def _gauss_jacobi(order: int, power: int) -> tuple[np.ndarray, np.ndarray]:
    if power == 0:
        return np.polynomial.legendre.leggauss(order)
    from scipy.special import roots_jacobi  # Slow to import, and few models need it.

    roots, weights = roots_jacobi(order, 0, power)
    return roots, weights


def _tiers(model: Model, circuit: Circuit, scenarios: Scenarios, repeated: int) -> list[_Tier]:
    """Group scenarios by their number of active shocks. Most have many, and so need a point or two, or none.

    Each tier takes `repeated` steps beside those that the circuit shares among scenarios.
    """
    is_active = [scenarios.settings[name, "active"] for name in model.shocks if (name, "active") in scenarios.settings]
    shares_little = circuit.cost(len(scenarios)) >= _WORTH_TIERS * (circuit.cost(1) + repeated)
    # Chances that vary with the task are costly, and are worked out once for all scenarios at a point of the grid.
    if not (is_active and shares_little) or len(circuit.varied) or scenarios.coarser:
        return [_Tier(scenarios)]
    active = np.sum(is_active, axis=0).astype(int)
    return [_Tier(scenarios.only(active == count), count) for count in np.unique(active).tolist()]


class _Path:
    """A top event's chance as all initiators are scaled together by t."""

    def __init__(self, model: Model, top: str, summation: Summation) -> None:
        self.model = model
        self.summation = summation
        self.names = [*initiators(model), BY_DESIGN]
        self.tolerance = _SAMPLED_TOLERANCE if summation.sampled else _TOLERANCE
        self._circuit, self._scenario_circuit = compiled(model).circuits_of(top, _scale_initiators)
        self._rows = {_Scale(name): row for row, name in enumerate(self.names)}
        of_sample = self._scenario_circuit.cost(len(summation.scenarios)) if summation.sampled else 0
        self.tiers = _tiers(model, self._circuit, summation.scenarios, of_sample)

    @property
    def steps_a_point(self) -> int:
        """The cost of one draw at one value of t."""
        return self._circuit.cost(len(self.summation.scenarios.usual))

    def chance(self, table: np.ndarray, t: float, tier: _Tier) -> np.ndarray:
        """Return a tier's part of the chance."""
        if t == 0 and tier.active:
            return np.zeros(table.shape[1])
        mass = self._value(self._scenario_circuit, table, t, self.summation.scenarios)
        return self._value(self._circuit, table, t, tier.scenarios) / mass

    def parts(self, table: np.ndarray, orders: Sequence[int]) -> np.ndarray:
        """Add up the tiers, each integrated with its own number of points."""
        parts = np.zeros((len(self.names), table.shape[1]))
        for tier, order in zip(self.tiers, orders, strict=True):
            parts += self.integrate(table, tier, order)
        return parts

    def integrate(self, table: np.ndarray, tier: _Tier, order: int) -> np.ndarray:
        """Return each initiator's part in a tier, and last what remains at t = 0."""
        parts = np.zeros((len(self.names), table.shape[1]))
        for t, weight in tier.rule(order):
            value, gradient = self._value_and_gradient(self._circuit, table, t, tier.scenarios)
            if self.summation.sampled:  # The sample's own chance then changes with t, and is divided out.
                sample = self.summation.scenarios
                mass, mass_gradient = self._value_and_gradient(self._scenario_circuit, table, t, sample)
                gradient = (gradient - mass_gradient * value / mass) / mass
            parts += weight * gradient
        parts[-1] = self.chance(table, 0, tier)
        return parts

    def _inputs(self, circuit: Circuit, table: np.ndarray, t: float) -> Inputs:
        scales: dict[Hashable, float] = dict.fromkeys(self._rows, t)
        return Inputs.of(circuit, table, self.model.index, scales)

    def _value(self, circuit: Circuit, table: np.ndarray, t: float, scenarios: Scenarios) -> np.ndarray:
        return evaluate(circuit, self._inputs(circuit, table, t), scenarios)[0]

    def _value_and_gradient(
        self, circuit: Circuit, table: np.ndarray, t: float, scenarios: Scenarios
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient has a row for each of `names`, whether or not the circuit uses it."""
        rows = {number: self._rows[key] for number, key in enumerate(circuit.parameters) if isinstance(key, _Scale)}
        value, derivatives = differentiate(circuit, self._inputs(circuit, table, t), list(rows), scenarios)
        gradient = np.zeros((len(self.names), table.shape[1]))
        gradient[list(rows.values())] = derivatives
        return value, gradient


def _sufficient_orders(path: _Path, table: np.ndarray) -> list[int]:
    """Return a number of points for each tier, as a few pilot draws need."""
    pilot = pilot_draws(path.model, table)
    if path.summation.sampled or len(path.tiers) > 1:
        pilot = pilot[:, ::4]
    shares = [path.chance(pilot, 1, tier) for tier in path.tiers]
    total = np.sum(shares, axis=0)
    return [_sufficient_order(path, pilot, tier, share, total) for tier, share in zip(path.tiers, shares, strict=True)]


def _sufficient_order(path: _Path, pilot: np.ndarray, tier: _Tier, share: np.ndarray, total: np.ndarray) -> int:
    """Return the first number of points that the next does not improve on, and whose parts add up to the `share`."""
    orders = _ORDERS if tier.active else _ORDERS[_ORDERS.index(_FEWEST_POINTS) :]
    coarse = path.integrate(pilot, tier, orders[0])
    for order, next_order in itertools.pairwise(orders):
        fine = path.integrate(pilot, tier, next_order)
        change = np.abs(fine - coarse).sum(axis=0)
        if order < _FEWEST_POINTS:  # So few can agree by all missing a steep end.
            change = np.maximum(change, np.abs(coarse.sum(axis=0) - share))
        allowed = path.tolerance * np.maximum(np.abs(fine).sum(axis=0), total)
        if (change <= allowed).all():
            return order
        coarse = fine
    return _ORDERS[-2]  # The last is left for the draws that turn out to need it.


def _refined_parts(path: _Path, table: np.ndarray, total: np.ndarray, orders: Sequence[int]) -> np.ndarray:
    """The parts have to add up to the total, which shows the few draws that need more points than the pilot did."""
    parts = path.parts(table, orders)
    while min(orders) < _ORDERS[-1]:
        is_off = _residuals(parts, total) > 10 * path.tolerance
        if not is_off.any():
            break
        orders = [_NEXT_ORDER.get(order, order) for order in orders]
        parts[:, is_off] = path.parts(table[:, is_off], orders)
    return parts


def _residuals(parts: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return how far each draw's parts are from adding up to its total, relative to their size."""
    size = np.maximum(np.abs(parts).sum(axis=0) + total, 1e-300)
    return np.abs(parts.sum(axis=0) - total) / size
