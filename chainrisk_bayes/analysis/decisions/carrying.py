"""Takes a posterior over to another design: which draws still hold there, and which have to be made afresh."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from chainrisk_bayes.analysis.decisions.caveats import design_caveats, fit_caveats, redefined
from chainrisk_bayes.analysis.decisions.hard_tasks import on_tasks_of
from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.inference.priors import draw_parameters, generator, is_of_table, share_groups
from chainrisk_bayes.model.chances import Pooled, parameters_of
from chainrisk_bayes.model.description import DETECTED, Model, Node
from chainrisk_bayes.model.edits import with_detected_rows
from chainrisk_bayes.model.scaling import first_written, unscaled
from chainrisk_bayes.model.workloads import on_workload_of
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.base import ALARMS_ON_NAMES
from chainrisk_bayes.study.study import Study

_OF_ONE_DESIGN = ("approximation", "numerical_error", "independence_untested")  # Each design has its own.


def carried(study: Study, model: Model) -> tuple[Study, list[Notice]]:
    """Return another design on the same draws, and notices of all that the fit could not take along."""
    model = on_workload_of(study.model, on_rows_of(study, model))
    model.need_mix()
    model, paired, borrowed, of_tasks = on_tasks_of(study, model)
    heirs = _heirs(study.model, model)
    multiples = {name: heirs[name] for name in heirs if model.parameters[name].before}
    taken = {name: source for name, source in (heirs | borrowed).items() if name not in multiples}
    given = {name: study.table[study.model.index[source]] for name, source in taken.items()}
    # Another seed, since a new prior under an old name would otherwise move in step with the old draws.
    table = draw_parameters(model.parameters, study.draws, study.seed + 1, given=given)
    rescaled = [old for name, old in multiples.items() if model.parameters[name] != study.parameters.get(name)]
    caveats = [*fit_caveats(study, model, {*heirs, *heirs.values(), *borrowed}, rescaled)]
    caveats += design_caveats(study.model, model)
    caveats += [*_duration_caveats(study, model), *of_tasks]
    design = Study(model, replace(_restricted(study, table, heirs, model, caveats), paired=paired))
    return _with_latencies_of(study, design), caveats


def on_rows_of(study: Study, model: Model) -> Model:
    """Give an unknown `next` the rows that the fit learnt, since any other would be drawn from its prior."""
    for name, agent in model.agents.items():
        fitted = study.model.agents.get(name)
        if not (study.ledger_names and fitted and _is_unknown(fitted) and _is_unknown(agent)):
            continue
        written = model.document["nodes"][name].get("next")
        is_stated = isinstance(written, dict) and "detected" in written
        rows = dict(fitted.next)
        if set(agent.tools) == set(fitted.tools) and dict(agent.next).keys() != rows.keys() and not is_stated:
            model = with_detected_rows(model, name, [tool for tool in agent.tools if tool + DETECTED in rows])
    return model


def _is_unknown(agent: Node) -> bool:
    _, shares = agent.next[0]
    return any(map(is_of_table, parameters_of(shares)))


def aligned(study: Study, other: Study, *, of_other_runs: bool = False) -> tuple[Study, list[Notice]]:
    """Return a design with a fit of its own, sharing the draws of all that the two fits know equally well.

    Ledgers that are `of_other_runs` may hold the same counts by chance, which does not make the chances equal.
    """
    if not other.ledger_names and not study.ledger_names:
        return carried(study, other.model)
    kept = unchanged(study.model, other.model)
    in_both = study.parameters.keys() & other.parameters.keys()
    if not of_other_runs and kept == in_both and _share_draws(study, other, in_both):
        return _with_latencies_of(study, other.with_table(other.table)), []

    # Shuffled, since fits with one seed would otherwise err together by accident.
    order = generator(study.seed, "pairing").permutation(other.draws)
    table = other.table[:, np.resize(order, study.draws)]
    separate = _known_differently(study, other, of_other_runs)
    for name in kept - separate:
        table[other.model.index[name]] = study.table[study.model.index[name]]

    notices = list(design_caveats(study.model, other.model))
    own = [name for name in other.parameters if name in separate]
    if own:
        text = f"{listed(own, 6)} come from its own result, and count as independent of the first design's."
        notices.append(notice("method", text, own))
    design = other.with_table(np.ascontiguousarray(table))
    return _with_latencies_of(study, design, of_other_runs=of_other_runs), notices


def _share_draws(study: Study, other: Study, names: Iterable[str]) -> bool:
    rows = ((study.table[study.model.index[name]], other.table[other.model.index[name]]) for name in names)
    return study.draws == other.draws and all(np.array_equal(own, theirs) for own, theirs in rows)


def _same_latencies(old: Model, new: Model) -> list[str]:
    return [name for name, duration in new.durations.items() if old.durations.get(name) == duration]


def _with_latencies_of(study: Study, design: Study, *, of_other_runs: bool = False) -> Study:
    """Give a design that was just made the study's own draws of each latency that both know equally well.

    The other latencies are shuffled, since one seed would make them err together.
    """
    positions = {name: position for position, name in enumerate(study.model.durations)}
    own_positions = {name: position for position, name in enumerate(design.model.durations)}
    draws = generator(study.seed, "pairing of latencies").permutation(design.latencies.draws, axis=2)
    for name in _same_latencies(study.model, design.model):
        old, new = (each.latencies.statistics.get(name, ()) for each in (study, design))
        if np.array_equal(old, new) and not (of_other_runs and len(old)):
            draws[own_positions[name]] = study.latencies.draws[positions[name]]
    design.latencies = replace(design.latencies, draws=np.ascontiguousarray(draws))
    return design


def _duration_caveats(study: Study, model: Model) -> Iterator[Notice]:
    same = _same_latencies(study.model, model)
    rewritten = [name for name in study.latencies.statistics if name in model.durations and name not in same]
    if rewritten:
        text = f"The ledgers' durations do not carry over to {listed(rewritten, 6)}, which the new design writes anew."
        yield notice("evidence_unused", text, rewritten)


def unchanged(old: Model, new: Model) -> set[str]:
    """Return the parameters with the same name, prior and meaning. Shares and pools hold as a whole or not at all."""
    in_both = old.parameters.keys() & new.parameters.keys()
    kept = {name for name in in_both if old.parameters[name].prior == new.parameters[name].prior}
    kept.difference_update(redefined(old, new))
    old_groups = share_groups(old.parameters)
    for group, weights in share_groups(new.parameters).items():
        if old_groups.get(group) != weights:
            kept.difference_update(weights)
    for name, parameter in new.parameters.items():
        prior = parameter.prior
        if isinstance(prior, Pooled) and not {prior.centre, prior.spread} <= kept:
            kept.discard(name)
    return kept


def _heirs(old: Model, new: Model) -> dict[str, str]:
    """Return the old parameter behind each new one that has its draws, or a multiple of them."""
    heirs = {name: name for name in unchanged(old, new) if not new.parameters[name].before}
    as_written = {first_written(each): name for name, each in old.parameters.items() if not each.before}
    stale = {unscaled(new.parameters, name) for name in redefined(old, new)}
    for name, parameter in new.parameters.items():  # Each comes after those that it rests on.
        prior = parameter.prior
        source = heirs.get(parameter.before) if parameter.before else as_written.get(first_written(parameter))
        has_lost_pool = isinstance(prior, Pooled) and not {prior.centre, prior.spread} <= heirs.keys()
        is_moved = bool(parameter.before) or source != name
        if source and is_moved and name not in stale and not has_lost_pool:
            heirs[name] = source
    return heirs


def _known_differently(study: Study, other: Study, of_other_runs: bool) -> set[str]:
    """Return the parameters for which one fit's draws cannot stand in for the other's."""
    names = {*study.correlated, *other.correlated}
    same_ledgers = not of_other_runs and _digests(study) == _digests(other)
    for name in {*study.posterior.informed, *other.posterior.informed}:
        same_trials = study.posterior.trials.get(name) == other.posterior.trials.get(name)
        if not (same_ledgers and same_trials):
            names.add(name)
    for shares in share_groups(other.parameters).values():
        if not names.isdisjoint(shares):
            names.update(shares)
    return names


def _digests(study: Study) -> list[str]:
    """Those of an updated study say too how each earlier ledger counts."""
    history = study.history
    earlier = [repr((history.sources, history.weights, history.changes))] if history.periods else []
    return sorted(ledger.digest for ledger in study.evidence) + earlier


def _restricted(
    study: Study, table: np.ndarray, heirs: Mapping[str, str], model: Model, caveats: Iterable[Notice]
) -> Posterior:
    """Return the posterior with another table, and only what it says of the `heirs` and of the new model."""
    posterior = study.posterior
    remaining = {name: [name] for name in model.top_events}
    for name in filter(heirs.__contains__, model.parameters):
        remaining.setdefault(heirs[name], []).append(name)

    def renamed(names: Iterable[str]) -> list[str]:
        return [heir for name in names for heir in remaining.get(name, ())]

    statistics = study.latencies.statistics
    learnt = [name for name in _same_latencies(study.model, model) if name in statistics]
    ledgers = study.ledger_names
    alarms = [alarm for alarm in study.alarms if alarm.code not in _OF_ONE_DESIGN]
    others = [found for found in study.notices_of_fit if found.severity != "alarm" and found.code not in _OF_ONE_DESIGN]
    notices = [*_still_standing(alarms, renamed), *caveats, *others]
    if ledgers:
        text = f"The draws come from the fit of another design to {listed(ledgers)}. No ledger has seen this one."
        notices.append(notice("fit_carried", text))
    return replace(
        posterior,
        table=table,
        informed={heir: source for name, source in posterior.informed.items() for heir in renamed([name])},
        trials={heir: trials for name, trials in posterior.trials.items() for heir in renamed([name])},
        unmeasured=renamed(posterior.unmeasured),
        sampled=renamed(posterior.sampled),
        refuted=renamed(posterior.refuted),
        unsettled=renamed(posterior.unsettled),
        notices=notices,
        carried_from=ledgers,
        durations={name: statistics[name].tolist() for name in learnt},
    )


def _still_standing(alarms: Iterable[Notice], renamed: Callable[[Iterable[str]], list[str]]) -> Iterator[Notice]:
    """Yield the alarms that hold for another design. One about parameters goes when they have all been replaced."""
    for alarm in alarms:
        if alarm.code not in ALARMS_ON_NAMES or not alarm.about:
            yield alarm
            continue
        about = tuple(renamed(alarm.about))
        if about:
            yield replace(alarm, about=about)
