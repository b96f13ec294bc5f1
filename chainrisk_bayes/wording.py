"""Puts numbers into the words of advice and notices."""

_MOST_DIGITS = 15


def percent(chance: float) -> str:
    """Return a chance to three digits, and with more where those would round it to 100%.

    >>> percent(0.12345), percent(0.99996), percent(1)
    ('12.3%', '99.996%', '100%')
    """
    for digits in range(3, _MOST_DIGITS + 1):
        text = f"{100 * chance:.{digits}g}%"
        if text != "100%":
            break
    return text


def with_interval(mean: float, low: float, high: float) -> str:
    """Return a chance with its interval, if it has one.

    >>> with_interval(0.1, 0.05, 0.2), with_interval(0.1, 0.1, 0.1)
    ('10% (5% to 20%)', '10%')
    """
    if percent(low) == percent(high):
        return percent(mean)
    return f"{percent(mean)} ({percent(low)} to {percent(high)})"


def points(change: float, *, signed: bool = True) -> str:
    """Return a difference of two chances in percentage points.

    >>> points(-0.01234), points(0.02), points(0.01, signed=False)
    ('-1.23 points', '+2 points', '1 point')
    """
    number = f"{100 * change:{'+' if signed and change else ''}.3g}"
    return f"{number} point" if number.lstrip("+-") == "1" else f"{number} points"


def belief(share: float) -> str:
    """Return a share of the draws as a probability, which no number of draws makes 0 or 100%.

    >>> belief(0.949), belief(1.0)
    ('94%', 'over 99%')
    """
    if share > 0.99:
        return "over 99%"
    if share < 0.01:
        return "under 1%"
    return f"{int(100 * share + 1e-9)}%"  # Rounded down, so that a probability short of 95% never reads as 95%.


def counted(count: float, noun: str) -> str:
    """Return a count with its noun, whose plural ends in s.

    >>> counted(1, "gate"), counted(2000, "run")
    ('1 gate', '2,000 runs')
    """
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def with_article(kind: str) -> str:
    """Return a kind of node with "a" or "an".

    >>> with_article("stage"), with_article("agent")
    ('a stage', 'an agent')
    """
    return f"an {kind}" if kind[0] in "aeiou" else f"a {kind}"


def joined(*sentences: str) -> str:
    """Return the sentences as a paragraph, without those that are empty.

    >>> joined("It is met.", "", "Release it.")
    'It is met. Release it.'
    """
    return " ".join(filter(None, sentences))
