"""The chance that wrong work gets to each finding, and that its harm happens."""

import math
from collections.abc import Sequence

import numpy as np

from chainrisk_bayes.analysis.review.flaws import Finding
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.exact.circuits import Exact
from chainrisk_bayes.model.chances import NEVER
from chainrisk_bayes.model.description import Combination, Fact, Model, When, facts_of
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.simulation.encoding import attempts_of
from chainrisk_bayes.simulation.tally import count_any
from chainrisk_bayes.study.approximations import approximation_code
from chainrisk_bayes.study.denoising import FEW_EVENTS, denoised_roughly
from chainrisk_bayes.study.estimates import HIGH
from chainrisk_bayes.study.study import Study

MOST_EXACT_WORK = 20_000  # Chances times executions of nodes: a few seconds.
SIMULATED_RUNS = 1_000_000
SIMULATED_DRAWS = 500
UNSEEN_HIGH = 3 / SIMULATED_RUNS / (1 - HIGH)  # The rule of three bounds the mean, and Markov's inequality the end.


def wrong_there(model: Model, finding: Finding) -> When:
    """Return the event that wrong work gets to a finding's place, at any attempt."""
    if finding.at is None:
        return Fact("wrong")
    facts = []
    for name in finding.nodes or (finding.at,):
        facts += [Fact(finding.fact, name, attempts) for attempts in attempts_of(model, name)]
    return Combination("any", tuple(facts))


def finding_chances(study: Study, findings: Sequence[Finding]) -> tuple[dict[When, np.ndarray], list[Notice]]:
    """Return draws of the chance of each finding's `wrong_there`, and of its harm, unless it is too rare to tell."""
    model = study.model
    arrivals = [wrong_there(model, finding) for finding in findings]
    harms = [Fact(finding.harm, finding.at) for finding in findings if finding.harm]
    events = list(dict.fromkeys([*arrivals, *harms]))
    if not events:
        return {}, []
    sizes = {name: 1 + node.steps * len(node.tools) for name, node in model.nodes.items()}
    executions = sum(size * len(attempts_of(model, name)) for name, size in sizes.items())
    # A tool's fact is that of its last call, which shows all earlier wrong work unless a check tool has mended it.
    can_mend = any(node.agent and node.traits.flags and node.recover != NEVER for node in model.nodes.values())
    if can_mend or study.is_past_limit or len(events) * executions > MOST_EXACT_WORK:
        return _simulated(study, events)
    try:
        return _exact(study, events)
    except LimitError:
        return _simulated(study, events)


def _exact(study: Study, events: Sequence[When]) -> tuple[dict[When, np.ndarray], list[Notice]]:
    named = {str(number): when for number, when in enumerate(events)}
    chances = Exact(study.model, named, together=True).evaluate(study.table)
    notices = []
    error = max(chances.errors.values(), default=0.0)
    if error:
        text = f"The chances are approximate sums, with a relative error of up to {error:.1g}."
        notices.append(notice(approximation_code(chances.summation, error), text))
    return {when: chances.tops[name] for name, when in named.items()}, notices


def _simulated(study: Study, events: Sequence[When]) -> tuple[dict[When, np.ndarray], list[Notice]]:
    """Each exact chance takes a pass over the model, while one simulation gives them all."""
    step = math.ceil(study.draws / SIMULATED_DRAWS)
    table = study.table[:, ::step]
    draws = table.shape[1]
    runs_a_draw = SIMULATED_RUNS // draws
    runs = runs_a_draw * draws
    facts = [list(facts_of(when)) for when in events]
    counts = count_any(study.model, table, runs, 0, facts)
    uncertain = bool(np.ptp(table, axis=1).any())
    rows = zip(events, counts, strict=True)
    chances = {when: denoised_roughly(row, runs_a_draw, uncertain=uncertain) for when, row in rows if row.any()}
    text = (
        f"For this model, the chances come from {runs:,} simulated runs under {draws} draws. "
        f"A mean p has a Monte Carlo error of √(p/{runs:,}), and intervals are rough below 1%. "
        f"Under {FEW_EVENTS / runs:.1g}, they are the widest that the mean allows. "
        f"What no run showed has only bounds: its mean is under {3 / runs:.1g}."
    )
    return chances, [notice("simulated", text)]
