"""Top events, contributions and the chances of ledger rows against a walk through every run of tangled models."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.priors import prior_means
from tests.enumerator import EFFECT_FACTS, STOPS, WORK, Layout, every_run

MOST_RUNS = 500
OWN_FACTS = {"check": ["flagged", "recovered", "wrong"], "stop": []}


class Tangle:
    """Draws edges at random, not block by block, so they cross and enter loops. Many chances are 0 or 1."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def chance(self, contexts=("task", "outage", "storm", "attempt")):
        if contexts and self.maybe(0.15):
            by = self.random.choice(contexts)
            first, second = (self.chance([other for other in contexts if other != by]) for _ in range(2))
            levels = ("easy", "hard") if by == "task" else ("active", "inactive")
            values = [first, second] if by == "attempt" else dict(zip(levels, (first, second), strict=True))
            return {"by": by, "values": values}
        return self.random.choice([0, 1]) if self.maybe(0.3) else round(self.random.uniform(0.1, 0.9), 2)

    def some(self, *keys):
        return {key: self.chance() for key in keys if self.maybe(0.4)}

    def shares(self, names, by, levels):
        def split():
            kept = self.random.sample(names, self.random.randint(1, len(names)))
            return {name: (i + 1) / math.comb(len(kept) + 1, 2) for i, name in enumerate(kept)}

        return {"by": by, "values": {level: split() for level in levels}} if self.maybe() else split()

    def node(self, inputs, successors):
        kinds = ["stage"] * 3
        if inputs:
            kinds += ["check"] * 4
        if len(successors) > 1:
            kinds.append("router")
        if inputs > 1:
            kinds += ["voter", "redundant"] * 2
        if self.maybe(0.3):
            kinds.append("stop")
        kind = self.random.choice(kinds)
        stop = self.random.choice(STOPS)
        if kind == "stop":
            return {"kind": kind, "outcome": stop}
        if kind == "check":
            return {"kind": kind, "detect": self.chance(), "on_flag": stop, **self.some("false_alarm", "recover")}
        keys = {"kind": kind, **({"component": "shared"} if self.maybe(0.3) else {"error": self.chance()})}
        if self.maybe(0.3):
            keys |= {
                "detect": self.chance(),
                **self.some("recover"),
                **({"on_unrecovered": stop} if self.maybe() else {}),
            }
        if kind == "router":
            return keys | {"routes": self.shares(successors, "task", ("easy", "hard"))}
        if kind != "stage":
            return keys | ({"select": self.chance()} if kind == "redundant" else self.some("agree"))
        if self.maybe(0.6):
            keys |= {"action": "write", "idempotent": self.maybe(0.2), "compensate": self.chance()}
        if self.maybe(0.25):
            keys |= {"timeout": self.chance(), "retries": self.random.randint(0, 2)}
            keys |= {"applied": self.chance(), **self.some("readback")} if "action" in keys else {}
        return keys

    def document(self):
        names = list("abcdefg"[: self.random.randint(3, 7)])
        pairs = [(names[i], names[j]) for j in range(len(names)) for i in range(j) if self.maybe(0.75 / (j - i))]
        after = {name: [target for source, target in pairs if source == name] for name in names}
        nodes = {name: self.node(sum(target == name for _, target in pairs), after[name]) for name in names}
        checks = [name for name in names if nodes[name]["kind"] == "check"]
        fallbacks = {(check, self.random.choice(after[check])) for check in checks if after[check] and self.maybe()}
        edges = [{"from": a, "to": b, "when": "flagged"} if (a, b) in fallbacks else [a, b] for a, b in pairs]
        for check in (check for check in checks if self.maybe(0.7)):
            start = self.random.choice(names[: names.index(check)])
            edges.append({"from": check, "to": start, "attempts": self.random.choice([1, 2, 2, 2, 3])})
        hittable = [name for name in names if nodes[name]["kind"] != "stop"] + ["shared"]
        shocks = {
            name: {"probability": self.chance(by), "affects": self.random.sample(hittable, 1 + (len(hittable) > 1))}
            | self.some("fail", "detect", "recover")
            for name, by in (("outage", []), ("storm", ["task", "outage"]))
        }
        task = self.shares(["easy", "hard"], "outage", ("active", "inactive"))
        return {
            "conditions": {"task": task if "by" in task else {"easy": 0.7, "hard": 0.3}},
            "components": {"shared": {"error": self.chance()}},
            "shocks": shocks,
            "nodes": nodes,
            "edges": edges,
        }


