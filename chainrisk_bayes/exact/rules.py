"""What each kind of node does with the work that reaches it.

Work is ``correct``, ``wrong``, a stop, or None where it is absent.
"""

from typing import NamedTuple

from chainrisk_bayes.exact.network import Draw, Event
from chainrisk_bayes.model.description import STOPS, Node

CORRECT, WRONG, MIXED, SPLIT = "correct", "wrong", "mixed", "split"
WORK = (CORRECT, WRONG)
RUNS_ON = (CORRECT, WRONG, MIXED, SPLIT)

type Work = str | None

_JOIN_RANK = {work: rank for rank, work in enumerate((None, CORRECT, WRONG, *reversed(STOPS)))}
_END_RANK = {work: rank for rank, work in enumerate((None, CORRECT, *reversed(STOPS), WRONG))}


def at_the_ends(outcome: Work, work: Work) -> Work:
    return max(outcome, work, key=_END_RANK.__getitem__)


class Inputs(NamedTuple):
    """A node's inputs so far: the candidates that still matter, or else their merge, and whether a fallback came."""

    merged: Work = None
    correct: int = 0
    wrong: int = 0
    fallback: bool = False


def gather(node: Node, so_far: Inputs, work: Work, by_fallback: bool) -> Inputs:
    fallback = so_far.fallback or (by_fallback and work is not None)
    correct, wrong = so_far.correct, so_far.wrong
    if node.kind in ("voter", "redundant") and work in WORK:
        correct, wrong = min(correct + (work == CORRECT), node.k), min(wrong + (work == WRONG), node.k)
        if node.kind == "voter" and node.k in (correct, wrong):  # Over half agree, so the rest cannot matter.
            correct, wrong = correct * (correct == node.k), wrong * (wrong == node.k)
    if correct or wrong:
        return Inputs(None, correct, wrong, fallback)
    return Inputs(max(so_far.merged, work, key=_JOIN_RANK.__getitem__), fallback=fallback)


def arrival(node: Node, inputs: Inputs, awaits_fallback: bool) -> Work:
    """Return what the node runs on, which is one of `RUNS_ON`, or else what it hands on without running."""
    if awaits_fallback and not inputs.fallback:
        return None
    if not (inputs.correct or inputs.wrong):
        return inputs.merged
    if inputs.correct >= node.k:
        return MIXED if inputs.wrong else CORRECT
    return WRONG if inputs.wrong >= node.k else SPLIT


def choose(draw: Draw, node: Node, arrived: Work, chance: Event) -> Work:
    """Select among candidates or count their votes. `chance` is `select` or `agree`."""
    if arrived == MIXED:
        return CORRECT if draw(chance) else WRONG
    if arrived == SPLIT or (arrived == WRONG and node.kind == "voter" and not draw(chance)):
        return node.on_split
    return arrived


class Causes(NamedTuple):
    """Whether any cause at a node was missed, detected, and detected but not recovered."""

    missed: bool = False
    detected: bool = False
    unrecovered: bool = False


def add_cause(draw: Draw, so_far: Causes, occurs: Event, detect: Event, recover: Event) -> Causes:
    if not draw(occurs):
        return so_far
    if not draw(detect):
        return Causes(True, so_far.detected, so_far.unrecovered)
    return Causes(so_far.missed, True, so_far.unrecovered or not draw(recover))


def after_defects(node: Node, work: Work, causes: Causes) -> Work:
    if causes.unrecovered and node.on_unrecovered:
        return node.on_unrecovered
    return WRONG if causes.missed or causes.unrecovered else work


class Calls(NamedTuple):
    """A stage's calls so far. `applied` stops counting at 2. `stop` is what the stage does if it calls no more."""

    calling: bool
    applied: int = 0
    timed_out: bool = False
    stop: str | None = None


def call(draw: Draw, node: Node, so_far: Calls, timeout: Event, applied: Event, readback: Event) -> Calls:
    if not so_far.calling:
        return so_far
    if not draw(timeout):
        return Calls(False, min(so_far.applied + node.is_effect, 2), so_far.timed_out)
    count = min(so_far.applied + (node.is_effect and draw(applied)), 2)
    if node.is_effect and not draw(readback):
        return Calls(True, count, True, "unknown_outcome")
    return Calls(False, count, True) if count else Calls(True, 0, True, "blocked")


class Sent(NamedTuple):
    """The output of a router, with the route taken, or of a check, with what it did about a flag."""

    work: Work
    way: str | None = None


MENDED, BACK, FALLBACK, STOPPED = "mended", "back", "fallback", "stopped"


def judge(draw: Draw, node: Node, work: Work, flag: Event, recover: Event, remedy: str) -> Sent:
    """Check work that reached a check which is not blind. `remedy` is the first of going back, fallback and stop."""
    if not draw(flag):
        return Sent(work)
    if draw(recover):
        return Sent(CORRECT, MENDED)
    return Sent(node.on_flag if remedy == STOPPED else None, remedy)


def on_edge(source: Node, output: Work | Sent, target: str | None, is_fallback: bool = False) -> Work:
    """Return what one edge carries; with no `target`, what the node itself puts out."""
    if not isinstance(output, Sent):
        return output
    if source.kind == "router":
        return output.work if output.way is None or target in (None, output.way) else None
    if not is_fallback:
        return output.work
    if output.way == FALLBACK:
        return CORRECT
    return output.work if output.way is None and output.work not in WORK else None
