"""Builders that nest, for writing a pipeline in a few lines of a notebook. `Pipeline` takes what they return."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

from chainrisk_bayes.errors import ModelError, listed
from chainrisk_bayes.model.checker import Checker, Document, plain
from chainrisk_bayes.model.names import names_in


@dataclass(frozen=True, eq=False)
class Block:
    """Some nodes with their edges. Work comes in at `entries`, and leaves from `exits`."""

    nodes: Mapping[str, Mapping[str, object]]
    edges: tuple[object, ...]
    entries: tuple[str, ...]
    exits: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Steps for a Pipeline: {listed(self.nodes)}>"

    def document(self, keys: Mapping[str, object]) -> Document:
        """Return a model's document. Further edges in `keys` bring context to a step from one not just before it."""
        check = Checker()
        further = plain(keys)
        edges = check.sequence(further.get("edges"), ("edges",))
        nodes = check.mapping(further.get("nodes"), ("nodes",))
        check.raise_problems()
        return further | {"edges": [*self.edges, *edges], "nodes": {**self.nodes, **nodes}}


def stage(name: str, error: object = None, **keys: object) -> Block:
    """One step, with the keys of a model file: `error`, `detect`, `component`, `action` and so on.

    >>> import chainrisk_bayes as cr
    >>> cr.Pipeline(cr.stage("extract", 0.1, detect=0.8, recover=0.5)).analyze().summary()["mean"].round(3).item()
    0.06
    """
    if not isinstance(name, str | numbers.Real):
        raise ModelError(f"A builder takes the node's name first, such as 'draft', not a {type(name).__name__}.")
    if error is not None:
        keys = {"error": error} | keys
    return Block({name: keys}, edges=(), entries=(name,), exits=(name,))


def check(name: str, detect: object = None, **keys: object) -> Block:
    """A check, which flags wrong work with chance `detect`.

    >>> import chainrisk_bayes as cr
    >>> steps = cr.serial(cr.stage("draft", 0.2), cr.check("review", 0.9, on_flag="escalated"))
    >>> cr.Pipeline(steps).analyze().outcomes().loc["escalated", "mean"].round(3).item()
    0.18
    """
    if detect is not None:
        keys = {"detect": detect} | keys
    keys = {"kind": "check"} | keys
    return stage(name, **keys)


def stop(name: str, outcome: str = "escalated", **keys: object) -> Block:
    """A node that ends the work with `outcome`, such as a hand-over to a person.

    >>> import chainrisk_bayes as cr
    >>> cr.Pipeline(cr.stop("person")).analyze().outcomes().loc["escalated", "mean"].item()
    1.0
    """
    return stage(name, kind="stop", outcome=outcome, **keys)


def parallel(*blocks: Block) -> Block:
    """Branches that all get the same input and are all needed: the next step joins them.

    >>> import chainrisk_bayes as cr
    >>> both = cr.parallel(cr.stage("a", 0.05), cr.stage("b", 0.05))
    >>> cr.Pipeline(both).analyze().summary()["mean"].round(4).item()
    0.0975
    """
    if not blocks:
        raise ModelError("A builder needs at least one step, such as stage('draft', 0.02).")
    nodes: dict[str, Mapping[str, object]] = {}
    for block in blocks:
        _checked(block)
        twice = [name for name in block.nodes if name in nodes]
        if twice:
            raise ModelError(f"{listed(twice)} is used twice. Name each node apart; they may share a `component`.")
        nodes |= block.nodes
    return Block(
        nodes,
        tuple(edge for block in blocks for edge in block.edges),
        tuple(name for block in blocks for name in block.entries),
        tuple(name for block in blocks for name in block.exits),
    )


def serial(*blocks: Block) -> Block:
    """Steps that follow one another.

    >>> import chainrisk_bayes as cr
    >>> ten = cr.serial(*(cr.stage(f"step {i}", 0.01) for i in range(10)))
    >>> cr.Pipeline(ten).analyze().summary()["mean"].round(4).item()
    0.0956
    """
    whole = parallel(*blocks)
    links = []
    for first, second in pairwise(blocks):
        links += [[end, start] for end, start in product(first.exits, second.entries)]
    return Block(whole.nodes, (*whole.edges, *links), blocks[0].entries, blocks[-1].exits)


