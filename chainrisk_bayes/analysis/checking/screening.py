"""A model with one addition, and how well it does at its mode, which picks the few that are worth a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from chainrisk_bayes.analysis.checking.leave_one_out import is_clear, total
from chainrisk_bayes.inference.fitting import sorted_evidence
from chainrisk_bayes.inference.priors import needing_nuts
from chainrisk_bayes.inference.sampling import Sampler
from chainrisk_bayes.inference.tasks import task_groups
from chainrisk_bayes.inference.workload import with_workload
from chainrisk_bayes.ledger.evidence import Counts, Evidence
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice


@dataclass(frozen=True)
class Proposal:
    """A model with one addition, and all the evidence under its names.

    `words` say what the addition is, to follow "Add", and `notices` what a user who takes it has to know.
    """

    kind: str
    words: str
    nodes: tuple[str, ...]
    model: Model
    evidence: Sequence[Evidence]
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Score:
    """Each run's or task's penalised log-likelihood at the `mode`, and how often it counts."""

    mode: Mapping[str, float]
    pointwise: np.ndarray
    counts: np.ndarray

    @property
    def value(self) -> float:
        return float(self.pointwise @ self.counts)

    def clearly_beats(self, other: "Score") -> bool:
        return is_clear(total(self.pointwise - other.pointwise, self.counts))


def score_at_mode(model: Model, evidence: Sequence[Evidence]) -> Score:
    """A parameter costs 1, as it will in elpd. Counts move the mode, but only the runs are scored."""
    parameters = model.parameters
    totals, likelihood = sorted_evidence(with_workload(model, evidence), evidence)
    assert likelihood is not None
    uncertain = [name for name, parameter in parameters.items() if parameter.uncertain]
    sampled = needing_nuts(parameters, totals, uncertain)
    mode = Sampler(parameters, sampled, totals, likelihood).peaks()[:, 0]
    _, counts, powers = task_groups(likelihood)
    pointwise = powers @ likelihood.log_likelihood.at(mode).pointwise - len(sampled) / counts.sum()
    return Score(dict(zip(parameters, mode.tolist(), strict=True)), pointwise, counts)


def unused_name(model: Model, wanted: str) -> str:
    taken = {*model.nodes, *model.contexts, *model.latents, *model.covariates, *model.top_events}
    for section in ("components", "parameters"):
        taken.update(model.document.get(section) or ())
    if wanted not in taken:
        return wanted
    numbered = (f"{wanted} {number}" for number in count(2))
    return next(name for name in numbered if name not in taken)


def counted_names(evidence: Sequence[Evidence]) -> set[str]:
    return {name for ledger in evidence if isinstance(ledger, Counts) for name in ledger.totals}


def with_counts_renamed(evidence: Sequence[Evidence], names: Mapping[str, str]) -> list[Evidence]:
    def renamed(counts: Counts) -> Counts:
        return replace(counts, rows=tuple(row._replace(name=names.get(row.name, row.name)) for row in counts.rows))

    return [renamed(ledger) if isinstance(ledger, Counts) else ledger for ledger in evidence]
