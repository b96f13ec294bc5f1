"""The variation between tasks, the shock and the slope that a fit's ledgers point to, each as a model with it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from chainrisk_bayes.analysis.checking.screening import (
    Proposal,
    counted_names,
    score_at_mode,
    unused_name,
    with_counts_renamed,
)
from chainrisk_bayes.analysis.checking.slopes import SlopeSearch
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed, suggest
from chainrisk_bayes.inference.pairing import paired_errors, paired_panels
from chainrisk_bayes.ledger.counted import first_attempt
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.ledger.reading import LedgerSource
from chainrisk_bayes.model.chances import Parameter, parameters_of
from chainrisk_bayes.model.checker import plain
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.model.variation import KEY, following_panels
from chainrisk_bayes.notices import Notice, notice, texts
from chainrisk_bayes.study.checks.observed import Observed, thinned
from chainrisk_bayes.study.checks.questions import answers, pair_questions
from chainrisk_bayes.study.independence import untested_errors
from chainrisk_bayes.study.study import Study

_LARGEST_GROWN_GROUP = 6
_MOST_PAIRS = 500
_SCREENING_DRAWS = 50
_NAME_NODES = "To try a shock anyway, name its `nodes`."


def proposals(
    study: Study, observed: Observed, ledgers: Sequence[LedgerSource], nodes: Sequence[str]
) -> tuple[list[Proposal], list[Notice]]:
    """Return the most promising addition of each kind, on the user's `nodes` if there are any."""
    model = study.model
    for name in nodes:
        if name not in model.nodes or model.nodes[name].traits.ends_work:
            raise ChainRiskError(f"nodes: {name!r} is no node that can fail. {suggest(name, model.nodes)}")
    paired = [model.nodes[name].panel or name for name in nodes] or _paired_nodes(study, observed)
    # Where the fit itself found that tasks are alike, it has weighed this already.
    unsettled = [name for name in paired if name not in study.posterior.paired]
    found = [_with_free_spreads(study, paired, with_more_variation(model, study.evidence, unsettled))]
    notices: list[Notice] = []
    groups = [nodes] if nodes else _groups_for_shock(observed, study.table)
    try:
        found.append(_narrowest([with_shock(model, study.evidence, group) for group in groups], notices))
    except LimitError as error:
        notices.append(notice("left_out", f"A further shock was not tried. {error}"))
    slopes = SlopeSearch(study, ledgers, nodes)
    try:
        found.append(slopes.best())
    except LimitError as error:
        notices.append(notice("left_out", f"A slope was not tried. {error}"))
    notices += slopes.notices

    if not (paired or groups or slopes.tried):
        if left_out := [found for found in notices if found.code == "left_out"]:
            raise ChainRiskError(f"No addition could be tried. {' '.join(texts(left_out))}")
        raise ChainRiskError(
            "Nothing in the ledger points to an addition. That takes two nodes observed in the same runs, `case` rows, "
            f"a loop's attempts, or a column of numbers. {' '.join([*texts(notices), _NAME_NODES])}"
        )
    if slopes.tried:
        notices.append(notice("method", f"A slope was tried on {listed(slopes.tried, 20)}.", slopes.tried))
    return [proposal for proposal in found if proposal], notices


# A model with an addition


def with_more_variation(model: Model, evidence: Sequence[Evidence], nodes: Sequence[str]) -> Proposal | None:
    """Let tasks differ for these nodes and panels too. A spread that `task_variation` fixes is left to the fit."""
    spreads = {name: spread for name, node in model.nodes.items() if (spread := node.task_spread)}
    spreads |= following_panels(model)
    able = _able_to_vary(model, nodes)
    added = tuple(name for name in model.nodes if name in able and name not in spreads)
    is_fixed = any(not spread.uncertain for spread in spreads.values())
    if not (added or (is_fixed and able)):
        return None
    stated = plain(model.document[KEY]) if spreads and not is_fixed else {}
    if model.variation_is_auto:
        stated["others"] = "auto"
    affected = tuple(name for name in model.nodes if name in able or name in spreads)
    varied = read_model({**model.document, KEY: stated | {"affects": list(affected)}})
    words = f"{KEY} on {listed(added or affected, 8)}"
    if is_fixed:
        words += ", with its spread left to the fit"
    return Proposal(KEY, words, added or affected, varied, evidence)


