"""Writing files so that an interruption never leaves a broken one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chainrisk_bayes.errors import ChainRiskError

type PathLike = str | os.PathLike[str]


def expanded(path: PathLike) -> Path:
    """Return a path with ~ spelt out. `Path.expanduser` would raise for a name such as ~$runs.xlsx."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same file name, which takes the place of `path` once it is whole."""
    target = expanded(path).resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".chainrisk-") as folder:
            scratch = Path(folder) / target.name
            yield scratch
            scratch.replace(target)
    except OSError as error:
        raise ChainRiskError(f"{path}: cannot be written ({error.strerror or error}).") from error
