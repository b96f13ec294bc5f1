"""A tree with varied chances, spelt out for Open-PSA, which has neither latents nor the quantiles of a Beta.

The task's difficulty becomes a choice among levels, and so does the latent of each execution of a panel. An event that
differs with one becomes a gate over an event for each level, whose chance is a number or, if it is uncertain, a
parameter with draws of its own.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.model.chances import TASK, WORK
from chainrisk_bayes.trees.description import BasicEvent, Gate, Tree, conditional, state
from chainrisk_bayes.trees.deviates import latent_grid, values_given
from chainrisk_bayes.trees.expressions import Value, call, compute, parameters_in
from chainrisk_bayes.trees.grids import LEVELS, TOLERANCE
from chainrisk_bayes.trees.quantified import QuantifiedTree

_LEVELS = (*LEVELS, 307, 461)  # A file grows with the square of their number.
_MOST_EVENTS = 20_000
_TRIAL_DRAWS = 200
_TABLE_TOLERANCE = 1e-3  # A table of joint draws is itself less exact than this.
_WORST_ERROR = 5e-3
_NEGLIGIBLE = 1e-100  # Other programs refuse numbers that are too near to 0.
_FROM_DRAWS = call("uniform-deviate", 0.0, 1.0)  # It only marks a parameter as drawn.


def with_levels(source: QuantifiedTree, most_parameters: int) -> tuple[QuantifiedTree, Collection[str]]:
    """Return the tree in levels, and its new parameters, whose draws only a joint table can hold."""
    tree = source.tree
    levels, error = _fewest_levels(source, most_parameters)
    values, shares = latent_grid(levels)
    suffixes = [f"[{value:+.2f}]" for value in values]
    chances, drawn = _chances_by_level(source, values, suffixes)
    choices = {TASK: _choice("", values, shares)} if tree.by_task else {}
    events = {level.name: level for level in choices.get(TASK, ())}
    gates: dict[str, Gate] = {}
    for name, event in tree.events.items():
        if event.ballot and event.ballot not in choices:
            choices[event.ballot] = _choice(event.ballot, values, shares)
            events |= {level.name: level for level in choices[event.ballot]}
        if event.chance not in chances:
            events[name] = replace(event, ballot="")
            continue
        cases = []
        for level, suffix, chance in zip(choices[event.ballot or TASK], suffixes, chances[event.chance], strict=True):
            own = replace(event, name=name + suffix, chance=chance, label=f"{event.label} ({level.label})", ballot="")
            events[own.name] = own
            cases.append(Gate(f"{own.name} at its level", "and", (level.name, own.name)))
        gates |= {case.name: case for case in cases}
        gates[name] = Gate(name, "or", tuple(case.name for case in cases), label=event.label)
    what = "each difficulty" if tree.ballots else "the task's difficulty"
    note = f"In this file {what} has {levels} levels, which leave a relative error of {error:.1e}."
    in_levels = replace(
        tree,
        gates=gates | dict(tree.gates),
        events=events,
        parameters=_still_used(tree, events.values()) | dict.fromkeys(drawn, _FROM_DRAWS),
        latents=(),
        passages=tuple(passage for passage in tree.passages if TASK not in passage.names_used),
        notes=(*tree.notes, note),
    )
    return QuantifiedTree(in_levels, source.drawn | drawn, source.budget), drawn.keys()


def without_passages(source: QuantifiedTree) -> tuple[QuantifiedTree, Collection[str]]:
    """Return a tree that has no latents with its agents' chances as numbers or parameters, and those parameters."""
    tree = source.tree
    known = values_given(tree.parameters, source.drawn)
    for passage in tree.passages:
        known |= passage.at(known, source.draws).chances()
    events = dict(tree.events)
    drawn = {}
    for name, event in tree.events.items():
        if event.chance not in tree.of_agents:
            continue
        chances = compute(event.chance, known)
        chances = np.where(chances < _NEGLIGIBLE, 0.0, chances)
        if tree.rests_on(event.chance):
            drawn[f"chance of {name}"] = chances
            events[name] = replace(event, chance=f"chance of {name}")
        else:
            events[name] = replace(event, chance=float(chances[0]))
    parameters = _still_used(tree, events.values()) | dict.fromkeys(drawn, _FROM_DRAWS)
    plain = replace(tree, events=events, parameters=parameters, passages=())
    return QuantifiedTree(plain, source.drawn | drawn, source.budget, like=source), drawn.keys()


