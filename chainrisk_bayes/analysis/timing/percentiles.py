"""How long runs take, how much they do and cost, and which node makes them late."""

import numpy as np
import pandas as pd

from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.model.description import Fact, Model, TopEvent
from chainrisk_bayes.notices import methods, texts
from chainrisk_bayes.simulation.batches import ROUNDING, Batch, Simulation
from chainrisk_bayes.simulation.clock import DURATION, MEASURES, NODE_SECONDS, SLOWEST
from chainrisk_bayes.simulation.latencies import Z99
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.denoising import FEW_EVENTS, Estimate
from chainrisk_bayes.study.durations import Latencies
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.timed import simulated_chances

PERCENTILES = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99, "p99.9": 0.999}
LEAST_RUNS, MOST_RUNS, PILOT_CELLS = 1000, 20_000_000, 2_000_000
RUNS = 500_000
METHOD = (
    "A node starts when its last input arrives, and every call draws its latency and pays its cost afresh. Steps are "
    "executions of nodes, calls are those of stages with their retries, and effects are applied calls. Percentiles are "
    "over all runs, so they hold the uncertainty of the parameters too."
)
BLAME = (
    "A late run is put down to the node on its critical path that overran most: beyond its median in punctual runs, or "
    "by all its time on a repeated attempt."
)


