"""The methods of pipelines and results on simulation."""

from chainrisk_bayes.api.cores import PipelineCore, ResultCore


class PipelineSimulation(PipelineCore):
    pass


class ResultSimulation(ResultCore):
    pass
