"""Takes a posterior over to another design: which draws still hold there, and which have to be made afresh."""

import functools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.inference.priors import draw_parameters, generator, share_groups
from chainrisk_bayes.model.chances import Default, Pooled, parameters_of
from chainrisk_bayes.model.description import CHANCE_KEYS, Model
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.study.provenance import selected_work
from chainrisk_bayes.study.study import Study


@functools.lru_cache(maxsize=4)
def _meanings(model: Model) -> dict[str, set[tuple[object, ...]]]:
    """Return what each node's parameters are chances of. `select` and `agree` hold for one number of candidates."""
    found: dict[str, set[tuple[object, ...]]] = {}
    for node in model.nodes.values():
        for key in (key for key in CHANCE_KEYS if not isinstance(getattr(node, key), Default)):
            vote = (len(model.predecessors[node.name]), node.k) if key in ("select", "agree") else ()
            for parameter in parameters_of(getattr(node, key)):
                found.setdefault(parameter.name, set()).add((key, node.kind == "check", *vote))
    return found


def _redefined(old: Model, new: Model) -> list[str]:
    before = _meanings(old)
    return [name for name, uses in _meanings(new).items() if not uses <= before.get(name, uses)]


def _unchanged(old: Model, new: Model) -> set[str]:
    """Return the parameters with the same name, prior and meaning. Shares and pools hold as a whole or not at all."""
    kept = {
        name for name, p in new.parameters.items() if name in old.parameters and old.parameters[name].prior == p.prior
    }
    kept -= set(_redefined(old, new))
    groups = share_groups(old.parameters)
    for group, weights in share_groups(new.parameters).items():
        if groups.get(group) != weights:
            kept -= weights.keys()
    for name, parameter in new.parameters.items():
        if isinstance(pool := parameter.prior, Pooled) and not {pool.centre, pool.spread} <= kept:
            kept.discard(name)
    return kept


def _still_standing(alarms: Iterable[Notice], kept: Collection[str], tops: Collection[str]) -> Iterator[Notice]:
    """Yield the alarms that hold for another design. One about parameters goes when they have all been replaced."""
    for alarm in alarms:
        if alarm.code not in ("fixed_number_refuted", "not_settled") or not alarm.about:
            yield alarm
        elif about := tuple(name for name in alarm.about if name in kept or name in tops):
            yield replace(alarm, about=about)


def _restricted(study: Study, table: np.ndarray, kept: Collection[str], tops: Collection[str]) -> Posterior:
    fit = study.posterior
    return replace(
        fit,
        table=table,
        informed={name: source for name, source in fit.informed.items() if name in kept},
        trials={name: trials for name, trials in fit.trials.items() if name in kept},
        sampled=[name for name in fit.sampled if name in kept],
        refuted=[name for name in fit.refuted if name in kept],
        unsettled=[name for name in fit.unsettled if name in kept or name in tops],
        notices=list(_still_standing(study.alarms, kept, tops)),
    )


def carried(study: Study, model: Model) -> tuple[Study, list[str]]:
    """Return another design on the same draws, and notes on all that the fit could not take along."""
    old, fit = study.model, study.posterior
    kept = _unchanged(old, model)
    given = {name: study.table[old.index[name]] for name in kept}
    # Another seed, since a new prior under an old name would otherwise move in step with the old draws.
    table = draw_parameters(model.parameters, study.table.shape[1], fit.seed + 1, given=given)
    moved = Study(model, _restricted(study, table, kept, model.top_events))
    return moved, [*_fit_notes(study, model, kept), *_meaning_notes(old, model)]


