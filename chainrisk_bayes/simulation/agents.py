"""An agent laid out as steps: its turns, and at each of them a possible call of every tool."""

from collections.abc import Callable
from dataclasses import replace

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.model.chances import held_at, is_sloped_on_step
from chainrisk_bayes.model.covariates import STEP
from chainrisk_bayes.model.description import FINISH, OUTCOMES, START, Node
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.forms import Leaves, step_xs
from chainrisk_bayes.simulation.records import Input, Step
from chainrisk_bayes.simulation.slots import SlotMap

MOST_CALLS = 100_000  # Possible ones. Each takes about 2 kB of every core's memory.


class Turns:
    """Adds agents' turns and calls to the `steps` and `inputs` of a model.

    A turn gathers the calls before it. Each of those has already drawn the next option, into that turn's slots.
    `add_step` fills in a step as that of a node, at some attempts, and adds it.
    """

    def __init__(
        self,
        slots: SlotMap,
        leaves: Leaves,
        steps: list[Step],
        inputs: list[Input],
        add_step: Callable[[Step, Node, tuple[int, ...]], None],
    ) -> None:
        self._model = slots.model
        self._slots = slots
        self._leaves = leaves
        self._steps = steps
        self._inputs = inputs
        self._add_step = add_step
        self._calls = 0

    def add(self, entry: Step, agent: Node, attempts: tuple[int, ...]) -> Step:
        """Add an execution's turns, of which the first is `entry`, and return the step that is left for its end."""
        self._count_calls(agent)
        options = (*agent.tools, FINISH)
        attempt = attempts[-1] if attempts else 1
        shares = {row: self._leaves.add(form, attempt, options) for row, form in agent.next}
        turn = self._as_turn(entry, agent)
        turn.routes = shares[agent.row_after(START)]
        endings = []
        for x in step_xs(self._model, agent):
            source = self._add_turn(turn)
            endings.append((source, turn.route_slots + len(agent.tools)))
            following = self._as_turn(Step(self._slots.take(layout.STEP_SLOTS), turn.calling), agent)
            for number, tool in enumerate(agent.tools):
                call = self._step_after([(source, layout.EVERYBODY)], gate=turn.route_slots + number)
                call.is_tool = True
                call.routes = shares.get(agent.row_after(tool), 0)
                call.routes_if_detected = shares.get(agent.row_after(tool, is_detected=True), 0)
                call.route_slots = following.route_slots
                call.options = following.options
                self._add_step(call, _at_step(self._model.nodes[tool], x), attempts)
            self._lead_into(following, [(step, layout.EVERYBODY) for step in range(source + 1, len(self._steps))])
            turn = following
        turn.stop = OUTCOMES.index(agent.on_limit)
        endings.append((self._add_turn(turn), layout.EVERYBODY))
        end = self._step_after(endings, entry.gate)
        end.entry = entry.base
        return end

    def _count_calls(self, agent: Node) -> None:
        self._calls += agent.steps * len(agent.tools)
        if self._calls > MOST_CALLS:
            raise LimitError(
                f"The simulator takes up to {MOST_CALLS:,} possible calls, which are tools times `steps` times "
                f"attempts, and {agent.name!r} goes beyond that. Lower its `steps`, or merge rare tools."
            )

    def _as_turn(self, step: Step, agent: Node) -> Step:
        step.kind = layout.TURN
        step.options = len(agent.tools) + 1
        step.route_slots = self._slots.take(step.options)
        step.calling = self._slots.take()
        return step

    def _add_turn(self, turn: Step) -> int:
        self._steps.append(turn)
        return len(self._steps) - 1

    def _step_after(self, edges: list[tuple[int, int]], gate: int) -> Step:
        step = Step(self._slots.take(layout.STEP_SLOTS), gate)
        self._lead_into(step, edges)
        return step

    def _lead_into(self, step: Step, edges: list[tuple[int, int]]) -> None:
        """Each edge is its source, and the slot of the lanes that this sends along it."""
        step.inputs = len(self._inputs)
        for source, route in edges:
            self._inputs.append(Input(source, self._steps[source].base, route, False, True, self._slots.take()))
        step.inputs_end = len(self._inputs)


def _at_step(tool: Node, x: float) -> Node:
    """Return a tool with its chances at the call that has this x."""
    if not is_sloped_on_step(tool.forms.values()):
        return tool
    at = {STEP.name: x}
    return replace(
        tool,
        error=held_at(tool.error, at),
        detect=held_at(tool.detect, at),
        recover=held_at(tool.recover, at),
        false_alarm=held_at(tool.false_alarm, at),
    )
