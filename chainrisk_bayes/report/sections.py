"""What a result, an analysis and an import show in a terminal and in a notebook."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.traces.importing import Imported
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import texts
from chainrisk_bayes.report.display import Section
from chainrisk_bayes.study import tables
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.base import BaseStudy
from chainrisk_bayes.study.losses import stated_losses

_CAUSES_SHOWN = 5
_TOPS_EXPLAINED = 6
_ESTIMATE = ["mean", "low", "high"]


def model_in_words(model: Model) -> str:
    uncertain = sum(parameter.uncertain for parameter in model.parameters.values())
    fixed = len(model.parameters) - uncertain
    lines = [f"Pipeline {model.name!r}: {uncertain} uncertain and {fixed} fixed parameters"]
    lines.append(f"  nodes: {listed(model.nodes)}")
    if model.shocks:
        lines.append(f"  shocks: {listed(model.shocks)}")
    for name, top in model.top_events.items():
        target = "" if top.target is None else f" (target {top.target:g})"
        lines.append(f"  top event {name}: {top.when}{target}")
    lines += [f"  warning: {warning}" for warning in model.notices]
    return "\n".join(lines)


def study_sections(study: BaseStudy) -> list[Section]:
    explained = [top for top in study.top_names if study.has_causes(top)][:_TOPS_EXPLAINED]
    tops = tables.summary(study)[["definition", *_ESTIMATE, "target", "verdict"]].dropna(axis=1, how="all")
    approximations = tables.approximations(study.notices)
    warnings = texts((found for found in study.notices if found not in approximations), "warning")
    losses = stated_losses(study)
    sections = [
        Section("In doubt", texts(study.alarms), alarm=True),
        Section(f"{study.name}, {_basis(study)}: chance per run, with its 90% credible interval", tops),
        *(section for top in explained for section in _main_causes(study, top)),
        Section("Outcomes", tables.outcomes(study).query("mean > 0")[_ESTIMATE]),
        Section("Expected loss", [] if losses is None else losses),
        Section("Approximations", texts(approximations)),
        Section("Warnings", warnings),
    ]
    return [section for section in sections if len(section.body)]


def _basis(study: BaseStudy) -> str:
    sources = Counter(ledger.source for ledger in study.evidence)
    if not sources:
        return "from the priors"
    named = (source if times == 1 else f"{source} ({times} of them)" for source, times in sources.items())
    return f"fitted to {listed(named)}"


def _main_causes(study: BaseStudy, top: str) -> Iterator[Section]:
    table = tables.contributions(study, top).query("mean != 0")
    main = table.loc[table["mean"].abs().nlargest(_CAUSES_SHOWN).index]
    shown = main[_ESTIMATE].assign(**{"share, %": 100 * main["share"]})
    yield Section(f"Main causes of {top} ({study.tops[top].definition})", shown)
    notices = study.contributions(top).notices
    yield Section("", texts(notices), alarm=bool(texts(notices, "alarm")))


def answer_sections(answer: Answer, *, advice_first: bool = False) -> list[Section]:
    """A notebook is read from the top and a terminal from the bottom, and the advice goes where it is read first."""
    sections = [Section("In doubt", answer.alarms, alarm=True)] if answer.alarms else []
    advice = Section("Advice", [answer.advice])
    if advice_first:
        sections.append(advice)
    sections.append(Section(answer.title, answer.table))
    sections += [Section(title, table) for title, table in answer.details.items() if len(table)]
    if answer.notes:
        sections.append(Section("Notes", answer.notes))
    if not advice_first:
        sections.append(advice)
    return sections


def import_sections(imported: Imported, steps: pd.DataFrame) -> list[Section]:
    formats = " and ".join(f"{count:,} source(s) of {form}" for form, count in imported.formats.items())
    account = (
        "Read {spans:,} spans in {traces:,} trace(s), and {scores:,} score(s), from {formats}.",
        "The ledger has {runs:,} run(s) with {steps:,} executions of steps; {outcomes:,} have an outcome.",
    )
    sections = [
        Section("Import", [line.format(**imported.read, formats=formats) for line in account if imported.read]),
        Section("Steps", steps),
        Section("Counted", [f"{what[0].upper()}{what[1:]}: {count:,}." for what, count in imported.tally.items()]),
        Section("Notes", imported.notes),
    ]
    return [section for section in sections if len(section.body)]
