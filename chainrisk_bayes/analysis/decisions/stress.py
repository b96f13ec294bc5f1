"""The design held fixed while one or two things about its workload change: where is the target lost?"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions import options
from chainrisk_bayes.analysis.decisions.judging import approximation_notes, exact_top, judged, target_of, why_undecided
from chainrisk_bayes.analysis.decisions.what_if import WhatIf, parameter_named
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.model.checker import plain
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import percent

MOST_POINTS = 10_000
_HALVINGS = 20
_RARE = 0.05


def _grid(study: Study, name: str, written: Any) -> list[float]:
    parameter = study.model.parameters[name]
    if parameter.role == "spread" or name.endswith(".pooled"):
        raise ChainRiskError(f"{name} only shapes the prior of a pool's levels. Stress one of the levels.")
    if written is not None:
        read = options.number if parameter.role == "loading" else options.chance
        if not (values := sorted({read(value, name) for value in names_in(plain(written))})):
            raise ChainRiskError(f"{name}: give at least one value to try.")
        return values
    now = float(study.table[study.model.index[name]].mean())
    if parameter.role == "loading":
        return sorted(np.linspace(0, 3 * now or 3, 11).tolist())
    if 0 < now < _RARE:
        ladder = [float(f"{digit}e{power}") for power in range(-20, 0) for digit in (1, 2, 5)]
        return [0.0, *(value for value in ladder if value >= now / 4), 1.0]
    return [step / 10 for step in range(11)]


def _crossings(values: list[float], verdicts: list[Any], verdict_at: Callable[[float], Any]) -> list[dict[str, Any]]:
    """Return each point between two values at which the target stops or starts being met, or being missed."""
    found = []
    for (left, before), (right, after) in itertools.pairwise(zip(values, verdicts, strict=True)):
        for word in ("met", "missed"):
            if (before == word) != (after == word):
                low, high = left, right
                for _ in range(_HALVINGS):
                    middle = (low + high) / 2
                    low, high = (middle, high) if (verdict_at(middle) == word) == (before == word) else (low, middle)
                side = "below" if before == word else "above"
                found.append({"verdict": word, "side": side, "value": low if side == "below" else high})
    return sorted(found, key=lambda crossing: crossing["value"])


def stress(study: Study, top: str, vary: Any, target: float | str | None) -> Answer:
    model, goal = study.model, target_of(study, exact_top(study, top, "a stress test"), target)
    asked = vary if isinstance(vary, Mapping) else dict.fromkeys(map(str, names_in(vary)))
    grids = {(own := parameter_named(model, name)): _grid(study, own, values) for name, values in asked.items()}
    if not 1 <= len(grids) == len(asked) <= 2:
        raise ChainRiskError(f"Stress one or two different parameters, not {listed(asked) or 'none'}.")
    if (size := int(np.prod([len(grid) for grid in grids.values()]))) > MOST_POINTS:
        raise LimitError(f"A stress test may have {MOST_POINTS:,} points; this one has {size:,}.")
    first, *second = names = list(grids)
    lines = list(itertools.product(*(grids[name] for name in second)))
    what_if = WhatIf(study, top, size + 2 * _HALVINGS * len(lines))
    group = what_if.siblings.get(first, ())
    for name in names:
        if set(what_if.siblings.get(name, [None])) <= set(names):
            raise ChainRiskError(f"No share is left to make room for {listed(names)}. Stress fewer of them.")

    def row_at(point: tuple[float, ...]) -> dict[str, Any]:
        return judged(study, top, what_if.at(dict(zip(names, point, strict=True))), goal, names)

    rows: dict[tuple[float, ...], dict[str, Any]] = {}
    crossings = []
    for line in lines:
        room = 1 - line[0] if second and second[0] in group else np.inf
        values = [value for value in grids[first] if value <= room + 1e-12]
        rows |= {(value, *line): row_at((value, *line)) for value in values}
        verdicts = [rows[value, *line].get("verdict") for value in values]
        found = _crossings(values, verdicts, lambda value: row_at((value, *line))["verdict"])  # noqa: B023
        crossings += [dict(zip(second, line, strict=True)) | crossing for crossing in found]
    if not rows:
        raise ChainRiskError(f"{listed(names)} are shares of one whole, and add up to over 1 at every point.")

    index = pd.MultiIndex.from_tuples(rows, names=names) if second else pd.Index([at for (at,) in rows], name=first)
    table = pd.DataFrame(list(rows.values()), index)
    now = {name: float(study.table[model.index[name]].mean()) for name in names}
    notes = [
        *approximation_notes(study, top),
        *what_if.notes,
        "Each point holds the value exactly, and keeps all else as uncertain as it is.",
    ]
    if any(name in what_if.siblings for name in names):
        notes.append("The other shares make room in proportion. Each route or level keeps its own rates.")
    notes += [
        f"{name} is the shared {model.aliases[name]}, which moves everywhere."
        for name in asked
        if name in model.aliases
    ]
    if idle := [
        name for name in names if {name, *what_if.siblings.get(name, ())}.isdisjoint(what_if.circuit.parameters)
    ]:
        notes.append(f"{top} does not depend on {listed(idle)}.")
    details = {f"Where the verdict turns along {first}": pd.DataFrame(crossings)} if crossings else {}
    advice = why_undecided(study, top, names) or _advice(top, table, crossings, now, goal)
    figures = {"top": top, "target": goal, "now": now, "crossings": crossings}
    return Answer(
        "stress",
        f"{top} as {' and '.join(names)} change" + "s" * (not second),
        table,
        advice,
        figures,
        details,
        methods(notes),
    )


def _advice(top: str, table: pd.DataFrame, crossings: list[dict], now: Mapping[str, float], goal: float | None) -> str:
    first, *second = now
    span = f"from {percent(table['mean'].min())} to {percent(table['mean'].max())}"
    if goal is None:
        return f"Over these values {top} runs {span}. Give a target to see where it is lost."
    met, aim = table["verdict"] == "met", f"target of {percent(goal)}"
    if met.all():
        return f"{top} meets its {aim} at every value tried, running {span}."
    if not met.any():
        return f"{top} meets its {aim} at none of the values tried, running {span}. Change the design or measure more."
    edges = [crossing for crossing in crossings if crossing["verdict"] == "met"]
    if not second:
        holds = " or ".join(f"{edge['side']} {edge['value']:.3g}" for edge in edges)
        if len(edges) == 2 and edges[0]["side"] == "above":
            holds = f"between {edges[0]['value']:.3g} and {edges[1]['value']:.3g}"
        missed = " or ".join(f"{c['side']} {c['value']:.3g}" for c in crossings if c["verdict"] == "missed")
        clearly = f", and clearly misses it {missed}" if missed else ""
        return (
            f"{top} meets its {aim} only while {first} is {holds}{clearly}. It now stands at {now[first]:.3g}: watch "
            "it."
        )
    words = f"{top} meets its {aim} at {met.sum()} of {len(met)} points."
    if not edges:
        safe = table.index[met].get_level_values(1)
        return f"{words} Keep {second[0]} from {safe.min():.3g} to {safe.max():.3g}."
    edge = min(edges, key=lambda edge: abs(edge[second[0]] - now[second[0]]))
    return f"{words} With {second[0]} at {edge[second[0]]:.3g}, keep {first} {edge['side']} {edge['value']:.3g}."
