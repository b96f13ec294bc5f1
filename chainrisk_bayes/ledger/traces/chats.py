"""Chat logs: finding each run's messages and its own fields, and adding its calls as spans."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import TypeGuard

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.ledger.traces.messages import MALFORMED, Conversation, is_message
from chainrisk_bayes.ledger.traces.spans import CASE, OUTCOME, JsonObject, Spans, text

_MESSAGES = ("messages", "traj", "trajectory", "conversation")
_OF_MESSAGES = ("run", "run_id", "trace", "trace_id", "conversation_id", "session_id", "sessionId", "thread_id")
_REPLIES = ("output", "completion")
_IDS = (*_OF_MESSAGES, "id")
_SIGNS_OF_A_SPAN = ("trace", "trace_id", "traceId", "context.trace_id", "run", "run_type")
_OPENING = ("system", "developer", "user")
_NAME_OF_ID = re.compile(r"(^|_)id$|[a-z]Id$")
_ROOT = "(the conversation)"


def is_chat(document: object) -> bool:
    """Whether it is a message, a run with its messages, or a list of either. A span may hold messages too."""
    if isinstance(document, list):
        return bool(document) and (is_message(document[0]) or _is_run(document[0]))
    if not isinstance(document, dict) or _is_span(document):
        return False
    return _message_in(document) is not None or _is_run(document) or bool(_runs_in(document))


def _is_span(document: JsonObject) -> bool:
    return "name" in document and not is_message(document) and any(key in document for key in _SIGNS_OF_A_SPAN)


def _is_run(document: object) -> bool:
    return isinstance(document, dict) and (_history(document) is not None or bool(_reply(document)))


def _message_in(document: JsonObject) -> JsonObject | None:
    for message in (document, document.get("message")):
        if isinstance(message, dict) and is_message(message):
            return message
    return None


def _runs_in(document: JsonObject) -> list[JsonObject]:
    lists = (value for value in document.values() if isinstance(value, list) and value and _is_run(value[0]))
    return next(lists, [])


def _history(record: JsonObject) -> list[JsonObject] | None:
    """Return a record's messages without any reply that it holds apart, or None if it has no list of them."""
    request = record["request"] if isinstance(record.get("request"), dict) else record
    for key in (*_MESSAGES, "input", *request):
        value = request.get(key)
        if key not in _REPLIES and _are_messages(value):
            return value
    return [] if any(request.get(key) == [] for key in _MESSAGES) else None


def _reply(record: JsonObject) -> list[JsonObject]:
    response = record["response"] if isinstance(record.get("response"), dict) else record
    choices = response.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        response = choices[0].get("message") or {}
    if response is not record and is_message(response):
        return [response]
    for key in _REPLIES:
        output = response.get(key, [])
        if is_message(output):
            return [output]
        if _are_messages(output):
            return output
    return []


def _are_messages(value: object) -> TypeGuard[list[JsonObject]]:
    return isinstance(value, list) and bool(value) and is_message(value[0])


def _has_unread_calls(record: JsonObject, history: list[JsonObject], reply: list[JsonObject]) -> bool:
    """Whether another list of its messages has calls, unless the one that was read is plainly the run."""
    is_named = any(record.get(key) is history for key in _MESSAGES)
    if reply or (is_named and any(message.get("role") not in _OPENING for message in history)):
        return False
    nested = (inner for value in record.values() if isinstance(value, dict) for inner in value.values())
    others = (value for value in (*record.values(), *nested) if _are_messages(value) and value is not history)
    return any(_conversation_of(other).calls for other in others if other != history)


def _conversation_of(messages: list[JsonObject]) -> Conversation:
    conversation = Conversation()
    for message in messages:
        conversation.add(message)
    return conversation


