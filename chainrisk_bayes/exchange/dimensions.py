"""Parameters that differ only by level, route or attempt, as arrays with named dimensions."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from chainrisk_bayes.model.chances import By, ByAttempt, Form, Split, parameters_of, parts
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.names import array_name

_LABEL = re.compile(r"\[([^][]*)]")

type Label = str | int
type _Place = tuple[str, Label]  # A dimension, and a label on it.


class Family(NamedTuple):
    """An array of uncertain parameters. `members` has their full names, with the last dimension running fastest."""

    name: str
    coords: Mapping[str, Sequence[Label]]
    members: Sequence[str]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coords.values()))


def free_name(model: Model, name: str) -> str:
    """Return a name for a variable or dimension of ours. It gets brackets if the user has taken it."""
    is_taken = name in model.parameters or name in model.top_events or name in model.contexts
    return array_name(f"[{name}]" if is_taken else name)


def families(model: Model) -> list[Family]:
    """Return the arrays. Parameters that fill no whole array are left out, and so stay scalars."""
    members: dict[tuple[str, tuple[str, ...]], dict[tuple[Label, ...], str]] = defaultdict(dict)
    for name, places in _places(model).items():
        dims, labels = zip(*places, strict=True)
        members[_LABEL.sub("", name), dims][labels] = name
    found: dict[str, Family] = {}
    labels_of: dict[str, list[Label]] = {}
    for (stem, dims), by_labels in members.items():
        name = free_name(model, f"{stem}.shares" if stem in model.conditions else stem)
        axes = [list(dict.fromkeys(axis)) for axis in zip(*by_labels, strict=True)]
        grid = list(itertools.product(*axes))
        if name in found or len(grid) != len(by_labels):
            continue
        coords = {}
        for dim, axis in zip(dims, axes, strict=True):
            # Arrays share a dimension only if they have the same labels on it.
            is_shared = labels_of.setdefault(dim, axis) == axis
            coords[dim if is_shared else f"{dim} of {name}"] = axis
        found[name] = Family(name, coords, [by_labels[labels] for labels in grid])
    return list(found.values())


def _places(model: Model) -> dict[str, list[_Place]]:
    """Return what each bracket in an uncertain parameter's name stands for."""
    around: dict[str, list[_Place]] = defaultdict(list)
    for form, place in _branches(model):
        for parameter in parameters_of(form):
            around[parameter.name].append(place)
    places = {}
    for name, parameter in model.parameters.items():
        written = _LABEL.findall(name)
        matched: dict[str, Label] = {}
        for text in written:
            options = [(dim, label) for dim, label in around[name] if str(label) == text and dim not in matched]
            matched.update(options[:1])
        if parameter.uncertain and written and len(matched) == len(written):
            places[name] = list(matched.items())
    return places


def _branches(model: Model) -> Iterator[tuple[Form, _Place]]:
    """Yield each form that stands at a level, route, move or attempt, the outer ones first."""
    dim_of_shares: dict[Form, str] = {each.shares: array_name(name) for name, each in model.conditions.items()}
    dim_of_shares |= {
        node.routes: free_name(model, f"{name}.route") for name, node in model.nodes.items() if node.routes
    }
    for name, agent in model.agents.items():
        dim_of_shares |= {shares: free_name(model, f"{name}.option") for _, shares in agent.next}
        yield from ((shares, (free_name(model, f"{name}.last"), row)) for row, shares in agent.next)
    for form in model.forms():
        for part in parts(form):
            if isinstance(part, By):
                is_shock = part.context in model.shocks
                dim = free_name(model, f"{part.context}.state") if is_shock else array_name(part.context)
                yield from ((value, (dim, level)) for level, value in part.values)
            elif isinstance(part, ByAttempt):
                dim = free_name(model, "attempt")
                yield from ((value, (dim, attempt)) for attempt, value in enumerate(part.values, start=1))
            elif isinstance(part, Split):
                yield from ((share, (dim_of_shares[form], option)) for option, share in part.shares)
