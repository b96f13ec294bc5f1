"""Finding the parameter that a row of a counts ledger names, or saying why counts cannot move it."""

from collections.abc import Mapping
from typing import NoReturn

from chainrisk_bayes.errors import listed, suggest
from chainrisk_bayes.ledger.spelling import Unreadable, Vocabulary, is_empty, tidy
from chainrisk_bayes.model.chances import Default, Fixed, Parameter
from chainrisk_bayes.model.description import Model


class ParameterFinder:
    """The names that counts may be given under. With a `model`, it also knows the chances that were left out."""

    def __init__(self, parameters: Mapping[str, Parameter], aliases: Mapping[str, str], model: Model | None) -> None:
        self._parameters = parameters
        self._aliases = aliases
        self._defaults = _left_out_chances(model) if model else {}
        self._names = Vocabulary(dict.fromkeys((*parameters, *aliases, *self._defaults)))

    def find(self, text: str | None) -> str | None:
        """Return the parameter's own name, or None for an empty cell."""
        name = None if text is None else self._names.find(text)
        if name is None:
            if is_empty(text):
                return None
            self._refuse_unknown(tidy(text))
        if name not in self._parameters:
            name = self._aliases.get(name, name)
        if name not in self._parameters:
            _refuse_constant("is left at its default of", self._defaults[name])
        _check_movable(self._parameters[name])
        return name

    def _refuse_unknown(self, written: str) -> NoReturn:
        parts = [name for name in self._names.words if name.startswith((f"{written}[", f"{written}.base"))]
        if parts:
            raise Unreadable(f"is not one number in this model. Give counts for {listed(parts)}, or a run ledger.")
        raise Unreadable(f"is no parameter of this model. {suggest(written, (*self._parameters, *self._aliases))}")


def _check_movable(parameter: Parameter) -> None:
    if parameter.role not in ("chance", "share"):
        raise Unreadable(f"is a {parameter.role}, not a chance, so it has no events and trials. Use a run ledger.")
    if not isinstance(parameter.prior, Fixed):
        return
    if parameter.role == "share":
        raise Unreadable("is a fixed share, which no ledger moves. Write the shares as {dirichlet: {NAME: 1, ...}}.")
    _refuse_constant("is fixed at", parameter.prior.value)


def _refuse_constant(how: str, value: float) -> NoReturn:
    prior_mean = {0.0: 0.01, 1.0: 0.99}.get(value, value)  # No prior has a mean of 0 or 1.
    raise Unreadable(
        f"{how} {value:g}, so no ledger moves it. Give it a prior in the model: {{mean: {prior_mean:g}}}, or unknown."
    )


def _left_out_chances(model: Model) -> dict[str, float]:
    """Return the default of each chance that a node, its component or a shock could have, and does not."""
    of_nodes = {}
    of_components = {}
    for node in model.nodes.values():
        for key in node.traits.chance_keys:
            of_nodes[f"{node.name}.{key}"] = getattr(node, key)
            if node.component:
                of_components[f"{node.component}.{key}"] = getattr(node, key)
    chances = of_nodes | of_components
    for name, shock in model.shocks.items():
        chances |= {f"{name}.fail": shock.fail, f"{name}.detect": shock.detect, f"{name}.recover": shock.recover}
    return {name: chance.value for name, chance in chances.items() if isinstance(chance, Default)}
