"""The short ids of events and gates: E for what goes wrong, H for a state, G for a gate and T for a top event."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from string import ascii_lowercase

ID_ATTRIBUTE = "short-id"  # In Open-PSA.
_LONGEST_NAME = 16  # That can be its own id.
_ATTEMPT = re.compile(r"#(\d+)")
_CALL = re.compile(r"\[call \d+\]")
_REPEAT = re.compile(r"(?:(?<=#)|(?<=attempt )|(?<=call ))\d+(?:\.\d+)*")


def in_any_attempt(name: str) -> str:
    """Return what the names of a gate have in common in all attempts and calls."""
    return _REPEAT.sub("", name)


def without_attempts(name: str) -> str:
    return _ATTEMPT.sub("", name)


def event_in_any_attempt(name: str) -> str:
    """Return the same for an event. Its name marks attempts and calls, so nodes "call 1" and "call 2" stay apart."""
    return _CALL.sub("", without_attempts(name))


class EventIds:
    """Numbers a pipeline's events as they are met. `by_name` has each name in a cut set, and each row of importance.

    If the row is E5, its event in attempt 2 is E5.2. A letter tells apart calls, or the nodes that a shock reaches.
    """

    def __init__(self) -> None:
        self.by_name: dict[str, str] = {}
        self._stems: dict[str, str] = {}
        self._variants: dict[str, dict[str, int]] = {}
        self._counts: Counter[str] = Counter()

    def add(self, name: str, item: str, *, is_state: bool) -> None:
        variant = without_attempts(name)
        family = item or _CALL.sub("", variant)
        if family not in self._stems:
            prefix = "H" if is_state else "E"
            self._counts[prefix] += 1
            self._stems[family] = f"{prefix}{self._counts[prefix]}"
        stem = self._stems[family]
        letter = ""
        if variant != family:
            variants = self._variants.setdefault(family, {})
            letter = _letters(variants.setdefault(variant, len(variants)))
        self.by_name[name] = ".".join([stem + letter, *_ATTEMPT.findall(name)])
        if item:
            self.by_name[item] = stem


def _letters(position: int) -> str:
    rounds, letter = divmod(position, len(ascii_lowercase))
    return (_letters(rounds - 1) if rounds else "") + ascii_lowercase[letter]


def completed(known: Mapping[str, str], unnamed: Iterable[tuple[str, str]], *, keep_names: bool) -> dict[str, str]:
    """Give an id to each name, which comes with its prefix. With `keep_names`, a short name is its own id."""
    ids = dict(known)
    prefixes = {name: prefix for name, prefix in unnamed if name not in ids}
    taken = {word.casefold() for word in ids.values()}
    if keep_names:
        ids |= {name: name for name in prefixes if len(name) <= _LONGEST_NAME and name.casefold() not in taken}
        taken |= {word.casefold() for word in ids.values()}
    free = {prefix: _free_ids(prefix, taken) for prefix in set(prefixes.values())}
    return ids | {name: next(free[prefix]) for name, prefix in prefixes.items() if name not in ids}


def _free_ids(prefix: str, taken: set[str]) -> Iterator[str]:
    numbered = (f"{prefix}{number}" for number in itertools.count(1))
    return (word for word in numbered if word.casefold() not in taken)
