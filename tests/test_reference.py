"""The reference has every public call, with its parameters, its result, its errors and an example."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.fault_tree import TreeResult

DOCS = Path(__file__).parent.parent / "docs"
PUBLIC = {name: getattr(cr, name) for name in cr.__all__ if name != "__version__"} | {"TreeResult": TreeResult}
CLASSES = [found for found in PUBLIC.values() if inspect.isclass(found) and not issubclass(found, Exception)]


def members(is_wanted):
    return {
        f"{owner.__name__}.{name}": member
        for owner in CLASSES
        for name, member in inspect.getmembers(owner, is_wanted)
        if not name.startswith("_")
    }


FUNCTIONS = {name: found for name, found in PUBLIC.items() if inspect.isfunction(found)}
CALLS = FUNCTIONS | members(inspect.isroutine) | {"Pipeline": cr.Pipeline}
CALLS = {name: call for name, call in CALLS.items() if not isinstance(call, cached_property)}


def sections_of(documented):
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(documented), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def test_the_pages_have_every_public_name_once():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("api*.md"))
    assert sorted(re.findall(r"^::: chainrisk_bayes\.(?:\w+\.)?(\w+)$", text, re.MULTILINE)) == sorted(PUBLIC)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_its_parameters_result_errors_and_example(name):
    signature, sections = inspect.signature(CALLS[name]), sections_of(CALLS[name])
    parameters = [parameter for parameter in signature.parameters if parameter != "self"]
    headings = re.findall(r"^\S.*", sections.get("Parameters", ""), re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(headings))) == sorted(parameters)
    if signature.return_annotation not in (None, signature.empty) and "NoReturn" not in str(signature):
        assert sections["Returns"].strip()
    if parameters:
        assert "ChainRiskError" in sections["Raises"]
    assert ">>>" in sections["Examples"]


@pytest.mark.parametrize("name", [name for name, found in PUBLIC.items() if inspect.isclass(found)])
def test_a_class_has_an_example(name):
    assert ">>>" in sections_of(PUBLIC[name])["Examples"]
