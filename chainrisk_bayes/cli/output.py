"""What commands print: figures on standard output, and all else on standard error."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from chainrisk_bayes.analyses import Analysis
from chainrisk_bayes.fault_tree import TreeResult
from chainrisk_bayes.files import PathLike, expanded
from chainrisk_bayes.guard.inputs import Input
from chainrisk_bayes.guard.outputs import Output
from chainrisk_bayes.ledgers import Traces
from chainrisk_bayes.model.saving import MODEL_FILE
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.progress import print_aside
from chainrisk_bayes.report.commands import as_commands
from chainrisk_bayes.report.display import as_text
from chainrisk_bayes.report.sections import answer_sections, import_sections
from chainrisk_bayes.result import Result
from chainrisk_bayes.showing import study_sections
from chainrisk_bayes.storage.results import RESULT_FILE


def show(shown: Result[Pipeline] | TreeResult | Analysis | Traces, as_json: bool) -> None:
    if as_json:
        say(json.dumps(shown.to_dict(), indent=2, allow_nan=False))
        return
    if isinstance(shown, Analysis):
        sections = answer_sections(shown)
    elif isinstance(shown, Traces):
        sections = import_sections(shown.imported, shown.steps)
    else:
        sections = study_sections(shown.study)
    say(as_text(sections, colour=sys.stdout.isatty(), reword=as_commands))


def design_output(path: Path, inputs: Sequence[Input], overwrite: bool) -> Output:
    """Return where a design goes: with its fit into a .nc file, and else as a model."""
    as_result = Output(path, RESULT_FILE, inputs, overwrite)
    return as_result if as_result.ending in RESULT_FILE.endings else Output(path, MODEL_FILE, inputs, overwrite)


def save_design(result: Result[Pipeline], output: Output, without_fit: str) -> None:
    """`without_fit` says what to do about a model file's lack of the fit."""
    is_model = output.content is MODEL_FILE
    with announced(output.path):
        (result.pipeline if is_model else result).save(output.path, overwrite=output.overwrite)
    if is_model and result.study.ledger_names:
        tell(without_fit)


@contextmanager
def announced(*paths: PathLike | None) -> Iterator[None]:
    """Tell of each path, once it is written, whether it is new or took the place of a file."""
    lines = [f"{'Replaced' if is_taken(path) else 'Wrote'} {path}" for path in paths if path]
    yield
    for line in lines:
        tell(line)


def is_taken(path: PathLike) -> bool:
    return os.path.isfile(expanded(path))  # noqa: PTH113  `Path.is_file` raises for a name that is too long.


def tell_written(what: str, path: PathLike, *, replaced: bool) -> None:
    tell(f"Replaced {path} with {what}" if replaced else f"Wrote {what} to {path}")


def streams_are_one() -> bool:
    """Whether standard output and standard error go to the same terminal, pipe or file."""
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except (OSError, ValueError):  # A stream that is no file, as in a notebook.
        return False


def say(text: str, end: str = "\n") -> None:
    print_aside(text, sys.stdout, end)


def tell(text: str) -> None:
    print_aside(as_commands(text), sys.stderr)
