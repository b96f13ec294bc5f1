"""Finding the parameter, fact or event that a row of a counts ledger names, or saying why it cannot be counted."""

import re
from collections.abc import Mapping
from typing import NoReturn

from chainrisk_bayes.errors import ModelError, listed, suggest
from chainrisk_bayes.ledger.counted import first_attempt, loaded_chances, meaning, needs_judge, of_fact
from chainrisk_bayes.ledger.near_misses import is_near
from chainrisk_bayes.ledger.spelling import Unreadable, Vocabulary, fold, is_empty, tidy
from chainrisk_bayes.model.chances import Default, Fixed, Parameter, is_sloped_on_step, parameters_of
from chainrisk_bayes.model.description import DELIVERED, RUN_FACTS, VOTE_KEYS, Model
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.names import members_of

# The nearest spelling to a name with such a word is often its opposite, under which the same events would be wrong.
_MISSES = frozenset(("miss", "missed", "misses", "undetected", "unflagged", "escaped", "escapes"))
_OPPOSITES = frozenset(("not", "ok", "pass", "passed", "success", "successes", "succeeded", "correct", "accuracy"))


class ParameterFinder:
    """The names that counts may be given under. A `model` adds its events, and the chances that were left out.

    `bare_nodes` gathers the nodes that were named with no fact, each with its attempt if it had one.
    """

    def __init__(self, parameters: Mapping[str, Parameter], aliases: Mapping[str, str], model: Model | None) -> None:
        self._parameters = parameters
        self._aliases = aliases
        self._model = model
        self._defaults = _left_out_chances(model) if model else {}
        self._events = _event_names(model) if model else []
        self._names = Vocabulary(dict.fromkeys((*parameters, *aliases, *self._defaults, *self._events)))
        self.bare_nodes: list[str] = []

    def find(self, text: str | None) -> str | None:
        """Return the name that the row is kept under, or None for an empty cell."""
        name = None if text is None else self._names.find(text)
        if name is None:
            if is_empty(text):
                return None
            name = tidy(text)
            if not (self._model and "#" in name):
                self._refuse_unknown(name)
        if name not in self._parameters:
            name = self._aliases.get(name, name)
        if name in self._parameters:
            _check_movable(self._parameters[name])
            return name
        assert self._model is not None
        if name in self._defaults and name not in self._events:
            _refuse_constant("is left at its default of", self._defaults[name])
        try:
            return self._event(self._model, name)
        except ModelError as error:
            raise Unreadable(f"cannot be counted. {error}") from None

    def _event(self, model: Model, name: str) -> str:
        if name in loaded_chances(model):
            form = loaded_chances(model)[name]
            if not any(parameter.uncertain for parameter in parameters_of(form)):
                _check_movable(parameters_of(form)[0])
        elif name in model.top_events:
            _check_top_event(model, name)
        elif name in RUN_FACTS and name in model.nodes and model.nodes[name].has_defects:
            raise Unreadable(f"is both a node and a fact of a run. Write {name}.defect, or rename the node.")
        elif name not in RUN_FACTS and _is_bare_node(model, name):
            return self._defect_of(model, name)
        else:
            return str(parse_fact(model, name))
        return name

    def _defect_of(self, model: Model, place: str) -> str:
        node = model.nodes[place.partition("#")[0]]
        if node.traits.polls:
            member = model.panels[node.name][0]
            raise Unreadable(
                f"is a panel, which has no defects. Write {place}.flagged for its flags among all the work that it "
                f"saw, or count its members, as in {member}.detect and {member}.false_alarm."
            )
        if node.traits.flags:
            raise Unreadable(
                f"is a check, which has no defects. Write {place}.flagged for its flags among all the work that it "
                f"saw, {node.name}.detect for those among wrong work, or {node.name}.false_alarm among correct work."
            )
        if not node.has_defects:
            raise Unreadable(f"has no defects. Write {place}.ran for the runs that reached it.")
        self.bare_nodes.append(place)
        return str(parse_fact(model, f"{place}.defect"))

    def _refuse_unknown(self, written: str) -> NoReturn:
        model = self._model
        parts = [name for name in self._names.words if name.startswith(f"{written}[") and ".base" not in name]
        if parts:
            node, _, key = written.rpartition(".")
            is_defect = model and key == "error" and node in model.nodes
            whole = f"{first_attempt(model, node)}.defect over all its work" if model and is_defect else "a run ledger"
            raise Unreadable(f"is not one number in this model. Give counts for {listed(parts)}, or {whole}.")
        if model and self._aliases.get(f"{written}.base", f"{written}.base") in _sloped_in_tools(model):
            raise Unreadable(
                "has a slope on `step`, and counts do not say which calls they were of. Give each call its row in a "
                f"run ledger, or count a run's first call alone as {written}.base."
            )
        if model and f"{written}.base" in self._parameters:
            raise Unreadable("differs from node to node by their `at`. Give counts for each node under its own name.")
        if model and written in members_of(model.nodes):
            nodes = listed(node.name for node in members_of(model.nodes)[written])
            raise Unreadable(f"is a component. Name one of its chances, or one of its nodes: {nodes}.")
        if model and fold(written) in (DELIVERED, "true_outcome"):
            raise Unreadable(
                "belongs in a run ledger, since counts cannot say which runs an audit was of. Give one with the "
                "columns `outcome`, `true_outcome` and `count`."
            )
        known = (*self._parameters, *self._aliases, *self._events)
        if model and not any(is_near(written, name) for name in known):
            _refuse_opposite(model, written)
        raise Unreadable(f"is no parameter or event of this model. {suggest(written, known)}")


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def _refuse_opposite(model: Model, written: str) -> None:
    """Refuse a name for the opposite of what a ledger counts, and say how its events have to change."""
    words = _words(written) - _words(" ".join((*model.nodes, *members_of(model.nodes), *model.circumstances)))
    if words & _MISSES:
        raise Unreadable(
            "counts misses, and a ledger counts catches. Write NODE.detect, with all the wrong work as trials, and "
            "trials minus misses as events."
        )
    if words & _OPPOSITES:
        raise Unreadable(
            "seems to count the opposite of a name such as NODE.error or NODE.detect. Write that name, with trials "
            "minus these counts as events."
        )


