"""The arithmetic of independent steps in a row, with no model."""

import math
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions import options
from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.errors import ChainRiskError, LimitError
from chainrisk_bayes.model.checker import plain
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.wording import counted, percent

MOST_STEPS = 100_000
_NINES = (0.9, 0.95, 0.99, 0.999, 0.9999, 0.99999)
_ROWS = 12
_ROUNDING = 1 - 1e-12  # So that 0.9 twice meets 0.81.


def _rates(success: Any, steps: int | None) -> np.ndarray:
    written = plain(success)
    count = None if steps is None else whole_number("steps", steps)
    if max(count or 0, len(written) if isinstance(written, list) else 0) > MOST_STEPS:
        raise LimitError(f"A chain may have {MOST_STEPS:,} steps.")
    if not isinstance(written, list):
        if count is None:
            raise ChainRiskError("Give the number of steps, or a list with each step's success rate.")
        return np.full(count, options.chance(written, "success"))
    if not written or count not in (None, len(written)):
        wanted = "at least one is needed" if count is None else f"steps is {count}"
        raise ChainRiskError(f"success lists {counted(len(written), 'rate')}, but {wanted}.")
    return np.array([options.chance(rate, f"success of step {i}") for i, rate in enumerate(written, start=1)])


def _length_at(rate: float, level: float) -> float:
    """Return the number of steps, not a whole one, after which success has fallen to `level`."""
    if rate in (0, 1):
        return math.inf if rate else 0.0
    return math.log(level) / math.log(rate)


def _longest(rate: float, target: float) -> float:
    length = _length_at(rate, target * _ROUNDING)
    return length if math.isinf(length) else math.floor(length)


def _segments(rates: np.ndarray, target: float) -> list[tuple[int, int, float]]:
    """Return the first step, last step and success of each. Making each as long as it can be gives the fewest."""
    found, first, success = [], 1, 1.0
    for step, rate in enumerate(rates.tolist(), start=1):
        if success * rate < target * _ROUNDING:
            found.append((first, step - 1, success))
            first, success = step, 1.0
        success *= rate
    return [*found, (first, len(rates), success)]


def chain(success: Any, steps: int | None, target: float | str) -> Answer:
    rates, named = _rates(success, steps), "tier" in str(target).casefold()
    goal = 1 - options.chance_or_tier(target) if named else options.chance(target, "target")
    if goal == 0:
        raise ChainRiskError("target is the end-to-end success that is wanted, such as 0.9, and has to be above 0.")
    count, curve, uniform = len(rates), np.cumprod(rates), bool((rates == rates[0]).all())
    typical = float(rates[0] if uniform else np.exp(np.log(rates).mean()) if rates.all() else 0.0)
    weak = np.flatnonzero(rates < goal * _ROUNDING) + 1
    segments = [] if len(weak) else _segments(rates, goal)
    figures: dict[str, Any] = {
        "steps": count,
        "target": goal,
        "success": float(curve[-1]),
        "longest_chain": _longest(typical, goal) if uniform else int((curve >= goal * _ROUNDING).sum()),
        "break_even_length": _length_at(typical, goal),
        "even_odds_length": _length_at(typical, 0.5),
        "needed_per_step": goal ** (1 / count),
        "segments": len(segments) or None,
        "gates": len(segments) - 1 if segments else None,
    }
    shown = np.unique([*np.linspace(1, count, _ROWS).round().astype(int), min(max(figures["longest_chain"], 1), count)])
    at = shown.astype(int) - 1
    table = pd.DataFrame(
        {"success": curve[at], "meets_target": curve[at] >= goal * _ROUNDING}, pd.Index(at + 1, name="steps")
    )
    nines = sorted({*_NINES, typical})
    lengths = sorted({10, 50, 100, count})
    details = {
        "The table of nines": pd.DataFrame(
            {f"{n:,} steps": [rate**n for rate in nines] for n in lengths}
            | {"longest_chain": [_longest(rate, goal) for rate in nines]},
            pd.Index(nines, name="per_step"),
        )
    }
    if 1 < len(segments) <= 50:
        details["Segments"] = pd.DataFrame(segments, columns=["first_step", "last_step", "success"])
    notes = [
        "This assumes independent steps, each of whose failures spoils the run. Shared causes, retries and checks need "
        "a model.",
        "Good segments alone do not make a good whole: their rates still multiply, unless the gates catch and mend "
        "what went wrong.",
        f"Success falls to the target after {figures['break_even_length']:.3g} steps (the break-even length), and to "
        f"one half after {figures['even_odds_length']:.3g}"
        + ("." if uniform else f", at the steps' geometric mean rate of {percent(typical)}."),
    ]
    data = {"curve": curve, "gates_after": [last for _, last, _ in segments[:-1]]}
    advice = _advice(figures, weak, rates)
    return Answer(
        "chain", f"Success along {counted(count, 'step')}", table, advice, figures, details, methods(notes), data
    )


def _advice(figures: dict[str, Any], weak: np.ndarray, rates: np.ndarray) -> str:
    goal = percent(figures["target"])
    opening = f"End-to-end success over {counted(figures['steps'], 'step')} is {percent(figures['success'])}"
    if figures["gates"] == 0:
        return f"{opening}, which meets {goal} with no gate."
    # Rounded up, to three digits of what it leaves for failure, since a little less would miss the target.
    spare = 1 - figures["needed_per_step"]
    unit = 10.0 ** (math.floor(math.log10(spare)) - 2) if spare > 0 else 1.0
    needed = f"each step needs {100 * (1 - math.floor(spare / unit + 1e-9) * unit):.12g}%"
    if len(weak):
        return (
            f"{opening}. No gates can keep every segment at {goal}, since step {weak[0]} alone gives "
            f"{percent(rates[weak[0] - 1])}. For the whole to reach {goal}, {needed}."
        )
    return (
        f"{opening}. The longest chain that meets {goal} has {counted(figures['longest_chain'], 'step')}. Either "
        f"{needed}, or cut it into {figures['segments']:,} segments with {counted(figures['gates'], 'gate')} between "
        "them, which have to catch and mend what went wrong."
    )
