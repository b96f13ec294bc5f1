"""One fuzzer for each reader. Each damages a valid, synthetic sample, reads it, and uses what is accepted."""

import contextlib
import csv
import functools
import gzip
import io
import json
import math
import zipfile

import h5netcdf
import networkx as nx
import pandas as pd
import polars as pl

import chainrisk_bayes as cr
from chainrisk_bayes.guard.outputs import Output
from chainrisk_bayes.ledger.writing import SIMULATED, write_table
from chainrisk_bayes.model.grammar import CHANCE_FORMS, MODEL, SHOCK
from chainrisk_bayes.model.kinds import KEYS
from chainrisk_bayes.model.saving import yaml_text
from chainrisk_bayes.model.values import Choice
from tests.mutations import OBJECTS, PLAIN, damaged, mutated, mutated_xml

CHOICES = [word for key in KEYS.values() if isinstance(key.type, Choice) for word in key.type.options]
MODEL_WORDS = [*MODEL.keys, *SHOCK.keys, *KEYS, *CHANCE_FORMS, *CHOICES]
SMALL = {
    "conditions": {"task": {"dirichlet": {"easy": 3, "hard": 1}}},
    "shocks": {"outage": {"probability": {"mean": 0.1}, "affects": ["draft"], "fail": 0.5}},
    "nodes": {
        "triage": {"kind": "router", "routes": {"dirichlet": {"draft": 4, "person": 1}}},
        "draft": {"error": {"events": 2, "trials": 30}, "latency": {"median": 2, "p99": 9, "weight": 5}},
        "review": {"kind": "check", "detect": {"between": [0.6, 0.9]}, "false_alarm": 0.1},
        "person": {"kind": "stop", "outcome": "escalated"},
    },
    "edges": [["triage", "draft", "review"], ["triage", "person"], {"from": "review", "to": "draft", "attempts": 2}],
    "top_events": {"bad": {"when": "wrong", "target": 0.1, "loss": 5}},
}
RICH = {
    "parameters": {"rate": {"median": 0.02, "error_factor": 3}, "slope": {"half_normal": 1}},
    "conditions": {"task": {"easy": 0.75, "hard": "25%"}},
    "latents": ["difficulty"],
    "components": {"model": {"error": {"base": {"beta": [1, 9]}, "loadings": {"difficulty": {"use": "slope"}}}}},
    "nodes": {
        "a": {"component": "model", "cost": 2, "latency": 1},
        "b": {"error": {"by": "task", "pooled": {"mean": 0.1, "weight": 9}, "spread": 0.5}},
        "c": {"error": {"by": "task", "values": {"easy": {"use": "rate"}, "hard": "unknown"}}},
        "vote": {"kind": "voter", "k": 2, "agree": 0.5},
        "pay": {"error": {"base": 0.1, "loadings": {"difficulty": 1}}, "action": "write", "timeout": 0.1},
    },
    "edges": [["a", "vote", "pay"], ["b", "vote"], ["c", "vote"]],
    "top_events": {"twice": {"when": {"all": ["duplicate_effect", {"not": "a.wrong"}]}, "target": "tier 3"}},
    "workload": {"runs_per_day": 100, "horizon_days": 30},
    "losses": {"wrong": 10},
    "judge": {"false_positive": 0.01, "false_negative": 0.02},
    "waivers": [{"finding": "any", "at": "pay", "reason": "known"}],
    "deadline": 9,
    "budgets": {"calls": 5},
}
RICH["nodes"]["pay"] |= {"applied": 0.5, "retries": 1}

