"""Whether a sampler's draws can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.errors import listed

MOST_R_HAT = 1.01
LEAST_EFFECTIVE = 400
MOST_DIVERGING = 0.002


@dataclass(frozen=True)
class Mixing:
    """R-hat, and the lesser of the bulk and tail effective sample sizes, by name."""

    r_hat: dict[str, float]
    effective: dict[str, float]

    @classmethod
    def of(cls, draws: Mapping[str, np.ndarray], chains: int) -> "Mixing":
        """Leave out what does not vary beyond rounding, whose ranks would be noise."""
        from arviz_stats.base import array_stats

        names = [name for name, values in draws.items() if np.ptp(values) > 1e-12 * np.abs(values).max()]
        if not names:
            return cls({}, {})
        stacked = np.array([draws[name] for name in names]).reshape(len(names), chains, -1)
        effective = np.fmin(array_stats.ess(stacked), array_stats.ess(stacked, method="tail", prob=(0.05, 0.95)))
        r_hat = array_stats.rhat(stacked)
        return cls(*(dict(zip(names, np.ravel(found).tolist(), strict=True)) for found in (r_hat, effective)))

    def poor(self, least_effective: float = LEAST_EFFECTIVE) -> list[str]:
        """Return the names whose chains disagree or say too little, worst first."""
        names = (
            n for n, r_hat in self.r_hat.items() if not (r_hat <= MOST_R_HAT and self.effective[n] >= least_effective)
        )
        return sorted(names, key=lambda name: -self.r_hat[name])

    def complaint(self) -> str | None:
        if not (names := self.poor()):
            return None
        figures = (
            f"R-hat up to {self.r_hat[names[0]]:.2f}, as few as {min(self.effective.values()):.0f} effective draws"
        )
        return f"Do not rely on the figures for {listed(names, 8)}: the sampler did not settle on them ({figures})."
