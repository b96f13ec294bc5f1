import itertools
import math
import random
import re
from dataclasses import replace

import numpy as np
import pytest
from lxml import etree
from matplotlib.backends.backend_agg import FigureCanvasAgg
from typer.testing import CliRunner

import chainrisk_bayes as cr
from chainrisk_bayes.cli.app import app
from chainrisk_bayes.report import tree_text
from chainrisk_bayes.report.plots import fault_tree
from chainrisk_bayes.report.sheet import Sheet
from chainrisk_bayes.report.symbols import SYMBOLS
from chainrisk_bayes.report.tree_pages import COLUMNS, TreePages, placed
from chainrisk_bayes.trees import sources
from chainrisk_bayes.trees.outline.logic import failure_logic
from tests.open_psa import event, gate, refs, tag, write
from tests.random_models import long_document, random_document, seeds
from tests.test_plots import assert_legible, texts

CHECK = {"kind": "check", "detect": 0.8, "false_alarm": 0.05}
RULES = {
    "and": all,
    "or": any,
    "nand": lambda values: not all(values),
    "nor": lambda values: not any(values),
    "not": lambda values: not values[0],
    "xor": lambda values: sum(values) % 2 == 1,
    "iff": lambda values: values[0] == values[1],
    "imply": lambda values: values[1] or not values[0],
    "atleast": lambda values: sum(values) >= 2,
    "cardinality": lambda values: 1 <= sum(values) <= 2,
}


def outline_of(result, top=None, **cut):
    top = top or result.study.one_top(None)
    return sources.of_study(result.study, top).outline(top, **cut)


def cells_of(pages):
    return [(page, cell) for page, shelves in enumerate(pages.pages, 1) for s in shelves for cell, _, _ in placed(s)]


def printed_ids(cell):
    """Return the ids that a reader sees in a cell's box and its oval."""
    lines = tree_text.lines_of(cell.box, developed=bool(cell.inputs))
    if cell.inputs and cell.box.condition:
        lines += tree_text.lines_of(cell.box.condition)
    return {cell.box.id, *re.split(r",? ", " ".join(line.words for line in lines if line.kind == "note"))}


def assert_well_laid_out(pages):
    cells = cells_of(pages)
    developed = [(page, cell.box) for page, cell in cells if cell.inputs]
    assert len(developed) == len({box for _, box in developed})
    assert {box: page for page, box in developed} == pages.page  # Which is where the transfers point.
    for shelf in itertools.chain.from_iterable(pages.pages):
        spots = [(column, row) for _, column, row in placed(shelf)]
        spots += [(column + 1, row) for cell, column, row in placed(shelf) if cell.inputs and cell.box.condition]
        assert all(-1e-9 <= column <= COLUMNS - 1 + 1e-9 for column, _ in spots)
        assert all(a[1] != b[1] or abs(a[0] - b[0]) > 0.999 for a, b in itertools.combinations(spots, 2))
    for _, cell in cells:
        assert cell.box.name or len(cell.box.words.split()) > 1
        assert not re.search(r"^NOT|of these|combination", cell.box.words)


def looped(attempts=3):
    nodes = {"draft": {"error": 0.1}, "review": CHECK}
    edges = [["draft", "review"], {"from": "review", "to": "draft", "attempts": attempts}]
    tops = {"wrong reply": {"when": "wrong"}, "no reply": {"when": "blocked"}}
    return cr.Pipeline({"nodes": nodes, "edges": edges, "top_events": tops}).analyze(draws=1)


def voted(errors):
    samples = {f"s{n}": {"error": error, "detect": 0.5, "recover": 0.5} for n, error in enumerate(errors)}
    nodes = {"ask": {"error": 0.01}, **samples, "vote": {"kind": "voter"}}
    edges = [["ask", name, "vote"] for name in samples]
    return cr.Pipeline({"nodes": nodes, "edges": edges, "top_events": {"bad": {"when": "wrong"}}}).analyze(draws=1)


