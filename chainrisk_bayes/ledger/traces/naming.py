"""The names that spans and graph nodes have in a model."""

import re

from chainrisk_bayes.ledger.spelling import tidy
from chainrisk_bayes.ledger.traces.redaction import redacted

MOST_NODES = 300
LONGEST_NAME = 80


def node_name(name: str) -> str:
    """Return a span's name as one that a model may have."""
    printable = re.sub(r"[#\[\]\x00-\x1f\x7f-\x9f]", " ", redacted(name))
    name = tidy(printable)[:LONGEST_NAME].strip() or "unnamed"
    return "outcome step" if name == "outcome" else name
