"""What has changed between two states of a system: what the user names, and what the new model says for itself."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from chainrisk_bayes.analysis.decisions.carrying import unchanged
from chainrisk_bayes.errors import ChainRiskError, suggest
from chainrisk_bayes.inference.pairing import open_errors
from chainrisk_bayes.model.chances import (
    Duration,
    Form,
    Parameter,
    Pooled,
    contexts_of,
    latents_of,
    parameters_of,
    parts,
    slopes_of,
)
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.edits import with_variation
from chainrisk_bayes.model.names import members_of, names_in
from chainrisk_bayes.model.variation import KEY, SPREAD
from chainrisk_bayes.study.study import Study


@dataclass(frozen=True)
class Change:
    """`restarted` has the old model's parameters and latencies that the new one does not share.

    Of those, the `rewritten` were not named, and are in the new model with another prior or meaning. The system may
    have changed even if nothing restarts, as when a loop gets one more attempt. The `shared` start again with something
    that was named, and so also for all else that uses them.
    """

    named: Sequence[str]
    restarted: frozenset[str]
    rewritten: Sequence[str]
    shared: Sequence[str]
    is_same_system: bool


def as_written(study: Study, model: Model) -> Model:
    """Return a model without what the study's fit chose for `task_variation`, so that all the evidence decides."""
    stated = model.document.get(KEY)
    paired = study.posterior.paired
    if not paired or stated != study.model.document.get(KEY):
        return model
    keys = stated if isinstance(stated, dict) and model.variation_is_auto else {}
    if stated == "none" or (keys.keys() == {"affects", "others"} and set(names_in(keys["affects"])) <= set(paired)):
        return with_variation(model, "auto")
    return model


def change_between(study: Study, old: Model, new: Model, changed: object) -> Change:
    """`old` is the study's model `as_written`."""
    written = names_in(changed)
    meant, shared = _meant(written, study.model, new)
    named = list(dict.fromkeys(written))
    same = unchanged(old, new) - _reshaped(old, new)
    same |= {name for name, latency in old.durations.items() if new.durations.get(name) == latency}
    own = [*old.parameters, *old.durations]
    restarted = _with_kin(old, meant.union(name for name in own if name not in same))
    restarted |= _spreads(study, old, new, restarted)
    in_new = {*new.parameters, *new.durations}
    rewritten = [name for name in own if name in in_new and name not in same and name not in meant]
    is_same = not (named or restarted) and _is_same_system(old, new)
    return Change(named, frozenset(restarted), rewritten, [name for name in own if name in shared], is_same)


def _meant(named: Iterable[object], old: Model, new: Model) -> tuple[set[str], set[str]]:
    """Return the parameters and latencies that some names stand for, and those of them that others use too.

    What a node shared with others, and no longer uses, is theirs alone and has not changed.
    """
    before = _names_of(old)
    now = _names_of(new) | {KEY: {SPREAD}, SPREAD: {SPREAD}}
    offered = now | before
    found: set[str] = set()
    shared: set[str] = set()
    for each in named:
        if not isinstance(each, str) or each not in offered:
            hint = suggest(each, list(offered))
            if "," in str(each):
                hint = "Give several names as a list, or in a command each with its own --changed."
            raise ChainRiskError(
                f"changed: there is no node, component, shock, condition or parameter {each!r}. {hint}"
            )
        in_use = now.get(each, set())
        found |= in_use | (before.get(each, set()) - _used_by_others(old, before, each))
        shared |= (in_use - {each}) & _used_by_others(new, now, each)
    return found, shared


def _used_by_others(model: Model, names: Mapping[str, set[str]], name: str) -> set[str]:
    """Return what the rest of a model uses, if a name is that of a node, shock or condition, or of one of its keys."""
    used = {owner: names[owner] for owner in (*model.shocks, *model.conditions)}
    used |= {node.name: _of_node(node) for node in model.nodes.values()}
    owner = name if name in used else name.partition("[")[0].rpartition(".")[0]
    if owner not in used:
        return set()
    members = model.panels.get(owner, model.nodes[owner].tools) if owner in model.nodes else ()
    return set().union(*(held for other, held in used.items() if other != owner and other not in members))


