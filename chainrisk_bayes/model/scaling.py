"""A chance that is a multiple of another: `{times: 0.5, of: chance}`.

Each parameter of the other chance stays in the model, and so keeps whatever a fit has learnt of it.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.model.chances import By, ByAttempt, Chance, Fixed, Parameter, Pooled, Prior, Scaled

BEFORE = " [before]"  # It marks the names of the other chance. No user's name has a space before a bracket.


def scaled(chance: Chance, name: str, factor: float, *, failing: bool) -> Chance:
    """Return a chance with a new parameter for each of its levels. It has no loadings or slopes."""
    match chance:
        case Parameter():
            prior = Scaled(chance.name, factor, failing)
            own = Fixed(float(prior.of(chance.prior.value))) if isinstance(chance.prior, Fixed) else prior
            return Parameter(name, own, before=chance.name)
        case By():
            levels = [(level, scaled(at, f"{name}[{level}]", factor, failing=failing)) for level, at in chance.values]
            return By(chance.context, tuple(levels))
        case ByAttempt():
            numbered = enumerate(chance.values, 1)
            return ByAttempt(tuple(scaled(at, f"{name}[{n}]", factor, failing=failing) for n, at in numbered))
    return chance


def with_sources(parameters: Mapping[str, Parameter], names: Iterable[str]) -> dict[str, Parameter]:
    """Return these parameters, each after all that it is drawn from."""

    def in_order(name: str) -> Iterator[str]:
        parameter = parameters[name]
        if isinstance(parameter.prior, Pooled):
            yield from (parameter.prior.centre, parameter.prior.spread)
        if parameter.before:
            yield from in_order(parameter.before)
        yield name

    return {each: parameters[each] for name in names for each in in_order(name)}


def unscaled(parameters: Mapping[str, Parameter], name: str) -> str:
    """Return the parameter that another is a multiple of, at any remove, or else that one itself."""
    while before := parameters[name].before:
        name = before
    return name


def first_written(parameter: Parameter) -> tuple[str, Prior]:
    """Return the name and the prior that a parameter had before any relative change moved it."""
    prior = parameter.prior
    if isinstance(prior, Pooled):
        prior = replace(prior, centre=prior.centre.replace(BEFORE, ""), spread=prior.spread.replace(BEFORE, ""))
    return parameter.name.replace(BEFORE, ""), prior


def cannot_be_fitted(name: str) -> ModelError:
    return ModelError(
        f"{name} is a relative change (`times`), which cannot be fitted or given to PyMC. Fit the pipeline as it ran, "
        "and give this one to the result's `compare`. For runs of the changed system, give it a prior of its own."
    )


def refuse_scaled(parameters: Mapping[str, Parameter]) -> None:
    """No ledger can say whether its runs are from before a change or from after it."""
    for name, parameter in parameters.items():
        if isinstance(parameter.prior, Scaled):
            raise cannot_be_fitted(name)
