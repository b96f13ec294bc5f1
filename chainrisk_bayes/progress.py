"""One line that says what a long job is doing, in terminals and notebooks.

Activities nest. The outermost owns the line, and a thread redraws it, so work need not report to be seen.
"""

import functools
import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TextIO

_DELAY = 1.5  # Seconds before a job is shown.
_TICK = 0.25
_BAR = 20
_WIDEST = 79  # A line that wraps cannot be drawn over.
_DISPLAYS = ("__repr__", "_repr_html_")


@dataclass(eq=False)
class Activity:
    """Work under way. If it knows its `total`, it has a bar."""

    label: str
    total: float | None
    done: float = 0.0

    def advance(self, amount: float) -> None:
        self.done += amount

    def __str__(self) -> str:
        if not self.total:
            return self.label
        share = min(self.done / self.total, 1.0)
        return f"{self.label} {share:4.0%} |{'#' * round(share * _BAR):{_BAR}}|"


class _Line:
    """Plain text, since a notebook's widgets need a further package and leave a stub in saved outputs."""

    def __init__(self, *, is_asked_for: bool) -> None:
        self.is_asked_for = is_asked_for
        self.activities: list[Activity] = []
        self._stream = sys.stdout if _in_notebook() else sys.stderr  # A notebook shows standard error as a red box.
        self._started = time.monotonic()
        self._width = 0
        self._pen = threading.RLock()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_drawing, daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        self._wipe()

    def _keep_drawing(self) -> None:
        self._ended.wait(_TICK if self.is_asked_for else _DELAY)
        while not self._ended.is_set():
            self.draw()
            self._ended.wait(_TICK)

    def draw(self) -> None:
        """Show the time so far, the job, and its newest part."""
        activities = self.activities.copy()
        ends = dict.fromkeys(map(str, activities[:1] + activities[-1:]))
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        text = f"{minutes}:{seconds:02} {': '.join(ends)}"[:_WIDEST]
        with self._pen:
            self._width = max(self._width, len(text))
            print(f"\r{text:{self._width}}", end="", file=self._stream, flush=True)

    def _wipe(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=self._stream, flush=True)
            self._width = 0

    @contextmanager
    def aside(self) -> Iterator[None]:
        with self._pen:
            self._wipe()
            yield


_LINE: ContextVar[_Line | None] = ContextVar("line", default=None)
_IS_REFUSED = ContextVar("is_refused", default=False)


def _in_notebook() -> bool:
    return type(sys.stdout).__module__.startswith("ipykernel")


def _in_terminal() -> bool:
    """Standard error may be None, or a program's stand-in that can only write, as to a log."""
    return hasattr(sys.stderr, "isatty") and sys.stderr.isatty()


@contextmanager
def working(label: str, total: float | None = None, shown: bool | None = None) -> Iterator[Activity]:
    """Name the work under way.

    If `shown` is true, it shows at once and anywhere. If that is false, nor does any work within it start a line.
    """
    with _setting(_IS_REFUSED, shown is False or _IS_REFUSED.get()), _line(shown) as line:
        activity = Activity(label, total)
        activities = line.activities if line else []
        activities.append(activity)
        try:
            yield activity
            if line and line.is_asked_for and total:
                line.draw()
        finally:
            activities.remove(activity)


@contextmanager
def _line(shown: bool | None) -> Iterator[_Line | None]:
    """Yield the line that is open, or else a new one if anybody would see it."""
    is_watched = _in_notebook() or _in_terminal()
    if _LINE.get() or _IS_REFUSED.get() or not (shown or is_watched):
        yield _LINE.get()
        return
    line = _Line(is_asked_for=bool(shown))
    with line, _setting(_LINE, line):
        yield line


@contextmanager
def _setting[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def print_aside(text: str, stream: TextIO, end: str = "\n") -> None:
    """Print clear of the line."""
    line = _LINE.get()
    with line.aside() if line else nullcontext():
        print(text, end=end, file=stream, flush=True)


def shows_progress[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make each call an activity under the function's name. An argument `progress` says whether it is shown."""
    label = "display" if function.__name__ in _DISPLAYS else function.__name__.replace("_", " ")

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        shown = keywords.get("progress")
        with working(label, shown=shown if isinstance(shown, bool) else None):
            return function(*arguments, **keywords)

    return call


def all_show_progress[T](kind: type[T]) -> type[T]:
    """Apply `shows_progress` to a class's public methods and properties, and to its displays."""
    for name, member in list(vars(kind).items()):
        if name.startswith("_") and name not in _DISPLAYS:
            continue
        if inspect.isfunction(member):
            setattr(kind, name, shows_progress(member))
        elif isinstance(member, property) and member.fget:
            setattr(kind, name, member.getter(shows_progress(member.fget)))
        elif isinstance(member, functools.cached_property):
            member.func = shows_progress(member.func)
    return kind