def _sloped_in_tools(model: Model) -> set[str]:
    forms = (form for node in model.nodes.values() if node.agent for form in node.forms.values())
    return {parameter.name for form in forms if is_sloped_on_step([form]) for parameter in parameters_of(form)}


def _event_names(model: Model) -> list[str]:
    facts = (f"{name}.{fact}" for name, node in model.nodes.items() for fact in node.facts)
    return [*loaded_chances(model), *model.top_events, *RUN_FACTS, *model.shocks, *model.nodes, *facts]


def _is_bare_node(model: Model, name: str) -> bool:
    node, *attempts = name.split("#")
    return node in model.nodes and all(map(str.isdecimal, attempts))


def _check_top_event(model: Model, name: str) -> None:
    event = meaning(model, name)
    try:
        namesake = of_fact(model, parse_fact(model, name))
    except ModelError:
        namesake = None
    if namesake and namesake != event:
        raise Unreadable("is both a top event and a fact, which differ. Rename the top event.")
    if needs_judge(model, event) and not namesake:
        raise Unreadable(
            "rests on whether the work was wrong, and the model has a judge. Give the judge's word under the outcome "
            f"`wrong` or `correct`, and audited work under a node's fact, such as {model.ends[-1]}.wrong."
        )


def _check_movable(parameter: Parameter) -> None:
    if parameter.role not in ("chance", "share"):
        raise Unreadable(f"is a {parameter.role}, not a chance, so it has no events and trials. Use a run ledger.")
    if not isinstance(parameter.prior, Fixed):
        return
    if parameter.role == "share":
        raise Unreadable("is a fixed share, which no ledger moves. Write the shares as {dirichlet: {NAME: 1, ...}}.")
    _refuse_constant("is fixed at", parameter.prior.value)


def _refuse_constant(how: str, value: float) -> NoReturn:
    prior_mean = {0.0: 0.01, 1.0: 0.99}.get(value, value)  # No prior has a mean of 0 or 1.
    raise Unreadable(
        f"{how} {value:g}, so no ledger moves it. Give it a prior in the model: {{mean: {prior_mean:g}}}, or unknown."
    )


def _left_out_chances(model: Model) -> dict[str, float]:
    """Return the default of each chance that a node, its component or a shock could have, and does not."""
    of_nodes = {}
    of_components = {}
    for node in model.nodes.values():
        for key in VOTE_KEYS if node.panel else node.traits.chance_keys:
            of_nodes[f"{node.name}.{key}"] = getattr(node, key)
            if node.component:
                of_components[f"{node.component}.{key}"] = getattr(node, key)
    chances = of_nodes | of_components
    for name, shock in model.shocks.items():
        chances |= {f"{name}.fail": shock.fail, f"{name}.detect": shock.detect, f"{name}.recover": shock.recover}
    return {name: chance.value for name, chance in chances.items() if isinstance(chance, Default)}
