"""Reads top events."""

from chainrisk_bayes.errors import MOST_PROBLEMS_SHOWN, ModelError
from chainrisk_bayes.model.checker import Checker, Place, as_name, shown
from chainrisk_bayes.model.description import EFFECT_FACTS, TIERS, Combination, Fact, Model, TopEvent, When, facts_of
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.grammar import OPERATORS, TOP_EVENT

_STAND_IN = Fact("wrong")
_NOT_CORRECT = Combination("not", (Fact("correct"),))


def default_top_event(model: Model) -> TopEvent:
    """Return `failure`, leaving out the facts about effects where no node has one, since they cannot be true."""
    if not model.has_effects:
        return TopEvent("failure", _NOT_CORRECT)
    harms = (Fact(name) for name in EFFECT_FACTS if name != "compensated")
    return TopEvent("failure", Combination("any", (_NOT_CORRECT, *harms)))


def read_top_event(check: Checker, model: Model, name: str, written: object) -> TopEvent:
    place = ("top_events", name)
    if not isinstance(written, dict):
        written = {"when": written}
    keys = TOP_EVENT.read(check, written, place)
    when = read_when(check, model, keys.get("when", "wrong"), (*place, "when"))
    about_effects = [fact for fact in facts_of(when) if fact.name in EFFECT_FACTS]
    if about_effects and not model.has_effects:
        text = f"{name!r} asks for {about_effects[0]}, which is never true: no node has an `action`."
        check.warn("fact_never_true", text, name)
    target = None if keys.get("target") is None else read_target(check, keys["target"], (*place, "target"))
    loss = check.number(keys["loss"], (*place, "loss")) if "loss" in keys else None
    return TopEvent(name, when, target, loss, check.text(keys.get("note"), (*place, "note")))


def read_target(check: Checker, value: object, place: Place) -> float:
    if isinstance(value, str) and "tier" in value.casefold():
        number = value.casefold().replace("tier", "").strip(" _-")
        return TIERS[check.choice(f"tier {number}", place, TIERS)]
    return check.probability(value, place)


def read_when(check: Checker, model: Model, value: object, place: Place) -> When:
    if isinstance(value, list):
        value = {"any": value}
    if not isinstance(value, dict):
        return _read_fact(check, model, value, place)
    keys = check.mapping(value, place, OPERATORS)
    if len(keys) != 1 or [] in keys.values():
        check.fail(place, f"expected a fact, a list of facts, {{all: [...]}} or {{not: ...}}; found {shown(value)}.")
        return _STAND_IN
    ((operator, inner),) = keys.items()
    if operator == "not":
        return Combination("not", (read_when(check, model, inner, place),))
    written = inner if isinstance(inner, list) else [inner]
    terms = tuple(read_when(check, model, term, place) for term in written)
    return terms[0] if len(terms) == 1 else Combination(operator, terms)


def _read_fact(check: Checker, model: Model, value: object, place: Place) -> Fact:
    if len(check.problems) > MOST_PROBLEMS_SHOWN:
        return _STAND_IN
    try:
        fact = parse_fact(model, as_name(value))
    except ModelError as error:
        check.fail(place, str(error))
        return _STAND_IN
    if fact == Fact("late") and model.deadline is None:
        check.fail(place, "'late' needs a `deadline` in the model.")
    if fact == Fact("over_budget") and not model.budgets:
        check.fail(place, "'over_budget' needs `budgets` in the model.")
    return fact
