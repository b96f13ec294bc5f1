"""Writes a report as one HTML file that loads nothing and runs nothing, and its tables as xlsx or CSV."""

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from lxml import etree
from markupsafe import Markup

from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.files import PathLike, expanded, replacing
from chainrisk_bayes.ledger.writing import write_titled_tables
from chainrisk_bayes.report.document import Document, Picture, Table, flat
from chainrisk_bayes.report.notation import in_words
from chainrisk_bayes.report.templating import render

_LINK = "{http://www.w3.org/1999/xlink}href"
# matplotlib names its fonts in one of two ways, by its version.
_FONT_FAMILY = re.compile(r"font-family: [^;]*;? ?")
_FONTS_AFTER_SIZE = re.compile(r"(?<=px) '[^;]*")
_LONG_DECIMALS = re.compile(r"(\.\d\d)\d+")


def check_places(path: PathLike, tables: PathLike | None) -> None:
    """Refuse what could not be written, before the work is done."""
    if Path(path).suffix.casefold() not in (".html", ".htm"):
        raise ChainRiskError(f"{path}: the report is an HTML file, so end its name in .html. For a PDF, print that.")
    if tables is not None and not _can_hold_tables(Path(tables)):
        raise ChainRiskError(f"{tables}: give a workbook that ends in .xlsx, or a folder for one CSV file a table.")
    for place in filter(None, (path, tables)):
        if not expanded(place).parent.is_dir():
            raise ChainRiskError(f"{place}: cannot be written, since its folder does not exist.")


def _can_hold_tables(place: Path) -> bool:
    return place.suffix.casefold() in ("", ".xlsx") or place.is_dir()


def write_page(document: Document, path: PathLike) -> None:
    numbers = itertools.count(1)
    page = render("report.html", document=document, svg=lambda picture: _svg(picture, f"f{next(numbers)}"))
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _svg(picture: Picture, salt: str) -> Markup:
    """Return a picture as an element that can stand beside others: `salt` makes its ids its own."""
    figure = picture.draw()
    drawn = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": salt, "savefig.bbox": "standard"}):
        figure.savefig(drawn, format="svg", metadata={"Date": None})
    root = etree.fromstring(drawn.getvalue(), etree.XMLParser(remove_blank_text=True, resolve_entities=False))
    etree.strip_elements(root, "{*}metadata", "{*}style", etree.Comment)
    for element in root.iter():
        _fit_for_page(element)
    etree.cleanup_namespaces(root)
    del root.attrib["width"], root.attrib["height"]
    root.set("role", "img")
    root.set("aria-label", in_words(picture.caption))
    root.set("style", f"--width: {figure.get_figwidth():.2f}in")
    return Markup(etree.tostring(root, encoding="unicode"))


def _fit_for_page(element: etree.ElementBase) -> None:
    """Drop the ids that every figure repeats, use the page's fonts, and shorten the outlines."""
    if element.tag.endswith("}g"):
        element.attrib.pop("id", None)
    if link := element.attrib.pop(_LINK, None):
        element.set("href", link)
    if style := element.get("style"):
        style = _FONT_FAMILY.sub("", style)
        element.set("style", _FONTS_AFTER_SIZE.sub(" var(--plot)", style))
    if outline := element.get("d"):
        outline = _LONG_DECIMALS.sub(r"\1", outline)
        element.set("d", " ".join(outline.split()))


def write_tables(document: Document, place: PathLike) -> None:
    """Write every table in full, under the number that it has in the report."""
    tables = dict(_exported(document))
    index = pd.DataFrame([title.split(" ", 1) for title in tables], columns=["table", "title"])
    write_titled_tables({"0 Contents": index, **tables}, place)


def _exported(document: Document) -> Iterator[tuple[str, pd.DataFrame]]:
    for number, chapter in document.numbered:
        tables = (block for block in chapter.blocks if isinstance(block, Table) and len(block.data))
        for position, block in enumerate(tables, 1):
            table = flat(block.data).map(lambda cell: in_words(cell) if isinstance(cell, tuple | list) else cell)
            if chapter.alarms:
                table = table.assign(warning="in doubt: see the report's verdict")
            yield f"{number}.{position} {block.title}", table
