"""How long runs take, how much they do and cost, and which node makes them late."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.timing.samples import MeasuredRuns, measure_runs
from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.model.description import Fact, Model, TopEvent
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.simulation.latencies import Z99
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.denoising import Estimate
from chainrisk_bayes.study.estimates import HIGH, LOW
from chainrisk_bayes.study.simulated import is_too_rare, simulated_chances, too_rare
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import percent

RUNS = 500_000
LEAST_RUNS = 1000
MOST_RUNS = 20_000_000
METHOD = (
    "A node starts when its last input arrives, and every call draws its latency and pays its cost afresh. Steps are "
    "executions of nodes, calls are those of stages with their retries, and effects are applied calls. Percentiles are "
    "over all runs, so they hold the uncertainty of the parameters too."
)
BLAME = (
    "A late run is put down to the node on its critical path that overran most: beyond its median in punctual runs, or "
    "by all its time when it ran again."
)


def timing(study: Study, runs: int) -> Answer:
    """Return percentiles of each measure, the chance of passing each limit, and the nodes behind late runs."""
    model = study.model
    runs = whole_number("runs", runs, LEAST_RUNS, MOST_RUNS)
    runs = math.ceil(runs / study.draws) * study.draws
    if model.deadline is not None and not model.durations:
        raise ChainRiskError("The model has a deadline but no `latency`. Give nodes one, such as {median: 1, p99: 5}.")

    measured = measure_runs(study, runs)
    percentiles = _percentile_table(measured)
    late_nodes = _late_nodes(model, measured.blamed)
    chances = _limit_chances(study)
    summaries = {name: chance.summary() for name, chance in chances.items()}
    means = {name: summary["mean"] for name, summary in summaries.items()}
    errors = {name: sample.standard_errors() for name, sample in measured.samples.items()}
    curves = {name: sample.exceedance() for name, sample in measured.samples.items()}
    details = {
        "Chance for one run": _frame(summaries, "event"),
        "What makes runs late": late_nodes,
        "Latencies in seconds": _latency_table(study),
        "Monte Carlo error of the percentiles": _frame(errors, "measure"),
    }
    return Answer(
        kind="timing",
        title="Time, cost and budgets",
        table=percentiles,
        conclusion=_conclusion(percentiles, chances, late_nodes),
        figures={"runs": runs, **means},
        details={title: table for title, table in details.items() if len(table)},
        notices=tuple(_notices(study, chances, late_nodes)),
        data={"curves": curves, "limits": measured.limits, "late": late_nodes},
    )


def _limit_chances(study: Study) -> dict[str, Estimate]:
    """Return the chances of `late` and `over_budget`, where the model sets such limits."""
    events = []
    if study.model.deadline:
        events.append(TopEvent("late", Fact("late")))
    if study.model.budgets:
        events.append(TopEvent("over_budget", Fact("over_budget")))
    tops = {top.when: top.name for top in study.model.top_events.values()}
    if all(event.when in tops for event in events):
        return {event.name: study.simulated[tops[event.when]] for event in events}
    return simulated_chances(study.model, events, study.table, study.latencies.draws, study.seed)


def _frame(rows: Mapping[str, Mapping[str, object]], index: str) -> pd.DataFrame:
    return pd.DataFrame.from_dict(dict(rows), orient="index").rename_axis(index)


def _percentile_table(measured: MeasuredRuns) -> pd.DataFrame:
    table = _frame({name: sample.percentiles() for name, sample in measured.samples.items()}, "measure")
    if measured.limits:
        table["limit"] = pd.Series(measured.limits, dtype=float)
        table["over_limit"] = pd.Series(measured.over_limit)
    return table


def _late_nodes(model: Model, blamed: np.ndarray) -> pd.DataFrame:
    """Return the share of the late runs that each node is behind, largest first."""
    counts = pd.Series(np.bincount(blamed, minlength=len(model.nodes)), pd.Index(list(model.nodes), name="node"))
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
    share = counts / len(blamed)
    return pd.DataFrame({"share": share, "monte_carlo_error": np.sqrt(share * (1 - share) / len(blamed))})


def _latency_table(study: Study) -> pd.DataFrame:
    rows = {}
    for duration, (median, log_deviation) in zip(study.model.durations.values(), study.latencies.draws, strict=True):
        observed = study.latencies.observed.get(duration.name, 0)
        rows[duration.name] = {
            **_median_and_interval("median", median),
            **_median_and_interval("p99", median * np.exp(Z99 * log_deviation)),
            "durations": observed,
            "source": "measured" if observed else duration.source,
        }
    return _frame(rows, "latency")


def _median_and_interval(label: str, draws: np.ndarray) -> dict[str, float]:
    median, low, high = np.quantile(draws, (0.5, LOW, HIGH))
    return {label: median, f"{label}_low": low, f"{label}_high": high}


def _notices(study: Study, chances: Mapping[str, Estimate], late_nodes: pd.DataFrame) -> Iterator[Notice]:
    yield from study.latencies.notices
    for name, chance in chances.items():
        if is_too_rare(chance):
            yield notice("simulation_too_short", too_rare(name, chance), [name])
    nodes = study.model.nodes.values()
    workers = [node for node in nodes if not (node.traits.ends_work or node.traits.polls)]
    untimed = [node.name for node in workers if node.latency is None]
    if study.model.durations and untimed:
        yield notice("left_out", f"With no `latency`, these take no time: {listed(untimed)}.", untimed)
    yield notice("method", METHOD)
    if len(late_nodes):
        yield notice("method", BLAME)


def _conclusion(percentiles: pd.DataFrame, chances: Mapping[str, Estimate], late_nodes: pd.DataFrame) -> Conclusion:
    durations = ""
    if "duration" in percentiles.index:
        median = _seconds(percentiles["p50"]["duration"])
        p99 = _seconds(percentiles["p99"]["duration"])
        durations = f"Half of all runs end within {median}, and 99% within {p99}."
    if not chances:
        steps = f"99.9% of runs take at most {percentiles['p99.9']['steps']:g} steps."
        unset = "For the chance of passing a limit, give the model a `deadline` or `budgets`."
        return Conclusion(durations, steps, step=unset) if durations else Conclusion(steps, step=unset)
    overruns = []
    for name, chance in chances.items():
        mean = chance.draws.mean()
        share = f"{percent(mean)} of" if mean else f"0 of {chance.runs:,} simulated"
        overruns.append(f"{share} runs {'miss the deadline' if name == 'late' else 'go over a budget'}")
    step = ""
    if len(late_nodes):
        worst = late_nodes.iloc[0]
        step = f"Speed up {worst.name} first: it is behind {worst['share']:.0%} of the late runs."
    return Conclusion(f"{', and '.join(overruns)}.", durations, step=step)


def _seconds(value: float) -> str:
    return f"{value:,.0f} s" if value >= 100 else f"{value:.3g} s"
