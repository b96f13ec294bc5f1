"""Builders that join steps with edges, and have no node of their own."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise, product

from chainrisk_bayes.errors import ModelError, described, listed
from chainrisk_bayes.model.builders.steps import Block, stage
from chainrisk_bayes.model.names import names_in


def serial(*blocks: Block) -> Block:
    """Return steps that follow one another.

    Parameters
    ----------
    *blocks
        The steps in their order, each made by a builder.

    Returns
    -------
    Block
        Steps for `Pipeline`, or for another builder.

    Raises
    ------
    ChainRiskError
        If there is no step, an argument was not made by a builder, or a name is used twice.

    Examples
    --------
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


def parallel(*blocks: Block) -> Block:
    """Return branches that get the same input and are all needed. One wrong branch makes the joined work wrong.

    Parameters
    ----------
    *blocks
        The branches, each made by a builder. The step that follows joins them.

    Returns
    -------
    Block
        Steps for `Pipeline`, or for another builder.

    Raises
    ------
    ChainRiskError
        If there is no branch, an argument was not made by a builder, or a name is used twice.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> both = cr.parallel(cr.stage("a", 0.05), cr.stage("b", 0.05))
    >>> cr.Pipeline(both).analyze().summary()["mean"].round(4).item()
    0.0975
    """
    if not blocks:
        raise ModelError("A builder needs at least one step, such as stage('draft', 0.02), given with no keyword.")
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


def loop(*blocks: Block, attempts: int, checks: str | Block | Iterable[str | Block] = ()) -> Block:
    """Return steps that end in a check, which sends flagged work back to the first step.

    Parameters
    ----------
    *blocks
        The steps in their order, ending in a `check` or a `panel`. Several first nodes get a step in front,
        "before NODE".
    attempts
        The number of attempts, including the first: from 1 to 1,000. After the last, the check's `on_flag` applies.
    checks
        Earlier checks among the steps, or their names, that also send work back and share those attempts.

    Returns
    -------
    Block
        Steps for `Pipeline`, or for another builder.

    Raises
    ------
    ChainRiskError
        If the steps do not end in one node, or `serial` would refuse them. `Pipeline` checks the rest.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> retried = cr.loop(cr.stage("draft", 0.2), cr.check("review", 0.9), attempts=3)
    >>> cr.Pipeline(retried).analyze().outcomes().loc["wrong", "mean"].round(6).item()
    0.024248
    """
    body = with_one_entry(serial(*blocks))
    last = _last_check(body, "loop")
    names = [_last_check(check, "loop") if isinstance(check, Block) else check for check in names_in(checks)]
    earlier = [name for name in names if name != last]
    back = {"from": [*earlier, last] if earlier else last, "to": body.entries[0], "attempts": attempts}
    return replace(body, edges=(*body.edges, back))


def fallback(*blocks: Block, to: Block) -> Block:
    """Return steps that end in a check, which hands flagged work to other steps for a fresh start.

    Parameters
    ----------
    *blocks
        The steps that are tried first, ending in a `check` or a `panel`.
    to
        The steps that take over, made by a builder. Several first nodes get a step in front, "before NODE".

    Returns
    -------
    Block
        Steps for `Pipeline`, or for another builder.

    Raises
    ------
    ChainRiskError
        If the first steps do not end in one node, or `serial` would refuse the steps. `Pipeline` checks the rest.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> cascade = cr.fallback(cr.stage("small", 0.2), cr.check("doubt", 0.8), to=cr.stage("large", 0.05))
    >>> cr.Pipeline(cascade).analyze().summary()["mean"].round(3).item()
    0.048
    """
    first = serial(*blocks)
    second = with_one_entry(to)
    whole = parallel(first, second)
    handed = {"from": _last_check(first, "fallback"), "to": second.entries[0], "when": "flagged"}
    return replace(whole, edges=(*whole.edges, handed), entries=first.entries)


def with_one_exit(block: Block) -> Block:
    """Put a step that cannot fail after a block with several exits, which would count as several candidates."""
    exits = _checked(block).exits
    return block if len(exits) == 1 else serial(block, stage(f"after {exits[0]}", 0))


def with_one_entry(block: Block) -> Block:
    """Put a step that cannot fail before a block with several entries, since an edge can lead to only one."""
    entries = _checked(block).entries
    return block if len(entries) == 1 else serial(stage(f"before {entries[0]}", 0), block)


def _checked(block: object) -> Block:
    if isinstance(block, list | tuple | Iterator):
        raise ModelError("A builder takes its steps one by one, not in a list. Put a * before the list.")
    if not isinstance(block, Block):
        raise ModelError(f"Expected a step, not {described(block)}. Make one with stage(), check() or another builder.")
    return block


def _last_check(block: Block, builder: str) -> str:
    if len(block.exits) != 1:
        raise ModelError(f"The steps of a {builder} have to end in one check, not in {listed(block.exits)}.")
    return block.exits[0]
