"""What an updated study says of its earlier evidence."""

from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.inference.periods import History, Source
from chainrisk_bayes.wording import counted, percent


def counting(history: History) -> list[Source]:
    """Return the earlier ledgers that still count, the latest first."""
    if not history.periods:
        return []
    first = history.periods[0].ended or history.updates + 1
    since = max((update for update in history.changes if update < first), default=0)
    return [source for source in reversed(history.sources) if source.update >= since and history.weights[source.update]]


def history_in_words(history: History) -> str:
    """Say what an updated study rests on beside its present ledgers."""
    if not history.updates:
        return ""
    sources = counting(history)
    if not sources:
        return f"Update {history.updates}: none of the earlier ledgers bears on it."
    runs = sum(source.runs for source in sources)
    size = f", with {counted(runs, 'run')}" if runs else ""
    least, most = (history.weights[source.update] for source in (sources[-1], sources[0]))
    span = " to ".join(dict.fromkeys(map(percent, (least, most))))
    weight = "in full" if least == 1 else f"at a weight of {span}"
    text = f"Update {history.updates}: it also rests on {counted(len(sources), 'earlier ledger')}{size}, {weight}."
    last_change = {name: update for update, names in history.changes.items() for name in names}
    changes = [f"{name} (at update {update})" for name, update in reversed(last_change.items())]
    if changes:
        return f"{text} What came before a change does not vouch for {listed(changes, 6)}."
    if history.changes:
        return f"{text} Each is explained by the pipeline as it was then."
    return f"{text} Nothing was named as changed."


def refuse_earlier(history: History, asked: str) -> None:
    """Refuse what would fit or score the present ledgers as if they were all the evidence."""
    if history.periods:
        raise ChainRiskError(
            f"{asked} cannot take in the earlier evidence of an updated result. Ask it of a result of `fit`, on all "
            "the ledgers since the last change."
        )
