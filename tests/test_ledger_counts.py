import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.model.chances import Beta, Parameter

MODEL = cr.Pipeline(
    {
        "components": {"llm": {"error": "unknown"}},
        "conditions": {"task": {"dirichlet": {"easy": 1, "hard": 1}}},
        "shocks": {"outage": {"probability": 0.01, "affects": ["a"]}},
        "nodes": {
            "a": {"component": "llm"},
            "b": {"component": "llm", "detect": 0.5},
            "c": {"error": {"by": "task", "values": {"easy": "unknown", "hard": "unknown"}}},
        },
        "edges": [["a", "b", "c"]],
    }
).model


def ledger(*rows):
    return cr.read_ledger([dict(zip(("Parameter", "events", "trials"), row, strict=True)) for row in rows])


def test_rows_add_up_under_the_components_name():
    counts = ledger(("a.error", 1, 10), ("a.error", 1, 10), (" B.error", 2, 5), ("llm.error", 0, 5)).opened.evidence(
        MODEL
    )
    assert counts.totals == {"llm.error": (4, 30)}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a.error", 12, 10)], "row 1: llm.error has 12 events in only 10 trials"),
        ([("a.eror", 1, 10)], "Did you mean 'a.error'"),
        ([("b.detect", 1, 10)], r"fixed at 0.5.*\{mean: 0.5\}"),
        ([("a.recover", 1, 10)], "default of 0.*mean"),
        ([("outage.fail", 1, 10)], "default of 1"),
        ([("c.error", 1, 10)], r"c.error\[easy\], c.error\[hard\]"),
        ([("task[easy]", 1, 10)], r"Missing: task\[hard\]"),
        ([("task[easy]", 1, 10), ("task[hard]", 9, 11)], "same trials"),
        ([("task[easy]", 1, 10), ("task[hard]", 8, 10)], "add up to 9"),
        ([("a.error", None, 10)], "'events' is empty"),
        ([("a.error", "-", 10)], "Write 0"),
    ],
)
def test_mistakes_are_named(rows, message):
    with pytest.raises(cr.ChainRiskError, match=message):
        ledger(*rows).opened.evidence(MODEL)


def test_counts_on_bare_parameters():
    parameters = {"pump": Parameter("pump", Beta(1, 1))}
    assert ledger(("pump", 1, 4)).opened.counts_on(parameters).totals == {"pump": (1, 4)}
    with pytest.raises(cr.ChainRiskError, match="no counts ledger"):
        cr.read_ledger({"outcome": ["wrong"]}).opened.counts_on(parameters)


@pytest.mark.parametrize(
    "error",
    [{"by": "t", "values": {"x": {"use": "rate"}, "y": "unknown"}}, {"use": "levels"}],
    ids=["use in by", "by in use"],
)
def test_an_inherited_chance_is_found_through_use(error):
    named = {"rate": "unknown", "levels": {"by": "t", "values": {"x": {"use": "rate"}, "y": "unknown"}}}
    shared = {"parameters": named, "conditions": {"t": {"x": 0.5, "y": 0.5}}, "components": {"c": {"error": error}}}
    pipeline = cr.Pipeline(cr.stage("a", component="c"), **shared)
    ledger = cr.read_ledger({"parameter": ["a.error[x]", "c.error[x]"], "events": [1, 2], "trials": [10, 20]})
    assert ledger.reduce(pipeline).values.tolist() == [["rate", 3, 30]]
