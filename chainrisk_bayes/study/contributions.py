"""Splits a top event's chance among its initiators: their Aumann–Shapley values."""

import itertools
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, Circuit, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, differentiate, evaluate
from chainrisk_bayes.engine.gauss_rules import Rule, gauss_rule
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
_COSTLY_DRAW = 25_000  # Steps. From here on, what tiers may save outweighs what they repeat.
_LEAST_DECAY = 2  # Worth a rule of its own.
_MOST_DECAY = 200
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
            sums[group] = sums[group] + part if group in sums else part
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
    tiers = _with_sufficient_rules(path, distinct)

    reasons = []
    positions = np.arange(draws)
    most_steps = _MOST_STEPS / min(max(1, _SURE_SAVING * compiled(model, in_part=True).saving), _MOST_SHORTENING)
    points = max(_FEWEST_POINTS, *(tier.order for tier in tiers))
    affordable = max(_FEWEST_DRAWS, int(most_steps / (points * path.steps_a_point)))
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
    parts, residual = _refined_parts(path, distinct, total, tiers)
    if residual > _NOTEWORTHY_RESIDUAL:
        reasons.append(f"The contributions to {top} add up to its chance only to a relative error of {residual:.1g}.")
    if summation.sampled:
        reasons.append(
            f"The contributions to {top} rest on sampled scenarios; a small one is less precise than the total."
        )
    # What cancels exactly in arithmetic leaves a rounding error, which would read as a tiny cause.
    rounding = _ROUNDING * np.abs(total)
    for part in parts:
        part[np.abs(part) < rounding] = 0.0
    if parts.shape[1] < len(positions):  # Equal draws were integrated only once.
        parts = np.repeat(parts, len(positions), axis=1)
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
    """Some scenarios, each with so many `active` shocks or more. Their chance has the factor t to that power.

    It is integrated with `order` points. Few runs get to the end of a long pipeline, about exp(-`decay` t) of them,
    and a rule that knows this needs no more points than a short one takes.
    """

    scenarios: Scenarios
    active: int = 0
    order: int = 0
    decay: float = 0.0

    @property
    def rule(self) -> Rule:
        return gauss_rule(self.order, max(0, self.active - 1), self.decay)

    def finer(self) -> "_Tier":
        return self._replace(order=_NEXT_ORDER.get(self.order, self.order))


def _tiers(model: Model, circuit: Circuit, scenarios: Scenarios, repeated: int) -> list[_Tier]:
    """Group scenarios by their number of active shocks. Most have many, and so need a point or two, or none.

    Each tier takes `repeated` steps beside those that the circuit shares among scenarios.
    """
    is_active = [scenarios.settings[name, "active"] for name in model.shocks if (name, "active") in scenarios.settings]
    cost = circuit.cost(len(scenarios))
    is_worth_it = cost >= _WORTH_TIERS * (circuit.cost(1) + repeated) or (cost >= _COSTLY_DRAW and not repeated)
    # Chances that vary with the task are costly, and are worked out once for all scenarios at a point of the grid.
    if not (is_active and is_worth_it) or len(circuit.varied) or scenarios.coarser:
        return [_Tier(scenarios)]
    active = np.sum(is_active, axis=0).astype(int)
    return [_Tier(scenarios.only(active == count), count) for count in np.unique(active).tolist()]


class _Scaled:
    """A circuit with a factor for each of some initiators. `rows` has the place of each among all the `names`."""

    def __init__(self, circuit: Circuit, model: Model, names: Sequence[str]) -> None:
        self.circuit = circuit
        row_of = {name: row for row, name in enumerate(names)}
        scales = {number: key for number, key in enumerate(circuit.parameters) if isinstance(key, _Scale)}
        self.rows = [row_of[scale.initiator] for scale in scales.values()]
        self._positions = np.array(list(scales), np.int64)
        at_one: dict[Hashable, float] = dict.fromkeys(scales.values(), 1.0)
        self._at_one = Inputs.of(circuit, np.zeros((0, 0)), model.index, at_one)

    def _inputs(self, table: np.ndarray, t: float = 1.0) -> Inputs:
        return replace(
            self._at_one, table=np.ascontiguousarray(table, np.float64), constants=t * self._at_one.constants
        )

    def value(self, table: np.ndarray, t: float, scenarios: Scenarios) -> np.ndarray:
        return evaluate(self.circuit, self._inputs(table, t), scenarios)[0]

    def integrals(self, table: np.ndarray, rule: Rule, scenarios: Scenarios) -> tuple[np.ndarray, np.ndarray]:
        """Return those of its value, and of its derivative by each factor."""
        return differentiate(self.circuit, self._inputs(table), self._positions, scenarios, along=rule)

    def at(self, table: np.ndarray, t: float, scenarios: Scenarios) -> tuple[np.ndarray, np.ndarray]:
        """Return its value, and its derivative by each factor."""
        return differentiate(self.circuit, self._inputs(table, t), self._positions, scenarios)


def _add(parts: np.ndarray, rows: Sequence[int], terms: np.ndarray) -> None:
    """Row by row, since indexing by a list would copy a large table twice."""
    for row, term in zip(rows, terms, strict=True):
        parts[row] += term


