"""Fits the proposed additions, and weighs them against the model as written by leave-one-out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from chainrisk_bayes.analysis.checking.fit_check import need_observed
from chainrisk_bayes.analysis.checking.fit_comparison import compare_on_rows, disagreements_in_words
from chainrisk_bayes.analysis.checking.leave_one_out import CLEAR_GAIN, Total, gain_over, is_clear
from chainrisk_bayes.analysis.checking.options import checked_names, optional_tries
from chainrisk_bayes.analysis.checking.proposals import proposals
from chainrisk_bayes.analysis.checking.same_runs import on_same_rows
from chainrisk_bayes.analysis.checking.screening import Proposal
from chainrisk_bayes.errors import ChainRiskError, LimitError
from chainrisk_bayes.ledger.reading import LedgerSource
from chainrisk_bayes.model.variation import KEY
from chainrisk_bayes.notices import Notice, gravest_first, labelled, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.earlier import refuse_earlier
from chainrisk_bayes.study.fitting import fit_study
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import joined

AS_WRITTEN = "as written"
_NAMES = {KEY: f"with {KEY}", "shock": "with a shock", "slope": "with a slope"}
_FEWEST_DRAWS = 1000
_MISFITS = ("model_refuted", "top_event_contradicted")


@dataclass(frozen=True)
class _Trial:
    """A proposal's fit, and its `gain` over the model as written. It `mends` a misfit if it has none itself."""

    proposal: Proposal
    fit: Study
    gain: Total
    mends: bool

    @property
    def wins(self) -> bool:
        # A gain that comes from a few very hard tasks has a standard error nearly as large as itself.
        return is_clear(self.gain) or (self.mends and self.gain.value > CLEAR_GAIN)


def suggestion(
    study: Study, ledgers: Sequence[LedgerSource], nodes: str | Iterable[str] | None, tries: int | None
) -> tuple[Answer, Study]:
    """Return the answer and the better study, which is the one given if no proposal wins.

    `ledgers` are those that the study was fitted to, if they are still at hand.
    """
    if study.posterior.drawn_elsewhere:
        raise ChainRiskError(
            "suggest fits other models to the ledgers alone, which would drop what was added for from_draws. Ask it of "
            "the pipeline's own fit."
        )
    refuse_earlier(study.history, "suggest")
    observed = need_observed(study.observed, "suggest")
    tries = optional_tries(tries)
    proposed, notices = proposals(study, observed, ledgers, checked_names(nodes, "nodes"))
    fits = {AS_WRITTEN: study}
    for proposal in proposed:
        try:
            draws = max(study.draws, _FEWEST_DRAWS)
            fits[_NAMES[proposal.kind]] = fit_study(proposal.model, proposal.evidence, draws, study.seed, False)
        except LimitError as error:
            notices.append(notice("left_out", f"The model with {proposal.words} was not fitted. {error}"))
    aligned = on_same_rows(fits)
    comparison = compare_on_rows(fits, aligned, tries)
    trials = {}
    for proposal in proposed:
        name = _NAMES[proposal.kind]
        if name in fits:
            mends = _misfits(study) and not _misfits(fits[name])
            trials[name] = _Trial(proposal, fits[name], gain_over(aligned[name], aligned[AS_WRITTEN]), mends)

    best = _best(trials, aligned)
    chosen = best if best and best.wins else None
    if chosen:
        notices += [labelled("The suggested model", alarm) for alarm in chosen.fit.alarms]
        notices += chosen.proposal.notices
    else:
        notices += study.alarms
    notices += _caveats(trials)
    notices += [other for other in comparison.notices if other.severity != "alarm"]

    disagreements = comparison.figures["disagreements"]
    additions = [trials[name].proposal.words if name in trials else "" for name in comparison.table.index]
    gain = best.gain if best else Total(0.0, 0.0)
    answer = replace(
        comparison,
        title="The model as written against the additions that its ledgers point to",
        table=comparison.table.assign(adds=additions),
        conclusion=_conclusion(best, disagreements, is_partial=any(found.code == "left_out" for found in notices)),
        figures={
            "add": chosen.proposal.kind if chosen else None,
            "nodes": chosen.proposal.nodes if chosen else (),
            "gain": gain.value,
            "gain_se": gain.error,
            "disagreements": disagreements,
        },
        notices=gravest_first(notices),
    )
    return answer, chosen.fit if chosen else study


def _misfits(study: Study) -> bool:
    return study.agreement.against_runs or any(found.code in _MISFITS for found in study.ledger_alarms)


def _best(trials: Mapping[str, _Trial], aligned: Mapping[str, Study]) -> _Trial | None:
    """Variation keeps every mean, so a shock has to beat it clearly, or mend what it does not."""
    if not trials:
        return None
    name = max(trials, key=lambda name: (trials[name].wins, trials[name].gain.value))
    best = trials[name]
    varied = trials.get(_NAMES[KEY])
    if best.proposal.kind != "shock" or not (varied and varied.wins) or (best.mends and not varied.mends):
        return best
    return best if is_clear(gain_over(aligned[name], aligned[_NAMES[KEY]])) else varied


def _caveats(trials: Mapping[str, _Trial]) -> list[Notice]:
    notices = []
    for name, trial in trials.items():
        # Only a warning here: a proposal that was turned down puts no figure of the user's in doubt.
        for alarm in trial.fit.alarms[:1]:
            notices.append(notice("proposal_in_doubt", f"{name}: {alarm.text}", alarm.about))
    if trials:
        text = "The additions were picked on these same runs, so a narrow win is likely to shrink on new ones."
        notices.append(notice("in_sample", text))
    return notices


def _conclusion(best: _Trial | None, disagreements: Sequence[str], *, is_partial: bool) -> Conclusion:
    if best is None or not (best.wins or disagreements or best.gain.value > CLEAR_GAIN):
        if is_partial:
            answer = "Of what could be tried, nothing predicts the runs better."
            return Conclusion(answer, doubt="The warnings say what was left out.")
        return Conclusion(
            "Add nothing: no further variation between tasks, shock or slope predicts the runs clearly better.",
            doubt="If check_fit() shows misfits, their reason lies elsewhere.",
        )
    words = best.proposal.words
    gain = (
        f"On runs that were left out, that gains {best.gain.value:.1f} in log score, with a standard error of "
        f"{best.gain.error:.1f}."
    )
    ties = _ties_in_words(disagreements)
    if not best.wins:
        answer = f"The runs do not settle whether to add {words}."
        return Conclusion(answer, gain, ties, "" if ties else "Record more runs, or more tasks.")
    if not is_clear(best.gain):  # The tie is then with a model that is refuted.
        ties = ""
    return Conclusion(
        f"Add {words}.",
        joined(gain, "The ledgers refute the model as written, and not this one." if best.mends else ""),
        joined("It describes where failures cluster, and does not prove a cause.", ties),
        "The new model is this answer's `pipeline`, and its fit `result`: check that, and ask it for more.",
    )


def _ties_in_words(disagreements: Sequence[str]) -> str:
    return f"Several of these models fit equally well. {disagreements_in_words(disagreements)}" if disagreements else ""