def imported(seed, folder, events=7, gates=9):
    """Return a tree with every operator, each gate's rule, and each event's chance."""
    source = random.Random(seed)
    chances = {f"e{n}": source.uniform(0.05, 0.5) for n in range(events)}
    rules = {}
    for number in range(gates):
        operator = source.choice([*RULES, "and", "or", "or"])
        rules[f"g{number}"] = (
            operator,
            source.sample([*chances, *rules], {"not": 1, "iff": 2, "imply": 2}.get(operator, 3)),
        )
    used = {name for _, inputs in rules.values() for name in inputs}
    rules["top"] = "or", [name for name in rules if name not in used]
    bounds = {"atleast": {"min": 2}, "cardinality": {"min": 1, "max": 2}}
    definitions = [gate(name, tag(op, refs(inputs), **bounds.get(op, {}))) for name, (op, inputs) in rules.items()]
    return cr.load(write(folder, *definitions, *itertools.starmap(event, chances.items()))), rules, chances


@pytest.mark.parametrize(("seed", "panels"), seeds(6, with_panels=2))
def test_a_reader_finds_the_likeliest_cut_sets_by_their_ids(seed, panels):
    result = cr.Pipeline(random_document(seed, effects=seed % 3 == 0, panels=panels)).analyze(draws=1)
    for top in result.summary().index[:5]:
        wanted = {each for ids in result.cut_sets(top)["ids"][:5] for each in ids}
        usual = outline_of(result, top)
        for outline in usual, replace(usual, most_pages=1), outline_of(result, top, depth=2):
            pages = TreePages(outline)
            assert_well_laid_out(pages)
            assert wanted <= {each for _, cell in cells_of(pages) for each in printed_ids(cell)}


@pytest.mark.parametrize("seed", range(8))
def test_the_failure_logic_of_a_pipeline_holds_in_every_run(seed):
    """A gate happens only with enough inputs and its conditions, in the exact tree's own evaluation."""
    source = random.Random(seed)
    result = cr.Pipeline(random_document(seed, effects=seed % 2 == 0, panels=seed > 5)).analyze(draws=1)
    for top in result.summary().index:
        tree = result.fault_tree(top)
        terms = failure_logic(tree.tree, top, {})
        for _ in range(30):
            true = {name: not each.choice and source.random() < 0.3 for name, each in tree.tree.events.items()}
            true |= {source.choice(levels): True for levels in tree.tree.choices.values()}
            true |= {name: house.state for name, house in tree.tree.houses.items()}
            for name, each in tree.tree.gates.items():
                values = [true[below] for below in each.inputs]
                true[name] = sum(values) >= each.k if each.operator == "atleast" else RULES[each.operator](values)
            assert_terms_hold(terms, true)


def assert_terms_hold(terms, true):
    for term in (term for term in terms if term.inputs):
        inputs = [true[below.name] != below.negated for below in term.inputs]
        if term.operator in ("and", "or", "atleast"):
            drawn = sum(inputs) >= term.k and all(true[each.name] != each.negated for each in term.conditions)
        else:
            drawn = RULES[term.operator](inputs) != term.negated
        assert drawn == (true[term.name] != term.negated), term.name


@pytest.mark.parametrize("seed", range(12))
def test_an_imported_tree_keeps_its_logic_and_each_box_its_exact_chance(seed, tmp_path):
    tree, rules, chances = imported(seed, tmp_path)
    terms = failure_logic(tree.tree, "top", {})
    exact = dict.fromkeys([*chances, *rules], 0.0)
    for values in itertools.product((False, True), repeat=len(chances)):
        true = dict(zip(chances, values, strict=True))
        weight = math.prod(chances[name] if happens else 1 - chances[name] for name, happens in true.items())
        for name, (operator, inputs) in rules.items():
            true[name] = RULES[operator]([true[below] for below in inputs])
        assert_terms_hold(terms, true)
        for name in filter(true.get, true):
            exact[name] += weight
    exact |= {f"/{name}": 1 - chance for name, chance in exact.items()}
    result = tree.analyze(draws=1)
    pages = TreePages(outline_of(result, cutoff=0))
    assert_well_laid_out(pages)
    for _, cell in cells_of(pages):
        assert cell.box.chance == pytest.approx(exact[cell.box.id], rel=1e-9, abs=1e-14)
        assert not pages.is_undeveloped(cell)
    wanted = {each for ids in result.cut_sets()["ids"][:5] for each in ids}
    assert wanted <= {each for _, cell in cells_of(pages) for each in printed_ids(cell)}


