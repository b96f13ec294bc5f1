"""A long pipeline's tree is swept, and its rows share one circuit. Both have to give what the plain ways give."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.engine import sweeping
from chainrisk_bayes.engine.diagram import MOST_NODES, TooManyNodes
from chainrisk_bayes.engine.evaluation import Inputs, evaluate
from chainrisk_bayes.engine.formula import FALSE, TRUE, Formula, is_negated, negation, node_of
from chainrisk_bayes.engine.joints import circuit_of_joints
from chainrisk_bayes.engine.nodes import TERMINALS
from chainrisk_bayes.trees import quantified, questions
from tests.random_models import long_document, random_document

VARIABLES = 8


def truth_of(formula, literal, values):
    truths = [False, *values]
    for arguments in formula.arguments[VARIABLES + 1 :]:
        truths.append(all(truths[node_of(each)] != is_negated(each) for each in arguments))
    return truths[node_of(literal)] != is_negated(literal)


def leads_to(nodes, node, order, values):
    while node >= TERMINALS:
        level, low, high = nodes[node]
        node = high if values[order[level]] else low
    return bool(node)


def random_formula(seed):
    source = random.Random(seed)
    formula = Formula(VARIABLES)
    literals = [formula.variable(number) for number in range(VARIABLES)]
    for _ in range(20):
        arguments = [each ^ source.randrange(2) for each in source.sample(literals, source.randint(2, 3))]
        literals.append(formula.all_of(arguments))
    wanted = [FALSE, TRUE, literals[0], negation(literals[-1]), *literals[-4:]]
    return formula, wanted, source.sample(range(VARIABLES), VARIABLES)


@pytest.fixture
def always_merging(monkeypatch):
    monkeypatch.setattr(sweeping, "_MANY_STATES", 1)
    monkeypatch.setattr(sweeping, "_GROWTH", 0)


@pytest.mark.usefixtures("always_merging")
@pytest.mark.parametrize("look_ahead", [1, 3, 60])
@pytest.mark.parametrize("seed", range(8))
def test_a_sweep_gives_the_truth_table(seed, look_ahead, monkeypatch):
    monkeypatch.setattr(sweeping, "_LOOK_AHEAD", look_ahead)
    formula, wanted, order = random_formula(seed)
    nodes, roots = sweeping.swept(formula, wanted, order, MOST_NODES)
    for values in itertools.product([False, True], repeat=VARIABLES):
        found = [leads_to(nodes, root, order, values) for root in roots]
        assert found == [truth_of(formula, literal, values) for literal in wanted]


@pytest.mark.usefixtures("always_merging")
@pytest.mark.parametrize("seed", range(8))
def test_joint_chances_keep_their_digits_however_tiny(seed):
    formula, wanted, order = random_formula(seed)
    chances = 10 ** np.random.default_rng(seed).uniform(-25, 0, VARIABLES)
    cases = list(itertools.product([False, True], repeat=VARIABLES))
    weights = np.where(cases, chances, 1 - chances).prod(axis=1)
    truths = np.array([[truth_of(formula, literal, values) for values in cases] for literal in wanted])
    for top, of_top in zip(wanted, truths, strict=True):
        if top not in (FALSE, TRUE):
            circuit = circuit_of_joints(formula, top, wanted, order, MOST_NODES, alone=True)
            found = evaluate(circuit, Inputs.of(circuit, chances[:, None], {n: n for n in range(VARIABLES)}))
            np.testing.assert_allclose(found[:, 0], np.vstack([truths & of_top, truths]) @ weights, rtol=1e-13)


def test_a_sweep_gives_up_on_a_wide_formula():
    formula = Formula(60)
    pairs = [formula.all_of([formula.variable(n), formula.variable(n + 30)]) for n in range(30)]
    with pytest.raises(TooManyNodes):
        sweeping.swept(formula, [formula.any_of(pairs)], range(60), MOST_NODES)


def answers(document, monkeypatch, *, swept):
    monkeypatch.setattr(quantified, "LONG_PIPELINE", 0 if swept else 10**9)
    result = cr.Pipeline(document).analyze(draws=40, seed=1)
    top = result.study.top_names[0]
    assert bool(questions.whole_tree(result.study, top).solution(top).bdd) == swept
    sets = questions.cut_sets(result.study, top)
    tables = [
        questions.importance_table(result.study, top),
        questions.importance_table(result.study, top, "node"),
        result.improvements(top).table[["mean", "low", "high"]],
        result.breakdown(top).table,
    ]
    figures = [table.select_dtypes(float).filter(regex="^(?!.*_first$)").sort_index() for table in tables]
    return [sets.count(order) for order in (1, 2, None)], figures


@pytest.mark.slow
@pytest.mark.parametrize(
    "document", [long_document(40), long_document(30, seed=1), *(random_document(seed) for seed in range(4))]
)
def test_a_swept_tree_gives_the_same_answers(document, monkeypatch):
    counts, tables = answers(document, monkeypatch, swept=True)
    plain_counts, plain_tables = answers(document, monkeypatch, swept=False)
    assert counts == plain_counts
    for table, plain in zip(tables, plain_tables, strict=True):
        finite = np.isfinite(plain)
        pd.testing.assert_frame_equal(table[finite], plain[finite], rtol=1e-7, atol=1e-13)
