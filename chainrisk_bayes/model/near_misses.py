"""Tells a user's own attribute of a graph from a key of ours that is misspelt or misplaced.

A key that is passed over is a silently wrong number, and a refused attribute only needs another name. So doubt refuses.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache

import numpy as np

from chainrisk_bayes.model.checker import as_number
from chainrisk_bayes.model.distributions import is_distribution
from chainrisk_bayes.model.edges import SHARED
from chainrisk_bayes.model.grammar import CHANCE_FORMS, EDGE, MODEL, SHOCK
from chainrisk_bayes.model.kinds import CHANCE_KEYS, DEFAULT_KIND, KEYS, KINDS

OWN_MARK = "_"  # A name that starts with it is always the user's.


@dataclass(frozen=True, eq=False)
class Part:
    """The graph, a node or an edge. `misplaced` says where other keys belong, and `telling` whose value a word is."""

    keys: tuple[str, ...]
    misplaced: Mapping[str, str]
    telling: Mapping[str, str] = field(default_factory=dict)


_OF_STEPS = (*CHANCE_KEYS, "retries", "latency", "cost", "routes", "on_flag")
_ON_A_LOOP = "on the edge from a check back to an earlier step"
GRAPH = Part(
    (*(key for key in MODEL.keys if key not in ("nodes", "edges", "attributes")), "node_default", "edge_default"),
    dict.fromkeys(_OF_STEPS, "on a node, or in `node_default`") | {"attempts": _ON_A_LOOP, "target": "in `top_events`"},
)
NODE = Part(
    tuple(KEYS),
    dict.fromkeys(("shocks", "deadline", "task_variation", "top_events"), "on the graph")
    | dict.fromkeys(("loadings", "slopes"), "in a chance, beside its `base`")
    | {"attempts": _ON_A_LOOP, "affects": "in a shock, on the graph"},
    {kind: "kind" for kind in KINDS if kind != DEFAULT_KIND} | {"irreversible": "action"},
)
LINK = Part(
    (*(key for key in EDGE.keys if key not in ("from", "to")), SHARED),
    dict.fromkeys(_OF_STEPS, "on a node") | {"shocks": "on the graph"},
    {"flagged": "when", "fallback": "when"},
)

_CHANGE_NO_FIGURE = ("name", "note", "format")
_ORDINARY = {
    "route",
    "router",
    "retrieve",
    "receiver",
    "const",
    "share",
    "shard",
    "sharded",
    "stocks",
    "rewrites",
    "headline",
}
_LIKENESS = 0.8  # One slip in five letters.
_ENDING = re.compile(r"(?<=\w{4})(ations?|ate[ds]?|ions?|ments?|ency|ence|ent|able|ing|ies|ied|ed|es|s|y|e)$")
_MEASURES = {"p", "pr", "prob", "probability", "chance", "rate", "pct", "percent", "prior", "mean", "avg", "is", "of"}
_MEASURES |= {"per", "call", "median"}
_UNITS = {"max", "n", "num", "count", "limit", "ms", "s", "sec", "secs", "seconds", "usd", "eur"}
_UNITS |= {"p50", "p95", "p99"}
_OTHER_WORDS = {
    "error": ("err", "fail", "failure", "defect"),
    "detect": ("recall", "sensitivity", "tpr"),
    "false_alarm": ("false_positive", "fpr", "fp"),
    "timeout": ("timed_out",),
    "k": ("quorum", "threshold", "votes", "min_votes", "min_flags"),
    "attempts": ("tries", "retries", "retry", "iterations"),
}


def objection(part: Part, name: object, value: object, written: Collection[str], takes: tuple[str, ...]) -> str:
    """Return why an attribute cannot pass as the user's own, or nothing.

    `written` are the keys that its owner has, and `takes` those that it could have.
    """
    if not isinstance(name, str) or name.startswith(OWN_MARK):
        return ""
    if why := _by_name(part, name, takes):
        return why
    for key in _hinted_at(name, takes):
        # Beside an `error`, an `error_budget` is something else.
        if key not in written and (_is_other_word(name, key) or _is_like_a_chance(value)):
            return f"Did you mean {key!r}?"
    if _holds_a_shock(value):
        return "A shock belongs in `shocks`, on the graph."
    word = _core(name) if isinstance(value, bool | np.bool_) and value else value  # As in `is_irreversible=True`.
    meant = part.telling.get(word.casefold()) if isinstance(word, str) else None
    if meant and meant not in written and "attempts" not in written:
        return f"Did you mean {meant}={word!r}?" if part is NODE else "Did you mean when='flagged'?"
    return ""


def _holds_a_shock(value: object) -> bool:
    entries = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    return any(isinstance(each, Mapping) and each.keys() >= set(SHOCK.required) for each in (value, *entries))


def _in_question(name: str, keys: Collection[str]) -> list[str]:
    """A chance has no unit, so `timeout_ms` is not ours."""
    has_unit = not _UNITS.isdisjoint(_words(name))
    return [key for key in keys if key not in _CHANGE_NO_FIGURE and not (has_unit and key in CHANCE_KEYS)]


@lru_cache(maxsize=4096)
def _by_name(part: Part, name: str, takes: tuple[str, ...]) -> str:
    near = [key for key in _in_question(name, part.keys) if _is_misspelt(name, key)]
    near += [key for key in _in_question(name, takes) if _is_reworded(name, key) or _is_misspelt(_core(name), key)]
    if near:
        return f"Did you mean {near[0]!r}?"
    for key in _in_question(name, part.misplaced):
        if _is_reworded(name, key):
            return f"The key {key!r} belongs {part.misplaced[key]}."
    return ""


@lru_cache(maxsize=4096)
def _hinted_at(name: str, takes: tuple[str, ...]) -> list[str]:
    """Return the keys that it is another word for, and the chances that it mentions."""
    stems = set(map(_stem, _words(name)))
    mentioned = [key for key in CHANCE_KEYS if stems.issuperset(map(_stem, _words(key)))]
    return [key for key in _in_question(name, takes) if key in mentioned or _is_other_word(name, key)]


def _is_other_word(name: str, key: str) -> bool:
    return any(_is_reworded(name, word) for word in _OTHER_WORDS.get(key, ()))


def _is_misspelt(name: str, key: str) -> bool:
    """Whether it differs in case or separators, or by a slip of the hand: `Error`, `false-alarm`, `retires`."""
    typed, meant = "".join(_words(name)), key.replace("_", "")
    if typed == meant:
        return True
    if len(meant) < 4 or typed in _ORDINARY or len(typed) > len(meant) + 1:
        return False
    if sorted(typed) == sorted(meant) or (len(meant) > 4 and meant[1:] in (typed, typed[1:])):
        return True
    return typed[:1] == meant[0] and SequenceMatcher(None, typed, meant).ratio() >= _LIKENESS


def _is_reworded(name: str, key: str) -> bool:
    """Whether it is another form of the word, with or without a measure: `detection`, `p_error`, `max_retries`."""
    typed, meant = _core(name), key.replace("_", "")
    return typed not in _ORDINARY and _stem(typed) in (meant, _stem(meant))


def _core(name: str) -> str:
    return "".join(word for word in _words(name) if word not in _MEASURES | _UNITS)


def _words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200])
    return tuple(re.findall(r"[^\W_]+", spaced.casefold()))


def _stem(word: str) -> str:
    return _ENDING.sub("", word)


def _is_like_a_chance(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(mark in value for mark in CHANCE_FORMS)
    number = as_number(value)
    return is_distribution(value) or (number is not None and 0 < number < 1)
