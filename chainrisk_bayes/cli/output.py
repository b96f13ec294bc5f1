"""What commands print: figures on standard output, and all else on standard error."""

import json
import sys

from chainrisk_bayes.analyses import Analysis
from chainrisk_bayes.fault_tree import TreeResult
from chainrisk_bayes.ledgers import Traces
from chainrisk_bayes.pipeline import Pipeline
from chainrisk_bayes.report.display import as_text
from chainrisk_bayes.report.sections import answer_sections, import_sections
from chainrisk_bayes.result import Result
from chainrisk_bayes.showing import study_sections


def show(shown: Result[Pipeline] | TreeResult | Analysis | Traces, as_json: bool) -> None:
    if as_json:
        print(json.dumps(shown.to_dict(), indent=2, allow_nan=False))
        return
    if isinstance(shown, Analysis):
        sections = answer_sections(shown)
    elif isinstance(shown, Traces):
        sections = import_sections(shown.imported, shown.steps)
    else:
        sections = study_sections(shown.study)
    print(as_text(sections, colour=sys.stdout.isatty()))


def tell(text: str) -> None:
    print(text, file=sys.stderr)
