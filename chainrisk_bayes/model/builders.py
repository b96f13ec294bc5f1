"""Builders that nest, for writing a pipeline in a few lines of a notebook. `Pipeline` takes what they return."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

from chainrisk_bayes.errors import ModelError, listed
from chainrisk_bayes.model.checker import Checker, Document, plain
from chainrisk_bayes.model.distributions import named_shares
from chainrisk_bayes.model.kinds import KEYS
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


def stage(
    name: str,
    error: object = None,
    *,
    detect: object = None,
    recover: object = None,
    on_unrecovered: str | None = None,
    action: str | None = None,
    timeout: object = None,
    retries: int | None = None,
    applied: object = None,
    readback: object = None,
    compensate: object = None,
    idempotent: bool | None = None,
    copies: int | str | None = None,
    component: str | None = None,
    latency: object = None,
    cost: float | None = None,
    step_type: str | None = None,
    at: Mapping[str, float] | None = None,
    note: str | None = None,
    **others: object,
) -> Block:
    """One step. A chance is a number, "unknown", a prior such as ``{"mean": 0.02}``, or one of SciPy or PyMC.

    - `error`: the chance of a defect in its own work.
    - `detect`: the chance that it notices its own defect (0).
    - `recover`: the chance that it mends a defect that it noticed (0).
    - `on_unrecovered`: the stop for a defect that it noticed and did not mend, such as "escalated" (the work goes on).
    - `action`: "read" (the default), or for a step with an effect "write", "external" or "irreversible".
    - `timeout`: the chance that a call times out (0).
    - `retries`: how many further calls may follow a timeout (0).
    - `applied`: the chance that a timed-out call took effect. An effect with `timeout` needs it.
    - `readback`: the chance of finding out whether a timed-out call took effect (0).
    - `compensate`: the chance that its effect is undone once a later check flags the work (0).
    - `idempotent`: whether a repeated call has no further effect (no).
    - `copies`: how many like steps run side by side (1), or the covariate that holds their number.
    - `component`: an entry of `components`, whose keys it takes unless it has its own.
    - `latency`: seconds, or ``{"median": 1, "p99": 5}``.
    - `cost`: the cost of one call.
    - `step_type`: what the review takes it for, such as "money".
    - `at`: the covariates that it fixes, with their values.
    - `note`: free text.

    Any `others` are read as in a model file, so a misspelt key is an error.

    >>> import chainrisk_bayes as cr
    >>> cr.Pipeline(cr.stage("extract", 0.1, detect=0.8, recover=0.5)).analyze().summary()["mean"].round(3).item()
    0.06
    """
    return _node(name, None, locals())


def check(
    name: str,
    detect: object = None,
    *,
    false_alarm: object = None,
    recover: object = None,
    on_flag: str | None = None,
    component: str | None = None,
    latency: object = None,
    cost: float | None = None,
    step_type: str | None = None,
    at: Mapping[str, float] | None = None,
    note: str | None = None,
    **others: object,
) -> Block:
    """A check, which flags wrong work with chance `detect`.

    - `detect`: the chance that it flags wrong work.
    - `false_alarm`: the chance that it flags correct work (0).
    - `recover`: the chance that it mends wrong work that it flagged (0).
    - `on_flag`: the stop for flagged work that goes nowhere else ("blocked").

    The other keys are those of `stage`.

    >>> import chainrisk_bayes as cr
    >>> steps = cr.serial(cr.stage("draft", 0.2), cr.check("review", 0.9, on_flag="escalated"))
    >>> cr.Pipeline(steps).analyze().outcomes().loc["escalated", "mean"].round(3).item()
    0.18
    """
    return _node(name, "check", locals())


def stop(
    name: str,
    outcome: str = "escalated",
    *,
    component: str | None = None,
    latency: object = None,
    cost: float | None = None,
    step_type: str | None = None,
    at: Mapping[str, float] | None = None,
    note: str | None = None,
    **others: object,
) -> Block:
    """A node that ends the work with `outcome`, such as a hand-over to a person.

    - `outcome`: "escalated", "blocked", "clarified", "abstained" or "unknown_outcome".

    The other keys are those of `stage`.

    >>> import chainrisk_bayes as cr
    >>> cr.Pipeline(cr.stop("person")).analyze().outcomes().loc["escalated", "mean"].item()
    1.0
    """
    return _node(name, "stop", locals())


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


def redundant(
    name: str,
    *candidates: Block,
    select: object = None,
    error: object = None,
    detect: object = None,
    recover: object = None,
    on_unrecovered: str | None = None,
    component: str | None = None,
    latency: object = None,
    cost: float | None = None,
    step_type: str | None = None,
    at: Mapping[str, float] | None = None,
    note: str | None = None,
    **others: object,
) -> Block:
    """Candidates, and the selector `name`, which picks a correct one from a mixed field with chance `select`.

    - `select`: the chance of picking a correct candidate from a mixed field.

    The other keys are those of `stage`.

    >>> import chainrisk_bayes as cr
    >>> either = cr.redundant("pick", cr.stage("a", 0.05), cr.stage("b", 0.05), select=1)
    >>> cr.Pipeline(either).analyze().summary()["mean"].round(4).item()
    0.0025
    """
    return _chosen_among(candidates, _node(name, "redundant", locals()))


def voter(
    name: str,
    *candidates: Block,
    k: int | None = None,
    agree: object = None,
    on_split: str | None = None,
    error: object = None,
    detect: object = None,
    recover: object = None,
    on_unrecovered: str | None = None,
    component: str | None = None,
    latency: object = None,
    cost: float | None = None,
    step_type: str | None = None,
    at: Mapping[str, float] | None = None,
    note: str | None = None,
    **others: object,
) -> Block:
    """Candidates, and the vote `name` among them. `k` is a majority unless given; all of them is an agreement gate.

    - `k`: how many have to agree (a majority).
    - `agree`: the chance that `k` wrong candidates coincide (1).
    - `on_split`: the stop where too few agree ("abstained").

    The other keys are those of `stage`.

    >>> import chainrisk_bayes as cr
    >>> vote = cr.voter("vote", *(cr.stage(name, 0.1) for name in "abc"))
    >>> cr.Pipeline(vote).analyze().summary()["mean"].round(3).item()
    0.028
    """
    return _chosen_among(candidates, _node(name, "voter", locals()))


def panel(
    name: str,
    *checks: Block,
    k: int | None = None,
    spread: object = None,
    recover: object = None,
    on_flag: str | None = None,
    component: str | None = None,
    latency: object = None,
    cost: float | None = None,
    step_type: str | None = None,
    at: Mapping[str, float] | None = None,
    note: str | None = None,
    **others: object,
) -> Block:
    """Checks on one piece of work, and the panel `name`, which flags it when `k` of them do: a majority unless given.

    - `k`: how many have to flag (a majority).
    - `spread`: how much its checks err on the same pieces of work.
    - `recover`: the chance that it mends wrong work that it flagged (0).
    - `on_flag`: the stop for flagged work that goes nowhere else ("blocked").

    The other keys are those of `stage`.

    >>> import chainrisk_bayes as cr
    >>> review = cr.panel("review", *(cr.check(name, 0.9) for name in "abc"))
    >>> cr.Pipeline(cr.serial(cr.stage("draft", 0.5), review)).analyze().outcomes().loc["wrong", "mean"].round(3).item()
    0.014
    """
    return serial(parallel(*checks), _node(name, "panel", locals()))


def router(
    name: str,
    *branches: Block,
    routes: object = None,
    error: object = None,
    detect: object = None,
    recover: object = None,
    on_unrecovered: str | None = None,
    component: str | None = None,
    latency: object = None,
    cost: float | None = None,
    step_type: str | None = None,
    at: Mapping[str, float] | None = None,
    note: str | None = None,
    **others: object,
) -> Block:
    """The router `name` and its branches. In `routes`, a branch goes by the name of its first node.

    - `routes`: the share of each branch, or a Dirichlet with a weight for each in their order.

    The other keys are those of `stage`.

    >>> import chainrisk_bayes as cr
    >>> triage = cr.router("triage", cr.stage("short", 0.01), cr.stage("long", 0.2), routes={"short": 0.9, "long": 0.1})
    >>> cr.Pipeline(triage).analyze().summary()["mean"].round(3).item()
    0.029
    """
    ways = parallel(*map(_with_one_entry, branches))
    routes = named_shares(ways.entries, routes) or routes
    return serial(_node(name, "router", locals()), ways)


def agent(
    name: str,
    *tools: Block,
    steps: int | None = None,
    next: object = None,
    on_limit: str | None = None,
    error: object = None,
    detect: object = None,
    recover: object = None,
    on_unrecovered: str | None = None,
    component: str | None = None,
    latency: object = None,
    cost: float | None = None,
    step_type: str | None = None,
    at: Mapping[str, float] | None = None,
    note: str | None = None,
    **others: object,
) -> Block:
    """An agent, which calls `tools` of its own choosing until it finishes. Each is a `stage`, a `check` or a `stop`.

    - `steps`: the most calls that it may make.
    - `next`: the shares of its tools and of "finish", a table of those ``by`` the "last" tool, or "unknown".
    - `on_limit`: the stop where it has not finished within `steps` ("blocked").

    The other keys are those of `stage`, and speak of the answer that it finishes with.

    >>> import chainrisk_bayes as cr
    >>> assistant = cr.agent("assistant", cr.stage("search", 0.1), steps=5, next={"search": 0.5, "finish": 0.5})
    >>> cr.Pipeline(assistant).analyze().outcomes().loc["wrong", "mean"].round(4).item()
    0.0828
    """
    together = parallel(*tools)
    if together.edges:
        raise ModelError(f"The tools of {name!r} have no edges, since `next` says which follows which. List them.")
    return _node(name, "agent", locals() | {"tools": dict(together.nodes)})


def loop(*blocks: Block, attempts: int, checks: str | Block | Iterable[str | Block] = ()) -> Block:
    """Steps that end in a check, which sends flagged work back to the first. `attempts` counts the first one too.

    `checks` are earlier checks among the steps, or their names, that send work back as well and share those attempts.

    >>> import chainrisk_bayes as cr
    >>> retried = cr.loop(cr.stage("draft", 0.2), cr.check("review", 0.9), attempts=3)
    >>> cr.Pipeline(retried).analyze().outcomes().loc["wrong", "mean"].round(6).item()
    0.024248
    """
    body = _with_one_entry(serial(*blocks))
    last = _last_check(body, "loop")
    names = [_last_check(check, "loop") if isinstance(check, Block) else check for check in names_in(checks)]
    earlier = [name for name in names if name != last]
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


def _node(name: str, kind: str | None, arguments: Mapping[str, object]) -> Block:
    """Return a block of one node, from its builder's arguments. A key that is None is not given."""
    if not isinstance(name, str | numbers.Real):
        raise ModelError(f"A builder takes the node's name first, such as 'draft', not a {type(name).__name__}.")
    given = {"kind": kind, **arguments}
    keys = {key: value for key, value in given.items() if key in KEYS and value is not None}
    others = arguments["others"]
    assert isinstance(others, dict)
    return Block({name: keys | others}, edges=(), entries=(name,), exits=(name,))


def _checked(block: object) -> Block:
    if isinstance(block, list | tuple):
        raise ModelError("A builder takes its steps one by one, not in a list. Put a * before the list.")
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
