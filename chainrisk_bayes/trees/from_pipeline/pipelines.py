"""The fault tree of a pipeline's top event, written gate by gate with every loop unrolled."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache

from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.model.chances import TASK, WORK
from chainrisk_bayes.model.description import Model, When
from chainrisk_bayes.trees.agents.passages import PROBES
from chainrisk_bayes.trees.description import BasicEvent, Gate, Tree, varied_among
from chainrisk_bayes.trees.expressions import Value, parameters_in
from chainrisk_bayes.trees.from_pipeline.agents import watched_in
from chainrisk_bayes.trees.from_pipeline.draws import Draws
from chainrisk_bayes.trees.from_pipeline.facts import Facts
from chainrisk_bayes.trees.from_pipeline.sketch import Sketch
from chainrisk_bayes.trees.from_pipeline.unrolling import Unrolled

_ON_AGENTS = (
    "An agent's events stand for all the calls of a tool, so their chances are not those of one call. Each way to end "
    "has its exact probability, which is shared among the tools by how often each is the cause."
)


def pipeline_tree(
    model: Model, top: str, parameters: Mapping[str, Value], *, levels: int | None = None, whole: bool = False
) -> Tree:
    """Return a top event's tree. With `levels`, each latent is a choice among so many values.

    The `whole` tree is for importance and breakdowns: it also has the events that cannot happen or do not matter,
    and the gates that say which route a run takes.
    """
    event = model.top_events[top]
    if event.timed:
        raise ModelError(
            f"{top} rests on a deadline or budget, so only simulation gives its chance: it has no fault tree, cut "
            "sets, importance or improvements. A top event without `late` and `over_budget` has them."
        )
    sketch = Sketch()
    draws = Draws(model, sketch, levels, certain=whole)
    facts_with = cache(lambda watched: Facts(Unrolled(model, draws, watched)))
    whens = [event.when] if whole and model.agents else _whens_up_to(model, top)  # Others would add an agent's events.
    roots = [facts_with(watched_in(model, when)).when(when) for when in whens]
    facts = facts_with(watched_in(model, event.when))
    root = roots[-1]
    gate_ids = sketch.gate_ids(roots, draws.ids.by_name)
    occurrences = _all_occurrences(draws) if whole else _not_one_event(draws)
    splits = facts.splits() if whole else {}
    others = [part for parts in occurrences.values() for part in parts]
    for split in splits.values():
        others += split.values()
    label = top if str(event.when) == top else f"{top}: {event.when}"
    names, gates, events, houses = sketch.finish(root, top, label, others, all_events=whole)
    gates |= {name: replace(gate, label=draws.labels[name]) for name, gate in gates.items() if name in draws.labels}
    drawn = {names[number]: word for number, word in gate_ids.items() if number in names}
    ids = _all_ids(model, top, gates, draws.ids.by_name | drawn)

    def named(parts: Mapping[str, int]) -> dict[str, str]:
        return {key: names[part] for key, part in parts.items()}

    chances = {basic.chance for basic in events.values()}
    passages = tuple(passage for passage in draws.passages if not chances.isdisjoint(passage.outputs))
    used = set[str]().union(*(passage.names_used for passage in passages))
    events = _with_ballots(events if TASK in used else _lone_at_mean(events), model.latents)
    used.update(name for basic in events.values() for name in parameters_in(basic.chance))
    return Tree(
        model.name,
        (top,),
        gates,
        events,
        houses,
        parameters={name: value for name, value in parameters.items() if name in used},
        occurrences={item: tuple(map(names.__getitem__, parts)) for item, parts in occurrences.items()},
        splits={by: named(split) for by, split in splits.items()},
        latents=tuple(name for name in model.latents if name in used),
        whole=whole,
        passages=passages,
        notes=(_ON_AGENTS,) if passages else (),
        targets={} if event.target is None else {top: event.target},
        stated_ids=ids,
    )


def _whens_up_to(model: Model, top: str) -> list[When]:
    """Earlier top events are written first, so that a gate which one of them has too keeps its id."""
    position = list(model.top_events).index(top) + 1
    return [each.when for each in list(model.top_events.values())[:position] if not each.timed]


def _all_ids(model: Model, top: str, gates: Mapping[str, Gate], drawn: dict[str, str]) -> dict[str, str]:
    """Gates that are never drawn are numbered apart, or they would take the ids of another top event's gates."""
    position = list(model.top_events).index(top) + 1
    ids = drawn | {top: f"T{position}"}
    undrawn = [name for name, gate in gates.items() if name not in ids and gate.operator != "not"]
    return ids | {name: f"G{position}-{number}" for number, name in enumerate(undrawn, 1)}


def _all_occurrences(draws: Draws) -> dict[str, list[int]]:
    return draws.occurrences | {PROBES: draws.probes} if draws.probes else draws.occurrences


def _lone_at_mean(events: dict[str, BasicEvent]) -> dict[str, BasicEvent]:
    """An event that alone differs between tasks is independent of the rest, and its mean says all."""
    varied = varied_among(events, TASK)
    if len(varied) != 1:
        return events
    ((name, chance),) = varied.items()
    return events | {name: replace(events[name], chance=chance.arguments[0])}


def _with_ballots(events: dict[str, BasicEvent], latents: Collection[str]) -> dict[str, BasicEvent]:
    """Keep the ballots that a spread acts in. They are summed once a draw, so they hold nothing on a run's latents."""
    varied = {events[name].ballot for name in varied_among(events, WORK)}

    def belongs(event: BasicEvent) -> bool:
        return event.ballot in varied and not any(name in latents for name in parameters_in(event.chance))

    outside = [event for event in events.values() if event.ballot and not belongs(event)]
    return events | {event.name: replace(event, ballot="") for event in outside}


def _not_one_event(draws: Draws) -> dict[str, list[int]]:
    """Return the occurrences of the items that are more than one basic event."""
    return {item: parts for item, parts in draws.occurrences.items() if len(parts) > 1 or item in draws.levelled}
