"""The posterior density of some parameters on an unbounded scale, which the sampler and the search for modes use."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.inference.log_likelihood import LogLikelihood, Scratch, evaluate
from chainrisk_bayes.inference.priors import Totals, share_groups
from chainrisk_bayes.model.chances import Beta, Dirichlet, Fixed, HalfNormal, LogNormal, Parameter, Pooled

CHANCE, LOG_NORMAL, POSITIVE, REAL, STICK, POOLED, CENTRED = range(7)


class Coordinate(NamedTuple):
    """One dimension, which sets the table's `row`. Where it is the logit of p, its density holds p^a (1 - p)^b.

    Shares break a stick: `first` is 1 at a group's first break, and `second` the row of what its last break leaves.
    For a pooled level they are the rows of its centre and its spread.
    """

    kind: int
    row: int
    a: float = 0.0
    b: float = 0.0
    mu: float = 0.0
    sigma: float = 1.0
    first: int = -1
    second: int = -1


class Density:
    """Frees the parameters in `names` and holds the others at `held`.

    A fixed number among `names` gets no prior, so that a mode shows where the ledger alone would put it. Pooled levels
    in `centred` are coordinates themselves; the others go by their distance from the centre, which suits little data.
    """

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        names: Collection[str],
        totals: Totals,
        held: np.ndarray,
        program: LogLikelihood,
        centred: Collection[str] = (),
    ) -> None:
        self.held, self.program = np.array(held, np.float64), program
        self.coordinates = _coordinates(parameters, names, totals, centred)
        self.spec = np.array(self.coordinates, np.float64).reshape(-1, len(Coordinate._fields))

    def arguments(self) -> tuple[np.ndarray, np.ndarray, LogLikelihood, Scratch]:
        """Return what `log_density` takes after the point, with memory of its own for one thread."""
        state = np.stack([self.held, 1 - self.held, np.zeros_like(self.held)])
        return self.spec, state, self.program, self.program.scratch()

    def function(self) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
        arguments = self.arguments()
        return lambda x: log_density(x, *arguments)

    def values(self, points: np.ndarray) -> np.ndarray:
        """Return the table of draws for some points, which are rows."""
        table = np.empty((len(points), len(self.held)))
        chance, complement, local = self.held.copy(), 1 - self.held, np.empty((len(self.spec), 3))
        for point, values in zip(np.ascontiguousarray(points), table, strict=True):
            _constrain(point, self.spec, chance, complement, local)
            values[:] = chance
        return np.ascontiguousarray(table.T)

    def points(self, table: np.ndarray, edge: float = 1e-12) -> np.ndarray:
        """Return the points for a table of draws, with chances kept `edge` away from 0 and 1."""

        def logit(chance: np.ndarray) -> np.ndarray:
            inside = np.clip(chance, edge, 1 - edge)
            return np.log(inside) - np.log1p(-inside)

        points, rest = np.empty((table.shape[1], len(self.spec))), np.ones(table.shape[1])
        for i, at in enumerate(self.coordinates):
            value = table[at.row]
            if at.kind == REAL:
                points[:, i] = value
            elif at.kind == POSITIVE:
                points[:, i] = value + np.log(-np.expm1(-np.maximum(value, edge)))
            elif at.kind == STICK:
                rest = np.ones_like(rest) if at.first == 1 else rest
                points[:, i] = logit(value / np.maximum(rest, edge))
                rest = rest - value
            elif at.kind == POOLED:
                points[:, i] = (logit(value) - logit(table[at.first])) / np.maximum(table[at.second], edge)
            else:
                points[:, i] = logit(value)
        return points


def fixed_share_groups(parameters: Mapping[str, Parameter]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, parameter in parameters.items():
        if parameter.role == "share" and not parameter.uncertain:
            groups.setdefault(name.rpartition("[")[0], []).append(name)
    return groups


def _coordinates(
    parameters: Mapping[str, Parameter], names: Collection[str], totals: Totals, centred: Collection[str]
) -> list[Coordinate]:
    row = {name: i for i, name in enumerate(parameters)}
    found = []
    for name, parameter in parameters.items():
        if name not in names or parameter.role == "share":
            continue
        events, trials = totals.get(name, (0, 0))
        match parameter.prior:
            case Beta(a, b):
                found.append(Coordinate(CHANCE, row[name], a + events, b + (trials - events)))
            case LogNormal(mu, sigma):
                found.append(Coordinate(LOG_NORMAL, row[name], events, 1 + trials - events, mu, sigma))
            case HalfNormal(scale):
                found.append(Coordinate(POSITIVE, row[name], a=1, sigma=scale))
            case Pooled(centre, spread):
                kind = CENTRED if name in centred else POOLED
                found.append(
                    Coordinate(kind, row[name], events, trials - events, first=row[centre], second=row[spread])
                )
            case Fixed() | Dirichlet():
                found.append(Coordinate(CHANCE if parameter.role == "chance" else REAL, row[name]))
    no_prior = (dict.fromkeys(group, 0.0) for group in fixed_share_groups(parameters).values())
    for group in (*share_groups(parameters).values(), *no_prior):
        if not group.keys().isdisjoint(names):
            weights = [weight + totals.get(name, (0, 0))[0] for name, weight in group.items()]
            rows = [row[name] for name in group]
            for i in range(len(rows) - 1):
                last = rows[-1] if i == len(rows) - 2 else -1
                found.append(Coordinate(STICK, rows[i], weights[i], sum(weights[i + 1 :]), first=i == 0, second=last))
    return found


@kernel
def _constrain(x: np.ndarray, spec: np.ndarray, chance: np.ndarray, complement: np.ndarray, local: np.ndarray) -> float:
    """Set the parameters, and return the log-density of their priors and counts. `local` is for the gradient."""
    total, rest = 0.0, 1.0
    for i in range(len(spec)):
        kind, row, first, second = int(spec[i, 0]), int(spec[i, 1]), int(spec[i, 6]), int(spec[i, 7])
        a, b, mu, sigma = spec[i, 2], spec[i, 3], spec[i, 4], spec[i, 5]
        logit, extra = x[i], 0.0
        if kind >= POOLED:
            centre, spread = math.log(chance[first] / complement[first]), chance[second]
            extra = x[i] if kind == POOLED else (x[i] - centre) / spread
            logit = centre + spread * extra
            total -= extra * extra / 2 + (0.0 if kind == POOLED else math.log(spread))
        small = math.exp(-abs(logit))
        log_p, log_q = min(logit, 0.0) - math.log1p(small), min(-logit, 0.0) - math.log1p(small)
        p, q = (1.0 if logit > 0 else small) / (1 + small), (small if logit > 0 else 1.0) / (1 + small)
        total += a * log_p + b * log_q
        chance[row], complement[row] = p, q
        if kind == LOG_NORMAL:
            extra = (log_p - mu) / sigma
            total -= extra * extra / 2
        elif kind == POSITIVE:
            chance[row] = -log_q
            total -= (log_q / sigma) ** 2 / 2
        elif kind == REAL:
            chance[row] = x[i]
        elif kind == STICK:
            extra = 1.0 if first == 1 else rest
            chance[row], rest = extra * p, extra * q
            if second >= 0:
                chance[second] = rest
        local[i, 0], local[i, 1], local[i, 2] = p, q, extra
    return total


@kernel
def log_density(
    x: np.ndarray, spec: np.ndarray, state: np.ndarray, arrays: LogLikelihood, scratch: Scratch
) -> tuple[float, np.ndarray]:
    chance, complement, by_value = state[0], state[1], state[2]
    local, gradient = np.empty((len(spec), 3)), np.empty(len(spec))
    total = _constrain(x, spec, chance, complement, local)
    total += evaluate(arrays, chance, complement, by_value, scratch)
    by_rest = 0.0
    for i in range(len(spec) - 1, -1, -1):
        kind, row, first, second = int(spec[i, 0]), int(spec[i, 1]), int(spec[i, 6]), int(spec[i, 7])
        p, q, extra, sigma = local[i, 0], local[i, 1], local[i, 2], spec[i, 5]
        slope = spec[i, 2] * q - spec[i, 3] * p
        if kind == REAL:
            slope = by_value[row]
        elif kind == POSITIVE:
            slope += (by_value[row] - chance[row] / sigma**2) * p
        elif kind == STICK:
            by_rest = by_value[second] if second >= 0 else by_rest
            slope += (by_value[row] - by_rest) * extra * p * q
            by_rest = by_value[row] * p + by_rest * q
        else:
            slope += by_value[row] * p * q
        if kind == LOG_NORMAL:
            slope -= extra / sigma * q
        elif kind == POOLED:
            by_value[first] += slope / (chance[first] * complement[first])
            by_value[second] += slope * extra
            slope = slope * chance[second] - extra
        elif kind == CENTRED:
            by_value[first] += extra / chance[second] / (chance[first] * complement[first])
            by_value[second] += (extra * extra - 1) / chance[second]
            slope -= extra / chance[second]
        gradient[i] = slope
        if not math.isfinite(slope):
            total = -math.inf
    return (total if math.isfinite(total) else -math.inf), gradient
