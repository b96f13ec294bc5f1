"""Matching a run ledger's columns to a model."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from chainrisk_bayes.errors import LedgerError, ModelError, listed, suggest, together
from chainrisk_bayes.ledger.headers import DESCRIPTIVE, DURATION_COLUMNS, NODE_COLUMNS, NODE_FACTS, RUN_COLUMNS, split
from chainrisk_bayes.ledger.mapping import Column, Part, outcome_meaning
from chainrisk_bayes.ledger.measures import misnamed_measures
from chainrisk_bayes.ledger.near_misses import near_miss
from chainrisk_bayes.ledger.spelling import Vocabulary, fold
from chainrisk_bayes.ledger.strata import timed_columns
from chainrisk_bayes.model.chances import NEVER
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.paths import PATH

NO_EVIDENCE_ALONE = frozenset({"count", "case", "injected"})


@dataclass
class Matched:
    """A table's columns by the model's names for them, and the headers that the model has no use for."""

    columns: dict[str, Column] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)


def can_stop(model: Model, columns: Collection[str] = ()) -> bool:
    """Whether the model has any node that can end a run as neither correct nor wrong.

    An agent's limit on steps does not count if its path is among the `columns`, since that shows who reached it.
    """
    shown = {split(name)[0].partition("#")[0] for name in columns if split(name)[1] == PATH}
    return any(
        node.on_unrecovered if node.name in shown else node_can_stop(model, node) for node in model.nodes.values()
    )


def node_can_stop(model: Model, node: Node) -> bool:
    if node.traits.votes or node.traits.ends_work or node.traits.uses_tools:
        return True
    if node.traits.flags and node.stops_flagged and not node.panel and node.name not in model.fallbacks:
        return True
    return bool(node.on_unrecovered) or node.timeout != NEVER


def can_skip(model: Model) -> bool:
    """Whether a run of the model can leave a node out."""
    return can_stop(model) or any(node.traits.routes or node.traits.flags for node in model.nodes.values())


def always_runs(model: Model, name: str) -> bool:
    """Whether every run reaches a node: none before it stops the work, or sends it elsewhere."""
    reached = {name}
    for node in reversed(list(model.nodes.values())):
        if node.name not in reached:
            continue
        if node.name in model.fallbacks.values():
            return False
        diverts = node_can_stop(model, node) or node.traits.routes or node.traits.flags
        if diverts and node.name != name:
            return False
        reached.update(model.predecessors[node.name])
    return True


def node_word(model: Model, name: str) -> str | None:
    """Return what a matched column says of its node, or None for a column about the whole run."""
    if name in RUN_COLUMNS or name in model.circumstances:
        return None
    return split(name)[1]


def match(model: Model, part: Part, by: Collection[str] = ()) -> Matched:
    """Return the columns that bear on the model. Those in `by` are wanted for something else, so are no mistake."""
    matched = Matched()
    problems: list[str] = []
    unknown = _match_known(model, part.columns, matched, problems)
    unused = []
    for column in unknown:
        if _is_descriptive(column) or column.name in by or column.header in by:
            continue
        as_outcome = outcome_meaning(fold(column.name))
        if as_outcome and "outcome" not in matched.columns:
            matched.columns["outcome"] = replace(column, meaning=as_outcome)
        elif problem := _unknown_problem(model, column, matched):
            problems.append(problem)
        else:
            unused.append(column)
    matched.unused = [column.header for column in unused]
    problems += misnamed_measures(model, part, unused)
    outcome = matched.columns.get("outcome")
    if outcome and outcome.meaning.implied and can_stop(model, matched.columns):
        problems.append(two_values_problem(outcome))
    is_timed = any(column.name in timed_columns(model) for column in part.columns)
    # Covariates alone give a workload, but beside unknown columns the evidence is likely to be among those.
    no_evidence = NO_EVIDENCE_ALONE.union(model.free_covariates if matched.unused else ())
    if not problems and not is_timed and matched.columns.keys() <= no_evidence:
        problems.append(
            f"none of its columns ({listed(matched.unused) or 'none that holds evidence'}) is known to this model. Map "
            f"them in `columns` to such names as {listed(known_columns(model), 6)}. A counts ledger has the columns "
            "parameter, events and trials."
        )
    if problems:
        raise LedgerError(together(problems, part.table.name))
    return matched


def two_values_problem(outcome: Column) -> str:
    return (
        f"{outcome.label} has two values, but a run of this model can also stop. Say what each means, as in "
        f"columns={{{outcome.header!r}: {{'outcome': {{1: 'correct', 0: 'wrong'}}}}}}."
    )


def _match_known(model: Model, columns: Iterable[Column], matched: Matched, problems: list[str]) -> list[Column]:
    """Add the columns that the model has a name for to `matched`, and return the others."""
    run_names = Vocabulary(dict.fromkeys((*model.circumstances, *RUN_COLUMNS)))
    nodes = Vocabulary(model.nodes)
    unknown = []
    for column in columns:
        by_header = None if column.mapped else run_names.find(column.header)
        try:
            name = by_header or run_names.find(column.name) or _node_column(model, nodes, column.name)
        except ModelError as error:
            problems.append(f"column {error}")
            continue
        if name is None:
            unknown.append(column)
        elif name in matched.columns:
            problems.append(f"{matched.columns[name].label} and {column.label} both stand for {name}. Keep one.")
        else:
            matched.columns[name] = column
    return unknown


def _node_column(model: Model, nodes: Vocabulary, header: str) -> str | None:
    """Return the model's name for a header such as ``draft#2.defect``, or None if it is of no node."""
    place, word = split(header)
    written, *attempts = (part.strip() for part in place.split("#"))
    node = nodes.find(written)
    if node is None or word not in NODE_COLUMNS:
        return None
    if word == PATH and not model.nodes[node].tools:  # A file's, say.
        return None
    if word == PATH and len(attempts) < len(model.loops_around[node]):
        first = node + "#1" * len(model.loops_around[node])
        raise ModelError(f"{header!r}: {node} is in a loop, so each attempt has its own path. Write {first}.path.")
    if word not in DURATION_COLUMNS:
        execution = "#".join((node, *attempts))
        return str(parse_fact(model, f"{execution}.{word}", columns=True))
    if attempts:
        raise ModelError(f"{header!r}: a latency is that of the node's last execution. Write {node}.latency.")
    return f"{node}.{word}"


