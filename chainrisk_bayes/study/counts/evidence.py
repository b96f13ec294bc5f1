"""What a study's counts ledgers say for themselves, and whether they agree with each other and with its runs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.counted_chances import CountedChances
from chainrisk_bayes.inference.counts import added
from chainrisk_bayes.inference.materiality import differ_materially
from chainrisk_bayes.inference.possibility import possible
from chainrisk_bayes.inference.priors import draw_parameters
from chainrisk_bayes.inference.rows import RowLogic
from chainrisk_bayes.inference.unfitted import is_unfitted
from chainrisk_bayes.ledger.counted import Counted, Ending, Happening, meaning, needs_judge, of_fact, of_runs
from chainrisk_bayes.ledger.evidence import CountRow, Counts, Evidence, Runs
from chainrisk_bayes.ledger.samples import samples_of
from chainrisk_bayes.model.description import Fact, Model
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.base import OF_PARAMETERS, BaseStudy
from chainrisk_bayes.study.checks.count_sources import (
    FALSE_ALARMS,
    LEDGER,
    CountSources,
    Series,
    frequencies_differ,
    ledger_labels,
    sources_alarm,
    with_runs,
)
from chainrisk_bayes.study.checks.evidence import RunEvidence
from chainrisk_bayes.study.checks.observed import NO, thinned
from chainrisk_bayes.study.checks.own_counts import OwnCount, contradiction
from chainrisk_bayes.study.checks.tails import deviance, predictive_tail
from chainrisk_bayes.study.independence import erring, untested_errors
from chainrisk_bayes.study.waivers import is_waived
from chainrisk_bayes.wording import percent

REFIT_DRAWS = 2000
_SCREEN_DRAWS = 400
_SCREEN_LEVEL = 0.002  # The share of sound fits that are made again to look closer.
_LEAST_RESIDUAL = 0.1  # Of a count's variance. Less than this is lost in the noise of the draws.
_MOST_REFITS = 2
_STRICTER = 10  # Than the test of the runs' own count, since other checks cover the counts too.
_NARROWED = 0.75  # Evidence speaks of a chance if it leaves no more than this of its prior's variance.

type _Chances = Mapping[Counted, np.ndarray]


@dataclass(frozen=True)
class Agreement:
    """The `alarms` of all ledgers. Where counts are `against_runs`, neither may speak for the other."""

    alarms: Sequence[Notice]
    against_runs: bool = False


class CountEvidence:
    """`refit` gives the study of a part of the evidence. It is called only where something seems amiss."""

    def __init__(
        self,
        study: BaseStudy,
        model: Model,
        evidence: Sequence[Evidence],
        runs: RunEvidence | None,
        refit: Callable[[Sequence[Evidence]], BaseStudy],
    ) -> None:
        self._study = study
        self._model = model
        self._evidence = evidence
        self._runs = runs
        self._refit = refit
        self._ledgers = [ledger for ledger in evidence if isinstance(ledger, Counts)]
        self._samples = [
            replace(sample, labels=sample.labels + label)
            for ledger, label in zip(self._ledgers, ledger_labels(self._ledgers), strict=True)
            for sample in samples_of(model, ledger)
        ]
        totals = added(*(ledger.totals for ledger in self._ledgers))
        self._totals = {name: counts for name, counts in totals.items() if counts[1]}
        self._meanings = {name: meaning(model, name) for name in self._totals}
        self._fitted = {name: counted for name, counted in self._meanings.items() if not is_unfitted(model, counted)}

    # The ledgers' own word

    @cached_property
    def _compiled(self) -> CountedChances:
        return CountedChances(self._model, self._fitted.values())

    @cached_property
    def _chances(self) -> _Chances:
        return self._compiled.at(thinned(self._study.table, _SCREEN_DRAWS))

    @cached_property
    def _sources(self) -> CountSources:
        is_one_source = len({sample.labels for sample in self._samples}) < 2
        return CountSources({} if is_one_source else self._series())

    def _series(self) -> Series:
        """Gather the rows on each chance, under whatever name: `a.error` may be the chance of `wrong`, too."""
        alike: dict[Hashable, dict[Counted, str]] = {}
        for name, counted in self._meanings.items():
            draws = self._chances.get(counted, np.zeros(1))
            words, event = name, counted
            if isinstance(counted, Ending) and "correct" in counted.outcomes:
                words, event, draws = f"not {name}", counted.others, 1 - draws
            key = tuple(f"{draw:.7g}" for draw in draws[:3]) if _varies(draws) else event
            alike.setdefault(key, {}).setdefault(event, words)
        return {next(iter(words.values())): self._rows_on(list(words)) for words in alike.values()}

    @cached_property
    def _places(self) -> Mapping[Counted | None, list[int]]:
        """The samples that name each thing. Those of outcomes stand under None, as each may settle several."""
        places: dict[Counted | None, list[int]] = {}
        for place, sample in enumerate(self._samples):
            places.setdefault(None if sample.endings else next(iter(sample.events)), []).append(place)
        return places

    def _rows_on(self, alike: Sequence[Counted]) -> list[CountRow]:
        """Return one row for each sample that settles any of these events."""
        rows = {}
        for counted in alike:
            for place in self._places.get(None if isinstance(counted, Ending) else counted, ()):
                sample = self._samples[place]
                if (events := sample.events_of(counted)) is not None:
                    rows[place] = CountRow(sample.names[0], events, sample.trials, sample.labels)
        return list(rows.values())

    @cached_property
    def _rows_of_tops(self) -> Series:
        model = self._model
        rows = {}
        for name, top in model.top_events.items():
            alike: list[Counted] = [of_runs(model, top.when)]
            if isinstance(top.when, Fact) and top.when.node:
                if_ran = of_fact(model, top.when)
                if if_ran in self._places and _always_runs(model, top.when):
                    alike.append(if_ran)
            if not needs_judge(model, alike[0]):  # A fallible judge's word is not the event.
                rows[name] = self._rows_on(alike)
        return rows

    @cached_property
    def _own_counts(self) -> Mapping[str, OwnCount]:
        counts = {top: self._sources.own_count(rows) for top, rows in self._rows_of_tops.items()}
        return {top: count for top, count in counts.items() if count}

    @cached_property
    def _unlike_runs(self) -> Mapping[str, str]:
        """In words, each top event on which the counts and the runs differ."""
        in_runs = self._runs.own_counts if self._runs else {}
        shared = {top: (own.pooled, in_runs[top].pooled) for top, own in self._own_counts.items() if top in in_runs}
        return {
            top: (
                f"{top} has {percent(counts.rate)} of {counts.runs:,} counted trials, and {percent(runs.rate)} of "
                f"{runs.runs:,} runs"
            )
            for top, (counts, runs) in shared.items()
            if frequencies_differ(counts, runs, FALSE_ALARMS / len(shared))
        }

    def own_count(self, top: str, agreement: Agreement) -> OwnCount | None:
        """Return the count of all ledgers. It is not complete if a source that differs has no count of its own."""
        counts = self._own_counts.get(top)
        runs = self._runs.own_counts.get(top) if self._runs else None
        if counts and runs:
            own = with_runs(counts, runs, differ=top in self._unlike_runs or agreement.against_runs)
            is_opposed = agreement.against_runs and not self._unlike_runs and self._has_silent_ledger(top)
        elif counts:
            own = counts
            is_opposed = agreement.against_runs or bool(self._runs and self._runs.differences)
            is_higher = self._study.chance(top).draws.mean() > counts.standing.rate
            is_opposed |= bool(agreement.alarms) and is_higher and self._has_silent_ledger(top)
        elif runs:
            own = runs
            is_opposed = agreement.against_runs or self._sources.alarm() is not None
        else:
            return None
        return replace(own, complete=False) if is_opposed else own

    def _has_silent_ledger(self, top: str) -> bool:
        return len({row.labels[-1] for row in self._rows_of_tops[top]}) < len(self._ledgers)

    # Alarms

    def agreement(self, run_alarms: Sequence[Notice], explained: Callable[[str], bool]) -> Agreement:
        """Add to the `run_alarms`, or replace them where the counts caused them.

        `explained` says whether an alarm on a parameter bears on a top event.
        """
        misfits = [found for found in run_alarms if found.severity == "alarm"]
        unlike, against_runs = self._beside_runs(misfits)
        differing = self._sources.alarm() or (self._against_runs_alarm(unlike) if unlike else None)
        if differing:
            alarms = [differing]
            # A waiver covers the blend, and not the runs' faults.
            if self._runs and is_waived(self._model, differing):
                alarms += (found for found in self._runs_alone.alarms if found.code not in OF_PARAMETERS)
            return Agreement(alarms, against_runs)
        if any(found.code == "sources_differ" for found in misfits):
            return Agreement(run_alarms, against_runs)
        alarms = [*run_alarms, *self._contradictions(misfits, explained)]
        is_named = any(found.code in OF_PARAMETERS for found in self._study.posterior.notices)
        if not (is_named or any(found.severity == "alarm" for found in alarms)):
            alarms += self._misfit()
        return Agreement(alarms, against_runs)

    def _against_runs_alarm(self, unlike: str) -> Notice:
        """Steps that fail together also give outcomes that their counts do not predict."""
        errors = untested_errors(self._model, self._study.posterior)
        if self._unlike_runs or not errors:
            return sources_alarm("counts and runs", unlike)
        text = (
            f"The counts and the runs cannot both hold if the errors of {listed(erring(self._model, errors), 8)} are "
            f"independent: {unlike}. If both are of the same system, state `task_variation: {{}}`, and a fit measures "
            "from them how much tasks differ. Otherwise fit the current evidence alone."
        )
        return notice("sources_differ", text, [LEDGER])

    def _beside_runs(self, misfits: Sequence[Notice]) -> tuple[str | None, bool]:
        """Return in words how the counts differ from the runs as sources, and whether they are against them at all."""
        if self._unlike_runs:
            return next(iter(self._unlike_runs.values())), True
        if not (self._runs and (misfits or self._suspects)):
            return None, False
        unlike = self._unlike_fit_of_runs()
        if not misfits:
            return unlike, unlike is not None
        if self._runs_alone.alarms:  # A model that its runs refute may be all that is wrong with the counts.
            return None, unlike is not None
        return unlike or "the model fits the runs alone, but not beside the counts", True

    def _contradictions(self, known: Sequence[Notice], explained: Callable[[str], bool]) -> Iterator[Notice]:
        told = {name for found in known if found.code == "top_event_contradicted" for name in found.about}
        for top, own in self._own_counts.items():
            if top not in told and not explained(top):
                chance = self._study.chance(top)
                advice = "Check the other counts, and the priors."
                levels = _STRICTER * len(self._own_counts)
                if alarm := contradiction(top, own.pooled, chance.draws, chance.target, levels, advice):
                    yield alarm

    @cached_property
    def _suspects(self) -> list[str]:
        """The names whose counts the fit seems to miss, the worst first.

        A count draws the fit towards itself, which leaves its residual only the variance that the fit does not have.
        """
        from scipy.special import chdtri

        scores = {}
        for name, counted in self._fitted.items():
            events, trials = self._totals[name]
            draws = self._chances[counted]
            mean = float(draws.mean())
            left = 1 - trials * draws.var() / max(mean * (1 - mean), 1e-300)
            # The half event of Jeffreys' prior is no misfit.
            misfit = min(deviance(events, trials, mean), deviance(events + 0.5, trials + 1, mean))
            scores[name] = misfit / max(left, _LEAST_RESIDUAL)
        least = chdtri(1, _SCREEN_LEVEL / max(1, len(scores)))
        return sorted((name for name in scores if scores[name] > least), key=lambda name: -scores[name])

    def _rejects(self, chances: _Chances, name: str) -> bool:
        events, trials = self._totals[name]
        draws = chances[self._fitted[name]]
        is_material = differ_materially(events / trials, float(draws.mean()))
        return is_material and predictive_tail(events, trials, draws) < FALSE_ALARMS / len(self._fitted)

    @cached_property
    def _priors(self) -> _Chances:
        return self._compiled.at(draw_parameters(self._model.parameters, REFIT_DRAWS, seed=0))

    def _is_against_evidence(self, chances: _Chances, name: str) -> bool:
        """Return whether a fit of other evidence rules a count out, and not merely by its priors."""
        counted = self._fitted[name]
        if not self._rejects(chances, name):
            return False
        prior = self._priors[counted]
        is_narrowed = _varies(prior) and chances[counted].var() < _NARROWED * prior.var()
        return bool(is_narrowed) or not self._rejects(self._priors, name)

    def _against(self, name: str, chances: _Chances, source: str) -> str:
        events, trials = self._totals[name]
        predicted = percent(float(chances[self._fitted[name]].mean()))
        return f"{name} has {percent(events / trials)} of {trials:,} counted trials, where {source} give {predicted}"

    @cached_property
    def _runs_alone(self) -> BaseStudy:
        return self._refit([ledger for ledger in self._evidence if isinstance(ledger, Runs)])

    def _unlike_fit_of_runs(self) -> str | None:
        chances = self._compiled.at(self._runs_alone.table)
        for name in dict.fromkeys([*self._suspects, *self._fitted]):
            if self._is_against_evidence(chances, name):
                return self._against(name, chances, "the runs")
        return None

    def _misfit(self) -> list[Notice]:
        """Set each of the worst suspects against a fit of all the other evidence."""
        for name in self._suspects[:_MOST_REFITS]:
            shared = {other for sample in self._samples if name in sample.names for other in sample.names}
            chances = self._compiled.at(self._refit([_without(ledger, shared) for ledger in self._evidence]).table)
            if self._is_against_evidence(chances, name):
                text = (
                    f"The counts cannot all hold in this model: {self._against(name, chances, 'the others')}. Check "
                    "what each row counted, and whether steps fail together."
                )
                return [notice("model_refuted", text, [name])]
            if self._rejects(chances, name):
                return [self._prior_alarm(name)]
        return []

    def _prior_alarm(self, name: str) -> Notice:
        moved = list(self._study.posterior.informed)
        words = self._against(name, self._priors, "its numbers")
        advice = f"Check the priors of {listed(moved, 6)}, or loosen them." if moved else "Check its fixed numbers."
        text = f"The counts contradict the model: {words}. {advice}"
        return notice("prior_contradicted", text, moved) if moved else notice("model_refuted", text, [name])


def _varies(draws: np.ndarray) -> bool:
    """Return whether draws differ by more than rounding."""
    return bool(np.ptp(draws) > 1e-9 * draws.max())


def _always_runs(model: Model, fact: Fact) -> bool:
    ran = Fact("ran", fact.node, fact.attempts)
    if is_unfitted(model, Happening(ran)):
        return False
    logic = RowLogic(model, {str(ran): ("no", "yes")})
    return not possible(logic, np.array([[NO]]))[0]


def _without(ledger: Evidence, names: set[str]) -> Evidence:
    if isinstance(ledger, Runs):
        return ledger
    return replace(ledger, rows=tuple(row for row in ledger.rows if row.name not in names))
