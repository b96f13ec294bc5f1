"""The workload that a model leaves to its ledgers, and how far those reach in each covariate."""

from collections.abc import Iterator, Sequence

import networkx as nx
import numpy as np

from chainrisk_bayes.inference.selected import run_ledgers
from chainrisk_bayes.ledger.covariates import values_in
from chainrisk_bayes.ledger.evidence import EMPTY, Evidence, Runs
from chainrisk_bayes.model.chances import contexts_of, covariates_of
from chainrisk_bayes.model.covariates import Mix
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.redundancy import forward_graph
from chainrisk_bayes.model.workloads import with_mix, with_open_workload

_OF_OWN_DRAWS = ("defect", "defects", "detected", "timed_out")


def with_workload(model: Model, evidence: Sequence[Evidence]) -> Model:
    """Return the model with the ledgers' own rows as the workload of each covariate for which the user states none.

    One from an earlier fit stays only if these ledgers have no sample of real work.
    """
    opened = with_open_workload(model)
    if not opened.open_covariates:
        return model
    ledgers = [ledger for ledger in evidence if isinstance(ledger, Runs)]
    of_all = _mix_of(opened, ledgers, [runs.counts for runs in ledgers])
    if of_all is None:
        model.need_mix()
        return model
    on_all = with_mix(opened, of_all)
    # Tests with a forced fault, and ledgers of one route or level, are no sample of real work.
    ledgers = run_ledgers(on_all, ledgers)
    fair = [runs.counts * (runs.column("injected") == EMPTY) * (not runs.given) for runs in ledgers]
    if of_fair := _mix_of(opened, ledgers, fair):
        return with_mix(opened, of_fair)
    return on_all if model.open_covariates else model


def _mix_of(model: Model, ledgers: Sequence[Runs], counts: Sequence[np.ndarray]) -> Mix | None:
    """Return the mix of the rows that have all the open covariates, if there are any."""
    if not ledgers:
        return None
    names = model.open_covariates
    values = np.concatenate([values_in(runs, names) for runs in ledgers])
    kept = (np.concatenate(counts) > 0) & ~np.isnan(values).any(axis=1)
    if not kept.any():
        return None
    return Mix.of(names, values[kept], np.concatenate(counts)[kept])


def _nodes_seen(model: Model, evidence: Sequence[Evidence]) -> Iterator[Node]:
    """Yield the nodes that the ledgers speak of: all, unless they hold nothing but facts of single steps."""
    names = [name for ledger in evidence for name in (ledger.columns if isinstance(ledger, Runs) else ledger.totals)]
    parts = [name.rpartition(".") for name in names if name not in (*model.circumstances, "injected")]
    owners = {place.partition("#")[0] for place, _, _ in parts}
    of_whole_runs = any(word == "wrong" for _, _, word in parts) or not owners <= model.nodes.keys()
    return (node for node in model.nodes.values() if of_whole_runs or node.name in owners)


def covariate_ranges(model: Model, evidence: Sequence[Evidence]) -> dict[str, list[float]]:
    """Return each covariate's least and greatest value in the rows that show something that has a slope on it.

    For one that is fixed wherever it is used, those are the `at` of the nodes that the ledgers speak of.
    """
    seen: dict[str, list[float]] = {}
    for node in _nodes_seen(model, evidence) if model.covariates else ():
        for name, value in node.at:
            if name not in model.free_covariates:
                seen.setdefault(name, []).append(value)
    for name in model.free_covariates:
        for runs in (ledger for ledger in evidence if isinstance(ledger, Runs)):
            values = values_in(runs, [name])[_rows_on_slopes(model, name, runs), 0]
            seen.setdefault(name, []).extend(np.unique(values[~np.isnan(values)]).tolist())
    return {name: [min(values), max(values)] for name, values in seen.items() if values}


def _rows_on_slopes(model: Model, covariate: str, runs: Runs) -> np.ndarray:
    """Return which patterns have a cell that may follow a covariate. A skipped or forced node shows nothing."""
    sloped = _sloped_nodes(model, covariate)
    graph = forward_graph(model)
    for loop in model.loops.values():
        graph.add_edge(loop.check, loop.start)
    later = {name for layer in nx.bfs_layers(graph, list(sloped)) for name in layer}

    def may_follow(column: str) -> bool:
        if column in model.shocks:
            return covariate in covariates_of(model.shocks[column].probability)
        if column in (*model.circumstances, "injected"):
            return False
        place, _, word = column.rpartition(".")
        node = place.partition("#")[0]
        return not node or node in (sloped if word in _OF_OWN_DRAWS else later)

    forced = [
        code
        for code, name in enumerate(runs.columns.get("injected", ()))
        if sloped == {name} and _sloped_keys(model.nodes[name], covariate) == ["error"]
    ]
    shows = (runs.cells[:, [may_follow(column) for column in runs.columns]] >= 0).any(axis=1)
    return shows & ~np.isin(runs.column("injected"), forced)


def _sloped_keys(node: Node, covariate: str) -> list[str]:
    return [key for key, form in node.forms.items() if covariate in covariates_of(form)]


def _sloped_nodes(model: Model, covariate: str) -> set[str]:
    """Return the nodes with a slope on a covariate in their own chances, or in a shock that bears on them."""
    shocks = {
        name
        for name, shock in model.shocks.items()
        for form in (shock.probability, shock.fail, shock.detect, shock.recover)
        if covariate in covariates_of(form)
    }
    sloped = {node for name in shocks for node in model.shocks[name].affects}
    for name, node in model.nodes.items():
        if (
            node.copies == covariate
            or _sloped_keys(node, covariate)
            or any(shocks.intersection(contexts_of(form)) for form in node.forms.values())
        ):
            sloped.add(name)
    return sloped
