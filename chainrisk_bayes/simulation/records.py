"""The records that the simulator's kernels read. `layout` explains words, lanes, slots and steps.

Each class here becomes a structured array. A field that is left at 0 means none: slot 0 holds no lanes, and leaf 0 is a
chance that never happens. A pair of fields `x` and `x_end` spans a part of another array.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np


@dataclass
class Leaf:
    """A chance, shares or a latency is a series of leaves, up to one marked `last`, and is known by the first."""

    value: int  # Its place in a draw's values. For shares, where the options' places start in `links`.
    levels: int = 0  # In `links`: the slots of the levels at which it holds.
    levels_end: int = 0
    loadings: int = 0
    loadings_end: int = 0
    last: bool = False
    varies: bool = False  # Then the rest is the place of its spread, and the row of its latent.
    spread: int = 0
    latent: int = 0


@dataclass
class Loading:
    latent: int  # Its row of a word's `latents`, in which the xs of covariates follow the latents.
    value: int  # Its place in a draw's values.


@dataclass
class Context:
    """A condition, a shock, or the choice of a fault to inject."""

    chance: int  # Or shares.
    base: int  # Starts a slot for each option.
    options: int = 0
    is_shock: bool = False
    forced: int = 0  # The slot of the lanes in which this shock is injected.
    per_case: bool = False  # The same in all trials of a task.


@dataclass
class Input:
    """An edge into a step, or back round a loop. One that leaves a loop has an input per attempt, the latest first."""

    source: int  # A step.
    base: int  # The source's.
    route: int  # The slot of the lanes that the source sends this way.
    is_fallback: bool
    latest: bool
    carried: int  # The slot for the lanes in which it is not absent.
    counted: int = 0  # For a majority of each run's candidates: the slot of the lanes that have this copy.


@dataclass
class Cause:
    """A step's local defect, or a shock's hit on it."""

    exposed: int  # The slot of the lanes in which it can occur.
    chance: int
    detect: int
    recover: int
    forced: int  # The slot of the lanes in which it is injected and has not yet occurred.
    origin: int  # The slot for the lanes in which it spoilt the output.
    unrecovered: int  # The slot for those in which it was detected and not recovered.


@dataclass
class Effect:
    base: int
    idempotent: bool
    of_node: int  # Starts the slots of its node's facts, which differ from its own if it is a copy.


@dataclass
class Compensation:
    """An effect that a check's flag undoes."""

    effect: int  # Its base.
    in_loop: bool  # Whether it is in that check's loop.


@dataclass
class Origin:
    """A place at which a run can go wrong or stop."""

    slot: int
    step: int
    cause: int  # The number of its name.


@dataclass
class Step:
    """One possible execution of a node. Fields named as a node's chances are their first leaves."""

    base: int  # Its first slot.
    gate: int  # The slot of the lanes that get this far in this attempt.
    kind: int = 0
    join: int = 0
    node: int = 0
    unit: int = 0  # The node's number too, but each copy has one of its own.
    senders: int = 0  # In `inputs`: the edges by which work comes back for this attempt.
    senders_end: int = 0
    latency: int = 0
    inputs: int = 0
    inputs_end: int = 0
    needs_fallback: bool = False
    causes: int = 0
    causes_end: int = 0
    on_unrecovered: int = 0
    stop: int = 0  # A voter's on_split, a check's on_flag, a stop's outcome or the last turn's on_limit.
    origin: int = 0  # The slot for a false alarm, a timeout or a stop by design. A panel has one for each member.
    # Of a router. A tool, and an agent's first turn, likewise draw the next of the agent's options.
    routes: int = 0
    route_slots: int = 0
    options: int = 0
    # Of an agent, its turns and its tools.
    is_tool: bool = False
    routes_if_detected: int = 0
    calling: int = 0  # The slot for the lanes in which a tool is called at this turn.
    entry: int = 0  # The base of the first turn.
    # Of a redundant node, a voter or a panel.
    select: int = 0
    agree: int = 0
    halves: int = 0  # The half votes that it needs. An input that is no candidate gives one.
    # Of a check, a member or a panel.
    detect: int = 0
    false_alarm: int = 0
    recover: int = 0
    next_attempt: int = 0  # The slot of the lanes that go round its loop once more, if it may send work back.
    has_fallback: bool = False
    compensations: int = 0
    compensations_end: int = 0
    draws_latent: bool = False  # The first member to vote draws its panel's latent, into the row `latent`.
    latent: int = 0
    # Of a stage.
    retries: int = 0
    calls_made: int = 0  # Starts a slot for each call.
    calls_applied: int = 0  # Likewise.
    timeout: int = 0
    forced_timeout: int = 0  # As a cause's `forced`.
    applied: int = 0
    readback: int = 0
    compensate: int = 0
    effect: int = 0  # Its base.
    idempotent: bool = False
    is_copy: bool = False  # It leaves a forced draw for the other copies too.
    # Of a fan, which also has `forced_timeout`.
    forced_error: int = 0
    any_copy: int = 0  # The base of the facts that hold of any copy.


class Code(NamedTuple):
    """A whole model, as the kernels take it."""

    steps: np.ndarray  # In running order. The last one gathers the ends into the outcome.
    inputs: np.ndarray
    causes: np.ndarray
    contexts: np.ndarray
    leaves: np.ndarray
    loadings: np.ndarray
    links: np.ndarray
    effects: np.ndarray
    compensations: np.ndarray
    origins: np.ndarray  # In running order.
    effect_facts: int  # Starts the slots of those facts for the whole run.
    faults: int
    injected: int  # Starts a slot for each fault, and one for none.
    pending: int  # Starts a slot for each fault: the lanes in which it is still to be forced.
    false_positive: int
    false_negative: int
    judged_wrong: int  # The slot of the correct runs that the judge calls wrong.
    judged_correct: int  # The slot of the wrong runs that it calls correct.
    latents: int  # How many the model has.
    workload: np.ndarray  # The cumulative shares of its points.
    xs: np.ndarray  # [point, free covariate]
    point_bits: int  # Starts a slot for each binary digit of the number of a run's point.
    widths: np.ndarray  # [point, covariate of widths]: where the slots of the copies that it has start and end.


type Record = Leaf | Loading | Context | Input | Cause | Effect | Compensation | Origin | Step


def _checksum_of_kernels() -> int:
    folder = Path(__file__).parent
    paths = [*folder.parent.glob("engine/jit.py"), *folder.glob("layout.py"), *sorted(folder.glob("kernel/*.py"))]
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


# Numba builds constants and called functions into a kernel, but its cache looks only at the kernel's own file and its
# arguments' types. So a step has a spare field named after those sources, and a change to them compiles anew.
_SPARE_FIELD = f"edition_{_checksum_of_kernels()}"


def as_array[R: Record](kind: type[R], records: Sequence[R]) -> np.ndarray:
    """Return records as a structured array with the same fields."""
    names = [field.name for field in fields(kind)]
    rows = [tuple(vars(record).values()) for record in records]
    if kind is Step:
        names.append(_SPARE_FIELD)
        rows = [(*row, 0) for row in rows]
    return np.array(rows, [(name, np.uint32) for name in names])
