"""Gathers all that the report of a study holds, with the analyses that come without being asked."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.breakdown import breakdown
from chainrisk_bayes.analysis.call_curve import call_curve
from chainrisk_bayes.analysis.checking.fit_check import check_fit
from chainrisk_bayes.analysis.curve import curve
from chainrisk_bayes.analysis.decisions.improvements import improvements
from chainrisk_bayes.analysis.decisions.sensitivity import sensitivity
from chainrisk_bayes.analysis.decisions.tiers import tiers
from chainrisk_bayes.analysis.dossier.causes import LARGE_NODES, causes
from chainrisk_bayes.analysis.dossier.contents import Dossier
from chainrisk_bayes.analysis.dossier.parts import extent, grouped_notices, next_steps, parameter_means
from chainrisk_bayes.analysis.dossier.provenance import provenance
from chainrisk_bayes.analysis.review.findings import review
from chainrisk_bayes.analysis.simulating import own_tally
from chainrisk_bayes.analysis.tallied import tallied
from chainrisk_bayes.analysis.timing.percentiles import RUNS, timing
from chainrisk_bayes.errors import ChainRiskError, described, listed
from chainrisk_bayes.garbage import collector_paused
from chainrisk_bayes.ledger.evidence import Runs
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study import tables
from chainrisk_bayes.study.answer import Answer, of_study
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.over_time import over_time
from chainrisk_bayes.trees.questions import AnyStudy
from chainrisk_bayes.trees.timeline import changes_in_time

_GRAVITY = ("missed", "undecided", "met", None)


@collector_paused()
def gather(study: AnyStudy, sections: Iterable[Answer] = ()) -> Dossier:
    """`sections` are analyses of the user's choice. Each takes the place of a usual one with its kind and title."""
    asked = _checked_sections(sections)
    subject = study.model if isinstance(study, Study) else study.tree
    gravest_first = sorted(study.tops, key=lambda top: _GRAVITY.index(study.tops[top].verdict))
    simulated = [top for top in study.tops if not study.has_causes(top)]
    explained = causes(study, gravest_first, simulated)
    usual, failures = _usual_analyses(study, list(explained.trees))
    replaced = {(analysis.kind, analysis.title) for analysis in asked}
    return Dossier(
        subject=subject,
        extent=extent(study),
        tops=study.tops,
        gravest_first=gravest_first,
        simulated=simulated,
        notices=grouped_notices(study),
        summary=tables.summary(study),
        observed=tables.observed(study),
        sources=tables.sources(study),
        next_steps=next_steps(study),
        variation=study.variation.text,
        outcomes=tables.outcomes(study),
        causes=explained,
        parameters=tables.parameters(study),
        parameter_means=parameter_means(study),
        rests_on={top: frozenset(study.rests_on(top)) for top in study.tops},
        fixed=sum(not parameter.uncertain for parameter in study.parameters.values()),
        scopes=study.scopes,
        courses={analysis.figures["top"]: analysis for analysis in usual if analysis.kind == "over_time"},
        posterior=study.posterior,
        diagnostics=tables.diagnostics(study),
        provenance=provenance(study, subject.sources),
        asked=asked,
        usual=[analysis for analysis in usual if (analysis.kind, analysis.title) not in replaced],
        failures=failures,
        left_out=_not_tried(study, list(explained.contributions)),
    )


def _checked_sections(sections: object) -> list[Answer]:
    given: Iterable[object] = [sections]
    if isinstance(sections, Iterable) and not isinstance(sections, str | pd.DataFrame):
        given = sections
    analyses = []
    for analysis in given:
        if not isinstance(analysis, Answer):
            raise ChainRiskError(f"sections takes analyses, such as result.review(), not {described(analysis)}.")
        analyses.append(analysis)
    return analyses


def _usual_analyses(study: AnyStudy, tops: list[str]) -> tuple[list[Answer], list[Notice]]:
    """Return the quick analyses that apply, and why any of them could not be made."""
    analyses = []
    failures = []
    for name, make in _applicable(study, tops):
        try:
            analyses.append(of_study(make(), study))
        except ChainRiskError as error:
            failures.append(notice("left_out", f"The {name} could not be made: {error}"))
    return analyses, failures


def _applicable(study: AnyStudy, tops: list[str]) -> Iterator[tuple[str, Callable[[], Answer]]]:
    if isinstance(study, Study):
        yield from _of_pipeline(study, tops)
    else:
        timed = [top for top in tops if changes_in_time(study.tree, top)]
        yield from ((f"curve of {top} over time", partial(over_time, study, top)) for top in timed)
    for top in tops:
        yield f"ranking of fixes for {top}", partial(improvements, study, top)


def _of_pipeline(study: Study, tops: list[str]) -> Iterator[tuple[str, Callable[[], Answer]]]:
    model = study.model
    if any(isinstance(ledger, Runs) for ledger in study.evidence):
        yield "check of the model against its ledgers", partial(check_fit, study)
    yield "design review", partial(review, study)
    yield "table of tiers and workload", partial(tiers, study)
    if study.simulated_outcomes:
        yield "tally of first causes", lambda: tallied(model, own_tally(study), has_injections=False)
    if model.durations:
        yield "timing analysis", partial(timing, study, RUNS)
    if model.conditions or any(node.traits.routes for node in model.nodes.values()):
        for top in tops:
            yield f"breakdown of {top}", partial(breakdown, study, top)
    curves = dict.fromkeys(model.free_covariates, curve) | {f"{agent}.calls": call_curve for agent in model.agents}
    for name, along in curves.items():
        for top in tops:
            if study.has_causes(top):  # A timed one would take a simulation for each value.
                yield f"curve of {top} by {name}", partial(along, study, name, None, top)
    for top in tops:
        if _could_turn(study, top) and len(model.nodes) <= LARGE_NODES:
            yield f"sensitivity analysis of {top}", partial(sensitivity, study, top, target=None, factor=2, ranges=None)


def _could_turn(study: Study, top: str) -> bool:
    """Sensitivity is the costliest part of a report, so it is kept for the verdicts that a release could rest on."""
    return study.tops[top].verdict in ("met", "undecided")


def _not_tried(study: AnyStudy, tops: list[str]) -> list[Notice]:
    if not isinstance(study, Study) or len(study.model.nodes) <= LARGE_NODES:
        return []
    untried = [top for top in tops if _could_turn(study, top)]
    text = (
        f"With over {LARGE_NODES} nodes, it was not tried whether one parameter could turn the verdict on "
        f"{listed(untried)}. The result's sensitivity(top) does that."
    )
    return [notice("left_out", text, untried)] if untried else []
