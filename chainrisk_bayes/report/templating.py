"""The one source of HTML: Jinja templates that escape every value, so that users' text stays text."""

import functools
import re

import jinja2
from markupsafe import Markup

from chainrisk_bayes.report.notation import in_words

_LONGEST_WORD = 22  # A longer one would widen its column, so the page may break it anywhere.
_CODE = re.compile(r"`([^`\n]+)`")


def render(template: str, /, **values: object) -> str:
    return _environment().get_template(template).render(values)


def _prose(text: str) -> Markup:
    """Set what stands between backticks as code. They stay, hidden, so that the page has each notice word for word."""
    code = Markup("<code><span hidden>`</span>{}<span hidden>`</span></code>")
    pieces = _CODE.split(in_words(text))
    return Markup().join(code.format(piece) if position % 2 else piece for position, piece in enumerate(pieces))


def _css_text(text: str) -> str:
    """Escape every letter, so that none can end a string or the style sheet."""
    return "".join(f"\\{ord(letter):06x}" for letter in in_words(text))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chainrisk_bayes.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else in_words(value),
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["prose"] = _prose
    environment.filters["css_text"] = _css_text
    environment.tests["unbroken"] = lambda text: any(len(word) > _LONGEST_WORD for word in text.split())
    return environment
