"""A stored value is never parsed as text, and text has one reading in a column."""

import codecs
import csv
import gzip
import io
import json
import uuid
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import chainrisk_bayes as cr

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
PIPELINE = cr.Pipeline(cr.stage("agent", "unknown"))


def reduced(source, by=(), **options):
    return cr.read_ledger(source, **options).reduce(PIPELINE, by=by)


def outcomes(source, **options):
    return reduced(source, **options).groupby("outcome", dropna=False)["count"].sum().to_dict()


def log_seconds(source):
    return reduced(source)["agent.latency_log_sum"].sum()


@pytest.fixture
def saved(tmp_path):
    def save(text, name="runs.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


def column(header, cells, separator):
    return f"outcome{separator}{header}\n" + "".join(f'wrong{separator}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize("counts", [[100, 3.125], ["100", 3.125], [Decimal(100), Decimal("3.125")], ["2,0", 3.125]])
def test_a_stored_fraction_is_no_count_of_thousands(counts):
    with pytest.raises(cr.ChainRiskError, match=r"3\.125"):
        reduced({"outcome": ["correct", "wrong"], "count": counts})


def test_decimals_intervals_and_records_wherever_they_live():
    rows = [{"outcome": "wrong", "count": Decimal("12.000"), "agent": {"latency": timedelta(days=1, seconds=90.5)}}]
    arrow = pa.Table.from_pylist(rows)
    frames = [pd.DataFrame(rows), arrow.to_pandas(types_mapper=pd.ArrowDtype), pl.DataFrame(rows)]
    for source in [rows, arrow, duckdb.from_arrow(arrow), *frames]:
        assert outcomes(source) == {"wrong": 12}
        assert log_seconds(source) == pytest.approx(12 * np.log(86_490.5))


def test_a_zone_with_half_hours(tmp_path):
    frame = pd.DataFrame({"outcome": ["wrong"], "time": pd.to_datetime(["2025-03-01 12:00+05:30"])})
    frame.to_parquet(path := tmp_path / "runs.parquet")
    for source in (frame, frame.astype(object), frame.astype(str), pa.table(frame), path):
        assert reduced(source, by=["time"])["time"].tolist() == [datetime(2025, 3, 1, 6, 30)]


@pytest.mark.parametrize("name", ["case", "run"])
def test_long_ids_stay_apart_or_are_refused_once_rounded(name):
    rows = [{name: 2**60 + number, "outcome": "wrong"} for number in range(20)] + [{"outcome": "wrong"}]
    for source in (rows, {header: [row.get(header) for row in rows] for header in rows[0]}):
        assert cr.read_ledger(source).opened.table()[name].drop_nulls().n_unique() == 20
        assert outcomes(source) == {"wrong": 21}
    with pytest.raises(cr.ChainRiskError, match="float"):
        reduced(pd.DataFrame(rows))


def test_a_uuid_is_one_run_in_either_letter_case():
    ids = [str(uuid.UUID(int=0xABCDEF + number)) for number in range(5)]
    lower, upper = (pd.DataFrame({"run": runs, "outcome": "wrong"}) for runs in (ids, [run.upper() for run in ids]))
    assert outcomes([lower, upper]) == outcomes(pd.concat([lower, upper])) == {"wrong": 5}
    assert outcomes({"run": ["aB", "Ab"], "outcome": ["wrong"] * 2}) == {"wrong": 2}


@pytest.mark.parametrize(
    ("separator", "cells", "seconds"),
    [
        (",", ["1,234", "2,5", "0,875"], [1.234, 2.5, 0.875]),
        (",", ["1,234"] * 1500 + ["2,5"], [1.234] * 1500 + [2.5]),
        (",", ["1,234", "987"], [1234, 987]),
        ("\t", ["1,234", "2.5", "1,000.5"], [1234, 2.5, 1000.5]),
        ("\t", ["1.234", " 2 ", "n/a"], [1.234, 2]),
        ("\t", ["1.5", "2,5"], [1.5, 2.5]),
        (";", ["1.234", "2,5", "1.000,5", "1 000,5"], [1234, 2.5, 1000.5, 1000.5]),
        (";", ["1,234", "2"], [1.234, 2]),
        (";", ["1.234", "0.5"], [1.234, 0.5]),
    ],
)
def test_a_column_has_one_decimal_sign(saved, separator, cells, seconds):
    path = saved(column("agent.latency", cells, separator))
    assert log_seconds(path) == pytest.approx(np.log(seconds).sum())
    assert cr.read_ledger(path).opened.table()["agent.latency"].sum() == pytest.approx(sum(seconds))


@pytest.mark.parametrize(
    ("separator", "cells"),
    [("\t", ["1,234", "7"]), (";", ["1.234", "7"]), (",", ["1,234", "2,5", "2.5"]), (",", ["1.125", "2,5"])],
)
def test_a_doubtful_sign_is_refused(saved, separator, cells):
    with pytest.raises(cr.ChainRiskError, match=r"row 2.*decimal sign"):
        reduced(saved(column("agent.latency", cells, separator)))


def test_text_in_an_engine_has_one_decimal_sign():
    frame = pa.table({"agent.latency": ["1,234", "2,5", "1 000,5", "", None]})
    assert log_seconds(duckdb.from_arrow(frame)) == pytest.approx(np.log(1.234 * 2.5 * 1000.5))


@pytest.mark.parametrize(
    ("separator", "cells", "runs"),
    [(",", ["12.000", "1200.000"], 1212), (";", ["12,000", "0,000"], 12), (";", ["1.000", "1.000.000"], 1_001_000)],
)
def test_other_counts_settle_a_doubtful_one(saved, separator, cells, runs):
    assert outcomes(saved(column("count", cells, separator))) == {"wrong": runs}


@pytest.mark.parametrize(
    "cells",
    [
        [20250131143000],
        ["20250131143000", "202501311430", "20250131T143000Z", "20250131_1430", "20250131143000000"],
        [1738333800, 1738333800_000, 1738333800_000_000],
        ["2025-01-31 20:00:00 GMT+05:30", "31.01.2025 14:30"],
    ],
)
def test_times_in_digits(cells):
    found = reduced({"outcome": ["wrong"] * len(cells), "time": cells}, by=["time"])
    assert found["time"].tolist() == [datetime(2025, 1, 31, 14, 30)]


@pytest.mark.parametrize(
    "note", [r'"a 5\" disk"', r'"say \"no\", twice"', '5" disk', '"two\nlines, ""so"""', '"\nx\n"']
)
def test_quotes_swallow_no_rows(saved, note):
    text = f"note,outcome\n{note},wrong\nfine,wrong\n{note},correct\n"
    assert outcomes(saved(text)) == {"wrong": 2, "correct": 1}


@pytest.mark.parametrize("note", ['"', '"open'])
def test_ditto_marks_and_stray_quotes_are_refused_at_their_line(saved, note):
    with pytest.raises(cr.ChainRiskError, match=r"line [35].*quote"):
        reduced(saved(f"outcome,note\nwrong,slow\nwrong,{note}\nwrong,x\ncorrect,{note}\n"))


@pytest.mark.parametrize(
    "text",
    [
        "id,outcome\n1,wrong\n2,correct\n\nExported by Ann on 1 March\n",
        "run,outcome\n1,wrong\n2,correct\nSource: the audit,\n",
        "outcome\nwrong\ncorrect\n(2 rows)\n",
        "outcome\nwrong\n# After lunch\ncorrect\n",
        "```csv\nid,outcome\n1,wrong\n2,correct\n```\n",
        "| id | outcome |\n|---|:---:|\n| 1 | wrong |\n| 2 | correct |\n",
        "id,outcome,memory,agent.latency\n,,MB,[s]\n1,wrong,3,1\n2,correct,4,1\n",
        "id,outcome,count\n,,-\na,wrong,1\nb,correct,1\n",
        "#,outcome\n1,wrong\n2,correct\n",
        "# By hand\n# outcome,note\nwrong,\ncorrect,\n",
        "# of tools,outcome\n5,wrong\n6,correct\n",
        '"note\n(free text)",outcome\na,wrong\nb,correct\n',
        'outcome,"note\r\n(free text)"\r\nwrong,a\r\ncorrect,b\r\n',
        "Run,42\noutcome,note\nwrong,\ncorrect,\n",
        "Run,nightly,Version,3\n\noutcome,note\nwrong,\ncorrect,\n",
    ],
)
def test_what_stands_around_the_rows_is_no_run(saved, text):
    assert outcomes(saved(text)) == {"wrong": 1, "correct": 1}


def test_words_in_a_column_that_is_read_are_no_footer(saved):
    path = saved("verdict,note\nfine,a\ndid not pass,\n")
    columns = {"verdict": {"outcome": {"fine": "correct", "did not pass": "wrong"}}}
    assert outcomes(path, columns=columns) == {"wrong": 1, "correct": 1}


def test_a_row_of_units_is_not_dropped_from_over_milliseconds(saved):
    with pytest.raises(cr.ChainRiskError, match="in ms"):
        reduced(saved("outcome,agent.latency\n,ms\nwrong,30\n"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_comes_before_a_named_encoding(saved, encoding):
    path = saved("case\toutcome\nKöln\twrong\n".encode(encoding), "runs.txt")
    assert reduced(path)["case"].tolist() == reduced(path, encoding="cp1252")["case"].tolist() == ["Köln"]


def test_a_case_is_one_however_its_accents_are_encoded():
    assert reduced({"case": ["K\u00f6ln", "Ko\u0308ln"], "outcome": ["wrong"] * 2})["count"].tolist() == [2]


def test_a_saved_case_comes_back_unchanged(tmp_path):
    cases = ["x; -y", "=1", "a\t+b", "a\n@b;=c", "it's"]
    cr.read_ledger({"case": cases, "outcome": ["wrong"] * 5}).reduce(PIPELINE, path=tmp_path / "reduced.csv")
    assert sorted(reduced(tmp_path / "reduced.csv")["case"]) == sorted(cases)


def random_runs(draw):
    return [
        {
            "run": f"r{number}",
            "case": str(draw.choice(["x; -y", 'a 5" disk', "Köln, Süd", "two\nlines", "a|b\tc"])),
            "outcome": str(draw.choice(["correct", "wrong"])),
            "agent.defect": [True, False, None][draw.integers(3)],
            "agent.latency": round(float(draw.lognormal(3, 2)), 3) + 0.5,
            "count": int(draw.choice([1, 12, 1200, 1_000_001])),
        }
        for number in range(40)
    ]


def as_delimited(runs, separator, draw):
    """Return the runs as text, in a dialect that is drawn."""
    decimal, thousands = (",", ".") if separator == ";" or draw.random() < 0.3 else (".", ",")
    thousands = draw.choice(["", " ", thousands if separator != "," or decimal == "." else ""])
    words = [("yes", "no", ""), ("TRUE", "FALSE", "NA"), ("1", "0", "null")][draw.integers(3)]
    text = io.StringIO()
    line_end = draw.choice(["\n", "\r\n"])
    quoting = [{}, {"quoting": csv.QUOTE_ALL}, {"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"}]
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, **quoting[draw.integers(3)])
    writer.writerows([[], [["Run", "42"]], [["# By hand"], []]][draw.integers(3)])
    writer.writerow(runs[0])
    for run in runs:
        signs = str.maketrans({".": decimal, ",": thousands})
        numbers = {name: f"{run[name]:,}".translate(signs) for name in ("agent.latency", "count")}
        writer.writerow(
            (run | numbers | {"agent.defect": words[[True, False, None].index(run["agent.defect"])]}).values()
        )
    writer.writerows([[], [[], ["Exported by Ann"]], [["(40 rows)"]]][draw.integers(3)])
    marks = [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]
    mark, encoding = marks[draw.integers(3)]
    return mark + text.getvalue().encode(encoding)


def every_form(runs, folder, draw):
    frame = pd.DataFrame(runs)
    arrow = pa.Table.from_pylist(runs)
    yield from (runs, frame, arrow, pl.DataFrame(runs), duckdb.from_arrow(arrow))
    frame.to_parquet(folder / "runs.parquet")
    frame.to_excel(folder / "runs.xlsx", index=False)
    (folder / "runs.json").write_text(json.dumps(runs))
    (folder / "runs.jsonl").write_text("\n".join(map(json.dumps, runs)))
    for number, separator in enumerate(",;\t|" * 2):
        content = as_delimited(runs, separator, draw)
        name, content = (
            (f"{number}.csv.gz", gzip.compress(content)) if draw.random() < 0.3 else (f"{number}.csv", content)
        )
        (folder / name).write_bytes(content)
    yield from sorted(folder.iterdir())


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 9))])
def test_one_ledger_gives_the_same_counts_in_every_format_and_dialect(tmp_path, seed):
    draw = np.random.default_rng(seed)
    runs = random_runs(draw)
    expected = Counter()
    for run in runs:
        expected[run["case"], run["outcome"], {True: "yes", False: "no", None: ""}[run["agent.defect"]]] += run["count"]
    logs = sum(run["count"] * np.log(run["agent.latency"]) for run in runs)
    for source in every_form(runs, tmp_path, draw):
        found = reduced(source).fillna({"agent.defect": ""})
        assert found.groupby(["case", "outcome", "agent.defect"])["count"].sum().to_dict() == expected, source
        assert found["agent.latency_log_sum"].sum() == pytest.approx(logs, rel=1e-9), source


