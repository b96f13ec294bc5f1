"""Reads nodes and the components whose keys they share."""

from collections.abc import Mapping
from typing import Any

from chainrisk_bayes.model.chances import NEVER, held_at, slopes_of
from chainrisk_bayes.model.checker import Checker, Place
from chainrisk_bayes.model.copies import majority
from chainrisk_bayes.model.covariates import STEP
from chainrisk_bayes.model.description import Node
from chainrisk_bayes.model.forms import FormReader, Site
from chainrisk_bayes.model.kinds import CHANCE_KEYS, DEFAULT_KIND, EFFECT_KEYS, KEYS, KINDS, TOOL_KINDS
from chainrisk_bayes.model.values import Nested
from chainrisk_bayes.wording import with_article

type Values = dict[str, Any]  # By key. Each has the type of its field of `Node`.

_DEFAULTS: Values = {name: key.default for name, key in KEYS.items()}
# Kind by kind, which is how a message lists them.
_KNOWN_KEYS = dict.fromkeys(key for kind in KINDS.values() for key in kind.keys)
_MISPLACED = {
    "attempts": (
        "That is a loop's: write loop(step, check, attempts=3), or put it on the edge from a check back to an earlier "
        "step. To repeat a call that timed out, use `retries`."
    ),
    "affects": "That belongs to a shock, in the model's `shocks`.",
    **dict.fromkeys(("shocks", "deadline", "task_variation", "top_events"), "That is a key of the whole pipeline."),
    **dict.fromkeys(("loadings", "slopes"), "That belongs in a chance, beside its `base`."),
}
_STOP_KEYS = ("on_flag", "on_split", "on_unrecovered")
_NOT_OF_A_TOOL = ("timeout", "retries", "applied", "readback", "compensate", "copies")


def read_keys(forms: FormReader, written: object, place: Place, owner: str) -> Values:
    """Return the values of a node's or a component's own keys."""
    values = {}
    for key, value in forms.check.mapping(written, place, _KNOWN_KEYS, misplaced=_MISPLACED).items():
        site = Site((*place, key), f"{owner}.{key}")
        values[key] = forms.read(KEYS[key].type, value, site)
    return values


def read_components(forms: FormReader, section: Mapping[str, object]) -> dict[str, Values]:
    components = {name: read_keys(forms, written, ("components", name), name) for name, written in section.items()}
    for name, values in components.items():
        if "component" in values:
            message = "a component cannot take another. Share chances with `use`."
            forms.check.fail(("components", name, "component"), message)
    return components


def read_node(
    forms: FormReader,
    name: str,
    written: object,
    components: Mapping[str, Values],
    incoming: int = 0,
    agent: str | None = None,
) -> Node:
    """Return a node, or a tool of an `agent`, with its component's keys taken in.

    `incoming` counts its edges, those of loops aside.
    """
    check = forms.check
    place = ("nodes", agent, "tools", name) if agent else ("nodes", name)
    own = read_keys(forms, written, place, name)
    component = None
    if "component" in own:
        component = check.reference(own["component"], (*place, "component"), components, "component")
    shared = components[component] if component else {}
    kind: str = (shared | own).get("kind", DEFAULT_KIND)
    if agent and kind not in TOOL_KINDS:
        check.fail(place, f"a tool is a stage, a check or a stop, and this is {with_article(kind)}.")
        return Node(name, **_DEFAULTS, agent=agent)
    traits = KINDS[kind]

    _check_own_keys(check, place, kind, own)
    values = {key: value for key, value in (shared | own).items() if key in traits.keys}
    for key in sorted(shared.keys() - own.keys()):
        if key in values:
            is_form = isinstance(KEYS[key].type, Nested) and key != "at"
            form = shared[key] if is_form else NEVER  # Any key counts towards the limit.
            forms.alias(f"{name}.{key}", f"{component}.{key}", form)
        else:
            text = f"{name!r} is {with_article(kind)}, so {key!r} of its component {component!r} does not apply."
            check.warn("key_unused", text, name)

    # A misspelt component may well hold what is missing.
    if component or "component" not in own:
        _check_required_keys(check, place, kind, values)
    if traits.joins and not incoming:
        check.fail(place, f"a {kind} node needs incoming edges from its candidates.")
    elif traits.polls and not incoming:
        check.fail(place, "a panel needs incoming edges from its members, which are checks.")
    elif traits.polls:
        values["k"] = _flags_needed(check, name, values.get("k"), incoming)
    if agent:
        values = _as_tool(forms, place, values) | {"agent": agent}
    _check_effect_keys(check, name, values)
    if "at" in values:
        values |= _fixed_at(forms, name, values, dict(shared.get("at", ())) | dict(own.get("at", ())))

    fields: Values = {**_DEFAULTS, **traits.defaults, **values, "component": component}
    return Node(name, **fields)


