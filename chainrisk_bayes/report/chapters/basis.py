"""The chapters on what the figures rest on: assumptions, parameters, diagnostics, method and inputs."""

import platform
from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import Dossier
from chainrisk_bayes.errors import listed
from chainrisk_bayes.report.chapters.subject import Subject
from chainrisk_bayes.report.document import (
    Block,
    Column,
    Facts,
    Line,
    Picture,
    Points,
    Table,
    Text,
    estimate,
    numbers,
    words,
)
from chainrisk_bayes.report.plotting import plot_parameters
from chainrisk_bayes.version import __version__

PARAMETER_ROWS = 150


def assumptions(dossier: Dossier, subject: Subject) -> list[Block]:
    groups: Mapping[str, Sequence[Line]] = {
        "Assumptions": [*_assumed(dossier, subject), *dossier.notices.notes],
        "What puts the model's figures in doubt": dossier.all_alarms,
        "Warnings": dossier.notices.warnings,
        "Approximations": dossier.notices.approximations,
        "What this report leaves out": [*dossier.causes.left_out, *dossier.failures],
    }
    blocks: list[Block] = []
    for title, lines in groups.items():
        if lines:
            blocks += [Text(title, "heading"), Points(lines)]
    return blocks


def _assumed(dossier: Dossier, subject: Subject) -> list[str]:
    lines = ["The model holds every way of failing that matters. A cause that it lacks is in no figure or interval."]
    lines += subject.assumptions
    if dossier.provenance.ledgers:
        lines.append("The ledgers are a fair sample of the work to come, and the system has not changed since.")
    else:
        lines.append("No ledger was fitted: every figure follows from the model's priors and fixed numbers.")
    if dossier.provenance.has_run_ledger:
        lines.append("Whether a ledger's cell was filled depends on nothing but the other filled cells of its row.")
    lines.append("This analysis supports a decision. It certifies nothing.")
    return lines


def parameters(dossier: Dossier) -> list[Block]:
    table = dossier.parameters
    if table.empty:
        return [Text("The model has no parameters.")]
    counts = ", ".join(f"{count:,} {source}" for source, count in table["source"].value_counts().items())
    blocks: list[Block] = [
        Text(f"By source: {counts}. Trials are those that the ledgers hold on a parameter, or are worth to it.")
    ]
    if len(dossier.uncertain.prior):
        draw = partial(plot_parameters, dossier.uncertain, dossier.notices.alarms)
        blocks.append(Picture("What is known of the uncertain parameters.", draw))
    return [*blocks, Table("Parameters", table, _parameter_columns, PARAMETER_ROWS)]


def _parameter_columns(table: pd.DataFrame) -> list[Column]:
    earlier_sources = table["prior_source"].where(table["prior_source"] != table["source"], "")
    return [
        Column("Parameter", list(table.index), under=list(table["note"])),
        *estimate("Mean", table),
        words("Source", table["source"]),
        numbers("Trials", [round(trials) if trials > 0 else None for trials in table["trials"]]),
        Column("Prior", list(table["prior"]), under=list(earlier_sources)),
    ]


def diagnostics(dossier: Dossier) -> list[Block]:
    findings = [f"The ledgers cannot tell {listed(group)} apart." for group in dossier.posterior.confounded]
    findings += [f"The ledgers refute the fixed value of {name}." for name in dossier.posterior.refuted]
    alarms = [Text(alarm, "alarm") for alarm in dossier.all_alarms]
    return [*_convergence(dossier), Points(findings), *alarms]


def _convergence(dossier: Dossier) -> list[Block]:
    posterior = dossier.posterior
    if not posterior.sampled:
        return [Text("Every draw is exact and independent, so there are no chains whose convergence needs checking.")]
    state = f"They did not settle on {listed(posterior.unsettled)}." if posterior.unsettled else "They settled."
    own = "Metropolis-Hastings" if "acceptance" in posterior.sampler else "The No-U-Turn sampler"
    sampler = "PyMC" if "pymc" in posterior.libraries else own
    if posterior.drawn_elsewhere:
        sampler = "A sampler elsewhere"
    chains = int(posterior.sampler.get("chains", posterior.chains))
    account = (
        f"{sampler} drew {len(posterior.sampled):,} of the parameters, in {chains} chains. "
        f"{state} Divergences: {len(posterior.diverged):,}."
    )
    worst_first = dossier.diagnostics.sort_values("r_hat", ascending=False)
    return [Text(account), Table("Convergence, worst first", worst_first, _convergence_columns, rows=20)]


def _convergence_columns(table: pd.DataFrame) -> list[Column]:
    return [
        words("Name", table.index),
        Column("R-hat", [f"{value:.3f}" for value in table["r_hat"]], "number"),
        numbers("Effective draws", table["effective_draws"]),
        words("Settled", table["settled"]),
    ]


def method(dossier: Dossier) -> list[Block]:
    exactly = "exactly, apart from the approximations in section 3" if dossier.notices.approximations else "exactly"
    facts = [("Chances", f"The model's logic is evaluated for each draw of the parameters, {exactly}.")]
    if dossier.simulated:
        facts.append(("Simulation", f"Simulated runs give {listed(dossier.simulated)}, with the error in section 4."))
    facts += [
        ("Intervals", "From the 5% point of the draws to the 95% point."),
        ("Contributions", "Aumann–Shapley values of the initiators."),
        ("Cut sets", "From a zero-suppressed decision diagram, counted without being listed."),
        ("Draws", f"{dossier.posterior.table.shape[1]:,}"),
        ("Seed", str(dossier.posterior.seed)),
        ("Written by", f"chainrisk-bayes {__version__}, on Python {platform.python_version()}"),
        ("Libraries", ", ".join(f"{name} {version}" for name, version in dossier.provenance.libraries.items())),
    ]
    return [Facts(facts), Table("Inputs", dossier.provenance.inputs, _input_columns, rows=60)]


def _input_columns(table: pd.DataFrame) -> list[Column]:
    return [
        words("Input", table["input"]),
        words("Hash of", table["hash_of"]),
        words("SHA-256", table["sha256"], "code"),
    ]
