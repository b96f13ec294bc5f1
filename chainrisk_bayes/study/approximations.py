"""How gravely the error of an approximate sum is reported."""

from chainrisk_bayes.exact.summation import Summation

_NOTEWORTHY_ERROR = 1e-4
ALARMING_ERROR = 0.05


def approximation_code(summation: Summation, relative_error: float) -> str:
    """Return an alarm's code if the error is large, a warning's if it can show in a figure, and else a note's."""
    if relative_error > ALARMING_ERROR:
        return "approximation_too_rough"
    if summation.sampled or relative_error > _NOTEWORTHY_ERROR:
        return "approximation"
    return "numerical_error"
