"""Writes the traces beside it. They are synthetic: real tracers watch scripted agents and mock models.

In an environment of its own:

    pip install inspect-ai langchain langfuse opentelemetry-instrumentation-langchain \
        openinference-instrumentation-langchain
    python make.py

Nothing is sent anywhere but to a server that this script starts. Stack traces and what else tells of the machine are
taken out. `versions.txt` has the releases that wrote the files.
"""

import getpass
import gzip
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version
from pathlib import Path
from typing import TypedDict

HERE = Path(__file__).resolve().parent
LIBRARIES = (
    "inspect-ai",
    "langgraph",
    "langsmith",
    "langfuse",
    "opentelemetry-sdk",
    "opentelemetry-instrumentation-langchain",
    "openinference-instrumentation-langchain",
)
OF_THE_MACHINE = re.compile(r"traceback.*|.*stacktrace|runtime|revision|packages|(host|process|service\.instance)\..*")


class Sink(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def stay_local():
    """Return the address of a server that takes anything, and let no other connection be made."""
    server = HTTPServer(("127.0.0.1", 0), Sink)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def refuse_others(event, arguments):
        address = {"socket.connect": arguments[1:2], "socket.getaddrinfo": (arguments[:2],)}.get(event)
        if address and address[0] != server.server_address:
            raise ConnectionRefusedError(address[0])

    sys.addaudithook(refuse_others)
    return f"http://127.0.0.1:{server.server_port}"


def scrubbed(value):
    if isinstance(value, dict):
        return {key: scrubbed(inner) for key, inner in value.items() if not OF_THE_MACHINE.fullmatch(key)}
    if isinstance(value, list):
        kept = (
            item for item in value if not (isinstance(item, dict) and OF_THE_MACHINE.fullmatch(item.get("key", "")))
        )
        return [scrubbed(item) for item in kept]
    if isinstance(value, str):
        return re.sub(r'File "[^"]*"', 'File "..."', value).replace(str(Path.cwd()), ".")
    return value


def write(name, records):
    text = "".join(json.dumps(scrubbed(record)) + "\n" for record in records)
    for private in (sys.prefix, sys.base_prefix, str(HERE), socket.gethostname(), f"/{getpass.getuser()}"):
        assert not re.search(rf"(?<!\w){re.escape(private)}\b", text), private
    (HERE / f"{name}.jsonl.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


class State(TypedDict):
    task: str


def run_graph(callbacks):
    """Make five runs: a plain one, one that retries twice, one that crashes, and two that pause for a person.

    Of those two, one pauses twice and is resumed to its end, and the other is never resumed.
    """
    from langchain_core.language_models import FakeListChatModel
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, StateGraph
    from langgraph.types import Command, RetryPolicy, interrupt

    model = FakeListChatModel(responses=["SYNTHETIC REPLY"])
    calls = Counter()

    def hand_over(_):
        return Command(goto="fetch", graph=Command.PARENT)

    def fetch(state):
        calls[state["task"]] += 1
        if state["task"] == "retries" and calls["retries"] < 3:
            raise ConnectionError("down")

    def approve(state):
        if state["task"] in ("resumed", "waits"):
            interrupt("May I?")
            interrupt("Are you sure?")

    def answer(state):
        model.invoke("SYNTHETIC PROMPT")
        if state["task"] == "crashes":
            raise ValueError("broken")

    graph = StateGraph(State)
    triage = StateGraph(State).add_node(hand_over).add_edge(START, "hand_over").compile()
    graph.add_node("triage", triage, destinations=("fetch",))
    graph.add_node(fetch, retry_policy=RetryPolicy(initial_interval=0.01, jitter=False))
    graph.add_sequence([approve, answer]).add_edge(START, "triage").add_edge("fetch", "approve")
    agent = graph.compile(checkpointer=InMemorySaver())

    def invoke(thread, given):
        agent.invoke(given, {"callbacks": callbacks, "configurable": {"thread_id": thread}})

    invoke("a", {"task": "plain"})
    invoke("a", {"task": "retries"})  # The next turn of one conversation, which is a run of its own.
    with suppress(ValueError):
        invoke("b", {"task": "crashes"})
    invoke("c", {"task": "resumed"})
    invoke("d", {"task": "waits"})
    invoke("c", Command(resume="yes"))
    invoke("c", Command(resume="yes"))


def langsmith(_):
    from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
    from langsmith.schemas import Run

    def records(run):
        fields = {name: getattr(run, name) for name in Run.model_fields if name != "child_runs" and hasattr(run, name)}
        yield json.loads(json.dumps(fields, default=str))
        for child in run.child_runs:
            yield from records(child)

    collector = RunCollectorCallbackHandler()
    run_graph([collector])
    write("langsmith", [record for run in collector.traced_runs for record in records(run)])


def opentelemetry(tracer, server):
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider = TracerProvider()
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    callbacks = []
    if tracer == "langfuse":
        from langfuse import Langfuse
        from langfuse.langchain import CallbackHandler

        Langfuse(public_key="public", secret_key="secret", base_url=server, tracer_provider=provider)
        callbacks.append(CallbackHandler())
    elif tracer == "openinference":
        from openinference.instrumentation.langchain import LangChainInstrumentor

        LangChainInstrumentor().instrument(tracer_provider=provider)
    else:
        from opentelemetry.instrumentation.langchain import LangchainInstrumentor

        LangchainInstrumentor().instrument(tracer_provider=provider)
    run_graph(callbacks)
    write(tracer, [MessageToDict(encode_spans(exporter.get_finished_spans()))])


def inspect(_):
    import anyio
    from inspect_ai import Task, eval, eval_set
    from inspect_ai.dataset import Sample
    from inspect_ai.log import ProvenanceData, invalidate_samples, list_eval_logs, read_eval_log
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import Score, accuracy, scorer
    from inspect_ai.solver import generate, solver

    def reply(*_):
        output = ModelOutput.from_content("mockllm", "SYNTHETIC REPLY")
        output.usage = ModelUsage()  # Or it would fetch a tokenizer to count with.
        return output

    @solver
    def prepare(fails=0, times=1, others_wait=0):
        failures = []

        async def solve(state, _):
            if state.sample_id == fails and len(failures) < times:
                failures.append(state.sample_id)
                await anyio.sleep(0.5)
                raise RuntimeError("broken")
            await anyio.sleep(others_wait)
            return state

        return solve

    @scorer(metrics=[accuracy()])
    def match(fails=0):
        async def score(state, _):
            if state.sample_id == fails:
                raise RuntimeError("judge down")
            return Score(value="I" if state.sample_id == 1 else "C")

        return score

    model = get_model("mockllm/model", custom_outputs=reply)

    def task(solvers=None, judge=None):
        samples = [Sample(f"SYNTHETIC PROMPT {number}", id=number) for number in (1, 2, 3)]
        return Task(
            samples, solver=solvers or [prepare(), generate()], scorer=judge or match(), model=model, name="quiz"
        )

    def save(name, logs):
        write(f"inspect-{name}", [log.model_dump(mode="json", exclude_none=True) for log in logs])

    os.environ |= {"INSPECT_DISPLAY": "none", "INSPECT_CACHE_DIR": str(Path.cwd()), "XDG_DATA_HOME": str(Path.cwd())}
    save("cancelled", eval(task([prepare(fails=3, others_wait=30), generate()])))
    save("scorer-fails", eval(task(judge=match(fails=3)), fail_on_error=False))
    save("sample-retried", eval(task([prepare(fails=3), generate()]), retry_on_error=1))
    save("cached", [eval(task([prepare(), generate(cache=True)]), epochs=2)[0] for _ in range(2)])
    [log] = eval(task())
    save("invalidated", [invalidate_samples(log, [log.samples[2].uuid], ProvenanceData(author="reviewer"))])
    eval_set(task([prepare(fails=3), generate()]), "set", retry_wait=0.01, retry_cleanup=False)
    save("log-retried", [read_eval_log(log) for log in list_eval_logs("set")])


MAKERS = {
    "langsmith": langsmith,
    "langfuse": lambda server: opentelemetry("langfuse", server),
    "openinference": lambda server: opentelemetry("openinference", server),
    "openllmetry": lambda server: opentelemetry("openllmetry", server),
    "inspect": inspect,
}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        MAKERS[sys.argv[1]](stay_local())
    else:
        for name in MAKERS:  # A tracer patches the libraries, so each has a process of its own.
            with tempfile.TemporaryDirectory() as scratch:
                subprocess.run([sys.executable, HERE / "make.py", name], cwd=scratch, check=True)
        (HERE / "versions.txt").write_text("".join(f"{name} {version(name)}\n" for name in LIBRARIES))
