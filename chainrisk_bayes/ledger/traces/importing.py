"""From traces, labels and a graph to a run ledger and a draft model."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from ruamel.yaml import YAML

from chainrisk_bayes.errors import LedgerError, listed, suggest
from chainrisk_bayes.ledger.mapping import read_mapping
from chainrisk_bayes.ledger.sources import open_tables
from chainrisk_bayes.ledger.spelling import Vocabulary, fold
from chainrisk_bayes.ledger.tables import reading
from chainrisk_bayes.ledger.traces import tables
from chainrisk_bayes.ledger.traces.cells import course_cells
from chainrisk_bayes.ledger.traces.draft import Draft
from chainrisk_bayes.ledger.traces.executions import Executions, find_executions, node_name
from chainrisk_bayes.ledger.traces.findings import courses_of, find_shape
from chainrisk_bayes.ledger.traces.formats import Progress, read_sources
from chainrisk_bayes.ledger.traces.graphs import read_graph, walk
from chainrisk_bayes.ledger.traces.scores import Test, Values, read_rule
from chainrisk_bayes.ledger.traces.shapes import MOST_CALLS
from chainrisk_bayes.ledger.traces.spans import CASE, Spans
from chainrisk_bayes.model.checker import shown
from chainrisk_bayes.model.description import OUTCOMES, STOPS

ATTEMPTS_IN_A_GRAPH = 3


@dataclass(frozen=True, eq=False)
class Imported:
    """`read` counts the files, spans, traces and scores. `tally` counts all that was left out, mended or assumed."""

    ledger: pl.DataFrame
    draft: str
    steps: pl.DataFrame
    formats: Mapping[str, int]
    read: Mapping[str, int]
    tally: Mapping[str, int]
    notes: tuple[str, ...]


def import_traces(
    sources: Sequence[Any],
    *,
    correct: str | Mapping[str, str] | None = None,
    labels: Any = None,
    columns: Any = None,
    nodes: Sequence[str] | None = None,
    graph: Any = None,
    case: str | None = None,
    keep: Sequence[str] = (),
    blank: str | None = None,
    encoding: str = "utf-8",
    progress: Progress | None = None,
) -> Imported:
    if blank not in (None, "skipped", "unobserved"):
        raise LedgerError(f"blank={blank!r} is not known. A run with no spans has 'skipped' or 'unobserved' steps.")
    for option, names in (
        ("nodes", () if nodes is None else nodes),
        ("keep", keep),
        ("case", [case] if case is not None else ()),
    ):
        if not isinstance(names, Collection) or not all(_is_text(name) for name in names):
            raise LedgerError(f"`{option}` takes names, as text, not {shown(case if option == 'case' else names)}.")
    if not sources:
        return _from_graph(graph)
    walks = None if graph is None else walk(read_graph(graph), 2)
    texts = correct if isinstance(correct, Mapping) else {} if correct is None else {"outcome": correct}
    rules = {target: read_rule(rule) for target, rule in texts.items()}
    meanings = read_mapping(columns)
    tables.check_fields(meanings)
    spans = Spans({*keep, *([case] if case else []), *(test.score for tests in rules.values() for test in tests)})
    formats = read_sources(sources, meanings, spans, progress, encoding)
    table, attached = spans.tables()
    if not table.height:
        raise LedgerError("The traces hold no spans.")
    labelled = _labels(labels, meanings, spans, table, encoding)
    read = {"spans": table.height, "traces": table["trace"].n_unique()}
    tally = spans.tally
    executions = find_executions(table, walks.nodes if nodes is None and walks else nodes, tally)
    values = Values(pl.concat([attached, labelled]), executions.spans, tally)
    runs = _with_unseen(executions, labelled, blank, tally)
    runs = _with_outcomes(runs, values, rules.pop("outcome", None), tally)
    for name, title in {
        **{name: name for name in keep},
        **({case or CASE: CASE} if case or CASE in values.names else {}),
    }.items():
        runs = runs.join(values.column(name).rename({"value": f"own {title}"}), "trace", "left", maintain_order="left")
    courses, numbers = courses_of(executions, runs)
    steps = _step_counts(executions)
    tools = executions.steps.filter("tool")["node"].unique()
    findings = replace(
        find_shape(courses, executions.parallel, tools.to_list(), walks),
        models=executions.models,
        latencies=_latencies(executions),
        scored={_scored_node(name, steps["node"].to_list()) for name in rules},
        stops=[stop for stop in STOPS if (runs.filter(~pl.col("failed").fill_null(False))["outcome"] == stop).any()],
        has_cases="own case" in runs.columns and runs["own case"].drop_nulls().is_duplicated().any(),
    )
    draft = Draft(findings, "traced pipeline", f"the traces of {runs.height:,} run(s)")
    never_seen = sorted({node_name(node) for node in nodes or ()} - findings.shape.nodes)
    cells = course_cells(findings, draft, never_seen)
    ledger = _ledger(runs, cells.select(pl.all().gather(numbers)), executions, values, rules)
    sizes = Counter(numbers)
    tally["unfinished runs, whose later steps are not observed"] += int((~runs["finished"] & ~runs["failed"]).sum())
    tally["runs whose steps fit no place in the draft, so are not observed"] += sum(
        sizes[n] for n, found in enumerate(findings.replays) if found is None
    )
    tally[f"calls before a step's last {MOST_CALLS} in a run, which are left out"] += sum(
        sizes[n] * found.dropped for n, found in enumerate(findings.replays) if found
    )
    used = {fold(name) for name in (*spans.wanted, "outcome", CASE)}
    read |= {"scores": values.rows.filter(~pl.col("name").is_in([CASE, case or CASE, *keep])).n_unique()}
    read |= {"runs": runs.height, "steps": executions.steps.height, "outcomes": runs["outcome"].count()}
    notes = [*draft.notes, *_notes(executions, [n for n in values.names if fold(n) not in used], never_seen, runs)]
    return Imported(ledger, draft.text, steps, dict(formats), read, dict(+tally), tuple(notes))


def _is_text(name: Any) -> bool:
    return isinstance(name, str) and not any("\ud800" <= letter <= "\udfff" for letter in name)


def draft_document(draft: str) -> dict[str, Any]:
    return YAML(typ="safe", pure=True).load(draft)


def plain(ledger: pl.DataFrame) -> pl.DataFrame:
    """Return the ledger with its compact columns as text, which a user can set to any value."""
    return ledger.with_columns(cells.cast(pl.String) for cells in ledger if cells.dtype == pl.Enum)


def _from_graph(graph: Any) -> Imported:
    if graph is None:
        raise LedgerError("Give traces to import, a `graph` to draft a model from, or both.")
    findings = find_shape([], (), (), walk(read_graph(graph), ATTEMPTS_IN_A_GRAPH))
    draft = Draft(findings, "agent graph", "an agent graph")
    note = (
        f"A graph has no rates or bounds. Each branch takes one route, and loops have {ATTEMPTS_IN_A_GRAPH} attempts."
    )
    steps = pl.DataFrame({"node": sorted(findings.shape.nodes)}).with_columns(runs=0, executions=0, errors=0)
    return Imported(pl.DataFrame(), draft.text, steps, {}, {}, {}, (*draft.notes, note))


def _labels(labels: Any, meanings: Any, spans: Spans, table: pl.DataFrame, encoding: str) -> pl.DataFrame:
    expected = tables.KNOWN_HEADERS | set(map(fold, (*meanings, *spans.wanted)))
    for part in [] if labels is None else open_tables(labels, expected=expected, encoding=encoding):
        with reading(part.name):
            tables.read_labels(part, meanings, spans)
    labelled = spans.tables()[1]
    if labels is None:
        return labelled
    matched = False
    for key in ("trace", "span"):  # Hexadecimal ids are the same in either letter case, and as the console prints them.
        known, plain = table[key].unique().implode(), pl.col(key).str.to_lowercase().str.strip_prefix("0x")
        labelled = labelled.with_columns(
            pl.when(~pl.col(key).is_in(known) & plain.is_in(known)).then(plain).otherwise(key).alias(key)
        )
        matched |= bool(labelled[key].is_in(known).any())
    if not matched and (named := labelled.select(pl.coalesce("trace", "span")).to_series().drop_nulls()).len():
        raise LedgerError(
            f"No label belongs to a trace: labels name runs like {named[0]!r}, traces like {table['trace'][0]!r}."
        )
    return labelled


def _with_unseen(
    executions: Executions, labelled: pl.DataFrame, blank: str | None, tally: Counter[str]
) -> pl.DataFrame:
    """Add the runs that have labels and no spans. To drop runs that made no step would bias the outcome."""
    unseen = (
        labelled.select("trace")
        .drop_nulls()
        .unique(maintain_order=True)
        .join(executions.runs, "trace", "anti", maintain_order="left")
    )
    if blank == "skipped":
        tally["labelled runs with no spans, taken to have made no step"] += unseen.height
        unseen = unseen.with_columns(failed=False, finished=True)
    else:
        tally["labelled runs with no spans, whose steps are not observed (see `blank`)"] += unseen.height
    return pl.concat([executions.runs, unseen], how="diagonal")


def _with_outcomes(runs: pl.DataFrame, values: Values, rule: list[Test] | None, tally: Counter[str]) -> pl.DataFrame:
    outcomes = pl.DataFrame(schema={"trace": pl.String, "outcome": pl.String})
    if rule:
        outcome = pl.when("correct").then(pl.lit("correct")).otherwise(pl.lit("wrong"))
        outcomes = values.verdicts(rule).select("trace", outcome=outcome)
    elif "outcome" in values.names:
        outcomes = values.column("outcome")
        words = {word: Vocabulary(OUTCOMES).find_value(word) for word in outcomes["value"].unique()}
        if unknown := sorted(word for word, found in words.items() if found is None):
            raise LedgerError(
                f"The label outcome holds {unknown[0]!r}, which is no outcome. {suggest(unknown[0], OUTCOMES)} "
                "Or give a rule, as in correct='outcome = VALUE'."
            )
        outcomes = outcomes.select("trace", outcome=pl.col("value").replace_strict(words, return_dtype=pl.String))
    runs = runs.join(outcomes, "trace", "left", maintain_order="left")
    # An error that a run outlived, to be scored correct, did not end it.
    runs = runs.with_columns(failed=pl.col("failed") & pl.col("outcome").ne_missing("correct"))
    tally["runs that ended in an error, and count as blocked"] += int(runs["failed"].sum())
    return runs.with_columns(outcome=pl.when("failed").then(pl.lit("blocked")).otherwise("outcome"))


def _scored_node(name: str, nodes: Sequence[str]) -> str:
    if node_name(name) not in nodes:
        raise LedgerError(f"`correct` has a rule for {name!r}, which is no step. {suggest(name, ['outcome', *nodes])}")
    return node_name(name)


def _seconds() -> pl.Expr:
    return pl.when(pl.col("end") > pl.col("start")).then(((pl.col("end") - pl.col("start")) / 1e9).round(9))


def _latencies(executions: Executions) -> dict[str, tuple[float, float]]:
    seconds = executions.steps.select("node", seconds=_seconds()).drop_nulls().group_by("node")
    figures = seconds.agg(median=pl.col("seconds").median(), p99=pl.col("seconds").quantile(0.99, "linear"))
    # A prior needs some spread, also where the few durations seen have none.
    return {node: (median, max(p99, 1.1 * median)) for node, median, p99 in figures.iter_rows()}


def _step_counts(executions: Executions) -> pl.DataFrame:
    return executions.steps.group_by("node", maintain_order=True).agg(
        runs=pl.col("run").n_unique(), executions=pl.len(), errors=pl.col("error").sum()
    )


def _ledger(
    runs: pl.DataFrame, cells: pl.DataFrame, executions: Executions, values: Values, rules: Mapping[str, list[Test]]
) -> pl.DataFrame:
    head = runs.select(
        pl.col("trace").alias("run"),
        time=pl.from_epoch("start", "ns").dt.cast_time_unit("us").dt.replace_time_zone("UTC"),
        version="release",
        duration=pl.when("finished").then(_seconds()),
    )
    own = [runs[name].alias(name.removeprefix("own ")) for name in runs.columns if name.startswith("own ")]
    columns = [*head.with_columns(own), runs["outcome"], *cells]
    for name, tests in rules.items():
        node = node_name(name)
        verdicts = runs.join(values.verdicts(tests, node), "trace", "left", maintain_order="left")
        # Where a step's errors stop the run, its output after one is a stop or is mended, so is never wrong.
        skipped = pl.when(cells[f"{node}.attempts"] == 0).then(pl.lit("skipped"))
        is_told = ~pl.col("failed") & pl.col("finished")
        for recovered in cells:
            if recovered.name.endswith(".recovered") and recovered.name[:-10].split("#")[0] == node:
                is_told &= recovered.cast(pl.String).ne_missing("yes")
        wrong = skipped.when(is_told).then(pl.col("correct").replace_strict({True: "no", False: "yes"}))
        columns.append(verdicts.select(wrong.alias(f"{node}.wrong")).to_series())
    last = executions.steps.unique(["run", "node"], keep="last").select("run", "node", "version", latency=_seconds())
    for (node,), steps in sorted(last.partition_by("node", as_dict=True).items()):
        found = runs.select("run").join(steps, "run", "left", maintain_order="left")
        columns += [found[word].alias(f"{node}.{word}") for word in ("latency", "version")]
    columns = [column for column in columns if column.count() or column.name == "outcome"]
    if twice := [name for name, times in Counter(column.name for column in columns).items() if times > 1]:
        raise LedgerError(f"`keep` names {listed(twice)}, which the import writes itself. Leave it out of `keep`.")
    return pl.DataFrame(columns)


def _notes(executions: Executions, unused: Sequence[str], never_seen: Sequence[str], runs: pl.DataFrame) -> list[str]:
    notes = []
    if executions.passed_over:
        names = listed(f"{name} ({count:,})" for name, count in executions.passed_over.items())
        notes.append(f"Spans in no step, which `nodes` can make steps: {names}.")
    if not (runs["finished"] | runs["failed"]).fill_null(False).all():
        notes.append(
            "Some runs are seen only in part. Should a fit ask what their empty cells mean: blank='unobserved'."
        )
    if never_seen:
        notes.append(f"No span is called {listed(never_seen)}: skipped in every run, and not in the draft.")
    if unused:
        notes.append(f"Scores and labels that no rule uses: {listed(name[:60] for name in unused)}.")
    if not runs["outcome"].is_in(["correct", "wrong"]).any():
        notes.append(
            "No run is known to be correct or wrong, so a fit can say nothing of wrong answers. Say which scores are "
            "correct with `correct`, or join a table of `labels`."
        )
    return notes
