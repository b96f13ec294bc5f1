"""Discrete variables, each a plain function of earlier variables and of independent events.

The meaning of a pipeline is written once, as such functions. Trying a function on every way its events can fall
gives its table, from which the circuit, a ledger's likelihood and the Bayesian network are all made.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chainrisk_bayes.model.chances import Default


@dataclass(frozen=True, eq=False)
class Event:
    """One independent draw: yes or no with the chance `form`, or one of `options` with the shares `form`.

    `owner` and `key` say where it is written, such as ``draft`` and ``error``. It can only happen while the shock
    `given` is active, and it is certain in a ledger's row whose `injected` cell is `forced_by`.
    """

    owner: str
    key: str
    form: Any
    options: tuple[str, ...] = ()
    given: str | None = None
    forced_by: str | None = None

    @property
    def initiator(self) -> str | None:
        """The row of contributions that this draw belongs to."""
        if self.key == "probability":
            return self.owner
        return f"{self.owner}.{self.key}" if self.key in ("error", "false_alarm", "timeout") else None

    @property
    def certain(self) -> bool:
        return isinstance(self.form, Default) and self.given is None and self.forced_by is None


type Draw = Callable[[Event], int]
type Rule = Callable[..., Hashable]  # Takes a `Draw`, then the values of the parents.


class Branch(NamedTuple):
    """What follows from each way an event falls: a further `Branch`, or the variable's value."""

    event: Event
    children: tuple[Any, ...]


def values_of(tree: Any) -> Iterator[Hashable]:
    if isinstance(tree, Branch):
        for child in tree.children:
            yield from values_of(child)
    else:
        yield tree


@dataclass(frozen=True, eq=False)
class Variable:
    """`layer` numbers the execution of a node in which it is settled; `serial` orders the variables within one."""

    name: str
    parents: tuple["Variable", ...]
    rule: Rule
    layer: int
    serial: int
    _tables: dict[tuple[Hashable, ...], tuple[Any, tuple[Hashable, ...]]] = field(default_factory=dict, repr=False)

    def decide(self, given: tuple[Hashable, ...]) -> tuple[Any, tuple[Hashable, ...]]:
        """Return the decision tree for these values of the parents, and the values that it can end in."""
        found = self._tables.get(given)
        if found is None:
            tree = self._explore(given, ())
            found = self._tables[given] = tree, tuple(dict.fromkeys(values_of(tree)))
        return found

    def _explore(self, given: tuple[Hashable, ...], fallen: tuple[int, ...]) -> Any:
        drawn: list[Event] = []

        def draw(event: Event) -> int:
            if event.certain:
                return int(event.form.value)
            drawn.append(event)
            return fallen[len(drawn) - 1] if len(drawn) <= len(fallen) else 0

        tree = self.rule(draw, *given)
        for depth in reversed(range(len(fallen), len(drawn))):
            stem = fallen + (0,) * (depth - len(fallen))
            others = [self._explore(given, (*stem, way)) for way in range(1, len(drawn[depth].options) or 2)]
            if any(other != tree for other in others):
                tree = Branch(drawn[depth], (tree, *others))
        return tree


class Network:
    """Makes variables. One that draws nothing is settled as early as it can be, so that its parents can be dropped."""

    def __init__(self) -> None:
        self._made = 0

    def drawn(self, name: str, parents: Sequence[Variable], rule: Rule, layer: int) -> Variable:
        self._made += 1
        return Variable(name, tuple(parents), rule, layer, self._made)

    def derived(self, name: str, parents: Sequence[Variable], function: Callable[..., Hashable]) -> Variable:
        layer = max((parent.layer for parent in parents), default=0)
        return self.drawn(name, parents, lambda _, *values: function(*values), layer)

    def folded(
        self, name: str, variables: Iterable[Variable], start: Hashable, add: Callable[[Any, Any], Hashable]
    ) -> Variable:
        """Take in variables one at a time, in running order, so that no table has more than two parents."""
        ordered = sorted(variables, key=lambda variable: variable.layer)
        if not ordered:
            return self.derived(name, (), lambda: start)
        total = self.derived(name, ordered[:1], lambda value: add(start, value))
        for variable in ordered[1:]:
            total = self.derived(name, (total, variable), add)
        return total

    def any_of(self, name: str, variables: Iterable[Variable]) -> Variable:
        return self.folded(name, variables, False, lambda total, value: total or bool(value))


def with_ancestors(wanted: Iterable[Variable]) -> list[Variable]:
    """Return the variables and all that they rest on, in the order in which they are settled."""
    found = set(wanted)
    stack = list(found)
    while stack:
        for parent in stack.pop().parents:
            if parent not in found:
                found.add(parent)
                stack.append(parent)
    return sorted(found, key=lambda variable: (variable.layer, variable.serial))
