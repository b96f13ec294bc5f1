"""Whether a verdict would differ if counts on a node's own chance held the hits of its shocks too."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.counted_chances import CountedChances
from chainrisk_bayes.inference.counts import added
from chainrisk_bayes.ledger.counted import Counted, MeanChance, first_attempt, meaning
from chainrisk_bayes.ledger.evidence import Counts
from chainrisk_bayes.model.chances import Chance, Default, Parameter, base_of, contexts_of, parameters_of
from chainrisk_bayes.model.circumstances import Shock
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.base import BaseStudy
from chainrisk_bayes.study.verdicts import verdict

_LEAST_POSSIBLE = 0.05  # Counts that leave room for the hits in fewer of the draws cannot hold them.
_FEWEST_DRAWS = 40
_LOGIT_STEPS = 5
_EDGE = 1e-12


@dataclass(frozen=True)
class _Exposed:
    """Counts on the chance `key` of a node under `shocks`. `parameter` is that chance, or its base."""

    name: str
    trials: int
    counted: Counted
    parameter: Parameter
    node: Node
    key: str
    shocks: tuple[Shock, ...]

    def forms(self) -> Iterator[Chance]:
        for shock in self.shocks:
            yield from (shock.probability, shock.fail, shock.detect, shock.recover)
        if self.key in ("detect", "recover") and not self.node.traits.flags:
            yield from (self.node.error, self.node.detect)


def ambiguous_counts(study: BaseStudy, model: Model, study_at: Callable[[np.ndarray], BaseStudy]) -> list[Notice]:
    """Return the alarm, if there is cause. `study_at` gives the study with another table of draws."""
    targets = {name: top.target for name, top in model.top_events.items() if top.target is not None}
    exposed = list(_exposed(study, model)) if targets and model.shocks else []
    if not exposed:
        return []
    table, doubted = _without_hits(model, study.table, exposed)
    if not doubted:
        return []
    other = study_at(table)
    changes = {}
    for top, target in targets.items():
        as_given, otherwise = (verdict(each.chance(top).draws, target, each.accuracy(top)) for each in (study, other))
        if as_given != otherwise:
            changes[top] = f"{top} would be {otherwise} and not {as_given}"
    if not changes:
        return []
    rows = dict.fromkeys(f"{first_attempt(model, row.node.name)}.{_fact_for(row)}" for row in doubted)
    shocks = dict.fromkeys(shock.name for row in doubted for shock in row.shocks)
    text = (
        f"Counts on {listed(dict.fromkeys(row.name for row in doubted))} are taken to leave out the runs hit by "
        f"{listed(shocks)}. If they hold those, {listed(changes.values())}. For counts over all runs, write "
        f"{listed(rows)}, with the runs in which the node ran as trials. If they do leave them out, waive this alarm."
    )
    return [notice("counts_ambiguous", text, changes)]


def _fact_for(row: _Exposed) -> str:
    of_any_node = {"error": "defect", "recover": "recovered"}
    return of_any_node.get(row.key, "flagged" if row.node.traits.flags else "detected")


def _earlier(study: BaseStudy) -> Iterator[Mapping[str, tuple[int, int]]]:
    """Yield the earlier counts that still speak of a chance."""
    for period in study.history.periods:
        for ledger in study.history.weighing(period):
            if isinstance(ledger, Counts):
                shared = (name for name in ledger.totals if {name, f"{name}.base"} & period.parameters.keys())
                yield {name: ledger.totals[name] for name in shared}


def _exposed(study: BaseStudy, model: Model) -> Iterator[_Exposed]:
    totals = added(*(ledger.totals for ledger in study.evidence if isinstance(ledger, Counts)), *_earlier(study))
    on_chances: dict[Chance, tuple[str, int, Counted]] = {}
    for name, (_, trials) in totals.items():
        counted = meaning(model, name)
        if isinstance(counted, Parameter):
            on_chances[counted] = (name, trials, counted)
        elif isinstance(counted, MeanChance):
            on_chances[base_of(counted.form)] = (name, trials, counted)
    for node in model.nodes.values():
        for key in ("detect", "false_alarm") if node.traits.flags else ("error", "detect", "recover"):
            form = getattr(node, key)
            # A chance that is `by` a shock was counted with that shock in view.
            shocks = tuple(shock for shock in model.shocks_on[node.name] if shock.name not in contexts_of(form))
            for parameter in parameters_of(form):
                if shocks and parameter.uncertain and parameter in on_chances:
                    yield _Exposed(*on_chances[parameter], parameter, node, key, shocks)


def _without_hits(model: Model, table: np.ndarray, exposed: list[_Exposed]) -> tuple[np.ndarray, list[_Exposed]]:
    """Return about the draws that the other reading would give, and the counts that it changes."""
    forms = {form: _as_counted(form) for row in exposed for form in row.forms() if not isinstance(form, Default)}
    chances = CountedChances(model, [*forms.values(), *(row.counted for row in exposed)]).at(table)
    means: dict[Chance, np.ndarray] = {form: chances[counted] for form, counted in forms.items()}
    other = table.copy()
    possible = np.ones(table.shape[1], bool)
    largest: dict[str, float] = {}
    doubted = []
    for row in exposed:
        seen = chances[row.counted]
        # Other evidence holds the chance in place, by its share of the precision.
        share = min(1.0, row.trials * seen.var() / max(seen.mean() * (1 - seen.mean()), _EDGE))
        local = seen + share * (_local(row, seen, means) - seen)
        fits = (local >= 0) & (local <= 1)
        if fits.mean() < _LEAST_POSSIBLE:
            continue
        doubted.append(row)
        local = np.clip(local, 0, 1)
        shift = float(np.abs(local - seen).mean())
        if shift >= largest.get(row.parameter.name, 0.0):  # Nodes can share the parameter.
            largest[row.parameter.name] = shift
            possible &= fits
            _set_chance(model, other, row, local)
    return (np.ascontiguousarray(other[:, possible]) if possible.sum() >= _FEWEST_DRAWS else other), doubted


def _as_counted(form: Chance) -> Counted:
    return form if isinstance(form, Parameter) else MeanChance(form)


def _local(row: _Exposed, seen: np.ndarray, means: Mapping[Chance, np.ndarray]) -> np.ndarray:
    """Return the node's own chance, if the one that was `seen` holds the hits."""

    def mean(form: Chance) -> np.ndarray:
        return np.full_like(seen, form.value) if isinstance(form, Default) else means[form]

    hits = [mean(shock.probability) * mean(shock.fail) for shock in row.shocks]
    spared = np.maximum(np.prod([1 - hit for hit in hits], axis=0), _EDGE)
    if row.node.traits.flags:
        return seen / spared
    if row.key == "error":
        return 1 - (1 - seen) / spared
    # The trials of a barrier are then a mix of the node's own defects and of hits.
    own = mean(row.node.error)
    if row.key == "recover":
        own = own * mean(row.node.detect)
        hits = [hit * mean(shock.detect) for hit, shock in zip(hits, row.shocks, strict=True)]
    excess = sum(hit * (seen - mean(getattr(shock, row.key))) for hit, shock in zip(hits, row.shocks, strict=True))
    return seen + excess / np.maximum(own, _EDGE)


def _set_chance(model: Model, table: np.ndarray, row: _Exposed, chance: np.ndarray) -> None:
    """Set a parameter so that the counted chance has these draws. A base is moved until its mean does."""
    from scipy.special import expit, logit

    index = model.index[row.parameter.name]
    if isinstance(row.counted, Parameter):
        table[index] = chance
        return
    compiled = CountedChances(model, [row.counted])
    for _ in range(_LOGIT_STEPS):
        base, wanted, mean = logit(np.clip([table[index], chance, compiled.at(table)[row.counted]], _EDGE, 1 - _EDGE))
        table[index] = expit(base + wanted - mean)
