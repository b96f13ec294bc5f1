"""Reads top events."""

from typing import Any

from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.model.checker import Checker, Place, as_name, shown
from chainrisk_bayes.model.description import EFFECT_FACTS, TIERS, Combination, Fact, Model, TopEvent, When, facts_of
from chainrisk_bayes.model.facts import parse_fact

TOP_EVENT_KEYS = ("when", "target", "loss", "note")
_NOT_CORRECT = Combination("not", (Fact("correct"),))


def default_top_event(model: Model) -> TopEvent:
    """Return `failure`, leaving out the facts about effects where no node has one, since they cannot be true."""
    if not model.has_effects:
        return TopEvent("failure", _NOT_CORRECT)
    harms = (Fact(name) for name in EFFECT_FACTS if name != "compensated")
    return TopEvent("failure", Combination("any", (_NOT_CORRECT, *harms)))


def read_top_event(check: Checker, model: Model, name: str, written: Any) -> TopEvent:
    place = ("top_events", name)
    keys = check.mapping(written if isinstance(written, dict) else {"when": written}, place, TOP_EVENT_KEYS, ["when"])
    when = read_when(check, model, keys.get("when", "wrong"), (*place, "when"))
    if not model.has_effects and (idle := [fact for fact in facts_of(when) if fact.name in EFFECT_FACTS]):
        check.warn(
            "fact_never_true", f"{name!r} asks for {idle[0]}, which is never true: no node has an `action`.", name
        )
    target = None if keys.get("target") is None else read_target(check, keys["target"], (*place, "target"))
    loss = check.number(keys["loss"], (*place, "loss")) if "loss" in keys else None
    return TopEvent(name, when, target, loss, check.text(keys.get("note"), (*place, "note")))


def read_target(check: Checker, value: Any, place: Place) -> float:
    if isinstance(value, str) and "tier" in value.casefold():
        return TIERS[check.choice("tier " + value.casefold().replace("tier", "").strip(" _-"), place, TIERS)]
    return check.probability(value, place)


def read_when(check: Checker, model: Model, value: Any, place: Place) -> When:
    if isinstance(value, list):
        value = {"any": value}
    if not isinstance(value, dict):
        return _read_fact(check, model, value, place)
    keys = check.mapping(value, place, ("all", "any", "not"))
    if len(keys) != 1 or [] in keys.values():
        check.fail(place, f"expected a fact, a list of facts, {{all: [...]}} or {{not: ...}}; found {shown(value)}.")
        return Fact("wrong")
    ((operator, inner),) = keys.items()
    written = inner if operator != "not" and isinstance(inner, list) else [inner]
    terms = tuple(read_when(check, model, term, place) for term in written)
    return terms[0] if operator != "not" and len(terms) == 1 else Combination(operator, terms)


def _read_fact(check: Checker, model: Model, value: Any, place: Place) -> Fact:
    if len(check.problems) > 50:
        return Fact("wrong")
    try:
        fact = parse_fact(model, as_name(value))
    except ModelError as error:
        check.fail(place, str(error))
        return Fact("wrong")
    if fact == Fact("late") and model.deadline is None:
        check.fail(place, "'late' needs a `deadline` in the model.")
    if fact == Fact("over_budget") and not model.budgets:
        check.fail(place, "'over_budget' needs `budgets` in the model.")
    return fact
