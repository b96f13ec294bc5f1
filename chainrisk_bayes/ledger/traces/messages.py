"""The tool calls in a list of chat messages, in OpenAI's forms and in Anthropic's."""

import json
import re
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass

from chainrisk_bayes.ledger.traces.redaction import LONGEST_READ
from chainrisk_bayes.ledger.traces.spans import JsonObject

# OpenAI's forms have no field for a failure, so harnesses put it in the reply's words.
_ERROR_TEXT = re.compile(
    r"\W*((?i:(tool[ _])?(use_)?(error|exception)\b(?!-\w)|an error occurred|traceback \()|[\w.]+(Error|Exception)[:(])"
)
_ERROR_KEY = re.compile(r"""\[?\{\s*["']error["']\s*:\s*(["']|\{\s*["'])\w""")  # In a cut or a Python object.
_ERROR_FLAGS = ("is_error", "isError", "error", "errors")
_SUCCESS_FLAGS = ("success", "ok")
_FAILED = ("error", "failed", "failure")
_OTHER_CALLS = ("toolUse", "functionCall", "tool-call", "tool_call")  # Of Bedrock, Gemini, Vercel and LangChain.
# A model that loses the thread writes its own words, or its special tokens, where a tool's name belongs.
_NO_NAME = re.compile(r"<\||\S\s*\n\s*\S|(\s\S+){6}")
MALFORMED = "malformed call"
_UNIQUE_ID = 20  # Characters. Shorter ids may be counters, which every run repeats.
_RUN_BY_THE_CLIENT = ("function_call", "custom_tool_call")  # Their `status` is of the request, not of its result.


@dataclass(eq=False)
class Call:
    """`error` is None until a result is seen. It `is_by_text` if only the result's words tell of it."""

    tool: str
    identifier: str
    error: bool | None = None
    is_by_text: bool = False


def is_message(value: object) -> bool:
    """Whether it is a chat message, or an item of OpenAI's Responses."""
    if not isinstance(value, dict):
        return False
    if isinstance(value.get("role"), str):
        return not value.keys().isdisjoint(("content", "tool_calls", "function_call"))
    kind = str(value.get("type"))
    is_item = kind.endswith(("_call", "_call_output")) or kind in ("reasoning", "mcp_list_tools")
    return is_item and not value.keys().isdisjoint(("call_id", "id", "summary"))


class Conversation:
    """Takes messages in order, and keeps of each call only its tool and whether it failed.

    `states` has a hash of the conversation after each message, from its first call with a provider's own id.
    """

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.messages = 0
        self.stray_results = 0
        self.states: list[int] = []
        self._state = 0
        self._waiting: defaultdict[str, deque[Call]] = defaultdict(deque)  # By id, which real logs use again.

    def add(self, message: JsonObject) -> None:
        self.messages += 1
        earlier = len(self.calls)
        self._read(message)
        identifiers = [call.identifier for call in self.calls[earlier:]]
        words = [block.get("text") if isinstance(block, dict) else block for block in _blocks(message)]
        self._state = hash((self._state, *identifiers, *(word for word in words if isinstance(word, str))))
        if self.states or any(len(identifier) >= _UNIQUE_ID for identifier in identifiers):
            self.states.append(self._state)

    def _read(self, message: JsonObject) -> None:
        role = message.get("role")
        if role in ("tool", "function"):
            self._add_results(message)
        elif role is None:
            self._add_item(message)
        elif message.get("tool_calls"):
            for call in message["tool_calls"]:
                named = call.get("function") or call.get("custom") or call
                self._add_call(named["name"], call.get("id"))
        elif message.get("function_call"):
            self._add_call(message["function_call"]["name"], None)
        else:
            for block in _blocks(message):
                self._add_block(block)

    def _add_results(self, message: JsonObject) -> None:
        blocks = [block for block in _blocks(message) if _type(block) == "tool_result"]
        for block in blocks:
            self._add_block(block)
        if not blocks:
            self._add_result(message.get("tool_call_id") or message.get("id"), message, message.get("content"))

    def _add_block(self, block: JsonObject) -> None:
        if _type(block).endswith("tool_use"):
            self._add_call(block["name"], block.get("id"))
        elif _type(block).endswith("tool_result"):
            self._add_result(block.get("tool_use_id"), block, block.get("content"))
        elif isinstance(block, dict) and any(kind in block or kind == _type(block) for kind in _OTHER_CALLS):
            raise TypeError("a tool call is in neither OpenAI's form nor Anthropic's")

    def _add_item(self, item: JsonObject) -> None:
        kind = _type(item)
        if kind.endswith("_call_output"):
            self._add_result(item.get("call_id") or item.get("id"), item, item.get("output"))
        elif kind in _RUN_BY_THE_CLIENT:
            self._add_call(item["name"], item.get("call_id") or item.get("id"))
        elif kind.endswith("_call"):
            call = self._add_call(item.get("name") or kind.removesuffix("_call"), item.get("call_id") or item.get("id"))
            if "call_id" not in item:  # The server ran it, and the item holds the result.
                call.error = _stated_error(item)
                if call.error is None and (item.get("status") == "completed" or item.get("output") is not None):
                    call.error = False

    def _add_call(self, tool: object, identifier: object) -> Call:
        if not isinstance(tool, str):
            raise TypeError("a tool's name is no text")
        call = Call(MALFORMED if _NO_NAME.search(tool[:LONGEST_READ].strip()) else tool, str(identifier or ""))
        self.calls.append(call)
        self._waiting[call.identifier].append(call)
        return call

    def _add_result(self, identifier: object, result: JsonObject, content: object) -> None:
        call = self._answered(identifier, result.get("name"))
        if call is None:
            self.stray_results += 1
            return
        stated = _stated_error(result)
        call.error = _tells_of_error(content) if stated is None else stated
        call.is_by_text = call.error and stated is None

    def _answered(self, identifier: object, tool: object) -> Call | None:
        """Return the call that a result is of: by its id, or else the first of that tool that has no id."""
        waiting = self._waiting.get(str(identifier or "")) or self._waiting.get("")
        if not waiting:
            return None
        call = next((call for call in waiting if call.tool == tool), waiting[0])
        waiting.remove(call)
        return call


def _blocks(message: JsonObject) -> list[JsonObject]:
    content = message.get("content", [])
    return content if isinstance(content, list) else [content]


def _type(block: object) -> str:
    return str(block.get("type")) if isinstance(block, dict) else ""


def _stated_error(result: JsonObject) -> bool | None:
    if str(result.get("status")).lower() in _FAILED or any(result.get(key) is False for key in _SUCCESS_FLAGS):
        return True
    flags = [result[key] for key in _ERROR_FLAGS if result.get(key) is not None]
    return any(map(_is_set, flags)) if flags else None


def _is_set(flag: object) -> bool:
    """A flag that went through a table is text, such as "false"."""
    if isinstance(flag, str):
        return flag.strip().lower() not in ("", "false", "no", "0", "none", "null")
    return bool(flag)


def _tells_of_error(content: object) -> bool:
    """Whether a reply starts by saying so, or is an object with an error."""
    if isinstance(content, list):
        first = content[0] if content else None
        return _tells_of_error(first["text"] if isinstance(first, dict) and "text" in first else first)
    if isinstance(content, dict):
        return _type(content).endswith("_error") or bool(_stated_error(content))
    if not isinstance(content, str):
        return False
    start = content.lstrip()[:200]
    if start.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return _tells_of_error(json.loads(content))
    pattern = _ERROR_KEY if start.startswith(("{", "[{")) else _ERROR_TEXT
    return bool(pattern.match(start))
