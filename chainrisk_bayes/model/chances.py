"""Parameters, their priors, and the forms that turn them into the chance of one draw."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

SOURCES = ("measured", "injected", "benchmark", "assumed")
SHOCK_LEVELS = ("inactive", "active")


@dataclass(frozen=True)
class Fixed:
    value: float


@dataclass(frozen=True)
class Beta:
    a: float
    b: float


@dataclass(frozen=True)
class LogNormal:
    """A chance whose logarithm is normal, truncated at a chance of 1."""

    mu: float
    sigma: float


@dataclass(frozen=True)
class HalfNormal:
    scale: float


@dataclass(frozen=True)
class Dirichlet:
    """One share of the uncertain shares named `group`, such as ``triage.routes``."""

    group: str
    weight: float


@dataclass(frozen=True)
class Pooled:
    """One level's chance: its logit is normal around that of the parameter `centre`, with deviation `spread`."""

    centre: str
    spread: str


type Prior = Fixed | Beta | LogNormal | HalfNormal | Dirichlet | Pooled


@dataclass(frozen=True)
class Parameter:
    """One named number of a model. Its `role` is chance, share, loading or spread."""

    name: str
    prior: Prior
    source: str = "assumed"
    note: str = ""
    role: str = "chance"

    @property
    def uncertain(self) -> bool:
        return not isinstance(self.prior, Fixed)


@dataclass(frozen=True)
class Default:
    """A chance of 0 or 1 that was left out of the model. It is no parameter."""

    value: float


NEVER, ALWAYS = Default(0.0), Default(1.0)


@dataclass(frozen=True)
class By[T]:
    """One value for each level of a condition, or for a shock's `SHOCK_LEVELS`, in the order of those levels."""

    context: str
    values: tuple[tuple[str, T], ...]


@dataclass(frozen=True)
class ByAttempt[T]:
    """One value for each attempt of the innermost loop. The last one repeats."""

    values: tuple[T, ...]


@dataclass(frozen=True)
class Logit:
    """logit p = logit base + the sum of loading * latent."""

    base: "Chance"
    loadings: tuple[tuple[str, Parameter], ...]


@dataclass(frozen=True)
class Split:
    """Shares that add up to 1. An option that is left out has share 0."""

    shares: tuple[tuple[str, Parameter], ...]


@dataclass(frozen=True)
class Duration:
    """A latency in seconds: lognormal, or fixed if `p99` equals `median`.

    A ledger's durations move a lognormal one, whose two figures are then a prior worth `weight` of them (or one).
    """

    name: str
    median: float
    p99: float
    weight: float | None = None
    source: str = "assumed"
    note: str = ""


type Chance = Default | Parameter | By[Chance] | ByAttempt[Chance] | Logit
type Shares = Split | By[Shares] | ByAttempt[Shares]
type Latency = Duration | By[Latency] | ByAttempt[Latency]


def narrowed(form: Any, levels: Mapping[str, str], attempt: int | None = None) -> Any:
    """Return a chance, shares or a latency with the given levels, and the attempt if given, chosen throughout."""
    match form:
        case By(context, values) if context in levels:
            return narrowed(dict(values)[levels[context]], levels, attempt)
        case By(context, values):
            return By(context, tuple((level, narrowed(value, levels, attempt)) for level, value in values))
        case ByAttempt(values) if attempt is not None:
            return narrowed(values[min(attempt, len(values)) - 1], levels, attempt)
        case ByAttempt(values):
            return ByAttempt(tuple(narrowed(value, levels) for value in values))
        case Logit(base, loadings):
            return Logit(narrowed(base, levels, attempt), loadings)
    return form


def parts(form: Any) -> Iterator[Any]:
    """Yield a chance, shares or a latency, and everything nested in it."""
    yield form
    match form:
        case By(_, named) | Split(named):
            for _, value in named:
                yield from parts(value)
        case ByAttempt(values):
            for value in values:
                yield from parts(value)
        case Logit(base, loadings):
            yield from parts(base)
            yield from (loading for _, loading in loadings)


def contexts_of(form: Any) -> list[str]:
    """Return the conditions and shocks that a form is `by`."""
    return list(dict.fromkeys(part.context for part in parts(form) if isinstance(part, By)))


def latents_of(form: Any) -> list[str]:
    return list(dict.fromkeys(name for part in parts(form) if isinstance(part, Logit) for name, _ in part.loadings))


def parameters_of(form: Any) -> list[Parameter]:
    return list(dict.fromkeys(part for part in parts(form) if isinstance(part, Parameter)))
