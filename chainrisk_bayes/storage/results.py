"""A saved result: one netCDF file, which ArviZ opens too.

The groups `posterior`, `constant_data` and `sample_stats` are the result's `idata`. Each ledger's pattern counts are a
group under `ledgers`, those of earlier periods last. The root's attribute `chainrisk` holds the rest as JSON: the
format, the model, the record of the fit and its history. `chainrisk_sha256` covers that and the draws, so that a
damaged file is refused rather than believed.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.files import PathLike, expanded
from chainrisk_bayes.guard.outputs import Content, Output
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.ledger.evidence import Evidence, inputs_behind
from chainrisk_bayes.ledger.storage import from_arrays, to_arrays
from chainrisk_bayes.model.attributes import warn_of_unsaved
from chainrisk_bayes.model.names import array_name
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.notices import notice_from_json
from chainrisk_bayes.plain_json import JsonObject
from chainrisk_bayes.storage.migrations import RESULT_FORMAT, migrated
from chainrisk_bayes.storage.periods import history_to_json, split_by_history
from chainrisk_bayes.study.arrays import inference_data
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.trees.questions import AnyStudy
from chainrisk_bayes.trees.storage import tree_from_json, tree_to_json
from chainrisk_bayes.trees.study import TreeStudy, row_name
from chainrisk_bayes.version import __version__

if TYPE_CHECKING:
    import xarray as xr

_GROUPS = {"posterior", "constant_data", "sample_stats", "ledgers"}


def subject_of(study: AnyStudy) -> JsonObject:
    """Return what was analysed, as plain JSON."""
    if isinstance(study, Study):
        return {"kind": "pipeline", "model": study.model.document, "sources": study.model.sources}
    return {"kind": "fault tree", "tree": tree_to_json(study.tree)}


def _is_saved_result(file: Path) -> bool:
    """Whether it is a result of any release, to which no group has been added, as ArviZ may."""
    import xarray as xr

    try:
        with xr.open_datatree(file, engine="h5netcdf", phony_dims="sort") as opened:
            return "chainrisk_sha256" in opened.attrs and set(opened.children) <= _GROUPS
    except (OSError, KeyError, ValueError, TypeError, RuntimeError):
        return False


RESULT_FILE = Content("result", (".nc",), recognises=_is_saved_result)


def save_study(study: AnyStudy, path: PathLike, overwrite: bool) -> None:
    import xarray as xr

    ledgers = [*study.evidence, *(ledger for period in study.history.periods for ledger in period.ledgers)]
    header = {
        "format": RESULT_FORMAT,
        "written_by": __version__,
        "subject": subject_of(study),
        "parameters": list(study.parameters),
        "ledgers": len(ledgers),
        "history": history_to_json(study.history),
        "posterior": {key: value for key, value in vars(study.posterior).items() if key != "table"},
    }
    text = json.dumps(header, default=vars)
    groups = {"/": xr.Dataset(attrs={"chainrisk": text, "chainrisk_sha256": _digest(text, study.table)})}
    groups |= {name: group.to_dataset() for name, group in inference_data(study).children.items()}
    groups |= {f"ledgers/{number}": _ledger_group(ledger) for number, ledger in enumerate(ledgers)}
    # In memory, since HDF5 crashes the process when a write of its own fails. The view is let go at once: if a
    # traceback holds it, Python 3.12 crashes on collecting that.
    with xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf") as view:
        data = bytes(view)
    Output(path, RESULT_FILE, inputs_behind(study.evidence), overwrite).write(data)
    if isinstance(study, Study):
        warn_of_unsaved(study.model.document)


def load_study(path: PathLike) -> AnyStudy:
    import xarray as xr

    try:
        with xr.open_datatree(expanded(path), engine="h5netcdf", phony_dims="sort") as opened:
            groups = opened.load()
        header = json.loads(groups.attrs["chainrisk"])
        if header["format"] > RESULT_FORMAT:
            raise ChainRiskError(
                f"{path}: written by release {header['written_by']} in a later format. Upgrade to open it."
            )
        table = _table(groups, header["parameters"])
        if groups.attrs["chainrisk_sha256"] != _digest(groups.attrs["chainrisk"], table):
            raise ChainRiskError(f"{path}: the file has been changed or damaged since it was saved.")
        ledgers = [groups[f"ledgers/{number}"] for number in range(header["ledgers"])]
        header, texts = migrated(header, [group.attrs["ledger"] for group in ledgers])
        evidence = [from_arrays(text, _arrays(group)) for text, group in zip(texts, ledgers, strict=True)]
        return _study(header, table, evidence)
    except FileNotFoundError:
        raise ChainRiskError(f"{path}: there is no such file.") from None
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise ChainRiskError(f"{path}: not a whole result as `Result.save` writes it ({error}).") from error


def _digest(header: str, table: np.ndarray) -> str:
    digest = hashlib.sha256(header.encode())
    digest.update(np.ascontiguousarray(table, "<f8").ravel().data)
    return digest.hexdigest()


def _ledger_group(ledger: Evidence) -> "xr.Dataset":
    import xarray as xr

    text, arrays = to_arrays(ledger)
    variables = {key: ([f"{key} axis {axis}" for axis in range(array.ndim)], array) for key, array in arrays.items()}
    return xr.Dataset(variables, attrs={"ledger": text})


def _arrays(group: "xr.DataTree | xr.DataArray") -> dict[str, np.ndarray]:
    return {str(name): values.to_numpy() for name, values in group.data_vars.items()}


def _table(groups: "xr.DataTree", parameters: list[str]) -> np.ndarray:
    """Return a row of draws for each parameter, fixed ones too."""
    posterior = groups["posterior"]
    arrays = _arrays(posterior)
    if "constant_data" in groups.children:
        arrays |= _arrays(groups["constant_data"])
    table = np.empty((len(parameters), posterior.sizes["chain"] * posterior.sizes["draw"]))
    for row, name in zip(table, parameters, strict=True):
        row[:] = arrays[array_name(str(name))].ravel()
    return table


def _study(header: JsonObject, table: np.ndarray, ledgers: list[Evidence]) -> AnyStudy:
    evidence, history = split_by_history(header.get("history"), ledgers)
    record = header["posterior"]
    notices = list(map(notice_from_json, record["notices"]))
    posterior = Posterior(table, **record | {"notices": notices, "libraries": tuple(record["libraries"])})
    # Rows go by name, so that a later release is free to order its parameters otherwise.
    rows: Mapping[str, np.ndarray] = dict(zip(header["parameters"], table, strict=True))
    subject = header["subject"]
    if subject["kind"] == "pipeline":
        model = replace(read_model(subject["model"]), sources=subject.get("sources", {}))
        ordered = np.array([rows[name] for name in model.parameters]).reshape(-1, table.shape[1])
        return Study(model, replace(posterior, table=ordered), evidence, history)
    tree = tree_from_json(subject["tree"])
    drawn = {name: rows[row_name(tree, name)] for name in tree.deviates}
    return TreeStudy(QuantifiedTree(tree, drawn), posterior, evidence, history)
