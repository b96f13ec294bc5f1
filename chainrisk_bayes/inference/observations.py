"""What each column of a run ledger says about the variables of the unrolled pipeline."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.network import Draw, Event, Variable
from chainrisk_bayes.exact.rules import CORRECT, WRONG, Work
from chainrisk_bayes.ledger.counted import Ending, Happening, MeanChance, Question
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED
from chainrisk_bayes.model.chances import narrowed
from chainrisk_bayes.model.description import CORRECT_OR_WRONG, DELIVERED, EFFECT_FACTS, OUTCOME_COLUMNS, Fact
from chainrisk_bayes.model.facts import parse_fact

IGNORED = object()  # What a cell asks for when it says nothing.
DELIVERY = "[delivery]"  # A column that the checks derive: `delivered`, or the stop. No user's column has brackets.
_NO_YES = (False, True)


@dataclass(frozen=True)
class Initiated:
    """Asks whether an initiator happened anywhere in the run."""

    initiator: str


type Asked = Question | Initiated


@dataclass(frozen=True)
class Observation:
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
        if code == EMPTY:
            return IGNORED
        if code == SKIPPED:
            return self.if_skipped
        return self.meanings[code]

    def step_back(self, executions: int, shown: Hashable, wanted: Hashable, is_first: bool) -> int | None:
        """Go back over a site that shows a value, given the `executions` after it.

        Return the executions that still matter, or None if the cell rules the run out.
        """
        ran = shown is not None
        if self.counts:
            assert isinstance(wanted, int)
            executions += ran
            agrees = executions == wanted if is_first else executions <= wanted
        elif executions:  # A later site was the one that the cell speaks of.
            agrees = True
        elif ran:
            executions = 1
            agrees = shown == wanted
        else:
            agrees = not is_first or wanted is None
        if not agrees:
            return None
        return 0 if is_first else executions


def observations_of(
    network: Facts, columns: Mapping[str, Sequence[str]], questions: Mapping[str, Asked]
) -> list[Observation]:
    """The columns in `questions` say no or yes to what a counts ledger names, or a diagnosis asks."""
    judged = cache(lambda: _as_judged(network))
    observations = []
    for column, (name, values) in enumerate(columns.items()):
        question = questions.get(name)
        if isinstance(question, Initiated):
            observations.append(Observation(column, network.occurrences(question.initiator), (None, True)))
        elif question is not None:
            observations.append(Observation(column, [_answer(network, question, judged, column)], _NO_YES))
        elif name == DELIVERY:
            observations.append(Observation(column, [network.derived(name, (network.outcome,), _delivery)], values))
        elif name in OUTCOME_COLUMNS:
            outcome = judged() if name == "outcome" else network.outcome
            observations += _of_outcome(network, outcome, column, values)
        elif name != "injected" and name not in network.model.circumstances:
            fact = parse_fact(network.model, name, columns=True)
            observations += _of_fact(network, fact, column, values)
    return observations


def _delivery(outcome: Work) -> Work:
    return DELIVERED if outcome in CORRECT_OR_WRONG else outcome


def _of_outcome(network: Facts, outcome: Variable, column: int, values: Sequence[str]) -> Iterator[Observation]:
    exact = [IGNORED if value == DELIVERED else value for value in values]
    yield Observation(column, [network.derived("outcome", (outcome,), lambda work: work)], exact)
    if DELIVERED in values:
        vague = [value if value == DELIVERED else IGNORED for value in values]
        yield Observation(column, [network.derived(DELIVERED, (outcome,), _delivery)], vague)


def _answer(network: Facts, question: Question, judged: Callable[[], Variable], column: int) -> Variable:
    match question:
        case Ending(outcomes):
            return network.derived("ending", (judged(),), outcomes.__contains__)
        case Happening(when):
            return network.truth(when)
        case MeanChance(form):
            event = Event("counts", "trial", narrowed(form, {}, 1))
            # In one layer, the ways of all such draws would multiply.
            return network.drawn("trial", (), lambda draw: bool(draw(event)), network.layer + 1 + column)


def _of_fact(network: Facts, fact: Fact, column: int, values: Sequence[str]) -> Iterator[Observation]:
    if fact.name in EFFECT_FACTS:
        yield Observation(column, [network.truth(fact)], _NO_YES, if_skipped=IGNORED)
    if fact.node is None:
        return

    def sites(shown: str) -> list[Variable]:
        return [network.fact_of(execution, shown) for execution in network.executions_in(fact)]

    if fact.name == "attempts":
        yield Observation(column, sites("ran"), [int(value) for value in values], if_skipped=0, counts=True)
    elif fact.name == "ran":
        yield Observation(column, sites("ran"), (None, True))
    elif fact.name in EFFECT_FACTS:
        # Any value in a node's column says that the node ran, so an effect's facts say that too.
        yield Observation(column, sites("ran"), (True, True))
    elif fact.name == "defects":
        counts = [int(value) for value in values]
        yield Observation(column, [network.defects_of(run, counts) for run in network.executions_in(fact)], counts)
    elif fact.name == "route":
        yield Observation(column, sites("route"), values)
    else:
        yield Observation(column, sites(fact.name), _NO_YES)


def _as_judged(network: Facts) -> Variable:
    """Return the outcome as the ledger has it, which a fallible judge may have turned round."""
    judge = network.model.judge
    if judge is None:
        return network.outcome
    false_positive = Event("judge", "false_positive", narrowed(judge.false_positive, {}, 1))
    false_negative = Event("judge", "false_negative", narrowed(judge.false_negative, {}, 1))

    def rule(draw: Draw, outcome: Work) -> Work:
        if outcome == CORRECT and draw(false_positive):
            return WRONG
        if outcome == WRONG and draw(false_negative):
            return CORRECT
        return outcome

    return network.drawn("judged outcome", (network.outcome,), rule, network.outcome.layer)
