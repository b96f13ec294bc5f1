"""What to bear in mind when one design's fit and numbers are used in another."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.chances import parameters_of, slopes_of
from chainrisk_bayes.model.copies import candidates_among, widths_of
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.misfits import in_words, is_lone_misfit
from chainrisk_bayes.study.checks.moves import checks_of_calls
from chainrisk_bayes.study.checks.observed import thinned
from chainrisk_bayes.study.provenance import selected_work
from chainrisk_bayes.study.study import Study

_DRAWS_FOR_CALLS = 100


class _Meaning(NamedTuple):
    """What a parameter is the chance of. A chance of choosing among candidates holds for their number and `k` only."""

    key: str
    at_check: bool
    candidates: tuple[int, bool] | None = None  # The fixed ones, and whether a covariate adds more.
    k: int | None = None


def _meaning(model: Model, node: Node, key: str) -> _Meaning:
    if key == node.traits.candidate_chance:
        sources = [model.nodes[name] for name in model.predecessors[node.name]]
        candidates = candidates_among(sources), any(isinstance(source.copies, str) for source in sources)
        return _Meaning(key, node.traits.flags, candidates, node.k)
    return _Meaning(key, node.traits.flags)


@functools.lru_cache(maxsize=4)
def _meanings(model: Model) -> dict[str, set[_Meaning]]:
    meanings: dict[str, set[_Meaning]] = {}
    for node in model.nodes.values():
        for key in node.traits.chance_keys:
            for parameter in parameters_of(getattr(node, key)):
                meanings.setdefault(parameter.name, set()).add(_meaning(model, node, key))
    return meanings


def redefined(old: Model, new: Model) -> list[str]:
    """Return the parameters of both designs that the new one uses for something that the old one does not."""
    before = _meanings(old)
    names = [name for name, meanings in _meanings(new).items() if name in before and not meanings <= before[name]]
    return list(dict.fromkeys([*names, *_rescaled(old, new)]))


def _rescaled(old: Model, new: Model) -> Iterator[str]:
    """Yield the bases and slopes of both designs whose covariate has another scale, reference or unit."""
    in_both = [(old.covariates[name], own) for name, own in new.covariates.items() if name in old.covariates]
    in_both.append((old.step_scale, new.step_scale))
    changed = {own.name for before, own in in_both if replace(before, from_ledger=own.from_ledger) != own}
    for form in new.forms() if changed else ():
        if any(slope.covariate in changed for slope in slopes_of(form)):
            yield from (parameter.name for parameter in parameters_of(form) if parameter.name in old.parameters)


def design_caveats(old: Model, new: Model) -> Iterator[Notice]:
    """Yield the notices that follow from the two designs alone."""
    stale = [name for name in redefined(old, new) if old.parameters[name].prior == new.parameters[name].prior]
    if stale:
        text = (
            f"{listed(stale, 6)} is written as before but means something else: `select` and `agree` hold for one "
            "number of candidates, a base and its slopes for one scale of a covariate, and a check's chances are not a "
            "stage's. Its draws are not shared. Give it a new value."
        )
        yield notice("extrapolated", text, stale)

    in_both = [check for check in new.loop_of if check in old.loop_of]
    longer = [check for check in in_both if new.loop_of[check].attempts > old.loop_of[check].attempts]
    if longer:
        text = (
            f"More attempts at {listed(longer)} are an extrapolation: each draws afresh, unless `task_variation`, a "
            "shock, a condition or a latent holds what makes a failure repeat."
        )
        yield notice("extrapolated", text, longer)

    kept = [name for name in new.nodes if name in old.nodes]
    if wider := [name for name in kept if widths_of(new, new.nodes[name])[-1] > widths_of(old, old.nodes[name])[-1]]:
        text = (
            f"More copies of {listed(wider)} are an extrapolation: each errs on its own, unless `task_variation`, a "
            "shock, a condition or a latent holds what makes them err together."
        )
        yield notice("extrapolated", text, wider)

    yield from _limit_caveats(old, new)
    yield from _panel_caveats(old, new)
    added = [node for node in new.nodes.values() if node.name not in old.nodes]
    added_checks = [node.name for node in added if node.traits.flags and not node.panel]
    if added_checks:
        text = "An added check draws afresh, even on a defect that another has missed; only shocks tie their misses."
        yield notice("method", text, added_checks)


def _limit_caveats(old: Model, new: Model) -> Iterator[Notice]:
    for name in filter(old.agents.__contains__, new.agents):
        before = old.nodes[name].steps
        after = new.nodes[name].steps
        if after > before:
            text = (
                f"Calls {before + 1} to {after} of {name} are an extrapolation, since no run has gone past {before}. "
                "Runs that reached the limit are taken to go on as any other would, so if they were stuck, this gains "
                "less. Try the higher limit on some of them."
            )
            yield notice("extrapolated", text, [name])
        elif after < before:
            text = f"{name} is taken to choose its calls as before, and to be cut off sooner. It is not told its limit."
            yield notice("method", text, [name])


def _panel_caveats(old: Model, new: Model) -> Iterator[Notice]:
    for name, members in new.panels.items():
        panel = new.nodes[name]
        if set(old.panels.get(name, ())) == set(members) and old.nodes[name].k == panel.k:
            continue
        if panel.spread:
            basis = f"{panel.spread.name} is taken to hold for them all"
        else:
            basis = "it has no spread, so only shocks, conditions and latents tie their errors"
        text = (
            f"{name} now flags when {panel.k} of {listed(members, 6)} do. What that buys rests on how often they err "
            f"on the same work: {basis}."
        )
        yield notice("extrapolated", text, [name])


def fit_caveats(study: Study, new: Model, kept: Collection[str], rescaled: Collection[str]) -> Iterator[Notice]:
    """Yield the notices on a fit in a new design, where the `kept` parameters keep their draws, some `rescaled`."""
    dropped = [name for name in study.posterior.informed if name not in kept]
    replaced = [name for name in dropped if name in new.parameters or name in new.aliases]
    if replaced:
        text = (
            f"The fit does not carry over to {listed(replaced, 6)}: the new design's own prior or value is used "
            "instead."
        )
        yield notice("evidence_unused", text, replaced)

    known = {*study.parameters, *kept}
    added = [name for name, parameter in new.parameters.items() if parameter.uncertain and name not in known]
    if added and study.ledger_names:
        yield notice("not_informed", f"No ledger stands behind the new {listed(added, 6)}.", added)

    yield from _confounding_caveats(study, set(kept).difference(rescaled))
    yield from _selection_caveats(study, new, kept)
    yield from _length_alarms(study, new)


def _length_alarms(study: Study, new: Model) -> Iterator[Notice]:
    """The ledgers show how many runs a lower limit would have cut off, and the chain of moves has to agree."""
    for name, agent in new.agents.items():
        before = study.model.agents.get(name)
        if not (before and agent.steps < before.steps and study.pooled_runs):
            continue
        table = thinned(study.table, _DRAWS_FOR_CALLS)
        for check in filter(is_lone_misfit, checks_of_calls(study.pooled_runs.observed, table, name, [agent.steps])):
            text = (
                f"The model misjudges how many runs a limit of {agent.steps} steps cuts off: {in_words(check)}. Go by "
                "that count, or try the limit on some runs."
            )
            yield notice("model_refuted", text, [name])


def _confounding_caveats(study: Study, kept: Collection[str]) -> Iterator[Notice]:
    for group in study.posterior.confounded:
        kept_count = sum(name in kept for name in group)
        if 0 < kept_count < len(group):
            text = (
                f"The ledger could not tell {listed(group)} apart, so changing only some of them leans on the priors."
            )
            yield notice("not_identified", text, group)


def _selection_caveats(study: Study, new: Model, kept: Collection[str]) -> Iterator[Notice]:
    selected_now = selected_work(new)
    moved = []
    for name in study.posterior.informed:
        if name not in kept:
            continue
        before = _selecting_edges(study.model, name) if name in study.scopes else None
        after = _selecting_edges(new, name) if name in selected_now else None
        if before != after:
            moved.append(name)
    if moved:
        text = (
            f"{listed(moved, 6)}: fitted on the work of one route or fallback, and now used on other work. Measure "
            "again."
        )
        yield notice("selected_work", text, moved)


def _selecting_edges(model: Model, name: str) -> set[tuple[str, str]]:
    """Return the routes and fallback edges upstream of the nodes that use a parameter."""
    check_before = {fallback: check for check, fallback in model.fallbacks.items()}
    pending = [node.agent or node.name for node in model.nodes.values() if _uses(node, name)]
    visited = set(pending)
    edges = set()
    while pending:
        node = pending.pop()
        is_fallback = node in check_before
        sources = (check_before[node],) if is_fallback else model.predecessors[node]
        for source in sources:
            if is_fallback or model.nodes[source].traits.routes:
                edges.add((source, node))
            if source not in visited:
                visited.add(source)
                pending.append(source)
    return edges


def _uses(node: Node, name: str) -> bool:
    return any(parameter.name == name for form in node.forms.values() for parameter in parameters_of(form))
