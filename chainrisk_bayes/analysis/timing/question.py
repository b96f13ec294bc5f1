"""What users ask about a circuit breaker, checked against the model."""

from dataclasses import dataclass

from chainrisk_bayes.analysis.timing.trip_rule import Rule, Traffic
from chainrisk_bayes.arguments import check_flag, is_amount, whole_number
from chainrisk_bayes.errors import ChainRiskError, suggest, together
from chainrisk_bayes.model.chances import NEVER
from chainrisk_bayes.model.checker import as_number, plain
from chainrisk_bayes.model.description import CALL_DETECTED, Combination, Fact, Model, Node, When
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.simulation.encoding import attempts_of

MOST_RUNS_A_WINDOW = 10**9


@dataclass(frozen=True)
class Question:
    """What users ask of `size_breaker`; `Result.breaker` explains each."""

    shock: str
    window: float
    top: str | None = None
    anomaly: str | list[str] | None = None
    normal: float | None = None
    peak: float | None = None
    count: int | None = None
    percent: float | str | None = None
    sliding: bool = False
    false_trips: float = 1.0

    @property
    def anomalies(self) -> list[str]:
        return [str(name) for name in names_in(self.anomaly)]

    @property
    def has_threshold(self) -> bool:
        return self.count is not None or self.percent is not None

    @property
    def percentage(self) -> float | None:
        """`percent` as a number, if it is one. Both 5 and "5%" are 5."""
        given = plain(self.percent)
        return as_number(given.strip().removesuffix("%") if isinstance(given, str) else given)

    @property
    def rule(self) -> Rule:
        """The rule that is asked about. Without a threshold, it only says what kind of rule to recommend."""
        if self.percentage is not None:
            return Rule(self.percentage, as_percent=True, sliding=self.sliding)
        return Rule(self.count or 1, sliding=self.sliding)


def checked_traffics(model: Model, asked: Question) -> dict[str, Traffic]:
    """Check the question's shock and numbers, and return the normal traffic and any peak."""
    runs_an_hour = _runs_an_hour(model, asked)
    if problems := _problems(model, asked, runs_an_hour):
        raise ChainRiskError(together(problems, "breaker"))
    check_flag("sliding", asked.sliding)
    if asked.count is not None:
        whole_number("count", asked.count, most=MOST_RUNS_A_WINDOW)

    traffics = {}
    for name, rate in runs_an_hour.items():
        runs = rate * asked.window / 3600
        if not 1 <= runs <= MOST_RUNS_A_WINDOW:
            raise ChainRiskError(
                f"window: {asked.window:g} seconds hold {runs:.3g} runs at {name} traffic of {rate:g} runs an "
                f"hour. A window must hold from 1 to {MOST_RUNS_A_WINDOW:,}."
            )
        traffics[name] = Traffic(round(runs), asked.window)
    return traffics


def _runs_an_hour(model: Model, asked: Question) -> dict[str, float]:
    rates = {}
    if asked.normal is not None:
        rates["normal"] = asked.normal
    elif model.workload:
        rates["normal"] = model.workload.runs_per_day / 24
    if asked.peak is not None:
        rates["peak"] = asked.peak
    return rates


def _problems(model: Model, asked: Question, runs_an_hour: dict[str, float]) -> list[str]:
    problems = []
    if not isinstance(asked.shock, str) or asked.shock not in model.shocks:
        problems.append(f"shock: {asked.shock!r} is no shock of the model. {suggest(asked.shock, model.shocks)}")
    if "normal" not in runs_an_hour:
        problems.append("normal: give the runs an hour, or give the model a `workload`.")
    amounts = {"window": asked.window, "false_trips": asked.false_trips, **runs_an_hour}
    for name, value in amounts.items():
        if not is_amount(value):
            problems.append(f"{name}: {value!r} is not a number above 0.")
    if asked.count is not None and asked.percent is not None:
        problems.append("give `count` or `percent`, not both.")
    if asked.percent is not None and not 0 < (asked.percentage or 0) <= 100:
        problems.append(f"percent: {asked.percent!r} is not above 0 and at most 100. Write 5 for 5%.")
    return problems


def anomaly_of(model: Model, asked: Question) -> When:
    """Return what a run has to show for the breaker to count it."""
    if not asked.anomalies:
        return _any_signal(model)
    terms = tuple(_named_event(model, name) for name in asked.anomalies)
    for fact, limit in (("late", model.deadline), ("over_budget", model.budgets)):
        if Fact(fact) in terms and not limit:
            raise ChainRiskError(f"anomaly: {fact!r} needs a `deadline` or `budgets` in the model.")
    return Combination("any", terms)


def _named_event(model: Model, name: str) -> When:
    if name in model.top_events:
        return model.top_events[name].when
    return parse_fact(model, name)


def _any_signal(model: Model) -> When:
    facts = []
    for name, node in model.nodes.items():
        if node.agent:  # Its own facts speak only of its last call.
            continue
        signals = _signals(model, node)
        for attempts in attempts_of(model, name):
            facts += [Fact(signal, name, attempts) for signal in signals]
    if not facts:
        raise ChainRiskError(
            "anomaly: nothing in this model flags, detects or times out. Name the facts that the breaker counts."
        )
    return Combination("any", tuple(facts))


def _signals(model: Model, node: Node) -> list[str]:
    """Return the facts by which a node can show, while it runs, that something is amiss."""
    if node.panel:  # Its flag is only a vote.
        return []
    if node.traits.flags:
        return ["flagged"]
    signals = []
    if node.detect != NEVER or any(shock.detect != NEVER for shock in model.shocks_on[node.name]):
        signals.append("detected")
    if node.timeout != NEVER:
        signals.append("timed_out")
    if any(_signals(model, model.nodes[tool]) for tool in node.tools):
        signals.append(CALL_DETECTED)
    return signals
