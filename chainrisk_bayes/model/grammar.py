"""What a model file may hold, beside the keys of nodes. Reading and the JSON Schema both follow these tables."""

import math
from collections.abc import Mapping

from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import ALWAYS, NEVER, SOURCES
from chainrisk_bayes.model.description import BUDGETS, OUTCOMES, TIERS
from chainrisk_bayes.model.kinds import KEYS
from chainrisk_bayes.model.values import (
    AT,
    CHANCE,
    COUNT,
    LATENCY,
    LOADING,
    MOVES,
    NAME,
    NON_NEGATIVE,
    NUMBER,
    POSITIVE,
    PROBABILITY,
    SHARES,
    SLOPE,
    SPREAD,
    TEXT,
    TOOLS,
    AnyOf,
    Anything,
    Choice,
    Constant,
    Flag,
    HasSchema,
    ListOf,
    MappingOf,
    Number,
    Probability,
    Record,
    Reference,
    Whole,
)

FORMAT = 2

# Forms. Each is marked by its first key, and a mapping has the first form whose mark it holds.

type Forms = Mapping[str, Record]

ANNOTATIONS: Mapping[str, HasSchema] = {"source": Choice(SOURCES), "note": TEXT}
BARE_CHANCE = AnyOf(PROBABILITY, Constant("unknown"))
OPEN_PROBABILITY = Probability(strictly=True)
WEIGHT = Number(above=0, most=math.inf)
ERROR_FACTOR = Number(above=1)


def _form(required: Mapping[str, HasSchema], **optional: HasSchema) -> Record:
    return Record({**required, **optional, **ANNOTATIONS}, tuple(required))


def _by(inner: HasSchema) -> Record:
    return _form({"by": NAME, "values": AnyOf(MappingOf(inner), ListOf(inner, least=1))})


def _marked(*forms: Record) -> Forms:
    return {form.required[0]: form for form in forms}


PRIOR_FORMS = _marked(
    _form({"value": BARE_CHANCE}),
    _form({"beta": ListOf(WEIGHT, least=2, most=2)}),
    _form({"mean": OPEN_PROBABILITY}, weight=WEIGHT),
    _form({"events": COUNT, "trials": COUNT}),
    _form({"between": ListOf(OPEN_PROBABILITY, least=2, most=2)}),
    _form({"median": OPEN_PROBABILITY, "error_factor": ERROR_FACTOR}),
)
CHANCE_FORMS = _marked(
    *PRIOR_FORMS.values(),
    _form({"use": NAME}),
    _form({"times": NON_NEGATIVE, "of": CHANCE}, failing=Flag()),
    _form({"pooled": CHANCE, "by": NAME}, spread=LOADING),
    _by(CHANCE),
    _form({"base": CHANCE}, loadings=MappingOf(LOADING), slopes=MappingOf(SLOPE)),
)
LOADING_FORMS = _marked(
    _form({"value": NUMBER}),
    _form({"half_normal": POSITIVE}),
    _form({"use": NAME}),
)
VARIATION_FORMS = _marked(
    _form({"value": NON_NEGATIVE}),
    _form({"half_normal": POSITIVE}),
)
SLOPE_FORMS = _marked(
    _form({"value": NUMBER}),
    _form({"normal": ListOf(NUMBER, least=2, most=2)}),
    _form({"use": NAME}),
)
SHARES_FORMS = _marked(
    _form({"dirichlet": MappingOf(POSITIVE)}),
    _by(SHARES),
)
MOVES_BY_LAST = _form(
    {"by": Constant("last"), "values": AnyOf(MappingOf(SHARES), Constant("unknown"))}, detected=ListOf(NAME)
)
LATENCY_FORMS = _marked(
    _form({"value": NON_NEGATIVE}),
    _form({"median": POSITIVE, "p99": POSITIVE}, weight=POSITIVE),
    _by(LATENCY),
)

# The parts of a model.

NODE = Reference("node")
WHEN = Reference("when")
OPERATORS = ("all", "any", "not")
ATTEMPTS = Whole(1, limits.ATTEMPTS)
SHOCK_CHANCES = {"probability": NEVER, "fail": ALWAYS, "detect": NEVER, "recover": NEVER}  # With their defaults.

