"""The chapter on contributions, and the layout of any chapter that goes by top event."""

from collections.abc import Callable, Mapping
from functools import partial

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import (
    ContributionTable,
    Dossier,
    Part,
)
from chainrisk_bayes.errors import listed
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.report.document import (
    Block,
    Column,
    Picture,
    Table,
    Text,
    estimate,
    notes,
    shares,
    words,
)
from chainrisk_bayes.report.plotting import plot_contributions

_ROWS = 15


def by_top_event[T](
    dossier: Dossier, introduction: str, parts: Mapping[str, Part[T]], lay_out: Callable[[str, T], list[Block]]
) -> list[Block]:
    blocks: list[Block] = [Text(introduction)] if parts else []
    for top, part in parts.items():
        blocks.append(Text(f"{top} ({dossier.tops[top].definition})", "heading"))
        if isinstance(part, Notice):
            blocks.append(Text(part, "advice"))
        else:
            blocks += lay_out(top, part)
    missing = [top for top in dossier.tops if top not in parts]
    if missing:
        blocks.append(Text(f"Left out here: {listed(missing)}. Section 3 says why.", "note"))
    return blocks


def contributions(dossier: Dossier) -> list[Block]:
    def lay_out(top: str, part: ContributionTable) -> list[Block]:
        return [
            *(Text(alarm, "alarm") for alarm in part.alarms),
            Picture(f"The initiators of {top}.", partial(plot_contributions, part, dossier.notices.alarms)),
            Table(f"Contributions to {top}", part.table.query("mean != 0"), _contribution_columns, _ROWS),
            *notes(part.notices),
        ]

    introduction = (
        "Each initiator's part of a top event's chance. The parts add up to that chance. A negative part prevents "
        "more than it causes, and by_design is what happens when nothing goes wrong."
    )
    return by_top_event(dossier, introduction, dossier.causes.contributions, lay_out)


def _contribution_columns(table: pd.DataFrame) -> list[Column]:
    return [words("Initiator", table.index), *estimate("Contribution", table), shares("Share", table["share"])]
