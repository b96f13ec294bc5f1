"""Which rows a model can produce at all."""

import numpy as np

from chainrisk_bayes.engine.circuit import FIRST_PARAMETER, ONE
from chainrisk_bayes.engine.jit import kernel_if_large
from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.exact.scenarios import Grid, all_scenarios, count_levels
from chainrisk_bayes.exact.summation import MOST_ENUMERATED
from chainrisk_bayes.inference.rows import RowLogic
from chainrisk_bayes.model.chances import Fixed


def hidden_contexts(logic: RowLogic, cells: np.ndarray) -> list[str]:
    hidden = logic.hidden(cells)
    levels = count_levels(logic.model, hidden)
    if levels > MOST_ENUMERATED:
        raise LimitError(
            f"The ledger leaves {levels:,} combinations of {listed(hidden)} open; a fit sums over {MOST_ENUMERATED:,} "
            "at most, which is twelve coupled shocks. Record some of them in every row, or merge shocks."
        )
    return hidden


def possible(logic: RowLogic, cells: np.ndarray) -> np.ndarray:
    """Return whether each row has a chance above 0, in logic and not in floats, which could underflow."""
    if not len(cells):
        return np.zeros(0, bool)
    hidden = hidden_contexts(logic, cells)
    if logic.model.width_covariates:  # Other covariates make nothing possible or impossible.
        rows = logic.of_trials(cells, logic.contexts, hidden)
    else:
        rows = logic.multiplied(logic.of_runs(cells), logic.of_contexts(cells, logic.contexts, hidden))
    circuit = logic.builder.build(rows, flat=True)
    scenarios = all_scenarios(logic.model, hidden, logic.latents, Grid(1, 0))

    positive = np.zeros(circuit.rows, np.bool_)
    positive[ONE] = True
    for position, name in enumerate(circuit.parameters):
        prior = logic.model.parameters[str(name)].prior
        row = FIRST_PARAMETER + 2 * position
        positive[row] = prior != Fixed(0)
        positive[row + 1] = prior != Fixed(1)
    # A shift on the logit scale moves no chance onto 0 or 1, or off them.
    for bases, first in ((circuit.links[:, 0], circuit.first_link), (circuit.varied[:, 0], circuit.first_varied)):
        rows = first + 2 * np.arange(len(bases))
        positive[rows] = positive[bases]
        positive[rows + 1] = positive[bases + 1]
    ever = np.zeros(len(circuit.outputs), np.bool_)
    for settings in scenarios.table(circuit):
        positive[circuit.first_setting :][: len(settings)] = settings != 0
        _propagate(positive, circuit.ops)
        ever |= positive[circuit.outputs]
    return ever


@kernel_if_large
def _propagate(positive: np.ndarray, ops: np.ndarray) -> None:
    """Run a circuit on whether each value is above 0."""
    first_op = len(positive) - len(ops)
    for i in range(len(ops)):
        first_product = positive[ops[i, 0]] & positive[ops[i, 1]]
        second_product = positive[ops[i, 2]] & positive[ops[i, 3]]
        positive[first_op + i] = first_product | second_product
