"""Reads covariates and the workload that a model states, and writes into a model one that it leaves out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import covariates_of, slopes_of
from chainrisk_bayes.model.checker import Checker, Document, Place, as_number, plain, shown
from chainrisk_bayes.model.copies import check_fans
from chainrisk_bayes.model.covariates import Covariate, Mix
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.grammar import COVARIATE, SCALE
from chainrisk_bayes.model.values import NUMBER, POSITIVE

_SHARES_TOLERANCE = 1e-6


class Declared(NamedTuple):
    """The covariates, and the mixes that are stated for some of them, which are independent of one another."""

    covariates: dict[str, Covariate]
    mixes: list[Mix]


def read_covariates(check: Checker, section: Mapping[str, object], joint: object) -> Declared:
    covariates = {}
    mixes = []
    for name in sorted(section):
        place = ("covariates", name)
        keys = COVARIATE.read(check, section[name], place)
        from_ledger = check.flag(keys.get("from_ledger", False), (*place, "from_ledger"))
        covariates[name] = replace(_read_scale(check, name, keys, place), from_ledger=from_ledger)
        if "values" in keys:
            mixes.append(_read_values(check, covariates[name], keys["values"], (*place, "values")))
    if joint is not None:
        stated = [name for mix in mixes for name in mix.names]
        mixes.append(_read_joint(check, covariates, stated, joint))
    return Declared(covariates, mixes)


def read_value(check: Checker, covariate: Covariate, written: object, place: Place) -> float:
    """Return one value of a covariate."""
    number = as_number(written)
    if covariate.is_log and number is not None and number <= 0:
        check.fail(place, f"{shown(written)} {not_on_log_scale(covariate)}")
        return covariate.reference
    return NUMBER.read(check, written, place)


def not_on_log_scale(covariate: Covariate) -> str:
    return (
        f"has no logarithm, and {covariate.name} has `scale: log`. Give a value above 0, such as the count plus 1, or "
        "take `scale: linear`."
    )


def _read_scale(check: Checker, name: str, keys: Mapping[str, object], place: Place) -> Covariate:
    if SCALE.read(check, keys.get("scale", "linear"), (*place, "scale")) == "linear":
        reference = NUMBER.read(check, keys.get("reference", 0), (*place, "reference"))
        return Covariate(name, "linear", reference, POSITIVE.read(check, keys.get("unit", 1), (*place, "unit")))
    if "unit" in keys:
        check.fail((*place, "unit"), "on the log scale x is ln(value / reference), which has no unit. Leave it out.")
    return Covariate(name, "log", POSITIVE.read(check, keys.get("reference", 1), (*place, "reference")))


def _read_values(check: Checker, covariate: Covariate, written: object, place: Place) -> Mix:
    if not isinstance(written, dict):
        check.fail(place, f"expected each value with its share, as in {{500: 0.8, 8000: 0.2}}, found {shown(written)}.")
        return Mix()
    values = [[read_value(check, covariate, value, (*place, value))] for value in written]
    shares = [check.probability(share, (*place, value)) for value, share in written.items()]
    return _checked_mix(check, [covariate.name], values, shares, place)


def _read_joint(check: Checker, covariates: Mapping[str, Covariate], stated: Sequence[str], written: object) -> Mix:
    place = ("joint_values",)
    rows = [
        check.mapping(row, (*place, number), [*covariates, "share"])
        for number, row in enumerate(check.sequence(written, place))
    ]
    names = [name for name in covariates if any(name in row for row in rows)]
    if twice := [name for name in names if name in stated]:
        check.fail(place, f"{listed(twice)} has `values` of its own too. Keep one of the two.")
    values = []
    shares = []
    for number, row in enumerate(rows):
        values.append([read_value(check, covariates[name], row.get(name), (*place, number, name)) for name in names])
        shares.append(check.probability(row.get("share"), (*place, number, "share")))
    return _checked_mix(check, names, values, shares, place)


def _checked_mix(
    check: Checker, names: Sequence[str], values: list[list[float]], shares: list[float], place: Place
) -> Mix:
    if abs(sum(shares) - 1) > _SHARES_TOLERANCE:
        check.fail(place, f"the shares add up to {sum(shares):.7g}, not 1. Give each value its share of the runs.")
        return Mix()
    return Mix.of(names, np.array(values), np.array(shares)) if names else Mix()


def with_covariates(check: Checker, model: Model, declared: Declared) -> Model:
    """Return the model with its covariates, and with as much of their mix as it states."""
    if not declared.covariates:
        return model
    model = replace(model, covariates=declared.covariates)
    _check_uses(check, model)
    mix = Mix()
    for stated in declared.mixes:
        if names := [name for name in stated.names if name in model.free_covariates]:
            part = stated.marginal(names)
            _check_size(len(mix.shares) * len(part.shares), [*mix.names, *names])
            mix = mix.crossed(part)
    return replace(model, stated_mix=mix.marginal(sorted(mix.names)) if mix.names else mix)


def _check_size(points: int, names: Sequence[str]) -> None:
    if points > limits.WORKLOAD_POINTS:
        raise LimitError(
            f"The workload has {points:,} combinations of {listed(names)}; the limit is {limits.WORKLOAD_POINTS:,}. "
            "State fewer, under each covariate's `values` or under `joint_values`."
        )


def _check_uses(check: Checker, model: Model) -> None:
    used = {slope.covariate for form in model.forms() for slope in slopes_of(form)}
    used |= {*model.width_covariates, *(name for node in model.nodes.values() if node.is_fan for name, _ in node.at)}
    for name in model.covariates:
        if name not in used:
            check.warn("key_unused", f"No chance has a slope on the covariate {name!r}, so it plays no part.", name)
    for node, shocks in model.shocks_on.items():
        for shock in shocks:
            sloped = {name for form in (shock.fail, shock.detect, shock.recover) for name in covariates_of(form)}
            if fixed := [name for name, _ in model.nodes[node].at if name in sloped]:
                check.fail(
                    ("shocks", shock.name),
                    f"its chances are the same at all the nodes that it affects, so they cannot have a slope on "
                    f"{listed(fixed)}, which {node!r} fixes with `at`. Make that node's own chance `by` the shock.",
                )


def with_mix(model: Model, mix: Mix) -> Model:
    """Return the model with this mix, which comes from ledgers, of the covariates that it has left open."""
    _check_size(len(model.stated_mix.shares) * len(mix.shares), model.free_covariates)
    document = plain(model.document)
    for name in mix.names:
        document["covariates"][name] = (document["covariates"][name] or {}) | {"from_ledger": True}
    if len(mix.names) == 1:
        (name,) = mix.names
        values = {repr(value).removesuffix(".0"): share for (value,), share in zip(mix.points, mix.shares, strict=True)}
        document["covariates"][name]["values"] = values
    else:
        # A model has one list of joint values, so any that it states already are crossed with the new ones.
        document["joint_values"] = _joint_rows(_joint_mix(model).crossed(mix))
    return _with_workload_in(model, document)


def on_workload_of(old: Model, new: Model) -> Model:
    """Return a design with the other's workload, where it states none."""
    names = new.open_covariates
    return with_mix(new, old.mix.marginal(names)) if names and set(names) <= set(old.mix.names) else new


