"""What the results of pipelines and of fault trees have in common."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.api.analysis import Analysis
from chainrisk_bayes.api.shown import Shown, jsonable
from chainrisk_bayes.api.storage import Stored, save_result
from chainrisk_bayes.errors import ChainRiskError, listed, suggest
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.inference.convergence import Mixing
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.model.names import array_name
from chainrisk_bayes.notices import texts
from chainrisk_bayes.report.display import Section
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.contributions import Contributions
from chainrisk_bayes.study.estimates import TopEstimate, estimates
from chainrisk_bayes.study.provenance import parameter_table
from chainrisk_bayes.version import __version__

_FEWEST_DRAWS = 40
_CAUSES_SHOWN = 5
_TOPS_EXPLAINED = 6


def one_top(top: str | None, names: Sequence[str]) -> str:
    """Return the top event that is meant, which may be left out when there is only one."""
    if top is None and len(names) == 1:
        return names[0]
    if top is None:
        raise ChainRiskError(f"Say which top event is meant: {listed(names)}.")
    if top not in names:
        raise ChainRiskError(f"There is no top event {top!r}. {suggest(top, names)}")
    return top


class BaseResult(Shown):
    """Draws of the parameters, and the top events' chances that follow from them."""

    def __init__(
        self, name: str, parameters: Mapping[str, Parameter], posterior: Posterior, evidence: Sequence[Evidence]
    ) -> None:
        self.name = name
        self._parameters, self._posterior, self._evidence = parameters, posterior, tuple(evidence)
        self._causes: dict[str, Contributions] = {}
        self._later_alarms: list[str] = []

    @property
    @abstractmethod
    def _tops(self) -> Mapping[str, TopEstimate]: ...

    @abstractmethod
    def _split(self, top: str) -> Contributions:
        """Compute a top event's contributions."""

    @abstractmethod
    def _subject(self) -> dict[str, Any]:
        """Return what was analysed as plain JSON, with its `kind`, for a saved result."""

    @property
    def _outcomes(self) -> Mapping[str, np.ndarray]:
        return {}

    @property
    def _scopes(self) -> Mapping[str, str]:
        """What work each parameter holds for, where that is not all of it."""
        return {}

    @property
    def _notices(self) -> list[str]:
        """Warnings that come from the subject rather than from the fit."""
        return []

    @property
    def _approximations(self) -> list[str]:
        return [n.text for n in self._posterior.notices if n.code in ("numerical_error", "approximation_too_rough")]

    @property
    def _alarms(self) -> list[str]:
        """The warnings that put figures in doubt, and so go wherever any figure is shown."""
        few = [f"Under {_FEWEST_DRAWS} draws are too few for an interval or a verdict."] * self._too_few_draws
        return [*texts(self._posterior.notices, "alarm"), *self._later_alarms, *few]

    @cached_property
    def _too_few_draws(self) -> bool:
        return self._posterior.table.shape[1] < _FEWEST_DRAWS and any(p.uncertain for p in self._parameters.values())

    def _has_causes(self, top: str) -> bool:
        return True

    def _more_sections(self) -> list[Section]:
        return []

    def _top(self, top: str | None) -> str:
        return one_top(top, list(self._tops))

    def _analysis(self, answer: Answer) -> Analysis:
        return Analysis._of(answer, alarms=tuple(self._alarms))

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(warning="in doubt: see the result's warnings") if self._alarms else table

    @property
    def warnings(self) -> list[str]:
        """What to know before relying on the figures, the gravest first.

        >>> import chainrisk_bayes as cr
        >>> cr.Pipeline(cr.stage("draft", 0.1), parameters={"spare": 0.2}).analyze().warnings
        ['Nothing uses spare, so neither its value nor counts on it change a result.']
        """
        notes = (note for found in self._causes.values() for note in found.notes)
        return list(dict.fromkeys([*self._alarms, *texts(self._posterior.notices, "warning"), *self._notices, *notes]))

    def summary(self) -> pd.DataFrame:
        """Return each top event's chance with its 90% credible interval, its verdict and its definition.

        >>> import chainrisk_bayes as cr
        >>> cr.example("loop").analyze().summary()["definition"].to_dict()
        {'wrong_answer': 'wrong', 'gave_up': 'escalated'}
        """
        tops = self._tops.values()
        table = estimates({name: top.draws for name, top in self._tops.items()}, "top_event").assign(
            target=np.array([top.target for top in tops], float),
            verdict=pd.Series([top.verdict for top in tops], list(self._tops), object),
            probability_met=np.array([top.probability_met for top in tops], float),
            definition=[top.definition for top in tops],
        )
        return self._marked(table.join(pd.DataFrame([top.extras or {} for top in tops], table.index)))

    def outcomes(self) -> pd.DataFrame:
        """Return the chance of each way in which a run can end.

        >>> import chainrisk_bayes as cr
        >>> cr.example("loop").analyze().outcomes()["mean"].idxmax()
        'correct'
        """
        return self._marked(estimates(self._outcomes, "outcome"))

    def parameters(self) -> pd.DataFrame:
        """Return each parameter with its source, and the `trials` that the ledgers hold on it, or are worth.

        >>> import chainrisk_bayes as cr
        >>> result = cr.example("tau-airline").fit(cr.example_path("tau-airline.counts.csv"))
        >>> result.parameters().loc["tools.recover", ["source", "trials"]].to_dict()
        {'source': 'measured', 'trials': 36.0}
        """
        return parameter_table(self._parameters, self._posterior, self._scopes)

    def contributions(self, top: str | None = None) -> pd.DataFrame:
        """Return each initiator's part of a top event's chance, largest first. The parts add up to that chance.

        >>> import chainrisk_bayes as cr
        >>> cr.example("router").analyze(seed=1).contributions().index[0]
        'long.error'
        """
        top = self._top(top)
        if top not in self._causes:
            found = self._causes[top] = self._split(top)
            chains = self._posterior.chains
            if (
                self._posterior.sampled
                and len(found.positions) == self._posterior.table.shape[1] >= 2000
                and chains > 1
            ):
                parts = {f"the contribution of {name} to {top}": part for name, part in found.parts.items()}
                self._later_alarms += texts(Mixing.of(parts, chains).notices())
        table = estimates(self._causes[top].parts, "initiator")
        table["share"] = table["mean"] / (table["mean"].sum() or np.nan)
        table = self._marked(table.sort_values("mean", ascending=False, kind="stable"))
        table.attrs["notes"] = self._causes[top].notes
        return table

    def diagnostics(self) -> pd.DataFrame:
        """Return R-hat and the effective draws of all that rests on NUTS. It is empty if every draw is exact.

        >>> import chainrisk_bayes as cr
        >>> result = cr.example("tau-repeats").fit(cr.example_path("tau-repeats.runs.csv"), seed=1)
        >>> result.diagnostics()["settled"].all().item()
        True
        """
        fit = self._posterior
        table = pd.DataFrame({"r_hat": fit.r_hat, "effective_draws": fit.effective_draws}, dtype=float)
        return table.assign(settled=[name not in fit.unsettled for name in table.index]).rename_axis("name")

    @cached_property
    def idata(self) -> Any:
        """The draws as ArviZ takes them: uncertain parameters and top events, with fixed numbers as constant data.

        >>> import chainrisk_bayes as cr
        >>> cr.example("serial").analyze(draws=400).idata["posterior"]["answer.error"].shape
        (4, 100)
        """
        return self._arrays()

    def _arrays(self) -> Any:
        import xarray as xr

        fit = self._posterior
        rows = dict(zip(self._parameters, fit.table, strict=True))
        fixed = {name: rows.pop(name)[0] for name, parameter in self._parameters.items() if not parameter.uncertain}
        rows |= {name: top.draws for name, top in self._tops.items()}
        coords = {"chain": np.arange(fit.chains), "draw": np.arange(fit.table.shape[1] // fit.chains)}

        def by_chain(draws: Mapping[str, np.ndarray]) -> Any:
            # Copies, so that work on `idata` cannot change the result.
            shaped = {
                array_name(name): (tuple(coords), row.reshape(fit.chains, -1).copy()) for name, row in draws.items()
            }
            return xr.Dataset(shaped, coords, {"inference_library": "chainrisk_bayes", "sample_dims": list(coords)})

        groups = {
            "posterior": by_chain(rows),
            "sample_stats": by_chain({"diverging": np.isin(np.arange(fit.table.shape[1]), fit.diverged)}),
            "constant_data": xr.Dataset({array_name(name): value for name, value in fixed.items()}),
        }
        return xr.DataTree.from_dict({name: group for name, group in groups.items() if group.data_vars})

    def to_dict(self) -> dict[str, Any]:
        """Return the figures, the warnings and the method as plain JSON.

        >>> import chainrisk_bayes as cr
        >>> cr.example("router").analyze(seed=1).to_dict()["top_events"]["wrong_answer"]["verdict"]
        'met'
        """
        causes = {top: self.contributions(top) for top in self._tops if self._has_causes(top)}
        tops = self.summary().drop(columns="warning", errors="ignore").to_dict("index")
        for top, table in causes.items():
            intervals = table[["low", "high"]].to_dict("index")
            tops[top] |= {"contributions": table["mean"].to_dict(), "contribution_intervals": intervals}
        fit = self._posterior
        return jsonable(
            {
                "name": self.name,
                "top_events": tops,
                "outcomes": estimates(self._outcomes).to_dict("index"),
                "parameters": self.parameters().to_dict("index"),
                "warnings": self.warnings,
                "approximations": self._approximations,
                "method": {
                    "version": __version__,
                    "draws": fit.table.shape[1],
                    "seed": fit.seed,
                    "sampled": fit.sampled,
                    "sampler": fit.sampler,
                    "diagnostics": self.diagnostics().to_dict("index"),
                    "ledgers": [{"source": ledger.source, "digest": ledger.digest} for ledger in self._evidence],
                },
            }
        )

    def save(self, path: PathLike) -> None:
        """Write one netCDF file, from which `load` gives a result that answers all that this one does.

        >>> import chainrisk_bayes as cr
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cr.example("loop").analyze().save(f"{folder}/loop.nc")
        ...     cr.load(f"{folder}/loop.nc").name
        'loop'
        """
        stored = Stored(self._subject(), self._posterior, self._evidence)
        save_result(path, stored, list(self._parameters), self._arrays())

    def _sections(self) -> list[Section]:
        explained = [top for top in self._tops if self._has_causes(top)][:_TOPS_EXPLAINED]
        causes = [
            Section(f"Main causes of {top} ({self._tops[top].definition})", self._main_causes(top)) for top in explained
        ]
        tops = self.summary()[["definition", "mean", "low", "high", "target", "verdict"]].dropna(axis=1, how="all")
        outcomes = estimates(self._outcomes, "outcome").query("mean > 0")[["mean", "low", "high"]]
        sources = Counter(ledger.source for ledger in self._evidence)
        named = listed(source if times == 1 else f"{source} ({times} of them)" for source, times in sources.items())
        basis = f"fitted to {named}" if sources else "from the priors"
        sections = [
            Section("In doubt", self._alarms, alarm=True),
            Section(f"{self.name}, {basis}: chance per run, with its 90% credible interval", tops),
            *causes,
            Section("Outcomes", outcomes),
            *self._more_sections(),
            Section("Approximations", self._approximations),
            Section("Warnings", [text for text in self.warnings if text not in (*self._alarms, *self._approximations)]),
        ]
        return [section for section in sections if len(section.body)]

    def _main_causes(self, top: str) -> pd.DataFrame:
        table = self.contributions(top).query("mean != 0")
        main = table.loc[table["mean"].abs().nlargest(_CAUSES_SHOWN).index]
        return main[["mean", "low", "high"]].assign(**{"share, %": 100 * main["share"]})
