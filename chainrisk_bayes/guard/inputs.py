"""The files, folders and globs that were read, and which files a further read of them would take."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from chainrisk_bayes.files import expanded, is_same_file, real_path


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@dataclass(frozen=True)
class Input:
    """A file, folder or glob. Of a folder, the files with these `endings` are read.

    A `revisable` one is the model, tree or result that is worked on, which a new version of itself may replace.
    """

    place: Path
    endings: Collection[str] = ()
    revisable: bool = False

    @property
    def is_file(self) -> bool:
        return os.path.isfile(self.place)  # noqa: PTH113 (it answers no, where Path raises, for too long a text)

    @property
    def is_folder(self) -> bool:
        return os.path.isdir(self.place)  # noqa: PTH112

    @property
    def root(self) -> Path:
        """The folder that the files lie under."""
        if self.is_file:
            return self.place.parent
        if self.is_folder:
            return self.place
        return next((folder for folder in self.place.parents if not glob.has_magic(str(folder))), self.place)

    def files(self) -> list[Path]:
        if self.is_file:
            return [self.place]
        if self.is_folder:
            paths = [path for path in self.place.rglob("*") if suffix(path) in self.endings]
        else:
            paths = [Path(name) for name in glob.glob(str(self.place), recursive=True)]  # noqa: PTH207
        root = self.root
        return sorted(path for path in paths if path.is_file() and not _is_hidden(path.relative_to(root)))

    def linked_folders(self) -> list[Path]:
        """Return the links to folders inside a folder, which `files` does not follow."""
        links = filter(Path.is_symlink, self.place.rglob("*")) if self.is_folder else ()
        return sorted(link for link in links if link.is_dir() and not _is_hidden(link.relative_to(self.place)))

    def includes(self, path: Path) -> bool:
        """Whether `path` is one of the files, under whatever name."""
        return path.exists() and any(is_same_file(path, file) for file in self.files())

    def would_take(self, path: Path) -> bool:
        """Whether the next read of a folder or glob would take a new file at `path`."""
        if self.is_file:
            return False
        root = real_path(self.root)
        # A link on the way may lead into the root or out of it, so each folder is tried as the root.
        spellings = (Path(os.path.abspath(path)), real_path(path))  # noqa: PTH100 (it must not follow links)
        inside = [file.relative_to(above) for file in spellings for above in file.parents if real_path(above) == root]
        return any(map(self._selects, inside))

    def _selects(self, relative: Path) -> bool:
        if _is_hidden(relative):
            return False
        if self.is_folder:
            return suffix(relative) in self.endings
        return _matches(relative.parts, self.place.relative_to(self.root).parts)


def inputs_of(source: object, endings: Collection[str] = ()) -> Iterator[Input]:
    """Yield the paths in a source or in lists of sources, made absolute. Frames and the like have none."""
    if isinstance(source, str | os.PathLike):
        yield Input(expanded(source).absolute(), endings)
    elif isinstance(source, list | tuple):
        for part in source:
            yield from inputs_of(part, endings)


def _is_hidden(path: Path) -> bool:
    """Whether it is one of the files that Spark and editors leave beside the data."""
    names = [*(folder for folder in path.parts[:-1] if not (folder.startswith("_") and "=" in folder)), path.name]
    return any(name.startswith((".", "_", "~")) for name in names)


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Match as `glob` does. `Path.full_match` would, but needs Python 3.13."""
    if not pattern:
        return not names
    if pattern[0] == "**":
        return any(_matches(names[skipped:], pattern[1:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatch(names[0], pattern[0]) and _matches(names[1:], pattern[1:])
