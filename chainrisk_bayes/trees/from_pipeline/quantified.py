"""The fault trees of a pipeline for a table of draws, with each latent's grid as fine as it needs to be."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.model.chances import LogNormal, Pooled
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.trees.cut_sets import CutSets
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.exporting import for_file
from chainrisk_bayes.trees.from_pipeline.pipelines import pipeline_tree
from chainrisk_bayes.trees.priors import conditional_name, pipeline_deviates, pipeline_draws
from chainrisk_bayes.trees.quantified import QuantifiedTree

_LEVELS = (3, 5, 9, 13, 19, 27, 41, 61, 91, 137, 205)
_TOLERANCE = 1e-6
_MOST_POINTS = 20_000
_TRIAL_DRAWS = 32


class PipelineTreeSet:
    """The trees of one top event. In `plain` and `whole`, latents are summed out rather than shown as levels."""

    def __init__(
        self, model: Model, top: str, table: np.ndarray, *, fitted: bool, sampled: Collection[str] = ()
    ) -> None:
        self.model = model
        self.top = top
        self.fitted = fitted
        self._sampled = sampled
        self._parameters, self._matched = pipeline_deviates(model)
        self._drawn = pipeline_draws(model, table)
        self._tree = pipeline_tree(model, top, self._parameters)

    @cached_property
    def plain(self) -> QuantifiedTree:
        return self._on_fine_grid(self._tree)

    @cached_property
    def whole(self) -> QuantifiedTree:
        return self._on_fine_grid(pipeline_tree(self.model, self.top, self._parameters, whole=True))

    @cached_property
    def cut_sets(self) -> CutSets:
        return CutSets.of(self.plain, self.top)

    @cached_property
    def shown(self) -> QuantifiedTree:
        """The tree that users get, in which a latent is a choice among levels."""
        plain = self.plain.tree
        if not plain.latents:
            return self.plain
        tree = pipeline_tree(self.model, self.top, self._parameters, levels=plain.levels)
        return QuantifiedTree(replace(tree, notes=plain.notes), self._drawn)

    def for_file(self) -> Tree:
        """Return the shown tree as a file can hold it."""
        parameters = self.model.parameters
        joint = {*self._sampled, *map(conditional_name, self._sampled), *self._matched}
        for prior in (parameter.prior for parameter in parameters.values()):
            if isinstance(prior, Pooled):
                joint |= {prior.centre, prior.spread}
        inexact = {*self._matched}
        if self.fitted:  # Only the sampler moves a lognormal.
            unmoved = {name for name in parameters if isinstance(parameters[name].prior, LogNormal)} - joint
            inexact |= self._drawn.keys() - unmoved
        written = for_file(self.plain, inexact, joint)
        return replace(self.shown.tree, parameters=written.parameters, notes=written.notes)

    def _on_fine_grid(self, tree: Tree) -> QuantifiedTree:
        quantified = QuantifiedTree(tree, self._drawn)
        if not tree.latents:
            return quantified
        grids = [levels for levels in _LEVELS if levels ** len(tree.latents) <= _MOST_POINTS]
        if len(grids) < 2:
            raise LimitError(
                f"A fault tree can have at most 6 latents, and that of {self.top} has {len(tree.latents)}."
            )
        positions = quantified.spread_positions(_TRIAL_DRAWS)
        circuit = quantified.solution(self.top).circuit
        chances = np.array([quantified.sample_at(positions, levels).chances(circuit)[0] for levels in grids])
        scale = np.maximum(chances[-1], 1e-300)
        # Each grid is held against all finer ones, as two neighbours can agree by luck.
        errors = [np.max(np.abs(chances[n] - chances[n + 1 :]) / scale) for n in range(len(grids) - 1)]
        chosen = next((n for n, error in enumerate(errors) if error <= _TOLERANCE), len(errors) - 1)
        note = (
            f"Each latent ({listed(tree.latents)}) enters as {grids[chosen]} discrete levels. Against finer grids, "
            f"the relative error of {self.top} is {errors[chosen]:.1e} in the worst of {len(positions)} draw(s) tried."
        )
        return QuantifiedTree(replace(tree, levels=grids[chosen], notes=(note,)), self._drawn, like=quantified)