def _as_tool(forms: FormReader, place: Place, values: Values) -> Values:
    """Return a tool's values. Its chances are those of a first call, and each step moves them on from there."""
    for key in _NOT_OF_A_TOOL:
        if key in values:
            remedy = "Count a call that fails loudly under `error` and `detect`, and let `next` call it again."
            if key == "copies":
                remedy = "Let `next` call it again, or put a stage with `copies` beside the agent."
            forms.check.fail((*place, key), f"a tool has no {key!r}. {remedy}")
    if STEP.name in dict(values.get("at", ())):
        forms.check.fail((*place, "at"), "a tool's `step` is the number of its call, and cannot be fixed.")
    first = {STEP.name: forms.covariates.get(STEP.name, STEP).x([1]).item()}
    chances = {key: held_at(values[key], first) for key in CHANCE_KEYS if key in values}
    kept = {key: value for key, value in values.items() if key not in _NOT_OF_A_TOOL}
    return kept | chances | {"stops_flagged": "on_flag" in values}


def _fixed_at(forms: FormReader, name: str, values: Values, at: Mapping[str, float]) -> Values:
    """Return a node's `at`, and its chances with those covariates fixed."""
    xs = {covariate: forms.covariates[covariate].x([value]).item() for covariate, value in at.items()}
    chances = {key: held_at(values[key], xs) for key in CHANCE_KEYS if key in values}
    used = {slope.covariate for chance in chances.values() for slope in slopes_of(chance)}
    for covariate in sorted(at.keys() - used - {values.get("copies")}):
        text = f"No chance of {name!r} has a slope on {covariate!r}, so its `at` plays no part."
        forms.check.warn("key_unused", text, name)
    return chances | {"at": tuple(sorted(at.items()))}


def _check_own_keys(check: Checker, place: Place, kind: str, own: Values) -> None:
    for key in own:
        if key not in KINDS[kind].keys:
            others = " or ".join(other for other, traits in KINDS.items() if key in traits.keys)
            stop = next((other for other in _STOP_KEYS if other in KINDS[kind].keys), None)
            hint = f" Did you mean {stop!r}?" if stop and key in _STOP_KEYS else ""
            check.fail(
                (*place, key), f"{with_article(kind)} has no key {key!r}; a node with `kind: {others}` has.{hint}"
            )


def _check_required_keys(check: Checker, place: Place, kind: str, values: Values) -> None:
    for key, advice in KINDS[kind].required.items():
        if key not in values:
            check.fail(place, f"{with_article(kind)} requires the key {key!r}. {advice}".rstrip())


def _flags_needed(check: Checker, name: str, k: int | None, members: int) -> int:
    if k is None:
        return majority(members)
    if k > members:
        check.fail(("nodes", name, "k"), f"k is {k}, but with {members} members it has to be from 1 to {members}.")
    return k


def _check_effect_keys(check: Checker, name: str, values: Values) -> None:
    if values.get("action", "read") == "read":
        for key in EFFECT_KEYS:
            if key in values:
                text = f"{name!r} only reads, so its {key!r} plays no part. Did you leave out `action`?"
                check.warn("key_unused", text, name)
    elif "timeout" in values and "applied" not in values:
        message = "an effect with `timeout` requires `applied`: the chance that a timed-out call took effect."
        check.fail(("nodes", name), message)
