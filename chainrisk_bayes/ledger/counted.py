"""What the name in a row of a counts ledger speaks of."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.model.chances import (
    By,
    ByAttempt,
    Chance,
    Logit,
    Parameter,
    Sloped,
    is_sloped_on_step,
    narrowed,
    slopes_of,
)
from chainrisk_bayes.model.description import (
    DETECTED,
    EFFECT_FACTS,
    OUTCOMES,
    TIMED_FACTS,
    Fact,
    Model,
    Node,
    When,
    facts_of,
)
from chainrisk_bayes.model.facts import parse_fact


@dataclass(frozen=True)
class Ending:
    """The run has one of these outcomes, as the model's judge gives it if there is one."""

    outcomes: frozenset[str]

    @property
    def others(self) -> "Ending":
        return Ending(frozenset(OUTCOMES) - self.outcomes)


@dataclass(frozen=True)
class Happening:
    """`when` holds, in all runs or in those `among` which a node ran."""

    when: When
    among: Fact | None = None

    @property
    def timed(self) -> bool:
        return any(fact.node is None and fact.name in TIMED_FACTS for fact in facts_of(self.when))


@dataclass(frozen=True)
class MeanChance:
    """One draw with this chance, on a task that is picked at random from the workload."""

    form: Chance


type Question = Ending | Happening | MeanChance
type _Layers = tuple[Logit | Sloped, ...]
type Counted = Parameter | Question


def meaning(model: Model, name: str) -> Counted:
    """Return what a name in `Counts.totals` stands for, or raise a `ModelError`."""
    if name in model.parameters:
        return model.parameters[name]
    if name in loaded_chances(model):
        return MeanChance(loaded_chances(model)[name])
    if name in model.top_events:
        return of_runs(model, model.top_events[name].when)
    return of_fact(model, parse_fact(model, name))


def has_meaning(model: Model, name: str) -> bool:
    try:
        meaning(model, name)
    except ModelError:
        return False
    return True


def of_fact(model: Model, fact: Fact) -> Ending | Happening:
    if fact.node is None or fact.name == "ran":
        return of_runs(model, fact)
    return Happening(fact, Fact("ran", fact.node, fact.attempts))


def of_runs(model: Model, when: When) -> Ending | Happening:
    """Return an event among all runs: as its outcomes, if those settle it."""
    settled = OUTCOMES if model.has_effects else (*OUTCOMES, *EFFECT_FACTS)
    if all(fact.node is None and fact.name in settled for fact in facts_of(when)):
        return Ending(frozenset(outcome for outcome in OUTCOMES if _holds(when, outcome)))
    return Happening(when)


def _holds(when: When, outcome: str) -> bool:
    if isinstance(when, Fact):
        return when.name == outcome
    terms = [_holds(term, outcome) for term in when.terms]
    return {"any": any(terms), "all": all(terms), "not": not terms[0]}[when.operator]


def needs_judge(model: Model, counted: Counted) -> bool:
    """Return whether it takes the word of the model's judge to tell this event."""
    delivered = {"correct", "wrong"}
    if model.judge is None:
        return False
    if isinstance(counted, Ending):
        return len(counted.outcomes & delivered) == 1
    return isinstance(counted, Happening) and any(str(fact) in delivered for fact in facts_of(counted.when))


def plain_parameter(model: Model, counted: Counted) -> Parameter | None:
    """Return the uncertain parameter that is the event's whole chance, where that is plain without a circuit."""
    if isinstance(counted, Parameter):
        return counted
    if not (isinstance(counted, Happening) and isinstance(counted.when, Fact)):
        return None
    form = _sole_cause(model, counted.when, is_given_run=counted.among is not None)
    return form if isinstance(form, Parameter) and form.uncertain else None


