"""The steps that most need a gate: those that cause much, and have much built on their work."""

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.judging import approximation_notes
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import methods, texts
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.contributions import Contributions
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import counted, percent


def downstream(model: Model) -> dict[str, int]:
    """Return the nodes that each node's work reaches, as bits in running order."""
    bit = {name: 1 << i for i, name in enumerate(model.nodes)}
    reached: dict[str, int] = {}
    for name in reversed(list(model.nodes)):
        reached[name] = 0
        for after in (*model.successors[name], *filter(None, [model.fallbacks.get(name)])):
            reached[name] |= reached[after] | bit[after]
    return reached


def ranked_steps(model: Model, causes: Contributions) -> pd.DataFrame:
    reached, nodes = downstream(model), list(model.nodes.values())
    working = sum(1 << i for i, node in enumerate(nodes) if node.has_defects)
    effects = sum(1 << i for i, node in enumerate(nodes) if node.is_effect)
    rows = {}
    for name in model.nodes:
        own = [
            causes.parts[key]
            for word in ("error", "false_alarm", "timeout")
            if (key := f"{name}.{word}") in causes.parts
        ]
        if own:
            row = dict(interval(np.sum(own, axis=0)))
            after = (reached[name] & working).bit_count()
            counts = {"downstream": after, "effects_downstream": (reached[name] & effects).bit_count()}
            shocks = ", ".join(shock.name for shock in model.shocks_on[name])
            rows[name] = {**row, **counts, "score": row["mean"] * (1 + after), "shocks": shocks}
    columns = ["mean", "low", "high", "downstream", "effects_downstream", "score", "shocks"]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="step"), columns)
    return table.sort_values("score", ascending=False, kind="stable")


def riskiest_steps(study: Study, top: str) -> Answer:
    causes = study.contributions(top)
    table = ranked_steps(study.model, causes)
    shocks = {name: float(causes.parts[name].mean()) for name in study.model.shocks}
    if table.empty or table["score"].iloc[0] <= 0:
        advice = f"No step's own defects add to {top}."
    else:
        first = table.iloc[0]
        advice = (
            f"Look at {table.index[0]} first: it adds {percent(first['mean'])} to {top}, with "
            f"{counted(first['downstream'], 'step')} built on its work."
        )
    if shocks and shocks[worst := max(shocks, key=lambda name: shocks[name])] > max([0.0, *table["mean"]]):
        advice += f" The shock {worst} adds more than any step, {percent(shocks[worst])}: cut its coupling."
    method = (
        "mean, low and high are the contribution of a step's own errors, false alarms and timeouts; shocks are not "
        "shared out among steps. score is the mean times the steps that it spoils: itself and those downstream."
    )
    notes = (*approximation_notes(study, top), *texts(causes.notices), method)
    return Answer("steps", f"The riskiest steps for {top}", table, advice, {"top": top}, notices=methods(notes))
