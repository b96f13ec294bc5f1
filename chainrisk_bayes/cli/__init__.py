"""The command line. Each module here adds its commands to `common.app`."""

import importlib
import pkgutil
import sys
import warnings

from chainrisk_bayes.cli.common import app
from chainrisk_bayes.errors import ChainRiskError, ChainRiskWarning


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input gets a message on standard error and exit status 2."""
    for name in sorted((module.name for module in pkgutil.iter_modules(__path__)), key=lambda name: name != "analyze"):
        importlib.import_module(f"{__name__}.{name}")
    try:
        # A result shows its own alarms, and once is enough.
        with warnings.catch_warnings(action="ignore", category=ChainRiskWarning):
            app(arguments, prog_name="chainrisk")
    except ChainRiskError as error:
        print(f"chainrisk: {error}", file=sys.stderr)
        sys.exit(2)
