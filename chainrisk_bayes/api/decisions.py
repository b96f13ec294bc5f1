"""Decisions that start from no single result: the quick arithmetic, and comparing designs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from chainrisk_bayes.analysis.decisions import chain as arithmetic
from chainrisk_bayes.analysis.decisions import comparison
from chainrisk_bayes.analysis.decisions.carrying import aligned, carried
from chainrisk_bayes.api.analysis import Analysis
from chainrisk_bayes.api.cores import DRAWS
from chainrisk_bayes.api.loading import load
from chainrisk_bayes.api.pipeline import Pipeline
from chainrisk_bayes.api.result import Result
from chainrisk_bayes.errors import ChainRiskError


def chain(success: float | Iterable[float], *, steps: int | None = None, target: float | str = 0.9) -> Analysis:
    """Return the end-to-end success of independent steps, and what it takes to reach a `target` of success.

    `success` is the rate of each of `steps` steps, or a list of rates. The `figures` hold the longest chain that meets
    the target, the rate that each step would need, and the fewest gates that keep every segment at the target.

    >>> import chainrisk_bayes as cr
    >>> figures = cr.chain(0.97, steps=40, target=0.9).figures
    >>> round(figures["success"], 3), figures["longest_chain"], figures["segments"], figures["gates"]
    (0.296, 3, 14, 13)
    """
    rates = list(success) if isinstance(success, Iterator | range) else success
    return Analysis._of(arithmetic.chain(rates, steps, target))


def _named(designs: Iterable[Any]) -> dict[str, Pipeline | Result]:
    found: dict[str, Pipeline | Result] = {}
    for entry in designs:
        for given, design in entry.items() if isinstance(entry, Mapping) else [(None, entry)]:
            loaded = load(design) if isinstance(design, str | os.PathLike) else design
            if not isinstance(loaded, Pipeline | Result):
                raise ChainRiskError(
                    f"A design is a pipeline, its result or a file of one, not a {type(loaded).__name__}."
                )
            if given is not None and str(given) in found:
                raise ChainRiskError(f"Two designs are called {given!r}. Give each a name of its own.")
            names = [loaded.name] if given is None else [str(given)]
            names += [Path(design).stem] if loaded is not design else []
            names += [f"design {number}" for number in range(len(found) + 1, 2 * len(found) + 2)]
            found[next(name for name in names if name not in found)] = loaded
    if len(found) < 2:
        raise ChainRiskError(f"A comparison needs at least two designs, not {len(found)}.")
    return found


def compare(*designs: Any, top: str | None = None, draws: int = DRAWS, seed: int | None = None) -> Analysis:
    """Return how each design differs from the first on the same draws, why, and what it makes worse.

    A design is a pipeline, a result or a file of one; a mapping gives several with their names. If the first is a
    result, its posterior goes to every parameter that another pipeline has with the same name, prior and meaning.
    Otherwise it is analysed with `draws` and `seed`. The causes and the advice are about `top`, or the first top event.

    >>> import chainrisk_bayes as cr
    >>> pipeline = cr.example("second-reviewer")
    >>> cr.compare(pipeline, {"two reviewers": pipeline.add_reviewer("review")}, seed=1).figures["held_back_by"]
    {'two reviewers': 'family blind spot'}
    """
    (name, first), *others = _named(designs).items()
    result = first if isinstance(first, Result) else first.analyze(draws=draws, seed=seed)
    top = None if top is None else result._top(top)
    bases, remarks, alarms = {name: result._basis}, [], list(result._alarms)
    for name, design in others:
        if isinstance(design, Result):
            bases[name], notes = aligned(result._basis, design._basis)
            alarms += [f"{name}: {alarm}" for alarm in design._alarms if alarm not in alarms]
        else:
            bases[name], notes = carried(result._basis, design._model)
        slips = [warning for warning in design._model.notices if warning not in result._model.notices]
        remarks += [f"{name}: {note}" for note in (*notes, *slips)]
    return Analysis._of(comparison.compare(bases, top, remarks), alarms=tuple(alarms))
