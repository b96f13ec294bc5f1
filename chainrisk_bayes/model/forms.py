"""Reads chances, shares and latencies, and names each parameter after the place where it is written."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.model import limits, priors
from chainrisk_bayes.model.chances import (
    NEVER,
    SHOCK_LEVELS,
    SOURCES,
    By,
    ByAttempt,
    Chance,
    Dirichlet,
    Duration,
    Fixed,
    Form,
    Latency,
    Logit,
    Parameter,
    Pooled,
    Prior,
    Shares,
    Slope,
    Sloped,
    Split,
    parameters_of,
    parts,
)
from chainrisk_bayes.model.checker import Checker, Place, as_name, shown
from chainrisk_bayes.model.covariates import STEP, Covariate
from chainrisk_bayes.model.distributions import Distribution
from chainrisk_bayes.model.grammar import (
    CHANCE_FORMS,
    LATENCY_FORMS,
    LOADING_FORMS,
    PRIOR_FORMS,
    SHARES_FORMS,
    SLOPE_FORMS,
    VARIATION_FORMS,
    Forms,
    all_keys,
    mark_of,
)
from chainrisk_bayes.model.priors import Keys, likely_role, read_bare_prior, read_loading_prior, read_prior
from chainrisk_bayes.model.scaling import BEFORE, scaled
from chainrisk_bayes.model.shares import levels_written, shares_mark
from chainrisk_bayes.model.values import NON_NEGATIVE, POSITIVE, Flag, Nested, Record, ValueType
from chainrisk_bayes.model.workloads import read_value

_SHARES_TOLERANCE = 1e-6
_ROUNDING = 1e-15


@dataclass(frozen=True)
class Site:
    """Where a value is written, the name that it gets, and the source and note that hold there.

    `within` names the whole chance that it is a part of, if any.
    """

    place: Place
    name: str
    source: str | None = None
    note: str = ""
    within: str = ""

    def inner(self, keys: Place, suffix: str) -> "Site":
        return replace(self, place=(*self.place, *keys), name=self.name + suffix, within=self.within or self.name)


class _Named(NamedTuple):
    """An entry under `parameters`, read in the role of its first use."""

    role: str
    form: Chance


class FormReader:
    """Reads forms, and gathers the parameters and the aliases that they define.

    `levels` holds the levels of each condition and shock, and `named` what is written under `parameters`.
    """

    def __init__(
        self,
        check: Checker,
        levels: Mapping[str, tuple[str, ...]],
        latents: Collection[str],
        covariates: Mapping[str, Covariate],
        named: Keys,
        has_tools: bool = False,
    ) -> None:
        self.check = check
        self.levels = levels
        self.latents = dict.fromkeys(latents)
        self.covariates = covariates
        self.named = named
        self._sloped_on = [*covariates, STEP.name] if has_tools else list(covariates)
        self.parameters: dict[str, Parameter] = {}
        self.aliases: dict[str, str] = {}
        self._aliases_in: dict[str, dict[str, str]] = {}  # By the whole chance that holds them.
        self._used: dict[str, _Named] = {}
        self._using: list[str] = []
        self._depth = 0
        self._chances_spelt_out = 0

    def read(self, value_type: ValueType, value: object, site: Site) -> object:
        if not isinstance(value_type, Nested):
            return value_type.read(self.check, value, site.place)
        readers: dict[str, Callable[[object, Site], object]] = {
            "chance": self.chance,
            "shares": self.shares,
            "latency": self.latency,
            "loading": self.loading,
            "slope": self.slope,
            "spread": self.variation,
            "at": self.at,
        }
        return readers[value_type.name](value, site)

    def chance(self, value: object, site: Site) -> Chance:
        if not isinstance(value, dict):
            return self.define(site, read_bare_prior(self.check, value, site.place))
        mark = self._mark(value, site, CHANCE_FORMS)
        if mark is None:
            return NEVER
        keys, site = self._keys(value, site, CHANCE_FORMS[mark])
        if mark == "events" and not site.source:
            site = replace(site, source="measured")
        if mark in PRIOR_FORMS:
            return self.define(site, read_prior(self.check, mark, keys, site.place))
        if self._depth >= limits.NESTING:
            self.check.fail(site.place, f"chances nest more than {limits.NESTING} deep here.")
            return NEVER
        self._depth += 1
        chance = self._compound_chance(mark, keys, site)
        self._depth -= 1
        return chance

    def loading(self, value: object, site: Site, role: str = "loading") -> Parameter:
        return self._number(value, site, LOADING_FORMS, role)

    def slope(self, value: object, site: Site) -> Parameter:
        return self._number(value, site, SLOPE_FORMS, "slope")

    def variation(self, value: object, site: Site) -> Parameter:
        """Return the spread of tasks, or of a panel."""
        if priors.is_unknown(value):
            return self.define(site, priors.DEFAULT_SPREAD, "variation")
        spread = self._number(value, site, VARIATION_FORMS, "variation")
        priors.check_spread(self.check, spread.prior, site.place)
        return spread

    def at(self, value: object, site: Site) -> tuple[tuple[str, float], ...]:
        """Return the covariates that a node fixes, with their values."""
        written = self._by_covariate(value, site.place, self.covariates)
        return tuple(
            (name, read_value(self.check, self.covariates[name], number, (*site.place, name)))
            for name, number in written.items()
        )

    def _by_covariate(self, value: object, place: Place, known: Collection[str]) -> Keys:
        written = self.check.mapping(value, place)
        for name in sorted(written.keys() - set(known)):
            self.check.fail(
                (*place, name),
                f"there is no covariate {name!r}. Declare it under `covariates`, as in `{name}: {{scale: log}}`. "
                + (self.check.hint(name, known) if known else ""),
            )
        return {name: written[name] for name in sorted(written) if name in known}

    def _number(self, value: object, site: Site, forms: Forms, role: str) -> Parameter:
        written = value if isinstance(value, dict) else {"value": value}
        stand_in = Parameter(site.name, Fixed(0.0))
        if value == "unknown":
            prior = "{normal: [0, 1]}" if role == "slope" else "{half_normal: 2}"
            self.check.fail(site.place, f"only a chance can be `unknown`. Write a number, or a prior such as {prior}.")
            return stand_in
        mark = self._mark(written, site, forms)
        if mark is None:
            return stand_in
        keys, site = self._keys(written, site, forms[mark])
        if mark == "use":
            used = self._use(keys["use"], site, "slope" if role == "slope" else "loading")
            return used if isinstance(used, Parameter) else stand_in
        return self.define(site, read_loading_prior(self.check, mark, keys[mark], site.place), role)

    def shares(self, value: object, site: Site) -> Shares:
        if not isinstance(value, dict | Distribution | None):
            examples = "{a: 0.7, b: 0.3}, or {dirichlet: {a: 1, b: 1}} if they are unknown"
            self.check.fail(site.place, f"expected shares by name, such as {examples}; found {shown(value)}.")
            return Split(())
        written = self.check.mapping(value, site.place)
        if isinstance(value, Distribution):
            return Split(())
        mark = shares_mark(written)
        if mark is None:
            options = set(levels_written(written))
            shares = {key: share for key, share in written.items() if key in options}
            site = self.annotated({key: text for key, text in written.items() if key not in options}, site)
            return self._split(self._fixed_shares(shares, site), site)
        keys, site = self._keys(written, site, SHARES_FORMS[mark])
        match mark:
            case "by":
                return self._by(keys, site, self.shares)
            case "dirichlet":
                site = site.inner(("dirichlet",), "")
                weights = self.check.mapping(keys["dirichlet"], site.place)
                return self._split(self._dirichlet(weights, site), site)
        raise NotImplementedError(f"Nothing reads shares that are written with {mark!r}.")

    def latency(self, value: object, site: Site) -> Latency:
        written = value if isinstance(value, dict) else {"value": value}
        mark = self._mark(written, site, LATENCY_FORMS)
        if mark is None:
            return Duration(site.name, 0.0, 0.0)
        keys, site = self._keys(written, site, LATENCY_FORMS[mark])
        match mark:
            case "by":
                return self._by(keys, site, self.latency)
            case "value":
                seconds = NON_NEGATIVE.read(self.check, keys["value"], site.place)
                return Duration(site.name, seconds, seconds, None, site.source or "assumed", site.note)
            case "median":
                return self._lognormal_duration(keys, site)
        raise NotImplementedError(f"Nothing reads a latency that is written with {mark!r}.")

    def alias(self, name: str, own_name: str, form: Form, within: str = "") -> None:
        """Let `name` stand for `own_name` in the names of the form's parameters, and in their aliases."""
        self._count(sum(not isinstance(part, Split) for part in parts(form)))
        meanings = {}
        for parameter in parameters_of(form):
            if parameter.name == own_name or parameter.name.startswith((f"{own_name}[", f"{own_name}.")):
                meanings[parameter.name] = parameter.name
        meanings |= self._aliases_in.get(own_name, {})
        added = {name + written.removeprefix(own_name): meaning for written, meaning in meanings.items()}
        self.aliases |= added
        self._aliases_in.setdefault(within or name, {}).update(added)

    def read_unused(self) -> None:
        """Find the mistakes in named parameters that nothing uses."""
        for name, value in self.named.items():
            if name not in self._used:
                self._use(name, Site(("parameters", name), name), likely_role(value))

    def _count(self, chances: int) -> None:
        """Bound the work: a few lines can stand for levels times nodes, or double with each `use`."""
        self._chances_spelt_out += chances
        if self._chances_spelt_out > limits.CHANCES:
            raise LimitError(
                f"This model spells out to more than {limits.CHANCES:,} chances, the limit. Each level counts, at each "
                "node that inherits or uses it."
            )

    def define(self, site: Site, prior: Prior, role: str = "chance") -> Parameter:
        return self._add(Parameter(site.name, prior, site.source or "assumed", site.note, role), site)

    def _add(self, parameter: Parameter, site: Site) -> Parameter:
        self._count(1)
        if self.parameters.setdefault(parameter.name, parameter) is not parameter:
            self.check.fail(site.place, f"two parameters would both be called {parameter.name!r}. Rename one's owner.")
        return parameter

    def _mark(self, written: Keys, site: Site, forms: Forms) -> str | None:
        """Return the mark of a mapping's form, or else note what is wrong with its keys."""
        mark = mark_of(written, forms)
        if isinstance(written, Distribution) and forms is LATENCY_FORMS:
            remedy = "Give its seconds, or a lognormal as {median: 2, p99: 6}."
            self.check.fail(site.place, f"a latency takes no distribution of SciPy or PyMC. {remedy}")
            return None
        if isinstance(written, Distribution) and mark is None:
            self.check.refuse(written, site.place)
            return None
        if mark is None:
            known = self.check.mapping(written, site.place, all_keys(forms))
            if len(known) == len(written):
                self.check.fail(site.place, f"one of these keys is required: {listed(forms)}.")
        return mark

    def _keys(self, written: Keys, site: Site, form: Record) -> tuple[Keys, Site]:
        keys = form.read(self.check, dict(written), site.place)
        return keys, self.annotated(keys, site)

    def annotated(self, keys: Keys, site: Site) -> Site:
        if "source" in keys:
            site = replace(site, source=self.check.choice(keys["source"], (*site.place, "source"), SOURCES))
        if "note" in keys:
            site = replace(site, note=self.check.text(keys["note"], (*site.place, "note")))
        return site

    def _compound_chance(self, mark: str, keys: Keys, site: Site) -> Chance:
        match mark:
            case "use":
                return self._use(keys["use"], site, "chance")
            case "by":
                return self._by(keys, site, self.chance)
            case "pooled":
                return self._pooled(keys, site)
            case "times":
                return self._multiple(keys, site)
            case "base":
                return self._logit(keys, site)
        raise NotImplementedError(f"Nothing reads a chance that is written with {mark!r}.")

    def _use(self, value: object, site: Site, role: str) -> Chance:
        name = self.check.reference(value, (*site.place, "use"), self.named, "entry under `parameters` called")
        if name is None:
            return NEVER
        if name in self._using or len(self._using) > limits.NESTING:
            self.check.fail(site.place, f"`use` goes round in a circle, or too deep: {listed([*self._using, name])}.")
            return NEVER
        if name not in self._used:
            readers: dict[str, Callable[[object, Site], Chance]] = {
                "chance": self.chance,
                "loading": self.loading,
                "slope": self.slope,
            }
            read = readers[role]
            self._using.append(name)
            self._used[name] = _Named(role, read(self.named[name], Site(("parameters", name), name)))
            self._using.pop()
        used = self._used[name]
        if used.role != role:
            self.check.fail(site.place, f"{name!r} is a {used.role} elsewhere, so it cannot be a {role} here.")
        if site.name != name:
            self.alias(site.name, name, used.form, site.within)
        return used.form

    def _context(self, keys: Keys, site: Site) -> str | None:
        return self.check.reference(keys.get("by"), (*site.place, "by"), self.levels, "condition or shock")

    def _by[T](self, keys: Keys, site: Site, read: Callable[[object, Site], T]) -> By[T] | ByAttempt[T]:
        if as_name(keys["by"]) == "attempt":
            return self._by_attempt(keys, site, read)
        context = self._context(keys, site)
        if context is None:
            return By("", ())
        place = (*site.place, "values")
        levels = self.levels[context]
        written = self.check.mapping(keys.get("values"), place, dict.fromkeys(levels))
        missing = [level for level in levels if level not in written]
        if missing:
            self._count(len(missing))
            self.check.fail(place, f"every level of {context!r} needs a value; none is given for {listed(missing)}.")
        values = {}
        for level in levels:
            if level in written:
                values[level] = read(written[level], site.inner(("values", level), f"[{level}]"))
        return By(context, tuple(values.items()))

    def _by_attempt[T](self, keys: Keys, site: Site, read: Callable[[object, Site], T]) -> ByAttempt[T]:
        place = (*site.place, "values")
        if "values" in keys and keys["values"] in (None, []):
            self.check.fail(place, "give a list with at least the first attempt's value.")
        values = []
        for position, value in enumerate(self.check.sequence(keys.get("values"), place)):
            values.append(read(value, site.inner(("values", position), f"[{position + 1}]")))
        return ByAttempt(tuple(values))

    def _pooled(self, keys: Keys, site: Site) -> Chance:
        centre = self.chance(keys["pooled"], site.inner(("pooled",), ".pooled"))
        spread = self.loading(keys.get("spread", {"half_normal": 1}), site.inner(("spread",), ".spread"), "spread")
        context = self._context(keys, site) if "by" in keys else None
        if context is None:
            return NEVER
        if self.levels[context] is SHOCK_LEVELS:
            self.check.fail((*site.place, "by"), f"pooling is over a condition's levels, and {context!r} is a shock.")
        if not isinstance(centre, Parameter) or centre.before or centre.prior in (Fixed(0), Fixed(1)):
            self.check.fail((*site.place, "pooled"), "give one prior for a typical level, such as {mean: 0.05}.")
            return NEVER
        if isinstance(spread.prior, Fixed) and spread.prior.value <= 0:
            self.check.fail((*site.place, "spread"), f"{spread.prior.value:g} has to be above 0.")
        prior = Pooled(centre.name, spread.name)
        values = {level: self.define(site.inner((), f"[{level}]"), prior) for level in self.levels[context]}
        return By(context, tuple(values.items()))

    def _multiple(self, keys: Keys, site: Site) -> Chance:
        factor = NON_NEGATIVE.read(self.check, keys["times"], (*site.place, "times"))
        failing = Flag().read(self.check, keys.get("failing", False), (*site.place, "failing"))
        before = self.chance(keys.get("of", 0), site.inner(("of",), BEFORE))
        if any(isinstance(part, Logit | Sloped) for part in parts(before)):
            self.check.fail(site.place, "a chance with loadings or slopes has no multiple. Change its `base`.")
            return NEVER
        chance = scaled(before, site.name, factor, failing=failing)
        for each in parameters_of(chance):
            self._add(replace(each, source=site.source or each.source, note=site.note), site)
        return chance

    def _logit(self, keys: Keys, site: Site) -> Chance:
        base = self.chance(keys["base"], site.inner(("base",), ".base"))
        if "loadings" not in keys and "slopes" not in keys:
            self.check.fail(site.place, "the key 'loadings' or 'slopes' is required beside 'base'.")
        slopes = tuple(
            Slope(name, self.slope(value, site.inner(("slopes", name), f".{name}")))
            for name, value in self._by_covariate(keys.get("slopes"), (*site.place, "slopes"), self._sloped_on).items()
        )
        if slopes:
            base = Sloped(base, slopes)
        place = (*site.place, "loadings")
        written = self.check.mapping(keys.get("loadings"), place)
        loadings = {}
        for latent in sorted(written):
            if self.check.reference(latent, (*place, latent), self.latents, "entry under `latents` called"):
                loadings[latent] = self.loading(written[latent], site.inner(("loadings", latent), f".{latent}"))
        return Logit(base, tuple(loadings.items())) if loadings else base

    def _lognormal_duration(self, keys: Keys, site: Site) -> Duration:
        median = POSITIVE.read(self.check, keys["median"], (*site.place, "median"))
        p99 = self.check.number(keys.get("p99", median), (*site.place, "p99"), least=median)
        weight = POSITIVE.read(self.check, keys["weight"], (*site.place, "weight")) if "weight" in keys else None
        return Duration(site.name, median, p99, weight, site.source or "assumed", site.note)

    def _split(self, priors: Mapping[str, Prior], site: Site) -> Split:
        shares = {}
        for option, prior in priors.items():
            shares[option] = self.define(site.inner((option,), f"[{option}]"), prior, "share")
        return Split(tuple(shares.items()))

    def _dirichlet(self, weights: Keys, site: Site) -> dict[str, Prior]:
        if not weights:
            return self._fixed_shares(weights, site)  # Which says that they add up to 0.
        priors: dict[str, Prior] = {}
        for option, value in weights.items():
            place = (*site.place, option)
            weight = self.check.number(value, place, least=1e-3)
            self.check.name(option, place)
            priors[option] = Dirichlet(site.name, weight) if len(weights) > 1 else Fixed(1.0)
        return priors

    def _fixed_shares(self, written: Keys, site: Site) -> dict[str, Prior]:
        problems_before = len(self.check.problems)
        shares = {}
        for option, value in written.items():
            place = (*site.place, option)
            self.check.name(option, place)
            shares[option] = self.check.probability(value, place)
        total = sum(shares.values())
        gap = abs(total - 1)
        if gap > _SHARES_TOLERANCE and len(self.check.problems) == problems_before:
            self.check.fail(site.place, f"the shares add up to {total:.7g}, not 1.")
        scale = total if _ROUNDING < gap <= _SHARES_TOLERANCE else 1.0
        return {option: Fixed(share / scale) for option, share in shares.items()}
