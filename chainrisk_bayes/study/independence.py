"""What the difference between tasks does to a top event, and the targets that are met only if there is none."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.pairing import uncertain_shocks_on
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.model.chances import TASK, Chance, Fixed, Parameter, contexts_of, latents_of, parameters_of
from chainrisk_bayes.model.circumstances import Shock
from chainrisk_bayes.model.description import VOTE_KEYS, Model, Node
from chainrisk_bayes.model.redundancy import redundancies
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import percent

USUAL_SPREAD = 2.0  # Nine public systems range from 1.0 to 4.1, with a median of 1.9.
_TRIED = Parameter("[usual spread]", Fixed(USUAL_SPREAD), role="variation")


def untested_errors(model: Model, posterior: Posterior, *, at_any_value: bool = False) -> list[str]:
    """Return the redundant errors that are independent only because nothing says otherwise.

    A panel stands for the errors of its members. Those that are fixed at 0 or 1 count only `at_any_value`, as when they
    are stressed.
    """
    was_left_to_fit = model.variation_is_auto or bool(posterior.paired)
    if not was_left_to_fit or posterior.keeps_figures:
        return []
    causes = {name: frozenset(_common_causes(model, node, node.error)) for name, node in model.nodes.items()}
    fallible = {name for name, node in model.nodes.items() if node.may_or_may_not_err}
    apart: set[str] = set()
    for sides in redundancies(model):
        apart |= _erring_apart(sides, causes, fallible, known=apart)
    nodes = [node for node in model.nodes.values() if node.name in apart and node.name not in posterior.paired]
    nodes = [node for node in nodes if at_any_value or node.may_or_may_not_err]
    untested = [node.name for node in nodes if node.can_vary and not node.task_spread]
    open_panels = [name for name in model.panels if not model.nodes[name].spread and name not in posterior.paired]
    return untested + [name for name in open_panels if _votes_apart(model, name)]


def _erring_apart(
    sides: Sequence[set[str]], causes: Mapping[str, frozenset[str]], fallible: set[str], known: set[str]
) -> set[str]:
    """Return the nodes of a redundancy, beyond those `known`, that share no cause of error with one of its sides.

    A cause along one branch, or on only some of the branches, says nothing of how the others fail with it.
    """
    erring_sides = filter(None, (side & fallible for side in sides))
    of_sides = {frozenset[str]().union(*map(causes.__getitem__, side)) for side in erring_sides}
    names = set[str]().union(*sides) - known
    return {name for name in names if not causes[name] or any(map(causes[name].isdisjoint, of_sides))}


def _votes_apart(model: Model, panel: str) -> tuple[str, ...]:
    """Return those of `VOTE_KEYS` in which two of a panel's members share no cause of error.

    A common cause of false alarms says nothing of whether members miss the same work, nor the other way round.
    """
    members = [model.nodes[name] for name in model.panels[panel]]

    def is_apart(key: str) -> bool:
        written = [member for member in members if parameters_of(member.forms[key])]
        causes = [_common_causes(model, member, getattr(member, key)) for member in written]
        return any(own.isdisjoint(other) for own, other in combinations(causes, 2))

    return tuple(filter(is_apart, VOTE_KEYS))


def _common_causes(model: Model, node: Node, chance: Chance) -> set[str]:
    shocks = {shock.name for shock in model.shocks_on[node.name] if _can_hit(shock)}
    return shocks.union(contexts_of(chance), latents_of(chance))


def _can_hit(shock: Shock) -> bool:
    return not any(isinstance(each, Parameter) and each.prior == Fixed(0) for each in (shock.probability, shock.fail))


def at_usual_spread(model: Model, table: np.ndarray, errors: Collection[str]) -> tuple[Model, np.ndarray]:
    """Return a model in which these errors differ between tasks as they usually do, and the same draws for it."""
    nodes = dict(model.nodes)
    for name in errors:
        if name in model.panels:
            apart = _votes_apart(model, name)
            for each in (name, *model.panels[name]):
                nodes[each] = replace(nodes[each], spread=_TRIED, varied_votes=apart)
        else:
            nodes[name] = replace(nodes[name], task_spread=_TRIED)
    of_tasks = [TASK] if any(node.task_spread for node in nodes.values()) else []
    latents = tuple(dict.fromkeys((*model.latents, *of_tasks)))
    varied = replace(model, nodes=nodes, latents=latents, parameters={**model.parameters, _TRIED.name: _TRIED})
    return varied, np.vstack([table, np.full(table.shape[1], USUAL_SPREAD)])


def untested_alarm(model: Model, top: str, errors: Sequence[str], alike: float, varied: float) -> Notice:
    """Return the alarm for a top event whose mean goes from `alike` to `varied` at the usual spread."""
    columns = dict.fromkeys(column for name in errors for column in _settling_columns(model, name))
    repeats = "" if model.panels.keys() >= set(errors) else ", or repeat tasks under `case`"
    text = (
        f"{top} meets its target only if the errors of {listed(erring(model, errors), 8)} are independent, and nothing "
        f"has tested that. If tasks differ as in most real systems (a spread of {USUAL_SPREAD:g}), it is "
        f"{percent(varied)} and not {percent(alike)}. To settle it, fit runs with {listed(columns, 8)} in each row"
        f"{repeats}. If you know that tasks are alike, state `task_variation: none`."
    )
    return notice("independence_untested", text, [top])


def erring(model: Model, errors: Sequence[str]) -> list[str]:
    """Return these nodes, with each panel's members in its place."""
    return [each for name in errors for each in model.panels.get(name, [name])]


def _settling_columns(model: Model, name: str) -> list[str]:
    if name in model.panels:
        return [f"{member}.flagged" for member in model.panels[name]]
    shocks = uncertain_shocks_on(model, name)  # A fit spares the error unless they are recorded.
    if model.nodes[name].is_fan:
        return [f"{name}.defects", *shocks]
    if any(loop.attempts > 1 for loop in model.loops_around[name]):
        return [f"{model.loops_around[name][0].start}.attempts", "outcome", *shocks]
    return [f"{name}.defect", *shocks]
