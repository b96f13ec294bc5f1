"""What went into a study: its files with their hashes, and the libraries that took part."""

import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import Provenance
from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.evidence import Counts, Evidence, Runs, update_in_words
from chainrisk_bayes.plain_json import json_object
from chainrisk_bayes.storage.results import subject_of
from chainrisk_bayes.study.earlier import counting
from chainrisk_bayes.trees.questions import AnyStudy
from chainrisk_bayes.wording import counted, percent

# Numba's kernels call SciPy's BLAS, so SciPy takes part even where nothing else imports it.
_LIBRARIES_OF_EVERY_REPORT = ("numpy", "scipy", "numba", "pandas", "matplotlib")
_LEDGER_LIBRARY = "polars"


def provenance(study: AnyStudy, model_files: Mapping[str, str]) -> Provenance:
    """`model_files` has the SHA-256 of each file that the model or tree was read from."""
    return Provenance(
        ledgers=_ledgers(study),
        has_run_ledger=any(isinstance(ledger, Runs) for ledger in study.evidence),
        counts=_counts(study),
        inputs=_inputs(study, model_files),
        libraries={name: version(name) for name in _libraries(study)},
    )


def _ledgers(study: AnyStudy) -> tuple[str, ...]:
    present = [f"{ledger.source} ({_contents(ledger)})" for ledger in study.evidence]
    earlier = [f"{source.name} (from {update_in_words(source.update)})" for source in counting(study.history)]
    return (*present, *earlier, *study.ledger_names[len(present) + len(earlier) :])


def _contents(ledger: Evidence) -> str:
    if isinstance(ledger, Runs):
        return counted(int(ledger.counts.sum()), "run")
    names = dict.fromkeys([*ledger.totals, *(row.name for row in ledger.exposures)])
    return f"counts on {listed(names, 2)}"


def _counts(study: AnyStudy) -> pd.DataFrame:
    rows: list[tuple[str, int, float, str, str]] = []
    for ledger in study.evidence:
        if isinstance(ledger, Counts):
            rows += [(name, *total, "trials", ledger.source) for name, total in ledger.totals.items()]
            rows += [(row.name, row.events, row.exposure, row.unit, ledger.source) for row in ledger.exposures]
    return pd.DataFrame(rows, columns=["name", "events", "out_of", "unit", "ledger"])


def _libraries(study: AnyStudy) -> list[str]:
    names = list(_LIBRARIES_OF_EVERY_REPORT)
    if study.evidence:
        names.append(_LEDGER_LIBRARY)
    return [*names, *study.posterior.libraries]


def _inputs(study: AnyStudy, model_files: Mapping[str, str]) -> pd.DataFrame:
    rows = [(path, "the file", digest) for path, digest in model_files.items()]
    if not rows:
        content = json.dumps(json_object(subject_of(study)), sort_keys=True).encode()
        rows.append((study.name, "the model as read", hashlib.sha256(content).hexdigest()))
    for ledger in study.evidence:
        held = f"{ledger.counts.sum():,} runs" if isinstance(ledger, Runs) else "the counts"
        rows.append((ledger.source, f"{held} as read", ledger.digest))
    for source in counting(study.history):
        held = f"{source.runs:,} runs" if source.runs else "the counts"
        weight = percent(study.history.weights[source.update])
        rows.append((source.name, f"{held} as read for {update_in_words(source.update)}, at {weight}", source.digest))
    return pd.DataFrame(rows, columns=["input", "hash_of", "sha256"])
