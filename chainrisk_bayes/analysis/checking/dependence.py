"""Whether nodes fail independently, from a ledger alone, and whether strata or difficulty explain it if not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.checking.pairs import (
    APART,
    DRAWS,
    FEWEST_FAILURES,
    FEWEST_RUNS,
    NEVER_OBSERVED,
    NONE_SHOWN,
    TOGETHER,
    TOO_FEW,
    Judgement,
    Pair,
    pair_frame,
    pairs_of,
    ratio_to,
    with_intervals,
)
from chainrisk_bayes.analysis.checking.panel import Panel
from chainrisk_bayes.analysis.checking.remainder import FEWEST_PAIRS, fit_difficulty, remainders
from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.notices import Notice, gravest_first, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.checks.observed import YES
from chainrisk_bayes.study.checks.tails import FALSE_ALARMS, design_effect
from chainrisk_bayes.study.estimates import HIGH, LOW, interval
from chainrisk_bayes.wording import joined

MOST_STRATUM_ROWS = 5000
RATIOS = ["runs", "both", "expected", "ratio", "low", "high", "verdict"]
CELLS = ["both_right", "only_second", "only_first", "both_wrong"]
_MEASURES = [
    *("beta_factor", "beta_factor_low", "beta_factor_high"),
    *("odds_ratio", "odds_ratio_low", "odds_ratio_high"),
    *("worth", "worth_low", "worth_high"),
]
_GROUP_PATTERNS = 1000


def dependence(panel: Panel, by: Sequence[str], seed: int) -> Answer:
    with small_matrices():
        return _dependence(panel, by, seed)


def _dependence(panel: Panel, by: Sequence[str], seed: int) -> Answer:
    random = np.random.default_rng(seed)
    pairs = list(pairs_of(panel))
    level = FALSE_ALARMS / max(1, sum(not pair.lack for pair in pairs))
    rows = [_row(pair, level, random) for pair in pairs]
    table = pair_frame(panel, pairs, rows, RATIOS)
    notices = list(panel.notices)
    details = {
        "Paired outcomes": pair_frame(panel, pairs, rows, [*CELLS, "tail"]),
        "Beta factor, odds ratio, and how many independent nodes each pair is worth": pair_frame(
            panel, pairs, rows, _MEASURES
        ),
    }
    matrix = pd.DataFrame(np.nan, pd.Index(panel.nodes, name="node"), list(panel.nodes))
    for (first, second), ratio in table["ratio"].items():
        matrix.loc[first, second] = matrix.loc[second, first] = ratio
    figures, spread = _group(panel, random)
    if spread is not None:
        details["Runs in which so many fail"] = spread
    if len(panel.nodes) > 2:
        details["Joint failures over those expected"] = matrix
    rivals = {}
    if by:
        within = list(pairs_of(panel, within=True))
        rows = [_ratio_row(pair, pair.judged(level), random) for pair in within]
        rivals[f"within {listed(by)}"] = pair_frame(panel, within, rows, RATIOS)
        details[f"Each stratum of {listed(by)}"] = _strata(panel, within, random, notices)
    remaining = _after_difficulty(panel, pairs, level, seed, notices)
    if remaining is not None:
        rivals["after difficulty"] = remaining
    details = {f"What remains {words}": frame for words, frame in rivals.items()} | details
    method = (
        "both counts the runs in which both nodes failed, and ratio is that over the count expected, with its 90% "
        f"interval. Verdicts are set so that independent nodes raise any in {FALSE_ALARMS:.0%} of ledgers. A pair "
        f"needs {FEWEST_RUNS} runs, with {FEWEST_FAILURES} failures and as many successes of each node."
    )
    verdicts = {"fail_together": TOGETHER, "fail_apart": APART}
    figures |= {key: int((table["verdict"] == word).sum()) for key, word in verdicts.items()}
    return Answer(
        "dependence",
        f"Joint failures in {panel.source}, against those that independence predicts",
        table.sort_values("low", ascending=False, kind="stable"),
        _conclusion(panel, table, figures, rivals),
        {"pairs": len(pairs), **figures},
        details,
        gravest_first([*notices, notice("method", method)]),
        {"matrix": matrix, "spread": spread, "rivals": rivals},
    )


def _row(pair: Pair, level: float, random: np.random.Generator) -> dict[str, object]:
    row = {"runs": int(pair.runs), "both": int(pair.both), **pair.judged(level)}
    row |= dict(zip(CELLS, map(int, pair.table), strict=True))
    for name, figures in with_intervals(pair, random).items():
        keys = ("ratio", "low", "high") if name == "ratio" else (name, f"{name}_low", f"{name}_high")
        row |= dict(zip(keys, figures, strict=True))
    return row


def _ratio_row(pair: Pair, judged: Judgement, random: np.random.Generator) -> dict[str, object]:
    row = {"runs": int(pair.runs), "both": int(pair.both), **judged}
    if "expected" in judged:
        row |= dict(zip(("ratio", "low", "high"), ratio_to(pair, judged["expected"], random), strict=True))
    return row


def _strata(panel: Panel, within: Sequence[Pair], random: np.random.Generator, notices: list[Notice]) -> pd.DataFrame:
    sizes = np.bincount(panel.strata[panel.strata >= 0], panel.counts[panel.strata >= 0], len(panel.labels))
    shown = np.sort(np.argsort(-sizes, kind="stable")[: max(1, MOST_STRATUM_ROWS // len(within))])
    if len(shown) < len(sizes):
        text = f"Only the {len(shown):,} largest of {len(sizes):,} strata are listed. All count in what remains."
        notices.append(notice("left_out", text))
    parts = {}
    for stratum in shown:
        for pair in within:
            key = (panel.labels[stratum], panel.nodes[pair.first], panel.nodes[pair.second])
            parts[key] = replace(pair, tables=pair.tables[stratum : stratum + 1])
    level = FALSE_ALARMS / max(1, sum(not pair.lack for pair in parts.values()))
    index = pd.MultiIndex.from_tuples(list(parts), names=["stratum", "first", "second"])
    return pd.DataFrame([_row(pair, level, random) for pair in parts.values()], index, RATIOS)


def _after_difficulty(
    panel: Panel, pairs: Sequence[Pair], level: float, seed: int, notices: list[Notice]
) -> pd.DataFrame | None:
    judged = [pair for pair in pairs if not pair.lack]
    if len(judged) < FEWEST_PAIRS:
        text = "Telling task difficulty from a shared cause takes three nodes that are observed together."
        notices.append(notice("not_checked", text))
        return None
    difficulty = fit_difficulty(panel, judged, seed)
    remaining = iter(remainders(judged, difficulty, level))
    random = np.random.default_rng(seed)
    rows = [_ratio_row(pair, Judgement(verdict=pair.lack) if pair.lack else next(remaining), random) for pair in pairs]
    spread = interval(difficulty.spreads)
    method = (
        f"Difficulty is `task_variation` on all nodes, with a spread of {spread['mean']:.2g} ({spread['low']:.2g} to "
        f"{spread['high']:.2g}). It is fitted to {'' if difficulty.is_whole else 'a sample of '}the same runs, so it "
        "also takes up any cause that all the nodes share. result.suggest() weighs one against the other."
    )
    notices += [*difficulty.alarms, notice("method", method)]
    return pair_frame(panel, pairs, rows, RATIOS)


def _group(panel: Panel, random: np.random.Generator) -> tuple[dict[str, float], pd.DataFrame | None]:
    """Return what the whole group is worth and how many fail at once, from the runs that show every node."""
    complete = (panel.cells >= 0).all(axis=1)
    failed = panel.cells[complete] == YES
    counts = panel.counts[complete]
    runs = counts.sum()
    failures = counts @ failed
    if runs < FEWEST_RUNS or np.minimum(failures, runs - failures).min() < FEWEST_FAILURES:
        return {"complete_runs": int(runs)}, None
    independent = np.ones(1)
    for chance in failures / runs:
        independent = np.convolve(independent, [1 - chance, chance])
    observed = np.bincount(failed.sum(axis=1), counts, len(panel.nodes) + 1)
    spread = pd.DataFrame({"observed": observed.astype(np.int64), "independent": independent * runs})
    effect = design_effect(failed.all(axis=1).astype(float), counts, panel.cases[complete])
    everyone = random.beta(observed[-1] / effect + 0.5, (runs - observed[-1]) / effect + 0.5, DRAWS)
    others = failed[~failed.all(axis=1)]
    first, which = distinct_rows(others.astype(np.int8))
    weights = np.bincount(which, counts[~failed.all(axis=1)]) / effect
    if len(first) <= _GROUP_PATTERNS:
        alone = random.dirichlet(weights, DRAWS) @ others[first]
    else:  # With so many runs, nearly all the doubt is in the chance that all fail.
        alone = (weights @ others[first] / weights.sum())[None]
    each = np.log(everyone[:, None] + (1 - everyone[:, None]) * alone).mean(axis=1)
    low, high = np.quantile(np.log(everyone) / each, (LOW, HIGH))
    worth = np.log(observed[-1] / runs) / np.log(failures / runs).mean() if observed[-1] else np.nan
    figures = {
        "complete_runs": int(runs),
        "all_fail": int(observed[-1]),
        "all_fail_expected": independent[-1] * runs,
        "worth": worth,
        "worth_low": min(low, worth),
        "worth_high": max(high, worth) if observed[-1] else np.nan,
    }
    return figures, spread.rename_axis("failing")


def _pair_words(table: pd.DataFrame, most: int = 3) -> str:
    return listed((f"{first} with {second}" for first, second in table.index), most)


def _conclusion(
    panel: Panel, table: pd.DataFrame, figures: dict[str, float], rivals: dict[str, pd.DataFrame]
) -> Conclusion:
    coupled, apart, none_shown, too_few, never_observed = (
        table[table["verdict"] == word] for word in (TOGETHER, APART, NONE_SHOWN, TOO_FEW, NEVER_OBSERVED)
    )
    covering = ""
    if len(apart):
        covering = f"These fail together less often than by chance, so covering for each other: {_pair_words(apart)}."
    gaps = []
    if len(too_few):
        gaps.append(f"There are too few runs, failures or successes to judge {_pair_words(too_few)}.")
    if len(never_observed):
        gaps.append(f"Never observed together: {_pair_words(never_observed)}. Run them on the same tasks.")
    if len(coupled):
        remainders = [_remainder_in_words(explanation, remaining) for explanation, remaining in rivals.items()]
        subject = f"{len(coupled):,} of the {len(table):,} pairs of nodes" if len(table) > 1 else "These two nodes"
        return Conclusion(
            f"{subject} fail together, so do not multiply their error rates.",
            joined(_coupling_in_words(coupled), _worth_in_words(panel, figures), *remainders, covering),
            joined("This is a correlation, and names no cause.", *gaps),
            "To test a cause, change only that model, prompt or source, and give both ledgers to compare_dependence.",
        )
    if len(none_shown):
        most = f"{none_shown['high'].max():.3g}"
        allowed = f"The ledger still allows up to {most} times as many joint failures as independence predicts."
        return Conclusion("No pair of nodes is shown to fail together.", covering, joined(allowed, *gaps))
    if len(apart):
        return Conclusion("No pair of nodes is shown to fail together.", covering, joined(*gaps))
    return Conclusion("The ledger cannot tell whether these nodes fail together.", doubt=joined(*gaps))


def _coupling_in_words(coupled: pd.DataFrame) -> str:
    (first, second), worst = next(coupled.sort_values("low", ascending=False).iterrows())
    return (
        f"{first} and {second} both fail {worst['ratio']:.3g} times as often as independence predicts "
        f"({worst['low']:.3g} to {worst['high']:.3g})."
    )


def _worth_in_words(panel: Panel, figures: dict[str, float]) -> str:
    if not figures.get("all_fail"):
        return ""
    return (
        f"The {len(panel.nodes)} nodes are worth {figures['worth']:.2f} independent ones "
        f"({figures['worth_low']:.2f} to {figures['worth_high']:.2f})."
    )


def _remainder_in_words(explanation: str, remaining: pd.DataFrame) -> str:
    explanation = explanation.replace("after difficulty", "among tasks that are equally hard")
    opening = explanation[0].upper() + explanation[1:]
    coupled = remaining[remaining["verdict"] == TOGETHER].sort_values("low", ascending=False)
    if len(coupled):
        return f"Even {explanation}, coupling remains for {_pair_words(coupled)}."
    if remaining["ratio"].notna().any():
        return f"{opening}, no coupling is shown to remain, so that may be all the explanation."
    return f"{opening}, too little is left to judge."
