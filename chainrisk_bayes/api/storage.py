"""A saved result: one netCDF file, which ArviZ opens too.

The groups `posterior`, `constant_data` and `sample_stats` are the result's `idata`. Each ledger's pattern counts are a
group under `ledgers`. The root's attribute `chainrisk` holds the rest as JSON: the format, the model and the record of
the fit. `chainrisk_sha256` covers that and the draws, so that a damaged file is refused rather than believed.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.files import PathLike, expanded, replacing
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.ledger.storage import from_arrays, to_arrays
from chainrisk_bayes.model.names import array_name
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.version import __version__

RESULT_FORMAT = 2


@dataclass(frozen=True)
class Stored:
    """`subject` is what was analysed, as the result's `_subject()` gave it."""

    subject: dict[str, Any]
    posterior: Posterior
    evidence: tuple[Evidence, ...]


def _digest(header: str, table: np.ndarray) -> str:
    digest = hashlib.sha256(header.encode())
    digest.update(np.ascontiguousarray(table, "<f8").ravel().data)
    return digest.hexdigest()


def save_result(path: PathLike, stored: Stored, parameters: Sequence[str], idata: Any) -> None:
    import xarray as xr

    groups = {name: group.to_dataset() for name, group in idata.children.items()}
    for number, ledger in enumerate(stored.evidence):
        text, arrays = to_arrays(ledger)
        named = {key: ([f"{key} axis {axis}" for axis in range(array.ndim)], array) for key, array in arrays.items()}
        groups[f"ledgers/{number}"] = xr.Dataset(named, attrs={"ledger": text})
    header = {
        "format": RESULT_FORMAT,
        "written_by": __version__,
        "subject": stored.subject,
        "parameters": list(parameters),
        "ledgers": len(stored.evidence),
        "posterior": {key: value for key, value in vars(stored.posterior).items() if key != "table"},
    }
    text = json.dumps(header, default=vars)
    root = xr.Dataset(attrs={"chainrisk": text, "chainrisk_sha256": _digest(text, stored.posterior.table)})
    tree = xr.DataTree.from_dict({"/": root, **groups})
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf")


def _record(header: dict[str, Any]) -> dict[str, Any]:
    record = dict(header["posterior"])
    record["libraries"] = tuple(record.get("libraries", ()))
    if header["format"] == 1:
        notices = [notice("not_settled", text) for text in record.pop("alarms")]
        notices += [notice("stored_warning", text) for text in record.pop("warnings")]
        notices += [notice("numerical_error", text) for text in record.pop("approximations")]
        return record | {"notices": notices}
    return record | {"notices": [Notice(**found | {"about": tuple(found["about"])}) for found in record["notices"]]}


def load_result(path: PathLike) -> tuple[Stored, list[str]]:
    """Return what was saved, and the parameter in each row of its table."""
    import xarray as xr

    try:
        with xr.open_datatree(expanded(path), engine="h5netcdf", phony_dims="sort") as opened:
            tree = opened.load()
        header = json.loads(tree.attrs["chainrisk"])
        if header["format"] > RESULT_FORMAT:
            raise ChainRiskError(
                f"{path}: written by release {header['written_by']} in a later format. Upgrade to open it."
            )
        arrays = {
            name: values.to_numpy().ravel()
            for group in ("posterior", "constant_data")
            if group in tree.children
            for name, values in tree[group].data_vars.items()
        }
        draws = tree["posterior"].sizes["chain"] * tree["posterior"].sizes["draw"]
        table = np.empty((len(header["parameters"]), draws))
        for row, name in zip(table, header["parameters"], strict=True):
            row[:] = arrays[array_name(str(name))]
        if tree.attrs["chainrisk_sha256"] != _digest(tree.attrs["chainrisk"], table):
            raise ChainRiskError(f"{path}: the file has been changed or damaged since it was saved.")
        ledgers = [tree[f"ledgers/{number}"] for number in range(header["ledgers"])]
        evidence = [
            from_arrays(g.attrs["ledger"], {str(k): v.to_numpy() for k, v in g.data_vars.items()}) for g in ledgers
        ]
        return Stored(header["subject"], Posterior(table, **_record(header)), tuple(evidence)), header["parameters"]
    except FileNotFoundError:
        raise ChainRiskError(f"{path}: there is no such file.") from None
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise ChainRiskError(f"{path}: not a whole result as `Result.save` writes it ({error}).") from error
