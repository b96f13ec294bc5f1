"""The report's first page, for a reader with one minute."""

from collections.abc import Callable, Mapping

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import CutSetTables, Dossier
from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.description import Workload
from chainrisk_bayes.notices import ALARMS, Notice
from chainrisk_bayes.report.chapters import titles
from chainrisk_bayes.report.chapters.analyses import alarms_of
from chainrisk_bayes.report.chapters.causes import BY_DESIGN, THE_DESIGN
from chainrisk_bayes.report.chapters.subject import Subject
from chainrisk_bayes.report.chapters.titles import Places
from chainrisk_bayes.report.document import Block, Card, Headline, Line, Points, Text
from chainrisk_bayes.report.notation import notation_for, plain, share, verdict_of
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.base import TopEstimate, runs_behind
from chainrisk_bayes.wording import belief, counted, joined

type Fact = tuple[str, str]

_CARDS = 6
_FULL_CARDS = 3  # More than these fit the page only without their lesser facts.
_ESTIMATE = ("mean", "low", "high")
_MAIN_CAUSES = 3
_NEGLIGIBLE = 1e-4  # A relative error that no printed digit shows.
# Letters of alarms and warnings that fit on the page, and how many of them a card displaces.
_ROOM = 2500
_ROOM_OF_A_CARD = 550


def headline(dossier: Dossier) -> Headline:
    """Return the verdicts in a sentence, in the tone of the gravest. Under an alarm or a waiver, that is not met's."""
    verdicts = {name: top.verdict for name, top in dossier.tops.items() if top.verdict}
    doubt = _waiver(dossier) + _doubt(dossier)
    if not verdicts:
        return Headline(f"No target is set, so nothing is judged.{doubt}", None)
    if "missed" in verdicts.values():
        tone = "missed"
    elif "undecided" in verdicts.values() or doubt:
        tone = "undecided"
    else:
        tone = "met"
    return Headline(_verdicts_in_words(verdicts) + doubt, tone)


def _waiver(dossier: Dossier) -> str:
    judged = {name: top for name, top in dossier.tops.items() if top.verdict}
    waived = [name for name, top in judged.items() if top.under_waiver]
    if not waived:
        return ""
    which = "That verdict" if len(judged) == 1 else f"The verdict on {listed(waived, 3)}"
    return f" {which} is the model's only under a waiver."


def _doubt(dossier: Dossier) -> str:
    if any(top.counted for top in dossier.tops.values()):
        return " The model is in doubt, so the ledger's own count stands."
    if dossier.notices.alarms:
        return " The model's figures are in doubt."
    if dossier.causes.alarms:
        return " The contributions are in doubt."
    if any(map(alarms_of, dossier.analyses)):
        return " An analysis below has an alarm."
    return ""


def _verdicts_in_words(verdicts: Mapping[str, str]) -> str:
    def with_verdict(verdict: str) -> list[str]:
        return [name for name in verdicts if verdicts[name] == verdict]

    if len(verdicts) == 1:
        (name,) = verdicts
        return f"The target for {name} is {verdicts[name]}."
    met = len(with_verdict("met"))
    if met == len(verdicts):
        return "Every target is met."
    if met:
        verb = "is" if met == 1 else "are"
        sentences = [f"{met} of {len(verdicts)} targets {verb} met."]
    else:
        sentences = ["No target is shown to be met."]
    for verdict in ("missed", "undecided"):
        if names := with_verdict(verdict):
            sentences.append(f"{verdict.capitalize()}: {listed(names, 3)}.")
    return " ".join(sentences)


def verdict(dossier: Dossier, subject: Subject, places: Places) -> list[Block]:
    blocks: list[Block] = [_card(dossier, subject, top, places) for top in dossier.gravest_first[:_CARDS]]
    if len(dossier.tops) > _CARDS:
        more = counted(len(dossier.tops) - _CARDS, "more top event")
        blocks.append(Text(f"The results have {more}{places.see(titles.RESULTS)}.", "note"))
    if dossier.asked:  # These are the user's own choice, so their advice belongs on the first page.
        advice = [analysis.advice + places.see(analysis.title) for analysis in dossier.asked]
        blocks += [Text("From further analyses", "heading"), Points(advice)]
    caveats = [*_doubts(dossier, places), *_open_findings(dossier, places), _how_to_read(dossier, subject)]
    return [*blocks, Text("Before relying on this", "heading"), Points(caveats)]


