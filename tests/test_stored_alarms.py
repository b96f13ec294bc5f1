"""Results that release 0.1.0 saved with doubts in bare text open with codes, and fail closed. All are synthetic."""

from pathlib import Path

import pytest

import chainrisk_bayes as cr
from tests.verdict_cases import alarms

FOLDER = Path(__file__).parent / "stored/0.1.0/alarms"


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("model_refuted", {"top_event_contradicted"}),
        ("fixed_number_refuted", set()),
        ("prior_contradicted", set()),
        ("too_few_draws", set()),
    ],
)
def test_an_old_alarm_gets_its_code_once_and_leaves_the_saved_figure_undecided(name, more, tmp_path):
    result = cr.load(FOLDER / f"{name}.nc")
    assert alarms(result) == {name, *more}
    assert [notice.code for notice in result.notices].count(name) == 1
    assert result.summary()[["verdict", "basis"]].values.tolist() == [["undecided", "model"]]
    result.save(tmp_path / "again.nc")
    assert cr.load(tmp_path / "again.nc").notices == result.notices
    assert cr.load(tmp_path / "again.nc").summary().equals(result.summary())


def test_a_ledgers_own_notices_stay_with_it_for_a_later_fit(tmp_path):
    cr.load(FOLDER / "model_refuted.nc").save(tmp_path / "again.nc")
    (runs,) = cr.load(tmp_path / "again.nc").study.evidence
    assert [notice.code for notice in runs.notices] == ["columns_unused"]


def test_an_old_alarm_stands_if_the_present_checks_cannot_be_made(monkeypatch):
    def refuse(*_):
        raise cr.errors.LimitError("Too many scenarios.")

    monkeypatch.setattr("chainrisk_bayes.study.checks.evidence.quick_misfits", refuse)
    assert "model_refuted" in alarms(cr.load(FOLDER / "model_refuted.nc"))
