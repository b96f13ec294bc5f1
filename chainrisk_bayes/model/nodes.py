"""Reads nodes and the components whose keys they share."""

from collections.abc import Mapping
from typing import Any

from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import ALWAYS
from chainrisk_bayes.model.checker import Place, as_name
from chainrisk_bayes.model.description import ACTIONS, CHANCE_KEYS, STEP_TYPES, STOPS, Node
from chainrisk_bayes.model.forms import FormReader, Site

_EVERY_KIND = ("kind", "component", "latency", "cost", "step_type", "note")
_DEFECTS = ("error", "detect", "recover", "on_unrecovered")
_OF_EFFECTS = ("applied", "readback", "compensate", "idempotent")
KEYS = {
    "stage": (*_EVERY_KIND, *_DEFECTS, "action", "retries", "timeout", *_OF_EFFECTS),
    "router": (*_EVERY_KIND, *_DEFECTS, "routes"),
    "redundant": (*_EVERY_KIND, *_DEFECTS, "select"),
    "voter": (*_EVERY_KIND, *_DEFECTS, "k", "agree", "on_split"),
    "check": (*_EVERY_KIND, "detect", "false_alarm", "recover", "on_flag"),
    "stop": (*_EVERY_KIND, "outcome"),
}
REQUIRED = {"stage": "error", "router": "routes", "redundant": "select", "check": "detect", "stop": "outcome"}
ALL_KEYS = tuple(dict.fromkeys(key for keys in KEYS.values() for key in keys))
CHOICES: dict[str, tuple[str, ...]] = {
    "kind": tuple(KEYS),
    "on_unrecovered": ("none", *STOPS),
    "on_split": STOPS,
    "on_flag": STOPS,
    "outcome": STOPS,
    "action": ACTIONS,
    "step_type": STEP_TYPES,
}


def read_keys(forms: FormReader, written: Any, place: Place, owner: str) -> dict[str, Any]:
    """Return the values of a node's or a component's own keys."""
    keys = forms.check.mapping(written, place, ALL_KEYS)
    return {key: _value(forms, key, value, Site((*place, key), f"{owner}.{key}")) for key, value in keys.items()}


def _value(forms: FormReader, key: str, value: Any, site: Site) -> Any:
    check, place = forms.check, site.place
    if key in CHANCE_KEYS:
        return forms.chance(value, site)
    if key == "on_unrecovered" and as_name(value).casefold() == "none":
        return None
    if key in CHOICES:
        return check.choice(value, place, CHOICES[key])
    match key:
        case "routes":
            return forms.shares(value, site)
        case "latency":
            return forms.latency(value, site)
        case "k":
            return check.whole(value, place, 1, limits.NODES)
        case "retries":
            return check.whole(value, place, 0, limits.RETRIES)
        case "idempotent":
            return check.flag(value, place)
        case "cost":
            return check.number(value, place, least=0)
    return check.text(value, place)


def read_node(
    forms: FormReader, name: str, written: Any, components: Mapping[str, Mapping[str, Any]], incoming: int
) -> Node:
    check, place = forms.check, ("nodes", name)
    own = read_keys(forms, written, place, name)
    component = None
    if "component" in own:
        component = check.reference(own["component"], (*place, "component"), components, "component")
    shared = components[component] if component else {}
    kind = own.get("kind", shared.get("kind", "stage"))
    for key in own.keys() - KEYS[kind]:
        kinds = " or ".join(other for other, keys in KEYS.items() if key in keys)
        check.fail((*place, key), f"a {kind} has no key {key!r}; a node with `kind: {kinds}` has.")
    keys: dict[str, Any] = {key: value for key, value in {**shared, **own}.items() if key in KEYS[kind]}
    for key in sorted(shared.keys() - own.keys()):
        if key in keys:
            forms.alias(f"{name}.{key}", f"{component}.{key}", shared[key])
        else:
            check.warn(
                "key_unused", f"{name!r} is a {kind}, so {key!r} of its component {component!r} does not apply.", name
            )

    if kind in REQUIRED and REQUIRED[kind] not in keys and (component or "component" not in own):
        mend = " Write `error: 0` for a step that cannot fail." if kind == "stage" else ""
        check.fail(place, f"a {kind} requires the key {REQUIRED[kind]!r}.{mend}")
    if kind in ("voter", "redundant") and not incoming:
        check.fail(place, f"a {kind} node needs incoming edges from its candidates.")
    elif kind == "voter":
        keys = {"k": incoming // 2 + 1, "agree": ALWAYS, **keys}
        if not incoming / 2 < keys["k"] <= incoming:
            reach = f"from {incoming // 2 + 1} to {incoming}"
            check.fail((*place, "k"), f"k is {keys['k']}, but with {incoming} incoming edges it has to be {reach}.")
    if keys.get("action", "read") == "read":
        for key in (key for key in _OF_EFFECTS if key in keys):
            check.warn(
                "key_unused", f"{name!r} only reads, so its {key!r} plays no part. Did you leave out `action`?", name
            )
    elif "timeout" in keys and "applied" not in keys:
        check.fail(place, "an effect with `timeout` requires `applied`: the chance that a timed-out call took effect.")
    keys.update(kind=kind, component=component)
    return Node(name, **keys)
