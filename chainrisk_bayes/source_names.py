"""What files and frames are called in all that is handed on, which does not give away the user's folders."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PureWindowsPath

FRAME = "data frame"


def frame_name(number: int) -> str:
    """Return the name of a frame that was given none, by its place among the frames that are used together."""
    return f"{FRAME} {number}"


def sheet_name(file: str, sheet: str | None) -> str:
    """Return the name of a sheet that is used together with others of its workbook."""
    return f"{file} (sheet {sheet})"


def unnumbered(name: str) -> str:
    """Return a ledger's name without its frames' numbers and its sheets, which differ from one call to the next."""
    return re.sub(rf"(?<={FRAME}) \d+| \(sheet .*?\)(?=, | and |$)", "", name)


def source_names(paths: Iterable[str]) -> dict[str, str]:
    """Return each path's file name, behind the fewest folders that tell it from other files of that name.

    >>> list(source_names(["/home/ann/may/runs.csv", "/home/ann/june/runs.csv", "/home/ann/counts.csv"]).values())
    ['may/runs.csv', 'june/runs.csv', 'counts.csv']
    """
    parts = {path: _parts(path) for path in paths}
    namesakes = defaultdict(set)
    for own in parts.values():
        namesakes[own[-1]].add(own)
    names: dict[tuple[str, ...], str] = {}
    for group in namesakes.values():
        names |= _told_apart(group)
    return {path: names[own] for path, own in parts.items()}


def by_source_name[T](by_path: Mapping[str, T]) -> dict[str, T]:
    names = source_names(by_path)
    return {names[path]: value for path, value in by_path.items()}


def given_names(keys: Collection[object]) -> list[str]:
    """Return the names that a user gave to designs or fits, with those that are paths as their `source_names`."""
    paths = [str(key) for key in keys if isinstance(key, os.PathLike) or Path(str(key)).is_absolute()]
    names = source_names(paths)
    return [names.get(str(key), str(key)) for key in keys]


def _parts(path: str) -> tuple[str, ...]:
    """Both kinds of slash divide, since a result may have been saved on another system."""
    pure = PureWindowsPath(os.path.normpath(path))
    below_root = pure.parts[1:] if pure.anchor else pure.parts
    return below_root or (pure.drive.rpartition("\\")[2] or ".",)


def _told_apart(paths: set[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    shared_folders = len(os.path.commonprefix([path[:-1] for path in paths]))  # noqa: RUF071 (of tuples)
    waiting = {path: path[shared_folders:] for path in paths}
    names: dict[tuple[str, ...], str] = {}
    depth = 0
    while waiting:
        depth += 1
        endings = Counter(rest[-depth:] for rest in waiting.values())
        names |= {path: "/".join(rest[-depth:]) for path, rest in waiting.items() if endings[rest[-depth:]] == 1}
        waiting = {path: rest for path, rest in waiting.items() if path not in names}
    return names
