"""A design with the draws that it is judged on, and what puts its verdicts in doubt."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chainrisk_bayes.analysis.decisions import options
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.exact.circuits import Chances, compiled
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.model.chances import Pooled
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.study.contributions import Contributions, contributions
from chainrisk_bayes.study.estimates import HIGH, LOW, chance_met, verdict


@dataclass(frozen=True, eq=False)
class Basis:
    """`ledgers` holds the digests of the evidence behind the draws."""

    model: Model
    posterior: Posterior
    ledgers: tuple[str, ...] = ()

    @property
    def table(self) -> np.ndarray:
        return self.posterior.table

    @cached_property
    def chances(self) -> Chances:
        return compiled(self.model).evaluate(self.table)

    @cached_property
    def entangled(self) -> frozenset[str]:
        """The parameters whose draws may depend on each other's, shares of one whole aside."""
        pools = {name: p.prior for name, p in self.model.parameters.items() if isinstance(p.prior, Pooled)}
        names = {*self.posterior.sampled, *pools, *(n for pool in pools.values() for n in (pool.centre, pool.spread))}
        return frozenset(name for name in names if self.model.parameters[name].uncertain)

    def source(self, name: str) -> str:
        return self.posterior.informed.get(name, self.model.parameters[name].source)

    def exact_top(self, top: str, job: str) -> str:
        if self.model.top_events[top].timed:
            raise ChainRiskError(
                f"{top} rests on a deadline or budget, so only simulation gives it, and {job} needs exact chances. "
                "Ask about another top event, or analyse each variant of the model in turn."
            )
        return top

    def target(self, top: str, given: float | str | None) -> float | None:
        return self.model.top_events[top].target if given is None else options.chance_or_tier(given)

    def rests_on(self, top: str) -> list[str]:
        used = set(compiled(self.model).circuits_of(top)[0].parameters)
        return [name for name in self.model.parameters if name in used]

    def doubt(self, top: str, replaced: Collection[str] = ()) -> str:
        """Say why no verdict on a top event can stand, if so. The `replaced` parameters no longer count."""
        fit = self.posterior
        if not (fit.refuted or fit.unsettled):
            return ""
        used = set(self.rests_on(top)).difference(replaced)
        if (refuted := sorted(set(fit.refuted).difference(replaced))) and not used.isdisjoint(fit.tainted):
            return f"{top} rests on {listed(refuted)}, which the ledger refutes: give that a prior and fit again."
        # A what-if can lean on a parameter that the fitted top event did not feel.
        if unsettled := sorted({top, *used}.intersection(fit.unsettled)):
            return f"The sampler did not settle on {listed(unsettled, 4)}, so no verdict on {top} can stand."
        return ""

    def verdict(self, top: str, draws: np.ndarray, target: float | None, replaced: Collection[str] = ()) -> str | None:
        if target is None:
            return None
        unseen = draws.mean() <= target < 2 * self.chances.summation.unseen  # Sampled scenarios cannot show so little.
        return (
            "undecided"
            if unseen or self.doubt(top, replaced)
            else verdict(draws, target, self.chances.errors.get(top, 0.0))
        )

    def judged(
        self, top: str, draws: np.ndarray, target: float | None, replaced: Collection[str] = ()
    ) -> dict[str, object]:
        """Return a table's row for these draws of a top event."""
        row: dict[str, object] = dict(interval(draws))
        if target is None:
            return row
        return row | {
            "probability_met": chance_met(draws, target),
            "verdict": self.verdict(top, draws, target, replaced),
        }

    def causes(self, top: str) -> Contributions:
        return contributions(self.model, top, self.table, self.chances.summation)

    def cautions(self, top: str) -> tuple[str, ...]:
        """Return the notes that every analysis of this top event carries."""
        notes = [self.doubt(top)]
        if error := self.chances.errors.get(top):
            notes.append(f"{self.chances.summation.method}. Relative error at most {error:.1g} as the model stands.")
        return tuple(filter(None, notes))


def interval(draws: np.ndarray, prefix: str = "") -> Mapping[str, float]:
    """Return mean, low and high; with a prefix, as PREFIX, PREFIX_low and PREFIX_high."""
    low, high = np.quantile(draws, (LOW, HIGH)).tolist()
    mean = float(draws[0] if (draws == draws[0]).all() else draws.mean())
    names = (prefix, f"{prefix}_low", f"{prefix}_high") if prefix else ("mean", "low", "high")
    return dict(zip(names, (mean, low, high), strict=True))
