"""Reading JSON of any size in pieces: one document, an array of them, JSON Lines, or objects end to end."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from chainrisk_bayes.errors import LedgerError, LimitError

READ = 500_000  # Characters at a time: few enough to be still in the cache when they are parsed.
WINDOW = 8_000_000
LONGEST_RECORD = 200_000_000
# A document that outgrows the window is cut along these lists, into documents of the same shape.
LISTS = frozenset(
    {"resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans"}
    | {"resourceLogs", "scopeLogs", "logRecords", "observations", "data", "samples"}
)
SPACE = re.compile(r"[\s\ufeff]*")
LOOSE_END = re.compile(r"[\w\\.+-]{0,12}\s*")  # What is left of a word, number or escape that was cut.
TOO_LARGE = object()


class CutShort(Exception):
    """The file ends in the middle of a value."""


class Documents:
    """Yields a file's documents, holding at most a few windows of it, or one record if that is larger.

    `read_line` is a quicker way to read a line that holds one document, and gives None for any other.
    """

    def __init__(self, file: TextIO, name: str, read_line: Callable[[str], Any] = lambda line: None) -> None:
        self.file, self.name, self.read_line = file, name, read_line
        self.buffer, self.at, self.lines_before, self.ended = "", 0, 0, False
        self.decoder = json.JSONDecoder()

    def __iter__(self) -> Iterator[Any]:
        misses = 0
        try:
            while first := self._peek():
                end = self._line_end() if misses < 3 else -1
                if end > 0 and (document := self.read_line(self.buffer[self.at : end])) is not None:
                    self.at, misses = end, 0
                    yield document
                    continue
                misses += 1
                yield from self._elements() if first == "[" else self._pieces()
        except RecursionError:
            raise LimitError(f"{self.name}, line {self._line(self.at)}: values nest too deep to be read.") from None

    def whole(self) -> Any:
        """Return the first document in one piece."""
        return self._value()

    def _line_end(self) -> int:
        while (end := self.buffer.find("\n", self.at)) < 0 and not self.ended and len(self.buffer) - self.at < WINDOW:
            self._read(max(READ, len(self.buffer) - self.at))
        return end

    def _pieces(self) -> Iterator[Any]:
        if (whole := self._value(may_cut=self._peek() == "{")) is not TOO_LARGE:
            yield whole
            return
        shell: dict[str, Any] = {}
        for _ in self._members("{", "}"):
            key = str(self._value())
            self._take(":")
            if key in LISTS and self._peek() == "[":
                yield from ({**shell, key: [piece]} for piece in self._elements())
                shell[key] = []
            else:
                shell[key] = self._value()
        yield shell

    def _elements(self) -> Iterator[Any]:
        for _ in self._members("[", "]"):
            yield from self._pieces()

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        while self._peek() != closing:
            yield
            if self._peek() != closing:
                self._take(",")
        self._take(closing)

    def _take(self, sign: str) -> None:
        if not (found := self._peek()):
            raise CutShort
        if found != sign:
            raise LedgerError(f"{self.name}, line {self._line(self.at)}: not valid JSON: expected {sign!r}.")
        self.at += 1

    def _peek(self) -> str:
        while True:
            self.at = SPACE.match(self.buffer, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self.buffer) or self.ended:
                return self.buffer[self.at : self.at + 1]
            self._read(READ)

    def _value(self, *, may_cut: bool = False) -> Any:
        self._peek()
        while True:
            try:
                value, end = self.decoder.raw_decode(self.buffer, self.at)
                # A number at the end of the buffer may go on.
                if self.ended or end + 2 < len(self.buffer):
                    self.at = end
                    return value
            except json.JSONDecodeError as error:
                if not error.msg.startswith("Unterminated") and not LOOSE_END.fullmatch(self.buffer, error.pos):
                    line = self._line(error.pos)
                    raise LedgerError(
                        f"{self.name}, line {line}: not valid JSON: {error.msg}. Mend or remove it."
                    ) from None
                if self.ended:
                    raise CutShort from None
            held = len(self.buffer) - self.at
            if may_cut and held >= WINDOW:
                return TOO_LARGE
            if held > LONGEST_RECORD:
                line = self._line(self.at)
                raise LimitError(
                    f"{self.name}, line {line}: a record is over the limit of {LONGEST_RECORD:,} characters."
                )
            self._read(max(READ, held))

    def _read(self, size: int) -> None:
        self.lines_before = self._line(self.at) - 1
        more = self.file.read(size)
        self.buffer, self.at, self.ended = self.buffer[self.at :] + more, 0, not more

    def _line(self, position: int) -> int:
        return self.lines_before + self.buffer.count("\n", 0, position) + 1
