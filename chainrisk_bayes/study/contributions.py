"""Splits a top event's chance among its initiators: their Aumann–Shapley values."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, Circuit, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, differentiate, evaluate
from chainrisk_bayes.exact.circuits import compiled, distinct_draws
from chainrisk_bayes.exact.network import Event
from chainrisk_bayes.exact.summation import Summation, pilot_draws
from chainrisk_bayes.model.chances import Default
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

BY_DESIGN = "by_design"
_ORDERS = (3, 4, 6, 8, 11, 15, 20, 28, 40, 56, 80, 112, 160, 224)
_TOLERANCE = 1e-10
_MOST_STEPS = 4e10  # Operations times scenarios, points and draws: about half a minute.
_FEWEST_DRAWS = 100


@dataclass(frozen=True)
class Contributions:
    """Draws of each initiator's part, for the draws at `positions`. `notices` say where they fall short."""

    parts: dict[str, np.ndarray]
    positions: np.ndarray
    notices: tuple[Notice, ...] = ()


def approximate(top: str, reasons: Iterable[str]) -> tuple[Notice, ...]:
    return tuple(notice("contributions_approximate", text, [top]) for text in reasons)


@dataclass(frozen=True)
class _Dial:
    """The factor t on one initiator's chances, as a parameter of the circuit."""

    initiator: str


def _scale_initiators(builder: CircuitBuilder, event: Event, no: int, yes: int) -> tuple[int, int]:
    if event.initiator is None:
        return no, yes
    scale, rest = builder.parameter(_Dial(event.initiator))
    return builder.pair(rest, yes, no, ONE), builder.pair(scale, yes)


def initiators(model: Model) -> list[str]:
    keys = ("error", "false_alarm", "timeout")
    own = [f"{n.name}.{key}" for n in model.nodes.values() for key in keys if not isinstance(getattr(n, key), Default)]
    return [*own, *model.shocks]


def contributions(model: Model, top: str, table: np.ndarray, summation: Summation) -> Contributions:
    """Integrate each initiator's part of dP/dt by Gauss–Legendre, with as many points as the draws need."""
    path = _Path(model, top, summation)
    distinct = distinct_draws(table)
    pilot = pilot_draws(model, distinct)[:, :: 4 if summation.sampled else 1]
    tolerance = 1e-6 if summation.sampled else _TOLERANCE
    found = path.integrate(pilot, _ORDERS[0])
    for order, finer in zip(_ORDERS, _ORDERS[1:], strict=False):  # noqa: B007, RUF007
        coarse, found = found, path.integrate(pilot, finer)
        if (
            np.abs(found - coarse).sum(axis=0) <= tolerance * np.abs(found).sum(axis=0) + 1e-15 * path.at(pilot, 1)
        ).all():
            break

    notes, positions = [], np.arange(table.shape[1])
    affordable = max(_FEWEST_DRAWS, int(_MOST_STEPS / (order * len(summation.scenarios) * (len(path.circuit.ops) + 1))))
    if affordable < distinct.shape[1]:
        positions = np.linspace(0, table.shape[1] - 1, affordable).astype(int)
        distinct = table[:, positions]
        notes.append(
            f"The contributions to {top} come from {affordable:,} of the {table.shape[1]:,} draws, to bound their "
            "cost, so they add up to its chance in those draws."
        )
    parts, total = path.integrate(distinct, order), path.at(distinct, 1)
    # The parts have to add up, which shows the few draws that need more points than the pilot did.
    for finer in (more for more in _ORDERS if more > order):
        if (off := _misses(parts, total) > 10 * tolerance).any():
            parts[:, off] = path.integrate(distinct[:, off], finer)
    if (worst := _misses(parts, total).max()) > 1e-6:
        notes.append(f"The contributions to {top} add up to its chance only to a relative error of {worst:.1g}.")
    if summation.sampled:
        notes.append(
            f"The contributions to {top} rest on sampled scenarios; a small one is less precise than the total."
        )
    # What cancels exactly in arithmetic leaves rounding dust, which would read as a tiny cause.
    parts[np.abs(parts) < 1e-15 * np.abs(total)] = 0.0
    parts = np.repeat(parts, len(positions) // parts.shape[1], axis=1)
    return Contributions(dict(zip(path.names, parts, strict=True)), positions, approximate(top, notes))


def _misses(parts: np.ndarray, total: np.ndarray) -> np.ndarray:
    return np.abs(parts.sum(axis=0) - total) / np.maximum(np.abs(parts).sum(axis=0) + total, 1e-300)


class _Path:
    """A top event's chance as all initiators are scaled together by t."""

    def __init__(self, model: Model, top: str, summation: Summation) -> None:
        self.model, self.summation = model, summation
        self.circuit, self.scenario_circuit = compiled(model).circuits_of(top, _scale_initiators)
        self.names = [*initiators(model), BY_DESIGN]
        self.rows = {_Dial(name): row for row, name in enumerate(self.names)}

    def _inputs(self, circuit: Circuit, table: np.ndarray, t: float) -> Inputs:
        dials: dict[Hashable, float] = dict.fromkeys(self.rows, t)
        return Inputs.of(circuit, table, self.model.index, dials)

    def at(self, table: np.ndarray, t: float) -> np.ndarray:
        chance, mass = (
            evaluate(circuit, self._inputs(circuit, table, t), self.summation.scenarios)[0]
            for circuit in (self.circuit, self.scenario_circuit)
        )
        return chance / mass

    def _slopes(self, circuit: Circuit, table: np.ndarray, t: float) -> tuple[np.ndarray, np.ndarray]:
        dials = {i: self.rows[key] for i, key in enumerate(circuit.parameters) if isinstance(key, _Dial)}
        value, gradient = differentiate(circuit, self._inputs(circuit, table, t), list(dials), self.summation.scenarios)
        slopes = np.zeros((len(self.names), table.shape[1]))
        slopes[list(dials.values())] = gradient
        return value, slopes

    def integrate(self, table: np.ndarray, order: int) -> np.ndarray:
        """Return each initiator's part, and last what remains at t = 0."""
        points, weights = np.polynomial.legendre.leggauss(order)
        parts = np.zeros((len(self.names), table.shape[1]))
        for t, weight in zip((points + 1) / 2, weights / 2, strict=True):
            value, slopes = self._slopes(self.circuit, table, t)
            if self.summation.sampled:  # The sample's own chance then changes with t, and is divided out.
                mass, growth = self._slopes(self.scenario_circuit, table, t)
                slopes = (slopes - growth * value / mass) / mass
            parts += weight * slopes
        parts[-1] = self.at(table, 0)
        return parts
