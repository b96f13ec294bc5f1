"""Every analysis opens with its answer, and none reads as sure under an alarm."""

import html
import json
import re

import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")

ON_THE_MODEL = {
    "improvements": lambda result: result.improvements(),
    "steps": lambda result: result.riskiest_steps(),
    "diagnose": lambda result: result.diagnose({"outcome": "wrong"}),
    "tally": lambda result: result.tally(runs=200, seed=1),
    "breakdown": lambda result: result.breakdown(),
}
WITH_A_VERDICT = {
    "tiers": lambda result: result.tiers(),
    "check_fit": lambda result: result.check_fit(),
    "sensitivity": lambda result: result.sensitivity(),
    "stress": lambda result: result.stress({"b.error": [0.001, 0.1]}),
    "measurement": lambda result: result.plan_measurement(),
    "gates": lambda result: result.place_gates({"test": {"detect": 0.5}}),
}
ALL = ON_THE_MODEL | WITH_A_VERDICT


def fitted(wrong, **keys):
    steps = cr.serial(cr.stage("a", 0.001), cr.stage("b", {"beta": [10, 9990]}))
    pipeline = cr.Pipeline(steps, top_events={"slip": {"when": "wrong", "target": 0.01}}, **keys)
    runs = pd.DataFrame({"outcome": ["wrong", "correct"], "count": [wrong, 1000 - wrong]})
    return pipeline.fit(runs, draws=400, seed=1)


@pytest.fixture(scope="module")
def sound():
    return fitted(2)


@pytest.fixture(scope="module")
def refuted():
    return fitted(200)


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("ask", ALL.values(), ids=ALL)
def test_every_display_has_the_answer_the_figure_and_the_doubt_in_that_order(ask, sound, refuted):
    for analysis in map(ask, (sound, refuted)):
        assert analysis.headline.endswith(".")
        assert ". " not in analysis.headline
        notebook = html.unescape(re.sub("<[^>]*>", "", analysis._repr_html_()))
        for shown in map(words, (repr(analysis), notebook, analysis.to_dict()["advice"])):
            assert shown.startswith(words(f"{analysis.headline} {analysis.conclusion.figure}"))
            assert not analysis.alarms or any(alarm in shown for alarm in analysis.alarms)


@pytest.mark.parametrize("ask", ON_THE_MODEL.values(), ids=ON_THE_MODEL)
def test_an_alarm_marks_the_answer_itself(ask, sound, refuted):
    assert ask(sound).headline == ask(sound).conclusion.answer
    assert ask(refuted).headline.startswith("In doubt")


def test_a_waived_alarm_marks_it_too(refuted):
    codes = {found.code for found in refuted.notices if found.severity == "alarm"}
    codes |= {"model_refuted", "top_event_contradicted"}
    waived = fitted(200, waivers=[{"finding": code, "reason": "Known."} for code in sorted(codes)])
    assert waived.improvements().headline.startswith("Under a waiver")


def test_no_fix_is_clearly_ahead_under_an_alarm(refuted):
    assert refuted.improvements().figures["clearly_ahead"] is False


def test_every_other_ranking_points_to_improvements(sound):
    assert all("improvements()" in repr(shown) for shown in (sound, sound.riskiest_steps(), sound.importance()))


def test_the_command_sums_a_components_contributions(tmp_path, capsys):
    steps = cr.serial(cr.stage("a", component="model"), cr.stage("b", component="model"))
    cr.Pipeline(steps, components={"model": {"error": 0.1}}).save(tmp_path / "model.yaml")
    with pytest.raises(SystemExit):
        main(["contributions", str(tmp_path / "model.yaml"), "--by", "component", "--json"])
    first = json.loads(capsys.readouterr().out)["table"][0]
    assert (first["component"], first["mean"]) == ("model", pytest.approx(1 - 0.9**2))