@pytest.mark.parametrize(
    ("rows", "cases"),
    [
        (['"a, b", "wrong"', '"c" , "wrong"'], ["a, b", "c"]),
        (['5" disk,wrong', '"a, ""b""",wrong', '6" disk,wrong'], ['5" disk', '6" disk', 'a, "b"']),
        ([r'"5\", big",wrong', '"c",wrong'], ['5", big', "c"]),
        (['",",wrong', "# Task,wrong"], ["# Task", ","]),
        (["x" * 200_000 + ",wrong", "y,wrong"], ["x" * 200_000, "y"]),
    ],
    ids=["spaces", "inches", "backslash", "signs", "long"],
)
def test_cells_come_as_they_were_meant(saved, rows, cases):
    found = reduced(saved("\n".join(["case,outcome", *rows])))
    assert found[["case", "outcome"]].values.tolist() == [[case, "wrong"] for case in cases]


def test_two_ditto_marks_in_a_row_are_no_cell(saved):
    with pytest.raises(cr.ChainRiskError, match="line 3"):
        reduced(saved('case,model,outcome\na,m,correct\n",",wrong\n'))


@pytest.mark.parametrize("row", ["-,-,-", "# 3,wrong,1", "# After lunch, again"])
def test_dashes_for_units_and_comments_with_separators_are_no_runs(saved, row):
    assert outcomes(saved(f"id,outcome,agent.latency\n{row}\n1,wrong,1\n#2,correct,2\n")) == {"wrong": 1, "correct": 1}


