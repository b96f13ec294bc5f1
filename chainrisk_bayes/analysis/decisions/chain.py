"""The arithmetic of independent steps in a row, with no model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from numbers import Number
from typing import NamedTuple

import numpy as np
import pandas as pd

from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.errors import ChainRiskError, LimitError, described
from chainrisk_bayes.model import options
from chainrisk_bayes.model.checker import plain
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.wording import counted, percent

MOST_STEPS = 100_000
_NINES = (0.9, 0.95, 0.99, 0.999, 0.9999, 0.99999)
_LENGTHS = (10, 50, 100)
_ROWS = 12
_MOST_SEGMENTS_SHOWN = 50
_ROUNDING = 1 - 1e-12  # So that 0.9 twice meets 0.81.


class _Segment(NamedTuple):
    first_step: int
    last_step: int
    success: float


@dataclass(frozen=True)
class _Figures:
    """`segments` and `gates` are None where one step alone falls short of the target."""

    steps: int
    target: float
    success: float
    longest_chain: float
    break_even_length: float
    even_odds_length: float
    needed_per_step: float
    segments: int | None
    gates: int | None


def chain(success: float | Iterable[float], steps: int | None, target: float | str) -> Answer:
    rates = _read_rates(success, steps)
    goal = _read_goal(target)
    curve = np.cumprod(rates)
    meets_goal = curve >= goal * _ROUNDING
    is_uniform = bool((rates == rates[0]).all())
    typical_rate = float(rates[0]) if is_uniform else _geometric_mean(rates)
    segments = _segments(rates, goal)
    figures = _Figures(
        steps=len(rates),
        target=goal,
        success=float(curve[-1]),
        longest_chain=_longest_chain(typical_rate, goal) if is_uniform else int(meets_goal.sum()),
        break_even_length=_length_at(typical_rate, goal),
        even_odds_length=_length_at(typical_rate, 0.5),
        needed_per_step=goal ** (1 / len(rates)),
        segments=len(segments) if segments else None,
        gates=len(segments) - 1 if segments else None,
    )
    details = {"The table of nines": _table_of_nines(typical_rate, len(rates), goal)}
    if 1 < len(segments) <= _MOST_SEGMENTS_SHOWN:
        details["Segments"] = pd.DataFrame(segments)
    return Answer(
        kind="chain",
        title=f"Success along {counted(len(rates), 'step')}",
        table=_success_table(curve, meets_goal, figures.longest_chain),
        conclusion=_conclusion(figures, rates),
        figures=asdict(figures),
        details=details,
        notices=methods(_method(figures, None if is_uniform else typical_rate)),
        data={"curve": curve, "gates_after": [segment.last_step for segment in segments[:-1]]},
    )


def _read_rates(success: float | Iterable[float], steps: int | None) -> np.ndarray:
    written = plain(success)
    if not isinstance(success, Number | str) and not isinstance(written, list | float):
        raise ChainRiskError(f"success has to be one step's success rate or a list of rates, not {described(success)}.")
    if steps is not None:
        steps = whole_number("steps", steps)
        _check_length(steps)
    if not isinstance(written, list):
        if steps is None:
            raise ChainRiskError("Give the number of steps, or a list with each step's success rate.")
        return np.full(steps, options.chance(written, "success"))
    _check_length(len(written))
    if steps is not None and steps != len(written):
        raise ChainRiskError(f"success lists {counted(len(written), 'rate')}, but steps is {steps}.")
    if not written:
        raise ChainRiskError("success lists 0 rates, but at least one is needed.")
    return np.array([options.chance(rate, f"success of step {step}") for step, rate in enumerate(written, start=1)])


def _check_length(steps: int) -> None:
    if steps > MOST_STEPS:
        raise LimitError(f"A chain may have {MOST_STEPS:,} steps.")


def _read_goal(target: float | str) -> float:
    """Return the success that is wanted. A number is that success, but a tier is a chance of failure."""
    is_tier = "tier" in str(target).casefold()
    goal = 1 - options.chance_or_tier(target) if is_tier else options.chance(target, "target")
    if goal == 0:
        raise ChainRiskError("target is the end-to-end success that is wanted, such as 0.9, and has to be above 0.")
    return goal


def _geometric_mean(rates: np.ndarray) -> float:
    return float(np.exp(np.log(rates).mean())) if rates.all() else 0.0


def _length_at(rate: float, level: float) -> float:
    """Return the number of steps, not a whole one, after which success has fallen to `level`."""
    if rate == 0:
        return 0.0
    if rate == 1:
        return math.inf
    return math.log(level) / math.log(rate)


def _longest_chain(rate: float, goal: float) -> float:
    length = _length_at(rate, goal * _ROUNDING)
    return length if math.isinf(length) else math.floor(length)


def _first_weak_step(rates: np.ndarray, goal: float) -> int | None:
    """Return the number, from 1, of the first step that falls short of the goal on its own."""
    weak = np.flatnonzero(rates < goal * _ROUNDING)
    return int(weak[0]) + 1 if len(weak) else None


def _segments(rates: np.ndarray, goal: float) -> list[_Segment]:
    """Return the fewest segments that each meet the goal, if any do. Making each as long as it can be gives those."""
    if _first_weak_step(rates, goal) is not None:
        return []
    segments = []
    first_step = 1
    success = 1.0
    for step, rate in enumerate(rates.tolist(), start=1):
        if success * rate < goal * _ROUNDING:
            segments.append(_Segment(first_step, step - 1, success))
            first_step = step
            success = 1.0
        success *= rate
    return [*segments, _Segment(first_step, len(rates), success)]


def _success_table(curve: np.ndarray, meets_goal: np.ndarray, longest_chain: float) -> pd.DataFrame:
    """Return the success at a dozen lengths, and at the longest that meets the goal."""
    evenly_spaced = np.linspace(1, len(curve), _ROWS).round()
    longest = min(max(longest_chain, 1), len(curve))
    lengths = np.unique([*evenly_spaced, longest]).astype(int)
    columns = {"success": curve[lengths - 1], "meets_target": meets_goal[lengths - 1]}
    return pd.DataFrame(columns, pd.Index(lengths, name="steps"))


def _table_of_nines(own_rate: float, own_length: int, goal: float) -> pd.DataFrame:
    rates = sorted({*_NINES, own_rate})
    columns = {}
    for length in sorted({*_LENGTHS, own_length}):
        columns[f"{length:,} steps"] = [rate**length for rate in rates]
    columns["longest_chain"] = [_longest_chain(rate, goal) for rate in rates]
    return pd.DataFrame(columns, pd.Index(rates, name="per_step"))


def _method(figures: _Figures, mean_rate: float | None) -> Sequence[str]:
    """`mean_rate` is given where the steps' rates differ."""
    at_rate = "" if mean_rate is None else f", at the steps' geometric mean rate of {percent(mean_rate)}"
    return [
        "This assumes independent steps, each of whose failures spoils the run. Shared causes, retries and checks need "
        "a model.",
        "Good segments alone do not make a good whole: their rates still multiply, unless the gates catch and "
        "correct what went wrong.",
        f"Success falls to the target after {figures.break_even_length:.3g} steps (the break-even length), and to "
        f"one half after {figures.even_odds_length:.3g}{at_rate}.",
    ]