def _sole_cause(model: Model, fact: Fact, *, is_given_run: bool) -> Chance | None:
    if fact.node is None:
        return model.shocks[fact.name].probability if fact.name in model.shocks else None
    node = model.nodes[fact.node]
    if node.agent and not _is_any_call_like_the_last(model, node):
        return None
    # A loop's last attempt is picked by how it went, and a voter that is split draws no defects.
    is_one_draw = len(fact.attempts) == len(model.loops_around[node.name]) and not node.traits.votes
    # Where tasks differ, those that reach a node or an attempt may be harder or easier than the rest.
    is_first = not model.predecessors[node.name] and node.name not in model.fallbacks.values()
    sees_all_tasks = node.task_spread is None or (is_first and set(fact.attempts) <= {1})
    has_one_cause = not (model.shocks_on[node.name] or node.is_fan)
    if fact.name == "defect" and is_given_run and is_one_draw and sees_all_tasks and has_one_cause:
        return narrowed(node.error, {}, fact.attempts[-1] if fact.attempts else 1)
    return None


def _is_any_call_like_the_last(model: Model, tool: Node) -> bool:
    """A tool's facts speak of its last call, which is a fair one only if no defect bears on the calls that follow."""
    agent = model.nodes[str(tool.agent)]
    tools = [model.nodes[name] for name in agent.tools]
    reacts = any(row.endswith(DETECTED) for row, _ in agent.next)
    may_stop = any(each.on_unrecovered or each.traits.flags for each in tools)
    return not (reacts or may_stop or tool.task_spread)


def first_attempt(model: Model, node: str) -> str:
    return node + "#1" * len(model.loops_around[node])


@functools.lru_cache(maxsize=8)
def loaded_chances(model: Model) -> Mapping[str, Chance]:
    """Return each chance that has loadings or slopes, by the names that it would have without them."""
    loaded = {}
    meanings: dict[str, set[Chance]] = {}
    for place, form in _chances(model):
        for name, base, layers in _leaves(place, form, ()):
            if not layers:
                continue
            loaded[name] = _around(base, layers)
            if _is_written_within(base, layers):  # Then it has a name under a component, or under `parameters`.
                shared = base.name.replace(".base", "")
                loaded.setdefault(shared, loaded[name])
                meanings.setdefault(shared, set()).add(loaded[name])
    # Where its nodes differ in their `at`, a shared name stands for no one chance.
    unlike = {name for name, forms in meanings.items() if len({tuple(slopes_of(form)) for form in forms}) > 1}
    unlike.difference_update(place for place, _ in _chances(model))
    return {name: form for name, form in loaded.items() if name not in unlike}


def _is_written_within(base: Parameter, layers: _Layers) -> bool:
    """Each `base` that is written adds that word to the name. Loadings and slopes can stand beside the same one."""
    pairs = sum(isinstance(outer, Logit) and isinstance(inner, Sloped) for outer, inner in pairwise(layers))
    return len(layers) - pairs <= base.name.count(".base") <= len(layers)


def _around(base: Parameter, layers: _Layers) -> Chance:
    loadings = tuple(loading for layer in layers if isinstance(layer, Logit) for loading in layer.loadings)
    slopes = tuple(slope for layer in layers if isinstance(layer, Sloped) for slope in layer.slopes)
    form = Sloped(base, slopes) if slopes else base
    return Logit(form, loadings) if loadings else form


def _chances(model: Model) -> Iterator[tuple[str, Chance]]:
    for name, node in model.nodes.items():
        for key in node.traits.chance_keys:
            # Calls of all numbers have no one chance, and counts do not say which they were of.
            if not (node.agent and is_sloped_on_step([getattr(node, key)])):
                yield f"{name}.{key}", getattr(node, key)
    for name, shock in model.shocks.items():
        yield from ((f"{name}.{key}", getattr(shock, key)) for key in ("probability", "fail", "detect", "recover"))
    if model.judge:
        yield from ((f"judge.{key}", form) for key, form in vars(model.judge).items())


def _leaves(name: str, form: Chance, layers: _Layers) -> Iterator[tuple[str, Parameter, _Layers]]:
    """Yield each parameter that is a chance, with its place and the forms around it that shift it."""
    match form:
        case Parameter():
            yield name, form, layers
        case Logit():
            yield from _leaves(name, form.base, (*layers, form))
        case Sloped():
            yield from _leaves(name, form.base, (*layers, form))
        case By():
            for level, value in form.values:
                yield from _leaves(f"{name}[{level}]", value, layers)
        case ByAttempt():
            for attempt, value in enumerate(form.values, start=1):
                yield from _leaves(f"{name}[{attempt}]", value, layers)
