"""The latent and the shock that a fit's misfits point to, each as a model with that one addition."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from chainrisk_bayes.analysis.checking.leave_one_out import is_clear, total
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed, suggest
from chainrisk_bayes.inference.fitting import sorted_evidence
from chainrisk_bayes.inference.priors import needing_nuts
from chainrisk_bayes.inference.sampling import Sampler
from chainrisk_bayes.ledger.counted import has_meaning
from chainrisk_bayes.ledger.evidence import Counts, Evidence
from chainrisk_bayes.model.chances import NEVER, Chance, Fixed, Parameter, latents_of
from chainrisk_bayes.model.checker import Document
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.notices import Notice, notice, texts
from chainrisk_bayes.study.checks.observed import Observed, thinned
from chainrisk_bayes.study.checks.questions import answers, pair_questions
from chainrisk_bayes.study.study import Study

_LARGEST_GROWN_GROUP = 6
_MOST_PAIRS = 500
_SCREENING_DRAWS = 50


@dataclass(frozen=True)
class Proposal:
    """A model with one addition. `words` say what that is, to follow "Add"."""

    kind: str
    words: str
    nodes: tuple[str, ...]
    model: Model


def proposals(study: Study, observed: Observed, nodes: Sequence[str]) -> tuple[list[Proposal], list[Notice]]:
    """Return the most promising latent and the most promising shock, on the user's `nodes` if there are any."""
    model = study.model
    for name in nodes:
        if name not in model.nodes or model.nodes[name].traits.ends_work:
            raise ChainRiskError(f"nodes: {name!r} is no node that can fail. {suggest(name, model.nodes)}")
    latents = _latent_candidates(model, nodes or _nodes_for_latent(observed))
    groups = [nodes] if nodes else _groups_for_shock(observed, study.table)
    shocks = [with_shock(model, group) for group in groups]

    chosen = []
    notices = []
    for candidates in filter(None, (latents, shocks)):
        try:
            narrowest, best = _narrowest_and_best(candidates, study.evidence)
        except LimitError as error:
            notices.append(notice("left_out", f"A further {candidates[0].kind} was not tried. {error}"))
            continue
        chosen.append(narrowest)
        if narrowest is not best:
            text = f"The ledger cannot tell {narrowest.words} from {best.words}. The narrower one was fitted."
            notices.append(notice("not_identified", text, best.nodes))
    if chosen:
        return chosen, notices
    if notices:
        raise ChainRiskError(" ".join(texts(notices)))
    raise ChainRiskError(
        "Nothing in the ledger points to a further latent or shock. That takes two nodes observed in the same runs, "
        "`case` rows, or a loop's attempts. To try one anyway, name its `nodes`."
    )


def usable_evidence(evidence: Sequence[Evidence], model: Model) -> list[Evidence]:
    """Drop the counts on a name that a proposed model no longer has."""
    usable = []
    for ledger in evidence:
        if isinstance(ledger, Counts):
            ledger = replace(ledger, rows=tuple(row for row in ledger.rows if has_meaning(model, row.name)))
        usable.append(ledger)
    return usable


# A model with an addition


def with_latent(model: Model, nodes: Sequence[str], *, shared: bool) -> Proposal | None:
    """Load a new latent on the nodes' errors, or on their `detect` if they are all checks."""
    key = "detect" if all(model.nodes[name].traits.flags for name in nodes) else "error"
    chances = {name: getattr(model.nodes[name], key) for name in nodes}
    loaded = [name for name, chance in chances.items() if not _is_certain(chance)]
    if all(latents_of(chances[name]) for name in loaded):
        return None

    document = copy.deepcopy(dict(model.document))
    latent = _unused_name(model, "difficulty")
    document["latents"] = [*model.latents, latent]
    loading: Document = {"half_normal": 3}
    words = f"a latent {latent} on {listed(loaded, 8)}"
    if len(loaded) > 1 and shared:
        parameter = _unused_name(model, f"{latent} loading")
        document["parameters"] = {**(document.get("parameters") or {}), parameter: loading}
        loading = {"use": parameter}
        words += ", with one loading for all"
    elif len(loaded) > 1:
        words += ", with a loading for each"

    for section, name in {_where_written(model, document, node, key) for node in loaded}:
        entry = _own_entry(document, section, name)
        entry[key] = {"base": entry[key], "loadings": {latent: dict(loading)}}
    return Proposal("latent", words, tuple(loaded), read_model(document))


def with_shock(model: Model, nodes: Sequence[str]) -> Proposal:
    affected = [name for name in model.nodes if name in nodes]
    shock = {"probability": {"beta": [1, 4]}, "fail": {"beta": [4, 1]}, "affects": affected}
    document = copy.deepcopy(dict(model.document))
    document["shocks"] = {**(document.get("shocks") or {}), _unused_name(model, "common cause"): shock}
    return Proposal("shock", f"a shock on {listed(affected, 8)}", tuple(affected), read_model(document))


def _is_certain(chance: Chance) -> bool:
    """Whether a chance is 0 or 1, which no loading on its logit can move."""
    return chance == NEVER or (isinstance(chance, Parameter) and chance.prior in (Fixed(0), Fixed(1)))


def _unused_name(model: Model, wanted: str) -> str:
    taken = {*model.nodes, *model.contexts, *model.latents, *model.covariates, *model.top_events}
    for section in ("components", "parameters"):
        taken.update(model.document.get(section) or ())
    if wanted not in taken:
        return wanted
    numbered = (f"{wanted} {number}" for number in count(2))
    return next(name for name in numbered if name not in taken)


def _where_written(model: Model, document: Document, node: str, key: str) -> tuple[str, str]:
    """Return the section and the name of the entry that gives a node this key: its own, or its component's."""
    if key in _own_entry(document, "nodes", node):
        return "nodes", node
    return "components", str(model.nodes[node].component)


