"""Writes the traces beside it. They are synthetic: real tracers watch scripted agents and mock models.

In an environment of its own:

    pip install inspect-ai langchain langfuse arize-phoenix mlflow-skinny openai-agents \
        opentelemetry-instrumentation-langchain openinference-instrumentation-langchain \
        openinference-instrumentation-openai-agents "opentelemetry-sdk<1.46"  # Phoenix does not start with 1.46.
    python make.py

Phoenix gives up if its server is slow to start, so use a quiet machine.
Nothing is sent anywhere but to servers that this script starts. Stack traces and what else tells of the machine are
taken out. `versions.txt` has the releases that wrote the files.
"""

import getpass
import gzip
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import nullcontext, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict

HERE = Path(__file__).resolve().parent
LIBRARIES = (
    "arize-phoenix",
    "mlflow-skinny",
    "openai-agents",
    "openinference-instrumentation-openai-agents",
    "inspect-ai",
    "langgraph",
    "langsmith",
    "langfuse",
    "opentelemetry-sdk",
    "opentelemetry-instrumentation-langchain",
    "openinference-instrumentation-langchain",
)
OF_THE_MACHINE = re.compile(r"traceback.*|.*stacktrace|runtime|revision|packages|(host|process|service\.instance)\..*")
OWN_SERVERS = set()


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
    OWN_SERVERS.add(server.server_address)

    def refuse_others(event, arguments):
        address = {"socket.connect": arguments[1:2], "socket.getaddrinfo": (arguments[:2],)}.get(event)
        if address and address[0] not in OWN_SERVERS:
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
    write_bytes(f"{name}.jsonl", "".join(json.dumps(scrubbed(record)) + "\n" for record in records).encode())


