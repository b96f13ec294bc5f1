"""A JSON Schema of the model file, for editors. It knows the keys; only reading a model finds every mistake."""

from chainrisk_bayes.model.grammar import DEFINITIONS, MODEL
from chainrisk_bayes.model.values import Schema


def model_schema() -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A chainrisk_bayes model",
        **MODEL.schema(),
        "$defs": {reference.name: definition.schema() for reference, definition in DEFINITIONS.items()},
    }
