"""The fault trees of a pipeline for a table of draws, with each latent's grid as fine as it needs to be."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from chainrisk_bayes.engine.averages import RELATIVE_ERROR
from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.model.chances import TASK, LogNormal, Pooled
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.trees.cut_sets import CutSets
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.exporting import for_file
from chainrisk_bayes.trees.from_pipeline.pipelines import pipeline_tree
from chainrisk_bayes.trees.grids import LEVELS, MOST_POINTS, TOLERANCE
from chainrisk_bayes.trees.priors import conditional_name, pipeline_deviates, pipeline_draws
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.wording import counted

_USUAL_LEVELS = 41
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
        self._refusals: dict[str, str] = {}

    @cached_property
    def plain(self) -> QuantifiedTree:
        return self._on_fine_grid(self._tree, self._refusals)

    @cached_property
    def whole(self) -> QuantifiedTree:
        tree = pipeline_tree(self.model, self.top, self._parameters, whole=True)
        # To find that a tree is too large takes long, and the further gates of this one do not bear on that.
        has_same_top = all(tree.gates.get(name) == gate for name, gate in self._tree.gates.items())
        return self._on_fine_grid(tree, self._refusals if has_same_top else {})

    @cached_property
    def cut_sets(self) -> CutSets:
        return CutSets.of(self.plain, self.top)

    @cached_property
    def shown(self) -> QuantifiedTree:
        """The tree that users get, in which each latent that has loadings is a choice among levels."""
        plain = self.plain.tree
        if set(plain.latents) <= {TASK}:
            return self.plain
        tree = pipeline_tree(self.model, self.top, self._parameters, levels=plain.levels)
        return QuantifiedTree(replace(tree, levels=plain.levels, error=plain.error, notes=plain.notes), self._drawn)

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
        if self.shown.tree.varied or self.shown.tree.ballots or self.shown.tree.passages:
            return for_file(self.shown, inexact, joint)
        written = for_file(self.plain, inexact, joint)
        return replace(self.shown.tree, parameters=written.parameters, notes=written.notes)

    def _on_fine_grid(self, tree: Tree, refusals: dict[str, str]) -> QuantifiedTree:
        if tree.ballots:
            tree = replace(tree, error=RELATIVE_ERROR, notes=(*tree.notes, _on_ballots(tree)))
        if not tree.latents:
            return QuantifiedTree(tree, self._drawn, refusals=refusals)
        grids = [levels for levels in LEVELS if levels ** len(tree.latents) <= MOST_POINTS]
        if len(grids) < 2:
            raise LimitError(
                f"A fault tree can have at most 6 latents, and that of {self.top} has {len(tree.latents)}."
            )
        usual = max(levels for levels in grids if levels <= _USUAL_LEVELS)
        quantified = QuantifiedTree(replace(tree, levels=usual), self._drawn, refusals=refusals)
        try:
            circuit = quantified.solution(self.top).circuit
        except LimitError:  # It still has bounds.
            note = " ".join([*_on_latents(tree, usual), "The error of that was not measured."])
            return QuantifiedTree(replace(quantified.tree, notes=(*tree.notes, note)), self._drawn, like=quantified)
        positions = np.union1d(quantified.spread_positions(_TRIAL_DRAWS), [quantified.spreads.argmax()])
        samples = (quantified.sample_at(positions, levels, blamed=False) for levels in grids)
        chances = np.array([sample.chances(circuit)[0] for sample in samples])
        scale = np.maximum(chances[-1], 1e-300)
        # Each grid is held against all finer ones, as two neighbours can agree by luck.
        errors = [np.max(np.abs(chances[n] - chances[n + 1 :]) / scale) for n in range(len(grids) - 1)]
        chosen = next((n for n, error in enumerate(errors) if error <= TOLERANCE), len(errors) - 1)
        measured = (
            f"Against finer grids, the relative error of {self.top} is {errors[chosen]:.1e} in the worst of "
            f"{counted(len(positions), 'draw')} tried."
        )
        note = " ".join([*_on_latents(tree, grids[chosen]), measured])
        fine = replace(tree, levels=grids[chosen], error=tree.error + float(errors[chosen]), notes=(*tree.notes, note))
        return QuantifiedTree(fine, self._drawn, like=quantified)


def _on_ballots(tree: Tree) -> str:
    items = dict.fromkeys(tree.events[name].item for name in tree.votes)
    return (
        f"A panel's members err on the same work, so the events of {listed(items, 8)} happen together in one vote more "
        f"often than by chance. Every figure is summed over that, to a relative error of {RELATIVE_ERROR:g}."
    )


def _on_latents(tree: Tree, levels: int) -> Iterator[str]:
    """Yield a sentence on each way in which a tree's latents enter."""
    if tree.by_task:
        items = dict.fromkeys(tree.events[name].item for name in tree.varied)
        items |= dict.fromkeys(item for item, _ in tree.varied_in_calls)
        yield (
            f"Tasks differ, so the events of {listed(items, 8)} happen together more often than by chance. Every "
            "figure is summed over a grid of the task's difficulty."
        )
    loaded = [name for name in tree.latents if name != TASK]
    if loaded:
        yield f"Each latent ({listed(loaded)}) enters as {levels} discrete levels."
