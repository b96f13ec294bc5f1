"""The methods of pipelines and results on simulation, time, design review and circuit breakers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.review.findings import review
from chainrisk_bayes.analysis.tallied import tallied
from chainrisk_bayes.analysis.timing.breaker import Question, size_breaker
from chainrisk_bayes.analysis.timing.percentiles import timing
from chainrisk_bayes.api.analysis import Analysis
from chainrisk_bayes.api.cores import PipelineCore, ResultCore, checked_seed
from chainrisk_bayes.inference.priors import prior_means
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.simulation.latencies import draw_latencies, written_latencies
from chainrisk_bayes.simulation.options import At, NamedShares
from chainrisk_bayes.simulation.runs import simulate
from chainrisk_bayes.simulation.tally import tally
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.durations import Latencies, learn_latencies


class _Simulated(ABC):
    _model: Model

    @abstractmethod
    def _drawn(self, at: At, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the draws of the parameters and of the latencies that runs are made under."""

    @abstractmethod
    def _shown(self, answer: Answer) -> Analysis: ...

    def simulate(
        self,
        runs: int = 100_000,
        seed: int | None = None,
        *,
        at: At = None,
        inject: NamedShares = None,
        repeats: int = 1,
        columns: str | Iterable[str] | None = None,
        hide: NamedShares = None,
    ) -> pd.DataFrame:
        """Return a complete run ledger, which `fit` takes as it is, with each run's `first_cause`.

        Runs cycle through the draws of the parameters, so that frequencies match the analysis' means. To rehearse a
        campaign in one possible world, hold them `at` ``"means"``, one random ``"draw"``, the draw with a number, or
        ``{parameter: value}`` with the rest at their means; the frame's ``attrs["parameters"]`` then has the truth.

        `inject` forces a node's defect, ``NODE.timeout`` or a shock, in every run or as ``{name: share of runs}``.
        `repeats` makes that many of the runs trials of one `case`. `columns` keeps only some columns, and `hide`
        drops some or, as ``{name: share of runs}``, empties them. Both take columns, nodes and patterns with ``*``.

        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline({"nodes": {"draft": {"error": "unknown"}}})
        >>> ledger = pipeline.simulate(runs=10_000, seed=1, at={"draft.error": 0.2})
        >>> print(ledger["outcome"].eq("wrong").mean().round(1))
        0.2
        """
        table, latencies = self._drawn(at, seed := checked_seed(seed))
        return simulate(
            self._model, table, runs, seed,
            at=at, inject=inject, repeats=repeats, columns=columns, hide=hide, latencies=latencies,
        )  # fmt: skip

    def tally(
        self, runs: int = 1_000_000, seed: int | None = None, *, at: At = None, inject: NamedShares = None
    ) -> Analysis:
        """Count the runs of `simulate` by first escaped cause, outcome and top event, without keeping any rows.

        >>> import chainrisk_bayes as cr
        >>> pipeline = cr.Pipeline(cr.serial(cr.stage("retrieve", 0.1), cr.stage("answer", 0.2)))
        >>> pipeline.tally(seed=1).table["share"].round(2).to_dict()
        {'answer.error': 0.18, 'retrieve.error': 0.1}
        """
        table, latencies = self._drawn(at, seed := checked_seed(seed))
        found = tally(self._model, table, runs, seed, at=at, inject=inject, latencies=latencies)
        notes = ("Faults were injected, so these frequencies are not those of real work.",) if inject else ()
        return self._shown(tallied(self._model, found, notes))


class PipelineSimulation(_Simulated, PipelineCore):
    def _drawn(self, at: At, seed: int) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(at, Mapping) or at == "means":
            return prior_means(self._model.parameters)[:, None], written_latencies(self._model)
        table = self._prior_table(seed)
        return table, draw_latencies(self._model, table.shape[1], seed)

    def _shown(self, answer: Answer) -> Analysis:
        return Analysis._of(answer)

    def review(self, *, seed: int = 0) -> Analysis:
        """Return the flaws of the design, worst first: the place, the chance that wrong work gets there, the mend.

        Chances come from the priors; `Result.review` takes the posterior. The model's `waivers` set findings aside.

        >>> import chainrisk_bayes as cr
        >>> nodes = {"classify": {"error": 0.03}, "delete": {"error": 0, "action": "irreversible"}}
        >>> found = cr.Pipeline({"nodes": nodes, "edges": [["classify", "delete"]]}).review()
        >>> found.table.loc[1, ["finding", "at"]].tolist()
        ['unchecked_crossing', 'delete']
        """
        return self._shown(review(self._model, self._prior_table(seed)))


class ResultSimulation(_Simulated, ResultCore):
    @cached_property
    def _latencies(self) -> Latencies:
        return learn_latencies(self._model, self._evidence, self._posterior.table.shape[1], self._posterior.seed)

    def _drawn(self, at: At, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return self._posterior.table, self._latencies.draws

    def _shown(self, answer: Answer) -> Analysis:
        return self._analysis(answer)

    def review(self) -> Analysis:
        """Return `Pipeline.review`'s findings, with their chances under the posterior.

        >>> import chainrisk_bayes as cr
        >>> cr.example("account-closure").analyze(draws=100, seed=1).review().figures["unwatched_irreversible"]
        2
        """
        return self._shown(review(self._model, self._posterior.table))

    def timing(self, *, runs: int = 500_000) -> Analysis:
        """Return percentiles of duration, cost and steps, the chance of passing each limit, and what makes runs late.

        `runs` is rounded up, so that every draw gets the same number.

        >>> import chainrisk_bayes as cr
        >>> nodes = {"search": {"error": 0, "latency": {"median": 1, "p99": 5}}}
        >>> round(cr.Pipeline({"nodes": nodes, "deadline": 5}).analyze(seed=1).timing().figures["late"], 2)
        0.01
        """
        return self._shown(timing(self._model, self._posterior.table, self._latencies, runs, self._posterior.seed))

    def breaker(
        self,
        shock: str,
        *,
        window: float,
        top: str | None = None,
        anomaly: str | list[str] | None = None,
        normal: float | None = None,
        peak: float | None = None,
        count: int | None = None,
        percent: float | None = None,
        sliding: bool = False,
        false_trips: float = 1.0,
    ) -> Analysis:
        """Size a circuit breaker that trips at `count` anomalies, or `percent` of the runs, in `window` seconds.

        It gives the false trips a month, and the time and the runs with the top event `top` before it trips while
        `shock` lasts. It recommends the lowest threshold that stays within `false_trips` a month, in per cent if
        `percent` is given. `normal` and `peak` are runs an hour; `normal` defaults to the model's `workload`. `anomaly`
        is a top event, a fact or a list of them, by default any flag, detected defect or timeout. Windows follow one
        another unless `sliding`.

        >>> import chainrisk_bayes as cr
        >>> shocks = {"outage": {"probability": 0.001, "affects": ["draft"]}}
        >>> result = cr.Pipeline({"nodes": {"draft": {"error": 0.01}}, "shocks": shocks}).analyze(draws=10)
        >>> result.breaker("outage", window=300, normal=1200, anomaly="wrong").figures["recommended_count"]
        7
        """
        asked = Question(shock, window, top, anomaly, normal, peak, count, percent, sliding, false_trips)
        return self._shown(
            size_breaker(self._model, self._posterior.table, self._latencies, asked, self._posterior.seed)
        )
