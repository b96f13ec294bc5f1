"""Open-PSA files as XML: read with entities off, and with includes kept inside the model's folder."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from lxml import etree

from chainrisk_bayes.errors import LimitError, ModelError
from chainrisk_bayes.files import PathLike, expanded

MOST_BYTES = 50_000_000
MOST_FILES = 1_000
MOST_INCLUDE_DEPTH = 20
MOST_DEPTH = 60  # Of formulas, expressions and components.
_INCLUDE = "{*}include"  # XInclude's has an href, and Open-PSA's own a file.
_POINTER = re.compile(r"xpointer\(((?:/(?:[A-Za-z_][\w-]*|\*)){1,60})\)", re.ASCII)
_REMARKS = ("label", "attributes")

type Element = etree._Element  # noqa: SLF001 (lxml documents it under this name)


def tag_of(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def name_of(element: Element) -> str:
    return element.get("name", "").strip()


class Documents:
    """`roots` has the root element of each file that was named, and `digests` the SHA-256 of each that was read."""

    def __init__(self, paths: Sequence[PathLike]) -> None:
        self.digests: dict[str, str] = {}
        self._files: dict[Element, str] = {}
        self._included: dict[Element, list[Element]] = {}
        self._bytes = 0
        files = {_real(expanded(path)): Path(path) for path in paths}
        self.roots = [self._read(file, shown, file.parent, ()) for file, shown in files.items()]
        for root in self.roots:
            if tag_of(root) != "opsa-mef":
                raise ModelError(f"{self.where(root)}: the root is <{tag_of(root)}>. An Open-PSA file's is <opsa-mef>.")

    def where(self, element: Element) -> str:
        return f"{self._files[element.getroottree().getroot()]}, line {element.sourceline}"

    def children(self, parent: Iterable[Element], *, remarks: bool = False, unwrap: str = "") -> Iterator[Element]:
        """Yield an element's children with includes followed, and its label and attributes only if asked.

        A child with the tag `unwrap` stands for its own children.
        """
        for child in parent:
            if child in self._included:
                yield from self.children(self._included[child], remarks=remarks, unwrap=unwrap)
            elif tag_of(child) == unwrap:
                yield from self.children(child)
            elif remarks or tag_of(child) not in _REMARKS:
                yield child

    def _read(self, file: Path, shown: Path, folder: Path, chain: tuple[Path, ...]) -> Element:
        try:
            with file.open("rb") as stream:
                data = stream.read(MOST_BYTES - self._bytes + 1)
        except OSError as error:
            raise ModelError(f"{shown}: cannot be read ({error.strerror or error}).") from error
        self._bytes += len(data)
        if self._bytes > MOST_BYTES or len(self._files) >= MOST_FILES:
            raise LimitError(
                f"{shown}: a model may have {MOST_BYTES:,} bytes in {MOST_FILES:,} files, includes counted."
            )
        root = _parsed(data, shown)
        self._files[root] = str(shown)
        self.digests[str(shown)] = hashlib.sha256(data).hexdigest()
        for include in root.iter(_INCLUDE):
            self._included[include] = self._include(include, shown, folder, (*chain, file))
        return root

    def _include(self, include: Element, shown: Path, folder: Path, chain: tuple[Path, ...]) -> list[Element]:
        where = self.where(include)
        written = include.get("href") or include.get("file", "")
        if include.get("parse", "xml") != "xml" or include.base:
            raise ModelError(f"{where}: an include is read only as XML, and with no xml:base. Leave those out.")
        link = unquote(written).replace("\\", "/")
        is_remote = ":" in link or link.startswith("//")  # Windows would reach a share just to resolve its path.
        is_file = link and "\0" not in link and not is_remote
        file = _real(chain[-1].parent / link) if is_file else None
        if file is None or not file.is_relative_to(folder):
            raise ModelError(f"{where}: the include {written!r} is no file inside the model's folder. Move it there.")
        if file in chain:
            raise ModelError(f"{where}: {written!r} includes itself, through {' > '.join(f.name for f in chain)}.")
        if len(chain) > MOST_INCLUDE_DEPTH:
            raise LimitError(f"{where}: includes may nest {MOST_INCLUDE_DEPTH} deep.")
        if not os.path.isfile(file):  # noqa: PTH113 (it answers no, where Path raises, for a name that is too long)
            raise ModelError(f"{where}: the included file {written[:200]!r} is not there.")
        root = self._read(file, shown.parent / link, folder, chain)
        pointer = include.get("xpointer")
        if pointer is None:
            return list(root) if tag_of(root) == "opsa-mef" else [root]
        path = _POINTER.fullmatch(pointer.strip())
        elements = root.xpath(path[1]) if path else []
        if not elements:
            raise ModelError(f"{where}: {pointer!r} is no plain path to some elements, like xpointer(/opsa-mef/*).")
        return elements


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a circle of links.


def _parsed(data: bytes, shown: Path) -> Element:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        if "Excessive depth" in error.msg:
            raise LimitError(
                f"{shown}, line {error.lineno}: elements nest deeper than the limit of {MOST_DEPTH}."
            ) from None
        if "XML_PARSE_HUGE" in error.msg or "Name too long" in error.msg:
            raise LimitError(
                f"{shown}, line {error.lineno}: the limits are 10,000,000 characters for a text and 50,000 for a tag."
            ) from None
        if "amplification" in error.msg:
            raise _entities_refused(shown, error.lineno) from None
        raise ModelError(f"{shown}, line {error.lineno or 1}: is not well-formed XML: {error.msg}") from error
    declared = root.getroottree().docinfo.internalDTD
    declares_entities = declared is not None and declared.entities()
    uses_entities = next(root.iter(etree.Entity), None) is not None
    if declares_entities or uses_entities:
        raise _entities_refused(shown, root.sourceline)
    return root


def _entities_refused(shown: Path, line: int | None) -> ModelError:
    return ModelError(
        f"{shown}, line {line}: it uses XML entities, which are not read. Write their text in place, or use xi:include."
    )
