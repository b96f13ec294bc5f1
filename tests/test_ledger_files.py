"""Ledgers as people keep them give the same counts as a clean one, or a message that names the cause."""

import gzip
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

import chainrisk_bayes as cr
from chainrisk_bayes.cli.app import app
from chainrisk_bayes.guard.outputs import Output
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED, case_digests
from chainrisk_bayes.ledger.storage import from_arrays, to_arrays
from chainrisk_bayes.ledger.writing import SIMULATED, write_table, write_workbook

PIPELINE = cr.Pipeline(
    {
        "conditions": {"task": {"routine": 0.5, "none": 0.5}},
        "shocks": {"outage": {"probability": "unknown", "affects": ["draft"]}},
        "nodes": {
            "triage": {"kind": "router", "routes": {"dirichlet": {"gpt-4.1": 1, "draft": 1}}},
            "gpt-4.1": {"error": "unknown"},
            "draft": {"error": "unknown"},
            "review": {"kind": "check", "detect": "unknown"},
        },
        "edges": [
            ["triage", "gpt-4.1"],
            ["triage", "draft", "review"],
            {"from": "review", "to": "draft", "attempts": 2},
        ],
    }
)
MODEL = PIPELINE.model
CLEAN = """\
task,gpt-4.1.defect,draft.attempts,draft.latency,outcome,count
routine,no,0,,correct,1200
none,skipped,2,1.5,blocked,7
routine,yes,0,,wrong,3
,,1,0.25,,12
routine,no,0,,correct,5
"""
PATTERNS = {
    ("0", "no", "correct", "routine"): 1205,
    ("2", "skipped", "blocked", "none"): 7,
    ("0", "yes", "wrong", "routine"): 3,
    ("1", None, None, None): 12,
}
SHARED = Path(__file__).parents[2] / "shared" / "data" / "runs"


def evidence(source, **options):
    by = options.pop("by", ())
    return cr.read_ledger(source, **options).opened.evidence(MODEL, by=by)


def patterns(runs):
    words = [{EMPTY: None, SKIPPED: "skipped", **dict(enumerate(values))} for values in runs.columns.values()]
    found = Counter()
    for row, count in zip(runs.cells, runs.counts, strict=True):
        found[tuple(word[code] for word, code in zip(words, row, strict=True))] += count
    return found


def check_clean(runs):
    assert patterns(runs) == PATTERNS
    assert len(runs.counts) == len(PATTERNS)
    logs = np.log([1.5] * 7 + [0.25] * 12)
    assert runs.durations["draft"].sum(0) == pytest.approx([19, logs.sum(), (logs**2).sum()])
    assert not runs.notices


def saved(tmp_path, text, name="ledger.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("0.25", "0,25").replace("1200", "1.200"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        'Runs, "March\nExported,time,,,,\n\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\n,,,,,\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.upper().replace(",", " , "),
        CLEAN.replace(",no,", ",FALSE,").replace(",yes,", ",1.0,").replace(",2,", ",2.0,").replace(",0,", ",skipped,"),
        CLEAN.replace(",,1,0.25,,", "#N/A,n/a,1,0.25,NULL,").replace(",,", ",-,"),
        CLEAN.replace("1200", '"1,200"'),
    ],
)
def test_text_saved_in_ordinary_ways(tmp_path, text):
    check_clean(evidence(saved(tmp_path, text)))