def test_a_checked_stage_is_its_defect_and_the_miss():
    pipeline = cr.Pipeline({"nodes": {"draft": {"error": 0.1}, "review": CHECK}, "edges": [["draft", "review"]]})
    wrong, blocked = outline_of(pipeline.analyze(draws=1)).root.inputs
    assert (wrong.symbol, [box.name for box in wrong.inputs]) == ("and", ["draft.error", "review.missed"])
    assert wrong.chance == pytest.approx(0.1 * 0.2)
    _, falsely = blocked.inputs
    assert (falsely.symbol, falsely.inputs[0].name, falsely.condition.id) == ("inhibit", "review.false_alarm", "/E1")
    assert falsely.chance == pytest.approx(0.9 * 0.05)


def test_attempts_are_drawn_once():
    boxes = {}
    for attempts in (5, 20):
        result = looped(attempts)
        boxes[attempts] = [
            len(TreePages(outline_of(result, top, cutoff=0)).page) for top in ("wrong reply", "no reply")
        ]
    assert boxes[5] == boxes[20]
    _, second, later = outline_of(result, "wrong reply", cutoff=0).root.inputs
    again = 0.1 * 0.8 + 0.9 * 0.05
    assert later.like is second
    assert [later.chance, *later.others] == pytest.approx([0.02 * again**n for n in range(2, 20)], rel=1e-9)


def test_like_branches_are_drawn_once_and_a_shared_cause_stands_apart():
    shared, votes = outline_of(voted([0.1, 0.1, 0.1, 0.1, 0.4]), cutoff=0).root.inputs
    assert (shared.name, votes.rule) == ("ask.error", "3 of 5")
    first, alike, unlike = votes.inputs
    assert (alike.like, len(alike.others), len(set(alike.listed) - set(first.held))) == (first, 2, 9)
    assert unlike.inputs


def test_depth_and_cutoff_leave_gates_undeveloped():
    result = looped()

    def developed(**cut):
        return {cell.depth for _, cell in cells_of(TreePages(outline_of(result, "wrong reply", **cut))) if cell.inputs}

    assert (developed(depth=1), developed(depth=2)) == ({0}, {0, 1})
    errors = [0.2, 0.21, 0.22, 0.23, 0.24, 0.004]
    chain = cr.serial(*(cr.stage(f"s{n}", error, detect=0.5, recover=1) for n, error in enumerate(errors)))
    result = cr.Pipeline(chain).analyze(draws=1)
    share = 0.002 / (1 - math.prod(1 - error / 2 for error in errors))
    symbols = [outline_of(result, cutoff=share * factor).root.inputs[-1].symbol for factor in (0.99, 1.01)]
    assert symbols == ["and", "undeveloped"]
    for cut in ({"depth": 0}, {"depth": 1.5}, {"cutoff": 5}, {"cutoff": "low"}, {"cutoff": math.nan}):
        with pytest.raises(cr.ChainRiskError, match=next(iter(cut))):
            result.fault_tree().plot(**cut)


@pytest.mark.slow
def test_a_wide_and_a_deep_tree_have_few_pages_unless_all_is_asked_for(tmp_path):
    names = [f"e{n}" for n in range(1400)]
    chain = [gate(f"g{n}", tag("or" if n % 2 else "and", refs([f"e{n}", f"g{n + 1}"]))) for n in range(1100)]
    events = [event(name, 0.9 if n % 2 == 0 and n < 1100 else 1e-4) for n, name in enumerate(names)]
    wide = gate("top", tag("or", refs(["g0", *names[1101:]])))
    result = cr.load(write(tmp_path, wide, *chain, gate("g1100", refs(["e1100"])), *events)).analyze(draws=1)
    assert len(TreePages(outline_of(result)).pages) <= 4
    pages = TreePages(outline_of(result, cutoff=0))
    assert_well_laid_out(pages)
    assert set(names) <= {cell.box.id for _, cell in cells_of(pages)}
    with pytest.raises(cr.ChainRiskError, match=r"\.pdf"):
        fault_tree.draw_all(pages, under_alarm=False)


