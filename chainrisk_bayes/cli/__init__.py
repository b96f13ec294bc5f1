"""The command line. Each job has a module here, which registers its commands when it is imported."""

import atexit
import gc
import sys
import warnings

from chainrisk_bayes.cli import analyze, checking, decisions, ledgers, simulation, trees  # noqa: F401
from chainrisk_bayes.cli.app import app
from chainrisk_bayes.cli.output import tell
from chainrisk_bayes.errors import ChainRiskError, ChainRiskWarning


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input gets a message on standard error and exit status 2."""
    if arguments is None:  # The process is ours, and scanning its imports for garbage takes a fifth of a short run.
        gc.freeze()
        atexit.register(gc.freeze)
    try:
        # A result shows its own alarms, and once is enough.
        with warnings.catch_warnings(action="ignore", category=ChainRiskWarning):
            app(arguments, prog_name="chainrisk")
    except ChainRiskError as error:
        tell(f"chainrisk: {error}")
        sys.exit(2)
