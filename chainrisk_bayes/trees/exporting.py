"""A tree with draws, as a file can hold it, so that the file's top events have the distribution of those draws.

Open-PSA has only independent deviates. Where deviates with the draws' means and variances would give other figures, the
parameters become a table of joint draws, whose row one shared deviate picks.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.study.estimates import HIGH, LOW
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.expressions import Value, call
from chainrisk_bayes.trees.levels import with_levels, without_passages
from chainrisk_bayes.trees.priors import draw_deviates, matched_to
from chainrisk_bayes.trees.quantified import QuantifiedTree

_ROWS = (250, 1000, 4000)
_MOST_CELLS = 150_000  # Of a table. Its file then has about 30 MB, and can be read again.
_TRIAL_DRAWS = 4000
_LEVELS = np.array([LOW, 0.5, HIGH])
_RELATIVE = 0.02  # A figure may be off by so much,
_IN_RANK = 0.01  # or a quantile by such a share of the draws, beyond their Monte Carlo error.


def for_file(source: QuantifiedTree, inexact: Collection[str], joint: Collection[str]) -> Tree:
    """Return the plainest tree whose top events agree with the source's, or refuse.

    The tree's own deviates do not give the draws of the `inexact` ones, and the draws of the `joint` may be correlated.
    """
    tied: Collection[str] = ()
    if source.tree.by_task or source.tree.ballots:
        source, tied = with_levels(source, _MOST_CELLS // _ROWS[0])
    if source.tree.passages:
        source, of_agents = without_passages(source)
        tied = {*tied, *of_agents}
    tree = source.tree
    inexact = [name for name in tree.deviates if name in inexact or name in tied]
    joint = [name for name in tree.deviates if name in joint or name in tied]
    if not inexact:
        return tree
    matched = matched_to(tree, {name: source.drawn[name] for name in inexact})
    try:
        own = {top: _chance(source, top) for top in tree.tops}
    except LimitError:
        return _unchecked(source, matched, inexact, joint)
    independent = [] if tied else [_noted(matched, inexact)]
    for candidate in itertools.chain(independent, _tables(source, matched, inexact, joint)):
        drawn = draw_deviates(candidate, _TRIAL_DRAWS, seed=0)
        trial = QuantifiedTree(candidate, drawn, source.budget, like=source)
        if all(_agree(chances, _chance(trial, top)) for top, chances in own.items()):
            return candidate
    raise _too_large(tree, joint or inexact)


def _chance(source: QuantifiedTree, top: str) -> np.ndarray:
    """Return a top gate's probability in the draws that can be afforded."""
    return source.sample().chances(source.solution(top).circuit)[0]


def _too_large(tree: Tree, names: Collection[str]) -> LimitError:
    return LimitError(
        f"The tree of {listed(tree.tops)} cannot be written as Open-PSA. Independent deviates would lose the shape and "
        f"the correlations of {listed(names, 8)}, and a table of {_MOST_CELLS:,} of their values is too small to keep "
        "them. Save the result itself, or export one top event at a time."
    )


def _tables(source: QuantifiedTree, matched: Tree, inexact: Collection[str], joint: Collection[str]) -> Iterator[Tree]:
    every = source.tree.deviates
    tables = [(joint, _ROWS[0])] if 0 < len(joint) < len(every) else []
    tables += [(every, rows) for rows in _ROWS]
    if joint:
        tables.append((joint, _ROWS[1]))
    for names, rows in tables:
        if len(names) * min(rows, source.draws) <= _MOST_CELLS:
            rest = [name for name in inexact if name not in names]
            yield _tabulated(_noted(matched, rest), source, names, _representative(source, names, rows))


def _unchecked(source: QuantifiedTree, matched: Tree, inexact: Collection[str], joint: Collection[str]) -> Tree:
    """A tree that is too large to solve cannot show that its correlations do not matter, so it keeps them."""
    tree = _noted(matched, [name for name in inexact if name not in joint])
    if not joint:
        return tree
    rows = min(_ROWS[1], _MOST_CELLS // len(joint))
    if rows < _ROWS[0]:
        raise _too_large(tree, joint)
    return _tabulated(tree, source, joint, source.spread_positions(rows))


def _noted(tree: Tree, matched: Collection[str]) -> Tree:
    if not matched:
        return tree
    note = f"The deviates of {listed(matched)} are independent, and only match the mean and deviation of their draws."
    return replace(tree, notes=(*tree.notes, note))


def _representative(source: QuantifiedTree, names: Collection[str], rows: int) -> np.ndarray:
    """Return the positions of draws that stand for equal slices of the first top event's distribution.

    The most typical is in the middle, since a reader that takes each deviate at its mean gets that row.
    """
    drawn = {
        name: values if name in names else np.full_like(values, values.mean()) for name, values in source.drawn.items()
    }
    varied = QuantifiedTree(source.tree, drawn, source.budget, like=source)
    chances = _chance(varied, source.tree.tops[0])
    # Where the slices cannot be of one size, the longer ones must not all lie at one end.
    ends = np.linspace(0, len(chances), min(rows, len(chances)) + 1).round().astype(int)
    slices = np.split(np.argsort(chances), ends[1:-1])
    chosen = np.array([part[np.abs(chances[part] - chances[part].mean()).argmin()] for part in slices])
    positions = varied.sample().positions[chosen]

    oddness = np.mean([_distances(source.drawn[name][positions]) for name in names], axis=0)
    typical = int(np.argmin(oddness + 10 * _distances(chances[chosen])))
    return np.insert(np.delete(positions, typical), len(positions) // 2, positions[typical])


def _distances(values: np.ndarray) -> np.ndarray:
    """Return how far each value lies from their mean, in mean distances."""
    distances = np.abs(values - values.mean())
    return distances / max(distances.mean(), 1e-300)


def _tabulated(tree: Tree, source: QuantifiedTree, names: Collection[str], positions: np.ndarray) -> Tree:
    picker = "joint-draw"
    while picker in tree.parameters:
        picker += "-"
    parameters: Mapping[str, Value] = {
        picker: call("uniform-deviate", 0.0, float(len(positions))),
        **tree.parameters,
        **{name: _column(picker, source.drawn[name][positions].tolist()) for name in names},
    }
    note = f"{listed(names, 8)} take their values from {len(positions):,} joint draws, of which {picker} picks one."
    return replace(tree, parameters=parameters, notes=(*tree.notes, note))


def _column(picker: str, values: list[float]) -> Value:
    cases: list[Value] = []
    for row, value in enumerate(values[:-1], 1):
        cases += [call("lt", picker, float(row)), value]
    return call("switch", *cases, values[-1])


def _agree(own: np.ndarray, trial: np.ndarray) -> bool:
    """Whether two samples of a chance have the same mean, median and interval."""
    noise = math.sqrt(1 / len(own) + 1 / len(trial))
    if abs(trial.mean() - own.mean()) > _RELATIVE * own.mean() + 3 * noise * own.std():
        return False
    slack = _IN_RANK + 3 * noise * np.sqrt(_LEVELS * (1 - _LEVELS))
    least, most = np.quantile(own, np.clip([_LEVELS - slack, _LEVELS + slack], 0, 1))
    # A narrow interval is held to its own width, which a relative error of its ends could double.
    ends = np.quantile(own, _LEVELS)
    margin = _RELATIVE * np.minimum(ends, ends[-1] - ends[0]) + 1e-9 * ends
    found = np.quantile(trial, _LEVELS)
    return bool(((least - margin <= found) & (found <= most + margin)).all())
