"""Where a model's figures rest on values of a covariate that its ledgers do not reach."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import percent


def trend_in_words(model: Model, covariate: str) -> str:
    if covariate in model.width_covariates:
        return "copies erring as they do at those widths"
    return "the slopes going on as they do"


def beyond_ledgers(model: Model, ranges: Mapping[str, Sequence[float]]) -> Iterator[Notice]:
    for name, (least, greatest) in ranges.items():
        beyond = []
        if name in model.free_covariates:
            values = model.mix.column(name)
            if share := float(np.dot(model.mix.shares, (values < least) | (values > greatest))):
                beyond.append(f"{percent(share)} of the workload")
        nodes = [node.name for node in model.nodes.values() if not least <= dict(node.at).get(name, least) <= greatest]
        if nodes:
            beyond.append(f"the `at` of {listed(nodes, 6)}")
        if beyond:
            text = (
                f"In the ledgers {name} runs from {least:,.8g} to {greatest:,.8g}, and {' and '.join(beyond)} lies "
                f"beyond that. There the figures rest on {trend_in_words(model, name)}."
            )
            yield notice("extrapolated", text, [name])
