"""The chance of a run's cells, alone and together with each initiator, as the outputs of one circuit.

Each is a row of a ledger, with a further column that says that the initiator happened in some execution. Rows share
nearly all their work. A derivative would give the expected number of times instead, which is too much inside a loop.
"""

from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.analysis.diagnosis.cells import KnownRun
from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, evaluate
from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.exact.circuits import distinct_draws
from chainrisk_bayes.exact.literals import context_event, with_their_parents
from chainrisk_bayes.exact.summation import Summation, choose_summation, pilot_draws
from chainrisk_bayes.inference.impossible_rows import refuse_impossible
from chainrisk_bayes.inference.observations import Initiated
from chainrisk_bayes.inference.rows import RowLogic
from chainrisk_bayes.ledger.codes import YES_NO
from chainrisk_bayes.ledger.evidence import EMPTY
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.study.contributions import initiators

_MOST_WORK = 1.5e10  # Operations times scenarios and draws: a few seconds.
_FEWEST_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Joint:
    """`cells` has the chance of the cells in each draw that was used, and `together` that with each of the `names`."""

    names: list[str]
    cells: np.ndarray
    together: np.ndarray
    summation: Summation
    is_thinned: bool


def joint_chances(model: Model, table: np.ndarray, run: KnownRun) -> Joint:
    names = _initiators_of(model, run)
    questions = {f"[{name}]": Initiated(name) for name in names}  # No user's column has brackets.
    logic = RowLogic(model, {**run.columns, **dict.fromkeys(questions, YES_NO)}, questions)
    asked = np.where(np.eye(len(names) + 1, len(names), -1), YES_NO.index("yes"), EMPTY)
    rows = np.column_stack([np.tile(run.codes, (len(asked), 1)), asked])

    # Scenarios that are sampled need the levels that the open contexts are `by`, even those that the run gives.
    open_contexts = [context_event(model, name) for name in logic.hidden(rows)]
    parents, _ = with_their_parents(model, open_contexts)
    contexts = list(dict.fromkeys([*parents, *(event.owner for event in open_contexts)]))
    circuit = logic.builder.build(logic.of_trials(rows, logic.contexts, contexts))

    def chances(draws: np.ndarray, scenarios: Scenarios) -> np.ndarray:
        return evaluate(circuit, Inputs.of(circuit, draws, model.index), scenarios)

    table = distinct_draws(table)
    pilot = pilot_draws(model, table)
    summation = choose_summation(model, contexts, logic.latents, pilot, lambda each: chances(pilot, each), slice(1))
    affordable = max(_FEWEST_DRAWS, int(_MOST_WORK / circuit.cost(len(summation.scenarios.usual))))
    is_thinned = affordable < table.shape[1]
    if is_thinned:
        table = table[:, np.linspace(0, table.shape[1] - 1, affordable).astype(int)]
    found = chances(table, summation.scenarios)
    if not found[0].any():
        refuse_impossible(RowLogic(model, run.columns), run.codes[None], np.ones(1, int), lambda _: run.where)
        raise LedgerError(f"{run.where}: the chance of such a run is too small to work out. Give fewer cells.")
    return Joint(names, found[0], found[1:], summation, is_thinned)


def _initiators_of(model: Model, run: KnownRun) -> list[str]:
    """A fault can be injected where the model gives it no chance."""
    names = initiators(model)
    if fault := run.words.get("injected"):
        names.append(f"{fault}.error" if fault in model.nodes else fault)
    return list(dict.fromkeys(names))