def _plain(value: object) -> object:
    """Some writers give 7 as 7.0, and both are one task."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _key_of_run(record: JsonObject) -> str | None:
    return next((key for key in _OF_MESSAGES if text(record.get(key))), None)


class _UnnamedRun:
    """Messages that come one by one with no run's id. They are one run, unless they show that another starts."""

    def __init__(self) -> None:
        self._prompt: object = None
        self._last: dict[str, object] = {}
        self._steady: set[str] = set()

    def starts_again(self, message: JsonObject, record: JsonObject, fields: Mapping[str, object]) -> bool:
        """Whether the system prompt comes again, or an id or a wanted field that had held changes at a prompt."""
        role = message.get("role")
        if role in ("system", "developer"):
            if self._prompt is not None and self._prompt == message.get("content"):
                return True
            self._prompt = self._prompt or message.get("content")
        marks = {name: value for name, value in record.items() if _NAME_OF_ID.search(name) and value is not None}
        marks |= fields
        same = {name for name, value in marks.items() if self._last.get(name) == value}
        changed = self._steady.intersection(marks) - same
        self._steady = (self._steady - changed) | same
        self._last |= marks
        return role in _OPENING and bool(changed)


class ChatReader:
    """Adds the runs of one import. A run with no id of its own gets its number, from 1.

    `case` is the field that names a run's task, and so is not its id.
    """

    def __init__(self, spans: Spans, case: str | None) -> None:
        self.calls = 0
        self._spans = spans
        self._ids = [key for key in _IDS if fold(key) != fold(case)]
        self._wanted = {fold(name): name for name in (OUTCOME, CASE, *spans.wanted)}
        self._wanted_keys = {name.partition(".")[0] for name in self._wanted.values()} | spans.wanted
        self._bare: list[JsonObject] = []
        self._calls_in_replies: set[str] = set()
        self._count = 0
        self._digests: dict[str, bytes] = {}
        self._fields: set[str] = set()
        self._open: dict[str | None, tuple[Conversation, dict[str, object]]] = {}
        self._unnamed = _UnnamedRun()
        self._joined = 0
        self._final_states: set[int] = set()
        self._earlier_states: set[int] = set()

    def read(self, document: JsonObject | list[JsonObject], source: str) -> None:
        if isinstance(document, list):
            for each in document:
                self.read(each, source)
            self.close(source)
        elif _message_in(document) is not None:
            self._add_message(document, source)
        elif _is_run(document):
            self._add_run(self._conversation(document, source), document, source)
        elif runs := _runs_in(document):
            self.read(runs, source)
        else:
            self.set_aside(document)

    def _conversation(self, record: JsonObject, source: str) -> Conversation:
        """A log of requests has a record for each turn, and would count one run many times."""
        history, reply = _history(record) or [], _reply(record)
        if _has_unread_calls(record, history, reply):
            raise LedgerError(
                f"{source} has a record with several lists of messages, and does not say which is the run. Give each "
                "run one record, with all of its messages under `messages`."
            )
        conversation = _conversation_of(history)
        earlier = len(conversation.calls)
        continues = any(call.identifier in self._calls_in_replies for call in conversation.calls)
        if continues or record.get("previous_response_id") or self._overlaps_another(conversation):
            raise LedgerError(
                f"{source} has several records for one run, as a log of requests has. Give each run one record, with "
                "all of its messages."
            )
        for message in reply:
            conversation.add(message)
        unanswered = (call for call in conversation.calls[earlier:] if call.error is None)
        self._calls_in_replies.update(call.identifier for call in unanswered if call.identifier)
        return conversation

    def _overlaps_another(self, conversation: Conversation) -> bool:
        """Whether one that was read is the start of this one, or the other way round."""
        if not conversation.states:
            return False
        *earlier, final = conversation.states
        overlaps = final in self._earlier_states or not self._final_states.isdisjoint(earlier)
        self._final_states.add(final)
        self._earlier_states.update(earlier)
        return overlaps

    def close(self, source: str) -> None:
        """End the runs whose messages came one by one."""
        for conversation, fields in self._open.values():
            self._add_run(conversation, fields, source)
        self._open.clear()
        self._unnamed = _UnnamedRun()

    def set_aside(self, record: JsonObject) -> None:
        """Keep the wanted fields of a record that has no messages. In a chat log it is a run, as one that crashed."""
        if self._wanted_keys.isdisjoint(record):
            return
        key = _key_of_run(record)
        if key and text(record[key]) in self._open:  # The score of a run whose messages came one by one.
            self._open[text(record[key])][1].update(self._kept_fields(record, key))
            self._joined += 1
        else:
            self._bare.append({key: record[key] for key in record.keys() & {*self._wanted_keys, *_IDS}})

    def settle(self, source: str, *, is_chat_log: bool) -> int:
        """End a source, and return how many of the records that were set aside were used."""
        bare, self._bare = self._bare, []
        joined, self._joined = self._joined, 0
        if not is_chat_log:
            return 0
        for record in bare:
            self._add_run(Conversation(), record, source)
        return len(bare) + joined

    def _add_message(self, record: JsonObject, source: str) -> None:
        message = _message_in(record) or record
        key = _key_of_run(record)
        kept = self._kept_fields(record, key)
        if key is None and self._unnamed.starts_again(message, record, kept):
            raise LedgerError(
                f"{source} seems to hold the messages of several runs, with no `run_id` to tell them apart. Give each "
                "message one, or each run a record of its own with a list of `messages`."
            )
        conversation, fields = self._open.setdefault(text(record[key]) if key else None, (Conversation(), {}))
        conversation.add(message)
        fields.update(kept)

    def _kept_fields(self, record: JsonObject, key: str | None) -> dict[str, object]:
        kept = (name for name in record if name == key or name in self._wanted_keys or fold(name) in self._wanted)
        return {name: record[name] for name in kept if record[name] is not None}

    def _add_run(self, conversation: Conversation, record: JsonObject, source: str) -> None:
        spans = self._spans
        trace = self._new_id(conversation, record, source)
        if trace is None:
            spans.tally["runs that were logged twice, and count once"] += 1
            return
        model = record.get("model")
        release = text(model.replace("\\", "/").rpartition("/")[2]) if isinstance(model, str) else None
        self._add_span(trace, _ROOT, None, _ROOT, False, release)
        for number, call in enumerate(conversation.calls):
            self._add_span(trace, str(number), _ROOT, call.tool, call.error, release)
        self.calls += len(conversation.calls)
        if not conversation.messages:
            spans.unseen.add(trace)
        spans.tally["calls with no result, whose errors are not observed"] += sum(
            call.error is None for call in conversation.calls
        )
        spans.tally["errors that are known only by the words of a tool's reply"] += sum(
            call.is_by_text for call in conversation.calls
        )
        spans.tally[f"calls with other text for a tool's name, which are one tool, {MALFORMED!r}"] += sum(
            call.tool == MALFORMED for call in conversation.calls
        )
        spans.tally["results that answer no call, and are left out"] += conversation.stray_results
        self._add_fields(trace, record)

    def _add_span(
        self, trace: str, span: str, parent: str | None, name: str, error: bool | None, release: str | None
    ) -> None:
        self._spans.add_span(
            trace=trace,
            span=span,
            parent=parent,
            start=None,
            end=None,
            error=error,
            release=release,
            name=name.encode(errors="replace").decode(),
            kind="tool" if parent else "plumbing",
            model=None,
            version=None,
        )

    def _new_id(self, conversation: Conversation, record: JsonObject, source: str) -> str | None:
        """Return the run's id, or None if the same record has been read."""
        self._count += 1
        key = next((key for key in self._ids if text(record.get(key))), None)
        trace = str(text(_plain(record[key])) if key else self._count)
        said = json.dumps([record, conversation.calls], sort_keys=True, default=repr) if key else source
        digest = hashlib.sha256(said.encode(errors="replace")).digest()
        if trace not in self._digests:
            self._digests[trace] = digest
            return trace
        if self._digests[trace] == digest:
            return None
        raise LedgerError(
            f"{source}: two different runs have the {key or 'id'} {trace!r}. If they are trials of one task, say "
            f"case={key or 'id'!r}. If one is a later state of the other, keep only that. Else give each its own `run`."
        )

    def _add_fields(self, trace: str, record: JsonObject) -> None:
        for name, value in self._single_values(record, ""):
            if fold(name) in self._wanted:
                self._spans.add_value(trace, None, self._wanted[fold(name)], value)
            elif name not in self._fields and name not in (*_IDS, "model") and "." not in name:
                self._fields.add(name)  # Only its name is kept, so that a misspelt rule can be told what there is.
                self._spans.add_value(None, None, name, None)

    def _single_values(self, record: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
        """Yield the record's fields, and the nested ones on the way to a wanted one. Lists are never entered."""
        for key, value in record.items():
            name = f"{prefix}{key}"
            if isinstance(value, dict):
                if any(wanted.startswith(f"{fold(name)}.") for wanted in self._wanted):
                    yield from self._single_values(value, f"{name}.")
            elif not isinstance(value, list):
                yield name, _plain(value)
