"""Compares an output that a page shows with what is printed. In the page, a line `...` stands for any lines."""

import re

NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?")
TOKEN = re.compile(rf"{NUMBER.pattern}|[^\s\d─]+")
OMISSION = re.compile(r"^\.\.\.\n", re.MULTILINE)
# Another processor rounds differently, and a sampler's draws then go their own way.
TOLERANCE = 0.05


def agrees(shown, printed):
    """Return whether the words are the same, however they are spaced, and the numbers the same or nearly."""
    first, *others = (TOKEN.findall(part) for part in OMISSION.split(shown))
    tokens = TOKEN.findall(printed)
    if not _stands_at(first, tokens, 0):
        return False
    start = len(first)
    if not others:
        return start == len(tokens)
    *middle, last = others
    for part in middle:
        place = next((place for place in range(start, len(tokens)) if _stands_at(part, tokens, place)), None)
        if place is None:
            return False
        start = place + len(part)
    return start <= len(tokens) - len(last) and _stands_at(last, tokens, len(tokens) - len(last))


def _stands_at(part, tokens, place):
    there = tokens[place : place + len(part)]
    return len(there) == len(part) and all(map(_is_like, part, there))


def _is_like(shown, printed):
    if shown == printed:
        return True
    if not (NUMBER.fullmatch(shown) and NUMBER.fullmatch(printed)):
        return False
    expected, found = (float(number.replace(",", "")) for number in (shown, printed))
    # A chance near 1 is judged by its complement.
    scale = min(expected, 1 - expected) if expected < 1 else expected
    decimals = re.fullmatch(r"\d+\.(\d+)", shown)
    rounding = 1.001 * 10.0 ** -len(decimals[1]) if decimals else 0
    return abs(found - expected) <= max(TOLERANCE * scale, rounding)


def shortened_like(shown, printed):
    """Return what is printed, less the lines that the page leaves out. It is whole if those cannot be found."""
    lines = [f"{line.rstrip()}\n" for line in printed.strip("\n").splitlines()]
    parts = [part.splitlines() for part in OMISSION.split(shown)]
    if len(parts) == 1:
        return "".join(lines)
    outlines = [_outline(line) for line in lines]
    kept, start = [], 0
    for part in parts:
        if part and _outline(part[0]) not in outlines[start:]:
            return "".join(lines)
        if part:
            start = outlines.index(_outline(part[0]), start)
        kept.append("".join(lines[start : start + len(part)]))
        start += len(part)
    return "...\n".join(kept)


def _outline(line):
    return TOKEN.findall(NUMBER.sub("0", line))