@pytest.mark.slow
def test_ids_are_the_same_in_trees_tables_and_exports(tmp_path):
    document = random_document(3, effects=True, latents=True)
    result = cr.Pipeline(document).analyze(draws=1)
    known = {}
    for top in result.summary().index[:2]:
        tree = result.fault_tree(top)
        ids = tree.tree.ids
        sets = result.cut_sets(top)
        in_tables = dict(zip(itertools.chain(*sets["events"]), itertools.chain(*sets["ids"]), strict=True))
        in_tables |= result.importance(top)["id"].to_dict()
        drawn = {cell.box.id for _, cell in cells_of(TreePages(outline_of(result, top)))}
        assert in_tables.items() <= ids.items()
        for name, own in ids.items():
            if own in drawn and name in tree.tree.gates:
                assert known.setdefault(own, name) == name

        tree.save(tmp_path / "tree.xml")
        definitions = etree.parse(tmp_path / "tree.xml").xpath(
            "//define-gate | //define-basic-event | //define-house-event"
        )
        exported = {each.xpath("string(attributes/attribute[@name='short-id']/@value)") for each in definitions}
        assert {own.removeprefix("/") for own in drawn if "…" not in own} <= exported
        assert exported <= set(cr.load(tmp_path / "tree.xml").tree.ids.values())
    assert len(set(result.importance(top)["id"])) == len(result.importance(top))


def test_an_id_has_its_attempt_and_a_long_name_gets_one(tmp_path):
    result = looped()
    assert result.importance("no reply").loc["draft.error", "id"] == "E1"
    assert result.fault_tree("wrong reply").tree.ids["draft#2.error"] == "E1.2"
    long = "the-feedwater-pump-fails-to-start"
    tree = cr.load(write(tmp_path, gate("top", tag("or", refs(["E1", long]))), event("E1", 0.1), event(long, 0.2)))
    assert tree.analyze(draws=1).cut_sets()["ids"].tolist() == [("E2",), ("E1",)]


def assert_printable(pages):
    for page in range(1, len(pages.pages) + 1):
        figure = fault_tree.draw(pages, page, under_alarm=True)
        assert_legible(figure)
        assert figure.get_figheight() <= 8.8
        assert min(text.points for text in figure.axes[0].texts) >= 7
        used = {cell.box.symbol for number, cell in cells_of(pages) if number == page and not cell.target} - {"line"}
        assert {SYMBOLS[symbol].meaning for symbol in used} <= set(texts(figure))


def test_a_page_is_legible_and_explains_its_symbols(tmp_path):
    assert_printable(TreePages(replace(outline_of(imported(2, tmp_path)[0].analyze(draws=1)), most_pages=1)))


@pytest.mark.slow
def test_a_long_pipeline_has_few_legible_pages():
    pages = TreePages(outline_of(cr.Pipeline(long_document(40)).analyze(draws=20, seed=1)))
    assert len(pages.pages) <= 4
    assert all(cell.box.chance >= 0 or "…" in cell.box.id for _, cell in cells_of(pages))
    assert_printable(pages)


@pytest.mark.slow
def test_the_command_writes_every_page(tmp_path):
    model = cr.example_path("refund-assistant.yaml")

    def written(name, *options):
        run = CliRunner().invoke(
            app, ["tree", str(model), "--top", "wrong_refund", "--out", str(tmp_path / name), *options]
        )
        return (tmp_path / name).read_bytes() if run.exit_code == 0 else None

    found = re.findall(rb"Tree page (\d) of (\d)", written("all.svg"))
    assert len(found) == int(found[0][1]) > 1
    assert len(re.findall(rb"/Type /Page\b", written("all.pdf"))) == len(found)
    assert re.findall(rb"Tree page (\d)", written("one.svg", "--page", "2")) == [b"2"]
    assert b"at depth 1" in written("top.svg", "--depth", "1")
    assert written("tree.xml", "--cutoff", "0.1") is None


def boxes_under(box):
    return {box}.union(*map(boxes_under, box.inputs))


def test_nodes_that_are_numbered_like_calls_are_not_taken_for_one():
    first = cr.stage("LLM call 1", 0.1, detect=0.5, recover=0.5)
    second = cr.stage("LLM call 2", 0.9, detect=0.99, recover=0.99)
    root = outline_of(cr.Pipeline(cr.serial(first, second)).analyze(draws=1), cutoff=0).root
    chances = {box.name: box.chance for box in boxes_under(root) if box.symbol == "basic"}
    assert (chances["LLM call 1.error"], chances["LLM call 2.error"]) == pytest.approx((0.1, 0.9))


