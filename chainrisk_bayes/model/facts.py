"""Reading the name of a fact, as top events and the headers of ledgers write it."""

from collections.abc import Sequence

from chainrisk_bayes.errors import ModelError, suggest
from chainrisk_bayes.model.description import EFFECT_FACTS, RUN_FACTS, Fact, Model
from chainrisk_bayes.wording import counted

_MOST_DIGITS = 8


def parse_fact(model: Model, text: str, *, columns: bool = False) -> Fact:
    """Return the fact that `text` names, or raise a `ModelError` that says what is wrong with it.

    With `columns`, ``ROUTER.route``, ``AGENT.path`` and ``NODE.attempts`` count as facts too.
    """
    if text in RUN_FACTS or text in model.shocks:
        return Fact(text)
    place, _, name = text.rpartition(".")
    node_name, *numbers = place.split("#")
    if node_name not in model.nodes:
        of_nodes = (f"{node.name}.{fact}" for node in model.nodes.values() for fact in node.facts)
        known = [*RUN_FACTS, *model.shocks, *of_nodes]
        raise ModelError(f"{text!r} is no outcome, shock or fact of a node. {suggest(text, known)}")
    node = model.nodes[node_name]
    names = node.columns if columns else node.facts
    if name not in names:
        raise ModelError(f"{text!r}: the {node.kind} {node_name!r} has no fact {name!r}. {suggest(name, names)}")
    if numbers and (name in EFFECT_FACTS or name == "attempts"):
        raise ModelError(f"{text!r}: {name} is over all of a node's executions. Write {node_name}.{name}.")
    return Fact(name, node_name, _attempts(model, text, node_name, numbers))


def _attempts(model: Model, text: str, node: str, numbers: Sequence[str]) -> tuple[int, ...]:
    loops = model.loops_around[node]
    if len(numbers) > len(loops):
        raise ModelError(
            f"{text!r} numbers {counted(len(numbers), 'attempt')}, but {node!r} is in {counted(len(loops), 'loop')}."
        )
    for number, loop in zip(numbers, loops, strict=False):
        is_whole = number.isdecimal() and len(number) <= _MOST_DIGITS
        if not (is_whole and 1 <= int(number) <= loop.attempts):
            raise ModelError(f"{text!r}: the loop of {loop.check!r} has attempts 1 to {loop.attempts}, not {number!r}.")
    return tuple(map(int, numbers))
