"""The state of a `Pipeline` and of a `Result`, on which each family of their methods is written."""

import numbers
import secrets
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from chainrisk_bayes.analysis.decisions.tiers import expected_loss, loss_table
from chainrisk_bayes.api.base_result import BaseResult, one_top
from chainrisk_bayes.api.shown import jsonable
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.exact.circuits import Chances, check_some_end_delivers, compiled
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.inference.priors import draw_parameters
from chainrisk_bayes.ledger.evidence import Evidence, Runs
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import texts
from chainrisk_bayes.report.display import Section
from chainrisk_bayes.study.contributions import Contributions, contributions
from chainrisk_bayes.study.durations import learn_latencies
from chainrisk_bayes.study.estimates import TopEstimate
from chainrisk_bayes.study.provenance import selected_work

if TYPE_CHECKING:
    from chainrisk_bayes.api.pipeline import Pipeline

DRAWS = 4000
MOST_VALUES = 250_000_000  # Parameters times draws: 2 GB.
_NOTEWORTHY_ERROR, _ALARMING_ERROR = 1e-6, 0.05


def checked_seed(seed: int | None) -> int:
    """Return the seed, or a new one to record, so that every result can be made again."""
    if seed is None:
        return secrets.randbelow(2**32)
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or seed < 0:
        raise ChainRiskError(f"seed has to be a whole number from 0 up, not {seed!r}.")
    return int(seed)


def checked_draws(draws: int, parameters: int) -> int:
    if isinstance(draws, bool) or not isinstance(draws, numbers.Integral) or draws < 1:
        raise ChainRiskError(f"draws has to be a whole number from 1 up, not {draws!r}.")
    if draws > (most := MOST_VALUES // (parameters + 25)):
        raise LimitError(f"With {parameters:,} parameters, the limit is {most:,} draws, not {draws:,}.")
    return int(draws)


class PipelineCore:
    _model: Model

    @classmethod
    def _of(cls, model: Model, source: str = "") -> Self:
        check_some_end_delivers(model, source)
        pipeline = cls.__new__(cls)
        pipeline._model = model
        return pipeline

    @property
    def name(self) -> str:
        """The model's name."""
        return self._model.name

    def _top(self, top: str | None) -> str:
        return one_top(top, list(self._model.top_events))

    def _prior_table(self, seed: int | None, draws: int = DRAWS) -> np.ndarray:
        parameters = self._model.parameters
        return draw_parameters(parameters, checked_draws(draws, len(parameters)), checked_seed(seed))


class ResultCore(BaseResult):
    def __init__(self, pipeline: "Pipeline", posterior: Posterior, evidence: Sequence[Evidence] = ()) -> None:
        self.pipeline = pipeline
        self._model = pipeline._model
        super().__init__(self._model.name, self._model.parameters, posterior, evidence)

    @cached_property
    def _chances(self) -> Chances:
        return compiled(self._model).evaluate(self._posterior.table)

    @cached_property
    def _timed(self) -> Mapping[str, Any]:
        if not any(top.timed for top in self._model.top_events.values()):
            return {}
        from chainrisk_bayes.study.timed import timed_top_events

        return timed_top_events(self._model, self._posterior.table, self._evidence, self._posterior.seed)

    @cached_property
    def _tops(self) -> Mapping[str, TopEstimate]:
        tops = {}
        for name, top in self._model.top_events.items():
            if top.timed:
                found = self._timed[name]
                verdict = found.verdict and ("undecided" if self._posterior.refuted else found.verdict)
                extras = {"monte_carlo_error": found.monte_carlo_error}
                tops[name] = TopEstimate(found.draws, str(top.when), top.target, found.probability_met, verdict, extras)
            else:
                draws, error = self._chances.tops[name], self._chances.errors.get(name)
                tops[name] = TopEstimate.judged(
                    draws, str(top.when), top.target, error=error, doubted=self._doubted(name)
                )
        return tops

    def _doubted(self, top: str) -> bool:
        """Whether a verdict would rest on a refuted number, on chains that disagree, or on too coarse a sample."""
        target = self._model.top_events[top].target
        hidden = target is not None and self._chances.tops[top].mean() <= target < 2 * self._chances.summation.unseen
        if hidden or self._too_few_draws:
            return True
        refuted = self._posterior.tainted
        rests_on = compiled(self._model).circuits_of(top)[0].parameters if refuted else ()
        return top in self._posterior.unsettled or not refuted.isdisjoint(rests_on)

    @property
    def _outcomes(self) -> Mapping[str, np.ndarray]:
        return self._chances.outcomes

    @cached_property
    def _scopes(self) -> Mapping[str, str]:
        return selected_work(self._model)

    @property
    def _approximations(self) -> list[str]:
        summation, errors = self._chances.summation, self._chances.errors
        stated = listed(f"{error:.1g} for {top}" for top, error in errors.items())
        return [
            *([f"{summation.method}. Relative error at most {stated}."] if errors else []),
            *super()._approximations,
        ]

    @property
    def _alarms(self) -> list[str]:
        rough = max(self._chances.errors.values(), default=0) > _ALARMING_ERROR
        return [*super()._alarms, *self._approximations[:rough]]

    @property
    def _notices(self) -> list[str]:
        notices = texts(self._model.notices)
        if self._chances.summation.sampled or max(self._chances.errors.values(), default=0) > _NOTEWORTHY_ERROR:
            notices.append(self._approximations[0])
        if any(isinstance(ledger, Runs) and ledger.durations for ledger in self._evidence):
            notices += learn_latencies(self._model, self._evidence, 1, self._posterior.seed).notes
        for name, found in self._timed.items():
            notices += [
                *found.notes,
                f"{name} comes from simulation, so contributions, trees and exports leave it out.",
            ]
        if selected := [name for name in self._scopes if name in self._posterior.informed]:
            notices.append(
                f"Each of {listed(selected)} holds for the work that reaches its route or fallback, which may be "
                "harder than the rest. Do not carry it over to other work."
            )
        return notices

    @property
    def _loss(self) -> np.ndarray | None:
        return expected_loss(self._model, self._outcomes, {name: top.draws for name, top in self._tops.items()})

    def _more_sections(self) -> list[Section]:
        loss = self._loss
        return [] if loss is None else [Section("Expected loss", loss_table(loss, self._model.workload))]

    def to_dict(self) -> dict[str, Any]:
        loss = self._loss
        table = None if loss is None else loss_table(loss, self._model.workload).to_dict("index")
        return super().to_dict() | ({} if table is None else {"expected_loss": jsonable(table)})

    def _has_causes(self, top: str) -> bool:
        return not self._model.top_events[top].timed

    def _split(self, top: str) -> Contributions:
        if not self._has_causes(top):
            raise ChainRiskError(
                f"{top} rests on a deadline or budget, so it comes from simulation and has no contributions."
            )
        return contributions(self._model, top, self._posterior.table, self._chances.summation)

    def _subject(self) -> dict[str, Any]:
        return {"kind": "pipeline", "model": self._model.document, "sources": self._model.sources}
