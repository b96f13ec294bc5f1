"""Our sampler beside PyMC's, on each bundled example that has a ledger.

A gap is the difference between the two means of a parameter or top event, in standard errors of that difference.
"""

import sys
import warnings

import arviz as az
import numpy as np

import chainrisk_bayes as cr
from benchmarks.measuring import ROOT, figure, timed

MOST_GAP = 4  # Of some 150 gaps in all, none should be larger.


def gaps(ours, theirs):
    """Return the gaps between the means, and those between the standard deviations."""
    first, second = (az.summary(result.idata, round_to="none") for result in (ours, theirs))
    varies = first["sd"] > 1e-12 * first["mean"].abs()
    return [
        ((first[what] - second[what]).abs() / np.hypot(first[f"mcse_{what}"], second[f"mcse_{what}"]))[varies]
        for what in ("mean", "sd")
    ]


def compare(name, ledger):
    pipeline = cr.example(name)
    our_seconds, ours = timed(lambda: pipeline.fit(ledger, seed=1))
    their_seconds, theirs = timed(lambda: pipeline.fit(ledger, seed=2, sampler="pymc"))
    of_means, of_spreads = gaps(ours, theirs)
    settled = all(found.code != "not_settled" for found in [*ours.notices, *theirs.notices])
    figure(
        f"{name}, {len(of_means)} figures; ours {our_seconds:.1f} s, PyMC {their_seconds:.0f} s",
        f"mean {of_means.max():.1f}, sd {of_spreads.max():.1f}",
        f"at most {MOST_GAP}",
        settled and max(of_means.max(), of_spreads.max()) <= MOST_GAP,
    )


def main(names):
    warnings.simplefilter("ignore", cr.ChainRiskWarning)
    for ledger in sorted((ROOT / "models").glob("*.csv")):
        name = ledger.name.partition(".")[0]
        if name in names or not names:
            compare(name, ledger)


if __name__ == "__main__":
    main(sys.argv[1:])