def test_every_format_and_frame_gives_the_same_evidence(tmp_path):
    path = saved(tmp_path, CLEAN)
    frame = pl.read_csv(path)
    sources = [frame, frame.lazy(), frame.reverse(), frame.to_arrow(), frame.to_pandas(), frame.to_dicts()]
    sources += [frame.to_pandas().astype({"task": "category"}).set_index("outcome"), frame.to_pandas().astype(object)]
    sources += [duckdb.from_arrow(frame.to_arrow()), duckdb.read_csv(str(path), all_varchar=True)]
    for suffix in ("tsv", "xlsx", "parquet", "jsonl"):
        write_table(frame, Output(tmp_path / f"[day 1].{suffix}", SIMULATED))
        sources.append(tmp_path / f"[day 1].{suffix}")
    (tmp_path / "ledger.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    for source in [*sources, tmp_path / "ledger.csv.gz"]:
        check_clean(runs := evidence(source))
        assert runs.digest == evidence(path).digest


def test_nested_records_and_mixed_types(tmp_path):
    lines = '{"draft": {"defect": true}}\n{"draft": {"defect": "no"}}\n{"outcome": "wrong"}\n{"draft": {"defect": 0}}\n'
    expected = {("yes", None): 1, ("no", None): 2, (None, "wrong"): 1}
    assert patterns(evidence(saved(tmp_path, lines, "runs.jsonl"))) == expected
    frame = pd.DataFrame({"draft.defect": [True, "no", np.nan, 0], "outcome": [None, pd.NA, "wrong", ""]})
    assert patterns(evidence(frame)) == expected


def test_another_encoding_is_named(tmp_path):
    path = saved(tmp_path, "Läufe\n" + CLEAN, encoding="cp1252")
    with pytest.raises(cr.ChainRiskError, match="encoding"):
        evidence(path)
    check_clean(evidence(path, encoding="cp1252"))


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("runs.jsonl", '{"outcome": "wrong"}\n{"outcome": ', "valid JSON"),
        ("runs.json", '[{"outcome": "wrong"}', "valid JSON"),
    ],
    ids=["cut line", "cut array"],
)
def test_a_parsers_cause_is_passed_on_with_advice_on_the_format(tmp_path, name, text, advice):
    with pytest.raises(cr.ChainRiskError, match=advice) as refusal:
        evidence(saved(tmp_path, text, name, "cp1252"))
    cause = refusal.value.__cause__
    assert getattr(cause, "msg", str(cause)).splitlines()[0] in str(refusal.value)


def test_workbook_with_a_title_and_several_sheets(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for title in ("March", "April"):
        sheet = book.create_sheet(title)
        for row in [[], ["Runs"], ["draft.defect"], *([[0]] * 150), [True], ["maybe" if title == "April" else "no"]]:
            sheet.append(row)
    book.save(path := tmp_path / "runs.xlsx")
    with pytest.raises(cr.ChainRiskError, match="'March', 'April'"):
        evidence(path)
    assert patterns(evidence(path, sheet="march")) == {("no",): 151, ("yes",): 1}
    with pytest.raises(cr.ChainRiskError, match=r"row 155, column 'draft\.defect': 'maybe'"):
        evidence(path, sheet="April")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\noutcome\ncorrect\nfine\nfine\n", "row 5 and 1 more, column 'outcome': 'fine' is no outcome"),
        ("outcome,draft.defect\nok,maybe\n", "2 mistakes"),
        ("outcome\nunknown\n", "unknown_outcome"),
        ("outcome,count\ncorrect,1.000\n", "1 or 1000"),
        ("outcome,count\ncorrect,2.5\n", "whole number"),
        ("outcome,count\ncorrect,-1\n", "whole number"),
        ("outcome,count\ncorrect,1e30\n", "limit"),
        ("outcome,count\ncorrect,1,000\n", "cannot be read: .*more cells than the header"),
        ('outcome,note\ncorrect,"a\nwrong,b\nwrong,c\n', "cannot be read: .*quote that is not closed"),
        ("id,outcome,count\na,correct,4\nTotal,,4\n", "row 3: a row of totals"),
        ("draft.attempts\n3\n", "more than the 2"),
        ("draft.latency\n-1\n", "seconds"),
        ("outage\nskipped\n", "not yes or no"),
        ("injected,outcome\nreview,wrong\n", "can be forced"),
        ("outcom,task\nwrong,none\n", "Did you mean 'outcome'"),
        ("outcome,n\nwrong,30\n", "Did you mean 'count'"),
        ("outcome,draft_defect\nwrong,1\n", r"Did you mean 'draft\.defect'"),
        ("outcome,drafr.defect\nwrong,1\n", r"Did you mean 'draft\.defect'"),
        ("outcome,draft.error\nwrong,1\n", r"Did you mean 'draft\.defect'"),
        ("outcome,outages\nwrong,1\n", "Did you mean 'outage'"),
        ("review.defect\nno\n", "has no fact"),
        ("draft#3.defect\nno\n", "attempts 1 to 2"),
        ("outcome,Outcome\nwrong,correct\n", "both stand for"),
        ("reward\n1\n", r"\(reward\)"),
        ("outcome\n", "no runs"),
        ("", "empty"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(cr.ChainRiskError, match=message):
        evidence(saved(tmp_path, text))


def test_unused_columns_are_listed_and_descriptive_ones_are_not():
    runs = evidence({"outcome": ["wrong"], "country": ["x"], "draft.tokens": [5], "run": [1], "llm.version": ["a"]})
    assert [(found.code, found.about) for found in runs.notices] == [("columns_unused", ("country", "draft.tokens"))]


def test_empty_rows_are_runs_only_where_a_run_could_be_empty(tmp_path):
    runs = evidence(saved(tmp_path, "draft.defect\nno\n\nyes\n"))
    assert patterns(runs)[None,] == 1
    assert runs.notices[0].code == "rows_empty"
    assert evidence(saved(tmp_path, "run,draft.defect\n1,no\n\n2,\n")).counts.sum() == 2


def test_a_ledger_of_durations_alone():
    assert evidence({"draft.latency": [1.0, np.e, None]}).durations["draft"].tolist() == [[2, 1, 1]]
    assert evidence(pd.DataFrame({"draft.latency": pd.to_timedelta([1], "s")})).durations["draft"].tolist() == [
        [1, 0, 0]
    ]


def test_mapping_with_polarity(tmp_path):
    frame = {"Reward": [1.0, 0.0, None], "ok": [True, False, True], "outcom": ["x", "y", "z"]}
    columns = {"reward": {"outcome": {1: "correct", 0: "blocked"}}, "ok": "not draft.defect", "outcom": None}
    expected = {("no", "correct"): 1, ("yes", "blocked"): 1, ("no", None): 1}
    assert patterns(evidence(frame, columns=columns)) == expected
    text = "reward: {outcome: {1: correct, 0: blocked}}\nok: not draft.defect\noutcom:\n"
    assert patterns(evidence(frame, columns=saved(tmp_path, text, "columns.yaml"))) == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"reward": "correct"}, "can also stop"),
        ({"reward": {"draft.defect": {1: "no"}}}, "has no meaning"),
        ({"outcome": "reward"}, "Write 'reward': 'outcome'"),
        ({"rewards": "correct"}, "Did you mean 'reward'"),
        ({"reward": "writer.defect"}, "nothing in this model"),
        ({"reward": {1: "correct"}}, "Give a name"),
    ],
)
def test_mistakes_in_a_mapping(columns, message):
    with pytest.raises(cr.ChainRiskError, match=message):
        evidence({"reward": [1, 0]}, columns=columns)


