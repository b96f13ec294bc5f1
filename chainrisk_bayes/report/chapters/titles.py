"""The chapters' titles, by which one finds another: their numbers depend on which have something to say."""

from collections.abc import Sequence
from dataclasses import dataclass

from chainrisk_bayes.report.document import Chapter

RESULTS = "Results"
CAUSES = "Causes and fixes"
FINDINGS = "Checks and further findings"
LIMITS = "Warnings, assumptions and limits"
SYSTEM = "The system"
TREES = "Fault trees"
CUT_SETS = "Minimal cut sets"
IMPORTANCE = "Importance"
PARAMETERS = "Parameters"
METHOD = "Method and inputs"


@dataclass(frozen=True)
class Places:
    sections: Sequence[tuple[int, Chapter]]
    appendices: Sequence[tuple[str, Chapter]]

    def see(self, title: str) -> str:
        """Return a reference to put behind a phrase, or nothing if the report has no such chapter."""
        found = [f"section {number}" for number, chapter in self.sections if chapter.title == title]
        found += [f"appendix {number}" for number, chapter in self.appendices if chapter.title == title]
        return f" ({', '.join(found)})" if found else ""
