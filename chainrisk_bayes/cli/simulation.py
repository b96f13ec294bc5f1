"""Commands that simulate runs, review a design, and size deadlines and circuit breakers."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from chainrisk_bayes.analysis.review.flaws import SEVERITIES
from chainrisk_bayes.analysis.timing.percentiles import RUNS
from chainrisk_bayes.cli.app import Job, command
from chainrisk_bayes.cli.options import AsJson, Fitting, ModelPath, Overwrite
from chainrisk_bayes.cli.output import is_taken, show, tell_written
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.guard.outputs import Output
from chainrisk_bayes.ledger.writing import SIMULATED, write_table
from chainrisk_bayes.model.checker import as_number
from chainrisk_bayes.simulation.options import At


class FailOn(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"
    NEVER = "never"


def _named_numbers(option: str, entries: list[str] | None, default: float | None) -> dict[str, float]:
    """Read NAME=NUMBER entries. A name may hold an equals sign itself."""
    numbers = {}
    for entry in entries or ():
        name, equals, text = entry.rpartition("=")
        number = as_number(text.strip()) if equals else None
        if number is None:
            name, number = entry, default
        if number is None:
            raise ChainRiskError(f"{option}: {entry!r} is not NAME=NUMBER, such as draft.error=0.05.")
        if name.strip() in numbers:
            raise ChainRiskError(f"{option}: {name.strip()!r} is given twice.")
        numbers[name.strip()] = number
    return numbers


def _held(entries: list[str] | None) -> At:
    match entries:
        case None | []:
            return None
        case [("means" | "draw") as word]:
            return word
        case [number] if number.isdecimal():
            return int(number)
    return _named_numbers("--at", entries, None)


@command(Job.SIMULATION)
def simulate(
    model: ModelPath,
    fitting: Fitting,
    runs: Annotated[int, typer.Option(help="How many runs.")] = 100_000,
    out: Annotated[
        Path | None, typer.Option(help="Write the run ledger here (.csv, .tsv, .xlsx, .parquet, .jsonl).")
    ] = None,
    at: Annotated[
        list[str] | None, typer.Option(help="Hold the parameters: means, draw, a draw's number, or each NAME=VALUE.")
    ] = None,
    inject: Annotated[
        list[str] | None, typer.Option(help="Force NODE, NODE.timeout or SHOCK; add =SHARE for a share of the runs.")
    ] = None,
    repeats: Annotated[int, typer.Option(help="Trials of each task, marked by the column `case`.")] = 1,
    keep: Annotated[list[str] | None, typer.Option(help="Write only this column, node or pattern with *.")] = None,
    hide: Annotated[
        list[str] | None, typer.Option(help="Leave out a column, node or pattern; add =SHARE to empty it in a share.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Simulate runs: write them as a ledger, or without --out tally them by first escaped cause."""
    output = Output(out, SIMULATED, fitting.inputs(model, fitting.ledger), overwrite) if out else None
    if output:
        output.check()
    if out and as_json:
        raise ChainRiskError("--json prints a tally, and --out writes a ledger. Give one of them.")
    if not out and (keep or hide or repeats != 1):
        raise ChainRiskError("--keep, --hide and --repeats shape a ledger, but no --out is given.")
    held = _held(at)
    faults = _named_numbers("--inject", inject, 1 / len(inject)) if inject else {}
    hidden = _named_numbers("--hide", hide, 1)
    source = fitting.result(model)
    subject = source if source.study.evidence or model.suffix.lower() == ".nc" else source.pipeline
    if output:
        frame = subject.simulate(
            runs, fitting.seed, repeats=repeats, columns=keep or None, hide=hidden, at=held, inject=faults
        )
        replaced = is_taken(output.path)
        write_table(frame, output)
        tell_written(f"{len(frame):,} synthetic runs in {frame.shape[1]:,} columns", output.path, replaced=replaced)
    else:
        show(subject.tally(runs, fitting.seed, at=held, inject=faults), as_json)


@command(Job.SIMULATION)
def review(
    model: ModelPath,
    fitting: Fitting,
    fail_on: Annotated[FailOn, typer.Option(help="Exit with 1 on an open finding this severe or more.")] = FailOn.LOW,
    as_json: AsJson = False,
) -> None:
    """Find where wrong work can do harm, and how to stop it. Exit with 1 if a finding is neither fixed nor waived."""
    answer = replace(fitting, seed=fitting.seed or 0).result(model).review()
    show(answer, as_json)
    failing = () if fail_on == FailOn.NEVER else SEVERITIES[: SEVERITIES.index(fail_on) + 1]
    if answer.table["severity"].isin(failing).any():
        raise typer.Exit(1)


@command(Job.SIMULATION)
def timing(
    model: ModelPath,
    fitting: Fitting,
    runs: Annotated[int, typer.Option(help="How many runs to simulate.")] = RUNS,
    as_json: AsJson = False,
) -> None:
    """Give percentiles of duration, cost and steps, and the node that most often makes a run late."""
    show(fitting.result(model).timing(runs=runs), as_json)


@command(Job.SIMULATION)
def breaker(
    model: ModelPath,
    shock: Annotated[str, typer.Option(help="The shock that the breaker is there to catch.")],
    window: Annotated[float, typer.Option(help="The window, in seconds.")],
    fitting: Fitting,
    top: Annotated[str | None, typer.Option(help="The top event that counts as harm, if there are several.")] = None,
    anomaly: Annotated[
        list[str] | None, typer.Option(help="A fact or top event to count. Default: any flag, detection or timeout.")
    ] = None,
    normal: Annotated[float | None, typer.Option(help="Runs an hour. Default: the model's workload.")] = None,
    peak: Annotated[float | None, typer.Option(help="Runs an hour at peak.")] = None,
    count: Annotated[int | None, typer.Option(help="A rule to judge: trip at so many anomalies.")] = None,
    percent: Annotated[str | None, typer.Option(help="A rule to judge: trip at so many per cent of runs.")] = None,
    sliding: Annotated[bool, typer.Option("--sliding", help="The window slides, instead of starting afresh.")] = False,
    false_trips: Annotated[float, typer.Option(help="False trips a month that the recommended rule may have.")] = 1.0,
    as_json: AsJson = False,
) -> None:
    """Size a circuit breaker: false trips a month against the harm done before it trips."""
    answer = fitting.result(model).breaker(
        shock,
        window=window,
        top=top,
        anomaly=anomaly,
        normal=normal,
        peak=peak,
        count=count,
        percent=percent,
        sliding=sliding,
        false_trips=false_trips,
    )
    show(answer, as_json)
