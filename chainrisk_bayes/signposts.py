"""Says where to find a method that is called on the wrong object, such as a result's on a pipeline."""

from typing import TYPE_CHECKING

_ONLY_OF_PIPELINES = "is only for pipelines and their results, and not for a fault tree."
_ONLY_OF_TREES = "is only for the result of a fault tree that is opened with load(path)."
# By the class that lacks a name, and then by one that has it. The first that has it gives the advice.
_ADVICE = {
    "Pipeline": {
        "Result": "belongs to a result. Get one with pipeline.fit(ledger), or from the priors with pipeline.analyze().",
        "FaultTree": "belongs to a fault tree. Write pipeline.fault_tree().{name}.",
        "TreeResult": _ONLY_OF_TREES,
    },
    "Result": {
        "Pipeline": "belongs to a pipeline. Write result.pipeline.{name}, which starts from the priors.",
        "FaultTree": "belongs to a fault tree. Write result.fault_tree().{name}.",
        "TreeResult": _ONLY_OF_TREES,
    },
    "FaultTree": {
        "TreeResult": "belongs to a result. Get one with tree.analyze(), or with tree.fit(counts).",
        "Result": _ONLY_OF_PIPELINES,
        "Pipeline": _ONLY_OF_PIPELINES,
    },
    "TreeResult": {
        "FaultTree": "belongs to a fault tree. result.fault_tree() returns the tree with this result's draws.",
        "Result": f"{_ONLY_OF_PIPELINES} To see what drives a tree's result, use importance() or improvements().",
        "Pipeline": _ONLY_OF_PIPELINES,
    },
}


class Signposted:
    """The base of pipelines, fault trees and their results. It knows them by name, since they import one another."""

    if not TYPE_CHECKING:  # A type checker would let any name pass.

        def __getattr__(self, name: str) -> object:
            advice = _advice(self, name)
            if advice is None:
                # Python's own error, which may also come from inside a property.
                return object.__getattribute__(self, name)
            raise AttributeError(advice)


def _advice(subject: Signposted, name: str) -> str | None:
    if name.startswith("_") or hasattr(type(subject), name):
        return None
    classes = {each.__name__: each for each in Signposted.__subclasses__()}
    own = next(called for called, each in classes.items() if isinstance(subject, each))
    for other, advice in _ADVICE[own].items():
        if name in vars(classes[other]):
            return f"A {own} has no {name!r}. That {advice.format(name=name)}"
    return None
