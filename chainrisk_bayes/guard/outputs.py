"""A file that is to be written: whether it may be, and the writing of it."""

import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import BinaryIO

from chainrisk_bayes.arguments import check_flag
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.files import PathLike, expanded, is_same_file, real_path, replacing, writing
from chainrisk_bayes.guard import seals
from chainrisk_bayes.guard.inputs import Input

_IF_MEANT = "Choose another name, or replace it with --overwrite (overwrite=True)."


@dataclass(frozen=True)
class Content:
    """What a file is to hold. An unedited file of the same `label` is replaced unasked, as is one that it `recognises`.

    The label is part of the seal: if it changes, the files of earlier releases are no longer known.
    """

    label: str
    endings: tuple[str, ...]
    advice: str = ""  # For a name with another ending.
    recognises: Callable[[Path], bool] = lambda _: False


@dataclass(frozen=True)
class Output:
    """A place for some `content`, which is made from `inputs`. Call `check` before long work; writing checks again."""

    path: PathLike
    content: Content
    inputs: Sequence[Input] = ()
    overwrite: bool = False

    def __post_init__(self) -> None:
        check_flag("overwrite", self.overwrite)

    @property
    def file(self) -> Path:
        return expanded(self.path)

    @property
    def ending(self) -> str:
        return self.file.suffix.casefold()

    def check(self) -> None:
        self._check_name()
        with writing(self.path):
            if not real_path(self.file).parent.is_dir():
                raise ChainRiskError(f"{self.path}: cannot be written, since its folder does not exist.")
            self.check_inputs()
            if self.file.exists():
                self._check_old_file()

    def check_inputs(self) -> None:
        for source in self.inputs:
            if source.includes(self.file):
                self._check_revision(source)
            elif source.would_take(self.file):
                raise ChainRiskError(
                    f"{self.path} would be taken for more runs when {source.place} is next read. "
                    "Write it to another folder."
                )

    def is_own(self) -> bool:
        """Whether the file that is there was written with this kind of content, and has not been edited."""
        with writing(self.path):
            if not self.file.is_file():
                return False
            return self.content.recognises(self.file) or seals.is_sealed(self.file, self.ending, self.content.label)

    def holds(self, data: bytes) -> bool:
        """Whether writing `data` would change nothing."""
        sealed = seals.with_comment(data, self.ending, self.content.label)
        with writing(self.path):
            return self.file.is_file() and self.file.stat().st_size == len(sealed) and self.file.read_bytes() == sealed

    def write(self, data: bytes) -> None:
        self._check_name()
        # A file of the user's stays theirs, and unsealed. One of ours gets a new time, as `make` expects.
        if not self.overwrite and self.holds(data) and not self.is_own():
            return
        with self.opened() as stream:
            stream.write(seals.with_comment(data, self.ending, self.content.label))

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """Yield a stream, for text that is too long to hold in memory."""
        self.check()
        with replacing(self.path) as scratch:
            with scratch.open("wb") as stream:
                yield stream
            seals.stamp(scratch, self.content.label)

    def _check_name(self) -> None:
        if self.ending not in self.content.endings:
            raise ChainRiskError(
                f"{self.path}: the {self.content.label} cannot be written as {self.ending or 'a file with no ending'}. "
                f"Use {listed(self.content.endings)}. {self.content.advice}".strip()
            )

    def _check_revision(self, source: Input) -> None:
        if not source.revisable or source.place.suffix.casefold() != self.ending:
            raise ChainRiskError(f"{self.path} is one of the inputs, which are never replaced. Choose another name.")
        if not self.overwrite:
            raise ChainRiskError(f"{self.path} is the input itself. {_IF_MEANT}")

    def _check_old_file(self) -> None:
        status = self.file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ChainRiskError(f"{self.path}: cannot be written, since it is a folder or a device.")
        if self.overwrite:
            return
        if not status.st_mode & stat.S_IWUSR:
            raise ChainRiskError(f"{self.path} exists, and is write-protected. {_IF_MEANT}")
        if status.st_size and not self.is_own():
            raise ChainRiskError(f"{self.path} exists, and may hold your records or edits. {_IF_MEANT}")


def check_apart(outputs: Sequence[Output]) -> None:
    for first, second in combinations(outputs, 2):
        if is_same_file(first.file, second.file):
            raise ChainRiskError(f"{first.path} and {second.path} are the same file. Give each output its own.")


def check_all(outputs: Sequence[Output]) -> None:
    """Check the outputs of one job, so that none is written if any is refused."""
    check_apart(outputs)
    for output in outputs:
        output.check()
