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

from chainrisk_bayes.files import writing
from chainrisk_bayes.guard.outputs import check_all
from chainrisk_bayes.ledger.writing import write_table, write_workbook
from chainrisk_bayes.report.commands import Reword
from chainrisk_bayes.report.document import Document, Picture, Table, flat
from chainrisk_bayes.report.notation import in_words
from chainrisk_bayes.report.places import CONTENTS, ReportPlaces
from chainrisk_bayes.report.templating import render

_LINK = "{http://www.w3.org/1999/xlink}href"
# matplotlib names its fonts in one of two ways, by its version.
_FONT_FAMILY = re.compile(r"font-family: [^;]*;? ?")
_FONTS_AFTER_SIZE = re.compile(r"(?<=px) '[^;]*")
_LONG_DECIMALS = re.compile(r"(\.\d\d)\d+")


def write_document(document: Document, places: ReportPlaces, reword: Reword) -> None:
    numbers = itertools.count(1)
    page = render(
        "report.html", document=document, reword=reword, svg=lambda picture: _svg(picture, f"f{next(numbers)}")
    )
    if places.workbook:
        write_workbook(_tables(document), places.workbook)
    elif places.folder:
        _write_folder(_tables(document), places.folder, places)
    places.page.write(page.encode())


def _write_folder(tables: dict[str, pd.DataFrame], folder: Path, places: ReportPlaces) -> None:
    """Write a file for each table. Those that only an earlier report had would pass for this one's, so they go."""
    with writing(folder):
        folder.mkdir(exist_ok=True)
    outputs = [places.table(title) for title in tables]
    stale = [output for output in places.earlier_tables() if output not in outputs]
    check_all([places.page, *outputs, *stale])
    for table, output in zip(tables.values(), outputs, strict=True):
        write_table(table, output)
    for output in stale:
        with writing(output.path):
            output.file.unlink()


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


def _tables(document: Document) -> dict[str, pd.DataFrame]:
    """Return every table in full, under the number that it has in the report."""
    tables = dict(_exported(document))
    index = pd.DataFrame([title.split(" ", 1) for title in tables], columns=["table", "title"])
    return {CONTENTS: index, **tables}


def _exported(document: Document) -> Iterator[tuple[str, pd.DataFrame]]:
    for number, chapter in document.numbered:
        tables = [block for block in chapter.blocks if isinstance(block, Table)]
        tables.sort(key=lambda table: not table.rows)  # Those on the page keep their numbers.
        for position, block in enumerate(tables, 1):
            table = flat(block.data).map(lambda cell: in_words(cell) if isinstance(cell, tuple | list) else cell)
            if chapter.alarms:
                table = table.assign(warning="in doubt: the model's figures; see the report's verdict")
            yield f"{number}.{position} {block.title}", table
