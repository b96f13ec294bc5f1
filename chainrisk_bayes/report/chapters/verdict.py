"""The report's opening verdict, for a reader with one minute, and the results behind it."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import PurePath

import pandas as pd

from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.model.description import Workload
from chainrisk_bayes.notices import texts
from chainrisk_bayes.report.chapters.causes import Scope, gravest_first, single_points
from chainrisk_bayes.report.document import (
    Block,
    Card,
    Column,
    Picture,
    Points,
    Table,
    Text,
    estimate,
    notes,
    numbers,
    words,
)
from chainrisk_bayes.report.plotting import plot_study
from chainrisk_bayes.report.style import alike, plain, share
from chainrisk_bayes.study import tables
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees.questions import AnyStudy
from chainrisk_bayes.wording import belief

_CARDS = 6


def basis(study: AnyStudy) -> str:
    if not study.evidence:
        return "From the model's own figures, with no ledger."
    return f"Evidence: {listed((PurePath(ledger.source).name for ledger in study.evidence), 3)}."


def headline(study: AnyStudy) -> tuple[str, str | None]:
    """Return the verdict in a sentence, and the gravest of the top events' verdicts."""
    verdicts = {name: top.verdict for name, top in study.tops.items() if top.verdict}
    doubt = " The figures are in doubt." if texts(study.alarms) else ""
    if not verdicts:
        return f"No target is set, so nothing is judged.{doubt}", None
    short = {kind: [name for name, found in verdicts.items() if found == kind] for kind in ("missed", "undecided")}
    met, total = Counter(verdicts.values())["met"], len(verdicts)
    tone = "missed" if short["missed"] else "undecided" if short["undecided"] or doubt else "met"
    if total == 1:
        return f"The target for {next(iter(verdicts))} is {next(iter(verdicts.values()))}.{doubt}", tone
    count = f"{met} of {total} targets {'is' if met == 1 else 'are'} met." if met else "No target is shown to be met."
    rest = "".join(f" {kind.capitalize()}: {listed(names, 3)}." for kind, names in short.items() if names)
    return f"{'Every target is met.' if met == total else count}{rest}{doubt}", tone


def verdict(
    study: AnyStudy, scope: Scope, analyses: Sequence[Answer], asked: int, failures: Sequence[str]
) -> list[Block]:
    """The first `asked` of the analyses are the user's own choice, so their advice belongs on this page."""
    tops, summary = gravest_first(study), tables.summary(study)
    blocks: list[Block] = [_card(study, scope, top, summary.loc[top]) for top in tops[:_CARDS]]
    blocks += notes([f"Section 4 has all {len(tops):,} top events."] * (len(tops) > _CARDS))
    if asked:
        advice = [f"{analysis.advice} See section A{at}." for at, analysis in enumerate(analyses[:asked], 1)]
        blocks += [Text("From further analyses", "heading"), Points(advice)]
    return [*blocks, Text("Before relying on this", "heading"), Points([*_caveats(study, analyses), *failures])]


def _card(study: AnyStudy, scope: Scope, top: str, row: pd.Series) -> Card:
    found, facts, meaning = study.tops[top], [], row["definition"]
    mean, low, high, target = alike(row["mean"], row["low"], row["high"], found.target or 0.0)
    if found.target is not None:
        sure = belief(found.probability_met or 0.0)
        facts.append(("Target", f"at most {target}; the probability that it holds is {sure}"))
    if isinstance(study, Study):
        note = study.model.top_events[top].note
        meaning = f"{note} ({meaning})" if note else f"when {meaning}"
        if (workload := study.model.workload) and row["mean"] > 0:
            facts.append(("On average", _expected(row, workload)))
    if top in scope.tops:
        facts += _causes(study, top, top in scope.trees)
    extras = found.errors
    if "monte_carlo_error" in extras:
        error = (
            f"{100 * extras['monte_carlo_error']:.2g}%" if mean.endswith("%") else plain(extras["monte_carlo_error"])
        )
        facts.append(("Simulated", f"with a Monte Carlo error of {error}"))
    if "relative_error" in extras:
        facts.append(("Approximate", f"with a relative error of at most {extras['relative_error']:.1g}"))
    interval = f"{low} to {high}" if row["low"] < row["high"] else "a point value"
    return Card(top, meaning, found.verdict, mean, interval, facts)


