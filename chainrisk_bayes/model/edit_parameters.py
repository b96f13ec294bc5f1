"""Finds where a parameter is written in a document, in order to change or share it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from chainrisk_bayes.errors import ModelError, suggest
from chainrisk_bayes.model.chances import Dirichlet, Pooled
from chainrisk_bayes.model.checker import as_number, plain
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.forms import levels_written
from chainrisk_bayes.model.kinds import KINDS

_SHOCK_CHANCES = ("probability", "fail", "detect", "recover")


class _Spot(NamedTuple):
    """`holder[key]` is the written value, unless it is left at its default."""

    name: str
    holder: Any
    key: str | int
    is_share: bool = False


def _within(name: str, holder: Any, key: str | int, shares: bool = False) -> Iterator[_Spot]:
    yield _Spot(name, holder, key)
    value = holder.get(key) if isinstance(holder, dict) else holder[key]
    if not isinstance(value, dict):
        return
    if "by" in value and isinstance(values := value.get("values"), dict | list):
        for at in values if isinstance(values, dict) else range(len(values)):
            yield from _within(f"{name}[{at + 1 if isinstance(at, int) else at}]", values, at, shares)
    elif shares:
        yield from (_Spot(f"{name}[{option}]", value, option, True) for option in levels_written(value))
    elif "pooled" in value:
        yield from (_Spot(f"{name}.{part}", value, part) for part in ("pooled", "spread"))
    elif "base" in value:
        yield from _within(f"{name}.base", value, "base")
        yield from (_Spot(f"{name}.{latent}", value["loadings"], latent) for latent in value["loadings"] or ())


def _spots(model: Model, document: dict[str, Any]) -> Iterator[_Spot]:
    for section in ("parameters", "conditions"):
        for name in document.get(section) or ():
            yield from _within(name, document[section], name, section == "conditions")
    owners = [(name, document["nodes"][name], node.traits.keys) for name, node in model.nodes.items()]
    owners += [(name, document["shocks"][name], _SHOCK_CHANCES) for name in model.shocks]
    for name, keys in (document.get("components") or {}).items():
        kinds = {node.kind for node in model.nodes.values() if node.component == name}
        owners.append(
            (name, keys or {}, tuple(dict.fromkeys([*(keys or ()), *(k for of in kinds for k in KINDS[of].keys)])))
        )
        document["components"][name] = owners[-1][1]
    if model.judge:
        owners.append(("judge", document["judge"], tuple(document["judge"])))
    for name, keys, allowed in owners:
        for key in allowed:
            yield from _within(f"{name}.{key}", keys, key, key == "routes")


def set_parameter(model: Model, name: str, value: Any) -> dict[str, Any]:
    """Return the document with one value written anew. A node's inherited chance changes for that node alone."""
    document = plain(model.document)
    spots = {spot.name: spot for spot in reversed(list(_spots(model, document)))}  # A named parameter comes first.
    name = f"{name}.probability" if name in model.shocks else name
    prior = model.parameters[name].prior if name in model.parameters else None
    if isinstance(prior, Dirichlet | Pooled):
        whole = name.rpartition("[")[0]
        raise ModelError(f"{name} is uncertain together with the rest of {whole}. Set {whole!r} as a whole.")
    if name not in spots:
        if name in model.aliases:
            raise ModelError(f"{name} is the shared {model.aliases[name]}. Set that, or the node's whole chance.")
        raise ModelError(f"There is no parameter {name!r}. {suggest(name, [*model.parameters, *spots])}")
    spot = spots[name]
    if spot.is_share:
        _make_room(spot, value)
    spot.holder[spot.key] = plain(value)
    return document


def _make_room(spot: _Spot, value: Any) -> None:
    """Scale the other fixed shares so that all still add up to 1."""
    share = as_number(plain(value))
    others = {option: as_number(spot.holder[option]) or 0.0 for option in levels_written(spot.holder)}
    others.pop(str(spot.key))
    if share is None or not 0 <= share <= 1:
        raise ModelError(f"{spot.name} is one of several shares, so it takes a number from 0 to 1, not {value!r}.")
    if not (rest := sum(others.values())):
        raise ModelError(
            f"No other share can make room for {spot.name}. Set {spot.name.rpartition('[')[0]!r} as a whole."
        )
    spot.holder.update({option: other * (1 - share) / rest for option, other in others.items()})


def shared_form(document: dict[str, Any], name: str, written: Any) -> Any:
    """Move a node's chance under `parameters`, where it keeps its name, and return the form that uses it."""
    if isinstance(written, dict) and "use" in written:
        return written
    document["parameters"] = (document.get("parameters") or {}) | {name: written}
    return {"use": name}
