"""Commands that make ledgers: an empty one, one from traces, and the counts of a large one."""

from pathlib import Path
from typing import Annotated

import typer

from chainrisk_bayes.cli.app import Job, command
from chainrisk_bayes.cli.options import AsJson, Encoding, ModelPath, Overwrite, Reading, load_pipeline, model_input
from chainrisk_bayes.cli.output import announced, is_taken, say, show, tell, tell_written
from chainrisk_bayes.guard.outputs import Output, check_all
from chainrisk_bayes.ledger.template import TEMPLATE, template_text, write_template
from chainrisk_bayes.ledger.writing import IMPORTED, REDUCED
from chainrisk_bayes.ledgers import DRAFT, import_inputs, import_traces


@command(Job.LEDGERS)
def template(
    model: ModelPath,
    out: Annotated[Path | None, typer.Option(help="A .csv, .tsv or .xlsx file. Without it, CSV is printed.")] = None,
    counts: Annotated[bool, typer.Option("--counts", help="A counts ledger, with a row for each parameter.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write an empty ledger for a model, with each column explained."""
    described = load_pipeline(model).model
    if out is None:
        say(template_text(described, counts=counts), end="")
        return
    with announced(out):
        write_template(described, Output(out, TEMPLATE, [model_input(model)], overwrite), counts=counts)


@command(Job.LEDGERS)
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
    as_json: AsJson = False,
) -> None:
    """Turn traces into a run ledger and a draft model, and say what was read, used and left out."""
    inputs = import_inputs(files, labels, columns, graph)
    asked = [(out, IMPORTED), (draft, DRAFT)]
    check_all([Output(path, content, inputs, overwrite) for path, content in asked if path])
    traces = import_traces(
        *(files or ()),
        correct=_rules(correct, step_correct or []),
        labels=labels or None,
        columns=columns,
        nodes=node or None,
        graph=graph,
        case=case,
        keep=keep or (),
        blank=blank,
        encoding=encoding,
    )
    with announced(out, draft):
        if out or draft:
            traces.save(out, draft=draft, overwrite=overwrite)
        show(traces, as_json)
    if not (out or draft):
        tell("Nothing was written: give --out or --draft.")


def _rules(correct: str | None, of_steps: list[str]) -> dict[str, str]:
    rules = {} if correct is None else {"outcome": correct}
    for entry in of_steps:
        step, _, rule = entry.partition(": " if ": " in entry else ":")
        rules[step.strip()] = rule or entry
    return rules


@command(Job.LEDGERS)
def reduce(
    model: ModelPath,
    ledger: Annotated[list[Path], typer.Option(help="A ledger, folder or glob. Give it again for more.")],
    out: Annotated[Path, typer.Option(help="Write the counts here (.parquet, .csv, ...).")],
    reading: Reading,
    by: Annotated[list[str] | None, typer.Option(help="A further column to keep. Repeat it.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Save a ledger's distinct rows with their counts: a small ledger that gives the same fit."""
    Output(out, REDUCED, reading.inputs(model, ledger), overwrite).check()
    replaced = is_taken(out)
    table = reading.open(ledger).reduce(load_pipeline(model), by=by or (), path=out, overwrite=overwrite)
    tell_written(f"{len(table):,} rows", out, replaced=replaced)
