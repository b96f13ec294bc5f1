"""The posterior density of some parameters on an unbounded scale, which the sampler and the search for modes use."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, assert_never

import numpy as np

from chainrisk_bayes.engine.interrupts import stop_if_interrupted
from chainrisk_bayes.engine.jit import in_place, inlined, subroutine
from chainrisk_bayes.inference.log_likelihood import LogLikelihood, Scratch, evaluate
from chainrisk_bayes.inference.priors import NO_COUNTS, Totals, fixed_share_groups, share_groups
from chainrisk_bayes.model.chances import (
    Beta,
    Dirichlet,
    Fixed,
    HalfNormal,
    LogNormal,
    Normal,
    Parameter,
    Pooled,
    Scaled,
    SquaredNormal,
)
from chainrisk_bayes.model.scaling import cannot_be_fitted

# The kinds of coordinate. With p = logistic(x), the parameter is:
CHANCE = 0  # p
LOG_NORMAL = 1  # p, whose logarithm is normal
POSITIVE = 2  # softplus(x), which is half-normal
REAL = 3  # x, with no prior
STICK = 4  # the share p of what the earlier shares of its group leave
CENTRED = 5  # p, whose logit is normal around that of its pool's centre
NON_CENTRED = 6  # the chance whose logit lies x spreads from that of its pool's centre
NORMAL = 7  # mu + sigma x, where x is standard normal
SQUARED = 8  # the square of softplus(x), which is half-normal
ANGLE = 9  # the square of sin(x), on which Jeffreys' prior is flat

NO_ROW = -1
_VALUES_PER_CALL = 2**24  # A fraction of a second, after which Ctrl-C is heard.


class Coordinate(NamedTuple):
    """One dimension, which sets the parameter in `row`. Its density holds p^a (1 - p)^b, the Jacobian included."""

    kind: int
    row: int
    a: float = 0.0
    b: float = 0.0
    mu: float = 0.0
    sigma: float = 1.0
    centre: int = NO_ROW  # The rows of a pool's parameters.
    spread: int = NO_ROW
    starts_stick: bool = False
    remainder: int = NO_ROW  # At a stick's last break: the row of the share that is left.


_COORDINATE = np.dtype(list(Coordinate.__annotations__.items()), align=True)
# What the gradient needs of each coordinate: p, 1 - p, a normal prior's standard score, and the stick before its break.
_INTERMEDIATE = np.dtype([("p", float), ("q", float), ("score", float), ("stick", float)])


class Target(NamedTuple):
    """A density as its kernels take it, with memory for one thread."""

    coordinates: np.ndarray
    intermediates: np.ndarray
    value: np.ndarray  # Of every parameter, held or free.
    complement: np.ndarray
    by_value: np.ndarray  # The derivative by each value.
    log_likelihood: LogLikelihood
    scratch: Scratch


class Density:
    """Frees the parameters in `names` and holds the others at `held`.

    A fixed number among `names` gets no prior, so that a mode shows where the ledger alone would put it. Pooled levels
    in `centred` are coordinates themselves; the others go by their distance from the centre, which suits little data.
    The chances in `angles` have Jeffreys' prior and no counts, and go by their arcsine.
    """

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        names: Collection[str],
        totals: Totals,
        held: np.ndarray,
        log_likelihood: LogLikelihood,
        centred: Collection[str] = (),
        angles: Collection[str] = (),
    ) -> None:
        self.held = np.array(held, np.float64)
        self.log_likelihood = log_likelihood
        is_angle = [name in angles for name in parameters]
        coordinates = _coordinates(parameters, names, totals, centred)
        self.coordinates = [Coordinate(ANGLE, at.row) if is_angle[at.row] else at for at in coordinates]
        self._records = np.array(self.coordinates, _COORDINATE)

    @property
    def firm(self) -> np.ndarray:
        """Which coordinates have a prior that says more than a uniform one."""
        return np.array([at.kind not in (CHANCE, STICK) or at.a + at.b > 2 for at in self.coordinates], bool)

    def target(self) -> Target:
        return Target(
            coordinates=self._records,
            intermediates=np.zeros(len(self._records), _INTERMEDIATE),
            value=self.held.copy(),
            complement=1 - self.held,
            by_value=np.zeros_like(self.held),
            log_likelihood=self.log_likelihood,
            scratch=self.log_likelihood.scratch(),
        )

    def function(self) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
        """Return the log density and its gradient as a function of a point, for use in one thread."""
        target = self.target()

        def at(point: np.ndarray) -> tuple[float, np.ndarray]:
            total = np.empty(1)
            gradient = np.empty(len(point))
            _at_points(np.array([point], np.float64), target, total, gradient)
            return float(total[0]), gradient

        return at

    def values(self, points: np.ndarray) -> np.ndarray:
        """Return the table of draws for some points, which are rows."""
        draws = np.empty((len(points), len(self.held)))
        value = self.held.copy()
        complement = 1 - self.held
        intermediates = np.zeros(len(self._records), _INTERMEDIATE)
        for point, draw in zip(np.ascontiguousarray(points), draws, strict=True):
            _constrain(point, self._records, intermediates, value, complement)
            draw[:] = value
        return np.ascontiguousarray(draws.T)

    def points(self, table: np.ndarray, edge: float = 1e-12) -> np.ndarray:
        """Return the points for a table of draws, with chances kept `edge` away from 0 and 1."""

        def logit(chance: np.ndarray) -> np.ndarray:
            inside = np.clip(chance, edge, 1 - edge)
            return np.log(inside) - np.log1p(-inside)

        points = np.empty((table.shape[1], len(self.coordinates)))
        stick = whole_stick = np.ones(table.shape[1])
        for i, at in enumerate(self.coordinates):
            value = table[at.row]
            if at.kind == REAL:
                points[:, i] = value
            elif at.kind == ANGLE:
                points[:, i] = np.arcsin(np.sqrt(value))
            elif at.kind == NORMAL:
                points[:, i] = (value - at.mu) / at.sigma
            elif at.kind in (POSITIVE, SQUARED):
                root = np.sqrt(value) if at.kind == SQUARED else value
                points[:, i] = root + np.log(-np.expm1(-np.maximum(root, edge)))
            elif at.kind == STICK:
                if at.starts_stick:
                    stick = whole_stick
                points[:, i] = logit(value / np.maximum(stick, edge))
                stick = stick - value
            elif at.kind == NON_CENTRED:
                points[:, i] = (logit(value) - logit(table[at.centre])) / np.maximum(table[at.spread], edge)
            else:
                points[:, i] = logit(value)
        return points


def _coordinates(
    parameters: Mapping[str, Parameter], names: Collection[str], totals: Totals, centred: Collection[str]
) -> list[Coordinate]:
    rows = {name: row for row, name in enumerate(parameters)}
    coordinates = [
        _coordinate(parameter, rows, totals, centred)
        for name, parameter in parameters.items()
        if name in names and parameter.role != "share"
    ]
    without_prior = [dict.fromkeys(group, 0.0) for group in fixed_share_groups(parameters).values()]
    for weights in [*share_groups(parameters).values(), *without_prior]:
        if not weights.keys().isdisjoint(names):
            coordinates += _stick_breaks(weights, rows, totals)
    return coordinates


def _coordinate(parameter: Parameter, rows: Mapping[str, int], totals: Totals, centred: Collection[str]) -> Coordinate:
    row = rows[parameter.name]
    events, trials = totals.get(parameter.name, NO_COUNTS)
    others = trials - events
    match parameter.prior:
        case Beta(a, b):
            return Coordinate(CHANCE, row, a + events, b + others)
        case LogNormal(mu, sigma):
            return Coordinate(LOG_NORMAL, row, events, 1 + others, mu, sigma)
        case HalfNormal(scale):
            return Coordinate(POSITIVE, row, a=1, sigma=scale)
        case SquaredNormal(mean):
            return Coordinate(SQUARED, row, a=1, sigma=math.sqrt(mean))
        case Fixed() if parameter.role == "variation":
            return Coordinate(POSITIVE, row, sigma=math.inf)
        case Normal(mean, sd):
            return Coordinate(NORMAL, row, mu=mean, sigma=sd)
        case Pooled(centre, spread):
            kind = CENTRED if parameter.name in centred else NON_CENTRED
            return Coordinate(kind, row, events, others, centre=rows[centre], spread=rows[spread])
        case Fixed() | Dirichlet():
            return Coordinate(CHANCE if parameter.role == "chance" else REAL, row)
        case Scaled():
            raise cannot_be_fitted(parameter.name)
        case _:
            assert_never(parameter.prior)


def _stick_breaks(weights: Mapping[str, float], rows: Mapping[str, int], totals: Totals) -> Iterator[Coordinate]:
    """Yield a coordinate for each share of a group but the last."""
    updated = [weight + totals.get(name, NO_COUNTS)[0] for name, weight in weights.items()]
    *broken_off, last_row = (rows[name] for name in weights)
    for i, row in enumerate(broken_off):
        remainder = last_row if row == broken_off[-1] else NO_ROW
        yield Coordinate(STICK, row, updated[i], sum(updated[i + 1 :]), starts_stick=i == 0, remainder=remainder)


@inlined
def _logistic(logit: float) -> tuple[float, float, float, float]:
    """Return p, 1 - p and the logarithms of both, each with all its digits."""
    odds = math.exp(-abs(logit))  # Of the less likely side.
    log_p = min(logit, 0.0) - math.log1p(odds)
    log_q = min(-logit, 0.0) - math.log1p(odds)
    if logit > 0:
        return 1 / (1 + odds), odds / (1 + odds), log_p, log_q
    return odds / (1 + odds), 1 / (1 + odds), log_p, log_q


@in_place
def _constrain(
    point: np.ndarray, coordinates: np.ndarray, intermediates: np.ndarray, value: np.ndarray, complement: np.ndarray
) -> float:
    """Set the parameters and the intermediates, and return the log density of the priors and the counts."""
    total = 0.0
    stick = 1.0
    for i in range(len(coordinates)):
        at = coordinates[i]
        kept = intermediates[i]
        logit = point[i]
        if at.centre != NO_ROW:
            centre = math.log(value[at.centre] / complement[at.centre])
            spread = value[at.spread]
            if at.kind == CENTRED:
                kept.score = (point[i] - centre) / spread
                total -= kept.score * kept.score / 2 + math.log(spread)
            else:
                kept.score = point[i]
                total -= kept.score * kept.score / 2
            logit = centre + spread * kept.score
        kept.p, kept.q, log_p, log_q = _logistic(logit)
        total += at.a * log_p + at.b * log_q
        value[at.row] = kept.p
        complement[at.row] = kept.q
        if at.kind == LOG_NORMAL:
            kept.score = (log_p - at.mu) / at.sigma
            total -= kept.score * kept.score / 2
        elif at.kind in (POSITIVE, SQUARED):
            value[at.row] = -log_q if at.kind == POSITIVE else log_q * log_q
            total -= (log_q / at.sigma) ** 2 / 2
        elif at.kind == REAL:
            value[at.row] = point[i]
        elif at.kind == ANGLE:
            value[at.row] = math.sin(point[i]) ** 2
            complement[at.row] = math.cos(point[i]) ** 2
        elif at.kind == NORMAL:
            value[at.row] = at.mu + at.sigma * point[i]
            total -= point[i] * point[i] / 2
        elif at.kind == STICK:
            kept.stick = 1.0 if at.starts_stick else stick
            value[at.row] = kept.stick * kept.p
            stick = kept.stick * kept.q
            if at.remainder != NO_ROW:
                value[at.remainder] = stick
    return total


@subroutine
def log_density(point: np.ndarray, target: Target, gradient: np.ndarray) -> float:
    """Return the log density, and fill `gradient` unless it is empty. Where either is not finite, the density is 0."""
    coordinates, intermediates, value, complement, by_value, log_likelihood, scratch = target
    total = _constrain(point, coordinates, intermediates, value, complement)
    total += evaluate(log_likelihood, value, complement, by_value if len(gradient) else gradient, scratch)
    by_stick = 0.0
    # Backwards, since a share rests on the earlier ones of its group, and a pooled level on its centre and spread.
    for i in range(len(gradient) - 1, -1, -1):
        at = coordinates[i]
        kept = intermediates[i]
        slope = at.a * kept.q - at.b * kept.p
        if at.kind == REAL:
            slope = by_value[at.row]
        elif at.kind == ANGLE:
            slope = by_value[at.row] * math.sin(2 * point[i])
        elif at.kind == NORMAL:
            slope = by_value[at.row] * at.sigma - point[i]
        elif at.kind == POSITIVE:
            slope += (by_value[at.row] - value[at.row] / at.sigma**2) * kept.p
        elif at.kind == SQUARED:
            slope += (2 * by_value[at.row] - 1 / at.sigma**2) * math.sqrt(value[at.row]) * kept.p
        elif at.kind == STICK:
            if at.remainder != NO_ROW:
                by_stick = by_value[at.remainder]
            slope += (by_value[at.row] - by_stick) * kept.stick * kept.p * kept.q
            by_stick = by_value[at.row] * kept.p + by_stick * kept.q
        else:
            slope += by_value[at.row] * kept.p * kept.q

        if at.kind == LOG_NORMAL:
            slope -= kept.score / at.sigma * kept.q
        elif at.kind == NON_CENTRED:
            by_value[at.centre] += slope / (value[at.centre] * complement[at.centre])
            by_value[at.spread] += slope * kept.score
            slope = slope * value[at.spread] - kept.score
        elif at.kind == CENTRED:
            by_value[at.centre] += kept.score / value[at.spread] / (value[at.centre] * complement[at.centre])
            by_value[at.spread] += (kept.score * kept.score - 1) / value[at.spread]
            slope -= kept.score / value[at.spread]
        gradient[i] = slope
        if not math.isfinite(slope):
            total = -math.inf
    return total if math.isfinite(total) else -math.inf


def log_densities(points: np.ndarray, target: Target) -> np.ndarray:
    """Return the log density at each point (rows), which takes less than half the time without its gradient."""
    points = np.ascontiguousarray(points)
    totals = np.empty(len(points))
    at_once = max(1, _VALUES_PER_CALL // target.log_likelihood.length)
    for start in range(0, len(points), at_once):
        stop_if_interrupted()
        some = slice(start, start + at_once)
        _at_points(points[some], target, totals[some], np.empty(0))
    return totals


@in_place
def _at_points(points: np.ndarray, target: Target, totals: np.ndarray, gradient: np.ndarray) -> None:
    """Fill `totals`, and `gradient` for the last point unless it is empty."""
    for i in range(len(points)):
        totals[i] = log_density(points[i], target, gradient)
