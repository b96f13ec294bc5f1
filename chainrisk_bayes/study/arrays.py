"""A study's draws as the labelled arrays that ArviZ takes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from chainrisk_bayes.model.names import array_name
from chainrisk_bayes.study.base import BaseStudy

if TYPE_CHECKING:
    import xarray as xr


def inference_data(study: BaseStudy) -> "xr.DataTree":
    """Return the uncertain parameters and the top events by chain, with the fixed numbers as constant data."""
    import xarray as xr

    varying = {}
    fixed = {}
    for (name, parameter), row in zip(study.parameters.items(), study.table, strict=True):
        if parameter.uncertain:
            varying[name] = row
        else:
            fixed[array_name(name)] = row[0]
    varying |= {name: study.chance(name).draws for name in study.top_names}
    diverging = np.isin(np.arange(study.draws), study.posterior.diverged)
    groups = {
        "posterior": _by_chain(varying, study),
        "sample_stats": _by_chain({"diverging": diverging}, study),
        "constant_data": xr.Dataset(fixed),
    }
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group.data_vars})


def _by_chain(rows: Mapping[str, np.ndarray], study: BaseStudy) -> "xr.Dataset":
    import xarray as xr

    chains = study.posterior.chains
    coords = {"chain": np.arange(chains), "draw": np.arange(study.draws // chains)}
    # Copies, so that work on `idata` cannot change the result.
    variables = {array_name(name): (tuple(coords), row.reshape(chains, -1).copy()) for name, row in rows.items()}
    return xr.Dataset(variables, coords, {"inference_library": "chainrisk_bayes", "sample_dims": list(coords)})
