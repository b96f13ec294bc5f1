"""Takes the difference between tasks over to another design, which gets the same tasks, hard ones and all."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.chances import Parameter, parameters_of
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.edits import with_spreads, with_variation
from chainrisk_bayes.model.redundancy import redundant_nodes
from chainrisk_bayes.model.variation import KEY, following_panels
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.study import Study


class OnSameTasks(NamedTuple):
    """A design that states how its tasks differ. `paired` is as in `Posterior`.

    `borrowed` maps the spreads that take the draws of one with another name to that name.
    """

    model: Model
    paired: list[str]
    borrowed: dict[str, str]
    notices: list[Notice]


def on_tasks_of(study: Study, new: Model) -> OnSameTasks:
    """Return a design with the study's task variation, unless it states one of its own.

    A copy of a step is as that step is. Any other new error differs between tasks if some of the study's do.
    Panels go likewise.
    """
    old = study.model
    paired = study.posterior.paired
    if not (new.variation_is_auto or _repeats_choice(study, new)):
        return OnSameTasks(new, [], {}, [])
    were_open = {name for name, node in old.nodes.items() if _is_open(node)}
    known = _error_parameters(old, were_open)
    of_varied = _error_parameters(old, old.varied)
    of_paired = _error_parameters(old, paired)
    own = _added_errors(new, were_open)

    copies = [name for name in own if own[name] & of_varied]
    strangers = [name for name in own if old.varied and not own[name] & known]
    new = _varied_for({*old.varied, *new.varied, *copies, *strangers}, new, old)

    spreads = _spreads_for_panels(study, new)
    if spreads:
        new = with_spreads(new, {panel: spread.prior for panel, spread in spreads.items()})
    renamed = [panel for panel, spread in spreads.items() if spread.name != f"{panel}.spread"]
    borrowed = {f"{panel}.spread": spreads[panel].name for panel in renamed}
    strangers += [panel for panel in spreads if not _counterpart(old, new, panel)]
    paired_too = [name for name in own if own[name] & of_paired]
    return OnSameTasks(new, [*paired, *paired_too], borrowed, list(_borrowed(strangers)))


def _added_errors(new: Model, known: Collection[str]) -> dict[str, set[str]]:
    """Return the parameters of each error that may differ between tasks, but for the `known` nodes'."""
    added = [name for name, node in new.nodes.items() if _is_open(node) and name not in known]
    return {name: _error_parameters(new, [name]) for name in added}


def _varied_for(wanted: Collection[str], new: Model, old: Model) -> Model:
    """Return a design in which tasks differ for these nodes, by its own spread or else by the old design's."""
    varied = [name for name, node in new.nodes.items() if name in wanted and node.can_vary]
    if varied == list(new.varied):
        return new
    like = new if new.varied else old
    keys = like.document[KEY] if like.varied else {}
    return with_variation(new, {**keys, "affects": [*varied, *following_panels(new)]})


def _spreads_for_panels(study: Study, new: Model) -> dict[str, Parameter]:
    """Return the study's spread for each panel that lacks one: its counterpart's, or else the widest of any."""
    old = study.model
    of_panels = [spread for name in old.panels if (spread := old.nodes[name].spread)]
    on_offer = of_panels or [spread for node in old.nodes.values() if (spread := node.task_spread)]
    widest = max(on_offer, key=lambda spread: study.table[old.index[spread.name]].mean(), default=None)
    spreads = {}
    for panel in _independent_panels(new):
        counterpart = _counterpart(old, new, panel)
        if spread := (counterpart.spread if counterpart else widest):
            spreads[panel] = spread
    return spreads


def _independent_panels(model: Model) -> list[str]:
    return [name for name in model.panels if not model.nodes[name].spread]


def _counterpart(old: Model, new: Model, panel: str) -> Node | None:
    """Return the old design's panel of this name, or else one with a member in common."""
    if panel in old.panels:
        return old.nodes[panel]
    shared = (name for name, members in old.panels.items() if not set(members).isdisjoint(new.panels[panel]))
    return next((old.nodes[name] for name in shared), None)


def _is_open(node: Node | None) -> bool:
    """Return whether it matters to a node that tasks differ."""
    return node is not None and node.can_vary and node.may_or_may_not_err


def _error_parameters(model: Model, names: Collection[str]) -> set[str]:
    errors = [node.error for node in model.nodes.values() if node.name in names]
    return {parameter.name for error in errors for parameter in parameters_of(error)}


def _repeats_choice(study: Study, new: Model) -> bool:
    """Return whether a design states the `none` that a fit chose, as an edit of `result.pipeline` does."""
    return bool(study.posterior.paired) and study.model.document.get(KEY) == new.document.get(KEY) == "none"


def _borrowed(names: Collection[str]) -> Iterator[Notice]:
    if names:
        text = (
            f"Tasks that are hard for the first design are taken to be as hard for the new {listed(names, 6)}. No "
            "ledger has shown that."
        )
        yield notice("extrapolated", text, names)


def taken_as_alike(design: Study, other: Study) -> list[str]:
    """Return a design's redundant errors that differ between tasks in another, and that no ledger shows to be alike.

    A panel whose members err together only in the other design counts too.
    """
    model = design.model
    lost = [name for name in other.model.varied if _is_open(model.nodes.get(name)) and name not in model.varied]
    redundant = redundant_nodes(model) if lost else frozenset()
    errors = [name for name in lost if name in redundant and name not in design.posterior.paired]
    return errors + [panel for panel in _independent_panels(model) if _lacks_spread_of(other.model, model, panel)]


def _lacks_spread_of(other: Model, model: Model, panel: str) -> bool:
    counterpart = _counterpart(other, model, panel)
    has_spread = counterpart.spread if counterpart else other.varied_panels
    return bool(has_spread) and len(model.panels[panel]) > 1