def _card(dossier: Dossier, subject: Subject, name: str, places: Places) -> Card:
    top = dossier.tops[name]
    row = dossier.summary.loc[name]
    estimates = [top.model_figures, *([top.own_count.standing.figures] if top.own_count else [])]
    course = dossier.courses.get(name)
    if course:
        estimates.append(_average(course))
    write = notation_for(top.target or 0.0, *(figures[key] for figures in estimates for key in _ESTIMATE))
    # The end of a mission may fall just after a test, so a higher average leads, unless a count does.
    average = _higher_average(course) if course and not top.counted else None
    leading = average or row
    mean, low, high = (write(leading[key]) for key in _ESTIMATE)
    facts = [("Rests on", _rests_on(dossier, name, write)), *_other_figure(top, write)]
    of_model = [("Main causes", _causes(dossier, name, places)), ("Best fix", _best_fix(dossier, name, write, places))]
    if course:
        of_model = [(label, f"at the end, {words}") for label, words in of_model if words]
    under = [f"{low} to {high}" if leading["low"] < leading["high"] else "a point value"]
    if len(dossier.tops) > _FULL_CARDS:
        if top.target is not None:
            under.append(f"target {write(top.target)}")
    else:
        facts = [*_target(top, write), *facts]
        if subject.workload and row["mean"] > 0:
            facts.append(("On average", _expected_runs(row, subject.workload)))
        of_model.append(("Single points", _single_points(dossier, name, places)))
    by_model = "by the model, " if top.counted else ""
    if course:
        when = "average over" if average else "at"
        under.append(f"{when} {plain(course.figures['mission_time'])} hours")
        facts.insert(0, ("Over the mission", by_model + _over_the_mission(course, write)))
    facts += [(label, by_model + words) for label, words in of_model if words]
    if name in dossier.next_steps:
        facts.append(("Next step", dossier.next_steps[name]))
    return Card(name, subject.meanings[name], verdict_of(top), mean, under, facts)


def _average(course: Answer) -> dict[str, float]:
    figures = course.figures
    return {"mean": figures["average"], "low": figures["average_low"], "high": figures["average_high"]}


def _higher_average(course: Answer) -> dict[str, float] | None:
    return _average(course) if course.figures["average"] > course.figures["at_end"] else None


def _over_the_mission(course: Answer, write: Callable[[float], str]) -> str:
    peak = f"{write(course.figures['peak'])} at its peak, after {plain(course.figures['peak_time'])} hours"
    at_end = f"{write(course.figures['at_end'])} at the end"
    return f"{_with_interval(_average(course), write)} on average; {peak}; {at_end}"


def _target(top: TopEstimate, write: Callable[[float], str]) -> list[Fact]:
    if top.target is None:
        return []
    words = f"at most {write(top.target)}"
    if top.probability_met is not None:
        words += f"; the probability that it holds is {belief(top.probability_met)}"
    return [("Target", words)]


def _rests_on(dossier: Dossier, name: str, write: Callable[[float], str]) -> str:
    top = dossier.tops[name]
    if top.counted:
        return top.reason
    model = "The model alone."
    if dossier.provenance.ledgers:
        model = f"The model, fitted to {dossier.extent or 'the evidence'}."
    parameters = dossier.parameters
    sources = parameters.loc[parameters.index.isin(dossier.rests_on[name]), "source"].value_counts()
    by_source = ", ".join(f"{count:,} {source}" for source, count in sources.items())
    return joined(model, by_source and f"Its parameters: {by_source}.", *_errors(top.errors, write), top.reason)


def _errors(errors: Mapping[str, float], write: Callable[[float], str]) -> list[str]:
    sentences = []
    if "monte_carlo_error" in errors:
        error = errors["monte_carlo_error"]
        written = plain(error) if write is plain else f"{plain(float(f'{100 * error:.2g}'))}%"
        sentences.append(f"Simulated, with a Monte Carlo error of {written}.")
    if errors.get("relative_error", 0) > _NEGLIGIBLE:
        sentences.append(f"Approximate, with a relative error of at most {errors['relative_error']:.1g}.")
    return sentences


def _other_figure(top: TopEstimate, write: Callable[[float], str]) -> list[Fact]:
    """Return whichever of the model's figure and the ledger's is not the headline."""
    if top.counted:
        return [("The model says", _with_interval(top.model_figures, write))]
    if top.own_count:
        standing = top.own_count.standing
        return [("The ledger shows", f"{_with_interval(standing.figures, write)} in {runs_behind(standing)}")]
    return []


def _with_interval(figures: Mapping[str, float], write: Callable[[float], str]) -> str:
    mean, low, high = (write(figures[key]) for key in _ESTIMATE)
    return f"{mean} ({low} to {high})" if low != high else mean


def _expected_runs(row: pd.Series, workload: Workload) -> str:
    def roughly(chance: float, days: float = 1) -> str:
        runs = chance * workload.runs_per_day * days
        return plain(float(f"{runs:.2g}"))

    low = roughly(row["low"])
    high = roughly(row["high"])
    interval = "" if low == high else f" ({low} to {high})"
    sentence = f"{roughly(row['mean'])}{interval} of {plain(workload.runs_per_day)} runs a day"
    if days := workload.horizon_days:
        sentence += f"; {roughly(row['mean'], days)} in {plain(days)} days"
    return sentence


