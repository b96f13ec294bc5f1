"""The evidence that a result had before its last update, with the models that explain it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from chainrisk_bayes.inference.pairing import open_errors
from chainrisk_bayes.ledger.evidence import UPDATE, Counts, Evidence, Runs
from chainrisk_bayes.ledger.patterns import canonical
from chainrisk_bayes.model.chances import Dirichlet, Parameter, Pooled
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.edits import with_more_varied
from chainrisk_bayes.model.variation import SPREAD
from chainrisk_bayes.notices import Notice

FADED = 0.05  # Evidence that weighs less, and that is so small a part of the new, is fitted but no longer checked.
_RUNS = ""  # Stands beside the names of counts.


@dataclass(frozen=True, eq=False)
class Period:
    """Ledgers of one state of the system. Their rows say under `UPDATE` when they came.

    `model` is as written then, and `varied` has the errors and panels for which a fit added that tasks differ. `keys`
    gives the old value that stands in for each parameter that has changed since. If the system has changed at all, the
    period `ended` at that update, and keeps the `alarms` that its ledgers had then.
    """

    model: Model
    ledgers: tuple[Evidence, ...]
    varied: tuple[str, ...] = ()
    keys: Mapping[str, str] = field(default_factory=dict)
    ended: int | None = None
    alarms: tuple[Notice, ...] = ()

    @cached_property
    def fitted(self) -> Model:
        return with_more_varied(self.model, self.varied)

    @cached_property
    def parameters(self) -> Mapping[str, Parameter]:
        """Its parameters in their order, as the joint posterior has them."""
        renamed = (_renamed(parameter, self.keys) for parameter in self.fitted.parameters.values())
        return {parameter.name: parameter for parameter in renamed}

    def follows(self, node: str) -> bool:
        """Return whether a fit chooses for this period as for the present whether tasks differ at a node."""
        if not self.model.variation_is_auto or node in (*self.model.varied, *self.model.varied_panels):
            return False
        if node in self.model.panels:
            return f"{node}.spread" not in self.keys
        return SPREAD not in self.keys and node in open_errors(self.model)


def _renamed(parameter: Parameter, keys: Mapping[str, str]) -> Parameter:
    name = keys.get(parameter.name, parameter.name)
    prior = parameter.prior
    if isinstance(prior, Dirichlet):
        prefix = name.removesuffix(parameter.name)
        prior = replace(prior, group=prefix + prior.group, table=prior.table and prefix + prior.table)
    elif isinstance(prior, Pooled):
        prior = Pooled(keys.get(prior.centre, prior.centre), keys.get(prior.spread, prior.spread))
    return replace(parameter, name=name, prior=prior, before=keys.get(parameter.before, parameter.before))


def old_value(name: str, update: int) -> str:
    """Return the name of what a parameter was until an update. No user's name starts with a bracket."""
    return f"[before update {update}] {name}"


class Source(NamedTuple):
    """An earlier ledger as it was given. A counts ledger has no `runs`, and no `marks` of files or first rows."""

    update: int
    name: str
    digest: str
    runs: int = 0
    marks: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class History:
    """`weights` has the power to which each update's likelihood is raised, from the first fit's to the present 1.

    `periods` are in order of time. `changes` has what each update started again, by its number. Evidence with a
    weight under `faded` is not checked.
    """

    periods: tuple[Period, ...] = ()
    weights: tuple[float, ...] = (1.0,)
    sources: tuple[Source, ...] = ()
    changes: Mapping[int, Sequence[str]] = field(default_factory=dict)
    faded: float = FADED

    @property
    def updates(self) -> int:
        return len(self.weights) - 1

    @property
    def last_change(self) -> int:
        """The update that brought the first runs of the system as it is."""
        return max(self.changes, default=0)

    def joint(self, model: Model) -> Model:
        """Return the present model with the old values after its own parameters."""
        old = {name: each for period in self.periods for name, each in period.parameters.items()}
        old = {name: parameter for name, parameter in old.items() if name not in model.parameters}
        return replace(model, parameters={**model.parameters, **old}) if old else model

    def following(self, model: Model) -> Self:
        """Return the history in which tasks differ as they do in the present model."""
        chosen = (*model.varied, *model.varied_panels)
        periods = []
        for period in self.periods:
            own = [name for name in period.varied if name not in model.nodes or not period.follows(name)]
            varied = (*own, *filter(period.follows, chosen))
            periods.append(period if varied == period.varied else replace(period, varied=varied))
        return replace(self, periods=tuple(periods))

    def only_ended(self) -> Self:
        return replace(self, periods=tuple(period for period in self.periods if period.ended))

    def beside(self, evidence: Sequence[Evidence]) -> Self:
        """Return the history as it is checked with these new ledgers. A large one at a small weight can swamp them."""
        present = _sizes(numbered(ledger, self.updates) for ledger in evidence)
        new = {name: size for (_, name), size in present.items()}
        least = min(new.values(), default=0)
        faded = FADED
        for (update, name), size in _sizes(ledger for period in self.periods for ledger in period.ledgers).items():
            weight = self.weights[update]
            if weight * size > FADED * new.get(name, least):
                faded = min(faded, weight)
        return replace(self, faded=faded)

    def weighing(self, period: Period, least: float | None = None) -> list[Evidence]:
        """Return the part of a period's ledgers that has at least this weight, or else that has not faded."""
        kept = np.array(self.weights) >= (self.faded if least is None else least)
        return [part for ledger in period.ledgers for part in _of_updates(ledger, kept)]

    @property
    def is_pooled_whole(self) -> bool:
        """Whether all the evidence since the last change counts in full."""
        return self.weights[self.last_change] == 1


NO_HISTORY = History()


def numbered(ledger: Evidence, update: int) -> Evidence:
    """Return a ledger whose rows say which update brought them."""
    if isinstance(ledger, Counts):
        label = (UPDATE, str(update))
        return replace(ledger, rows=tuple(row._replace(labels=(*row.labels, label)) for row in ledger.rows))
    return replace(ledger, strata={**ledger.strata, UPDATE: np.full(len(ledger.counts), update)})


def update_of(counts: Counts) -> int:
    """Return the update that brought a counts ledger, or -1 for the present one."""
    return int(dict(counts.rows[0].labels).get(UPDATE, -1)) if counts.rows else -1


def _sizes(ledgers: Iterable[Evidence]) -> Counter[tuple[int, str]]:
    """Return the runs, and the trials of each count, that each update brought."""
    sizes: Counter[tuple[int, str]] = Counter()
    for ledger in ledgers:
        if isinstance(ledger, Runs):
            runs = np.bincount(ledger.strata[UPDATE], ledger.counts)
            sizes.update({(update, _RUNS): int(size) for update, size in enumerate(runs)})
        else:
            sizes.update({(update_of(ledger), name): trials for name, (_, trials) in ledger.totals.items()})
    return +sizes


def _of_updates(ledger: Evidence, kept: np.ndarray) -> Iterator[Evidence]:
    if isinstance(ledger, Runs):
        rows = kept[ledger.strata[UPDATE]]
        if rows.any():
            yield ledger if rows.all() else canonical(replace(ledger, counts=ledger.counts * rows))
    elif kept[update_of(ledger)]:
        yield ledger
