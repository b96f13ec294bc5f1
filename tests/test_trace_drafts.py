"""A draft has the shape that the runs had, and every run is possible in it."""

import random
from pathlib import Path

import pandas as pd
import pytest
from langgraph.graph import END, START, StateGraph

import chainrisk_bayes as cr
from tests.scripted_agent import ATTEMPTS, RATES, Agent, State, otlp_lines

SHARED = Path(__file__).parents[2] / "shared" / "data" / "runs"
SUPPORT = {
    "triage": {"retrieve", "recall"},
    "retrieve": {"draft"},
    "recall": {"draft"},
    "draft": {"review"},
    "review": {"send"},
}


def spans_of(*runs):
    """Each run is text: steps apart by spaces, with + between those at one time, ! after an error, !! a fatal one."""
    rows = []
    for trace, run in enumerate(runs):
        is_open = run.endswith("...")
        rows.append((trace, "root", None, "app", 1, None if is_open else 999, "!!" in run))
        for moment, layer in enumerate(run.removesuffix("...").split(), 1):
            for step in layer.split("+"):
                rows.append((trace, len(rows), "root", step.rstrip("!"), 2 * moment, 2 * moment + 1, "!" in step))
    return pd.DataFrame(rows, columns=["trace", "span", "parent", "name", "start", "end", "error"])


def edges(model):
    return {
        name: set(successors)
        for name, successors in model.successors.items()
        if "silent defects" not in (name, *successors)
    }


def loops(model):
    return {check: (loop.start, loop.attempts) for check, loop in model.loops.items()}


@pytest.mark.parametrize(
    ("runs", "expected", "repeats"),
    [
        (["a b+c d"], {"a": {"b", "c"}, "b": {"d"}, "c": {"d"}}, {}),
        (["a b+x c d", "a b c+x d"], {"a": {"b", "x"}, "b": {"c"}, "c": {"d"}, "x": {"d"}}, {}),
        (["a b c d", "a d"], {"a": {"b", "d"}, "b": {"c"}, "c": {"d"}}, {}),
        (["a b c", "a b!!", "a!!"], {"a": {"b"}, "b": {"c"}}, {}),
        (["a b", "a! a b", "a! a! a!!"], {"a": {"a again"}, "a again": {"b"}}, {"a again": ("a", 3)}),
        (
            ["a v z", "a v fix a v z"],
            {"use fix": {"fix", "a"}, "fix": {"a"}, "a": {"v"}, "v": {"z"}},
            {"v": ("use fix", 2)},
        ),
    ],
)
def test_shapes(runs, expected, repeats):
    traces = cr.import_traces(spans_of(*runs))
    assert edges(traces.pipeline.model) == expected
    assert loops(traces.pipeline.model) == repeats
    traces.pipeline.validate(traces.ledger)


def test_free_form_use_is_an_agent():
    traces = cr.import_traces(spans_of("a b a c! c", "c b!!", "b! b a", "a ...", "a!! c"))
    assert "draft_agent" in {notice.code for notice in traces.notices}
    reduced = cr.read_ledger(traces.ledger).reduce(traces.pipeline).fillna("")
    calls = reduced["assistant.path"].str.replace(r"\[detected=no.*?\]|detected=yes,?", "", regex=True)
    assert set(zip(calls, reduced["assistant.detected"], reduced["outcome"], strict=True)) == {
        ("a # b # a # c[] # c", "no", ""),
        ("c # b[recovered=no]", "no", "blocked"),
        ("b[recovered=yes] # b # a", "no", ""),
        ("", "", ""),
        ("a[] # c", "yes", "blocked"),
    }


def random_run(draw, shape):
    if isinstance(shape, str):
        return [shape]
    kind, parts = shape
    if kind == "choice":
        return random_run(draw, draw.choice([*parts, ("series", [])]))
    if kind == "parallel":
        branches = [random_run(draw, part) for part in parts]
        return ["+".join(branch[n] for branch in branches if n < len(branch)) for n in range(max(map(len, branches)))]
    parts = {
        "series": parts,
        "loop": parts * draw.randint(1, 2),
        "free": draw.choices(parts or [""], k=draw.randint(0, 3)),
    }[kind]
    return [layer for part in parts for layer in random_run(draw, part)]


def random_shape(draw, names):
    if len(names) == 1:
        return names[0] if draw.random() < 0.8 else ("loop", names)
    cut = draw.randrange(1, len(names))
    kind = draw.choice(["series", "series", "choice", "parallel", "loop", "free"])
    return kind, [random_shape(draw, names[:cut]), random_shape(draw, names[cut:])]