def _causes(dossier: Dossier, top: str, places: Places) -> str:
    contributions = dossier.causes.contributions.get(top)
    if contributions is None:
        return f"left out{places.see(titles.LIMITS)}"
    if isinstance(contributions, Notice):
        return f"could not be worked out{places.see(titles.CAUSES)}"
    parts = contributions.table.query("mean > 0")["share"]
    # The design is no failure, so it takes the place of none.
    main = parts.head(_MAIN_CAUSES + (BY_DESIGN in parts.index[:_MAIN_CAUSES]))
    main = main.rename({BY_DESIGN: THE_DESIGN})
    return ", ".join(f"{name} ({share(part)})" for name, part in main.items())


def _single_points(dossier: Dossier, top: str, places: Places) -> str:
    cut_sets = dossier.causes.cut_sets.get(top)
    if cut_sets is None:
        return ""
    words = "could not be worked out"
    if isinstance(cut_sets, CutSetTables):
        failures = counted(cut_sets.single_points, "failure") if cut_sets.single_points else "no failure"
        words = f"{failures} can cause it alone"
    return words + places.see(titles.CUT_SETS)


def _best_fix(dossier: Dossier, top: str, write: Callable[[float], str], places: Places) -> str:
    fixes = dossier.fixes.get(top)
    if fixes is None:
        return f"left out{places.see(titles.LIMITS)}" if top in dossier.causes.contributions else ""
    if not fixes.figures["best"]:
        return "no single fix makes it rarer"
    best = fixes.table.iloc[0]
    factor = fixes.figures["factor"]
    change = f"halving {best.name}" if factor == 0.5 else f"{best.name} at {factor:g}x"
    words = f"{change} makes it {share(best['reduction'])} rarer, at {write(best['mean'])}"
    rivals = [found.about[-1] for found in fixes.notices if found.code == "no_clear_leader"]
    return f"{words}; not clearly ahead of {rivals[0]}" if rivals else words


def _warnings(dossier: Dossier) -> list[Line]:
    rough = [found for found in dossier.notices.approximations if found.severity == "warning"]
    return [*dossier.notices.warnings, *rough]


def has_room(dossier: Dossier) -> bool:
    """Return whether all warnings, and how tasks differ, fit on the first page."""
    advice = [analysis.advice for analysis in dossier.asked]
    lines = (*dossier.all_alarms, *_warnings(dossier), *dossier.failures, *advice, dossier.variation)
    return sum(len(str(line)) for line in lines) + _ROOM_OF_A_CARD * len(dossier.tops) <= _ROOM


def _doubts(dossier: Dossier, places: Places) -> list[Line]:
    """Waived alarms stand on the first page in any case."""
    warnings = _warnings(dossier)
    if has_room(dossier):
        return [*warnings, *dossier.failures, *filter(None, [dossier.variation])]
    waived = [warning for warning in dossier.notices.warnings if warning.code in ALARMS]
    lines: list[Line] = [*waived, *dossier.failures]
    if warnings:
        lines.append(f"Read the {counted(len(warnings), 'warning')}{places.see(titles.LIMITS)}.")
    if confounded := sum(map(len, dossier.posterior.confounded)):
        lines.append(f"The ledgers cannot tell {confounded:,} parameters apart, so their shares rest on the priors.")
    return lines


def _open_findings(dossier: Dossier, places: Places) -> list[str]:
    lines = []
    for analysis in dossier.analyses:
        where = places.see(analysis.title)
        own_alarms = [alarm for alarm in alarms_of(analysis) if alarm not in dossier.all_alarms]
        lines += [f"{analysis.title} is in doubt{where}. {alarm}" for alarm in own_alarms]
        if analysis.kind == "review" and analysis.figures["findings"]:
            lines.append(f"Design review{where}: {joined(analysis.headline, analysis.conclusion.figure)}")
        left_out = [found.text for found in analysis.notices if found.code == "not_checked"]
        if analysis.kind == "fit_check" and left_out:
            lines.append(f"The check of the model is partial{where}. {left_out[0]}")
    return lines


def _how_to_read(dossier: Dossier, subject: Subject) -> str:
    reading = f"Each figure is a {subject.unit}."
    if dossier.summary["low"].lt(dossier.summary["high"]).any():
        reading = f"Each figure is a mean {subject.unit}, with its 90% credible interval."
        if dossier.fixed:
            reading += f" No interval allows for error in the {counted(dossier.fixed, 'fixed parameter')}."
    if any(top.verdict for top in dossier.tops.values()):
        reading += " A target counts as met, or as missed, only with 95% probability."
    if any(dossier.tops[name].verdict for name in dossier.courses):
        reading += " That has to hold both at the end of the mission and on average."
    return reading
