"""The types of value that a model file holds. Each states itself as JSON Schema, and the simple ones read a value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from chainrisk_bayes.model import limits
from chainrisk_bayes.model.checker import Checker, Place, as_number

type Schema = dict[str, object]


class HasSchema(Protocol):
    def schema(self) -> Schema: ...


@dataclass(frozen=True)
class Text:
    def read(self, check: Checker, value: object, place: Place) -> str:
        return check.text(value, place)

    def schema(self) -> Schema:
        return {"type": "string"}


@dataclass(frozen=True)
class Name(Text):
    """The name of something else in the model. Whoever looks it up judges it."""

    def schema(self) -> Schema:
        return {"type": ["string", "number"], "pattern": r"^[^#\[\]]+$"}


@dataclass(frozen=True)
class Flag:
    def read(self, check: Checker, value: object, place: Place) -> bool:
        return check.flag(value, place)

    def schema(self) -> Schema:
        return {"type": "boolean"}


@dataclass(frozen=True)
class Choice:
    """One of some words. The word ``none``, where it is an option, is read as None."""

    options: tuple[str, ...]

    def read(self, check: Checker, value: object, place: Place) -> str | None:
        word = check.choice(value, place, self.options)
        return None if word == "none" else word

    def schema(self) -> Schema:
        return {"enum": list(self.options)}


@dataclass(frozen=True)
class Whole:
    least: int
    most: int = limits.WHOLE

    def read(self, check: Checker, value: object, place: Place) -> int:
        return check.whole(value, place, self.least, self.most)

    def schema(self) -> Schema:
        return {"type": "integer", "minimum": self.least, "maximum": self.most}


@dataclass(frozen=True)
class NodeCount:
    """A number of nodes. The size of a model is for reading to bound, not for the schema."""

    def read(self, check: Checker, value: object, place: Place) -> int:
        return check.whole(value, place, 1, limits.NODES)

    def schema(self) -> Schema:
        return Whole(1).schema()


@dataclass(frozen=True)
class Width:
    """A number of copies, or the name of the covariate that holds it."""

    def read(self, check: Checker, value: object, place: Place) -> int | str:
        if isinstance(value, str) and as_number(value) is None:
            return value
        return check.whole(value, place, 1, limits.COPIES)

    def schema(self) -> Schema:
        return {"anyOf": [Whole(1, limits.COPIES).schema(), Text().schema()]}


@dataclass(frozen=True)
class Number:
    above: float | None = None
    least: float | None = None
    most: float = limits.AMOUNT

    def read(self, check: Checker, value: object, place: Place) -> float:
        return check.number(value, place, above=self.above, least=self.least, most=self.most)

    def schema(self) -> Schema:
        schema: Schema = {"type": "number"}
        if self.above is not None:
            schema["exclusiveMinimum"] = self.above
        if self.least is not None:
            schema["minimum"] = self.least
        return schema


@dataclass(frozen=True)
class Probability:
    """A number from 0 to 1, or a percentage."""

    strictly: bool = False

    def read(self, check: Checker, value: object, place: Place) -> float:
        return check.probability(value, place, strictly=self.strictly)

    def schema(self) -> Schema:
        number = {"type": "number", "minimum": 0, "maximum": 1}
        text = {"type": "string", "pattern": r"^[0-9.eE+-]+ ?%?$"}
        return {"anyOf": [number, text]}


@dataclass(frozen=True)
class Reference:
    """A type that holds itself, or is used in many places. The grammar defines it once, under this name."""

    name: str

    def schema(self) -> Schema:
        return {"$ref": f"#/$defs/{self.name}"}


@dataclass(frozen=True)
class Nested(Reference):
    """A value that defines parameters or rests on the rest of the model, so that a `FormReader` reads it."""

    name: Literal["chance", "shares", "latency", "loading", "slope", "spread", "at"]


@dataclass(frozen=True)
class OfAgent(Reference):
    """A value that rests on all of an agent's tools, and so is read once they are known."""

    def read(self, check: Checker, value: object, place: Place) -> tuple[()]:
        if place[0] == "components":
            check.fail(place, f"a component cannot hold {place[-1]!r}, since each tool belongs to one agent.")
        return ()


@dataclass(frozen=True)
class Record:
    """A mapping with known keys."""

    keys: Mapping[str, HasSchema]
    required: tuple[str, ...] = ()

    def read(self, check: Checker, value: object, place: Place) -> dict[str, object]:
        """Return the known keys, with their values as they are written."""
        return check.mapping(value, place, self.keys, self.required)

    def schema(self) -> Schema:
        return {
            "type": "object",
            "properties": {key: value.schema() for key, value in self.keys.items()},
            "required": list(self.required),
            "additionalProperties": False,
        }


@dataclass(frozen=True)
class MappingOf:
    """A mapping from the user's own names. The keys in `exempt` may hold anything."""

    item: HasSchema
    exempt: tuple[str, ...] = ()

    def schema(self) -> Schema:
        schema: Schema = {"type": "object", "additionalProperties": self.item.schema()}
        if self.exempt:
            schema["properties"] = {key: {} for key in self.exempt}
        return schema


@dataclass(frozen=True)
class ListOf:
    item: HasSchema
    least: int = 0
    most: int | None = None

    def schema(self) -> Schema:
        schema: Schema = {"type": "array", "items": self.item.schema()}
        if self.least:
            schema["minItems"] = self.least
        if self.most is not None:
            schema["maxItems"] = self.most
        return schema


@dataclass(frozen=True)
class Constant:
    value: str | int

    def schema(self) -> Schema:
        return {"const": self.value}


@dataclass(frozen=True)
class Anything:
    def schema(self) -> Schema:
        return {}


class AnyOf:
    def __init__(self, *options: HasSchema) -> None:
        self.options = options

    def schema(self) -> Schema:
        return {"anyOf": [option.schema() for option in self.options]}


# What a `FormReader` reads.
type ValueType = Text | Flag | Choice | Whole | NodeCount | Width | Number | Probability | Nested | OfAgent

TEXT = Text()
NAME = Name()
COUNT = Whole(0)
NUMBER = Number()
POSITIVE = Number(above=0)
NON_NEGATIVE = Number(least=0)
PROBABILITY = Probability()
CHANCE = Nested("chance")
SHARES = Nested("shares")
LATENCY = Nested("latency")
LOADING = Nested("loading")
SLOPE = Nested("slope")
SPREAD = Nested("spread")
AT = Nested("at")
TOOLS = OfAgent("tools")
MOVES = OfAgent("moves")
