"""Turns figures and tables into what strict JSON can hold."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

# Users index into what `to_dict` gives, which a recursive union would forbid without a cast at every step.
type JsonObject = dict[str, Any]


def json_object(entries: Mapping[str, object]) -> JsonObject:
    return {str(key): _plain(value) for key, value in entries.items()}


def _plain(value: object) -> object:
    """Return a frame as its rows, a missing number as None, and an infinite one as text."""
    if isinstance(value, pd.DataFrame):
        index_only_counts = isinstance(value.index, pd.RangeIndex) and not value.index.name
        return _plain(value.reset_index(drop=index_only_counts).to_dict("records"))
    if isinstance(value, Mapping):
        return json_object(value)
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    return value if isinstance(value, str | int | float) else str(value)