RUNS = [
    ["run", "time", "case", "task", "outage", "triage.route", "draft#1.defect", "draft.attempts", "draft.latency"],
    ["1", "2025-01-01", "p", "easy", "no", "draft", "no", 1, 1.5],
    ["2", "2025-01-02", "p", "easy", "no", "draft", "yes", 2, 2.5],
    ["3", "2025-01-03", "q", "hard", "no", "person", "skipped", 0, None],
]
RUNS = [
    [*row, *more]
    for row, *more in zip(RUNS, ["outcome", "correct", "wrong", "escalated"], ["count", 1, 1, 1], strict=True)
]
COUNTS = [["parameter", "events", "trials"], ["draft.error", 3, 40], ["task[easy]", 7, 9], ["task[hard]", 2, 9]]
STEPS = [
    ["run", "node", "attempt", "defect", "flagged", "latency", "outcome", "injected", "count"],
    [1, "draft", 1, "yes", None, 1.5, None, "draft", 2],
    [1, "review", 1, None, "yes", 1, None, None, None],
    [1, "draft", 2, "no", None, 2, "correct", None, None],
    [2, "draft", 1, "yes", None, 2, "wrong", None, 1],
]
HEADERS = [*RUNS[0], *COUNTS[0], *STEPS[0], "version", "draft.version", "duration", "cost", "route", "draft.ran"]
COLUMNS = {"ok": ["correct"], "fine": "not draft.defect", "kind": {"task": {"e": "easy", "h": None}}, "notes": None}
OWN_HEADERS = {"ok": [1, 0], "fine": ["y", "n"], "kind": ["e", "h"], "notes": ["", "x"]}
CHECKS = {
    "checks": {
        "test": {"after": ["draft"], "detect": {"mean": 0.7}, "cost": 2, "blinded_by": ["outage"], "attempts": 2},
        "glance": {"after": "review", "detect": 0.5, "false_alarm": 0.01, "recover": 0.5, "on_flag": "escalated"},
    }
}


def usable(result):
    """Hold a result to what users rely on: chances that are chances, and a form that prints and is JSON."""
    figures = result.to_dict()
    json.dumps(figures, allow_nan=False)
    for row in (*figures["top_events"].values(), *figures["outcomes"].values()):
        assert all(row[key] is not None and 0 <= row[key] <= 1 + 1e-9 for key in ("mean", "low", "high")), row
    if figures["outcomes"]:
        assert math.isclose(sum(row["mean"] for row in figures["outcomes"].values()), 1, rel_tol=1e-6)
    assert all(row["mean"] is not None for row in figures["parameters"].values()), figures["parameters"]
    str(result).encode()


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode(errors="surrogatepass"))
    return path


@functools.cache
def small():
    return cr.Pipeline(SMALL)


def model_file(random, folder):
    sample, way = random.choice([SMALL, RICH]), random.choice(["values", "values", "yaml", "json"])
    if way == "values":
        path = written(
            folder / random.choice(["m.json", "m.yaml"]), json.dumps(mutated(random, sample, words=MODEL_WORDS))
        )
    else:
        text = yaml_text(sample) if way == "yaml" else json.dumps(sample)
        path = written(folder / f"m.{way}", damaged(random, text.encode()))
    _use_pipeline(cr.load(path), random, folder)


def _use_pipeline(pipeline, random, folder):
    pipeline.save(path := folder / random.choice(["again.yaml", "again.json"]))
    assert cr.load(path).model.nodes == pipeline.model.nodes
    usable(pipeline.analyze(draws=8, seed=1))


def python_model(random, folder):
    odd, way = [*PLAIN, *OBJECTS * 3], random.choice(["document", "graph", "builders"])
    if way == "document":
        pipeline = cr.Pipeline(mutated(random, SMALL, odd=odd, words=MODEL_WORDS))
    elif way == "graph":
        graph = small().to_networkx()
        part = random.choice([graph.graph, graph.nodes["draft"], graph.edges["review", "draft"]])
        part[random.choice([*part, *MODEL_WORDS, 1, None])] = random.choice(odd)
        name = random.choice([1, "1", (1, 2), 0.5, frozenset(), True, "b"])
        pipeline = cr.Pipeline.from_networkx(nx.relabel_nodes(graph, {"review": name}))
    else:
        given = ["a", 0.1, "look", 0.9, 2, cr.stage("b", 0.1), "join", cr.stage("c", 0), [], {}, "wrong"]
        given[random.randrange(len(given))] = random.choice(odd)
        name, error, check, detect, attempts, other, join, spare, edges, nodes, top = given
        retried = cr.loop(cr.stage(name, error), cr.check(check, detect), attempts=attempts)
        steps = cr.redundant(join, cr.fallback(retried, to=spare), other, select=0.5)
        pipeline = cr.Pipeline(steps, edges=edges, nodes=nodes, top_events={"top": top})
    _use_pipeline(pipeline, random, folder)