def timing(study: Study, runs: int) -> Answer:
    """Return percentiles of each measure, the chance of passing each limit, and the nodes behind late runs."""
    model = study.model
    table = study.table
    latencies = study.latencies
    seed = study.seed
    draws = study.draws
    each = -(-whole_number("runs", runs, LEAST_RUNS, MOST_RUNS) // draws)
    if model.deadline is not None and not model.durations:
        raise ChainRiskError("The model has a deadline but no `latency`. Give nodes one, such as {median: 1, p99: 5}.")
    simulation = Simulation(model, table, each * draws, seed, latencies=latencies.draws)
    measured = _measured(simulation, _usual_seconds(simulation, latencies))
    nodes = model.nodes.values()
    absent = {"duration": not model.durations, "cost": not any(node.cost for node in nodes)}
    absent["effects"] = not any(node.is_effect for node in nodes) and "effects" not in model.budgets
    samples = {name: np.sort(measured[row]) for row, name in enumerate(MEASURES) if not absent.get(name)}
    limits = ({} if model.deadline is None else {"duration": model.deadline}) | dict(model.budgets)
    passed = {name: measured[MEASURES.index(name)] > limit * (1 + ROUNDING) for name, limit in limits.items()}

    notes = [METHOD, *texts(latencies.notices)]
    asked = [
        TopEvent(fact, Fact(fact))
        for fact, limit in (("late", model.deadline), ("over_budget", model.budgets))
        if limit
    ]
    chances = simulated_chances(model, asked, table, latencies.draws, seed) if asked else {}
    for name, chance in chances.items():
        if chance.events < FEW_EVENTS:
            notes.append(
                f"{name} happened in {chance.events} of {chance.runs:,} runs, too few for a credible interval."
            )
    summaries = {name: chance.summary() for name, chance in chances.items()}
    details = {"Chance for one run": _frame(summaries, "event")} if chances else {}
    culprits = _culprits(model, measured[SLOWEST][passed.get("duration", slice(0))])
    if len(culprits):
        details["What makes runs late"] = culprits
        notes.append(BLAME)
    if model.durations:
        details["Latencies in seconds"] = _latency_table(model, latencies)
        if untimed := [node.name for node in nodes if node.latency is None and not node.traits.ends_work]:
            notes.append(f"With no `latency`, these take no time: {listed(untimed)}.")
    details["Monte Carlo error of the percentiles"] = _frame({n: _errors(s) for n, s in samples.items()}, "measure")
    percentiles = _frame({name: _percentiles(sample) for name, sample in samples.items()}, "measure")
    if limits:
        percentiles["limit"] = pd.Series(limits, dtype=float)
        percentiles["over_limit"] = pd.Series({name: over.mean() for name, over in passed.items()})
    figures = {"runs": simulation.runs} | {name: summary["mean"] for name, summary in summaries.items()}
    return Answer(
        "timing",
        "Time, cost and budgets",
        percentiles,
        _advice(percentiles, chances, culprits),
        figures,
        details,
        methods(notes),
        {"curves": {name: _exceedance(sample) for name, sample in samples.items()}, "limits": limits, "late": culprits},
    )


def _frame(rows: dict[str, dict], index: str) -> pd.DataFrame:
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(index)


def _measured(simulation: Simulation, usual: dict[str, float], kept: tuple[str, ...] = ()) -> np.ndarray:
    measured = np.empty((NODE_SECONDS + len(kept), simulation.runs))

    def read(batch: Batch) -> None:
        measured[:, batch.rows] = batch.measure(usual, kept).transpose(1, 0, 2)[:, batch.used]

    for _ in simulation.each(read):
        pass
    return measured


def _usual_seconds(simulation: Simulation, latencies: Latencies) -> dict[str, float]:
    """Return each node's median seconds in the punctual runs of a short pilot. One that runs in none has no entry."""
    model = simulation.model
    if model.deadline is None:
        return {}
    kept = tuple(name for name, node in model.nodes.items() if node.latency is not None)
    runs = min(simulation.runs, max(PILOT_CELLS // len(kept), 200), 20_000)
    pilot = _measured(Simulation(model, simulation.table, runs, simulation.seed, latencies=latencies.draws), {}, kept)
    punctual = pilot[NODE_SECONDS:, pilot[DURATION] <= model.deadline * (1 + ROUNDING)]
    return {name: float(np.nanmedian(row)) for name, row in zip(kept, punctual, strict=True) if np.isfinite(row).any()}


def _at(ordered: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return ordered[np.clip(np.ceil(shares * len(ordered)).astype(int) - 1, 0, len(ordered) - 1)]


def _percentiles(ordered: np.ndarray) -> dict[str, float]:
    points = _at(ordered, np.array(list(PERCENTILES.values())))
    return {"mean": float(ordered.mean()), **dict(zip(PERCENTILES, points.tolist(), strict=True))}


def _errors(ordered: np.ndarray) -> dict[str, float]:
    """Return standard errors; a percentile's comes from that of its rank, which is binomial."""
    shares = np.array(list(PERCENTILES.values()))
    wobble = np.sqrt(shares * (1 - shares) / len(ordered))
    errors = (_at(ordered, shares + wobble) - _at(ordered, shares - wobble)) / 2
    return {
        "mean": float(ordered.std() / np.sqrt(len(ordered))),
        **dict(zip(PERCENTILES, errors.tolist(), strict=True)),
    }


def _exceedance(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return values, and the share of runs above each."""
    values = np.unique(_at(ordered, np.r_[np.linspace(0, 0.9, 200), 1 - np.geomspace(0.1, 10 / len(ordered), 300)]))
    return values, 1 - np.searchsorted(ordered, values, side="right") / len(ordered)


def _culprits(model: Model, slowest: np.ndarray) -> pd.DataFrame:
    late = pd.Series(np.bincount(slowest.astype(int), minlength=len(model.nodes)), pd.Index(model.nodes, name="node"))
    late = late[late > 0].sort_values(ascending=False, kind="stable")
    share = late / len(slowest)
    return pd.DataFrame({"share": share, "monte_carlo_error": np.sqrt(share * (1 - share) / len(slowest))})


def _latency_table(model: Model, latencies: Latencies) -> pd.DataFrame:
    rows = {}
    for (name, duration), (median, sigma) in zip(model.durations.items(), latencies.draws, strict=True):
        row: dict[str, object] = {}
        for label, drawn in (("median", median), ("p99", median * np.exp(Z99 * sigma))):
            row |= zip((label, f"{label}_low", f"{label}_high"), np.quantile(drawn, (0.5, 0.05, 0.95)), strict=True)
        observed = latencies.observed.get(name, 0)
        rows[name] = row | {"durations": observed, "source": "measured" if observed else duration.source}
    return _frame(rows, "latency")


def _advice(percentiles: pd.DataFrame, chances: dict[str, Estimate], culprits: pd.DataFrame) -> str:
    lines = []
    if "duration" in percentiles.index:
        half, most = percentiles["p50"]["duration"], percentiles["p99"]["duration"]
        lines.append(f"Half of all runs end within {_seconds(half)}, and 99% within {_seconds(most)}.")
    for name, chance in chances.items():
        share = f"{100 * chance.events / chance.runs:.3g}% of" if chance.events else f"None of {chance.runs:,}"
        lines.append(f"{share} runs {'miss the deadline' if name == 'late' else 'pass a budget'}.")
    if len(culprits):
        first, share = culprits.index[0], culprits["share"].iloc[0]
        lines.append(f"Speed up {first} first: it is behind {share:.0%} of the late runs.")
    if not chances:
        steps = percentiles["p99.9"]["steps"]
        lines.append(f"The model sets no `deadline` or `budgets`; 99.9% of runs take at most {steps:g} steps.")
    return " ".join(lines)


def _seconds(value: float) -> str:
    return f"{value:,.0f} s" if value >= 100 else f"{value:.3g} s"
