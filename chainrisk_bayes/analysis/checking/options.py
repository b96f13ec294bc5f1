"""The options that several checks share."""

from chainrisk_bayes.arguments import whole_number

MOST_TRIES = 200


def checked_tries(tries: int | None, default: int) -> int:
    return min(default, MOST_TRIES) if tries is None else whole_number("tries", tries, 1, MOST_TRIES)
