"""Where the simulator keeps what it knows of its runs.

Runs are simulated 64 at a time, a *word*: each is one bit, a *lane*, of a 64-bit mask. All that is known of a word is
one row of masks, and a *slot* is a place in that row. Loops are unrolled, so a *step* is one possible execution of a
node.
"""

from typing import cast

import numpy as np

type Lanes = int  # A mask.

LANES = 64
# Not a plain number, for which numba would compile each function that takes it once more.
ALL_LANES = cast(int, np.int64(-1))

# The first slots of every row. RANDOM_STATE holds the state of the generator, and no lanes.
NOBODY, EVERYBODY, RANDOM_STATE, FIRST_FREE = range(4)

# What a step does. A MEMBER is a check that only votes. END gathers the pipeline's ends into the outcome.
# Each copy of a stage is a step. A FORK hands them their work, and a FAN merges their outputs and their facts.
# An agent is a TURN before each call and after the last, a step for each tool at each turn, and an AGENT at its end.
STAGE, ROUTER, REDUNDANT, VOTER, CHECK, MEMBER, PANEL, STOP, END, FORK, FAN, TURN, AGENT = range(13)
# How a step joins its inputs.
MERGE, SELECT, VOTE, MERGE_ENDS = range(4)

# A step's slots, counted from its `base`. The first seven are its output, in the order of OUTCOMES.
CORRECT, WRONG, UNKNOWN_OUTCOME, ESCALATED, BLOCKED, CLARIFIED, ABSTAINED = range(7)
STOPPED, REACHED, RAN, RECEIVED_WRONG, RECOVERED, DEFECT, DETECTED, TIMED_OUT, APPLIED = range(7, 16)
INHERITED = 16  # Its output is its inputs' fault.
BLAMED = 17  # It is behind the run's outcome.
STEP_SLOTS = 18
FIRST_STOP = UNKNOWN_OUTCOME
STOPS_END = STOPPED
# A check has no defects and makes no calls, so it reuses those slots.
FLAGGED = DEFECT
WENT_BACK = DETECTED
FELL_BACK = TIMED_OUT
WENT_ON = APPLIED  # The attempt goes on past a check that might have sent the work back.

# An effect node's slots. First come its facts, in the order of EFFECT_FACTS, and then two counts of its applied calls.
WRONG_EFFECT, DUPLICATE_EFFECT, UNKNOWN_EFFECT, COMPENSATED = range(4)
EFFECT_FACT_SLOTS = 4
LASTING = 4  # The calls that nothing will undo.
UNDOABLE = 7  # The calls that the next flag will undo.
EFFECT_SLOTS = 10
# The slots of one such count: at least one call, at least two, and one on wrong work.
ONCE, TWICE, WRONGLY = range(3)
