"""What can still be had of a fault tree that is too large to solve: bounds, and the cut sets of low order."""

import pandas as pd

from chainrisk_bayes.engine.diagram import TooManyNodes
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.trees.cut_sets import CutSets
from chainrisk_bayes.trees.quantified import QuantifiedTree

_HIGHEST_ORDER = 6


def bounded(quantified: QuantifiedTree, top: str, limit: int | None) -> Answer:
    lower, upper = quantified.bounds(top)
    notes = [
        "These are bounds, not a credible interval. They hold with every event at its mean chance. The lower one is "
        "the chance of the likeliest cut sets, and the upper one is one minus that of the likeliest path sets."
    ]
    found, reached = None, 0
    for order in range(1, _HIGHEST_ORDER + 1):
        try:
            found, reached = CutSets.of(quantified, top, most=order), order
        except TooManyNodes:
            break
    details, figures = {}, {"lower_bound": lower, "upper_bound": upper, "order": reached}
    if found:
        sets, _ = found.likeliest(quantified.sample(), limit, reached, None)
        figures["count"] = found.count(reached)
        details[f"The likeliest of the {figures['count']:,} minimal cut sets up to order {reached}"] = sets.assign(
            events=sets["events"].map(", ".join)
        )
        notes += [f"The cut sets are truncated: those above order {reached} are left out.", *found.notes]
    table = pd.DataFrame({"lower_bound": lower, "upper_bound": upper}, pd.Index([top], name="top_event"))
    advice = "If the bounds are too far apart to decide on, set house events or analyse the subtrees one by one."
    return Answer(
        "bounds", f"Bounds on {top}, from truncated cut sets", table, advice, figures, details, methods(notes)
    )
