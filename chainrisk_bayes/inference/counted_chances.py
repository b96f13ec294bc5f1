"""The model's exact chance of whatever a counts ledger can name."""

from collections.abc import Iterable

import numpy as np

from chainrisk_bayes.inference.counts import Term, answers_to
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.ledger.counted import Counted, Question, plain_parameter
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.model.description import Model


class CountedChances:
    """Compiles a circuit only if something is more than a parameter. Nothing may be timed."""

    def __init__(self, model: Model, counted: Iterable[Counted]) -> None:
        self._rows: dict[Counted, int] = {}
        self._questions: list[Question] = []
        for each in dict.fromkeys(counted):
            if parameter := plain_parameter(model, each):
                self._rows[each] = model.index[parameter.name]
            elif not isinstance(each, Parameter):
                self._questions.append(each)
        terms = [Term(answers, 1) for question in self._questions for answers in answers_to(question)]
        self._likelihood = Likelihood(model, [], terms, checked=False) if terms else None

    def at(self, table: np.ndarray) -> dict[Counted, np.ndarray]:
        """Return draws of each chance. It is 0 where there can be no trial."""
        chances = {counted: table[row] for counted, row in self._rows.items()}
        if self._likelihood:
            logs = self._likelihood.pointwise(table)[self._likelihood.term_units]
            with np.errstate(invalid="ignore"):
                ratios = np.nan_to_num(np.exp(logs[::2] - logs[1::2]))
            chances.update(zip(self._questions, np.minimum(ratios, 1), strict=True))
        return chances
