"""Chances, shares and latencies, flattened into the leaves that the kernels read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.model.chances import (
    NEVER,
    WORK,
    Default,
    Duration,
    Fold,
    Form,
    Loadings,
    Parameter,
    Slope,
    Slopes,
    Split,
    Varied,
    is_sloped_on_step,
    narrowed,
    slopes_of,
)
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.simulation.records import Leaf, Loading


def draw_values(table: np.ndarray, latencies: np.ndarray, fault_shares: Sequence[float]) -> np.ndarray:
    """Return values[draw, place]: the numbers that leaves point to.

    A draw's values are the model's parameters, then 0 and 1, then each latency's median and log deviation, then the
    shares of the injected faults and of none.
    """
    draws = table.shape[1]
    no_fault = max(0.0, 1 - sum(fault_shares))
    constants = np.outer([0, 1], np.ones(draws))
    shares = np.outer([*fault_shares, no_fault], np.ones(draws))
    rows = np.vstack([table, constants, latencies.reshape(-1, draws), shares])
    return np.ascontiguousarray(rows.T, np.float64)


def step_xs(model: Model, agent: Node) -> list[float]:
    """Return the x of each call that an agent may make."""
    xs: list[float] = model.step_scale.x(np.arange(1, agent.steps + 1)).tolist()
    return xs


def _fixed_xs(model: Model) -> list[float]:
    """Return the distinct xs that nodes fix, and those of the calls that have a slope on their number."""
    forms = (form for node in model.nodes.values() if node.at for form in node.forms.values())
    xs = {slope.at for form in forms for slope in slopes_of(form) if slope.at is not None}
    for agent in model.agents.values():
        if any(is_sloped_on_step(model.nodes[tool].forms.values()) for tool in agent.tools):
            xs.update(step_xs(model, agent))
    return sorted(xs)


def latent_rows(model: Model) -> list[str | float]:
    """Return what each row of a word's `latents` holds: a latent or a covariate, by name, or an x that nodes fix."""
    return [*model.latents, *model.free_covariates, *_fixed_xs(model), WORK]


class _Case(NamedTuple):
    """A leaf to be: its value, and the slots of the levels at which it holds."""

    value: int
    levels: tuple[int, ...] = ()
    loadings: tuple[Loading, ...] = ()
    around: Varied | None = None


class Leaves:
    """Collects the leaves of a model's forms, with their loadings and links."""

    def __init__(self, model: Model, level_slots: Mapping[str, Mapping[str, int]]) -> None:
        self.model = model
        self.level_slots = level_slots
        # Places in `draw_values`.
        self.zero = len(model.parameters)
        first_duration = self.zero + 2
        self.durations = {name: first_duration + 2 * number for number, name in enumerate(model.durations)}
        self.first_fault = first_duration + 2 * len(model.durations)

        self.rows = {key: row for row, key in enumerate(latent_rows(model))}

        self.leaves = [Leaf(self.zero, last=True)]
        self.loadings: list[Loading] = []
        self.links: list[int] = []
        self._first_leaves: dict[tuple[int, int, tuple[str, ...]], int] = {}
        self._added: list[Form] = []  # Kept alive, so that no other form takes the id of one.

    def add(self, form: Form | None, attempt: int = 1, options: tuple[str, ...] = ()) -> int:
        """Return the first leaf of a form, as it stands at this attempt. Shares need their `options`."""
        if form is None or form == NEVER:
            return 0
        key = (id(form), attempt, options)
        if key not in self._first_leaves:
            cases = _Flattener(self, options).fold(narrowed(form, {}, attempt))
            self._first_leaves[key] = self._add_cases(cases)
            self._added.append(form)
        return self._first_leaves[key]

    def x_row(self, slope: Slope) -> int:
        return self.rows[slope.covariate if slope.at is None else slope.at]

    def add_fault_shares(self, options: int) -> int:
        places = range(self.first_fault, self.first_fault + options)
        return self._add_cases([_Case(self.link(places))])

    def link(self, numbers: Iterable[int]) -> int:
        """Add numbers to `links`, and return where they start."""
        start = len(self.links)
        self.links.extend(numbers)
        return start

    def _add_cases(self, cases: Sequence[_Case]) -> int:
        first = len(self.leaves)
        for case in cases:
            leaf = Leaf(case.value, levels=self.link(case.levels), loadings=len(self.loadings))
            self.loadings += case.loadings
            leaf.levels_end = len(self.links)
            leaf.loadings_end = len(self.loadings)
            if case.around:
                leaf.varies = True
                leaf.spread = self.model.index[case.around.spread.name]
                leaf.latent = self.rows[case.around.latent]
            self.leaves.append(leaf)
        self.leaves[-1].last = True
        return first


class _Flattener(Fold[list[_Case]]):
    part = "the simulator"

    def __init__(self, leaves: Leaves, options: tuple[str, ...]) -> None:
        self._leaves = leaves
        self._model = leaves.model
        self._options = options

    def default(self, form: Default) -> list[_Case]:
        return [_Case(self._leaves.zero + int(form.value))]

    def parameter(self, form: Parameter) -> list[_Case]:
        return [_Case(self._model.index[form.name])]

    def duration(self, form: Duration) -> list[_Case]:
        return [_Case(self._leaves.durations[form.name])]

    def split(self, form: Split) -> list[_Case]:
        given = {option: self._model.index[share.name] for option, share in form.shares}
        places = [given.get(option, self._leaves.zero) for option in self._options]
        return [_Case(self._leaves.link(places))]

    def logit(self, base: Default | Parameter, loadings: Loadings) -> list[_Case]:
        return self.sloped(base, loadings, ())

    def sloped(self, base: Default | Parameter, loadings: Loadings, slopes: Slopes) -> list[_Case]:
        model = self._model
        records = tuple(Loading(self._leaves.rows[latent], model.index[loading.name]) for latent, loading in loadings)
        records += tuple(Loading(self._leaves.x_row(slope), model.index[slope.parameter.name]) for slope in slopes)
        return [case._replace(loadings=records) for case in self.fold(base)]

    def varied(self, base: Parameter, slopes: Slopes, around: Varied) -> list[_Case]:
        return [case._replace(around=around) for case in self.fold(base, slopes=slopes)]

    def by(self, context: str, values: Mapping[str, list[_Case]]) -> list[_Case]:
        cases = []
        for level, inner in values.items():
            slot = self._leaves.level_slots[context][level]
            cases += [case._replace(levels=(slot, *case.levels)) for case in inner]
        return cases
