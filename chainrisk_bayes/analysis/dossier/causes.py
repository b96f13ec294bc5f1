"""The causes of as many top events as a report can afford: contributions, trees, cut sets and importance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import Causes, CutSetTables, ImportanceTable, Part, ShadedTree
from chainrisk_bayes.analysis.dossier.parts import contribution_table
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.model.copies import widths_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, methods, notice
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees import questions, sources
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.questions import AnyStudy

MOST_TOPS = 6
MOST_TOPS_IF_LARGE = 2
LARGE_NODES = 100
LARGE_GATES = 1000
MOST_NODES_FOR_A_TREE = 300
MOST_VOTING_COPIES = 70  # A vote's tree takes time with the square of its candidates, at each width.
CUT_SETS = 100


@dataclass(frozen=True)
class _Budget:
    """What the size of the subject allows. `savings` say what it does not."""

    most_tops: int
    has_trees: bool = True
    savings: tuple[Notice, ...] = ()


def causes(study: AnyStudy, gravest_first: Sequence[str], simulated: Sequence[str]) -> Causes:
    budget = _budget(study)
    exact = [top for top in gravest_first if top not in simulated]
    explained = exact[: budget.most_tops]
    unexplained = exact[budget.most_tops :]
    with_trees = explained if budget.has_trees else []

    left_out = []
    if simulated:
        text = f"Only simulation gives {listed(simulated)}, so its contributions, fixes and fault tree are left out."
        left_out.append(notice("left_out", text, simulated))
    if unexplained:
        text = (
            f"For length, the causes, fixes and tree of {listed(unexplained)} are left out. The result's "
            "contributions(top), improvements(top), cut_sets(top) and importance(top) give them."
        )
        left_out.append(notice("left_out", text, unexplained))

    return Causes(
        contributions=_for_each(explained, partial(contribution_table, study)),
        trees=_for_each(with_trees, partial(_tree, study)),
        cut_sets=_for_each(with_trees, partial(_cut_sets, study)),
        importance=_for_each(with_trees, partial(_importance, study)),
        left_out=(*left_out, *budget.savings),
    )


def _budget(study: AnyStudy) -> _Budget:
    if not isinstance(study, Study):
        return _Budget(MOST_TOPS_IF_LARGE if len(study.tree.gates) > LARGE_GATES else MOST_TOPS)
    model = study.model
    nodes = sum(widths_of(model, node)[-1] for node in model.nodes.values())
    is_large = nodes > MOST_NODES_FOR_A_TREE
    if is_large or _squares_of_votes(model) > MOST_VOTING_COPIES**2:
        size = f"over {MOST_NODES_FOR_A_TREE} nodes" if is_large else "so many copies before a voter"
        text = (
            f"With {size}, the fault tree, its cut sets, importance, improvements and "
            "the breakdown are left out, to save time. The result's own methods give them."
        )
        return _Budget(MOST_TOPS_IF_LARGE, has_trees=False, savings=(notice("left_out", text),))
    return _Budget(MOST_TOPS_IF_LARGE if nodes > LARGE_NODES else MOST_TOPS)


def _squares_of_votes(model: Model) -> int:
    voters = [name for name, node in model.nodes.items() if node.traits.votes]
    candidates = (model.nodes[source] for name in voters for source in model.predecessors[name])
    return sum(width**2 for node in candidates if node.is_fan for width in widths_of(model, node))


def _for_each[T](tops: Sequence[str], work_out: Callable[[str], T]) -> dict[str, Part[T]]:
    """A part that is past a limit must not cost the user the rest of the report."""
    parts: dict[str, Part[T]] = {}
    for top in tops:
        try:
            parts[top] = work_out(top)
        except ChainRiskError as error:
            parts[top] = notice("left_out", f"This could not be worked out. {error}", [top])
    return parts


def _tree(study: AnyStudy, top: str) -> ShadedTree:
    outline = sources.of_study(study, top).outline(top)
    return ShadedTree(outline, tuple(notice("tree_remark", text) for text in outline.tree.notes))


def _cut_sets(study: AnyStudy, top: str) -> CutSetTables:
    likeliest = questions.cut_set_table(study, top, CUT_SETS)
    cut_sets = questions.cut_sets(study, top)
    count = cut_sets.count(None)
    single_points = cut_sets.single_points
    single_point_table = None
    if 0 < cut_sets.count(1) - cut_sets.count(0) < count:
        sets = questions.cut_set_table(study, top, CUT_SETS, order=1).query("single_point")
        single_point_table = _one_for_each_failure(sets, cut_sets.quantified.tree)
    return CutSetTables(count, single_points, likeliest, single_point_table, methods(likeliest.attrs["notes"]))


def _one_for_each_failure(sets: pd.DataFrame, tree: Tree) -> pd.DataFrame:
    """One failure may have a set for each route and each way of being flagged."""
    failures = {tree.ids[event.name] for event in tree.events.values() if event.counts_in_order}
    of_sets = sets["ids"].map(lambda ids: frozenset(ids) & failures)
    return sets.loc[~of_sets.duplicated()]


def _importance(study: AnyStudy, top: str) -> ImportanceTable:
    table = questions.importance_table(study, top)
    return ImportanceTable(table, methods(table.attrs["notes"]))