def redundant(name: str, *candidates: Block, **keys: object) -> Block:
    """Candidates, and the selector `name`, which picks a correct one from a mixed field with chance `select`.

    >>> import chainrisk_bayes as cr
    >>> either = cr.redundant("pick", cr.stage("a", 0.05), cr.stage("b", 0.05), select=1)
    >>> cr.Pipeline(either).analyze().summary()["mean"].round(4).item()
    0.0025
    """
    return _chosen_among(candidates, stage(name, kind="redundant", **keys))


def voter(name: str, *candidates: Block, **keys: object) -> Block:
    """Candidates, and the vote `name` among them. `k` is a majority unless given; all of them is an agreement gate.

    >>> import chainrisk_bayes as cr
    >>> vote = cr.voter("vote", *(cr.stage(name, 0.1) for name in "abc"))
    >>> cr.Pipeline(vote).analyze().summary()["mean"].round(3).item()
    0.028
    """
    return _chosen_among(candidates, stage(name, kind="voter", **keys))


def panel(name: str, *checks: Block, **keys: object) -> Block:
    """Checks on one piece of work, and the panel `name`, which flags it when `k` of them do: a majority unless given.

    >>> import chainrisk_bayes as cr
    >>> review = cr.panel("review", *(cr.check(name, 0.9) for name in "abc"))
    >>> cr.Pipeline(cr.serial(cr.stage("draft", 0.5), review)).analyze().outcomes().loc["wrong", "mean"].round(3).item()
    0.014
    """
    return serial(parallel(*checks), stage(name, kind="panel", **keys))


def router(name: str, *branches: Block, **keys: object) -> Block:
    """The router `name` and its branches. In `routes`, a branch goes by the name of its first node.

    >>> import chainrisk_bayes as cr
    >>> triage = cr.router("triage", cr.stage("short", 0.01), cr.stage("long", 0.2), routes={"short": 0.9, "long": 0.1})
    >>> cr.Pipeline(triage).analyze().summary()["mean"].round(3).item()
    0.029
    """
    return serial(stage(name, kind="router", **keys), parallel(*map(_with_one_entry, branches)))


def loop(*blocks: Block, attempts: int, checks: str | Iterable[str] = ()) -> Block:
    """Steps that end in a check, which sends flagged work back to the first. `attempts` counts the first one too.

    `checks` names earlier checks among the steps that send work back as well, and share those attempts.

    >>> import chainrisk_bayes as cr
    >>> retried = cr.loop(cr.stage("draft", 0.2), cr.check("review", 0.9), attempts=3)
    >>> cr.Pipeline(retried).analyze().outcomes().loc["wrong", "mean"].round(6).item()
    0.024248
    """
    body = _with_one_entry(serial(*blocks))
    last = _last_check(body, "loop")
    earlier = [name for name in names_in(checks) if name != last]
    back = {"from": [*earlier, last] if earlier else last, "to": body.entries[0], "attempts": attempts}
    return replace(body, edges=(*body.edges, back))


def fallback(*blocks: Block, to: Block) -> Block:
    """Steps that end in a check, which hands flagged work `to` other steps for a fresh start.

    >>> import chainrisk_bayes as cr
    >>> cascade = cr.fallback(cr.stage("small", 0.2), cr.check("doubt", 0.8), to=cr.stage("large", 0.05))
    >>> cr.Pipeline(cascade).analyze().summary()["mean"].round(3).item()
    0.048
    """
    first = serial(*blocks)
    second = _with_one_entry(to)
    whole = parallel(first, second)
    handed = {"from": _last_check(first, "fallback"), "to": second.entries[0], "when": "flagged"}
    return replace(whole, edges=(*whole.edges, handed), entries=first.entries)


def _checked(block: object) -> Block:
    if not isinstance(block, Block):
        raise ModelError(f"{block!r} is no step. Make one with stage(), check(), stop() or another builder.")
    return block


def _chosen_among(candidates: Sequence[Block], chooser: Block) -> Block:
    return serial(parallel(*map(_with_one_exit, candidates)), chooser)


def _with_one_exit(block: Block) -> Block:
    """Put a step that cannot fail after a block with several exits, which would count as several candidates."""
    exits = _checked(block).exits
    return block if len(exits) == 1 else serial(block, stage(f"after {exits[0]}", 0))


def _with_one_entry(block: Block) -> Block:
    """Put a step that cannot fail before a block with several entries, since an edge can lead to only one."""
    entries = _checked(block).entries
    return block if len(entries) == 1 else serial(stage(f"before {entries[0]}", 0), block)


def _last_check(block: Block, builder: str) -> str:
    if len(block.exits) != 1:
        raise ModelError(f"The steps of a {builder} have to end in one check, not in {listed(block.exits)}.")
    return block.exits[0]
