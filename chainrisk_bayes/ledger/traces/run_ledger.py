"""The columns of the run ledger, each with a cell for every run."""

from collections import Counter
from collections.abc import Mapping, Sequence

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.ledger.traces.cells import Header
from chainrisk_bayes.ledger.traces.executions import SECONDS
from chainrisk_bayes.ledger.traces.naming import node_name
from chainrisk_bayes.ledger.traces.scores import Rule, Scores
from chainrisk_bayes.ledger.traces.spans import CASE, OUTCOME


def copied_columns(runs: pl.DataFrame, scores: Scores, keep: Sequence[str], case: str | None) -> list[pl.Series]:
    """Return the attributes and labels in `keep`, and the one that says each run's case."""
    headers = {name: name for name in keep}
    if case or CASE in scores.names:
        headers[case or CASE] = CASE
    columns = []
    for name, header in headers.items():
        values = runs.select("trace").join(scores.column(name), "trace", "left", maintain_order="left")
        columns.append(values["value"].alias(header))
    check_distinct(columns)
    return columns


def wrong_column(
    runs: pl.DataFrame, cells: Mapping[Header, pl.Series], scores: Scores, step: str, rule: Rule
) -> pl.Series:
    """Return ``NODE.wrong``, by a rule on the scores of that step."""
    node = node_name(step)
    # Where a step's errors stop the run, its output after one is a stop or is mended, so is never wrong.
    is_observed = ~pl.col("failed") & pl.col("finished")
    for header, column in cells.items():
        if header.node == node and header.fact == "recovered":
            is_observed &= column.cast(pl.String).ne_missing("yes")
    wrong = (
        pl.when(cells[Header(node, (), "attempts")] == 0)
        .then(pl.lit("skipped"))
        .when(is_observed)
        .then(pl.col("correct").replace_strict({True: "no", False: "yes"}))
    )
    verdicts = runs.join(scores.verdicts(rule, node), "trace", "left", maintain_order="left")
    return verdicts.select(wrong.alias(f"{node}.wrong")).to_series()


def run_ledger(
    runs: pl.DataFrame,
    steps: pl.DataFrame,
    copied: Sequence[pl.Series],
    facts: Sequence[pl.Series],
    *,
    latencies: bool = True,
) -> pl.DataFrame:
    """Put the ledger together, without its empty columns. `facts` are the columns that say what each node did."""
    head = runs.select(
        run="trace",
        time=pl.from_epoch("start", "ns").dt.cast_time_unit("us").dt.replace_time_zone("UTC"),
        version="release",
        duration=pl.when("finished").then(SECONDS),
    )
    # A copied `version` takes the place of the release. What was measured is never replaced.
    if any(column.name == "version" for column in copied):
        head = head.drop("version")
    columns = [*head, *copied, runs[OUTCOME], *facts, *_of_last_executions(runs, steps, latencies)]
    columns = [column for column in columns if column.count() or column.name == OUTCOME]
    check_distinct(columns)
    return pl.DataFrame(columns)


def check_distinct(columns: Sequence[pl.Series]) -> None:
    name_counts = Counter(column.name for column in columns)
    repeated = [name for name, count in name_counts.items() if count > 1]
    if repeated:
        raise LedgerError(f"`keep` names {listed(repeated)}, which the import writes itself. Leave it out of `keep`.")


def _of_last_executions(runs: pl.DataFrame, steps: pl.DataFrame, latencies: bool) -> list[pl.Series]:
    """Return each node's version in its last execution in a run, and with `latencies` how long that took.

    A run that did not reach a node has the version of the latest run that did. Left empty, such runs would be taken
    for another version, and each version's count would leave out the runs that ended early.
    """
    last = steps.unique(["run", "node"], keep="last").select("run", "node", "version", latency=SECONDS)
    columns = []
    for (node,), executions in sorted(last.partition_by("node", as_dict=True).items()):
        by_run = runs.select("run").join(executions, "run", "left", maintain_order="left")
        if latencies:
            columns.append(by_run["latency"].alias(f"{node}.latency"))
        in_force = pl.col("version").forward_fill().backward_fill()
        version = pl.when(pl.col("node").is_null()).then(in_force).otherwise("version")
        columns.append(by_run.select(version.alias(f"{node}.version")).to_series())
    return columns
