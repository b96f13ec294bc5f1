"""Writes a report as one HTML file that loads nothing and runs nothing, and its tables as xlsx or CSV."""

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import jinja2
import matplotlib as mpl
import pandas as pd
from lxml import etree
from markupsafe import Markup
from matplotlib.figure import Figure

from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.files import PathLike, expanded, replacing
from chainrisk_bayes.ledger.writing import write_titled_tables
from chainrisk_bayes.report.display import in_words
from chainrisk_bayes.report.document import Document, Table, flat

_LINK = "{http://www.w3.org/1999/xlink}href"
_FONT_NAMES = re.compile(r"font-family: [^;]*;? ?|(?<=px) '[^;]*")
_LONG_DECIMALS = re.compile(r"(\.\d\d)\d+")


def check_places(path: PathLike, tables: PathLike | None) -> None:
    """Refuse what could not be written, before the work is done."""
    if Path(path).suffix.casefold() not in (".html", ".htm"):
        raise ChainRiskError(f"{path}: the report is an HTML file, so end its name in .html. For a PDF, print that.")
    if tables is not None and Path(tables).suffix.casefold() not in ("", ".xlsx") and not Path(tables).is_dir():
        raise ChainRiskError(f"{tables}: give a workbook that ends in .xlsx, or a folder for one CSV file a table.")
    for place in filter(None, (path, tables)):
        if not expanded(place).parent.is_dir():
            raise ChainRiskError(f"{place}: cannot be written, since its folder does not exist.")


def write_page(document: Document, path: PathLike) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("chainrisk_bayes.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else in_words(value),
    )
    figures = itertools.count(1)
    pages.filters["svg"] = lambda picture: _svg(picture.draw(), picture.caption, f"f{next(figures)}")
    pages.filters["kind"] = lambda block: type(block).__name__
    pages.tests["unbroken"] = lambda text: max(map(len, text.split()), default=0) > 22
    page = pages.get_template("report.html").render(document=document)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _svg(figure: Figure, caption: str, prefix: str) -> Markup:
    """Return a figure as an element that can stand beside others: its ids its own, and its fonts the page's."""
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": prefix, "savefig.bbox": "standard"}):
        figure.savefig(drawn := io.BytesIO(), format="svg", metadata={"Date": None})
    root = etree.fromstring(drawn.getvalue(), etree.XMLParser(remove_blank_text=True, resolve_entities=False))
    etree.strip_elements(root, "{*}metadata", "{*}style", etree.Comment)
    for element in root.iter():
        if element.tag.endswith("}g"):
            element.attrib.pop("id", None)
        if link := element.attrib.pop(_LINK, None):
            element.set("href", link)
        if look := element.get("style"):
            element.set("style", _FONT_NAMES.sub(lambda found: " var(--plot)" * (found[0][0] == " "), look))
        if outline := element.get("d"):
            element.set("d", " ".join(_LONG_DECIMALS.sub(r"\1", outline).split()))
    etree.cleanup_namespaces(root)
    del root.attrib["width"], root.attrib["height"]
    root.attrib.update(
        {"role": "img", "aria-label": in_words(caption), "style": f"--width: {figure.get_figwidth():.2f}in"}
    )
    return Markup(etree.tostring(root, encoding="unicode"))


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
