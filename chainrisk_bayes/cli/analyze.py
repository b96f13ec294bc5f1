"""The main job: analyse or fit a model, and check it and its ledgers beforehand."""

import json
from pathlib import Path
from typing import Annotated

import typer

from chainrisk_bayes.analysis.dossier.parts import next_steps
from chainrisk_bayes.cli.app import Job, command
from chainrisk_bayes.cli.options import (
    AsJson,
    Fitting,
    Ledgers,
    ModelPath,
    Overwrite,
    Reading,
    RequireTargets,
    TreeLoading,
    Updating,
    load_pipeline,
    nothing_to_require,
)
from chainrisk_bayes.cli.output import announced, say, show, streams_are_one, tell
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.guard.inputs import inputs_of
from chainrisk_bayes.guard.outputs import Output, check_all
from chainrisk_bayes.loading import load
from chainrisk_bayes.model.schema import model_schema
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.report.commands import as_commands
from chainrisk_bayes.report.places import ReportPlaces
from chainrisk_bayes.report.title_block import title_block
from chainrisk_bayes.showing import write_report
from chainrisk_bayes.storage.results import RESULT_FILE
from chainrisk_bayes.study.base import BaseStudy


@command(Job.MAIN)
def analyze(
    model: ModelPath,
    fitting: Fitting,
    updating: Updating,
    loading: TreeLoading,
    report: Annotated[Path | None, typer.Option(help="Write the HTML report here.")] = None,
    tables: Annotated[Path | None, typer.Option(help="With --report: its tables, as .xlsx or a folder of CSV.")] = None,
    system: Annotated[str | None, typer.Option(help="With --report: the system, if not the model's name.")] = None,
    author: Annotated[str | None, typer.Option(help="With --report: its author.")] = None,
    revision: Annotated[str | None, typer.Option(help="With --report: its revision.")] = None,
    date: Annotated[str | None, typer.Option(help="With --report: its date, if not today.")] = None,
    save: Annotated[Path | None, typer.Option(help="Save the result here (.nc), for the other commands.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    require_targets: RequireTargets = False,
) -> None:
    """Give each top event's chance with its interval, its verdict and its causes."""
    of_report = {"--tables": tables, "--system": system, "--author": author, "--revision": revision, "--date": date}
    if not report and (given := [option for option, value in of_report.items() if value]):
        raise ChainRiskError(f"{given[0]} is for the report, so it needs --report.")
    title = title_block(system, author, revision, date)
    inputs = [*fitting.inputs(model, fitting.ledger), *inputs_of(updating.pipeline)]
    saved = [Output(save, RESULT_FILE, inputs, overwrite)] if save else []
    if report:
        ReportPlaces(report, tables, inputs, overwrite).check(beside=saved)
    else:
        check_all(saved)
    result = updating.result(model, fitting, loading)
    verdicts = result.summary()["verdict"].dropna()
    if require_targets and verdicts.empty:
        raise nothing_to_require(model, "no top event has a `target`")
    show(result, as_json)
    if save:
        with announced(save):
            result.save(save, overwrite=overwrite)
    if report:
        with announced(report, tables):
            write_report(result.study, report, (), tables, overwrite, title, as_commands)
    if require_targets:
        if as_json or not streams_are_one():
            _tell_reasons(result.study)
        _require(result.study)


def _tell_reasons(study: BaseStudy) -> None:
    """Where standard output is kept apart, as in some CI logs, this may be all that is read."""
    for alarm in study.alarms:
        tell(f"In doubt: {alarm}")
    steps = next_steps(study)
    for name, top in study.tops.items():
        if top.verdict and (top.reason or name in steps):
            tell(" ".join(filter(None, (f"{name} is {top.verdict}.", top.reason, steps.get(name)))))


def _require(study: BaseStudy) -> None:
    short = [f"{name} ({top.verdict})" for name, top in study.tops.items() if top.verdict not in ("met", None)]
    if short:
        tell(f"Targets not met: {listed(short)}")
        raise typer.Exit(1)


@command(Job.MAIN)
def validate(
    model: ModelPath,
    reading: Reading,
    ledger: Ledgers = None,
) -> None:
    """Find the mistakes in a model and its ledgers, without fitting."""
    loaded = load(model)
    ledgers = reading.open_each(ledger)
    if isinstance(loaded, Pipeline) or ledgers:
        for warning in load_pipeline(model).validate(*ledgers):
            say(f"warning: {warning}")
    say(f"No mistakes in {listed([model, *(ledger or ())])}.")


@command(Job.MAIN)
def schema() -> None:
    """Print the JSON Schema of model files, for an editor."""
    say(json.dumps(model_schema(), indent=1))
