"""The minimal cut sets of a top gate: counted, and listed from the likeliest down."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.engine.cutsets import Family, minimal_cut_sets
from chainrisk_bayes.engine.diagram import TooManyNodes
from chainrisk_bayes.engine.modules import simplified
from chainrisk_bayes.engine.solving import diagrams_of, likely_order
from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.model import options
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.estimates import HIGH, LOW, estimates
from chainrisk_bayes.trees.quantified import QuantifiedTree, Sample
from chainrisk_bayes.wording import counted

MOST_LISTED = 100_000
_SPARE = 200  # Further sets to look at, where their order by mean chance can differ from that at the mean chances.
_DIGITS = 12
_TOGETHER = 4
_MOST_CELLS = 2e8  # Sets times draws.
_MOST_MERGED = 20_000
_SINGLE_POINTS_NAMED = 12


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
        logic = quantified.logic
        events = list(quantified.tree.events.values())
        formula, root = simplified(*logic.for_cut_sets(top))
        if most is None:
            order = quantified.order(top)
            budget = quantified.budget
            nodes, (diagram,) = quantified.diagrams(formula, [root], top)
        else:
            order = logic.gathered(likely_order(formula, root))
            budget = quantified.budget // 4
            truncation = ([number for number, event in enumerate(events) if event.counts_in_order], most)
            nodes, (diagram,) = diagrams_of(formula, [root], order, budget, truncation)
        if diagram < 0:
            raise TooManyNodes(f"The cut sets of {top} need over {budget:,} diagram nodes.")

        level_of = {events[number].name: level for level, number in enumerate(order)}
        choices = [range(level_of[names[0]], level_of[names[-1]] + 1) for names in quantified.tree.choices.values()]
        is_failure = np.array([events[number].counts_in_order for number in order], np.int64)
        monotone = logic.formula.monotone(logic.literals[top])
        diagram_is_monotone = monotone and most is None and not choices
        family = minimal_cut_sets(nodes, int(diagram), is_failure, choices, budget, monotone=diagram_is_monotone)
        return cls(quantified, top, family, order, monotone)

    def top_diagram(self) -> tuple[np.ndarray, int]:
        """Return the top gate's own BDD, in the order of the sets."""
        solution = self.quantified.solution(self.top)
        if solution.bdd:
            return solution.bdd
        nodes, (root,) = diagrams_of(solution.formula, [solution.root], self.order, self.quantified.budget)
        if root < 0:
            raise TooManyNodes(f"{self.top} as one diagram needs over {self.quantified.budget:,} nodes.")
        return nodes, int(root)

    def count(self, order: int | None = None) -> int:
        return self.family.count(_optional_bound("order", order))

    @cached_property
    def single_points(self) -> int:
        """The failures that suffice alone. One counts once, at however many levels, routes or values it has a set."""
        sets = self.family.count(1) - self.family.count(0)
        events = list(self.quantified.tree.events.values())
        if sets > _MOST_MERGED or all(event.counts_in_order for event in events):
            return sets
        found = self.family.likeliest(np.ones(len(self.order)), order=1)
        members = (events[self.order[level]] for _, levels in found for level in levels)
        return len({event.short or event.name for event in members if event.counts_in_order})

    def table(
        self, limit: int | None = 100, order: int | None = None, cutoff: float | str | None = None
    ) -> pd.DataFrame:
        """Return the likeliest sets, with their share of the top gate's probability."""
        sample = self.quantified.sample()
        table, draws = self.likeliest(sample, limit, order, cutoff)
        total = sample.chances(self.quantified.solution(self.top).circuit)[0]
        possible = total > 0
        shares = np.full((3, len(table)), np.nan)
        if possible.any() and len(table):
            each = np.minimum(draws[:, possible] / total[possible], 1.0)
            shares = np.vstack([each.mean(axis=1), np.quantile(each, (LOW, HIGH), axis=1)])
        table[["share", "share_low", "share_high"]] = shares.T
        table["single_point"] = table["order"] == 1
        table["ids"] = self._ids(table)
        notes = ["Cut sets overlap, so their shares need not add up to 1.", *self.notes, *sample.notes]
        table.attrs["notes"] = (*notes, *table.attrs["notes"])
        return table

    def _ids(self, table: pd.DataFrame) -> pd.Series:
        ids = self.quantified.tree.ids
        return pd.Series([tuple(ids[name] for name in names) for names in table["events"]], dtype=object)

    @property
    def notes(self) -> tuple[str, ...]:
        if self.monotone:
            return ()
        return (
            "The tree has negations, and its cut sets leave out the complemented events: that some other thing did "
            "not go wrong. So a set's chance and share are upper bounds on its part in the top event.",
        )

    def likeliest(
        self, sample: Sample, limit: int | None, order: int | None, cutoff: float | str | None
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the sets with their estimates, and their chances draw by draw."""
        limit = _optional_bound("limit", limit)
        order = _optional_bound("order", order)
        least = 0.0 if cutoff is None else options.chance(cutoff, "cutoff") * (1 - 10.0**-_DIGITS)
        sample = replace(sample, table=self.quantified.happenings(sample))
        mean_chances = sample.summed(sample.table).mean(axis=1)
        sets = self._candidates(mean_chances[self.order], len(sample.positions), limit, order, least)
        if self.quantified.tree.has_latents:
            sets += self._candidates(self._norms(sample)[self.order], len(sample.positions), limit, order, least)
            sets = list(map(list, dict.fromkeys(map(tuple, sets))))
        draws = np.array([sample.together([self.order[level] for level in levels]) for levels in sets])
        draws = draws.reshape(-1, len(sample.positions))
        table = self._described(sets, draws)

        # Means are rounded, so that sets which tie are ranked by order and name.
        means = [float(f"{mean:.{_DIGITS}e}") for mean in table["mean"]]
        keys = list(zip((-mean for mean in means), table["order"], table["events"], strict=True))
        ranked = sorted(range(len(sets)), key=keys.__getitem__)
        kept = [row for row in ranked if means[row] >= least][:limit]
        table = table.iloc[kept].reset_index(drop=True)
        table.attrs["notes"] = ()
        if self._correlated and len(sets) < self.family.count(order):
            table.attrs["notes"] = (
                f"Events share uncertain values, so these are the likeliest of the {len(sets):,} sets that lead with "
                "every event at its mean chance.",
            )
        return table, draws[kept]

    def _norms(self, sample: Sample) -> np.ndarray:
        """Return a norm of each event's chance, since events that rise together make a long set far likelier.

        By Hölder's inequality, a product of pth norms is at least the chance of a set with up to p such events.
        """
        power = _TOGETHER if sample.points else 1
        norms = sample.summed(sample.table**power).mean(axis=1) ** (1 / power)
        if sample.ballots:
            of_ballots = sample.ballots.norms(self.quantified.tree.most_members)
            norms[list(of_ballots)] = list(of_ballots.values())
        return norms

    def _candidates(
        self, means: np.ndarray, draws: int, limit: int | None, order: int | None, least: float
    ) -> list[list[int]]:
        """Return the levels in each of the sets that lead with every event at its mean chance."""
        most = min(MOST_LISTED, int(_MOST_CELLS / draws))
        if limit is None or limit > most:
            wanted = most + 1
        elif self._correlated:
            wanted = min(2 * limit + _SPARE, most)
        else:
            wanted = limit
        if self._correlated:
            least /= 100
        sets = []
        for chance, levels in itertools.islice(self.family.likeliest(means, order), wanted):
            if not chance >= least:
                break
            sets.append(list(levels))
        if len(sets) > most:
            raise LimitError(f"At most {most:,} cut sets are listed at once. Set `limit`, `order` or `cutoff`.")
        return sets

    def _described(self, sets: list[list[int]], draws: np.ndarray) -> pd.DataFrame:
        """Return each set's events, order and estimates."""
        names = [event.short or event.name for event in self.quantified.tree.events.values()]
        members = []
        for levels in sets:
            in_running_order = sorted(self.order[level] for level in levels)
            members.append(tuple(names[number] for number in in_running_order))
        table = estimates({str(row): chance for row, chance in enumerate(draws)}).reset_index(drop=True)
        table.insert(0, "events", pd.Series(members, dtype=object))
        table.insert(1, "order", np.array([self.family.weights[levels].sum() for levels in sets], int))
        return table

    @cached_property
    def _correlated(self) -> bool:
        """Whether two events rest on one deviate, so that the mean of a product is not the product of the means."""
        tree = self.quantified.tree
        uses = Counter(name for event in tree.events.values() for name in tree.rests_on(event.chance))
        return max(uses.values(), default=0) > 1

    def answer(self, limit: int | None, order: int | None, cutoff: float | str | None) -> Answer:
        table = self.table(limit, order, cutoff)
        figures = {"count": self.count(), "single_points": self.single_points}
        joined = {column: table[column].map(", ".join) for column in ("events", "ids")}
        shown = table.assign(**joined)[["events", "ids", "order", "mean", "low", "high", "share"]]
        title = f"The likeliest {len(table):,} of the {figures['count']:,} minimal cut sets of {self.top}"
        notes = table.attrs["notes"]
        if self.quantified.tree.has_latents:
            notes += self.quantified.tree.notes
        return Answer("cut_sets", title, shown, self._conclusion(figures["count"]), figures, notices=methods(notes))

    def _conclusion(self, count: int) -> Conclusion:
        total = f"The tree has {counted(count, 'minimal cut set')}."
        if not self.single_points:
            return Conclusion(f"No single failure leads to {self.top}.", total)
        lowest_orders = self.table(_SINGLE_POINTS_NAMED + 1 + self.family.count(0), order=1)
        sets = lowest_orders.query("single_point")["events"][:_SINGLE_POINTS_NAMED]
        events = {event.short or event.name: event for event in self.quantified.tree.events.values()}
        names = dict.fromkeys(name for each in sets for name in each if events[name].counts_in_order)
        unnamed = self.single_points - len(names)
        more = f" and {unnamed:,} more" if unnamed > 0 else ""
        return Conclusion(
            f"{self.top} has {counted(self.single_points, 'single point')} of failure.",
            f"Each of these is enough on its own: {listed(names)}{more}. {total}",
            step="Put a barrier behind the likeliest.",
        )


def _optional_bound(name: str, value: int | None) -> int | None:
    return None if value is None else whole_number(name, value, least=0)
