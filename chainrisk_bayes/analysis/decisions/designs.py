"""Brings the designs that a user names onto draws that belong together, and compares them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

from chainrisk_bayes.analysis.decisions.carrying import aligned, carried
from chainrisk_bayes.analysis.decisions.comparison import compare
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.storage.opening import open_file
from chainrisk_bayes.study.answer import Answer, under_alarms
from chainrisk_bayes.study.fitting import fit_study
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.study import TreeStudy


@runtime_checkable
class HoldsModel(Protocol):
    model: Model


@runtime_checkable
class HoldsStudy(Protocol):
    study: Study


type Design = HoldsModel | HoldsStudy | PathLike
type Designs = Design | Mapping[str, Design]


def compare_designs(designs: Iterable[Designs], top: str | None, draws: int, seed: int | None) -> Answer:
    """Compare each design with the first, which is analysed with `draws` and `seed` unless it is a result."""
    (first_name, first), *others = _named(designs).items()
    baseline = first if isinstance(first, Study) else fit_study(first, (), draws, seed)
    top = None if top is None else baseline.one_top(top)
    studies = {first_name: baseline}
    alarms: list[Notice] = list(baseline.alarms)
    remarks: list[str] = []
    for name, design in others:
        if isinstance(design, Study):
            studies[name], notes = aligned(baseline, design)
            alarms += [alarm.under(name) for alarm in design.alarms if alarm not in baseline.alarms]
        else:
            studies[name], notes = carried(baseline, design)
        notes += [found.text for found in studies[name].model.notices if found not in baseline.model.notices]
        remarks += [f"{name}: {note}" for note in notes]
    return under_alarms(compare(studies, top, remarks), alarms)


def _named(designs: Iterable[Designs]) -> dict[str, Model | Study]:
    named: dict[str, Model | Study] = {}
    for given, design in _entries(designs):
        if given in named:
            raise ChainRiskError(f"Two designs are called {given!r}. Give each a name of its own.")
        subject = _subject(design)
        names = [subject.name if given is None else given]
        if isinstance(design, str | os.PathLike):
            names.append(Path(design).stem)
        names += [f"design {number}" for number in range(len(named) + 1, 2 * len(named) + 2)]
        named[next(name for name in names if name not in named)] = subject
    if len(named) < 2:
        raise ChainRiskError(f"A comparison needs at least two designs, not {len(named)}.")
    return named


def _entries(designs: Iterable[Designs]) -> Iterator[tuple[str | None, Design]]:
    for entry in designs:
        if isinstance(entry, Mapping):
            yield from ((str(name), design) for name, design in entry.items())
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
        kind = "fault tree" if isinstance(subject, Tree | TreeStudy) else type(design).__name__
        raise ChainRiskError(f"A design is a pipeline, its result or a file of one, not a {kind}.")
    return subject
