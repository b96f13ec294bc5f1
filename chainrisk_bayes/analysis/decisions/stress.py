"""The design held fixed while one or two things about its workload change: where is the target lost?"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.judging import (
    Judgement,
    in_words,
    judged,
    target_of,
    why_undecided,
)
from chainrisk_bayes.analysis.decisions.what_if import WhatIf, parameter_named
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.model import options
from chainrisk_bayes.model.checker import plain
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import Verdict
from chainrisk_bayes.wording import joined, percent

MOST_POINTS = 10_000
_BISECTIONS = 20
_RARE = 0.05
_SPREADS = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)  # Real systems run from 1 to 4.
_DECIDED: tuple[Verdict, ...] = ("met", "missed")
_ONE_TWO_FIVE = tuple(float(f"{digit}e{power}") for power in range(-20, 0) for digit in (1, 2, 5))

type Point = tuple[float, ...]  # A value for each stressed parameter.


@dataclass(frozen=True)
class _Crossing:
    """The first parameter's `value`, on whose `side` a verdict holds while the second, if any, is as in `held`."""

    held: Mapping[str, float]
    verdict: Verdict
    side: Literal["below", "above"]
    value: float

    def row(self) -> dict[str, object]:
        return {**self.held, "verdict": self.verdict, "side": self.side, "value": self.value}

    def __str__(self) -> str:
        return f"{self.side} {self.value:.3g}"


def stress(
    study: Study, top: str, vary: str | Iterable[str] | Mapping[str, object], target: float | str | None
) -> Answer:
    study.require_exact(top, "a stress test")
    goal = target_of(study, top, target)
    asked = vary if isinstance(vary, Mapping) else dict.fromkeys(map(str, names_in(vary)))
    grids = _read_grids(study, asked)
    names = list(grids)
    farthest = {name: max(values, key=abs) for name, values in grids.items()}
    what_if = WhatIf(study, top, _evaluations(grids), farthest)
    _check_room(what_if, names)

    points: dict[Point, Judgement] = {}
    crossings = []
    for held in _settings_of_second(grids):
        line = _Line(what_if, goal, names[0], held)
        judgements = line.sweep(grids[names[0]])
        points |= {(value, *held.values()): judgement for value, judgement in judgements.items()}
        crossings += line.crossings(judgements)
    if not points:
        raise ChainRiskError(f"{listed(names)} are shares of one whole, and add up to over 1 at every point.")

    table = _table(points, names)
    now = {name: _posterior_mean(study, name) for name in names}
    crossing_rows = [crossing.row() for crossing in crossings]
    verb = "changes" if len(names) == 1 else "change"
    return Answer(
        kind="stress",
        title=f"{top} as {' and '.join(in_words(study, name) for name in names)} {verb}",
        table=table,
        conclusion=why_undecided(study, top, goal, names) or _conclusion(top, table, crossings, now, goal),
        figures={"top": top, "target": goal, "now": now, "crossings": crossing_rows},
        details={f"Where the verdict turns along {names[0]}": pd.DataFrame(crossing_rows)} if crossings else {},
        notices=_notices(what_if, names, asked),
    )


# The values to try


def _read_grids(study: Study, asked: Mapping[str, object]) -> dict[str, list[float]]:
    grids = {}
    for written_name, values in asked.items():
        name = parameter_named(study.model, written_name)
        grids[name] = _read_grid(study, name, values)
    if len(asked) not in (1, 2) or len(grids) != len(asked):
        raise ChainRiskError(f"Stress one or two different parameters, not {listed(asked) or 'none'}.")
    size = math.prod(map(len, grids.values()))
    if size > MOST_POINTS:
        raise LimitError(f"A stress test may have {MOST_POINTS:,} points; this one has {size:,}.")
    return grids


def _read_grid(study: Study, name: str, written: object) -> list[float]:
    role = study.parameters[name].role
    if role == "spread" or name.endswith(".pooled"):
        raise ChainRiskError(f"{name} only shapes the prior of a pool's levels. Stress one of the levels.")
    if written is None:
        return _default_grid(role, _posterior_mean(study, name))
    values = sorted({options.value_of(study.parameters[name], value, name) for value in names_in(plain(written))})
    if not values:
        raise ChainRiskError(f"{name}: give at least one value to try.")
    return values


def _default_grid(role: str, now: float) -> list[float]:
    if role == "variation":
        return [*_SPREADS, *(spread for spread in (10.0, 20.0) if spread < 2.5 * now)]
    if role == "loading":
        return sorted(np.linspace(0, 3 * now or 3, 11).tolist())
    if role == "slope":
        return sorted(np.linspace(-now or -3, 3 * now or 3, 13).tolist())
    if 0 < now < _RARE:
        logarithmic = [value for value in _ONE_TWO_FIVE if value >= now / 4]
        return [0.0, *logarithmic, 1.0]
    return [step / 10 for step in range(11)]


def _posterior_mean(study: Study, name: str) -> float:
    return float(study.table[study.model.index[name]].mean())


def _settings_of_second(grids: Mapping[str, Sequence[float]]) -> list[dict[str, float]]:
    if len(grids) == 1:
        return [{}]
    _, second = grids
    return [{second: value} for value in grids[second]]


def _evaluations(grids: Mapping[str, Sequence[float]]) -> int:
    """Return the points, and for each line the bisections that find one crossing of each verdict."""
    points = math.prod(map(len, grids.values()))
    return points + len(_DECIDED) * _BISECTIONS * len(_settings_of_second(grids))


