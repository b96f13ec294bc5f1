"""Every execution that a run can hold, in running order, with each loop unrolled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from chainrisk_bayes.model.copies import votes_needed
from chainrisk_bayes.model.description import Fact, Model
from chainrisk_bayes.model.loops import Loop
from chainrisk_bayes.trees.from_pipeline.agents import AgentCalls
from chainrisk_bayes.trees.from_pipeline.candidates import Candidates, absent_together
from chainrisk_bayes.trees.from_pipeline.draws import Draws
from chainrisk_bayes.trees.from_pipeline.executions import Electorate, Execution
from chainrisk_bayes.trees.from_pipeline.fans import Fan
from chainrisk_bayes.trees.from_pipeline.sketch import NO, YES
from chainrisk_bayes.trees.from_pipeline.work import Work, attempt_words, lifted, one_of, only_if, with_stop


class Unrolled:
    """`outputs` has each node's output as of its last attempt, and `routed` what each router hands to whom."""

    def __init__(self, model: Model, draws: Draws, watched: Sequence[Fact] = ()) -> None:
        self.model = model
        self._watched = watched  # The facts about tools that will be asked for.
        self.draws = draws
        self.sketch = draws.sketch
        self.executions: list[Execution] = []
        self.by_node: dict[str, list[Execution]] = {name: [] for name in model.nodes}
        self.outputs: dict[str, Work] = {}
        self.routed: dict[str, Mapping[str, Work]] = {}
        self._fans: dict[str, Fan] = {}  # As of the last attempt, in place of their `outputs`.
        self._absent_together = absent_together(model)
        self._fallback_work: dict[str, Work] = {}  # By check.
        self._goes_on: dict[str, int] = {}  # By loop: no check has sent the work back so far in this attempt.
        self._checks_falling_to: dict[str, list[str]] = {}
        for check in model.nodes:
            if check in model.fallbacks:
                self._checks_falling_to.setdefault(model.fallbacks[check], []).append(check)
        self._steps(model.schedule, (), YES)

    def _steps(self, schedule: Sequence[str | Loop], attempts: tuple[int, ...], happens: int) -> None:
        for step in schedule:
            if isinstance(step, Loop):
                self._loop(step, attempts, happens)
            else:
                self._execute(step, attempts, happens)

    def _execute(self, name: str, attempts: tuple[int, ...], happens: int) -> None:
        node = self.model.nodes[name]
        execution = Execution(self.draws, node, attempts, [happens])
        execution.members = [self.by_node[member][-1] for member in self.model.panels.get(name, ())]
        execution.absent_together = name in self._absent_together
        self.executions.append(execution)
        self.by_node[name].append(execution)
        if node.is_fan:
            self._fans[name] = Fan(execution, self._inputs(execution))
            return
        if node.tools:
            execution.call_tools = calls = AgentCalls(execution, self._watched)
            for tool, of_tool in calls.tools.items():
                self.by_node[tool].append(of_tool)
        execution.electorates = list(self._electorates(execution))
        output = execution.run(self._inputs(execution))
        if node.traits.routes:
            self.routed[name] = execution.route(output, self.model.successors[name])
        if node.traits.flags and not node.panel:
            output = self._after_flags(execution, output)
        self.outputs[name] = output

    def outputs_of(self, name: str, width: int | None = None) -> list[Work]:
        """Return a node's output, or those of its copies."""
        return self._fans[name].outputs(width) if name in self._fans else [self.outputs[name]]

    def _electorates(self, execution: Execution) -> Iterator[Electorate]:
        voter = execution.node
        for source in self.model.predecessors[voter.name] if voter.traits.votes else ():
            if isinstance(self.model.nodes[source].copies, str):
                for width, holds in self._fans[source].widths.items():
                    candidates = Candidates(
                        self.sketch, self._inputs(execution, width), execution.at, absent_together=False
                    )
                    yield Electorate(holds, candidates, votes_needed(self.model, voter, width))

    def _inputs(self, execution: Execution, width: int | None = None) -> list[Work]:
        sketch = self.sketch
        name = execution.node.name
        if execution.members:  # Each hands on the same work.
            return [self.outputs[execution.members[0].node.name]]
        inputs = []
        for source in self.model.predecessors[name]:
            works = [self.routed[source][name]] if source in self.routed else self.outputs_of(source, width)
            inputs += [self._unless_sent_back(work, source, execution) for work in works]
        checks = self._checks_falling_to.get(name, ())
        fallbacks = [self._unless_sent_back(self._fallback_work[check], check, execution) for check in checks]
        if not fallbacks:
            return inputs or [Work()]
        arrivals = []
        for work in fallbacks:
            arrivals += [sketch.all([*work.taken, work.live], f"{work.source} falls back"), *work.stops.values()]
        used = sketch.any(arrivals, f"a fallback leads to {execution.at}")
        words = f"as context for {execution.at}"
        context = [
            replace(only_if(sketch, lifted(sketch, work, 0), used, words), source=work.source) for work in inputs
        ]
        return context + fallbacks

    def _unless_sent_back(self, work: Work, source: str, target: Execution) -> Work:
        """Work from outside a shared loop is withheld once a check has ended the attempt, so nothing runs on it."""
        entered = [loop for loop in self.model.loops_around[target.node.name] if source not in loop.body]
        goes_on = self.sketch.all(self._goes_on[loop.check] for loop in entered)
        depth = len(self.model.loops_around[target.node.name]) - len(entered)
        numbers = "".join(f"#{attempt}" for attempt in target.attempts[:depth])
        source = work.source if source in self._fans else source + numbers
        return replace(only_if(self.sketch, work, goes_on, f"from {source} to {target.at}"), source=source)

    def _after_flags(self, check: Execution, output: Work) -> Work:
        """Send a check's unmended work back, or to its fallback, or stop it. Return the check's output."""
        name = check.node.name
        loop = self.model.loop_of.get(name)
        check.goes_back = loop is not None and check.attempts[-1] < loop.attempts
        if loop and check.goes_back and name != loop.check:
            back = self.sketch.all([*output.taken, check.unmended])
            self._goes_on[loop.check] = self.sketch.all([self._goes_on[loop.check], self.sketch.no(back)])
        leaves = NO if check.goes_back else check.unmended
        if name in self.model.fallbacks:
            self._fallback_work[name] = Work(leaves, NO, output.stops, output.routes)
            return output
        return with_stop(self.sketch, output, check.node.on_flag, leaves, check.at)

    def _sent_back(self, loop: Loop, made: int, depth: int) -> int:
        """Return where the latest attempt is `made` and sends the work back, supposing the first `depth` routes."""
        checks = [self.by_node[name][-1] for name in loop.checks]
        ways = [[*self.outputs[check.node.name].taken[depth:], check.unmended] for check in checks]
        words = f"{' or '.join(check.at for check in checks)} sends the work back"
        if len(ways) == 1:
            return self.sketch.all([made, *ways[0]], words)
        return self.sketch.all([made, self.sketch.any(map(self.sketch.all, ways), words)], f"{words} again")

    def _loop(self, loop: Loop, outer: tuple[int, ...], happens: int) -> None:
        """Each attempt is written as if it took place, and then joined to the flags that make it take place."""
        sketch = self.sketch
        outputs = []
        fallbacks = []
        again = YES  # Every earlier attempt sent the work back.
        outer_routes: list[int] = []
        # A check whose only way on is its fallback is an end inside the body: the last attempt made gives its output.
        ends: dict[str, list[Work]] = {end: [] for end in self.model.ends if end in loop.body and end != loop.check}
        for attempt in range(1, loop.attempts + 1):
            self._goes_on[loop.check] = YES
            made = f"the loop of {loop.check} runs{attempt_words((*outer, attempt))}"
            self._steps(loop.schedule, (*outer, attempt), sketch.all([happens, *outer_routes, again], made))
            check = self.executions[-1]
            output = self.outputs[loop.check]
            depth = sum(route.router not in loop.body for route in output.routes)
            words = f"from {loop.check}{attempt_words((*outer, attempt))}"
            outputs.append(only_if(sketch, lifted(sketch, output, depth), again, words))
            if loop.check in self.model.fallbacks:
                fallback = lifted(sketch, self._fallback_work[loop.check], depth)
                fallbacks.append(only_if(sketch, fallback, again, f"in fallback {words}"))

            is_made = sketch.all([*outer_routes, again])
            outer_routes = output.taken[:depth]
            again = self._sent_back(loop, again, depth)
            no_next = sketch.no(sketch.all([*outer_routes, again])) if check.goes_back else YES
            is_last = sketch.all([is_made, no_next], f"{check.at} ends the loop")
            for end, works in ends.items():
                work = lifted(sketch, self.outputs[end], 0)
                works.append(only_if(sketch, work, is_last, f"from {end} as of {check.at}"))
        where = f"from the loop of {loop.check}{attempt_words(outer)}"
        self.outputs[loop.check] = one_of(sketch, outputs, where)
        for end, works in ends.items():
            self.outputs[end] = one_of(sketch, works, f"from {end} after its loop")
        if fallbacks:
            self._fallback_work[loop.check] = one_of(sketch, fallbacks, f"in fallback {where}")