def tangled(seed, most_runs=MOST_RUNS):
    """Return the first valid model that has a loop or a fallback, and few enough runs."""
    tangle = Tangle(seed)
    while True:
        document = tangle.document()
        wanted = ["attempts", "when", "attempts"][: seed % 3 + 1]
        if Counter(wanted) - Counter(key for edge in document["edges"] for key in edge):
            continue
        try:
            cr.Pipeline(document)
        except cr.ChainRiskError:
            continue
        if 20 < sum(1 for _ in itertools.islice(every_run(document, scale=0.5), most_runs)) < most_runs:
            return document


def facts_of(document):
    layout, facts = Layout(document), [*EFFECT_FACTS, *document["shocks"]]
    for name, keys in layout.nodes.items():
        own = [*OWN_FACTS.get(keys["kind"], ["defect", "detected", "recovered", "wrong"]), "ran"]
        if "timeout" in keys:
            own.append("timed_out")
        if "action" in keys:
            own.append("applied")
        numbers = [range(1, layout.attempts[check] + 1) for check in layout.around[name]]
        for depth in range(len(numbers) + 1):
            for attempts in itertools.product(*numbers[:depth]):
                label = name + "".join(f"#{number}" for number in attempts)
                facts += [f"{label}.{fact}" for fact in own]
        facts += [f"{name}.{fact}" for fact in EFFECT_FACTS if "action" in keys]
    return facts


def with_tops(document, tops):
    return cr.Pipeline(document, top_events={name: {"when": when} for name, when in tops.items()}).analyze(draws=1)


def check_top_events(document, pick):
    facts, runs = facts_of(document), list(every_run(document))
    whens = [*WORK, *STOPS, *EFFECT_FACTS, *pick.sample(facts, 10)]
    whens += [[{"all": [pick.choice(facts), {"not": pick.choice(facts)}]}, pick.choice(whens)] for _ in range(3)]
    found = with_tops(document, {f"top {i}": when for i, when in enumerate(whens)}).summary()["mean"]
    for i, when in enumerate(whens):
        assert found[f"top {i}"] == pytest.approx(sum(r.chance for r in runs if r.holds(when)), rel=1e-10, abs=0), when


def check_contributions(document, pick):
    when, expected = [pick.choice(["wrong", {"not": "correct"}]), pick.choice(facts_of(document))], Counter()
    for point, weight in zip(*np.polynomial.legendre.leggauss(8), strict=True):
        for run in (run for run in every_run(document, scale=(point + 1) / 2) if run.holds(when)):
            expected.update({name: weight / 2 * run.chance * slope for name, slope in run.slopes.items()})
    expected["by_design"] = sum(run.chance for run in every_run(document, scale=1e-14) if run.holds(when))
    found = with_tops(document, {"top": when}).contributions()["mean"]
    for name in {*expected, *found.index}:
        assert found.get(name, 0) == pytest.approx(expected[name], rel=1e-6, abs=1e-8), name


def check_rows(document, pick):
    nodes = document["nodes"]
    columns = ["outcome", "task", *facts_of(document), *(f"{name}.attempts" for name in nodes)]
    columns += [f"{name}.route" for name, keys in nodes.items() if "routes" in keys]
    columns = sorted({"outcome", *pick.sample(columns, pick.randint(2, 14))})
    forced = [*document["shocks"], *(name for name, keys in nodes.items() if keys["kind"] not in ("check", "stop"))]
    forced += [f"{name}.timeout" for name, keys in nodes.items() if "timeout" in keys]
    rows, expected = [], []
    for injected in [None, *pick.sample(forced, 2)]:
        complete = Counter()
        for run in every_run(document, injected=injected):
            complete[tuple(map(run.cell, columns))] += run.chance
        for cells in pick.choices(list(complete), k=8):
            shown = {i: cell for i, cell in enumerate(cells) if cell is not None and pick.random() < 0.7}
            if shown:
                rows.append({"injected": injected} | {columns[i]: str(cell) for i, cell in shown.items()})
                expected.append(sum(p for row, p in complete.items() if all(row[i] == shown[i] for i in shown)))
    model = cr.Pipeline(document).model
    ledger = cr.read_ledger(pd.DataFrame(rows), blank="unobserved").opened.evidence(model)
    likelihood = Likelihood(model, [ledger])
    logs = likelihood.pointwise(prior_means(model.parameters)[:, None])[:, 0]
    assert likelihood.units.counts @ logs == pytest.approx(np.log(expected).sum(), rel=1e-10, abs=1e-10)


@pytest.mark.parametrize("check", [check_top_events, check_contributions, check_rows])
@pytest.mark.parametrize("seed", range(9))
def test_the_product_agrees_with_a_walk_through_every_run(check, seed):
    check(tangled(seed), random.Random(seed))
