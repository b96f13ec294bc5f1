"""What a fit settles about an agent's `next` before it draws anything."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.inference.borrowing import draw_weights
from chainrisk_bayes.inference.paths import path_columns
from chainrisk_bayes.inference.priors import generator, is_of_table, share_tables
from chainrisk_bayes.ledger.evidence import Counts, Evidence, Runs
from chainrisk_bayes.model.chances import Dirichlet, Parameter, parameters_of
from chainrisk_bayes.model.description import DETECTED, Model, Node
from chainrisk_bayes.model.edits import with_detected_rows
from chainrisk_bayes.model.paths import Path, parse_path
from chainrisk_bayes.notices import Notice, notice

MOST_SAMPLED_SHARES = 400
_FEW_SHARES = 64  # So many are soon sampled, and the draw at the limit can then be evidence too.
_LEAST_WEIGHT = 0.1  # A sampler cannot follow the tail that a smaller one gives.
_WEIGHT_DRAWS = 200


def recorded_paths(model: Model, ledgers: Iterable[Evidence], agent: str) -> Iterator[tuple[Path, int]]:
    """Yield each distinct path of an agent in each ledger, with the number of times that it stands there."""
    for runs in (ledger for ledger in ledgers if isinstance(ledger, Runs)):
        for name, column in path_columns(model, runs.columns).items():
            if column.agent.name == agent:
                codes = runs.column(name)
                times = np.bincount(codes[codes >= 0], runs.counts[codes >= 0], len(runs.columns[name]))
                yield from ((parse_path(text), int(n)) for text, n in zip(runs.columns[name], times, strict=True) if n)


def _shares_of(agent: Node) -> list[Parameter]:
    return list(dict.fromkeys(share for _, shares in agent.next for share in parameters_of(shares)))


def with_shown_rows(model: Model, evidence: Sequence[Evidence]) -> Model:
    """Drop from an unknown `next` each row `TOOL.detected` that no recorded call could tell from the row `TOOL`."""
    if not any(isinstance(ledger, Runs) for ledger in evidence):
        return model
    counted = {name for ledger in evidence if isinstance(ledger, Counts) for name in ledger.totals}
    for agent in model.agents.values():
        shares = _shares_of(agent)
        if not is_of_table(shares[0]) or any(share.name in counted for share in shares):
            continue
        calls = {call for path, _ in recorded_paths(model, evidence, agent.name) for call in path}
        shown = {call.tool for call in calls if not dict(call.facts).keys().isdisjoint(("detected", "flagged"))}
        with_row = [tool for tool in agent.tools if tool + DETECTED in dict(agent.next)]
        if not shown.issuperset(with_row):
            model = with_detected_rows(model, agent.name, [tool for tool in with_row if tool in shown])
    return model


def finishing_chances(model: Model, ledgers: Sequence[Runs]) -> dict[str, float]:
    """Return how often a draw is `finish`, for each agent with a large `next` that some run took to its limit."""
    chances = {}
    for agent in model.agents.values():
        if sum(share.uncertain for share in _shares_of(agent)) <= _FEW_SHARES:
            continue
        lengths = [(len(path), times) for path, times in recorded_paths(model, ledgers, agent.name)]
        finished = sum(times for length, times in lengths if length < agent.steps)
        calls = sum(length * times for length, times in lengths)
        if any(length == agent.steps for length, _ in lengths):
            chances[agent.name] = (finished + 0.5) / (finished + calls + 1)
    return chances


def finishing_notices(chances: Mapping[str, float]) -> list[Notice]:
    texts = {
        agent: f"The draw after the last call that {agent} may make is not counted on its `next`. Where a row leaves "
        f"open whether it finished there, that has the chance of all its other draws, {chance:.3g}."
        for agent, chance in chances.items()
    }
    return [notice("method", text, [agent]) for agent, text in texts.items()]


def refuse_many_sampled(model: Model, sampled: Collection[str]) -> None:
    for agent in model.agents.values():
        shares = sum(share.name in sampled for share in _shares_of(agent))
        if shares > MOST_SAMPLED_SHARES:
            raise LimitError(
                f"The ledgers tie {shares:,} shares of {agent.name}.next to its errors, and a fit samples "
                f"{MOST_SAMPLED_SHARES} at most. Give every run its calls, in long form, with `detected` in all of a "
                "tool's calls or in none, and leave out counts on top events. Or state `next`."
            )


def with_borrowed_weights(
    parameters: Mapping[str, Parameter], moves: Mapping[str, float], sampled: Collection[str]
) -> tuple[Mapping[str, Parameter], list[Notice]]:
    """Give the `sampled` rows of each table the mean weights that all its counted `moves` lead to."""
    changed = dict(parameters)
    notices = []
    for name, rows in share_tables(parameters).items():
        own = [row for row in rows if row[0] in sampled]
        counts = np.array([[moves.get(share, 0.0) for share in row] for row in rows])
        if not (own and counts.any()):
            continue
        weights = np.maximum(draw_weights(counts, _WEIGHT_DRAWS, generator(0, name)).mean(axis=0), _LEAST_WEIGHT)
        for row in own:
            for share, weight in zip(row, weights.tolist(), strict=True):
                prior = parameters[share].prior
                assert isinstance(prior, Dirichlet)
                changed[share] = replace(parameters[share], prior=replace(prior, weight=weight))
        text = (
            f"{listed((row[0].rpartition('[')[0] for row in own), 4)} had to be sampled, and so borrow from the other "
            "rows by fixed weights. Their intervals leave out the doubt on those."
        )
        notices.append(notice("method", text, [name]))
    return changed, notices
