"""The exact engine beside pgmpy and pyAgrum, its growth with size, many shocks, and the demo's start-up."""

import json
import sys
import warnings

import numpy as np

import chainrisk_bayes as cr
from benchmarks.measuring import figure, fresh, peak_gigabytes, timed
from chainrisk_bayes.exact.bayes_net import to_pgmpy
from chainrisk_bayes.exact.circuits import compiled
from tests.random_models import long_document

DRAWS = 4000
TOP = "wrong_answer"


def pyagrum_network(network):
    import pyagrum

    copy = pyagrum.BayesNet()
    for cpd in network.cpds:
        copy.add(pyagrum.LabelizedVariable(cpd.variable, "", [f"s{i}" for i in range(cpd.variable_card)]))
    for cpd in network.cpds:
        for parent in cpd.variables[1:]:
            copy.addArc(parent, cpd.variable)
    for cpd in network.cpds:
        copy.cpt(cpd.variable).fillWith(cpd.values.ravel(order="F").tolist())
    return copy


def peers(result):
    """Time inference alone: filling in each draw's tables, which a user of either would also pay for, is left out."""
    import pyagrum
    from pgmpy.inference import VariableElimination

    network = to_pgmpy(result.study.model, result.study.posterior.table[:, 0])
    copy, elimination = pyagrum_network(network), VariableElimination(network)

    def with_pyagrum(engine):
        inference = engine(copy)
        inference.setTargets({TOP})
        inference.makeInference()
        return inference.posterior(TOP)[1]

    runs = {
        "pgmpy, variable elimination": lambda: elimination.query([TOP], show_progress=False).values[1],
        "pyAgrum, lazy propagation": lambda: with_pyagrum(pyagrum.LazyPropagation),
        "pyAgrum, variable elimination": lambda: with_pyagrum(pyagrum.VariableElimination),
    }
    times = {}
    for name, run in runs.items():
        times[name], chance = timed(run, 3)
        np.testing.assert_allclose(chance, result.study.tops[TOP].draws[0], rtol=1e-9)
    return times


def against_peers():
    pipeline = cr.Pipeline(long_document(200))
    analyse = lambda: (result := pipeline.analyze(draws=DRAWS, seed=1), result.summary())[0]  # noqa: E731
    seconds, result = timed(analyse, 5)
    circuit, _ = timed(lambda: compiled(pipeline.model).evaluate(result.study.posterior.table), 5)
    times = peers(result)
    figure("200 nodes, 4 shocks: ours per draw, sampling included", f"{seconds / DRAWS * 1e6:.1f} µs")
    figure("  of which the circuit", f"{circuit / DRAWS * 1e6:.1f} µs")
    for name, each in times.items():
        figure(f"  {name}", f"{each * 1e3:.1f} ms")
    ratio = min(times.values()) / (seconds / DRAWS)
    figure("  the fastest peer over ours", f"{ratio:,.0f} x", "at least 200", ratio >= 200)
    figure("  contributions, all draws", f"{timed(result.contributions)[0]:.2f} s")


def whole_job(nodes):
    cr.example("loop").analyze().summary()  # Loads the kernels, which would flatter the ratio.
    document = long_document(nodes)
    seconds, _ = timed(lambda: cr.Pipeline(document).analyze(draws=DRAWS, seed=1).summary())
    print(json.dumps({"seconds": seconds, "gigabytes": peak_gigabytes()}))


def growth():
    small, large = (
        min((fresh("-m", "benchmarks.engine", str(n))[1] for _ in range(3)), key=lambda found: found["seconds"])
        for n in (200, 2000)
    )
    ratio = large["seconds"] / small["seconds"]
    figure(
        "reading, compiling and analysing 200 and 2,000 nodes", f"{small['seconds']:.2f} s, {large['seconds']:.2f} s"
    )
    figure("  ratio", f"{ratio:.1f} x", "at most 12", ratio <= 12)
    figure("  peak memory at 2,000", f"{large['gigabytes']:.2f} GB", "under 1", large["gigabytes"] < 1)


def many_shocks():
    pipeline = cr.Pipeline(long_document(200, shocks=30))
    seconds, summary = timed(lambda: pipeline.analyze(draws=DRAWS, seed=1).summary())
    stated = summary.loc[TOP, "relative_error"]
    figure(
        f"200 nodes, 30 shocks ({seconds:.1f} s): stated relative error",
        f"{stated:.1e}",
        "at most 1e-3",
        stated <= 1e-3,
    )

    result = cr.Pipeline(long_document(200, shocks=16)).analyze(draws=256, seed=1)
    exact, table = compiled(result.study.model), result.study.posterior.table
    truth = exact.evaluate(table, exact.summation(table, most_enumerated=2**16)).tops[TOP]
    stated, found = result.summary().loc[TOP, "relative_error"], result.study.tops[TOP].draws
    for name, statistic in (("mean", np.mean), ("95% point", lambda draws: np.quantile(draws, 0.95))):
        error = abs(statistic(found) / statistic(truth) - 1)
        figure(
            f"16 shocks: error of the {name} against full enumeration",
            f"{error:.1e}",
            f"stated {stated:.1e}",
            error <= stated,
        )


def start_up():
    demo = "analyze models/refund-assistant.yaml --ledger models/refund-assistant.counts.csv".split()  # noqa: SIM905
    ours, _ = fresh("-c", "from chainrisk_bayes.cli import main; main()", *demo, repeats=3)
    theirs, _ = fresh("-c", "import pymc, arviz", repeats=3)
    figure(
        "the demo without its report; importing PyMC and ArviZ",
        f"{ours:.2f} s; {theirs:.2f} s",
        "sooner",
        ours < theirs,
    )


def main():
    warnings.simplefilter("ignore", FutureWarning)
    against_peers()
    growth()
    many_shocks()
    start_up()


if __name__ == "__main__":
    whole_job(int(sys.argv[1])) if sys.argv[1:] else main()
