"""Takes the difference between tasks over to another design, which gets the same tasks, hard ones and all."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.chances import parameters_of
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.edits import with_variation
from chainrisk_bayes.model.redundancy import redundant_nodes
from chainrisk_bayes.model.variation import KEY
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.study import Study


class OnSameTasks(NamedTuple):
    """A design that states how its tasks differ. `paired` is as in `Posterior`."""

    model: Model
    paired: list[str]
    notices: list[Notice]


def on_tasks_of(study: Study, new: Model) -> OnSameTasks:
    """Return a design with the study's task variation, unless it states one of its own.

    A copy of a step is as that step is. Any other new error differs between tasks if some of the study's do.
    """
    old = study.model
    paired = study.posterior.paired
    if not (new.variation_is_auto or _repeats_choice(study, new)):
        return OnSameTasks(new, [], [])
    added = [node for node in new.nodes.values() if _is_open(node) and not _is_open(old.nodes.get(node.name))]
    known = _error_parameters(old, [name for name, node in old.nodes.items() if _is_open(node)])
    of_varied = _error_parameters(old, old.varied)
    of_paired = _error_parameters(old, paired)
    own = {node.name: _error_parameters(new, [node.name]) for node in added}

    copies = [name for name in own if own[name] & of_varied]
    strangers = [name for name in own if old.varied and not own[name] & known]
    wanted = {*old.varied, *new.varied, *copies, *strangers}
    varied = [name for name, node in new.nodes.items() if name in wanted and node.can_vary]
    if varied != list(new.varied):
        like = new if new.varied else old
        keys = like.document[KEY] if like.varied else {}
        new = with_variation(new, {**keys, "affects": varied})
    return OnSameTasks(new, [*paired, *(name for name in own if own[name] & of_paired)], list(_borrowed(strangers)))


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
    """Return a design's redundant errors that differ between tasks in another, and that no ledger shows to be alike."""
    model = design.model
    lost = [name for name in other.model.varied if _is_open(model.nodes.get(name)) and name not in model.varied]
    if not lost:
        return []
    redundant = redundant_nodes(model)
    return [name for name in lost if name in redundant and name not in design.posterior.paired]