def test_an_attempt_with_a_chance_of_its_own_is_drawn():
    nodes = {"draft": {"error": {"by": "attempt", "values": [0.1, 0.6]}}, "review": CHECK}
    edges = [["draft", "review"], {"from": "review", "to": "draft", "attempts": 3}]
    result = cr.Pipeline({"nodes": nodes, "edges": edges}, top_events={"slip": "wrong"}).analyze(draws=1)
    chances = {box.name: box.chance for box in boxes_under(outline_of(result, cutoff=0).root)}
    assert (chances["draft#1.error"], chances["draft#2.error"]) == pytest.approx((0.1, 0.6))


def test_a_support_system_of_both_trains_is_not_cut_off(tmp_path):
    own = {train: [f"{train}{n}" for n in range(3)] for train in "ab"}
    faults = [f"s{n}" for n in range(10)]
    gates = [gate(train, tag("or", refs([*parts, "support"]))) for train, parts in own.items()]
    gates += [gate("top", tag("and", refs(own))), gate("support", tag("or", refs(faults)))]
    events = [event(name, 1e-3) for name in (*own["a"], *own["b"])] + [event(name, 9e-7) for name in faults]
    root = outline_of(cr.load(write(tmp_path, *gates, *events)).analyze(draws=1), cutoff=0.01).root
    (support,) = (box for box in boxes_under(root) if box.id == "support")
    assert (support.symbol, support.held) == ("or", [])
    assert support.share == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize("affordable", [True, False])
def test_a_page_says_when_its_figures_come_from_fewer_draws(monkeypatch, affordable):
    if not affordable:
        monkeypatch.setattr("chainrisk_bayes.trees.quantified._MOST_WORK", 1)
    nodes = {"draft": {"error": {"mean": 0.1}}, "review": CHECK}
    outline = outline_of(cr.Pipeline({"nodes": nodes, "edges": [["draft", "review"]]}).analyze(draws=100, seed=1))
    foot = " ".join(line.words for line in tree_text.foot_of(outline, first=True))
    assert ("32 draws" in foot) != affordable
    assert bool(tree_text.foot_of(outline, first=False, undeveloped=False)) != affordable


def test_no_gate_takes_the_id_of_one_in_another_tree():
    draft = {"error": {"by": "task", "values": {"easy": 0.1, "hard": 0.4}}}
    document = {"nodes": {"draft": draft, "review": CHECK}, "edges": [["draft", "review"]]}
    document["conditions"] = {"task": {"easy": 0.5, "hard": 0.5}}
    pipeline = cr.Pipeline(document, top_events={"held": "blocked", "slip": "wrong"})
    trees = [pipeline.fault_tree(top).tree for top in ("held", "slip")]
    pairs = {(tree.ids[name], name) for tree in trees for name in tree.gates}
    assert len(pairs) == len(dict(pairs))


def test_the_first_page_alone_has_the_notes_and_says_where_each_cut_set_is(tmp_path):
    gates = [
        gate("top", tag("or", refs(["left", "right", "e"]))),
        gate("left", tag("and", refs("ab"))),
        gate("right", tag("and", refs("ac"), tag("not", refs("d")))),
    ]
    events = [event(name, chance) for name, chance in zip("abcde", (0.1, 0.2, 0.3, 0.4, 0.001), strict=True)]
    outline = outline_of(cr.load(write(tmp_path, *gates, *events)).analyze(draws=1))
    foot = " ".join(line.words for line in tree_text.foot_of(outline, first=True))
    assert re.findall(r"\(\d\) ([^:]+): ([\d.]+)", foot) == [
        ("a · c, under right", "0.03"),
        ("a · b, under left", "0.02"),
        ("e", "0.001"),
    ]
    assert tree_text.foot_of(outline, first=False, undeveloped=False) == []
    assert not any("/" in box.words for box in outline.root.inputs)


def test_lettering_keeps_its_width_at_a_low_resolution():
    def inches_inked(dpi):
        sheet = Sheet(None, 3, 0.5)
        sheet.text(1.5, 0.25, "execution runs and goes wrong", tree_text.FONT)
        sheet.figure.set_dpi(dpi)
        canvas = FigureCanvasAgg(sheet.figure)
        canvas.draw()
        return np.ptp(np.nonzero(np.asarray(canvas.buffer_rgba())[..., 0] < 200)[1]) / dpi

    assert inches_inked(90) == pytest.approx(inches_inked(600), rel=0.02)
