"""What is handed on holds no folder of the user's, no text of a case, and no data from the names of spans."""

import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.ledger.traces.redaction import redacted
from chainrisk_bayes.source_names import source_names
from chainrisk_bayes.storage.migrations import migrated
from chainrisk_bayes.study.fitting import read_evidence

STORED = Path(__file__).parent / "stored" / "0.1.0"
CASES = [f"Close the account of user{number // 2}@example.test" for number in range(20)]


@pytest.fixture
def home(tmp_path):
    folder = tmp_path / "private"
    for month, wrong in (("may", 3), ("june", 4)):
        (folder / month).mkdir(parents=True)
        outcomes = ["wrong"] * wrong + ["correct"] * (20 - wrong)
        runs = pd.DataFrame({"case": CASES, "outcome": outcomes, "remark": month})
        runs.to_csv(folder / month / "runs.csv", index=False)
    cr.Pipeline(cr.stage("agent", "unknown")).save(folder / "model.yaml")
    return folder


@pytest.mark.parametrize(
    "names",
    [
        {"/p/a/runs.csv": "runs.csv", "/p/b/counts.csv": "counts.csv"},
        {"/p/runs.csv": "runs.csv", "/p/old/runs.csv": "old/runs.csv"},
        {"/p/a/out/r.csv": "a/out/r.csv", "/p/b/out/r.csv": "b/out/r.csv", "/p/c/in/r.csv": "in/r.csv"},
        {"r.csv": "r.csv", "./r.csv": "r.csv", "/p/q/r.csv": "q/r.csv"},
        {r"C:\Users\ann\r.csv": "r.csv"},
    ],
)
def test_a_name_has_only_the_folders_that_tell_it_apart(names):
    assert source_names(names) == names


@pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
def test_a_result_holds_neither_folders_nor_cases(home):
    result = cr.load(home / "model.yaml").fit(home / "may/runs.csv", home / "june/runs.csv", draws=100, seed=1)
    result.save(home / "result.nc")
    assert [ledger["source"] for ledger in result.to_dict()["method"]["ledgers"]] == ["may/runs.csv", "june/runs.csv"]
    assert {"columns_unused", "cases_shared"} <= {notice.code for notice in result.notices}
    shown = json.dumps(result.to_dict()) + repr(result)
    for content in ((home / "result.nc").read_bytes(), shown.encode()):
        assert b"private" not in content
        assert b"example.test" not in content


def test_folders_trees_and_analyses_of_ledgers_name_only_files(home):
    shutil.copy(cr.example_path("cooling.xml"), home)
    cr.load(home / "cooling.xml").analyze(draws=10, seed=1).save(home / "tree.nc")
    assert b"private" not in (home / "tree.nc").read_bytes()
    for source in (home, home / "*" / "runs.csv"):
        assert cr.repeats(source).title.endswith(" june/runs.csv, may/runs.csv")


def test_designs_and_fits_that_are_named_by_paths_lose_their_folders(home):
    result = cr.load(home / "model.yaml").fit(home / "may/runs.csv", draws=100, seed=1)
    named = {home / "a/m.yaml": result, str(home / "b/m.yaml"): result}
    for analysis in (cr.compare(named), cr.compare_fits(named)):
        shown = json.dumps(analysis.to_dict())
        assert "b/m.yaml" in shown
        assert "private" not in shown


def test_saved_cases_match_those_of_a_ledger_read_later(home):
    pipeline = cr.load(home / "model.yaml")
    pipeline.fit(home / "may/runs.csv", draws=100, seed=1).save(home / "result.nc")
    (saved,) = cr.load(home / "result.nc").study.evidence
    (later,) = read_evidence(pipeline.model, [{"case": [CASES[0], "another"], "outcome": ["wrong", "correct"]}])
    assert set(saved.case_names) & set(later.case_names) == {hashlib.sha256(CASES[0].encode()).hexdigest()[:32]}
    assert set(cr.read_ledger(home / "may/runs.csv").reduce(pipeline)["case"]) == set(CASES)


def test_cases_saved_by_the_first_release_match_too():
    result = cr.load(STORED / "result.nc")
    (later,) = read_evidence(result.pipeline.model, [STORED / "reduced.parquet"])
    assert result.study.evidence[1].case_names == later.case_names


