"""A whole fit as the groups that ArviZ takes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from chainrisk_bayes.errors import warn
from chainrisk_bayes.exact.circuits import exact_chances
from chainrisk_bayes.exchange.adopting import figures_of
from chainrisk_bayes.exchange.dimensions import Label, families, free_name
from chainrisk_bayes.exchange.predicting import (
    PILOT_DRAWS,
    PredictedRuns,
    doubts_on_predictions,
    log_likelihood_of,
    predicted_tally,
)
from chainrisk_bayes.exchange.tallies import tallies_of
from chainrisk_bayes.inference.counted_chances import CountedChances
from chainrisk_bayes.inference.density import Density, log_densities
from chainrisk_bayes.inference.fitting import sorted_evidence
from chainrisk_bayes.inference.log_likelihood import LogLikelihood
from chainrisk_bayes.inference.priors import draw_parameters, generator
from chainrisk_bayes.model.names import array_name
from chainrisk_bayes.notices import texts
from chainrisk_bayes.study.checks.observed import thinned
from chainrisk_bayes.study.earlier import refuse_earlier
from chainrisk_bayes.study.study import Study

if TYPE_CHECKING:
    import xarray as xr

MOST_VALUES = 40_000_000  # Draws times tasks: 320 MB of log-likelihood.
_FEWEST_DRAWS = 400
_OF_SAMPLER = "The Hamiltonian at each draw, as the No-U-Turn sampler had it."
_WITHOUT_TRAJECTORIES = (
    "Minus the log posterior density on the unbounded scale, plus the kinetic energy of a fresh momentum. No "
    "trajectory made these draws, so it shows only how well they mix in density."
)

type _Coords = Mapping[str, Sequence[Label]]


def to_arviz(study: Study) -> "xr.DataTree":
    import xarray as xr

    refuse_earlier(study.history, "to_arviz")
    runs = PredictedRuns(study) if study.run_ledgers else None
    by_task = runs is not None and runs.tasks * min(study.draws, _FEWEST_DRAWS) <= MOST_VALUES
    width = 1 if runs is None else runs.tasks if by_task else runs.patterns
    groups = _Groups(study, max(MOST_VALUES // width, _FEWEST_DRAWS))
    groups.add_parameters()
    groups.add_statistics()
    groups.add_counts(with_log_likelihood=runs is None)
    if runs:
        groups.add_runs(runs, by_task)
        for text in _limits(study, runs.tasks, by_task, groups.draws):
            warn(text)
    attrs = {"inference_library": "chainrisk_bayes", "sample_dims": ["chain", "draw"]}
    datasets = {name: xr.Dataset(variables, attrs=attrs) for name, variables in groups.variables.items()}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs={"alarms": "\n".join(texts(study.alarms))}), **datasets})


def _limits(study: Study, tasks: int, by_task: bool, draws: int) -> list[str]:
    limits = []
    if not by_task:
        limits.append(
            f"{tasks:,} tasks are over the limit of {MOST_VALUES // _FEWEST_DRAWS:,} for a log likelihood by task, so "
            "it is left out, and runs are counted by pattern. compare_fits takes equal runs together."
        )
    if draws < study.draws:
        limits.append(f"Only {draws:,} of the {study.draws:,} draws are kept, so that {tasks:,} tasks fit in memory.")
    return [*limits, *doubts_on_predictions(study.observed)]


class _Groups:
    """Gathers the `variables` of each group, on at most so many draws."""

    def __init__(self, study: Study, most_draws: int) -> None:
        self._study = study
        self._model = study.model
        chains = study.posterior.chains
        length = study.draws // chains
        within_chain = np.linspace(0, length - 1, min(length, max(1, most_draws // chains))).astype(int)
        self._kept = np.add.outer(np.arange(chains) * length, within_chain).ravel()
        self._sample = {"chain": range(chains), "draw": range(len(within_chain))}
        self.draws = len(self._kept)
        self._random = generator(study.seed, "[predictive]")
        # Another seed, since exact draws of a parameter would otherwise follow those of its prior.
        prior = draw_parameters(study.parameters, self.draws, study.seed + 1)
        self._tables = {"posterior": study.table[:, self._kept], "prior": prior}
        self._totals, self._likelihood = sorted_evidence(study.model, study.evidence)
        if self._likelihood:
            self._likelihood.refine(thinned(study.table, PILOT_DRAWS))
        self.variables: dict[str, dict[str, xr.DataArray]] = {}

    def _add(self, group: str, name: str, values: np.ndarray, coords: _Coords) -> None:
        import xarray as xr

        shaped = values.reshape([len(labels) for labels in coords.values()])
        labelled = {dim: np.array(labels) for dim, labels in coords.items()}
        self.variables.setdefault(group, {})[name] = xr.DataArray(shaped, labelled, list(coords))

    def _add_draws(self, group: str, name: str, values: np.ndarray, coords: _Coords | None = None) -> None:
        self._add(group, name, values, {**self._sample, **(coords or {})})

    def add_parameters(self) -> None:
        tops = {
            "posterior": {name: self._study.chance(name).draws[self._kept] for name in self._study.top_names},
            "prior": exact_chances(self._model, self._tables["prior"]).tops,
        }
        family_of = {name: family for family in families(self._model) for name in family.members}
        for group, table in self._tables.items():
            rows = figures_of(self._model, table, tops[group])
            for name, row in rows.items():
                family = family_of.get(name)
                if family is None:
                    self._add_draws(group, array_name(name), row)
                elif name == family.members[0]:
                    members = np.column_stack([rows[member] for member in family.members])
                    self._add_draws(group, family.name, members, family.coords)
        for (name, parameter), row in zip(self._model.parameters.items(), self._study.table, strict=True):
            if not parameter.uncertain:
                self._add("constant_data", array_name(name), row[:1].copy(), {})

    def add_statistics(self) -> None:
        posterior = self._study.posterior
        self._add_draws("sample_stats", "diverging", np.isin(self._kept, posterior.diverged))
        names = [name for name, parameter in self._model.parameters.items() if parameter.uncertain]
        if posterior.energy:
            energy, meaning = np.array(posterior.energy)[self._kept], _OF_SAMPLER
        elif names and not (posterior.drawn_elsewhere or posterior.carried_from):  # Their density is not known here.
            energy, meaning = self._energy(names), _WITHOUT_TRAJECTORIES
        else:
            return
        self._add_draws("sample_stats", "energy", energy)
        self.variables["sample_stats"]["energy"].attrs["description"] = meaning

    def _energy(self, names: Sequence[str]) -> np.ndarray:
        table = self._tables["posterior"]
        function = self._likelihood.log_likelihood if self._likelihood else LogLikelihood.flat()
        density = Density(self._model.parameters, names, self._totals, table[:, 0], function)
        points = density.points(table, edge=1e-15)
        kinetic = self._random.gamma(points.shape[1] / 2, size=len(points))
        return kinetic - log_densities(points, density.target())

    def add_counts(self, *, with_log_likelihood: bool) -> None:
        tallies = tallies_of(self._model, self._study.evidence, self._totals)
        if not tallies:
            return
        grid = self._likelihood.grid if self._likelihood else None
        asked = CountedChances(self._model, [counted for tally in tallies for counted in tally.counted], grid)
        chances = {}
        for group, table in self._tables.items():
            chance_of = asked.at(table)
            chances[group] = [np.column_stack([chance_of[counted] for counted in tally.counted]) for tally in tallies]
            for tally, of_rows in zip(tallies, chances[group], strict=True):
                events = predicted_tally(tally, of_rows, self._random)
                self._add_draws(f"{group}_predictive", tally.name, events, {tally.dim: tally.labels})
        for tally in tallies:
            self._add("observed_data", tally.name, tally.events, {tally.dim: tally.labels})
            self._add("constant_data", f"trials of {tally.name}", tally.trials, {tally.dim: tally.labels})
        if with_log_likelihood:
            names, logs = log_likelihood_of(tallies, chances["posterior"])
            coords = {free_name(self._model, "counted"): names}
            self._add_draws("log_likelihood", free_name(self._model, "counts"), logs, coords)

    def add_runs(self, runs: PredictedRuns, by_task: bool) -> None:
        coords: _Coords
        if by_task:
            name, coords = free_name(self._model, "runs"), {"task": range(runs.tasks)}
            observed, predict = runs.observed(), runs.predicted
            self._add_draws("log_likelihood", name, runs.log_likelihood(self._tables["posterior"]), coords)
            codes = {free_name(self._model, "code"): range(len(runs.words))}
            self._add("constant_data", free_name(self._model, "patterns"), np.array(runs.words), codes)
        else:
            name, coords = free_name(self._model, "runs by pattern"), {"shown": runs.words}
            observed, predict = runs.observed_counts(), runs.predicted_counts
        self._add("observed_data", name, observed, coords)
        for group, table in self._tables.items():
            self._add_draws(f"{group}_predictive", name, predict(table, self._random), coords)
