"""Brings the designs that a user names onto draws that belong together, and compares them."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from chainrisk_bayes.analysis.decisions.carrying import aligned, carried
from chainrisk_bayes.analysis.decisions.comparable import shared_tops
from chainrisk_bayes.analysis.decisions.comparison import compare
from chainrisk_bayes.analysis.decisions.contrasts import Comparison
from chainrisk_bayes.analysis.decisions.regression.changed_tasks import case_texts
from chainrisk_bayes.analysis.decisions.regression.gating import Margin, findings_of, margins_of
from chainrisk_bayes.analysis.decisions.regression.sides import are_of_other_runs
from chainrisk_bayes.analysis.decisions.regression.telling import with_findings
from chainrisk_bayes.errors import ChainRiskError, described
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.ledger.reading import LedgerSource
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, labelled, texts
from chainrisk_bayes.source_names import given_names
from chainrisk_bayes.storage.opening import ENDINGS, open_file
from chainrisk_bayes.study.answer import Answer, under_alarms
from chainrisk_bayes.study.fitting import fit_study
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.tables import resting_on_model, waivers
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.study import TreeStudy


@runtime_checkable
class HoldsModel(Protocol):
    model: Model


@runtime_checkable
class HoldsStudy(Protocol):
    study: Study


type Design = HoldsModel | HoldsStudy | PathLike
type Entry = Design | Mapping[str, Design]
type Designs = Entry | Sequence[Design]


def compare_designs(
    designs: Iterable[Designs],
    top: str | None,
    draws: int,
    seed: int | None,
    margin: Margin | None = None,
    cases: LedgerSource | None = None,
) -> Answer:
    """Compare each design with the first, which is analysed with `draws` and `seed` unless it is a result."""
    entries, top = _with_top_apart(_unpacked(designs), top)
    (baseline_name, first), *others = _named(entries).items()
    baseline = first if isinstance(first, Study) else fit_study(first, (), draws, seed)
    if top is not None:
        top = baseline.one_top(top)
    margins = margins_of(margin, baseline, top)
    studies = {baseline_name: baseline}
    given = dict(studies)
    alarms = list(baseline.alarms)
    caveats: list[Notice] = []
    for name, design in others:
        if isinstance(design, Study):
            study, notices = aligned(baseline, design, of_other_runs=are_of_other_runs(baseline, design))
        else:
            study, notices = carried(baseline, design)
        given[name] = design if isinstance(design, Study) and design.evidence else study
        alarms += [labelled(name, alarm) for alarm in given[name].alarms if alarm.text not in texts(baseline.alarms)]
        notices += [notice for notice in study.model.notices if notice not in baseline.model.notices]
        caveats += [labelled(name, notice) for notice in notices]
        studies[name] = study
    for name, study in studies.items():
        alarms += [labelled(name, warning) for warning in [*resting_on_model(study, study.top_names), *waivers(study)]]
    tops, left_out = shared_tops({name: study.model for name, study in studies.items()}, top)
    findings = findings_of(given, studies, tops, margins, {} if cases is None else case_texts(cases))
    counted = {(found.design, found.top): found.change for found in findings if found.measured.basis != "model"}
    answer = compare(Comparison(studies, tops, counted), [*caveats, *left_out])
    return under_alarms(with_findings(answer, findings), alarms)


def _unpacked(designs: Iterable[Designs]) -> list[Entry]:
    entries: list[Entry] = []
    for given in designs:
        if isinstance(given, Sequence) and not isinstance(given, str):
            entries += given
        else:
            entries.append(given)
    return entries


def _with_top_apart(designs: list[Entry], top: str | None) -> tuple[list[Entry], str | None]:
    """An argument in text that has no ending of a file of ours is the top event, unless it has to be the baseline."""
    can_spare_first = len(designs) > 2 or any(isinstance(each, Mapping) and len(each) > 1 for each in designs)
    others = designs if can_spare_first else designs[1:]
    names = [each for each in others if isinstance(each, str) and Path(each).suffix.casefold() not in ENDINGS]
    if not names:
        return designs, top
    if top is not None or len(names) > 1:
        raise ChainRiskError(
            f"{names[0]!r} is no file of a design, and the top event is given as {top or names[1]!r}. Name only one."
        )
    return [each for each in designs if each is not names[0]], names[0]


def _named(designs: Iterable[Entry]) -> dict[str, Model | Study]:
    named: dict[str, Model | Study] = {}
    for given_name, design in _entries(designs):
        if given_name in named:
            raise ChainRiskError(f"Two designs are called {given_name!r}. Give each a name of its own.")
        subject = _subject(design)
        candidates = [subject.name if given_name is None else given_name]
        if isinstance(design, str | os.PathLike):
            candidates.append(Path(design).stem)
        named[_free_name(candidates, named)] = subject
    if len(named) < 2:
        raise ChainRiskError(f"A comparison needs at least two designs, not {len(named)}.")
    return named


def _free_name(candidates: Iterable[str], taken: Collection[str]) -> str:
    numbered = (f"design {number}" for number in itertools.count(len(taken) + 1))
    return next(name for name in itertools.chain(candidates, numbered) if name not in taken)


def _entries(designs: Iterable[Entry]) -> Iterator[tuple[str | None, Design]]:
    for entry in designs:
        if isinstance(entry, Mapping):
            yield from zip(given_names(entry), entry.values(), strict=True)
        else:
            yield None, entry


def _subject(design: Design) -> Model | Study:
    subject: object = design
    if isinstance(design, str | os.PathLike):
        subject = open_file(design)
    elif isinstance(design, HoldsStudy):
        subject = design.study
    elif isinstance(design, HoldsModel):
        subject = design.model
    if not isinstance(subject, Model | Study):
        kind = "a fault tree" if isinstance(subject, Tree | TreeStudy) else described(design)
        raise ChainRiskError(f"A design is a pipeline, its result or a file of one, not {kind}.")
    return subject
