"""Files and rules as colleagues hand them over give the true counts, or a refusal that says where the fault is."""

import gzip
import json
import zipfile

import pandas as pd
import pytest
import xlsxwriter

import chainrisk_bayes as cr
from chainrisk_bayes.errors import LedgerError, LimitError

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
AGENT = cr.Pipeline(
    {"nodes": {"agent": {"error": "unknown"}}, "shocks": {"outage": {"probability": 0.1, "affects": ["agent"]}}}
)


def runs(source, **options):
    return cr.read_ledger(source, **options).reduce(AGENT)["count"].sum()


def saved(folder, text, encoding="utf-8", name="runs.csv"):
    folder.mkdir(parents=True, exist_ok=True)
    content = text.encode(encoding)
    (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder / name


def passes(rule, scores):
    ids = [f"t{number}" for number in range(len(scores))]
    traces = cr.import_traces({"trace": ids, "name": ["x"] * len(ids)}, labels={"run": ids, "q": scores}, correct=rule)
    return (traces.ledger["outcome"] == "correct").sum()


@pytest.mark.parametrize(
    "rule", ["q = ok or good", "q = ok, good", "q != bda", "q = ok|godo", "q = ok|good or fine", "q = 1", "q = yes"]
)
def test_a_rule_whose_value_no_score_has_is_refused(rule):
    with pytest.raises(LedgerError, match=r"'bad', 'good', 'ok'.*ok\|good"):
        passes(rule, ["ok", "good", "bad", None])


@pytest.mark.parametrize(
    ("rule", "scores", "correct"),
    [
        ("q = 'ok' | 'good'", ["ok", "good", "bad"], 2),
        ("q = ok|excellent", ["ok", "good", "bad"], 1),
        ("q = ok or good", ["ok or good", "bad"], 1),
        ("q > 1 AND q < 3", [1, 2, 3], 1),
        ("q = 1", [0, 0], 0),
        ("q != yes", ["no", "no"], 2),
        ("q = C", ["I", "P"], 0),
    ],
)
def test_a_rule_may_name_a_value_that_these_runs_happen_to_lack(rule, scores, correct):
    assert passes(rule, scores) == correct


@pytest.mark.parametrize("word", ["Summe", "Gesamt:", "Sum", "Total général"])
def test_totals_are_known_by_other_words(tmp_path, word):
    with pytest.raises(LedgerError, match=r"row 4: .*totals"):
        runs(saved(tmp_path, f"run;agent.defect\n1;0\n2;1\n{word};1\n"))


@pytest.mark.parametrize(
    ("last", "count"),
    [
        ("Exported by Ann, 1 April", 2),
        ("Exported on,,2025-04-01", 2),
        ("3,not judged", 3),
        ("by hand,,,yes", 3),
        ("by hand,,,,wrong", 3),
    ],
)
def test_a_footer_may_spill_into_columns_without_evidence(tmp_path, last, count):
    assert runs(saved(tmp_path, f"run,note,time,outage,outcome\n1,,,,wrong\n2,,,,correct\n{last}\n")) == count


def test_words_make_no_footer_where_runs_have_them_too(tmp_path):
    assert runs(saved(tmp_path, "task,note,outcome\nbook a room,,wrong\npay a bill,not judged,\n")) == 2


def test_a_footer_under_a_mapped_first_column_is_no_run(tmp_path):
    path = saved(tmp_path, "Datum;outcome\n2025-03-01;wrong\n2025-03-02;correct\nErstellt von Ann;\n")
    assert runs(path, columns={"Datum": "time"}) == 2


@pytest.mark.parametrize("name", ["runs.csv", "runs.csv.gz"])
@pytest.mark.parametrize("rows", [2, 5000])
@pytest.mark.parametrize(("last", "cause"), [("wrong,a,b", "more cells"), ("wrong,Müller", "not in UTF-8")])
def test_a_bad_line_is_named(tmp_path, name, rows, last, cause):
    text = 'Audit\noutcome,note\nwrong,"a,\nb"\n' + "correct,\n" * rows + f"{last}\ncorrect,\n"
    with pytest.raises(LedgerError, match=f"line {rows + 5} .*{cause}") as refusal:
        runs(saved(tmp_path, text, "cp1252", name))
    assert str(refusal.value).count("--encoding") == (cause == "not in UTF-8")


def test_a_bad_byte_in_json_is_named_by_its_line(tmp_path):
    with pytest.raises(LedgerError, match="line 2 is not in UTF-8"):
        runs(saved(tmp_path, '{"outcome": "wrong"}\n{"note": "Müller"}\n', "cp1252", "runs.jsonl"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.txt", "run\toutcome\n1\twrong\n"), ("a.json", '[{"outcome": "wrong"}]')]
)
def test_utf_16_with_no_mark_is_refused_with_the_encoding_that_reads_it(tmp_path, encoding, name, text):
    path = saved(tmp_path, text, encoding, name)
    for read in (runs, cr.import_traces):
        with pytest.raises(LedgerError, match=f"encoding='{encoding}'"):
            read(path)
    assert runs(path, encoding=encoding) == 1


def test_a_linked_folder_is_not_passed_over(tmp_path):
    logs = tmp_path / "logs"
    saved(logs / "march", "outcome\nwrong\n")
    (logs / "latest").symlink_to("march")
    assert runs(logs) == 1
    saved(tmp_path / "april", "outcome\ncorrect\ncorrect\n")
    (logs / "more").symlink_to(tmp_path / "april")
    for read in (runs, cr.import_traces):
        with pytest.raises(LedgerError, match="more is a link"):
            read(logs)
    assert runs(logs / "**" / "*.csv") == 3
    (logs / "more").rename(logs / "_more")
    assert runs(logs) == 1


def test_records_by_id_may_hold_facts_of_nodes(tmp_path):
    pd.DataFrame({"agent.defect": [True, False, False]}).to_json(tmp_path / "runs.json", orient="index")
    assert runs(tmp_path / "runs.json") == 3
    assert runs(saved(tmp_path, json.dumps({"agent": {"defect": True}}), name="one.json")) == 1


def test_shared_strings_count_in_each_cell_that_shows_them(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "runs.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["note", *["x" * 32_000] * 8000])
    with pytest.raises(LimitError, match="250,000,000 characters"):
        runs(tmp_path / "runs.xlsx")


@pytest.mark.parametrize("text", ["x" * 32_000, '<text:s text:c="32000"/>'], ids=["letters", "spaces"])
def test_so_does_the_text_of_repeated_cells(tmp_path, text):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    content = (
        f'<office:document-content {spaces}><table:table table:name="A"><table:table-row '
        f'table:number-rows-repeated="8000"><table:table-cell office:value-type="string"><text:p>{text}</text:p>'
        "</table:table-cell></table:table-row></table:table></office:document-content>"
    )
    with zipfile.ZipFile(tmp_path / "runs.ods", "w") as archive:
        archive.writestr("content.xml", content)
    with pytest.raises(LimitError, match="250,000,000 characters"):
        runs(tmp_path / "runs.ods")
