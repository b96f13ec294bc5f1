"""Users' own attributes of a graph, its nodes and its edges. They stand under one key, and change no figure."""

import copy
import datetime
import math
import numbers
from collections.abc import Collection, Hashable, Iterator, Mapping
from decimal import Decimal
from pathlib import PurePath
from uuid import UUID

import numpy as np

from chainrisk_bayes.errors import ChainRiskError, listed, warn
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.checker import Checker, Document, Given, plain
from chainrisk_bayes.model.grammar import ATTRIBUTES

KEY = "attributes"
_WRITTEN_AS_TEXT = (str, datetime.date, datetime.time, Decimal, PurePath, UUID)
_DEEPEST = limits.NESTING - 6  # The rest is taken by the keys above an attribute.

type Attributes = Mapping[Hashable, object]
type Ends = tuple[str, str]


def kept(attributes: Attributes) -> Given:
    """Return attributes for a document. Data is copied; any other object is held as it is, and is in no file."""
    in_file = {}
    for name, value in attributes.items():
        if isinstance(name, str) and _fits_a_file([name, value]):
            in_file[str(name)] = plain(value)
    return Given(in_file, _copied(attributes, in_file))


def as_given(attributes: Document | None) -> dict[Hashable, object]:
    """Return a copy of some attributes of a document, with the types that the user gave them."""
    in_file = attributes if attributes is not None else {}
    return _copied(in_file.originals if isinstance(in_file, Given) else dict(in_file.items()), in_file)


def _copied(attributes: Attributes, data: Collection[Hashable]) -> dict[Hashable, object]:
    return {name: copy.deepcopy(value) if name in data else value for name, value in attributes.items()}


def _fits_a_file(whole: object) -> bool:
    waiting = [(whole, 0)]
    room = limits.ATTRIBUTE_VALUES
    while waiting:
        value, depth = waiting.pop()
        if isinstance(value, np.ndarray | np.generic) and value.size <= room and value.dtype.kind not in "mM":
            value = value.tolist()
        if isinstance(value, dict | list | tuple | set | frozenset):
            room -= len(value)
            if room < 0 or depth > _DEEPEST:
                return False
            parts = [*value, *value.values()] if isinstance(value, dict) else value
            waiting += [(part, depth + 1) for part in parts]
        elif not _is_scalar(value):
            return False
    try:
        plain(whole)
    except ChainRiskError:  # Two keys that are the same as text.
        return False
    return True


def _is_scalar(value: object) -> bool:
    if isinstance(value, _WRITTEN_AS_TEXT):
        return not any("\ud800" <= letter <= "\udfff" for letter in str(value))  # Halves of characters.
    if isinstance(value, numbers.Integral):
        return int(value).bit_length() <= 1024
    return value is None or (isinstance(value, float) and math.isfinite(value))


def section_of(graph: Document | None, nodes: Mapping[str, Document], edges: Mapping[Ends, Document]) -> Document:
    """Return the entry of a document that holds these attributes, which is empty if there are none."""
    by_source: Document = {}
    for (source, target), attributes in edges.items():
        by_source.setdefault(source, {})[target] = attributes
    section: Document = {} if graph is None else {"graph": graph}
    section |= {part: owners for part, owners in (("nodes", dict(nodes)), ("edges", by_source)) if owners}
    return {KEY: section} if section else {}


def attributes_in(document: Mapping[str, Document]) -> tuple[Document | None, Document, dict[Ends, Document]]:
    """Return the attributes of the graph, of each node and of each edge in a valid document."""
    section = document.get(KEY) or {}
    edges: dict[Ends, Document] = {}
    for source, targets in (section.get("edges") or {}).items():
        edges |= {(source, target): own for target, own in (targets or {}).items() if own is not None}
    return section.get("graph"), section.get("nodes") or {}, edges


def check_attributes(check: Checker, written: object, nodes: Collection[str], edges: Collection[Ends]) -> None:
    """Note the attributes of any node or edge that the model lacks."""
    section = ATTRIBUTES.read(check, written, (KEY,))
    check.mapping(section.get("graph"), (KEY, "graph"))
    for name, own in check.mapping(section.get("nodes"), (KEY, "nodes")).items():
        check.reference(name, (KEY, "nodes", name), nodes, "node")
        check.mapping(own, (KEY, "nodes", name))
    for source, targets in check.mapping(section.get("edges"), (KEY, "edges")).items():
        for target, own in check.mapping(targets, (KEY, "edges", source)).items():
            place = (KEY, "edges", source, target)
            check.mapping(own, place)
            if (source, target) not in edges:
                check.fail(place, f"there is no edge from {source!r} to {target!r}.")


def warn_of_unsaved(document: Mapping[str, Document]) -> None:
    if unsaved := list(_unsaved(document)):
        text = f"The file is written without the attribute {listed(unsaved)}: it holds only small, plain data."
        warn(text)


def _unsaved(document: Mapping[str, Document]) -> Iterator[str]:
    graph, nodes, edges = attributes_in(document)
    owners = [("the graph", graph), *((repr(name), own) for name, own in nodes.items())]
    owners += [(f"the edge from {source!r} to {target!r}", own) for (source, target), own in edges.items()]
    for owner, own in owners:
        if isinstance(own, Given):
            yield from (f"{name!r} of {owner}" for name in own.originals if name not in own)
