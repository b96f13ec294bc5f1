"""What can be compared between designs, and where they differ in more than design."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence

from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.model.chances import Parameter, parts
from chainrisk_bayes.model.circumstances import Condition
from chainrisk_bayes.model.covariates import Mix
from chainrisk_bayes.model.description import Combination, Model, When
from chainrisk_bayes.notices import Notice, notice


def shared_tops(designs: Mapping[str, Model], top: str | None) -> tuple[list[str], list[Notice]]:
    """Return the top events that mean the same in all designs, the one asked about first, and notices of the others."""
    models = list(designs.values())
    shared = []
    notices = []
    for name in dict.fromkeys(name for model in models for name in model.top_events):
        reason = _why_incomparable(name, models)
        if reason is None:
            shared.append(name)
        elif name == top:
            raise ChainRiskError(f"{name} cannot be compared: {reason}.")
        else:
            notices.append(
                notice("left_out", f"{name} is left out, and so is an expected loss that holds it: {reason}.", [name])
            )
    if not shared:
        own = "; ".join(f"{name} has {_tops_in_words(model)}" for name, model in designs.items())
        raise ChainRiskError(
            f"The designs have no top event in common: {own}. Give one the same name and definition in all."
        )
    return sorted(shared, key=lambda name: (name != top, models[0].top_events[name].timed)), notices


def _tops_in_words(model: Model) -> str:
    return listed(f"{name} ({top.when})" for name, top in model.top_events.items())


def _why_incomparable(name: str, models: Sequence[Model]) -> str | None:
    if any(name not in model.top_events for model in models):
        return "not every design has it"
    events = [model.top_events[name] for model in models]
    # The default top event names only the effects that its model has, and means the same with or without them.
    is_written = any(model.document.get("top_events") for model in models)
    if is_written and len({_unordered(event.when) for event in events}) > 1:
        return "the designs define it differently"
    return None


def _unordered(when: When) -> Hashable:
    """Return a definition in a form that does not depend on the order of its terms."""
    if isinstance(when, Combination):
        return when.operator, frozenset(map(_unordered, when.terms))
    return when


def differences_of_setting(baseline: Model, name: str, model: Model) -> Iterator[Notice]:
    """Yield notices where the design `name` has another mix of tasks, or other aims, than the baseline."""
    in_both = [condition for condition in model.conditions.values() if condition.name in baseline.conditions]
    differing = [own.name for own in in_both if _share_priors(own) != _share_priors(baseline.conditions[own.name])]
    covariates = [name for name in model.mix.names if name in baseline.mix.names]
    if covariates and not _same_mix(model.mix.marginal(covariates), baseline.mix.marginal(covariates)):
        differing += covariates
    if differing:
        text = f"{name}: the shares of {listed(differing)} differ, so part of the change is workload, not design."
        yield notice("not_like_for_like", text, differing)
    timed = [top.name for top in baseline.top_events.values() if top.timed]
    if timed and (model.deadline, model.budgets) != (baseline.deadline, baseline.budgets):
        text = f"{name} has another deadline or budget, so part of the change in {listed(timed)} is not design."
        yield notice("not_like_for_like", text, timed)
    if not _has_same_aims(baseline, model):
        text = f"{name} states other targets, losses or workload. The first design's are used for all."
        yield notice("not_like_for_like", text)


def _same_mix(first: Mix, second: Mix) -> bool:
    return first.points == second.points and all(map(math.isclose, first.shares, second.shares))


def _share_priors(condition: Condition) -> list[object]:
    return [part.prior if isinstance(part, Parameter) else None for part in parts(condition.shares)]


def _has_same_aims(baseline: Model, model: Model) -> bool:
    in_both = model.top_events.keys() & baseline.top_events.keys()
    same_targets = all(model.top_events[top].target == baseline.top_events[top].target for top in in_both)
    same_losses = model.losses == baseline.losses and _top_losses(model) == _top_losses(baseline)
    return same_targets and same_losses and model.workload == baseline.workload


def _top_losses(model: Model) -> dict[str, float]:
    return {top.name: top.loss for top in model.top_events.values() if top.loss is not None}
