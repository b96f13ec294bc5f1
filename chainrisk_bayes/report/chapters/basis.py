"""The report's chapters on what the figures rest on: assumptions, parameters, diagnostics, method and inputs."""

import hashlib
import json
import platform
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import PurePath

import pandas as pd

from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.evidence import Runs
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import texts
from chainrisk_bayes.plain_json import json_object
from chainrisk_bayes.report.document import (
    Block,
    Column,
    Facts,
    Picture,
    Points,
    Table,
    Text,
    estimate,
    numbers,
    words,
)
from chainrisk_bayes.report.plotting import plot_study
from chainrisk_bayes.storage.results import subject_of
from chainrisk_bayes.study import tables
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.questions import AnyStudy
from chainrisk_bayes.version import __version__

PARAMETER_ROWS = 150


def assumptions(study: AnyStudy, left_out: Sequence[str]) -> list[Block]:
    assumed = ["The model holds every way of failing that matters. A cause that it lacks is in no figure or interval."]
    if isinstance(study, Study):
        assumed += _of_pipeline(study.model)
    else:
        assumed.append("Basic events are independent of one another, apart from the common causes that the tree holds.")
    if study.evidence:
        assumed.append("The ledgers are a fair sample of the work to come, and the system has not changed since.")
    else:
        assumed.append("No ledger was fitted: every figure follows from the model's priors and fixed numbers.")
    if any(isinstance(ledger, Runs) for ledger in study.evidence):
        assumed.append("Whether a ledger's cell was filled depends on nothing but the other filled cells of its row.")
    assumed.append("This analysis supports a decision. It certifies nothing.")
    said = (*texts(study.alarms), *texts(tables.approximations(study.notices)))
    groups = {
        "Assumptions": assumed,
        "What puts the figures in doubt": texts(study.alarms),
        "Warnings": [warning for warning in texts(study.notices, "alarm", "warning") if warning not in said],
        "Approximations": texts(tables.approximations(study.notices)),
        "What this report leaves out": left_out,
    }
    return [block for title, lines in groups.items() if lines for block in (Text(title, "heading"), Points(lines))]


def _of_pipeline(model: Model) -> list[str]:
    kinds, shared = {node.kind for node in model.nodes.values()}, [*model.contexts, *model.latents]
    lines = [
        f"Nodes fail independently of one another, apart from what they share through {listed(shared)}."
        if shared
        else "Nodes fail independently of one another: the model has no shock, condition or latent. Real agents tend "
        "to fail together, and then redundancy and retries buy less than is shown here."
    ]
    if "check" in kinds:
        lines.append(
            "A check draws afresh each time, even on a defect that it has missed before. A miss that repeats counts "
            "only where a shock, condition or latent stands for it."
        )
    if kinds & {"voter", "redundant"}:
        lines.append("The chances select and agree hold only for the present number of candidates.")
    lines += [
        f"The review's finding {waiver.finding} is waived {f'at {waiver.at}' if waiver.at else 'everywhere'}: "
        f"{waiver.reason}"
        for waiver in model.waivers
    ]
    return lines


def parameters(study: AnyStudy) -> list[Block]:
    def show(table: pd.DataFrame) -> list[Column]:
        sources = [was * (was != now) for was, now in zip(table["prior_source"], table["source"], strict=True)]
        return [
            Column("Parameter", list(table.index), under=list(table["note"])),
            *estimate("Mean", table),
            words("Source", table["source"]),
            numbers("Trials", (round(trials) if trials > 0 else None for trials in table["trials"])),
            Column("Prior", list(table["prior"]), under=sources),
        ]

    table = tables.parameters(study)
    if table.empty:
        return [Text("The model has no parameters.")]
    counts = ", ".join(f"{count:,} {source}" for source, count in table["source"].value_counts().items())
    blocks: list[Block] = [
        Text(f"By source: {counts}. Trials are those that the ledgers hold on a parameter, or are worth to it.")
    ]
    if any(parameter.uncertain for parameter in study.parameters.values()):
        blocks.append(Picture("What is known of the uncertain parameters.", partial(plot_study, study, "parameters")))
    return [*blocks, Table("Parameters", table, show, PARAMETER_ROWS)]


def diagnostics(study: AnyStudy) -> list[Block]:
    def show(table: pd.DataFrame) -> list[Column]:
        return [
            words("Name", table.index),
            Column("R-hat", [f"{value:.3f}" for value in table["r_hat"]], "number"),
            numbers("Effective draws", table["effective_draws"]),
            words("Settled", table["settled"]),
        ]

    fit = study.posterior
    blocks: list[Block] = [
        Text("Every draw is exact and independent, so there are no chains whose convergence needs checking.")
    ]
    if fit.sampled:
        state = f"They did not settle on {listed(fit.unsettled)}." if fit.unsettled else "They settled."
        blocks = [
            Text(
                f"The No-U-Turn sampler drew {len(fit.sampled):,} of the parameters, in {fit.chains} chains. {state} "
                f"Divergences: {len(fit.diverged):,}."
            ),
            Table(
                "Convergence, worst first", tables.diagnostics(study).sort_values("r_hat", ascending=False), show, 20
            ),
        ]
    findings = [f"The ledgers cannot tell {listed(group)} apart." for group in fit.confounded]
    findings += [f"The ledgers refute the fixed value of {name}." for name in fit.refuted]
    return [*blocks, Points(findings), *(Text(alarm, "alarm") for alarm in texts(study.alarms))]


def method(study: AnyStudy) -> list[Block]:
    fit = study.posterior
    libraries = ["numpy", "scipy", "numba", "pandas", "matplotlib", *fit.libraries]
    exact = (
        "exactly, apart from the approximations in section 3"
        if texts(tables.approximations(study.notices))
        else "exactly"
    )
    simulated = [top for top in study.tops if not study.has_causes(top)]
    facts = [
        ("Chances", f"The model's logic is evaluated for each draw of the parameters, {exact}."),
        *[("Simulation", f"Simulated runs give {listed(simulated)}, with the error in section 4.")] * bool(simulated),
        ("Intervals", "From the 5% point of the draws to the 95% point."),
        ("Contributions", "Aumann–Shapley values of the initiators."),
        ("Cut sets", "From a zero-suppressed decision diagram, counted without being listed."),
        ("Draws", f"{fit.table.shape[1]:,}"),
        ("Seed", str(fit.seed)),
        ("Written by", f"chainrisk-bayes {__version__}, on Python {platform.python_version()}"),
        ("Libraries", ", ".join(f"{name} {version(name)}" for name in libraries)),
    ]
    return [Facts(facts), Table("Inputs", _inputs(study), _hashes, 60)]


def _inputs(study: AnyStudy) -> pd.DataFrame:
    sources = (study.model if isinstance(study, Study) else study.tree).sources
    rows = [(name, "the file", digest) for name, digest in sources.items()]
    if not rows:
        content = json.dumps(json_object(subject_of(study)), sort_keys=True).encode()
        rows.append((study.name, "the model as read", hashlib.sha256(content).hexdigest()))
    for ledger in study.evidence:
        held = f"{ledger.counts.sum():,} runs" if isinstance(ledger, Runs) else "the counts"
        rows.append((ledger.source, f"{held} as read", ledger.digest))
    return pd.DataFrame([(PurePath(name).name, *rest) for name, *rest in rows], columns=["input", "hash_of", "sha256"])


def _hashes(table: pd.DataFrame) -> list[Column]:
    return [
        words("Input", table["input"]),
        words("Hash of", table["hash_of"]),
        words("SHA-256", table["sha256"], "code"),
    ]
