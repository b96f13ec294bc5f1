"""The earlier evidence of an updated result, as JSON. Its ledgers are saved beside the present ones."""

from collections.abc import Sequence
from itertools import islice

from chainrisk_bayes.inference.periods import FADED, NO_HISTORY, History, Period, Source
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.notices import notice_from_json
from chainrisk_bayes.plain_json import JsonObject


def history_to_json(history: History) -> JsonObject:
    periods = [
        {
            "model": period.model.document,
            "ledgers": len(period.ledgers),
            "varied": period.varied,
            "keys": period.keys,
            "ended": period.ended,
            "alarms": period.alarms,
        }
        for period in history.periods
    ]
    return {
        "periods": periods,
        "weights": history.weights,
        "sources": history.sources,
        "changes": history.changes,
        "faded": history.faded,
    }


def split_by_history(stored: JsonObject | None, ledgers: Sequence[Evidence]) -> tuple[Sequence[Evidence], History]:
    """Return the present ledgers, and the history that holds all those after them."""
    if stored is None:
        return ledgers, NO_HISTORY
    present = len(ledgers) - sum(period["ledgers"] for period in stored["periods"])
    remaining = iter(ledgers[present:])
    periods = [
        Period(
            read_model(period["model"]),
            tuple(islice(remaining, period["ledgers"])),
            tuple(period["varied"]),
            period["keys"],
            period["ended"],
            tuple(map(notice_from_json, period["alarms"])),
        )
        for period in stored["periods"]
    ]
    sources = tuple(Source(*source) for source in stored["sources"])
    changes = {int(update): names for update, names in stored["changes"].items()}
    return ledgers[:present], History(
        tuple(periods), tuple(stored["weights"]), sources, changes, stored.get("faded", FADED)
    )
