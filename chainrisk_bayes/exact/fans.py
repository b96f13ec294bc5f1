"""A stage with `copies`: one copy is unrolled as any stage is, and the rest of the pipeline asks about them all.

A diagram's draw of the fan answers only the questions that this diagram needs, which keeps its ways few.
"""

from collections.abc import Callable, Collection, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

from chainrisk_bayes.exact import rules
from chainrisk_bayes.exact.diagram import State, build_diagram
from chainrisk_bayes.exact.fan_draws import Answers, Copies, Copy, FanDraw, Together, Window
from chainrisk_bayes.exact.fan_sums import Arithmetic
from chainrisk_bayes.exact.network import Branch, Decision, Draw, Network, Variable
from chainrisk_bayes.exact.rules import CORRECT, SPLIT, WORK, WRONG, Causes, Inputs, Sent, Work
from chainrisk_bayes.model.chances import NEVER
from chainrisk_bayes.model.copies import candidates_among, sources_of, votes_needed, widths_of
from chainrisk_bayes.model.description import Model, Node

_POSSIBLE = Arithmetic[bool](dot=bool, constant=bool)  # Finds the ways, without their chances.


class _Highest(NamedTuple):
    """Asks for the value of highest rank that a variable has in any copy."""

    variable: Variable
    rank: Callable[..., int]


class _Defects(NamedTuple):
    """Asks how many copies had a defect. The counts that are not `told` apart all come as -1."""

    told: frozenset[int]


type _Question = _Highest | Window | _Defects


@dataclass(frozen=True, eq=False)
class _AllCopies(Variable):
    """Its values number the fan's sets of answers."""

    fan: "Fan" = field(kw_only=True, repr=False)

    def decider(self, needed: Container[Variable]) -> Callable[[State], Decision]:
        return partial(self.fan.decide, self.fan.asked_by(needed))


class Fan:
    """One execution of a fan. Its copy starts with the variable `first`, and has these `causes` and this `output`."""

    def __init__(
        self,
        network: Network,
        model: Model,
        node: Node,
        first: Variable,
        causes: Variable,
        output: Variable,
        more_widths: Mapping[str, Collection[int]],
    ) -> None:
        self._network = network
        self._model = model
        self._node = node
        self._output = output
        self._has_defect = network.derived(f"{node.name} defect", (causes,), Causes.occurred)
        self._covariate = model.covariates[node.copies] if isinstance(node.copies, str) else None
        self._widths = sorted({*widths_of(model, node), *more_widths.get(str(node.copies), ())})
        self._first = first
        self._questions: list[tuple[_Question, Variable]] = []
        self._numbers: dict[tuple[tuple[int, ...], Answers], int] = {}
        self._answers: list[dict[int, Hashable]] = []  # By the value of the draw, and then by question.
        self._of_copy = cache(self._rests_on_first)
        self.decide = cache(self._decide)
        shared = [parent for own in self._copy_up_to(output) for parent in own.parents if not self._of_copy(parent)]
        plain = network.drawn(f"{first.name} all", list(dict.fromkeys(shared)), bool, first.layer)
        self._draw = _AllCopies(plain.name, plain.parents, plain.rule, plain.layer, plain.serial, fan=self)

    def _rests_on_first(self, variable: Variable) -> bool:
        if variable.layer != self._first.layer or isinstance(variable, _AllCopies):
            return False
        return variable is self._first or any(map(self._of_copy, variable.parents))

    def _copy_up_to(self, last: Variable) -> list[Variable]:
        found = [last]
        for variable in found:
            found += [parent for parent in variable.parents if self._of_copy(parent) and parent not in found]
        return found

    def _ask(self, name: str, question: _Question) -> Variable:
        number = len(self._questions)
        answer = self._network.derived(name, (self._draw,), lambda value: self._answers[value][number])
        self._questions.append((question, answer))
        return answer

    def highest(self, variable: Variable, rank: Callable[..., int]) -> Variable:
        """Return the highest value that a variable has in any copy. One that is not the copy's stays as it is."""
        return self._ask(variable.name, _Highest(variable, rank)) if self._of_copy(variable) else variable

    def handed_on(self) -> Variable:
        """Return the merge of the copies' outputs, as a successor or the run's end makes it."""
        ranks = rules.JOIN_RANK if self._model.successors[self._node.name] else rules.END_RANK
        return self.highest(self._output, ranks.__getitem__)

    def defects(self, told: Collection[int]) -> Variable:
        return self._ask(f"{self._node.name} defects", _Defects(frozenset(told)))

    def candidates(self, window: Window | None) -> Variable:
        """Return the copies as `Inputs` of a voter with this window, or else of a selector."""
        derived = self._network.derived
        name = f"{self._node.name} candidates"
        best = self.highest(derived(name, (self._output,), _as_candidate), _candidate_rank)
        if window:
            return derived(name, (best, self._ask(name, window)), lambda best, votes: Inputs(best, *votes))
        some = [self.highest(derived(name, (self._output,), _is(work)), int) for work in WORK]
        return derived(name, (best, *some), _to_select_from)

    def asked_by(self, needed: Container[Variable]) -> tuple[int, ...]:
        return tuple(number for number, (_, answer) in enumerate(self._questions) if answer in needed)

    def _decide(self, asked: tuple[int, ...], given: State) -> Decision:
        copies = self._copies([self._questions[number][0] for number in asked], given)
        by_width = copies.chances(_POSSIBLE, lambda event: [True] * event.ways, self._widths)
        answers = list(dict.fromkeys(own for chances in by_width for own in chances))
        values = tuple(self._value(asked, own) for own in answers)
        if len(values) == 1:
            return values[0], values
        draw = FanDraw(
            self._node.name,
            "copies",
            NEVER,
            options=tuple(map(str, values)),
            copies=copies,
            answers=answers,
            widths=self._widths,
            covariate=self._covariate,
        )
        return Branch(draw, values), values

    def _value(self, asked: tuple[int, ...], answers: Answers) -> int:
        if (asked, answers) not in self._numbers:
            self._numbers[asked, answers] = len(self._answers)
            self._answers.append(dict(zip(asked, answers, strict=True)))
        return self._numbers[asked, answers]

    def _copies(self, questions: Sequence[_Question], given: State) -> Copies:
        highest = [question for question in questions if isinstance(question, _Highest)]
        windows = [question for question in questions if isinstance(question, Window)]
        counts_defects = any(isinstance(question, _Defects) for question in questions)
        results = [question.variable for question in highest]
        results += [self._output] * bool(windows) + [self._has_defect] * counts_defects
        diagram = build_diagram(results, given=dict(zip(self._draw.parents, given, strict=True)))

        scales = {}
        start = 0
        for place, question in enumerate(highest):
            values = sorted(dict.fromkeys(ending[place] for ending in diagram.endings), key=question.rank)
            scales[question] = _Scale(place, start, values)
            start += len(values) - 1
        endings = [
            Copy(
                bits=sum(scale.bits(ending) for scale in scales.values()),
                output=str(ending[len(highest)]) if windows else None,
                has_defect=counts_defects and bool(ending[-1]),
            )
            for ending in diagram.endings
        ]
        return Copies(self._node.name, diagram, endings, windows, counts_defects, partial(_answers, questions, scales))


