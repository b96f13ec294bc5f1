"""What each column of a run ledger says about the variables of the unrolled pipeline."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.network import Draw, Event, Variable
from chainrisk_bayes.exact.rules import CORRECT, WRONG, Work
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED
from chainrisk_bayes.model.chances import narrowed
from chainrisk_bayes.model.description import EFFECT_FACTS
from chainrisk_bayes.model.facts import parse_fact

IGNORED = object()


@dataclass(frozen=True)
class Watch:
    """A column speaks of the last of its `sites` at which the node ran, or else `counts` those at which it did.

    `meanings` gives the value that each code asks for, None being that the node never ran.
    """

    column: int
    sites: Sequence[Variable]
    meanings: Sequence[Hashable]
    if_skipped: Hashable = None
    counts: bool = False

    @cached_property
    def site_set(self) -> frozenset[Variable]:
        return frozenset(self.sites)

    def wanted(self, code: int) -> Hashable:
        return IGNORED if code == EMPTY else self.if_skipped if code == SKIPPED else self.meanings[code]

    def seen_after(self, seen: int, shown: Hashable, wanted: Hashable, is_first: bool) -> int | None:
        """Go back over one site. Return the executions that still matter, or None if the cell rules the run out."""
        if self.counts:
            assert isinstance(wanted, int)
            seen += shown is not None
            agrees = seen == wanted if is_first else seen <= wanted
        elif shown is not None and not seen:
            seen, agrees = 1, shown == wanted
        else:
            agrees = bool(seen) or not is_first or wanted is None
        return (0 if is_first else seen) if agrees else None


def watches_of(network: Facts, columns: Mapping[str, Sequence[str]]) -> list[Watch]:
    watches = []
    for column, (name, values) in enumerate(columns.items()):
        if name == "outcome":
            watches.append(Watch(column, [_as_judged(network)], values))
        if name in ("outcome", "injected") or name in network.model.contexts:
            continue
        fact = parse_fact(network.model, name, columns=True)
        if fact.name in EFFECT_FACTS:
            watches.append(Watch(column, [network.truth(fact)], (False, True), IGNORED))
        if fact.node is None:
            continue
        # Any value in a node's column says that the node ran, so an effect's facts say that too.
        of_running: dict[str, Sequence[Hashable]] = {"ran": (None, True), **dict.fromkeys(EFFECT_FACTS, (True, True))}
        read = "ran" if fact.name in (*of_running, "attempts") else fact.name
        sites = [network.shown_by(run, read) for run in network.executions_in(fact)]
        if fact.name == "attempts":
            watches.append(Watch(column, sites, [int(value) for value in values], 0, counts=True))
        else:
            watches.append(
                Watch(column, sites, of_running.get(fact.name, values if read == "route" else (False, True)))
            )
    return watches


def _as_judged(network: Facts) -> Variable:
    """Return the outcome as the ledger has it, which a fallible judge may have turned round."""
    judge = network.model.judge
    if judge is None:
        return network.derived("outcome", (network.outcome,), lambda outcome: outcome)
    slips: dict[Work, tuple[Event, str]] = {
        CORRECT: (Event("judge", "false_positive", narrowed(judge.false_positive, {}, 1)), WRONG),
        WRONG: (Event("judge", "false_negative", narrowed(judge.false_negative, {}, 1)), CORRECT),
    }

    def rule(draw: Draw, outcome: Work) -> Work:
        return slips[outcome][1] if outcome in slips and draw(slips[outcome][0]) else outcome

    return network.drawn("judged outcome", (network.outcome,), rule, network.outcome.layer)