LONG = """\
run,node,attempt,defect,flagged,latency,task,outcome
1,gpt-4.1,1,no,no,1,routine,correct
2,draft,1,yes,no,5,none,
2,review,1,,yes,,none,
2,Draft,2,no,no,1,,
2,review,2,,no,,none,correct
"""


def test_long_form(tmp_path):
    runs = evidence(saved(tmp_path, LONG))
    rows = cr.read_ledger(tmp_path / "ledger.csv").reduce(PIPELINE).set_index("task")
    assert rows.loc["none", ["draft#1.defect", "draft#2.defect", "review#1.flagged"]].tolist() == ["yes", "no", "yes"]
    assert pd.isna(rows.loc["none", "gpt-4.1.ran"])  # A step with no row is not observed.
    assert runs.durations["draft"].sum(0).tolist() == [1, 0, 0]
    whole = cr.read_ledger(tmp_path / "ledger.csv", blank="skipped")
    assert whole.reduce(PIPELINE).set_index("task")[["gpt-4.1.ran", "draft.attempts"]].to_dict("index") == {
        "none": {"gpt-4.1.ran": "no", "draft.attempts": "2"},
        "routine": {"gpt-4.1.ran": "yes", "draft.attempts": "0"},
    }
    PIPELINE.validate(whole)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Draft,2", "draft,1", r"'draft' more than once \(rows 3, 5\)"),
        ("5,none,", "5,none,wrong", "more than one outcome"),
        ("Draft", "drfat", "Did you mean 'draft'"),
        ("defect", "defcet", "Did you mean 'defect'"),
        ("run,", "id,", "needs a column `run`"),
    ],
)
def test_mistakes_in_the_long_form(tmp_path, old, new, message):
    with pytest.raises(cr.ChainRiskError, match=message):
        evidence(saved(tmp_path, LONG.replace(old, new)))


def test_simulated_runs_are_counted_as_pandas_counts_them():
    frame = PIPELINE.simulate(runs=3000, seed=1)
    runs = evidence(frame)
    assert not runs.notices
    for name, values in runs.columns.items():
        if not name.endswith((".ran", ".attempts")):
            found = {value: runs.counts[runs.column(name) == code].sum() for code, value in enumerate(values)}
            assert found == {value: (frame[name] == value).sum() for value in values}, name