def _own_entry(document: Document, section: str, name: str) -> Document:
    """Return a node's or component's keys as a mapping of its own, since YAML lets several share one."""
    key = next(key for key in document[section] if str(key) == name)
    document[section][key] = dict(document[section][key] or {})
    return document[section][key]


# The nodes to try it on


def _latent_candidates(model: Model, nodes: Sequence[str]) -> list[Proposal]:
    candidates = (with_latent(model, nodes, shared=shared) for shared in (True, False))
    return [candidate for candidate in candidates if candidate]


def _nodes_for_latent(observed: Observed) -> list[str]:
    if observed.tasks:
        return list(observed.model.nodes)
    paired = observed.nodes_of(*observed.failures) if len(observed.failures) > 1 else ()
    return list(dict.fromkeys([*paired, *_retried_nodes(observed)]))


def _retried_nodes(observed: Observed) -> list[str]:
    """Return the nodes in loops that can have a defect, if the ledger shows attempts."""
    if not any(fact.name == "attempts" or fact.attempts for fact in observed.facts.values()):
        return []
    model = observed.model
    return [name for name, loops in model.loops_around.items() if loops and model.nodes[name].has_defects]


def _groups_for_shock(observed: Observed, table: np.ndarray) -> list[list[str]]:
    """Return the suspect groups of nodes, but for those that a hidden shock affects already."""
    model = observed.model
    explained = [set(shock.affects) for shock in model.shocks.values() if shock.name not in observed.position]
    groups = []
    for suspects in [*_suspect_groups(observed, table), _retried_nodes(observed)]:
        group = [name for name in suspects if not model.nodes[name].traits.ends_work]
        if group and set(group) not in explained:
            groups.append(group)
    return groups


def _suspect_groups(observed: Observed, table: np.ndarray) -> Iterator[list[str]]:
    """Yield sets of nodes that fail together more often than the model says, grown from its worst pair."""
    nodes = observed.model.nodes
    residuals = _pair_residuals(observed, table)
    if max(residuals.values(), default=0) <= 0:
        return
    worst_pair = max(residuals, key=residuals.__getitem__)
    components = [nodes[name].component for name in sorted(worst_pair) if nodes[name].component]
    if components:
        yield [name for name, node in nodes.items() if node.component == components[0]]
    in_pairs = frozenset().union(*residuals)
    paired = [name for name in nodes if name in in_pairs]
    yield paired
    yield from _grown_groups(worst_pair, paired, residuals)


def _grown_groups(
    start: frozenset[str], nodes: Sequence[str], residuals: dict[frozenset[str], float]
) -> Iterator[list[str]]:
    """Yield a group, and then again with each further node that has the largest excess with its members."""
    group = set(start)

    def excess(node: str) -> float:
        return sum(residuals.get(frozenset((node, member)), 0) for member in group)

    while True:
        yield [name for name in nodes if name in group]
        closest = max((name for name in nodes if name not in group), key=excess, default=None)
        if len(group) >= _LARGEST_GROWN_GROUP or closest is None or excess(closest) <= 0:
            return
        group.add(closest)


def _pair_residuals(observed: Observed, table: np.ndarray) -> dict[frozenset[str], float]:
    """Return the largest deviance residual of each pair's joint failures. It is positive if there are too many."""
    questions = pair_questions(observed, _MOST_PAIRS)
    residuals: dict[frozenset[str], float] = {}
    for check in answers(observed, questions, thinned(table, _SCREENING_DRAWS), refine=False).values():
        pair = frozenset(check.nodes)
        residual = math.copysign(math.sqrt(max(check.deviance, 0)), check.events - check.expected)
        residuals[pair] = max(residual, residuals.get(pair, -math.inf))
    return residuals


# The choice among candidates


def _narrowest_and_best(candidates: Sequence[Proposal], evidence: Sequence[Evidence]) -> tuple[Proposal, Proposal]:
    """Return the proposal on the fewest nodes that the best does not clearly beat, as it claims least, and the best."""
    distinct = list({(proposal.words, proposal.nodes): proposal for proposal in candidates}.values())
    if len(distinct) == 1:
        return distinct[0], distinct[0]
    scores = [_score_at_mode(proposal, evidence) for proposal in distinct]
    scores.sort(key=lambda score: -score.pointwise @ score.counts)
    best = scores[0]
    tied = [score.proposal for score in scores if not is_clear(total(best.pointwise - score.pointwise, best.counts))]
    return min(tied, key=lambda proposal: len(proposal.nodes)), best.proposal


@dataclass(frozen=True)
class _Score:
    """Each unit's penalised log-likelihood, and how often it counts."""

    proposal: Proposal
    pointwise: np.ndarray
    counts: np.ndarray


def _score_at_mode(proposal: Proposal, evidence: Sequence[Evidence]) -> _Score:
    """A parameter costs 1, as it will in elpd."""
    parameters = proposal.model.parameters
    totals, likelihood = sorted_evidence(proposal.model, usable_evidence(evidence, proposal.model))
    assert likelihood is not None
    uncertain = [name for name, parameter in parameters.items() if parameter.uncertain]
    sampled = needing_nuts(parameters, totals, uncertain)
    mode = Sampler(parameters, sampled, totals, likelihood).peaks()[:, 0]
    # Only the runs are scored: they are the same units under every proposal.
    units = np.unique(likelihood.unit_of) if likelihood.terms else slice(None)
    counts = (likelihood.units.counts - likelihood.term_counts)[units]
    penalty = len(sampled) / counts.sum()
    return _Score(proposal, likelihood.log_likelihood.at(mode).pointwise[units] - penalty, counts)