def with_open_workload(model: Model) -> Model:
    """Return the model without the part of its workload that came from ledgers."""
    learnt = [name for name, covariate in model.covariates.items() if covariate.from_ledger]
    if not learnt:
        return model
    document = plain(model.document)
    for name in learnt:
        del document["covariates"][name]["from_ledger"]
        document["covariates"][name].pop("values", None)
    document.pop("joint_values", None)
    joint = _joint_mix(model)
    if stated := [name for name in joint.names if name not in learnt]:
        document["joint_values"] = _joint_rows(joint.marginal(stated))
    return _with_workload_in(model, document)


def _with_workload_in(model: Model, document: Document) -> Model:
    # Read back, so that a saved copy has the same shares to the last digit.
    check = Checker()
    stated = with_covariates(check, model, read_covariates(check, document["covariates"], document.get("joint_values")))
    check_fans(check, stated)
    check.raise_problems()
    return replace(stated, document=document)


def _joint_mix(model: Model) -> Mix:
    if "joint_values" not in model.document:
        return Mix()
    return _read_joint(Checker(), model.covariates, (), model.document["joint_values"])


def _joint_rows(mix: Mix) -> list[dict[str, float]]:
    return [
        {**dict(zip(mix.names, point, strict=True)), "share": share}
        for point, share in zip(mix.points, mix.shares, strict=True)
    ]
