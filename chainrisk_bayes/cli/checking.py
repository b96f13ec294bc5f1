"""The commands that set a model or its assumptions against run ledgers."""

from pathlib import Path
from typing import Annotated

import typer

from chainrisk_bayes import standalone
from chainrisk_bayes.cli.app import Job, command
from chainrisk_bayes.cli.options import AsJson, Draws, Fitting, ModelPath, Overwrite, Reading, Seed, load_pipeline
from chainrisk_bayes.cli.output import design_output, save_design, show, tell
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.source_names import by_source_name

LedgerPath = Annotated[Path, typer.Argument(metavar="LEDGER", help="A run ledger.")]
Nodes = Annotated[list[str] | None, typer.Option("--node", help="A node, or a column of failures. Give it again.")]
Tries = Annotated[int | None, typer.Option(help="How many tries of one task to go up to.")]
Tasks = Annotated[int | None, typer.Option(help="The number of new tasks that the predictive interval is for.")]
FixedSeed = Annotated[int, typer.Option(help="The same seed gives the same result.")]


@command(Job.CHECKING)
def dependence(
    ledger: LedgerPath,
    reading: Reading,
    node: Nodes = None,
    by: Annotated[list[str] | None, typer.Option(help="A column whose values make the strata.")] = None,
    seed: FixedSeed = 0,
    as_json: AsJson = False,
) -> None:
    """Test whether nodes fail independently, from a ledger alone."""
    show(standalone.dependence(reading.open(ledger), nodes=node, by=by, seed=seed), as_json)


@command(Job.CHECKING)
def compare_dependence(
    before: Annotated[Path, typer.Argument(help="The run ledger from before the change.")],
    after: Annotated[Path, typer.Argument(help="The run ledger from after it.")],
    reading: Reading,
    node: Nodes = None,
    substituted: Annotated[str | None, typer.Option(help="The one model, prompt or source that was changed.")] = None,
    seed: FixedSeed = 0,
    as_json: AsJson = False,
) -> None:
    """Say whether nodes are less coupled after a change."""
    old, new = reading.open_each([before, after])
    show(standalone.compare_dependence(old, new, nodes=node, substituted=substituted, seed=seed), as_json)


@command(Job.CHECKING)
def check_fit(
    model: ModelPath,
    fitting: Fitting,
    against: Annotated[list[Path] | None, typer.Option(help="Check on this run ledger, without fitting it.")] = None,
    as_json: AsJson = False,
    require_fit: Annotated[bool, typer.Option("--require-fit", help="Exit with 1 if there is a misfit.")] = False,
) -> None:
    """Set a model's predictions against run ledgers, and name the worst misfits."""
    fitted = len(fitting.ledger or ())
    ledgers = fitting.open_each([*(fitting.ledger or ()), *(against or ())])
    answer = fitting.result(model, ledgers[:fitted]).check_fit(*ledgers[fitted:])
    show(answer, as_json)
    if require_fit and answer.figures["misfits"]:
        raise typer.Exit(1)


@command(Job.CHECKING)
def suggest(
    model: ModelPath,
    fitting: Fitting,
    node: Annotated[list[str] | None, typer.Option(help="A node to try the cause on. Give it again.")] = None,
    tries: Tries = None,
    save: Annotated[Path | None, typer.Option(help="Write a better model here, or to .nc with its fit.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Propose the task variation, shock or slope that a model lacks, fit it, and weigh it by leave-one-out."""
    output = save and design_output(save, fitting.inputs(model, fitting.ledger), overwrite)
    if output:
        output.check()
    answer = fitting.result(model).suggest(nodes=node, tries=tries)
    show(answer, as_json)
    if output and answer.figures["add"]:
        save_design(answer.result, output, "It holds only the priors. Give it the same ledgers, or save it as .nc.")
    elif save:
        tell(f"Nothing is better, so {save} is not written.")


@command(Job.CHECKING)
def compare_fits(
    models: Annotated[list[Path], typer.Argument(help="Two or more models, or saved results of the same ledgers.")],
    fitting: Fitting,
    tries: Tries = None,
    as_json: AsJson = False,
) -> None:
    """Rank models of the same runs by leave-one-out."""
    if len(set(models)) < 2:
        raise ChainRiskError("compare-fits takes two or more different models.")
    results = by_source_name({str(path): fitting.result(path) for path in models})
    show(standalone.compare_fits(results, tries=tries), as_json)


@command(Job.CHECKING)
def repeats(
    fitting: Fitting,
    model: Annotated[Path | None, typer.Argument(help="A model or saved result. Without one, give a ledger.")] = None,
    tries: Tries = None,
    tasks: Tasks = None,
    as_json: AsJson = False,
) -> None:
    """Give pass^k, pass@k and what each further try of a task buys."""
    if model:
        answer = fitting.result(model).repeats(tries=tries, tasks=tasks)
    elif fitting.ledger:
        answer = standalone.repeats(fitting.open(fitting.ledger), tries=tries, tasks=tasks, seed=fitting.seed or 0)
    else:
        raise ChainRiskError("repeats takes a model, a --ledger, or both.")
    show(answer, as_json)


@command(Job.CHECKING)
def retries(
    model: ModelPath,
    fitting: Fitting,
    tries: Tries = None,
    tasks: Tasks = None,
    check: Annotated[str | None, typer.Option(help="The loop's check, if there are several loops.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give what each further attempt of a loop buys."""
    result = fitting.result(model)
    show(result.retries(tries=tries, tasks=tasks, check=check), as_json)


@command(Job.CHECKING)
def drift(
    model: ModelPath,
    ledger: Annotated[list[Path], typer.Option(help="A run ledger. Give it again for more.")],
    reading: Reading,
    by: Annotated[str, typer.Option(help="The column time, or another such as version.")] = "time",
    windows: Annotated[str | None, typer.Option(help="A number, or hour, day, week, month, quarter or year.")] = None,
    draws: Draws = 2000,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Fit by window or version, and flag each change with the parameter behind it."""
    cut = int(windows) if windows and windows.isdecimal() and len(windows) < 20 else windows
    runs = reading.open(ledger)
    show(load_pipeline(model).drift(runs, by=by, windows=cut, draws=draws, seed=seed), as_json)
