"""A fault tree with the source of its draws: its own deviates, a pipeline's priors, or a study."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from chainrisk_bayes.arguments import DRAWS, checked_draws, checked_seed
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.inference.posterior import Posterior, chains_for
from chainrisk_bayes.ledger.evidence import Counts
from chainrisk_bayes.ledger.reading import LedgerSource, open_together
from chainrisk_bayes.model.chances import Beta, Parameter
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.study.base import BaseStudy
from chainrisk_bayes.study.fitting import need_ledgers, prior_table
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.cut_sets import CutSets
from chainrisk_bayes.trees.description import ALARM_NOTE, Tree
from chainrisk_bayes.trees.exporting import for_file
from chainrisk_bayes.trees.fitting import fit_tree
from chainrisk_bayes.trees.from_pipeline.quantified import PipelineTreeSet
from chainrisk_bayes.trees.outline.boxes import Outline
from chainrisk_bayes.trees.outline.outlining import outline
from chainrisk_bayes.trees.priors import Drawn, draw_deviates, pipeline_draws, widened
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.trees.questions import AnyStudy, cut_sets, pipeline_trees
from chainrisk_bayes.trees.stated_priors import with_priors
from chainrisk_bayes.trees.study import TreeStudy


@dataclass(frozen=True, eq=False)
class SourcedTree:
    """The draws are those of the `origin`, a study or a model's priors, or else come from the tree's own deviates.

    `for_file` gives the tree with deviates that stand for those draws. A pipeline's tree is one of a `tree_set`.
    """

    quantified: QuantifiedTree
    for_file: Callable[[], Tree]
    origin: BaseStudy | Model | None = None
    tree_set: PipelineTreeSet | None = None

    @property
    def tree(self) -> Tree:
        return self.quantified.tree

    @cached_property
    def alarms(self) -> Sequence[Notice]:
        """Those of its origin."""
        if isinstance(self.origin, Model):
            notices = _on_independence(_prior_study(self.origin, self.tree, DRAWS, seed=0))
            return [found for found in notices if found.severity == "alarm"]
        return self.origin.alarms if self.origin else ()

    @property
    def in_doubt(self) -> bool:
        return bool(self.alarms or self.tree.alarm_notes)

    def outline(self, top: str, depth: int | None = None, cutoff: float | str | None = None) -> Outline:
        """Return what is drawn of a top gate, with the cut sets that its origin lists."""
        return outline(self.quantified, top, partial(self._cut_sets, top), depth, cutoff)

    def _cut_sets(self, top: str) -> CutSets:
        if self.tree_set:
            return self.tree_set.cut_sets
        return cut_sets(self.origin, top) if isinstance(self.origin, TreeStudy) else CutSets.of(self.quantified, top)

    def exported(self) -> Tree:
        """Return the tree for a file, with a note for each of its origin's alarms."""
        tree = self.for_file()
        alarms = [alarm for alarm in self.alarms if alarm.text not in tree.notes]
        notes = [f"{ALARM_NOTE} ({alarm.code}). {alarm.text}" for alarm in alarms]
        return replace(tree, notes=(*notes, *tree.notes))


def of_deviates(tree: Tree) -> SourcedTree:
    quantified = QuantifiedTree(tree, draw_deviates(tree, DRAWS, seed=0))
    return SourcedTree(quantified, partial(for_file, quantified, (), ()))


def of_priors(model: Model, top: str) -> SourcedTree:
    trees = PipelineTreeSet(model, top, prior_table(model, seed=0), fitted=False)
    return SourcedTree(trees.shown, trees.for_file, model, trees)


def of_study(study: AnyStudy, top: str | None) -> SourcedTree:
    """Return the tree of one top event. Without `top`, an imported tree keeps all of its own."""
    if isinstance(study, Study):
        trees = pipeline_trees(study, study.one_top(top))
        return SourcedTree(trees.shown, trees.for_file, study, trees)
    whole = study.quantified
    tree = study.tree if top is None else replace(study.tree, tops=(study.one_top(top),))
    narrowed = QuantifiedTree(tree, whole.drawn, whole.budget, like=whole)
    posterior = study.posterior
    inexact = {*posterior.informed, *posterior.sampled, *posterior.trials}
    joint: Collection[str] = posterior.sampled
    if tree.is_of_pipeline:  # The draws are a pipeline's, which has other names.
        inexact = joint = set(tree.deviates)
    return SourcedTree(narrowed, partial(for_file, narrowed, inexact, joint), study)