@pytest.mark.parametrize(
    ("source", "files", "name"),
    [
        ("/private/Doe, J/runs.csv", [], "runs.csv"),
        ("/private/days", ["/private/days/1.csv", "/private/days/2.csv"], "1.csv, 2.csv"),
        ("/private/*.csv", [], "*.csv"),
        ("/private/a/n.csv, /private/b/n.csv, /private/c.csv and 2 more", [], "a/n.csv, b/n.csv, c.csv and 2 more"),
        ("a data frame, /private/n.csv", [], "a data frame, n.csv"),
    ],
)
def test_the_paths_that_the_first_release_saved_are_dropped(source, files, name):
    record = {"alarms": [], "approximations": [], "warnings": [f"{source}: columns that were not used: remark."]}
    header = {"format": 1, "posterior": record, "subject": {"kind": "pipeline", "sources": {"/private/m.yaml": "0"}}}
    header, (ledger,) = migrated(header, [json.dumps({"source": source, "files": files})])
    assert json.loads(ledger)["source"] == name
    assert header["posterior"]["notices"][0]["text"].startswith(f"{name}: ")
    assert header["subject"]["sources"] == {"m.yaml": "0"}


WITH_DATA = {
    "GET /v1/search?key=made-up-key&q=two words": "GET /v1/search",
    "POST https://ann:made@up@api.example.test/v2/orders/4711/items#x": "POST https://api.example.test/v2/orders/{id}/items",
    "GET /users/ann%40example.test": "GET /users/{address}",
    "GET /reset/made-up-token": "GET /reset/{id}",
    "GET api.example.test/customers/cus_N4fr": "GET api.example.test/customers/{id}",
    "connect postgres://ann:made-up@10.0.0.7/shop": "connect postgres://{address}/shop",
    "SELECT * FROM users WHERE mail='ann@example.test'": "SELECT users",
    "db: select name\nfrom users where name = 'ann'": "db: SELECT users",
    "insert into notes values ('a word from ann')": "INSERT notes",
    "UPDATE cards SET pin = 1234": "UPDATE cards",
    "SET session:ann made-up": "SET",
    'users.find({"name": "ann"})': "users.find",
    "query { user(name: ann) { id } }": "query",
    "search 'a rash on my arm'": "search {text}",
    "mail ann.lee+x@example.test": "mail {address}",
    "call api_key=made-up": "call api_key={value}",
    "call with sk-made-up-key": "call with {id}",
    "Authorization: Bearer made-up": "Authorization: Bearer {id}",
    "job 123e4567-e89b-12d3-a456-426614174000": "job {id}",
    "refund order 8812734": "refund order {id}",
    "read /home/ann/notes/plan.txt": "read plan.txt",
}
PLAIN = [
    *("retrieve(k=10)", "sample t=0.7"),
    *("select tool", "Delete user from list", "update ticket", "step 2", "Is it the user's?", "GET /users/{id}"),
    *("chat claude-3-5-sonnet-20241022", "openai/gpt-4o", "meta-llama/Llama-3.1-70B", "RunnableParallel<a,b>"),
    *("POST /v1beta/chat/completions", "GET DATA", "tools:search", "plan / act", "review (2nd)", "gpt4o_mini_judge"),
]


@pytest.mark.parametrize(("name", "left"), [*WITH_DATA.items(), *zip(PLAIN, PLAIN, strict=True)])
def test_only_the_data_is_taken_out_of_a_name(name, left):
    assert redacted(name) == redacted(left) == left


@pytest.mark.parametrize("nodes", [None, ["answer"], ["answer", "GET /orders/0?key=made-up"]])
def test_an_import_holds_no_data_from_names(nodes):
    spans = [
        {"trace": str(run), "name": name, "error": 0, "model": "/private/small"}
        for run in range(3)
        for name in (f"GET /orders/{run}?key=made-up", "SELECT 1 FROM users WHERE key='made-up'", "answer")
    ]
    traces = cr.import_traces(pd.DataFrame(spans), nodes=nodes)
    everything = f"{traces} {traces.to_dict()} {traces.draft} {traces.ledger.to_csv()}"
    assert "made-up" not in everything
    assert "private" not in everything
    if nodes != ["answer"]:
        assert traces.steps.loc["GET /orders/{id}", "runs"] == 3
