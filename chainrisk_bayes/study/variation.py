"""Says how much tasks differ, and what that does to the top events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.exact.circuits import exact_chances
from chainrisk_bayes.inference.variation import SLIGHT_SPREAD
from chainrisk_bayes.model.chances import TASK
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.study.estimates import estimate
from chainrisk_bayes.wording import percent

_TOPS_NAMED = 3
_NOTICEABLE = 0.005  # A relative change that three digits may show.


@dataclass(frozen=True)
class Variation:
    """`text` is for a reader. `if_alike` estimates each exact top event at the same mean chances with no spread."""

    text: str = ""
    affects: Sequence[str] = ()
    if_alike: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


def described(model: Model, table: np.ndarray, tops: Mapping[str, np.ndarray]) -> Variation:
    """`tops` has the draws of the top events in a model whose tasks differ, or whose panels have a spread."""
    nodes = {name: replace(node, task_spread=None, spread=None) for name, node in model.nodes.items()}
    latents = tuple(name for name in model.latents if name != TASK)
    alike = exact_chances(replace(model, nodes=nodes, latents=latents), table).tops if tops else {}
    if_alike = {top: estimate(alike[top]) for top in tops}
    means = {top: (float(draws.mean()), if_alike[top]["mean"]) for top, draws in tops.items()}
    spreads = dict.fromkeys(node.task_spread.name for node in model.nodes.values() if node.task_spread)
    sentences = [_how_much(model, name, table[model.index[name]]) for name in spreads]
    for panel in model.varied_panels:
        spread = model.nodes[panel].spread
        assert spread
        sentences.append(_of_panel(panel, table[model.index[spread.name]]))
    return Variation(" ".join([*sentences, _effect(means)]).strip(), (*model.varied, *model.varied_panels), if_alike)


def unmeasured(errors: Sequence[str]) -> Variation:
    return Variation(
        f"Nothing here measures how much tasks differ, so errors of {listed(errors)} count as independent."
    )


def _how_much(model: Model, name: str, draws: np.ndarray) -> str:
    affected = [node.name for node in model.nodes.values() if node.task_spread and node.task_spread.name == name]
    verb = _as_plainly(draws, "differ")
    return f"Tasks {verb} for {listed(affected)} {_size(draws, 'errors on one task')}"


def _of_panel(panel: str, draws: np.ndarray) -> str:
    return f"The members of {panel} {_as_plainly(draws, 'err on the same work')} {_size(draws, 'misses')}"


def _as_plainly(draws: np.ndarray, verb: str) -> str:
    """Qualify a verb by how plainly the spread is above 0."""
    low, high = np.quantile(draws, [0.05, 0.95])
    if high < SLIGHT_SPREAD:
        return f"hardly {verb}"
    return f"may {verb}" if low < SLIGHT_SPREAD else verb


def _size(draws: np.ndarray, errors: str) -> str:
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95])
    spread = f"{draws.mean():.2g}" + (f", {low:.2g} to {high:.2g}" if low < high else "")
    times = f"up to {1 + high**2:,.1f}" if low < min(high, SLIGHT_SPREAD) else f"about {1 + middle**2:,.1f}"
    return f"(spread {spread}): two rare {errors} come together {times} times as often as by chance."


def _effect(means: Mapping[str, tuple[float, float]]) -> str:
    moved = [top for top, (varied, alike) in means.items() if abs(varied - alike) > _NOTICEABLE * alike]
    if not moved:
        return f"That leaves the chance of {listed(means, _TOPS_NAMED)} in one run as it is." if means else ""
    changes = (f"{top} {percent(means[top][0])} in place of {percent(means[top][1])}" for top in moved)
    return f"Compared with independent errors, that makes {listed(changes, _TOPS_NAMED)}."