def _causes(study: AnyStudy, top: str, with_tree: bool) -> list[tuple[str, str]]:
    facts = []
    try:
        shares = (
            tables.contributions(study, top)
            .query("mean > 0")["share"]
            .head(2)
            .rename({"by_design": "the design itself"})
        )
        if len(shares):
            facts.append(("Main causes", ", ".join(f"{name} ({share(part)})" for name, part in shares.items())))
        if with_tree:
            count = single_points(study, top)
            alone = {0: "no way", 1: "1 way"}.get(count, f"{count:,} ways")
            facts.append(("Single points", f"{alone} for one failure alone to cause it (section 7)"))
    except ChainRiskError:
        facts.append(("Causes", "could not all be worked out: sections 5 to 8 say why"))
    return facts


def _expected(row: pd.Series, workload: Workload) -> str:
    def roughly(chance: float, days: float = 1) -> str:
        return plain(float(f"{chance * workload.runs_per_day * days:.2g}"))

    low, high, days = roughly(row["low"]), roughly(row["high"]), workload.horizon_days
    daily = (
        f"{roughly(row['mean'])}{f' ({low} to {high})' * (low != high)} of {plain(workload.runs_per_day)} runs a day"
    )
    return f"{daily}; {roughly(row['mean'], days)} in {plain(days)} days" if days else daily


def _caveats(study: AnyStudy, analyses: Sequence[Answer]) -> list[str]:
    table = tables.parameters(study)
    assumed = int(table["source"].eq("assumed").sum())
    fixed = sum(not parameter.uncertain for parameter in study.parameters.values())
    unit = "chance per run" if isinstance(study, Study) else "probability"
    lines = [f"Each figure is a mean {unit}, with its 90% credible interval."]
    if any(top.verdict for top in study.tops.values()):
        lines[0] += " A target counts as met, or as missed, only with 95% probability."
    if assumed:
        lines.append(f"Parameters that are assumed, not measured: {assumed:,} of {len(table):,} (section 9).")
    if fixed:
        lines.append(
            f"Parameters that are fixed, so that no interval allows for error in them: {fixed:,} of {len(table):,}."
        )
    if warned := len(set(texts(study.notices, "alarm", "warning")) - set(texts(study.alarms))):
        lines.append(f"Section 3 has the assumptions and {warned} {'warning' if warned == 1 else 'warnings'}.")
    for position, analysis in enumerate(analyses, 1):
        if analysis.kind == "review" and analysis.figures["findings"]:
            lines.append(f"Design review: {analysis.advice.partition(' Start with')[0]} See section A{position}.")
    return lines


def results(study: AnyStudy) -> list[Block]:
    summary = tables.summary(study)
    blocks: list[Block] = [
        Table("Top events against their targets", summary, _summary, rows=60),
        *notes(texts(tables.approximations(study.notices))),
        Picture("What is known of each top event's chance.", partial(plot_study, study, "posterior")),
    ]
    if not isinstance(study, Study):
        return blocks
    outcomes = Table(
        "How runs end",
        tables.outcomes(study).query("mean > 0"),
        lambda table: [words("Outcome", table.index), *estimate("Chance", table)],
    )
    return [*blocks, outcomes]


def _summary(table: pd.DataFrame) -> list[Column]:
    errors = {"monte_carlo_error": "Monte Carlo error", "relative_error": "Relative error"}
    return [
        words("Top event", table.index),
        words("Definition", table["definition"]),
        *estimate("Chance", table),
        numbers("Target", table["target"]),
        Column("Probability met", ["" if pd.isna(p) else belief(p) for p in table["probability_met"]], "number"),
        words("Verdict", table["verdict"], "verdict"),
        *(numbers(header, table[key]) for key, header in errors.items() if key in table),
    ]
