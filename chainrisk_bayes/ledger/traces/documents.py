"""Reading JSON of any size in pieces: one document, an array of them, JSON Lines, or objects end to end.

The parser is the standard library's `raw_decode`, over a window of the file. The streaming libraries refuse what real
exports hold: ijson the NaN of Inspect's unscored samples, and json-stream half a character in a prompt that was cut.
"""

import json
import marshal
import re
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, TextIO

from chainrisk_bayes.errors import LedgerError, LimitError

CHUNK = 500_000  # Characters at a time: few enough to be still in the cache when they are parsed.
WINDOW = 8_000_000
BATCH = 100  # Elements of a list that is cut.
LONGEST_RECORD = 200_000_000
DEEPEST = 500  # Values that nest no deeper are read by every Python, whose own guard stops the rest.
MOST_MISSES = 3  # After so many lines in a row that the quick way cannot read, it is not tried again.
# A document that outgrows the window is cut along these lists, into documents of the same shape.
LISTS = frozenset(
    {"resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans"}
    | {"resourceLogs", "scopeLogs", "logRecords", "observations", "scores", "data", "runs", "samples"}
    | {"resource_spans", "scope_spans", "resource_logs", "scope_logs", "log_records"}
)
ENVELOPES = ("trace", "result")  # And the objects that Tempo and Jaeger put around such lists.
NOT_SPACE = re.compile(r"[^\s\ufeff]")
LOOSE_END = re.compile(r"[\w\\.+-]{0,12}\s*")  # What is left of a word, number or escape that was cut.
DECODER = json.JSONDecoder()


class CutShort(Exception):
    """The file ends in the middle of a value."""


class _TooLarge(Exception):
    """An object does not end within the window."""


def _set_aside(piece: dict[str, object], waiting: IO[bytes]) -> None:
    marshal.dump(marshal.dumps(piece), waiting)  # As bytes, which load in one read.


def _in_envelope(envelope: dict[str, object], waiting: IO[bytes]) -> Iterator[object]:
    end = waiting.tell()
    waiting.seek(0)
    while waiting.tell() < end:
        yield envelope | marshal.loads(marshal.load(waiting))


class JsonFile:
    """Holds at most a few windows of a file, or one record if that is larger."""

    def __init__(self, file: TextIO, name: str) -> None:
        self._file = file
        self._name = name
        self._buffer = ""
        self._position = 0
        self._lines_dropped = 0
        self._reads = 0
        self._ended = False

    def documents(self, read_line: Callable[[str], object | None], after_array: object = None) -> Iterator[object]:
        """Yield each document. `read_line` is a quick way to read a line that holds one, and gives None if not.

        The elements of an array come one by one, followed by `after_array` if that is given.
        """
        misses = 0
        while first := self._peek():
            document = self._line(read_line) if misses < MOST_MISSES else None
            if document is not None:
                misses = 0
                yield document
            else:
                misses += 1
                yield from self._elements() if first == "[" else self._pieces()
                if first == "[" and after_array is not None:
                    yield after_array

    def value(self, *, may_cut: bool = False) -> object:
        """Return the next value in one piece."""
        self._peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._position)
                if self._ended or end + len("e+") < len(self._buffer):  # A number at the buffer's end may go on.
                    self._position = end
                    return value
            except json.JSONDecodeError as error:
                self._check_that_more_may_mend(error)
            if may_cut and self._unread >= WINDOW:
                raise _TooLarge
            if self._unread > LONGEST_RECORD:
                place = self._place(self._position)
                raise LimitError(f"{place}: a record is over the limit of {LONGEST_RECORD:,} characters.")
            self._read_more()

    def _check_that_more_may_mend(self, error: json.JSONDecodeError) -> None:
        is_at_end = error.msg.startswith("Unterminated") or LOOSE_END.fullmatch(self._buffer, error.pos)
        if not is_at_end:
            raise LedgerError(f"{self._place(error.pos)}: not valid JSON: {error.msg}. Fix or remove it.") from None
        if self._ended:
            raise CutShort from None

    def _line(self, read_line: Callable[[str], object | None]) -> object | None:
        while (end := self._buffer.find("\n", self._position)) < 0:
            if self._ended or self._unread >= WINDOW:
                return None
            self._read_more()
        document = read_line(self._buffer[self._position : end])
        if document is not None:
            self._position = end
        return document

    def _pieces(self) -> Iterator[object]:
        """Yield the next value, or if it is too large, a copy of it for each few elements of its `LISTS`."""
        try:
            whole = self.value(may_cut=self._peek() == "{")
        except _TooLarge:
            pass
        else:
            yield whole
            return
        envelope: dict[str, object] = {}
        with tempfile.TemporaryFile() as waiting:  # The keys after a list belong to its elements too.
            try:
                self._set_lists_aside(envelope, waiting)
            except CutShort:
                yield from _in_envelope(envelope, waiting)
                raise
            yield from _in_envelope(envelope, waiting)
        yield envelope

    def _set_lists_aside(self, envelope: dict[str, object], waiting: IO[bytes]) -> None:
        for _ in self._members("{", "}"):
            key = str(self.value())
            self._take(":")
            if key in LISTS and self._peek() == "[":
                envelope[key] = []
                self._set_list_aside(key, waiting)
            elif key in ENVELOPES and self._peek() == "{":
                pieces = self._pieces()
                envelope[key] = next(pieces)
                for piece in pieces:  # The last is the inner object itself, without its lists.
                    _set_aside({key: envelope[key]}, waiting)
                    envelope[key] = piece
            else:
                envelope[key] = self.value()

    def _set_list_aside(self, key: str, waiting: IO[bytes]) -> None:
        """Set a list aside in batches, which share its envelope. None outlasts a read, and that bounds their size."""
        batch: list[object] = []
        reads = self._reads
        try:
            for piece in self._elements():
                batch.append(piece)
                if self._reads > reads or len(batch) == BATCH:
                    _set_aside({key: batch}, waiting)
                    batch, reads = [], self._reads
        finally:  # What came before a cut is kept.
            if batch:
                _set_aside({key: batch}, waiting)

    def _elements(self) -> Iterator[object]:
        for _ in self._members("[", "]"):
            yield from self._pieces()

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        """Step through an array or object, and yield at each member for the caller to read it."""
        self._take(opening)
        while self._peek() != closing:
            yield
            if self._peek() != closing:
                self._take(",")
        self._take(closing)

    def _take(self, sign: str) -> None:
        upcoming = self._peek()
        if not upcoming:
            raise CutShort
        if upcoming != sign:
            raise LedgerError(f"{self._place(self._position)}: not valid JSON: expected {sign!r}.")
        self._position += 1

    def _peek(self) -> str:
        """Pass over white space, and return the next character, or nothing at the end of the file."""
        while not (match := NOT_SPACE.search(self._buffer, self._position)):
            self._position = len(self._buffer)
            if self._ended:
                return ""
            self._read_more()
        self._position = match.start()
        return match[0]

    @property
    def _unread(self) -> int:
        return len(self._buffer) - self._position

    def _read_more(self) -> None:
        doubling = min(self._unread, LONGEST_RECORD - self._unread)  # It keeps the cost of a long value linear.
        more = self._file.read(max(CHUNK, doubling))
        self._ended = not more
        self._reads += 1
        self._lines_dropped += self._buffer.count("\n", 0, self._position)
        self._buffer = self._buffer[self._position :] + more
        self._position = 0

    def _place(self, position: int) -> str:
        line = 1 + self._lines_dropped + self._buffer.count("\n", 0, position)
        return f"{self._name}, line {line}"