class _Scale(NamedTuple):
    """The `values` at one `place` of a copy's endings, in rising rank. Each has one more bit, from the bit `start`."""

    place: int
    start: int
    values: Sequence[Hashable]

    def bits(self, ending: State) -> int:
        return (2 ** self.values.index(ending[self.place]) - 1) << self.start

    def highest(self, bits: int) -> Hashable:
        return self.values[((bits >> self.start) % 2 ** (len(self.values) - 1)).bit_length()]


def _answers(
    questions: Sequence[_Question], scales: Mapping[_Highest, _Scale], together: Together, width: int
) -> Answers:
    def answer(question: _Question) -> Hashable:
        if isinstance(question, _Highest):
            return scales[question].highest(together.bits)
        if isinstance(question, Window):
            return question.votes(together.correct, width), question.votes(together.wrong, width)
        return together.defects if together.defects in question.told else -1

    return tuple(map(answer, questions))


def truth_rank(value: bool | None) -> int:
    """Ranks a fact of one copy, which is None where it did not run."""
    return -1 if value is None else int(value)


def _is(work: Work) -> Callable[[Work], int]:
    return lambda output: int(output == work)


def _as_candidate(work: Work) -> Work:
    """Any work makes a join run. With no votes to its name, the vote is split."""
    return SPLIT if work in WORK else work


def _to_select_from(best: Work, correct: int, wrong: int) -> Inputs:
    """A network's table also has the combination that cannot occur, of work that is neither correct nor wrong."""
    return Inputs(best, correct, int(wrong or (best == SPLIT and not correct)))


def _candidate_rank(work: Work) -> int:
    return len(rules.JOIN_RANK) if work == SPLIT else rules.JOIN_RANK[work]


def arrival_at_join(
    network: Network,
    model: Model,
    node: Node,
    label: str,
    sources: Mapping[str, Variable | Fan],
    live: Variable | None,
) -> Variable:
    """Return what a voter or a selector runs on, where some of its `sources` are fans.

    The widest fan counts only the votes by which the other candidates could tip the balance. So the voter needs one
    more vote than there are others, whatever the width.
    """
    nodes = sources_of(model, node.name)
    widest = max(nodes, key=lambda source: (1, 0) if isinstance(source.copies, str) else (0, source.copies))
    k = candidates_among(source for source in nodes if source is not widest) + 1 if node.traits.votes else 1
    awaits_fallback = node.name in model.fallbacks.values()

    def floor(name: str, width: int) -> int:
        return votes_needed(model, node, width) - k if name == widest.name else 0

    def single(name: str, output: Work | Sent) -> Inputs:
        by_fallback = model.fallbacks.get(name) == node.name
        work = rules.on_edge(model.nodes[name], output, node.name, by_fallback)
        return Inputs(_as_candidate(work), int(work == CORRECT), int(work == WRONG), by_fallback and work is not None)

    def add(so_far: Inputs, more: Inputs) -> Inputs:
        best = max(so_far.merged, more.merged, key=_candidate_rank)
        correct = min(so_far.correct + more.correct, k)
        wrong = min(so_far.wrong + more.wrong, k)
        if node.traits.votes and k in (correct, wrong):  # The other votes no longer matter.
            correct, wrong = (k, 0) if correct == k else (0, k)
        return Inputs(best, correct, wrong, so_far.fallback or more.fallback)

    def rule(_: Draw, inputs: Inputs, is_live: bool = True) -> Work:
        counted = inputs if inputs.merged == SPLIT else inputs._replace(correct=0, wrong=0)
        return rules.arrival(replace(node, k=k), counted, awaits_fallback) if is_live else None

    parts = [
        source.candidates(Window(k, cache(partial(floor, name))) if node.traits.votes else None)
        if isinstance(source, Fan)
        else network.derived(f"{name} candidate", (source,), partial(single, name))
        for name, source in sources.items()
    ]
    inputs = network.folded(f"{label} inputs", parts, Inputs(), add)
    return network.drawn(f"{label} input", (inputs, live) if live else (inputs,), rule, network.layer)
