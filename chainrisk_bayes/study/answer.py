"""The one shape that every analysis answers in, which notebooks, terminals and the report all know how to show."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """A table that ends in advice.

    `kind` names the analysis, and picks its plot. `figures` are its headline numbers, `details` its further tables by
    title, and `notes` its method, assumptions and warnings. `data` is for the plot and for code, and is never shown.
    """

    kind: str
    title: str
    table: pd.DataFrame
    advice: str
    figures: Mapping[str, Any] = field(default_factory=dict)
    details: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