@pytest.mark.parametrize("seed", range(18))
def test_every_run_is_possible_in_its_draft(seed):
    draw = random.Random(seed)
    shape = ("series", ["start", random_shape(draw, ["a", "yes", "1.5", "d:e", "=f"][: draw.randint(2, 5)])])
    runs = []
    for _ in range(25):
        layers = [f"{layer}!" if draw.random() < 0.15 else layer for layer in random_run(draw, shape)]
        ending = draw.choices(["", "!!", "..."], [10, 2, 1])[0]
        runs.append(" ".join(layers[: draw.randint(1, len(layers))] if ending else layers) + ending)
    labels = {"run": range(25), **{name: draw.choices([0, 1, None], k=25) for name in ("ok", "good")}}
    rules = {"outcome": "ok = 1"}
    if seed % 3 == 0:
        rules["start"] = "good = 1"
    traces = cr.import_traces(spans_of(*runs), labels=labels, correct=rules)
    finished = [not run.endswith("...") for run in runs]
    is_agent = bool(traces.pipeline.model.agents)
    traces.pipeline.validate(traces.ledger if is_agent else traces.ledger[finished])
    traces.pipeline.validate(cr.read_ledger(traces.ledger, blank="unobserved"))
    for node in traces.steps.index:
        step_name = node.removesuffix(" tool")
        seen = [[step.rstrip("!") for step in run.replace("+", " ").split()].count(step_name) for run in runs]
        if is_agent:
            times = (traces.ledger["node"] == node).groupby(traces.ledger["run"].astype(int)).sum()
        else:
            times = traces.ledger[f"{node}.attempts"]
        assert times[finished].tolist() == pd.Series(seen)[finished].tolist()


def test_a_draft_from_a_graph_alone():
    model = cr.import_traces(graph=Agent(seed=1).app).pipeline.model
    assert (edges(model), loops(model)) == (SUPPORT, {"review": ("draft", 3)})
    graph = StateGraph(State)
    for name in ("plan", "web", "rank", "docs", "merge"):
        graph.add_node(name, lambda state: {})
    for edge in [
        (START, "plan"),
        ("plan", "web"),
        ("web", "rank"),
        ("plan", "docs"),
        (["rank", "docs"], "merge"),
        ("merge", END),
    ]:
        graph.add_edge(*edge)
    model = cr.import_traces(graph=graph.compile().get_graph().to_json()).pipeline.model
    assert edges(model) == {"plan": {"web", "docs"}, "web": {"rank"}, "rank": {"merge"}, "docs": {"merge"}}


def test_a_graph_that_never_ends_is_refused():
    with pytest.raises(cr.ChainRiskError, match="reaches its end"):
        cr.import_traces(graph={"edges": [{"source": START, "target": START}]})


def test_a_graph_adds_the_branch_that_no_trace_took():
    traces = cr.import_traces(spans_of("triage retrieve draft review send"), graph=Agent(seed=1).app)
    assert edges(traces.pipeline.model) == SUPPORT
    assert traces.ledger["recall.attempts"].tolist() == [0]
    traces.pipeline.validate(traces.ledger)


@pytest.mark.slow
def test_a_real_langgraph_app_gives_back_its_topology_and_rates(tmp_path):
    (tmp_path / "traces.jsonl").write_text("".join(otlp_lines(Agent(seed=2).spans(1000))))
    traces = cr.import_traces(tmp_path / "traces.jsonl", correct="helpful >= 0.5")
    model = traces.pipeline.model
    assert (edges(model), loops(model)) == (SUPPORT, {"review": ("draft", ATTEMPTS)})
    assert [model.nodes[name].kind for name in ("triage", "review")] == ["router", "check"]
    assert model.shocks["large-model fault"].affects == ("draft", "review")
    found = traces.pipeline.fit(traces.ledger, seed=1, draws=2000).to_dict()
    truths = {f"{name}.error": RATES[name] for name in ("retrieve", "draft", "send")}
    truths |= {"triage.routes[retrieve]": RATES["retrieve route"], "review otherwise": RATES["rejected"]}
    for name, truth in truths.items():
        estimate = found["parameters"][name]
        assert abs(estimate["mean"] - truth) < 3 * estimate["sd"] < 0.6 * truth, name
    failure = found["top_events"]["failure"]
    assert abs(failure["mean"] - (RATES["send"] + (1 - RATES["send"]) * RATES["wrong"])) < 3 * failure["sd"]


@pytest.mark.slow
@pytest.mark.skipif(not SHARED.is_dir(), reason=f"the public runs are no part of the project, and not in {SHARED}")
@pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
def test_tau_bench_calls_fit_through_a_mapping():
    calls = SHARED / "tau_airline_calls.csv"
    runs = SHARED / "tau_airline_runs.csv"
    traces = cr.import_traces(calls, columns={"tool": "name"}, labels=runs, correct="reward = 1", blank="skipped")
    alike = cr.Pipeline(traces.pipeline.to_networkx(), task_variation="none")  # That is far quicker.
    found = alike.fit(traces.ledger, seed=1, draws=1000).to_dict()
    assert found["top_events"]["failure"]["low"] < 0.58 < found["top_events"]["failure"]["high"]
    assert traces.steps["errors"].to_dict() == pd.read_csv(calls).groupby("tool")["error"].sum().to_dict()
