"""Parameters, their priors, and the forms that turn them into the chance of one draw."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Never, assert_never, cast

import numpy as np

from chainrisk_bayes.model.covariates import MIX, STEP

SOURCES = ("measured", "injected", "benchmark", "assumed")
SHOCK_LEVELS = ("inactive", "active")
TASK = "[task difficulty]"  # The latent by which tasks differ. No user's name has brackets.
WORK = "[work]"  # The latent by which a panel's members err together. Each execution draws it anew.
Z95 = 1.6448536269514722  # The standard normal's 95% point.


@dataclass(frozen=True)
class Fixed:
    value: float

    @property
    def mean(self) -> float:
        return self.value

    def in_words(self) -> str:
        return "fixed"


@dataclass(frozen=True)
class Beta:
    a: float
    b: float

    @property
    def mean(self) -> float:
        return self.a / (self.a + self.b)

    def in_words(self) -> str:
        return f"Beta({self.a:.3g}, {self.b:.3g})"


@dataclass(frozen=True)
class LogNormal:
    """A chance whose logarithm is normal, truncated at a chance of 1."""

    mu: float
    sigma: float

    @property
    def mean(self) -> float:
        from scipy.special import log_ndtr  # SciPy is slow to import.

        bound = -self.mu / self.sigma
        return math.exp(self.mu + self.sigma**2 / 2 + log_ndtr(bound - self.sigma) - log_ndtr(bound))

    @property
    def median(self) -> float:
        """The median before truncation."""
        return math.exp(self.mu)

    @property
    def error_factor(self) -> float:
        return math.exp(self.sigma * Z95)

    def in_words(self) -> str:
        return f"lognormal, median {self.median:.3g}, error factor {self.error_factor:.3g}"


@dataclass(frozen=True)
class HalfNormal:
    scale: float

    @property
    def mean(self) -> float:
        return self.scale * math.sqrt(2 / math.pi)

    def in_words(self) -> str:
        return f"half-normal({self.scale:.3g})"


@dataclass(frozen=True)
class SquaredNormal:
    """The square of a normal around 0, which is Gamma(1/2, scale 2 * mean)."""

    mean: float

    def in_words(self) -> str:
        return f"Gamma(0.5, scale {2 * self.mean:.3g})"


@dataclass(frozen=True)
class Normal:
    mean: float
    sd: float

    def in_words(self) -> str:
        return f"normal({self.mean:.3g}, {self.sd:.3g})"


@dataclass(frozen=True)
class Dirichlet:
    """One share of the uncertain shares named `group`, such as ``triage.routes``.

    The groups of one `table` have the same options and borrow strength: their weights are uncertain, and common to all.
    """

    group: str
    weight: float
    table: str = ""

    def in_words(self) -> str:
        if self.table:
            return f"Dirichlet, pooled over {self.table}"
        return f"Dirichlet, weight {self.weight:.3g}"


@dataclass(frozen=True)
class Pooled:
    """One level's chance: its logit is normal around that of the parameter `centre`, with deviation `spread`."""

    centre: str
    spread: str

    def in_words(self) -> str:
        return f"pooled around {self.centre}"


@dataclass(frozen=True)
class Scaled:
    """The parameter `before` times a factor, up to 1. If `failing`, it is one minus the chance that is multiplied."""

    before: str
    factor: float
    failing: bool

    def of(self, chance: float | np.ndarray) -> np.ndarray:
        product = np.minimum(self.factor * (1 - chance if self.failing else chance), 1.0)
        return 1 - product if self.failing else product

    def in_words(self) -> str:
        return f"{'failing ' if self.failing else ''}{self.factor:g}x {self.before}"


# The last three rest on other parameters, so they have no `mean` of their own.
type Prior = Fixed | Beta | LogNormal | HalfNormal | SquaredNormal | Normal | Dirichlet | Pooled | Scaled


@dataclass(frozen=True)
class Parameter:
    """One named number of a model.

    Its `role` is chance, share, loading, slope, spread (between pooled levels) or variation (between tasks, or
    between the pieces of work that a panel sees).
    """

    name: str
    prior: Prior
    source: str = "assumed"
    note: str = ""
    role: str = "chance"
    before: str = ""  # The parameter that it is a multiple of, be that fixed or not.

    @property
    def uncertain(self) -> bool:
        return not isinstance(self.prior, Fixed)

    @property
    def steepens(self) -> bool:
        """Whether a larger value makes a chance change faster with a latent, and so needs a finer grid."""
        return self.role in ("loading", "variation")

    @property
    def shifts(self) -> bool:
        """Whether it shifts a chance on the logit scale, and so may be any number."""
        return self.role in ("loading", "slope")


