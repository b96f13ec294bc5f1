"""What the import contract and ruff cannot see of the package's layout."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
NODES = [
    (path, node)
    for path in (ROOT / "chainrisk_bayes").rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
]


def test_no_module_imports_anothers_private_names():
    private = [
        (path.name, alias.name)
        for path, node in NODES
        if isinstance(node, ast.ImportFrom) and node.module.startswith("chainrisk_bayes")
        for alias in node.names
        if alias.name.startswith("_") and not alias.name.endswith("__")
    ]
    assert private == []


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    written = [*project["dependencies"], *project["optional-dependencies"]["inspect"]]
    declared = {canonicalize_name(Requirement(line).name) for line in written}
    modules = {node.module for _, node in NODES if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for _, node in NODES if isinstance(node, ast.Import) for alias in node.names}
    libraries = {name.partition(".")[0] for name in modules} - {"chainrisk_bayes", *sys.stdlib_module_names}
    providers = packages_distributions()
    assert {name for name in libraries if declared.isdisjoint(map(canonicalize_name, providers[name]))} == set()
