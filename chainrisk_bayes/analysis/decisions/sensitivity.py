"""Which parameters move a top event, which of them decide the release, and how much rests on guesses."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions import options
from chainrisk_bayes.analysis.decisions.judging import approximation_notes, exact_top, judged, target_of, why_undecided
from chainrisk_bayes.analysis.decisions.what_if import WhatIf, parameter_named, pooled
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.model.chances import Pooled
from chainrisk_bayes.model.checker import plain
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.estimates import HIGH, LOW
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import percent

_KNOTS = (0.0, LOW, 0.5, HIGH, 0.99, 1.0)
_BINS = 40
_EDGE = 0.01  # How far a chance that is assumed to be 0 or 1 may be off.
_TAIL = 0.1  # The draws in each tail this wide have their middle at the 5% and 95% points.
_VERDICTS = ["low", "top_at_low", "verdict_at_low", "high", "top_at_high", "verdict_at_high"]

type Range = tuple[float, float]


def _assumed_range(value: float, role: str, factor: float) -> Range:
    if role == "loading":
        return min(value / factor, value * factor), max(value / factor, value * factor)
    if value in (0, 1):
        return (0.0, _EDGE) if value == 0 else (1 - _EDGE, 1.0)
    return value / (value + (1 - value) * factor), value * factor / (value * factor + 1 - value)


def _stated_ranges(study: Study, written: Mapping[str, Any] | None) -> dict[str, Range]:
    if written is not None and not isinstance(written, Mapping):
        raise ChainRiskError(f"ranges maps a parameter's name to its low and high ends, and cannot be {written!r}.")
    found = {}
    for name, ends in (written or {}).items():
        parameter = study.model.parameters[parameter_named(study.model, name)]
        if parameter.uncertain:
            raise ChainRiskError(f"{name} has a prior, which is its range. `ranges` is for fixed numbers.")
        read = options.number if parameter.role == "loading" else options.chance
        pair = [read(end, name) for end in names_in(plain(ends))]
        if len(pair) != 2 or pair[0] > pair[1]:
            raise ChainRiskError(f"{name}: a range is a low and then a high end, not {ends!r}.")
        found[parameter.name] = pair[0], pair[1]
    return found


def main_effect(values: np.ndarray, chances: np.ndarray) -> float:
    """Return the variance of E[chance | value], by regression on the value and its rank, less what noise explains."""
    rank = 2 * (values.argsort().argsort() + 0.5) / len(values) - 1
    design = np.column_stack(
        [np.polynomial.legendre.legvander(rank, 5), (values - values.mean()) / (values.std() or 1)]
    )
    fitted = design @ np.linalg.lstsq(design, chances)[0]
    return max(0.0, float(fitted.var() - (chances - fitted).var() * (design.shape[1] - 1) / len(values)))


class _Sweeps:
    """One parameter at a time: the top event's draws at both ends of its range, and its part of the variance."""

    def __init__(self, what_if: WhatIf) -> None:
        self.what_if, self.chances = what_if, what_if.at({})
        self.scale = float(self.chances.max()) or 1.0  # Squares of tiny chances would underflow.
        # Pairing the draws anew takes out the chance correlations between parameters.
        more = what_if.on(what_if.reshuffled())
        self.variance = float((more / self.scale).var()) if np.ptp(more) > 1e-12 * self.scale else 0.0

    def _share(self, variance: float) -> float:
        return min(variance / self.variance, 1.0) if self.variance else 0.0

    def independent(self, name: str) -> tuple[Range, list[np.ndarray], dict[str, float]]:
        from scipy.interpolate import PchipInterpolator

        values = self.what_if.row(name).copy()
        low, high = np.quantile(values, (LOW, HIGH)).tolist()
        held = {
            knot: self.what_if.at({name: knot}) for knot in sorted({*np.quantile(values, _KNOTS).tolist(), low, high})
        }
        shares = {"variance_share": 0.0, "total_share": 0.0}
        if len(held) > 1:
            # Each draw's chance as a curve in this parameter alone, which is a straight line outside loops.
            sizes, (centres,) = pooled(values, [values], _BINS)
            unit = np.abs(values).max()  # Knots near 1e-300 would overflow the slopes.
            heights = np.array(list(held.values())) / self.scale
            curves = PchipInterpolator(np.array(list(held)) / unit, heights)(centres / unit)
            weights = sizes / len(values)
            curves -= weights @ curves
            shares["variance_share"] = self._share(weights @ curves.mean(axis=1) ** 2)
            shares["total_share"] = self._share(weights @ (curves**2).mean(axis=1))
        return (low, high), [held[low], held[high]], shares

    def entangled(self, name: str) -> tuple[Range, list[np.ndarray], dict[str, float]]:
        """Holding it alone would leave the posterior, so look at the draws in which it is low, and high."""
        values = self.what_if.row(name)
        order, count = values.argsort(), max(1, round(_TAIL * len(values)))
        low, high = np.quantile(values, (LOW, HIGH)).tolist()
        share = self._share(main_effect(values, self.chances / self.scale))
        return (low, high), [self.chances[order[:count]], self.chances[order[-count:]]], {"variance_share": share}