def _able_to_vary(model: Model, nodes: Sequence[str]) -> set[str]:
    """Return the errors and the panels among these nodes that `task_variation` can give a spread."""
    errors = {name for name in nodes if model.nodes[name].can_vary and model.nodes[name].may_or_may_not_err}
    following = following_panels(model)
    return errors | {
        name for name in model.panels if name in nodes and (name in following or not model.nodes[name].spread)
    }


def _with_free_spreads(study: Study, nodes: Sequence[str], varied: Proposal | None) -> Proposal | None:
    """Also leave to the fit the spreads that the panels among these nodes fix for themselves."""
    model = varied.model if varied else study.model
    spreads = {name: model.nodes[name].spread for name in model.panels if name in nodes}
    following = following_panels(model)
    fixed = tuple(name for name, spread in spreads.items() if spread and not spread.uncertain and name not in following)
    if not fixed:
        return varied
    document = plain(model.document)
    for name in fixed:
        document["nodes"][name]["spread"] = "unknown"
    words = f"a fitted spread on {listed(fixed, 8)}"
    if varied:
        return Proposal(
            KEY, f"{varied.words}, and {words}", (*varied.nodes, *fixed), read_model(document), study.evidence
        )
    return Proposal(KEY, words, fixed, read_model(document), study.evidence)


def with_shock(model: Model, evidence: Sequence[Evidence], nodes: Sequence[str]) -> Proposal:
    affected = tuple(name for name in model.nodes if name in nodes)
    shock = {"probability": {"beta": [1, 4]}, "fail": {"beta": [4, 1]}, "affects": list(affected)}
    shocks = {**(model.document.get("shocks") or {}), unused_name(model, "common cause"): shock}
    shocked = read_model({**model.document, "shocks": shocks})
    text = "The shock's hits come on top of each node's `error`, so review priors that were measured on all errors."
    renamed = _counts_of_all_defects(model, evidence, affected)
    if renamed:
        text += f" The counts on {listed(renamed)} are now on {listed(renamed.values())}: rename them to fit again."
    evidence = with_counts_renamed(evidence, renamed)
    words = f"a shock on {listed(affected, 8)}"
    return Proposal("shock", words, affected, shocked, evidence, (notice("method", text, affected),))


def _counts_of_all_defects(model: Model, evidence: Sequence[Evidence], affected: Sequence[str]) -> dict[str, str]:
    """Counts on the `error` of nodes with no shock were of all their defects, so they hold the new shock's hits too."""
    renamed = {}
    for name in sorted(counted_names(evidence) & model.parameters.keys()):
        users = [node for node in model.nodes.values() if model.parameters[name] in parameters_of(node.error)]
        is_whole = all(isinstance(node.error, Parameter) and not model.shocks_on[node.name] for node in users)
        if users and is_whole and all(node.name in affected for node in users):
            renamed[name] = f"{first_attempt(model, users[0].name)}.defect"
    return renamed


# The nodes to try it on


def _paired_nodes(study: Study, observed: Observed) -> list[str]:
    """Return the nodes of which the ledgers show two draws on one task, whatever the model says of them."""
    model = study.model
    panels = paired_panels(model, study.run_ledgers)
    if observed.tasks:
        return [*(name for name in model.nodes if name not in model.panels), *panels]
    together = observed.nodes_of(*observed.failures) if len(observed.failures) > 1 else ()
    # Outcomes show joint errors too, once counts have fixed each error's mean.
    counted = untested_errors(study.model, study.posterior) if study.agreement.against_runs else ()
    return [*together, *counted, *_retried_nodes(observed), *paired_errors(model, study.run_ledgers), *panels]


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


def _narrowest(candidates: Sequence[Proposal], notices: list[Notice]) -> Proposal | None:
    """Return the proposal on the fewest nodes that the best does not clearly beat, as it claims least."""
    distinct = list({proposal.nodes: proposal for proposal in candidates}.values())
    if len(distinct) < 2:
        return next(iter(distinct), None)
    scores = {proposal.nodes: score_at_mode(proposal.model, proposal.evidence) for proposal in distinct}
    distinct.sort(key=lambda proposal: -scores[proposal.nodes].value)
    best = distinct[0]
    tied = [proposal for proposal in distinct if not scores[best.nodes].clearly_beats(scores[proposal.nodes])]
    narrowest = min(tied, key=lambda proposal: len(proposal.nodes))
    if narrowest is not best:
        text = f"The ledger cannot tell {narrowest.words} from {best.words}. The narrower one was fitted."
        notices.append(notice("not_identified", text, best.nodes))
    return narrowest
