"""Shows the docstrings' examples as code in the API page. Markdown would read `>>>` as a quotation."""

import re

import griffe


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"^>>>.*(\n.+)*", "```pycon\n\\g<0>\n```", obj.docstring.value, flags=re.M)
