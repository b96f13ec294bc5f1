"""What the commands share: their options, loading a result, and printing one."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from chainrisk_bayes.analyses import Analysis
from chainrisk_bayes.arguments import DRAWS
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.fault_tree import TreeResult
from chainrisk_bayes.ledger.reading import read_ledger
from chainrisk_bayes.ledgers import Traces
from chainrisk_bayes.loading import load
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.report.display import as_text
from chainrisk_bayes.report.sections import answer_sections, import_sections, study_sections
from chainrisk_bayes.result import Result
from chainrisk_bayes.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model (.yaml, .json, .xml) or a saved result (.nc).")
]
Ledgers = Annotated[
    list[Path] | None, typer.Option("--ledger", help="A ledger of counts or runs. Give it again for more.")
]
Columns = Annotated[Path | None, typer.Option(help="A YAML or JSON file that maps the ledgers' own headers.")]
Blank = Annotated[str | None, typer.Option(help="What a node's wholly empty cells mean: skipped or unobserved.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook that holds the ledger.")]
Encoding = Annotated[str, typer.Option(help="The encoding of a text ledger, such as cp1252.")]
Draws = Annotated[int, typer.Option(help="Draws of the parameters, over all chains.")]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same result.")]
Top = Annotated[str | None, typer.Option(help="The top event, if the model has several.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the release.")] = False,
) -> None:
    """Bayesian reliability of multi-step and multi-agent pipelines."""


def read_ledgers(
    paths: list[Path] | None, columns: Path | None = None, blank: str | None = None, **file: Any
) -> list[Any]:
    if not paths and (columns or blank):
        raise ChainRiskError("--columns and --blank say how to read a ledger, but no --ledger is given.")
    return [read_ledger(path, columns=columns, blank=blank, **file) for path in paths or ()]


def load_pipeline(path: Path) -> Pipeline:
    """Return the pipeline in a model file or a saved result."""
    found = load(path)
    pipeline = found.pipeline if isinstance(found, Result) else found
    if not isinstance(pipeline, Pipeline):
        raise ChainRiskError(f"{path}: this command needs a pipeline, not a fault tree.")
    return pipeline


def load_any_result(
    path: Path,
    ledgers: list[Path] | None = None,
    columns: Path | None = None,
    blank: str | None = None,
    draws: int = DRAWS,
    seed: int | None = None,
    **file: Any,
) -> Any:
    """Return a saved result as it is, or else fit or analyse the pipeline or fault tree."""
    found, read = load(path), read_ledgers(ledgers, columns, blank, **file)
    if not isinstance(found, Result | TreeResult):
        return found.fit(*read, draws=draws, seed=seed) if read else found.analyze(draws=draws, seed=seed)
    if read:
        raise ChainRiskError(f"{path} is a saved result, which is not fitted again. Give its model file with --ledger.")
    if draws != DRAWS:
        print(f"chainrisk: {path} is a saved result, so it keeps its own draws.", file=sys.stderr)
    return found


def load_result(path: Path, *options: Any, **named: Any) -> Result:
    """Return what `load_any_result` does, for a command that needs a pipeline."""
    result = load_any_result(path, *options, **named)
    if not isinstance(result, Result):
        raise ChainRiskError(f"{path}: this command needs a pipeline, not a fault tree.")
    return result


def show(shown: Result | TreeResult | Analysis | Traces, as_json: bool) -> None:
    if as_json:
        print(json.dumps(shown.to_dict(), indent=2, allow_nan=False))
        return
    if isinstance(shown, Analysis):
        sections = answer_sections(shown)
    elif isinstance(shown, Traces):
        sections = import_sections(shown.imported, shown.steps)
    else:
        sections = study_sections(shown.study)
    print(as_text(sections, colour=sys.stdout.isatty()))