def _text_table(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(row if isinstance(row, list) else [row] for row in rows)
    return text.getvalue().encode(errors="surrogatepass")


def _table(random, folder, rows, words):
    """Return a damaged table, in one of the forms that tables come in."""
    way = random.choice(["text", "text", "records", "frame", "polars", "bytes"])
    if way == "text":
        return written(
            folder / "t.csv", _text_table([*_list(mutated(random, rows, words=words))], random.choice(",;\t"))
        )
    records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    if way == "records":
        records = mutated(random, records, words=words)
        as_lines = "\n".join(map(json.dumps, _list(records)))
        return random.choice(
            [records, written(folder / "t.json", json.dumps(records)), written(folder / "t.jsonl", as_lines)]
        )
    columns = pd.DataFrame(records).to_dict("list")
    if way == "frame":
        return mutated(random, columns, odd=[*PLAIN, *OBJECTS], words=words)
    frame = pl.DataFrame(records)
    if way == "polars":
        kinds = [pl.Binary, pl.Boolean, pl.Float32, pl.Int8, pl.UInt64, pl.Int128, pl.Date, pl.Time, pl.Duration]
        kinds += [pl.Datetime("ns", "Asia/Tokyo"), pl.Categorical, pl.Decimal(9, 2), pl.List(pl.Int64), pl.Null]
        cells = pl.Series([random.choice([0, 1, -1, 2**62, None]) for _ in records])
        with contextlib.suppress(pl.exceptions.PolarsError):
            cells = cells.cast(random.choice(kinds), strict=False)
        return frame.with_columns(cells.alias(random.choice(rows[0])))
    suffix = random.choice([".csv", ".xlsx", ".parquet", ".jsonl"])
    write_table(frame, Output(path := folder / f"t{suffix}", SIMULATED, overwrite=True))
    if suffix in (".csv", ".jsonl") and random.random() < 0.3:
        return written(folder / f"t{suffix}.gz", damaged(random, gzip.compress(path.read_bytes(), mtime=0)))
    return written(path, damaged(random, path.read_bytes()))


def _list(value):
    return value if isinstance(value, list) else [value]


def ledger(random, folder):
    found = cr.read_ledger(_table(random, folder, random.choice([RUNS, COUNTS, STEPS]), HEADERS), blank="unobserved")
    if found.kind == "counts":
        usable(small().fit(found, draws=8, seed=1))
        return
    found.reduce(small(), by=random.choice([(), (), "time", "run"]), path=folder / "reduced.csv")
    found.opened.table()
    if random.random() < 0.25:
        usable(small().fit(found, draws=8, seed=1))
    else:
        small().validate(found)


def column_mapping(random, folder):
    if random.random() < 0.5:
        columns = mutated(random, COLUMNS, odd=[*PLAIN, *OBJECTS], words=HEADERS)
    else:
        columns = written(folder / "columns.yaml", json.dumps(mutated(random, COLUMNS, words=HEADERS)))
    small().validate(cr.read_ledger(OWN_HEADERS, columns=columns, blank="unobserved"))


def candidate_checks(random, folder):
    path = written(folder / "checks.yaml", json.dumps(mutated(random, CHECKS, words=MODEL_WORDS)))
    json.dumps(small().analyze(draws=8, seed=1).place_gates(path).to_dict(), allow_nan=False)


@functools.cache
def _saved(folder):
    counts, runs = (pd.DataFrame(rows[1:], columns=rows[0]) for rows in (COUNTS, RUNS))
    small().fit(counts, runs.drop(columns="case"), draws=8, seed=1).save(folder / "pipeline.nc")
    cr.load(cr.example_path("cooling.xml")).analyze(draws=8, seed=1).save(folder / "tree.nc")
    return [(folder / name).read_bytes() for name in ("pipeline.nc", "tree.nc")]


def saved_result(random, folder):
    content = random.choice(_saved(folder))
    path = written(folder / "result.nc", content[: random.choice([None] * 9 + [random.randrange(len(content))])])
    if path.stat().st_size == len(content):
        with h5netcdf.File(path, "a") as file:
            header = json.loads(file.attrs["chainrisk"])
            file.attrs["chainrisk"] = json.dumps(mutated(random, header) if random.random() < 0.7 else header)
    usable(cr.load(path))


def _attributes(values):
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


def _trace_samples():
    """Return two runs of three spans in each format, with a score called ``ok``."""
    rows, samples = [], {"otlp": [], "console": [], "langfuse": [], "inspect": []}
    for run in (1, 2):
        events = []
        for n, (name, start, end) in enumerate(
            [("app", 1, 9), ("find", 2, 3), ("find" if run == 1 else "say", 4, 8)], 1
        ):
            trace, span, parent = f"{run:032x}", f"{run}{n:015x}", f"{run}{1:015x}" if n > 1 else None
            began, ended = (f"2025-01-01T00:00:0{second}Z" for second in (start, end))
            said, status = {"gen_ai.request.model": "m", "ok": str(run - 1)}, "ERROR" if n == run == 2 else "OK"
            rows.append([trace, span, parent, name, began, ended, status, "m", run - 1])
            samples["otlp"].append(
                {"traceId": trace, "spanId": span, "parentSpanId": parent, "name": name, "status": {"code": status}}
                | {"startTimeUnixNano": start * 10**9, "endTimeUnixNano": end * 10**9, "attributes": _attributes(said)}
            )
            samples["console"].append(
                {"context": {"trace_id": trace, "span_id": span}, "parent_id": parent, "name": name, "attributes": said}
                | {"start_time": began, "end_time": ended, "status": {"status_code": status}}
            )
            samples["langfuse"].append(
                {"id": span, "traceId": trace, "parentObservationId": parent, "name": name, "type": "SPAN"}
                | {"startTime": began, "endTime": ended, "level": status, "metadata": said}
            )
            events.append({"event": "tool", "function": name, "timestamp": began, "completed": ended})
        samples["inspect"].append(
            {"id": 1, "epoch": run, "total_time": 9, "events": events, "scores": {"ok": {"value": 1}}}
        )
    samples["otlp"] = [{"resourceSpans": [{"scopeSpans": [{"spans": samples["otlp"]}]}]}]
    samples["inspect"] = [{"eval": {"task": "quiz", "eval_id": "e", "model": "m"}, "samples": samples["inspect"]}]
    return samples, [["trace", "span", "parent", "name", "start", "end", "status", "model", "ok"], *rows]


TRACES, SPANS = _trace_samples()
SPAN_HEADERS = [*SPANS[0], "duration", "order", "error", "kind", "node", "version", "metadata"]
LABELS = [["run", "outcome", "ok", "task"], [f"{1:032x}", "correct", 1, "p"], [f"{2:032x}", "wrong", 0, "p"]]
GRAPH = {
    "edges": [
        {"source": a, "target": b, "conditional": a == "find"}
        for a, b in [("__start__", "find"), ("find", "say"), ("find", "__end__"), ("say", "__end__")]
    ]
}


def traces(random, folder):
    way = random.choice(["values"] * 5 + ["bytes", "archive", "table", "table", "labels", "graph", "options"])
    source, options = TRACES[random.choice(list(TRACES))], {"correct": "ok >= 0.5"}
    if way == "values":
        source = _list(mutated(random, source))
        source = random.choice([source, written(folder / "s.jsonl", "".join(json.dumps(r) + "\n" for r in source))])
    elif way == "bytes":
        content, suffix = json.dumps(source).encode(), random.choice(["", ".gz"])
        source = written(
            folder / f"s.json{suffix}", damaged(random, gzip.compress(content, mtime=0) if suffix else content)
        )
    elif way == "archive":
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, member in [
                ("header.json", TRACES["inspect"][0]),
                ("samples/1.json", TRACES["inspect"][0]["samples"][0]),
            ]:
                archive.writestr(zipfile.ZipInfo(name), json.dumps(member), zipfile.ZIP_DEFLATED)
        source = written(folder / "s.eval", damaged(random, content.getvalue()))
    elif way == "table":
        source = _table(random, folder, SPANS, SPAN_HEADERS)
    elif way == "labels":
        source, options = TRACES["otlp"], options | {"labels": _table(random, folder, LABELS, HEADERS), "case": "task"}
    elif way == "graph":
        options["graph"] = mutated(random, GRAPH)
    else:
        options = {
            "correct": {"outcome": "ok >= 0.5", "find": "ok = 1"},
            "nodes": ["find"],
            "keep": ["ok"],
            "case": "ok",
        }
        key = random.choice(list(options))
        options[key] = mutated(random, options[key])
    found = cr.import_traces(source, **options)
    json.dumps(found.to_dict(), allow_nan=False)
    found.save(folder / "ledger.csv", draft=folder / "draft.yaml", overwrite=True)
    try:
        cr.load(folder / "draft.yaml").validate(cr.read_ledger(folder / "ledger.csv", blank="unobserved"))
    except cr.ChainRiskError as error:
        raise AssertionError(f"The draft refuses its own ledger: {error}") from error


XML_TAGS = [
    *("and", "or", "not", "xor", "nand", "iff", "imply", "atleast", "cardinality", "constant", "gate", "event"),
    *("basic-event", "house-event", "parameter", "float", "int", "bool", "neg", "add", "sub", "mul", "div", "pow"),
    *("mod", "log", "sqrt", "min", "ite", "switch", "case", "lt", "exponential", "GLM", "Weibull", "periodic-test"),
    *("uniform-deviate", "normal-deviate", "lognormal-deviate", "gamma-deviate", "beta-deviate", "histogram", "bin"),
    *("define-gate", "define-component", "define-parameter", "define-basic-event", "factors", "factor", "label"),
]


def _floats(*values):
    return "".join(f'<float value="{value}"/>' for value in values)


EXPRESSIONS = [
    f"<uniform-deviate>{_floats(0.1, 0.2)}</uniform-deviate>",
    f"<normal-deviate>{_floats(0.1, 0.01)}</normal-deviate>",
    f"<gamma-deviate>{_floats(2, 0.01)}</gamma-deviate>",
    f"<histogram>{_floats(0)}<bin>{_floats(0.1, 1)}</bin><bin>{_floats(0.2, 3)}</bin></histogram>",
    f"<Weibull>{_floats(100, 2, 1, 20)}</Weibull>",
    f"<GLM>{_floats(0.1, 0.01, 0.5, 20)}</GLM>",
    f"<periodic-test>{_floats(0.001, 0.5, 100, 10, 400)}</periodic-test>",
    f"<ite><lt>{_floats(1, 2)}</lt><div>{_floats(1, 9)}</div><pow>{_floats(0.5, 2)}</pow></ite>",
]
EXPRESSIVE = (
    '<opsa-mef><define-fault-tree name="t"><define-gate name="top"><cardinality min="2" max="5"><event name="x"/>'
    + "".join(f'<event name="e{n}"/>' for n in range(len(EXPRESSIONS)))
    + '</cardinality></define-gate><define-component name="c">'
    + "".join(f'<define-basic-event name="e{n}">{text}</define-basic-event>' for n, text in enumerate(EXPRESSIONS))
    + '</define-component><define-CCF-group name="g" model="alpha-factor"><members><basic-event name="x"/>'
    + f'<basic-event name="y"/></members><distribution>{_floats(0.1)}</distribution><factors>'
    + f'<factor level="1">{_floats(0.9)}</factor><factor level="2">{_floats(0.1)}</factor></factors>'
    + "</define-CCF-group></define-fault-tree></opsa-mef>"
).encode()


def open_psa(random, folder):
    sample = random.choice([EXPRESSIVE, cr.example_path("cooling.xml").read_bytes()])
    content = mutated_xml(random, sample, XML_TAGS) if random.random() < 0.9 else damaged(random, sample)
    tree = cr.load(written(folder / "tree.xml", content))
    result = tree.analyze(draws=8, seed=1)
    usable(result)
    result.cut_sets(tree.tree.tops[0])
    tree.save(folder / "again.xml")
