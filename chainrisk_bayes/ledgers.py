"""Reading ledgers and importing traces."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeGuard

import pandas as pd

from chainrisk_bayes.arguments import check_flag
from chainrisk_bayes.errors import ChainRiskError, described, warn
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.guard.inputs import Input, inputs_of
from chainrisk_bayes.guard.outputs import Content, Output, check_all
from chainrisk_bayes.ledger import reading
from chainrisk_bayes.ledger.lineage import LINEAGE, lineage_of, mark_frame
from chainrisk_bayes.ledger.sources import SUFFIXES
from chainrisk_bayes.ledger.storage import to_table
from chainrisk_bayes.ledger.traces import formats, importing
from chainrisk_bayes.ledger.writing import IMPORTED, REDUCED, write_table
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.notices import Notice, texts
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.plain_json import JsonObject, json_object
from chainrisk_bayes.progress import all_show_progress, shows_progress
from chainrisk_bayes.report.display import as_html, as_text
from chainrisk_bayes.report.sections import import_sections
from chainrisk_bayes.result import Names

DRAFT = Content("draft", (".yaml", ".yml"), "Only those can hold its comments.")
LOST_IN_REDUCING = ("runs_repeated", "count_empty", "times_unread")  # Warnings that no later fit could give.


@all_show_progress
class Ledger:
    """A table of evidence, as `read_ledger` opened it. Any call that takes a ledger takes this.

    Its rows are read each time that it is used.

    Examples
    --------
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
        """``"counts"`` for a counts ledger, or ``"runs"`` for a run ledger."""
        return self.opened.kind

    def __repr__(self) -> str:
        return repr(self.opened)

    def reduce(
        self, pipeline: Pipeline, *, by: Names = (), path: PathLike | None = None, overwrite: bool = False
    ) -> pd.DataFrame:
        """Return the smallest ledger that gives the same fit: each distinct row once, with its `count`.

        Parameters
        ----------
        pipeline
            The pipeline that the ledger is about, which decides the columns that matter.
        by
            Further columns to keep. ``"time"`` keeps whole times, as `drift` needs them.
        path
            Where to save the table too: a ``.parquet``, ``.csv``, ``.tsv``, ``.xlsx`` or ``.jsonl`` file. Several such
            files, or a folder of them, can go into one fit.
        overwrite
            Whether to replace a file that may hold your own work. An earlier reduced ledger is replaced without it.

        Returns
        -------
        DataFrame
            A ledger of the same kind. A counts ledger keeps its `parameter`, `events` and `trials`.

        Raises
        ------
        ChainRiskError
            If the ledger does not suit the pipeline, a column in `by` is missing, or the file cannot be written or is
            protected.

        Warns
        -----
        ChainRiskWarning
            For repeated runs, empty counts and unreadable times, which a later fit could no longer see.

        Notes
        -----
        The table keeps all that a verdict needs: versions, times in at most 32 blocks, each run's file under
        `ledger_file`, and which runs and steps were late. Under another deadline or budget, reduce the source again.
        `blank` is not saved, so give it again when you read the table.

        Only Parquet files and data frames record their sources, by which a fit can tell that two reduced ledgers hold
        the same runs.

        Examples
        --------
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
                warn(found.text)
        table = to_table(evidence, pipeline.model, by)
        lineage = lineage_of(part.table for part in self.opened.parts)
        if output:
            write_table(table, output, metadata={LINEAGE: json.dumps(lineage)})
        reduced = table.to_pandas()
        mark_frame(reduced, lineage)
        return reduced


@shows_progress
def read_ledger(
    source: reading.LedgerSource,
    *,
    columns: Mapping[str, object] | PathLike | None = None,
    blank: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    name: str | None = None,
) -> Ledger:
    """Open a counts ledger or a run ledger with options, such as the meaning of your own headers.

    A ledger that needs no options can go straight to `fit`, as a path or a data frame.

    Parameters
    ----------
    source
        A CSV, TSV, xlsx, ods, Parquet, JSON or JSON Lines file; a folder, glob or list of files; a pandas, polars,
        Arrow, DuckDB or Spark frame; or a dict of columns. Text files may be gzipped.
    columns
        A mapping from your headers to their meanings, or a YAML or JSON file that holds one. A meaning is:

        - a ledger's column, as in ``{"task_id": "case"}``;
        - a yes-or-no column reversed, as in ``{"passed": "not answer.wrong"}``;
        - ``"correct"`` or ``"wrong"``, for a yes-or-no outcome of a model that cannot stop;
        - a column with the meaning of each value, as in ``{"status": {"outcome": {"ok": "correct"}}}``, where None
          stands for not observed;
        - a list of several meanings, or None to leave the column out.
    blank
        What it means if all of a node's cells in a row are empty: ``"skipped"`` or ``"unobserved"``. By default they
        are not observed, and a fit refuses the ledger where they could hide skipped nodes.
    sheet
        The sheet of a workbook. The default is the one visible sheet with a ledger's header. For JSON, it is the key
        that holds the rows, such as ``"results.rows"``.
    encoding
        The encoding of text files that have no byte-order mark, such as ``"cp1252"``.
    name
        What to call the ledger in messages and results. The default is its file's name, or "data frame 1" and so on.

    Returns
    -------
    Ledger
        The opened ledger. Its cells are checked against a model when it is used.

    Raises
    ------
    ChainRiskError
        If the source is missing or is not a readable table, `columns` does not match its headers, or an option is
        invalid.

    Notes
    -----
    A folder is read one file at a time, without hidden files and Spark's empty parts. Subfolders such as
    ``task=routine`` give a column. Open Delta, Iceberg and Hudi tables with their own library, and give the frame.
    DuckDB and Spark group the rows themselves, and only the counts come back.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> pipeline = cr.Pipeline({"nodes": {"agent": {"error": "unknown"}}})
    >>> ledger = cr.read_ledger({"reward": [1, 1, 0, 1]}, columns={"reward": "correct"})
    >>> ledger.reduce(pipeline).values.tolist()
    [['correct', 3], ['wrong', 1]]
    """
    return Ledger(reading.read_ledger(source, columns=columns, blank=blank, sheet=sheet, encoding=encoding, name=name))


@all_show_progress
class Traces:
    """What `import_traces` returns: a run ledger, and a draft model to fit to it.

    Print it to see what was read, used and left out. ``traces.pipeline.fit(traces.ledger)`` fits the draft.

    Examples
    --------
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
        """The draft model, as commented YAML. Each guess is marked ``assumed``."""
        return self.imported.draft

    @cached_property
    def pipeline(self) -> Pipeline:
        """The draft model, ready to fit."""
        return Pipeline(importing.draft_document(self.draft))

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row for each step, with the number of `runs` in which it ran, its `executions`, and their `errors`."""
        return self.imported.steps.to_pandas().set_index("node").astype("int64")

    @property
    def notices(self) -> list[Notice]:
        """The warnings and notes on the ledger and the draft, the most severe first."""
        return list(self.imported.notices)

    def save(self, ledger: PathLike | None = None, *, draft: PathLike | None = None, overwrite: bool = False) -> None:
        """Write the ledger, the draft model, or both.

        Parameters
        ----------
        ledger
            The file for the ledger: ``.csv``, ``.tsv``, ``.xlsx``, ``.parquet`` or ``.jsonl``.
        draft
            The file for the draft: ``.yaml`` or ``.yml``.
        overwrite
            Whether to replace a file that may hold your own work. An earlier import is replaced without it, unless you
            have edited it.

        Raises
        ------
        ChainRiskError
            If no path is given, or a file cannot be written or is protected. Also if a ledger is asked of an import
            that had only a graph.

        Examples
        --------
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
        """Return what was read, used and left out, as plain data for JSON.

        Returns
        -------
        dict
            `formats` names the formats found. `read` has the numbers of `spans`, `traces`, `scores`, `runs`, `steps`
            and `outcomes`. `counted` has the numbers of special cases, such as spans that came twice. `steps` and
            `notices` are as on this object, and `notes` has the notices' texts.

        Examples
        --------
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


@shows_progress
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

    Parameters
    ----------
    *sources
        Files, folders, globs or frames, in any mix: OpenTelemetry JSON, exports of Langfuse, Phoenix or LangSmith,
        Inspect logs, chat logs with tool calls, or any table of spans.
    correct
        The rule that correct runs pass, such as ``"accuracy >= 0.5"`` or ``"verdict = pass|good"``. Join several with
        ``and``. A rule names a score, a span's attribute or a column of `labels`. A mapping such as ``{"outcome": RULE,
        "retrieve": RULE}`` also fills `retrieve.wrong`. Without a rule or a label `outcome`, no run is known to be
        correct or wrong.
    labels
        A table of further scores, keyed by `run`, `trace_id` or `span_id`, with a column or a row for each score. A
        column `outcome` needs no rule.
    columns
        For a table of spans, a mapping from your headers to `trace` and `name`, or a file of one. If you have them,
        also map `span`, `parent`, `start`, `end`, `duration` (in seconds), `order`, `error`, `status`, `kind`, `node`,
        `model`, `version` (the step's) and `release` (the pipeline's).
    nodes
        The names of the spans that are steps. The default is the nodes of `graph`, or else the spans that carry a
        graph's node, or else the outermost spans below those that wrap a whole run.
    graph
        A LangGraph graph, its ``get_graph().to_json()``, or a file of that. With traces, it adds the branches that no
        run took. Alone, it gives a draft with no ledger, in which loops have 3 attempts.
    case
        The attribute or label that ties together the trials of one task.
    keep
        Further attributes or labels to copy into the ledger, such as a task class.
    blank
        ``"skipped"`` if a labelled run with no spans made no step. By default its steps are ``"unobserved"``.
    encoding
        The encoding of text files that have no byte-order mark.
    progress
        Whether to show a progress bar. By default it shows in terminals and notebooks.

    Returns
    -------
    Traces
        The `ledger`, the `draft` with its `pipeline`, and `notices` to read before a fit.

    Raises
    ------
    ChainRiskError
        If a source cannot be read, holds no spans or is past a limit of size. Also if a rule is malformed, or
        `correct`, `case` or `keep` names something that the traces and labels lack.

    Notes
    -----
    A fit assumes that scored runs are like the others. If only complaints get scored, its estimate is far too high.

    A score on the trace or its root comes before one on its last scored span. An overwritten score has its last value,
    and a run whose scores disagree has no outcome. A run that fails one score of a rule is wrong, even if it lacks
    another. A run that passes all that it has, but lacks one, has no outcome. Failing runs then lose theirs at the same
    rate, so that the rest are a fair sample.

    A rule with ``=`` or ``!=`` is refused if no score has its value, except for yes or no, pass or fail, and Inspect's
    grades. If all runs did fail, name the value that they have, as in ``"quality != bad"``.

    Prompts and replies are never kept. The values of `case` and `keep` are copied whole.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> traces = cr.import_traces(cr.example_path("support-traces.jsonl"), correct="helpful >= 0.5")
    >>> traces.steps.index.tolist()[:2], len(traces.ledger)
    (['triage', 'retrieve'], 80)
    """
    files = [part for source in sources for part in (source if _is_list_of_paths(source) else [source])]
    check_flag("progress", progress)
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
    )
    return Traces(imported, import_inputs(files, labels, columns, graph))


def import_inputs(traces: object, labels: object, columns: object, graph: object) -> list[Input]:
    """Return the files, folders and globs that an import reads."""
    return [*inputs_of(traces, formats.SUFFIXES), *inputs_of(labels, SUFFIXES), *inputs_of([columns, graph])]


def _is_list_of_paths(source: object) -> TypeGuard[Sequence[PathLike]]:
    return isinstance(source, list | tuple) and all(isinstance(part, str | os.PathLike) for part in source)
