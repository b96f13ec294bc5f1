"""The commands on fault trees: the tree itself, its cut sets, importance, and the breakdown by class."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from chainrisk_bayes.analyses import as_analysis
from chainrisk_bayes.arguments import DRAWS
from chainrisk_bayes.cli import common
from chainrisk_bayes.cli.common import app
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.fault_tree import FaultTree
from chainrisk_bayes.files import replacing
from chainrisk_bayes.loading import load
from chainrisk_bayes.study.answer import under_alarms
from chainrisk_bayes.trees import questions
from chainrisk_bayes.trees.importance import importance_answer

Limit = Annotated[int, typer.Option(min=0, help="The most rows to show.")]
_PICTURES = (".png", ".svg", ".pdf")


@app.command()
def tree(
    model: common.ModelPath,
    out: Annotated[Path | None, typer.Option(help="Write Open-PSA (.xml) or a drawing (.png, .svg, .pdf).")] = None,
    bounds: Annotated[bool, typer.Option("--bounds", help="Give bounds, for a tree too large to solve.")] = False,
    top: common.Top = None,
    ledger: common.Ledgers = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Export or draw a top event's fault tree."""
    if out and out.suffix.casefold() not in (".xml", *_PICTURES):
        raise ChainRiskError(f"{out}: a tree is written as .xml, {', '.join(_PICTURES)}.")
    if not (out or bounds):
        raise ChainRiskError("Say where the tree goes with --out, or ask for --bounds.")
    found = common.load_any_result(model, ledger, columns, blank, draws, seed) if ledger else load(model)
    found = found if isinstance(found, FaultTree) else found.fault_tree(top)
    if bounds:
        common.show(found.bounds(top), as_json)
    if out and out.suffix.casefold() in _PICTURES:
        with replacing(out) as scratch:
            found.plot(top).savefig(scratch)
    elif out:
        found.save(out)
    if out:
        print(f"Wrote {out}", file=sys.stderr)


@app.command()
def cut_sets(
    model: common.ModelPath,
    top: common.Top = None,
    limit: Limit = 20,
    order: Annotated[int | None, typer.Option(help="Keep the sets of at most so many failures.")] = None,
    cutoff: Annotated[float | None, typer.Option(help="Keep the sets of at least this chance.")] = None,
    ledger: common.Ledgers = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Count the minimal cut sets, list the likeliest, and name the single points of failure."""
    result = common.load_any_result(model, ledger, columns, blank, draws, seed)
    answer = questions.cut_sets(result.study, result.study.one_top(top)).answer(limit, order, cutoff)
    common.show(as_analysis(under_alarms(answer, result.study.alarms)), as_json)


@app.command()
def importance(
    model: common.ModelPath,
    top: common.Top = None,
    by: Annotated[str, typer.Option(help="A row for each event, or for a pipeline each node or layer.")] = "event",
    limit: Limit = 20,
    ledger: common.Ledgers = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Rank the things that go wrong by how much they matter to a top event."""
    result = common.load_any_result(model, ledger, columns, blank, draws, seed)
    answer = importance_answer(result.importance(top, by=by).head(limit), result.study.one_top(top), brief=not as_json)
    common.show(as_analysis(under_alarms(answer, result.study.alarms)), as_json)


@app.command()
def breakdown(
    model: common.ModelPath,
    top: common.Top = None,
    ledger: common.Ledgers = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Give a top event's chance for each task class and each route."""
    common.show(common.load_result(model, ledger, columns, blank, draws, seed).breakdown(top), as_json)
