"""The reference cases: every answer comes from outside this package."""

import json
from pathlib import Path

import pytest

import chainrisk_bayes as cr

CASES = Path(__file__).parent / "cases"
IN_DEVIATIONS = {"mean": 0.15, "sd": 0.3, "low": 0.6, "high": 0.8}


def cases(*groups):
    folders = [folder for group in groups for folder in sorted((CASES / group).iterdir())]
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: f"{folder.parent.name}/{folder.name}")


def solve(folder):
    """The answers are those of each model as it is written, with tasks that are alike."""
    graph, ledgers = cr.load(folder / "model.yaml").to_networkx(), sorted(folder.glob("*.csv"))
    graph.graph.setdefault("task_variation", "none")
    pipeline = cr.Pipeline.from_networkx(graph)
    return pipeline.fit(*ledgers, draws=8000, seed=1) if ledgers else pipeline.analyze(draws=8000, seed=1)


def answers(folder):
    return json.loads((folder / "expected.json").read_text(encoding="utf-8"))


def pairs(expected, found):
    for group in ("top_events", "outcomes", "parameters"):
        for name, figures in expected.get(group, {}).items():
            yield figures, found[group][name]


@cases("exact", "effects")
def test_fixed_models_give_the_exact_answer(folder):
    result = solve(folder)
    tolerance = 1e-6 if result.to_dict()["approximations"] else 1e-11
    for right, found in pairs(answers(folder), result.to_dict()):
        assert found["mean"] == pytest.approx(right["mean"], rel=tolerance, abs=0)
        for initiator, part in right.get("contributions", {}).items():
            assert found["contributions"][initiator] == pytest.approx(part, abs=1e-7 * right["mean"] + 1e-20)


@cases("counts", "runs", "real")
def test_posteriors_match_a_separate_sampler(folder):
    expected, found = answers(folder), solve(folder).to_dict()
    for right, ours in pairs(expected, found):
        for key, slack in IN_DEVIATIONS.items():
            assert ours[key] == pytest.approx(right[key], abs=slack * right["sd"])
        assert ours.get("verdict") == right.get("verdict", ours.get("verdict"))
    warnings = " ".join(found["warnings"])
    assert all(name in warnings for name in expected.get("warning_names", ()))
    assert not any(name in warnings for name in expected.get("no_warning_names", ()))


@cases("refused", "refused-runs")
def test_bad_input_is_refused_by_name(folder):
    with pytest.raises(cr.ChainRiskError) as refusal:
        solve(folder)
    message = str(refusal.value).replace(str(folder), "")
    assert [name for name in answers(folder)["error_names"] if name not in message] == []
