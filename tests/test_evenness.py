"""An argument means the same in every call, and a slip gets advice that its call can follow."""

import copy
import pickle

import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.report.display import Section
from chainrisk_bayes.report.document import as_they_are

PIPELINE = cr.Pipeline(
    cr.serial(cr.stage("draft", {"beta": [1, 9]}), cr.check("review", 0.9, false_alarm=0.01)),
    shocks={"outage": {"probability": 0.01, "affects": ["draft"]}},
    top_events={"top": "wrong"},
)
COUNTS = pd.DataFrame({"parameter": ["draft.error"], "events": [10], "trials": [100]})


@pytest.fixture(scope="module")
def result():
    return PIPELINE.fit(COUNTS, draws=200, seed=1)


@pytest.fixture(scope="module")
def tree():
    return cr.load(cr.example_path("cooling.xml"))


@pytest.mark.parametrize(
    "ask",
    [
        lambda result, share: result.update(COUNTS.assign(events=30), keep=share, draws=200, seed=1).parameters(),
        lambda result, share: result.cut_sets(cutoff=share),
        lambda result, share: result.improvements(factor=share).table,
        lambda result, share: result.simulate(400, 1, inject={"draft": share}),
        lambda result, share: result.simulate(400, 1, hide={"draft": share}),
        lambda result, share: result.simulate(400, 1, at={"draft.error": share}),
    ],
)
def test_a_share_may_be_a_percentage(result, ask):
    assert ask(result, "0.5%").equals(ask(result, 0.005))
    assert not ask(result, "50%").equals(ask(result, 0.005))
    with pytest.raises(cr.ChainRiskError):
        ask(result, "150%")


def test_a_drawings_cutoff_may_be_a_percentage(tree, tmp_path):
    pictures = []
    for cutoff in ("90%", 0.9, 0):
        tree.save(tmp_path / "tree.png", cutoff=cutoff, overwrite=True)
        pictures.append((tmp_path / "tree.png").read_bytes())
    assert pictures[0] == pictures[1] != pictures[2]


def test_a_breaker_says_how_it_read_percent(result):
    def asked(percent):
        return result.breaker("outage", window=3600, normal=10_000, percent=percent)

    assert "0.05% of runs, which is 5 of the 10,000" in asked(0.05).advice
    assert "meant 5%" in asked(0.05).advice
    assert asked("5%").advice == asked(5).advice
    assert "500 of the 10,000" in asked(5).advice


def test_progress_is_true_or_false(result):
    traces = cr.example_path("support-traces.jsonl")
    for call, source in ((PIPELINE.fit, COUNTS), (result.update, COUNTS), (cr.import_traces, traces)):
        with pytest.raises(cr.ChainRiskError, match="progress"):
            call(source, progress="no")


@pytest.mark.parametrize("kind", ["posterior", "parameters", "pipeline"])
def test_a_plot_without_groups_refuses_by(result, kind):
    with pytest.raises(cr.ChainRiskError, match="`by`"):
        result.plot(kind, by="node")


def test_saved_fits_are_compared_as_they_were(tmp_path):
    runs = pd.DataFrame({"outcome": ["correct", "wrong"], "count": [70, 30]})
    priors = {"open": "unknown", "firm": {"mean": 0.3, "weight": 500}}
    fits = {name: cr.Pipeline(cr.stage("a", prior)).fit(runs, draws=400, seed=1) for name, prior in priors.items()}
    for name, fit in fits.items():
        fit.save(tmp_path / f"{name}.nc")
    saved = cr.compare_fits(tmp_path / "open.nc", str(tmp_path / "firm.nc"))
    pd.testing.assert_frame_equal(saved.table, cr.compare_fits(fits).table)
    with pytest.raises(cr.ChainRiskError, match="holds no result"):
        cr.compare_fits(fits["open"], cr.example_path("serial.yaml"))


@pytest.mark.parametrize("ending", ["", "csv", "jsonl"])
def test_an_unread_outcome_among_spans_is_told(tmp_path, ending):
    frame = pd.DataFrame({"run": ["a", "b"], "name": "draft", "outcome": ["correct", "wrong"]})
    frame.to_csv(tmp_path / "spans.csv", index=False)
    frame.to_json(tmp_path / "spans.jsonl", orient="records", lines=True)
    spans = tmp_path / f"spans.{ending}" if ending else frame

    def unread(traces):
        return [found.about for found in traces.notices if found.code == "scores_unused"]

    assert unread(cr.import_traces(spans)) == [("outcome",)]
    for remedy in ({"correct": "outcome = correct"}, {"labels": frame[["run", "outcome"]]}):
        traces = cr.import_traces(spans, **remedy)
        assert unread(traces) == []
        assert traces.ledger["outcome"].tolist() == ["correct", "wrong"]


def test_notices_are_a_list_everywhere(result):
    traces = cr.import_traces(pd.DataFrame({"run": ["a"], "name": "draft"}))
    assert {type(each.notices) for each in (result, result.improvements(), traces)} == {list}


@pytest.mark.parametrize("cells", [{"outcom": "wrong"}, {"outcome": "wrng"}, {"review.flagged": "maybe"}])
def test_a_diagnosis_advises_no_mapping(result, cells):
    with pytest.raises(cr.ChainRiskError, match=r"Did you mean|yes or no") as raised:
        result.diagnose(cells)
    assert "columns" not in str(raised.value)


def test_a_stages_attempts_point_to_loop():
    with pytest.raises(cr.ChainRiskError, match=r"loop\("):
        cr.Pipeline(cr.stage("a", 0.1, attempts=3))


def test_a_method_of_another_object_says_where_it_is(result, tree):
    analysed = tree.analyze(draws=10, seed=1)
    for subject, name, way in (
        (PIPELINE, "summary", r"pipeline\.fit\("),
        (result, "set_parameter", r"result\.pipeline\.set_parameter"),
        (tree, "cut_sets", r"tree\.analyze\("),
        (analysed, "to_pgmpy", r"result\.fault_tree\("),
        (analysed, "sensitivity", "only for pipelines"),
        (result, "nonsense", "object has no attribute 'nonsense'"),
    ):
        with pytest.raises(AttributeError, match=way):
            getattr(subject, name)
        assert not hasattr(subject, "_ipython_canary_method_should_not_exist_")
        assert pickle.loads(pickle.dumps(subject)).name == copy.copy(subject).name == subject.name


def test_an_error_inside_a_property_keeps_its_own_words():
    class Broken(cr.Pipeline):
        @property
        def notices(self):
            return self.model.absent

    with pytest.raises(AttributeError, match="absent"):
        _ = Broken(cr.stage("a", 0.1)).notices


def test_a_belief_is_shown_without_its_nines_and_a_rate_with_them():
    table = pd.DataFrame({"probability": [0.999999927], "mean": [0.999999927]})
    assert Section("", table).grid.rows == [[">0.999", "0.999999927"]]
    assert [column.cells for column in as_they_are(table)] == [[">0.999"], ["0.999999927"]]
