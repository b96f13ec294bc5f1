"""The options that commands share, each defined once, and the ledgers and results that they lead to."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

import typer

from chainrisk_bayes.arguments import DRAWS, uses_pymc
from chainrisk_bayes.cli.entries import one_or_pairs
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.fault_tree import FaultTree, TreeResult
from chainrisk_bayes.files import expanded
from chainrisk_bayes.guard.inputs import Input, inputs_of
from chainrisk_bayes.ledger.reading import read_ledger
from chainrisk_bayes.ledger.sources import SUFFIXES
from chainrisk_bayes.ledgers import Ledger
from chainrisk_bayes.loading import load
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.progress import print_aside
from chainrisk_bayes.result import Result

ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model (.yaml, .json, .xml) or a saved result (.nc).")
]
Ledgers = Annotated[
    list[Path] | None,
    typer.Option("--ledger", metavar="FILE", help="A ledger of counts or runs. Repeat it for more."),
]
Encoding = Annotated[str, typer.Option(help="The encoding of text files, such as cp1252.")]
Draws = Annotated[int, typer.Option(help="Draws of the parameters, over all chains.")]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same result.")]
Top = Annotated[str | None, typer.Option(help="The top event, if the model has several.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a file that may hold your own work.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]
RequireTargets = Annotated[bool, typer.Option("--require-targets", help="Exit with 1 unless all are met.")]


@dataclass(frozen=True)
class TreeLoading:
    """What an Open-PSA file cannot say for itself, on the commands that give a tree's verdict."""

    mission_time: Annotated[float | None, typer.Option(help="Of an Open-PSA tree, in hours: a year by default.")] = None
    target: Annotated[
        list[str] | None,
        typer.Option(help="Of an Open-PSA tree: a chance or a tier for every top gate, or GATE=VALUE for each."),
    ] = None

    def load(self, path: Path) -> Pipeline | FaultTree | Result[Pipeline] | TreeResult:
        return load(path, mission_time=self.mission_time, target=one_or_pairs(self.target, "--target"))


@dataclass(frozen=True)
class Reading:
    """How to read ledgers. Every command that takes one takes all of these: once for all, or once for each."""

    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A YAML or JSON file that maps your own headers: one, or one per --ledger."),
    ] = None
    blank: Annotated[list[str] | None, typer.Option(help="What a node's empty cells mean: skipped or unobserved.")] = (
        None
    )
    sheet: Annotated[
        list[str] | None, typer.Option(help="The sheet of a workbook, or the key of a JSON document's rows.")
    ] = None
    encoding: Annotated[list[str] | None, typer.Option(help="The encoding of text files, such as cp1252.")] = None

    def open(self, source: Path | list[Path]) -> Ledger:
        """Return one ledger of all the files."""
        paths = source if isinstance(source, list) else [source]
        if any(len(values) > 1 for values in self._given().values()):
            return Ledger(read_ledger([ledger.opened for ledger in self.open_each(paths)]))
        return self._open(paths, 0)

    def inputs(self, model: Path, ledgers: Sequence[Path] | None) -> list[Input]:
        """Return what a command reads, for the guard on what it writes."""
        mappings = [path for path in self.columns or () if path]
        return [model_input(model), *inputs_of(ledgers, SUFFIXES), *inputs_of(mappings)]

    def open_each(self, paths: Sequence[Path] | None) -> list[Ledger]:
        given = self._given()
        if not paths:
            if given:
                raise ChainRiskError(f"{listed(given)}: that says how to read a ledger, but no --ledger is given.")
            return []
        for flag, values in given.items():
            if len(values) not in (1, len(paths)):
                raise ChainRiskError(f"{flag} is given {len(values)} times. Give it once, or once for each ledger.")
        is_shared = len(self.columns or ()) == 1
        ledgers = [self._open([path], number, shares_columns=is_shared) for number, path in enumerate(paths)]
        if is_shared and not any(
            column.mapped for each in ledgers for part in each.opened.parts for column in part.columns
        ):
            self._open(paths[:1], 0)  # Refuses a mapping that fits no ledger.
        return ledgers

    def _given(self) -> dict[str, list[str]]:
        return {f"--{field.name}": values for field in fields(Reading) if (values := getattr(self, field.name))}

    def _open(self, paths: Sequence[Path], number: int, *, shares_columns: bool = False) -> Ledger:
        def own(values: list[str] | None) -> str | None:
            return (values[number % len(values)] or None) if values else None

        opened = read_ledger(
            paths,
            columns=own(self.columns),
            blank=own(self.blank),
            sheet=own(self.sheet),
            encoding=own(self.encoding) or "utf-8",
            shares_columns=shares_columns,
        )
        return Ledger(opened)


