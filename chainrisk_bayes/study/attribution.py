"""The tools whose errors were never seen, and are inferred from how the runs that called them ended."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.moves import recorded_paths
from chainrisk_bayes.ledger.evidence import Counts, Evidence
from chainrisk_bayes.model.chances import parameters_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

CODE = "blame_attributed"
_FEWEST_LABELS = 30  # With fewer, the outcomes of the other runs still decide the blame.


def attributed_blame(model: Model, evidence: Sequence[Evidence], informed: Mapping[str, str]) -> Iterator[Notice]:
    counted = {name for ledger in evidence if isinstance(ledger, Counts) for name in ledger.totals}
    for agent in model.agents.values():
        labelled = _labelled_tools(model, evidence, agent.name)
        tools = []
        for tool in agent.tools:
            names = [parameter.name for parameter in parameters_of(model.nodes[tool].error)]
            is_fitted = any(informed.get(name) == "measured" for name in names)
            if is_fitted and tool not in labelled and counted.isdisjoint([*names, f"{tool}.error", f"{tool}.defect"]):
                tools.append(tool)
        if tools:
            text = (
                f"The errors of {listed(tools, 6)} are inferred from how runs ended, and not measured. So a tool "
                "that is called on hard tasks looks worse than it is. Label some calls to confirm the figures."
            )
            yield notice(CODE, text, tools)


def _labelled_tools(model: Model, evidence: Sequence[Evidence], agent: str) -> set[str]:
    """Return the tools that have a `defect` recorded for all their calls, or for enough of them."""
    calls: Counter[str] = Counter()
    labels: Counter[str] = Counter()
    for path, times in recorded_paths(model, evidence, agent):
        for call in path:
            calls[call.tool] += times
            if call.facts and "defect" in dict(call.facts):
                labels[call.tool] += times
    return {tool for tool, count in labels.items() if count >= min(calls[tool], _FEWEST_LABELS)}


def doubts_on_blame(notices: Sequence[Notice]) -> list[Notice]:
    """Return what to bear in mind wherever causes or fixes are ranked."""
    return [found for found in notices if found.code == CODE]
