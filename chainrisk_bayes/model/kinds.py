"""The kinds of node: their keys, their facts and their traits.

Code that cares about one trait asks for it: ``node.traits.flags``. Code that differs for each kind looks itself up
in a `ByKind`, or ends its `match` by raising `UnhandledKind`. A new kind is then never taken for an old one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import ALWAYS, NEVER
from chainrisk_bayes.model.values import (
    AT,
    CHANCE,
    LATENCY,
    MOVES,
    NAME,
    NON_NEGATIVE,
    SHARES,
    SPREAD,
    TEXT,
    TOOLS,
    Choice,
    Flag,
    NodeCount,
    ValueType,
    Whole,
    Width,
)

DEFAULT_KIND = "stage"
BY_RUN = 0  # The `k` of a voter whose candidates differ in number from run to run: a majority of them.
TOOL_KINDS = ("stage", "check", "stop")
STOPS = ("unknown_outcome", "escalated", "blocked", "clarified", "abstained")  # Highest rank first.
ACTIONS = ("read", "write", "external", "irreversible")
STEP_TYPES = ("classification", "internal_write", "queued_job", "outgoing_message", "money", "external_write")


@dataclass(frozen=True, kw_only=True)
class Kind:
    """One kind of node. The traits have no defaults, so that a new kind has to state each."""

    own_keys: tuple[str, ...]
    required: Mapping[str, str]  # Each with any advice to give when it is missing.
    defaults: Mapping[str, object] = field(default_factory=dict)  # Where they differ from those in `KEYS`.
    facts: tuple[str, ...]  # An effect has further ones.

    has_defects: bool  # It draws `error`, and a shock's hit is a defect there.
    calls: bool  # It makes calls, which may time out or be effects.
    routes: bool  # It hands the work to one of its successors.
    flags: bool  # It flags work, so a loop or a fallback may start at it. A shock's hit blinds it.
    polls: bool  # Its inputs are its members, and it flags when `k` of them do.
    votes: bool  # It needs `k` of its inputs to agree, and else stops the work as `on_split`.
    ends_work: bool  # No work leaves it, and no shock hits it.
    uses_tools: bool  # It calls tools of its own choosing, before its own defects.
    candidate_chance: str | None  # If its inputs are candidates: the key that holds for their number only.

    @property
    def joins(self) -> bool:
        """Whether it chooses among candidates, where other nodes merge their inputs."""
        return self.candidate_chance is not None

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return (*_COMMON_KEYS, *self.own_keys)

    @cached_property
    def chance_keys(self) -> tuple[str, ...]:
        return tuple(key for key in self.keys if key in CHANCE_KEYS)


_COMMON_KEYS = ("kind", "component", "latency", "cost", "step_type", "at", "note")
_DEFECT_KEYS = ("error", "detect", "recover", "on_unrecovered")
EFFECT_KEYS = ("applied", "readback", "compensate", "idempotent")
_DEFECT_FACTS = ("ran", "defect", "detected", "recovered", "wrong")
_CHECK_FACTS = ("ran", "flagged", "recovered", "wrong")

KINDS: Mapping[str, Kind] = {
    "stage": Kind(
        own_keys=(*_DEFECT_KEYS, "action", "retries", "timeout", *EFFECT_KEYS, "copies"),
        required={"error": "Write `error: 0` for a step that cannot fail."},
        facts=(*_DEFECT_FACTS, "timed_out"),
        has_defects=True,
        calls=True,
        routes=False,
        flags=False,
        polls=False,
        votes=False,
        ends_work=False,
        uses_tools=False,
        candidate_chance=None,
    ),
    "router": Kind(
        own_keys=(*_DEFECT_KEYS, "routes"),
        required={"routes": ""},
        facts=_DEFECT_FACTS,
        has_defects=True,
        calls=False,
        routes=True,
        flags=False,
        polls=False,
        votes=False,
        ends_work=False,
        uses_tools=False,
        candidate_chance=None,
    ),
    "redundant": Kind(
        own_keys=(*_DEFECT_KEYS, "select"),
        required={"select": ""},
        facts=_DEFECT_FACTS,
        has_defects=True,
        calls=False,
        routes=False,
        flags=False,
        polls=False,
        votes=False,
        ends_work=False,
        uses_tools=False,
        candidate_chance="select",
    ),
    "voter": Kind(
        own_keys=(*_DEFECT_KEYS, "k", "agree", "on_split"),
        required={},
        defaults={"agree": ALWAYS, "k": BY_RUN},
        facts=_DEFECT_FACTS,
        has_defects=True,
        calls=False,
        routes=False,
        flags=False,
        polls=False,
        votes=True,
        ends_work=False,
        uses_tools=False,
        candidate_chance="agree",
    ),
    "check": Kind(
        own_keys=("detect", "false_alarm", "recover", "on_flag"),
        required={"detect": ""},
        facts=_CHECK_FACTS,
        has_defects=False,
        calls=False,
        routes=False,
        flags=True,
        polls=False,
        votes=False,
        ends_work=False,
        uses_tools=False,
        candidate_chance=None,
    ),
    "panel": Kind(
        own_keys=("k", "spread", "recover", "on_flag"),
        required={},
        facts=_CHECK_FACTS,
        has_defects=False,
        calls=False,
        routes=False,
        flags=True,
        polls=True,
        votes=False,
        ends_work=False,
        uses_tools=False,
        candidate_chance=None,
    ),
    "agent": Kind(
        own_keys=(*_DEFECT_KEYS, "steps", "on_limit", "tools", "next"),
        required={
            "steps": "That is the most calls that it may make.",
            "tools": "",
            "next": "Write `next: unknown` to learn from a ledger which tool follows which.",
        },
        facts=_DEFECT_FACTS,
        has_defects=True,
        calls=False,
        routes=False,
        flags=False,
        polls=False,
        votes=False,
        ends_work=False,
        uses_tools=True,
        candidate_chance=None,
    ),
    "stop": Kind(
        own_keys=("outcome",),
        required={"outcome": ""},
        facts=("ran", "wrong"),
        has_defects=False,
        calls=False,
        routes=False,
        flags=False,
        polls=False,
        votes=False,
        ends_work=True,
        uses_tools=False,
        candidate_chance=None,
    ),
}


@dataclass(frozen=True)
class Key:
    """A key of a node, and a field of `Node`. The default also stands where the node's kind has no such key."""

    type: ValueType
    default: object


