"""A progress bar for long jobs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(label: str, total: float, shown: bool | None = None) -> Iterator[Callable[[float], object]]:
    """Yield a function that moves the bar on. Unless `shown` says otherwise, it shows in terminals and notebooks."""
    in_notebook = "ipykernel" in sys.modules
    if not (shown or (shown is None and (in_notebook or sys.stderr.isatty()))):
        yield lambda _: None
        return
    from tqdm import tqdm

    # Plain text, since a notebook's widgets need a further package and leave a stub in saved outputs.
    stream = sys.stdout if in_notebook else sys.stderr  # A notebook shows standard error as a red box.
    layout = "{desc} {percentage:3.0f}% |{bar:30}| {elapsed}<{remaining}"
    with tqdm(total=total, desc=label, leave=False, delay=0 if shown else 2, bar_format=layout, file=stream) as bar:
        yield bar.update
