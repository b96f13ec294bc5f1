"""The model's exact chance of whatever a counts ledger can name."""

from collections.abc import Iterable

import numpy as np

from chainrisk_bayes.exact.scenarios import Grid
from chainrisk_bayes.inference.counts import Term, answers_to
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.ledger.counted import Counted, Question, plain_parameter
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.model.description import Model


class CountedChances:
    """Compiles a circuit only if something is more than a parameter. Nothing may be `is_unfitted`.

    `parameters` names the plain ones. The `likelihood` has two terms for each of the `questions`: that it happens, and
    that a run is a trial of it.
    """

    def __init__(self, model: Model, counted: Iterable[Counted], grid: Grid | None = None) -> None:
        self._index = model.index
        self.parameters: dict[Counted, str] = {}
        self.questions: list[Question] = []
        for each in dict.fromkeys(counted):
            if parameter := plain_parameter(model, each):
                self.parameters[each] = parameter.name
            elif not isinstance(each, Parameter):
                self.questions.append(each)
        terms = [Term(answers, 1) for question in self.questions for answers in answers_to(question)]
        self.likelihood = Likelihood(model, [], terms, checked=False, grid=grid) if terms else None

    def at(self, table: np.ndarray) -> dict[Counted, np.ndarray]:
        """Return draws of each chance. It is 0 where there can be no trial."""
        chances = {counted: table[self._index[name]] for counted, name in self.parameters.items()}
        if self.likelihood:
            logs = self.likelihood.pointwise(table)[self.likelihood.term_units]
            with np.errstate(invalid="ignore"):
                ratios = np.nan_to_num(np.exp(logs[::2] - logs[1::2]))
            chances.update(zip(self.questions, np.minimum(ratios, 1), strict=True))
        return chances
