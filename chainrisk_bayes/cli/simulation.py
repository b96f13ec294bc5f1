"""Commands that simulate runs, review a design, and size deadlines and circuit breakers."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from chainrisk_bayes.analysis.review.flaws import SEVERITIES
from chainrisk_bayes.arguments import DRAWS
from chainrisk_bayes.cli import common
from chainrisk_bayes.cli.common import app
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.ledger.writing import table_format, write_table
from chainrisk_bayes.model.checker import as_number


class FailOn(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"
    NEVER = "never"


def _named_numbers(option: str, entries: list[str] | None, default: float | None) -> dict[str, float]:
    """Read NAME=NUMBER entries. A name may hold an equals sign itself."""
    found = {}
    for entry in entries or ():
        name, equals, text = entry.rpartition("=")
        number = as_number(text.strip()) if equals else None
        if number is None and default is None:
            raise ChainRiskError(f"{option}: {entry!r} is not NAME=NUMBER, such as draft.error=0.05.")
        name = entry if number is None else name.strip()
        if name in found:
            raise ChainRiskError(f"{option}: {name!r} is given twice.")
        found[name] = (default or 0.0) if number is None else number
    return found


def _held(entries: list[str] | None) -> Any:
    match entries:
        case None | []:
            return None
        case [("means" | "draw") as word]:
            return word
        case [number] if number.isdecimal():
            return int(number)
    return _named_numbers("--at", entries, None)


@app.command()
def simulate(
    model: common.ModelPath,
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
    ledger: common.Ledgers = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Simulate runs: write them as a ledger, or without --out tally them by first escaped cause."""
    if out:
        table_format(out)
        if out.resolve() in [path.resolve() for path in ledger or ()]:
            raise ChainRiskError(f"{out} is also given as --ledger, and would be overwritten by simulated runs.")
    if out and as_json:
        raise ChainRiskError("--json prints a tally, and --out writes a ledger. Give one of them.")
    if not out and (keep or hide or repeats != 1):
        raise ChainRiskError("--keep, --hide and --repeats shape a ledger, but no --out is given.")
    options = {"at": _held(at), "inject": _named_numbers("--inject", inject, 1 / len(inject or [0]))}
    hidden = _named_numbers("--hide", hide, 1)
    source = common.load_result(model, ledger, columns, blank, DRAWS, seed)
    subject = source if source.study.evidence or model.suffix.lower() == ".nc" else source.pipeline
    if out:
        frame = subject.simulate(runs, seed, repeats=repeats, columns=keep or None, hide=hidden, **options)
        write_table(frame, out)
        print(f"Wrote {len(frame):,} synthetic runs in {frame.shape[1]:,} columns to {out}", file=sys.stderr)
    else:
        common.show(subject.tally(runs, seed, **options), as_json)


@app.command()
def review(
    model: common.ModelPath,
    fail_on: Annotated[FailOn, typer.Option(help="Exit with 1 on an open finding this severe or more.")] = FailOn.LOW,
    ledger: common.Ledgers = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = 0,
    as_json: common.AsJson = False,
) -> None:
    """Find where wrong work can do harm, and how to stop it. Exit with 1 if a finding is neither mended nor waived."""
    found = common.load_result(model, ledger, columns, blank, draws, seed).review()
    common.show(found, as_json)
    if fail_on != FailOn.NEVER and found.table["severity"].isin(SEVERITIES[: SEVERITIES.index(fail_on) + 1]).any():
        raise typer.Exit(1)


@app.command()
def timing(
    model: common.ModelPath,
    runs: Annotated[int, typer.Option(help="How many runs to simulate.")] = 500_000,
    ledger: common.Ledgers = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Give percentiles of duration, cost and steps, and the node that most often makes a run late."""
    common.show(common.load_result(model, ledger, columns, blank, draws, seed).timing(runs=runs), as_json)


@app.command()
def breaker(
    model: common.ModelPath,
    shock: Annotated[str, typer.Option(help="The shock that the breaker is there to catch.")],
    window: Annotated[float, typer.Option(help="The window, in seconds.")],
    top: Annotated[str | None, typer.Option(help="The top event that counts as harm, if there are several.")] = None,
    anomaly: Annotated[
        list[str] | None, typer.Option(help="A fact or top event to count. Default: any flag, detection or timeout.")
    ] = None,
    normal: Annotated[float | None, typer.Option(help="Runs an hour. Default: the model's workload.")] = None,
    peak: Annotated[float | None, typer.Option(help="Runs an hour at peak.")] = None,
    count: Annotated[int | None, typer.Option(help="A rule to judge: trip at so many anomalies.")] = None,
    percent: Annotated[float | None, typer.Option(help="A rule to judge: trip at so many per cent of runs.")] = None,
    sliding: Annotated[bool, typer.Option("--sliding", help="The window slides, instead of starting afresh.")] = False,
    false_trips: Annotated[float, typer.Option(help="False trips a month that the recommended rule may have.")] = 1.0,
    ledger: common.Ledgers = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Size a circuit breaker: false trips a month against the harm done before it trips."""
    found = common.load_result(model, ledger, columns, blank, draws, seed).breaker(
        shock, window=window, top=top, anomaly=anomaly, normal=normal, peak=peak,
        count=count, percent=percent, sliding=sliding, false_trips=false_trips,
    )  # fmt: skip
    common.show(found, as_json)
