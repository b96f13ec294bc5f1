"""How gravely an analysis reports the error of an approximate sum."""

from chainrisk_bayes.exact.summation import Summation
from chainrisk_bayes.study.study import NOTEWORTHY_ERROR


def approximation_code(summation: Summation, relative_error: float) -> str:
    """Return a warning's code if the error can show in a figure, and else a note's."""
    if summation.sampled or relative_error > NOTEWORTHY_ERROR:
        return "approximation"
    return "numerical_error"
