"""Discrete variables, each a plain function of earlier variables and of independent events.

The meaning of a pipeline is written once, as such functions. Trying a function on every way its events can fall
gives its table, from which the circuit, a ledger's likelihood and the Bayesian network are all made.
"""

from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from chainrisk_bayes.model.chances import Chance, Default, Shares, covariates_of


@dataclass(frozen=True, eq=False)
class Event:
    """One independent draw: yes or no with the chance `form`, or one of `options` with the shares `form`.

    `owner` and `key` say where it is written, such as ``draft`` and ``error``. It can only happen while the shock
    `given` is active, and it is certain in a ledger's row whose `injected` cell is `forced_by`. The events with
    one `ballot` are the votes in one execution of a panel, and share the latent `WORK`.
    """

    owner: str
    key: str
    form: Chance | Shares
    options: tuple[str, ...] = ()
    given: str | None = None
    forced_by: str | None = None
    ballot: str | None = None

    @property
    def initiator(self) -> str | None:
        """The row of contributions that this draw belongs to."""
        if self.key == "probability":
            return self.owner
        if self.key in ("error", "false_alarm", "timeout"):
            return f"{self.owner}.{self.key}"
        return None

    @property
    def parts(self) -> Collection["Event"]:
        """The draws that it sums up, if it stands for many."""
        return ()

    @property
    def covariates(self) -> list[str]:
        return covariates_of(self.form)

    @property
    def ways(self) -> int:
        """The number of ways that it can fall. No is 0, and yes is 1."""
        return len(self.options) or 2

    @property
    def certain_way(self) -> int | None:
        """The way that it falls in every run, if there is one."""
        if isinstance(self.form, Default) and self.given is None and self.forced_by is None:
            return int(self.form.value)
        return None


type Draw = Callable[[Event], int]
type Rule = Callable[..., Hashable]  # Takes a `Draw`, then the values of the parents.


class Branch[T](NamedTuple):
    """What follows from each way an event falls."""

    event: Event
    children: tuple[T, ...]


type DecisionTree = Branch[DecisionTree] | Hashable  # Its leaves are a variable's values.
# How a variable is settled once its parents are, and the values that it can then take. There are very many, and plain
# tuples cost the garbage collector least.
type Decision = tuple[DecisionTree, tuple[Hashable, ...]]


def _leaves(tree: DecisionTree) -> Iterator[Hashable]:
    if isinstance(tree, Branch):
        for child in tree.children:
            yield from _leaves(child)
    else:
        yield tree


@dataclass(frozen=True, eq=False)
class Variable:
    """`layer` numbers the execution of a node, or the part of one, that settles it; `serial` gives the order there."""

    name: str
    parents: tuple["Variable", ...]
    rule: Rule
    layer: int
    serial: int
    _decisions: dict[tuple[Hashable, ...], Decision] = field(default_factory=dict, repr=False)

    def decide(self, given: tuple[Hashable, ...]) -> Decision:
        """Return the decision for these values of the parents."""
        decision = self._decisions.get(given)
        if decision is None:
            tree = self._explore(given, ())
            decision = (tree, tuple(dict.fromkeys(_leaves(tree))))
            self._decisions[given] = decision
        return decision

    def decider(self, needed: Container["Variable"]) -> Callable[[tuple[Hashable, ...]], Decision]:
        """Return its `decide` for where only these variables are needed."""
        return self.decide

    def _explore(self, given: tuple[Hashable, ...], path: tuple[int, ...]) -> DecisionTree:
        """Return the tree that follows once the first draws have fallen as in `path`.

        The rule runs with each later draw at 0. The other ways of those draws are then tried, from the last backwards.
        """
        drawn: list[Event] = []

        def draw(event: Event) -> int:
            way = event.certain_way
            if way is not None:
                return way
            depth = len(drawn)
            drawn.append(event)
            return path[depth] if depth < len(path) else 0

        tree = self.rule(draw, *given)
        for depth in reversed(range(len(path), len(drawn))):
            event = drawn[depth]
            prefix = path + (0,) * (depth - len(path))
            others = [self._explore(given, (*prefix, way)) for way in range(1, event.ways)]
            if any(other != tree for other in others):
                tree = Branch(event, (tree, *others))
        return tree


class Network:
    """Makes variables. One that draws nothing is settled as early as it can be, so that its parents can be dropped."""

    def __init__(self) -> None:
        self.layer = 0  # That in which the next draws are settled.
        self._made = 0
        self._decisions_of: dict[Callable[..., Hashable], dict[tuple[Hashable, ...], Decision]] = {}

    def new_layer(self) -> int:
        self.layer += 1
        return self.layer

    def drawn(self, name: str, parents: Sequence[Variable], rule: Rule, layer: int) -> Variable:
        self._made += 1
        return Variable(name, tuple(parents), rule, layer, self._made)

    def repeated(self, name: str, parents: Sequence[Variable], rule: Rule, layer: int) -> Variable:
        """Variables with one rule share their table, though each makes draws of its own."""
        self._made += 1
        return Variable(name, tuple(parents), rule, layer, self._made, self._decisions_of.setdefault(rule, {}))

    def derived(self, name: str, parents: Sequence[Variable], function: Callable[..., Hashable]) -> Variable:
        """Variables with one function share their table."""
        layer = max((parent.layer for parent in parents), default=0)
        decisions = self._decisions_of.setdefault(function, {})
        self._made += 1
        return Variable(name, tuple(parents), lambda _, *values: function(*values), layer, self._made, decisions)

    def folded(
        self, name: str, variables: Iterable[Variable], start: Hashable, add: Callable[..., Hashable]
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


def with_ancestors(wanted: Iterable[Variable], known: Container[Variable] = ()) -> list[Variable]:
    """Return the variables and all that they rest on, short of the `known`, in the order in which they are settled."""
    reached = set(wanted)
    stack = list(reached)
    while stack:
        for parent in stack.pop().parents:
            if parent not in reached and parent not in known:
                reached.add(parent)
                stack.append(parent)
    return sorted(reached, key=lambda variable: (variable.layer, variable.serial))
