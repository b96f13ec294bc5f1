"""The likelihood of an agent's recorded calls, against a walk through every run that it can make."""

import dataclasses
import math
from collections import defaultdict

import numpy as np
import pytest
from scipy import special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.inference.borrowing import draw_table
from chainrisk_bayes.inference.condensing import condensed
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.priors import draw_parameters, prior_means
from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, Runs
from chainrisk_bayes.model.description import OUTCOMES
from chainrisk_bayes.model.paths import ToolCall, path_text
from chainrisk_bayes.study.fitting import fit_study

MOVES = {
    "start": {"search": 0.7, "book": 0.2, "finish": 0.1},
    "search": {"book": 0.5, "search": 0.2, "verify": 0.1, "finish": 0.2},
    "search.detected": {"search": 0.6, "hand over": 0.3, "finish": 0.1},
    "book": {"verify": 0.4, "search": 0.2, "finish": 0.4},
    "verify": {"finish": 0.7, "book": 0.3},
}
TOOLS = {
    "search": {"error": 0.2, "detect": 0.5, "recover": 0.9},
    "book": {"error": {"base": 0.1, "slopes": {"step": 1.0}}, "detect": 0.3, "on_unrecovered": "clarified"},
    "verify": {"kind": "check", "detect": 0.7, "false_alarm": 0.1, "recover": 0.6},
    "hand over": {"kind": "stop", "outcome": "escalated"},
}
STEPS = 4
WALKED = {
    "shocks": {"outage": {"probability": 0.1, "affects": ["verify"], "fail": 0.5}},
    "nodes": {
        "intake": {"error": 0.15},
        "assistant": {"kind": "agent", "steps": STEPS, "tools": TOOLS, "next": {"by": "last", "values": MOVES}},
    },
    "edges": [["intake", "assistant"]],
}


def ways_of_call(tool, step, work, outage):
    """Yield the chance, the work that is left, and the facts."""
    if tool == "hand over":
        yield 1, "escalated", {}
    elif tool == "verify":
        flags = (0.7 if work == "wrong" else 0.1) * (0.5 if outage else 1)
        yield 1 - flags, work, {"flagged": False}
        yield flags * 0.6, "correct", {"flagged": True}
        yield flags * 0.4, work, {"flagged": True}
    else:
        error = 0.2 if tool == "search" else special.expit(special.logit(0.1) + math.log(step))
        detect, recover, unrecovered = (0.5, 0.9, "wrong") if tool == "search" else (0.3, 0, "clarified")
        yield 1 - error, work, {"detected": False}
        yield error * (1 - detect), "wrong", {"detected": False}
        yield error * detect * recover, work, {"detected": True}
        yield error * detect * (1 - recover), unrecovered, {"detected": True}


def walk(chance, work, outage, row="start", calls=()):
    for option, share in MOVES[row].items():
        if option == "finish" or len(calls) == STEPS:
            yield chance * share, calls, work if option == "finish" else "blocked"
            continue
        for way, left, facts in ways_of_call(option, len(calls) + 1, work, outage):
            made = (*calls, (option, facts | {"wrong": left == "wrong"}))
            if way and left in ("correct", "wrong"):
                after = "search.detected" if option == "search" and facts["detected"] else option
                yield from walk(chance * share * way, left, outage, after, made)
            elif way:
                yield chance * share * way, made, left


def runs_of(columns):
    """Return a ledger with these cells, in which None is empty."""
    values = {name: tuple(dict.fromkeys(filter(None, cells))) for name, cells in columns.items()}
    values |= {"outcome": OUTCOMES, "search.ran": ("no", "yes")}
    codes = [[values[name].index(cell) if cell else EMPTY for cell in cells] for name, cells in columns.items()]
    ones = np.ones(len(codes[0]), np.int64)
    return Runs("runs", "", {name: values[name] for name in columns}, np.array(codes).T, ones, ones, NO_CASE * ones)


