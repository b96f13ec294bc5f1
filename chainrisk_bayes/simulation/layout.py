"""The arrays that the simulator's kernels read.

Runs are simulated 64 at a time, a *word*: each is one bit, a *lane*, of a 64-bit mask. All that is known of a word is
one row of masks, and a *slot* is a place in that row. Loops are unrolled, so a *step* is one possible execution of a
node. A field that is left at 0 means none: slot 0 holds no lanes, and leaf 0 is a chance that never happens.
"""

import zlib

import numpy as np

LANES = 64
NOBODY, EVERYBODY, STREAM, FIRST_FREE = range(4)  # STREAM holds the state of the random numbers.

STAGE, ROUTER, REDUNDANT, VOTER, CHECK, STOP, END = range(7)
KINDS = {"stage": STAGE, "router": ROUTER, "redundant": REDUNDANT, "voter": VOTER, "check": CHECK, "stop": STOP}

# A step's slots, counted from its `at`. The first seven are its output, in the order of OUTCOMES.
CORRECT, WRONG, UNKNOWN_OUTCOME, ESCALATED, BLOCKED, CLARIFIED, ABSTAINED = range(7)
STOPPED, REACHED, RAN, RECEIVED_WRONG, RECOVERED, DEFECT, DETECTED, TIMED_OUT, APPLIED = range(7, 16)
INHERITED, BLAMED, STEP_SLOTS = range(16, 19)  # Its output is its inputs' fault; it is behind the run's outcome.
FLAGGED, WENT_BACK, FELL_BACK = DEFECT, DETECTED, TIMED_OUT  # A check has no defects and makes no calls.

# An effect node's slots. The first four are its facts, in the order of EFFECT_FACTS. Its applied calls are kept in two
# books: those that nothing will undo, and those that the next flag will.
WRONG_EFFECT, DUPLICATE_EFFECT, UNKNOWN_EFFECT, COMPENSATED = range(4)
LASTING, UNDOABLE, EFFECT_SLOTS = 4, 7, 10
ONCE, TWICE, WRONGLY = range(3)

# Numba builds these numbers into each kernel, and its cache looks only at the kernel's own file and argument types. So
# a step has a spare field named after them, and a change to any of them compiles the kernels anew.
_EDITION = zlib.crc32(repr([item for item in globals().items() if item[0].isupper()]).encode())


def _record(fields: str) -> np.dtype:
    return np.dtype([(name, np.uint32) for name in fields.split()])


# A chance, shares or a latency is a series of leaves, up to one marked `last`. A leaf holds in the lanes that are in
# all the slots links[levels:levels_end]. `value` is its place in a draw's values, and for shares the start in `links`
# of each option's place. links[loadings:loadings_end] holds pairs of a latent and the place of its loading.
LEAF = _record("levels levels_end value loadings loadings_end last")

# A condition, a shock, or the choice of a fault to inject. `at` starts a slot for each option. One that is `per_case`
# is the same in all trials of a task.
CONTEXT = _record("is_shock chance at options forced per_case")

# An edge into a step from the step `source`, whose slots start at `at`. An edge that leaves a loop has one input for
# each attempt, the latest first and marked `latest`. `carried` is the slot for the lanes in which it is not absent.
INPUT = _record("source at route is_fallback latest carried")

# A cause at a step: its local defect or a shock's hit. It can occur in the slot `exposed`. `origin` is the slot for the
# lanes in which it spoilt the output, and the slot after it for those in which it was detected and not recovered.
CAUSE = _record("exposed chance detect recover forced origin")

# `gate` is the slot of the lanes that reach this attempt, and `after` the step that sent them round, plus 1. `choice`
# is the chance or shares of its kind: routes, select, agree or false_alarm. `stop` is on_split, on_flag or outcome.
# `origin` is the slot for a false alarm, a timeout or a stop by design. Each call has two slots from `calls`: made and
# applied. links[undoes:undoes_end] holds pairs of an effect's slots and whether it is in this check's loop.
STEP = _record(
    "kind node at gate after inputs inputs_end needs_fallback causes causes_end on_unrecovered origin choice stop k "
    "routes options detect recover may_loop has_fallback undoes undoes_end "
    f"retries calls timeout forced_timeout applied readback compensate effect idempotent latency edition_{_EDITION}"
)
