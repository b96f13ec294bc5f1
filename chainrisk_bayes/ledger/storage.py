"""Evidence in forms that can be saved: arrays for a result's file, and a table that is itself a ledger."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.evidence import (
    FILE,
    NO_CASE,
    SKIPPED,
    CountRow,
    Counts,
    Evidence,
    ExposureRow,
    Runs,
    stratum_series,
)
from chainrisk_bayes.ledger.headers import COUNTS_COLUMNS, DURATION_SUMS, FILE_COLUMN, LIMIT_COLUMNS, OVERRUN_SUMS
from chainrisk_bayes.ledger.strata import limits_in_words, limits_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import notice_from_json

FORMAT = 1


class _StratumForm(TypedDict, total=False):
    """How a stratum's array is read: as codes for these `values`, or as this NumPy `type`."""

    values: list[str | None]
    type: str


class _RunsDescription(TypedDict):
    source: str
    digest: str
    columns: dict[str, list[str]]
    blank: str | None
    strata: dict[str, _StratumForm]
    durations: list[str]
    case_names: list[str]
    marks: NotRequired[list[str]]
    openings: NotRequired[list[str]]


def to_arrays(evidence: Evidence) -> tuple[str, dict[str, np.ndarray]]:
    """Return evidence as JSON text and numeric arrays, whose names hold no text of the user's.

    Its `rows`, `files` and `origins` are left out, since they serve only the errors of a fit.
    """
    notices = [vars(notice) for notice in evidence.notices]
    common = {"format": FORMAT, "source": evidence.source, "digest": evidence.digest, "notices": notices}
    if isinstance(evidence, Counts):
        labelled = {"rows": evidence.rows} if any(row.labels for row in evidence.rows) else {}
        exposed = {"exposures": evidence.exposures} if evidence.exposures else {}
        return json.dumps({**common, "kind": "counts", "totals": evidence.totals, **labelled, **exposed}), {}
    arrays = {"cells": evidence.cells, "counts": evidence.counts, "cases": evidence.cases}
    for number, sums in enumerate(evidence.durations.values()):
        arrays[f"durations_{number}"] = sums
    strata = {}
    for number, (name, values) in enumerate(evidence.strata.items()):
        strata[name], arrays[f"strata_{number}"] = _encode_stratum(values)
    description = {
        **common,
        "kind": "runs",
        "columns": evidence.columns,
        "blank": evidence.blank,
        "strata": strata,
        "durations": list(evidence.durations),
        "case_names": evidence.case_names,
        "marks": evidence.marks,
        "openings": evidence.openings[-1:],
    }
    return json.dumps(description), arrays


def _encode_stratum(values: np.ndarray) -> tuple[_StratumForm, np.ndarray]:
    if values.dtype == object:
        codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
        return {"values": list(codes)}, np.array([codes[value] for value in values], np.int64)
    is_time = values.dtype.kind == "M"
    return {"type": values.dtype.str}, values.astype(np.int64) if is_time else values


def _decode_stratum(form: _StratumForm, numbers: np.ndarray) -> np.ndarray:
    if "values" in form:
        return np.array(form["values"], object)[numbers]
    return numbers.astype(form["type"])


def from_arrays(text: str, arrays: Mapping[str, np.ndarray]) -> Evidence:
    """Return the evidence that `to_arrays` was given."""
    try:
        description = json.loads(text)
        if description["format"] != FORMAT:
            raise LedgerError(
                f"The saved counts have format {description['format']}; this version reads {FORMAT}. Upgrade it."
            )
        notices = tuple(map(notice_from_json, description["notices"]))
        if description["kind"] == "counts":
            unlabelled = [(name, *counts, ()) for name, counts in description["totals"].items()]
            rows = tuple(
                CountRow(name, events, trials, tuple((column, label) for column, label in labels))
                for name, events, trials, labels in description.get("rows", unlabelled)
            )
            exposures = tuple(
                ExposureRow(name, events, time, unit, tuple((column, label) for column, label in labels))
                for name, events, time, unit, labels in description.get("exposures", ())
            )
            return Counts(description["source"], description["digest"], rows, notices=notices, exposures=exposures)
        return replace(_runs(description, arrays), notices=notices)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise LedgerError(f"The saved counts are damaged ({error!r}).") from error


def _runs(description: _RunsDescription, arrays: Mapping[str, np.ndarray]) -> Runs:
    def array(name: str) -> np.ndarray:
        return np.asarray(arrays[name])

    strata = {
        name: _decode_stratum(form, array(f"strata_{number}"))
        for number, (name, form) in enumerate(description["strata"].items())
    }
    columns = {name: tuple(values) for name, values in description["columns"].items()}
    counts = array("counts")
    return Runs(
        source=description["source"],
        digest=description["digest"],
        columns=columns,
        cells=array("cells").reshape(len(counts), len(columns)),
        counts=counts,
        rows=np.zeros(len(counts), np.int64),
        cases=array("cases"),
        blank=description["blank"],
        strata=strata,
        durations={node: array(f"durations_{number}") for number, node in enumerate(description["durations"])},
        case_names=tuple(description["case_names"]),
        marks=tuple(description.get("marks", ())),
        openings=tuple(description.get("openings", ())),
    )


def to_table(evidence: Evidence, model: Model, by: Collection[str] = ()) -> pl.DataFrame:
    """Return evidence as the smallest ledger that gives it again. `by` has the strata that the user named."""
    if isinstance(evidence, Counts):
        return _counts_table(evidence)
    headers = {} if FILE in by else {FILE: FILE_COLUMN}  # A user's own column `file` may be a document's.
    table = {headers.get(name, name): stratum_series(values) for name, values in evidence.strata.items()}
    if evidence.case_names:
        table["case"] = _words(evidence.cases, [None, *evidence.case_names], first_code=NO_CASE)
    for name, values in evidence.columns.items():
        table[name] = _words(evidence.column(name), ["skipped", None, *values], first_code=SKIPPED)
    table["count"] = pl.Series(evidence.counts)
    for node, sums in evidence.durations.items():
        for word, totals in zip((*DURATION_SUMS, *OVERRUN_SUMS), sums.T, strict=False):
            table[f"{node}.{word}"] = pl.Series(totals)
    for fact, limits in limits_of(model).items():
        if fact in evidence.strata or (fact == "late" and evidence.durations):
            table[LIMIT_COLUMNS[fact]] = pl.repeat(limits_in_words(limits), len(evidence.counts), eager=True)
    return pl.DataFrame(table)


def _counts_table(counts: Counts) -> pl.DataFrame:
    table = pl.DataFrame([(row.name, row.events, row.trials) for row in counts.rows], COUNTS_COLUMNS, orient="row")
    labels = [dict(row.labels) for row in counts.rows]
    for name in sorted(set().union(*labels)):
        header = FILE_COLUMN if name == FILE else name
        table = table.with_columns(pl.Series(header, [row.get(name) for row in labels], pl.String))
    return table


def _words(codes: np.ndarray, words: Sequence[str | None], *, first_code: int) -> pl.Series:
    """Return the word of each code, where `words` are those of `first_code` and the codes after it."""
    return pl.Series(words, dtype=pl.String).gather(codes.astype(np.int64) - first_code)