class _Path:
    """A top event's chance as all initiators are scaled together by t."""

    def __init__(self, model: Model, top: str, summation: Summation) -> None:
        self.model = model
        self.summation = summation
        self.names = [*initiators(model), BY_DESIGN]
        self.tolerance = _SAMPLED_TOLERANCE if summation.sampled else _TOLERANCE
        circuit, scenario_circuit = compiled(model, in_part=True).circuits_of(top, _scale_initiators)
        self._top = _Scaled(circuit, model, self.names)
        self._mass = _Scaled(scenario_circuit, model, self.names)
        of_sample = scenario_circuit.cost(len(summation.scenarios)) if summation.sampled else 0
        self.tiers = _tiers(model, circuit, summation.scenarios, of_sample)

    @property
    def steps_a_point(self) -> int:
        """The cost of one draw at one value of t."""
        return self._top.circuit.cost(len(self.summation.scenarios.usual))

    def chance(self, table: np.ndarray, t: float, tier: _Tier) -> np.ndarray:
        """Return a tier's part of the chance."""
        if t == 0 and tier.active:
            return np.zeros(table.shape[1])
        return self._top.value(table, t, tier.scenarios) / self._mass.value(table, t, self.summation.scenarios)

    def decay(self, table: np.ndarray, tier: _Tier) -> float:
        """Return the rate in a fit of t^m exp(-rate t) to the size of the derivatives, or 0 if there is none."""
        sizes = [np.abs(self._top.at(table, t, tier.scenarios)[1]).sum() for t in (0.25, 0.5, 1.0)]
        if min(sizes) <= 0:
            return 0.0
        return float(np.clip(np.log(sizes) @ (-4, 8, -4), 0, _MOST_DECAY))

    def parts(self, table: np.ndarray, tiers: Iterable[_Tier]) -> np.ndarray:
        """Return each initiator's part in some tiers, and last what remains at t = 0."""
        parts = np.zeros((len(self.names), table.shape[1]))
        for tier in tiers:
            parts[-1] += self.chance(table, 0, tier)
            if tier.order and self.summation.sampled:
                self._add_sampled(parts, table, tier)
            elif tier.order:
                _add(parts, self._top.rows, self._top.integrals(table, tier.rule, tier.scenarios)[1])
        return parts

    def _add_sampled(self, parts: np.ndarray, table: np.ndarray, tier: _Tier) -> None:
        """A sample's own chance changes with t, and is divided out."""
        for t, weight in zip(*tier.rule, strict=True):
            value, gradient = self._top.at(table, t, tier.scenarios)
            mass, mass_gradient = self._mass.at(table, t, self.summation.scenarios)
            _add(parts, self._top.rows, gradient * (weight / mass))
            _add(parts, self._mass.rows, mass_gradient * (-weight * value / mass / mass))


def _with_sufficient_rules(path: _Path, table: np.ndarray) -> list[_Tier]:
    """Return the tiers, each with a rule that a few pilot draws find sufficient."""
    pilot = pilot_draws(path.model, table)
    if path.summation.sampled or len(path.tiers) > 1:
        pilot = np.ascontiguousarray(pilot[:, ::4])
    shares = [path.chance(pilot, 1, tier) for tier in path.tiers]
    size = np.sum(shares, axis=0)
    tiers = []
    for tier, share in zip(path.tiers, shares, strict=True):
        chosen, size = _with_sufficient_rule(path, pilot, tier, share, size)
        tiers.append(chosen)
    return tiers


def _with_sufficient_rule(
    path: _Path, pilot: np.ndarray, tier: _Tier, share: np.ndarray, size: np.ndarray
) -> tuple[_Tier, np.ndarray]:
    """Take the first rule that the next finer does not improve on, and whose parts add up to the `share`.

    Errors count against the `size` of the total, or of any tier's parts so far, which is returned too.
    """
    candidates = [tier._replace(order=0 if tier.active else _FEWEST_POINTS)]
    if (decay := path.decay(pilot, tier)) >= _LEAST_DECAY:
        candidates.insert(0, candidates[0]._replace(decay=decay))
    queue = deque((candidate, path.parts(pilot, [candidate])) for candidate in candidates)
    while True:
        candidate, coarse = queue.popleft()
        fine = path.parts(pilot, [candidate.finer()])
        change = np.abs(fine - coarse).sum(axis=0)
        if candidate.order < _FEWEST_POINTS or candidate.decay:  # Such rules can agree by all missing one end.
            change = np.maximum(change, np.abs(coarse.sum(axis=0) - share))
        larger = np.maximum(np.abs(fine).sum(axis=0), size)
        # The last order is left for the draws that turn out to need it.
        if (change <= path.tolerance * larger).all() or (candidate.order >= _ORDERS[-2] and not candidate.decay):
            return candidate, larger
        queue.append((candidate.finer(), fine))


def _refined_parts(
    path: _Path, table: np.ndarray, total: np.ndarray, tiers: Sequence[_Tier]
) -> tuple[np.ndarray, float]:
    """Return the parts and their largest residual, which shows the few draws that need more points than the pilot."""
    parts = path.parts(table, tiers)
    residuals = _residuals(parts, total)
    while min(tier.order for tier in tiers) < _ORDERS[-1]:
        off = np.flatnonzero(residuals > 10 * path.tolerance)
        if not len(off):
            break
        tiers = [tier.finer() for tier in tiers]
        parts[:, off] = refined = path.parts(table.take(off, axis=1), tiers)
        residuals[off] = _residuals(refined, total[off])
    return parts, float(residuals.max())


def _residuals(parts: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return how far each draw's parts are from adding up to its total, relative to their size."""
    size = np.maximum(sum(map(np.abs, parts), total), 1e-300)
    return np.abs(parts.sum(axis=0) - total) / size
