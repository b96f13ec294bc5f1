"""Finds where a parameter is written in a document, in order to change it."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from chainrisk_bayes.errors import ModelError, listed, suggest
from chainrisk_bayes.model.agents import entry_of
from chainrisk_bayes.model.chances import Dirichlet, Pooled
from chainrisk_bayes.model.checker import Document, as_number, plain
from chainrisk_bayes.model.description import FINISH, Model
from chainrisk_bayes.model.grammar import SHOCK_CHANCES
from chainrisk_bayes.model.kinds import KEYS
from chainrisk_bayes.model.priors import written_spread
from chainrisk_bayes.model.shares import levels_written, shares_mark
from chainrisk_bayes.model.values import CHANCE, MOVES, SHARES
from chainrisk_bayes.model.variation import KEY, SPREAD, following_panels

_RELATIVE = re.compile(r"\s*(?P<factor>-?(\d+\.?\d*|\.\d+)(e-?\d+)?)\s*[x\N{MULTIPLICATION SIGN}]\s*", re.IGNORECASE)
# Each barrier's failure, as importance names it, with the chance that it is the complement of.
_BARRIERS = {
    "missed": "detect",
    "unrecovered": "recover",
    "misselected": "select",
    "unconfirmed": "readback",
    "uncompensated": "compensate",
}


class _Slot(NamedTuple):
    """`holder[key]` is the value that is written under a name, unless it is left at its default."""

    name: str
    holder: Any  # A mapping or a list of the document.
    key: str | int
    is_share: bool = False


def set_parameter(model: Model, name: str, value: object) -> Document:
    """Return the document with one value written anew. A node's inherited chance changes for that node alone."""
    document = plain(model.document)
    # Reversed, so that a named parameter wins over a node's key of the same name.
    slots = {slot.name: slot for slot in reversed(list(_slots(model, document)))}
    relative = _RELATIVE.fullmatch(value) if isinstance(value, str) else None
    if relative:
        name, failing = _chance_behind(model, name, slots)
    if name == SPREAD:
        _need_task_spread(model)
        _part_from_panels(model, document)
    if name in model.shocks:
        name = f"{name}.probability"
    _refuse_part_of_table(model, name)
    if name in model.parameters and isinstance(model.parameters[name].prior, Dirichlet | Pooled):
        whole = _without_level(name)
        raise ModelError(f"{name} is uncertain together with the rest of {whole}. Set {whole!r} as a whole.")
    if name not in slots:
        if name in model.aliases:
            raise ModelError(f"{name} is the shared {model.aliases[name]}. Set that, or the node's whole chance.")
        if name in model.parameters:
            raise ModelError(f"{name} is part of a relative change. Set the whole chance that it belongs to.")
        chance, is_failure = _chance_behind(model, name, slots)
        if is_failure and chance in slots:
            raise ModelError(f"{name} takes only a relative change, such as '0.5x'. For a new value, set {chance!r}.")
        own = [known for known in (*model.parameters, *model.aliases) if known.startswith(f"{name}.")]
        hint = f"Name one of its own: {listed(own)}." if own else suggest(name, [*model.parameters, *slots])
        raise ModelError(f"There is no parameter {name!r}. {hint}")
    slot = slots[name]
    if relative:
        multiple = {"times": float(relative["factor"]), "of": _as_it_is(model, document, slot)}
        value = multiple | {"failing": True} if failing else multiple
    if slot.is_share:
        _make_room(slot, value)
    slot.holder[slot.key] = plain(value)
    return document


def _refuse_part_of_table(model: Model, name: str) -> None:
    share = model.parameters.get(name) or model.parameters.get(f"{name}[{FINISH}]")
    if share and isinstance(share.prior, Dirichlet) and share.prior.table not in ("", name):
        raise ModelError(
            f"{name} is learnt together with the rest of {share.prior.table}. Set {share.prior.table!r} as a whole, or "
            "try other values of one share with stress."
        )


def _chance_behind(model: Model, name: str, slots: Collection[str]) -> tuple[str, bool]:
    """Return the chance that a name speaks of, and whether it speaks of its failing, as `review.missed` does."""
    stem, bracket, levels = name.partition("[")
    owner, _, key = stem.rpartition(".")
    if key in _BARRIERS and name not in slots and name not in model.shocks:
        return f"{owner}.{_BARRIERS[key]}{bracket}{levels}", True
    return name, False


