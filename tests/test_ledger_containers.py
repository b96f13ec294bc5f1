"""Workbooks, JSON, folders and counts sheets give the counts that their user sees, or a refusal with its cause."""

import gzip
import io
import json
import zipfile
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from chainrisk_bayes.errors import LedgerError, LimitError
from chainrisk_bayes.ledger import json_files
from chainrisk_bayes.ledger.traces import documents

AGENT = cr.Pipeline({"nodes": {"agent": {"error": "unknown"}}})
RUNS = [{"outcome": "correct"}, {"outcome": "correct"}, {"outcome": "wrong"}]
COUNTED = {"correct": 2, "wrong": 1}


def reduced(source, by=(), **options):
    return cr.read_ledger(source, **options).reduce(AGENT, by=by)


def outcomes(source, **options):
    return reduced(source, **options).groupby("outcome")["count"].sum().to_dict()


def lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def workbook(folder, rows, merged=(), **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell_range in merged:
        book.active.merge_cells(cell_range)
    for address, value in cells.items():
        book.active[address] = value
    book.save(folder / "runs.xlsx")
    return folder / "runs.xlsx"


@pytest.mark.parametrize("formula", ["=1+1", "#REF!", "#DIV/0!"])
@pytest.mark.parametrize("header", ["count", "run", "case", "agent.defect"])
def test_a_formula_with_no_value_is_refused_only_where_it_is_read(tmp_path, formula, header):
    path = workbook(tmp_path, [["Audit"], [None, "outcome", header], [None, "correct", 1], [None, "wrong", formula]])
    with pytest.raises(LedgerError, match=r"C4 .*formula"):
        reduced(path)
    assert outcomes(path, columns={header: None}) == {"correct": 1, "wrong": 1}


def test_formulas_beside_the_table_do_not_shift_it(tmp_path):
    rows = [[None, "outcome", "case"], ["=ROW()", "correct", "a"], ["=ROW()", None, "b"], ["=ROW()", "wrong", "c"]]
    assert outcomes(workbook(tmp_path, rows, ["B2:B3"])) == COUNTED


def test_a_stored_result_is_read_and_the_zero_of_a_writer_that_does_not_calculate_is_not(tmp_path):
    for value in (997, 0):
        with xlsxwriter.Workbook(tmp_path / f"{value}.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["outcome", "count"])
            sheet.write(1, 0, "correct")
            sheet.write_formula(1, 1, "=990+7", None, value)
    assert outcomes(tmp_path / "997.xlsx") == {"correct": 997}
    with pytest.raises(LedgerError, match="B2"):
        reduced(tmp_path / "0.xlsx")


def test_a_sum_of_the_cells_above_is_no_run(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "runs.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([("outcome", "count"), ("correct", 7), ("wrong", 3)]):
            sheet.write_row(row, 0, cells)
        sheet.write_formula(3, 1, "=SUM($B$2:B3)", None, 10)
    with pytest.raises(LedgerError, match="row 4"):
        reduced(tmp_path / "runs.xlsx")


def test_merged_cells_fill_their_range_but_make_no_rows(tmp_path):
    rows = [["run", "outcome", "count"], [1, "correct", 5], [2, None, 6], [3, "wrong", 2], []]
    assert outcomes(workbook(tmp_path, rows, ["B2:B3", "A4:A5", "B4:B5", "C4:C5"])) == {"correct": 11, "wrong": 2}


def test_a_nodes_name_may_be_merged_above_its_facts(tmp_path):
    rows = [["outcome", "agent"], [None, "defect", "latency"], ["wrong", "yes", timedelta(seconds=90)]]
    found = reduced(workbook(tmp_path, rows, ["A1:A2", "B1:C1"]))
    assert found[["outcome", "agent.defect", "count"]].values.tolist() == [["wrong", "yes", 1]]
    assert found["agent.latency_log_sum"].item() == pytest.approx(np.log(90))


@pytest.mark.parametrize("state", ["hidden", "visible"])
def test_a_list_of_choices_is_not_taken_for_the_ledger(tmp_path, state):
    book = openpyxl.load_workbook(path := workbook(tmp_path, [["Verdict"], *[["correct"]] * 9]))
    choices = book.create_sheet("lists")
    choices.sheet_state = state
    for word in ("Outcome", "correct", "wrong"):
        choices.append([word])
    book.save(path)
    with pytest.raises(LedgerError, match={"hidden": "Verdict", "visible": "lists"}[state]):
        reduced(path)
    assert outcomes(path, sheet="lists") == {"correct": 1, "wrong": 1}


@pytest.mark.parametrize("other", [45689.25, datetime(2025, 2, 1, 6)])
def test_a_number_of_days_is_a_time(tmp_path, other):
    path = workbook(tmp_path, [["outcome", "when"], ["correct", 45688.5], ["wrong", other]])
    found = reduced(path, by=["time"], columns={"when": "time"})["time"]
    assert found.tolist() == [datetime(2025, 1, 31, 12), datetime(2025, 2, 1, 6)]


@pytest.mark.parametrize("other", [5, "5"])
def test_a_stored_number_has_no_separator_of_thousands(tmp_path, other):
    rows = [["outcome", "count"], ["correct", 3.125], ["wrong", other]]
    (tmp_path / "runs.jsonl").write_text(lines(dict(zip(rows[0], row, strict=True)) for row in rows[1:]))
    for path in (workbook(tmp_path, rows), tmp_path / "runs.jsonl"):
        with pytest.raises(LedgerError, match=r"3\.125"):
            reduced(path)


def test_a_stray_cell_is_named(tmp_path):
    with pytest.raises(LimitError, match="XFD1048576"):
        reduced(workbook(tmp_path, [["outcome"], ["wrong"]], XFD1048576="x"))
    assert outcomes(workbook(tmp_path, [["outcome"], ["wrong"]], XFD2="x")) == {"wrong": 1}


def test_an_open_document_sheet(tmp_path):
    def cell(text, attributes=""):
        return f'<table:table-cell office:value-type="string" {attributes}><text:p>{text}</text:p></table:table-cell>'

    def saved(last):
        rows = [
            "<table:table-cell/>",
            cell("outcome") + cell("case"),
            cell("wrong", 'table:number-rows-spanned="2"') + cell("a"),
            last,
        ]
        spaces = " ".join(
            f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text")
        )
        body = "".join(f"<table:table-row><table:table-cell/>{row}</table:table-row>" for row in rows)
        with zipfile.ZipFile(tmp_path / "runs.ods", "w") as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest/>")
            archive.writestr(
                "content.xml",
                f'<office:document-content {spaces}><table:table table:name="a">{body}</table:table>'
                "</office:document-content>",
            )
        return tmp_path / "runs.ods"

    assert outcomes(saved("<table:covered-table-cell/>" + cell("b"))) == {"wrong": 2}
    with pytest.raises(LedgerError, match="C4"):
        reduced(saved('<table:covered-table-cell/><table:table-cell table:formula="of:=[.B2]"/>'))


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("runs.jsonl", lines(RUNS).encode("utf-8-sig"), {}),
        ("runs.jsonl", lines(RUNS).replace("\n", "\r\n\r\n").encode(), {}),
        ("runs.jsonl", lines(RUNS).encode("utf-16"), {"encoding": "utf-16"}),
        ("runs.jsonl", lines(run | {"cost": np.nan, "note": "\ud83d"} for run in RUNS).encode(), {}),
        ("runs.jsonl", lines(run | {"*": {"^a$": 1}, "chat": [1, {"a": []}], "tags": {}} for run in RUNS).encode(), {}),
        ("runs.jsonl.gz", gzip.compress(lines(RUNS).encode(), mtime=0), {}),
        ("runs.json.gz", gzip.compress(json.dumps(RUNS).encode(), mtime=0), {}),
        ("runs.json", "".join(json.dumps(run, indent=1) for run in RUNS).encode(), {}),
        ("runs.json", pd.DataFrame(RUNS).to_json().encode(), {}),
        ("runs.json", json.dumps({"eval": {"rows": RUNS}}).encode(), {"sheet": "eval.rows"}),
    ],
    ids=["mark", "gaps", "utf-16", "NaN", "odd fields", "gzip", "gzipped array", "indented", "columns", "under a key"],
)
def test_json_as_tools_write_it(tmp_path, name, data, options):
    (tmp_path / name).write_bytes(data)
    assert outcomes(tmp_path / name, **options) == COUNTED


def test_a_document_is_one_run_only_if_its_lists_do_not_look_like_runs(tmp_path):
    (path := tmp_path / "out.json").write_text(json.dumps({"outcome": "correct", "chat": [{"role": "user"}]}))
    assert outcomes(path) == {"correct": 1}
    path.write_text(json.dumps({"outcome": "correct", "eval": {"rows": RUNS}}))
    with pytest.raises(LedgerError, match=r"eval\.rows"):
        reduced(path)


@pytest.mark.parametrize("first", [2**60, 2**64])
def test_long_ids_in_json_stay_apart(tmp_path, first):
    (path := tmp_path / "runs.jsonl").write_text(lines(run | {"case": first + n} for n, run in enumerate(RUNS)))
    assert reduced(path)["case"].nunique() == 3


def test_a_field_keyed_by_id_is_one_column(tmp_path):
    records = ({"outcome": "wrong", "seen": {f"id{n}": {"at": n}, "ok": n % 2}} for n in range(1000))
    (path := tmp_path / "runs.jsonl").write_text(lines(records))
    ledger = cr.read_ledger(path, columns={"seen.ok": "case"})
    assert ledger.opened.names == ("outcome", "seen", "case")
    assert ledger.reduce(AGENT)["count"].tolist() == [500, 500]


@pytest.mark.parametrize("depth", [101, 1000, 100_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_deep_json_is_refused(tmp_path, depth, opening, closing):
    (path := tmp_path / "runs.jsonl").write_text(
        f'{{"outcome": "wrong", "a": {opening * depth}1{closing * depth}}}\n' * 2
    )
    with pytest.raises(LimitError):
        reduced(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("model.yaml", "nodes: " + "[" * 500 + "]" * 500),
        ("tree.xml", "<opsa-mef>" + "<and>" * 500 + "</and>" * 500 + "</opsa-mef>"),
    ],
    ids=["yaml", "xml"],
)
def test_deep_models_meet_our_own_limit(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(LimitError):
        cr.load(tmp_path / name)


def test_each_piece_of_a_huge_document_has_the_keys_after_its_list(monkeypatch):
    monkeypatch.setattr(documents, "CHUNK", 20)
    monkeypatch.setattr(documents, "WINDOW", 50)
    text = json.dumps({"samples": [{"id": n} for n in range(50)], "status": "error"})
    pieces = list(documents.JsonFile(io.StringIO(text), "log").documents(lambda line: None))
    assert [sample["id"] for piece in pieces for sample in piece["samples"]] == list(range(50))
    assert {piece["status"] for piece in pieces} == {"error"}
    assert max(len(piece["samples"]) for piece in pieces) < 10


@pytest.mark.parametrize("ending", [".json", ".json.gz", ".csv"])
def test_sparks_empty_parts_are_passed_over(tmp_path, ending):
    pack = gzip.compress if ending.endswith(".gz") else bytes
    text = pd.DataFrame(RUNS).to_csv(index=False) if ending == ".csv" else lines(RUNS)
    (tmp_path / f"part-00000{ending}").write_bytes(pack(b""))
    (tmp_path / f"part-00001{ending}").write_bytes(pack(text.encode()))
    assert outcomes(tmp_path) == outcomes(sorted(tmp_path.iterdir())) == COUNTED


def test_partitions_are_columns_however_the_files_are_picked(tmp_path):
    pd.DataFrame(RUNS).assign(_day=1, case=[1, 2, 3]).to_parquet(tmp_path, partition_cols=["outcome", "_day"])
    assert outcomes(tmp_path) == outcomes(sorted(tmp_path.rglob("*.parquet"))) == COUNTED
    assert outcomes(tmp_path / "outcome=wrong") == {"wrong": 1}


@pytest.mark.parametrize(
    ("mark", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a", "Hudi")]
)
def test_a_table_format_is_refused_by_name(tmp_path, mark, kind):
    for folder in (tmp_path / "data", (tmp_path / mark).parent):
        folder.mkdir()
    (tmp_path / mark).write_text("{}")
    pd.DataFrame(RUNS).to_parquet(tmp_path / "data" / "a.parquet")
    for source in (tmp_path, tmp_path / "data" / "*.parquet"):
        with pytest.raises(LedgerError, match=f"{kind} table"):
            reduced(source)


def test_rows_of_a_counts_sheet_that_are_no_evidence(tmp_path):
    rows = ["Steps of March,,", "agent,3,100", "# agent,9,10", "old step,1,10", "agent,skipped,"]
    (path := tmp_path / "counts.csv").write_text("\n".join(["parameter,events,trials", *rows]))
    with pytest.raises(LedgerError, match="old step"):
        reduced(path)
    found = reduced(path, columns={"parameter": {"parameter": {"old step": None}}})
    assert found.values.tolist() == [["agent.defect", 3, 100]]


def test_subtotals_amid_counts_are_refused(tmp_path):
    rows = [["week", "parameter", "events", "trials"], [1, "agent", 3, 100], ["Subtotal", "agent", 3, 100]]
    with pytest.raises(LedgerError, match="row 3"):
        reduced(workbook(tmp_path, [*rows, [2, "agent", 1, 50]]))


def test_a_sheet_may_start_with_a_column_of_numbers(tmp_path):
    assert outcomes(workbook(tmp_path, [["count", "outcome"], [2, "correct"], [1, "wrong"]])) == COUNTED


def test_frames_go_by_their_names():
    march, april = (cr.read_ledger(pd.DataFrame(RUNS), name=name) for name in ("March", "April"))
    assert set(reduced([march, april])["ledger_file"]) == {"March", "April"}
    with pytest.raises(LedgerError, match="May"):
        reduced({"outcome": ["fine"]}, name="May")


@pytest.mark.parametrize(
    ("line", "correct"),
    [
        ("--ledger a.csv --columns a.yaml --ledger b.csv --columns b.yaml", 10),
        ("--columns a.yaml --ledger a.csv --columns=b.yaml --ledger b.csv", 10),
        ("--ledger c.csv --ledger b.csv --columns b.yaml --ledger a.csv --columns a.yaml", 110),
        ("--ledger a.csv --columns a.yaml --ledger c.csv", 107),
        ("--ledger c.csv --columns a.yaml", None),
        ("--ledger a.csv --columns a.yaml --columns b.yaml", None),
    ],
)
def test_each_ledger_of_a_command_has_its_own_columns(tmp_path, monkeypatch, capsys, line, correct):
    monkeypatch.chdir(tmp_path)
    files = {"a.csv": "x,count\n1,7\n0,2", "b.csv": "x,count\n1,1\n0,3", "c.csv": "outcome,count\ncorrect,100"}
    for name, text in (files | {"a.yaml": "x: correct", "b.yaml": "x: wrong"}).items():
        (tmp_path / name).write_text(text)
    AGENT.save("model.yaml")
    for command in ("validate model.yaml", "reduce model.yaml --out out.csv"):
        with pytest.raises(SystemExit) as stop:
            main([*command.split(), *line.split()])
        assert (stop.value.code or 0) == (0 if correct else 2), capsys.readouterr().err
    if correct:
        assert outcomes("out.csv")["correct"] == correct


@pytest.mark.parametrize("orient", ["index", "split", "columns"])
def test_json_of_a_frame_with_named_rows(tmp_path, orient):
    pd.DataFrame(RUNS, index=list("abc")).to_json(path := tmp_path / "runs.json", orient=orient)
    assert outcomes(path) == COUNTED


@pytest.mark.parametrize(
    "rows",
    [dict(zip("abc", RUNS, strict=True)), [None, *RUNS], [{}, *RUNS], {"outcome": ["correct", "correct", "wrong"]}],
)
def test_a_summary_is_not_taken_for_the_rows_under_it(tmp_path, rows):
    summary = {"outcome": "correct", "rows": rows}
    for document, key in ((summary, "rows"), ({"data": summary}, "data.rows")):
        (path := tmp_path / "out.json").write_text(json.dumps(document))
        for sheet in (None, "misspelt"):
            with pytest.raises(LedgerError, match=f"'{key}'"):
                reduced(path, sheet=sheet)
        assert outcomes(path, sheet=key) == COUNTED
    (path := tmp_path / "out.jsonl").write_text(lines([summary] * 2))
    assert outcomes(path, sheet="rows") == {"correct": 4, "wrong": 2}


@pytest.mark.parametrize(
    "last", [{"case": 2**64 + 1}, {"case": "x"}, {"case": 1.5}, {"agent": {"defect": 1}}, {"agent": {"wrong": True}}]
)
@pytest.mark.parametrize("other", ["note", 'a "note"'])
def test_a_late_line_may_bring_a_new_field_or_type(tmp_path, monkeypatch, last, other):
    monkeypatch.setattr(json_files, "BATCH_CHARACTERS", 10)
    records = [{"case": 1, "agent": {"defect": False}, other: None}] * 5 + [last]
    (path := tmp_path / "runs.jsonl").write_text(lines(records))
    pd.testing.assert_frame_equal(reduced(path), reduced(records))


def test_a_mapped_field_of_records_by_id_is_kept_in_a_frame():
    records = [{"outcome": "wrong", "seen": {f"id{n}": 1, "ok": n % 2}} for n in range(300)]
    assert reduced(records, columns={"seen.ok": "case"})["count"].tolist() == [150, 150]


def test_merged_headings_and_remarks_beside_the_table_are_no_rows(tmp_path):
    rows = [["parameter", "events", "trials"], ["Steps of March"], ["agent", 1, 10]]
    assert reduced(workbook(tmp_path, rows, ["A2:C2"])).values.tolist() == [["agent.defect", 1, 10]]
    rows = [["id", "outcome"], [1, "wrong"], ["Exported by Ann"]]
    assert reduced(workbook(tmp_path, rows, ["A3:B3"], F9="ask Bo")).values.tolist() == [["wrong", 1]]


def test_a_sum_of_the_cells_below_is_no_run(tmp_path):
    rows = [["outcome", "tokens"], [None, "=SUM(B3:B4)"], ["correct", 7], ["wrong", 3]]
    with pytest.raises(LedgerError, match="B2"):
        reduced(workbook(tmp_path, rows))


def test_long_ids_that_a_sheet_stores_as_numbers_are_refused(tmp_path):
    with pytest.raises(LedgerError, match="float"):
        reduced(workbook(tmp_path, [["case", "outcome"], [2**60, "wrong"], [2**60 + 1, "wrong"]]))


def test_a_duration_in_a_workbook_that_counts_from_1904(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path, [["agent.latency"], [timedelta(seconds=90)]]))
    book.epoch = datetime(1904, 1, 1)
    book.save(path)
    assert reduced(path)["agent.latency_log_sum"].item() == pytest.approx(np.log(90))


def test_the_limit_on_cells_is_on_all_sheets_together(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path, [["outcome"], ["wrong"]]))
    for name in "ab":
        book.create_sheet(name)["S1000000"] = "x"
    book.save(path)
    with pytest.raises(LimitError):
        reduced(path)
    assert outcomes(path, sheet="Sheet") == {"wrong": 1}


@pytest.mark.parametrize("name", ["#REF!", "#N/A", "#BEZUG!"])
def test_a_formulas_error_does_not_set_a_row_aside(tmp_path, name):
    (path := tmp_path / "counts.csv").write_text(f"parameter,events,trials\nagent,1,100\n{name},50,100\n")
    with pytest.raises(LedgerError, match="row 3"):
        reduced(path)


@pytest.mark.parametrize("name", ["b.csv.zip", "b.orc"])
def test_a_folder_does_not_lose_a_table_that_cannot_be_read(tmp_path, name):
    (tmp_path / "a.jsonl").write_text(lines(RUNS))
    (tmp_path / "pictures.zip").write_text("x")
    assert outcomes(tmp_path) == COUNTED
    (tmp_path / name).write_text("x")
    with pytest.raises(LedgerError, match=name):
        reduced(tmp_path)


def test_partitions_of_text_files(tmp_path):
    files = {"outcome=correct/part-00000.csv": "agent.defect,note\nno,a\n,\n", "outcome=wrong/day.csv": "case\na\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    assert outcomes(tmp_path) == outcomes([tmp_path / name for name in files]) == COUNTED
