"""A fit's run ledgers as one table, and a count in them beside the model's chance of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chainrisk_bayes.inference.blanks import empty_rows, node_columns
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED, Evidence, Runs
from chainrisk_bayes.ledger.patterns import merge
from chainrisk_bayes.model.description import Fact, Model
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.study.checks.selection import Selection
from chainrisk_bayes.study.checks.tails import design_effect, deviance, predictive_tail
from chainrisk_bayes.study.checks.tasks import Tasks

NO, YES = 0, 1
FAILURES = ("defect", "flagged", "wrong", "timed_out", "detected")  # The first that a node has stands for it.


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

    @property
    def expected(self) -> float:
        return self.trials * float(self.chances.mean())

    @property
    def deviance(self) -> float:
        return deviance(self.events, self.trials, float(self.chances.mean())) / self.effect

    @cached_property
    def tail(self) -> float:
        return predictive_tail(self.events / self.effect, self.trials / self.effect, np.clip(self.chances, 0, 1))


def run_ledgers(evidence: Sequence[Evidence]) -> list[Runs]:
    return [ledger for ledger in evidence if isinstance(ledger, Runs) and ledger.columns and len(ledger.counts)]


def thinned(table: np.ndarray, draws: int) -> np.ndarray:
    """Return at most so many draws, spread evenly over all chains."""
    kept = np.linspace(0, table.shape[1] - 1, min(draws, table.shape[1])).astype(int)
    return np.ascontiguousarray(table[:, kept])


class Observed:
    """`counts` holds only the runs that are a fair sample: none of a task whose trials went on until it passed."""

    def __init__(self, model: Model, ledgers: Sequence[Runs]) -> None:
        strata = dict.fromkeys(name for runs in ledgers for name in runs.strata)
        parts = [
            replace(
                _with_blanks_read(model, runs),
                strata={name: runs.strata.get(name, np.full(len(runs.counts), None)) for name in strata},
            )
            for runs in ledgers
        ]
        self.model, self.runs = model, parts[0] if len(parts) == 1 else merge(parts, "the ledgers")
        self.cells = np.asfortranarray(self.runs.cells)
        self.position = {name: i for i, name in enumerate(self.runs.columns)}
        self.natural = self.runs.column("injected") == EMPTY
        self.counts = self.runs.counts.astype(float)
        if self.tasks and self.tasks.uneven:
            self.counts[self.runs.cases >= 0] = 0

    @cached_property
    def tasks(self) -> Tasks | None:
        runs, outcomes = self.runs, self.runs.column("outcome")
        kept = self.natural & (runs.cases >= 0) & (outcomes != EMPTY)
        if not kept.any():
            return None
        passed = outcomes[kept] == runs.columns["outcome"].index("correct")
        tasks = Tasks.of_trials(runs.cases[kept], passed, runs.counts[kept])
        return tasks if tasks.longest > 1 else None

    @cached_property
    def selection(self) -> Selection:
        return Selection(self.cells, self.counts)

    @cached_property
    def facts(self) -> Mapping[str, Fact]:
        """The columns of nodes, in running order."""
        others = ("outcome", "injected", *self.model.contexts)
        facts = {name: parse_fact(self.model, name, columns=True) for name in self.position if name not in others}
        order = {name: i for i, name in enumerate(self.model.nodes)}
        named = sorted((order[fact.node], fact.attempts, name) for name, fact in facts.items() if fact.node)
        return {name: facts[name] for *_, name in named}

    @cached_property
    def failures(self) -> list[str]:
        """One column for each node, or each of its numbered attempts, that says whether it failed."""
        found: dict[tuple[str | None, tuple[int, ...]], str] = {}
        for word in reversed(FAILURES):
            found |= {(fact.node, fact.attempts): name for name, fact in self.facts.items() if fact.name == word}
        numbered = {node for node, attempts in found if attempts}
        chosen = {name for (node, attempts), name in found.items() if attempts or node not in numbered}
        return [name for name in self.facts if name in chosen]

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
    ledgers = run_ledgers(evidence)
    return Observed(model, ledgers) if ledgers else None


def _with_blanks_read(model: Model, runs: Runs) -> Runs:
    """Write `skipped` where the fit took empty cells to mean that."""
    doubtful = {ran: rows for ran, (rows, said) in empty_rows(model, runs).items() if len(rows) and not said}
    if runs.blank != "skipped" or not doubtful:
        return runs
    read, cells, position = Likelihood(model, [runs]), runs.cells.copy(), list(runs.columns)
    for ran, names in node_columns(model, runs).items():
        if str(ran) in doubtful:
            skipped = read.cells[:, list(read.columns).index(str(ran))] == NO
            for name in names:
                cells[skipped, position.index(name)] = 0 if name.endswith((".ran", ".attempts")) else SKIPPED
    return replace(runs, cells=cells, blank=None)