def _as_it_is(model: Model, document: Document, slot: _Slot) -> object:
    """Return what stands for a slot's present chance. One that a node inherits becomes a named parameter."""
    own_name = model.aliases.get(slot.name, slot.name)
    owner, _, key = slot.name.partition("[")[0].rpartition(".")
    is_other_key = own_name not in model.parameters and key in KEYS and KEYS[key].type != CHANCE
    has_other_role = own_name in model.parameters and model.parameters[own_name].role != "chance"
    if is_other_key or has_other_role or slot.name.partition("[")[0] in model.conditions:
        raise ModelError(f"Only a chance takes a relative change, and {slot.name} is none. Give it its new value.")
    if isinstance(slot.key, int) or slot.key in slot.holder:
        return slot.holder[slot.key]
    component = model.nodes[owner].component if owner in model.nodes else None
    shared = document["components"][component] if component else {}
    if key not in shared:
        raise ModelError(f"The model leaves {slot.name} out, so there is nothing to multiply. Give it a value.")
    if not (isinstance(shared[key], dict) and "use" in shared[key]):
        document["parameters"] = (document.get("parameters") or {}) | {f"{component}.{key}": shared[key]}
        shared[key] = {"use": f"{component}.{key}"}
    return shared[key]


def _need_task_spread(model: Model) -> None:
    if model.varied:
        return
    own = listed(f"{panel}.spread" for panel in model.panels)
    of_panels = f" For a panel, set {own}." if own else ""
    raise ModelError(f"This model has no {SPREAD}. Give it one with the key `{KEY}: {{spread: ...}}`.{of_panels}")


def _part_from_panels(model: Model, document: Document) -> None:
    """A panel follows a fixed spread. From an uncertain one it took only the prior, and a fit learns its own value."""
    for panel, spread in following_panels(model).items():
        if spread.uncertain:
            document["nodes"][panel]["spread"] = written_spread(spread.prior)


def _without_level(name: str) -> str:
    return name.rpartition("[")[0]


def _make_room(slot: _Slot, value: object) -> None:
    """Scale the other fixed shares so that all still add up to 1."""
    share = as_number(plain(value))
    if share is None or not 0 <= share <= 1:
        raise ModelError(f"{slot.name} is one of several shares, so it takes a number from 0 to 1, not {value!r}.")
    options = [option for option in levels_written(slot.holder) if option != slot.key]
    others = {option: as_number(slot.holder[option]) or 0.0 for option in options}
    total = sum(others.values())
    if not total:
        raise ModelError(f"No other share can make room for {slot.name}. Set {_without_level(slot.name)!r} as a whole.")
    slot.holder.update({option: other * (1 - share) / total for option, other in others.items()})


def _slots(model: Model, document: Document) -> Iterator[_Slot]:
    for name in document.get("parameters") or ():
        yield from _slots_within(_Slot(name, document["parameters"], name), are_shares=False)
    for name in document.get("conditions") or ():
        yield from _slots_within(_Slot(name, document["conditions"], name), are_shares=True)
    for owner, written, keys in _owners(model, document):
        for key in keys:
            are_shares = key in KEYS and KEYS[key].type in (SHARES, MOVES)
            yield from _slots_within(_Slot(f"{owner}.{key}", written, key), are_shares)


def _owners(model: Model, document: Document) -> Iterator[tuple[str, Document, Iterable[str]]]:
    """Yield each node, shock, component and judge, with what is written for it and the keys that it may have."""
    for name, node in model.nodes.items():
        yield name, entry_of(document, node), node.traits.keys
    for name in model.shocks:
        yield name, document["shocks"][name], SHOCK_CHANCES
    components = document.get("components") or {}
    for name in components:
        components[name] = components[name] or {}
        keys = dict.fromkeys(components[name])
        for node in model.nodes.values():
            if node.component == name:
                keys |= dict.fromkeys(node.traits.keys)
        yield name, components[name], keys
    if model.judge:
        yield "judge", document["judge"], document["judge"]
    if model.varied:
        yield KEY, document[KEY], ["spread"]


def _slots_within(slot: _Slot, are_shares: bool) -> Iterator[_Slot]:
    """Yield a slot and those nested in it, under the names that `FormReader` gives their parameters."""
    yield slot
    name = slot.name
    value = slot.holder.get(slot.key) if isinstance(slot.holder, dict) else slot.holder[slot.key]
    if not isinstance(value, dict):
        return
    if shares_mark(value) == "by":
        if not isinstance(value["values"], str):  # An agent's table may be unknown as a whole.
            for inner in _level_slots(name, value["values"]):
                yield from _slots_within(inner, are_shares)
    elif are_shares:
        for option in levels_written(value):
            yield _Slot(f"{name}[{option}]", value, option, is_share=True)
    elif "pooled" in value:
        yield _Slot(f"{name}.pooled", value, "pooled")
        yield _Slot(f"{name}.spread", value, "spread")
    elif "base" in value:
        yield from _slots_within(_Slot(f"{name}.base", value, "base"), are_shares=False)
        for terms in (value.get("loadings") or {}, value.get("slopes") or {}):
            yield from (_Slot(f"{name}.{term}", terms, term) for term in terms)


def _level_slots(name: str, values: Document | list[object]) -> list[_Slot]:
    if isinstance(values, dict):
        return [_Slot(f"{name}[{level}]", values, level) for level in values]
    return [_Slot(f"{name}[{position + 1}]", values, position) for position in range(len(values))]
