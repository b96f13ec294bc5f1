"""What users ask of a simulation, checked: how many runs, at which values, and with which faults."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real

import numpy as np

from chainrisk_bayes.errors import ChainRiskError, LimitError, listed, suggest, together
from chainrisk_bayes.model.chances import NEVER, Split, contexts_of, parts
from chainrisk_bayes.model.description import Model

MOST_RUNS = 10**12

type At = str | int | Mapping[str, float] | None
type NamedShares = str | Iterable[str] | Mapping[str, float] | None


def whole_number(name: str, value: object, least: int = 1, most: int = MOST_RUNS) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ChainRiskError(f"{name}: {value!r} is not a whole number of {least} or more.")
    if int(value) > most:
        raise LimitError(f"{name}: {value} is over the limit of {most:,}.")
    return int(value)


def is_chance(value: object) -> bool:
    return isinstance(value, Real) and 0 <= float(value) <= 1


def is_amount(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < np.inf


def fault_shares(model: Model, inject: NamedShares) -> dict[str, float]:
    """Return the share of runs that each fault is forced in. Faults without shares split all the runs evenly."""
    if not isinstance(inject, Mapping):
        names = list(dict.fromkeys([inject] if isinstance(inject, str) else inject or ()))
        inject = {name: 1 / len(names) for name in names}
    nodes = model.nodes.values()
    known = [*(node.name for node in nodes if node.has_defects), *model.shocks]
    known += [f"{node.name}.timeout" for node in nodes if node.kind == "stage"]
    problems = []
    for name, share in inject.items():
        node = model.nodes.get(str(name).removesuffix(".timeout"))
        if name in model.nodes and name not in known:
            problems.append(f"the {model.nodes[name].kind} {name!r} has no defects of its own. Name a node before it.")
        elif name not in known:
            problems.append(f"{name!r} is no node, NODE.timeout or shock. {suggest(name, known)}")
        elif node and node.name != name and node.is_effect and node.applied == NEVER:
            problems.append(f"{name!r}: give {node.name!r} `applied`, the chance that a timed-out call was applied.")
        if not is_chance(share):
            problems.append(f"{name!r}: {share!r} is not a share of the runs between 0 and 1.")
    if not problems and (total := sum(inject.values())) > 1 + 1e-9:
        problems.append(f"the shares add up to {total:g}, but a run takes one fault at most.")
    if problems:
        raise ChainRiskError(together(problems, "inject"))
    return {name: float(share) for name, share in inject.items()}


def trials_per_case(model: Model, repeats: object) -> int:
    trials = whole_number("repeats", repeats)
    for name, condition in model.conditions.items():
        if trials > 1 and (shocks := [by for by in contexts_of(condition.shares) if by in model.shocks]):
            raise ChainRiskError(
                f"repeats: trials of one task share the condition {name!r}, but it is `by` {listed(shocks)}, which "
                "each trial draws afresh. Make the shock `by` the condition instead."
            )
    return trials


def held(model: Model, table: np.ndarray, latencies: np.ndarray, at: At, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters and latencies that runs cycle through: all their draws, or the one column asked for."""
    if at is None:
        return table, latencies
    if isinstance(at, Mapping) or at == "means":
        means = table.mean(axis=1)
        if isinstance(at, Mapping):
            _set_values(model, means, at)
        return means[:, None], np.median(latencies, axis=2, keepdims=True)
    if at == "draw":
        at = int(np.random.default_rng([seed, 2]).integers(table.shape[1]))
    if isinstance(at, bool) or not isinstance(at, Integral) or not 0 <= int(at) < table.shape[1]:
        raise ChainRiskError(
            f"at: {at!r} is not 'means', 'draw', a mapping of parameters to values, "
            f"or the number of a draw from 0 to {table.shape[1] - 1}."
        )
    return table[:, [at]], latencies[:, :, [at]]


def _set_values(model: Model, values: np.ndarray, given: Mapping[str, float]) -> None:
    problems, rows = [], set[int]()
    for written, value in given.items():
        name = model.aliases.get(written, written)
        if name not in model.parameters:
            problems.append(f"{written!r} is no parameter. {suggest(written, model.parameters)}")
        elif model.parameters[name].role in ("chance", "share") and not is_chance(value):
            problems.append(f"{written!r}: {value!r} is not a chance between 0 and 1.")
        elif not isinstance(value, Real) or not np.isfinite(float(value)):
            problems.append(f"{written!r}: {value!r} is not a number.")
        elif model.index[name] in rows and values[model.index[name]] != value:
            problems.append(f"{written!r} is the parameter {name!r}, which is given another value too.")
        else:
            values[model.index[name]] = value
            rows.add(model.index[name])
    forms = [*(node.routes for node in model.nodes.values()), *(each.shares for each in model.conditions.values())]
    for split in dict.fromkeys(part for form in forms for part in parts(form) if isinstance(part, Split)):
        names = [share.name for _, share in split.shares]
        members = {model.index[name] for name in names}
        free, left = sorted(members - rows), 1 - values[sorted(members & rows)].sum()
        if members & rows and left >= -1e-9 and values[free].sum() > 0:
            values[free] *= max(left, 0) / values[free].sum()  # The shares not given keep their proportions.
        elif members & rows and abs(left) > 1e-6:
            problems.append(f"the shares {listed(names)} add up to {values[list(members)].sum():g}, not 1.")
    if problems:
        raise ChainRiskError(together(problems, "at"))
