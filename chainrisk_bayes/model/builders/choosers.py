"""Builders of a node that chooses among other steps: candidates, votes, branches or tools."""

from collections.abc import Mapping, Sequence

from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.model.builders.shapes import parallel, serial, with_one_entry, with_one_exit
from chainrisk_bayes.model.builders.steps import Block, single_node
from chainrisk_bayes.model.distributions import named_shares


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
    """Return several candidates, and a selector that picks one of their outputs.

    Parameters
    ----------
    name
        The selector's name.
    *candidates
        The candidates, each made by a builder. One with several ends gets a joining step, "after NODE".
    select
        The probability of picking a correct candidate when some are correct and some wrong. It is required.
    error, detect, recover, on_unrecovered
        As for `stage`, for the selector itself. By default it has no defects.
    component, latency, cost, step_type, at, note
        The [keys that every node has](model-file.md#nodes).
    **others
        Any other keyword is refused by `Pipeline`, which suggests the nearest key.

    Returns
    -------
    Block
        Steps for `Pipeline`, or for another builder.

    Raises
    ------
    ChainRiskError
        If the name does not come first, no step follows it, or a name is used twice. `Pipeline` checks the keys.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> either = cr.redundant("pick", cr.stage("a", 0.05), cr.stage("b", 0.05), select=1)
    >>> cr.Pipeline(either).analyze().summary()["mean"].round(4).item()
    0.0025
    """
    return _chosen_among(candidates, single_node(name, "redundant", locals()))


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
    """Return several candidates, and a vote among their outputs. For checks that vote on one output, use `panel`.

    Parameters
    ----------
    name
        The voter's name.
    *candidates
        The candidates, each made by a builder. One with several ends gets a joining step, "after NODE".
    k
        How many have to agree: more than half, and by default a majority. All of them makes an agreement gate.
    agree
        The probability that `k` wrong candidates give the same answer (1 by default).
    on_split
        The outcome when too few agree ("abstained").
    error, detect, recover, on_unrecovered
        As for `stage`, for the voter itself. By default it has no defects.
    component, latency, cost, step_type, at, note
        The [keys that every node has](model-file.md#nodes).
    **others
        Any other keyword is refused by `Pipeline`, which suggests the nearest key.

    Returns
    -------
    Block
        Steps for `Pipeline`, or for another builder.

    Raises
    ------
    ChainRiskError
        If the name does not come first, no step follows it, or a name is used twice. `Pipeline` checks the keys.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> vote = cr.voter("vote", *(cr.stage(name, 0.1) for name in "abc"))
    >>> cr.Pipeline(vote).analyze().summary()["mean"].round(3).item()
    0.028
    """
    return _chosen_among(candidates, single_node(name, "voter", locals()))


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
    """Return several checks on one piece of work, and a [panel](judges.md) that flags it when enough of them do.

    Parameters
    ----------
    name
        The panel's name.
    *checks
        Its members, each a `check`. They only vote, so they have no `recover` or `on_flag`.
    k
        How many have to flag: from 1 to all, and by default a majority.
    spread
        How much the members err on the same work, on the scale of [the spread of tasks](task-variation.md): a number,
        "unknown" or ``{"half_normal": scale}``. By default a fit learns it, if a ledger has their votes.
    recover, on_flag
        As for `check`.
    component, latency, cost, step_type, at, note
        The [keys that every node has](model-file.md#nodes).
    **others
        Any other keyword is refused by `Pipeline`, which suggests the nearest key.

    Returns
    -------
    Block
        Steps for `Pipeline`, or for another builder.

    Raises
    ------
    ChainRiskError
        If the name does not come first, no step follows it, or a name is used twice. `Pipeline` checks the keys.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> review = cr.panel("review", *(cr.check(name, 0.9) for name in "abc"))
    >>> cr.Pipeline(cr.serial(cr.stage("draft", 0.5), review)).analyze().outcomes().loc["wrong", "mean"].round(3).item()
    0.014
    """
    return serial(parallel(*checks), single_node(name, "panel", locals()))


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
    """Return a router and its branches. Each run takes one branch.

    Parameters
    ----------
    name
        The router's name.
    *branches
        The branches, each made by a builder. One with several first nodes gets a step in front, "before NODE".
    routes
        The required shares of the runs, as ``{first node of a branch: share}`` adding up to 1. For uncertain shares,
        give ``{"dirichlet": {first node: weight}}``, or a SciPy or PyMC Dirichlet in the order of the branches.
    error, detect, recover, on_unrecovered
        As for `stage`, for the router itself. By default it has no defects.
    component, latency, cost, step_type, at, note
        The [keys that every node has](model-file.md#nodes).
    **others
        Any other keyword is refused by `Pipeline`, which suggests the nearest key.

    Returns
    -------
    Block
        Steps for `Pipeline`, or for another builder.

    Raises
    ------
    ChainRiskError
        If the name does not come first, no step follows it, or a name is used twice. `Pipeline` checks the keys.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> triage = cr.router("triage", cr.stage("short", 0.01), cr.stage("long", 0.2), routes={"short": 0.9, "long": 0.1})
    >>> cr.Pipeline(triage).analyze().summary()["mean"].round(3).item()
    0.029
    """
    ways = parallel(*map(with_one_entry, branches))
    routes = named_shares(ways.entries, routes) or routes
    return serial(single_node(name, "router", locals()), ways)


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
    """Return an [agent](agents.md), which calls tools of its own choosing until it finishes.

    Parameters
    ----------
    name
        The agent's name.
    *tools
        Its tools, each a single `stage`, `check` or `stop`.
    steps
        The most calls that it may make. It is required.
    next
        What it does next, which is required: ``{tool: share, "finish": share}`` adding up to 1,
        [a table](model-file.md#agents) of such shares by the last tool, or "unknown" to learn that table from a ledger.
    on_limit
        The outcome if it has not finished within `steps` ("blocked" by default).
    error, detect, recover, on_unrecovered
        As for `stage`, for the answer that it finishes with. By default it has no defects.
    component, latency, cost, step_type, at, note
        The [keys that every node has](model-file.md#nodes).
    **others
        Any other keyword is refused by `Pipeline`, which suggests the nearest key.

    Returns
    -------
    Block
        Steps for `Pipeline`, or for another builder.

    Raises
    ------
    ChainRiskError
        If the name does not come first, no tool follows it, a tool has several steps, or a name is used twice.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> assistant = cr.agent("assistant", cr.stage("search", 0.1), steps=5, next={"search": 0.5, "finish": 0.5})
    >>> cr.Pipeline(assistant).analyze().outcomes().loc["wrong", "mean"].round(4).item()
    0.0828
    """
    if "tools" in others:
        raise ModelError(f"Give the tools of {name!r} one by one after its name, not as `tools=`.")
    together = parallel(*tools)
    if together.edges:
        raise ModelError(f"The tools of {name!r} have no edges, since `next` says which follows which. List them.")
    return single_node(name, "agent", locals() | {"tools": dict(together.nodes)})


def _chosen_among(candidates: Sequence[Block], chooser: Block) -> Block:
    return serial(parallel(*map(with_one_exit, candidates)), chooser)
