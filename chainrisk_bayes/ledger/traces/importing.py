"""From traces, labels and a graph to a run ledger and a draft model."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl
from ruamel.yaml import YAML

from chainrisk_bayes.errors import LedgerError, suggest
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.ledger.forks import check_polars_can_run
from chainrisk_bayes.ledger.mapping import read_mapping
from chainrisk_bayes.ledger.sources import TableSource
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.ledger.traces import remarks
from chainrisk_bayes.ledger.traces.agent_draft import AgentDraft
from chainrisk_bayes.ledger.traces.agent_runs import (
    Tool,
    calls_of,
    describe_tools,
    long_ledger,
    tool_names,
    with_endings,
)
from chainrisk_bayes.ledger.traces.cells import course_cells
from chainrisk_bayes.ledger.traces.courses import distinct_courses
from chainrisk_bayes.ledger.traces.draft import Draft
from chainrisk_bayes.ledger.traces.executions import SECONDS, Executions, find_executions
from chainrisk_bayes.ledger.traces.findings import Findings, Latency, find_shape
from chainrisk_bayes.ledger.traces.formats import CHAT, read_sources
from chainrisk_bayes.ledger.traces.graphs import Walks, read_graph, walk
from chainrisk_bayes.ledger.traces.labels import read_labels
from chainrisk_bayes.ledger.traces.mining import FreeForm
from chainrisk_bayes.ledger.traces.naming import node_name
from chainrisk_bayes.ledger.traces.outcomes import stops_without_error, with_outcomes, with_spanless_runs
from chainrisk_bayes.ledger.traces.run_ledger import copied_columns, run_ledger, wrong_column
from chainrisk_bayes.ledger.traces.scores import Rule, Scores, read_rule
from chainrisk_bayes.ledger.traces.selection import real_runs
from chainrisk_bayes.ledger.traces.spans import CASE, OUTCOME, JsonObject, Spans
from chainrisk_bayes.ledger.traces.tables import check_fields
from chainrisk_bayes.model.checker import shown
from chainrisk_bayes.notices import Notice, gravest_first, notice
from chainrisk_bayes.wording import counted

# How often a graph's loops are taken to go round, with no traces and beside them.
ATTEMPTS_IN_A_GRAPH = 3
ATTEMPTS_BESIDE_TRACES = 2
LEAST_P99_OVER_MEDIAN = 1.1  # A prior needs some spread, also where the few durations seen have none.


@dataclass(frozen=True, eq=False)
class Imported:
    """`read` counts the spans, traces, scores and runs. `tally` counts all that was left out, mended or assumed."""

    ledger: pl.DataFrame
    draft: str
    steps: pl.DataFrame
    formats: Mapping[str, int]
    read: Mapping[str, int]
    tally: Mapping[str, int]
    notices: tuple[Notice, ...]


@dataclass(frozen=True)
class _Options:
    """What the user has said of the runs. `rules` has the rule for the outcome, and for each scored step."""

    rules: Mapping[str, Rule]
    nodes: Sequence[str] | None
    case: str | None
    keep: Sequence[str]
    blank: str | None

    @property
    def step_rules(self) -> dict[str, Rule]:
        return {step: rule for step, rule in self.rules.items() if step != OUTCOME}

    def absent_nodes(self, present: Collection[str]) -> list[str]:
        """Return the names in `nodes` that no span has."""
        return sorted({node_name(node) for node in self.nodes or ()}.difference(present))

    @property
    def wanted(self) -> set[str]:
        """The scores, labels and attributes that some option names."""
        names = set(self.keep)
        if self.case:
            names.add(self.case)
        for rule in self.rules.values():
            names.update(comparison.score for comparison in rule)
        return names


class _Drafted(NamedTuple):
    """`steps` are the executions, under their names in the draft."""

    ledger: pl.DataFrame
    draft: str
    steps: pl.DataFrame
    absent_nodes: Sequence[str]
    notices: Sequence[Notice] = ()


def import_traces(
    sources: Sequence[TableSource],
    *,
    correct: str | Mapping[str, str] | None = None,
    labels: TableSource | None = None,
    columns: Mapping[str, object] | PathLike | None = None,
    nodes: Sequence[str] | None = None,
    graph: object = None,
    case: str | None = None,
    keep: Sequence[str] = (),
    blank: str | None = None,
    encoding: str = "utf-8",
) -> Imported:
    check_polars_can_run()
    _check_options(nodes, case, keep, blank)
    if not sources:
        return _from_graph(graph)
    walks = None if graph is None else walk(read_graph(graph), ATTEMPTS_BESIDE_TRACES)
    options = _Options(_read_rules(correct), nodes, case, keep, blank)
    meanings = read_mapping(columns)
    check_fields(meanings)

    gathered = Spans(options.wanted)
    formats = read_sources(sources, meanings, gathered, encoding, case)
    tally = gathered.tally
    spans = gathered.take_spans()
    if spans.is_empty():
        raise LedgerError("The traces hold no spans.")
    label_values = read_labels(labels, meanings, gathered.wanted, spans, encoding)
    read = {"spans": spans.height, "traces": spans["trace"].n_unique()}
    spans, left_out = real_runs(spans, gathered)

    step_names = walks.nodes if walks and nodes is None else nodes
    executions = find_executions(spans, step_names, tally)
    labelled = label_values["trace"].drop_nulls().unique(maintain_order=True)
    # Labels that reach past the sampler are a fair sample as they are, so only the steps are thinned then.
    if executions.thinned and left_out.union(spans["trace"]).issuperset(labelled):
        left_out.update(executions.thinned)
    values = pl.concat([gathered.take_values(), label_values])
    scores = Scores(
        values, executions.spans, executions.parts, left_out, tally, gathered.attribute_names - gathered.wanted
    )
    labelled = labelled.filter(~labelled.is_in([*left_out, *executions.parts["trace"]]))
    is_seen = ~pl.col("trace").is_in(list(gathered.unseen))
    runs = executions.runs.with_columns(finished=pl.col("finished") & is_seen)
    runs = with_spanless_runs(runs, labelled, blank, tally)
    runs = with_outcomes(runs, scores, options.rules.get(OUTCOME), tally)
    drafted = None
    if CHAT not in formats:
        with suppress(FreeForm):
            drafted = _ledger_and_draft(runs, executions, scores, walks, options, tally)
    ledger, draft, steps, absent_nodes, on_draft = drafted or _as_agent(runs, executions, scores, walks, options, tally)

    read |= {
        "scores": scores.count(excluded_names=[CASE, case or CASE, *keep]),
        "runs": runs.height,
        "steps": executions.steps.height,
        "outcomes": runs[OUTCOME].count(),
    }
    on_names = remarks.on_names(executions.passed_over, absent_nodes, _unused_names(scores, options))
    is_unread = gathered.has_outcome_column and OUTCOME not in options.rules and OUTCOME not in scores.names
    on_outcomes = [remarks.on_unread_outcomes()] if is_unread else []
    notices = gravest_first([*on_draft, *remarks.on_runs(runs, tally), *on_outcomes, *on_names])
    above_zero = {what: count for what, count in tally.items() if count}
    return Imported(ledger, draft, _step_counts(steps), dict(formats), read, above_zero, notices)


def draft_document(draft: str) -> JsonObject:
    return YAML(typ="safe", pure=True).load(draft)


def plain(ledger: pl.DataFrame) -> pl.DataFrame:
    """Return the ledger with its compact columns as text, which a user can set to any value."""
    check_polars_can_run()
    return ledger.with_columns(cells.cast(pl.String) for cells in ledger if cells.dtype == pl.Enum)


def _check_options(nodes: object, case: object, keep: object, blank: object) -> None:
    if blank not in (None, "skipped", "unobserved"):
        raise LedgerError(f"blank={blank!r} is not known. A run with no spans has 'skipped' or 'unobserved' steps.")
    validity = (
        ("nodes", nodes, nodes is None or _are_names(nodes)),
        ("keep", keep, _are_names(keep)),
        ("case", case, case is None or _is_name(case)),
    )
    for option, value, is_valid in validity:
        if not is_valid:
            raise LedgerError(f"`{option}` takes names, as text, not {shown(value)}.")


def _are_names(names: object) -> bool:
    return isinstance(names, Collection) and all(map(_is_name, names))


def _is_name(name: object) -> bool:
    """Text with half of a character, a lone surrogate, cannot be put in a frame."""
    return isinstance(name, str) and not any("\ud800" <= letter <= "\udfff" for letter in name)


def _read_rules(correct: str | Mapping[str, str] | None) -> dict[str, Rule]:
    if correct is None:
        return {}
    texts = correct if isinstance(correct, Mapping) else {OUTCOME: correct}
    return {target: read_rule(text) for target, text in texts.items()}


def _from_graph(graph: object) -> Imported:
    if graph is None:
        raise LedgerError("Give traces to import, a `graph` to draft a model from, or both.")
    walks = walk(read_graph(graph), ATTEMPTS_IN_A_GRAPH)
    nodes = sorted(_nodes_of(walks))
    steps = pl.DataFrame({"node": nodes}).with_columns(runs=0, executions=0, errors=0)
    try:
        findings = find_shape(courses=(), parallel=(), tools=(), walks=walks)
    except FreeForm:
        names, renamed = tool_names(steps, ())
        tools = [Tool(name) for name in dict.fromkeys(names.values())]
        agent = AgentDraft(tools, max(map(len, walks.orders)), "an agent graph")
        return Imported(pl.DataFrame(), agent.text, steps, {}, {}, {}, notices=(_on_agent(agent), *renamed))
    draft = Draft(findings, "agent graph", "an agent graph")
    note = (
        f"A graph has no rates or bounds. Each branch takes one route, and loops have {ATTEMPTS_IN_A_GRAPH} attempts."
    )
    notices = (notice("method", note),)
    return Imported(pl.DataFrame(), draft.text, steps, formats={}, read={}, tally={}, notices=notices)


def _ledger_and_draft(
    runs: pl.DataFrame,
    executions: Executions,
    scores: Scores,
    walks: Walks | None,
    options: _Options,
    tally: Counter[str],
) -> _Drafted:
    """Raises `FreeForm` if the steps follow no fixed graph."""
    steps = executions.steps
    courses, course_of_run = distinct_courses(steps, runs)
    tools = steps.filter("calls_tool")["node"].unique().to_list()
    findings = replace(
        find_shape(courses, executions.parallel, tools, walks),
        models=executions.models,
        latencies=_latencies(steps),
        scored={_scored_node(step, steps) for step in options.step_rules},
        stops=stops_without_error(runs),
    )
    draft = Draft(findings, "traced pipeline", _origin(runs))

    absent_nodes = options.absent_nodes(findings.shape.nodes)
    by_course = course_cells(findings, draft, absent_nodes)
    cells = {header: column.gather(course_of_run) for header, column in by_course.items()}
    wrong = [wrong_column(runs, cells, scores, step, rule) for step, rule in options.step_rules.items()]
    copied = copied_columns(runs, scores, options.keep, options.case)
    ledger = run_ledger(runs, steps, copied, facts=[*cells.values(), *wrong])
    _count_unobserved(runs, findings, course_of_run, tally)
    return _Drafted(ledger, draft.text, steps, absent_nodes)


def _as_agent(
    runs: pl.DataFrame,
    executions: Executions,
    scores: Scores,
    walks: Walks | None,
    options: _Options,
    tally: Counter[str],
) -> _Drafted:
    names, renamed = tool_names(executions.steps, _nodes_of(walks))
    scored = {_scored_node(step, executions.steps): rule for step, rule in options.step_rules.items()}
    steps = executions.steps.with_columns(pl.col("node").replace(names))
    calls = calls_of(steps, runs)
    tools = describe_tools(calls, list(dict.fromkeys(names.values())))
    runs = with_endings(runs, calls, tools)
    draft = AgentDraft(
        tools,
        int(calls.select(pl.col("order").max()).item()),
        _origin(runs),
        latencies=_latencies(steps),
        crashes=runs["crashed"].any(),
        stops=stops_without_error(runs.filter(~(pl.col("ended") & pl.col("known")))),
        is_scored=bool(scored),
    )
    copied = copied_columns(runs, scores, options.keep, options.case)
    of_runs = run_ledger(runs, steps, copied, facts=(), latencies=False)
    verdicts = {names[node]: scores.verdicts(rule, node) for node, rule in scored.items()}
    ledger = long_ledger(of_runs, runs, calls, draft.agent, verdicts)
    tally["runs that were logged only in part, whose calls are not observed"] += int((~runs["known"]).sum())
    return _Drafted(ledger, draft.text, steps, options.absent_nodes(names), [_on_agent(draft), *renamed])


def _nodes_of(walks: Walks | None) -> set[str]:
    return set[str]().union(*walks.orders) if walks else set()


def _origin(runs: pl.DataFrame) -> str:
    return f"the traces of {counted(runs.height, 'run')}"


def _on_agent(draft: AgentDraft) -> Notice:
    text = (
        f"The draft is an agent that chooses its own tools, and the ledger has a row for each call. Its limit of "
        f"{draft.steps:,} `steps` is a guess: put your own."
    )
    return notice("draft_agent", text, [draft.agent])


def _scored_node(step: str, steps: pl.DataFrame) -> str:
    nodes = steps["node"].unique(maintain_order=True).to_list()
    if node_name(step) not in nodes:
        raise LedgerError(f"`correct` has a rule for {step!r}, which is no step. {suggest(step, [OUTCOME, *nodes])}")
    return node_name(step)


def _latencies(steps: pl.DataFrame) -> dict[str, Latency]:
    durations = steps.select("node", seconds=SECONDS).drop_nulls()
    seconds = pl.col("seconds")
    figures = durations.group_by("node").agg(median=seconds.median(), p99=seconds.quantile(0.99, "linear"))
    return {
        node: Latency(median, max(p99, LEAST_P99_OVER_MEDIAN * median)) for node, median, p99 in figures.iter_rows()
    }


def _step_counts(steps: pl.DataFrame) -> pl.DataFrame:
    return steps.group_by("node", maintain_order=True).agg(
        runs=pl.col("run").n_unique(), executions=pl.len(), errors=pl.col("error").sum()
    )


def _count_unobserved(runs: pl.DataFrame, findings: Findings, course_of_run: pl.Series, tally: Counter[str]) -> None:
    run_counts = Counter(course_of_run)
    misfits = sum(run_counts[course] for course, replay in enumerate(findings.replays) if replay is None)
    tally["unfinished runs, whose later steps are not observed"] += int((~runs["finished"] & ~runs["failed"]).sum())
    tally["runs whose steps fit no place in the draft, so are not observed"] += misfits


def _unused_names(scores: Scores, options: _Options) -> list[str]:
    used = {fold(name) for name in (*options.wanted, OUTCOME, CASE)}
    return [name for name in scores.names if fold(name) not in used]
