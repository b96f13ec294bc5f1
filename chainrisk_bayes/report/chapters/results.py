"""The chapter with the top events against their targets, the outcomes, and what the figures are of."""

from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import Dossier
from chainrisk_bayes.report.chapters.subject import Subject
from chainrisk_bayes.report.document import Block, Column, Facts, Picture, Table, Text, estimate, numbers, words
from chainrisk_bayes.report.notation import STANDS, verdict_of
from chainrisk_bayes.report.plotting import plot_posterior
from chainrisk_bayes.study.base import weighted_counts
from chainrisk_bayes.wording import belief

_TOPS_PLOTTED = 3
_ERRORS = {"monte_carlo_error": "Monte Carlo error", "relative_error": "Relative error"}


def results(dossier: Dossier, subject: Subject) -> list[Block]:
    summary = dossier.summary.loc[dossier.gravest_first]
    title = "Top events against their targets" if summary["target"].notna().any() else "Top events"
    return [
        Facts(subject.workload_facts),
        Table(title, summary, partial(_summary_columns, dossier, subject), rows=60),
        Table("Top events as the ledgers show them, with no model", dossier.observed, _observed_columns),
        *(Text(weighted, "note") for weighted in weighted_counts(dossier.tops)),
        Table("Top events in each of the sources that differ", dossier.sources, _source_columns, rows=60),
        Text(STANDS if len(dossier.sources) else "", "note"),
        *_distributions(dossier),
        Table(
            "How runs end, by the model" if dossier.notices.alarms else "How runs end",
            dossier.outcomes.query("mean > 0"),
            _outcome_columns,
        ),
    ]


def _distributions(dossier: Dossier) -> list[Block]:
    """Point values have no distribution to show."""
    tops = {name: dossier.tops[name] for name in dossier.gravest_first[:_TOPS_PLOTTED]}
    if not any(top.figures["low"] < top.figures["high"] for top in tops.values()):
        return []
    caption = "What is known of each top event's chance."
    if len(tops) < len(dossier.tops):
        caption = f"What is known of the first {len(tops)} top events' chances. result.plot(top=…) draws any."
    return [Picture(caption, partial(plot_posterior, tops, dossier.notices.alarms))]


def _summary_columns(dossier: Dossier, subject: Subject, table: pd.DataFrame) -> list[Column]:
    beliefs = ["" if pd.isna(probability) else belief(probability) for probability in table["probability_met"]]
    return [
        Column("Top event", list(table.index), under=[subject.top_notes.get(top, "") for top in table.index]),
        words("Happens when", table["definition"]),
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
