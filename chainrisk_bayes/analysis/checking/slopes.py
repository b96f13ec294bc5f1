"""The slope that predicts errors best: on a ledger's numeric column, or on a step's place in a chain."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import networkx as nx
import numpy as np

from chainrisk_bayes.analysis.checking.same_runs import fingerprints
from chainrisk_bayes.analysis.checking.screening import (
    Proposal,
    Score,
    counted_names,
    score_at_mode,
    unused_name,
    with_counts_renamed,
)
from chainrisk_bayes.errors import LedgerError, ModelError, listed
from chainrisk_bayes.inference.priors import draw_parameters
from chainrisk_bayes.ledger.counted import has_meaning
from chainrisk_bayes.ledger.covariates import values_in
from chainrisk_bayes.ledger.evidence import Counts, Evidence, Runs
from chainrisk_bayes.ledger.reading import LedgerSource, OpenedLedger, open_together
from chainrisk_bayes.model.chances import Chance, Shares, parameters_of, slopes_of
from chainrisk_bayes.model.checker import Document, as_number, plain
from chainrisk_bayes.model.covariates import Covariate
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.model.redundancy import forward_graph
from chainrisk_bayes.model.workloads import with_open_workload
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.fitting import read_evidence
from chainrisk_bayes.study.study import Study

_MOST_COLUMNS = 20
_MOST_SINGLE_ERRORS = 8
_FEWEST_PLACES = 3
_PROMISING = 2.0  # A gain at the mode that is worth a fit.
_RESTATING = 0.8  # A column that explains this share of the log-likelihood only says again how the run went.
_LABEL = re.compile(r"(?i:(^|[\W_])(id|idx|index|seed)$|^unnamed)|[a-z]I[dD]$")
_CENTRINGS = 3
_FIRM = 1.0  # A prior's standard deviation in log odds, under which it says something of the mean.
_SLIGHT_SHIFT = 0.05  # In log odds.

type _Entry = tuple[str, str]  # The section and the name under which an `error` is written.


@dataclass(frozen=True)
class _Axis:
    """What the errors of `nodes` may rise or fall along. `at` has their places, if it is no column."""

    covariate: Covariate
    values: np.ndarray
    weights: np.ndarray
    nodes: tuple[str, ...]
    evidence: Sequence[Evidence]
    at: Mapping[str, int] = field(default_factory=dict)

    @property
    def xs(self) -> np.ndarray:
        return self.covariate.x(self.values)

    @property
    def deviation(self) -> float:
        return math.sqrt(np.cov(self.xs, aweights=self.weights, ddof=0))

    def centred(self) -> "_Axis":
        return self.centred_at(float(np.average(self.xs, weights=self.weights)))

    def centred_at(self, x: float) -> "_Axis":
        reference = float(self.covariate.values_at(np.array(x)))
        precision = self.deviation * (reference if self.covariate.is_log else self.covariate.unit)
        reference = round(reference, 2 - math.floor(math.log10(precision)))
        return replace(self, covariate=replace(self.covariate, reference=reference))


class SlopeSearch:
    """A fit keeps no column that its model has no use for, so its `ledgers` are read again, if they are at hand."""

    def __init__(self, study: Study, ledgers: Sequence[LedgerSource], nodes: Sequence[str]) -> None:
        self.notices: list[Notice] = []
        self.tried: list[str] = []
        self._study = study
        self._ledgers = ledgers
        self._model = with_open_workload(study.model)  # So that a new covariate is taken jointly with it.
        self._nodes = [name for name in nodes or study.model.nodes if study.model.nodes[name].may_or_may_not_err]

    def best(self) -> Proposal | None:
        axes = [*self._along_columns(), *self._along_chains()]
        if not axes:
            return None
        self.tried = list(dict.fromkeys(axis.covariate.name for axis in axes))
        as_written = score_at_mode(self._study.model, self._study.evidence).value
        for axis, score in sorted(map(self._scored, axes), key=lambda pair: -pair[1].value):
            name = axis.covariate.name
            if not axis.at and score.value > (1 - _RESTATING) * as_written:
                self._leave_out([name], "it all but settles how a run went, as a score or a row's number may.")
                continue
            narrowed, score = self._narrowed(axis, score)
            if score.value - as_written < _PROMISING:
                return None
            if not axis.at and axis.values.min() == 0 and name not in self._model.covariates:
                text = f"{name} was not tried on the log scale, since it holds 0. Add 1, or leave unknown cells empty."
                self.notices.append(notice("left_out", text, [name]))
            return self._keeping_means(narrowed, score)
        return None

    def _scored(self, axis: _Axis) -> tuple[_Axis, Score]:
        proposal = _with_slope(self._model, axis)
        return axis, score_at_mode(proposal.model, proposal.evidence)

    def _leave_out(self, names: Sequence[str], reason: str) -> None:
        found = notice("left_out", f"No slope is proposed on {listed(names, 8)}: {reason}", names)
        if found not in self.notices:
            self.notices.append(found)

    # What to try

    def _along_columns(self) -> Iterator[_Axis]:
        model = self._model
        for name in model.free_covariates:
            nodes = [node for node in self._nodes if not _has_slope(model.nodes[node].error, name)]
            yield from _axes_of(model, name, nodes, self._study.evidence)
        unreadable = []
        for name in self._unused_columns() if self._nodes else ():
            try:
                evidence = self._read(model.covariates.get(name, Covariate(name)))
            except (LedgerError, ModelError) as error:
                if self._is_mostly_numbers(name):
                    self._leave_out([name], str(error))
                else:
                    unreadable.append(name)
                continue
            if fingerprints(evidence, without=[name, *model.free_covariates]) == self._fitted_runs:
                yield from _axes_of(model, name, self._nodes, evidence)
            else:
                self._leave_out([name], "the ledgers no longer hold the runs that were fitted. Fit them again.")
        if unreadable:
            text = f"No slope was tried on {listed(unreadable, 8)}: that takes plain numbers, and a name that is free."
            self.notices.append(notice("method", text, unreadable))

    def _is_mostly_numbers(self, name: str) -> bool:
        opened = [ledger for ledger in open_together(self._ledgers, self._model) if isinstance(ledger, OpenedLedger)]
        cells = [cell for ledger in opened if name in ledger.names for cell in ledger.table([name])[name].drop_nulls()]
        return 2 * sum(as_number(cell) is not None for cell in cells) > len(cells)

    @property
    def _fitted_runs(self) -> list[tuple[str, str | None]]:
        return fingerprints(self._study.evidence, without=self._model.free_covariates)

    def _unused_columns(self) -> list[str]:
        notices = [found for ledger in self._study.evidence if isinstance(ledger, Runs) for found in ledger.notices]
        unused = [header for found in notices if found.code == "columns_unused" for header in found.about]
        headers = [header for header in dict.fromkeys(unused) if not _LABEL.search(header)]
        if not headers:
            return []
        if not self._ledgers:
            self._leave_out(headers, "this result keeps only the columns that it used. Fit the ledgers again.")
            return []
        try:
            opened = open_together(self._ledgers, self._model)
        except LedgerError as error:
            self._leave_out(headers, f"the ledgers cannot be read again. {error}")
            return []
        parts = [part for ledger in opened if isinstance(ledger, OpenedLedger) for part in ledger.parts]
        names = list(dict.fromkeys(each.name for part in parts for each in part.columns if each.header in headers))
        if beyond := names[_MOST_COLUMNS:]:
            self._leave_out(beyond, f"only {_MOST_COLUMNS} columns are tried. Map others to None in `columns`.")
        return names[:_MOST_COLUMNS]

    def _read(self, covariate: Covariate) -> list[Evidence]:
        """Return the evidence with one more column. Of the model that reads it, only the covariate matters."""
        axis = _Axis(covariate, covariate.values_at(np.arange(2.0)), np.ones(2), tuple(self._nodes), ())
        runs = read_evidence(_with_slope(self._model, axis).model, self._ledgers)
        counts = [ledger for ledger in self._study.evidence if isinstance(ledger, Counts)]
        return [*(ledger for ledger in runs if isinstance(ledger, Runs)), *counts]

    def _along_chains(self) -> Iterator[_Axis]:
        model = self._model
        sharing: dict[Chance, list[str]] = {}
        for name, node in model.nodes.items():
            if all(slope.at is None for slope in slopes_of(node.error)):  # Else the model has its own places.
                sharing.setdefault(node.error, []).append(name)
        for nodes in sharing.values():
            if len(nodes) < _FEWEST_PLACES or set(nodes).isdisjoint(self._nodes):
                continue
            places = _places(model, nodes)
            if max(places.values()) >= _FEWEST_PLACES:
                values = np.array(list(places.values()), float)
                linear = Covariate(unused_name(model, "place"))
                yield from _on_each_scale(
                    _Axis(linear, values, np.ones(len(nodes)), tuple(nodes), self._study.evidence, places)
                )

    # What to propose

    def _narrowed(self, axis: _Axis, score: Score) -> tuple[_Axis, Score]:
        """Keep one slope for all the errors, unless one on a single error is clearly better."""
        entries = _by_entry(self._model, axis.nodes)
        if axis.at or not 1 < len(entries) <= _MOST_SINGLE_ERRORS:
            return axis, score
        singles = [self._scored(replace(axis, nodes=tuple(nodes))) for nodes in entries.values()]
        single, of_single = max(singles, key=lambda pair: pair[1].value)
        return (single, of_single) if of_single.clearly_beats(score) else (axis, score)

    def _keeping_means(self, axis: _Axis, score: Score) -> Proposal | None:
        """A slope makes a prior that of the chance at the reference, which is put where that is still the mean."""
        name = axis.covariate.name
        if _is_new(self._model, name):
            for _ in range(_CENTRINGS):
                axis, score = self._scored(axis.centred_at(_Bases(self._model, axis, score).x_of_mean()))
            if not axis.at:  # Its bins follow its scale.
                axis = replace(axis, evidence=self._read(axis.covariate))
        moved = _Bases(self._model, axis, score).nodes_moved()
        if moved:
            reason = (
                f"it may predict the errors of {listed(moved, 8)}, but would move the mean that the model states for "
                "them. To try it, write the slope yourself, and give what was measured as a counts ledger."
            )
            self._leave_out([name], reason)
        nodes = tuple(node for node in axis.nodes if node not in moved)
        if not nodes or (moved and axis.at):
            return None
        return _with_slope(self._model, replace(axis, nodes=nodes))


def _has_slope(form: Chance | Shares, covariate: str) -> bool:
    return any(slope.covariate == covariate for slope in slopes_of(form))


def _is_new(model: Model, covariate: str) -> bool:
    """Whether no chance has a slope on it yet, so that its reference can still be moved."""
    return not any(_has_slope(form, covariate) for form in model.forms())


def _axes_of(model: Model, name: str, nodes: Sequence[str], evidence: Sequence[Evidence]) -> Iterator[_Axis]:
    ledgers = [ledger for ledger in evidence if isinstance(ledger, Runs)]
    values = np.concatenate([values_in(runs, [name])[:, 0] for runs in ledgers])
    filled = ~np.isnan(values)
    distinct = set(values[filled].tolist())
    # Noughts and ones are a label: a condition, or the outcome again.
    if not nodes or len(distinct) < 2 or (distinct == {0, 1} and name not in model.covariates):
        return
    weights = np.concatenate([runs.counts for runs in ledgers])
    axis = _Axis(model.covariates.get(name, Covariate(name)), values[filled], weights[filled], tuple(nodes), evidence)
    if name not in model.covariates:
        yield from _on_each_scale(axis)
    else:
        yield axis.centred() if _is_new(model, name) else axis


def _on_each_scale(axis: _Axis) -> Iterator[_Axis]:
    name = axis.covariate.name
    covariates = [Covariate(name, "log", 1.0)] if axis.values.min() > 0 else []
    covariates.append(Covariate(name, unit=1.0 if axis.at else _round(axis.deviation)))
    for covariate in covariates:
        yield replace(axis, covariate=covariate).centred()


def _round(number: float) -> float:
    return float(f"{number:.1g}")


def _places(model: Model, nodes: Sequence[str]) -> dict[str, int]:
    """Return how many of these nodes the work has been through, at most, when it leaves each of them."""
    graph: nx.DiGraph = forward_graph(model)
    members = set(nodes)
    passed: dict[str, int] = {}
    for name in model.nodes:
        passed[name] = max((passed[source] for source in graph.predecessors(name)), default=0) + (name in members)
    return {name: passed[name] for name in nodes}


# The model with a slope


def _by_entry(model: Model, nodes: Sequence[str]) -> dict[_Entry, list[str]]:
    """Return the nodes by where their `error` is written: in their own entry, or in their component's."""
    written = plain(model.document["nodes"])
    entries: dict[_Entry, list[str]] = {}
    for name in nodes:
        is_own = "error" in (written[name] or {})
        entries.setdefault(("nodes", name) if is_own else ("components", str(model.nodes[name].component)), []).append(
            name
        )
    return entries


