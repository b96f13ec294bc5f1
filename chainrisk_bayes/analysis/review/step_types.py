"""What stops and what undoes each type of step, beside what the model gives it."""

from collections.abc import Iterator

import pandas as pd

from chainrisk_bayes.analysis.review.flow import Flow, possible
from chainrisk_bayes.model.description import Node
from chainrisk_bayes.notices import Notice, notice

STOPPED_AND_UNDONE = {
    "classification": (
        "A threshold on its confidence, with a route to a person below it.",
        "Classifying again, which undoes nothing that was done on the first answer.",
    ),
    "internal_write": (
        "A check of the request and the record's state, right before the write.",
        "Writing back the old value, if it was kept and nothing has acted on the new one.",
    ),
    "queued_job": (
        "A check before it is queued, and a delay in which it can be cancelled.",
        "Cancelling it while it waits; once it has run, only the undo of what it did.",
    ),
    "outgoing_message": (
        "A check of recipient and content, and a hold in an outbox.",
        "Nothing: a correction is a second message.",
    ),
    "money": (
        "An independent check of payee, amount and authority, a limit, and an idempotency key.",
        "Voiding it before it settles; after that a reversing payment, which may fail.",
    ),
    "external_write": (
        "A check before the call, an idempotency key, and a readback after a timeout.",
        "A compensating call, if the other system has one and has not yet acted on the write.",
    ),
}


def step_type_table(flow: Flow) -> pd.DataFrame:
    rows = {}
    for name, node in flow.model.nodes.items():
        if node.step_type:
            stopped_by, undone_by = STOPPED_AND_UNDONE[node.step_type]
            rows[name] = (node.step_type, stopped_by, undone_by, _safeguards(flow, node))
    columns = ["step_type", "what stops it", "what undoes it", "in this model"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("step")


def step_type_notices(flow: Flow) -> Iterator[Notice]:
    for name, node in flow.model.nodes.items():
        if node.step_type not in (None, "classification") and not node.is_effect:
            text = (
                f"{name} has the step_type {node.step_type} but no `action`, so it is reviewed as a read. Give it one."
            )
            yield notice("key_unused", text, [name])


def _safeguards(flow: Flow, node: Node) -> str:
    if not node.is_effect:
        later_checks = flow.after[node.name] & flow.checks
        return f"checked by {flow.listed(later_checks)}" if later_checks else "no check after it"
    safeguards = ["no check right before it" if flow.unchecked_from[node.name] else "checked right before"]
    if node.idempotent:
        safeguards.append("idempotent")
    if possible(node.readback):
        safeguards.append("read back")
    safeguards.append("can be undone" if flow.can_be_undone(node) else "never undone")
    return ", ".join(safeguards)
