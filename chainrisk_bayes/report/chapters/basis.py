"""The chapters on what the figures rest on: warnings, assumptions, parameters, method and inputs."""

import platform
from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import Dossier
from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.agents import shares_of_moves
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.report.chapters.subject import Subject
from chainrisk_bayes.report.chapters.verdict import has_room
from chainrisk_bayes.report.document import (
    Block,
    Column,
    Facts,
    Line,
    Points,
    Table,
    Text,
    estimate,
    numbers,
    words,
)
from chainrisk_bayes.report.notation import number
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.version import __version__
from chainrisk_bayes.wording import counted

PARAMETER_ROWS = 30
_LEDGERS_IN_TITLE = 3
_SHORT_HASH = 10
_SELECTED = "†"
_ELSEWHERE = (
    "A table that is cut short says so. `report(path, tables=…)` or `--tables` writes all its rows, and the further "
    "tables of each analysis."
)


def origin(dossier: Dossier) -> list[tuple[str, str]]:
    """Return what a signature is for: the model as its hash fixes it, and the ledgers."""
    inputs = dossier.provenance.inputs
    model = f"{inputs['input'].iloc[0]}, hash {inputs['sha256'].iloc[0][:_SHORT_HASH]}"
    if len(dossier.subject.sources) > 1:
        model += f", and {counted(len(dossier.subject.sources) - 1, 'more file')}"
    evidence = listed(dossier.provenance.ledgers, _LEDGERS_IN_TITLE) or "no ledger: the model's own figures alone"
    return [("Model", model), ("Evidence", evidence)]


def limits(dossier: Dossier, subject: Subject) -> list[Block]:
    warnings: Sequence[Line] = dossier.notices.warnings
    variation = [dossier.variation] if dossier.variation else []
    if has_room(dossier):
        warnings = []
        variation = []
    groups: Mapping[str, Sequence[Line]] = {
        "Warnings": warnings,
        "Assumptions": [*_assumed(dossier, subject), *variation, *dossier.notices.notes],
        "Approximations": dossier.notices.approximations,
        "What this report leaves out": [*dossier.causes.left_out, *dossier.left_out, *dossier.failures, _ELSEWHERE],
    }
    blocks: list[Block] = []
    if dossier.notices.warnings and not warnings:
        blocks.append(Text("The warnings are all on the first page."))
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
        return []
    counts = ", ".join(f"{count:,} {source}" for source, count in table["source"].value_counts().items())
    account = f"By source: {counts}."
    if table["trials"].gt(0).any():
        account += " Trials are those that the ledgers hold on a parameter, or are worth to it."
    if dossier.scopes:
        account += (
            f" One marked {_SELECTED} holds only for the work that reaches its node, which may be harder than the rest."
        )
    if len(table) > PARAMETER_ROWS:
        table = _main_causes_first(table, dossier.causes.largest_first)
        account += " Those of the main causes come first."
    is_move = table.index.isin(shares_of_moves(dossier.subject) if isinstance(dossier.subject, Model) else ())
    if is_move.any():
        table = table.iloc[is_move.argsort(kind="stable")]
        account += " An agent's likeliest moves have a table of their own, and the exported tables have every share."
    rows = min(PARAMETER_ROWS, int((~is_move).sum()))
    blocks: list[Block] = [
        Text(account),
        Table("Parameters", table, partial(_parameter_columns, dossier), rows),
    ]
    if isinstance(dossier.subject, Tree):  # Exposures, and counts on a gate, are no parameter's trials.
        blocks.append(Table("The ledgers' counts", dossier.provenance.counts, _count_columns, PARAMETER_ROWS))
    return blocks


def _count_columns(table: pd.DataFrame) -> list[Column]:
    spans = [f"{number(amount)} {unit}".strip() for amount, unit in zip(table["out_of"], table["unit"], strict=True)]
    return [
        words("Counted on", table["name"]),
        numbers("Events", table["events"]),
        words("In", spans),
        words("Ledger", table["ledger"]),
    ]


def _main_causes_first(table: pd.DataFrame, causes: Sequence[str]) -> pd.DataFrame:
    ranks = {cause: rank for rank, cause in enumerate(causes)}

    def rank(name: str) -> int:
        """A cause is a parameter at any of its levels, or the shock that a parameter belongs to."""
        stem = name.partition("[")[0]
        return min(ranks.get(cause, len(ranks)) for cause in (name, stem, stem.rpartition(".")[0]))

    return table.loc[sorted(table.index, key=rank)]


