"""Reads draws that were made elsewhere, and refuses those that cannot be of a model and its ledgers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from chainrisk_bayes.errors import ChainRiskError, described, listed, together
from chainrisk_bayes.exchange.dimensions import families
from chainrisk_bayes.inference.priors import share_groups
from chainrisk_bayes.model.chances import Fixed
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.names import array_name
from chainrisk_bayes.model.variation import SPREAD

if TYPE_CHECKING:
    import xarray as xr

_SAMPLE = ("chain", "draw")
_SHORTEST_CHAIN = 8
_ROUNDING = 1e-5  # Draws may be in single precision.
_MOST_OTHERS = 200  # Of the elements of each of the user's own variables.


class Draws(NamedTuple):
    """Chains, one after another. `others` has every variable that is no parameter, and `energy` may be empty."""

    table: np.ndarray
    chains: int
    diverged: np.ndarray
    energy: np.ndarray
    others: Mapping[str, np.ndarray]


def group_of(idata: "xr.DataTree", name: str) -> "xr.Dataset":
    import xarray as xr

    return idata.children[name].to_dataset() if name in idata.children else xr.Dataset()


def posterior_of(idata: "xr.DataTree") -> "xr.Dataset":
    import xarray as xr

    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise ChainRiskError(
            f"from_draws takes what pm.sample returns, or a result's `idata`, and got {described(idata)}. "
            "It needs an xarray.DataTree with the group `posterior`."
        )
    posterior = group_of(idata, "posterior")
    if not posterior.sizes.get("chain") or posterior.sizes.get("draw", 0) < _SHORTEST_CHAIN:
        raise ChainRiskError(
            f"from_draws: the posterior needs the dimensions `chain` and `draw`, with {_SHORTEST_CHAIN} draws or more "
            "in each chain, so that its convergence can be checked."
        )
    return posterior.transpose(*_SAMPLE, ...)


def read_draws(model: Model, idata: "xr.DataTree") -> Draws:
    posterior = posterior_of(idata)
    rows = _parameter_rows(model, posterior)
    problems = [*_changed_numbers(model, idata), *_missing(model, rows), *_out_of_range(model, rows)]
    if SPREAD in posterior and SPREAD not in model.parameters:
        problems.append(
            f"The draws have {SPREAD}, but with these ledgers tasks are alike in this pipeline. Give the pipeline and "
            "the ledgers that to_pymc had."
        )
    if problems:
        raise ChainRiskError(together(problems, "from_draws"))
    for group in share_groups(model.parameters).values():
        total = sum(rows[name] for name in group)
        rows |= {name: rows[name] / total for name in group}
    size = posterior.sizes["chain"] * posterior.sizes["draw"]
    table = np.empty((len(model.parameters), size))
    for row, (name, parameter) in zip(table, model.parameters.items(), strict=True):
        row[:] = parameter.prior.value if isinstance(parameter.prior, Fixed) else rows[name]
    statistics = _statistics(idata, posterior)
    diverged = statistics.get("diverging", np.zeros(size)).astype(np.bool_)
    energy = statistics.get("energy", np.zeros(0))
    return Draws(table, posterior.sizes["chain"], diverged, energy, _others(model, posterior))


def _is_numeric(values: "xr.DataArray") -> bool:
    return values.dtype.kind in "biuf"


def _parameter_rows(model: Model, posterior: "xr.Dataset") -> dict[str, np.ndarray]:
    """Take each parameter from its family's array, on which the PyMC model builds, or else from its own variable."""
    drawn = dict(posterior.data_vars)  # xarray would look for a missing `outage.fail` among the attributes of `outage`.
    rows = {}
    for name in model.parameters:
        values = drawn.get(array_name(name))
        if values is not None and values.dims == _SAMPLE and _is_numeric(values):
            rows[name] = values.to_numpy().astype(float).ravel()
    for family in families(model):
        values = drawn.get(family.name)
        if values is None or set(values.dims) != {*_SAMPLE, *family.coords} or not _is_numeric(values):
            continue
        if all(set(labels) <= set(values[dim].to_numpy().tolist()) for dim, labels in family.coords.items()):
            array = values.sel({dim: list(labels) for dim, labels in family.coords.items()})
            members = array.transpose(*family.coords, *_SAMPLE).to_numpy().reshape(len(family.members), -1)
            rows.update(zip(family.members, members.astype(float), strict=True))
    return rows