def test_folders_partitions_and_saved_counts_merge(tmp_path):
    days = {
        "routine": {"case": [1, 2, 2], "outcome": ["wrong"] * 3, "draft.latency": [1.0, 2, 3]},
        "none": {"case": [2.0, 10.0], "Outcome": ["correct", "wrong"], "draft.attempts": [1, 2]},
    }
    (tmp_path / "counts").mkdir()
    for task, day in days.items():
        (tmp_path / "runs" / f"task={task}").mkdir(parents=True)
        write_table(pl.DataFrame(day), Output(tmp_path / "runs" / f"task={task}" / "part.parquet", SIMULATED))
        cr.read_ledger(pl.DataFrame(day).with_columns(task=pl.lit(task))).reduce(
            PIPELINE, path=tmp_path / "counts" / f"{task}.csv"
        )
    (tmp_path / "runs" / "_SUCCESS").touch()
    whole, merged = evidence(tmp_path / "runs"), evidence(tmp_path / "counts" / "*.csv")
    assert whole.case_names == case_digests(["1", "10", "2"])
    assert whole.counts[whole.cases == 2].sum() == 3
    assert whole.where(1).endswith("part.parquet, row 2")
    assert merged.digest == whole.digest == evidence(str(tmp_path / "runs" / "**" / "*.parquet")).digest
    assert merged.durations["draft"].sum(axis=0) == pytest.approx(whole.durations["draft"].sum(axis=0))


def test_own_columns_do_not_change_a_ledgers_kind():
    frame = {"run": [1], "node": ["host 7"], "event": ["a"], "trial": [1], "outcome": ["wrong"], "draft.defect": [1]}
    assert patterns(evidence(frame)) == {("yes", "wrong"): 1}


def test_strata_survive_storage():
    frame = {
        "outcome": ["wrong"] * 3,
        "fold": ["a", None, "a"],
        "time": ["2025-01-31T10:00:00+02:00", None, "31/01/2025 08:00"],
    }
    runs = from_arrays(*to_arrays(evidence(frame, by=["fold", "time"])))
    assert runs.counts.tolist() == [1, 2]
    assert runs.strata["fold"].tolist() == [None, "a"]
    assert runs.strata["time"].astype(str).tolist() == ["NaT", "2025-01-31T08:00:00.000000"]
    with pytest.raises(cr.ChainRiskError, match="day and month"):
        evidence({"outcome": ["wrong"], "time": ["01/02/2025"]}, by=["time"])
    with pytest.raises(cr.ChainRiskError, match="format 9"):
        from_arrays('{"format": 9}', {})


def test_table_needs_no_model():
    ledger = cr.read_ledger(
        {"id": [7.0, 8.0], "reward": [1, 0], "a.defect": ["N", "n/a"]}, columns={"id": "case", "reward": "correct"}
    )
    assert ledger.opened.table().to_dicts() == [
        {"row": 1, "count": 1, "case": "7", "outcome": "correct", "a.defect": "no"},
        {"row": 2, "count": 1, "case": "8", "outcome": "wrong", "a.defect": None},
    ]


def test_text_in_a_csv_file_is_never_a_formula(tmp_path):
    frame = pd.DataFrame({"=1+1": ["=A1", " +1", "@x", "a;=2", "{=A1}"], "number": [-1.5] * 5})
    write_table(frame, Output(tmp_path / "table.csv", SIMULATED))
    assert (tmp_path / "table.csv").read_text().split(",-1.5\n")[:4] == ["'=1+1,number\n'=A1", " '+1", "'@x", "a;'=2"]
    assert cr.read_ledger(tmp_path / "table.csv").opened.table()["=1+1"][0] == "=A1"


def written_sheets(tmp_path, frames):
    write_workbook(frames, Output(tmp_path / "tables.xlsx", SIMULATED))
    return openpyxl.load_workbook(tmp_path / "tables.xlsx")


def test_text_in_a_workbook_stays_text(tmp_path):
    texts = ["=1+1", "{=A1}", " +1", "@x", "https://example.org/a", "mailto:a@example.org", "007", "1e5", "2025-01-31"]
    frame = pd.DataFrame({"=A1": texts, "kind": pd.Categorical(texts)})
    book = written_sheets(tmp_path, {"a/b": frame, "A:B": frame})
    assert book.sheetnames == ["a b", "A B 2"]
    for sheet in book:
        assert list(sheet.values) == [("=A1", "kind"), *zip(texts, texts, strict=True)]
        assert {(cell.data_type, cell.hyperlink) for row in sheet for cell in row} == {("s", None)}


