"""Sets a fitted fault tree against its counts. One cause raises one alarm."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.counts import added
from chainrisk_bayes.inference.materiality import MATERIAL, differ_materially
from chainrisk_bayes.ledger.counts import alike_trials
from chainrisk_bayes.ledger.evidence import CountRow, Counts
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.count_sources import FALSE_ALARMS, CountSources, series_of
from chainrisk_bayes.study.checks.frequencies import Frequency
from chainrisk_bayes.study.checks.own_counts import contradiction
from chainrisk_bayes.study.checks.tails import poisson_tail, predictive_tail
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.deviates import values_given
from chainrisk_bayes.trees.expressions import Value, subexpressions
from chainrisk_bayes.trees.likelihood import Count
from chainrisk_bayes.trees.priors import Drawn, draw_deviates
from chainrisk_bayes.trees.rates import Exposed
from chainrisk_bayes.trees.times import changes_with

_DRAWS_IN_TAIL = 20
_WORTH_A_LOOK = 0.01  # The first draws are too few to judge a smaller tail: one stray draw would hide a conflict.
_TRIALS_AN_EVENT = 10_000
_MOST_VALUES = 2e7


def count_notices(
    tree: Tree,
    evidence: Sequence[Counts],
    exposed: Sequence[Exposed],
    counts: Sequence[Count],
    drawn: Drawn,
    priors: Drawn,
) -> list[Notice]:
    below = {count.name: tree.below([count.name]) for count in counts if count.circuit}
    notices = [found for ledger in evidence for found in alike_trials(ledger, below)]
    if differing := CountSources(series_of(evidence)).alarm() or _exposures_differ(exposed):
        return [*notices, differing]
    counts = [count for count in counts if count.trials or count.exposure]
    notices += _misfits(tree, counts, drawn, priors)
    notices += _at_one_instant(tree, counts)
    fixed = [count.name for count in counts if not count.rests_on(tree)]
    if fixed:
        text = f"Every probability under {listed(fixed)} is fixed, so counts there only test the tree."
        notices.append(notice("evidence_unused", text, fixed))
    return notices


def _exposures_differ(exposed: Sequence[Exposed]) -> Notice | None:
    """An exposure is cut into so many trials that an event is rare in each, and the same test then serves."""
    totals = added(*({row.name: (float(row.events), row.exposure)} for row in exposed))
    lengths = {name: exposure / (_TRIALS_AN_EVENT * (events + 1)) for name, (events, exposure) in totals.items()}
    series: dict[str, list[CountRow]] = {}
    for row in exposed:
        if row.exposure:
            trials = max(round(row.exposure / lengths[row.name]), row.events, 1)
            series.setdefault(row.name, []).append(CountRow(row.name, row.events, trials, row.labels))
    return CountSources(series, lambda name, events, trials: f"a rate of {events / trials / lengths[name]:.3g}").alarm()


def _at_one_instant(tree: Tree, counts: Sequence[Count]) -> Iterator[Notice]:
    tested = {name for name, value in tree.parameters.items() if _is_proof_tested(value)}
    for name, value in tree.parameters.items():
        if changes_with(tested, value):
            tested.add(name)
    names = [
        count.name
        for count in counts
        if count.trials and any(_is_proof_tested(value) or changes_with(tested, value) for value in count.inputs)
    ]
    if names:
        text = (
            f"The trials on {listed(names)} are read as made at the mission's end, and its chance rises and falls "
            "between proof tests. For failures at any time, give its rate an `exposure`."
        )
        yield notice("tree_remark", text, names)


def _is_proof_tested(value: Value) -> bool:
    return any(part.operator == "periodic-test" for part in subexpressions(value))


def _misfits(tree: Tree, counts: Sequence[Count], drawn: Drawn, priors: Drawn) -> Iterator[Notice]:
    fitted = values_given(tree.parameters, drawn)
    before = values_given(tree.parameters, priors)
    level = FALSE_ALARMS / max(1, len(counts))
    explained: set[str] = set()  # The deviates that an alarm has put in doubt.
    for count in sorted(counts, key=lambda count: (count.name not in tree.tops, bool(count.circuit))):
        deviates = count.rests_on(tree)
        if deviates & explained:
            continue
        chances = count.chance(fitted)
        alarm = None
        if count.circuit and count.name in tree.tops:
            own = Frequency("", count.events / count.trials, count.trials, count.trials)
            advice = "Check the other counts, and the tree's logic and probabilities."
            alarm = contradiction(count.name, own, chances, tree.targets.get(count.name), len(tree.tops), advice)
        is_far_out = _rejects(count.chance(before), count, _WORTH_A_LOOK)
        if alarm is None and is_far_out and _is_beyond_prior(tree, count, level):
            alarm = _prior_alarm(tree, count, count.chance(before))
        elif alarm is None and _rejects(chances, count, level):
            text = (
                f"The counts cannot all hold in this tree: {_against(count, chances)} after the fit. Events that share "
                "a deviate may differ, or events may fail together."
            )
            alarm = notice("model_refuted", text, [count.name])
        if alarm:
            explained |= deviates
            yield alarm


def _rejects(chances: np.ndarray, count: Count, level: float) -> bool:
    if count.exposure:
        expected = float(chances.mean()) * count.exposure
        is_material = max(count.events, expected) > MATERIAL * min(count.events, expected)
        return is_material and poisson_tail(count.events, chances * count.exposure) < level
    is_material = differ_materially(count.observed, float(chances.mean()))
    return is_material and predictive_tail(count.events, count.trials, chances) < level


def _is_beyond_prior(tree: Tree, count: Count, level: float) -> bool:
    """Look again with enough draws for so small a tail. A precise count can lie beyond all of a few thousand."""
    deviates = count.rests_on(tree)
    used = {name: value for name, value in tree.parameters.items() if tree.rests_on(name) <= deviates}
    draws = int(min(_DRAWS_IN_TAIL / level, _MOST_VALUES / (len(used) + len(count.inputs))))
    drawn = draw_deviates(replace(tree, parameters=used), draws, seed=0)
    return _rejects(count.chance(values_given(used, drawn)), count, level)


def _against(count: Count, chances: np.ndarray) -> str:
    if count.exposure:
        expected = chances.mean() * count.exposure
        return f"{count.name} has {count.events:,} events, against {expected:.3g} in that exposure"
    return (
        f"{count.name} has {count.events:,} events in {count.trials:,} trials, against a chance of {chances.mean():.3g}"
    )


def _prior_alarm(tree: Tree, count: Count, chances: np.ndarray) -> Notice:
    """It names the top gates that it bears on: those over the count, or over an event that shares a deviate with it."""
    deviates = count.rests_on(tree)
    doubted = {name for name, event in tree.events.items() if deviates & tree.rests_on(event.chance)}
    if count.circuit:
        doubted |= tree.below([count.name])
    about = dict.fromkeys([count.name, *(top for top in tree.tops if doubted & tree.below([top]))])
    if deviates:
        text = (
            f"The counts contradict the tree's deviates: {_against(count, chances)}. Check their source, or widen them."
        )
        return notice("prior_contradicted", text, about)
    text = f"The counts refute the tree's fixed probabilities: {_against(count, chances)}. Give them deviates."
    return notice("fixed_number_refuted", text, about)