def analyze(sourced: SourcedTree, draws: int | None, seed: int | None) -> TreeStudy:
    seed = checked_seed(seed)
    origin = sourced.origin
    if isinstance(origin, BaseStudy):
        return _on_draws_of(origin, sourced, draws, seed)
    draws = _checked_draws(sourced.tree, DRAWS if draws is None else draws)
    record = Posterior(np.empty((0, draws)), chains_for(draws), seed)
    if origin is None:
        return TreeStudy(_redrawn(sourced, draw_deviates(sourced.tree, draws, seed)), record)
    study = _prior_study(origin, sourced.tree, draws, seed)
    drawn = pipeline_draws(origin, study.table)
    return TreeStudy(_redrawn(sourced, drawn), replace(record, notices=_on_independence(study)))


def _prior_study(model: Model, tree: Tree, draws: int, seed: int) -> Study:
    """Return the study of a pipeline's priors, for its tree's top event alone."""
    narrowed = replace(model, top_events={top: model.top_events[top] for top in tree.tops})
    return Study(narrowed, Posterior(prior_table(model, seed, draws), chains_for(draws), seed))


def _on_independence(study: Study) -> list[Notice]:
    """Return the alarm, waived or not, that a target rests on untested independence. A tree cannot tell that."""
    has_target = any(top.target is not None for top in study.model.top_events.values())
    if not (has_target and study.untested):
        return []
    return [found for found in study.notices_of_fit if found.code == "independence_untested"]


def _on_draws_of(origin: BaseStudy, sourced: SourcedTree, draws: int | None, seed: int) -> TreeStudy:
    """The tree cannot check itself against a pipeline's ledgers, so it takes over the origin's alarms."""
    record = replace(origin.posterior, notices=list(origin.notices_of_fit))
    if draws is None or draws == origin.draws:
        return TreeStudy(sourced.quantified, record, origin.evidence, origin.history)
    draws = _checked_draws(sourced.tree, draws)
    chosen = np.random.default_rng(seed).choice(origin.draws, draws, replace=draws > origin.draws)
    drawn = {name: values[chosen] for name, values in sourced.quantified.drawn.items()}
    record = replace(record, table=np.empty((0, draws)), chains=1, diverged=[])
    if isinstance(origin, Study) and all(found.code != "independence_untested" for found in record.notices):
        # These draws may meet a target that all of them did not, which was then never tested.
        untested = _on_independence(origin.with_table(origin.table[:, chosen]))
        record = replace(record, notices=[*record.notices, *untested])
    return TreeStudy(_redrawn(sourced, drawn), record, origin.evidence, origin.history)


def fit(sourced: SourcedTree, ledgers: Sequence[LedgerSource | Counts], draws: int, seed: int | None) -> TreeStudy:
    if sourced.origin:
        raise ChainRiskError("This tree comes from a pipeline or a result. Fit that one, and ask for its tree.")
    need_ledgers(ledgers)
    tree = sourced.tree
    gates = [name for name, gate in tree.gates.items() if not gate.nested]
    names = {name: Parameter(name, Beta(1, 1)) for name in (*tree.events, *tree.parameters, *gates)}
    opened = open_together(ledgers)
    evidence = [ledger if isinstance(ledger, Counts) else ledger.counts_on(names) for ledger in opened]
    drawn, record = fit_tree(sourced.quantified, evidence, _checked_draws(tree, draws), checked_seed(seed))
    return TreeStudy(_redrawn(sourced, drawn), record, evidence)


def with_uncertainty(sourced: SourcedTree, priors: object, error_factor: float | None) -> SourcedTree:
    if sourced.origin:
        raise ChainRiskError("This tree comes from a pipeline or a result. Give the priors in that one's model.")
    if priors is None and error_factor is None:
        raise ChainRiskError("Give an error_factor, such as 3, or priors for some basic events.")
    if isinstance(priors, int | float):
        raise ChainRiskError(f"priors maps basic events to priors. For an error factor, write error_factor={priors}.")
    tree = with_priors(sourced.tree, priors)
    return of_deviates(tree if error_factor is None else widened(tree, error_factor))


def _redrawn(sourced: SourcedTree, drawn: Drawn) -> QuantifiedTree:
    return QuantifiedTree(sourced.tree, drawn, sourced.quantified.budget, like=sourced.quantified)


def _checked_draws(tree: Tree, draws: int) -> int:
    return checked_draws(draws, len(tree.events) + len(tree.parameters))
