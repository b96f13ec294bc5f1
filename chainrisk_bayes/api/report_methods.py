"""The methods that draw a pipeline or a result."""

from chainrisk_bayes.api.base_result import BaseResult
from chainrisk_bayes.api.cores import PipelineCore


class PipelinePlots(PipelineCore):
    pass


class Reported(BaseResult):
    """Plots and the report, for the results of pipelines and of fault trees alike."""