@pytest.mark.parametrize("step_by_step", [False, True])
@pytest.mark.parametrize("recorded", [(), ("detected", "flagged"), ("wrong",)])
def test_a_recorded_path_has_the_chance_of_the_runs_that_show_it(recorded, step_by_step):
    right = defaultdict(float)
    for outage, of_outage in ((True, 0.1), (False, 0.9)):
        for work, of_work in (("wrong", 0.15), ("correct", 0.85)):
            for chance, calls, outcome in walk(of_outage * of_work, work, outage):
                path = path_text(
                    ToolCall(tool, tuple(pair for pair in facts.items() if pair[0] in recorded))
                    for tool, facts in calls
                )
                for cells in ((path, outcome), (path, None), (None, outcome)):
                    right[cells] += chance
    rows = list(right)[:: 1 if len(right) < 400 else 3]
    columns = dict(zip(("assistant.path", "outcome"), zip(*rows, strict=True), strict=True))
    if step_by_step:  # Any column of a tool, even an empty one.
        columns["search.ran"] = [None] * len(rows)
    model = cr.Pipeline(WALKED).model
    likelihood = Likelihood(model, [runs_of(columns)], checked=False)
    assert bool(likelihood.moves) != step_by_step
    at = likelihood.log_likelihood.at(prior_means(model.parameters))
    assert at.total == pytest.approx(sum(math.log(right[row]) for row in rows), rel=1e-12)
    if step_by_step:
        assert np.exp(at.pointwise[likelihood.unit_of]) == pytest.approx([right[row] for row in rows], rel=1e-10)


def test_a_move_that_next_rules_out_is_refused_with_its_row():
    runs = runs_of({"assistant.path": ["search", "verify"], "outcome": ["correct", "correct"]})
    with pytest.raises(cr.ChainRiskError, match=r"no run of this model has assistant\.path = verify"):
        fit_study(cr.Pipeline(WALKED).model, [runs])


def drawn_runs(size, errors, moves, steps, seed=0):
    """Synthetic runs. The last row of `moves` starts, and its last column finishes."""
    random = np.random.default_rng(seed)
    cumulative = np.cumsum(moves, axis=1)
    paths, outcomes = [], []
    for _ in range(size):
        calls = []
        while (tool := np.searchsorted(cumulative[calls[-1] if calls else -1], random.random())) < len(errors):
            if len(calls) == steps:
                break
            calls.append(tool)
        is_correct = random.random() < np.prod(1 - errors[calls])
        outcomes.append("blocked" if tool < len(errors) else "correct" if is_correct else "wrong")
        paths.append(path_text(ToolCall(f"t{tool}") for tool in calls))
    return runs_of({"assistant.path": paths, "outcome": outcomes})


def unknown_agent(tools, steps, **keys):
    stages = (cr.stage(f"t{number}", "unknown", **keys) for number in range(tools))
    return cr.Pipeline(cr.agent("assistant", *stages, steps=steps, next="unknown")).model


@pytest.mark.slow
def test_a_fit_finds_each_tools_error_and_samples_no_move():
    errors = np.array([0.15, *[0.01] * 8])
    moves = np.random.default_rng(1).dirichlet([1] * 9 + [3], 10)
    runs = drawn_runs(3000, errors, moves, steps=8)
    study = fit_study(unknown_agent(9, 8), [runs], draws=2000, seed=1)
    means = dict(zip(study.parameters, study.table.mean(axis=1), strict=True))
    assert study.posterior.sampled == [f"t{number}.error" for number in range(9)]
    assert [means[f"t{number}.error"] for number in range(9)] == pytest.approx(errors, abs=0.03)
    assert means["assistant.next[start][finish]"] == pytest.approx(moves[-1, -1], rel=0.15)
    assert study.outcomes["blocked"].mean() == pytest.approx(np.mean(runs.column("outcome") == 4), rel=0.1)
    assert not study.alarms


def test_tools_that_share_an_error_which_is_not_theirs_are_refuted():
    runs = drawn_runs(600, np.array([0.5, 0.0]), np.full((3, 3), 1 / 3), steps=30)
    tools = (cr.stage(name, component="tool") for name in ("t0", "t1"))
    pipeline = cr.Pipeline(
        cr.agent("assistant", *tools, steps=30, next="unknown"), components={"tool": {"error": "unknown"}}
    )
    assert [alarm.code for alarm in fit_study(pipeline.model, [runs], draws=400, seed=1).alarms] == ["model_refuted"]


def test_fixed_moves_that_the_calls_refute_raise_an_alarm():
    runs = drawn_runs(300, np.array([0.1]), np.array([[0.8, 0.2]] * 2), steps=60)
    agent = cr.agent("assistant", cr.stage("t0", "unknown"), steps=60, next={"t0": 0.5, "finish": 0.5})
    assert "assistant.next[t0]" in fit_study(cr.Pipeline(agent).model, [runs], draws=400, seed=1).posterior.refuted


