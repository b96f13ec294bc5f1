"""A top event's draws with some parameters held at chosen values, on the circuit that is compiled already."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.engine.evaluation import Inputs, evaluate
from chainrisk_bayes.errors import ChainRiskError, listed, suggest
from chainrisk_bayes.exact.circuits import compiled, distinct_draws
from chainrisk_bayes.inference.priors import generator, share_groups
from chainrisk_bayes.model.chances import Split, parts
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.study.study import Study

_MOST_STEPS = 1.5e10  # Operations times scenarios, draws and evaluations: a few seconds.
_FEWEST_DRAWS = 200
SHUFFLES = 8
_MOST_DRAWS, _MOST_VALUES = 32_000, 10_000_000  # After shuffling.


def parameter_named(model: Model, name: object) -> str:
    """Return a parameter's own name, given that, an alias of it, or a shock's name for its probability."""
    wanted = f"{name}.probability" if name in model.shocks else str(name)
    if (own := model.aliases.get(wanted, wanted)) in model.parameters:
        return own
    if inner := [p for p in (*model.parameters, *model.aliases) if p.startswith((f"{wanted}[", f"{wanted}."))]:
        raise ChainRiskError(f"{wanted} stands for several parameters or none. Name one of {listed(inner)}.")
    hint = suggest(wanted, [*model.parameters, *model.aliases])
    raise ChainRiskError(f"There is no parameter {name!r}; a chance that the model leaves out is none. {hint}")


def ends_first(last: int, points: int) -> np.ndarray:
    """Return whole numbers from 0 to `last`, closest together at both ends."""
    return np.unique(np.round(last * np.sin(np.linspace(0, np.pi / 2, points)) ** 2)).astype(int)


def pooled(values: np.ndarray, columns: Sequence[np.ndarray], bins: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the size of each bin of `values`, finest in the tails, and each column's means in those bins."""
    order, edges = values.argsort(), ends_first(len(values), bins)
    sizes = np.diff(edges)
    return sizes, [np.add.reduceat(column[order], edges[:-1]) / sizes for column in columns]


class WhatIf:
    """Works on as many of the draws as `evaluations` of them can afford, spread evenly over the top event's ranks."""

    def __init__(self, study: Study, top: str, evaluations: int) -> None:
        self.study, self.model, self.top = study, study.model, top
        self.circuit, self._scenario_circuit = compiled(self.model).circuits_of(top)
        self.summation = study.chances.summation
        table, circuit = distinct_draws(study.table), self.circuit
        self.steps = (
            circuit.first_op + circuit.static + (len(circuit.ops) - circuit.static) * len(self.summation.scenarios)
        )
        self.notes: tuple[str, ...] = ()
        if (affordable := max(_FEWEST_DRAWS, int(_MOST_STEPS / (self.steps * max(evaluations, 1))))) < table.shape[1]:
            self.notes = (f"To bound the cost, this uses {affordable:,} of the {table.shape[1]:,} draws.",)
            ranks = ((np.arange(affordable) + 0.5) * table.shape[1] / affordable).astype(int)
            table = table[:, np.sort(study.chances.tops[top].argsort()[ranks])]
        self.table = np.array(table, order="C")
        self._rows = {c: Inputs.of(c, self.table, self.model.index) for c in (self.circuit, self._scenario_circuit)}

    @cached_property
    def siblings(self) -> dict[str, tuple[str, ...]]:
        """Each share's whole set of shares."""
        splits = (part for form in self.model.forms() for part in parts(form) if isinstance(part, Split))
        groups = [tuple(share.name for _, share in split.shares) for split in splits]
        return {name: group for group in groups for name in group}

    def row(self, name: str) -> np.ndarray:
        return self.table[self.model.index[name]]

    def on(self, table: np.ndarray) -> np.ndarray:
        def summed(circuit: Circuit) -> np.ndarray:
            inputs = self._rows[circuit]
            return evaluate(circuit, Inputs(table, inputs.rows, inputs.constants), self.summation.scenarios)[0]

        chance = summed(self.circuit)
        return np.minimum(chance / summed(self._scenario_circuit) if self.summation.sampled else chance, 1.0)

    def at(self, held: Mapping[str, float | np.ndarray]) -> np.ndarray:
        """Return the draws with these values. The other shares of a whole make room in proportion."""
        rows = dict(held)
        for group in {self.siblings[name] for name in held if name in self.siblings}:
            if others := [name for name in group if name not in held]:
                room = np.maximum(1 - sum(held[name] for name in group if name in held), 0.0)
                weights = np.array([self.row(name) for name in others])
                weights[:, weights.sum(axis=0) == 0] = 1.0
                rows |= dict(zip(others, room * weights / weights.sum(axis=0), strict=True))
        saved = {name: self.row(name).copy() for name in rows}
        try:
            for name, values in rows.items():
                self.row(name)[:] = values
            return self.on(self.table)
        finally:
            for name, values in saved.items():
                self.row(name)[:] = values

    def reshuffled(self) -> np.ndarray:
        """Return several times as many draws, made by pairing the draws of independent parameters anew."""
        times = max(1, min(SHUFFLES, _MOST_DRAWS // self.table.shape[1], _MOST_VALUES // max(self.table.size, 1)))
        block = {name: group for group, weights in share_groups(self.model.parameters).items() for name in weights}
        block |= dict.fromkeys(self.study.correlated, "")
        count, orders = self.table.shape[1], dict[str, np.ndarray]()
        table = np.empty((len(self.table), count * times))
        for name, row in zip(self.model.parameters, table, strict=True):
            if (key := block.get(name, name)) not in orders:
                random = generator(self.study.posterior.seed, f"shuffle {key}")
                orders[key] = np.concatenate([np.arange(count), *(random.permutation(count) for _ in range(times - 1))])
            row[:] = self.row(name)[orders[key]]
        return table
