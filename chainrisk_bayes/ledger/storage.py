"""Evidence in forms that can be saved: arrays for a result's file, and a table that is itself a ledger."""

import json
from collections.abc import Mapping

import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.evidence import SKIPPED, Counts, Evidence, Runs
from chainrisk_bayes.ledger.headers import COUNTS_COLUMNS, DURATION_SUMS

FORMAT = 1


def to_arrays(evidence: Evidence) -> tuple[str, dict[str, np.ndarray]]:
    """Return evidence as JSON text and numeric arrays, whose names hold no text of the user's.

    Its notices are left out, since the posterior that is saved beside it holds them.
    """
    about = {"format": FORMAT, "source": evidence.source, "digest": evidence.digest}
    if isinstance(evidence, Counts):
        return json.dumps({**about, "kind": "counts", "totals": evidence.totals}), {}
    arrays = {"cells": evidence.cells, "counts": evidence.counts, "rows": evidence.rows, "cases": evidence.cases}
    arrays |= {} if evidence.origins is None else {"origins": evidence.origins}
    arrays |= {f"durations_{n}": sums for n, sums in enumerate(evidence.durations.values())}
    strata = {}
    for n, (name, values) in enumerate(evidence.strata.items()):
        if values.dtype == object:
            codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
            strata[name], values = {"values": list(codes)}, np.array([codes[value] for value in values], np.int64)
        else:
            strata[name] = {"type": values.dtype.str}  # type: ignore[dict-item]
        arrays[f"strata_{n}"] = values.astype(np.int64) if values.dtype.kind == "M" else values
    about |= {"kind": "runs", "columns": evidence.columns, "blank": evidence.blank, "strata": strata}
    about |= {"durations": list(evidence.durations), "case_names": evidence.case_names, "files": evidence.files}
    return json.dumps(about), arrays


def from_arrays(text: str, arrays: Mapping[str, np.ndarray]) -> Evidence:
    """Return the evidence that `to_arrays` was given."""
    try:
        about = json.loads(text)
        if about["format"] != FORMAT:
            raise LedgerError(
                f"The saved counts have format {about['format']}; this version reads {FORMAT}. Upgrade it."
            )
        source = about["source"]
        digest = about["digest"]
        if about["kind"] == "counts":
            return Counts(source, digest, {name: (k, n) for name, (k, n) in about["totals"].items()})
        strata = {
            name: np.array(form["values"], object)[arrays[f"strata_{n}"]]
            if "values" in form
            else np.asarray(arrays[f"strata_{n}"]).astype(form["type"])
            for n, (name, form) in enumerate(about["strata"].items())
        }
        cells, counts, rows, cases = (np.asarray(arrays[name]) for name in ("cells", "counts", "rows", "cases"))
        return Runs(
            source,
            digest,
            {name: tuple(values) for name, values in about["columns"].items()},
            cells.reshape(len(counts), len(about["columns"])),
            counts,
            rows,
            cases,
            blank=about["blank"],
            strata=strata,
            durations={node: np.asarray(arrays[f"durations_{n}"]) for n, node in enumerate(about["durations"])},
            case_names=tuple(about["case_names"]),
            files=tuple(about["files"]),
            origins=np.asarray(arrays["origins"]) if "origins" in arrays else None,
        )
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise LedgerError(f"The saved counts are damaged ({error!r}).") from error


def to_table(evidence: Evidence) -> pl.DataFrame:
    """Return evidence as the smallest ledger that gives it again."""
    if isinstance(evidence, Counts):
        return pl.DataFrame([(name, *total) for name, total in evidence.totals.items()], COUNTS_COLUMNS, orient="row")
    table = {
        name: pl.Series(values.tolist(), dtype=pl.String) if values.dtype == object else pl.Series(values)
        for name, values in evidence.strata.items()
    }
    if evidence.case_names:
        table["case"] = pl.Series([None, *evidence.case_names]).gather(evidence.cases + 1)
    for name, values in evidence.columns.items():
        table[name] = pl.Series(["skipped", None, *values]).gather(evidence.column(name).astype(np.int64) - SKIPPED)
    table["count"] = pl.Series(evidence.counts)
    for node, sums in evidence.durations.items():
        table |= {f"{node}.{word}": pl.Series(sums[:, n]) for n, word in enumerate(DURATION_SUMS)}
    return pl.DataFrame(table)
