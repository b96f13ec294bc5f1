"""Fits a proposed latent and shock, and weighs them against the model as written by leave-one-out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from chainrisk_bayes.analysis.checking.fit_check import need_observed
from chainrisk_bayes.analysis.checking.fit_comparison import compare_fits, disagreements_in_words
from chainrisk_bayes.analysis.checking.leave_one_out import Total, gain_over, is_clear
from chainrisk_bayes.analysis.checking.options import checked_names, optional_tries
from chainrisk_bayes.analysis.checking.proposals import Proposal, proposals, usable_evidence
from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.counted import has_meaning
from chainrisk_bayes.ledger.evidence import Counts
from chainrisk_bayes.notices import Notice, gravest_first, notice
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.fitting import fit_study
from chainrisk_bayes.study.study import Study

AS_WRITTEN = "as written"
_FEWEST_DRAWS = 1000


def suggestion(study: Study, nodes: str | Sequence[str] | None, tries: int | None) -> tuple[Answer, Study]:
    """Return the answer and the better study, which is the one given if no proposal clearly beats it."""
    observed = need_observed(study.observed, "suggest")
    tries = optional_tries(tries)
    proposed, notices = proposals(study, observed, checked_names(nodes, "nodes"))
    tried = {f"with a {proposal.kind}": proposal for proposal in proposed}
    fits = {name: _fitted(proposal, study) for name, proposal in tried.items()}
    gains = {name: gain_over(fit, study) for name, fit in fits.items()}
    comparison = compare_fits({AS_WRITTEN: study, **fits}, tries)

    winners = [name for name in comparison.table.index if name in gains and is_clear(gains[name])]
    if winners:
        chosen = tried[winners[0]]
        better = fits[winners[0]]
        gain = gains[winners[0]]
        notices += _alarms_of_suggested(better, study)
    else:
        chosen = None
        better = study
        gain = max(gains.values(), key=lambda gain: gain.value)
        notices += study.alarms
    notices += _caveats(fits, chosen)
    notices += [other for other in comparison.notices if other.severity != "alarm"]

    disagreements = comparison.figures["disagreements"]
    additions = [tried[name].words if name in tried else "" for name in comparison.table.index]
    answer = replace(
        comparison,
        title="The model as written against a further latent or shock",
        table=comparison.table.assign(adds=additions),
        advice=_advice(chosen, proposed, gain, disagreements),
        figures={
            "add": chosen.kind if chosen else None,
            "nodes": chosen.nodes if chosen else (),
            "gain": gain.value,
            "gain_se": gain.error,
            "disagreements": disagreements,
        },
        notices=gravest_first(notices),
    )
    return answer, better


def _fitted(proposal: Proposal, study: Study) -> Study:
    evidence = usable_evidence(study.evidence, proposal.model)
    return fit_study(proposal.model, evidence, max(study.draws, _FEWEST_DRAWS), study.seed, progress=False)


def _alarms_of_suggested(suggested: Study, as_written: Study) -> list[Notice]:
    alarms = list(suggested.alarms)
    counts_ledgers = [ledger for ledger in as_written.evidence if isinstance(ledger, Counts)]
    counted = dict.fromkeys(name for ledger in counts_ledgers for name in ledger.totals)
    if dropped := [name for name in counted if not has_meaning(suggested.model, name)]:
        text = f"The new fit leaves out the counts on {listed(dropped)}, since the latent replaces that chance."
        alarms.append(notice("counts_dropped", text, dropped))
    return [alarm.under("The suggested model") for alarm in alarms]


def _caveats(fits: Mapping[str, Study], chosen: Proposal | None) -> list[Notice]:
    notices = []
    for name, fit in fits.items():
        if fit.alarms:  # Only a warning here: a proposal that was turned down puts no figure of the user's in doubt.
            alarm = fit.alarms[0]
            notices.append(notice("proposal_in_doubt", f"{name}: {alarm.text}", alarm.about))
    if chosen and chosen.kind == "latent":
        text = "Each chance as written became a `base`, which is that of a median task: review firm priors."
        notices.append(notice("method", text, chosen.nodes))
    text = "The nodes were picked on these same runs, so a narrow win is likely to shrink on new ones."
    notices.append(notice("in_sample", text))
    return notices


def _advice(chosen: Proposal | None, proposed: Sequence[Proposal], gain: Total, disagreements: Sequence[str]) -> str:
    amount = f"{gain.value:.1f}, with a standard error of {gain.error:.1f}"
    if chosen:
        advice = (
            f"Add {chosen.words}. That predicts runs that were left out better by {amount}. It describes how failures "
            "cluster, and does not prove a cause. The new model is this answer's `pipeline`, and its fit `result`: "
            "check that, and ask it for a further suggestion."
        )
    else:
        additions = " or ".join(proposal.words for proposal in proposed)
        advice = (
            f"Add nothing: {additions} does not clearly predict better. The best gain is {amount}. If check_fit() "
            "shows misfits, their reason lies elsewhere."
        )
    if disagreements:
        advice += f" Several of these models fit equally well. {disagreements_in_words(disagreements)}"
    return advice
