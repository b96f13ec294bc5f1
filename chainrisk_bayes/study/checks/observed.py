"""A fit's run ledgers as one table, and a count in them beside the model's chance of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from chainrisk_bayes.inference.blanks import empty_rows, node_columns
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.observations import DELIVERY
from chainrisk_bayes.inference.paths import path_columns
from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.inference.selected import run_ledgers
from chainrisk_bayes.inference.unfitted import fitted_ledgers, wide_outcomes
from chainrisk_bayes.ledger.covariates import bins_of, numbers_of, values_in
from chainrisk_bayes.ledger.evidence import (
    EMPTY,
    FILE,
    NO_CASE,
    ONLY_DELIVERED,
    SKIPPED,
    Evidence,
    Runs,
    version_columns,
)
from chainrisk_bayes.ledger.patterns import merge
from chainrisk_bayes.model.covariates import Mix
from chainrisk_bayes.model.description import OUTCOME_COLUMNS, TIMED_FACTS, Fact, Model
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.study.checks.deliveries import CORRECT, deliveries_in, with_delivery_apart
from chainrisk_bayes.study.checks.selection import Selection
from chainrisk_bayes.study.checks.tails import design_effect, deviance, predictive_tail
from chainrisk_bayes.study.checks.tasks import Tasks
from chainrisk_bayes.study.checks.tool_columns import calls_made, with_tool_columns

NO, YES = range(2)
FAILURES = ("defect", "flagged", "wrong", "timed_out", "detected")  # The first that a node has stands for it.
_MOST_SUMMED_SHOCKS = 8
_FEWEST_FLAGGED = 20  # Fewer runs can all be flagged by chance, and decide no target.
_BANDS = (32, 12)  # Of each covariate, if there is one or more.
_LEDGER = "[ledger]"  # No user's column has brackets.


@dataclass(frozen=True)
class Check:
    """`events` of `trials` in the ledger, and the model's chance of one, by draw. `effect` is the design effect."""

    kind: str
    words: str
    nodes: tuple[str, ...]
    events: float
    trials: float
    chances: np.ndarray
    effect: float = 1.0
    columns: tuple[str, ...] = ()

    @property
    def expected(self) -> float:
        return self.trials * float(self.chances.mean())

    @property
    def deviance(self) -> float:
        return deviance(self.events, self.trials, float(self.chances.mean())) / self.effect

    @cached_property
    def tail(self) -> float:
        return predictive_tail(self.events / self.effect, self.trials / self.effect, self.chances)


@dataclass(frozen=True)
class Ballot:
    """The columns with the members' votes in one execution of a panel: a numbered one, or else the last."""

    panel: str
    attempts: tuple[int, ...]
    columns: tuple[str, ...]

    def __str__(self) -> str:
        return self.panel + "".join(f"#{attempt}" for attempt in self.attempts)


def header_of(column: str) -> str:
    """Return what users call one of the observed columns."""
    return "outcome" if column == DELIVERY else column


def thinned(table: np.ndarray, draws: int) -> np.ndarray:
    """Return at most so many draws, spread evenly over all chains."""
    kept = np.linspace(0, table.shape[1] - 1, min(draws, table.shape[1])).astype(int)
    return np.ascontiguousarray(table[:, kept])


