"""Proposes the latent or the shock that a fit's misfits point to, and weighs it by leave-one-out."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chainrisk_bayes.analysis.checking.fit_check import need_observed
from chainrisk_bayes.analysis.checking.leave_one_out import compare_fits, gain_over, is_clear, split_words, total
from chainrisk_bayes.analysis.checking.options import checked_tries
from chainrisk_bayes.analysis.checking.panel import names_in
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed, suggest
from chainrisk_bayes.inference.fitting import needing_nuts, sorted_evidence
from chainrisk_bayes.inference.sampling import Sampler
from chainrisk_bayes.ledger.evidence import Counts, Evidence
from chainrisk_bayes.model.chances import NEVER, Fixed, latents_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.notices import methods, notice, texts
from chainrisk_bayes.study.answer import Answer, under_alarms
from chainrisk_bayes.study.checks.observed import Observed, thinned
from chainrisk_bayes.study.checks.questions import answers, pair_questions
from chainrisk_bayes.study.fitting import fit_study
from chainrisk_bayes.study.study import Study

AS_WRITTEN = "as written"
_LOADING, _SHOCK = {"half_normal": 3}, {"probability": {"beta": [1, 4]}, "fail": {"beta": [4, 1]}}
_LARGEST_GROWN = 6
_PAIRS = 500
_FEWEST_DRAWS = 1000


@dataclass(frozen=True)
class Proposal:
    """A model with one addition. `words` say what that is, to follow "Add"."""

    kind: str
    words: str
    nodes: tuple[str, ...]
    model: Model


def _unused(model: Model, wanted: str) -> str:
    document = model.document
    taken = {*model.nodes, *model.contexts, *model.latents, *model.top_events}
    taken |= {*(document.get("components") or ()), *(document.get("parameters") or ())}
    return next(name for n in range(1, len(taken) + 2) if (name := wanted + f" {n}" * (n > 1)) not in taken)


def _entry(document: dict[str, Any], section: str, name: str) -> dict[str, Any]:
    """Return a node's or component's keys as a mapping of its own, since YAML lets several share one."""
    key = next(key for key in document[section] if str(key) == name)
    document[section][key] = dict(document[section][key] or {})
    return document[section][key]


def with_latent(model: Model, nodes: Sequence[str], *, shared: bool) -> Proposal | None:
    """Load a new latent on the nodes' errors, or on their `detect` if they are all checks."""
    key = "detect" if all(model.nodes[name].traits.flags for name in nodes) else "error"
    chances = {name: getattr(model.nodes[name], key) for name in nodes}
    loaded = [n for n, c in chances.items() if c != NEVER and getattr(c, "prior", None) not in (Fixed(0), Fixed(1))]
    if all(latents_of(chances[name]) for name in loaded):
        return None
    document, latent = copy.deepcopy(dict(model.document)), _unused(model, "difficulty")
    document["latents"], loading = [*model.latents, latent], dict[str, Any](_LOADING)
    if shared and len(loaded) > 1:
        name = _unused(model, f"{latent} loading")
        document["parameters"], loading = {**(document.get("parameters") or {}), name: loading}, {"use": name}
    places = {
        ("nodes", name) if key in _entry(document, "nodes", name) else ("components", str(model.nodes[name].component))
        for name in loaded
    }
    for place in places:
        entry = _entry(document, *place)
        entry[key] = {"base": entry[key], "loadings": {latent: dict(loading)}}
    each = "" if len(loaded) == 1 else ", with one loading for all" if shared else ", with a loading for each"
    return Proposal("latent", f"a latent {latent} on {listed(loaded, 8)}{each}", tuple(loaded), read_model(document))


def with_shock(model: Model, nodes: Sequence[str]) -> Proposal:
    document, names = copy.deepcopy(dict(model.document)), [name for name in model.nodes if name in nodes]
    shock = {**copy.deepcopy(_SHOCK), "affects": names}
    document["shocks"] = {**(document.get("shocks") or {}), _unused(model, "common cause"): shock}
    return Proposal("shock", f"a shock on {listed(names, 8)}", tuple(names), read_model(document))


