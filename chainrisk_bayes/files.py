"""Paths, and writing files so that neither an interruption nor a full disk leaves a broken one."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chainrisk_bayes.errors import ChainRiskError

type PathLike = str | os.PathLike[str]


def expanded(path: PathLike) -> Path:
    """Return a path with ~ spelt out. `Path.expanduser` would raise for a name such as ~$runs.xlsx."""
    if not isinstance(path, str | os.PathLike):
        raise ChainRiskError(f"A path has to be text or a pathlib.Path, not {path!r:.80}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def real_path(path: Path) -> Path:
    """Return a path with its links followed. `Path.resolve` would raise for links that run in a circle."""
    return Path(os.path.realpath(path))


def is_same_file(first: Path, second: Path) -> bool:
    """Whether two names, of files that need not exist yet, lead to one file."""
    try:
        return first.samefile(second)
    except OSError:
        return real_path(first) == real_path(second)


def sha256_of(file: Path) -> str | None:
    """Return a file's checksum, or None if there is no such file to read."""
    with suppress(OSError):
        if file.is_file():
            return hashlib.sha256(file.read_bytes()).hexdigest()
    return None


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turn the system's error about an output into a `ChainRiskError`."""
    try:
        yield
    except OSError as error:
        raise ChainRiskError(f"{path}: cannot be written ({error.strerror or error}).") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same file name, which takes the place of `path` once it is whole."""
    target = real_path(expanded(path))
    with writing(path), tempfile.TemporaryDirectory(dir=target.parent, prefix=".chainrisk-") as folder:
        scratch = Path(folder) / target.name
        yield scratch
        with scratch.open("r+b") as stream:
            os.fsync(stream)  # A network drive or a quota may tell only now that the disk is full.
        if target.exists():
            _copy_permissions(target, scratch)
        scratch.replace(target)


def _copy_permissions(old: Path, new: Path) -> None:
    """Give the new file the old one's group, owner, mode and access list, as far as the system lets us."""
    status = old.stat()
    written = new.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    with suppress(PermissionError):  # A drive that has no modes.
        shutil.copystat(old, new)
        os.utime(new, ns=(written.st_atime_ns, written.st_mtime_ns))