def _parameter_columns(dossier: Dossier, table: pd.DataFrame) -> list[Column]:
    priors = [
        prior if earlier == source else f"{prior}, {earlier}"
        for prior, earlier, source in zip(table["prior"], table["prior_source"], table["source"], strict=True)
    ]
    scopes = dossier.scopes
    remarks = [_without(scopes.get(name), note) for name, note in zip(table.index, table["note"], strict=True)]
    sources = [f"{source} {_SELECTED}" if name in scopes else source for name, source in table["source"].items()]
    units = dossier.subject.units if isinstance(dossier.subject, Tree) else {}
    return [
        Column("Parameter", list(table.index), under=remarks),
        *estimate("Mean", table),
        words("Unit", map(units.get, table.index)),
        words("Source", sources),
        numbers("Trials", [round(trials) if trials > 0 else None for trials in table["trials"]]),
        words("Prior", priors),
    ]


def _without(remark: str | None, note: str) -> str:
    return "; ".join(part for part in note.split("; ") if part != remark)


def _sampling(dossier: Dossier) -> str:
    posterior = dossier.posterior
    if not posterior.sampled:
        return "Every draw is exact and independent, so there are no chains whose convergence needs checking."
    state = f"They did not converge for {listed(posterior.unsettled)}." if posterior.unsettled else "They converged."
    own = "Metropolis-Hastings" if "acceptance" in posterior.sampler else "The No-U-Turn sampler"
    sampler = "PyMC" if "pymc" in posterior.libraries else own
    if posterior.drawn_elsewhere:
        sampler = "A sampler elsewhere"
    chains = int(posterior.sampler.get("chains", posterior.chains))
    account = (
        f"{sampler} drew {len(posterior.sampled):,} of the parameters, in {chains} chains. "
        f"{state} Divergences: {len(posterior.diverged):,}."
    )
    worst = dossier.diagnostics
    if worst.empty:
        return account
    fewest = number(worst["effective_draws"].min())
    return f"{account} Largest R-hat: {worst['r_hat'].max():.3f}. Fewest effective draws: {fewest}."


def _convergence(dossier: Dossier) -> list[Block]:
    """The page has the table only if the chains did not converge."""
    if not dossier.posterior.sampled:
        return []
    worst_first = dossier.diagnostics.sort_values("r_hat", ascending=False)
    rows = 10 if dossier.posterior.unsettled else 0
    return [Table("Convergence, worst first", worst_first, _convergence_columns, rows)]


def _convergence_columns(table: pd.DataFrame) -> list[Column]:
    return [
        words("Name", table.index),
        Column("R-hat", [f"{value:.3f}" for value in table["r_hat"]], "number"),
        numbers("Effective draws", table["effective_draws"]),
        words("Converged", table["settled"]),
    ]


def method(dossier: Dossier) -> list[Block]:
    exactly = "exactly, apart from the stated approximations" if dossier.notices.approximations else "exactly"
    facts = [("Chances", f"The model's logic is evaluated for each draw of the parameters, {exactly}.")]
    if dossier.simulated:
        facts.append(("Simulation", f"Simulated runs give {listed(dossier.simulated)}, to the stated error."))
    facts += [
        ("Intervals", "From the 5% point of the draws to the 95% point."),
        ("Contributions", "Aumann–Shapley values of the initiators."),
        ("Cut sets", "From a zero-suppressed decision diagram, counted without being listed."),
        ("Draws", f"{dossier.posterior.table.shape[1]:,}. {_sampling(dossier)}"),
        ("Seed", str(dossier.posterior.seed)),
        ("Written by", f"chainrisk-bayes {__version__}, on Python {platform.python_version()}"),
        ("Libraries", ", ".join(f"{name} {version}" for name, version in dossier.provenance.libraries.items())),
    ]
    return [Facts(facts), Table("Inputs", dossier.provenance.inputs, _input_columns, rows=60), *_convergence(dossier)]


def _input_columns(table: pd.DataFrame) -> list[Column]:
    return [
        words("Input", table["input"]),
        words("Hash of", table["hash_of"]),
        words("SHA-256", table["sha256"], "code"),
    ]
