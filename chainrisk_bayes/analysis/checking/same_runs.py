"""Sets fits of the same runs on the same rows, so that they can be compared run by run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.ledger.evidence import Evidence, Runs
from chainrisk_bayes.ledger.patterns import canonical
from chainrisk_bayes.study.study import Study


def on_same_rows(fits: Mapping[str, Study]) -> dict[str, Study]:
    """A covariate is given and not predicted, so a fit without it is put on the finer rows of the fit with it."""
    for name, study in fits.items():
        if not study.run_ledgers:
            raise ChainRiskError(f"{name} was fitted to no run ledger, so it has no runs to leave out.")
    first = max(fits, key=lambda name: len(_columns(fits[name])))
    widest = fits[first]
    covariates = widest.model.free_covariates
    aligned = {}
    for other, study in fits.items():
        lacking = _columns(widest).intersection(covariates) - _columns(study)
        if unshared := sorted((_columns(widest) ^ _columns(study)) - lacking):
            raise ChainRiskError(
                f"{first} and {other} cannot be compared, since only one of them predicts {listed(unshared)}. Give "
                "both models the same conditions, shocks, covariates and nodes to read: a condition that nothing is "
                "`by` will do, or a slope of 0."
            )
        binned_apart = covariates if lacking else ()
        if fingerprints(widest.run_ledgers, binned_apart) != fingerprints(study.run_ledgers, binned_apart):
            raise ChainRiskError(
                f"{first} and {other} were not fitted to the same runs. Give both the same ledgers in the same order, "
                "read in the same way, and write their conditions' levels in the same order."
            )
        rows = [_without(runs, lacking) for runs in widest.run_ledgers]
        aligned[other] = Study(study.model, study.posterior, rows) if lacking else study
    return aligned


def fingerprints(evidence: Sequence[Evidence], without: Collection[str]) -> list[tuple[str, str | None]]:
    ledgers = [ledger for ledger in evidence if isinstance(ledger, Runs)]
    return [(canonical(_without(runs, without)).digest, runs.blank) for runs in ledgers]


def _columns(study: Study) -> set[str]:
    return {column for runs in study.run_ledgers for column in runs.columns}


def _without(runs: Runs, names: Collection[str]) -> Runs:
    """Patterns that become equal stay apart."""
    columns = {name: values for name, values in runs.columns.items() if name not in names}
    return replace(runs, columns=columns, cells=runs.cells[:, [name in columns for name in runs.columns]])