@pytest.mark.parametrize("name", ["case", "run"])
@pytest.mark.parametrize("rounded", ["1.23457E+17", "1.152921504606847e+18"])
def test_ids_that_were_saved_as_rounded_floats_are_refused(saved, name, rounded):
    with pytest.raises(cr.ChainRiskError, match="float"):
        reduced(saved(f"{name},outcome\n{rounded},wrong\n{rounded},wrong\n"))


def test_ids_and_times_that_pandas_saved_beside_a_gap(saved):
    whole = pd.DataFrame({"run": [900_001, 900_008], "case": 7, "time": 20250131143000, "outcome": "wrong"})
    gapped = saved(pd.concat([whole, pd.DataFrame({"outcome": ["correct"]})]).to_csv(index=False))
    assert outcomes([whole, gapped]) == {"wrong": 2, "correct": 1}
    found = reduced(gapped, by=["time"]).dropna()
    assert found[["time", "case"]].values.tolist() == [[datetime(2025, 1, 31, 14, 30), "7"]]


@pytest.mark.parametrize("text", ['cost,agent.latency\n"0,25","1,234"\n', "cost;agent.latency\n0.25;1,234\n"])
def test_another_column_puts_the_usual_sign_in_doubt(saved, text):
    with pytest.raises(cr.ChainRiskError, match="1,234"):
        reduced(saved(text))


