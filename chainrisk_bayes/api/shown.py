"""What results and analyses share: showing themselves, and turning into plain JSON."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.report.display import Section, as_html, as_text


class Shown(ABC):
    @abstractmethod
    def _sections(self) -> list[Section]: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())


def jsonable(value: Any) -> Any:
    """Return what strict JSON can hold: a frame as its rows, a missing number as None, an infinite one as text."""
    if isinstance(value, pd.DataFrame):
        return jsonable(
            value.reset_index(drop=isinstance(value.index, pd.RangeIndex) and not value.index.name).to_dict("records")
        )
    if isinstance(value, Mapping):
        return {str(key): jsonable(inner) for key, inner in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, list | tuple):
        return [jsonable(inner) for inner in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    return value if isinstance(value, str | int | float) else str(value)
