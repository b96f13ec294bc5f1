"""Commands that make ledgers: an empty one, one from traces, and the counts of a large one."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from chainrisk_bayes.cli import common
from chainrisk_bayes.cli.common import app
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.files import expanded
from chainrisk_bayes.ledger.template import template_text, write_template
from chainrisk_bayes.ledger.writing import table_format
from chainrisk_bayes.ledgers import import_traces, is_same_file, read_ledger

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a file that may hold your own work.")]
Encoding = Annotated[str, typer.Option(help="The encoding of text files.")]


@app.command()
def template(
    model: common.ModelPath,
    out: Annotated[Path | None, typer.Option(help="A .csv, .tsv or .xlsx file. Without it, CSV is printed.")] = None,
    counts: Annotated[bool, typer.Option("--counts", help="A counts ledger, with a row for each parameter.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write an empty ledger for a model, with each column explained."""
    found = common.load_pipeline(model).model
    if out is None:
        print(template_text(found, counts=counts), end="")
        return
    if expanded(out).exists() and not overwrite:
        raise ChainRiskError(f"{out} exists, and may hold your records. Choose another name, or add --overwrite.")
    write_template(found, out, counts=counts)
    print(f"Wrote {out}", file=sys.stderr)


@app.command("import")
def import_(
    files: Annotated[list[Path] | None, typer.Argument(metavar="FILE...", help="Exports, or folders of them.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write the run ledger here (.csv, .xlsx, .parquet, ...).")] = None,
    draft: Annotated[Path | None, typer.Option(help="Write a draft model here (.yaml).")] = None,
    correct: Annotated[str | None, typer.Option(help="The rule that correct runs pass: 'accuracy >= 0.5'.")] = None,
    step_correct: Annotated[list[str] | None, typer.Option(help="A rule for one step's work: 'STEP: RULE'.")] = None,
    labels: Annotated[list[Path] | None, typer.Option(help="A table of scores or outcomes, by run or span.")] = None,
    columns: Annotated[Path | None, typer.Option(help="A YAML or JSON file that maps a table's headers.")] = None,
    node: Annotated[list[str] | None, typer.Option(help="The name of a span that is a step. Repeat it.")] = None,
    graph: Annotated[Path | None, typer.Option(help="A LangGraph graph, from get_graph().to_json().")] = None,
    case: Annotated[str | None, typer.Option(help="The attribute or label that ties trials of one task.")] = None,
    keep: Annotated[list[str] | None, typer.Option(help="An attribute or label to copy. Repeat it.")] = None,
    blank: Annotated[str | None, typer.Option(help="skipped: a labelled run with no spans made no step.")] = None,
    encoding: Encoding = "utf-8",
    overwrite: Overwrite = False,
    as_json: common.AsJson = False,
) -> None:
    """Turn traces into a run ledger and a draft model, and say what was read, used and left out."""
    if out:
        table_format(out)
    for path in filter(None, (out, draft)):
        if any(is_same_file(path, source) for source in (*(files or ()), *(labels or ()), *filter(None, [columns]))):
            raise ChainRiskError(f"{path} is one of the inputs. Write to another name.")
        if not expanded(path).parent.is_dir():  # Better said now than after a long import.
            raise ChainRiskError(f"{path}: cannot be written, since its folder does not exist.")
    rules = {"outcome": correct} if correct is not None else {}
    for entry in step_correct or ():
        step, _, rule = entry.partition(": ") if ": " in entry else entry.partition(":")
        rules[step.strip()] = rule or entry
    traces = import_traces(
        *(files or ()),
        correct=rules,
        labels=labels or None,
        columns=columns,
        nodes=node or None,
        graph=graph,
        case=case,
        keep=keep or (),
        blank=blank,
        encoding=encoding,
    )
    if out or draft:
        traces.save(out, draft=draft, overwrite=overwrite)
    common.show(traces, as_json)
    written = " and ".join(str(path) for path in (out, draft) if path)
    print(f"Wrote {written}" if written else "Nothing was written: give --out or --draft.", file=sys.stderr)


@app.command()
def reduce(
    model: common.ModelPath,
    ledger: Annotated[list[Path], typer.Option(help="A ledger, folder or glob. Give it again for more.")],
    out: Annotated[Path, typer.Option(help="Write the counts here (.parquet, .csv, ...).")],
    by: Annotated[list[str] | None, typer.Option(help="A further column to keep. Repeat it.")] = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Save a ledger's distinct rows with their counts: a small ledger that gives the same fit."""
    table_format(out)
    opened = read_ledger(ledger, columns=columns, blank=blank, sheet=sheet, encoding=encoding)
    table = opened.reduce(common.load_pipeline(model), by=by or (), path=out)
    print(f"Wrote {len(table):,} rows to {out}", file=sys.stderr)
