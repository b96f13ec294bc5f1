"""A validated pipeline, as plain immutable data. Every back end reads this and nothing else."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from chainrisk_bayes.errors import ModelError, listed
from chainrisk_bayes.model.chances import (
    SHOCK_LEVELS,
    WORK,
    Chance,
    Duration,
    Fixed,
    Latency,
    Parameter,
    Shares,
    Varied,
    covariates_of,
    latents_of,
    parts,
)
from chainrisk_bayes.model.circumstances import Condition, Shock
from chainrisk_bayes.model.covariates import MIX, STEP, Covariate, Mix
from chainrisk_bayes.model.kinds import CHANCE_KEYS, KINDS, STOPS, Kind
from chainrisk_bayes.model.loops import Loop, Schedule, enclosing_loops
from chainrisk_bayes.notices import Notice

CORRECT_OR_WRONG = ("correct", "wrong")
OUTCOMES = (*CORRECT_OR_WRONG, *STOPS)
DELIVERED = "delivered"  # What a ledger says of work that is correct or wrong.
OUTCOME_CELLS = (*OUTCOMES, DELIVERED)
OUTCOME_COLUMNS = ("outcome", "true_outcome")  # The word of the model's judge, if it has one, and that of an audit.
EFFECT_FACTS = ("wrong_effect", "duplicate_effect", "unknown_effect", "compensated")
TIMED_FACTS = ("late", "over_budget")  # Only simulation gives these.
RUN_FACTS = (*OUTCOMES, *EFFECT_FACTS, *TIMED_FACTS)
VOTE_KEYS = ("detect", "false_alarm")
BUDGETS = ("steps", "calls", "effects")
ROUNDING = 1e-12  # So that fixed latencies of 0.1 and 0.2 meet a deadline of 0.3.
TIERS = {"tier 1": 0.3, "tier 2": 0.1, "tier 3": 0.02, "tier 4": 0.001}
START = "start"
FINISH = "finish"
DETECTED = ".detected"  # Ends the name of the row of `next` that follows a detected cause, or a flag.
CALL_DETECTED = "call_detected"  # A fact of an agent that users do not write: some call was detected or flagged.
ANY_CALL = ""  # The one row of a `next` that is plain shares.

type Moves = tuple[tuple[str, Shares], ...]  # An agent's `next`: the shares of its tools and of `FINISH`, by row.


@dataclass(frozen=True)
class Node:
    """One node, with its component's keys taken in. Keys that its kind does not use have their defaults in `KEYS`."""

    name: str
    kind: str
    component: str | None
    error: Chance
    detect: Chance
    recover: Chance
    on_unrecovered: str | None
    routes: Shares | None
    select: Chance
    k: int
    spread: Parameter | None  # Of a panel, and so of its members.
    agree: Chance
    on_split: str
    false_alarm: Chance
    on_flag: str
    outcome: str
    action: str
    retries: int
    timeout: Chance
    applied: Chance
    readback: Chance
    compensate: Chance
    idempotent: bool
    copies: int | str  # Or the covariate that holds their number.
    latency: Latency | None
    cost: float
    step_type: str | None
    at: tuple[tuple[str, float], ...]  # The covariates that it fixes, with their values. Its slopes have their x.
    note: str
    steps: int
    on_limit: str
    tools: tuple[str, ...]
    next: Moves
    agent: str | None = None  # That of a tool. Slopes on `step` are held at the first call in its chances.
    stops_flagged: bool = True  # False for a check tool with no `on_flag`, which hands the work on.
    task_spread: Parameter | None = None  # By which its `error` differs between tasks. `error` stays their mean.
    panel: str | None = None  # That of a member, whose flag is only a vote.
    varied_votes: tuple[str, ...] = VOTE_KEYS  # The chances of a member that its panel's spread is on.

    @cached_property
    def error_on_task(self) -> Chance:
        """The chance that each of its defects is drawn with."""
        return Varied(self.error, self.task_spread) if self.task_spread else self.error

    def drawn(self, key: str) -> Chance | Shares:
        """Return the form that one of its chances is drawn with, on a given task and piece of work."""
        if key == "error":
            return self.error_on_task
        return self.drawn_vote(key) if key in VOTE_KEYS else self.forms[key]

    def drawn_vote(self, key: str) -> Chance:
        """Return the form that one of `VOTE_KEYS` is drawn with, which for a member varies with its panel's spread."""
        chance: Chance = getattr(self, key)
        spread = self.spread if self.panel and key in self.varied_votes else None
        return Varied(chance, spread, WORK) if spread and _can_vary(chance) else chance

    @property
    def can_vary(self) -> bool:
        """Whether `task_variation` can affect it: it has an `error` of its own, with no loadings."""
        return _can_vary(self.error)

    @property
    def may_or_may_not_err(self) -> bool:
        """Whether its `error` is anywhere other than 0 or 1."""
        chances = [part for part in parts(self.error) if isinstance(part, Parameter) and part.role == "chance"]
        return any(chance.prior not in (Fixed(0), Fixed(1)) for chance in chances)

    @property
    def traits(self) -> Kind:
        """Its row in the table of kinds."""
        return KINDS[self.kind]

    @property
    def has_defects(self) -> bool:
        return self.traits.has_defects

    @property
    def is_effect(self) -> bool:
        return self.action != "read"

    @property
    def is_fan(self) -> bool:
        return self.copies != 1

    @property
    def facts(self) -> tuple[str, ...]:
        """What may follow this node's name in a top event."""
        if self.is_effect:
            return (*self.traits.facts, "applied", *EFFECT_FACTS)
        return self.traits.facts

    @property
    def columns(self) -> tuple[str, ...]:
        """What may follow this node's name in a ledger's header."""
        if self.traits.routes:
            return (*self.facts, "attempts", "route")
        if self.traits.uses_tools:
            return (*self.facts, "attempts", "path")
        return (*self.facts, "attempts", "defects") if self.is_fan else (*self.facts, "attempts")

    @property
    def forms(self) -> dict[str, Chance | Shares]:
        """Its routes or moves, if it has any, and all its chances, by key."""
        shares = {f"next[{row}]" if row else "next": form for row, form in self.next}
        chances = {key: getattr(self, key) for key in CHANCE_KEYS}
        return shares | chances if self.routes is None else {"routes": self.routes} | chances

    @cached_property
    def _rows(self) -> frozenset[str]:
        return frozenset(row for row, _ in self.next)

    def row_after(self, last: str, is_detected: bool = False) -> str:
        """Return the row of an agent's `next` that holds after `START`, or after a call of a tool."""
        if is_detected and last + DETECTED in self._rows:
            return last + DETECTED
        return last if last in self._rows else ANY_CALL


