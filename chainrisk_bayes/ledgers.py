"""Reading ledgers and importing traces."""

import json
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TypeGuard

import pandas as pd

from chainrisk_bayes.errors import ChainRiskError, ChainRiskWarning, described
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.guard.inputs import Input, inputs_of
from chainrisk_bayes.guard.outputs import Content, Output, check_all
from chainrisk_bayes.ledger import reading
from chainrisk_bayes.ledger.lineage import LINEAGE, lineage_of, mark_frame
from chainrisk_bayes.ledger.sources import SUFFIXES
from chainrisk_bayes.ledger.storage import to_table
from chainrisk_bayes.ledger.traces import formats, importing
from chainrisk_bayes.ledger.traces.formats import Progress
from chainrisk_bayes.ledger.writing import IMPORTED, REDUCED, write_table
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.notices import Notice, texts
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.plain_json import JsonObject, json_object
from chainrisk_bayes.report.display import as_html, as_text
from chainrisk_bayes.report.sections import import_sections
from chainrisk_bayes.result import Names

DRAFT = Content("draft", (".yaml", ".yml"), "Only those can hold its comments.")
LOST_IN_REDUCING = ("runs_repeated", "count_empty", "times_unread")  # Warnings that no later fit could give.
LONG_IMPORT_BYTES = 50_000_000


class Ledger:
    """A ledger as `read_ledger` opened it, for `fit` to take. Its rows are read each time that it is used.

    >>> import chainrisk_bayes as cr
    >>> cr.read_ledger({"parameter": ["draft.error"], "events": [3], "trials": [100]}).kind
    'counts'
    """

    def __init__(self, opened: reading.OpenedLedger) -> None:
        if not isinstance(opened, reading.OpenedLedger):
            raise ChainRiskError("A Ledger comes from read_ledger(source).")
        self.opened = opened

    @property
    def kind(self) -> str:
        """Whether it is a ledger of ``counts`` or of ``runs``."""
        return self.opened.kind

    def __repr__(self) -> str:
        return repr(self.opened)

    def reduce(
        self, pipeline: Pipeline, *, by: Names = (), path: PathLike | None = None, overwrite: bool = False
    ) -> pd.DataFrame:
        """Return the smallest ledger that gives the same fit: each distinct row once, with its `count`.

        `by` names further columns to keep. With `path`, the table is also saved; several such files, or a folder of
        them, go into one fit. Earlier counts at `path` are replaced, and other work only with `overwrite`.

        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline({"nodes": {"draft": {"error": "unknown"}}})
        >>> cr.read_ledger({"outcome": ["correct", "Wrong", "correct"]}).reduce(pipeline)
           outcome  count
        0  correct      2
        1    wrong      1
        """
        if not isinstance(pipeline, Pipeline):
            raise ChainRiskError(
                f"reduce needs the ledger's Pipeline, as from load(path) or result.pipeline, not {described(pipeline)}."
            )
        output = None if path is None else Output(path, REDUCED, self.opened.inputs, overwrite)
        if output:
            output.check()
        by = names_in(by)
        evidence = self.opened.evidence(pipeline.model, by=by, case_text=True)
        for found in evidence.notices:
            if found.code in LOST_IN_REDUCING:
                warnings.warn(found.text, ChainRiskWarning, stacklevel=2)
        table = to_table(evidence, pipeline.model, by)
        lineage = lineage_of(part.table for part in self.opened.parts)
        if output:
            write_table(table, output, metadata={LINEAGE: json.dumps(lineage)})
        reduced = table.to_pandas()
        mark_frame(reduced, lineage)
        return reduced


def read_ledger(
    source: reading.LedgerSource,
    *,
    columns: Mapping[str, object] | PathLike | None = None,
    blank: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    name: str | None = None,
) -> Ledger:
    """Open a ledger of counts or of runs, with options. `fit` takes what it returns.

    `source` is a CSV, TSV, xlsx, Parquet or JSON Lines file; a folder, glob or list of them; or a pandas, polars,
    DuckDB or Spark frame. `columns` maps your headers to a ledger's, each to a name, ``"not NAME"``,
    ``{NAME: {cell: meaning}}`` or None to leave it out; it may be a YAML or JSON file. `blank` says what a node's
    wholly empty cells mean, ``"skipped"`` or ``"unobserved"``. `sheet` names a workbook's sheet, or the key under
    which one JSON document holds its rows. `name` is what a frame is called in messages and results.

    >>> import chainrisk_bayes as cr
    >>> pipeline = cr.Pipeline({"nodes": {"agent": {"error": "unknown"}}})
    >>> ledger = cr.read_ledger({"reward": [1, 1, 0, 1]}, columns={"reward": "correct"})
    >>> ledger.reduce(pipeline).values.tolist()
    [['correct', 3], ['wrong', 1]]
    """
    return Ledger(reading.read_ledger(source, columns=columns, blank=blank, sheet=sheet, encoding=encoding, name=name))


