"""The report's opening verdict, for a reader with one minute."""

from collections.abc import Callable, Mapping

import pandas as pd

from chainrisk_bayes.analysis.dossier.contents import Causes, Dossier
from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.description import Workload
from chainrisk_bayes.notices import ALARMS, Notice, texts
from chainrisk_bayes.report.chapters.subject import Subject
from chainrisk_bayes.report.document import Block, Card, Headline, Line, Points, Text
from chainrisk_bayes.report.notation import notation_for, plain, share, verdict_of
from chainrisk_bayes.study.base import TopEstimate, runs_behind
from chainrisk_bayes.wording import belief, counted

type Fact = tuple[str, str]

_CARDS = 6
_ESTIMATE = ("mean", "low", "high")
_MAIN_CAUSES = 2
_NOT_WORKED_OUT = ("Causes", "could not all be worked out: sections 5 to 8 say why")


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


def verdict(dossier: Dossier, subject: Subject) -> list[Block]:
    blocks: list[Block] = [_card(dossier, subject, top) for top in dossier.gravest_first[:_CARDS]]
    if len(dossier.tops) > _CARDS:
        blocks.append(Text(f"Section 4 has all {len(dossier.tops):,} top events.", "note"))
    if dossier.asked:  # These are the user's own choice, so their advice belongs on the first page.
        advice = [f"{analysis.advice} See section A{annex}." for annex, analysis in enumerate(dossier.asked, 1)]
        blocks += [Text("From further analyses", "heading"), Points(advice)]
    waived = [warning for warning in dossier.notices.warnings if warning.code in ALARMS]
    caveats: list[Line] = [*waived, *_caveats(dossier, subject), *_open_findings(dossier), *dossier.failures]
    return [*blocks, Text("Before relying on this", "heading"), Points(caveats)]


def _card(dossier: Dossier, subject: Subject, name: str) -> Card:
    top = dossier.tops[name]
    row = dossier.summary.loc[name]
    estimates = [top.model_figures, *([top.own_count.standing.figures] if top.own_count else [])]
    write = notation_for(top.target or 0.0, *(figures[key] for figures in estimates for key in _ESTIMATE))
    mean, low, high = (write(row[key]) for key in _ESTIMATE)
    target = write(top.target or 0.0)
    facts = []
    if top.probability_met is not None:
        facts.append(("Target", f"at most {target}; the probability that it holds is {belief(top.probability_met)}"))
    elif top.target is not None:
        facts.append(("Target", f"at most {target}"))
    facts += _bases(top, write)
    if name in dossier.next_steps:
        facts.append(("Next step", dossier.next_steps[name]))
    if subject.workload and row["mean"] > 0:
        facts.append(("On average", _expected_runs(row, subject.workload)))
    by_model = ", by the model" if top.counted else ""
    of_model = [*_causes(dossier.causes, name), *_best_fix(dossier, name, write)]
    facts += [(label + by_model, words) for label, words in of_model]
    if not top.counted:
        facts += _errors(top.errors, in_percent=mean.endswith("%"))
    interval = f"{low} to {high}" if row["low"] < row["high"] else "a point value"
    return Card(name, subject.meanings[name], verdict_of(top), mean, interval, facts)


def _bases(top: TopEstimate, write: Callable[[float], str]) -> list[Fact]:
    """Say what the headline rests on, and give the other figure beside it."""
    facts = [("Basis", top.reason)] if top.reason else []
    if top.counted:
        facts.append(("The model says", _with_interval(top.model_figures, write)))
    elif top.own_count:
        standing = top.own_count.standing
        facts.append(("The ledger shows", f"{_with_interval(standing.figures, write)} in {runs_behind(standing)}"))
    return facts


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


def _causes(causes: Causes, top: str) -> list[Fact]:
    contributions = causes.contributions.get(top)
    if contributions is None:
        return []
    if isinstance(contributions, Notice):
        return [_NOT_WORKED_OUT]
    facts = []
    main = contributions.table.query("mean > 0")["share"].head(_MAIN_CAUSES).rename({"by_design": "the design itself"})
    if len(main):
        facts.append(("Main causes", ", ".join(f"{name} ({share(part)})" for name, part in main.items())))
    cut_sets = causes.cut_sets.get(top)
    if isinstance(cut_sets, Notice):
        facts.append(_NOT_WORKED_OUT)
    elif cut_sets is not None:
        alone = f"{counted(cut_sets.single_points, 'failure')} can cause it alone"
        words = alone if cut_sets.single_points else "none: no failure can cause it alone"
        facts.append(("Single points", f"{words} (section 7)"))
    return facts


def _best_fix(dossier: Dossier, top: str, write: Callable[[float], str]) -> list[Fact]:
    for annex, analysis in enumerate(dossier.analyses, 1):
        figures = analysis.figures
        if analysis.kind != "improvements" or figures["top"] != top or not figures["best"]:
            continue
        best = analysis.table.iloc[0]
        change = f"halving {best.name}" if figures["factor"] == 0.5 else f"{best.name} at {figures['factor']:g}x"
        words = f"{change} makes it {share(best['reduction'])} rarer, at {write(best['mean'])}"
        for found in analysis.notices:
            if found.code == "no_clear_leader":
                words += f"; not clearly ahead of {found.about[-1]}"
        return [("Best fix", f"{words} (section A{annex})")]
    return []


def _errors(errors: Mapping[str, float], *, in_percent: bool) -> list[Fact]:
    facts = []
    if "monte_carlo_error" in errors:
        error = errors["monte_carlo_error"]
        written = f"{100 * error:.2g}%" if in_percent else plain(error)
        facts.append(("Simulated", f"with a Monte Carlo error of {written}"))
    if "relative_error" in errors:
        facts.append(("Approximate", f"with a relative error of at most {errors['relative_error']:.1g}"))
    return facts


def _caveats(dossier: Dossier, subject: Subject) -> list[str]:
    reading = f"Each figure is a mean {subject.unit}, with its 90% credible interval."
    if any(top.verdict for top in dossier.tops.values()):
        reading += " A target counts as met, or as missed, only with 95% probability."
    lines = [dossier.variation, reading] if dossier.variation else [reading]

    total = len(dossier.parameters)
    assumed = int(dossier.parameters["source"].eq("assumed").sum())
    if assumed:
        lines.append(f"Parameters that are assumed, not measured: {assumed:,} of {total:,} (section 9).")
    fixed = total - len(dossier.uncertain.prior)
    if fixed:
        lines.append(
            f"Parameters that are fixed, so that no interval allows for error in them: {fixed:,} of {total:,}."
        )

    warnings = set(texts([*dossier.notices.warnings, *dossier.notices.approximations], "warning"))
    if warnings:
        lines.append(f"Section 3 has the assumptions and {counted(len(warnings), 'warning')}.")
    return lines


def _open_findings(dossier: Dossier) -> list[str]:
    lines = []
    for annex, analysis in enumerate(dossier.analyses, 1):
        if analysis.kind == "review" and analysis.figures["findings"]:
            lines.append(
                f"Design review: {analysis.conclusion.answer} {analysis.conclusion.figure} See section A{annex}."
            )
        left_out = [found.text for found in analysis.notices if found.code == "not_checked"]
        if analysis.kind == "fit_check" and left_out:
            lines.append(f"The check of the model is partial. {left_out[0]} See section A{annex}.")
    return lines
