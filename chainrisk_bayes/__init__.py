"""Bayesian reliability of multi-step and multi-agent pipelines."""

from chainrisk_bayes.analyses import Analysis
from chainrisk_bayes.errors import ChainRiskError, ChainRiskWarning
from chainrisk_bayes.fault_tree import FaultTree
from chainrisk_bayes.ledgers import Ledger, Traces, import_traces, read_ledger
from chainrisk_bayes.loading import example, example_path, load
from chainrisk_bayes.model.builders.choosers import agent, panel, redundant, router, voter
from chainrisk_bayes.model.builders.shapes import fallback, loop, parallel, serial
from chainrisk_bayes.model.builders.steps import check, stage, stop
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.result import Result
from chainrisk_bayes.standalone import chain, compare, compare_dependence, compare_fits, dependence, repeats
from chainrisk_bayes.version import __version__

__all__ = [
    "Analysis",
    "ChainRiskError",
    "ChainRiskWarning",
    "FaultTree",
    "Ledger",
    "Notice",
    "Pipeline",
    "Result",
    "Traces",
    "__version__",
    "agent",
    "chain",
    "check",
    "compare",
    "compare_dependence",
    "compare_fits",
    "dependence",
    "example",
    "example_path",
    "fallback",
    "import_traces",
    "load",
    "loop",
    "panel",
    "parallel",
    "read_ledger",
    "redundant",
    "repeats",
    "router",
    "serial",
    "stage",
    "stop",
    "voter",
]