def _suspects(seen: Observed, table: np.ndarray) -> Iterator[tuple[str, ...]]:
    """Yield sets of nodes that fail together more often than the model says, grown from its worst pair."""
    model = seen.model
    excess: dict[frozenset[str], float] = {}
    for check in answers(seen, pair_questions(seen, _PAIRS), thinned(table, 50), refine=False).values():
        gap = math.copysign(math.sqrt(max(check.deviance, 0)), check.events - check.expected)
        excess[frozenset(check.nodes)] = max(gap, excess.get(frozenset(check.nodes), -math.inf))
    if not excess or max(excess.values()) <= 0:
        return
    group = set(max(excess, key=excess.__getitem__))
    watched = [name for name in model.nodes if any(name in pair for pair in excess)]
    if component := next(filter(None, (model.nodes[name].component for name in sorted(group))), None):
        yield tuple(name for name, node in model.nodes.items() if node.component == component)
    yield tuple(watched)
    while True:
        yield tuple(name for name in watched if name in group)
        pull = {n: sum(excess.get(frozenset((n, m)), 0) for m in group) for n in watched if n not in group}
        if len(group) >= _LARGEST_GROWN or max(pull.values(), default=0) <= 0:
            return
        group.add(max(pull, key=pull.__getitem__))


def usable(evidence: Sequence[Evidence], model: Model) -> list[Evidence]:
    """Drop the counts on a chance that a latent has replaced: they speak of the mean task, and `base` of the median."""
    return [
        replace(ledger, totals={name: n for name, n in ledger.totals.items() if name in model.parameters})
        if isinstance(ledger, Counts)
        else ledger
        for ledger in evidence
    ]


