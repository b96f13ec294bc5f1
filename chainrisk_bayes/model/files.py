"""Reads model files, in YAML 1.2 or JSON."""

import hashlib
import io
import json
from dataclasses import replace
from pathlib import Path

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError

from chainrisk_bayes.errors import LimitError, ModelError
from chainrisk_bayes.files import PathLike, expanded
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.checker import Checker, Place, shown
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.source_names import by_source_name

# Under these keys a scalar stays as it is typed, so that a node called 1.10 or 007 keeps its name.
_TEXT_KEYS = {
    *("name", "note", "edges", "from", "to", "affects", "latents", "component", "use", "by", "at", "coupling"),
    *("after", "blinded_by"),
}
_SCALAR_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float", "tag:yaml.org,2002:bool", "tag:yaml.org,2002:null")


def load_model(path: PathLike) -> Model:
    check = Checker(str(path))
    document = _parse(path, check)
    if not isinstance(document, dict):
        raise ModelError(f"{path}: expected a model, with `nodes` and `edges`, but found {shown(document)}.")
    try:
        model = read_model({"name": Path(path).stem} | document, check)
    except LimitError as error:
        raise LimitError(f"{path}: {error}") from None
    digest = hashlib.sha256(expanded(path).read_bytes()).hexdigest()
    return replace(model, sources=by_source_name({str(path): digest}))


def read_document(path: PathLike) -> object:
    """Return the content of a small YAML or JSON file."""
    check = Checker(str(path))
    document = _parse(path, check)
    check.raise_problems()
    return document


def read_yaml(text: str) -> object:
    return _YamlReader(Checker()).read(text.encode())


def read_inline(check: Checker, key: str, text: str, place: Place) -> object:
    """Return the value of a key that is written as text, such as ``{mean: 0.05}``, or else that text."""
    inner = Checker()
    try:
        document = _YamlReader(inner).read(f"{key}: {text.strip()}".encode())
    except (YAMLError, ValueError, RecursionError):
        return text
    if inner.problems:
        check.fail(place, " ".join(inner.problems))
    return document[key] if isinstance(document, dict) and len(document) == 1 else text


def _parse(path: PathLike, check: Checker) -> object:
    file = expanded(path)
    content = b""
    try:
        if file.stat().st_size > limits.FILE_BYTES:
            raise LimitError(f"{path}: the file is larger than the limit of {limits.FILE_BYTES:,} bytes.")
        content = file.read_bytes()
        if file.suffix.casefold() == ".json":
            return json.loads(content, object_pairs_hook=lambda pairs: _json_object(pairs, check))
        return _YamlReader(check).read(content)
    except OSError as error:
        raise ModelError(f"{path}: cannot be read ({error.strerror}).") from None
    except (RecursionError, MaxDepthExceededError):
        raise LimitError(f"{path}: values nest more than {limits.NESTING} deep.") from None
    except (YAMLError, ValueError, AssertionError) as error:  # ruamel asserts on a %YAML version that it does not know.
        raise ModelError(f"{path}: {_syntax_message(error, content)}") from None


def _syntax_message(error: Exception, content: bytes) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"line {error.lineno}: not valid JSON: {error.msg}."
    if isinstance(error, MarkedYAMLError) and error.problem_mark is not None:
        advice = _yaml_advice(error.problem, content)
        return f"line {error.problem_mark.line + 1}: not valid YAML: {error.problem}. {advice}"
    if type(error) is ValueError:  # Python's own limit on the digits of a number, or an escape that is no character.
        return f"a value cannot be read ({str(error).split(';')[0]})."
    return f"cannot be read as text ({str(error).splitlines()[0]}). Save it as UTF-8."


def _yaml_advice(problem: str, content: bytes) -> str:
    advice = "Indent with spaces, not tabs." if "\\t" in problem else "Check the indentation, brackets and quotes."
    before, no_break_space, _ = content.partition("\N{NO-BREAK SPACE}".encode())
    if no_break_space:
        line = before.count(b"\n") + 1
        advice += f" Line {line} has a no-break space, as text from a web page does: type a plain one."
    return advice


def _json_object(pairs: list[tuple[str, object]], check: Checker) -> dict[str, object]:
    values: dict[str, object] = {}
    for key, value in pairs:
        if key in values:
            check.fail((), f"the key {shown(key)} is written twice in one object. Keep one.")
        values[key] = value
    return values


def _spelt_out(node: Node, sizes: dict[int, int]) -> int:
    """Count the values under a YAML node, looking at each alias only once."""
    if isinstance(node, ScalarNode):
        return 1
    if id(node) not in sizes:
        inside = [value for _, value in node.value] if isinstance(node, MappingNode) else node.value
        sizes[id(node)] = 1 + sum(_spelt_out(inner, sizes) for inner in inside)
    return sizes[id(node)]


class _YamlReader:
    """Builds values from YAML's nodes, so that each keeps its line and no alias can blow up the document."""

    def __init__(self, check: Checker) -> None:
        self.check = check
        self.yaml = YAML(typ="safe", pure=True)
        self.lines: dict[Place, int] = {}
        check.lines = self.lines

    def read(self, content: bytes) -> object:
        self.yaml.max_depth = limits.NESTING + 2
        root = self.yaml.compose(io.BytesIO(content))
        if root is not None and _spelt_out(root, {}) > limits.VALUES:
            raise LimitError(
                f"{self.check.source}: with its aliases spelt out, a file may hold {limits.VALUES:,} values at most."
            )
        return None if root is None else self._value(root, (), as_text=False)

    def _value(self, node: Node, place: Place, as_text: bool) -> object:
        if len(place) > limits.NESTING:
            raise LimitError(f"{self.check.source}: values nest more than {limits.NESTING} deep.")
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, MappingNode):
            return self._mapping(node, place)
        if not isinstance(node, ScalarNode):
            return [self._value(inner, (*place, i), as_text) for i, inner in enumerate(node.value)]
        if node.tag not in _SCALAR_TAGS or (as_text and node.value):
            return node.value
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, LookupError):  # Tagged as a number, but none.
            return node.value

    def _mapping(self, node: Node, place: Place) -> dict[str, object]:
        values: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key_node, value_node in node.value:
            key = key_node.value
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, ScalarNode):
                self.check.fail(place, f"the key on line {line} is no plain name. Put it in quotes.")
            elif key_node.tag == "tag:yaml.org,2002:merge":
                merged = self._merged(value_node, (*place, key)) | merged
            elif key in values:
                self.check.fail((*place, key), f"{shown(key)} is written again on line {line}. Keep one, or rename it.")
            else:
                self.lines[(*place, key)] = line
                as_text = key in _TEXT_KEYS and place[:1] != ("attributes",)
                values[key] = self._value(value_node, (*place, key), as_text)
        return merged | values

    def _merged(self, node: Node, place: Place) -> dict[str, object]:
        """Return the keys that `<<` takes from one mapping, or from several, of which the first wins."""
        value = self._value(node, place, as_text=False)
        sources = value if isinstance(value, list) else [value]
        merged: dict[str, object] = {}
        for source in sources:
            merged = self.check.mapping(source, place) | merged
        return merged
