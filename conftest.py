import os
import random
from types import SimpleNamespace

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(autouse=True)
def _repeatable_seeds(monkeypatch):
    """A call without a seed still gets a new one each time, but the same ones in every run of the tests."""
    monkeypatch.setattr("chainrisk_bayes.arguments.secrets", SimpleNamespace(randbelow=random.Random(0).randrange))