class Observed:
    """The patterns of all run ledgers.

    `given` has the cells that a pattern's ledger was selected by. `counts` leaves out the runs of tasks that were tried
    more or less often by how they fared. `runs` has plain columns in the place of agents' paths.
    """

    def __init__(self, model: Model, ledgers: Sequence[Runs]) -> None:
        self.model = model
        self.ledgers = ledgers
        parts = [_with_blanks_read(model, runs) for runs in ledgers]
        self.with_paths = parts[0] if len(parts) == 1 else _merged(parts)
        self.runs = with_delivery_apart(model, with_tool_columns(model, self.with_paths))
        self.ledger_of = self.runs.strata.get(_LEDGER, np.zeros(len(self.runs.counts), int))
        self.cells = np.asfortranarray(self.runs.cells)
        self.position = {name: i for i, name in enumerate(self.runs.columns)}
        self.natural = self.runs.column("injected") == EMPTY
        self.given = np.full_like(self.cells, EMPTY)
        for number, runs in enumerate(ledgers):
            block = np.ix_(self.ledger_of == number, [self.position[name] for name in runs.given])
            self.given[block] = self.cells[block]
        self.unselected = np.array([not runs.given for runs in ledgers])[self.ledger_of]
        self.counts = self.runs.counts.astype(float)
        if self.tries and self.tries.uneven:
            self.counts[self.runs.cases != NO_CASE] = 0

    @cached_property
    def fitted(self) -> "Observed | None":
        """The table without the outcomes that are too wide for the exact engine, if anything is left."""
        if not any(wide_outcomes(self.model, runs) for runs in self.ledgers):
            return self
        ledgers = fitted_ledgers(self.model, self.ledgers)
        return Observed(self.model, ledgers) if ledgers else None

    @cached_property
    def ledger_names(self) -> list[str]:
        names = [runs.source for runs in self.ledgers]
        return names if len(set(names)) == len(names) else [f"{name} ({n})" for n, name in enumerate(names, 1)]

    @cached_property
    def source_labels(self) -> Mapping[str, np.ndarray]:
        """Each pattern's ledger, file and versions, as codes."""
        strata = self.runs.strata
        names = (*version_columns(strata), *strata.keys() & {FILE})
        return {"ledger": self.ledger_of} | {name: pd.factorize(strata[name])[0] for name in names}

    @cached_property
    def task_counts(self) -> np.ndarray:
        """What each pattern weighs, if a task that was tried by how it fared weighs one run in each source."""
        counts = self.runs.counts.astype(float)
        if not (self.tries and self.tries.uneven):
            return counts
        tied = self.runs.cases != NO_CASE
        # A forced fault is no trial of its task.
        _, task = distinct_rows(np.column_stack([self.runs.cases, self.natural, *self.source_labels.values()])[tied])
        trials = counts[tied]
        if self.tries.stopped:  # Only the first trial is a fair one, and that failed if any did.
            failed = self._passes[tied] == NO
            trials = trials * (failed | (np.bincount(task, failed) == 0)[task])
        counts[tied] = trials / np.bincount(task, trials)[task]
        return counts

    @cached_property
    def fair_counts(self) -> np.ndarray:
        """What each pattern weighs in a sample of real work."""
        return self.task_counts * self.natural * self.unselected

    @cached_property
    def flagged_only(self) -> Mapping[int, str]:
        """The ledgers that a check let no run of pass, with the column that shows it, unless selected by that."""
        flags = [name for name, fact in self.facts.items() if fact.name == "flagged" and not fact.attempts]
        stopped = {name: self.codes(name) for name in flags}
        for ballot in self.ballots:
            if not ballot.attempts:
                stopped.setdefault(f"{ballot.panel}.flagged", self._verdicts(ballot))
        if any(node.traits.flags for node in self.model.nodes.values()):
            stopped["outcome"] = np.where(self.deliveries == EMPTY, EMPTY, self.deliveries != ONLY_DELIVERED)
        found: dict[int, str] = {}
        for number in range(len(self.ledgers)):
            counts = self.runs.counts * ((self.ledger_of == number) & self.natural & self.unselected)
            # Gaps hide nothing, but a column that is mostly empty only marks the flags among all runs.
            least = max(_FEWEST_FLAGGED, counts.sum() / 2)
            for name, codes in stopped.items():
                if least <= counts @ (codes == YES) == counts @ (codes != EMPTY):
                    found.setdefault(number, name)
        return found

    def _verdicts(self, ballot: Ballot) -> np.ndarray:
        """Return whether the votes of each pattern are enough for a flag, or `EMPTY` if it has none."""
        votes = self.cells[:, [self.position[name] for name in ballot.columns]]
        is_flagged = (votes == YES).sum(axis=1) >= self.model.nodes[ballot.panel].k
        return np.where((votes == EMPTY).all(axis=1), EMPTY, is_flagged)

    @cached_property
    def deliveries(self) -> np.ndarray:
        return deliveries_in(self.runs)

    @property
    def truth_column(self) -> str:
        """The column that says whether delivered work was in fact wrong."""
        return "true_outcome" if self.model.judge else "outcome"

    @cached_property
    def _is_partly_rated(self) -> bool:
        """Whether trials of tasks show every stop, and only some of the delivered work as correct or wrong."""
        trials = self.natural & (self.runs.cases != NO_CASE) & (self.deliveries != EMPTY)
        is_delivered = self.deliveries[trials] == ONLY_DELIVERED
        is_unrated = self.runs.column("outcome")[trials] == EMPTY
        return DELIVERY in self.position and bool(is_unrated.any() and not is_delivered.all())

    @cached_property
    def _passes(self) -> np.ndarray:
        """`YES`, `NO` or `EMPTY` for each pattern: whether it was correct or, if few can tell, delivered."""
        if self._is_partly_rated:
            return np.where(self.deliveries == EMPTY, EMPTY, self.deliveries == ONLY_DELIVERED)
        outcomes = self.runs.column("outcome")
        return np.where(outcomes == EMPTY, EMPTY, outcomes == CORRECT)

    @cached_property
    def tries(self) -> Tasks | None:
        """The tasks by their `_passes`, which may have decided how often each was tried."""
        kept = self.natural & self.unselected & (self.runs.cases != NO_CASE) & (self._passes != EMPTY)
        if not kept.any():
            return None
        tasks = Tasks.of_trials(self.runs.cases[kept], self._passes[kept] == YES, self.runs.counts[kept])
        return tasks if tasks.longest > 1 else None

    @property
    def tasks(self) -> Tasks | None:
        """The tasks by their correct trials, where the ledgers show those."""
        return None if self._is_partly_rated else self.tries

    @cached_property
    def selection(self) -> Selection:
        cells = self.cells
        if "injected" in self.position:  # That no fault was injected is known too.
            cells = cells.copy(order="F")
            cells[self.natural, self.position["injected"]] = len(self.runs.columns["injected"])
        # Audits go by these so often that a choice too mild to show is allowed for as well.
        outcomes = [name for name in (DELIVERY, *OUTCOME_COLUMNS) if name in self.position]
        columns = [self.position[name] for name in outcomes if len(np.setdiff1d(self.codes(name), EMPTY)) > 1]
        assumed = {column: columns[:place] for place, column in enumerate(columns)}
        return Selection(cells, self.task_counts, assumed, list(self.calls.values()))

    @cached_property
    def calls(self) -> Mapping[str, np.ndarray]:
        """The number of calls in each pattern, by the column of the path. It is below 0 where there is none."""
        return {name: calls_made(self.with_paths, name) for name in path_columns(self.model, self.with_paths.columns)}

    def is_fair(self, *names: str) -> bool:
        """Return whether the natural runs that fill these columns are a fair sample of all."""
        selectors = self.selection.behind({self.position[name] for name in names})
        return selectors is not None and selectors <= {self.position.get("injected")}

    @cached_property
    def many_shocks(self) -> set[int]:
        """The shocks' columns that all rows fill, if they are too many to sum over. Counts are then made given them."""
        columns = (self.position[name] for name in self.model.shocks if name in self.position)
        filled = {column for column in columns if (self.cells[:, column] != EMPTY).all()}
        return filled if len(filled) > _MOST_SUMMED_SHOCKS else set()

    @cached_property
    def facts(self) -> Mapping[str, Fact]:
        """The columns of nodes, in running order."""
        others = (*OUTCOME_COLUMNS, DELIVERY, "injected", *self.model.circumstances)
        facts = {name: parse_fact(self.model, name, columns=True) for name in self.position if name not in others}
        order = {name: i for i, name in enumerate(self.model.nodes)}
        places = {name: (order[fact.node], fact.attempts, name) for name, fact in facts.items() if fact.node}
        return {name: facts[name] for name in sorted(places, key=places.__getitem__)}

    @cached_property
    def failures(self) -> list[str]:
        """One column for each node, or each of its numbered attempts, that says whether it failed."""
        column_of: dict[tuple[str | None, tuple[int, ...]], str] = {}
        for word in reversed(FAILURES):
            column_of |= {(fact.node, fact.attempts): name for name, fact in self.facts.items() if fact.name == word}
        numbered = {node for node, attempts in column_of if attempts}
        chosen = {name for (node, attempts), name in column_of.items() if attempts or node not in numbered}
        return [name for name, fact in self.facts.items() if name in chosen and not self.is_of_replayed_tool(fact)]

    @cached_property
    def ballots(self) -> list[Ballot]:
        """The executions of panels of which some row shows several votes."""
        votes: dict[tuple[str, tuple[int, ...]], list[str]] = {}
        for name, fact in self.facts.items():
            if fact.name == "flagged" and (panel := self.model.nodes[str(fact.node)].panel):
                votes.setdefault((panel, fact.attempts), []).append(name)
        return [
            Ballot(panel, attempts, tuple(names))
            for (panel, attempts), names in votes.items()
            if np.sum([self.codes(name) >= 0 for name in names], axis=0).max() > 1
        ]

    @cached_property
    def covariates(self) -> list[str]:
        return [name for name in self.model.free_covariates if name in self.position]

    @cached_property
    def bands(self) -> np.ndarray:
        """bands[pattern, covariate]. Ledgers are binned apart, so only such coarser bins hold like runs of several."""
        bands = np.empty((len(self.counts), len(self.covariates)), np.int64)
        for column, name in enumerate(self.covariates):
            xs = self.model.covariates[name].x(numbers_of(self.runs.columns[name])[:-1])
            codes = self.codes(name)
            weights = np.bincount(codes[codes != EMPTY], self.runs.counts[codes != EMPTY], len(xs))
            bands[:, column] = np.append(bins_of(xs, weights, _BANDS[len(self.covariates) > 1]), EMPTY)[codes]
        return bands

    def model_of(self, rows: np.ndarray, weights: np.ndarray) -> Model:
        """Return the model whose workload is that of some weighted patterns."""
        if not self.covariates:
            return self.model
        names = self.model.free_covariates
        sources, values, shares = self.model.mix.completed(values_in(self.runs, names)[rows])
        return replace(self.model, stated_mix=Mix.of(names, values, weights[sources] * shares))

    @cached_property
    def _agents_with_paths(self) -> set[str]:
        return {column.agent.name for column in path_columns(self.model, self.with_paths.columns).values()}

    def is_of_replayed_tool(self, fact: Fact) -> bool:
        """Return whether a column is a tool's, whose calls are checked along their paths instead."""
        return self.model.nodes[str(fact.node)].agent in self._agents_with_paths

    def codes(self, name: str) -> np.ndarray:
        return self.cells[:, self.position[name]]

    def nodes_of(self, *columns: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(self.facts[name].node) for name in columns if name in self.facts))

    def effect(self, rows: np.ndarray, events: np.ndarray) -> float:
        """Return the design effect of a count. It is 1 if the model gives the trials of a task nothing in common."""
        if not (self.model.conditions or self.model.latents):
            return 1.0
        return design_effect(events.astype(float), self.counts[rows], self.runs.cases[rows])


