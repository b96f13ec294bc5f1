"""What each column of a run ledger says about the variables of the unrolled pipeline."""

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.exact.agents import OTHER_PATH, Call
from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.network import Draw, Event, Variable
from chainrisk_bayes.exact.rules import CORRECT, WORK, WRONG, Work
from chainrisk_bayes.inference.paths import agrees, at_step, path_columns
from chainrisk_bayes.ledger.counted import Ending, Happening, MeanChance, Question
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED
from chainrisk_bayes.model.chances import narrowed
from chainrisk_bayes.model.description import (
    CORRECT_OR_WRONG,
    DELIVERED,
    EFFECT_FACTS,
    OUTCOME_COLUMNS,
    Fact,
    Model,
    When,
    facts_of,
)
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.paths import PATH, ToolCall, parse_path

IGNORED = object()  # What a cell asks for when it says nothing.
DELIVERY = "[delivery]"  # A column that the checks derive: `delivered`, or the stop. No user's column has brackets.
MOST_CALLS_FOLLOWED = 500_000  # Step by step, in the distinct paths of one column.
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
    matches: Callable[..., bool] = operator.eq  # Whether a site's value is the wanted one.
    recoding: Sequence[int] = ()  # Its own code for each of the column's, where many of those mean the same to it.

    @cached_property
    def site_set(self) -> frozenset[Variable]:
        return frozenset(self.sites)

    def codes_in(self, cells: np.ndarray) -> np.ndarray:
        codes = cells[:, self.column]
        # The two marks are -2 and -1, so they index the last two entries.
        return np.array([*self.recoding, SKIPPED, EMPTY])[codes] if self.recoding else codes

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
            agrees = self.matches(shown, wanted)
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
    elif fact.name == PATH:
        yield from _of_path(network, fact, column, values)
    elif fact.name == "route":
        yield Observation(column, sites("route"), values)
    else:
        yield Observation(column, sites(fact.name), _NO_YES)


def _of_path(network: Facts, fact: Fact, column: int, values: Sequence[str]) -> Iterator[Observation]:
    runs = network.executions_in(fact)
    if passage := runs[0].passage:
        site = network.derived(str(fact), (runs[0].arrived, passage), _is_on_path)
        yield Observation(column, [site], [True] * len(values))
        return

    def matches(call: Call, recorded: tuple[ToolCall | None] | None) -> bool:
        return recorded is not None and agrees(network.model, call, *recorded)

    paths = list(map(parse_path, values))
    if (calls_in_all := sum(map(len, paths))) > MOST_CALLS_FOLLOWED:
        raise LimitError(
            f"The paths of {fact.node} have {calls_in_all:,} calls. Beside other evidence on its tools, such as "
            f"`wrong_effect` or counts on their facts, the limit is {MOST_CALLS_FOLLOWED:,}. Leave that evidence out."
        )
    for step in range(runs[0].node.steps):
        sites = [network.derived(str(fact), (run.arrived, run.steps[step]), _if_it_ran) for run in runs]
        codes: dict[tuple[ToolCall | None], int] = {}
        # No step is the call of a path that is too long.
        calls = (at_step(path, step) if len(path) <= runs[0].node.steps else ToolCall("") for path in paths)
        recoding = [codes.setdefault((call,), len(codes)) for call in calls]
        yield Observation(column, sites, list(codes), matches=matches, recoding=recoding)


def _is_on_path(arrived: Work, way: Work) -> bool | None:
    return way != OTHER_PATH if arrived in WORK else None


def _if_it_ran(arrived: Work, call: Call) -> Call | None:
    return call if arrived in WORK else None


def replayed_agents(
    model: Model, columns: Mapping[str, Sequence[str]], questions: Mapping[str, Asked]
) -> frozenset[str]:
    """Return the agents of whose calls these columns say nothing but the path of a given execution.

    Their rows cost little. Any other column about a tool has to follow the agent through all its steps.
    """
    paths = path_columns(model, columns)
    if not paths:
        return frozenset()
    asked = {model.nodes[node].agent for node in _nodes_spoken_of(model, columns, questions)}
    forced = {model.nodes[name].agent for name in columns.get("injected", ()) if model.loops_around.get(name)}
    vague = {
        path.agent.name for path in paths.values() if len(path.attempts) < len(model.loops_around[path.agent.name])
    }
    return frozenset(path.agent.name for path in paths.values()) - asked - forced - vague


def _nodes_spoken_of(model: Model, columns: Iterable[str], questions: Mapping[str, Asked]) -> Iterator[str]:
    whens: list[When] = []
    for name in columns:
        question = questions.get(name)
        if isinstance(question, Initiated):
            yield from {question.initiator.rpartition(".")[0]} & model.nodes.keys()
        elif isinstance(question, Happening):
            whens.append(question.when)
        elif not question and name not in (DELIVERY, *OUTCOME_COLUMNS, "injected", *model.circumstances):
            whens.append(parse_fact(model, name, columns=True))
    for fact in (fact for when in whens for fact in facts_of(when)):
        if fact.node:
            yield fact.node
        elif fact.name == "wrong_effect":
            yield from (name for name, node in model.nodes.items() if node.is_effect)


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
