"""A top event by task class and by route, so that a low average cannot hide a class that often fails."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.judging import exceeds
from chainrisk_bayes.engine.formula import TRUE
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.notices import gravest_first, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.estimates import estimates
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.trees.questions import whole_tree
from chainrisk_bayes.wording import percent, with_interval

NOT_ROUTED = "[none]"
_STANDS_OUT = 2.0


@dataclass(frozen=True, eq=False)
class _Stratum:
    """The runs at one level of a condition or router. `joint` is the chance of that level with the top event."""

    by: str
    level: str
    share_of_runs: np.ndarray
    joint: np.ndarray

    @property
    def conditional(self) -> np.ndarray:
        """The top event's chance at this level, in the draws in which the level occurs."""
        occurs = self.share_of_runs > 0
        return self.joint[occurs] / self.share_of_runs[occurs]


@dataclass(frozen=True, eq=False)
class _Strata:
    """The strata that occur, with the top event's mean over all runs and any remarks on the draws behind them."""

    strata: list[_Stratum]
    mean: float
    sample_notes: tuple[str, ...]


def breakdown(study: Study, top: str) -> Answer:
    """Return the top event's chance given each level of each condition, and given each router's last route."""
    quantified = whole_tree(study, top)
    target = quantified.tree.targets.get(top)
    split = _stratify(quantified, top)
    table = _table(split.strata, split.mean)
    method = (
        f"`mean` is the chance of {top} among the runs at that level, `runs` their share of all runs, and `share` "
        f"their part of {top}."
    )
    notices = [notice("method", method)]
    if any(stratum.level == NOT_ROUTED for stratum in split.strata):
        notices.append(notice("method", f"{NOT_ROUTED} is for runs that the router does not route."))
    notices += [notice("tree_remark", text) for text in quantified.tree.notes]
    notices += [notice("fewer_draws", text, [top]) for text in split.sample_notes]
    return Answer(
        kind="breakdown",
        title=f"{top} by task class and by route",
        table=table,
        conclusion=_conclusion(table, top, split.mean, target),
        figures={"top": top, "mean": split.mean, "target": target},
        notices=gravest_first(notices),
    )


def _stratify(quantified: QuantifiedTree, top: str) -> _Strata:
    literals = quantified.logic.literals
    levels = {}
    for by, events in quantified.tree.splits.items():
        for level, event in events.items():
            levels[by, level] = literals[event]
    circuit, built = quantified.joint_circuit([TRUE, *levels.values()], top, alone=True)
    if not built.all():
        raise LimitError(f"The breakdown of {top} needs over {quantified.budget:,} diagram nodes.")
    sample = quantified.sample(len(circuit.ops))
    (overall, *joints), (_, *shares) = np.split(sample.chances(circuit), 2)
    strata = []
    for (by, level), share_of_runs, joint in zip(levels, shares, joints, strict=True):
        if (share_of_runs > 0).any():
            strata.append(_Stratum(by, level, share_of_runs, joint))
    return _Strata(strata, float(overall.mean()), sample.notes)


def _table(strata: list[_Stratum], overall_mean: float) -> pd.DataFrame:
    table = estimates({str(row): stratum.conditional for row, stratum in enumerate(strata)})
    table.index = pd.MultiIndex.from_tuples([(stratum.by, stratum.level) for stratum in strata], names=["by", "level"])
    table.insert(0, "runs", np.array([stratum.share_of_runs.mean() for stratum in strata]))
    table["share"] = np.array([stratum.joint.mean() for stratum in strata]) / (overall_mean or np.nan)
    return table


def _conclusion(table: pd.DataFrame, top: str, mean: float, target: float | None) -> Conclusion:
    if table.empty:
        return Conclusion("The pipeline has no condition and no router, so all its runs are of one class.")
    by, level = table["mean"].idxmax()
    worst = table.loc[(by, level)]
    over_target = ""
    hidden_by_average = False
    if target is not None and exceeds(worst["mean"], target):
        over_target = f" and over the target of {percent(target)}"
        hidden_by_average = not exceeds(mean, target)
    where = f"where {by} is {level}"
    chance = f"{with_interval(*worst[['mean', 'low', 'high']])}{over_target}, against {percent(mean)} over all runs"
    if worst["mean"] <= _STANDS_OUT * mean and not hidden_by_average:
        return Conclusion(
            f"No class of runs has over twice the average chance of {top}.", f"The worst, {where}, is at {chance}."
        )
    return Conclusion(
        f"{top} is likeliest {where}.",
        f"There it is {chance}. That class is {worst['runs']:.1%} of the runs, "
        f"and {worst['share']:.0%} of those with {top}.",
    )
