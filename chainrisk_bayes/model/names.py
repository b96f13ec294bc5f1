"""The one namespace of a model, and the words that it has to stay clear of."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from chainrisk_bayes.errors import ModelError, suggest
from chainrisk_bayes.model.checker import Checker
from chainrisk_bayes.model.description import OUTCOME_COLUMNS, RUN_FACTS, Model, Node

_COLUMNS = dict.fromkeys((*OUTCOME_COLUMNS, "injected", "case", "count"), "a column of a ledger")
_BY = {"attempt": "the attempt of a loop, after `by`"}
_DIMENSIONS = dict.fromkeys(("chain", "draw"), "a dimension of the posterior")
_OUTCOME = {"outcome": "the outcome of a run"}
_FACTS = dict.fromkeys(RUN_FACTS, "a fact in top events")
RESERVED: Mapping[str, Mapping[str, str]] = {
    "nodes": _OUTCOME,
    "components": {},
    "conditions": _COLUMNS | _BY,
    "shocks": _COLUMNS | _BY | _FACTS | {"by_design": "a row of contributions"},
    "latents": _OUTCOME | {"base": "the base of a chance with loadings"},
    "covariates": _COLUMNS
    | _FACTS
    | {"base": "the base of a chance with slopes", "share": "a share of `joint_values`"},
    "parameters": _DIMENSIONS,
    "top_events": _OUTCOME | _DIMENSIONS,
}
# What follows a node's name in ledgers and cut sets, beside its facts.
_NODE_WORDS = (
    "route",
    "path",
    "attempts",
    "defects",
    "error",
    "false_alarm",
    "timeout",
    "missed",
    "unrecovered",
    "misselected",
)


def known(name: object, names: Collection[str], what: str) -> str:
    """Return a name if it is among the known ones, or raise a `ModelError` that suggests one."""
    if not isinstance(name, str) or name not in names:
        raise ModelError(f"There is no {what} {name!r}. {suggest(name, names)}")
    return name


def names_in(value: object) -> list[Any]:
    """Return one name, or several, as a list. They are not judged."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value]


def array_name(name: str) -> str:
    """Return a name as xarray and PyMC take it: with no slash, and apart from their dimensions."""
    return f"{name}[event]" if name in (*_DIMENSIONS, ".", "..") else name.replace("/", "∕")


def check_namespace(check: Checker, names: Mapping[str, Iterable[str]]) -> None:
    """Note each name, given by its section of the document, that is malformed, reserved or taken."""
    taken: dict[str, str] = {}
    for section, reserved in RESERVED.items():
        for name in names[section]:
            place = (section, name)
            check.name(name, place)
            if name in reserved:
                check.fail(place, f"{name!r} already means {reserved[name]}. Choose another name.")
            stored_as = array_name(name)
            if stored_as in taken:
                check.fail(place, f"{name!r} is also a name under `{taken[stored_as]}`. All names must differ.")
            taken[stored_as] = section


def check_derived_names(check: Checker, model: Model) -> None:
    """Note each name that reads as another's fact or parameter, such as a shock called ``draft.wrong``."""
    for section, names in (
        ("conditions", model.conditions),
        ("shocks", model.shocks),
        ("covariates", model.covariates),
    ):
        for name in names:
            owner, _, word = name.rpartition(".")
            if owner in model.nodes and word in (*model.nodes[owner].facts, *_NODE_WORDS):
                check.fail((section, name), f"{name!r} reads as a fact of the node {owner!r}. Choose another name.")
    for name in model.top_events.keys() & (model.parameters.keys() | model.aliases.keys()):
        check.fail(("top_events", name), f"{name!r} is also the name of a parameter. Choose another name.")
    for name in model.aliases.keys() & model.parameters.keys():
        check.fail(("parameters", name), f"{name!r} also stands for {model.aliases[name]!r}. Choose another name.")


def members_of(nodes: Mapping[str, Node]) -> dict[str, list[Node]]:
    """Return the nodes that each name stands for: a node's for itself, and a component's for all that take it."""
    members = {name: [node] for name, node in nodes.items()}
    for node in nodes.values():
        if node.component:
            members.setdefault(node.component, []).append(node)
    return members
