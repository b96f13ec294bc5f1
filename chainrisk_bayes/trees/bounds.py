"""What can still be had of a fault tree that is too large to solve: bounds, and the cut sets of low order."""

import pandas as pd

from chainrisk_bayes.engine.diagram import TooManyNodes
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.trees.cut_sets import CutSets
from chainrisk_bayes.trees.quantified import QuantifiedTree

_HIGHEST_ORDER = 6


def bounded(quantified: QuantifiedTree, top: str, limit: int | None) -> Answer:
    lower, upper = quantified.bounds(top)
    notes = [
        "These are bounds, not a credible interval. They hold with every event at its mean chance. The lower one is "
        "the chance of the likeliest cut sets, and the upper one is one minus that of the likeliest path sets."
    ]
    figures = {"lower_bound": lower, "upper_bound": upper, "order": 0}
    details = {}
    cut_sets, order = _truncated_cut_sets(quantified, top)
    if cut_sets:
        likeliest, _ = cut_sets.likeliest(quantified.sample(), limit, order, None)
        count = cut_sets.count(order)
        figures |= {"order": order, "count": count}
        heading = f"The likeliest of the {count:,} minimal cut sets up to order {order}"
        details[heading] = likeliest.assign(events=likeliest["events"].map(", ".join))
        notes += [f"The cut sets are truncated: those above order {order} are left out.", *cut_sets.notes]
    table = pd.DataFrame({"lower_bound": lower, "upper_bound": upper}, pd.Index([top], name="top_event"))
    conclusion = Conclusion(
        f"The chance of {top} lies between {lower:.3g} and {upper:.3g}.",
        doubt="This holds with every event at its mean chance, and is no credible interval.",
        step="If the bounds are too far apart to decide on, set house events or analyse the subtrees one by one.",
    )
    title = f"Bounds on {top}, from truncated cut sets"
    return Answer("bounds", title, table, conclusion, figures, details, methods(notes))


def _truncated_cut_sets(quantified: QuantifiedTree, top: str) -> tuple[CutSets | None, int]:
    """Return the cut sets up to the highest order that the budget allows, and that order."""
    cut_sets = None
    for order in range(1, _HIGHEST_ORDER + 1):
        try:
            cut_sets = CutSets.of(quantified, top, most=order)
        except TooManyNodes:
            return cut_sets, order - 1
    return cut_sets, _HIGHEST_ORDER