def _check_room(what_if: WhatIf, names: Sequence[str]) -> None:
    for name in names:
        shares = what_if.share_set(name)
        if shares and set(shares) <= set(names):
            raise ChainRiskError(f"No share is left to make room for {listed(names)}. Stress fewer of them.")


# The sweep


@dataclass(frozen=True)
class _Line:
    """The top event along the parameter `name`, while the second parameter, if any, is as in `held`."""

    what_if: WhatIf
    goal: float | None
    name: str
    held: Mapping[str, float]

    def at(self, value: float) -> Judgement:
        point = {self.name: value, **self.held}
        return judged(self.what_if, self.what_if.at(point), self.goal, replaced=point)

    def sweep(self, grid: Sequence[float]) -> dict[float, Judgement]:
        """Judge each value that a held share of the same whole leaves room for."""
        room = math.inf
        for other, value in self.held.items():
            if other in self.what_if.share_set(self.name):
                room = 1 - value
        return {value: self.at(value) for value in grid if value <= room + 1e-12}

    def crossings(self, judgements: Mapping[float, Judgement]) -> list[_Crossing]:
        """Return each point between two values at which the target stops or starts being met, or being missed."""
        crossings = []
        for left, right in itertools.pairwise(judgements):
            for verdict in _DECIDED:
                holds_left = judgements[left].verdict == verdict
                holds_right = judgements[right].verdict == verdict
                if holds_left != holds_right:
                    crossings.append(self._crossing(verdict, left, right, holds_left))
        return sorted(crossings, key=lambda crossing: crossing.value)

    def _crossing(self, verdict: Verdict, left: float, right: float, holds_left: bool) -> _Crossing:
        def holds(value: float) -> bool:
            return self.at(value).verdict == verdict

        if holds_left:
            return _Crossing(self.held, verdict, "below", _bisect(holds, inside=left, outside=right))
        return _Crossing(self.held, verdict, "above", _bisect(holds, inside=right, outside=left))


def _bisect(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """Return the value nearest to `outside` at which something that holds at `inside` still does."""
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        if holds(middle):
            inside = middle
        else:
            outside = middle
    return inside


# The answer


def _table(points: Mapping[Point, Judgement], names: Sequence[str]) -> pd.DataFrame:
    if len(names) == 1:
        index = pd.Index([value for (value,) in points], name=names[0])
    else:
        index = pd.MultiIndex.from_tuples(points, names=names)
    table = pd.DataFrame([judgement.row() for judgement in points.values()], index)
    return table.fillna({"relative_error": 0.0})


def _notices(what_if: WhatIf, names: Sequence[str], written_names: Iterable[str]) -> tuple[Notice, ...]:
    notices = what_if.notices
    notices.append(notice("method", "Each point holds the value exactly, and keeps all else as uncertain as it is."))
    if any(map(what_if.share_set, names)):
        text = "The other shares make room in proportion. Each route or level keeps its own rates."
        notices.append(notice("method", text))
    aliases = what_if.study.model.aliases
    for name in written_names:
        if name in aliases:
            notices.append(notice("method", f"{name} is the shared {aliases[name]}, which moves everywhere.", [name]))
    idle = [name for name in names if not any(map(what_if.uses, (name, *what_if.share_set(name))))]
    if idle:
        notices.append(notice("parameter_unused", f"{what_if.top} does not depend on {listed(idle)}.", idle))
    return tuple(notices)


def _conclusion(
    top: str, table: pd.DataFrame, crossings: Sequence[_Crossing], now: Mapping[str, float], goal: float | None
) -> Conclusion:
    span = f"Over these values, {top} runs from {percent(table['mean'].min())} to {percent(table['mean'].max())}."
    present = joined(*(f"{name} now stands at {value:.3g}." for name, value in now.items()))
    if goal is None:
        return Conclusion(span, present, step="Give a target to see where it is lost.")
    figure = joined(present, span)
    is_met = table["verdict"] == "met"
    opening = f"{top} meets its target of {percent(goal)}"
    if is_met.all():
        return Conclusion(f"{opening} at every value tried.", figure)
    if not is_met.any():
        return Conclusion(
            f"{top} is not shown to meet its target of {percent(goal)} at any value tried.",
            figure,
            step="Change the design or measure more.",
        )
    if len(now) == 1:
        return Conclusion(f"{opening} {_safe_range(crossings, now)}", figure)
    step = _safe_region(table.index[is_met], crossings, now)
    return Conclusion(f"{opening} at {is_met.sum()} of the {len(is_met)} points tried.", figure, step=step)


def _safe_range(crossings: Sequence[_Crossing], now: Mapping[str, float]) -> str:
    (name,) = now
    met = [crossing for crossing in crossings if crossing.verdict == "met"]
    missed = [crossing for crossing in crossings if crossing.verdict == "missed"]
    if len(met) == 2 and met[0].side == "above":
        safe = f"between {met[0].value:.3g} and {met[1].value:.3g}"
    else:
        safe = " or ".join(map(str, met))
    unsafe = f", and clearly misses it {' or '.join(map(str, missed))}" if missed else ""
    return f"only while {name} is {safe}{unsafe}."


def _safe_region(safe_points: pd.Index, crossings: Sequence[_Crossing], now: Mapping[str, float]) -> str:
    first, second = now
    met = [crossing for crossing in crossings if crossing.verdict == "met"]
    if not met:
        safe = safe_points.get_level_values(1)
        return f"Keep {second} from {safe.min():.3g} to {safe.max():.3g}."
    nearest = min(met, key=lambda crossing: abs(crossing.held[second] - now[second]))
    return f"With {second} at {nearest.held[second]:.3g}, keep {first} {nearest}."
