"""Plain values that only show themselves differently."""

import pandas as pd

from chainrisk_bayes.trees.importance import MEASURES, QUESTION

_DETAILS = [f"{measure}_{part}" for measure in MEASURES for part in ("low", "high", "first")]
_MORE = f"Each measure also has the columns _low, _high and _first, as in criticality_low.\n{QUESTION}"


class Warnings(list[str]):
    """The warnings of a check that found no mistakes."""

    def __repr__(self) -> str:
        if not self:
            return "All is well: no mistakes and no warnings."
        return "\n".join(["No mistakes, but:", *(f"  warning: {text}" for text in self)])


class ImportanceFrame(pd.DataFrame):
    """An importance table, which opens on its means. Any choice of its columns shows in full."""

    @classmethod
    def of(cls, table: pd.DataFrame) -> "ImportanceFrame":
        frame = cls(table)
        frame.attrs = table.attrs
        return frame

    @property
    def _constructor(self) -> type["ImportanceFrame"]:
        return ImportanceFrame

    def __repr__(self) -> str:
        shown = self._shown()
        return repr(shown) if shown.shape == self.shape else f"{shown!r}\n{_MORE}"

    def _repr_html_(self) -> str | None:
        shown = self._shown()
        table: str | None = shown._repr_html_()  # IPython's protocol.
        return table if table is None or shown.shape == self.shape else f"{table}<p>{_MORE}</p>"

    def _shown(self) -> pd.DataFrame:
        frame = pd.DataFrame(self)
        is_whole = set(frame.columns) >= {*MEASURES, *_DETAILS}
        return frame.drop(columns=_DETAILS) if is_whole else frame
