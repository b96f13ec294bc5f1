"""The methods of pipelines and results on fault trees."""

from chainrisk_bayes.api.cores import PipelineCore, ResultCore


class PipelineTrees(PipelineCore):
    pass


class ResultTrees(ResultCore):
    pass