def _missing(model: Model, rows: Mapping[str, np.ndarray]) -> list[str]:
    missing = [name for name, parameter in model.parameters.items() if parameter.uncertain and name not in rows]
    if not missing:
        return []
    problem = (
        f"The posterior has no number in each draw for {listed(missing, 8)}. Sample the whole model that to_pymc gives "
        "for this pipeline and these ledgers."
    )
    if SPREAD in missing:
        problem += " If your own model takes tasks as alike, state `task_variation: none`."
    return [problem]


def _changed_numbers(model: Model, idata: "xr.DataTree") -> list[str]:
    """`pm.do`, `pm.observe` and `pm.set_data` leave their values in these groups."""
    held = {**group_of(idata, "constant_data").data_vars, **group_of(idata, "observed_data").data_vars}
    drawn = group_of(idata, "posterior").data_vars
    changed = [name for name in (*model.top_events, *model.shocks) if array_name(name) in held]
    changed += [family.name for family in families(model) if family.name in held]
    for name, parameter in model.parameters.items():
        label = array_name(name)
        if isinstance(parameter.prior, Fixed):
            stated = [group[label] for group in (held, drawn) if label in group]
            if not all(np.allclose(values, parameter.prior.value, _ROUNDING, 0) for values in stated):
                changed.append(name)
        elif label in held:
            changed.append(name)
    if not changed:
        return []
    return [
        f"The draws were made with {listed(changed, 8)} set otherwise than in this pipeline. Make that change with "
        "set_parameter, before to_pymc."
    ]


def _out_of_range(model: Model, rows: Mapping[str, np.ndarray]) -> list[str]:
    problems = []
    for name, values in rows.items():
        parameter = model.parameters[name]
        if parameter.role in ("chance", "share"):
            allowed, what = (values >= 0) & (values <= 1), "a chance from 0 to 1"
        elif parameter.shifts:
            allowed, what = np.isfinite(values), "a finite number"
        else:
            allowed, what = np.isfinite(values) & (values >= 0), "a spread of 0 or more"
        if not allowed.all():
            problems.append(f"{name} has to be {what}, but a draw is {values[~allowed][0]:g}.")
    for group, weights in share_groups(model.parameters).items():
        if weights.keys() <= rows.keys() and not np.allclose(sum(rows[name] for name in weights), 1, _ROUNDING):
            problems.append(f"The shares of {group} do not add up to 1 in every draw.")
    return problems


def _statistics(idata: "xr.DataTree", posterior: "xr.Dataset") -> dict[str, np.ndarray]:
    """Return the sampler's record of the draws in the posterior, which may have been thinned or cut."""
    statistics = group_of(idata, "sample_stats")
    names = [name for name in ("diverging", "energy") if name in statistics]
    if not names:
        return {}
    try:
        kept = statistics[names].sel({dim: posterior[dim].to_numpy() for dim in _SAMPLE})
    except (KeyError, IndexError):
        raise ChainRiskError("from_draws: `sample_stats` lacks some of the posterior's chains or draws.") from None
    return {name: kept[name].transpose(*_SAMPLE).to_numpy().ravel() for name in names}


def _others(model: Model, posterior: "xr.Dataset") -> dict[str, np.ndarray]:
    known = {*map(array_name, model.parameters), *(family.name for family in families(model))}
    others = {}
    for name, values in posterior.data_vars.items():
        if name in known or values.dims[:2] != _SAMPLE or not _is_numeric(values):
            continue
        elements = values.to_numpy().reshape(values.sizes["chain"] * values.sizes["draw"], -1).T
        for i in range(0, len(elements), len(elements) // _MOST_OTHERS + 1):
            if np.isfinite(elements[i]).all():
                others[f"{name}[{i}]" if values.ndim > len(_SAMPLE) else str(name)] = elements[i].astype(float)
    return others
