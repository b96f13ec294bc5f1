"""The one source of HTML: Jinja templates that escape every value, so that users' text stays text."""

import functools

import jinja2
from markupsafe import Markup

from chainrisk_bayes.report.notation import in_words

_LONGEST_WORD = 22  # A longer one would widen its column, so the page may break it anywhere.


def render(template: str, /, **values: object) -> str:
    return _environment().get_template(template).render(values)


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
    environment.tests["unbroken"] = lambda text: any(len(word) > _LONGEST_WORD for word in text.split())
    return environment
