"""A top gate's chance with other chances for each of many groups of events in turn."""

from collections.abc import Mapping, Sequence

import numpy as np

from chainrisk_bayes.engine.evaluation import Inputs, evaluate
from chainrisk_bayes.engine.solving import Solution
from chainrisk_bayes.engine.variants import circuit_of_variants
from chainrisk_bayes.trees.quantified import Sample

_MOST_LEVELS = 100  # Between a group's first and last event. For more, building its part costs more than a pass.


def with_other_chances(
    solution: Solution, sample: Sample, groups: Mapping[str, Sequence[int]], others: np.ndarray | float
) -> dict[str, np.ndarray]:
    """Return the chance at each point when a group's events take `others`: a table like the sample's, or one number.

    It has only the groups that lie close together in a swept diagram. Any other takes a pass of its own.
    """
    if not solution.bdd or sample.ballots:
        return {}
    level_of = np.argsort(solution.order)
    near = {name: events for name, events in groups.items() if np.ptp(level_of[events]) <= _MOST_LEVELS}
    if not near:
        return {}
    count = len(sample.table)
    variants = [{event: count + event for event in events} for events in near.values()]
    circuit = circuit_of_variants(solution.bdd, solution.order, variants)
    rows = np.array(circuit.parameters, np.int64)
    if isinstance(others, np.ndarray):
        inputs = Inputs(np.vstack([sample.table, others]), rows, np.zeros(len(rows)))
    else:
        inputs = Inputs(sample.table, np.where(rows < count, rows, -1), np.full(len(rows), others))
    return dict(zip(near, evaluate(circuit, inputs), strict=True))