def _at_peak(proposal: Proposal, evidence: Sequence[Evidence]) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit's log-chance at the posterior's peak, and its count. A parameter costs 1, as it will in elpd."""
    parameters = proposal.model.parameters
    totals, likelihood = sorted_evidence(proposal.model, usable(evidence, proposal.model))
    assert likelihood is not None
    names = needing_nuts(parameters, totals, [name for name, parameter in parameters.items() if parameter.uncertain])
    peak, counts = Sampler(parameters, names, totals, likelihood).peaks()[:, 0], likelihood.units.counts
    return likelihood.log_likelihood.at(peak).pointwise - len(names) / counts.sum(), counts


def _narrowest(candidates: Sequence[Proposal], evidence: Sequence[Evidence], notes: list[str]) -> Proposal:
    """Return the proposal on the fewest nodes that the best one does not clearly beat: it claims the least."""
    if len(candidates) == 1:
        return candidates[0]
    peaks = [_at_peak(proposal, evidence) for proposal in candidates]
    ranked = sorted(zip(candidates, peaks, strict=True), key=lambda entry: -entry[1][0] @ entry[1][1])
    best, (top, counts) = ranked[0]
    tied = [proposal for proposal, (logs, _) in ranked if not is_clear(*total(top - logs, counts))]
    chosen = min(tied, key=lambda proposal: len(proposal.nodes))
    if chosen is not best:
        notes.append(f"The ledger cannot tell {chosen.words} from {best.words}. The narrower one was fitted.")
    return chosen


def proposals(
    seen: Observed, table: np.ndarray, evidence: Sequence[Evidence], nodes: Sequence[str]
) -> tuple[list[Proposal], list[str]]:
    """Return the most promising latent and the most promising shock, and notes on those that cannot be fitted."""
    model = seen.model
    for name in nodes:
        if name not in model.nodes or model.nodes[name].traits.ends_work:
            raise ChainRiskError(f"nodes: {name!r} is no node that can fail. {suggest(name, model.nodes)}")
    looped = [name for name, around in model.loops_around.items() if around and model.nodes[name].has_defects]
    retried = looped if any(fact.name == "attempts" or fact.attempts for fact in seen.facts.values()) else []
    watched = seen.nodes_of(*seen.failures) if len(seen.failures) > 1 else ()
    loaded = nodes or (list(model.nodes) if seen.tasks else list(dict.fromkeys([*watched, *retried])))
    groups = [nodes] if nodes else [*_suspects(seen, table), retried]
    groups = [[name for name in group if not model.nodes[name].traits.ends_work] for group in groups]
    known = [set(shock.affects) for shock in model.shocks.values() if shock.name not in seen.position]
    latents = [with_latent(model, loaded, shared=shared) for shared in (True, False)] if loaded else []
    shocks = [with_shock(model, group) for group in groups if group and (nodes or set(group) not in known)]
    chosen: list[Proposal] = []
    notes: list[str] = []
    for candidates in (latents, shocks):
        distinct = list({(each.words, each.nodes): each for each in candidates if each}.values())
        try:
            chosen += [_narrowest(distinct, evidence, notes)] if distinct else []
        except LimitError as error:
            notes.append(f"A further {distinct[0].kind} was not tried. {error}")
    if not chosen:
        raise ChainRiskError(
            " ".join(notes)
            or "Nothing in the ledger points to a further latent or shock. That takes two nodes observed in the same "
            "runs, `case` rows, or a loop's attempts. To try one anyway, name its `nodes`."
        )
    return chosen, notes


def suggestion(study: Study, nodes: str | Sequence[str] | None, tries: int | None) -> tuple[Answer, Study]:
    """Return the answer and the better study, which is the one given if no proposal clearly beats it."""
    observed = need_observed(study.observed, "suggest")
    tries = None if tries is None else checked_tries(tries, 1)
    tried, notes = proposals(observed, study.table, study.evidence, names_in(nodes, "nodes"))
    answer, better = _weigh(study, tried, tries, notes)
    if better is study:
        return under_alarms(answer, study.alarms), study
    alarms = list(better.alarms)
    counted = (name for ledger in study.evidence if isinstance(ledger, Counts) for name in ledger.totals)
    lost = [name for name in dict.fromkeys(counted) if name not in better.parameters]
    if lost:
        text = f"The new fit leaves out the counts on {listed(lost)}, since the latent replaces that chance."
        alarms.append(notice("counts_dropped", text, lost))
    return under_alarms(answer, (alarm.under("The suggested model") for alarm in alarms)), better


def _fitted(proposal: Proposal, study: Study) -> Study:
    evidence = usable(study.evidence, proposal.model)
    return fit_study(proposal.model, evidence, max(study.draws, _FEWEST_DRAWS), study.seed, progress=False)


def _weigh(current: Study, tried: Sequence[Proposal], tries: int | None, notes: Sequence[str]) -> tuple[Answer, Study]:
    """Fit the proposals, and return the best one if it clearly beats the model as written."""
    by_name = {f"with a {proposal.kind}": proposal for proposal in tried}
    fits = {name: _fitted(proposal, current) for name, proposal in by_name.items()}
    gains = {name: gain_over(each, current) for name, each in fits.items()}
    compared = compare_fits({AS_WRITTEN: current, **fits}, tries)
    winners = [name for name in compared.table.index if name in gains and is_clear(*gains[name])]
    gain, error = gains[winners[0] if winners else max(gains, key=lambda name: gains[name][0])]
    best = by_name[winners[0]] if winners else None
    if best:
        advice = (
            f"Add {best.words}. That predicts runs that were left out better by {gain:.1f}, with a standard error of "
            f"{error:.1f}. It describes how failures cluster, and does not prove a cause. The new model is this "
            "answer's `pipeline`, and its fit `result`: check that, and ask it for a further suggestion."
        )
    else:
        advice = (
            f"Add nothing: {' or '.join(proposal.words for proposal in tried)} does not clearly predict better. The "
            f"best gain is {gain:.1f}, with a standard error of {error:.1f}. If check_fit() shows misfits, their "
            "reason lies elsewhere."
        )
    if splits := compared.figures["disagreements"]:
        advice += f" Several of these models fit equally well. {split_words(splits)}"
    notes = [
        *notes,
        *(f"{name}: {alarm}" for name, each in fits.items() for alarm in texts(each.alarms)[:1]),
    ]
    if best and best.kind == "latent":
        notes.append("Each chance as written became a `base`, which is that of a median task: review firm priors.")
    notes.append("The nodes were picked on these same runs, so a narrow win is likely to shrink on new ones.")
    table = compared.table.assign(
        adds=[by_name[name].words if name in by_name else "" for name in compared.table.index]
    )
    figures = {"add": best and best.kind, "nodes": best.nodes if best else (), "gain": gain, "gain_se": error}
    answer = replace(
        compared,
        title="The model as written against a further latent or shock",
        table=table,
        advice=advice,
        figures={**figures, "disagreements": splits},
        notices=methods([*notes, *compared.notes]),
    )
    return answer, fits[winners[0]] if winners else current
