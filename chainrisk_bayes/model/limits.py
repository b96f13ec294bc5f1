"""The largest models that are read. Each limit lies well above real use."""

FILE_BYTES = 5_000_000
VALUES = 1_000_000  # With YAML's aliases spelt out.
NESTING = 40
ATTRIBUTE_VALUES = 10_000  # In one attribute of the user's own that a file holds.
AMOUNT = 1e30  # Of seconds, cost, loss or runs, so that no product of them overflows.
WHOLE = 10**15  # Any whole number, so that a float holds it exactly.
NODES = 20_000
CHANCES = 250_000  # Each level counts, at each node that inherits or uses it.
HITS = 1_000_000  # Pairs of a shock and a node that it affects.
ATTEMPTS = 1_000
RETRIES = 100
COPIES = 10_000  # Of one stage.
LOOP_DEPTH = 12
TOOLS = 100  # Of one agent.
STEPS = 2_000
MOVES = 2_000_000  # Of agents: each share of `next`, at each step of each attempt.
EXECUTIONS = 50_000  # Of nodes and their calls, with every loop unrolled.
SPREAD = 20  # Of `task_variation`, as it is stated.
WORKLOAD_POINTS = 4096  # Combinations of the values of covariates.
