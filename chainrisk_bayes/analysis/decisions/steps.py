"""The steps that most need a gate: those that cause much, and have much built on their work."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.judging import approximation_notices
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import notice
from chainrisk_bayes.study.answer import WHICH_FIX, Answer, Conclusion
from chainrisk_bayes.study.attribution import doubts_on_blame
from chainrisk_bayes.study.contributions import Contributions
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import counted, joined, percent, with_interval

_COLUMNS = ["mean", "low", "high", "downstream", "effects_downstream", "score", "shocks"]
_METHOD = (
    "mean, low and high are the contribution of a step's own errors, false alarms and timeouts; shocks are not "
    "shared out among steps. score is the mean times the steps that it spoils: itself and those downstream."
)


def riskiest_steps(study: Study, top: str) -> Answer:
    causes = study.contributions(top)
    table = ranked_steps(study.model, causes)
    shocks = {name: float(causes.parts[name].mean()) for name in study.model.shocks}
    return Answer(
        kind="steps",
        title=f"The riskiest steps for {top}",
        table=table,
        conclusion=_conclusion(study, top, table, _shock_in_words(shocks, table)),
        figures={"top": top},
        notices=(*approximation_notices(study, top), *causes.notices, notice("method", _METHOD)),
    )


def ranked_steps(model: Model, causes: Contributions) -> pd.DataFrame:
    steps = (name for name, node in model.nodes.items() if node.has_defects and not node.agent)
    steps_after = count_downstream(model, steps)
    effects_after = count_downstream(model, (name for name, node in model.nodes.items() if node.is_effect))
    rows = {}
    for name, node in model.nodes.items():
        chances = [f"{name}.{key}" for key in node.traits.chance_keys]
        own_parts = [causes.parts[chance] for chance in chances if chance in causes.parts]
        if not own_parts:
            continue
        estimate = interval(np.sum(own_parts, axis=0))
        rows[name] = {
            **estimate,
            "downstream": steps_after[name],
            "effects_downstream": effects_after[name],
            "score": estimate["mean"] * (1 + steps_after[name]),
            "shocks": ", ".join(shock.name for shock in model.shocks_on[name]),
        }
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="step"), _COLUMNS)
    return table.sort_values("score", ascending=False, kind="stable")


def count_downstream(model: Model, among: Iterable[str]) -> dict[str, int]:
    """Return how many of these nodes each node's work reaches. A tool's reaches the other tools, too."""
    # Sets of nodes are bit masks, since a long chain has millions of pairs.
    bit_of = {name: 1 << position for position, name in enumerate(among)}

    def bits(names: Iterable[str]) -> int:
        return sum(bit_of.get(name, 0) for name in names)

    reached: dict[str, int] = {}
    for name in reversed(list(model.nodes)):
        if agent := model.nodes[name].agent:
            reached[name] = (reached[agent] | bits(model.nodes[agent].tools)) & ~bits([name])
            continue
        following = list(model.successors[name])
        if name in model.fallbacks:
            following.append(model.fallbacks[name])
        reached[name] = 0
        for successor in following:
            reached[name] |= reached[successor] | bits([successor, *model.nodes[successor].tools])
    return {name: mask.bit_count() for name, mask in reached.items()}


def _conclusion(study: Study, top: str, table: pd.DataFrame, shock: str) -> Conclusion:
    if table.empty or table["score"].iloc[0] <= 0:
        return Conclusion(f"No step's own defects add to {top}.", shock, step=WHICH_FIX)
    first = table.iloc[0]
    figure = (
        f"It adds {with_interval(*first[['mean', 'low', 'high']])} to {top}, with "
        f"{counted(first['downstream'], 'step')} built on its work."
    )
    return Conclusion(
        f"{first.name} is the step whose defects spoil the most work.",
        joined(figure, shock),
        joined(*map(str, doubts_on_blame(study.notices))),
        step=f"This ranks the steps that most need a gate after them. {WHICH_FIX}",
    )


def _shock_in_words(shocks: Mapping[str, float], table: pd.DataFrame) -> str:
    worst = max(shocks, key=lambda name: shocks[name], default=None)
    largest_step = max([0.0, *table["mean"]])
    if worst is None or shocks[worst] <= largest_step:
        return ""
    return f"The shock {worst} adds more than any step, {percent(shocks[worst])}: cut its coupling."
