"""A top event's draws with some parameters held at chosen values, on the circuit that is compiled already."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from chainrisk_bayes.analysis.decisions.ranks import stratified
from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.engine.evaluation import Inputs, differentiate, evaluate
from chainrisk_bayes.errors import ChainRiskError, listed, suggest
from chainrisk_bayes.exact.circuits import compiled, distinct_draws
from chainrisk_bayes.exact.summation import Summation
from chainrisk_bayes.inference.priors import generator, share_groups
from chainrisk_bayes.model.chances import Split, parts
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.variation import KEY, SPREAD
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.approximations import ALARMING_ERROR, approximation_code
from chainrisk_bayes.study.independence import USUAL_SPREAD, erring, untested_errors
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import Accuracy, Verdict, verdict, within

SHUFFLES = 8
_MOST_WORK = 1.5e10  # Operations times scenarios, draws and evaluations: a few seconds.
_FEWEST_DRAWS = 200
_DRAWS_FOR_SLOPES = 32
_MOST_SHUFFLED_DRAWS = 32_000
_MOST_SHUFFLED_VALUES = 10_000_000
_TAIL = 0.1  # The draws in each tail this wide have their middle at the 5% and 95% points.
_CORRELATED_BLOCK = ""  # No parameter has this name.


def parameter_named(model: Model, name: object) -> str:
    """Return a parameter's own name, given that, an alias of it, or a shock's name for its probability."""
    wanted = f"{name}.probability" if name in model.shocks else str(name)
    own_name = model.aliases.get(wanted, wanted)
    if multiples := [each.name for each in model.parameters.values() if each.before == own_name]:
        raise ChainRiskError(f"{listed(multiples)} is a multiple of {own_name}, and would not follow it. Name that.")
    if own_name in model.parameters:
        return own_name
    if wanted in (KEY, SPREAD) and not model.varied:
        own = listed(f"{panel}.spread" for panel in model.varied_panels)
        remedy = f"Name {own}, or state" if own else "State"
        cause = "Nothing has shown how much tasks differ" if model.variation_is_auto else "Tasks are taken as alike"
        raise ChainRiskError(f"{cause}, so this model has no {SPREAD}. {remedy} `{KEY}: {{spread: 2}}`.")
    panel, _, key = wanted.rpartition(".")
    if key == "spread" and panel in model.panels:
        raise ChainRiskError(f"The panel {panel!r} has no spread in this model. Give it one, as in `spread: 2`.")
    if (key == "k" and panel in model.panels) or (key == "steps" and panel in model.agents):
        remedy = f"Compare designs that set_parameter gives another `{key}`."
        raise ChainRiskError(f"{wanted} is part of the design. {remedy}")
    known = [*model.parameters, *model.aliases]
    inner = [other for other in known if other.startswith((f"{wanted}[", f"{wanted}."))]
    if inner:
        raise ChainRiskError(f"{wanted} stands for several parameters or none. Name one of {listed(inner)}.")
    hint = suggest(wanted, known)
    raise ChainRiskError(f"There is no parameter {name!r}; a chance that the model leaves out is none. {hint}")


@dataclass(frozen=True, eq=False)
class Summed:
    """A top event's draws at some values, with the error of the sum there. That is None for an exact sum.

    `ask` puts the same question to another study's what-if. It `is_changed` unless all values are the posterior's.
    """

    draws: np.ndarray
    relative_error: float | None
    unseen: float
    ask: Callable[["WhatIf"], "Summed"]
    is_changed: bool = False

    @property
    def accuracy(self) -> Accuracy:
        """An error that would raise an alarm on a result carries no verdict here either."""
        error = self.relative_error or 0.0
        return Accuracy(relative=math.inf if error > ALARMING_ERROR else error, unseen=self.unseen)


class WhatIf:
    """Works on as many of the draws as `evaluations` of them can afford, spread evenly over the top event's ranks.

    `farthest` has the values that are likely to need the most scenarios.
    """

    def __init__(self, study: Study, top: str, evaluations: int, farthest: Mapping[str, float] | None = None) -> None:
        study.require_exact(top, "trying other values")
        self.study = study
        self.top = top
        self._model = study.model
        self._evaluations = evaluations
        self._farthest = farthest
        self._needed_independence = False
        self._exact = compiled(study.model, in_part=True)
        self._summation = study.chances.summation
        self._grids: dict[Hashable, Summation] = {}
        self._roughest: tuple[float, Summation] | None = None
        self._circuit, self._mass_circuit = self._exact.circuits_of(top)
        self._table = np.array(distinct_draws(study.table), order="C")
        self._all_draws = self._table.shape[1]
        self._means = self._table.mean(axis=1)
        self._table = self._affordable_draws(evaluations, farthest or {})
        self._means = self._table.mean(axis=1)
        self._inputs = {
            circuit: Inputs.of(circuit, self._table, study.model.index)
            for circuit in (self._circuit, self._mass_circuit)
        }

    def _affordable_draws(self, evaluations: int, farthest: Mapping[str, float]) -> np.ndarray:
        with self._holding(farthest) as summation:
            scenarios = max(len(summation.scenarios), len(self._summation.scenarios))
        work_per_draw = self._circuit.cost(scenarios) * max(evaluations, 1)
        affordable = max(_FEWEST_DRAWS, int(_MOST_WORK / work_per_draw))
        if affordable >= self._all_draws:
            return self._table
        positions = stratified(self.study.chances.tops[self.top], affordable)
        return np.ascontiguousarray(self._table[:, np.sort(positions)])

    @property
    def notices(self) -> list[Notice]:
        """What limits the figures that have been asked for so far."""
        notices = []
        if self._roughest:
            error, summation = self._roughest
            text = f"{summation.method}. Relative error at most {error:.1g} at the values tried."
            notices.append(notice(approximation_code(summation, error), text, [self.top]))
        draws = self._table.shape[1]
        if draws < self._all_draws:
            text = f"To bound the cost, this uses {draws:,} of the {self._all_draws:,} draws."
            notices.append(notice("fewer_draws", text, [self.top]))
        if self._needed_independence:
            untested = listed(erring(self._model, self._untested), 8)
            text = (
                f"At some of the values tried, {self.top} meets its target only if the errors of "
                f"{untested} are independent, and nothing has tested that. It is undecided there, "
                f"since it is not met if tasks differ as in most real systems (a spread of {USUAL_SPREAD:g}). Fit runs "
                f"that show two of those errors on one task, or if tasks are alike, state `{KEY}: none`."
            )
            notices.append(notice("needs_independence", text, [self.top]))
        return notices

    @cached_property
    def _share_sets(self) -> dict[str, tuple[str, ...]]:
        splits = [part for form in self._model.forms() for part in parts(form) if isinstance(part, Split)]
        share_sets = {}
        for split in splits:
            names = tuple(share.name for _, share in split.shares)
            share_sets.update(dict.fromkeys(names, names))
        return share_sets

    def share_set(self, name: str) -> tuple[str, ...]:
        """Return all the shares of the whole that a parameter is a share of. It is empty for any other parameter."""
        return self._share_sets.get(name, ())

    def uses(self, name: str) -> bool:
        """Return whether the top event's circuit reads a parameter."""
        return name in self._circuit.parameters

    def draws_of(self, name: str) -> np.ndarray:
        return self._table[self._model.index[name]]

    def slopes(self, names: Sequence[str]) -> np.ndarray:
        """Return slopes[name, draw] of the top event in a few draws. The circuit has to use these parameters."""
        inputs = replace(self._inputs[self._circuit], table=np.ascontiguousarray(self._table[:, :_DRAWS_FOR_SLOPES]))
        position = {name: place for place, name in enumerate(self._circuit.parameters)}
        return differentiate(self._circuit, inputs, [position[name] for name in names], self._summation.scenarios)[1]

    def on(self, table: np.ndarray) -> Summed:
        """Return the top event in each draw of another table from the same posterior."""
        return self._summed(table, self._summation, lambda other: other.on(other.extended(table)))

    def extended(self, table: np.ndarray) -> np.ndarray:
        """Return a table with the rows that it lacks, which have to be of fixed numbers."""
        return np.vstack([table, np.repeat(self._table[len(table) :, :1], table.shape[1], axis=1)])

    def at(self, held: Mapping[str, float]) -> Summed:
        """Return the top event with these values. The other shares of a whole make room in proportion."""
        with self._holding(held) as summation:
            summed = self._summed(self._table, summation, lambda other: other.at(held))
        return replace(summed, is_changed=bool(held))

    @cached_property
    def as_given(self) -> Summed:
        return self.at({})

    def in_tail(self, name: str, *, high: bool) -> Summed:
        """Return the top event in the tenth of the draws in which a parameter is highest, or lowest."""
        ordered = self.as_given.draws[self.draws_of(name).argsort()]
        size = max(1, round(_TAIL * len(ordered)))
        draws = ordered[-size:] if high else ordered[:size]
        return replace(self.as_given, draws=draws, ask=lambda other: other.in_tail(name, high=high))

    def verdict(self, summed: Summed, target: float | None, replaced: Collection[str] = ()) -> Verdict | None:
        """Return the study's verdict on the top event with other values of the `replaced` parameters."""
        needs_independence = partial(self._needs_independence, summed)
        return self.study.verdict_if(self.top, summed.draws, summed.accuracy, target, replaced, needs_independence)

    @cached_property
    def _untested(self) -> list[str]:
        return untested_errors(self._model, self.study.posterior, at_any_value=True)

    @cached_property
    def at_usual_spread(self) -> "WhatIf | None":
        """The what-if in which the errors that nothing has tested for independence differ between tasks, if any."""
        if not self._untested:
            return None
        return WhatIf(self.study.if_tasks_differ(self._untested), self.top, self._evaluations, self._farthest)

    def _needs_independence(self, summed: Summed, target: float) -> bool:
        varied = self.at_usual_spread
        if varied is None:
            return False
        draws = summed.ask(varied).draws
        # The ledger's own count speaks for the system as it is, and so for one that is no worse on hard tasks.
        is_no_worse = not summed.is_changed or within(draws.mean(), varied.as_given.draws.mean())
        if verdict(draws, target) == "met" or (is_no_worse and self.study.ledger_meets(self.top, target)):
            return False
        self._needed_independence = True
        return True

    def _summed(self, table: np.ndarray, summation: Summation, ask: Callable[["WhatIf"], Summed]) -> Summed:
        def total(circuit: Circuit) -> np.ndarray:
            return evaluate(circuit, replace(self._inputs[circuit], table=table), summation.scenarios)[0]

        chances = total(self._circuit)
        if summation.sampled:
            chances = chances / total(self._mass_circuit)
        error = self._exact.errors_under(summation).get(self.top)
        if error and (self._roughest is None or error > self._roughest[0]):
            self._roughest = (error, summation)
        return Summed(np.minimum(chances, 1.0), error, summation.unseen, ask)

    @contextmanager
    def _holding(self, held: Mapping[str, float]) -> Iterator[Summation]:
        """Put values into the table for a while, and yield scenarios that suit them."""
        changed: dict[str, float | np.ndarray] = dict(held)
        for share_set in set(map(self.share_set, held)):
            changed.update(self._rescaled_shares(share_set, held))
        # The table is changed in place and put back, since a copy of it can cost more than the evaluation.
        saved = {name: self.draws_of(name).copy() for name in changed}
        try:
            self._write(changed)
            yield self._summation_at(held) if held else self._summation
        finally:
            self._write(saved)

    def _summation_at(self, held: Mapping[str, float]) -> Summation:
        """Choosing a grid can cost more than the sum, so the last one serves values that agree to two digits."""
        nearby = tuple((name, f"{value:.2g}", f"{1 - value:.2g}") for name, value in held.items())
        if nearby in self._grids:
            return self._grids[nearby]
        summation = self._exact.summation_after(self._summation, self._means, self._table)
        if summation.grid:
            self._grids = {nearby: summation}
        return summation

    def _write(self, rows: Mapping[str, float | np.ndarray]) -> None:
        for name, values in rows.items():
            self.draws_of(name)[:] = values

    def _rescaled_shares(self, share_set: tuple[str, ...], held: Mapping[str, float]) -> dict[str, np.ndarray]:
        """Return the draws of the shares that are not held, scaled to fill what the held ones leave."""
        free = [name for name in share_set if name not in held]
        if not free:
            return {}
        taken = sum(held[name] for name in share_set if name in held)
        room = max(1 - taken, 0.0)
        weights = np.array([self.draws_of(name) for name in free])
        weights[:, weights.sum(axis=0) == 0] = 1.0
        return dict(zip(free, room * weights / weights.sum(axis=0), strict=True))

    def reshuffled(self) -> np.ndarray:
        """Return a table of several times as many draws, made by pairing the draws of independent parameters anew."""
        draws = self._table.shape[1]
        most = min(SHUFFLES, _MOST_SHUFFLED_DRAWS // draws, _MOST_SHUFFLED_VALUES // max(self._table.size, 1))
        copies = max(1, most)
        table = np.empty((len(self._table), draws * copies))
        for block, names in self._independent_blocks().items():
            random = generator(self.study.seed, f"shuffle {block}")
            permutations = [random.permutation(draws) for _ in range(copies - 1)]
            order = np.concatenate([np.arange(draws), *permutations])
            for name in names:
                table[self._model.index[name]] = self.draws_of(name)[order]
        return table

    def _independent_blocks(self) -> dict[str, list[str]]:
        """Return the parameters in blocks whose draws have to stay together."""
        block_of = {name: name for name in self._model.parameters}
        for group, shares in share_groups(self._model.parameters).items():
            block_of.update(dict.fromkeys(shares, group))
        block_of.update(dict.fromkeys(self.study.correlated, _CORRELATED_BLOCK))
        blocks: dict[str, list[str]] = {}
        for name, block in block_of.items():
            blocks.setdefault(block, []).append(name)
        return blocks
