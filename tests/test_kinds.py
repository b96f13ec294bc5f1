"""A kind of node, a form or a prior that some part was never taught fails loudly there."""

from dataclasses import dataclass, fields, replace

import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.analysis.review.flow import is_gate
from chainrisk_bayes.inference.priors import draw_parameters, prior_means
from chainrisk_bayes.model import grammar
from chainrisk_bayes.model.chances import NEVER, Fold, Parameter, UnhandledForm, narrowed, parameters_of
from chainrisk_bayes.model.description import Node
from chainrisk_bayes.model.kinds import KEYS, KINDS, ByKind, Key, UnhandledKind
from chainrisk_bayes.model.schema import model_schema
from chainrisk_bayes.model.values import CHANCE, Choice, Record
from chainrisk_bayes.report.chapters import subject
from chainrisk_bayes.report.plots import topology

# Each part's name in the error, and a call that reaches it.
PARTS = {
    "the exact logic": lambda pipeline: pipeline.analyze(draws=2).summary(),
    "the simulator": lambda pipeline: pipeline.tally(10, seed=1),
    "a pipeline's fault tree": lambda pipeline: pipeline.fault_tree(),
    "the review": lambda pipeline: pipeline.review(),
}


@dataclass(frozen=True)
class MadeUp:
    """Stands for a new form, or a new family of priors."""


@pytest.fixture
def oracle(monkeypatch):
    """A kind that the table knows, and nothing else. Its traits are a stage's, the likeliest to be taken for it."""
    monkeypatch.setitem(KINDS, "oracle", KINDS["stage"])
    monkeypatch.setitem(KEYS, "kind", Key(Choice(tuple(KINDS)), "stage"))
    return cr.serial(cr.stage("ask", 0.1, kind="oracle"), cr.stage("answer", 0.1))


def test_the_table_of_keys_is_that_of_a_nodes_fields():
    of_no_key = {"name", "task_spread", "panel", "varied_votes", "agent", "stops_flagged"}
    assert {field.name for field in fields(Node)} == {*of_no_key, *KEYS}
    assert {key for kind in KINDS.values() for key in kind.keys} == set(KEYS)
    for kind in KINDS.values():
        assert {*kind.required, *kind.defaults} <= set(kind.keys)


def test_a_row_in_the_table_is_enough_to_read_and_edit_a_kind(oracle):
    pipeline = cr.Pipeline(oracle, top_events={"slip": "ask.defect"}).set_parameter("ask.error", 0.3)
    assert pipeline.insert_check("ask", detect=1).model.nodes["ask"].error.prior.value == 0.3
    with pytest.raises(cr.ChainRiskError, match="oracle requires the key 'error'"):
        cr.Pipeline(cr.stage("ask", kind="oracle"))


@pytest.mark.parametrize("part", PARTS)
def test_a_made_up_kind_fails_in_each_part(part, oracle):
    pipeline = cr.Pipeline(oracle)
    first = "the exact logic" if part == "the review" else part
    with pytest.raises(UnhandledKind, match=f"'oracle' are not handled in {first}"):
        PARTS[part](pipeline)


def test_a_made_up_kind_fails_in_the_reviews_own_logic(oracle):
    model = cr.Pipeline(oracle).model
    with pytest.raises(UnhandledKind, match="'oracle' are not handled in the review"):
        is_gate(model, model.nodes["ask"])


def test_the_reports_tables_have_every_kind():
    tables = [value for module in (subject, topology) for value in vars(module).values() if isinstance(value, ByKind)]
    assert tables
    for table in tables:
        assert table.keys() == KINDS.keys(), table.part


def test_a_made_up_kind_is_not_drawn(oracle):
    with pytest.raises(UnhandledKind, match="'oracle' are not handled in the drawing"):
        cr.Pipeline(oracle).plot()


@pytest.mark.parametrize("part", PARTS)
def test_a_made_up_form_gives_no_figure(part):
    model = cr.Pipeline(cr.stage("a", 0.1)).model
    model = replace(model, nodes={"a": replace(model.nodes["a"], error=MadeUp())})
    with pytest.raises((UnhandledForm, AssertionError), match="MadeUp"):
        PARTS[part](cr.Pipeline(model))


def test_a_made_up_form_fails_in_each_walker():
    for walk in (parameters_of, lambda form: narrowed(form, {}, 1)):
        with pytest.raises(AssertionError, match="MadeUp"):
            walk(MadeUp())
    back_ends = [fold for fold in Fold.__subclasses__() if fold.__module__.startswith("chainrisk_bayes")]
    assert {fold.__module__.split(".")[1] for fold in back_ends} >= {"exact", "simulation", "trees"}
    for fold in back_ends:
        with pytest.raises(UnhandledForm, match=f"MadeUp is not handled in {fold.part}"):
            object.__new__(fold).fold(MadeUp())


def test_a_fold_fails_on_a_known_form_that_it_has_no_method_for():
    class Untaught(Fold):
        part = "a new back end"

    with pytest.raises(UnhandledForm, match="Default is not handled in a new back end"):
        Untaught().fold(NEVER)


def test_a_form_in_the_grammar_needs_a_reader(monkeypatch):
    monkeypatch.setitem(grammar.CHANCE_FORMS, "doubled", Record({"doubled": CHANCE}, ("doubled",)))
    with pytest.raises(NotImplementedError, match="doubled"):
        cr.Pipeline(cr.stage("a", {"doubled": 0.1}))


def test_a_made_up_prior_is_never_drawn_from():
    parameters = {"a.error": Parameter("a.error", MadeUp())}
    model = replace(cr.Pipeline(cr.stage("a", "unknown")).model, parameters=parameters)
    for use in (lambda: draw_parameters(parameters, 2, 1), lambda: prior_means(parameters), cr.Pipeline(model).to_pymc):
        with pytest.raises(AssertionError, match="MadeUp"):
            use()


def test_the_schema_follows_the_table():
    node = model_schema()["$defs"]["node"]["properties"]
    assert list(node) == list(KEYS)
    assert node["kind"] == {"enum": list(KINDS)}
