"""The independent streams of random numbers that one seed gives."""

from enum import IntEnum


class Stream(IntEnum):
    """Each follows the seed in a `numpy.random.SeedSequence`. To change one is to change the runs of every seed."""

    LATENCIES = 1
    HELD_DRAW = 2
    RUNS = 3
    CLOCK = 4
    HIDDEN_CELLS = 5
    BOOTSTRAP = 6
