"""Whether nodes fail independently, from a ledger alone, and whether strata or difficulty explain it if not."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.checking import difficulty
from chainrisk_bayes.analysis.checking.pairs import (
    APART,
    DRAWS,
    FEWEST_FAILURES,
    FEWEST_RUNS,
    NEVER_SEEN,
    TOGETHER,
    TOO_FEW,
    UNSHOWN,
    Pair,
    pairs_of,
    ratio_to,
    verdict,
    with_intervals,
)
from chainrisk_bayes.analysis.checking.panel import Panel
from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.checks.observed import YES
from chainrisk_bayes.study.checks.tails import FALSE_ALARMS, design_effect
from chainrisk_bayes.study.estimates import HIGH, LOW

MOST_STRATUM_ROWS = 5000
RATIOS = ["runs", "both", "expected", "ratio", "low", "high", "verdict"]
CELLS = ["both_right", "only_second", "only_first", "both_wrong"]
_MEASURES = [f"{name}{end}" for name in ("beta_factor", "odds_ratio", "worth") for end in ("", "_low", "_high")]
_GROUP_PATTERNS = 1000


def pair_frame(panel: Panel, pairs: Sequence[Pair], rows: Sequence[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    names = [(panel.nodes[pair.first], panel.nodes[pair.second]) for pair in pairs]
    return pd.DataFrame(rows, pd.MultiIndex.from_tuples(names, names=["first", "second"]), columns)


def dependence(panel: Panel, by: Sequence[str], seed: int) -> Answer:
    with small_matrices():
        return _dependence(panel, by, np.random.default_rng(seed))


def _dependence(panel: Panel, by: Sequence[str], random: np.random.Generator) -> Answer:
    pairs = list(pairs_of(panel))
    level = FALSE_ALARMS / max(1, sum(not pair.lack for pair in pairs))
    rows = [_row(pair, level, random) for pair in pairs]
    table, notes = pair_frame(panel, pairs, rows, RATIOS), list(panel.notes)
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
        details[f"Each stratum of {listed(by)}"] = _strata(panel, within, random, notes)
    if (left := _after_difficulty(panel, pairs, level, random, notes)) is not None:
        rivals["after difficulty"] = left
    details = {f"What remains {words}": frame for words, frame in rivals.items()} | details
    notes.append(
        "both counts the runs in which both nodes failed, and ratio is that over the count expected, with its 90% "
        f"interval. Verdicts are set so that independent nodes raise any in {FALSE_ALARMS:.0%} of ledgers. A pair "
        f"needs {FEWEST_RUNS} runs, with {FEWEST_FAILURES} failures and as many successes of each node."
    )
    counted = {"fail_together": TOGETHER, "fail_apart": APART}
    figures |= {key: int((table["verdict"] == word).sum()) for key, word in counted.items()}
    return Answer(
        "dependence",
        f"Joint failures in {panel.source}, against those that independence predicts",
        table.sort_values("low", ascending=False, kind="stable"),
        _advice(panel, table, figures, rivals),
        {"pairs": len(pairs), **figures},
        details,
        methods(notes),
        {"matrix": matrix, "spread": spread, "rivals": rivals},
    )


def _row(pair: Pair, level: float, random: np.random.Generator) -> dict[str, Any]:
    row = {"runs": int(pair.table.sum()), "both": int(pair.table[3]), **pair.judged(level)}
    row |= dict(zip(CELLS, map(int, pair.table), strict=True))
    for name, figures in with_intervals(pair, random).items():
        keys = ("ratio", "low", "high") if name == "ratio" else (name, f"{name}_low", f"{name}_high")
        row |= dict(zip(keys, figures, strict=True))
    return row


def _ratio_row(pair: Pair, judged: dict[str, Any], random: np.random.Generator) -> dict[str, Any]:
    row = {"runs": int(pair.table.sum()), "both": int(pair.table[3]), **judged}
    if "expected" in judged:
        row |= dict(zip(("ratio", "low", "high"), ratio_to(pair, judged["expected"], random), strict=True))
    return row


def _strata(panel: Panel, within: Sequence[Pair], random: np.random.Generator, notes: list[str]) -> pd.DataFrame:
    sizes = np.bincount(panel.strata[panel.strata >= 0], panel.counts[panel.strata >= 0], len(panel.labels))
    shown = np.sort(np.argsort(-sizes, kind="stable")[: max(1, MOST_STRATUM_ROWS // len(within))])
    if len(shown) < len(sizes):
        notes.append(f"Only the {len(shown):,} largest of {len(sizes):,} strata are listed. All count in what remains.")
    parts = {
        (panel.labels[at], panel.nodes[pair.first], panel.nodes[pair.second]): replace(
            pair, tables=pair.tables[at : at + 1]
        )
        for at in shown
        for pair in within
    }
    level = FALSE_ALARMS / max(1, sum(not pair.lack for pair in parts.values()))
    index = pd.MultiIndex.from_tuples(list(parts), names=["stratum", "first", "second"])
    return pd.DataFrame([_row(pair, level, random) for pair in parts.values()], index, RATIOS)


def _after_difficulty(
    panel: Panel, pairs: Sequence[Pair], level: float, random: np.random.Generator, notes: list[str]
) -> pd.DataFrame | None:
    judged = {node for pair in pairs if not pair.lack for node in (pair.first, pair.second)}
    if len(judged) < difficulty.FEWEST_NODES or sum(not pair.lack for pair in pairs) < difficulty.FEWEST_NODES:
        notes.append("Telling task difficulty from a shared cause takes three nodes that are observed together.")
        return None
    if (tables := difficulty.expected_tables(panel)) is None:
        notes.append(f"Difficulty is fitted only up to {difficulty.MOST_PATTERNS:,} patterns. Name fewer `nodes`.")
        return None
    rows = []
    for pair in pairs:
        found: dict[str, Any] = {"verdict": pair.lack}
        if not pair.lack:
            chances = tables[pair.first, pair.second]
            more, tail = difficulty.residual_tail(pair.table, chances, pair.effect)
            found = {"expected": chances[3] * pair.table.sum(), "verdict": verdict(more, tail, level)}
        rows.append(_ratio_row(pair, found, random))
    notes.append(
        "Difficulty is one normal latent that moves all nodes' log-odds of failing alike. It is fitted to the same "
        "runs, so it also takes up any cause that all the nodes share. result.suggest() weighs one against the other."
    )
    return pair_frame(panel, pairs, rows, RATIOS)


def _group(panel: Panel, random: np.random.Generator) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """Return what the whole group is worth and how many fail at once, from the runs that show every node."""
    whole = (panel.cells >= 0).all(axis=1)
    failed, counts, size = panel.cells[whole] == YES, panel.counts[whole], len(panel.nodes)
    runs, failures = counts.sum(), counts @ failed
    if runs < FEWEST_RUNS or np.minimum(failures, runs - failures).min() < FEWEST_FAILURES:
        return {"complete_runs": int(runs)}, None
    independent = np.ones(1)
    for chance in failures / runs:
        independent = np.convolve(independent, [1 - chance, chance])
    observed = np.bincount(failed.sum(axis=1), counts, size + 1)
    spread = pd.DataFrame({"observed": observed.astype(np.int64), "independent": independent * runs})
    effect = design_effect(failed.all(axis=1).astype(float), counts, panel.cases[whole])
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


def _advice(panel: Panel, table: pd.DataFrame, figures: dict[str, Any], rivals: dict[str, pd.DataFrame]) -> str:
    coupled, apart, unshown, few, never = (
        table[table["verdict"] == word] for word in (TOGETHER, APART, UNSHOWN, TOO_FEW, NEVER_SEEN)
    )
    said = []
    if len(coupled):
        (first, second), worst = next(coupled.sort_values("low", ascending=False).iterrows())
        said.append(
            f"Do not multiply these nodes' error rates: {first} and {second} fail together {worst['ratio']:.3g} times "
            f"as often as independence predicts ({worst['low']:.3g} to {worst['high']:.3g})"
            + (f", and {len(coupled):,} of the {len(table):,} pairs are coupled." if len(table) > 1 else ".")
        )
        if figures.get("all_fail"):
            said.append(
                f"The {len(panel.nodes)} nodes are worth {figures['worth']:.2f} independent ones "
                f"({figures['worth_low']:.2f} to {figures['worth_high']:.2f})."
            )
        for words, rest in rivals.items():
            left, lead = (
                rest[rest["verdict"] == TOGETHER].sort_values("low", ascending=False),
                words[0].upper() + words[1:],
            )
            if len(left):
                said.append(f"{lead}, coupling remains for {_pair_words(left)}.")
            elif rest["ratio"].notna().any():
                said.append(f"{lead}, no coupling is shown to remain, so that may be all the explanation.")
            else:
                said.append(f"{lead}, too little is left to judge.")
        said.append(
            "This is a correlation, and names no cause. To test one, change only that model, prompt or source, and "
            "compare the runs with compare_dependence."
        )
    elif len(unshown):
        said.append(
            f"No pair is shown to fail together, but the ledger still allows up to {unshown['high'].max():.3g} times "
            "as many joint failures as independence predicts."
        )
    if len(apart):
        said.append(f"Failing together less often than by chance, so covering for each other: {_pair_words(apart)}.")
    if len(few):
        said.append(f"Too few runs, failures or successes to judge {_pair_words(few)}.")
    if len(never):
        said.append(f"Never observed together: {_pair_words(never)}. Run them on the same tasks.")
    return " ".join(said)
