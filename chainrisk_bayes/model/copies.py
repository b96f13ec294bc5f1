"""Stages with `copies`, called fans: how wide they may be, and what the voters after them need."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from chainrisk_bayes.errors import listed
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import NEVER, Default
from chainrisk_bayes.model.checker import Checker
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.edges import Edge
from chainrisk_bayes.model.kinds import BY_RUN
from chainrisk_bayes.wording import counted


def majority(votes: int) -> int:
    return votes // 2 + 1


def widths_of(model: Model, node: Node) -> tuple[int, ...]:
    """Return the numbers of copies that a node has in the workload, rising. Until that is known, it has one."""
    if isinstance(node.copies, int):
        return (node.copies,)
    if node.copies not in model.stated_mix.names:
        return (1,)
    return tuple(sorted({int(value) for value in model.stated_mix.column(node.copies)}))


def sources_of(model: Model, name: str) -> list[Node]:
    """Return the nodes with a plain or a fallback edge into one."""
    checks = [check for check, target in model.fallbacks.items() if target == name]
    return [model.nodes[source] for source in (*model.predecessors[name], *checks)]


def candidates_among(sources: Iterable[Node], width: int = 0) -> int:
    """Count a join's candidates, where a fan that follows a covariate has this `width`."""
    return sum(node.copies if isinstance(node.copies, int) else width for node in sources)


def votes_needed(model: Model, voter: Node, width: int) -> int:
    """Return a voter's `k` in a run in which its fan has this width."""
    return majority(candidates_among(sources_of(model, voter.name), width)) if voter.k == BY_RUN else voter.k


def width_in_words(node: Node) -> str:
    return f"{node.copies:,} copies" if isinstance(node.copies, int) else f"copies: {node.copies}"


def votes_in_words(voter: Node) -> str:
    return "a majority" if voter.k == BY_RUN else str(voter.k)


def with_votes_needed(
    check: Checker, nodes: Mapping[str, Node], edges: Collection[Edge], covariates: Collection[str]
) -> dict[str, Node]:
    """Return the nodes with each width that `at` fixes, and with the `k` of each voter whose candidates are fixed."""
    settled = {name: _with_width(check, node, covariates) for name, node in nodes.items()}
    sources: dict[str, list[Node]] = {}
    for edge in edges:
        if nodes[edge.target].traits.votes and not edge.is_loop:
            sources.setdefault(edge.target, []).append(settled[edge.source])
    for name, own in sources.items():
        varying = [node.name for node in own if isinstance(node.copies, str)]
        if len(varying) > 1:
            check.fail(
                ("nodes", name),
                f"the `copies` of {listed(varying)} each follow a covariate, and a voter can have only one such fan. "
                "Fix the width of the others, or give each fan a voter of its own.",
            )
        elif not varying:
            settled[name] = replace(settled[name], k=_fixed_k(check, settled[name], own))
    return settled


def _with_width(check: Checker, node: Node, covariates: Collection[str]) -> Node:
    if isinstance(node.copies, int):
        return node
    place = ("nodes", node.name, "copies")
    if node.copies not in covariates:
        check.fail(
            place,
            f"expected a whole number or a covariate, and there is no covariate {node.copies!r}. Declare it under "
            f"`covariates`, as in `{node.copies}: {{values: {{1: 0.7, 5: 0.3}}}}`. "
            + (check.hint(node.copies, covariates) if covariates else ""),
        )
        return replace(node, copies=1)
    fixed = dict(node.at).get(node.copies)
    return node if fixed is None else replace(node, copies=check.whole(fixed, place, 1, limits.COPIES))


def _fixed_k(check: Checker, voter: Node, sources: Collection[Node]) -> int:
    count = candidates_among(sources)
    if voter.k == BY_RUN:
        return majority(count)
    if not majority(count) <= voter.k <= count:
        inputs = "incoming edges" if count == len(sources) else "candidates"
        message = f"k is {voter.k}, but with {count} {inputs} it has to be from {majority(count)} to {count}."
        remedy = " For checks that vote on one piece of work, write `kind: panel`." if voter.k < count else ""
        check.fail(("nodes", voter.name, "k"), message + remedy)
    return voter.k


def width_problem(model: Model, covariate: str, value: float) -> str | None:
    """Return why a covariate cannot have a value, if that is a number of copies. The words follow the value."""
    fans = [node.name for node in model.nodes.values() if node.copies == covariate]
    if not fans:
        return None
    if not (float(value).is_integer() and 1 <= value <= limits.COPIES):
        return (
            f"is no number of `copies` of {listed(fans)}, which is a whole number from 1 to {limits.COPIES:,}. Runs "
            "with no copy need a route round them."
        )
    for voter in (model.nodes[name] for fan in fans for name in model.successors[fan]):
        if voter.traits.votes and voter.k != BY_RUN:
            count = candidates_among(sources_of(model, voter.name), int(value))
            if not majority(count) <= voter.k <= count:
                return (
                    f"gives {voter.name!r} {counted(count, 'candidate')}, and its k of {voter.k} has to be over half "
                    "of them and within reach. Leave `k` out, for a majority of each run's."
                )
    return None


def check_fans(check: Checker, model: Model) -> None:
    """Note each stated width that cannot be, and each fan whose duplicates have no exact count."""
    for name in model.width_covariates:
        for value in model.stated_mix.marginal([name]).column(name) if name in model.stated_mix.names else ():
            if problem := width_problem(model, name, value):
                check.fail(("covariates", name), f"{value:g} {problem}")
    for node in model.nodes.values():
        is_repeated = node.is_fan and any(loop.attempts > 1 for loop in model.loops_around[node.name])
        act_alike = node.timeout == NEVER and not node.on_unrecovered and isinstance(node.compensate, Default)
        if is_repeated and node.is_effect and not (node.idempotent or act_alike):
            check.fail(
                ("nodes", node.name, "copies"),
                "in a loop, `copies` of an effect with `timeout`, `on_unrecovered` or `compensate` would each need a "
                "count of their own duplicates. Write them out as nodes, or state `idempotent: true` if that is so.",
            )
