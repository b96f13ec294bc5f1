"""The workload that a model leaves to its ledgers, and how far those reach in each covariate."""

from collections.abc import Iterator, Sequence

import numpy as np

from chainrisk_bayes.inference.selected import run_ledgers
from chainrisk_bayes.ledger.covariates import values_in
from chainrisk_bayes.ledger.evidence import EMPTY, Evidence, Runs
from chainrisk_bayes.model.covariates import Mix
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.workloads import with_mix


def with_workload(model: Model, evidence: Sequence[Evidence]) -> Model:
    """Return the model that states the ledgers' own rows as the workload of each covariate that has none."""
    names = model.open_covariates
    if not names:
        return model
    ledgers = [ledger for ledger in evidence if isinstance(ledger, Runs)]
    of_all = _mix_of(names, ledgers, [runs.counts for runs in ledgers])
    if of_all is None:
        model.need_mix()
        return model
    # Tests with a forced fault, and ledgers of one route or level, are no sample of real work.
    ledgers = run_ledgers(with_mix(model, of_all), ledgers)
    fair = [runs.counts * (runs.column("injected") == EMPTY) * (not runs.given) for runs in ledgers]
    return with_mix(model, _mix_of(names, ledgers, fair) or of_all)


def _mix_of(names: Sequence[str], ledgers: Sequence[Runs], counts: Sequence[np.ndarray]) -> Mix | None:
    """Return the mix of the rows that have all these covariates, if there are any."""
    if not ledgers:
        return None
    values = np.concatenate([values_in(runs, names) for runs in ledgers])
    weights = np.concatenate(counts) * ~np.isnan(values).any(axis=1)
    return Mix.of(names, values, weights) if weights.any() else None


def _nodes_seen(model: Model, evidence: Sequence[Evidence]) -> Iterator[Node]:
    """Yield the nodes that the ledgers speak of: all, unless they hold nothing but facts of single steps."""
    names = [name for ledger in evidence for name in (ledger.columns if isinstance(ledger, Runs) else ledger.totals)]
    parts = [name.rpartition(".") for name in names if name not in (*model.circumstances, "injected")]
    owners = {place.partition("#")[0] for place, _, _ in parts}
    of_whole_runs = any(word == "wrong" for _, _, word in parts) or not owners <= model.nodes.keys()
    return (node for node in model.nodes.values() if of_whole_runs or node.name in owners)


def covariate_ranges(model: Model, evidence: Sequence[Evidence]) -> dict[str, list[float]]:
    """Return each covariate's least and greatest value in the rows that also say how a run went.

    For one that is fixed wherever it is used, those are the `at` of the nodes that the ledgers speak of.
    """
    seen: dict[str, list[float]] = {}
    for node in _nodes_seen(model, evidence) if model.covariates else ():
        for name, value in node.at:
            if name not in model.free_covariates:
                seen.setdefault(name, []).append(value)
    for runs in evidence:
        if not isinstance(runs, Runs) or not model.free_covariates:
            continue
        of_results = [name not in (*model.conditions, *model.free_covariates, "injected") for name in runs.columns]
        values = values_in(runs, model.free_covariates)[(runs.cells[:, of_results] != EMPTY).any(axis=1)]
        for name, column in zip(model.free_covariates, values.T, strict=True):
            seen.setdefault(name, []).extend(np.unique(column[~np.isnan(column)]).tolist())
    return {name: [min(values), max(values)] for name, values in seen.items() if values}
