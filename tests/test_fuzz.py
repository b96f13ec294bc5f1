"""Damaged input gets a `ChainRiskError` or a usable answer, and nothing else."""

import copy
import gzip
import json
import re
import warnings
import zipfile
from fractions import Fraction

import h5netcdf
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from tests import fuzzers
from tests.fuzzers import TRACES, small, written

# The examples in a quick run of each fuzzer.
EXAMPLES = {
    fuzzers.model_file: 80,
    fuzzers.python_model: 80,
    fuzzers.ledger: 50,
    fuzzers.column_mapping: 60,
    fuzzers.candidate_checks: 30,
    fuzzers.saved_result: 12,
    fuzzers.traces: 25,
    fuzzers.open_psa: 80,
}


@pytest.mark.parametrize("times", [1, pytest.param(6, marks=pytest.mark.slow)])
@pytest.mark.parametrize("fuzzer", EXAMPLES, ids=lambda fuzzer: fuzzer.__name__)
def test_damaged_input_is_refused_or_usable(fuzzer, times, tmp_path):
    accepted = []

    @settings(
        max_examples=EXAMPLES[fuzzer] * times,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],  # A seed has no simpler form to shrink to.
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def run(random):
        try:
            with warnings.catch_warnings(action="ignore", category=cr.ChainRiskWarning):
                fuzzer(random, tmp_path)
            accepted.append(True)
        except cr.ChainRiskError:
            accepted.append(False)

    run()
    # A sample that is always refused would test nothing past the first check.
    assert set(accepted) == {True, False}


def test_no_change_to_a_saved_results_header_or_draws_goes_unseen(tmp_path):
    path = tmp_path / "result.nc"
    result = small().analyze(draws=40, seed=1)
    result.save(path)
    with h5netcdf.File(path, "a") as file:
        file.attrs["chainrisk"] = file.attrs["chainrisk"].replace('"seed": 1', '"seed": 2')
    with pytest.raises(cr.ChainRiskError, match="changed or damaged"):
        cr.load(path)
    result.save(path)
    with h5netcdf.File(path, "a") as file:
        file["posterior"]["draft.error"][0, 0] = 0.5
    with pytest.raises(cr.ChainRiskError, match="changed or damaged"):
        cr.load(path)


@pytest.mark.parametrize("value", [np.ndarray, Fraction(10**400)])
def test_odd_objects_in_a_document_are_named(value):
    with pytest.raises(cr.ChainRiskError, match=r"a > error: .* is not a chance"):
        cr.Pipeline({"nodes": {"a": {"error": value}}})


def test_builders_name_a_wrong_argument():
    with pytest.raises(cr.ChainRiskError, match="name first"):
        cr.stage({"mean": 0.1})
    with pytest.raises(cr.ChainRiskError, match="edges: expected a list, found 5"):
        cr.Pipeline(cr.stage("a", 0.1), edges=5)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.yaml", "format:\xa01\nnodes: {a: {error: 0}}\n", "Line 1 has a no-break space"),
        ("m.json", '{"deadline": ' + "9" * 5000 + "}", "a value cannot be read .*digits"),
    ],
)
def test_the_command_names_the_cause_of_a_syntax_error(name, text, message, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["analyze", str(written(tmp_path / name, text))])
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize(("name", "read"), [("t.csv.gz", cr.read_ledger), ("t.jsonl.gz", cr.import_traces)])
def test_damaged_compression_is_named(name, read, tmp_path):
    content = gzip.compress(json.dumps(TRACES["otlp"]).encode())
    with pytest.raises(cr.ChainRiskError, match=r"cannot be read: .*decompressing"):
        read(written(tmp_path / name, content[:10] + b"\xff" + content[11:]))


@pytest.mark.parametrize(
    ("offset", "value", "message"), [(8, 1, "password"), (10, 77, "not supported"), (10, 93, "zstd")]
)
def test_an_archive_that_cannot_be_opened_is_named(offset, value, message, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "log.eval", "w") as archive:
        archive.writestr("header.json", json.dumps(TRACES["inspect"][0]))
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\x01\x02") + offset] = value  # The member's flags, or its compression method.
    with pytest.raises(cr.ChainRiskError, match=message):
        cr.import_traces(written(path, bytes(content)))


@pytest.mark.parametrize(("name", "read"), [("~$t.xlsx", cr.read_ledger), ("~$m.yaml", cr.load), ("~$t.xml", cr.load)])
def test_a_name_that_starts_with_a_tilde_is_a_name(name, read):
    with pytest.raises(cr.ChainRiskError, match=r"(?i)no such file"):
        read(name)


def test_half_a_character_is_named_and_is_no_harm_in_a_prompt():
    spans = copy.deepcopy(TRACES["console"])
    spans[1]["attributes"]["input.value"] = "cut \ud83d"
    assert len(cr.import_traces(spans).ledger) == 2
    spans[1]["name"] = "cut \ud83d"
    with pytest.raises(cr.ChainRiskError, match="half of a character"):
        cr.import_traces(spans)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"draft.latency": ["2", "1e999"]}, "row 2, .*'1e999' is not a number of seconds"),
        ({"draft.latency_count": [3], "draft.latency_log_sum": [9], "draft.latency_log_squares": [26]}, "no durations"),
    ],
)
def test_durations_that_cannot_be_are_named(table, message):
    with pytest.raises(cr.ChainRiskError, match=message):
        small().validate(table)


def test_complex_numbers_are_no_count():
    with pytest.raises(cr.ChainRiskError, match="is not a whole number"):
        small().validate({"outcome": ["wrong"], "count": [1j]})


def test_durations_and_bytes_are_read_in_any_column():
    seconds = pd.to_timedelta([1.5, 4], "s")
    steps = pd.DataFrame({"run": [1, 2], "node": "draft", "defect": [0, 1], "latency": seconds, "waited": seconds})
    assert cr.read_ledger(steps).opened.table()["draft.latency"].to_list() == [1.5, 4]
    runs = pl.DataFrame({"outcome": [b"wrong", b"correct"], "case": [b"\xff", b"\xfe"]})
    assert cr.read_ledger(runs).reduce(small()).values.tolist() == [["\\xfe", "correct", 1], ["\\xff", "wrong", 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": 3}, "`nodes` takes names"),
        ({"nodes": ["\ud800"]}, "`nodes` takes names"),
        ({"case": ["a"]}, "`case` takes names"),
        ({"encoding": "klingon"}, "no known encoding"),
        ({"keep": "outcome", "labels": {"run": [f"{1:032x}"], "outcome": ["wrong"]}}, "writes itself"),
    ],
)
def test_an_import_names_a_wrong_option(options, message):
    with pytest.raises(cr.ChainRiskError, match=message):
        cr.import_traces(TRACES["otlp"], **options)


@pytest.mark.parametrize(
    ("link", "message"),
    [(f'href="{"x" * 5000}"', "is not there"), ('href="part.xml" xpointer="xpointer(/a²)"', "no plain path")],
    ids=["long name", "pointer"],
)
def test_an_include_that_cannot_be_followed_is_named(link, message, tmp_path):
    written(tmp_path / "part.xml", "<opsa-mef/>")
    text = f'<opsa-mef><include xmlns="http://www.w3.org/2001/XInclude" {link}/></opsa-mef>'
    with pytest.raises(cr.ChainRiskError, match=message):
        cr.load(written(tmp_path / "tree.xml", text))