def test_a_joined_table_keeps_its_own_decimal_sign(saved):
    ids = [uuid.UUID(int=number) for number in range(3)]
    runs = saved("run;outcome\n" + "".join(f"{run};wrong\n" for run in ids))
    usage = saved(f'run,agent.defect,cost\n{ids[0]},yes,"1,234"\n', "usage.csv")
    assert cr.read_ledger([runs, usage]).opened.table()["cost"].sum() == 1234


def test_full_width_letters_in_a_mapping():
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "case")
    assert reduced({"task": ["a"], "outcome": ["wrong"]}, columns={"task": wide})["case"].tolist() == ["a"]


def test_frames_as_groupings_and_joins_leave_them():
    levels = pd.MultiIndex.from_tuples([("outcome", ""), ("agent", "defect")])
    joined = duckdb.sql("SELECT 1 AS id, 2 AS id, 'wrong' AS outcome")
    for source in (pd.DataFrame([["wrong", "yes"]], columns=levels), joined, pa.record_batch({"outcome": ["wrong"]})):
        assert outcomes(source) == {"wrong": 1}


@pytest.mark.parametrize(
    "table",
    [
        {"week": ["1", "1", "Total", "Total"], "outcome": ["correct", "wrong"] * 2, "count": [9, 1, 9, 1]},
        {"week": ["Total", "1", "2"], "outcome": [None, "correct", "wrong"], "count": [11, 9, 1]},
        {"week": ["1", "2", "Total"], "parameter": ["agent"] * 3, "events": [1, 1, 2], "trials": [9, 9, 18]},
    ],
)
def test_totals_are_refused_wherever_they_stand_and_live(saved, table):
    frame = pd.DataFrame(table)
    for source in (saved(frame.to_csv(index=False)), frame, duckdb.from_arrow(pa.table(table))):
        with pytest.raises(cr.ChainRiskError, match="totals"):
            reduced(source)


def test_a_label_may_be_called_total(saved):
    text = "field,outcome,count\ndate,correct,30\ntotal,correct,9\ntotal,wrong,1\n"
    assert outcomes(saved(text)) == {"correct": 39, "wrong": 1}