KEYS: Mapping[str, Key] = {
    "kind": Key(Choice(tuple(KINDS)), DEFAULT_KIND),
    "component": Key(NAME, None),
    "latency": Key(LATENCY, None),
    "cost": Key(NON_NEGATIVE, 0.0),
    "step_type": Key(Choice(STEP_TYPES), None),
    "at": Key(AT, ()),
    "note": Key(TEXT, ""),
    "routes": Key(SHARES, None),
    # The order of the chances is that of a node's rows in a table of draws, which stored results rely on.
    "error": Key(CHANCE, NEVER),
    "detect": Key(CHANCE, NEVER),
    "recover": Key(CHANCE, NEVER),
    "false_alarm": Key(CHANCE, NEVER),
    "select": Key(CHANCE, NEVER),
    "agree": Key(CHANCE, NEVER),
    "timeout": Key(CHANCE, NEVER),
    "applied": Key(CHANCE, NEVER),
    "readback": Key(CHANCE, NEVER),
    "compensate": Key(CHANCE, NEVER),
    "on_unrecovered": Key(Choice(("none", *STOPS)), None),
    "action": Key(Choice(ACTIONS), "read"),
    "retries": Key(Whole(0, limits.RETRIES), 0),
    "copies": Key(Width(), 1),
    "idempotent": Key(Flag(), False),
    "k": Key(NodeCount(), 1),  # A majority, at a node that votes or polls.
    "spread": Key(SPREAD, None),
    "on_split": Key(Choice(STOPS), "abstained"),
    "on_flag": Key(Choice(STOPS), "blocked"),
    "outcome": Key(Choice(STOPS), "blocked"),
    "steps": Key(Whole(1, limits.STEPS), 0),
    "on_limit": Key(Choice(STOPS), "blocked"),
    "tools": Key(TOOLS, ()),
    "next": Key(MOVES, ()),
}
CHANCE_KEYS = tuple(name for name, key in KEYS.items() if key.type == CHANCE)
DRAWN_KEYS = tuple(name for name, key in KEYS.items() if key.type in (SHARES, CHANCE))


class UnhandledKind(NotImplementedError):
    """A part of the package was not taught a kind of node. This is a fault of the package, never of its input."""

    def __init__(self, part: str, kind: str) -> None:
        super().__init__(f"Nodes of the kind {kind!r} are not handled in {part}.")


class ByKind[T](dict[str, T]):
    """What one part of the package does for each kind of node.

    >>> shapes = ByKind("the diagram", stage="box", check="diamond")
    >>> shapes["check"]
    'diamond'
    >>> shapes["voter"]
    Traceback (most recent call last):
    chainrisk_bayes.model.kinds.UnhandledKind: Nodes of the kind 'voter' are not handled in the diagram.
    """

    def __init__(self, part: str, /, **entries: T) -> None:
        super().__init__(entries)
        self.part = part

    def __missing__(self, kind: str) -> T:
        raise UnhandledKind(self.part, kind)