@dataclass(frozen=True)
class Default:
    """A chance of 0 or 1 that was left out of the model. It is no parameter."""

    value: float


NEVER = Default(0.0)
ALWAYS = Default(1.0)

type Loadings = tuple[tuple[str, Parameter], ...]  # By latent.


@dataclass(frozen=True)
class By[T]:
    """One value for each level of a condition, or for a shock's `SHOCK_LEVELS`, in the order of those levels."""

    context: str
    values: tuple[tuple[str, T], ...]

    def at(self, level: str) -> T:
        return dict(self.values)[level]


@dataclass(frozen=True)
class ByAttempt[T]:
    """One value for each attempt of the innermost loop. The last one repeats."""

    values: tuple[T, ...]

    def at(self, attempt: int) -> T:
        """Return the value at an attempt, counted from 1."""
        return self.values[min(attempt, len(self.values)) - 1]


@dataclass(frozen=True)
class Logit:
    """logit p = logit base + the sum of loading * latent."""

    base: "Chance"
    loadings: Loadings


@dataclass(frozen=True)
class Slope:
    """The term parameter * x of one covariate. `at` is its x where a node fixes it."""

    covariate: str
    parameter: Parameter
    at: float | None = None


type Slopes = tuple[Slope, ...]


@dataclass(frozen=True)
class Sloped:
    """logit p = logit base + the sum of slope * x."""

    base: "Chance"
    slopes: Slopes


@dataclass(frozen=True)
class Varied:
    """The Φ(latent) quantile of a Beta whose mean is `base`. It stands outermost, and never around loadings."""

    base: "Chance"
    spread: Parameter
    latent: str = TASK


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


type Chance = Default | Parameter | By[Chance] | ByAttempt[Chance] | Logit | Sloped | Varied
type Shares = Split | By[Shares] | ByAttempt[Shares]
type Latency = Duration | By[Latency] | ByAttempt[Latency]
type Form = Chance | Shares | Latency


class UnhandledForm(NotImplementedError):
    """A part of the package was not taught a form. This is a fault of the package, never of its input."""

    def __init__(self, part: str, form: type) -> None:
        super().__init__(f"The form {form.__name__} is not handled in {part}.")


class Fold[T]:
    """Turns a form into a `T`, from its leaves upwards. A back end overrides a method for each form that it handles.

    Any other form raises `UnhandledForm`, so that a new one is never passed over.
    """

    part: ClassVar[str]  # The back end's name in that error.

    def fold(self, form: Form, loadings: Loadings = (), slopes: Slopes = (), around: Varied | None = None) -> T:
        """Return what the methods make of a form. `loadings`, `slopes` and `around` are of the forms around it."""
        match form:
            case Parameter() if around:
                return self.varied(form, slopes, around)
            case Default() | Parameter() if slopes:
                return self.sloped(form, loadings, slopes)
            case Default() | Parameter() if loadings:
                return self.logit(form, loadings)
            case Default():
                return self.default(form)
            case Parameter():
                return self.parameter(form)
            case Split():
                return self.split(form)
            case Duration():
                return self.duration(form)
            case Logit():
                return self.fold(form.base, loadings + form.loadings, slopes)
            case Sloped():
                return self.fold(form.base, loadings, slopes + form.slopes, around)
            case Varied():
                return self.fold(form.base, around=form)
            case By():
                values = {level: self.fold(value, loadings, slopes, around) for level, value in form.values}
                return self.by(form.context, values)
            case ByAttempt():
                return self.by_attempt([self.fold(value, loadings, slopes, around) for value in form.values])
            case _:
                self._unknown(form)

    def default(self, form: Default) -> T:
        raise UnhandledForm(self.part, Default)

    def parameter(self, form: Parameter) -> T:
        raise UnhandledForm(self.part, Parameter)

    def split(self, form: Split) -> T:
        raise UnhandledForm(self.part, Split)

    def duration(self, form: Duration) -> T:
        raise UnhandledForm(self.part, Duration)

    def logit(self, base: Default | Parameter, loadings: Loadings) -> T:
        """A leaf, with the loadings of all the forms around it, outermost first."""
        raise UnhandledForm(self.part, Logit)

    def sloped(self, base: Default | Parameter, loadings: Loadings, slopes: Slopes) -> T:
        """A leaf with slopes, and with any loadings, of all the forms around it."""
        raise UnhandledForm(self.part, Sloped)

    def varied(self, base: Parameter, slopes: Slopes, around: Varied) -> T:
        """A leaf that any slopes shift first, and that then differs with the latent of `around`."""
        raise UnhandledForm(self.part, Varied)

    def by(self, context: str, values: Mapping[str, T]) -> T:
        """`values` is by level, in the order of the levels."""
        raise UnhandledForm(self.part, By)

    def by_attempt(self, values: list[T]) -> T:
        """A form that was `narrowed` to one attempt never comes here."""
        raise UnhandledForm(self.part, ByAttempt)

    def _unknown(self, form: Never) -> Never:
        raise UnhandledForm(self.part, type(form))


