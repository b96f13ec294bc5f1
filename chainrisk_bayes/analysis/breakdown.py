"""A top event by task class and by route, so that a low average cannot hide a class that often fails."""

import numpy as np
import pandas as pd

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.estimates import estimates
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.questions import whole_tree

NOT_ROUTED = "[none]"
_STANDS_OUT = 2.0


def breakdown(study: Study, top: str) -> Answer:
    """Return the top event's chance given each level of each condition, and given each router's last route."""
    quantified = whole_tree(study, top)
    formula, literals, target = quantified.logic.formula, quantified.logic.literals, quantified.tree.targets.get(top)
    parts = {
        (by, level): literals[name] for by, split in quantified.tree.splits.items() for level, name in split.items()
    }
    wanted = [literals[top], *parts.values(), *(formula.all_of([literals[top], part]) for part in parts.values())]
    circuit, built = quantified.circuit(wanted, top)
    if not built.all():
        raise LimitError(f"The breakdown of {top} needs over {quantified.budget:,} diagram nodes.")
    sample = quantified.sample(len(circuit.ops))
    found = sample.chances(circuit)
    total, runs, both = found[0], found[1 : 1 + len(parts)], found[1 + len(parts) :]
    kept = np.flatnonzero((runs > 0).any(axis=1))
    keys = [list(parts)[row] for row in kept]
    table = estimates({str(row): both[row, runs[row] > 0] / runs[row, runs[row] > 0] for row in kept})
    table.index = pd.MultiIndex.from_arrays([[key[n] for key in keys] for n in (0, 1)], names=["by", "level"])
    table.insert(0, "runs", runs[kept].mean(axis=1))
    table["share"] = both[kept].mean(axis=1) / (total.mean() or np.nan)
    notes = [
        f"`mean` is the chance of {top} among the runs at that level, `runs` their share of all runs, and `share` "
        f"their part of {top}.",
        *([f"{NOT_ROUTED} is for runs that the router does not route."] * any(key[1] == NOT_ROUTED for key in keys)),
        *quantified.tree.notes,
        *sample.notes,
    ]
    figures = {"top": top, "mean": float(total.mean()), "target": target}
    advice = _advice(table, top, float(total.mean()), target)
    return Answer("breakdown", f"{top} by task class and by route", table, advice, figures, notices=methods(notes))


def _advice(table: pd.DataFrame, top: str, mean: float, target: float | None) -> str:
    if table.empty:
        return "The pipeline has no condition and no router, so all its runs are of one class."
    (by, level), worst = table["mean"].idxmax(), table.loc[table["mean"].idxmax()]
    found = (
        f"{top} is likeliest where {by} is {level}: {worst['mean']:.3g} ({worst['low']:.3g} to {worst['high']:.3g}), "
        f"against {mean:.3g} over all runs."
    )
    if worst["mean"] <= _STANDS_OUT * mean and (target is None or worst["mean"] <= target or mean > target):
        return f"{found} No class has over twice the average."
    over = f", and over the target of {target:g}" if target is not None and worst["mean"] > target else ""
    return f"{found} That is {worst['runs']:.1%} of runs but {worst['share']:.0%} of the cases{over}: look there first."