def aligned(study: Study, other: Study) -> tuple[Study, list[str]]:
    """Return a design with a fit of its own, sharing the draws of all that the two fits know equally well."""
    if not other.evidence and not study.evidence:
        return carried(study, other.model)
    draws, own = study.table.shape[1], other.table
    kept = _unchanged(study.model, other.model)
    if np.array_equal(own, study.table) and kept == set(study.model.parameters) == set(other.model.parameters):
        return other, []
    informed = {*study.posterior.informed, *other.posterior.informed}
    apart = {*study.correlated, *other.correlated, *(() if _digests(study) == _digests(other) else informed)}
    apart |= {name for name in informed if study.posterior.trials.get(name) != other.posterior.trials.get(name)}
    for weights in share_groups(other.model.parameters).values():
        apart |= set() if apart.isdisjoint(weights) else weights.keys()
    # Shuffled, since fits with one seed would otherwise err together by accident.
    table = own[:, np.resize(generator(study.posterior.seed, "pairing").permutation(own.shape[1]), draws)]
    for name in kept - apart:
        table[other.model.index[name]] = study.table[study.model.index[name]]
    notes = list(_meaning_notes(study.model, other.model))
    if separate := [name for name in other.model.parameters if name in apart]:
        notes.append(f"{listed(separate, 6)} come from its own result, and count as independent of the first design's.")
    return other.with_table(np.ascontiguousarray(table)), notes


def _digests(study: Study) -> list[str]:
    return sorted(ledger.digest for ledger in study.evidence)


def _fit_notes(study: Study, new: Model, kept: Collection[str]) -> Iterator[str]:
    fit, old = study.posterior, study.model
    if lost := [name for name in fit.informed if name not in kept and (name in new.parameters or name in new.aliases)]:
        yield f"The fit does not carry over to {listed(lost, 6)}: the new design's own prior or value is used instead."
    fresh = [name for name, p in new.parameters.items() if p.uncertain and name not in old.parameters]
    if fresh and study.evidence:
        yield f"No ledger stands behind the new {listed(fresh, 6)}."
    for group in fit.confounded:
        if (left := [name for name in group if name in kept]) and len(left) < len(group):
            yield f"The ledger could not tell {listed(group)} apart, so changing only some of them leans on the priors."
    before, after = selected_work(old), selected_work(new)
    if moved := [n for n in fit.informed if n in kept and _reached_by(old, n, before) != _reached_by(new, n, after)]:
        yield (
            f"{listed(moved, 6)}: fitted on the work of one route or fallback, and now used on other work. Measure "
            "again."
        )


def _reached_by(model: Model, name: str, scopes: Collection[str]) -> object:
    """Return the routers and checks that select the work on which a parameter acts."""
    if name not in scopes:
        return None
    users = [
        node.name
        for node in model.nodes.values()
        if any(p.name == name for key in ("routes", *CHANCE_KEYS) for p in parameters_of(getattr(node, key)))
    ]
    handed = {target: check for check, target in model.fallbacks.items()}
    seen, ways = set(users), set()
    while users:
        node = users.pop()
        sources = [handed[node]] if node in handed else model.predecessors[node]
        ways |= {(source, node) for source in sources if node in handed or model.nodes[source].kind == "router"}
        users += [source for source in sources if source not in seen]
        seen.update(sources)
    return ways


def _meaning_notes(old: Model, new: Model) -> Iterator[str]:
    if stale := [n for n in _redefined(old, new) if old.parameters[n].prior == new.parameters[n].prior]:
        yield (
            f"{listed(stale, 6)} is written as before but means something else: `select` and `agree` hold for one "
            "number of candidates, and a check's chances are not a stage's. Its draws are not shared. Give it a new "
            "value."
        )
    if more := [
        name for name, loop in new.loops.items() if name in old.loops and loop.attempts > old.loops[name].attempts
    ]:
        yield (
            f"More attempts at {listed(more)} are an extrapolation: each draws afresh, unless a shock, condition or "
            "latent holds what makes a failure repeat."
        )
    if any(node.kind == "check" and name not in old.nodes for name, node in new.nodes.items()):
        yield "An added check draws afresh, even on a defect that another has missed; only shocks tie their misses."