def _names_of(model: Model) -> dict[str, set[str]]:
    names = {name: {name} for name in (*model.parameters, *model.durations)}
    names |= {alias: {name} for alias, name in model.aliases.items()}
    for node in model.nodes.values():
        for key, form in {**node.forms, "latency": node.latency}.items():
            for owner in filter(None, (node.name, node.component)):
                if held := {name for name in _held(form) if owner == node.name or name.startswith(f"{owner}.")}:
                    names.setdefault(f"{owner}.{key}", set()).update(held)
                    names.setdefault(f"{owner}.{key.partition('[')[0]}", set()).update(held)
    for name, nodes in members_of(model.nodes).items():
        members = [model.nodes[member] for node in nodes for member in model.panels.get(node.name, node.tools)]
        names[name] = set().union(*map(_of_node, (*nodes, *members)))
    for name, condition in model.conditions.items():
        names[name] = _held(condition.shares)
    for name, shock in model.shocks.items():
        of_shock = {f"{name}.{key}": _held(getattr(shock, key)) for key in ("probability", "fail", "detect", "recover")}
        names |= {key: held for key, held in of_shock.items() if held}
        names[name] = set().union(*of_shock.values())
    if model.judge:
        names.setdefault("judge", set()).update(_held(model.judge.false_positive), _held(model.judge.false_negative))
    return names


def _held(form: Form | None) -> set[str]:
    """Return the parameters and latencies of a form, with the pool of any levels."""
    pools = [each.prior for each in parameters_of(form) if isinstance(each.prior, Pooled)]
    held = {part.name for part in parts(form) if isinstance(part, Parameter | Duration)}
    return held.union(*((pool.centre, pool.spread) for pool in pools))


def _of_node(node: Node) -> set[str]:
    held = _held(node.latency).union(*map(_held, node.forms.values()))
    if node.traits.polls:
        held |= {f"{node.name}.spread", *_held(node.spread)}
    return held


def _reshaped(old: Model, new: Model) -> set[str]:
    """Return the parameters of the chances that now depend on other things, which alters a level or a base."""

    def shape(form: Form | None) -> tuple[object, ...]:
        slopes = {(slope.covariate, slope.at is None) for slope in slopes_of(form)}
        return set(contexts_of(form)), set(latents_of(form)), slopes

    pairs: list[tuple[Form | None, Form | None]] = []
    for name in old.nodes.keys() & new.nodes.keys():
        pairs += ((form, new.nodes[name].forms.get(key)) for key, form in old.nodes[name].forms.items())
    for name in old.shocks.keys() & new.shocks.keys():
        pairs.append((old.shocks[name].probability, new.shocks[name].probability))
    return {name for before, after in pairs if shape(before) != shape(after) for name in _held(before) & _held(after)}


def _with_kin(model: Model, names: set[str]) -> set[str]:
    """Shares start again as a whole, and pooled levels with their pool."""
    shares = {name: name.rpartition("[")[0] for name, each in model.parameters.items() if each.role == "share"}
    groups = {group for name, group in shares.items() if name in names}
    kin = {name for name, group in shares.items() if group in groups}
    for name, parameter in model.parameters.items():
        prior = parameter.prior
        if isinstance(prior, Pooled) and not names.isdisjoint((prior.centre, prior.spread)):
            kin.add(name)
    return names | kin


def _spreads(study: Study, old: Model, new: Model, restarted: Collection[str]) -> set[str]:
    """Return the spreads that start again. One holds on as long as any of the steps that it was measured on does."""

    def are_all_new(forms: Iterable[Form]) -> bool:
        chances = [each.name for form in forms for each in parameters_of(form) if each.role == "chance"]
        return bool(chances) and all(name in restarted for name in chances)

    def stated(model: Model) -> object:
        written = model.document.get(KEY)
        return written.get("spread", "unknown") if isinstance(written, dict) else "unknown"

    is_restated = stated(old) != stated(new)
    paired = [name for name in study.posterior.paired if name not in old.panels]
    measured = study.model.varied or paired or open_errors(old)
    spreads = {SPREAD} if is_restated or are_all_new(old.nodes[name].error for name in measured) else set()
    for panel, members in old.panels.items():
        if is_restated or panel not in new.panels or are_all_new(old.nodes[name].detect for name in members):
            spreads.add(f"{panel}.spread")
    return spreads


def _is_same_system(old: Model, new: Model) -> bool:
    """Targets, waivers, losses, further top events and the workload may differ."""
    keys = ("nodes", "successors", "fallbacks", "schedule", "contexts", "parameters", "judge", "deadline", "budgets")
    tops = {name: top.when for name, top in new.top_events.items()}
    has_all_tops = all(tops.get(name) == top.when for name, top in old.top_events.items())
    return has_all_tops and all(getattr(old, key) == getattr(new, key) for key in keys)
