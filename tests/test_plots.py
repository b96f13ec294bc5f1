import io
import itertools
import math
import subprocess
import sys
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import chainrisk_bayes as cr
from chainrisk_bayes.model.kinds import UnhandledKind
from chainrisk_bayes.report import layers, notation, style
from chainrisk_bayes.report.plots import topology
from tests.random_models import long_document, random_document

AWKWARD = ["cost $\\frac{1 and $2", "日本語のなまえ", "W" * 300]
KINDS = ["posterior", "contributions", "importance", "parameters"]


@pytest.fixture(scope="module")
def demo():
    return cr.example("refund-assistant").fit(cr.example_path("refund-assistant.counts.csv"), draws=1000, seed=1)


def texts(figure):
    return [text.get_text() for ax in figure.axes for text in ax.texts]


def assert_legible(figure):
    """No two texts of a diagram overlap, and none is cut off."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    boxes = [(text.get_text(), text.get_window_extent(renderer).padded(-1.5)) for text in figure.axes[0].texts]
    assert [words for words, box in boxes if figure.bbox.count_contains(box.corners()) < 4] == []
    assert [(a, b) for (a, one), (b, other) in itertools.combinations(boxes, 2) if one.overlaps(other)] == []


@pytest.mark.parametrize(
    ("write", "value", "words"),
    [
        (notation.chance, 0.0125, "1.25%"),
        (notation.chance, 3.14159e-7, "3.14e-7"),
        (notation.chance, 0.9999987, "99.99987%"),
        (notation.plain, 0.000445, "4.45e-4"),
        (notation.plain, math.inf, "∞"),
        (notation.share, 0.9998, "99.98%"),
        (notation.share, 1 - 1e-6, "≈100%"),
        (notation.share, -0.0004, "-0.04%"),
        (notation.share, -1e-9, "≈0%"),
        (notation.share, -0.0, "0%"),
        (notation.share, 1e-9, "≈0%"),
    ],
)
def test_numbers_never_round_to_certain_or_impossible(write, value, words):
    assert write(value) == words


def test_an_interval_has_one_notation():
    assert notation.alike(0.02, 3e-6) == ["0.02", "3e-6"]
    assert notation.alike(0.02, 0.0) == ["2%", "0%"]


def test_a_long_name_keeps_both_its_ends():
    first, second = style.label(f"retrieve_{'x' * 200}.error[unusual]", 30).split("\n")
    assert first.startswith("retrieve_")
    assert second.endswith("[unusual]")


@pytest.mark.filterwarnings("error")
def test_awkward_names_are_drawn_as_text():
    pipeline = cr.Pipeline(
        cr.serial(*(cr.stage(name, {"mean": 0.1}) for name in AWKWARD)), top_events={"$a$": {"when": "wrong"}}
    )
    result = pipeline.analyze(draws=100, seed=1)
    for figure in (pipeline.plot(), result.fault_tree().plot(), *map(result.plot, KINDS)):
        drawn = io.StringIO()
        figure.savefig(drawn, format="svg")
        assert "$a$" in drawn.getvalue() or "cost $" in drawn.getvalue()
        assert figure._repr_png_()[0].startswith(b"\x89PNG")


@pytest.mark.slow
def test_plots_need_no_pyplot():
    code = "import sys, chainrisk_bayes as cr; p = cr.example('loop'); p.plot(); p.analyze(draws=50).plot()"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'matplotlib.pyplot' not in sys.modules"], check=True)


def test_every_plot_takes_the_users_axes_and_leaves_their_settings(demo):
    before = dict(mpl.rcParams.copy().find_all("font|axes|svg"))
    figure = Figure()
    plots = [demo.pipeline.plot, demo.fault_tree("wrong_result").plot]
    plots += [lambda ax, kind=kind: demo.plot(kind, top="wrong_result", ax=ax) for kind in KINDS]
    for plot, ax in zip(plots, figure.subplots(6), strict=True):
        assert plot(ax=ax) is figure
        assert ax.lines or ax.patches
    assert len(figure.axes) == 6
    assert dict(mpl.rcParams.find_all("font|axes|svg")) == before


def test_the_posterior_stands_against_its_target(demo):
    ax = demo.plot(top="wrong_refund").axes[0]
    row = demo.summary().loc["wrong_refund"]
    assert [line.get_xdata()[0] for line in ax.lines] == pytest.approx([row["mean"], 0.004])
    assert ax.patches[1].get_data().edges[[0, -1]] == pytest.approx([row["low"], row["high"]])


def test_a_far_target_is_in_view():
    top_events = {"slip": {"when": "wrong", "target": 1e-9}}
    ax = cr.Pipeline(cr.stage("a", {"mean": 0.2, "weight": 99}), top_events=top_events).analyze().plot().axes[0]
    assert ax.get_xscale() == "log"
    assert ax.get_xlim()[0] < 1e-9 < 0.25 < ax.get_xlim()[1]


def test_bars_have_the_closed_form_lengths():
    result = cr.Pipeline(cr.serial(cr.stage("a", 0.1), cr.stage("b", 0.2))).analyze(draws=10)
    for kind, lengths in (("contributions", [0.19, 0.09]), ("importance", [0.18 / 0.28, 0.08 / 0.28])):
        ax = result.plot(kind).axes[0]
        assert [label.get_text() for label in ax.get_yticklabels()] == ["b.error", "a.error"]
        assert [bar.get_width() for bar in ax.patches] == pytest.approx(lengths)


def test_prior_and_posterior_are_the_conjugate_pair():
    counts = pd.DataFrame({"parameter": ["a.error"], "events": [10], "trials": [100]})
    ax = cr.Pipeline(cr.stage("a", {"beta": [5, 5]})).fit(counts, seed=1).plot("parameters").axes[0]
    means = {line.get_label(): line.get_xdata()[0] for line in ax.lines}
    assert means == pytest.approx({"prior": 0.5, "posterior": 15 / 110}, rel=0.03)


def test_mistaken_requests_say_what_there_is(demo):
    for ask, words in (
        (lambda: demo.plot("contribution"), "Did you mean 'contributions'"),
        (lambda: demo.plot("wrong_refund"), "top='wrong_refund'"),
        (lambda: demo.plot("importance"), "Say which top event"),
        (lambda: demo.pipeline.plot(page=2), "has 1, numbered from 1"),
    ):
        with pytest.raises(cr.ChainRiskError, match=words):
            ask()


def drawn_edges(model):
    """Follow the lines as a reader does: along lanes, and from a connector to the one with its number."""
    onward = {}
    for link in (link for page in layers.pages(model) for strip in page for link in strip.links):
        upper, lower = (p if p.kind == "lane" else (p.kind, p.name) for p in (link.upper, link.lower))
        onward.setdefault((upper, link.kind), []).append(lower)

    def ends(place, kind):
        for lower in onward.get((place, kind), ()):
            yield from [lower[1]] if isinstance(lower, tuple) and lower[0] == "node" else ends(lower, kind)

    kinds = ("flow", "fallback", "loop")
    return {(name, end, kind) for name in model.nodes for kind in kinds for end in ends(("node", name), kind)}


def wide_document(count):
    nodes = {f"sample {n}": {"error": 0.1} for n in range(count)}
    edges = [["ask", name, "vote"] for name in nodes]
    return {"nodes": {"ask": {"error": 0}, **nodes, "vote": {"kind": "voter"}}, "edges": edges}


@pytest.mark.parametrize("document", [*map(random_document, range(25)), long_document(200), wide_document(61)])
def test_the_topology_shows_the_models_edges_and_no_others(document):
    model = cr.Pipeline(document).model
    edges = {(name, target, "flow") for name, targets in model.successors.items() for target in targets}
    edges |= {(check, target, "fallback") for check, target in model.fallbacks.items()}
    edges |= {(loop.start, check, "loop") for check, loop in model.loops.items()}
    assert drawn_edges(model) == edges
    for row in (row for page in layers.pages(model) for strip in page for row in strip.rows):
        assert (np.diff([place.x for place in row if place.kind == "node"]) > layers.NODE_WIDTH).all()


def test_a_kind_of_node_that_has_no_look_is_refused():
    model = cr.Pipeline(cr.stage("ask", 0.1)).model
    model = replace(model, nodes={"ask": replace(model.nodes["ask"], kind="oracle")})
    with pytest.raises(UnhandledKind, match="the drawing of a pipeline"):
        topology.plot(model, {})


def test_the_demos_diagrams_are_legible(demo):
    pipeline = demo.pipeline.plot()
    tree = demo.fault_tree("wrong_refund").plot()
    assert {"shock: stale policy", "check, 2 attempts", "≈55%"} <= set(texts(pipeline))
    assert float(texts(tree)[texts(tree).index("T2") + 1]) == pytest.approx(
        demo.summary().loc["wrong_refund", "mean"], rel=0.005
    )
    assert_legible(pipeline)
    assert_legible(tree)