def test_a_workbook_keeps_headers_that_differ_only_in_letter_case(tmp_path):
    sheet = written_sheets(tmp_path, {"runs": pd.DataFrame({"draft": [1], "Draft": [2], "": [3]})}).active
    assert list(sheet.values) == [("draft", "Draft", ""), (1, 2, 3)]


def test_a_workbook_shows_small_chances_and_has_no_error_cells(tmp_path):
    sheet = written_sheets(tmp_path, {"runs": pl.DataFrame({"chance": [1e-7, np.nan, np.inf]})}).active
    assert [cell.value for cell in sheet["A"]] == ["chance", 1e-7, None, "inf"]
    assert sheet["A2"].number_format == "General"


def test_text_too_long_for_a_cell_is_refused_and_not_cut(tmp_path):
    with pytest.raises(cr.ChainRiskError, match="Row 3 has text longer"):
        write_table(pl.DataFrame({"note": ["a", "a" * 40_000]}), Output(tmp_path / "table.xlsx", SIMULATED))
    assert not list(tmp_path.iterdir())


def test_a_filled_template_is_a_ledger(tmp_path):
    PIPELINE.save(model := tmp_path / "model.yaml")
    for name in ("empty.csv", "empty.xlsx"):
        assert CliRunner().invoke(app, ["template", str(model), "--out", str(tmp_path / name)]).exit_code == 0
    with (tmp_path / "empty.csv").open("a") as file:
        file.write("r1,,wrong\n")
    book = openpyxl.load_workbook(tmp_path / "empty.xlsx")
    assert [cell.value for cell in book["columns"]["A"][3:]] == [cell.value for cell in book["ledger"][1]]
    book["ledger"].append(["r1", None, "wrong"])
    book.save(tmp_path / "empty.xlsx")
    for name in ("empty.csv", "empty.xlsx"):
        assert patterns(runs := evidence(tmp_path / name)) == {("wrong",): 1}
        assert not runs.notices
        assert "exists" in str(
            CliRunner().invoke(app, ["template", str(model), "--out", str(tmp_path / name)]).exception
        )
    text = CliRunner().invoke(app, ["template", str(model), "--counts"]).stdout
    filled = text.replace("draft#1.defect,,", "draft#1.defect,1,9")
    assert evidence(saved(tmp_path, filled)).totals == {"draft#1.defect": (1, 9)}


@pytest.mark.slow
@pytest.mark.skipif(
    not SHARED.is_dir(), reason=f"the public run tables are no part of the project, and not in {SHARED}"
)
@pytest.mark.parametrize(
    ("name", "header", "meaning", "failures", "runs"),
    [
        ("swebench_verified.csv", "sweagent__sonnet4_fail", "agent.wrong", 167, 500),
        ("llmbar_judges.csv", "gpt4__vanilla_wrong", "wrong", None, 419),
        ("tau_airline_runs.csv", "reward", "correct", 116, 200),
    ],
)
def test_public_tables_fit_through_columns_alone(name, header, meaning, failures, runs):
    failures = failures or pd.read_csv(SHARED / name)[header].sum()
    pipeline = cr.Pipeline({"nodes": {"agent": {"error": "unknown"}}})
    result = pipeline.fit(cr.read_ledger(SHARED / name, columns={header: meaning}), seed=1)
    assert result.summary()["mean"].item() == pytest.approx((failures + 0.5) / (runs + 1), rel=0.02)


def test_a_node_with_no_filled_cell_is_not_taken_as_skipped_in_silence():
    pipeline = cr.Pipeline(cr.fallback(cr.stage("a", "unknown"), cr.check("c", 0.9), to=cr.stage("f", "unknown")))
    table = {"outcome": ["correct", "wrong"], "a.defect": ["no", None], "f.defect": [None, None]}
    [note] = cr.read_ledger(table, blank="skipped").opened.evidence(pipeline.model).notices
    assert (note.code, note.about) == ("column_empty", ("f",))


def test_a_message_says_where_the_option_that_it_advises_goes():
    with pytest.raises(cr.ChainRiskError, match=r"read_ledger\(source, columns=\.\.\.\).*--columns"):
        cr.Pipeline(cr.stage("a", "unknown")).fit({"verdict": ["good"]})
