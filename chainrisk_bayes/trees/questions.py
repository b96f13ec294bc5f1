"""What the studies of pipelines and of fault trees both answer from a tree: cut sets and importance."""

import pandas as pd

from chainrisk_bayes.notices import texts
from chainrisk_bayes.study.base import BaseStudy, kept_with_study
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.tables import marked, resting_on_model
from chainrisk_bayes.trees.cut_sets import CutSets
from chainrisk_bayes.trees.from_pipeline.quantified import PipelineTreeSet
from chainrisk_bayes.trees.importance import importance
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.trees.study import TreeStudy

type AnyStudy = Study | TreeStudy


@kept_with_study
def pipeline_trees(study: Study, top: str) -> PipelineTreeSet:
    fitted = bool(study.ledger_names)
    return PipelineTreeSet(study.model, top, study.table, fitted=fitted, sampled=study.posterior.sampled)


def whole_tree(study: AnyStudy, top: str) -> QuantifiedTree:
    """Return the tree that has every event of the importance table."""
    return pipeline_trees(study, top).whole if isinstance(study, Study) else study.quantified


@kept_with_study
def cut_sets(study: AnyStudy, top: str) -> CutSets:
    return pipeline_trees(study, top).cut_sets if isinstance(study, Study) else CutSets.of(study.quantified, top)


def cut_set_table(
    study: AnyStudy, top: str, limit: int | None, order: int | None = None, cutoff: float | str | None = None
) -> pd.DataFrame:
    sets = cut_sets(study, top)
    return _with_notes(sets.table(limit, order, cutoff), study, sets.quantified)


def importance_table(study: AnyStudy, top: str, by: str = "event") -> pd.DataFrame:
    return _with_notes(_importance(study, top, by).copy(), study, whole_tree(study, top))


@kept_with_study
def _importance(study: AnyStudy, top: str, by: str) -> pd.DataFrame:
    return importance(whole_tree(study, top), top, by, lambda: cut_sets(study, top))


def _with_notes(table: pd.DataFrame, study: BaseStudy, quantified: QuantifiedTree) -> pd.DataFrame:
    notes = (*texts(resting_on_model(study, study.top_names)), *table.attrs["notes"])
    if quantified.tree.has_latents:
        notes += quantified.tree.notes
    table = marked(table, study.alarms)
    table.attrs["notes"] = notes
    return table