def _can_vary(chance: Chance) -> bool:
    return any(isinstance(part, Parameter) for part in parts(chance)) and not latents_of(chance)


@dataclass(frozen=True)
class Fact:
    """An outcome, a shock's name or a fact about the run; with `node`, a fact about that node.

    `attempts` numbers the attempts of the loops around the node, outermost first, as far as they are given.
    """

    name: str
    node: str | None = None
    attempts: tuple[int, ...] = ()

    def __str__(self) -> str:
        if self.node is None:
            return self.name
        return "#".join(map(str, (self.node, *self.attempts))) + f".{self.name}"


@dataclass(frozen=True)
class Combination:
    """`operator` is any, all or not."""

    operator: str
    terms: tuple["Fact | Combination", ...]

    def __str__(self) -> str:
        words = [f"({t})" if isinstance(t, Combination) and len(t.terms) > 1 else str(t) for t in self.terms]
        if self.operator == "not":
            return f"not {words[0]}"
        return {"any": " or ", "all": " and "}[self.operator].join(words)


type When = Fact | Combination


def facts_of(when: When) -> Iterator[Fact]:
    if isinstance(when, Fact):
        yield when
    else:
        for term in when.terms:
            yield from facts_of(term)


@dataclass(frozen=True)
class TopEvent:
    name: str
    when: When
    target: float | None = None
    loss: float | None = None
    note: str = ""

    @property
    def timed(self) -> bool:
        """Whether it rests on a deadline or budget, so that only simulation gives its chance."""
        return any(fact.node is None and fact.name in TIMED_FACTS for fact in facts_of(self.when))


@dataclass(frozen=True)
class Workload:
    runs_per_day: float
    horizon_days: float | None = None


