"""The methods of pipelines and results on decisions."""

from chainrisk_bayes.api.cores import PipelineCore, ResultCore


class PipelineDecisions(PipelineCore):
    pass


class ResultDecisions(ResultCore):
    pass
