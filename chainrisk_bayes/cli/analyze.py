"""The main job: analyse or fit a model, and check it and its ledgers beforehand."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from chainrisk_bayes.arguments import DRAWS
from chainrisk_bayes.cli import common
from chainrisk_bayes.cli.common import app
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.files import expanded
from chainrisk_bayes.loading import load
from chainrisk_bayes.model.schema import model_schema
from chainrisk_bayes.pipeline import Pipeline


@app.command()
def analyze(
    model: common.ModelPath,
    ledger: common.Ledgers = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    sheet: common.Sheet = None,
    encoding: common.Encoding = "utf-8",
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    report: Annotated[Path | None, typer.Option(help="Write the HTML report here.")] = None,
    tables: Annotated[Path | None, typer.Option(help="With --report: its tables, as .xlsx or a folder of CSV.")] = None,
    save: Annotated[Path | None, typer.Option(help="Save the result here (.nc), for the other commands.")] = None,
    as_json: common.AsJson = False,
    require_targets: Annotated[bool, typer.Option("--require-targets", help="Exit with 1 unless all are met.")] = False,
) -> None:
    """Give each top event's chance with its interval, its verdict and its causes."""
    if tables and not report:
        raise ChainRiskError("--tables writes the report's tables, so it needs --report.")
    for path in (report, tables, save):
        if path and not expanded(path).parent.is_dir():  # Better said now than after a long fit.
            raise ChainRiskError(f"{path}: cannot be written, since its folder does not exist.")
    result = common.load_any_result(model, ledger, columns, blank, draws, seed, sheet=sheet, encoding=encoding)
    verdicts = result.summary()["verdict"].dropna()
    if require_targets and verdicts.empty:
        raise ChainRiskError(f"{model}: --require-targets has nothing to check, since no top event has a `target`.")
    common.show(result, as_json)
    if save:
        result.save(save)
    if report:
        result.report(report, tables=tables)
    for path in filter(None, (save, report, tables)):
        print(f"Wrote {path}", file=sys.stderr)
    for alarm in result.study.alarms if require_targets else ():  # In a CI log, this may be all that is read.
        print(f"In doubt: {alarm}", file=sys.stderr)
    if require_targets and (short := [f"{top} ({found})" for top, found in verdicts.items() if found != "met"]):
        print(f"Targets not met: {listed(short)}", file=sys.stderr)
        raise typer.Exit(1)


@app.command()
def validate(
    model: common.ModelPath,
    ledger: common.Ledgers = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    sheet: common.Sheet = None,
    encoding: common.Encoding = "utf-8",
) -> None:
    """Find the mistakes in a model and its ledgers, without fitting."""
    found, ledgers = load(model), common.read_ledgers(ledger, columns, blank, sheet=sheet, encoding=encoding)
    if isinstance(found, Pipeline) or ledgers:
        for warning in common.load_pipeline(model).validate(*ledgers):
            print(f"warning: {warning}")
    print(f"No mistakes in {listed([model, *(ledger or ())])}.")


@app.command()
def schema() -> None:
    """Print the JSON Schema of model files, for an editor."""
    print(json.dumps(model_schema(), indent=1))