@dataclass(frozen=True)
class Judge:
    """An automatic judge that wrote the ledgers' outcomes: it calls correct work wrong, and wrong work correct."""

    false_positive: Chance
    false_negative: Chance


@dataclass(frozen=True)
class Waiver:
    """Accepts the review's findings of one kind, or the alarms with one code, at one node or everywhere."""

    finding: str
    at: str | None
    reason: str


@dataclass(frozen=True, eq=False)
class Model:
    """A whole pipeline.

    `nodes` is in running order, which does not depend on the order of writing. An agent's tools stand just before it,
    and have no edges and no place in the `schedule`. `successors` holds the plain forward
    edges and `fallbacks` the fallback edges, by check. `contexts` holds conditions and shocks, each after those that
    it is `by`. `parameters` holds all that were written, fixed ones too: a table of draws has a row for each, in this
    order. `aliases` maps the other names of a parameter, at nodes that inherit or `use` it, to its own. `document` is
    the content of the model file, which nothing may change.
    """

    name: str
    nodes: Mapping[str, Node]
    successors: Mapping[str, tuple[str, ...]]
    fallbacks: Mapping[str, str]
    schedule: Schedule
    contexts: Mapping[str, Condition | Shock]
    latents: tuple[str, ...]  # With `TASK` last, if tasks differ.
    parameters: Mapping[str, Parameter]
    aliases: Mapping[str, str]
    top_events: Mapping[str, TopEvent]
    document: Mapping[str, Any]
    note: str = ""
    deadline: float | None = None
    budgets: Mapping[str, int] = field(default_factory=dict)
    workload: Workload | None = None
    losses: Mapping[str, float] = field(default_factory=dict)
    judge: Judge | None = None
    waivers: tuple[Waiver, ...] = ()
    variation_is_auto: bool = True  # Whether a fit decides how tasks differ for the nodes that are not `varied`.
    covariates: Mapping[str, Covariate] = field(default_factory=dict)
    stated_mix: Mix = field(default_factory=Mix)  # Of those `free_covariates` whose workload is known.
    notices: tuple[Notice, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)  # The SHA-256 of the file that it was read from.
    edited_from: str = ""  # The `origin` of the model that this is an edit of.

    @property
    def origin(self) -> str:
        """The SHA-256 of the file that it was read or edited from, if any."""
        return next(iter(self.sources.values()), self.edited_from)

    @cached_property
    def conditions(self) -> Mapping[str, Condition]:
        return {name: context for name, context in self.contexts.items() if isinstance(context, Condition)}

    @cached_property
    def shocks(self) -> Mapping[str, Shock]:
        return {name: context for name, context in self.contexts.items() if isinstance(context, Shock)}

    @cached_property
    def varied(self) -> tuple[str, ...]:
        """The nodes whose errors differ between tasks."""
        return tuple(name for name, node in self.nodes.items() if node.task_spread)

    @cached_property
    def varied_panels(self) -> tuple[str, ...]:
        """The panels that have a spread."""
        return tuple(name for name in self.panels if self.nodes[name].spread)

    @cached_property
    def rows_of_task_spreads(self) -> list[int]:
        """Where a table of draws has the spread of tasks, as against those of panels."""
        return sorted({self.index[node.task_spread.name] for node in self.nodes.values() if node.task_spread})

    @cached_property
    def width_covariates(self) -> tuple[str, ...]:
        """The covariates that are some stage's number of `copies`."""
        return tuple(sorted({node.copies for node in self.nodes.values() if isinstance(node.copies, str)}))

    @cached_property
    def free_covariates(self) -> tuple[str, ...]:
        """The covariates that differ from run to run: those of widths, and those with a slope that no `at` fixes."""
        if not self.covariates:
            return ()
        return tuple(sorted(set(self.width_covariates).union(*map(covariates_of, self.forms()))))

    @cached_property
    def circumstances(self) -> tuple[str, ...]:
        """The conditions, shocks and free covariates: what a ledger's columns may say of a run's setting."""
        return (*self.contexts, *self.free_covariates)

    @property
    def open_covariates(self) -> list[str]:
        """The free covariates whose workload has to come from a ledger."""
        return [name for name in self.free_covariates if name not in self.stated_mix.names]

    @property
    def mix(self) -> Mix:
        """The workload, over all the `free_covariates` in their order."""
        self.need_mix()
        return self.stated_mix

    def xs(self, values: np.ndarray) -> np.ndarray:
        """Return the x of each of values[row, free covariate]."""
        xs = np.empty(values.shape)
        for column, name in enumerate(self.free_covariates):
            xs[:, column] = self.covariates[name].x(values[:, column])
        return xs

    def need_mix(self) -> None:
        if names := self.open_covariates:
            raise ModelError(
                f"covariates > {names[0]}: top events are averaged over the workload, and that of {listed(names)} is "
                "not known. State it, as in `values: {500: 0.8, 8000: 0.2}`, or fit a run ledger with rows in which "
                f"{listed(names)} {'is' if len(names) == 1 else 'are all'} filled, and use that result."
            )

    @cached_property
    def has_effects(self) -> bool:
        return any(node.is_effect for node in self.nodes.values())

    @cached_property
    def index(self) -> Mapping[str, int]:
        """Each parameter's row in a table of draws."""
        return {name: row for row, name in enumerate(self.parameters)}

    @cached_property
    def durations(self) -> Mapping[str, Duration]:
        forms = (part for node in self.nodes.values() for part in parts(node.latency))
        return {form.name: form for form in forms if isinstance(form, Duration)}

    @cached_property
    def predecessors(self) -> Mapping[str, tuple[str, ...]]:
        """Each node's sources by plain forward edges, in running order."""
        sources: dict[str, list[str]] = {name: [] for name in self.nodes}
        for source in self.nodes:
            for target in self.successors[source]:
                sources[target].append(source)
        return {name: tuple(names) for name, names in sources.items()}

    @cached_property
    def ends(self) -> tuple[str, ...]:
        """The nodes whose outputs make the outcome."""
        return tuple(name for name, node in self.nodes.items() if not (self.successors[name] or node.agent))

    @cached_property
    def loops_around(self) -> Mapping[str, tuple[Loop, ...]]:
        """The loops that hold each node, outermost first. A tool has those of its agent."""
        around = dict(enclosing_loops(self.schedule))
        return {name: around[node.agent or name] for name, node in self.nodes.items()}

    @cached_property
    def loops(self) -> Mapping[str, Loop]:
        """Each loop once, by its last check."""
        return {loop.check: loop for around in self.loops_around.values() for loop in around}

    @cached_property
    def loop_of(self) -> Mapping[str, Loop]:
        """The loop round which a check sends flagged work, by each check that has one."""
        return {check: loop for loop in self.loops.values() for check in loop.checks}

    @cached_property
    def panels(self) -> Mapping[str, tuple[str, ...]]:
        """Each panel's members. They run one after another, just before it."""
        return {name: self.predecessors[name] for name, node in self.nodes.items() if node.traits.polls}

    @cached_property
    def agents(self) -> Mapping[str, Node]:
        return {name: node for name, node in self.nodes.items() if node.traits.uses_tools}

    @property
    def step_scale(self) -> Covariate:
        """Gives the x of a call's number."""
        return self.covariates.get(STEP.name, STEP)

    @cached_property
    def shocks_on(self) -> Mapping[str, tuple[Shock, ...]]:
        on_node: dict[str, list[Shock]] = {name: [] for name in self.nodes}
        for shock in self.shocks.values():
            for name in shock.affects:
                on_node[name].append(shock)
        return {name: tuple(shocks) for name, shocks in on_node.items()}

    def forms(self) -> Iterator[Chance | Shares]:
        """Yield every chance and all shares that a run or its judge draws with."""
        for context in self.contexts.values():
            if isinstance(context, Condition):
                yield context.shares
            else:
                yield from (context.probability, context.fail, context.detect, context.recover)
        for node in self.nodes.values():
            yield from node.forms.values()
        if self.judge:
            yield from (self.judge.false_positive, self.judge.false_negative)
        yield from (self.nodes[name].error_on_task for name in self.varied)
        yield from (spread for name in self.panels if (spread := self.nodes[name].spread))

    def levels(self, context: str) -> tuple[str, ...]:
        if context == MIX:
            return self.mix.labels
        return self.conditions[context].levels if context in self.conditions else SHOCK_LEVELS