def narrowed[F: Form | None](form: F, levels: Mapping[str, str], attempt: int | None = None) -> F:
    """Return a form with the given levels, and the attempt if given, chosen throughout."""
    return form if form is None else cast(F, _narrowed(form, levels, attempt))


def _narrowed(form: Form, levels: Mapping[str, str], attempt: int | None) -> object:
    match form:
        case Default() | Parameter() | Split() | Duration():
            return form
        case Logit():
            return Logit(narrowed(form.base, levels, attempt), form.loadings)
        case Sloped():
            return Sloped(narrowed(form.base, levels, attempt), form.slopes)
        case Varied():
            return replace(form, base=narrowed(form.base, levels, attempt))
        case By() if form.context in levels:
            return narrowed(form.at(levels[form.context]), levels, attempt)
        case By():
            return By(form.context, tuple((level, narrowed(value, levels, attempt)) for level, value in form.values))
        case ByAttempt() if attempt is not None:
            return narrowed(form.at(attempt), levels, attempt)
        case ByAttempt():
            return ByAttempt(tuple(narrowed(value, levels) for value in form.values))
        case _:
            assert_never(form)


def held_at(chance: Chance, xs: Mapping[str, float]) -> Chance:
    """Return a chance with some covariates fixed at these x."""
    match chance:
        case Default() | Parameter():
            return chance
        case Logit() | Varied():
            return replace(chance, base=held_at(chance.base, xs))
        case Sloped():
            slopes = tuple(replace(slope, at=xs.get(slope.covariate, slope.at)) for slope in chance.slopes)
            return Sloped(held_at(chance.base, xs), slopes)
        case By():
            return By(chance.context, tuple((level, held_at(value, xs)) for level, value in chance.values))
        case ByAttempt():
            return ByAttempt(tuple(held_at(value, xs) for value in chance.values))
        case _:
            assert_never(chance)


def parts(form: Form | None) -> Iterator[Form]:
    """Yield a form and everything nested in it, each before what it holds."""
    if form is None:
        return
    yield form
    match form:
        case Default() | Parameter() | Duration():
            pass
        case Split():
            yield from (share for _, share in form.shares)
        case Logit():
            yield from parts(form.base)
            yield from (loading for _, loading in form.loadings)
        case Sloped():
            yield from parts(form.base)
            yield from (slope.parameter for slope in form.slopes)
        case Varied():
            yield from parts(form.base)
            yield form.spread
        case By():
            for _, value in form.values:
                yield from parts(value)
        case ByAttempt():
            for value in form.values:
                yield from parts(value)
        case _:
            assert_never(form)


def contexts_of(form: Form | None) -> list[str]:
    """Return the conditions and shocks that a form is `by`."""
    return list(dict.fromkeys(part.context for part in parts(form) if isinstance(part, By)))


def latents_of(form: Form | None) -> list[str]:
    if isinstance(form, Varied):
        return [form.latent]
    logits = [part for part in parts(form) if isinstance(part, Logit)]
    return list(dict.fromkeys(latent for logit in logits for latent, _ in logit.loadings))


def latent_in_words(name: str) -> str:
    return {TASK: "the task's difficulty", MIX: "the workload"}.get(name, name)


def base_of(chance: Chance) -> Chance:
    """Return a chance without the loadings and slopes around it."""
    return base_of(chance.base) if isinstance(chance, Logit | Sloped) else chance


def slopes_of(form: Form | None) -> list[Slope]:
    return [slope for part in parts(form) if isinstance(part, Sloped) for slope in part.slopes]


def is_sloped_on_step(forms: Iterable[Form]) -> bool:
    return any(slope.covariate == STEP.name for form in forms for slope in slopes_of(form))


def covariates_of(form: Form | None) -> list[str]:
    """Return the covariates that a form has a slope on, but for those that its node fixes."""
    return list(dict.fromkeys(slope.covariate for slope in slopes_of(form) if slope.at is None))


def options_of(form: Form | None) -> list[str]:
    """Return the routes or levels to which some shares give a share."""
    splits = [part for part in parts(form) if isinstance(part, Split)]
    return list(dict.fromkeys(option for split in splits for option, _ in split.shares))


def parameters_of(form: Form | None) -> list[Parameter]:
    return list(dict.fromkeys(part for part in parts(form) if isinstance(part, Parameter)))