def _choice(ballot: str, values: np.ndarray, shares: np.ndarray) -> list[BasicEvent]:
    """Return the levels of the difficulty of the work at a ballot, or with none, of the task."""
    name = f"{ballot or 'task'} difficulty"
    words = f"the difficulty of the work at {ballot}" if ballot else "the task's difficulty"
    states = [state(f"{name}[{value:+.2f}]", f"{words} is {value:+.2f} sd") for value in values]
    return [replace(level, choice=name) for level in conditional(states, shares.tolist())]


def _varied(tree: Tree) -> dict[str, Value]:
    chances = {name: event.chance for name, event in tree.events.items() if event.chance in tree.of_agents}
    of_agents = {name: chance for name, chance in chances.items() if TASK in tree.rests_on(chance)}
    return {**tree.varied, **tree.votes, **of_agents}


def _uncertain_chances(tree: Tree) -> set[Value]:
    return {chance for chance in _varied(tree).values() if tree.rests_on(chance) - {TASK, WORK}}


def _fewest_levels(source: QuantifiedTree, most_parameters: int) -> tuple[int, float]:
    """Return the number of levels, and the relative error that it leaves in a typical draw of a top event."""
    tree = source.tree
    uncertain = len(_uncertain_chances(tree))
    most = min(most_parameters / max(uncertain, 1), _MOST_EVENTS / len(_varied(tree)))
    positions = source.spread_positions(_TRIAL_DRAWS)
    (top,) = tree.tops
    circuit = source.solution(top).circuit
    right = source.chance(top)[positions]
    errors = {}
    for levels in (levels for levels in _LEVELS if levels <= most):
        found = source.sample_at(positions, levels, refined=False).chances(circuit)[0]
        errors[levels] = float(np.mean(np.abs(found - right) / np.maximum(right, 1e-300)))
        if errors[levels] <= (_TABLE_TOLERANCE if uncertain else TOLERANCE):
            break
    best = min(errors, key=errors.__getitem__, default=None)
    if best is None or errors[best] > _WORST_ERROR:
        raise _too_many_levels(tree)
    return best, errors[best]


def _too_many_levels(tree: Tree) -> LimitError:
    lacked = []
    remedies = []
    if tree.by_task:
        lacked.append("`task_variation`")
        remedies.append("let `task_variation` affect fewer nodes or have a smaller spread")
    if tree.ballots:
        lacked.append("a panel's `spread`")
        remedies.append("give the panel fewer members, members of one component, or a smaller spread")
    items = dict.fromkeys(tree.events[name].item or name for name in _varied(tree))
    return LimitError(
        f"The tree of {listed(tree.tops)} cannot be written as Open-PSA. The format lacks {' and '.join(lacked)}, and "
        f"for {listed(items, 8)} it would take more levels of difficulty than a file can hold. Save the result itself, "
        f"or {', or '.join(remedies)}."
    )


def _chances_by_level(
    source: QuantifiedTree, values: np.ndarray, suffixes: list[str]
) -> tuple[dict[Value, list[Value]], dict[str, np.ndarray]]:
    """Return what stands for each varied chance at each level, and the draws of the parameters among those."""
    tree = source.tree
    known = values_given(tree.parameters, source.drawn) | dict.fromkeys((TASK, WORK), values[:, None])
    for passage in (passage for passage in tree.passages if TASK in passage.names_used):
        by_level = [passage.at(known | {TASK: value}, source.draws).chances() for value in values]
        known |= {name: np.array([level[name] for level in by_level]) for name in passage.outputs}
    uncertain = _uncertain_chances(tree)
    chances: dict[Value, list[Value]] = {}
    drawn: dict[str, np.ndarray] = {}
    for event, chance in _varied(tree).items():
        if chance in chances:
            continue
        rows = compute(chance, known)
        rows = np.where(rows < _NEGLIGIBLE, 0.0, rows)
        if chance in uncertain:
            names = [f"chance of {event}{suffix}" for suffix in suffixes]
            drawn |= zip(names, rows, strict=True)
            chances[chance] = list(names)
        else:
            chances[chance] = rows[:, 0].tolist()
    return chances, drawn


def _still_used(tree: Tree, events: Collection[BasicEvent]) -> dict[str, Value]:
    used = {name for event in events for name in parameters_in(event.chance)}
    used.update(*(passage.names_used for passage in tree.passages if not used.isdisjoint(passage.outputs)))
    return {name: value for name, value in tree.parameters.items() if name in used}
