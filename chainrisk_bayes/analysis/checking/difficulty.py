"""How often nodes would fail together if a task's difficulty were all that they shared."""

import numpy as np

from chainrisk_bayes.analysis.checking.panel import Panel
from chainrisk_bayes.exact.scenarios import Grid
from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.study.checks.observed import NO, YES

FEWEST_NODES = 3  # Between two nodes, difficulty explains any coupling.
MOST_PATTERNS = 50_000
# Of weak normal priors, which keep the search finite.
_INTERCEPT_SCALE = 10.0
_LOADING_SCALE = 3.0


def expected_tables(panel: Panel) -> np.ndarray | None:
    """Return [first, second, cell], the chances of each pair's four cells; None if the ledger has too many patterns.

    Each node fails with logit p = a + b * difficulty, at the most probable a and b. All nodes have the same b, since
    loadings of their own could pass a cause that only some of them share off as difficulty.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, log_expit

    first, which = distinct_rows(panel.cells)
    if len(first) > MOST_PATTERNS:
        return None
    counts = np.bincount(which, panel.counts)
    failed = (panel.cells[first] == YES).astype(float)
    passed = (panel.cells[first] == NO).astype(float)
    points, weights = Grid(0.1, 5.5).line()
    precision = np.append(np.full(len(panel.nodes), _INTERCEPT_SCALE), _LOADING_SCALE) ** -2

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        logits = x[:-1, None] + x[-1] * points
        logs = failed @ log_expit(logits) + passed @ log_expit(-logits) + np.log(weights)
        peaks = logs.max(axis=1, keepdims=True)
        likely = np.exp(logs - peaks)
        totals = likely.sum(axis=1)
        likely *= (counts / totals)[:, None]
        slopes = (failed.T @ likely) * expit(-logits) - (passed.T @ likely) * expit(logits)
        gradient = np.append(slopes.sum(axis=1), (slopes @ points).sum())
        return precision @ x**2 / 2 - counts @ (np.log(totals) + peaks[:, 0]), precision * x - gradient

    start = np.append(np.log((counts @ failed + 0.5) / (counts @ passed + 0.5)), 1.0)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-13, "maxiter": 1000}).x
    sides = [expit(sign * (best[:-1, None] + best[-1] * points)) for sign in (-1, 1)]
    return np.stack([(a * weights) @ b.T for a in sides for b in sides], axis=-1)


def residual_tail(table: np.ndarray, chances: np.ndarray, effect: float) -> tuple[bool, float]:
    """Return whether a pair's odds ratio is above the expected one, and the two-sided tail of that gap."""
    from scipy.special import ndtr

    observed = table / effect + 0.5
    expected = chances * table.sum() / effect + 0.5
    gap = float(np.log(observed / expected) @ [1, -1, -1, 1])
    variance = max((1 / observed).sum(), (2 / (observed + expected)).sum())
    return gap > 0, float(2 * ndtr(-abs(gap) / np.sqrt(variance)))