def _with_slope(model: Model, axis: _Axis) -> Proposal:
    covariate = axis.covariate
    name = covariate.name
    document = plain(model.document)
    if _is_new(model, name):
        covariates = document.get("covariates") or {}
        scale = {"scale": "log"} if covariate.is_log else {"unit": covariate.unit}
        document["covariates"] = covariates | {
            name: (covariates.get(name) or scale) | {"reference": covariate.reference}
        }
    slope: Document = {"normal": [0, _round(2 / axis.deviation)]}
    entries = _by_entry(model, axis.nodes)
    if len(entries) > 1:
        shared = unused_name(model, f"{name} slope")
        document["parameters"] = {**(document.get("parameters") or {}), shared: slope}
        slope = {"use": shared}
    for section, owner in entries:
        keys = document[section][owner]
        if not (isinstance(keys["error"], dict) and "base" in keys["error"]):
            keys["error"] = {"base": keys["error"]}
        keys["error"]["slopes"] = {**(keys["error"].get("slopes") or {}), name: slope}
    for node, place in axis.at.items():
        document["nodes"][node]["at"] = {**dict(model.nodes[node].at), name: place}
    sloped = read_model(document)

    nodes = tuple(node for node in model.nodes if sloped.nodes[node].error != model.nodes[node].error)
    along = "their place in the chain" if axis.at else name
    words = f"a slope on {along}, on the {covariate.scale} scale, for the errors of {listed(nodes, 8)}"
    texts = []
    if _is_new(model, name):
        texts.append(f"Each `base` is the chance where {name} is {covariate.reference:g}, and there about its mean.")
    if not axis.at:
        texts.append(f"The slope holds only if {name} is known before the run, and is no result of how it went.")
    counted = counted_names(axis.evidence)
    bases = {old: new for node in nodes for old, new in _bases(model, sloped, node) if old in counted}
    renamed = {old: new for old, new in bases.items() if not has_meaning(sloped, old)}
    if renamed:
        texts.append(
            f"The counts on {listed(renamed)} are now on {listed(renamed.values())}: rename them to fit again."
        )
    evidence = with_counts_renamed(axis.evidence, renamed)
    return Proposal(
        "slope", words, nodes, sloped, evidence, (notice("method", " ".join(texts), nodes),) if texts else ()
    )


