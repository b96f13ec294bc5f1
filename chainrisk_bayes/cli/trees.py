"""The commands on fault trees: the tree itself, its cut sets, contributions, importance and the breakdown by class."""

from pathlib import Path
from typing import Annotated

import typer

from chainrisk_bayes.analyses import as_analysis
from chainrisk_bayes.analysis.decisions.causes import causes
from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.cli.app import Job, command
from chainrisk_bayes.cli.options import (
    AsJson,
    Fitting,
    ModelPath,
    Overwrite,
    RequireTargets,
    Top,
    TreeLoading,
    nothing_to_require,
)
from chainrisk_bayes.cli.output import announced, show, tell
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.fault_tree import FaultTree, TreeResult
from chainrisk_bayes.guard.outputs import Output
from chainrisk_bayes.loading import load
from chainrisk_bayes.showing import TREE_DRAWING
from chainrisk_bayes.study.answer import of_study
from chainrisk_bayes.trees import questions
from chainrisk_bayes.trees.importance import importance_answer
from chainrisk_bayes.trees.openpsa.writing import TREE_FILE

Limit = Annotated[int, typer.Option(help="The most rows to show.")]


@command(Job.TREES)
def tree(
    model: ModelPath,
    fitting: Fitting,
    out: Annotated[Path | None, typer.Option(help="Write Open-PSA (.xml) or a drawing (.png, .svg, .pdf).")] = None,
    bounds: Annotated[bool, typer.Option("--bounds", help="Give bounds, for a tree too large to solve.")] = False,
    top: Top = None,
    depth: Annotated[int | None, typer.Option(help="Draw so many levels under the top event.")] = None,
    cutoff: Annotated[str | None, typer.Option(help="Develop gates with at least this share. 0 draws all.")] = None,
    page: Annotated[int | None, typer.Option(help="Draw only this page. Page 1 is the summary.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Export or draw a top event's fault tree."""
    content = TREE_FILE if out and out.suffix.casefold() in TREE_FILE.endings else TREE_DRAWING
    if out:
        Output(out, content, fitting.inputs(model, fitting.ledger), overwrite).check()
    if not (out or bounds):
        raise ChainRiskError("Say where the tree goes with --out, or ask for --bounds.")
    subject = fitting.any_result(model) if fitting != Fitting() else load(model)
    fault_tree = subject if isinstance(subject, FaultTree) else subject.fault_tree(top)
    if bounds:
        show(fault_tree.bounds(top), as_json)
    if out:
        drawn_top = top if content is TREE_DRAWING else None
        with announced(out):
            fault_tree.save(out, top=drawn_top, depth=depth, cutoff=cutoff, page=page, overwrite=overwrite)


@command(Job.TREES)
def cut_sets(
    model: ModelPath,
    fitting: Fitting,
    top: Top = None,
    limit: Limit = 20,
    order: Annotated[int | None, typer.Option(help="Keep the sets of at most so many failures.")] = None,
    cutoff: Annotated[str | None, typer.Option(help="Keep the sets of at least this chance.")] = None,
    as_json: AsJson = False,
) -> None:
    """Count the minimal cut sets, list the likeliest, and name the single points of failure."""
    result = fitting.any_result(model)
    answer = questions.cut_sets(result.study, result.study.one_top(top)).answer(limit, order, cutoff)
    show(as_analysis(of_study(answer, result.study)), as_json)


@command(Job.TREES)
def contributions(
    model: ModelPath,
    fitting: Fitting,
    top: Top = None,
    by: Annotated[str, typer.Option(help="A row for each event, or for each component that nodes share.")] = "event",
    as_json: AsJson = False,
) -> None:
    """Split a top event's chance by where its failures start."""
    study = fitting.any_result(model).study
    show(as_analysis(of_study(causes(study, study.one_top(top), by), study)), as_json)


@command(Job.TREES)
def importance(
    model: ModelPath,
    fitting: Fitting,
    top: Top = None,
    by: Annotated[str, typer.Option(help="A row for each event, or for a pipeline each node or layer.")] = "event",
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """Rank the things that go wrong by how much they matter to a top event."""
    result = fitting.any_result(model)
    table = result.importance(top, by=by).head(whole_number("--limit", limit, least=0))
    answer = importance_answer(table, result.study.one_top(top), brief=not as_json)
    show(as_analysis(of_study(answer, result.study)), as_json)


@command(Job.TREES)
def over_time(
    model: ModelPath,
    fitting: Fitting,
    loading: TreeLoading,
    top: Top = None,
    at: Annotated[list[float] | None, typer.Option(help="A time of the curve, in hours. Repeat it for more.")] = None,
    as_json: AsJson = False,
    require_targets: RequireTargets = False,
) -> None:
    """Give an Open-PSA tree's average and peak over its mission, and the verdict on the average."""
    loaded = loading.load(model)
    if not isinstance(loaded, FaultTree | TreeResult):
        raise ChainRiskError(f"{model}: this command needs a fault tree. For a pipeline's ledgers in time, use drift.")
    result = fitting.result_of(model, loaded)
    assert isinstance(result, TreeResult)
    top = result.study.one_top(top)
    if require_targets and top not in result.tree.targets:
        raise nothing_to_require(model, f"{top} has no `target`")
    course = result.over_time(top, times=at or None)
    show(course, as_json)
    if require_targets and course.figures["verdict"] != "met":
        tell(f"Targets not met: {top} ({course.figures['verdict']})")
        raise typer.Exit(1)


@command(Job.TREES)
def breakdown(
    model: ModelPath,
    fitting: Fitting,
    top: Top = None,
    as_json: AsJson = False,
) -> None:
    """Give a top event's chance for each task class and each route."""
    show(fitting.result(model).breakdown(top), as_json)
