"""Writing files so that an interruption never leaves a broken one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chainrisk_bayes.errors import ChainRiskError

type PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same file name, which takes the place of `path` once it is whole."""
    target = Path(path).expanduser().resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".chainrisk-") as folder:
            scratch = Path(folder) / target.name
            yield scratch
            scratch.replace(target)
    except OSError as error:
        raise ChainRiskError(f"{path}: cannot be written ({error.strerror or error}).") from error