@dataclass(frozen=True)
class Fitting(Reading):
    """How a command gets its result: from a saved one, from a fit, or from the priors."""

    ledger: Ledgers = None
    draws: Draws = DRAWS
    seed: Seed = None
    sampler: Annotated[str, typer.Option(help="auto, or pymc for a slower, independent check.")] = "auto"

    def any_result(self, path: Path, ledgers: Sequence[Ledger] | None = None) -> Result[Pipeline] | TreeResult:
        """Return the result. `ledgers` are those of `--ledger`, if they are open already."""
        return self.result_of(path, load(path), ledgers)

    def result_of(
        self,
        path: Path,
        loaded: Pipeline | FaultTree | Result[Pipeline] | TreeResult,
        ledgers: Sequence[Ledger] | None = None,
    ) -> Result[Pipeline] | TreeResult:
        if ledgers is None:
            ledgers = self.open_each(self.ledger)
        if uses_pymc(self.sampler) and not ledgers:
            raise ChainRiskError("--sampler says how to fit, but no --ledger is given.")
        if isinstance(loaded, Pipeline | FaultTree):
            if ledgers:
                return loaded.fit(*ledgers, draws=self.draws, seed=self.seed, sampler=self.sampler)
            return loaded.analyze(draws=self.draws, seed=self.seed)
        if ledgers:
            raise ChainRiskError(
                f"{path} is a saved result, which is not fitted again. Give its model file with --ledger, or "
                "update it first with `chainrisk analyze RESULT --ledger NEW --save UPDATED.nc`."
            )
        if self.draws != DRAWS:
            print_aside(f"chainrisk: {path} is a saved result, so it keeps its own draws.", sys.stderr)
        return loaded

    def result(self, path: Path, ledgers: Sequence[Ledger] | None = None) -> Result[Pipeline]:
        """Return the result, for a command that needs a pipeline's."""
        result = self.any_result(path, ledgers)
        if not isinstance(result, Result):
            raise _no_pipeline(path)
        return result


@dataclass(frozen=True)
class Updating:
    """How new ledgers update a saved result."""

    changed: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="To update a saved result: what has changed. Repeat it for more."),
    ] = None
    keep: Annotated[str | None, typer.Option(help="To update a saved result: the weight of its evidence (1).")] = None
    pipeline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="To update a saved result: the model as it now is.")
    ] = None

    def result(self, path: Path, fitting: Fitting, loading: TreeLoading) -> Result[Pipeline] | TreeResult:
        """Return a saved result as `--ledger` updates it, or else what any other command would get."""
        loaded = loading.load(path)
        if isinstance(loaded, Result | TreeResult) and fitting.ledger:
            return loaded.update(
                *fitting.open_each(fitting.ledger),
                changed=self.changed or (),
                keep=1.0 if self.keep is None else self.keep,
                pipeline=load_pipeline(self.pipeline) if self.pipeline else None,
                draws=fitting.draws,
                seed=fitting.seed,
            )
        if given := [f"--{field.name}" for field in fields(self) if getattr(self, field.name) not in (None, [])]:
            raise ChainRiskError(f"{listed(given)}: that is for an update, which takes a saved result and a --ledger.")
        return fitting.result_of(path, loaded)


def model_input(path: Path) -> Input:
    return Input(expanded(path), revisable=True)


def load_pipeline(path: Path) -> Pipeline:
    """Return the pipeline in a model file or a saved result."""
    loaded = load(path)
    pipeline = loaded.pipeline if isinstance(loaded, Result) else loaded
    if not isinstance(pipeline, Pipeline):
        raise _no_pipeline(path)
    return pipeline


def nothing_to_require(path: Path, cause: str) -> ChainRiskError:
    remedy = " Give it with --target." if path.suffix.casefold() == ".xml" else ""
    return ChainRiskError(f"{path}: --require-targets has nothing to check, since {cause}.{remedy}")


def _no_pipeline(path: Path) -> ChainRiskError:
    return ChainRiskError(f"{path}: this command needs a pipeline, not a fault tree.")
