"""Whether a sampler's draws can be trusted: rank-normalised R-hat and effective sample size (Vehtari et al., 2021).

They are computed here because importing ArviZ takes longer than a small fit does. The tests hold them to ArviZ's.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.notices import Notice, notice

MOST_R_HAT = 1.01
LEAST_EFFECTIVE = 400
MOST_DIVERGING = 0.002


def effective_needed(draws: int) -> float:
    """Return the effective draws below which a sampler tries harder."""
    return max(LEAST_EFFECTIVE, draws / 10)


@dataclass(frozen=True)
class Mixing:
    """R-hat, and the lesser of the bulk and tail effective sample sizes, by name."""

    r_hat: dict[str, float]
    effective: dict[str, float]

    @classmethod
    def of(cls, draws: Mapping[str, np.ndarray], chains: int) -> Self:
        """Leave out what does not vary beyond rounding, whose ranks would be noise."""
        r_hat = {}
        effective = {}
        for name, values in draws.items():
            if np.ptp(values) > 1e-12 * np.abs(values).max():
                r_hat[name], effective[name] = _diagnose(values.reshape(chains, -1))
        return cls(r_hat, effective)

    def poor(self, least_effective: float = LEAST_EFFECTIVE) -> list[str]:
        """Return the names whose chains disagree or say too little, worst first."""

        def settled(name: str) -> bool:
            return self.r_hat[name] <= MOST_R_HAT and self.effective[name] >= least_effective

        names = [name for name in self.r_hat if not settled(name)]
        return sorted(names, key=lambda name: -self.r_hat[name])

    def notices(self, remedy: str = "") -> list[Notice]:
        names = self.poor()
        if not names:
            return []
        worst = self.r_hat[names[0]]
        fewest = min(self.effective.values())
        text = (
            f"Do not rely on the figures for {listed(names, 8)}: the sampler did not converge for them "
            f"(R-hat up to {worst:.3f}, where {MOST_R_HAT} is allowed; as few as {np.floor(fewest):.0f} effective "
            f"draws, where {LEAST_EFFECTIVE} are needed). {remedy}"
        )
        return [notice("not_settled", text.rstrip(), names)]


def _diagnose(chains: np.ndarray) -> tuple[float, float]:
    """Return R-hat and the effective sample size, with each chain split in two."""
    half = chains.shape[1] // 2
    halves = np.concatenate([chains[:, :half], chains[:, -half:]])
    bulk = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves)))
    tails = [(halves <= quantile).astype(float) for quantile in np.quantile(halves, (0.05, 0.95))]
    r_hat = max(_r_hat(bulk), _r_hat(folded))
    effective = min(_effective_size(series) for series in (bulk, *tails))
    return r_hat, effective


def _normal_scores(values: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(ties) - (ties - 1) / 2
    scores = ndtri((ranks - 3 / 8) / (values.size + 1 / 4))
    return scores[which].reshape(values.shape)


def _variances(chains: np.ndarray) -> tuple[float, float]:
    """Return the variance within chains, and that with their disagreement added."""
    within = float(chains.var(axis=1, ddof=1).mean())
    between = float(chains.mean(axis=1).var(ddof=1))
    return within, within * (1 - 1 / chains.shape[1]) + between


def _r_hat(chains: np.ndarray) -> float:
    within, overall = _variances(chains)
    return (overall / max(within, 1e-30)) ** 0.5


def _effective_size(chains: np.ndarray) -> float:
    within, overall = _variances(chains)
    if overall == 0:
        return float(chains.size)
    length = chains.shape[1]
    lags = length - length % 2
    spectrum = np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length)
    power = (np.abs(spectrum) ** 2).mean(axis=0)
    autocovariance = np.fft.irfft(power)[:lags] / length
    autocorrelation = 1 - (within - autocovariance) / overall
    autocorrelation[0] = 1
    # Geyer's rule: add pairs of lags for as long as they are positive, and never let them rise.
    pairs = autocorrelation.reshape(-1, 2).sum(axis=1)
    pairs = np.minimum.accumulate(pairs).clip(min=0)
    autocorrelation_time = max(2 * pairs.sum() - 1, 1 / np.log10(chains.size))
    return float(chains.size / autocorrelation_time)
