"""A newcomer's wrong argument to a result's call gets an error that names it, and changes no file."""

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr

COUNTS = pd.DataFrame({"parameter": ["draft.error"], "events": [5], "trials": [50]})
TRAFFIC = {"window": 300, "normal": 1200}


@pytest.fixture(scope="module")
def result():
    nodes = {"draft": {"error": "unknown"}, "test": {"kind": "check", "detect": 0.8}}
    edges = [["draft", "test"], {"from": "test", "to": "draft", "attempts": 2}]
    shocks = {"outage": {"probability": 0.01, "affects": ["draft"]}}
    return cr.Pipeline({"nodes": nodes, "edges": edges, "shocks": shocks}).analyze(draws=50, seed=1)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda result: result.cut_sets(10), "^top .*failure.*10.*keyword"),
        (lambda result: result.stress("draft.error", [0.1, 0.2]), "^top .*keyword"),
        (lambda result: result.contributions(result.summary().index), "^top "),
        (lambda result: result.importance(np.array(["failure", "other"])), "^top "),
        (lambda result: result.update(COUNTS, changed=[["draft"]]), r"^changed.*\['draft'\]"),
        (lambda result: result.retries(check=["test"]), r"\['test'\].*'test'"),
        (lambda result: result.breaker(["outage"], **TRAFFIC), r"shock: \['outage'\]"),
        (lambda result: result.breaker("outage", sliding="no", **TRAFFIC), "^sliding .*'no'"),
        (lambda result: result.place_gates(cr.check("review", 0.9), target=0.1), "^checks.*'detect'"),
        (lambda result: result.plot(ax=np.array([None, None])), "^ax "),
        (lambda result: result.plot("parameters", top="falure"), "'falure'.*'failure'"),
        (lambda result: result.save(5), "path.*5"),
        (lambda result: result.report(None), "path.*None"),
        (lambda result: result.report("report.html", tables=True), "path.*True"),
    ],
)
def test_a_wrong_argument_is_named(result, mistake, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cr.ChainRiskError, match=words):
        mistake(result)
    assert list(tmp_path.iterdir()) == []


def test_the_word_no_does_not_allow_overwriting(result, tmp_path):
    own = tmp_path / "result.nc"
    own.write_text("my own work")
    with pytest.raises(cr.ChainRiskError, match=r"^overwrite .*'no'"):
        result.save(own, overwrite="no")
    assert own.read_text() == "my own work"
