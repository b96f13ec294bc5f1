"""What the files of an Open-PSA model define, and how a name is looked up."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from chainrisk_bayes.errors import MOST_PROBLEMS_SHOWN, LimitError, ModelError, listed, suggest, together
from chainrisk_bayes.trees.openpsa.documents import MOST_DEPTH, Documents, Element, name_of, tag_of
from chainrisk_bayes.wording import with_article

_KINDS = {
    "define-gate": "gate",
    "define-basic-event": "basic-event",
    "define-house-event": "house-event",
    "define-parameter": "parameter",
    "define-CCF-group": "group",
}
_CONTAINERS = ("define-fault-tree", "define-component")
_REFUSED = {
    "define-event-tree": "event trees",
    "define-initiating-event": "event trees",
    "define-rule": "event trees",
    "define-substitution": "substitutions",
    "define-alignment": "alignments",
    "define-extern-library": "external libraries",
    "define-extern-function": "external functions",
}


@dataclass(frozen=True)
class Definition:
    """`name` is the plain name if it is public, and else the full dotted path. `scope` is its container's path."""

    kind: str
    name: str
    scope: str
    private: bool
    element: Element
    in_group: bool = False


class Definitions:
    """Gates and events share one namespace, and parameters have their own. Mistakes gather in `problems`."""

    def __init__(self, documents: Documents) -> None:
        self.documents = documents
        self.problems: list[str] = []
        self.all: list[Definition] = []
        self.trees: list[str] = []
        self.members: dict[str, list[Definition]] = {}
        self._known: dict[str, dict[str, Definition]] = {"event": {}, "parameter": {}, "group": {}}
        for root in documents.roots:
            self._collect(root, "", False, 0)

    def complain(self, element: Element, problem: str) -> None:
        self.problems.append(f"{self.documents.where(element)}: {problem}")

    def finish(self) -> None:
        if self.problems:
            raise ModelError(together(self.problems, "" if len(self.problems) == 1 else "The fault tree"))

    def _collect(self, container: Element, scope: str, private: bool, depth: int) -> None:
        if depth > MOST_DEPTH:
            raise LimitError(f"{self.documents.where(container)}: components may nest {MOST_DEPTH} deep.")
        for element in self.documents.children(container):
            tag = tag_of(element)
            if tag == "model-data":
                self._collect(element, scope, private, depth + 1)
                continue
            problem = _problem_with(element)
            if problem:
                self.complain(element, problem)
                continue
            name = name_of(element)
            role = element.get("role")
            is_private = private if role is None else role == "private"
            if tag in _CONTAINERS:
                if not scope:
                    self.trees.append(name)
                self._collect(element, f"{scope}{name}.", is_private, depth + 1)
            else:
                self._define(_KINDS[tag], name, scope, is_private, element)

    def _define(self, kind: str, name: str, scope: str, private: bool, element: Element, group: str = "") -> None:
        path = scope + name
        definition = Definition(kind, path if private else name, scope, private, element, bool(group))
        known = self._known.get(kind, self._known["event"])
        first = known.get(definition.name) or known.get(path)
        if first:
            self.complain(element, f"{name} is defined twice, first at {self.documents.where(first.element)}.")
            return
        known[definition.name] = known[path] = definition
        self.all.append(definition)
        if group:
            self.members[group].append(definition)
        if kind == "group":
            self._define_members(definition)

    def _define_members(self, group: Definition) -> None:
        self.members[group.name] = []
        lists = [child for child in self.documents.children(group.element) if tag_of(child) == "members"]
        for member in self.documents.children(lists, unwrap="members"):
            if tag_of(member) in ("basic-event", "event") and name_of(member):
                self._define("basic-event", name_of(member), group.scope, group.private, member, group.name)
            else:
                self.complain(member, f'a member of {name_of(group.element)} is written <basic-event name="..."/>.')

    def find(self, reference: Element, scope: str) -> Definition | None:
        """Look in the local container first, and then among the public names and full paths."""
        tag = tag_of(reference)
        name = name_of(reference)
        known = self._known["parameter" if tag == "parameter" else "event"]
        kind = reference.get("type", "event") if tag == "event" else tag
        definition = known.get(scope + name) or known.get(name)
        if definition and kind in ("event", definition.kind):
            return definition
        if definition:
            self.complain(
                reference, f"{name} is used as {with_article(kind)}, but is defined as {with_article(definition.kind)}."
            )
            return None
        hint = ""
        if known and len(self.problems) < MOST_PROBLEMS_SHOWN:  # Suggestions are slow to find.
            hint = " " + suggest(name, [other.name for other in known.values()])
        self.complain(reference, f"the {kind} {name!r} is not defined.{hint} If another file has it, load both.")
        return None

    def in_order(self, needs: Mapping[str, Iterable[str]], places: Mapping[str, Element]) -> list[str]:
        """Return the names in `needs`, each after those that it needs, or none if they form a cycle."""
        try:
            return [name for name in TopologicalSorter(needs).static_order() if name in needs]
        except CycleError as error:
            cycle = error.args[1][::-1]
            self.complain(places[cycle[0]], f"there is a cycle: {listed(cycle, 30).replace(', ', ' > ')}.")
            return []


def _problem_with(element: Element) -> str | None:
    """Say why an element cannot stand as a definition or a container."""
    tag = tag_of(element)
    name = name_of(element)
    role = element.get("role")
    if tag in _REFUSED:
        return (
            f"<{tag}> {name!r}: {_REFUSED[tag]} are not supported, and leaving one out would change results. "
            "Load only the fault trees."
        )
    if tag not in _KINDS and tag not in _CONTAINERS:
        return f"<{tag}> is not supported here. {suggest(tag, [*_KINDS, *_CONTAINERS])}"
    if not name:
        return f"<{tag}> needs a name."
    if role not in (None, "public", "private"):
        return f"{name} has the role {role!r}. A role is public or private."
    return None
