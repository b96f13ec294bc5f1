"""Reads chances, shares and latencies, and names each parameter after the place where it is written."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.model import limits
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
    Latency,
    Logit,
    Parameter,
    Pooled,
    Prior,
    Shares,
    Split,
    parameters_of,
    parts,
)
from chainrisk_bayes.model.checker import Checker, Place, as_name, as_number
from chainrisk_bayes.model.priors import PRIOR_FORMS, read_bare_prior, read_loading_prior, read_prior
from chainrisk_bayes.model.values import Nested, ValueType

ANNOTATIONS = ("source", "note")
CHANCE_FORMS = PRIOR_FORMS | {
    "use": ((), ()),
    "pooled": (("by",), ("spread",)),
    "by": (("values",), ()),
    "base": (("loadings",), ()),
}
LOADING_FORMS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = dict.fromkeys(
    ("value", "half_normal", "use"), ((), ())
)
_SHARES_TOLERANCE = 1e-6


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


def levels_written(value: Any) -> list[str]:
    """Return the names that some shares mention, without judging them: `by` needs these before all is read."""
    if not isinstance(value, dict):
        return []
    if "by" in value and isinstance(inner := value.get("values"), dict | list):
        branches = inner.values() if isinstance(inner, dict) else inner
        return list(dict.fromkeys(level for branch in branches for level in levels_written(branch)))
    if isinstance(value.get("dirichlet"), dict):
        return list(value["dirichlet"])
    return [key for key, share in value.items() if key not in ANNOTATIONS or as_number(share) is not None]


class FormReader:
    """Reads forms, and gathers the parameters and the aliases that they define."""

    def __init__(
        self, check: Checker, levels: Mapping[str, tuple[str, ...]], latents: Collection[str], named: Mapping[str, Any]
    ) -> None:
        self.check, self.levels, self.latents, self.named = check, levels, dict.fromkeys(latents), named
        self.parameters: dict[str, Parameter] = {}
        self.aliases: dict[str, str] = {}
        self._aliases_in: dict[str, dict[str, str]] = {}
        self._used: dict[str, tuple[str, Any]] = {}
        self._using: list[str] = []
        self._depth = self._spelt_out = 0

    def read(self, value_type: ValueType, value: object, site: Site) -> object:
        if not isinstance(value_type, Nested):
            return value_type.read(self.check, value, site.place)
        readers = {"chance": self.chance, "shares": self.shares, "latency": self.latency, "loading": self.loading}
        return readers[value_type.name](value, site)

    def chance(self, value: Any, site: Site) -> Chance:
        if not isinstance(value, dict):
            return self._define(site, read_bare_prior(self.check, value, site.place))
        form, keys, site = self._form(value, site, CHANCE_FORMS)
        if form is None:
            return NEVER
        if form in PRIOR_FORMS:
            site = replace(site, source=site.source or ("measured" if form == "events" else None))
            return self._define(site, read_prior(self.check, form, keys, site.place))
        if self._depth >= limits.NESTING:
            self.check.fail(site.place, f"chances nest more than {limits.NESTING} deep here.")
            return NEVER
        self._depth += 1
        try:
            if form == "use":
                return self._use(keys["use"], site, "chance")
            if form == "by":
                return self._by(keys, site, self.chance)
            return self._pooled(keys, site) if form == "pooled" else self._logit(keys, site)
        finally:
            self._depth -= 1

    def loading(self, value: Any, site: Site, role: str = "loading") -> Parameter:
        form, keys, site = self._form(value if isinstance(value, dict) else {"value": value}, site, LOADING_FORMS)
        if form == "use" and isinstance(used := self._use(keys["use"], site, "loading"), Parameter):
            return used
        if form in (None, "use"):
            return Parameter(site.name, Fixed(0.0))
        return self._define(site, read_loading_prior(self.check, form, keys[form], site.place), role)

    def shares(self, value: Any, site: Site) -> Shares:
        written = self.check.mapping(value, site.place)
        if "by" in written and isinstance(written.get("values"), dict | list):
            _, keys, site = self._form(written, site, {"by": CHANCE_FORMS["by"]})
            return self._by(keys, site, self.shares)
        if uncertain := isinstance(written.get("dirichlet"), dict):
            _, keys, site = self._form(written, site, {"dirichlet": ((), ())})
            weights, site = keys["dirichlet"], site.inner(("dirichlet",), "")
        else:
            options = set(levels_written(written))
            weights = {key: share for key, share in written.items() if key in options}
            site = self._annotated({key: text for key, text in written.items() if key not in options}, site)
        priors = self._dirichlet(weights, site) if uncertain and weights else self._fixed_shares(weights, site)
        return Split(tuple((o, self._define(site.inner((o,), f"[{o}]"), p, "share")) for o, p in priors.items()))

    def latency(self, value: Any, site: Site) -> Latency:
        forms = {"value": ((), ()), "median": (("p99",), ("weight",)), "by": CHANCE_FORMS["by"]}
        form, keys, site = self._form(value if isinstance(value, dict) else {"value": value}, site, forms)
        if form == "by":
            return self._by(keys, site, self.latency)
        if form == "median":
            median = self.check.number(keys["median"], (*site.place, "median"), above=0)
            p99 = self.check.number(keys.get("p99", median), (*site.place, "p99"), least=median)
        else:
            median = p99 = self.check.number(keys.get("value", 0), site.place, least=0)
        weight = self.check.number(keys["weight"], (*site.place, "weight"), above=0) if "weight" in keys else None
        return Duration(site.name, median, p99, weight, site.source or "assumed", site.note)

    def alias(self, name: str, own_name: str, form: Any, within: str = "") -> None:
        """Let `name` stand for `own_name` in the names of the form's parameters, and in their aliases."""
        self._count(sum(1 for part in parts(form) if not isinstance(part, Split)))
        own = (p.name for p in parameters_of(form) if f"{p.name}.".startswith((f"{own_name}[", f"{own_name}.")))
        meanings = {parameter: parameter for parameter in own} | self._aliases_in.get(own_name, {})
        added = {name + written.removeprefix(own_name): parameter for written, parameter in meanings.items()}
        self.aliases |= added
        self._aliases_in.setdefault(within or name, {}).update(added)

    def read_unused(self) -> None:
        """Find the mistakes in named parameters that nothing uses."""
        for name, value in self.named.items():
            if name not in self._used:
                number = as_number(value)
                loading = "half_normal" in value if isinstance(value, dict) else not 0 <= (number or 0) <= 1
                self._use(name, Site(("parameters", name), name), "loading" if loading else "chance")

    def _count(self, chances: int) -> None:
        """Bound the work: a few lines can stand for levels times nodes, or double with each `use`."""
        self._spelt_out += chances
        if self._spelt_out > limits.CHANCES:
            raise LimitError(
                f"This model spells out to more than {limits.CHANCES:,} chances, the limit. Each level counts, at each "
                "node that inherits or uses it."
            )

    def _define(self, site: Site, prior: Prior, role: str = "chance") -> Parameter:
        self._count(1)
        parameter = Parameter(site.name, prior, site.source or "assumed", site.note, role)
        if self.parameters.setdefault(site.name, parameter) is not parameter:
            self.check.fail(site.place, f"two parameters would both be called {site.name!r}. Rename one's owner.")
        return parameter

    def _form(
        self, value: dict[str, Any], site: Site, forms: Mapping[str, tuple[tuple[str, ...], tuple[str, ...]]]
    ) -> tuple[Any, dict[str, Any], Site]:
        form = next((key for key in forms if key in value), None)
        if form is None:
            further = [key for required, optional in forms.values() for key in (*required, *optional)]
            if len(self.check.mapping(value, site.place, [*forms, *further, *ANNOTATIONS])) == len(value):
                self.check.fail(site.place, f"one of these keys is required: {listed(forms)}.")
            return None, {}, site
        required, optional = forms[form]
        keys = self.check.mapping(value, site.place, (form, *required, *optional, *ANNOTATIONS), required)
        return form, keys, self._annotated(keys, site)

    def _annotated(self, keys: Mapping[str, Any], site: Site) -> Site:
        if "source" in keys:
            site = replace(site, source=self.check.choice(keys["source"], (*site.place, "source"), SOURCES))
        if "note" in keys:
            site = replace(site, note=self.check.text(keys["note"], (*site.place, "note")))
        return site

    def _use(self, value: Any, site: Site, role: str) -> Any:
        name = self.check.reference(value, (*site.place, "use"), self.named, "entry under `parameters` called")
        if name is None:
            return NEVER
        if name in self._using or len(self._using) > limits.NESTING:
            self.check.fail(site.place, f"`use` goes round in a circle, or too deep: {listed([*self._using, name])}.")
            return NEVER
        if name not in self._used:
            self._using.append(name)
            read = self.chance if role == "chance" else self.loading
            form = read(self.named[name], Site(("parameters", name), name))
            self._using.pop()
            self._used[name] = role, form
        first_role, form = self._used[name]
        if first_role != role:
            self.check.fail(site.place, f"{name!r} is a {first_role} elsewhere, so it cannot be a {role} here.")
        if site.name != name:
            self.alias(site.name, name, form, site.within)
        return form

    def _context(self, keys: Mapping[str, Any], site: Site) -> str | None:
        return self.check.reference(keys.get("by"), (*site.place, "by"), self.levels, "condition or shock")

    def _by[T](self, keys: Mapping[str, Any], site: Site, read: Callable[[Any, Site], T]) -> By[T] | ByAttempt[T]:
        place = (*site.place, "values")
        if as_name(keys["by"]) == "attempt":
            entries = self.check.sequence(keys.get("values"), place)
            if keys.get("values", 0) in (None, []):
                self.check.fail(place, "give a list with at least the first attempt's value.")
            return ByAttempt(tuple(read(v, site.inner(("values", i), f"[{i + 1}]")) for i, v in enumerate(entries)))
        context = self._context(keys, site)
        if context is None:
            return By("", ())
        levels = self.levels[context]
        values = self.check.mapping(keys.get("values"), place, set(levels))
        if missing := [level for level in levels if level not in values]:
            self._count(len(missing))
            self.check.fail(place, f"every level of {context!r} needs a value; none is given for {listed(missing)}.")
        given = [level for level in levels if level in values]
        return By(context, tuple((at, read(values[at], site.inner(("values", at), f"[{at}]"))) for at in given))

    def _pooled(self, keys: Mapping[str, Any], site: Site) -> Chance:
        centre = self.chance(keys["pooled"], site.inner(("pooled",), ".pooled"))
        spread = self.loading(keys.get("spread", {"half_normal": 1}), site.inner(("spread",), ".spread"), "spread")
        context = self._context(keys, site) if "by" in keys else None
        if context is None:
            return NEVER
        if self.levels[context] is SHOCK_LEVELS:
            self.check.fail((*site.place, "by"), f"pooling is over a condition's levels, and {context!r} is a shock.")
        if not isinstance(centre, Parameter) or centre.prior in (Fixed(0), Fixed(1)):
            self.check.fail((*site.place, "pooled"), "give one prior for a typical level, such as {mean: 0.05}.")
            return NEVER
        if isinstance(spread.prior, Fixed) and spread.prior.value <= 0:
            self.check.fail((*site.place, "spread"), f"{spread.prior.value:g} has to be above 0.")
        prior = Pooled(centre.name, spread.name)
        return By(context, tuple((at, self._define(site.inner((), f"[{at}]"), prior)) for at in self.levels[context]))

    def _logit(self, keys: Mapping[str, Any], site: Site) -> Chance:
        base = self.chance(keys["base"], site.inner(("base",), ".base"))
        place = (*site.place, "loadings")
        loadings = [
            (latent, self.loading(value, site.inner(("loadings", latent), f".{latent}")))
            for latent, value in sorted(self.check.mapping(keys.get("loadings"), place).items())
            if self.check.reference(latent, (*place, latent), self.latents, "entry under `latents` called")
        ]
        return Logit(base, tuple(loadings)) if loadings else base

    def _dirichlet(self, weights: Mapping[str, Any], site: Site) -> dict[str, Prior]:
        priors: dict[str, Prior] = {}
        for option, value in weights.items():
            place = (*site.place, option)
            weight = self.check.number(value, place, least=1e-3)
            priors[self.check.name(option, place)] = Dirichlet(site.name, weight) if len(weights) > 1 else Fixed(1.0)
        return priors

    def _fixed_shares(self, written: Mapping[str, Any], site: Site) -> dict[str, Prior]:
        known = len(self.check.problems)
        shares = {
            self.check.name(option, (*site.place, option)): self.check.probability(value, (*site.place, option))
            for option, value in written.items()
        }
        total = sum(shares.values())
        if abs(total - 1) > _SHARES_TOLERANCE and len(self.check.problems) == known:
            self.check.fail(site.place, f"the shares add up to {total:.7g}, not 1.")
        scale = total if 1e-15 < abs(total - 1) <= _SHARES_TOLERANCE else 1.0
        return {option: Fixed(share / scale) for option, share in shares.items()}
