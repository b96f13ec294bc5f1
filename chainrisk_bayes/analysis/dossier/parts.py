"""The parts that a report shares with a single plot or a display."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.judging import is_blurred
from chainrisk_bayes.analysis.dossier.contents import (
    ContributionTable,
    GroupedNotices,
    Overview,
    PriorAndPosterior,
)
from chainrisk_bayes.analysis.simulating import first_causes
from chainrisk_bayes.arguments import DRAWS
from chainrisk_bayes.inference.priors import draw_parameters, prior_means
from chainrisk_bayes.ledger.evidence import Counts, Runs
from chainrisk_bayes.model.agents import shares_of_moves
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.study import tables
from chainrisk_bayes.study.attribution import doubts_on_blame
from chainrisk_bayes.study.base import BaseStudy
from chainrisk_bayes.study.earlier import counting, history_in_words
from chainrisk_bayes.study.estimates import estimates
from chainrisk_bayes.study.losses import stated_losses
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import verdict
from chainrisk_bayes.trees.priors import draw_deviates
from chainrisk_bayes.trees.questions import AnyStudy
from chainrisk_bayes.trees.study import TreeStudy, row_name
from chainrisk_bayes.wording import counted

_TOPS_IN_AN_OVERVIEW = 6

_MAIN_CAUSES = 5


def overview(study: BaseStudy) -> Overview:
    explained = [top for top in study.top_names if study.has_causes(top)]
    return Overview(
        name=study.name,
        unit="chance per run" if isinstance(study, Study) else "probability",
        ledgers=study.ledger_names,
        extent=extent(study),
        tops=study.tops,
        notices=grouped_notices(study),
        summary=tables.summary(study),
        observed=tables.observed(study),
        sources=tables.sources(study),
        next_steps=next_steps(study),
        variation=study.variation.text,
        history=history_in_words(study.history),
        contributions=[contribution_table(study, top) for top in explained[:_TOPS_IN_AN_OVERVIEW]],
        first_causes=first_causes(study) if isinstance(study, Study) else {},
        outcomes=tables.outcomes(study),
        losses=stated_losses(study),
    )


def extent(study: BaseStudy) -> str:
    """Say how many runs and trials a fit rests on. Counts on two names may be of the same trials, so are not added."""
    runs = sum(int(ledger.counts.sum()) for ledger in study.evidence if isinstance(ledger, Runs))
    by_name: Counter[str] = Counter()
    for ledger in study.evidence:
        if isinstance(ledger, Counts):
            by_name.update({name: trials for name, (_, trials) in ledger.totals.items() if trials})
    parts = [counted(runs, "run")] if runs else []
    if by_name:
        fewest, most = min(by_name.values()), max(by_name.values())
        span = f"{fewest:,} to " if fewest < most else ""
        each = " each" if len(by_name) > 1 and not span else ""  # Else it reads as their total.
        parts.append(f"counts of {span}{counted(most, 'trial')}{each}")
    if exposed := [row for ledger in study.evidence if isinstance(ledger, Counts) for row in ledger.exposures]:
        parts.append(f"operating time with {counted(sum(row.events for row in exposed), 'failure')}")
    if counting(study.history):
        parts.append("the earlier evidence")
    return " and ".join(parts)


def next_steps(study: BaseStudy) -> dict[str, str]:
    return {name: _next_step(study, name) for name, top in study.tops.items() if top.verdict == "undecided"}


def _next_step(study: BaseStudy, name: str) -> str:
    top = study.tops[name]
    if top.alarms and top.probability_met is None:
        return "Clear the alarm first: its text says how."
    if isinstance(study, TreeStudy) and study.lacks_average(name):
        return "Its average over the mission has to be computed first: the reason says how."
    if top.in_time and top.probability_met is None:
        return f"If the target is for the average (PFDavg), take the verdict of result.over_time(top={name!r})."
    if isinstance(study, Study) and study.has_causes(name):
        return f"See how many more runs would settle it with result.plan_measurement(top={name!r})."
    is_past_limit = isinstance(study, Study) and name in study.past_limit_tops
    if isinstance(study, Study) and top.target is not None and _is_beyond_evidence(study, name, top.target):
        step = "The error of its simulation leaves it open, and more evidence does not lessen that."
        if is_past_limit:
            step += " It takes an exact figure: simplify the model, or set the target on an earlier node that it needs."
        return step
    if is_past_limit:
        return "Fit more counts on its parameters. No measurement plan is made for a simulated top event."
    return "Fit more evidence on it. No measurement plan is made for a simulated top event or a fault tree."


def _is_beyond_evidence(study: Study, name: str, target: float) -> bool:
    """Return whether the simulation's error would leave a target open even if the interval shrank to its mean."""
    mean = study.chance(name).draws.mean(keepdims=True)
    return is_blurred(study, name, target) and verdict(mean, target, study.accuracy(name)) == "undecided"