def write_bytes(name, content):
    check_public(content.decode(errors="replace"))
    (HERE / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


def check_public(text):
    for private in (sys.prefix, sys.base_prefix, HERE, Path.cwd(), socket.gethostname(), f"/{getpass.getuser()}"):
        assert not re.search(rf"(?<!\w){re.escape(str(private))}\b", text), private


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


def run_loop(callbacks):
    """Make four runs of an agent that calls its tools twice, in two turns of each of two conversations.

    In the first, it stops for a person after each call. In the second, it crashes once on its way back and is resumed.
    """
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import END, START, StateGraph

    crashes = [ValueError("broken")]

    def agent(state):
        if state["task"] == "crashes." and crashes:
            raise crashes.pop()

    def tools(state):
        return {"task": state["task"] + "."}

    graph = StateGraph(State).add_node(agent).add_node(tools).add_edge(START, "agent").add_edge("tools", "agent")
    graph.add_conditional_edges("agent", lambda state: END if state["task"].endswith("..") else "tools")
    loop = graph.compile(checkpointer=InMemorySaver())
    for task, stops in [("stops", ["tools"])] * 2 + [("crashes", [])] * 2:
        config = {"callbacks": callbacks, "configurable": {"thread_id": task}}
        given = {"task": task}
        while given or loop.get_state(config).next:
            with suppress(ValueError):
                loop.invoke(given, config, interrupt_after=stops)
            given = None


def langsmith(name, script):
    from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
    from langsmith.schemas import Run

    def records(run):
        fields = {name: getattr(run, name) for name in Run.model_fields if name != "child_runs" and hasattr(run, name)}
        yield json.loads(json.dumps(fields, default=str))
        for child in run.child_runs:
            yield from records(child)

    collector = RunCollectorCallbackHandler()
    script([collector])
    write(name, [record for run in collector.traced_runs for record in records(run)])


def recorder():
    """Return a provider of tracers, and a function that gives its spans as an OTLP request."""
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider = TracerProvider()
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, lambda: encode_spans(exporter.get_finished_spans())


def write_otlp(name, request):
    from google.protobuf.json_format import MessageToDict

    write(name, [MessageToDict(request)])


def opentelemetry(tracer, server):
    provider, recorded = recorder()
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
    write_otlp(tracer, recorded())


def langfuse_experiment(server):
    """Make three runs of `search` and `answer`. The judge of the second fails, and the third crashes in `answer`."""
    from langfuse import Evaluation, Langfuse, observe

    provider, recorded = recorder()
    client = Langfuse(public_key="public", secret_key="secret", base_url=server, tracer_provider=provider, release="r1")

    @observe(as_type="retriever")
    def search():
        pass

    @observe(as_type="generation")
    def answer(question):
        if question == "crashes":
            raise ValueError("broken")

    def task(*, item, **_):
        search()
        answer(item["input"])

    def judge(*, input, **_):
        time.sleep(0.5)
        if input == "unjudged":
            raise ConnectionError("down")
        return Evaluation(name="right", value=1)

    data = [{"input": question} for question in ("plain", "unjudged", "crashes")]
    client.run_experiment(name="quiz", data=data, task=task, evaluators=[judge], max_concurrency=1)
    write_otlp("langfuse-experiment", recorded())


def phoenix(_):
    """Send the five runs to a Phoenix server, annotate them, and fetch both in each way that its client has.

    The first run is annotated as invented and then as not, and the second as invented.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    OWN_SERVERS.add((host, port))
    os.environ |= {"PHOENIX_HOST": host, "PHOENIX_PORT": str(port), "PHOENIX_WORKING_DIR": str(Path.cwd())}
    os.environ |= {"PHOENIX_TELEMETRY_ENABLED": "false", "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false"}
    os.environ |= {"PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE", "PHOENIX_DISABLE_AGENT_ASSISTANT": "true"}
    import httpx
    import phoenix.server.app
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from phoenix.client import Client

    phoenix.server.app.GrpcServer = lambda *_, **__: nullcontext()  # It would listen on every interface.
    phoenix.launch_app()
    provider, recorded = recorder()
    LangChainInstrumentor().instrument(tracer_provider=provider)
    run_graph([])
    request = recorded()
    http = httpx.Client(base_url=f"http://{host}:{port}", trust_env=False, timeout=60)
    protobuf = {"content-type": "application/x-protobuf"}
    http.post("/v1/traces", content=request.SerializeToString(), headers=protobuf).raise_for_status()
    client = Client(http_client=http).spans
    while len(spans := client.get_spans_dataframe()) < len(request.resource_spans[0].scope_spans[0].spans):
        time.sleep(1)

    first, second = spans[spans["parent_id"].isna()].sort_values("start_time").index[:2]
    for span, label in (first, "yes"), (first, "no"), (second, "yes"):
        score = int(label == "no")
        client.add_span_annotation(span_id=span, annotation_name="invented", label=label, score=score, sync=True)
    annotations = client.get_span_annotations_dataframe(spans_dataframe=spans, project_identifier="default")
    write("phoenix", [http.get("/v1/projects/default/spans", params={"limit": 1000}).json()])
    write("phoenix-otlp", [http.get("/v1/projects/default/spans/otlpv1", params={"limit": 1000}).json()])
    write_bytes("phoenix.csv", spans.map(scrubbed).to_csv().encode())
    write_bytes("phoenix-annotations.csv", annotations.to_csv().encode())


def openai_agents(_):
    """Make two runs in which `triage` hands over to `billing`, whose tool fails in the second."""
    from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool, set_trace_processors
    from agents.tracing.processors import BatchTraceProcessor
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    def call(name, **arguments):
        return ResponseFunctionToolCall(type="function_call", call_id=name, name=name, arguments=json.dumps(arguments))

    class Scripted(Model):
        stream_response = None

        async def get_response(self, *_, **__):
            return ModelResponse([replies.pop(0)], Usage(), None)

    @function_tool
    def refund(fails: bool):
        if fails:
            raise ValueError("broken")

    exported = []
    own = BatchTraceProcessor(SimpleNamespace(export=lambda items: exported.extend(item.export() for item in items)))
    set_trace_processors([own])
    provider, recorded = recorder()
    OpenAIAgentsInstrumentor().instrument(tracer_provider=provider, exclusive_processor=False)
    triage = Agent("triage", model=Scripted(), handoffs=[Agent("billing", model=Scripted(), tools=[refund])])
    text = ResponseOutputText(type="output_text", text="SYNTHETIC REPLY", annotations=[])
    answer = ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text])
    for fails in (False, True):
        replies = [call("transfer_to_billing"), call("refund", fails=fails), answer]
        Runner.run_sync(triage, "SYNTHETIC PROMPT")
    own.force_flush()
    write("agents-own", [{"data": exported}])
    write_otlp("agents", recorded())
    write_bytes("agents.pb", recorded().SerializeToString())


def mlflow(_):
    os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    import mlflow

    mlflow.set_tracking_uri(Path("store").absolute().as_uri())
    mlflow.trace(lambda: None, name="answer")()
    mlflow.flush_trace_async_logging()
    [trace] = mlflow.search_traces(return_type="list")
    trace.info.trace_metadata = trace.info.tags = {}
    write("mlflow", [json.loads(trace.to_json())])
    write_bytes("mlflow.csv", mlflow.search_traces().head(0).to_csv().encode())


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
    folder = HERE / "inspect-set"
    shutil.rmtree(folder, ignore_errors=True)
    _, [log] = eval_set(task(), "clean")
    check_public(read_eval_log(log.location).model_dump_json())
    shutil.copytree("clean", folder, ignore=shutil.ignore_patterns(".*"))


MAKERS = {
    "langsmith": lambda _: langsmith("langsmith", run_graph),
    "langsmith-loop": lambda _: langsmith("langsmith-loop", run_loop),
    "langfuse-experiment": langfuse_experiment,
    "phoenix": phoenix,
    "agents": openai_agents,
    "mlflow": mlflow,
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
