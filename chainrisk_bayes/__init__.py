"""Bayesian reliability of multi-step and multi-agent pipelines."""

from chainrisk_bayes.api.analysis import Analysis
from chainrisk_bayes.api.loading import example, example_path, load
from chainrisk_bayes.api.pipeline import Pipeline
from chainrisk_bayes.api.result import Result
from chainrisk_bayes.errors import ChainRiskError, ChainRiskWarning
from chainrisk_bayes.ledger.reading import read_ledger
from chainrisk_bayes.model.builders import (
    check,
    fallback,
    loop,
    parallel,
    redundant,
    router,
    serial,
    stage,
    stop,
    voter,
)
from chainrisk_bayes.version import __version__

__all__ = [
    "Analysis",
    "ChainRiskError",
    "ChainRiskWarning",
    "Pipeline",
    "Result",
    "__version__",
    "check",
    "example",
    "example_path",
    "fallback",
    "load",
    "loop",
    "parallel",
    "read_ledger",
    "redundant",
    "router",
    "serial",
    "stage",
    "stop",
    "voter",
]