def sensitivity(
    study: Study, top: str, target: float | str | None, factor: float, ranges: Mapping[str, Any] | None
) -> Answer:
    model, goal = study.model, target_of(study, exact_top(study, top, "sensitivity"), target)
    factor, stated = options.number(factor, "factor", above=1), _stated_ranges(study, ranges)
    names = study.rests_on(top)
    what_if = WhatIf(study, top, sum(len(_KNOTS) if model.parameters[name].uncertain else 2 for name in names))
    pools = [prior for name in names if isinstance(prior := model.parameters[name].prior, Pooled)]
    behind = {other for name in names for other in what_if.siblings.get(name, ())}
    behind |= {name for pool in pools for name in (pool.centre, pool.spread) if model.parameters[name].uncertain}
    behind.update(names)
    names = [n for n in model.parameters if n in behind and what_if.siblings.get(n) != (n,)]
    sweeps = _Sweeps(what_if)
    now = study.verdict(top, sweeps.chances, goal)
    rows, exempt = {}, []
    for name in names:
        parameter, source = model.parameters[name], study.source(name)
        if parameter.uncertain:
            ends, draws, shares = (sweeps.entangled if name in study.correlated else sweeps.independent)(name)
        elif name in stated or source == "assumed" or name in study.posterior.refuted:
            ends = stated.get(name) or _assumed_range(float(what_if.row(name)[0]), parameter.role, factor)
            draws, shares, source = [what_if.at({name: end}) for end in ends], {}, f"{source}, fixed"
        else:
            exempt.append(name)
            continue
        means = [float(chances.mean()) for chances in draws]
        row = rows[name] = {
            "source": source,
            "low": ends[0],
            "high": ends[1],
            "top_at_low": means[0],
            "top_at_high": means[1],
        }
        row |= shares
        if goal is not None:
            verdicts = [study.verdict(top, chances, goal) for chances in draws]
            flips = len({found == "met" for found in (now, *verdicts)}) > 1 or min(means) <= goal < max(means)
            row |= {"verdict_at_low": verdicts[0], "verdict_at_high": verdicts[1], "critical": flips}

    columns = ["source", "low", "high", "top_at_low", "top_at_high", "variance_share", "total_share"]
    columns += ["critical"] * (goal is not None)
    order = sorted(rows, key=lambda name: -_swing(rows[name]))
    table = pd.DataFrame([rows[name] for name in order], pd.Index(order, name="parameter"), columns)
    guesses = _guesses(what_if, {name: rows[name] for name in order})
    outlook, needed = _outlook(what_if, guesses, goal)
    critical = [name for name in order if rows[name].get("critical")]
    figures = {"top": top, "mean": float(sweeps.chances.mean()), "target": goal, "verdict": now, "critical": critical}
    figures |= {"guesses": list(guesses), "optimistic_guesses_needed": needed}
    details = {"With the guesses at the ends of their ranges": outlook} if guesses else {}
    if critical:
        turns = [[rows[name][key] for key in _VERDICTS] for name in critical]
        details["Decision-critical parameters"] = pd.DataFrame(turns, pd.Index(critical, name="parameter"), _VERDICTS)
    notes = (*approximation_notes(study, top), *what_if.notes, *_method(study, rows, exempt, factor, goal))
    advice = why_undecided(study, top) or _advice(figures, table, outlook)
    return Answer("sensitivity", f"What moves {top}", table, advice, figures, details, methods(notes))


def _swing(row: Mapping[str, Any]) -> float:
    return abs(row["top_at_high"] - row["top_at_low"])


