"""Chat logs of a scripted booking agent, whose true rates are known and whose tasks are all alike.

`python -m tests.scripted_chats` writes the bundled example again.
"""

import json
import random
from pathlib import Path

SILENT = {"change_booking": 0.2, "cancel_booking": 0.04, "get_booking": 0.01}  # Each call's chance to spoil a run.
LOUD = {"search_rooms": 0.2}  # The chance of an error in the reply, which does no harm.
OWN_ERROR = 0.03
MOVES = {
    "start": {"find_guest": 80, "search_rooms": 15, "finish": 5},
    "find_guest": {"get_booking": 70, "search_rooms": 25, "finish": 5},
    "get_booking": {"get_booking": 15, "search_rooms": 30, "change_booking": 15, "cancel_booking": 20, "finish": 20},
    "search_rooms": {"search_rooms": 25, "change_booking": 35, "get_booking": 10, "finish": 30},
    "change_booking": {"get_booking": 20, "change_booking": 15, "finish": 65},
    "cancel_booking": {"get_booking": 15, "finish": 85},
}


def one_run(draw):
    messages = [{"role": "user", "content": "Synthetic."}]
    is_spoilt = draw.random() < OWN_ERROR
    tool, failed = "start", False
    while True:
        if not (failed and draw.random() < 0.8):  # Most failed calls are made again.
            (tool,) = draw.choices(list(MOVES[tool]), MOVES[tool].values())
        if tool == "finish":
            return [*messages, {"role": "assistant", "content": "Done."}], not is_spoilt
        failed = draw.random() < LOUD.get(tool, 0)
        is_spoilt |= draw.random() < SILENT.get(tool, 0)
        call = {"id": f"c{len(messages) // 2}", "type": "function", "function": {"name": tool, "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Error: busy" if failed else "OK"})


def records(tasks, trials, seed):
    draw = random.Random(seed)
    for task in range(tasks):
        for trial in range(trials):
            messages, is_correct = one_run(draw)
            yield {"task_id": task, "trial": trial, "reward": int(is_correct), "traj": messages}


if __name__ == "__main__":
    lines = (json.dumps(record, separators=(",", ":")) + "\n" for record in records(tasks=125, trials=4, seed=1))
    (Path(__file__).parents[1] / "models" / "booking-chats.jsonl").write_text("".join(lines))