def _bases(model: Model, sloped: Model, node: str) -> Iterator[tuple[str, str]]:
    """Return the names of the chances in a node's `error`, without the slope and with it."""
    errors = (each.nodes[node].error for each in (model, sloped))
    before, after = ([part.name for part in parameters_of(error) if part.role == "chance"] for error in errors)
    return zip(before, after, strict=True)


class _Bases:
    """The chances under a new slope at their mode, and how firm their priors are."""

    def __init__(self, model: Model, axis: _Axis, score: Score) -> None:
        from scipy.special import logit

        sloped = _with_slope(model, axis).model
        slopes = slopes_of(sloped.nodes[axis.nodes[0]].error)
        self._slope = next(score.mode[each.parameter.name] for each in slopes if each.covariate == axis.covariate.name)
        self._axis = axis
        self._names = {node: [name for _, name in _bases(model, sloped, node)] for node in axis.nodes}
        self._logits = {
            name: float(logit(score.mode[name]))
            for names in self._names.values()
            for name in names
            if 0 < score.mode[name] < 1
        }
        priors = logit(np.clip(draw_parameters(sloped.parameters, 400, seed=0), 1e-12, 1 - 1e-12))
        self._doubts = {name: float(priors[sloped.index[name]].std()) for name in self._logits}

    def _shift(self, name: str, reference: float = 0.0) -> float:
        """Return the log odds by which a chance's mean exceeds its base, if that is its value at this x."""
        from scipy.special import expit, logit

        chances = expit(self._logits[name] + self._slope * (self._axis.xs - reference))
        return float(logit(np.average(chances, weights=self._axis.weights))) - self._logits[name]

    def x_of_mean(self) -> float:
        """Return the x at which the chance with the firmest prior equals its mean."""
        from scipy.optimize import brentq

        firmest = min(self._doubts, key=self._doubts.__getitem__)
        return float(brentq(lambda x: self._shift(firmest, x), self._axis.xs.min(), self._axis.xs.max()))

    def nodes_moved(self) -> list[str]:
        """Return the nodes with a firm prior or a fixed number that would no longer be their mean."""
        moved = {
            name
            for name, doubt in self._doubts.items()
            if doubt < _FIRM and abs(self._shift(name)) > max(_SLIGHT_SHIFT, doubt / 2)
        }
        return [node for node, names in self._names.items() if not moved.isdisjoint(names)]
