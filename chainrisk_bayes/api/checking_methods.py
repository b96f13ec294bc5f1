"""The methods of pipelines and results on checking a model against its ledgers."""

from chainrisk_bayes.api.cores import PipelineCore, ResultCore


class PipelineChecking(PipelineCore):
    pass


class ResultChecking(ResultCore):
    def _misfits(self) -> list[str]:
        """Return the alarms of the cheap check that every fit runs."""
        return []
