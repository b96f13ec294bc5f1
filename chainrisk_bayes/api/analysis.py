"""The front of an analysis' answer."""

import importlib.util
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from chainrisk_bayes.api.shown import Shown, jsonable
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.report.display import Section, as_html
from chainrisk_bayes.study.answer import Answer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Answer, Shown):
    """What every analysis returns: a pandas `table`, its headline `figures`, `notes` on method, and plain `advice`.

    `result.report(path, sections=[analysis])` puts it in the report.

    >>> import chainrisk_bayes as cr
    >>> review = cr.example("account-closure").review()
    >>> isinstance(review, cr.Analysis), len(review.table) > 0
    (True, True)
    """

    alarms: tuple[str, ...] = ()

    @classmethod
    def _of(cls, answer: Answer, **more: Any) -> Self:
        """Wrap an answer. `alarms` are those of the result that it rests on."""
        return cls(**vars(answer) | more)

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the analysis, and return the matplotlib figure.

        >>> import chainrisk_bayes as cr
        >>> len(cr.chain(0.97, steps=40).plot().axes)
        1
        """
        from chainrisk_bayes.report.style import in_doubt

        module = f"chainrisk_bayes.report.plots.{self.kind}"
        if importlib.util.find_spec(module) is None:
            raise ChainRiskError(f"{self.title}: this analysis is a table, and has no plot.")
        figure = importlib.import_module(module).plot(self, ax=ax)
        if self.alarms:
            in_doubt(ax or figure.axes[0])
        return figure

    def to_dict(self) -> dict[str, Any]:
        """Return everything that is shown, as plain JSON.

        >>> import chainrisk_bayes as cr
        >>> cr.chain(0.97, steps=40).to_dict()["kind"]
        'chain'
        """
        shown = ("kind", "title", "figures", "table", "details", "alarms", "notes", "advice")
        return jsonable({key: getattr(self, key) for key in shown})

    def _repr_html_(self) -> str:
        """A notebook is read from the top and a terminal from the bottom, so here the advice comes first."""
        *others, advice = self._sections()
        after_alarms = sum(section.alarm for section in others)
        return as_html([*others[:after_alarms], advice, *others[after_alarms:]])

    def _sections(self) -> list[Section]:
        sections = [
            Section("In doubt", self.alarms, alarm=True),
            Section(self.title, self.table),
            *(Section(title, table) for title, table in self.details.items()),
            Section("Notes", self.notes),
            Section("Advice", [self.advice]),
        ]
        return [section for section in sections if len(section.body) or section.title == self.title]
