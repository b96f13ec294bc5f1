"""The draft of an agent, in which every run that was seen is possible.

Each call may spoil the work in silence, which only outcomes show. An error that a call shows is another cause, with a
chance of its own to do harm, so a tool is not blamed for being loud.
"""

from collections.abc import Mapping, Sequence
from math import ceil

from chainrisk_bayes.ledger.traces.agent_runs import Tool
from chainrisk_bayes.ledger.traces.draft_file import DraftFile, latency_key, quoted
from chainrisk_bayes.ledger.traces.findings import Latency
from chainrisk_bayes.model import limits
from chainrisk_bayes.wording import counted

HEADROOM = 2  # Runs of the model can be longer than any that was seen, and must not be blocked for that.
ASSUMED = """\
# assumed: each call can spoil the work, by its tool's `error`, and spoilt work stays so. Which tool did is worked out
#   from the outcomes of the runs that called it. That is attribution, and no experiment.
# assumed: `detect` is the share of a tool's errors that its reply shows, and `recover` the chance that such a one does
#   no harm. A tool that showed none has only silent errors.
# assumed: the next tool depends only on the last one, and on whether that showed an error.
# assumed: no tool has effects. Add `action: write` to those that do."""


class AgentDraft:
    """Has the model file as its `text`, and the name of its `agent`.

    Runs made up to `most_calls`. If it `crashes`, some failed with no call to blame. `stops` are the outcomes with
    which runs withheld an answer, though no tool ended them. If it `is_scored`, some calls are known to be wrong.
    """

    def __init__(
        self,
        tools: Sequence[Tool],
        most_calls: int,
        origin: str,
        *,
        latencies: Mapping[str, Latency] | None = None,
        crashes: bool = False,
        stops: Sequence[str] = (),
        is_scored: bool = False,
    ) -> None:
        self._file = file = DraftFile(tool.name for tool in tools)
        self._latencies = latencies or {}
        self.agent = file.new_name("assistant")
        self.steps = min(10 * ceil(HEADROOM * max(most_calls, 1) / 10), limits.STEPS)
        successors = self._add_ending(stops, is_scored)
        own = ["error: unknown  # What goes wrong outside its calls, as in the last answer."]
        if crashes:
            own += ["detect: unknown", "on_unrecovered: blocked  # assumed: runs that failed outside any call."]
        lines = [
            "kind: agent",
            f"steps: {self.steps}  # assumed: well over the longest run, of {counted(most_calls, 'call')}. "
            "Put your own limit.",
            *own,
            "next: unknown",
            "tools:",
            *(f"  {quoted(tool.name)}: {{{self._keys(tool)}}}" for tool in tools),
        ]
        file.add_block(self.agent, lines, successors)
        self.text = file.text("traced agent", origin, ASSUMED, top_event=file.new_name("failure"))

    def _keys(self, tool: Tool) -> str:
        keys = f"kind: stop, outcome: {tool.stops}" if tool.stops else "error: unknown"
        if tool.has_errors:
            keys += ", detect: unknown, recover: unknown"
        if tool.is_fatal:
            keys += ", on_unrecovered: blocked"
        return keys + latency_key(self._latencies.get(tool.name))

    def _add_ending(self, stops: Sequence[str], is_scored: bool) -> list[str]:
        """Add what follows the agent, and return the node at which that starts, if there is any."""
        file = self._file
        successors = []
        if stops:
            answer = file.new_name("answer")
            file.add_node(answer, "error: 0", (), "No step: it hands the work out.")
            successors = [file.add_stops(answer, stops)]
        if is_scored:
            repair = file.new_name("made good")
            comment = "assumed: later calls can make good what a scored one got wrong."
            file.add_node(repair, "kind: check, detect: unknown, recover: 1", successors, comment)
            successors = [repair]
        return successors