def _percent_rounded_up(rate: float) -> str:
    """Keep three digits of what a rate leaves for failure. Rounding down would give a rate that misses the target."""
    failure = 1 - rate
    unit = 10.0 ** (math.floor(math.log10(failure)) - 2) if failure > 0 else 1.0
    rounded_failure = math.floor(failure / unit + 1e-9) * unit
    return f"{100 * (1 - rounded_failure):.12g}%"


def _conclusion(figures: _Figures, rates: np.ndarray) -> Conclusion:
    goal = percent(figures.target)
    opening = f"End-to-end success over {counted(figures.steps, 'step')} is {percent(figures.success)}"
    doubt = "This takes the steps as independent."
    needed = _percent_rounded_up(figures.needed_per_step)
    weak_step = _first_weak_step(rates, figures.target)
    if weak_step is None and not figures.gates:
        return Conclusion(f"{opening}, which meets {goal} with no gate.", doubt=doubt)
    if weak_step is not None:
        figure = (
            f"No gates can keep every segment at {goal}, since step {weak_step} alone gives "
            f"{percent(rates[weak_step - 1])}."
        )
        step = f"Bring each step to {needed}."
    else:
        figure = f"The longest chain that meets {goal} has {counted(figures.longest_chain, 'step')}."
        step = (
            f"Either bring each step to {needed}, or cut the chain into {figures.segments:,} segments with "
            f"{counted(figures.gates or 0, 'gate')} between them, which have to catch and correct what went wrong."
        )
    return Conclusion(f"{opening}, short of {goal}.", figure, doubt, step)
