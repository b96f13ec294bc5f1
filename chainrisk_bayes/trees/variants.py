"""A top gate's chance with other chances for each of many groups of events in turn."""

from collections.abc import Mapping, Sequence

import numpy as np

from chainrisk_bayes.engine.evaluation import Inputs, evaluate
from chainrisk_bayes.engine.nodes import LEVEL
from chainrisk_bayes.engine.solving import Solution
from chainrisk_bayes.engine.variants import circuit_of_variants
from chainrisk_bayes.trees.quantified import Sample

_MOST_LEVELS = 100  # Between a group's first and last event. For more, building its part costs more than a pass.


def with_other_chances(
    solution: Solution, sample: Sample, groups: Mapping[str, Sequence[int]], others: Sequence[np.ndarray | float]
) -> dict[str, np.ndarray]:
    """Return chances[other, point] when a group's events take each of `others`: a table like the sample's, or a number.

    It has only the groups that lie close together in a swept diagram. Any other takes a pass of its own.
    """
    if not solution.bdd or sample.ballots:
        return {}
    level_of = np.argsort(solution.order)
    matters = np.isin(level_of, solution.bdd.nodes[:, LEVEL])
    mattering = {name: [event for event in events if matters[event]] for name, events in groups.items()}
    near = {name: events for name, events in mattering.items() if events and np.ptp(level_of[events]) <= _MOST_LEVELS}
    chances = {}
    if idle := [name for name, events in mattering.items() if not events]:
        # Another circuit would round the same chance otherwise, which would read as a tiny effect.
        chances = dict.fromkeys(idle, np.repeat(sample.at_points(solution.circuit), len(others), axis=0))
    if not near:
        return chances
    count = len(sample.table)
    firsts = count * np.arange(1, len(others) + 1)
    variants = [{event: first + event for event in events} for events in near.values() for first in firsts.tolist()]
    circuit = circuit_of_variants(solution.bdd, solution.order, variants)
    found = evaluate(circuit, _inputs(np.array(circuit.parameters, np.int64), [sample.table, *others]))
    return chances | dict(zip(near, np.split(found, len(near)), strict=True))


def _inputs(keys: np.ndarray, sources: Sequence[np.ndarray | float]) -> Inputs:
    """The keys number the events of each source in turn. The first source is a table."""
    tables = [source for source in sources if isinstance(source, np.ndarray)]
    count = len(tables[0])
    source_of, events = np.divmod(keys, count)
    is_table = np.array([isinstance(source, np.ndarray) for source in sources])
    rows = np.where(is_table[source_of], (np.cumsum(is_table)[source_of] - 1) * count + events, -1)
    constants = np.array([0.0 if isinstance(source, np.ndarray) else source for source in sources])
    return Inputs(np.vstack(tables) if len(tables) > 1 else tables[0], rows, constants[source_of])
