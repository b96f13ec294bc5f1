"""What the difference between tasks does to a top event, and the targets that are met only if there is none."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.model.chances import TASK, Fixed, Parameter, contexts_of, latents_of
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.redundancy import redundant_nodes
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import percent

USUAL_SPREAD = 2.0  # The median of nine public systems is 1.9.
_TRIED = Parameter("[usual spread]", Fixed(USUAL_SPREAD), role="variation")


def untested_errors(model: Model, posterior: Posterior, *, at_any_value: bool = False) -> list[str]:
    """Return the redundant errors that are independent only because nothing says otherwise.

    Those that are fixed at 0 or 1 count only `at_any_value`, as when they are stressed.
    """
    was_left_to_fit = model.variation_is_auto or bool(posterior.paired)
    if not was_left_to_fit or posterior.keeps_figures:
        return []
    redundant = redundant_nodes(model)
    nodes = [node for node in model.nodes.values() if node.name in redundant]
    nodes = [node for node in nodes if at_any_value or node.may_or_may_not_err]
    causes = {node.name: _common_causes(model, node) for node in nodes}
    sharing = Counter(cause for node in nodes if node.may_or_may_not_err for cause in causes[node.name])
    untested = []
    for node in nodes:
        is_retried = any(loop.attempts > 1 for loop in model.loops_around[node.name])
        shares_cause = any(is_retried or sharing[cause] > 1 for cause in causes[node.name])
        if node.can_vary and not (shares_cause or node.task_spread or node.name in posterior.paired):
            untested.append(node.name)
    return untested


def _common_causes(model: Model, node: Node) -> set[str]:
    shocks = (shock.name for shock in model.shocks_on[node.name])
    return {*shocks, *contexts_of(node.error), *latents_of(node.error)}


def at_usual_spread(model: Model, table: np.ndarray, errors: Collection[str]) -> tuple[Model, np.ndarray]:
    """Return a model in which these errors differ between tasks as they usually do, and the same draws for it."""
    nodes = {name: replace(node, task_spread=_TRIED) if name in errors else node for name, node in model.nodes.items()}
    latents = tuple(dict.fromkeys((*model.latents, TASK)))
    varied = replace(model, nodes=nodes, latents=latents, parameters={**model.parameters, _TRIED.name: _TRIED})
    return varied, np.vstack([table, np.full(table.shape[1], USUAL_SPREAD)])


def untested_alarm(model: Model, top: str, errors: Sequence[str], alike: float, varied: float) -> Notice:
    """Return the alarm for a top event whose mean goes from `alike` to `varied` at the usual spread."""
    columns = []
    for name in errors:
        is_retried = any(loop.attempts > 1 for loop in model.loops_around[name])
        columns += [f"{model.loops_around[name][0].start}.attempts", "outcome"] if is_retried else [f"{name}.defect"]
    text = (
        f"{top} meets its target only if the errors of {listed(errors, 8)} are independent, and nothing has tested "
        f"that. If tasks differ as in most real systems (a spread of {USUAL_SPREAD:g}), it is {percent(varied)} and "
        f"not {percent(alike)}. To settle it, fit runs with {listed(dict.fromkeys(columns), 8)} in each row, or "
        "repeat tasks under `case`. If you know that tasks are alike, state `task_variation: none`."
    )
    return notice("independence_untested", text, [top])
