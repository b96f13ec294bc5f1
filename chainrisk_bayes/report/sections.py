"""What a result, an analysis and an import show in a terminal and in a notebook."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from chainrisk_bayes.analysis.decisions.causes import QUESTION
from chainrisk_bayes.analysis.dossier.contents import ContributionTable, Overview
from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.traces.importing import Imported
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.report.display import Section
from chainrisk_bayes.report.notation import STANDS, verdict_of
from chainrisk_bayes.source_names import FRAME, unnumbered
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.base import weighted_counts
from chainrisk_bayes.wording import counted

_ESTIMATE = ["mean", "low", "high"]
_EARLIEST = "Where causes come together, as in a vote, the run counts for the earliest alone."
_IN_DOUBT = "In doubt: the model's figures"


def model_in_words(model: Model) -> str:
    uncertain = sum(parameter.uncertain for parameter in model.parameters.values())
    fixed = len(model.parameters) - uncertain
    lines = [f"Pipeline {model.name!r}: {uncertain} uncertain and {fixed} fixed parameters"]
    lines.append(f"  nodes: {listed(name for name, node in model.nodes.items() if not node.agent)}")
    lines += [f"  tools of {name}: {listed(agent.tools)}" for name, agent in model.agents.items()]
    if model.shocks:
        lines.append(f"  shocks: {listed(model.shocks)}")
    if model.varied:
        lines.append(f"  tasks differ for: {listed(model.varied)}")
    for name, members in model.panels.items():
        lines.append(f"  panel {name}: {model.nodes[name].k} of {listed(members)}")
    for name, top in model.top_events.items():
        target = "" if top.target is None else f" (target {top.target:g})"
        lines.append(f"  top event {name}: {top.when}{target}")
    lines += [f"  warning: {warning}" for warning in model.notices]
    return "\n".join(lines)


def overview_sections(overview: Overview) -> list[Section]:
    title = f"{overview.name}, {_basis(overview)}: {overview.unit}, with its 90% credible interval"
    summary = overview.summary.assign(verdict=[verdict_of(top) for top in overview.tops.values()])
    tops = summary[["definition", *_ESTIMATE, "target", "verdict"]].dropna(axis=1, how="all")
    by_ledger = [name for name, top in overview.tops.items() if top.counted]
    if by_ledger:
        tops["basis"] = summary["basis"]
    sections = [
        Section(_IN_DOUBT, overview.notices.alarms, alarm=True),
        Section(title, tops),
        Section("", [f"{top}: {reason}" for top, reason in summary["reason"].items() if reason]),
        Section("", [overview.history] if overview.history else []),
        Section("", [overview.variation] if overview.variation else []),
        Section("", [f"{top} is undecided. {step}" for top, step in overview.next_steps.items()]),
        Section("Counted in the ledger, with no model", overview.observed.drop(by_ledger)),
        Section("", weighted_counts({name: top for name, top in overview.tops.items() if not top.counted})),
        Section("Counted in each source", overview.sources),
        Section("", [STANDS] if len(overview.sources) else []),
    ]
    for causes in overview.contributions:
        sections.append(_main_causes(causes, tops["definition"][causes.top]))
        sections.append(Section("", causes.notices, alarm=bool(causes.alarms)))
    sections.append(Section("", [QUESTION] if overview.contributions else []))
    for top, first in overview.first_causes.items():
        sections.append(Section(f"Main first causes of {top}, in the simulated runs that showed it", first))
    sections.append(Section("", [_EARLIEST] if any(map(len, overview.first_causes.values())) else []))
    sections.append(
        Section("Outcomes, by the model" if by_ledger else "Outcomes", overview.outcomes.query("mean > 0")[_ESTIMATE])
    )
    if overview.losses is not None:
        sections.append(Section("Expected loss", overview.losses))
    sections.append(Section("Approximations", overview.notices.approximations))
    sections.append(Section("Warnings", overview.notices.warnings))
    return [section for section in sections if len(section.body)]


def _basis(overview: Overview) -> str:
    ledgers = overview.ledgers
    if not ledgers:
        return "from the priors"
    extent = f", with {overview.extent}" if overview.extent else ""
    return f"fitted to {listed(_each_once(ledgers))}{extent}"


def _each_once(ledgers: Sequence[str]) -> list[str]:
    """Each update numbers its frames from 1, so those numbers may tell nothing apart.

    >>> _each_once(["data frame 1", "runs.csv", "data frame 1", "runs.csv"])
    ['2 data frames', '2 ledgers called runs.csv']
    """
    frames = [name for name in ledgers if unnumbered(name) == FRAME]
    if len(set(frames)) < len(frames):
        ledgers = [FRAME if name in frames else name for name in ledgers]
    named = []
    for name, times in Counter(ledgers).items():
        several = counted(times, FRAME) if name == FRAME else f"{counted(times, 'ledger')} called {name}"
        named.append(name if times == 1 else several)
    return named


def _main_causes(causes: ContributionTable, definition: str) -> Section:
    shown = causes.main[_ESTIMATE].assign(**{"share, %": 100 * causes.main["share"]})
    return Section(f"Main causes of {causes.top} ({definition})", shown)


def _abridged(answer: Answer, table: pd.DataFrame) -> pd.DataFrame:
    """An answer with very long tables names, by level of their index, the rows that are worth showing."""
    for level, shown in answer.data.get("shown", {}).items():
        if level in table.index.names:
            table = table[table.index.isin(shown, level)]
    return table


def answer_sections(answer: Answer) -> list[Section]:
    found = answer.conclusion
    doubts = [alarm for alarm in answer.alarms if alarm not in found.doubt]
    if found.doubt:
        doubts.append(found.doubt)
    sections = [Section(answer.headline, [found.figure] if found.figure else [])]
    if doubts:
        sections.append(Section(_IN_DOUBT if answer.alarms else "Doubt", doubts, alarm=bool(answer.alarms)))
    if found.step:
        sections.append(Section("Next", [found.step]))
    sections.append(Section(answer.title, _abridged(answer, answer.table)))
    sections += [Section(title, _abridged(answer, table)) for title, table in answer.details.items() if len(table)]
    if notes := [note for note in answer.notes if note not in found.doubt]:
        sections.append(Section("Notes", notes))
    return sections


def _what_was_read(imported: Imported) -> list[str]:
    read = imported.read
    if not read:
        return []
    spans, traces, scores, runs = (counted(read[f"{noun}s"], noun) for noun in ("span", "trace", "score", "run"))
    sources = " and ".join(f"{counted(count, 'source')} ({form})" for form, count in imported.formats.items())
    executions = counted(read["steps"], "execution")
    return [
        f"Read {spans} in {traces}, and {scores}, from {sources}.",
        f"The ledger has {runs}, {read['outcomes']:,} with an outcome, and {executions} of steps.",
    ]


def import_sections(imported: Imported, steps: pd.DataFrame) -> list[Section]:
    sections = [
        Section("Import", _what_was_read(imported)),
        Section("Steps", steps),
        Section("Counted", [f"{what[0].upper()}{what[1:]}: {count:,}." for what, count in imported.tally.items()]),
        Section("Notes", [found.text for found in imported.notices]),
    ]
    return [section for section in sections if len(section.body)]
