"""The result of analysing or fitting a pipeline."""

from typing import Any

from chainrisk_bayes.api.checking_methods import ResultChecking
from chainrisk_bayes.api.decision_methods import ResultDecisions
from chainrisk_bayes.api.report_methods import Reported
from chainrisk_bayes.api.simulation_methods import ResultSimulation
from chainrisk_bayes.api.tree_methods import ResultTrees
from chainrisk_bayes.exact.bayes_net import to_pgmpy


class Result(ResultTrees, ResultSimulation, ResultDecisions, ResultChecking, Reported):
    """Draws of a pipeline's parameters, and all that follows from them. `analyze`, `fit` and `load` return one.

    What is costly is computed when it is first asked for. `pipeline` is the pipeline that was analysed.

    >>> import chainrisk_bayes as cr
    >>> result = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2))).analyze()
    >>> result.contributions()["mean"].round(2).to_dict()
    {'answer.error': 0.19, 'retrieve.error': 0.09, 'by_design': 0.0}
    """

    def to_pgmpy(self) -> Any:
        """Return a pgmpy network with the parameters at their posterior means.

        >>> import chainrisk_bayes as cr
        >>> cr.example("loop").analyze().to_pgmpy().states["gave_up"]
        ['no', 'yes']
        """
        return to_pgmpy(self._model, self._posterior.table.mean(axis=1))
