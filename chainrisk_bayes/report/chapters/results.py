"""The chapter with the top events against their targets, and the outcomes."""

from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import Dossier
from chainrisk_bayes.report.document import Block, Column, Picture, Table, Text, estimate, numbers, words
from chainrisk_bayes.report.notation import STANDS, verdict_of
from chainrisk_bayes.report.plotting import plot_posterior
from chainrisk_bayes.study.base import weighted_counts
from chainrisk_bayes.wording import belief

_ERRORS = {"monte_carlo_error": "Monte Carlo error", "relative_error": "Relative error"}


def results(dossier: Dossier) -> list[Block]:
    draw = partial(plot_posterior, dossier.tops, dossier.notices.alarms)
    return [
        Table("Top events against their targets", dossier.summary, partial(_summary_columns, dossier), rows=60),
        Table("Top events as the ledgers show them, with no model", dossier.observed, _observed_columns),
        *(Text(weighted, "note") for weighted in weighted_counts(dossier.tops)),
        Table("Top events in each of the sources that differ", dossier.sources, _source_columns, rows=60),
        Text(STANDS if len(dossier.sources) else "", "note"),
        *(Text(approximation, "note") for approximation in dossier.notices.approximations),
        Picture("What is known of each top event's chance.", draw),
        Table(
            "How runs end, by the model" if dossier.notices.alarms else "How runs end",
            dossier.outcomes.query("mean > 0"),
            _outcome_columns,
        ),
    ]


def _summary_columns(dossier: Dossier, table: pd.DataFrame) -> list[Column]:
    beliefs = ["" if pd.isna(probability) else belief(probability) for probability in table["probability_met"]]
    return [
        words("Top event", table.index),
        words("Definition", table["definition"]),
        *estimate("Chance", table),
        numbers("Target", table["target"]),
        Column("Probability met", beliefs, "number"),
        words("Verdict", [verdict_of(dossier.tops[name]) for name in table.index], "verdict"),
        *([words("Basis", table["basis"])] if table["basis"].eq("ledger").any() else []),
        *(numbers(header, table[key]) for key, header in _ERRORS.items() if key in table),
    ]


def _observed_columns(table: pd.DataFrame) -> list[Column]:
    return [words("Top event", table.index), words("Source", table["source"]), *_observed(table)]


def _source_columns(table: pd.DataFrame) -> list[Column]:
    return [
        words("Top event", table.index.get_level_values("top_event")),
        words("Source", table.index.get_level_values("source")),
        *_observed(table),
        words("Stands", table["stands"]),
    ]


def _observed(table: pd.DataFrame) -> list[Column]:
    figures = table[["observed", "observed_low", "observed_high"]].set_axis(["mean", "low", "high"], axis=1)
    return [numbers("Runs", table["runs"]), *estimate("Observed", figures)]


def _outcome_columns(table: pd.DataFrame) -> list[Column]:
    return [words("Outcome", table.index), *estimate("Chance", table)]
