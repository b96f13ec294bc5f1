"""Writes a model file. Saved over the file that it came from, a model keeps that file's comments and layout."""

import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher

from ruamel.yaml import YAML, CommentedMap, CommentedSeq, YAMLError

from chainrisk_bayes.errors import ChainRiskError, LimitError
from chainrisk_bayes.files import sha256_of, writing
from chainrisk_bayes.guard.outputs import Content, Output
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.attributes import warn_of_unsaved
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.files import read_document, read_yaml
from chainrisk_bayes.model.grammar import MODEL

MODEL_FILE = Content("model", (".yaml", ".yml", ".json"), "For Open-PSA, save its fault_tree().")
_COMMENT = re.compile(r"(?<!\S)#.*\S")
_LEFT_OVER = "# Comments on lines that have since been changed or removed:"
_FLOW_DEPTH = 2  # From here down, an entry stands on one line.


def save_model(model: Model, output: Output) -> None:
    # The file stays the user's work, so it gets a seal that only edits of the same origin know.
    edit = Content(f"edit of {model.origin}", MODEL_FILE.endings, recognises=lambda f: sha256_of(f) == model.origin)
    revision = replace(output, content=edit)
    is_revision = _is_origin(model, revision) and not output.is_own()
    if output.ending == ".json":
        text = json.dumps(model.document, indent=2, ensure_ascii=False)
    elif is_revision:
        text = _revised(revision, model.document)
    else:
        text = yaml_text(model.document)
    content = text.encode()
    if len(content) > limits.FILE_BYTES:
        raise LimitError(f"{output.path}: the file would pass the limit of {limits.FILE_BYTES:,} bytes, and not open.")
    (revision if is_revision else output).write(content)
    warn_of_unsaved(model.document)


def _is_origin(model: Model, revision: Output) -> bool:
    """Whether the model came from this file. One that has changed since counts if it has comments to keep."""
    if not model.origin or revision.ending not in MODEL_FILE.endings:
        return False
    if revision.is_own():
        return True
    if not (revision.overwrite and revision.file.is_file()):
        return False
    try:
        old = read_document(revision.path)
    except ChainRiskError:
        return False
    is_namesake = isinstance(old, dict) and "nodes" in old and old.get("name", revision.file.stem) == model.name
    return is_namesake and bool(_COMMENT.search(_text_of(revision)))


def _text_of(output: Output) -> str:
    with writing(output.path):
        content = output.file.read_bytes()
    return content.decode(json.detect_encoding(content))  # YAML's encodings are those of JSON.


def yaml_text(document: Mapping[str, object]) -> str:
    """Return a model's document as YAML, with a line for each node and edge."""
    return _dumped(_styled(_in_order(document), 0))


def _in_order(document: Mapping[str, object]) -> dict[str, object]:
    return {key: document[key] for key in MODEL.keys if key in document}


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width = 4096
    yaml.preserve_quotes = True
    yaml.brace_single_entry_mapping_in_flow_sequence = True
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def _dumped(tree: object) -> str:
    text = io.StringIO()
    _yaml().dump(tree, text)
    return text.getvalue()


def _styled(value: object, depth: int) -> object:
    node: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        node = CommentedMap((key, _styled(inner, depth + 1)) for key, inner in value.items())
    elif isinstance(value, list):
        node = CommentedSeq([_styled(inner, depth + 1) for inner in value])
    else:
        return value
    if depth >= _FLOW_DEPTH:
        node.fa.set_flow_style()
    return node


def _revised(output: Output, document: Mapping[str, object]) -> str:
    """Return the file's text with the document's changes made in it. Comments that lose their place go to the end."""
    old_text = _text_of(output)
    old = read_yaml(old_text)
    assert isinstance(old, dict)
    implied = {"format": 1, "name": output.file.stem}.items()
    new = {key: value for key, value in _in_order(document).items() if key in old or (key, value) not in implied}
    if _same_sections(old, new):
        return old_text
    text = _patched_text(old_text, old, new) or yaml_text(document)
    kept = set(_COMMENT.findall(text))
    lost = [comment for comment in _COMMENT.findall(old_text) if comment not in kept]
    return "\n".join([text, _LEFT_OVER, *lost, ""]) if lost else text


def _patched_text(old_text: str, old: dict[str, object], new: dict[str, object]) -> str | None:
    """Return None unless the text reads back as `new`: a change under an anchor, for one, reaches its aliases too."""
    with suppress(YAMLError, ValueError, ChainRiskError):
        text = _dumped(_patched(_yaml().load(old_text), old, new, 0))
        if _same_sections(read_yaml(text), new):
            return text
    return None


def _same_sections(first: object, second: dict[str, object]) -> bool:
    """Only the order of the sections is free. Within them it can matter, as that of a condition's levels does."""
    return isinstance(first, dict) and json.dumps(_in_order(first)) == json.dumps(_in_order(second))


def _patched(node: object, old: object, new: object, depth: int) -> object:
    """Return ruamel's `node`, which reads as `old`, changed as little as it takes to read as `new`."""
    if json.dumps(old) == json.dumps(new):
        return node
    if isinstance(node, CommentedMap) and isinstance(old, dict) and isinstance(new, dict) and not node.merge:
        _patch_mapping(node, old, new, depth)
        return node
    if isinstance(node, CommentedSeq) and isinstance(old, list) and isinstance(new, list):
        _patch_sequence(node, old, new, depth)
        return node
    return _styled(new, depth)


def _patch_mapping(node: CommentedMap, old: dict[str, object], new: dict[str, object], depth: int) -> None:
    written = dict(zip(old, node, strict=True))  # ruamel takes the name 1.10 for a number.
    for key in old.keys() - new.keys():
        del node[written[key]]
    for position, (key, value) in enumerate(new.items()):
        if key in old:
            node[written[key]] = _patched(node[written[key]], old[key], value, depth + 1)
        else:
            node.insert(position, key, _styled(value, depth + 1))


def _patch_sequence(node: CommentedSeq, old: list[object], new: list[object], depth: int) -> None:
    matcher = SequenceMatcher(None, list(map(json.dumps, old)), list(map(json.dumps, new)), autojunk=False)
    for _, start, stop, new_start, new_stop in reversed(matcher.get_opcodes()):
        entries = new[new_start:new_stop]
        for position in reversed(range(start + len(entries), stop)):
            del node[position]
        for position, entry in enumerate(entries, start):
            if position < stop:
                node[position] = _patched(node[position], old[position], entry, depth + 1)
            else:
                node.insert(position, _styled(entry, depth + 1))
