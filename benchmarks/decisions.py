"""Diagnoses, improvements, gates, variance shares and measurement plans, each beside its peer. All are synthetic."""

import time
from functools import partial

import numpy as np

import chainrisk_bayes as cr
from chainrisk_bayes.exact import circuits as exact
from tests.decision_cases import long_chain, placement_problem, settled_rate, undecided_pipeline
from tests.random_models import long_document


def timed(work):
    start = time.perf_counter()
    found = work()
    return time.perf_counter() - start, found


def analysis_time(pipeline, *, compiling):
    def analyse():
        if compiling:
            exact.compiled.cache_clear()
            exact.compile_structure.cache_clear()
        return timed(lambda: pipeline.analyze(seed=1).contributions("wrong_answer"))[0]

    return np.median([analyse() for _ in range(5)])


def placement_speed(name, pipeline, checks, **options):
    first, again = (analysis_time(pipeline, compiling=compiling) for compiling in (True, False))
    result = pipeline.analyze(seed=1)
    seconds, placed = timed(lambda: result.place_gates(checks, "wrong_answer", **options))
    print(
        f"placement over 100 places, {name}: {seconds:.2f} s for {len(placed.table)} gates; analyze with contributions "
        f"{first:.3f} s; ratio {seconds / first:.1f} (mark: 50); {seconds / again:.1f} if its circuit is compiled "
        "already"
    )


def recompiling():
    pipeline = long_chain(100)[0]
    pipeline.analyze(seed=1).contributions("wrong_answer")
    before = exact.compile_structure.cache_info().misses
    for i in range(10):
        pipeline.set_parameter(f"step {i}.error", {"mean": 0.05}).analyze(seed=1).contributions("wrong_answer")
    print(
        f"compilations for 10 changes of a parameter: {exact.compile_structure.cache_info().misses - before} (mark: 0)"
    )


def placement_quality(problems=40):
    gaps, lost = [], 0
    for seed in range(problems):
        result, checks, options = placement_problem(seed)
        best, beam = (result.place_gates(checks, **options, method=way).figures for way in ("exhaustive", "beam"))
        lost += best["found"] and not beam["found"]
        if best["found"] and best["cost"]:
            gaps.append(beam["cost"] / best["cost"] - 1)
    print(
        f"beam against exhaustive search, {len(gaps)} solvable pipelines of 12 places: worst excess cost "
        f"{max(gaps):.1%} (mark: 5%), optimal in {sum(gap < 1e-9 for gap in gaps)}, no placement found in {lost}"
    )


def variance_shares():
    from SALib.analyze import sobol
    from SALib.sample.sobol import sample
    from scipy.stats import beta

    pipeline = undecided_pipeline()
    priors = {name: parameter.prior for name, parameter in pipeline.model.parameters.items()}
    problem = {"num_vars": 3, "names": list(priors), "bounds": [[0, 1]] * 3}
    points = sample(problem, 2**14, calc_second_order=False, seed=1)
    draft, detect, send = (beta.ppf(column, p.a, p.b) for column, p in zip(points.T, priors.values(), strict=True))
    peer = sobol.analyze(problem, draft * (1 - detect) + (1 - draft) * send, calc_second_order=False, seed=1)
    table = pipeline.analyze(seed=1).sensitivity().table.loc[list(priors)]
    first, total = (
        np.abs(table[ours] - peer[key]).max() for ours, key in (("variance_share", "S1"), ("total_share", "ST"))
    )
    print(f"variance shares against SALib, 4,000 draws: largest difference {first:.3f} first order, {total:.3f} total")


def plans(campaigns=1000):
    pipeline = undecided_pipeline()
    curves = pipeline.analyze(seed=1).plan_measurement(trials=[50, 200]).data["curves"]
    for plan in curves[~curves["measure"].str.contains("wrong_answer|send")].to_dict("records"):
        rate = settled_rate(pipeline, "wrong_answer", plan, campaigns)
        print(
            f"plan {plan['measure']} x {plan['trials']}: stated {plan['probability_settled']:.3f}, simulated "
            f"{rate:.3f} (standard error {np.sqrt(rate * (1 - rate) / campaigns):.3f})"
        )


def speed():
    pipeline, checks = long_chain(100)
    placement_speed("a chain", pipeline, checks, target=0.05)
    placement_speed("the chain with a second limit", pipeline, checks, target=0.05, hold={"no_answer": 0.1})
    plain = cr.Pipeline(pipeline.model.document, shocks={})
    placement_speed("the chain with no shocks", plain, {"review": checks["review"] | {"blinded_by": []}}, target=0.05)
    branching = cr.Pipeline(long_document(150, shocks=2))
    steps = [name for name, node in branching.model.nodes.items() if node.has_defects and node.kind != "router"]
    checks = {"review": checks["review"] | {"after": steps[-100:], "blinded_by": "shock 0"}}
    assert len(checks["review"]["after"]) == 100
    target = branching.analyze(seed=1).summary().loc["wrong_answer", "mean"] / 4
    placement_speed("loops, routers and votes", branching, checks, target=target)


def weekly_questions():
    chain, _ = long_chain(200)
    steps = cr.serial(*(cr.stage(f"step {number}", {"mean": 0.002}) for number in range(199)))
    one_loop = cr.loop(steps, cr.check("verify", {"mean": 0.9}, false_alarm=0.02), attempts=2)
    pipelines = {
        "a chain": chain,
        "a chain whose tasks differ": cr.Pipeline(chain.model.document, task_variation={"spread": 2}),
        "loops, routers and votes": cr.Pipeline(long_document(200)),
        "one loop": cr.Pipeline(one_loop, top_events={"wrong_answer": "wrong"}),
    }
    questions = {
        "importance": lambda result: result.importance("wrong_answer"),
        "diagnose": lambda result: result.diagnose({"outcome": "wrong"}),
        "improvements": lambda result: result.improvements("wrong_answer"),
    }
    for ask in questions.values():  # So that no time goes to loading kernels.
        ask(long_chain(5)[0].analyze(seed=1))
    for name, pipeline in pipelines.items():
        seconds = {}
        for question, ask in questions.items():
            result = pipeline.analyze(seed=1)  # A new one, since a result keeps its trees.
            result.summary()
            seconds[question], _ = timed(partial(ask, result))
        peer = seconds.pop("importance")
        ratios = ", ".join(f"{question} {own / peer:.2f}" for question, own in seconds.items())
        print(f"200 nodes, {name}: importance {peer:.2f} s; ratios {ratios} (mark: 2)")


def main():
    weekly_questions()
    speed()
    recompiling()
    placement_quality()
    variance_shares()
    plans()


if __name__ == "__main__":
    main()
