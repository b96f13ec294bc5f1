"""What the report, the plots and the displays are handed. It is plain data: nothing here computes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.base import TopEstimate
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.outline.boxes import Outline

# A part that could not be worked out is the notice that says why.
type Part[T] = T | Notice


@dataclass(frozen=True)
class GroupedNotices:
    """A study's notices as they are shown. An approximation that is too rough is among the `alarms` as well."""

    alarms: tuple[Notice, ...]
    warnings: tuple[Notice, ...]
    approximations: tuple[Notice, ...]
    notes: tuple[Notice, ...]


@dataclass(frozen=True, eq=False)
class ContributionTable:
    """The contributions to one top event. `notices` concern these parts alone, and are not among the study's.

    `main` has the largest rows of `table`, and then one for all the others.
    """

    top: str
    table: pd.DataFrame
    main: pd.DataFrame
    notices: tuple[Notice, ...]

    @property
    def alarms(self) -> tuple[Notice, ...]:
        return tuple(notice for notice in self.notices if notice.severity == "alarm")


@dataclass(frozen=True, eq=False)
class ShadedTree:
    """What is drawn of a top event's tree, with the remarks on that tree."""

    outline: Outline
    notices: tuple[Notice, ...]


@dataclass(frozen=True, eq=False)
class CutSetTables:
    """`single_point_table` has the likeliest set of each such failure. It is None if all sets or none have one."""

    count: int
    single_points: int
    likeliest: pd.DataFrame
    single_point_table: pd.DataFrame | None
    notices: tuple[Notice, ...]


@dataclass(frozen=True, eq=False)
class ImportanceTable:
    table: pd.DataFrame
    notices: tuple[Notice, ...]


@dataclass(frozen=True, eq=False)
class PriorAndPosterior:
    """Estimates of the uncertain parameters. `all_chances` is false if any is a rate, a loading or the like."""

    prior: pd.DataFrame
    posterior: pd.DataFrame | None
    all_chances: bool


@dataclass(frozen=True, eq=False)
class Causes:
    """Each mapping has the top events that the report can afford, the gravest first. `left_out` names the rest."""

    contributions: Mapping[str, Part[ContributionTable]]
    trees: Mapping[str, Part[ShadedTree]]
    cut_sets: Mapping[str, Part[CutSetTables]]
    importance: Mapping[str, Part[ImportanceTable]]
    left_out: tuple[Notice, ...]

    @property
    def _tables(self) -> list[ContributionTable]:
        return [part for part in self.contributions.values() if isinstance(part, ContributionTable)]

    @property
    def alarms(self) -> tuple[Notice, ...]:
        """The alarms on the contributions."""
        return tuple(alarm for table in self._tables for alarm in table.alarms)

    @property
    def largest_first(self) -> list[str]:
        """The initiators, by their largest share in any top event."""
        shares = [(-abs(share), name) for part in self._tables for name, share in part.table["share"].dropna().items()]
        return list(dict.fromkeys(str(name) for _, name in sorted(shares)))


@dataclass(frozen=True)
class Provenance:
    """`ledgers` has each one's name with what it holds, and `libraries` the version of each that took part.

    `counts` has the rows of the counts ledgers.
    """

    ledgers: tuple[str, ...]
    has_run_ledger: bool
    counts: pd.DataFrame
    inputs: pd.DataFrame
    libraries: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Dossier:
    """All that the report of one study holds.

    `simulated` names the top events that only simulation gives. The `asked` analyses are the user's own choice, the
    `usual` ones come without being asked, `failures` say which of those could not be made, and `left_out` which
    were not tried. `extent` says how much evidence there is, `next_steps` what would settle each undecided top event,
    and `variation` how much tasks differ. `rests_on` has each top event's parameters, and `fixed` counts the certain.
    `scopes` says which work a parameter holds for, and `courses` has `over_time` of each top event that time changes.
    """

    subject: Model | Tree
    extent: str
    tops: Mapping[str, TopEstimate]
    gravest_first: Sequence[str]
    simulated: Sequence[str]
    notices: GroupedNotices
    summary: pd.DataFrame
    observed: pd.DataFrame
    sources: pd.DataFrame
    next_steps: Mapping[str, str]
    variation: str
    outcomes: pd.DataFrame
    causes: Causes
    parameters: pd.DataFrame
    parameter_means: Mapping[str, float]
    rests_on: Mapping[str, frozenset[str]]
    fixed: int
    scopes: Mapping[str, str]
    courses: Mapping[str, Answer]
    posterior: Posterior
    diagnostics: pd.DataFrame
    provenance: Provenance
    asked: Sequence[Answer]
    usual: Sequence[Answer]
    failures: Sequence[Notice]
    left_out: Sequence[Notice]

    @property
    def analyses(self) -> list[Answer]:
        return [*self.asked, *self.usual]

    @property
    def fixes(self) -> dict[str, Answer]:
        """The ranking of fixes for each top event that has one: the user's own, or else the usual."""
        rankings = [analysis for analysis in self.analyses if analysis.kind == "improvements"]
        return {ranking.figures["top"]: ranking for ranking in reversed(rankings)}

    @property
    def all_alarms(self) -> tuple[Notice, ...]:
        """Those of the study, and those on its contributions."""
        return (*self.notices.alarms, *self.causes.alarms)


@dataclass(frozen=True, eq=False)
class Overview:
    """What a result shows of itself in a terminal or a notebook."""

    name: str
    unit: str
    ledgers: Sequence[str]
    extent: str
    tops: Mapping[str, TopEstimate]
    notices: GroupedNotices
    summary: pd.DataFrame
    observed: pd.DataFrame
    sources: pd.DataFrame
    next_steps: Mapping[str, str]
    variation: str
    history: str
    contributions: Sequence[ContributionTable]
    first_causes: Mapping[str, pd.DataFrame]
    outcomes: pd.DataFrame
    losses: pd.DataFrame | None