SHOCK = Record(
    {
        "probability": CHANCE,
        "affects": AnyOf(ListOf(NAME), NAME),
        "fail": CHANCE,
        "detect": CHANCE,
        "recover": CHANCE,
        "coupling": TEXT,
        "note": TEXT,
    },
    required=("probability", "affects"),
)
SCALE = Choice(("linear", "log"))
COVARIATE = Record(
    {
        "scale": SCALE,
        "reference": NUMBER,
        "unit": POSITIVE,
        "values": MappingOf(PROBABILITY),
        "from_ledger": Flag(),
        "note": TEXT,
    }
)
EDGE = Record(
    {
        "from": AnyOf(NAME, ListOf(NAME, least=1)),
        "to": NAME,
        "attempts": ATTEMPTS,
        "when": Constant("flagged"),
        "note": TEXT,
    },
    required=("from", "to"),
)
TOP_EVENT = Record(
    {"when": WHEN, "target": AnyOf(PROBABILITY, Choice(tuple(TIERS))), "loss": NUMBER, "note": TEXT},
    required=("when",),
)
BUDGET_LIMITS = Record(dict.fromkeys(BUDGETS, COUNT))
WORKLOAD = Record({"runs_per_day": POSITIVE, "horizon_days": POSITIVE}, required=("runs_per_day",))
LOSSES = Record(dict.fromkeys(OUTCOMES, NUMBER))
JUDGE = Record({"false_positive": CHANCE, "false_negative": CHANCE}, required=("false_positive", "false_negative"))
VARIATION_WORDS = ("auto", "none")
OTHERS = Choice(VARIATION_WORDS)
VARIATION = Record({"spread": SPREAD, "affects": AnyOf(ListOf(NAME), NAME), "others": OTHERS, "note": TEXT})
WAIVER = Record({"finding": TEXT, "at": NAME, "reason": TEXT}, required=("finding", "reason"))

OWN = MappingOf(Anything())
ATTRIBUTES = Record({"graph": OWN, "nodes": MappingOf(OWN), "edges": MappingOf(MappingOf(OWN))})

# In the order in which a file is written.
MODEL = Record(
    {
        "format": Whole(1, FORMAT),
        "name": TEXT,
        "note": TEXT,
        "parameters": MappingOf(AnyOf(CHANCE, LOADING, SLOPE)),
        "conditions": MappingOf(SHARES),
        "latents": ListOf(NAME),
        "task_variation": AnyOf(Choice(VARIATION_WORDS), VARIATION),
        "covariates": MappingOf(COVARIATE),
        "joint_values": ListOf(MappingOf(AnyOf(NUMBER, PROBABILITY)), least=1),
        "shocks": MappingOf(SHOCK),
        "components": MappingOf(NODE),
        "nodes": MappingOf(NODE),
        "edges": ListOf(AnyOf(ListOf(NAME, least=2), EDGE)),
        "top_events": MappingOf(AnyOf(TOP_EVENT, TEXT, ListOf(WHEN))),
        "deadline": POSITIVE,
        "budgets": BUDGET_LIMITS,
        "workload": WORKLOAD,
        "losses": LOSSES,
        "judge": JUDGE,
        "waivers": ListOf(WAIVER),
        "attributes": ATTRIBUTES,
    },
    required=("nodes",),
)

DEFINITIONS: Mapping[Reference, HasSchema] = {
    CHANCE: AnyOf(BARE_CHANCE, *CHANCE_FORMS.values()),
    LOADING: AnyOf(NUMBER, *LOADING_FORMS.values()),
    SLOPE: AnyOf(NUMBER, *SLOPE_FORMS.values()),
    SPREAD: AnyOf(NON_NEGATIVE, Constant("unknown"), *VARIATION_FORMS.values()),
    AT: MappingOf(NUMBER),
    SHARES: AnyOf(MappingOf(PROBABILITY, exempt=tuple(ANNOTATIONS)), *SHARES_FORMS.values()),
    LATENCY: AnyOf(NON_NEGATIVE, *LATENCY_FORMS.values()),
    TOOLS: MappingOf(NODE),
    MOVES: AnyOf(Constant("unknown"), SHARES, MOVES_BY_LAST),
    WHEN: AnyOf(TEXT, ListOf(WHEN, least=1), *(Record({word: WHEN}, required=(word,)) for word in OPERATORS)),
    NODE: Record({name: key.type for name, key in KEYS.items()}),
}


def mark_of(written: Mapping[str, object], forms: Forms) -> str | None:
    """Return the mark of the form that a mapping is written in."""
    return next((mark for mark in forms if mark in written), None)


def all_keys(forms: Forms) -> list[str]:
    """Return the keys of any of these forms: the marks first, and the annotations last."""
    keys = [*forms]
    for form in forms.values():
        keys += [key for key in form.keys if key not in keys and key not in ANNOTATIONS]
    return [*keys, *ANNOTATIONS]
