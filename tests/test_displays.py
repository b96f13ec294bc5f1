"""What a notebook shows, and what its help says."""

import base64
import inspect
import io
import re

import pandas as pd
import pytest
from PIL import Image

import chainrisk_bayes as cr
from chainrisk_bayes.model.kinds import KINDS
from chainrisk_bayes.showing import study_sections


def picture_in(page):
    return Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', page)[1])))


def test_a_pipeline_and_a_tree_show_as_their_drawings():
    pipeline = cr.Pipeline(cr.stage("draft", 0.1), name='"><b>', parameters={"<spare>": 0.2})
    for subject in pipeline, pipeline.fault_tree():
        page = subject._repr_html_()
        assert picture_in(page).size == pytest.approx(tuple(200 * subject.plot().get_size_inches()), abs=1)
        assert "<b>" not in page
    assert "&lt;spare&gt;" in pipeline._repr_html_()


@pytest.mark.parametrize("kind", KINDS)
def test_a_builder_names_each_key_of_its_kind(kind):
    builder = getattr(cr, kind)
    keys = set(KINDS[kind].keys) - {"kind"}
    assert keys <= inspect.signature(builder).parameters.keys()


def test_a_builders_misspelt_key_is_an_error_of_ours():
    with pytest.raises(cr.ChainRiskError, match="'recover'"):
        cr.Pipeline(cr.stage("draft", 0.1, recovery=0.5))


def test_validate_is_an_empty_list_that_does_not_show_as_one():
    found = cr.example("serial").validate()
    assert found == []
    assert "[" not in repr(found)


def test_importance_opens_on_its_means_and_keeps_every_column():
    table = cr.example("serial").analyze(draws=100, seed=1).importance()
    assert table.shape[1] == 25
    assert "notes" in table.attrs
    for frame in table, table.head(1).round(2):
        assert "raw_low" not in repr(frame) + frame._repr_html_()
        assert "<th>rrw</th>" in frame._repr_html_()
    assert "raw_low" in repr(table[["raw", "raw_low"]])
    assert "raw_low" in table.to_csv()
    pd.testing.assert_frame_equal(table, pd.DataFrame(table))


def test_main_causes_add_up_to_the_top_event():
    result = cr.Pipeline(cr.serial(*(cr.stage(f"s{i}", {"beta": [1 + i, 500]}) for i in range(9)))).analyze(seed=1)
    (causes,) = (section.body for section in study_sections(result.study) if section.title.startswith("Main"))
    assert len(causes) == 6
    assert causes["mean"].sum() == pytest.approx(result.summary()["mean"].item(), rel=1e-6)
    assert causes["share, %"].sum() == pytest.approx(100)
    assert causes.iloc[-1]["low"] > result.contributions()["low"].iloc[5:].sum()


def test_compare_takes_the_top_event_last():
    result = cr.example("loop").analyze(draws=100, seed=1)
    designs = {"five": result.pipeline.set_attempts("review", 5)}
    advice = result.compare(designs, "gave_up").advice
    assert advice == result.compare(designs, top="gave_up").advice != result.compare(designs).advice
    with pytest.raises(cr.ChainRiskError, match="gave_up"):
        result.compare(designs, "gave up")
