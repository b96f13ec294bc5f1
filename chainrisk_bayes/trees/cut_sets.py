"""The minimal cut sets of a top gate: counted, and listed from the likeliest down."""

import itertools
import numbers
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chainrisk_bayes.engine.cutsets import Family, minimal_cut_sets
from chainrisk_bayes.engine.diagram import TooManyNodes
from chainrisk_bayes.engine.modules import simplified
from chainrisk_bayes.engine.solving import diagrams_of, likely_order
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.estimates import HIGH, LOW, estimates
from chainrisk_bayes.trees.quantified import QuantifiedTree, Sample

MOST_LISTED = 100_000
_SPARE = 200  # Further sets to look at, where their order by mean chance can differ from that at the mean chances.
_DIGITS = 12


@dataclass(frozen=True, eq=False)
class CutSets:
    """`order` has the event at each level of the diagrams."""

    quantified: QuantifiedTree
    top: str
    family: Family
    order: list[int]
    monotone: bool

    @classmethod
    def of(cls, quantified: QuantifiedTree, top: str, *, most: int | None = None) -> "CutSets":
        """With `most`, find only the sets up to that order, which needs no exact solution."""
        logic, events = quantified.logic, list(quantified.tree.events.values())
        formula, root = simplified(*logic.for_cut_sets(top))
        order = quantified.order(top) if most is None else logic.gathered(likely_order(formula, root))
        within = None if most is None else ([n for n, event in enumerate(events) if not event.choice], most)
        budget = quantified.budget if most is None else quantified.budget // 4
        nodes, (found,) = diagrams_of(formula, [root], order, budget, within)
        if found < 0:
            raise TooManyNodes(f"The cut sets of {top} need over {budget:,} diagram nodes.")
        level = {events[number].name: position for position, number in enumerate(order)}
        choices = [range(level[levels[0]], level[levels[-1]] + 1) for levels in quantified.tree.choices.values()]
        weights, monotone = (
            np.array([events[n].role != "state" for n in order], np.int64),
            logic.formula.monotone(logic.literals[top]),
        )
        plain = monotone and most is None and not choices
        family = minimal_cut_sets(nodes, int(found), weights, choices, budget, monotone=plain)
        return cls(quantified, top, family, order, monotone)

    def top_diagram(self) -> tuple[np.ndarray, int]:
        """Return the top gate's own BDD, in the order of the sets."""
        solution = self.quantified.solution(self.top)
        nodes, (root,) = diagrams_of(solution.formula, [solution.root], self.order, self.quantified.budget)
        if root < 0:
            raise TooManyNodes(f"{self.top} as one diagram needs over {self.quantified.budget:,} nodes.")
        return nodes, int(root)

    def count(self, order: int | None = None) -> int:
        return self.family.count(whole_number("order", order))

    def table(self, limit: int | None = 100, order: int | None = None, cutoff: float | None = None) -> pd.DataFrame:
        """Return the likeliest sets, with their share of the top gate's probability."""
        quantified, sample = self.quantified, self.quantified.sample()
        table, draws = self.likeliest(sample, limit, order, cutoff)
        total = sample.chances(quantified.solution(self.top).circuit)[0]
        possible, shares = total > 0, np.full((3, len(table)), np.nan)
        if possible.any() and len(table):
            each = np.minimum(draws[:, possible] / total[possible], 1.0)
            shares = np.vstack([each.mean(axis=1), np.quantile(each, (LOW, HIGH), axis=1)])
        table[["share", "share_low", "share_high"]] = shares.T
        table["single_point"] = table["order"] == 1
        notes = ["Cut sets overlap, so their shares need not add up to 1.", *self.notes, *sample.notes]
        table.attrs["notes"] = (*notes, *table.attrs["notes"])
        return table

    @property
    def notes(self) -> tuple[str, ...]:
        if self.monotone:
            return ()
        return (
            "The tree has negations, and its cut sets leave out the complemented events: that some other thing did "
            "not go wrong. So a set's chance and share are upper bounds on its part in the top event.",
        )

    def likeliest(
        self, sample: Sample, limit: int | None, order: int | None, cutoff: float | None
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the sets with their estimates, and their chances draw by draw."""
        limit, order = whole_number("limit", limit), whole_number("order", order)
        if cutoff is not None and not (isinstance(cutoff, numbers.Real) and 0 <= cutoff <= 1):
            raise ChainRiskError(f"cutoff has to be a chance between 0 and 1, not {cutoff!r}.")
        chances, events = self.quantified.happenings(sample)[self.order], list(self.quantified.tree.events.values())
        exact, least = not self._correlated(), (cutoff or 0.0) * (1 - 10.0**-_DIGITS)
        most = min(MOST_LISTED, int(2e8 / len(sample.positions)))
        wanted = most + 1 if limit is None or limit > most else limit if exact else min(2 * limit + _SPARE, most)
        found = self.family.likeliest(sample.summed(chances).mean(axis=1), order)
        above = itertools.takewhile(lambda entry: entry[0] >= (least if exact else least / 100), found)
        sets = [list(levels) for _, levels in itertools.islice(above, wanted)]
        if len(sets) > most:
            raise LimitError(f"At most {most:,} cut sets are listed at once. Set `limit`, `order` or `cutoff`.")
        draws = np.array([sample.summed(chances[levels].prod(axis=0)) for levels in sets]).reshape(
            -1, len(sample.positions)
        )
        table = estimates(dict(zip(map(str, range(len(sets))), draws, strict=True))).reset_index(drop=True)
        members = [[events[number] for number in sorted(self.order[level] for level in levels)] for levels in sets]
        table.insert(0, "events", pd.Series([tuple(e.short or e.name for e in held) for held in members], dtype=object))
        table.insert(1, "order", np.array([self.family.weights[levels].sum() for levels in sets], int))
        keys = [(-float(f"{row.mean:.{_DIGITS}e}"), row.order, row.events) for row in table.itertuples()]
        kept = [row for row in sorted(range(len(sets)), key=keys.__getitem__) if -keys[row][0] >= least][:limit]
        table, notes = table.iloc[kept].reset_index(drop=True), []
        if not exact and len(sets) < self.family.count(order):
            notes.append(
                f"Events share uncertain values, so these are the likeliest of the {len(sets):,} sets that lead with "
                "every event at its mean chance."
            )
        table.attrs["notes"] = tuple(notes)
        return table, draws[kept]

    def _correlated(self) -> bool:
        """Whether two events rest on one deviate, so that the mean of a product is not the product of the means."""
        tree = self.quantified.tree
        uses = Counter(name for event in tree.events.values() for name in tree.rests_on(event.chance))
        return max(uses.values(), default=0) > 1

    def answer(self, limit: int | None, order: int | None, cutoff: float | None) -> Answer:
        table, singles = self.table(limit, order, cutoff), self.family.count(1) - self.family.count(0)
        first = self.table(13 + self.family.count(0), 1).query("single_point")["events"].map(" with ".join)
        advice = f"No single failure leads to {self.top}."
        if singles:
            more = f" and {singles - 12:,} more" if singles > 12 else ""
            advice = f"Single points of failure: {listed(first[:12])}{more}. Put a barrier behind the likeliest."
        figures = {"count": self.count(), "single_points": singles}
        shown = table.assign(events=table["events"].map(", ".join))[["events", "order", "mean", "low", "high", "share"]]
        title = f"The likeliest {len(table):,} of the {figures['count']:,} minimal cut sets of {self.top}"
        return Answer("cut_sets", title, shown, advice, figures, notices=methods(table.attrs["notes"]))


def whole_number(name: str, value: int | None) -> int | None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 0):
        raise ChainRiskError(f"{name} has to be a whole number from 0 up, or None, not {value!r}.")
    return None if value is None else int(value)
