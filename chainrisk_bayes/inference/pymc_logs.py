"""Keeps PyMC quiet while it samples for a fit. Importing this module imports PyTensor."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pytensor


@contextmanager
def quietly() -> Iterator[None]:
    """Keep PyMC's log and its warnings of overflow from the user, since the notices say what matters."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        # Numba needs no C++ compiler, and one without Python's headers would fail.
        with pytensor.config.change_flags(cxx=""), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            warnings.filterwarnings("ignore", "QuadPotentialFullAdapt is an experimental")
            warnings.filterwarnings("ignore", "Loop fusion failed")
            yield
    finally:
        logger.setLevel(level)
