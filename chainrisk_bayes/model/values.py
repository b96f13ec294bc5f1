"""The types of value that a model file holds. Each reads a written value, and states itself as JSON Schema."""

from dataclasses import dataclass
from typing import Literal

from chainrisk_bayes.model import limits
from chainrisk_bayes.model.checker import Checker, Place, as_name

type Schema = dict[str, object]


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
        if "none" in self.options and as_name(value).casefold() == "none":
            return None
        return check.choice(value, place, self.options)

    def schema(self) -> Schema:
        return {"enum": list(self.options)}


@dataclass(frozen=True)
class Whole:
    least: int
    most: int = 10**15

    def read(self, check: Checker, value: object, place: Place) -> int:
        return check.whole(value, place, self.least, self.most)

    def schema(self) -> Schema:
        return {"type": "integer", "minimum": self.least, "maximum": self.most}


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
class Nested:
    """A value that may be written in several forms. It defines parameters, so a `FormReader` reads it."""

    name: Literal["chance", "shares", "latency", "loading"]

    def schema(self) -> Schema:
        return {"$ref": f"#/$defs/{self.name}"}


type ValueType = Text | Flag | Choice | Whole | Number | Nested

TEXT = Text()
NAME = Name()
NUMBER = Number()
POSITIVE = Number(above=0)
NON_NEGATIVE = Number(least=0)
CHANCE = Nested("chance")
SHARES = Nested("shares")
LATENCY = Nested("latency")
LOADING = Nested("loading")