def observed_in(model: Model, evidence: Sequence[Evidence]) -> Observed | None:
    ledgers = run_ledgers(model, evidence)
    for runs in evidence:  # A ledger that only says which runs were late fits no chance, but counts that top event.
        if isinstance(runs, Runs) and not runs.columns and not runs.strata.keys().isdisjoint(TIMED_FACTS):
            ledgers.append(runs)
    return Observed(model, ledgers) if ledgers else None


def _merged(ledgers: Sequence[Runs]) -> Runs:
    """Keep each ledger's patterns apart."""
    parts = []
    for number, runs in enumerate(ledgers):
        size = len(runs.counts)
        parts.append(replace(runs, strata={**runs.strata, _LEDGER: np.full(size, number)}))
    return merge(parts, "the ledgers")


def _with_blanks_read(model: Model, runs: Runs) -> Runs:
    """Write `skipped` where the fit took empty cells to mean that."""
    if runs.blank != "skipped":
        return runs
    doubtful = {ran for ran, blanks in empty_rows(model, runs).items() if len(blanks.rows) and not blanks.marks_skips}
    if not doubtful:
        return runs
    likelihood = Likelihood(model, fitted_ledgers(model, [runs]))
    cells = runs.cells.copy()
    columns = list(runs.columns)
    for ran, names in node_columns(model, runs).items():
        if str(ran) in doubtful:
            skipped = likelihood.cells[:, list(likelihood.columns).index(str(ran))] == NO
            for name in names:
                cells[skipped, columns.index(name)] = NO if name.endswith((".ran", ".attempts")) else SKIPPED
    return replace(runs, cells=cells, blank=None)
