"""The commands that set a model or its assumptions against run ledgers."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from chainrisk_bayes import standalone
from chainrisk_bayes.arguments import DRAWS
from chainrisk_bayes.cli import common
from chainrisk_bayes.cli.common import app
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.ledger.reading import read_ledger

LedgerPath = Annotated[Path, typer.Argument(metavar="LEDGER", help="A run ledger.")]
Nodes = Annotated[list[str] | None, typer.Option("--node", help="A node, or a column of failures. Give it again.")]
Tries = Annotated[int | None, typer.Option(help="How many tries of one task to go up to.")]
Tasks = Annotated[int | None, typer.Option(help="The number of new tasks that the predictive interval is for.")]
FixedSeed = Annotated[int, typer.Option(help="The same seed gives the same result.")]


@app.command()
def dependence(
    ledger: LedgerPath,
    node: Nodes = None,
    by: Annotated[list[str] | None, typer.Option(help="A column whose values make the strata.")] = None,
    columns: common.Columns = None,
    seed: FixedSeed = 0,
    as_json: common.AsJson = False,
) -> None:
    """Test whether nodes fail independently, from a ledger alone."""
    common.show(standalone.dependence(read_ledger(ledger, columns=columns), nodes=node, by=by, seed=seed), as_json)


@app.command()
def compare_dependence(
    before: Annotated[Path, typer.Argument(help="The run ledger from before the change.")],
    after: Annotated[Path, typer.Argument(help="The run ledger from after it.")],
    node: Nodes = None,
    substituted: Annotated[str | None, typer.Option(help="The one model, prompt or source that was changed.")] = None,
    columns: common.Columns = None,
    seed: FixedSeed = 0,
    as_json: common.AsJson = False,
) -> None:
    """Say whether nodes are less coupled after a change."""
    old, new = common.read_ledgers([before, after], columns)
    common.show(standalone.compare_dependence(old, new, nodes=node, substituted=substituted, seed=seed), as_json)


@app.command()
def check_fit(
    model: common.ModelPath,
    ledger: common.Ledgers = None,
    against: Annotated[list[Path] | None, typer.Option(help="Check on this run ledger, without fitting it.")] = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
    require_fit: Annotated[bool, typer.Option("--require-fit", help="Exit with 1 if there is a misfit.")] = False,
) -> None:
    """Set a model's predictions against run ledgers, and name the worst misfits."""
    options = (columns, blank) if ledger or not against else (None, None)
    result = common.load_result(model, ledger, *options, draws, seed)
    found = result.check_fit(*(common.read_ledgers(against, columns, blank) if against else ()))
    common.show(found, as_json)
    if require_fit and found.figures["misfits"]:
        raise typer.Exit(1)


@app.command()
def suggest(
    model: common.ModelPath,
    ledger: common.Ledgers = None,
    node: Annotated[list[str] | None, typer.Option(help="A node to try the cause on. Give it again.")] = None,
    tries: Tries = None,
    save: Annotated[Path | None, typer.Option(help="Write the better model here, if there is one.")] = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Propose the latent or shock that a model lacks, fit it, and weigh it by leave-one-out."""
    found = common.load_result(model, ledger, columns, blank, draws, seed).suggest(nodes=node, tries=tries)
    common.show(found, as_json)
    if save and found.figures["add"]:
        found.pipeline.save(save)
    if save:
        print(
            f"Wrote {save}" if found.figures["add"] else f"Nothing is better, so {save} is not written.",
            file=sys.stderr,
        )


@app.command()
def compare_fits(
    models: Annotated[list[Path], typer.Argument(help="Two or more models, or saved results of the same ledgers.")],
    ledger: common.Ledgers = None,
    tries: Tries = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Rank models of the same runs by leave-one-out."""
    if len(set(models)) < 2:
        raise ChainRiskError("compare-fits takes two or more different models.")
    results = {str(path): common.load_result(path, ledger, columns, blank, draws, seed) for path in models}
    common.show(standalone.compare_fits(results, tries=tries), as_json)


@app.command()
def repeats(
    model: Annotated[Path | None, typer.Argument(help="A model or saved result. Without one, give a ledger.")] = None,
    ledger: common.Ledgers = None,
    tries: Tries = None,
    tasks: Tasks = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Give pass^k, pass@k and what each further try of a task buys."""
    if model:
        found = common.load_result(model, ledger, columns, blank, draws, seed).repeats(tries=tries, tasks=tasks)
    elif ledger:
        found = standalone.repeats(read_ledger(ledger, columns=columns), tries=tries, tasks=tasks, seed=seed or 0)
    else:
        raise ChainRiskError("repeats takes a model, a --ledger, or both.")
    common.show(found, as_json)


@app.command()
def retries(
    model: common.ModelPath,
    ledger: common.Ledgers = None,
    tries: Tries = None,
    tasks: Tasks = None,
    check: Annotated[str | None, typer.Option(help="The loop's check, if there are several loops.")] = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = DRAWS,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Give what each further attempt of a loop buys."""
    result = common.load_result(model, ledger, columns, blank, draws, seed)
    common.show(result.retries(tries=tries, tasks=tasks, check=check), as_json)


@app.command()
def drift(
    model: common.ModelPath,
    ledger: Annotated[list[Path], typer.Option(help="A run ledger. Give it again for more.")],
    by: Annotated[str, typer.Option(help="The column time, or another such as version.")] = "time",
    windows: Annotated[str | None, typer.Option(help="A number, or hour, day, week, month, quarter or year.")] = None,
    columns: common.Columns = None,
    blank: common.Blank = None,
    draws: common.Draws = 2000,
    seed: common.Seed = None,
    as_json: common.AsJson = False,
) -> None:
    """Fit by window or version, and flag each change with the parameter behind it."""
    cut = int(windows) if windows and windows.isdecimal() and len(windows) < 20 else windows
    runs = read_ledger(ledger, columns=columns, blank=blank)
    common.show(common.load_pipeline(model).drift(runs, by=by, windows=cut, draws=draws, seed=seed), as_json)
