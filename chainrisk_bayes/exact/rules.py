"""What each kind of node does with the work that reaches it.

Work is ``correct``, ``wrong``, a stop, or None where it is absent.
"""

from typing import NamedTuple

from chainrisk_bayes.exact.network import Draw, Event
from chainrisk_bayes.model.description import Node
from chainrisk_bayes.model.kinds import STOPS, UnhandledKind

CORRECT = "correct"
WRONG = "wrong"
MIXED = "mixed"  # Candidates of both sorts, to select from.
SPLIT = "split"  # Too few candidates agree.
WORK = (CORRECT, WRONG)
RUNS_ON = (CORRECT, WRONG, MIXED, SPLIT)

type Work = str | None

JOIN_RANK = {work: rank for rank, work in enumerate((None, CORRECT, WRONG, *reversed(STOPS)))}
END_RANK = {work: rank for rank, work in enumerate((None, CORRECT, *reversed(STOPS), WRONG))}


def at_the_ends(outcome: Work, work: Work) -> Work:
    return max(outcome, work, key=END_RANK.__getitem__)


class Inputs(NamedTuple):
    """A node's inputs so far: the candidates that still matter, or else their merge, and whether a fallback came.

    A voter's merge is `SPLIT` once it has any candidate.
    """

    merged: Work = None
    correct: int = 0
    wrong: int = 0
    fallback: bool = False


def gather(node: Node, so_far: Inputs, work: Work, by_fallback: bool, to_come: int) -> Inputs:
    """Take in one more input, after which there are `to_come` more."""
    fallback = so_far.fallback or (by_fallback and work is not None)
    correct = so_far.correct
    wrong = so_far.wrong
    if node.traits.joins and work == CORRECT:
        correct = min(correct + 1, node.k)
    elif node.traits.joins and work == WRONG:
        wrong = min(wrong + 1, node.k)
    # Once over half agree, the other votes cannot matter.
    if node.traits.votes and correct == node.k:
        wrong = 0
    elif node.traits.votes and wrong == node.k:
        correct = 0
    if node.traits.votes and (correct or wrong or so_far.merged == SPLIT):
        # Nor can those of a side that can no longer win.
        correct, wrong = (votes if votes + to_come >= node.k else 0 for votes in (correct, wrong))
        return Inputs(SPLIT, correct, wrong, fallback)
    if correct or wrong:
        return Inputs(None, correct, wrong, fallback)
    merged = max(so_far.merged, work, key=JOIN_RANK.__getitem__)
    return Inputs(merged, fallback=fallback)


def arrival(node: Node, inputs: Inputs, awaits_fallback: bool) -> Work:
    """Return what the node runs on, which is one of `RUNS_ON`, or else what it hands on without running."""
    if awaits_fallback and not inputs.fallback:
        return None
    if not (inputs.correct or inputs.wrong):
        return inputs.merged
    if inputs.correct >= node.k:
        return MIXED if inputs.wrong else CORRECT
    return WRONG if inputs.wrong >= node.k else SPLIT


def select(chance: Event, draw: Draw, arrived: Work) -> Work:
    """Select among candidates. With `chance`, a correct one is preferred to a wrong one."""
    if arrived == MIXED:
        return CORRECT if draw(chance) else WRONG
    return arrived


def vote(node: Node, agree: Event, draw: Draw, arrived: Work) -> Work:
    """Count the candidates' votes. A majority of wrong ones wins only if they `agree`."""
    if arrived == SPLIT or (arrived == WRONG and not draw(agree)):
        return node.on_split
    return arrived


class Causes(NamedTuple):
    """Whether any cause at a node was missed, detected, and detected but not recovered."""

    missed: bool = False
    detected: bool = False
    unrecovered: bool = False

    def occurred(self) -> bool:
        return self.missed or self.detected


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
    """Make one more call, if the stage is still calling."""
    if not so_far.calling:
        return so_far
    timed_out = draw(timeout)
    count = so_far.applied
    if node.is_effect and (not timed_out or draw(applied)):
        count = min(count + 1, 2)
    if not timed_out:
        return Calls(calling=False, applied=count, timed_out=so_far.timed_out)
    if node.is_effect and not draw(readback):
        return Calls(calling=True, applied=count, timed_out=True, stop="unknown_outcome")
    if count:
        return Calls(calling=False, applied=count, timed_out=True)
    return Calls(calling=True, applied=0, timed_out=True, stop="blocked")


class Sent(NamedTuple):
    """The output of a router, with the route taken, or of a check, with what it did about a flag."""

    work: Work
    way: str | None = None


MENDED = "mended"
BACK = "back"
FALLBACK = "fallback"
STOPPED = "stopped"
HANDED_ON = "handed on"  # As it is, by an agent's tool.
VOTED = "voted"  # The flag of a panel's member.


def after_flag(draw: Draw, node: Node, recover: Event, remedy: str) -> Sent:
    """Deal with flagged work. `remedy` is the first of going back, fallback and stop."""
    if draw(recover):
        return Sent(CORRECT, MENDED)
    if remedy == STOPPED:
        return Sent(node.on_flag, STOPPED)
    return Sent(None, remedy)


def count_vote(k: int, to_come: int, vote: Sent, flags: int = 0) -> int:
    """Count a member's flag, if the `to_come` members after it leave the verdict open."""
    flags = min(flags + (vote.way == VOTED), k)
    return flags if flags + to_come >= k else 0


def on_edge(source: Node, output: Work | Sent, target: str, is_fallback: bool) -> Work:
    """Return what the edge from `source` to `target` carries."""
    if not isinstance(output, Sent):
        return output
    if source.traits.routes:
        return output.work if output.way in (None, target) else None
    if source.traits.flags:
        return _on_fallback(output) if is_fallback else output.work
    raise UnhandledKind("the exact logic's edges", source.kind)


def _on_fallback(output: Sent) -> Work:
    """Flagged work starts afresh, and a stop that reached the check is handed on."""
    if output.way == FALLBACK:
        return CORRECT
    if output.way is None and output.work not in WORK:
        return output.work
    return None