def _guesses(what_if: WhatIf, rows: Mapping[str, Mapping[str, Any]]) -> dict[str, Range]:
    """Return each assumed number's hopeful and gloomy end, the weightiest first, and one of each set of shares."""
    found: dict[str, Range] = {}
    for name, row in rows.items():
        tied = name in what_if.study.posterior.sampled or name not in what_if.circuit.parameters
        tied = tied or not found.keys().isdisjoint(what_if.siblings.get(name, ()))
        if row["source"].startswith("assumed") and not tied and _swing(row) > 1e-12 * row["top_at_low"]:
            ends = row["low"], row["high"]
            found[name] = ends if row["top_at_low"] <= row["top_at_high"] else ends[::-1]
    return found


def _outlook(what_if: WhatIf, guesses: Mapping[str, Range], goal: float | None) -> tuple[pd.DataFrame, int | None]:
    """Return the top event with all guesses hopeful, as given and gloomy, and how many hopeful ones a pass takes."""
    study, top = what_if.study, what_if.top
    hopeful = [(name, ends[0]) for name, ends in guesses.items()]
    cases = {
        "optimistic": dict(hopeful),
        "as given": {},
        "pessimistic": {name: ends[1] for name, ends in guesses.items()},
    }
    rows = {case: judged(study, top, what_if.at(held), goal) for case, held in cases.items()}
    needed = None
    if "met" in (rows["optimistic"].get("verdict"), rows["as given"].get("verdict")):
        counts = range(len(hopeful) + 1)
        needed = next(n for n in counts if study.verdict(top, what_if.at(dict(hopeful[:n])), goal) == "met")
    return pd.DataFrame.from_dict(rows, "index").rename_axis("guesses"), needed


def _method(
    study: Study, rows: Mapping[str, Mapping], exempt: list[str], factor: float, goal: float | None
) -> list[str]:
    notes = [
        "top_at_low and top_at_high are the mean chance with one parameter at its 5% and 95% points. variance_share "
        "is the part of the variance that knowing it would remove (Sobol's first order); total_share adds its "
        "interactions. Both are estimated from the draws. Shares of one whole move together, so theirs overlap."
    ]
    if any(row["source"].endswith("fixed") for row in rows.values()):
        notes.append(
            f"Unless `ranges` says otherwise, an assumed fixed number ranges over its odds divided and multiplied by "
            f"{factor:g} (a loading over its value), and 0 or 1 may be off by {_EDGE:g}. It has no part in the "
            "variance."
        )
    if exempt:
        notes.append(f"{listed(exempt, 6)}: fixed, with a source, so taken as exact. Give `ranges` to test them too.")
    if tied := [name for name in rows if name in study.correlated]:
        notes.append(
            f"{listed(tied, 6)} are uncertain together, so each is judged on the tenth of the draws in which it is "
            "lowest and highest, and their shares overlap."
        )
    if goal is not None:
        notes.append(
            "A parameter is critical if the target is met at one point of its range and not at another, or if the mean "
            "crosses the target there."
        )
    return notes


def _advice(figures: Mapping[str, Any], table: pd.DataFrame, outlook: pd.DataFrame) -> str:
    top, guesses, needed = figures["top"], figures["guesses"], figures["optimistic_guesses_needed"]
    if table.empty:
        return f"{top} rests on no parameter with a range."
    lead = table.iloc[0]
    ends = sorted([lead["top_at_low"], lead["top_at_high"]])
    share = "" if math.isnan(lead["variance_share"]) else f", and holds {lead['variance_share']:.0%} of its variance"
    words = [f"{table.index[0]} moves {top} most, from {percent(ends[0])} to {percent(ends[1])}{share}."]
    if figures["target"] is None:
        return f"{words[0]} Give a target to see which parameters decide the release."
    if needed and needed == len(guesses):
        words.append(f"The design passes only if every guess is optimistic ({listed(guesses, 4)}).")
    elif needed:
        words.append(
            f"The design passes only on optimistic guesses: it takes {needed} of the {len(guesses)} at their best "
            f"({listed(guesses[:needed], 4)})."
        )
    elif guesses and needed is None:
        words.append("The target is not met even if every guess is optimistic.")
    elif guesses:
        survives = outlook.loc["pessimistic", "verdict"] == "met"
        words.append(f"The target is met, {'even' if survives else 'but not'} if every guess is pessimistic.")
    if figures["critical"]:
        words.append(f"The decision turns on {listed(figures['critical'], 5)}: measure before relying on it.")
    else:
        words.append("No single parameter turns the decision within its range.")
    return " ".join(words)
