"""Builders of a single node, and the block that every builder returns."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass

from chainrisk_bayes.errors import ModelError, described, listed
from chainrisk_bayes.model.checker import Checker, Document, plain
from chainrisk_bayes.model.kinds import KEYS, STOPS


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
    """Return one step of a pipeline, such as a call of a model or a tool.

    Each probability is a fixed number from 0 to 1, "unknown", or [a prior](model-file.md#chances) such as
    ``{"mean": 0.02}`` or a SciPy distribution. [The model file](model-file.md#nodes) explains the keys in full.

    Parameters
    ----------
    name
        The node's name: any text without ``#``, ``[`` or ``]``.
    error
        The probability of a defect in its own work. It is required, unless its `component` has it.
    detect
        The probability that it notices its own defect (0 by default).
    recover
        The probability that it fixes a defect that it noticed (0).
    on_unrecovered
        The outcome of a noticed defect that is not fixed, such as "escalated". By default the work goes on.
    action
        "read" (the default), or for a step with an effect "write", "external" or "irreversible".
    timeout
        The probability that a call times out (0).
    retries
        How many further calls may follow a timeout (0).
    applied
        The probability that a timed-out call took effect. An effect with `timeout` requires it.
    readback
        The probability of finding out whether a timed-out call took effect (0).
    compensate
        The probability that its effect is undone when a later check flags the work (0).
    idempotent
        Whether a repeated call has no further effect (False).
    copies
        How many like steps run side by side (1), or the covariate that holds their number.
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
        If `name` is not a name. `Pipeline` checks the keys.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> cr.Pipeline(cr.stage("extract", 0.1, detect=0.8, recover=0.5)).analyze().summary()["mean"].round(3).item()
    0.06
    """
    return single_node(name, None, locals())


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
    """Return a check, which flags wrong work that earlier steps made.

    Parameters
    ----------
    name
        The node's name.
    detect
        The probability that it flags wrong work. It is required, unless its `component` has it.
    false_alarm
        The probability that it flags correct work (0 by default).
    recover
        The probability that it fixes the work that it flagged (0).
    on_flag
        The outcome of flagged work that no `loop` or `fallback` takes ("blocked").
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
        If `name` is not a name. `Pipeline` checks the keys.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> steps = cr.serial(cr.stage("draft", 0.2), cr.check("review", 0.9, on_flag="escalated"))
    >>> cr.Pipeline(steps).analyze().outcomes().loc["escalated", "mean"].round(3).item()
    0.18
    """
    return single_node(name, "check", locals())


def stop(
    name: str,
    outcome: str | None = None,
    *,
    component: str | None = None,
    latency: object = None,
    cost: float | None = None,
    step_type: str | None = None,
    at: Mapping[str, float] | None = None,
    note: str | None = None,
    **others: object,
) -> Block:
    """Return a node that ends the run without an answer, such as a hand-over to a person.

    Parameters
    ----------
    name
        The node's name.
    outcome
        "escalated" (the default), "blocked", "clarified", "abstained" or "unknown_outcome".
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
        If `name` is not a name, or is itself another outcome while `outcome` is left out.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> cr.Pipeline(cr.stop("person")).analyze().outcomes().loc["escalated", "mean"].item()
    1.0
    """
    if outcome is None and isinstance(name, str) and name in STOPS and name != "escalated":
        raise ModelError(f"stop takes a name first, and then the outcome. Write stop({name!r}, outcome={name!r}).")
    outcome = "escalated" if outcome is None else outcome
    return single_node(name, "stop", locals())


def single_node(name: str, kind: str | None, arguments: Mapping[str, object]) -> Block:
    """Return a block of one node, from its builder's arguments. A key that is None is not given."""
    if not isinstance(name, str | numbers.Real):
        raise ModelError(f"A builder takes the node's name first, such as 'draft', not {described(name)}.")
    given = {"kind": kind, **arguments}
    keys = {key: value for key, value in given.items() if key in KEYS and value is not None}
    others = arguments["others"]
    assert isinstance(others, dict)
    return Block({name: keys | others}, edges=(), entries=(name,), exits=(name,))
