"""Synthetic placement problems and simulated measurement campaigns, for the tests and the benchmark."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd

import chainrisk_bayes as cr
from chainrisk_bayes.notices import notice
from chainrisk_bayes.study.study import Study
from tests.random_models import random_document


def _candidate(source, model, after, uncertain):
    detect = round(source.uniform(0.5, 0.95), 3)
    return {
        "after": after,
        "detect": {"mean": detect, "weight": 40} if uncertain else detect,
        "false_alarm": round(source.uniform(0, 0.03), 4),
        "recover": round(source.uniform(0.2, 1), 3),
        "cost": round(source.uniform(1, 6), 2),
        "blinded_by": [shock for shock in model.shocks if source.random() < 0.4],
    }


def placement_problem(seed, *, places=12, draws=200):
    """Return a result, a check for each place, and options whose target lies between no gate and all of them."""
    source, uncertain = random.Random(seed), seed % 4 != 0
    for attempt in range(100):
        document = random_document(100 * seed + attempt, size=places + 5, uncertain=uncertain, shocks=1)
        pipeline = cr.Pipeline(document | {"task_variation": "none"})
        steps = [name for name, node in pipeline.model.nodes.items() if node.has_defects and node.kind != "router"]
        if len(steps) >= places:
            break
    chosen = source.sample(steps, places)
    checks = {f"gate {i}": _candidate(source, pipeline.model, step, uncertain) for i, step in enumerate(chosen)}
    result = pipeline.analyze(draws=draws, seed=seed)
    gated = pipeline
    for name, keys in checks.items():
        gated = gated.insert_check(name=name, **keys)
    high, all_high = (found.summary()["high"] for found in (result, gated.analyze(draws=draws, seed=seed)))
    way = source.uniform(0.4, 0.9)
    options = {"top": "wrong_answer", "target": high["wrong_answer"] ** (1 - way) * all_high["wrong_answer"] ** way}
    if seed % 3 == 0:
        options["hold"] = {
            "no_answer": min(1, max(high["no_answer"], 0.15 * high["no_answer"] + 0.85 * all_high["no_answer"]))
        }
    return result, checks, options


def long_chain(places, seed=0):
    """Return a chain with two shocks, and one candidate check that may follow any step."""
    source = random.Random(seed)
    steps = [cr.stage(f"step {i}", {"mean": source.uniform(0.001, 0.02), "weight": 800}) for i in range(places)]
    shocks = {
        name: {"probability": {"mean": 0.004, "weight": 3000}, "affects": [f"step {i}" for i in hit], "fail": 0.5}
        for name in ("provider", "stale context")
        if (hit := source.sample(range(places), places // 5))
    }
    pipeline = cr.Pipeline(
        cr.serial(*steps), shocks=shocks, top_events={"wrong_answer": "wrong", "no_answer": "blocked"}
    )
    check = {"detect": {"between": [0.2, 0.3]}, "false_alarm": 0.002, "recover": 0.9, "blinded_by": "provider"}
    return pipeline, {"review": check}


def settled_rate(pipeline, top, plan, campaigns, seed=0):
    """Return how often a plan settles the verdict: draw a world from the priors, count in it, and fit for real."""
    source, names, settled = np.random.default_rng(seed), plan["measure"].split(" + "), 0
    worlds = pipeline.analyze(draws=campaigns, seed=seed + 1).idata["posterior"]
    for i in range(campaigns):
        events = [source.binomial(plan["trials"], worlds[name].values.ravel()[i]) for name in names]
        counts = pd.DataFrame({"parameter": names, "events": events, "trials": plan["trials"]})
        settled += pipeline.fit(counts, draws=4000, seed=i).study.tops[top].verdict != "undecided"
    return settled / campaigns


def undecided_pipeline():
    nodes = {
        "draft": {"error": {"mean": 0.15, "weight": 12}},
        "review": {"kind": "check", "detect": {"mean": 0.8, "weight": 15}},
        "send": {"error": {"mean": 0.004, "weight": 2000}},
    }
    tops = {"wrong_answer": {"when": "wrong", "target": 0.04}}
    return cr.Pipeline({"nodes": nodes, "edges": [["draft", "review", "send"]], "top_events": tops})


def with_refuted(result, name):
    """Return the result as if its ledger had refuted one fixed number."""
    alarm = notice("fixed_number_refuted", "The ledger refutes it.", [name])
    posterior = replace(result.study.posterior, refuted=[name], notices=[alarm])
    return cr.Result(result.pipeline, Study(result.pipeline.model, posterior))


def codes(analysis):
    return {notice.code for notice in analysis.notices}


def about(analysis, code):
    """Return the names that an analysis' notices with this code concern."""
    return {name for notice in analysis.notices if notice.code == code for name in notice.about}
