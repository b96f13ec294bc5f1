"""Runs the examples of a page of the manual, as a notebook would, and finds what they show.

`python -m tests.manual [PAGE ...]` writes the outputs and the pictures into the pages anew. A page has these parts:

- A `python` block is a cell. The `text` block under it is what it prints, and then its last value.
- A `console` block has commands after `$ `, each above what it prints. `$ echo $?` shows the last exit status.
- A block under `<!-- file: NAME -->` is written to that file first.
- A picture under a cell is the figure that the cell ends with, or else page 1 of the `report.html` that it wrote.
- In an output, a line `...` stands for lines that are left out.
"""

import ast
import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from tests.shown_output import shortened_like

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WIDTH = 100
BLOCK = re.compile(
    r"(?:^<!-- file: (?P<file>\S+) -->\n+)?^```(?P<language>\w*)\n(?P<code>.*?)^```\n"
    r"(?P<output>\n```text\n(?P<shown>.*?)^```\n)?"
    r"(?:\n!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.DOTALL | re.MULTILINE,
)


@dataclass
class Example:
    """A cell or a command. `span` is where the page holds its output, which goes between `fences`."""

    code: str
    shown: str
    printed: str
    span: tuple[int, int]
    fences: tuple[str, str] = ("", "")
    picture: Path | None = None
    drawn: Figure | Path | None = None


def has_examples(page):
    return any(block["language"] in ("python", "console") for block in BLOCK.finditer(page.read_text(encoding="utf-8")))


def examples_of(page):
    """Run a page in an empty folder, apart from the example models, and yield each example when it has run."""
    names = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), _as_in_the_manual():
        shutil.copytree(ROOT / "models", "models")
        for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
            if block["file"]:
                Path(block["file"]).write_text(block["code"], encoding="utf-8")
            elif block["language"] == "python":
                yield _cell(page, block, names)
            elif block["language"] == "console":
                yield from _commands(block)


def exit_status(line):
    try:
        main(shlex.split(line, comments=True)[1:])
    except SystemExit as stopped:
        return stopped.code or 0
    return 0


@contextlib.contextmanager
def _as_in_the_manual():
    with (
        mock.patch.dict(os.environ, COLUMNS=str(WIDTH)),
        pd.option_context("display.width", WIDTH, "display.max_columns", None),
        warnings.catch_warnings(action="ignore", category=cr.ChainRiskWarning),  # A result shows its own alarms.
    ):
        yield


def _cell(page, block, names):
    statements = ast.parse(block["code"], page.name)
    last = statements.body.pop().value if isinstance(statements.body[-1], ast.Expr) else ast.Constant(None)
    expression = ast.fix_missing_locations(ast.Expression(last))
    value = None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            exec(compile(statements, page.name, "exec"), names)
            value = eval(compile(expression, page.name, "eval"), names)
        except cr.ChainRiskError as error:
            print(f"{type(error).__name__}: {error}")
        if value is not None and not isinstance(value, Figure):
            print(repr(value))
    after_code = block.end("code") + len("```\n")
    span = block.span("output") if block["output"] else (after_code, after_code)
    example = Example(block["code"], block["shown"] or "", printed.getvalue(), span, ("\n```text\n", "```\n"))
    if block["picture"]:
        example.picture = page.parent / block["picture"]
        example.drawn = value if isinstance(value, Figure) else Path("report.html").resolve(strict=True)
    return example


def _commands(block):
    status = None
    for command in re.finditer(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block["code"], re.MULTILINE):
        line, shown = command.groups()
        if line == "echo $?":
            printed = f"{status}\n"
        else:
            status, printed = _run(line)
        start, end = (block.start("code") + place for place in command.span(2))
        yield Example(line, shown, printed, (start, end))


def _run(line):
    assert line.startswith("chainrisk "), f"Only our own commands can be run: {line}"
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(io.StringIO()) as errors:
        status = exit_status(line)
    return status, (errors if status == 2 else printed).getvalue()


def _save_picture(drawn, path):
    if isinstance(drawn, Figure):
        drawn.savefig("picture.png", dpi=130)
    else:
        browser = ["chromium", "--headless", "--no-sandbox", "--print-to-pdf=picture.pdf", drawn.as_uri()]
        subprocess.run(browser, check=True, capture_output=True)
        subprocess.run(["pdftoppm", "-r", "100", "-png", "-singlefile", "picture.pdf", "picture"], check=True)
    Image.open("picture.png").convert("RGB").quantize().save(path, optimize=True)


def rewrite(page):
    before = page.read_text(encoding="utf-8")
    pieces, copied = [], 0
    for example in examples_of(page):
        start, end = example.span
        output = shortened_like(example.shown, example.printed)
        pieces += [before[copied:start], output.join(example.fences) if output else ""]
        copied = end
        if example.picture:
            _save_picture(example.drawn, example.picture)
    after = "".join([*pieces, before[copied:]])
    page.write_text(after, encoding="utf-8")
    print(f"{page.name}: {'the same outputs' if after == before else 'new outputs, so check the prose'}")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or filter(has_examples, PAGES):
        rewrite(page)