def test_a_row_after_a_detected_cause_is_kept_only_where_calls_record_that():
    runs = runs_of({"assistant.path": ["t0[detected=yes] # t1", "t0[detected=no]", "t1"]})
    model = fit_study(unknown_agent(2, 5, detect=0.5), [runs], draws=100, seed=1).model
    assert [row for row, _ in model.nodes["assistant"].next] == ["start", "t0", "t0.detected", "t1"]


def test_rows_borrow_strength_as_quadrature_has_it():
    counts = np.array([[30.0, 4], [18, 1], [0, 1], [0, 0]])
    concentration = np.exp(np.linspace(-7, 10, 400))[:, None]
    typical = np.linspace(0, 1, 402)[1:-1]
    a, b = concentration * typical, concentration * (1 - typical)
    logs = stats.norm.logpdf(np.log(concentration), math.log(4), 1.5)
    logs = logs + sum(special.betaln(a + k, b + n) - special.betaln(a, b) for k, n in counts)
    weights = np.exp(logs - logs.max())
    right = [np.average((b + n) / (concentration + k + n), weights=weights) for k, n in counts]
    drawn = [draw_table(counts, 1000, np.random.default_rng(seed))[:, 1].mean(axis=1) for seed in range(20)]
    assert np.mean(drawn, axis=0) == pytest.approx(right, rel=0.04)


def test_the_samplers_likelihood_is_smaller_and_has_the_same_total_and_gradient():
    runs = drawn_runs(200, np.array([0.1, 0.2, 0.05]), np.full((4, 4), 0.25), steps=6)
    model = unknown_agent(3, 6)
    whole = Likelihood(model, [runs]).log_likelihood
    short = condensed(whole)
    point = draw_parameters(model.parameters, 1, seed=0)[:, 0].clip(0.05, 0.95)
    assert len(short.ops) < len(whole.ops)
    assert short.at(point).total == pytest.approx(whole.at(point).total, rel=1e-12)
    assert short.at(point).gradient == pytest.approx(whole.at(point).gradient, rel=1e-9)


def test_a_diagnosis_blames_only_the_tools_that_were_called():
    tools = (cr.stage(name, error) for name, error in {"a": 0.1, "b": 0.2, "c": 0.5}.items())
    agent = cr.agent("assistant", *tools, steps=5, next=dict.fromkeys(["a", "b", "c", "finish"], 0.25))
    table = cr.Pipeline(agent).analyze(draws=2).diagnose({"outcome": "wrong", "assistant.path": "a # b # a"}).table
    wrong = 1 - 0.9**2 * 0.8
    assert table["mean"].to_dict() == pytest.approx({"a.error": 0.19 / wrong, "b.error": 0.2 / wrong, "c.error": 0})


@pytest.mark.slow
def test_a_simulated_ledger_of_an_agent_in_a_loop_gives_its_chances_back():
    def pipeline(search, book, moves):
        tools = cr.stage("search", search, detect=0.5, recover=1), cr.stage("book", book, action="write")
        steps = cr.loop(cr.agent("assistant", *tools, steps=4, next=moves), cr.check("review", 0.7), attempts=2)
        return cr.Pipeline(steps, task_variation="none")

    true = pipeline(0.2, 0.1, {"search": 0.4, "book": 0.3, "finish": 0.3})
    result = pipeline("unknown", "unknown", "unknown").fit(true.simulate(2000, seed=1), draws=1000, seed=1)
    assert result.parameters().loc[["search.error", "book.error"], "mean"].tolist() == pytest.approx(
        [0.2, 0.1], rel=0.15
    )
    assert result.summary()["mean"].item() == pytest.approx(true.analyze(draws=2).summary()["mean"].item(), rel=0.08)
    assert not result.study.alarms


def test_small_unknown_errors_are_sampled_as_quadrature_has_them():
    runs = runs_of({"assistant.path": ["t0", "t0 # t1", "t0 # t1"], "outcome": ["correct", "correct", "wrong"]})
    runs = dataclasses.replace(runs, counts=np.array([100, 190, 10]))
    first, second = np.meshgrid(*[np.sin(np.linspace(0, 0.6, 601)[1:] - 0.0005) ** 2] * 2, indexing="ij")
    right = (1 - first) * (1 - second)
    weights = (1 - first) ** 100 * right**190 * (1 - right) ** 10
    study = fit_study(unknown_agent(2, 5), [runs], draws=20_000, seed=1)
    means = [study.table[study.model.index[name]].mean() for name in ("t0.error", "t1.error")]
    assert means == pytest.approx([np.average(each, weights=weights) for each in (first, second)], rel=0.05)
