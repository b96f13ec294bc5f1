"""Whether a sampler's draws can be trusted: rank-normalised R-hat and effective sample size (Vehtari et al., 2021).

They are computed here because importing ArviZ takes longer than a small fit does. The tests hold them to ArviZ's.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.notices import Notice, notice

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
        names = [name for name, values in draws.items() if np.ptp(values) > 1e-12 * np.abs(values).max()]
        if not names:
            return cls({}, {})
        r_hat, effective = zip(*(_judge(draws[name].reshape(chains, -1)) for name in names), strict=True)
        return cls(dict(zip(names, r_hat, strict=True)), dict(zip(names, effective, strict=True)))

    def poor(self, least_effective: float = LEAST_EFFECTIVE) -> list[str]:
        """Return the names whose chains disagree or say too little, worst first."""
        names = (
            n for n, r_hat in self.r_hat.items() if not (r_hat <= MOST_R_HAT and self.effective[n] >= least_effective)
        )
        return sorted(names, key=lambda name: -self.r_hat[name])

    def notices(self) -> list[Notice]:
        if not (names := self.poor()):
            return []
        figures = (
            f"R-hat up to {self.r_hat[names[0]]:.2f}, as few as {min(self.effective.values()):.0f} effective draws"
        )
        text = f"Do not rely on the figures for {listed(names, 8)}: the sampler did not settle on them ({figures})."
        return [notice("not_settled", text, names)]


def _judge(chains: np.ndarray) -> tuple[float, float]:
    half = chains.shape[1] // 2
    halves = np.concatenate([chains[:, :half], chains[:, -half:]])
    scores = _normal_scores(halves)
    r_hat = max(_r_hat(scores), _r_hat(_normal_scores(np.abs(halves - np.median(halves)))))
    tails = (halves <= point for point in np.quantile(halves, (0.05, 0.95)))
    return r_hat, min(_effective(series * 1.0) for series in (scores, *tails))


def _normal_scores(values: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(ties) - (ties - 1) / 2
    return ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[which].reshape(values.shape)


def _variances(chains: np.ndarray) -> tuple[float, float]:
    """Return the variance within chains, and that with their disagreement added."""
    within = float(chains.var(axis=1, ddof=1).mean())
    return within, within * (1 - 1 / chains.shape[1]) + float(chains.mean(axis=1).var(ddof=1))


def _r_hat(chains: np.ndarray) -> float:
    within, overall = _variances(chains)
    return (overall / max(within, 1e-30)) ** 0.5


def _effective(chains: np.ndarray) -> float:
    length, (within, overall) = chains.shape[1], _variances(chains)
    if overall == 0:
        return float(chains.size)
    spectrum = np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length)
    covariance = np.fft.irfft((np.abs(spectrum) ** 2).mean(axis=0))[: length // 2 * 2] / length
    correlation = 1 - (within - covariance) / overall
    correlation[0] = 1
    # Geyer's rule: add pairs of lags for as long as they are positive, and never let them rise.
    pairs = np.minimum.accumulate(correlation.reshape(-1, 2).sum(axis=1)).clip(min=0)
    return float(chains.size / max(2 * pairs.sum() - 1, 1 / np.log10(chains.size)))
