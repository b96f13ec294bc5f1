"""What the files of an Open-PSA model define, and how a name is looked up."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from chainrisk_bayes.errors import MOST_PROBLEMS_SHOWN, LimitError, ModelError, listed, suggest, together
from chainrisk_bayes.trees.openpsa.documents import MOST_DEPTH, Documents, Element, tag_of

_KINDS = {"define-gate": "gate", "define-basic-event": "basic-event", "define-house-event": "house-event"}
_KINDS |= {"define-parameter": "parameter", "define-CCF-group": "group"}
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
            tag, name, role = tag_of(element), element.get("name", "").strip(), element.get("role")
            hidden = private if role is None else role == "private"
            if tag == "model-data":
                self._collect(element, scope, private, depth + 1)
            elif tag in _REFUSED:
                problem = (
                    f"<{tag}> {name!r}: {_REFUSED[tag]} are not supported, and leaving one out would change results."
                )
                self.complain(element, f"{problem} Load only the fault trees.")
            elif tag not in _KINDS and tag not in _CONTAINERS:
                self.complain(element, f"<{tag}> is not supported here. {suggest(tag, [*_KINDS, *_CONTAINERS])}")
            elif not name:
                self.complain(element, f"<{tag}> needs a name.")
            elif role not in (None, "public", "private"):
                self.complain(element, f"{name} has the role {role!r}. A role is public or private.")
            elif tag in _CONTAINERS:
                self.trees += [] if scope else [name]
                self._collect(element, f"{scope}{name}.", hidden, depth + 1)
            else:
                self._define(_KINDS[tag], name, scope, hidden, element)

    def _define(self, kind: str, name: str, scope: str, private: bool, element: Element, group: str = "") -> None:
        definition = Definition(kind, scope + name if private else name, scope, private, element, bool(group))
        known = self._known.get(kind, self._known["event"])
        if first := known.get(definition.name) or known.get(scope + name):
            self.complain(element, f"{name} is defined twice, first at {self.documents.where(first.element)}.")
            return
        known[definition.name] = known[scope + name] = definition
        self.all.append(definition)
        if group:
            self.members[group].append(definition)
        if kind == "group":
            self.members[definition.name] = []
            for members in (child for child in self.documents.children(element) if tag_of(child) == "members"):
                for member in self.documents.children(members):
                    if tag_of(member) in ("basic-event", "event") and member.get("name", "").strip():
                        self._define("basic-event", member.get("name").strip(), scope, private, member, definition.name)
                    else:
                        self.complain(member, f'a member of {name} is written <basic-event name="..."/>.')

    def find(self, reference: Element, scope: str) -> Definition | None:
        """Look in the local container first, and then among the public names and full paths."""
        tag, name = tag_of(reference), reference.get("name", "").strip()
        known = self._known["parameter" if tag == "parameter" else "event"]
        kind = reference.get("type", "event") if tag == "event" else tag
        found = known.get(scope + name) or known.get(name)
        if found and kind in ("event", found.kind):
            return found
        if found:
            self.complain(reference, f"{name} is used as a {kind}, but is defined as a {found.kind}.")
        else:
            names = (
                [definition.name for definition in known.values()] if len(self.problems) < MOST_PROBLEMS_SHOWN else []
            )
            hint = f" {suggest(name, names)}" if names else ""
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
