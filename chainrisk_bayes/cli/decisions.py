"""The commands that turn a result into a decision."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from chainrisk_bayes import standalone
from chainrisk_bayes.analyses import as_analysis
from chainrisk_bayes.analysis.decisions.designs import Designs
from chainrisk_bayes.analysis.decisions.gates.choosing import WITHOUT_FIT
from chainrisk_bayes.analysis.decisions.improvements import HALF
from chainrisk_bayes.analysis.decisions.stress import MOST_POINTS
from chainrisk_bayes.analysis.diagnosis import answering
from chainrisk_bayes.analysis.diagnosis.cells import logged_run
from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.cli.app import Job, command
from chainrisk_bayes.cli.entries import one_or_pairs, pair, pairs
from chainrisk_bayes.cli.options import (
    AsJson,
    Fitting,
    ModelPath,
    Overwrite,
    Top,
)
from chainrisk_bayes.cli.output import announced, design_output, save_design, show, tell
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.guard.inputs import inputs_of
from chainrisk_bayes.guard.outputs import Output
from chainrisk_bayes.model import limits, options
from chainrisk_bayes.model.checker import as_number
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.report.markdown import SUMMARY_FILE, gate_summary
from chainrisk_bayes.study.answer import of_study

Target = Annotated[str | None, typer.Option(help="The highest acceptable chance, or a tier, in place of the model's.")]


def _repeated(flag: str, metavar: str, words: str) -> object:
    return typer.Option(flag, metavar=metavar, help=f"{words} Give it again for more.")


def _whole(text: str, flag: str, most: int) -> int:
    number = as_number(text)
    return whole_number(flag, text if number is None else number, most=most)


def _values(text: str, flag: str) -> list[Any]:
    """Read 0.1,0.2,0.5 or FROM:TO:COUNT. Two whole numbers around a comma would be a decimal comma."""
    if text.count(":") == 2:
        start, stop, count = text.split(":")
        ends = options.number(start, flag), options.number(stop, flag)
        return np.linspace(*ends, _whole(count, flag, MOST_POINTS)).round(15).tolist()
    values = [value.strip() for value in text.split(",")]
    if any(left == "0" and right.isdecimal() and right != "1" for left, right in pairwise(values)):
        raise ChainRiskError(f"{flag}: commas part the values in {text!r}. Write decimals with a point.")
    return values


@command(Job.DECISIONS)
def chain(
    success: Annotated[list[str], typer.Option(help="A step's success rate, or one for each step: 0.99,0.9,0.97.")],
    steps: Annotated[int | None, typer.Option(help="The number of steps, with one rate for all.")] = None,
    target: Annotated[str, typer.Option(help="The end-to-end success that is wanted, or a tier.")] = "0.9",
    as_json: AsJson = False,
) -> None:
    """Give the success of independent steps in a row, with no model file."""
    rates = [rate for text in success for rate in _values(text, "--success")]
    written: Any = rates[0] if len(rates) == 1 and steps is not None else rates
    show(standalone.chain(written, steps=steps, target=target), as_json)


@command(Job.DECISIONS)
def tiers(
    model: ModelPath,
    fitting: Fitting,
    runs_per_day: Annotated[float | None, typer.Option(help="In place of the model's workload.")] = None,
    horizon_days: Annotated[float | None, typer.Option(help="In place of the model's horizon.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give each top event's trust tier, its failures a day, and the clean runs that would show its target met."""
    result = fitting.result(model)
    show(result.tiers(runs_per_day=runs_per_day, horizon_days=horizon_days), as_json)


@command(Job.DECISIONS)
def steps(
    model: ModelPath,
    fitting: Fitting,
    top: Top = None,
    as_json: AsJson = False,
) -> None:
    """Rank the steps by their contribution and by how much lies downstream."""
    show(fitting.result(model).riskiest_steps(top), as_json)


@command(Job.DECISIONS)
def improvements(
    model: ModelPath,
    fitting: Fitting,
    top: Top = None,
    factor: Annotated[str, typer.Option(help="What each chance of going wrong is multiplied by.")] = str(HALF),
    by: Annotated[str, typer.Option(help="A row for each event, or for each component that nodes share.")] = "event",
    as_json: AsJson = False,
) -> None:
    """Rank the single fixes by the top event's chance after each."""
    show(fitting.any_result(model).improvements(top, factor, by=by), as_json)


