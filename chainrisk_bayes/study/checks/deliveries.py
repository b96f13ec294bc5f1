"""A ledger's outcomes as two questions: was the work delivered, and if so was it right.

A log answers the first in every run and the second in a sample. As two columns, that is an audit like any other.
"""

from dataclasses import replace

import numpy as np

from chainrisk_bayes.inference.observations import DELIVERY
from chainrisk_bayes.ledger.evidence import EMPTY, ONLY_DELIVERED, Runs
from chainrisk_bayes.model.description import CORRECT_OR_WRONG, OUTCOME_CELLS, OUTCOME_COLUMNS, OUTCOMES, Model

CORRECT, WRONG = map(OUTCOMES.index, CORRECT_OR_WRONG)


def is_rated(codes: np.ndarray) -> np.ndarray:
    return (codes == CORRECT) | (codes == WRONG)


def deliveries_in(runs: Runs) -> np.ndarray:
    """Return `ONLY_DELIVERED`, a stop or `EMPTY` for each pattern, by any column that tells."""
    codes = np.max([runs.column(name) for name in (*OUTCOME_COLUMNS, DELIVERY)], axis=0)
    return np.where(is_rated(codes), ONLY_DELIVERED, codes)


def with_delivery_apart(model: Model, runs: Runs) -> Runs:
    """Move `delivered` to the column `DELIVERY`. Without a judge, `true_outcome` is one more word on `outcome`."""
    codes = {name: runs.column(name) for name in OUTCOME_COLUMNS if name in runs.columns}
    if "true_outcome" in codes and not model.judge:
        audit = codes.pop("true_outcome")
        outcome = runs.column("outcome")
        codes["outcome"] = np.where(is_rated(audit) | (outcome == EMPTY), audit, outcome)
    elif not any(ONLY_DELIVERED in column for column in codes.values()):
        return runs
    columns = {name: values for name, values in runs.columns.items() if name not in OUTCOME_COLUMNS}
    cells = [runs.column(name) for name in columns]
    if any(ONLY_DELIVERED in column for column in codes.values()):
        columns[DELIVERY] = OUTCOME_CELLS
        cells.append(deliveries_in(runs))
    for name, column in codes.items():
        columns[name] = OUTCOMES
        cells.append(np.where(column == ONLY_DELIVERED, EMPTY, column))
    return replace(runs, columns=columns, cells=np.column_stack(cells))