def _is_descriptive(column: Column) -> bool:
    _, word = split(column.name)
    return column.name in DESCRIPTIVE or word == "version"


def _unknown_problem(model: Model, column: Column, matched: Matched) -> str | None:
    """Return why a column that the model does not know seems to be meant for it all the same."""
    meant = near_miss(model, column.name, matched.columns)
    if meant:
        return (
            f"{column.label} is not known. Did you mean {meant!r}? Rename it, or map it in `columns`: "
            "to that name, or to None to leave it out."
        )
    node, _ = split(column.name)
    if column.mapped and (node or column.meaning.translates):
        return f"{column.label} is nothing in this model. {suggest(column.name, known_columns(model))}"
    return None


def known_columns(model: Model) -> list[str]:
    names = ["outcome", *model.circumstances]
    for node in model.nodes.values():
        names += [f"{node.name}.{fact}" for fact in node.facts if fact != "ran"]
        if node.tools:
            names.append(f"{node.name}.{PATH}")
    return names


def nodes_with_facts(model: Model, names: Iterable[str]) -> set[str]:
    """Return the nodes whose facts, route or attempts are among the columns with these names."""
    known = Vocabulary(model.nodes)
    nodes = set()
    for place, word in map(split, names):
        node = known.find(place.partition("#")[0].strip())
        if node and word in (*NODE_FACTS, "route", "attempts", "defects", PATH):
            nodes.add(node)
    return nodes
