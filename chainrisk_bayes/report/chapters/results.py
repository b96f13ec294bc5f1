"""The chapter with the top events against their targets, and the outcomes."""

from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import Dossier
from chainrisk_bayes.report.document import Block, Column, Picture, Table, Text, estimate, numbers, words
from chainrisk_bayes.report.plotting import plot_posterior
from chainrisk_bayes.wording import belief

_ERRORS = {"monte_carlo_error": "Monte Carlo error", "relative_error": "Relative error"}


def results(dossier: Dossier) -> list[Block]:
    draw = partial(plot_posterior, dossier.tops, dossier.notices.alarms)
    return [
        Table("Top events against their targets", dossier.summary, _summary_columns, rows=60),
        *(Text(approximation, "note") for approximation in dossier.notices.approximations),
        Picture("What is known of each top event's chance.", draw),
        Table("How runs end", dossier.outcomes.query("mean > 0"), _outcome_columns),
    ]


def _summary_columns(table: pd.DataFrame) -> list[Column]:
    beliefs = ["" if pd.isna(probability) else belief(probability) for probability in table["probability_met"]]
    return [
        words("Top event", table.index),
        words("Definition", table["definition"]),
        *estimate("Chance", table),
        numbers("Target", table["target"]),
        Column("Probability met", beliefs, "number"),
        words("Verdict", table["verdict"], "verdict"),
        *(numbers(header, table[key]) for key, header in _ERRORS.items() if key in table),
    ]


def _outcome_columns(table: pd.DataFrame) -> list[Column]:
    return [words("Outcome", table.index), *estimate("Chance", table)]
