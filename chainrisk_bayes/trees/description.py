"""A fault tree as plain immutable data, whether it was read from a file or compiled from a pipeline."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from chainrisk_bayes.model.chances import TASK, WORK
from chainrisk_bayes.trees.agents.passages import Passage
from chainrisk_bayes.trees.expressions import Expression, Value, is_deviate, parameters_in
from chainrisk_bayes.trees.ids import EventIds, completed

OPERATORS = ("and", "or", "atleast", "not", "xor", "nand", "nor", "iff", "imply", "cardinality")
ALARM_NOTE = "The result that this tree was exported from had an alarm, so its chances are in doubt"


@dataclass(frozen=True)
class Gate:
    """`inputs` name gates, basic events and house events. `k` and `most` bound an atleast or cardinality gate.

    A `nested` gate is a formula inside another gate, with no name or label of its own.
    """

    name: str
    operator: str
    inputs: tuple[str, ...]
    k: int = 0
    most: int = 0
    label: str = ""
    nested: bool = False


@dataclass(frozen=True)
class BasicEvent:
    """An event that is independent of all others, given the latents, unless it is a level of a `choice`.

    Exactly one level of a choice happens, and a level's `chance` is its chance given that no earlier level did.

    `role` is initiator, barrier, hit, or state: a route, level or flag, which is nothing going wrong. `item` is the
    row of the importance table that the event belongs to, and `node` and `layer` group those rows. `short` is its name
    in a cut set, where the levels stand beside it. `ballot` names the execution of a panel with a spread that the event
    is part of: each has its own value of the latent `WORK`.
    """

    name: str
    chance: Value
    label: str = ""
    role: str = "initiator"
    item: str = ""
    node: str = ""
    layer: str = ""
    choice: str = ""
    short: str = ""
    undeveloped: bool = False
    ballot: str = ""

    @property
    def counts_in_order(self) -> bool:
        """Whether it adds to a cut set's order. A state is no failure, and a hit follows from its shock."""
        return self.role not in ("state", "hit")


def state(name: str, label: str) -> BasicEvent:
    return BasicEvent(name, 1.0, label, role="state")


def conditional(levels: Sequence[BasicEvent], shares: Sequence[float]) -> list[BasicEvent]:
    """Give each level of a choice its chance given that no earlier one holds."""
    left = list(itertools.accumulate(reversed(shares)))[::-1]
    return [replace(level, chance=share / rest) for level, share, rest in zip(levels, shares, left, strict=True)]


def varied_among(events: Mapping[str, BasicEvent], latent: str) -> dict[str, Expression]:
    """Return the chance of each event that differs with a latent: `TASK` or `WORK`."""
    chances = {name: event.chance for name, event in events.items() if isinstance(event.chance, Expression)}
    varied = {name: chance for name, chance in chances.items() if chance.operator == "varied"}
    return {name: chance for name, chance in varied.items() if chance.arguments[-1] == latent}


@dataclass(frozen=True)
class HouseEvent:
    name: str
    state: bool = False
    label: str = ""


