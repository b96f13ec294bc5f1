"""Questions on whether a panel's members err together as often as the model says."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from chainrisk_bayes.errors import listed
from chainrisk_bayes.study.checks.observed import NO, YES, Ballot, Observed
from chainrisk_bayes.study.checks.questions import Question, of_column, of_rating, shown_codes

NEIGHBOURS = 2  # Whose votes a member's is counted under. More would seldom all agree on wrong work.
_FEW_MEMBERS = 5  # Among so few, each lone flag is common enough to count under.
_MOST_FAULTS = 4

type _Given = tuple[tuple[str, int], ...]


def vote_questions(observed: Observed) -> Iterator[Question]:
    """Runs may be audited by their votes, or voted on by their audit. Each way round is asked, and one is fair."""
    for ballot in observed.ballots:
        work = _column_of_work(observed, ballot)
        truths = list(of_column(observed, work)) if work else []
        if observed.truth_column in observed.position:
            truths.append(of_rating(observed.truth_column))
        for truth in truths:
            yield from _truth_by_votes(ballot, truth)
        for setting in _settings(observed, work):
            yield from _vote_by_others(observed, ballot.columns, setting)


def _column_of_work(observed: Observed, ballot: Ballot) -> str | None:
    """Return the last column before a panel that says whether the work went wrong."""
    order = list(observed.model.nodes)
    earlier = set(order[: order.index(ballot.panel)])
    columns = [
        name
        for name, fact in observed.facts.items()
        if fact.name in ("defect", "wrong")
        and fact.node in earlier
        and fact.attempts == ballot.attempts[: len(fact.attempts)]
    ]
    return columns[-1] if columns else None


def _truth_by_votes(ballot: Ballot, truth: Question) -> Iterator[Question]:
    flagging: dict[str, Sequence[str]] = {f"no member of {ballot} flags": (), f"all of {ballot} flag": ballot.columns}
    if len(ballot.columns) <= _FEW_MEMBERS:
        flagging |= {f"only {column}": [column] for column in ballot.columns}
    for words, flags in flagging.items():
        given = tuple((column, YES if column in flags else NO) for column in ballot.columns)
        yield replace(truth, kind="panel", words=f"{truth.words}, where {words}", given=given)


def _settings(observed: Observed, work: str | None) -> list[_Given]:
    """Return the sorts of work to count votes on: any, wrong, right, and that with each injected fault."""
    settings: list[_Given] = [()]
    if work:
        settings += [((work, YES),), ((work, NO),)]
    if "injected" in observed.position:
        settings += [(("injected", code),) for code in shown_codes(observed, "injected")[:_MOST_FAULTS]]
    return settings


def _vote_by_others(observed: Observed, columns: Sequence[str], setting: _Given) -> Iterator[Question]:
    on_work = "".join(f", and {name} is {observed.runs.columns[name][code]}" for name, code in setting)
    for place, column in enumerate(columns):
        others = [*columns[place + 1 :], *columns[:place]][:NEIGHBOURS]
        for vote, word in ((NO, "no"), (YES, "yes")):
            words = f"{column} is {word}, where {listed(others)} say {word}{on_work}"
            given = (*((other, vote) for other in others), *setting)
            yield Question("panel", words, column, vote, (NO, YES), given)