@command(Job.DECISIONS)
def diagnose(
    model: ModelPath,
    fitting: Fitting,
    cells: Annotated[list[str] | None, typer.Argument(metavar="[COLUMN=CELL]...", help="As in outcome=wrong.")] = None,
    run: Annotated[str | None, typer.Option(help="Take the cells of the run with this id in a ledger.")] = None,
    case: Annotated[str | None, typer.Option(help="The run's case, if each case numbers its own runs.")] = None,
    in_: Annotated[Path | None, typer.Option("--in", help="Find the run in this ledger, without fitting it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give the chance that each initiator happened in one run."""
    if bool(cells) == (run is not None):
        raise ChainRiskError("Give either the run's cells, as in outcome=wrong, or its id with --run.")
    if run is None:
        if in_ or case:
            raise ChainRiskError("--in and --case say where to find a run. Give its id with --run, and no cells.")
        given = pairs(cells, "diagnose")
        show(fitting.result(model).diagnose(given), as_json)
        return
    fitted = fitting.ledger or []
    ledgers = fitting.open_each([*fitted, in_] if in_ else fitted)
    is_only_searched = model.suffix.casefold() == ".nc" and not in_  # A saved result is not fitted again.
    study = fitting.result(model, [] if is_only_searched else ledgers[: len(fitted)]).study
    searched = [ledger.opened for ledger in (ledgers[-1:] if in_ else ledgers)]
    answer = answering.diagnose(study, logged_run(study.model, searched, run, case))
    show(as_analysis(of_study(answer, study)), as_json)


@command(Job.DECISIONS)
def gates(
    model: ModelPath,
    checks: Annotated[Path, typer.Argument(metavar="CHECKS", help="A YAML or JSON file of candidate checks.")],
    fitting: Fitting,
    top: Top = None,
    target: Target = None,
    probability: Annotated[str, typer.Option(help="How sure it has to be that each limit holds.")] = "0.95",
    budget: Annotated[float | None, typer.Option(help="Find the safest placement within this cost instead.")] = None,
    hold: Annotated[list[str] | None, _repeated("--hold", "TOP[=LIMIT]", "Hold this under a limit.")] = None,
    method: Annotated[str, typer.Option(help="auto, exhaustive or beam.")] = "auto",
    save: Annotated[Path | None, typer.Option(help="Write the gated model here, or to .nc with its fit.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Place candidate checks at the least cost that meets a target. Exits with 1 unless it is then met."""
    held = pairs(hold, "--hold", bare=True)
    output = save and design_output(save, [*fitting.inputs(model, fitting.ledger), *inputs_of(checks)], overwrite)
    if output:
        output.check()
    result = fitting.result(model)
    placed = result.place_gates(
        checks, top, target=target, probability=probability, budget=budget, hold=held, method=method
    )
    show(placed, as_json)
    if placed.result is None:
        tell("No placement can be relied on to do what is asked" + (", so nothing is written." if save else "."))
    elif output:
        save_design(placed.result, output, WITHOUT_FIT)
    if not placed.figures["found"]:
        raise typer.Exit(1)


@command(Job.DECISIONS)
def compare(
    model: ModelPath,
    fitting: Fitting,
    others: Annotated[
        list[Path] | None, typer.Argument(metavar="[OTHER]...", help="Further designs; MODEL is the baseline.")
    ] = None,
    set_: Annotated[list[str] | None, _repeated("--set", "PARAMETER=VALUE", "Set a parameter; 0.5x halves it.")] = None,
    deterministic: Annotated[list[str] | None, _repeated("--deterministic", "STEP", "Replace a step by code.")] = None,
    reviewer: Annotated[list[str] | None, _repeated("--reviewer", "CHECK", "Add a second check like this.")] = None,
    cut: Annotated[list[str] | None, _repeated("--cut", "SHOCK[=NODE]", "Cut a shock's coupling.")] = None,
    attempts: Annotated[list[str] | None, _repeated("--attempts", "CHECK=N", "Change a loop's attempts.")] = None,
    top: Annotated[str | None, typer.Option(help="The top event to explain, and the only one to gate.")] = None,
    margin: Annotated[
        list[str] | None,
        _repeated("--margin", "[TOP=]RISE", "Exit with 1 unless each rise is shown to be within this (1% is a point)."),
    ] = None,
    summary: Annotated[Path | None, typer.Option(help="With --margin: write a summary in Markdown here.")] = None,
    cases: Annotated[Path | None, typer.Option(help="A ledger with the ids of the tasks, to name them by.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Compare designs or results with the first, or gate on that. Ledgers are fitted to it; each edit is a design."""
    if summary and not margin:
        raise ChainRiskError("--summary writes the summary of a gate, so it needs --margin.")
    inputs = [*fitting.inputs(model, fitting.ledger), *inputs_of(others), *inputs_of(cases)]
    output = summary and Output(summary, SUMMARY_FILE, inputs, overwrite)
    if output:
        output.check()
    # Without a ledger to fit, the options on reading are for the one with the ids.
    ids = fitting.open(cases) if cases else None
    result = fitting.result(model, [] if cases and not fitting.ledger else None)
    base = result.pipeline
    edited = dict(_with_parameter(base, entry) for entry in set_ or ())
    edited |= {f"deterministic {step}": base.make_deterministic(step) for step in deterministic or ()}
    edited |= {f"second {check}": base.add_reviewer(check) for check in reviewer or ()}
    edited |= dict(_with_coupling_cut(base, entry) for entry in cut or ())
    edited |= dict(_with_attempts(base, entry) for entry in attempts or ())
    designs: list[Designs] = [result, *(others or ())]
    if margin and others and model not in others:  # Two versions of one pipeline go by their files.
        designs = [{str(path.absolute()): result if path is model else path for path in (model, *others)}]
    compared = standalone.compare(*designs, edited, top=top, margin=one_or_pairs(margin, "--margin"), cases=ids)
    show(compared, as_json)
    if output:
        with announced(output.path):
            output.write(gate_summary(compared).encode())
    if margin and compared.figures["gate"] != "passed":
        tell(compared.headline)
        raise typer.Exit(1)


def _with_parameter(base: Pipeline, entry: str) -> tuple[str, Pipeline]:
    name, text = pair(entry, "--set")
    is_plain_number = "%" not in text and as_number(text) is not None
    return f"{name} = {text}", base.set_parameter(name, float(text) if is_plain_number else text)


def _with_coupling_cut(base: Pipeline, entry: str) -> tuple[str, Pipeline]:
    if "=" not in entry:
        return f"{entry.strip()} cut", base.cut_coupling(entry.strip())
    shock, node = pair(entry, "--cut")
    return f"{shock} cut at {node}", base.cut_coupling(shock, node)


def _with_attempts(base: Pipeline, entry: str) -> tuple[str, Pipeline]:
    check, count = pair(entry, "--attempts")
    return f"{count} attempts at {check}", base.set_attempts(check, _whole(count, "--attempts", limits.ATTEMPTS))


@command(Job.DECISIONS)
def stress(
    model: ModelPath,
    vary: Annotated[list[str], _repeated("--vary", "PARAMETER[=VALUES]", "Values are 0.1,0.2 or FROM:TO:COUNT.")],
    fitting: Fitting,
    top: Top = None,
    target: Target = None,
    as_json: AsJson = False,
) -> None:
    """Sweep one or two shares or chances with the design fixed, and find where the target is lost."""
    grids = {name: text and _values(text, "--vary") for name, text in pairs(vary, "--vary", bare=True).items()}
    show(fitting.result(model).stress(grids, top, target=target), as_json)


@command(Job.DECISIONS)
def curve(
    model: ModelPath,
    covariate: Annotated[str, typer.Argument(metavar="COVARIATE", help="Such as tokens, or AGENT.calls.")],
    fitting: Fitting,
    values: Annotated[str | None, typer.Option(help="500,8000 or FROM:TO:COUNT; else the range that is known.")] = None,
    top: Top = None,
    as_json: AsJson = False,
) -> None:
    """Give a top event at each value of a covariate, and say which lie beyond the ledgers."""
    if values and re.search(r",0\d", values):
        raise ChainRiskError(f"--values: commas part the values in {values!r}. Write no separator of thousands.")
    asked = None if values is None else _values(values, "--values")
    show(fitting.result(model).curve(covariate, asked, top), as_json)


@command(Job.DECISIONS)
def sensitivity(
    model: ModelPath,
    fitting: Fitting,
    top: Top = None,
    target: Target = None,
    factor: Annotated[float, typer.Option(help="How far the odds of an assumed fixed number may be off.")] = 2,
    range_: Annotated[list[str] | None, _repeated("--range", "PARAMETER=LOW,HIGH", "A fixed number's range.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show which parameters move a top event, and which of them decide the release."""
    ranges = {name: _values(text, "--range") for name, text in pairs(range_, "--range").items()}
    result = fitting.result(model)
    show(result.sensitivity(top, target=target, factor=factor, ranges=ranges), as_json)


@command(Job.DECISIONS)
def measure(
    model: ModelPath,
    fitting: Fitting,
    top: Top = None,
    target: Target = None,
    trials: Annotated[list[int] | None, _repeated("--trials", "N", "A size of campaign to try.")] = None,
    probability: Annotated[str, typer.Option(help="The wanted chance of settling the verdict.")] = "0.8",
    cost: Annotated[list[str] | None, _repeated("--cost", "PARAMETER=COST", "The cost of one trial.")] = None,
    as_json: AsJson = False,
) -> None:
    """Plan what to label or inject next, how many times, and the chance that this settles the verdict."""
    costs = pairs(cost, "--cost")
    result = fitting.result(model)
    plan = result.plan_measurement(top, target=target, trials=trials or (), probability=probability, costs=costs)
    show(plan, as_json)