@dataclass(frozen=True, eq=False)
class Tree:
    """Gates and parameters each come after all that they use. A deviate is always a whole parameter.

    `occurrences` has, for each importance item that is more than one basic event, the gates or events at which it
    happens. `splits` has, by router and by condition, the gate or event of each route and level. `latents` are
    standard normal values that chances use and that are summed out on a grid of `levels` points each. `error` is the
    relative error that any grid leaves in the top event. `sources` has each input file's SHA-256. In a `whole` tree,
    events under no top gate have their importance too. `stated_ids` are the `ids` that its source gave it. The
    chance of an agent's event is the name of an output of one of the `passages`.
    """

    name: str
    tops: tuple[str, ...]
    gates: Mapping[str, Gate]
    events: Mapping[str, BasicEvent]
    houses: Mapping[str, HouseEvent] = field(default_factory=dict)
    parameters: Mapping[str, Value] = field(default_factory=dict)
    occurrences: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    splits: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    latents: tuple[str, ...] = ()
    levels: int = 1
    error: float = 0.0
    whole: bool = False
    targets: Mapping[str, float] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    units: Mapping[str, str] = field(default_factory=dict)  # Of the parameters that are times or rates.
    stated_ids: Mapping[str, str] = field(default_factory=dict)
    passages: tuple[Passage, ...] = ()

    @property
    def is_of_pipeline(self) -> bool:
        return bool(self.passages) or any(event.layer for event in self.events.values())

    @cached_property
    def ids(self) -> Mapping[str, str]:
        """The short id of each gate and event, of each name in a cut set, and of each row of importance.

        An event has one id at all its levels. A NOT that has no name of its own is its input's id after a slash.
        """
        known = self.stated_ids
        if self.is_of_pipeline and not known:  # An earlier release stored it.
            numbers = EventIds()
            for event in self.events.values():
                numbers.add(event.short or event.name, event.item, is_state=event.role == "state")
            known = numbers.by_name
        levels = {name: known[event.short] for name, event in self.events.items() if event.short in known}
        negations = [gate for gate in self.gates.values() if gate.nested and gate.operator == "not"]
        gates = self.gates.keys() - {gate.name for gate in negations}
        unnamed = [
            *((name, "T") for name in self.tops),
            *((name, "G") for name in reversed(list(self.gates)) if name in gates),
            *((name, "H" if event.role == "state" else "E") for name, event in self.events.items()),
            *((name, "H") for name in self.houses),
        ]
        ids = completed({**known, **levels}, unnamed, keep_names=not self.is_of_pipeline)
        for gate in negations:
            ids[gate.name] = f"/{ids[gate.inputs[0]]}"
        return ids

    @property
    def alarm_notes(self) -> list[str]:
        """The notes that stand for the alarms of the result that this tree was exported from."""
        return [note for note in self.notes if note.startswith(ALARM_NOTE)]

    @cached_property
    def deviates(self) -> tuple[str, ...]:
        """The parameters that are drawn. All else follows from them."""
        return tuple(name for name, value in self.parameters.items() if is_deviate(value))

    @cached_property
    def varied(self) -> Mapping[str, Expression]:
        """The chance of each event that differs between tasks."""
        return varied_among(self.events, TASK)

    @cached_property
    def varied_in_calls(self) -> Sequence[tuple[str, Expression]]:
        """Each chance in an agent's calls that differs between tasks, with its item."""
        inputs = [each for passage in self.passages for each in passage.inputs]
        chances = dict.fromkeys((each.item, chance) for each in inputs for chance in each.chances)
        return [
            (item, chance) for item, chance in chances if isinstance(chance, Expression) and chance.operator == "varied"
        ]

    @property
    def by_task(self) -> bool:
        """Whether any chance differs between tasks."""
        return bool(self.varied or self.varied_in_calls)

    @cached_property
    def of_agents(self) -> Mapping[str, int]:
        """The number of each agent's event, by the name of its chance."""
        outputs = {name for passage in self.passages for name in passage.outputs}
        return {str(event.chance): n for n, event in enumerate(self.events.values()) if event.chance in outputs}

    @cached_property
    def votes(self) -> Mapping[str, Expression]:
        """The chance of each event that differs with a panel's latent."""
        return varied_among(self.events, WORK)

    @cached_property
    def ballots(self) -> Mapping[str, tuple[str, ...]]:
        """The events of each ballot."""
        return self._grouped(lambda event: event.ballot)

    @cached_property
    def most_members(self) -> int:
        """The most members that one ballot has events of."""
        members = ({self.events[name].node for name in names if name in self.votes} for names in self.ballots.values())
        return max(map(len, members), default=0)

    @property
    def has_latents(self) -> bool:
        """Whether its figures are summed over any latent, be it a panel's."""
        return bool(self.latents or self.ballots)

    @cached_property
    def choices(self) -> Mapping[str, tuple[str, ...]]:
        """The levels of each choice, in order."""
        return self._grouped(lambda event: event.choice)

    def _grouped(self, group_of: Callable[[BasicEvent], str]) -> dict[str, tuple[str, ...]]:
        groups: dict[str, list[str]] = {}
        for event in self.events.values():
            if group := group_of(event):
                groups.setdefault(group, []).append(event.name)
        return {group: tuple(names) for group, names in groups.items()}

    def rests_on(self, value: Value) -> frozenset[str]:
        """Return the deviates and latents that a value depends on."""
        return frozenset[str]().union(*(self._random_under[name] for name in parameters_in(value)))

    @cached_property
    def _random_under(self) -> Mapping[str, frozenset[str]]:
        under = {name: frozenset([name]) for name in (*self.deviates, *self.latents, WORK)}
        for name, value in self.parameters.items():
            under[name] = under.get(name, frozenset()).union(*(under[used] for used in parameters_in(value)))
        for passage in self.passages:
            under |= dict.fromkeys(passage.outputs, frozenset[str]().union(*map(under.__getitem__, passage.names_used)))
        return under

    def below(self, names: Iterable[str]) -> set[str]:
        """Return these names, and all the gates and events under them."""
        reached = set(names)
        for gate in reversed(list(self.gates.values())):
            if gate.name in reached:
                reached.update(gate.inputs)
        return reached
