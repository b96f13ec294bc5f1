"""A JSON Schema of the model file, for editors. It knows the keys; only reading a model finds every mistake."""

from collections.abc import Iterable, Mapping
from typing import Any

from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import SOURCES
from chainrisk_bayes.model.description import BUDGETS, OUTCOMES, TIERS
from chainrisk_bayes.model.kinds import KEYS
from chainrisk_bayes.model.reading import FORMAT

type Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_NAME: Schema = {"type": ["string", "number"], "pattern": r"^[^#\[\]]+$"}
_NUMBER: Schema = {"type": "number"}
_POSITIVE: Schema = {"type": "number", "exclusiveMinimum": 0}
_AMOUNT: Schema = {"type": "number", "minimum": 0}
_PROBABILITY: Schema = {"anyOf": [_AMOUNT | {"maximum": 1}, _TEXT | {"pattern": r"^[0-9.eE+-]+ ?%?$"}]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _keys(properties: Mapping[str, Schema], required: Iterable[str] = ()) -> Schema:
    return {"type": "object", "properties": dict(properties), "required": list(required), "additionalProperties": False}


def _each(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def _list(item: Schema, **bounds: int) -> Schema:
    return {"type": "array", "items": item, **bounds}


def _whole(least: int, most: int = 10**15) -> Schema:
    return {"type": "integer", "minimum": least, "maximum": most}


def _form(required: Mapping[str, Schema], **optional: Schema) -> Schema:
    return _keys({**required, **optional, "source": {"enum": list(SOURCES)}, "note": _TEXT}, required)


def _by(kind: str) -> Schema:
    return _form({"by": _NAME, "values": {"anyOf": [_each(_ref(kind)), _list(_ref(kind), minItems=1)]}})


def _definitions() -> dict[str, Schema]:
    chance, loading, when = _ref("chance"), _ref("loading"), _ref("when")
    bare = {"anyOf": [_PROBABILITY, {"const": "unknown"}]}
    chances = [
        bare,
        _form({"value": bare}),
        _form({"beta": _list(_POSITIVE, minItems=2, maxItems=2)}),
        _form({"mean": _PROBABILITY}, weight=_POSITIVE),
        _form({"events": _whole(0), "trials": _whole(0)}),
        _form({"between": _list(_PROBABILITY, minItems=2, maxItems=2)}),
        _form({"median": _PROBABILITY, "error_factor": {"type": "number", "exclusiveMinimum": 1}}),
        _form({"use": _NAME}),
        _by("chance"),
        _form({"by": _NAME, "pooled": chance}, spread=loading),
        _form({"base": chance, "loadings": _each(loading)}),
    ]
    loadings = [_NUMBER, _form({"value": _NUMBER}), _form({"half_normal": _POSITIVE}), _form({"use": _NAME})]
    fixed_shares: Schema = _each(_PROBABILITY) | {"properties": {"source": {}, "note": {}}}
    latencies = [_AMOUNT, _form({"value": _AMOUNT}), _form({"median": _POSITIVE, "p99": _POSITIVE}, weight=_POSITIVE)]
    node = {name: key.type.schema() for name, key in KEYS.items()}
    return {
        "chance": {"anyOf": chances},
        "loading": {"anyOf": loadings},
        "shares": {"anyOf": [fixed_shares, _form({"dirichlet": _each(_POSITIVE)}), _by("shares")]},
        "latency": {"anyOf": [*latencies, _by("latency")]},
        "when": {"anyOf": [_TEXT, _list(when, minItems=1), *(_keys({op: when}, [op]) for op in ("all", "any", "not"))]},
        "node": _keys(node),
    }


def model_schema() -> Schema:
    chance = _ref("chance")
    shock = dict.fromkeys(("probability", "fail", "detect", "recover"), chance)
    shock |= {"affects": {"anyOf": [_list(_NAME), _NAME]}, "coupling": _TEXT, "note": _TEXT}
    edge = {
        "from": _NAME,
        "to": _NAME,
        "attempts": _whole(1, limits.ATTEMPTS),
        "when": {"const": "flagged"},
        "note": _TEXT,
    }
    top = {
        "when": _ref("when"),
        "target": {"anyOf": [_PROBABILITY, {"enum": list(TIERS)}]},
        "loss": _NUMBER,
        "note": _TEXT,
    }
    rates = ("false_positive", "false_negative")
    model = {
        "format": {"const": FORMAT},
        "name": _TEXT,
        "note": _TEXT,
        "parameters": _each({"anyOf": [chance, _ref("loading")]}),
        "conditions": _each(_ref("shares")),
        "latents": _list(_NAME),
        "shocks": _each(_keys(shock, ["probability", "affects"])),
        "components": _each(_ref("node")),
        "nodes": _each(_ref("node")),
        "edges": _list({"anyOf": [_list(_NAME, minItems=2), _keys(edge, ["from", "to"])]}),
        "top_events": _each({"anyOf": [_keys(top, ["when"]), _TEXT, _list(_ref("when"))]}),
        "deadline": _POSITIVE,
        "budgets": _keys(dict.fromkeys(BUDGETS, _whole(0))),
        "workload": _keys({"runs_per_day": _POSITIVE, "horizon_days": _POSITIVE}, ["runs_per_day"]),
        "losses": _keys(dict.fromkeys(OUTCOMES, _NUMBER)),
        "judge": _keys(dict.fromkeys(rates, chance), rates),
        "waivers": _list(_keys({"finding": _TEXT, "at": _NAME, "reason": _TEXT}, ["finding", "reason"])),
    }
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A chainrisk_bayes model"}
    return header | _keys(model, ["nodes"]) | {"$defs": _definitions()}
