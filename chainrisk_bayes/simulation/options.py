"""What users ask of a simulation, checked: how many runs, at which values, and with which faults."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real

import numpy as np
import pandas as pd

from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.errors import ChainRiskError, described, listed, suggest, together
from chainrisk_bayes.model import limits, options
from chainrisk_bayes.model.chances import NEVER, Split, contexts_of, parts
from chainrisk_bayes.model.checker import as_number, plain
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.simulation.streams import Stream

type At = str | int | Mapping[str, float | str] | pd.Series | None
type NamedShares = str | Iterable[str] | Mapping[str, float | str] | None


def as_names(names: str | Iterable[str] | None) -> list[str]:
    """Return one name, several or none as a list without repeats."""
    return list(dict.fromkeys(str(name) for name in names_in(names)))


def fault_shares(model: Model, inject: NamedShares) -> dict[str, float]:
    """Return the share of runs that each fault is forced in. Faults without shares split all the runs evenly."""
    if not isinstance(inject, Mapping):
        names = as_names(inject)
        inject = {name: 1 / len(names) for name in names}
    known = _possible_faults(model)
    shares = {}
    with options.checking() as check:
        for name, share in inject.items():
            if problem := _fault_problem(model, name, known):
                check.fail(("inject",), problem)
            shares[name] = check.probability(plain(share), ("inject", str(name)), noun="share")
    total = sum(shares.values())
    if total > 1 + 1e-9:
        raise ChainRiskError(f"inject: the shares add up to {total:g}, but a run takes one fault at most.")
    return shares


def _possible_faults(model: Model) -> list[str]:
    defects = [name for name, node in model.nodes.items() if node.has_defects]
    timeouts = [f"{name}.timeout" for name, node in model.nodes.items() if node.traits.calls and not node.agent]
    return [*defects, *model.shocks, *timeouts]


def _fault_problem(model: Model, name: str, known: Sequence[str]) -> str | None:
    if name in model.nodes and name not in known:
        return f"the {model.nodes[name].kind} {name!r} has no defects of its own. Name a node before it."
    if name not in known:
        return f"{name!r} is no node, NODE.timeout or shock. {suggest(str(name).removesuffix('.error'), known)}"
    if name.endswith(".timeout"):
        node = model.nodes.get(name.removesuffix(".timeout"))
        if node and node.is_effect and node.applied == NEVER:
            return f"{name!r}: give {node.name!r} `applied`, the chance that a timed-out call was applied."
    return None


def trials_per_case(model: Model, repeats: object) -> int:
    trials = whole_number("repeats", repeats)
    for name, condition in model.conditions.items():
        shocks = [context for context in contexts_of(condition.shares) if context in model.shocks]
        if trials > 1 and shocks:
            raise ChainRiskError(
                f"repeats: trials of one task share the condition {name!r}, but it is `by` {listed(shocks)}, which "
                "each trial draws afresh. Make the shock `by` the condition instead."
            )
    return trials


def checked_at(at: At) -> At:
    """Return `at`, with a column of values by name, such as ``result.parameters()["mean"]``, as a mapping."""
    if isinstance(at, pd.Series):
        return dict(at)
    if not isinstance(at, str | Real | Mapping | None):
        raise ChainRiskError(
            f"at has to be 'means', 'draw', the number of a draw, or values by parameter, not {described(at)}."
        )
    return at


def held(model: Model, table: np.ndarray, latencies: np.ndarray, at: At, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters and latencies that runs cycle through: all their draws, or the one column asked for."""
    if at is None:
        return table, latencies
    if isinstance(at, Mapping) or at == "means":
        means = table.mean(axis=1)
        if isinstance(at, Mapping):
            _set_values(model, means, at)
        return means[:, None], np.median(latencies, axis=2, keepdims=True)
    draws = table.shape[1]
    if at == "draw":
        at = int(np.random.default_rng([seed, Stream.HELD_DRAW]).integers(draws))
    if isinstance(at, bool) or not isinstance(at, Integral) or not 0 <= int(at) < draws:
        raise ChainRiskError(
            f"at: {at!r} is not 'means', 'draw', a mapping of parameters to values, "
            f"or the number of a draw from 0 to {draws - 1}."
        )
    return table[:, [int(at)]], latencies[:, :, [int(at)]]


def _set_values(model: Model, values: np.ndarray, given: Mapping[str, float | str]) -> None:
    problems = []
    given_rows: set[int] = set()
    for written, given_value in given.items():
        name = model.aliases.get(written, written)
        if name not in model.parameters:
            problems.append(f"{written!r} is no parameter. {suggest(written, model.parameters)}")
            continue
        row = model.index[name]
        value = as_number(plain(given_value))
        if value is None:
            problems.append(f"{written!r}: {given_value!r} is not a number.")
        elif model.parameters[name].role in ("chance", "share") and not 0 <= value <= 1:
            problems.append(f"{written!r}: {given_value!r} is not a chance between 0 and 1.")
        elif model.parameters[name].role == "variation" and not 0 <= value <= limits.SPREAD:
            problems.append(f"{written!r}: {value!r} is not a spread from 0 to {limits.SPREAD}; 1 to 4 is usual.")
        elif multiples := [each.name for each in model.parameters.values() if each.before == name]:
            problems.append(f"{written!r}: {multiples[0]} is a multiple of it, and would not follow it. Name that.")
        elif row in given_rows and values[row] != value:
            problems.append(f"{written!r} is the parameter {name!r}, which is given another value too.")
        else:
            values[row] = value
            given_rows.add(row)
    for split in _splits(model):
        if problem := _rescale_shares(model, split, values, given_rows):
            problems.append(problem)
    if problems:
        raise ChainRiskError(together(problems, "at"))


def _splits(model: Model) -> list[Split]:
    routes = [node.routes for node in model.nodes.values()]
    moves = [shares for agent in model.agents.values() for _, shares in agent.next]
    levels = [condition.shares for condition in model.conditions.values()]
    splits = []
    for form in [*routes, *moves, *levels]:
        splits += [part for part in parts(form) if isinstance(part, Split)]
    return list(dict.fromkeys(splits))


def _rescale_shares(model: Model, split: Split, values: np.ndarray, given_rows: set[int]) -> str | None:
    """Let the shares that were not given take up the rest, in their own proportions. Say so if they cannot."""
    names = [share.name for _, share in split.shares]
    rows = {model.index[name] for name in names}
    given = sorted(rows & given_rows)
    free = sorted(rows - given_rows)
    if not given:
        return None
    rest = 1 - values[given].sum()
    free_total = values[free].sum()
    if rest >= -1e-9 and free_total > 0:
        values[free] *= max(rest, 0) / free_total
    elif abs(rest) > 1e-6:
        return f"the shares {listed(names)} add up to {values[list(rows)].sum():g}, not 1."
    return None