class Traces:
    """What `import_traces` made: a run `ledger`, a `draft` model with its `pipeline`, and an account of what was read.

    >>> import chainrisk_bayes as cr
    >>> spans = {"trace": ["a", "a", "b", "b"], "name": ["plan", "act", "plan", "act"], "error": [0, 1, 0, 0]}
    >>> cr.import_traces(spans).ledger["act.detected"].tolist()
    ['yes', 'no']
    """

    def __init__(self, imported: importing.Imported, inputs: Sequence[Input] = ()) -> None:
        if not isinstance(imported, importing.Imported):
            raise ChainRiskError("Traces come from import_traces(source).")
        self.imported = imported
        self._inputs = inputs

    @cached_property
    def ledger(self) -> pd.DataFrame:
        """The run ledger, with a row for each run, or for each call if the draft is an agent."""
        return importing.plain(self.imported.ledger).to_pandas()

    @property
    def draft(self) -> str:
        """The draft model, as commented YAML."""
        return self.imported.draft

    @cached_property
    def pipeline(self) -> Pipeline:
        """The draft model, ready to fit."""
        return Pipeline(importing.draft_document(self.draft))

    @cached_property
    def steps(self) -> pd.DataFrame:
        """For each step: in how many `runs` it ran, its `executions`, and their `errors`."""
        return self.imported.steps.to_pandas().set_index("node").astype("int64")

    @property
    def notices(self) -> tuple[Notice, ...]:
        """What to know before relying on the ledger and the draft, the gravest first."""
        return self.imported.notices

    def save(self, ledger: PathLike | None = None, *, draft: PathLike | None = None, overwrite: bool = False) -> None:
        """Write the ledger, the draft or both. An earlier import is replaced, and other work only with `overwrite`.

        >>> import tempfile
        >>> import chainrisk_bayes as cr
        >>> traces = cr.import_traces(cr.example_path("support-traces.jsonl"), correct="helpful >= 0.5")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     traces.save(f"{folder}/runs.csv", draft=f"{folder}/model.yaml")
        ...     cr.load(f"{folder}/model.yaml") == traces.pipeline
        True
        """
        if ledger is None and draft is None:
            raise ChainRiskError("save needs a path for the ledger, for the `draft`, or both.")
        if ledger is not None and not self.imported.ledger.height:
            raise ChainRiskError("A graph alone gives a draft, but no ledger.")
        table = None if ledger is None else Output(ledger, IMPORTED, self._inputs, overwrite)
        model = None if draft is None else Output(draft, DRAFT, self._inputs, overwrite)
        check_all([output for output in (table, model) if output])
        if table:
            write_table(self.imported.ledger, table)
        if model:
            model.write(self.draft.encode())

    def to_dict(self) -> JsonObject:
        """Return what was read, used and left out, as plain JSON.

        >>> import chainrisk_bayes as cr
        >>> cr.import_traces(cr.example_path("support-traces.jsonl")).to_dict()["read"]["traces"]
        80
        """
        found = self.imported
        shown = {"formats": found.formats, "read": found.read, "steps": self.steps}
        told = {"notes": texts(found.notices), "notices": [vars(each) for each in found.notices]}
        return json_object(shown | {"counted": found.tally} | told)

    def __repr__(self) -> str:
        return as_text(import_sections(self.imported, self.steps))

    def _repr_html_(self) -> str:
        return as_html(import_sections(self.imported, self.steps))


def import_traces(
    *sources: object,
    correct: str | Mapping[str, str] | None = None,
    labels: object = None,
    columns: Mapping[str, object] | PathLike | None = None,
    nodes: Names | None = None,
    graph: object = None,
    case: str | None = None,
    keep: Names = (),
    blank: str | None = None,
    encoding: str = "utf-8",
    progress: bool | None = None,
) -> Traces:
    """Turn traces into a run ledger and a draft model.

    `sources` are files, folders, globs or frames: OTLP JSON, Langfuse exports, Inspect logs, chat logs with tool calls,
    or tables of spans whose headers `columns` maps.

    `correct` is the rule on scores that correct runs pass, such as ``"accuracy >= 0.5"``, or a
    mapping from ``"outcome"`` and steps to such rules; `labels` is a table of further scores by run or span. `nodes`
    names the spans that are steps, and `graph` is a LangGraph graph, which alone gives only a draft. `case` names the
    attribute or label that ties trials of one task, and `keep` others to copy. ``blank="skipped"`` says that a
    labelled run with no spans made no step.

    >>> import chainrisk_bayes as cr
    >>> traces = cr.import_traces(cr.example_path("support-traces.jsonl"), correct="helpful >= 0.5")
    >>> traces.steps.index.tolist()[:2], len(traces.ledger)
    (['triage', 'retrieve'], 80)
    """
    files = [part for source in sources for part in (source if _is_list_of_paths(source) else [source])]
    with _progress_bar(progress) as tell:
        imported = importing.import_traces(
            files,
            correct=correct,
            labels=labels,
            columns=columns,
            nodes=None if nodes is None else names_in(nodes),
            graph=graph,
            case=case,
            keep=names_in(keep),
            blank=blank,
            encoding=encoding,
            progress=tell,
        )
    return Traces(imported, import_inputs(files, labels, columns, graph))


def import_inputs(traces: object, labels: object, columns: object, graph: object) -> list[Input]:
    """Return the files, folders and globs that an import reads."""
    return [*inputs_of(traces, formats.SUFFIXES), *inputs_of(labels, SUFFIXES), *inputs_of([columns, graph])]


def _is_list_of_paths(source: object) -> TypeGuard[Sequence[PathLike]]:
    return isinstance(source, list | tuple) and all(isinstance(part, str | os.PathLike) for part in source)


@contextmanager
def _progress_bar(wanted: bool | None) -> Iterator[Progress]:
    """Yield a function to tell of bytes read. Unless asked for or refused, the bar shows for large imports only."""
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(console=Console(file=sys.stderr), redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task("Reading traces")

    def tell(done: int, total: int) -> None:
        if wanted or (wanted is None and total > LONG_IMPORT_BYTES):
            bar.start()
            bar.update(task, completed=done, total=total)

    try:
        yield tell
    finally:
        if bar.live.is_started:
            bar.stop()
