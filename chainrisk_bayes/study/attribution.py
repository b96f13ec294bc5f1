"""The tools whose errors were never seen, and are inferred from how the runs that called them ended."""

from collections.abc import Iterator, Mapping, Sequence

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.moves import recorded_paths
from chainrisk_bayes.ledger.evidence import Counts, Evidence
from chainrisk_bayes.model.chances import parameters_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

CODE = "blame_attributed"


def attributed_blame(model: Model, evidence: Sequence[Evidence], informed: Mapping[str, str]) -> Iterator[Notice]:
    counted = {name for ledger in evidence if isinstance(ledger, Counts) for name in ledger.totals}
    for agent in model.agents.values():
        calls = {call for path, _ in recorded_paths(model, evidence, agent.name) for call in path}
        labelled = {call.tool for call in calls if "defect" in dict(call.facts)}
        tools = []
        for tool in agent.tools:
            names = [parameter.name for parameter in parameters_of(model.nodes[tool].error)]
            is_fitted = any(informed.get(name) == "measured" for name in names)
            if is_fitted and tool not in labelled and counted.isdisjoint([*names, tool, f"{tool}.defect"]):
                tools.append(tool)
        if tools:
            text = (
                f"The blame on {listed(tools, 6)} is attribution, and no experiment: it is inferred from how runs "
                "ended, so a tool that is called on hard tasks is blamed for them. Label some calls to confirm it."
            )
            yield notice(CODE, text, tools)


def doubt_on_blame(notices: Sequence[Notice], node: str) -> str:
    """Return what to bear in mind when this node is named as the main cause."""
    return next((found.text for found in notices if found.code == CODE and node in found.about), "")
