"""Synthetic ledgers, and variants of the real examples, for the tests and the benchmark of model checking."""

import copy
import warnings

import numpy as np
import pandas as pd

import chainrisk_bayes as cr

START = pd.Timestamp("2025-01-01")
FLAT = {"beta": [1, 1]}
SHARED_LOADING = {"base": FLAT, "loadings": {"difficulty": {"use": "loading"}}}


def paired(neither, only_b, only_a, both):
    return pd.DataFrame({"a.wrong": [0, 0, 1, 1], "b.wrong": [0, 1, 0, 1], "count": [neither, only_b, only_a, both]})


def panel(failed):
    return pd.DataFrame(np.asarray(failed, int), columns=[f"n{i}.wrong" for i in range(np.shape(failed)[1])])


def side_by_side(size, error="unknown", **keys):
    nodes = {f"n{i}": {"error": error} for i in range(size)}
    edges = [[name, "pick"] for name in nodes]
    return cr.Pipeline({"nodes": nodes | {"pick": {"kind": "redundant", "select": 1}}, "edges": edges, **keys})


def task_chances(mean, spread, tasks, random):
    size = 1 / spread**2
    return random.beta(size / (1 - mean), size / mean, tasks)


def trials(failures, tries):
    """A task for each number of failures."""
    rows = [(case, *cell) for case, k in enumerate(failures) for cell in (("wrong", k), ("correct", tries - k))]
    return pd.DataFrame(rows, columns=["case", "outcome", "count"]).query("count > 0")


def timeline(chances, seed):
    """One run a minute, each wrong with its own chance."""
    wrong = np.random.default_rng(seed).random(len(chances)) < chances
    times = START + pd.to_timedelta(np.arange(len(chances)), "min")
    return pd.DataFrame({"time": times, "outcome": np.where(wrong, "wrong", "correct")})


def minute(text):
    return (pd.Timestamp(text) - START).total_seconds() / 60


def real_runs(name):
    return cr.example_path(f"{name}.runs.csv")


def simplified(name, error=FLAT):
    """Return a real example with no shock, and with this error at every node."""
    document = copy.deepcopy(dict(cr.example(name).model.document)) | {"task_variation": "none"}
    document.pop("shocks", None)
    if error is SHARED_LOADING:
        document["latents"] = ["difficulty"]
        document["parameters"] = {"loading": {"half_normal": 3}}
    else:
        document.pop("latents", None)
    for keys in document["nodes"].values():
        keys |= {"error": error} if "error" in keys else {}
    return cr.Pipeline(document)


def fitted(pipeline, *ledgers, draws=1000, seed=1):
    with warnings.catch_warnings(action="ignore", category=cr.ChainRiskWarning):
        return pipeline.fit(*ledgers, draws=draws, seed=seed, progress=False)


def about(holder, code):
    """Return what each of a result's or an analysis' notices with this code is about."""
    return [notice.about for notice in holder.notices if notice.code == code]


def refutations(result):
    """Return the notices that a fit's own check refutes the model, or could not be made."""
    return [notice for notice in result.notices if notice.code in ("model_refuted", "not_checked")]