def grouped_notices(study: BaseStudy) -> GroupedNotices:
    approximations = tuple(tables.approximations(study.notices))
    warnings = tuple(each for each in study.notices if each.severity == "warning" and each not in approximations)
    notes = tuple(each for each in study.notices if each.severity == "note" and each not in approximations)
    return GroupedNotices(study.alarms, warnings, approximations, notes)


def contribution_table(study: BaseStudy, top: str, by: str = "event") -> ContributionTable:
    notices = (
        *tables.resting_on_model(study, [top]),
        *study.contributions(top).notices,
        *doubts_on_blame(study.notices),
    )
    table = tables.contributions(study, top, by)
    return ContributionTable(top, table, _main_causes(table, tables.parts_by(study, top, by)), notices)


def _main_causes(table: pd.DataFrame, draws: Mapping[str, np.ndarray]) -> pd.DataFrame:
    causes = table.query("mean != 0")
    main = causes.loc[causes["mean"].abs().nlargest(_MAIN_CAUSES).index]
    others = causes.drop(main.index)
    if others.empty:
        return main
    total = np.sum([draws[name] for name in others.index], axis=0)
    row = estimates({f"all others ({len(others):,})": total}, "initiator").assign(share=others["share"].sum())
    return pd.concat([main, row])


def means_of_priors(model: Model) -> dict[str, float]:
    return dict(zip(model.parameters, prior_means(model.parameters), strict=True))


def parameter_means(study: AnyStudy) -> dict[str, float]:
    """With no evidence they are the priors' own, so that the noise of the draws makes no move look likelier."""
    if isinstance(study, Study) and study.model.agents and not (study.ledger_names or study.posterior.informed):
        return means_of_priors(study.model)
    return dict(zip(study.parameters, study.table.mean(axis=1), strict=True))


def prior_and_posterior(study: AnyStudy) -> PriorAndPosterior:
    names = [name for name, parameter in study.parameters.items() if parameter.uncertain]
    if isinstance(study, Study):  # An agent's moves would crowd out all else, and the drawing has them.
        moves = shares_of_moves(study.model)
        names = [name for name in names if name not in moves] or names
    current = tables.parameters(study).loc[names]
    all_chances = _all_chances(study)
    # The tree of a pipeline has that pipeline's draws, and not its priors.
    lacks_priors = isinstance(study, TreeStudy) and not study.tree.sources
    if not study.ledger_names or lacks_priors:
        return PriorAndPosterior(current, None, all_chances)
    draws = _prior_draws(study)
    return PriorAndPosterior(estimates({name: draws[name] for name in names}), current, all_chances)


def _all_chances(study: AnyStudy) -> bool:
    if isinstance(study, Study):
        return all(parameter.role in ("chance", "share") for parameter in study.parameters.values())
    return all(name in study.tree.events for name in study.parameters)


def _prior_draws(study: AnyStudy) -> dict[str, np.ndarray]:
    if isinstance(study, Study):
        return dict(zip(study.parameters, draw_parameters(study.parameters, DRAWS, study.seed), strict=True))
    deviates = draw_deviates(study.tree, DRAWS, study.seed)
    return {row_name(study.tree, name): draws for name, draws in deviates.items()}
